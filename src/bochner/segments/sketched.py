"""Two sketches' contrasts in every segment that their cells make up.

Cells and strata are pooled as by Cochran, Mantel and Haenszel, so a cell that saving has taken out
of one sketch is left out of both.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri, stdtr

from bochner._arrays import Floats, Indices, Mask
from bochner.sketches.segments import FREQUENCY, CellSums, SegmentMap
from bochner.sketches.sketch import Sketch

_FEWEST = 5  # rows of each sample
_FINEST = 1e-3 * FREQUENCY  # far above the rounding of single precision


class _Means(NamedTuple):
    """One sample's mean of each aspect, as (cells, aspects), its variance and its effective rows.

    `excess` is the share of the weight that one more of the heaviest rows would add.
    """

    mean: Floats
    variance: Floats
    rows: Floats
    excess: Floats


class Gaps(NamedTuple):
    """Both samples' means in some sets of rows, as (sets, aspects), weighted by a `precision`.

    Every field is a sum, so that `np.add` pools strata. `dispersion` gives Satterthwaite's degrees
    of freedom.
    """

    precision: Floats
    a: Floats
    b: Floats
    variance: Floats
    dispersion: Floats

    @classmethod
    def between(cls, x: _Means, y: _Means, periodic: Floats) -> Self:
        """The variance is the greater of the permutation's and Welch's, as it is for rows."""
        gap = y.mean - x.mean
        gap = np.where(periodic, (gap + np.pi) % (2 * np.pi) - np.pi, gap)
        pooled = x.variance * x.rows / y.rows + y.variance * y.rows / x.rows
        variance = np.maximum(pooled + gap**2 / (x.rows + y.rows), x.variance + y.variance)
        # As in Bernstein's inequality, it grows by the heavy rows that could be missing.
        variance += np.abs(gap) * np.maximum(x.excess, y.excess) / 2
        weight = x.rows * y.rows / (x.rows + y.rows)
        freedom = (x.variance + y.variance) ** 2 / sum(s.variance**2 / (s.rows - 1) for s in (x, y))
        freedom = np.fmin(freedom, x.rows + y.rows - 2)
        a, variance = weight * x.mean, weight**2 * variance
        found = np.array([weight, a, a + weight * gap, variance, variance**2 / freedom])
        return cls(*np.where(np.isfinite(found).all(axis=0) & (freedom > 0), found, 0))

    @property
    def gap(self) -> Floats:
        return (self.b - self.a) / self.precision

    @property
    def error(self) -> Floats:
        return self.variance**0.5 / self.precision

    @property
    def chi_squares(self) -> Floats:
        return np.nan_to_num((self.b - self.a) ** 2 / self.variance, posinf=0)

    @property
    def varies(self) -> Mask:
        """Which aspects can be tested at all. A column that is never missing cannot."""
        return self.variance.sum(axis=0) > 0

    def normal_scores(self, t: Floats) -> Floats:
        """Turn the sizes of t-scores into those of z-scores with the same tails."""
        t, freedom = np.abs(np.nan_to_num(t)), self.variance**2 / self.dispersion
        far = np.sqrt(freedom * np.log1p(t**2 / freedom))  # where the tail would underflow
        return np.nan_to_num(np.where(far < 30, -ndtri(stdtr(freedom, -t)), far))


@dataclass(frozen=True, eq=False)
class SketchedSegments:
    """The contrasts of two samples, given as a pair of sketches for each stratum."""

    map: SegmentMap
    pairs: Sequence[tuple[Sketch, Sketch]]

    @cached_property
    def cells(self) -> Gaps:
        return self._pooled(np.eye(len(self.map.cells)))

    @cached_property
    def inside(self) -> Gaps:
        return Gaps(*(self.map.segments.members @ each for each in self.cells))

    @cached_property
    def outside(self) -> Gaps:
        rest = -1.0 * self.map.segments.members
        rest[:, 0] = 1
        return self._pooled(rest)

    @property
    def precision(self) -> float:
        """nk / (n + k) for the samples' effective rows."""
        return float(self.cells.precision[0, 0])

    def sums(self, segment: int, side: int) -> CellSums:
        """Return one sample's sums in a segment, over all strata."""
        members = self.map.segments.members[segment]
        return self.map.read(np.sum([members @ pair[side].cells[0] for pair in self.pairs], axis=0))

    def n_rows(self, segment: int) -> list[int]:
        """Count a segment's rows in each sample. Under weights, that is its share of them."""
        totals = np.sum(
            [[(s.values.n_rows, s.values.weight.sum()) for s in p] for p in self.pairs], 0
        )
        return [round(self.sums(segment, j).weight[0] * n / w) for j, (n, w) in enumerate(totals)]

    def _pooled(self, sets: Floats) -> Gaps:
        periodic = np.array([each.name == "location" for each in self.map.aspects])
        gaps = (
            Gaps.between(self._means(a, sets), self._means(b, sets), periodic)
            for a, b in self.pairs
        )
        return Gaps(*sum(map(np.array, gaps), np.zeros(1)))

    def _means(self, sketch: Sketch, sets: Floats) -> _Means:
        """Each of the `sets` adds or subtracts cells. `two` has the sums under squared weights."""
        layers = sketch.cells[[0, -1]]
        sums = sets @ layers
        self.map.read(sums).blur[:] = np.abs(sets) @ self.map.read(layers).blur
        (one, two), (whole, whole_two) = map(self.map.read, sums), map(self.map.read, layers[:, 0])
        parts = (
            _of_events(one.weight, two.weight, whole.weight, whole_two.weight),
            _of_events(one.missing, two.missing, one.weight, two.weight),
            *_of_waves(one, two, self.map.owners),
        )
        mean, deviations, weight, squares = np.concatenate(parts, axis=-1)
        rows = np.where(weight**2 > (_FEWEST - 1e-6) * squares, weight**2 / squares, np.nan)
        excess = (sketch.max_weight - squares / weight).clip(0) / weight
        return _Means(mean, deviations / weight**2, rows, excess)


def _of_events(held: Floats, held_two: Floats, weight: Floats, squares: Floats) -> Floats:
    """Return the mean, Σw²(x − mean)², Σw and Σw² of indicators."""
    share = (held / weight).clip(0, 1)
    deviations = (held_two * (1 - 2 * share) + share**2 * squares).clip(0)
    return np.array(np.broadcast_arrays(share, deviations, weight, squares))


def _of_waves(one: CellSums, two: CellSums, owners: Indices) -> Floats:
    """The same for φ's phase, and then its modulus, by the delta method.

    The second harmonic gives the squares of the sine and the cosine about φ's own phase.
    """
    weight, squares = one.present[:, owners], two.present[:, owners]
    phi = (one.cos + 1j * one.sin)[:, : len(owners)] / weight
    modulus, turn = np.abs(phi), np.exp(-1j * np.angle(phi))
    first, second = np.hsplit(two.cos + 1j * two.sin, 2)
    first, second = (first * turn).real, (second * turn**2).real
    # Saving has rounded both the means and the squares, and one far row may have been missed.
    doubt = one.blur + 2 * two.blur**0.5 + squares * (squares / weight**2 + _FINEST**2)
    across = (squares - second).clip(0) / 2 + doubt
    along = ((squares + second) / 2 - modulus * (2 * first - modulus * squares)).clip(0) + doubt
    clear = np.where(modulus**2 * weight**2 > 9 * squares, modulus, np.nan)
    unbiased = np.sqrt((modulus**2 - across / weight**2).clip(0))
    return np.array(
        [[np.angle(phi), across / clear**2, weight, squares], [unbiased, along, weight, squares]]
    )
