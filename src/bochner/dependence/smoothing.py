"""Kernel ridge regression with a sum of kernels, whose weights are learned from the targets."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.linalg import lapack

from bochner._compute.fourier import fourier_rows
from bochner._compute.threads import ordered_map
from bochner.dependence.centering import Floats, spans
from bochner.kernels import Gaussian

R = TypeVar("R")

_PENALTIES = np.geomspace(0.03, 3e7, 64)  # the weights are learned for a penalty of 1
_MOST_SPENT = 0.55  # share of the rows' degrees of freedom that a fit may use
_ROUNDS = 6
_BLOCK_ROWS = 1_024
_KEPT_BYTES = 2**26


class Part(NamedTuple):
    """The mean of Gaussian kernels on `rows @ view`, over the views. Each has its frequencies."""

    views: Sequence[Floats]
    bandwidth: float
    n_frequencies: int
    least_weight: float


class Smoother(ABC):
    """Ridge regression at any penalty, from the eigenvectors U of the Gram matrix.

    Sampling weights W make it weighted least squares: U then belongs to √W · K · √W. They are
    scaled to add up to the effective number of rows, which is what a fit has to spend.
    """

    n_rows: float
    root: Floats  # of the weights, as a column
    eigenvalues: Floats

    def __init__(self, weight: Floats) -> None:
        weight = weight * (weight.sum() / np.sum(weight**2))
        self.n_rows, self.root = float(weight.sum()), np.sqrt(weight)[:, None]

    @abstractmethod
    def project(self, targets: Floats) -> Floats:
        """Return Uᵀ · √W · targets."""

    @abstractmethod
    def expand(self, coordinates: Floats) -> Floats:
        """Return U · coordinates / √W."""

    @abstractmethod
    def diagonal(self, values: Floats) -> Floats:
        """Return the diagonal of U · diag(values) · Uᵀ."""

    def fitted_share(self, penalty: float | Floats) -> Floats:
        """Return how much of each eigenvector the fit takes: in all, its degrees of freedom."""
        return self.eigenvalues / (self.eigenvalues + penalty)

    def penalties(self) -> Floats:
        """Return the penalties that the number of rows allows, smallest first."""
        spent = self.fitted_share(_PENALTIES[:, None]).sum(axis=1)
        return _PENALTIES[spent <= max(_MOST_SPENT * self.n_rows, spent[-1])]

    def best_penalties(self, targets: Floats, coordinates: Floats) -> Floats:
        """Return the penalty that generalised cross-validation picks for each target."""
        grid = self.penalties()
        share = self.fitted_share(grid[:, None])
        errors = np.sum((self.root * targets) ** 2, axis=0) - (share * (2 - share)) @ coordinates**2
        return grid[np.argmin(errors / (self.n_rows - share.sum(axis=1))[:, None] ** 2, axis=0)]


class ExactSmoother(Smoother):
    """From the whole Gram matrix, in O(n³) time."""

    def __init__(
        self, rows: Floats, linear: Floats, parts: list[Part], targets: Floats, weight: Floats
    ) -> None:
        super().__init__(weight)
        n = len(rows)
        grams = np.zeros((len(parts) + 1, n, n))
        grams[-1] = linear @ linear.T
        for gram, part in zip(grams, parts, strict=False):
            for view in part.views:
                gram += Gaussian(part.bandwidth).gram(rows @ view, rows @ view) / len(part.views)
        grams *= self.root * self.root.T
        targets = self.root * targets

        def evidence(weights: Floats) -> tuple[Floats, Floats, Floats]:
            root = _inverse_root(np.tensordot(weights, grams, 1))
            dual = root.T @ (root @ targets)
            fits = np.sum(dual * (grams @ dual), axis=1)
            return fits, np.tensordot(grams, root.T @ root), np.sum(targets * dual, axis=0)

        weights = _learn_weights(evidence, parts, self.n_rows)
        values, self.vectors = np.linalg.eigh(np.tensordot(weights, grams, 1))
        self.eigenvalues = np.maximum(values, 0)

    def project(self, targets: Floats) -> Floats:
        return self.vectors.T @ (self.root * targets)

    def expand(self, coordinates: Floats) -> Floats:
        return self.vectors @ coordinates / self.root

    def diagonal(self, values: Floats) -> Floats:
        return self.vectors**2 @ values


class FeatureSmoother(Smoother):
    """From random features Φ, with U = √W · Φ · `rotation`. Only its first rows are stored."""

    def __init__(
        self,
        rows: Floats,
        linear: Floats,
        parts: list[Part],
        targets: Floats,
        weight: Floats,
        rng: np.random.Generator,
        n_jobs: int | None,
    ) -> None:
        super().__init__(weight)
        self.rows, self.linear, self.n_jobs = rows, linear, n_jobs
        self.kept: dict[int, Floats] = {}
        banks = [
            np.vstack([Gaussian(width).frequencies(m, v.shape[1], rng=rng) @ v.T for v in views])
            for views, width, m, _ in parts
        ]
        self.frequencies = np.vstack(banks)
        waves = np.repeat(np.eye(len(parts), len(parts) + 1), list(map(len, banks)), axis=0)
        waves /= np.maximum(waves.sum(axis=0), 1)
        member = np.vstack([waves, waves, np.eye(len(parts) + 1)[[-1] * linear.shape[1]]])
        moments = sum(self._blocks(lambda phi, some: _second_moments(phi, self.root[some])))
        sums, totals = self._correlate(targets), np.sum((self.root * targets) ** 2, axis=0)

        def evidence(weights: Floats) -> tuple[Floats, Floats, Floats]:
            scale = np.sqrt(member @ weights)[:, None]
            root = _inverse_root(moments * scale * scale.T)
            whitened = root @ (scale * sums)
            fits = member.T @ (root.T @ whitened / scale) ** 2
            spent = member.T @ ((1 - np.sum(root**2, axis=0)) / scale[:, 0] ** 2)
            return fits, spent, totals - np.sum(whitened**2, axis=0)

        scale = np.sqrt(member @ _learn_weights(evidence, parts, self.n_rows))[:, None]
        values, vectors = np.linalg.eigh(moments * scale * scale.T)
        used = values > 0.1 * _PENALTIES[0]
        self.eigenvalues = values[used]
        self.rotation = scale * vectors[:, used] / np.sqrt(self.eigenvalues)

    def project(self, targets: Floats) -> Floats:
        return self.rotation.T @ self._correlate(targets)

    def expand(self, coordinates: Floats) -> Floats:
        slopes = (self.rotation @ coordinates).astype(np.float32)
        return np.vstack(list(self._blocks(lambda phi, _: phi @ slopes)))

    def diagonal(self, values: Floats) -> Floats:
        used = values > 0.05  # the many small ones are costly, and add little to any one row
        root = (self.rotation[:, used] * np.sqrt(values[used])).astype(np.float32)
        lengths = self._blocks(lambda phi, _: np.square(phi @ root).sum(axis=1))
        return np.concatenate(list(lengths)) * self.root[:, 0] ** 2

    def gradient_products(self, coordinates: Floats) -> Floats:
        """Return Σ ∇f ∇fᵀ over the rows and the fits f. `linear` must be the rows and a 1."""
        m = len(self.frequencies)
        cos, sin = np.hsplit(fourier_rows(self.rows, self.frequencies, n_jobs=1), 2)
        total = np.zeros((self.rows.shape[1],) * 2)
        for slopes in (self.rotation @ coordinates).T:
            along_cos, along_sin = slopes[: 2 * m].reshape(2, m, 1) * self.frequencies
            gradients = cos @ along_sin - sin @ along_cos + slopes[2 * m : -1]
            total += gradients.T @ gradients
        return total

    def _correlate(self, targets: Floats) -> Floats:
        narrow = (self.root**2 * targets).astype(np.float32)
        parts = self._blocks(lambda phi, rows: phi.T @ narrow[rows])
        return sum(parts, np.zeros((1, 1)))

    def _blocks(self, work: Callable[[Floats, slice], R]) -> Iterator[R]:
        def run(rows: slice) -> R:
            phi = self.kept.get(rows.start)
            if phi is None:
                waves = fourier_rows(self.rows[rows], self.frequencies, n_jobs=1)
                phi = np.hstack([waves, self.linear[rows]], dtype=np.float32)
                if rows.stop * phi[0].nbytes <= _KEPT_BYTES:
                    self.kept[rows.start] = phi
            return work(phi, rows)

        return ordered_map(run, spans(len(self.rows), _BLOCK_ROWS), self.n_jobs)


def _learn_weights(
    evidence: Callable[[Floats], tuple[Floats, Floats, Floats]], parts: list[Part], n_rows: float
) -> Floats:
    """Weigh the parts, and the linear kernel after them, by MacKay's marginal-likelihood updates.

    With P = (I + Σ weight·K)⁻¹, `evidence` gives tᵀPKPt for each K and target t, trace(PK) for each
    K, and tᵀPt for each t. No weight falls below its least: faint effects must be removed too.
    """
    least = np.array([*(part.least_weight for part in parts), 1.0])
    most = 1e5 / np.sqrt(n_rows)  # beyond it, float32 rounding outweighs the penalty
    weights = 3 * least
    for _ in range(_ROUNDS):
        fits, spent, errors = evidence(weights)
        varies = errors > 0
        if not varies.any():
            break
        gains = n_rows * np.mean(fits[:, varies] / errors[varies], axis=1)
        weights = np.clip(weights * gains / np.maximum(spent, 1e-12), least, most)
    return weights


def _second_moments(phi: Floats, root: Floats) -> Floats:
    wide = phi * root  # in float32, rounding can make the result indefinite
    return wide.T @ wide


def _inverse_root(matrix: Floats) -> Floats:
    """Return R with RᵀR = (I + matrix)⁻¹."""
    return lapack.dtrtri(np.linalg.cholesky(matrix + np.eye(len(matrix))), lower=True)[0]
