"""The measures of the joint distribution and of segments.

A cell is set against the other rows of its own period, so what moves all rows alike cancels. That
contrast is then scored among the baseline's periods, as any number is.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from bochner._arrays import Floats, Mask
from bochner.findings import local
from bochner.findings.columns import shift
from bochner.findings.kind import Change, change_in_share
from bochner.findings.relations import dependence
from bochner.findings.segments import share
from bochner.monitoring.measures import Measure, Measuring, Reading, Shown
from bochner.results.sizes import arcsine
from bochner.results.units import percent
from bochner.sketches.parts import THRESHOLD
from bochner.sketches.periods import PeriodSketch
from bochner.sketches.segments import COUNT, FREQUENCY, Aspect, CellSums
from bochner.two_sample.statistics import ANY

TELLING = 3.0  # a score that is worth a sentence: the usual limit of a control chart
# Set by hand, with the flights as a guide. They bear on the power and not on the level.
_FINEST = 0.05 * FREQUENCY  # a twentieth of a scale: cells are not trusted to be steadier
_FINEST_VARIANCE = 0.3  # of residuals, which were fitted to the weather of the first periods
_SMALL = 0.1  # of the rows: a fault in a larger cell could itself pass for a common factor
_BORROWED = 4  # periods that the sampling variance counts for, beside those seen
_FACTORS, _FOLDS, _LATEST = 4, 4, 120
_KINDS_AND_FAMILIES = {
    "count": (share, "rows of segments"),
    "missing": (local.missingness, "gaps in segments"),
    "location": (local.shift, "values in segments"),
    "spread": (local.spread, "values in segments"),
}


@dataclass(frozen=True, eq=False, kw_only=True)
class CellMeasure(Measure):
    """One `aspect` of every cell or, in the family "joint", of all rows together.

    Its `columns` are all that the cells and residuals depend on, with the aspect's own first.
    """

    aspect: Aspect


def all_measures(reference: PeriodSketch, new: PeriodSketch) -> Iterator[Measure]:
    """Yield those of columns and pairs, and then any that the sketches' cells give."""
    yield from Measuring(reference, new)
    if reference.plan.segment_map is not None:
        yield from PeriodContrasts(reference, new)


