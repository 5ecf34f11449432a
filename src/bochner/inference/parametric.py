"""Reference values drawn from a fitted model, where there are no rows or groups to resample."""

from typing import Any

import numpy as np

from bochner._arrays import Floats
from bochner.inference.resampling import Contingency, Scheme


def multinomial_counts(scheme: Scheme, totals: Floats, sizes: Any) -> Contingency:
    """Draw both samples' counts of disjoint cells from their mixture, after the observed ones."""
    rng, (n, k) = _generator(scheme), np.rint(sizes).astype(np.int64)
    common = np.append(totals.sum(axis=0) / max(n + k, 1) * (1 - 1e-9), 0)
    x, y = (
        np.vstack([observed, rng.multinomial(size, common, scheme.n_draws - 1)[:, :-1]])
        for observed, size in zip(totals, (n, k), strict=True)
    )
    return Contingency(x, y, max(n, 1e-9), max(k, 1e-9))


def chi_squares(scheme: Scheme, observed: Any, degrees_of_freedom: int) -> Floats:
    """Put observed chi-squares above draws from their distribution."""
    shape = scheme.n_draws - 1, len(observed)
    return np.vstack([observed, _generator(scheme).chisquare(degrees_of_freedom, shape)])


def normal_draws(covariance: Floats, n_resamples: int, rng: np.random.Generator) -> Floats:
    """Draw vectors of mean 0. No eigenvector's sign can change the symmetric root that is used."""
    values, vectors = np.linalg.eigh(covariance)
    root = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
    return rng.standard_normal((n_resamples, len(covariance))) @ root


def _generator(scheme: Scheme) -> np.random.Generator:
    rng = scheme.sources[0].totals_rng
    assert rng is not None, "only sketches have totals that are drawn anew"
    return rng
