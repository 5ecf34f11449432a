"""How far some weighted rows are from the new ones, as residuals of moment conditions.

The moments are each column's histogram, and the means and covariances of the columns' normal
scores. The scores are whitened, so a column that departs from what the others predict of it stands
out, though its own histogram may hardly move.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtr, ndtri

from bochner._arrays import Floats, Indices

_KNOTS = 15
_LEVELS = 64  # with a bin of their own. The rarer ones share one
_SCORED_LEVELS = 5  # whose indicators stand for a category in the covariances
_RIDGE = 0.01  # in whitening: a relation tighter than a tenth of an sd counts as no tighter
_BOOTSTRAPS = 50
_PRIOR_ROWS = 30  # for each score. With fewer, null samples of 100 MAGIC rows had false alarms


class Binned(NamedTuple):
    """Linear binning: a value counts for `1 − share` in its `bin`, and for `share` in the next."""

    bin: Indices
    share: Floats
    n_bins: int

    def histogram(self, weights: Floats) -> Floats:
        whole, upper = (
            np.bincount(self.bin, w, self.n_bins) for w in (weights, weights * self.share)
        )
        return (whole - np.diff(upper, prepend=0)).astype(float)

    def interpolate(self, heights: Floats) -> Floats:
        """Give each value its place between the `heights` of its two bins."""
        slopes = np.diff(heights, append=0)
        return heights.take(self.bin, axis=-1) + self.share * slopes.take(self.bin, axis=-1)


@dataclass(frozen=True, eq=False)
class Binning:
    """A column's bins, of which the last is for missing cells, and each bin's `scores`.

    Numbers have a bin at each of the `knots`. A category's codes have theirs in `of_code`.
    """

    knots: Floats
    of_code: Indices | None
    scores: Floats

    @classmethod
    def of(cls, reference: Floats, new: Floats, is_category: bool) -> "Binning":
        knots, of_code, scores = (_of_levels if is_category else _of_numbers)(reference, new)
        scores = np.pad(scores, [(0, 0), (0, 1)])
        if np.isnan(reference).any() or np.isnan(new).any():
            scores = np.vstack([scores, 2.0 * (np.arange(len(knots) + 1) == len(knots))])
        # A column that was constant had no relations, so none of its new ones can be matched.
        return cls(knots, of_code, scores * (len(np.unique(reference)) > 1))

    def __call__(self, values: Floats) -> Binned:
        missing, n = np.isnan(values), len(self.knots)
        if self.of_code is None:
            places = np.interp(values, self.knots, np.arange(n))
        else:
            places = self.of_code[np.where(missing, 0, values).astype(np.intp)].astype(float)
        places = np.where(missing, n, places)
        return Binned(lower := places.astype(np.intp), places - lower, n + 1)


def _of_numbers(reference: Floats, new: Floats) -> tuple[Floats, None, Floats]:
    """Knots at the new values' quantiles, and one beyond each end for values outside of them.

    The ends of the reference are knots too, since no selection leads beyond those.
    """
    present = np.sort(new[~np.isnan(new)]) if not np.isnan(new).all() else np.zeros(1)
    shares = ndtr(np.linspace(-2.4, 2.4, min(_KNOTS, round(len(present) ** (1 / 3)) + 2)))
    inner = np.unique(np.quantile(present, [0, *shares, 1], method="inverted_cdf"))
    ends = np.nanquantile(np.r_[reference, inner[len(inner) // 2]], [0, 1])
    inner = np.union1d(inner, ends.clip(inner[0], inner[-1]))
    steps = np.diff(inner)[[0, -1]] if len(inner) > 1 else [1e-9 * abs(inner[0]) or 1e-9] * 2
    ranks = np.searchsorted(present, inner) + np.searchsorted(present, inner, "right")
    scores = ndtri(ranks / (2 * len(present))).clip(-3, 3)
    knots = np.r_[inner[0] - steps[0], inner, inner[-1] + steps[1]]
    return knots, None, np.r_[scores[0] - 0.5, scores, scores[-1] + 0.5][None]


def _of_levels(reference: Floats, new: Floats) -> tuple[Floats, Indices, Floats]:
    codes = [each[~np.isnan(each)].astype(np.intp) for each in (reference, new)]
    n_codes = 1 + max(each.max(initial=0) for each in codes)
    shares = sum(np.bincount(each, minlength=n_codes) / max(len(each), 1) for each in codes)
    of_code = np.argsort(np.argsort(-shares, kind="stable")).clip(max=_LEVELS)
    n = int(of_code.max()) + 1
    return np.arange(n, dtype=float), of_code, 2 * np.eye(min(n - 1, _SCORED_LEVELS), n)


class Discrepancy:
    """Residuals whose sum of squares is, for rows like the `new` ones, about χ² over their number.

    Weights add up to 1. `null` holds the squared residuals of bootstrap samples of the new rows.
    """

    def __init__(
        self,
        bins: Sequence[Binning],
        old: Sequence[Binned],
        new: Sequence[Binned],
        rng: np.random.Generator,
    ) -> None:
        self.bins, self.n_rows = bins, len(new[0].bin)
        self.histograms = [each.histogram(np.full(self.n_rows, 1 / self.n_rows)) for each in new]
        ends = np.cumsum([1, *(len(each.scores) for each in bins)])
        self.blocks, self.upper = [*map(slice, ends[:-1], ends[1:])], np.triu_indices(ends[-1])
        owner = np.repeat(np.arange(-1, len(bins)), np.diff(ends, prepend=0))
        marginal = np.repeat(np.arange(len(bins)), [*map(len, self.histograms)])
        self.owners = [np.r_[marginal, owner[side]] for side in self.upper]
        scores, prior = self.scores(new), self.scores(old)
        self.target = scores @ scores.T / self.n_rows
        # A few new rows understate their own covariances' errors, so the old ones serve as a prior.
        prior += (self.target[0] - prior.mean(axis=1))[:, None]
        counts = np.ones(self.n_rows), np.full(n := prior.shape[1], _PRIOR_ROWS * len(scores) / n)
        scores, shares = np.hstack([scores, prior]), normalised(np.concatenate(counts))
        moments, centring = scores * shares @ scores.T, np.eye(len(scores))
        centring[1:, 0] = -self.target[1:, 0]
        covariance = centring @ moments @ centring.T + _RIDGE * np.eye(len(scores))
        variances, axes = np.linalg.eigh(covariance)
        # Of all whitenings, the symmetric one keeps each score closest to its own column.
        self.whitening = axes / np.sqrt(variances) @ axes.T @ centring
        squares = (self.whitening @ scores) ** 2
        self.scale = np.sqrt(squares * shares @ squares.T + 0.5)[self.upper]
        draws = (self._bootstrap(new, scores, shares, moments, rng) for _ in range(_BOOTSTRAPS))
        self.null = np.array([*draws]) ** 2

    def _bootstrap(
        self,
        new: Sequence[Binned],
        scores: Floats,
        shares: Floats,
        moments: Floats,
        rng: np.random.Generator,
    ) -> Floats:
        """About 1/n lies beyond each end of n values, and half of that counts in the outer bin."""
        weights = rng.dirichlet(np.ones(self.n_rows))
        histograms = [each.histogram(weights) for each in new]
        for histogram, bins in zip(histograms, self.bins, strict=True):
            histogram[[0, -2]] += (bins.of_code is None) * rng.exponential(0.5 / self.n_rows, 2)
        drawn = scores[:, rng.choice(len(shares), self.n_rows, p=shares)]
        return self._from(histograms, drawn @ drawn.T / self.n_rows - moments + self.target)

    def scores(self, binned: Sequence[Binned]) -> Floats:
        """Return a row for each score, after a row of ones."""
        own = (b.interpolate(bins.scores) for b, bins in zip(binned, self.bins, strict=True))
        return np.vstack([np.ones(len(binned[0].bin)), *own])

    def residuals(self, binned: Sequence[Binned], weights: Floats, scores: Floats) -> Floats:
        return self._from([each.histogram(weights) for each in binned], scores * weights @ scores.T)

    def by_values(
        self, j: int, binned: Sequence[Binned], weights: Floats, scores: Floats
    ) -> Callable[[Floats], Floats]:
        """Return `residuals` as a function of column j, which costs only that column's share."""
        histograms, block = [each.histogram(weights) for each in binned], self.blocks[j]
        moments, scores = scores * weights @ scores.T, scores.copy()

        def residuals(values: Floats) -> Floats:
            own = self.bins[j](values)
            histograms[j], scores[block] = (
                own.histogram(weights),
                own.interpolate(self.bins[j].scores),
            )
            moments[block] = scores[block] * weights @ scores.T
            moments[:, block] = moments[block].T
            return self._from(histograms, moments)

        return residuals

    def _from(self, histograms: Sequence[Floats], moments: Floats) -> Floats:
        """Roots of counts have one variance, whatever their size (Anscombe)."""
        own, new = (
            np.sqrt(np.concatenate(each) + 0.375 / self.n_rows)
            for each in (histograms, self.histograms)
        )
        joint = (self.whitening @ (moments - self.target) @ self.whitening.T)[self.upper]
        return np.r_[2 * (own - new), joint / self.scale]

    def by_column(self, squares: Floats) -> Floats:
        """Add up the squared residuals that each column has a part in."""
        sums = [np.bincount(each + 1, squares, len(self.bins) + 1)[1:] for each in self.owners]
        return np.sum(sums, axis=0)

    def pvalues(self, residuals: Floats, inflation: float) -> Floats:
        """Test each column's sum by Satterthwaite's approximation to the bootstrap's."""
        null = np.array([*map(self.by_column, self.null)]) * inflation
        mean, variance = null.mean(axis=0).clip(1 / self.n_rows), null.var(axis=0)
        scale = (variance / (2 * mean)).clip(1 / self.n_rows)
        return chdtrc(mean / scale, self.by_column(residuals**2) / scale)


def normalised(weights: Floats) -> Floats:
    return weights / weights.sum()