class PeriodContrasts:
    """Measures the cells in the `m` periods of a reference, and then in those of new data.

    The `usual` periods are the reference's since it last accepted a change.
    """

    def __init__(self, reference: PeriodSketch, new: PeriodSketch) -> None:
        assert reference.plan.segment_map is not None
        self.plan, self.map = reference.plan, reference.plan.segment_map
        self.sums, self._disorder, self.rows = (
            np.concatenate([reference.sums[name], new.sums[name]])
            for name in ("segments", "disorder", "rows")
        )
        self.m, self._effective = len(reference.keys), self.rows[:, 1:2] / self.rows[:, 2:]
        starts = reference.keys.searchsorted([k for k, own in reference.accepted.items() if own])
        self.usual = slice(starts[starts < self.m].max(initial=0), self.m)
        self._common: dict[Aspect, Floats] = {}

    def __iter__(self) -> Iterator[Measure]:
        own, gaps = self.map, self.of_cells([0]).missing.sum(axis=(0, 1))
        yield from self._orders()
        yield from (
            self._measure(each, joint=True) for each in own.aspects if own.is_residual(each)
        )
        for each in own.aspects if len(own.cells) > 1 else ():
            never = each.name == "missing" and not gaps[own.columns.index(each.column)]
            blunter = each.name == "spread" and each.wave != own.waves_of(each.column)[-1]
            if not (never or blunter):
                yield self._measure(each, joint=False)

    def of_cells(self, cells: list[int] | Mask) -> CellSums:
        """Return the sums of some cells together."""
        return self.map.read(self.sums[:, cells].sum(axis=1, keepdims=True))

    @cached_property
    def shares(self) -> Floats:
        """Each cell's usual share of the rows."""
        weight = self.map.read(self.sums[self.usual]).weight.sum(axis=0)[:, 0]
        return weight / weight[0]

    def contrast(
        self, aspect: Aspect, inside: CellSums, outside: CellSums | None
    ) -> tuple[Floats, Floats]:
        """Return how some rows differ from the others, if those are given, and its variance.

        Shares are angles. A shift is a phase, from the usual one, and a spread a modulus.
        """
        sides = [inside] if outside is None else [inside, outside]
        if aspect == COUNT:
            total = sum(each.weight[..., 0] for each in sides)
            return arcsine(inside.weight[..., 0] / total), 1 / (total * self._effective)
        if aspect.name == "missing":
            j = self.map.columns.index(aspect.column)
            angles = [arcsine(each.missing[..., j] / each.weight[..., 0]) for each in sides]
            variance = sum(1 / self._enough(each.weight[..., 0]) for each in sides)
            return angles[0] - sum(angles[1:]), np.asarray(variance)
        (phi, across, along), *others = (self.phi(aspect.wave, each) for each in sides)
        other, more_across, more_along = others[0] if others else (np.ones(phi.shape), 0, 0)
        # If the other rows have scattered, they are nothing to measure against.
        least = np.fmax(_mean(np.abs(other[self.usual])) / 2, 0.1)
        quotient = phi / np.where(np.abs(other) > least, other, np.nan)
        if aspect.name == "spread":
            size = np.abs(quotient)
            return size, (along + size**2 * more_along) / np.abs(other) ** 2
        return np.angle(quotient * np.nansum(quotient[self.usual], 0).conj()), across + more_across

    def phi(self, wave: int, sums: CellSums) -> tuple[Floats, Floats, Floats]:
        """Return φ, and the variances that its phase and its modulus have if rows are normal."""
        rows = self._enough(weight := sums.present[..., self.map.owners[wave]])
        phi = np.where(rows > 0, (sums.cos[..., wave] + 1j * sums.sin[..., wave]) / weight, np.nan)
        power, blur = np.abs(phi) ** 2, sums.blur[..., 0].clip(0) / weight**2
        usual = np.fmin(_mean(power[self.usual]), 1)
        across = (1 - np.fmin(power, usual) ** 2) / (2 * rows) + blur
        along = (1 - usual) ** 2 / (2 * rows) + 1 / rows**2 + blur  # and one row may be far out
        return phi, across / np.where(power * rows > 9, power, np.nan), along

    def common(self, aspect: Aspect) -> Floats:
        """Return what the small cells' shifts have of common factors: (periods, cells)."""
        if aspect not in self._common:
            self._common[aspect] = own = np.zeros(self.sums.shape[:2], np.float32)
            if aspect.name == "location":
                factors = _common_part(self._by_cell(aspect)[0], self.m)
                own[:, 1:] = factors * (self.shares[1:] < _SMALL)
        return self._common[aspect]

    def deviation(
        self, aspect: Aspect, inside: CellSums, outside: CellSums | None, common: Any = 0
    ) -> tuple[Floats, Floats, Floats]:
        """Return a contrast, its usual value and the sd about that. These only choose words."""
        value, variance = self.contrast(aspect, inside, outside)
        usual = _mean((value := value - common)[self.usual])
        # A timetable makes a cell far steadier than sampling would, so only a few periods' worth of
        # the sampling variance is mixed in.
        seen = _mean((value[self.usual] - usual) ** 2) * np.fmax(
            variance / _mean(variance[self.usual]), 1
        )
        n = np.isfinite(value[self.usual]).sum(axis=0) - 1
        return value, usual, np.sqrt((n * seen + _BORROWED * variance) / (n + _BORROWED))

    def noisy_cells(self) -> Mask:
        """Say which cells have a range of a column whose spread is unusual: (periods, cells)."""
        whole, found = self.of_cells([0]), np.zeros(self.sums.shape[:2], bool)
        for j, name in enumerate(self.map.numbers.numeric):
            value, usual, sd = self.deviation(Aspect("spread", name, j), whole, None)
            found |= (np.abs(value - usual) > TELLING * sd) & self.map.keyed_by(name)
        return found[:, 1:]

    def _enough(self, weight: Floats) -> Floats:
        rows = (weight * self._effective).astype(weight.dtype)
        return np.where(rows > THRESHOLD - 1e-3, rows, np.nan)

    @cached_property
    def _sides(self) -> tuple[CellSums, CellSums]:
        return self.map.read(self.sums[:, 1:]), self.map.read(self.sums[:, :1] - self.sums[:, 1:])

    def _by_cell(self, aspect: Aspect) -> tuple[Floats, Floats]:
        """A column's own ranges say nothing about it."""
        value, variance = np.broadcast_arrays(*self.contrast(aspect, *self._sides))
        return np.where(self.map.keyed_by(aspect.column)[1:], np.nan, value), variance

    def _measure(self, aspect: Aspect, joint: bool) -> CellMeasure:
        if joint:
            value, variance = self.contrast(aspect, self.of_cells([0]), None)
        else:
            value, variance = self._by_cell(aspect)
            value = value - self.common(aspect)[:, 1:]
        is_shift, (kind, family) = aspect.name == "location", _KINDS_AND_FAMILIES[aspect.name]
        finest = _FINEST if is_shift else _FINEST / 4
        if joint and not is_shift:  # 1 − |φ| grows as the variance
            finest = float(np.fmax(finest, _FINEST_VARIANCE * (1 - _mean(value[self.usual, 0]))))
        return CellMeasure(
            tuple(sorted(self.map.columns, key=lambda name: name != aspect.column)),
            shift if joint and is_shift else kind,
            () if aspect.name == "spread" else ANY,
            value.astype(float),
            variance.astype(float),
            finest=finest,
            family="joint" if joint else family,
            aspect=aspect,
        )

    def _orders(self) -> Iterator[Measure]:
        """Symmetric noise may break an order, but in no more than half of the rows."""
        names = self.map.numbers.numeric
        for i, (low, high) in enumerate(self.map.orders.tolist()):
            broken, both = np.hsplit(self._disorder[:, i], 2)
            shares, rows = broken / both, both * self._effective
            change = partial(_change_in_order, names[low], names[high])
            measure = partial(
                Measure,
                tuple(names[j] for j in sorted((low, high))),
                dependence,
                variance=1 / rows,
                shown=Shown("share", shares, percent, change),
                family="joint",
            )
            yield measure((), arcsine(shares), rows=rows)
            yield measure(ANY, arcsine(shares.clip(0.5)))


