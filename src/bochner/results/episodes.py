"""Episodes: the alarms that belong together, and the drifts that no one period shows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from bochner.results.comparison import Comparison
from bochner.results.finding import Finding

ROWS = "(rows)"  # stands for their number, among the columns
# Conventions, which the manual states.
LASTING = 3  # alarms
_PAUSE = 2  # quiet periods in a row that end a change
_SUDDEN = 5  # times the limit: slow drifts of the weather began their alarms at over 2


def drift_run_length(alpha: float) -> float:
    """False drifts are to be rarer than false alarms: this many periods apart on average."""
    return 2.5 / alpha


class Drift(NamedTuple):
    """A change that evidence over periods has shown, with the keys of the periods that matter.

    It began at `start`, between `low` and `high`, and was evident from `found` to `end`. It may be
    `older` than the periods that were looked at.
    """

    column: str
    low: int
    start: int
    high: int
    found: int
    end: int
    gradual: bool
    older: bool
    detail: str


class Calendar(NamedTuple):
    """The new periods' `keys`, how many keys a day has if they are hours, and any key's `name`."""

    keys: Sequence[int]
    unit: int
    name: Callable[[int], str]


@dataclass(frozen=True)
class Episode:
    """A change in one column, from the period `start` to the period `end`.

    Attributes
    ----------
    n_alarms
        The periods in it that were unusual in that column.
    lasting, ongoing
        Whether it has three alarms or evidence over periods, and whether it may not be over yet.
    start_interval
        The earliest and the latest start, at 90%, if evidence over periods dates it.
    found
        The first new period at which it was known to last.
    gradual
        Whether it has grown since its start, rather than come at once.
    """

    column: str
    start: str
    end: str
    n_alarms: int
    lasting: bool
    ongoing: bool
    start_interval: tuple[str, str] | None = None
    found: str | None = None
    gradual: bool = False
    _span: range = field(default=range(0), repr=False, compare=False)  # among the new periods
    _finding: Finding | None = field(default=None, repr=False, compare=False)  # that opened it
    _drift: Drift | None = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        subject = "the number of rows" if self.column == ROWS else repr(self.column)
        if not self.lasting:
            when = {1: self.start, 2: f"{self.start} and {self.end}"}.get(self.n_alarms)
            when = f"On {when}" if when else f"From {self.start} to {self.end}"
            end = "It is too early to say whether it will last." * self.ongoing
            return f"{when}, {subject} was unusual. {end or 'It did not last.'}"
        began = f"on {self.start}"
        if self._drift and self.start_interval and len({*self.start_interval}) > 1:
            low, high = self.start_interval
            low += " or earlier" * self._drift.older
            began = f"about {self.start} (90% interval {low} to {high})"
        end = "is still there" if self.ongoing else f"was last seen on {self.end}"
        end += f" ({self.n_alarms:,} alarms)" * (self.n_alarms > 1)
        what = "drift" if self.gradual else "lasting change"
        detail = f" {self._drift.detail}" if self._drift and not self._finding else ""
        return f"A {what} in {subject} began {began}, and {end}.{detail}"


def runs(places: Iterable[int], pause: int) -> list[list[int]]:
    """Split rising places wherever `pause` of them in a row are left out.

    >>> runs([1, 2, 4, 7], 2)
    [[1, 2, 4], [7]]
    """
    found: list[list[int]] = []
    for place in places:
        if not found or place - found[-1][-1] > pause:
            found.append([])
        found[-1].append(place)
    return found


def episodes_of(
    periods: Sequence[Comparison],
    limits: Sequence[float],
    drifts: Iterable[Drift],
    calendar: Calendar,
) -> list[Episode]:
    """Return the episodes in order of their first period.

    A drift takes in the alarms about its column. If those came first and the change was abrupt,
    they tell its course better, and the drift adds only the interval for its start. Alarms that
    begin far above their `limits` are no part of a slow drift, and take its place.
    """
    found = [*_of_alarms(periods, calendar)]
    for drift in drifts:
        whole = _of_drift(drift, periods, calendar)
        first_known = sum(key < drift.found for key in calendar.keys)
        parts = [e for e in found if e.column == drift.column and {*e._span} & {*whole._span}]
        sooner = [e for e in parts if e.lasting and e._span.start <= first_known]
        if sooner and not drift.gradual:
            start = calendar.keys[sooner[0]._span.start]
            interval = _names(periods, calendar, min(drift.low, start), max(drift.high, start))
            parts, whole = sooner[:1], replace(sooner[0], start_interval=interval, _drift=drift)
        elif any(
            e.lasting and e._finding and e._finding.strength > _SUDDEN * limits[e._span.start]
            for e in parts
        ):
            continue
        else:
            known = [each.found for each in (*parts, whole) if each.found]
            whole = replace(whole, found=min(known, key=[c.names[1] for c in periods].index))
        found = [*(each for each in found if each not in parts), whole]
    return sorted(found, key=lambda each: each._span.start)


def _of_alarms(periods: Sequence[Comparison], calendar: Calendar) -> Iterator[Episode]:
    """A period's first finding that no episode accounts for opens one.

    Its further findings count as the same event, unless they last. Hours share their day's luck,
    so a change in them pauses over a night, and lasts once its alarms would fill over two days.
    """
    pause, fewest = _PAUSE, LASTING
    if calendar.unit > 1:
        in_a_day = len(periods) / len({key // calendar.unit for key in calendar.keys})
        pause, fewest = calendar.unit // 2, max(int(2 * in_a_day) + 1, calendar.unit)
    odd, taken = [_subjects(*each.findings) for each in periods], dict[str, int]()

    def run_from(start: int, name: str) -> list[int]:
        return runs((i for i in range(start, len(odd)) if name in odd[i]), pause)[0]

    for start, period in enumerate(periods):
        opened = False
        for finding in period.findings:
            if any(taken.get(name, -1) >= start for name in _subjects(finding)):
                continue
            own = ((name, run_from(start, name)) for name in _subjects(finding))
            name, run = max(own, key=lambda each: len(each[1]))
            taken[name], lasting = run[-1], len(run) >= fewest
            if lasting or not opened:
                yield Episode(
                    name,
                    period.names[1],
                    periods[run[-1]].names[1],
                    len(run),
                    lasting,
                    ongoing=len(periods) - run[-1] <= pause,
                    found=periods[run[fewest - 1]].names[1] if lasting else None,
                    _span=range(start, run[-1] + 1),
                    _finding=finding,
                )
            opened = True


def _of_drift(drift: Drift, periods: Sequence[Comparison], calendar: Calendar) -> Episode:
    keys = calendar.keys
    span = range(sum(key < drift.start for key in keys), sum(key <= drift.end for key in keys))
    start, end, found, low, high = _names(
        periods, calendar, drift.start, drift.end, drift.found, drift.low, drift.high
    )
    return Episode(
        drift.column,
        start,
        end,
        n_alarms=sum(drift.column in _subjects(*periods[i].findings) for i in span),
        lasting=True,
        ongoing=(keys[-1] - drift.end) // calendar.unit < _PAUSE,
        start_interval=(low, high),
        found=found,
        gradual=drift.gradual,
        _span=span,
        _drift=drift,
    )


def _names(periods: Sequence[Comparison], calendar: Calendar, *keys: int) -> Any:
    """New periods may have their batches' names."""
    own = dict(zip(calendar.keys, periods, strict=True))
    return tuple(own[key].names[1] if key in own else calendar.name(key) for key in keys)


def _subjects(*findings: Finding) -> list[str]:
    return [name for each in findings for name in each.columns or (ROWS,)]
