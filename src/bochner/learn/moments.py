"""A few moments of each bag, and how far they lie from those of the training bags."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from bochner._arrays import Floats, Indices, spans
from bochner.data.bags import (
    Bags,
    bag_means,
    bag_of_row,
    bag_totals,
    effective_sizes,
    row_weights,
)
from bochner.learn.perceptron import robust_sd

_LEAST_VARIANCE = 0.003  # added to every variance, so that a constant bag has a logarithm
_FAR = 4  # standard deviations
_WILD = 1e30  # rows are clipped here, so that no moment overflows


@dataclass(frozen=True, eq=False)
class BagMoments:
    """One row for each bag. All but `means` are of some columns only, each in a unit of its own.

    `invariant` holds covariances and third moments, which independent symmetric noise leaves as
    they are. `kurtosis` and `shape` (Geary's ratio, correlation, mean sign) it does change.
    """

    sizes: Floats
    means: Floats
    variances: Floats
    invariant: Floats
    kurtosis: Floats
    shape: Floats

    @classmethod
    def of(cls, bags: Bags, columns: Indices, units: Floats, partners: Floats) -> Self:
        """Each column is paired with one combination of the others: a column of `partners`."""
        owner, means, n = bag_of_row(bags), bag_means(bags), effective_sizes(bags)[:, None]
        shares = row_weights(bags) / bag_totals(bags, np.ones(len(owner)))[owner]
        sums = np.zeros((9, len(bags), len(columns)))
        for rows in spans(len(owner), max(1, 2**16 // len(bags.columns))):
            own = owner[rows]
            x = ((bags.values[rows] - means[own])[:, columns] / units).clip(-_WILD, _WILD)
            y, xx, size = x @ partners, x * x, np.abs(x)
            terms = xx, xx * xx, size, x / (size + 0.01), y * y, x * y, xx * x, xx * y, x * y * y
            average = csr_array((shares[rows], (own - own[0], np.arange(len(own)))))
            sums[:, own[0] : own[-1] + 1] += [average @ term for term in terms]
        second, fourth, absolute, sign, other, *invariant = sums
        variances = second * n / (n - 1).clip(1e-9) + _LEAST_VARIANCE
        correlation = invariant[0] / np.sqrt(variances * (other + _LEAST_VARIANCE))
        shape = np.hstack([absolute / np.sqrt(variances), correlation, sign])
        kurtosis = fourth / variances**2
        return cls(n, means.clip(-_WILD, _WILD), variances, np.hstack(invariant), kurtosis, shape)


@dataclass(frozen=True, eq=False)
class Ellipsoid:
    """A Mahalanobis distance, in units of that within which 99% of held-out points lie.

    Correlations are shrunk towards 0. `axes` are their eigenvectors, scaled so that the squared
    distance of a standardised point z is |z|² − |z·axes|².
    """

    origin: Floats
    spread: Floats
    axes: Floats
    radius: float

    @classmethod
    def fit(cls, points: Floats, n_bags: int) -> Self:
        """Several points may be copies of one bag."""
        origin = np.median(points, axis=0)
        away, usual = np.abs(points - origin), robust_sd(points, np.zeros(1)).clip(0.01)
        # A sparse or heavy-tailed coordinate is scaled by its farthest point, or it would drown the
        # others. Were that point held out, the scale would be that of the next.
        without, spread = np.maximum(usual, np.sort(away, axis=0)[-2:] / _FAR)
        z = _reined(points - origin, spread)
        beyond = np.sum(_reined(away, without) ** 2 - z**2, axis=1, where=away >= away.max(axis=0))
        left, singular, right = np.linalg.svd(z, full_matrices=False)
        shrinkage = 0.01 + z.shape[1] / n_bags
        kept = singular**2 / (singular**2 + len(z) * shrinkage)
        leverage = left**2 @ kept
        held_out = shrinkage * len(z) * leverage / (1 - leverage) + beyond
        radius = np.sqrt(max(np.quantile(held_out, 0.99), shrinkage)) * (1 + 5 / n_bags)
        return cls(origin, spread, right.T * np.sqrt(kept), float(radius))

    def __call__(self, points: Floats) -> Floats:
        z = _reined(points - self.origin, self.spread) / self.radius
        return np.sqrt((np.sum(z**2, axis=1) - np.sum((z @ self.axes) ** 2, axis=1)).clip(0))


def _reined(differences: Floats, spread: Floats) -> Floats:
    """Standardise, but so that one wild coordinate counts by its logarithm."""
    return 2 * _FAR * np.arcsinh(differences / (2 * _FAR * spread))


@dataclass(frozen=True, eq=False)
class Support:
    """Where the training bags lie: an ellipsoid each for their means, spreads and shapes."""

    ellipsoids: tuple[Ellipsoid, ...]
    small_size: float

    @classmethod
    def fit(cls, copies: list[BagMoments]) -> Self:
        views, sizes = zip(*map(_views, copies), strict=True), copies[0].sizes
        ellipsoids = tuple(Ellipsoid.fit(np.vstack(view), len(sizes)) for view in views)
        return cls(ellipsoids, float(np.quantile(sizes, 0.1)))

    def distance(self, moments: BagMoments) -> Floats:
        """Return shape (bags, 1): above 1 outside. A small bag is allowed its sampling error."""
        each = [far(view) for far, view in zip(self.ellipsoids, _views(moments), strict=True)]
        return np.max(each, axis=0)[:, None] * np.sqrt(moments.sizes / self.small_size).clip(max=1)


def _views(moments: BagMoments) -> tuple[Floats, ...]:
    return moments.means, np.log(moments.variances), moments.shape