def _change_in_order(low: str, high: str, reading: Reading) -> Change:
    return change_in_share(f"{low!r} is above {high!r}", reading.values)


def _common_part(value: Floats, m: int) -> Floats:
    """Return what each cell has of factors that many share, as westward flights share the wind.

    The factors are the leading principal components of the baseline's periods. Those periods are
    cross-fitted, or they would look steadier than new ones.
    """
    if not (n_factors := min(_FACTORS, m // 12, value.shape[1] // 30)):
        return np.zeros(1)
    gaps = value - _mean(value[:m])
    sd = np.fmax(_mean(gaps[:m] ** 2) ** 0.5, _FINEST)
    scores, common = np.nan_to_num(gaps / sd).clip(-TELLING, TELLING), np.empty_like(gaps)
    for own in (*np.array_split(np.arange(m), _FOLDS), np.arange(m, len(value))):
        others = scores[np.setdiff1d(np.arange(m), own)[-_LATEST:]]
        factors = np.linalg.eigh(others @ others.T)[1][:, -n_factors:].T @ others
        factors /= np.linalg.norm(factors, axis=1, keepdims=True).clip(1e-9)
        common[own] = scores[own] @ factors.T @ factors * sd
    return common


def _mean(values: Floats) -> Floats:
    known = np.isfinite(values)
    return values.sum(axis=0, where=known) / known.sum(axis=0, dtype=values.dtype)
