"""How much of the targets each block of features is expected to explain."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from bochner._arrays import Floats

Evidence = Callable[[Floats], tuple[Floats, Floats, Floats]]

_ROUNDS = 5


def likeliest(evidence: Evidence, least: Floats, n_rows: float) -> Floats:
    """Find the blocks' variances by MacKay's updates of the marginal likelihood.

    With P = (I + Σ variance·K)⁻¹, `evidence` gives tᵀPKPt for each K and target t, trace(PK) for
    each K, and tᵀPt for each t. None falls below its least: faint effects must be removed too.
    """
    most = 1e5 / np.sqrt(n_rows)  # beyond it, float32 rounding outweighs the penalty
    variances = 3 * least
    for _ in range(_ROUNDS):
        fits, spent, errors = evidence(variances)
        if not (varies := errors > 0).any():
            break
        gains = n_rows * np.mean(fits[:, varies] / errors[varies], axis=1)
        variances = np.clip(variances * gains / np.maximum(spent, 1e-12), least, most)
    return variances


def by_rows(grams: Floats, targets: Floats) -> Evidence:
    def evidence(variances: Floats) -> tuple[Floats, Floats, Floats]:
        root = _inverse_root(np.tensordot(variances, grams, 1))
        dual = root.T @ (root @ targets)
        fits = np.sum(dual * (grams @ dual), axis=1)
        return fits, np.tensordot(grams, root.T @ root), np.sum(targets * dual, axis=0)

    return evidence


def by_features(moments: Floats, sums: Floats, totals: Floats, member: Floats) -> Evidence:
    def evidence(variances: Floats) -> tuple[Floats, Floats, Floats]:
        scale = np.sqrt(member @ variances)[:, None]
        root = _inverse_root(moments * scale * scale.T)
        whitened = root @ (scale * sums)
        fits = member.T @ (root.T @ whitened / scale) ** 2
        spent = member.T @ ((1 - np.sum(root**2, axis=0)) / scale[:, 0] ** 2)
        return fits, spent, totals - np.sum(whitened**2, axis=0)

    return evidence


def _inverse_root(matrix: Floats) -> Floats:
    """Return R with RᵀR = (I + matrix)⁻¹."""
    return lapack.dtrtri(np.linalg.cholesky(matrix + np.eye(len(matrix))), lower=True)[0]
