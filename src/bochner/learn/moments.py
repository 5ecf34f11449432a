"""A few moments of each bag, and how far they lie from those of the training bags."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from bochner._arrays import Floats, Indices
from bochner.data.bags import (
    Bags,
    bag_means,
    bag_of_row,
    bag_totals,
    batches,
    effective_sizes,
    row_weights,
)
from bochner.learn.perceptron import robust_sd

LEAST_VARIANCE = 0.003  # added to every variance, so that a constant bag has a logarithm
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
        parts = [_moments(part, columns, units, partners) for part in batches(bags, 64)]
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def centred(bags: Bags, columns: Indices, units: Floats) -> Floats:
    """Return the rows' differences from their bags' means."""
    rows = (bags.values - bag_means(bags)[bag_of_row(bags)]).take(columns, axis=1)
    return (rows / units).clip(-_WILD, _WILD)


def _moments(bags: Bags, columns: Indices, units: Floats, partners: Floats) -> tuple[Floats, ...]:
    x, n = centred(bags, columns, units), effective_sizes(bags)[:, None]
    y, xx = x @ partners, x * x
    size, weights = np.abs(x), row_weights(bags)
    shares = weights / bag_totals(bags, np.ones(len(x)))[bag_of_row(bags)]
    average = csr_array((shares, np.arange(len(x)), bags.offsets))
    terms = xx, xx * xx, size, x / (size + 0.01), y * y, x * y, xx * x, xx * y, x * y * y
    second, fourth, absolute, sign, other, *invariant = (average @ term for term in terms)
    variances = second * n / (n - 1).clip(1e-9) + LEAST_VARIANCE
    correlation = invariant[0] / np.sqrt(variances * (other + LEAST_VARIANCE))
    shape = np.hstack([absolute / np.sqrt(variances), correlation, sign])
    means = bag_means(bags).clip(-_WILD, _WILD)
    return n, means, variances, np.hstack(invariant), fourth / variances**2, shape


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
