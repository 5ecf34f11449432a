"""A smooth function of two samples' mean features, and its variance under their design."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.sparse import csr_array

from bochner._arrays import Codes, Floats
from bochner.inference.estimate import Estimate

Formula: TypeAlias = Callable[[Estimate, Estimate], Estimate]
"""From A's and B's mean features, along the last axis, to a statistic."""

_ROUNDING = 1e-9  # of a singular value, a weight or a share, relative to the largest


def linearise(formula: Formula, means: Floats) -> tuple[Floats, Floats]:
    """Return a statistic of `means` (2, ..., k), and its derivatives in that same shape."""
    k = means.shape[-1]
    steps = np.eye(2 * k).reshape(2 * k, 2, *[1] * (means.ndim - 2), k)
    found = formula(*(Estimate(means[j], steps[:, j] + 0 * means[j]) for j in (0, 1)))
    return found.value, np.moveaxis(found.influence.reshape(2, k, *means.shape[1:-1]), 1, -1)


class Contrast:
    """Each row's `sample`, `weight` and `stratum`, any `covariates`, and its independent `cluster`.

    A row counts by the residual of its sample on the strata and covariates, as in a regression
    that has those too (Frisch, Waugh and Lovell). For strata that is Mantel and Haenszel's weight.
    The terms of error add up to the statistic itself, so with n clusters it is at most √n standard
    errors, however heavy the tails. If `paired`, every cluster has rows of both samples.
    """

    def __init__(
        self,
        sample: Codes,
        weight: Floats,
        stratum: Codes,
        covariates: Floats,
        cluster: Codes,
        *,
        paired: bool,
    ) -> None:
        self._in_b, self._weight, self._stratum = sample == 1, weight, stratum
        share = weight / np.bincount(stratum, weight)[stratum]
        self._stratum_means = _sums_by(stratum, share)
        self._basis = np.empty((0, len(sample)))
        _, sizes, axes = np.linalg.svd(self._residuals(covariates) * weight**0.5, False)
        self._basis = axes[sizes > _ROUNDING * len(sample) ** 0.5] / weight**0.5
        self._clusters = _sums_by(cluster, np.ones(len(sample))) if _repeats(cluster) else None
        self._other_share = np.reshape([sample.mean(), 1 - sample.mean()], (2, 1, 1))
        self._paired, self.n_clusters = paired, len(np.unique(cluster))

        gap = self._residuals(1.0 * sample[None])[0]
        gap[np.abs(gap) < _ROUNDING] = 0
        self._counts = weight * gap * [sample - 1, sample]
        chance = (sample - gap).clip(0, 1)
        expected = np.sign(gap) * np.sqrt((gap**2 + 2 * chance * (1 - chance)) / 3)
        cell = np.unique(cluster * np.int64(stratum.max() + 1) + stratum, return_inverse=True)[1]
        leverage = np.bincount(cell, share + weight * np.sum(self._basis**2, axis=0))[cell]
        terms = [gap, gap] if paired else [gap, expected] / np.sqrt((1 - leverage).clip(_ROUNDING))
        self._factors = np.array(terms) * weight * (2 * sample - 1)

    def measure(self, formula: Formula, features: Floats) -> tuple[Floats, Floats]:
        """Return a statistic of each of m sets of features (m, k, rows), and its terms of error.

        NaN is a missing value. The terms are (2, m, clusters), for two variances. The first is the
        usual one. The second is a third of that and two thirds of what it would be on average if
        rows went to the samples at random. Under it, skewed terms have normal tails (Delyon, 2009).
        """
        present = np.asarray(~np.isnan(features).any(axis=1))
        features = np.where(present[:, None], features, 0)
        pooled = features @ self._weight * _reciprocal(present @ self._weight)[:, None]
        features -= pooled[..., None] * present[:, None]
        scale = _reciprocal(self._counts @ present.T)[..., None]
        means = pooled + np.moveaxis(features @ self._counts.T, -1, 0) * scale
        value, slopes = linearise(formula, means)
        scores = (slopes * scale)[:, :, None] @ features
        a, b = (each[:, 0] if self._paired else self._residuals(each[:, 0]) for each in scores)
        # What the linear terms miss of the value is shared out as a difference of means would be.
        rest = value - np.vecdot(slopes, means - pooled).sum(axis=0)
        of_a, of_b = self._other_share * rest[:, None] * scale * present
        terms = np.where(self._in_b, b + of_b, a + of_a) * self._factors[:, None]
        if self._clusters is None:
            return value, terms
        return value, np.array([each @ self._clusters for each in terms])

    def _residuals(self, values: Floats) -> Floats:
        values = values - (values @ self._stratum_means)[:, self._stratum]
        return values - (values * self._weight) @ self._basis.T @ self._basis


def _sums_by(codes: Codes, weight: Floats) -> csr_array:
    return csr_array((weight, (np.arange(len(codes)), codes)))


def _repeats(codes: Codes) -> bool:
    return bool(np.bincount(codes).max() > 1)


def _reciprocal(weights: Floats) -> Floats:
    return 1 / np.where(weights > _ROUNDING, weights, np.inf)
