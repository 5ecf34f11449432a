"""What has changed in some rows of an unusual period, and whether the other rows are as usual."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from bochner._arrays import Floats
from bochner.data.table import About
from bochner.findings import columns, relations
from bochner.findings.kind import Change, FindingKind
from bochner.findings.segments import change_in_rows_of, placed, share
from bochner.findings.waves import OF_VALUES, Cause, cause_of
from bochner.monitoring.contrasts import TELLING, PeriodContrasts
from bochner.monitoring.measures import Reading, Shown
from bochner.results.finding import Segment
from bochner.results.units import Units, percent
from bochner.sketches.segments import COUNT, FREQUENCY, Aspect, CellSums


class Told(NamedTuple):
    """A change in some `columns`, the number that is `shown` for it, and any `cause` in values.

    The `column` is the one that has changed, or "" if that is the number of rows.
    """

    kind: FindingKind
    columns: tuple[str, ...]
    shown: Shown
    column: str = ""
    cause: Cause | None = None

    @property
    def may_be_signal(self) -> bool:
        return self.cause is None or self.cause.aspect.name != "spread"


@dataclass(frozen=True, eq=False)
class CellRows:
    """The rows of one of the map's segments, or else all rows, in the period at `place`."""

    contrasts: PeriodContrasts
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
        own, inside, name = self.contrasts.map, self._sides[0], aspect.column
        if aspect.name in OF_VALUES:
            cause = cause_of(aspect, lambda each: self._own(each)[:, 0], own, self.segment)
            return self._of_values(cause._replace(given=cause.given or self.which is None))
        if aspect == COUNT:
            shares = (inside.weight / self.contrasts.of_cells([0]).weight)[..., 0]
            change = partial(change_in_rows_of, self.segment, self.contrasts.plan.details)
        else:
            shares = (inside.missing / inside.weight)[..., own.columns.index(name)]
            change = partial(columns.change_in_missing, name)
        shown = self._shown("share", shares, percent, lambda reading: change(reading.values))
        if aspect == COUNT:
            return Told(share, (*self.segment,), shown)
        return Told(columns.missingness, (name,), shown, name)

    def gap(self, aspect: Aspect) -> float:
        """Return how far an aspect is from its usual value."""
        value, usual, _ = self._own(aspect)[:, 0]
        return float(value - usual)

    def is_confined(self, aspect: Aspect, told: Told, score: float) -> bool:
        """Say whether the other rows, as a whole and among themselves, have half the `score`."""
        own, outside = self.contrasts.map, self._sides[1]
        assert self.which is not None
        assert outside is not None
        if (told.cause and told.cause.given) or (aspect == COUNT and len(self.segment) == 1):
            return False
        aspects = [] if aspect == COUNT else [aspect]
        if told.cause:
            aspects = [a for a in own.aspects if a.name in OF_VALUES and a.column == told.column]
        cells = own.read(self.contrasts.sums[:, others := own.beside(self.which)])
        rest, common = CellSums(*map(np.subtract, outside, cells)), self.contrasts.common(aspect)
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
            own = told.shown.change(reading)._replace(segment=segment if confined else None)
            return own if told.kind is share else placed(own, segment, details, count)

        shown, names = (
            told.shown._replace(change=change),
            (*dict.fromkeys([*told.columns, *segment]),),
        )
        if confined:
            return told._replace(shown=shown)
        numeric = names[0] in self.contrasts.map.numbers.numeric
        of_one = columns.shape if numeric else columns.category_shares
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

    def _of_values(self, cause: Cause) -> Told:
        """A shift in a segment is shown by the column's own values, which users know."""
        own, inside, (how, name, wave) = self.contrasts.map, self._sides[0], cause.aspect
        units = Units(self.contrasts.plan.details.get(name, About()))
        j = own.waves_of(name)[0]
        cause = cause._replace(error=0.0, given=cause.given and wave != j)
        kind, change = cause.told(own, units, CellSums(*(each[self.place, 0] for each in inside)))
        wave = wave if cause.given or how == "spread" else j
        phi, unit = self.contrasts.phi(wave, inside)[0], own.scales[wave] / FREQUENCY
        words: Callable[[float], str] = units.amount
        if how == "spread":
            quantity = "sd" if wave == j else "sd of the residuals"
            values = unit * np.sqrt(2 * np.log(1 / np.abs(phi).clip(0.01, 1)))
        elif wave == j:
            quantity, values = "typical value", own.numbers.center[j] + unit * np.angle(phi)
            words = partial(units.value, digits=3, scale=own.scales[j])
        else:
            quantity, values = "typical residual", unit * np.angle(phi)
        shown = self._shown(quantity, values, words, lambda _: change)
        shown = shown._replace(relative=kind is not columns.outliers)
        return Told(kind, (name, *cause.rivals), shown, name, cause)

    def _shown(self, quantity: str, values: Floats, *how: Any) -> Shown:
        values = values.astype(float)
        values[: self.contrasts.usual.start] = np.nan
        return Shown(quantity, values, *how)


def _scores(deviation: Floats) -> Floats:
    value, usual, sd = deviation
    return np.nan_to_num(np.abs(value - usual) / sd)
