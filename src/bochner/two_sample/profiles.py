"""One numeric column's exact values in two samples, and the marks that pipelines leave on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats
from bochner.embeddings.grid import Grid
from bochner.embeddings.summary import ratio
from bochner.results.units import to_precision

_EVEN = np.linspace(-1, 1, 9) / np.linspace(-1, 1, 9).std()
_LEVELS = (np.arange(200) + 0.5) / 200
_CLEARLY = 2.0  # times as many, for a description to call it "far more"


@dataclass(frozen=True, eq=False)
class Profile:
    """The share, mean and sd of each sample's values in the cells of a grid. Axis 0 is the sample.

    `rounded` has the shares that are multiples of each of the grid's steps, or NaN if unknown.
    """

    grid: Grid
    shares: Floats
    means: Floats
    sds: Floats
    rounded: Floats
    n_rows: Floats

    @classmethod
    def of(cls, grid: Grid, sums: Sequence[Floats], n_rows: Floats) -> "Profile":
        weights, means, sds, rounded = map(np.array, zip(*map(grid.unpack, sums), strict=True))
        totals = weights.sum(axis=1, keepdims=True)
        return cls(grid, ratio(weights, totals), means, sds, ratio(rounded, totals), n_rows)

    @cached_property
    def exact(self) -> NDArray[np.bool_]:
        """Which cells hold just one value."""
        return (self.sds <= self.grid.tie_tolerance(self.means)) & (self.shares > 0)

    @cached_property
    def single(self) -> NDArray[np.bool_]:
        """Those of which that is sure. Far from an edge, an sd is lost in the rounding of sums."""
        near = np.abs(self.means - self.grid.origins) < 1e4 * self.grid.spread
        return self.exact & near & ~np.isnan(self.rounded).any()

    @cached_property
    def quantiles(self) -> Floats:
        """Each sample's values at evenly spaced ranks, without its `code`."""
        found = []
        for shares, means, sds in zip(self.shares, self.means, self.sds, strict=True):
            points = (means[:, None] + sds[:, None] * _EVEN).ravel()
            shares = shares if self.code is None else shares * ~self._holds(means, self.code)
            order = np.argsort(points)
            below = np.repeat(shares, len(_EVEN))[order].cumsum()
            found.append(points[order][np.searchsorted(below, _LEVELS * below[-1])])
        return np.array(found)

    @cached_property
    def code(self) -> float | None:
        """A repeated value that lies far from all the others, as a code for "missing" does."""
        counts = (self.shares * self.n_rows[:, None]).sum(axis=0)
        used, values = np.flatnonzero(counts), ratio(*self._pooled(self.means))
        if len(used) < 5:
            return None
        for cell, rest in ((used[0], used[1:]), (used[-1], used[-2::-1])):
            below = counts[rest].cumsum() / counts[rest].sum()
            near, far = values[rest[np.searchsorted(below, [0.002, 0.99])]]
            single = (self.exact | (self.shares == 0))[:, cell].all() and counts[cell] > 2.5
            usual = values[cell] == 0 and 2 * counts[cell] > counts.sum()  # a sparse column
            if single and not usual and abs(values[cell] - near) > 3 * abs(far - near) > 0:
                return float(values[cell])
        return None

    @property
    def is_binary(self) -> bool:
        return np.allclose(self.share_of(0) + self.share_of(1), 1, 0, 1e-12)

    @property
    def counts_from_zero(self) -> bool:
        return bool((self.means[self.shares > 0] >= 0).all())

    def share_of(self, value: float) -> Floats:
        return (self.shares * self._holds(self.means, value)).sum(axis=1)

    def value_in(self, sample: int, cell: int) -> float:
        """Return a cell's mean. Its distance from the cell's edge may be in single precision."""
        mean = self.means[sample, cell]
        offset = abs(mean - self.grid.origins[cell])
        return float(to_precision(mean, offset, 6) if offset > 1e-9 * abs(mean) else mean)

    def typical_shift(self) -> float:
        """Return the middle half of the gaps between the two samples' quantiles, on average."""
        gaps = np.sort(self.quantiles[1] - self.quantiles[0])
        return float(gaps[len(gaps) // 4 : -len(gaps) // 4].mean())

    def factor(self, variation: float = 0.0) -> float | None:
        """Return B's unit in A's, if a factor maps one sample onto the other and no shift does.

        Samples of one source may lie a Kolmogorov distance of `variation` apart, if not by chance.
        """
        a, b = self.quantiles
        sizes, widths = np.abs(self.quantiles[:, 4:-4]).mean(axis=1), np.ptp([a[4:-4], b[4:-4]], 1)
        if not (sizes.min() > 0 and widths.min() > 0):
            return None
        factor = float(sizes[1] / sizes[0])
        # The 0.1% point of Kolmogorov's distance, and the error of spreading a cell's rows evenly.
        chance = max(1.95 * np.sqrt((1 / self.n_rows).sum()), variation) + 2 / len(a)
        unresolved = (self.shares * ~self.exact).max(axis=1)
        if unresolved.max() > 0.5 and (of_means := self._factor_of_means(chance)):
            return of_means
        blur = unresolved.sum() / 6
        # B may have been rounded again, and A's own steps are scaled too.
        tie_tolerance = max(np.median(np.diff(np.unique(each))) for each in (a * factor, b)) / 2
        tie_tolerance = min(tie_tolerance, widths[1] / 8)  # or a few values would fit any others
        scaled, shifted = (
            _distance(each, b, tie_tolerance) for each in (a * factor, a + np.median(b - a))
        )
        # Values that crowd together fall out of line by as little as two errors of the factor.
        error = np.abs(a[4:-4]).std() / sizes[0] * np.sqrt((1 / self.n_rows).sum())
        fits = _distance(a * factor, b, tie_tolerance + 2 * error * np.abs(b)) < chance + blur
        return factor if fits and shifted > scaled + chance / 2 else None

    def _factor_of_means(self, chance: float) -> float | None:
        """Most of a sample lies in one cell, which hides its shape. Its mean and sd remain.

        The means must be clear of 0, the sds must differ by about the same factor on a scale of
        logarithms, and the cells must agree.
        """
        means = np.sum(self.shares * self.means, axis=1)
        squares = self.sds**2 + (self.means - means[:, None]) ** 2
        sds = np.sum(self.shares * squares, axis=1) ** 0.5
        if not (means.prod() > 0 and (np.abs(means) > sds / 4).all() and sds.all()):
            return None
        factor = float(means[1] / means[0])
        scaled = np.searchsorted(self.quantiles[0] * factor, self.grid.edges) / len(_LEVELS)
        apart = np.abs(scaled - self.shares[1].cumsum()[:-1:2]).max()
        alike = abs(np.log(sds[1] / sds[0] / factor)) < abs(np.log(factor)) / 4
        return factor if alike and apart < chance else None

    def rounding(self) -> tuple[int, float] | None:
        """Return the sample that is rounded where the other is not, and its step."""
        for i in np.flatnonzero((self.shares > 0).sum(axis=1) >= 3):
            steps = np.flatnonzero((self.rounded[i] > 0.995) & (self.rounded[1 - i] < 0.75))
            if len(steps):
                return int(i), float(self.grid.steps[steps[-1]])
        return None

    def pile_up(self) -> tuple[int, int] | None:
        """Return a sample and cell with far more rows than the other sample, or its neighbours.

        A value that the other sample lacks need only outdo what its neighbours have *gained*.
        """
        best, found = 16.0, None  # four standard errors, squared
        pooled = self.n_rows @ self.shares / self.n_rows.sum()
        squares = ratio(np.diff(self.shares, axis=0)[0] ** 2, pooled * (1 / self.n_rows).sum())
        for i in (0, 1):
            used = np.flatnonzero(self.shares[i])
            own, other = self.shares[i, used], self.shares[1 - i, used]
            beside = np.pad([own, own - other], ((0, 0), (2, 2)))
            # A cell of several values is set against as wide a neighbour, not against one value.
            exact = np.pad(self.exact[i, used], 1)
            left = beside[:, 1:-3] + beside[:, :-4] * (exact[:-2] & ~exact[1:-1])
            right = beside[:, 3:-1] + beside[:, 4:] * (exact[2:] & ~exact[1:-1])
            level, gained = np.maximum(left, right)
            rivals = np.maximum(np.where(other > 0, level, gained), other)
            narrow = self.sds[i, used] <= 0.01 * self.grid.spread
            many = own * self.n_rows[i] > 4.5
            for cell in used[narrow & many & (own >= _CLEARLY * rivals)]:
                if squares[cell] > best:
                    best, found = squares[cell], (i, int(cell))
        return found

    def distinct(self) -> Floats:
        """Return how many different values each sample would have with equally many rows."""
        if np.isnan(self.rounded).any():  # then so is where values lie within their cells
            return np.full(2, np.nan)
        between = (self.shares * ~self.single).sum(axis=1) * self.n_rows.min()
        counts = self.shares * self.n_rows[:, None] * self.single
        return distinct_in_as_many(counts, self.n_rows) + between

    def _holds(self, means: Floats, value: float) -> NDArray[np.bool_]:
        return np.abs(means - value) <= self.grid.tie_tolerance(np.asarray(value))

    def _pooled(self, values: Floats) -> tuple[Floats, Floats]:
        return (self.shares * values).sum(axis=0), self.shares.sum(axis=0)


def distinct_in_as_many(counts: Floats, n_rows: Floats) -> Floats:
    """Return how many cells each sample would fill if the larger were thinned to the smaller."""
    lost = 1 - ratio(n_rows.min(), n_rows)
    return (1 - lost[:, None] ** counts).sum(axis=1)


def _distance(a: Floats, b: Floats, tie_tolerance: float | Floats) -> float:
    """Return Kolmogorov's distance of sorted values, which may each be off by `tie_tolerance`."""
    gaps = (
        np.arange(1, len(p) + 1) - np.searchsorted(q, p + tie_tolerance, "right")
        for p, q in ((a, b), (b, a))
    )
    return max(float(each.max()) for each in gaps) / len(a)
