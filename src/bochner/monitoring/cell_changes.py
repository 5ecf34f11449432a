"""What has changed in some rows of an unusual period: which column, in what way, and how much."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from bochner._arrays import Floats
from bochner.data.table import About
from bochner.findings import columns, local, relations
from bochner.findings.kind import Change, FindingKind, change_in_share
from bochner.findings.segments import share
from bochner.instruments.effects import signed_root
from bochner.monitoring.contrasts import SHARE, TELLING, Aspect, Contrasts
from bochner.monitoring.measures import Reading, Shown
from bochner.results.finding import Segment
from bochner.results.segments import in_words
from bochner.results.units import Units, percent
from bochner.sketches.segments import FAR, FREQUENCY, CellSums

_OF_VALUES = local.shift, local.spread


class Told(NamedTuple):
    """A change in some `columns`, and the number that is `shown` for it.

    One that is only `given` the other columns is in a residual, and in no column's own values.
    """

    kind: FindingKind
    columns: tuple[str, ...]
    shown: Shown
    given: bool = False
    like_noise: bool = False


class _Size(NamedTuple):
    """A column's shift or extra spread, the `wave` that measured it, and its squared score."""

    kind: FindingKind
    column: str
    wave: int
    size: float
    evidence: float


@dataclass(frozen=True, eq=False)
class CellRows:
    """The rows of one of the map's segments, or else all rows, in the period at `place`."""

    contrasts: Contrasts
    place: int
    which: int | None = None

    @cached_property
    def segment(self) -> Segment:
        own, plan = self.contrasts.map, self.contrasts.plan
        return {} if self.which is None else own.conditions(self.which, plan.features.encoding)

    @cached_property
    def _sides(self) -> tuple[CellSums, CellSums | None]:
        whole = self.contrasts.of_cells([0])
        if self.which is None:
            return whole, None
        inside = self.contrasts.of_cells(self.contrasts.map.segments.members[self.which])
        return inside, CellSums(*map(np.subtract, whole, inside))

    def told(self, aspect: Aspect) -> Told:
        """Say what lies behind an unusual aspect. It may be a change in another column."""
        inside, outside = self._sides
        if aspect == SHARE:
            assert outside is not None
            shares = (inside.weight / (inside.weight + outside.weight))[..., 0]
            shown = self._shown("share", shares, percent, lambda r: _change_in_rows(r.values))
            return Told(share, (*self.segment,), shown)
        if aspect.kind is local.missingness:
            name = aspect.column
            shares = (inside.missing / inside.weight)[..., self.contrasts.map.columns.index(name)]
            shown = self._shown(
                "share", shares, percent, lambda r: columns.change_in_missing(name, r.values)
            )
            return Told(columns.missingness, (name,), shown)
        # A change in one column moves the others' residuals too, but only its own values.
        own = self.contrasts.map
        suspects = [aspect.column, *own.predictors(aspect.column)]
        names = [n for n in suspects if n in own.numbers.numeric and n not in self.segment]
        sizes = (self._size(kind, name) for name in names for kind in _OF_VALUES)
        # A shift that differs among the rows widens them too, so it counts double.
        best = max(sizes, key=lambda each: each.evidence * (1 + (each.kind is local.shift)))
        alone = self._size(aspect.kind, aspect.column, [aspect.wave])
        best = alone if (given := 4 * best.evidence < alone.evidence) else best
        told = self._shift(best, given) if best.kind is local.shift else self._spread(best)
        return told._replace(given=given, like_noise=best.kind is local.spread)

    def is_confined(self, aspect: Aspect, told: Told, score: float) -> bool:
        """Say whether the other rows, as a whole and among themselves, have half the score."""
        own, outside = self.contrasts.map, self._sides[1]
        assert outside is not None
        if told.given or (aspect == SHARE and len(self.segment) == 1):  # the column's own change
            return False
        aspects = [] if aspect == SHARE else [aspect]
        if aspect.kind in _OF_VALUES:
            waves = own.waves_of(name := told.columns[0])
            aspects = [Aspect(kind, name, wave) for kind, wave in product(_OF_VALUES, waves)]
        alike = np.all(own.cells[..., 0] == own.segments.boxes[self.which, :, 0], axis=1)
        others = alike & ~own.segments.members[self.which]
        cells, common = own.read(self.contrasts.sums[:, others]), self.contrasts.common(aspect)
        rest = CellSums(*map(np.subtract, outside, cells))
        among = _scores(self._deviation(aspect, cells, rest, common[:, others]))
        score = max(score, *(_scores(self._own(each))[0] for each in (aspect, *aspects)))
        as_whole = max((_scores(self._deviation(a, outside, None))[0] for a in aspects), default=0)
        excess = np.sum((among**2 - TELLING**2).clip(0)) ** 0.5
        return bool(as_whole < max(TELLING, score / 2) and excess < score / 2)

    def located(self, told: Told, confined: bool) -> Told:
        """Say where the change is. One that is not `confined` to there is one of a relation."""
        n_rows, weight, _ = self.contrasts.rows[self.place]
        count = round(self._sides[0].weight[self.place, 0, 0] * n_rows / weight)
        segment, details = self.segment, self.contrasts.plan.details

        def change(reading: Reading) -> Change:
            own = told.shown.change(reading)

            def clause(sides: Sequence[str]) -> str:
                if told.kind is share:
                    return f"the rows {in_words(segment, details)} {own.clause(sides)}"
                return f"{in_words(segment, details, count, sides[1])}, {own.clause(sides)}"

            return own._replace(clause=clause, segment=segment if confined else None)

        shown, names = told.shown._replace(change=change), (*{*told.columns} - {*segment}, *segment)
        if confined:
            return told._replace(shown=shown)
        of_one = columns.shape if names[0] in self.contrasts.map.numbers.numeric else told.kind
        kind = (of_one, relations.dependence, relations.interaction)[min(len(names), 3) - 1]
        return told._replace(kind=kind, columns=names, shown=shown)

    def _deviation(self, *contrast: Any) -> Floats:
        value, usual, sd = self.contrasts.deviation(*contrast)
        return np.array(np.broadcast_arrays(value[self.place], usual, sd[self.place]), float)

    def _own(self, aspect: Aspect) -> Floats:
        if self.which is None:
            return self._deviation(aspect, *self._sides)
        shares = self.contrasts.shares * self.contrasts.map.segments.members[self.which]
        common = self.contrasts.common(aspect) @ (shares / shares.sum())
        return self._deviation(aspect, *self._sides, common[:, None])

    def _size(self, kind: FindingKind, name: str, waves: list[int] | None = None) -> _Size:
        """A residual gives the more precise size, if the column's own values agree with it."""
        waves = waves or self.contrasts.map.waves_of(name)
        found = [self._own(Aspect(kind, name, wave)) for wave in waves]
        (value, usual, sd), unit = np.hstack(found), self.contrasts.map.scales[waves] / FREQUENCY
        scores, sizes = np.nan_to_num((value - usual) / sd), (value - usual) * unit
        if kind is local.spread:  # normal noise multiplies |φ| by exp(−σ²ω²/2)
            sizes = -2 * np.log(value.clip(0.01) / usual) * unit**2
        conflict = np.nan_to_num(np.ptp(sizes) / np.linalg.norm(sizes / scores)) ** 2
        both = np.sum(scores**2) - conflict
        i = -1 if both > scores[0] ** 2 else 0
        size = sizes[i] if kind is local.shift else signed_root(sizes[i])
        return _Size(kind, name, waves[i], float(size), float(max(both, scores[0] ** 2)))

    def _shift(self, found: _Size, given: bool) -> Told:
        """A segment is shown by its values, and all rows by their residuals."""
        own, name, units = self.contrasts.map, found.column, self._units(found.column)
        j = own.waves_of(name)[0]
        wave, scale = found.wave if given or self.which is None else j, own.scales[j]
        phases = np.angle(self.contrasts.phi(wave, self._sides[0])[0]) / FREQUENCY
        subject = f"{_lead(wave != j)}typical values of {name!r} are"
        change = columns.change_in_location(subject, units, found.size, scale)
        if wave != j:
            shown = self._shown("residual", own.scales[wave] * phases, units.amount, change)
            return Told(columns.shift, (name,), shown)
        center, phase = own.numbers.center[j], phases[self.place, 0]
        typical, words = center + scale * phases, partial(units.value, digits=3, scale=scale)
        if abs(phase) < 0.95 * FAR:
            return Told(
                columns.shift, (name,), self._shown("typical value", typical, words, change)
            )
        # Values are cut off there, so how far they have gone is unknown.
        edge = units.value(center + np.sign(phase) * 0.9 * FAR * scale, 2, scale)
        text = f"{name!r} is far from its usual values, {'above' if phase > 0 else 'below'} {edge}"
        shown = self._shown("typical value", typical, words, Change(1.0, lambda _: text))
        return Told(columns.outliers, (name,), shown._replace(relative=False))

    def _spread(self, found: _Size) -> Told:
        own, name, units = self.contrasts.map, found.column, self._units(found.column)
        moduli = np.abs(self.contrasts.phi(found.wave, self._sides[0])[0]).clip(0.01, 1)
        sds = own.scales[found.wave] * np.sqrt(2 * np.log(1 / moduli)) / FREQUENCY
        plain = columns.extra_spread(name, units, found.size)
        lead = _lead(found.wave != own.waves_of(name)[0])
        change = plain._replace(clause=lambda sides: lead + plain.clause(sides))
        return Told(columns.spread, (name,), self._shown("sd", sds, units.amount, change))

    def _shown(
        self,
        quantity: str,
        values: Floats,
        words: Callable[[float], str],
        change: Change | Callable[[Reading], Change],
    ) -> Shown:
        """A `change` that is known already is a difference, and is followed by the value itself."""
        values = values.astype(float)
        values[: self.contrasts.usual.start] = np.nan
        if isinstance(change, Change):
            return Shown(quantity, values, words, lambda _: change, relative=True)
        return Shown(quantity, values, words, change)

    def _units(self, name: str) -> Units:
        return Units(self.contrasts.plan.details.get(name, About()))


def _scores(deviation: Floats) -> Floats:
    value, usual, sd = deviation
    return np.nan_to_num(np.abs(value - usual) / sd)


def _lead(of_residual: bool) -> str:
    return "given the other columns, " * of_residual


def _change_in_rows(shares: Floats) -> Change:
    x, y = map(percent, shares)
    return change_in_share("", shares)._replace(
        clause=lambda sides: f"are {x} of {sides[0]} and {y} of {sides[1]}"
    )
