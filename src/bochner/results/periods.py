"""The result of monitoring periods: each one's comparison, and the alarms that belong together."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from textwrap import fill
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bochner._errors import InputError
from bochner._text import format_table
from bochner.results.comparison import Comparison
from bochner.results.comparisons import Comparisons
from bochner.results.methods import on_design, on_periods
from bochner.results.plain import Note, plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ROWS = "(rows)"  # stands for their number, among the columns
# Conventions, which the manual states.
_LASTING = 3  # alarms
_PAUSE = 2  # quiet periods in a row that end a change
_HEADLINES = {
    "no_difference": "{} is within the usual variation",
    "noise_like": "{} is unusual, in a way that noise could explain",
    "signal_differs": "{} is unusual in its signal",
}


class Trace(NamedTuple):
    """The number behind a finding, in the reference's periods and then in the new ones.

    The finding is about the new period at `place`.
    """

    title: str
    quantity: str
    values: NDArray[np.floating]
    n_reference: int
    place: int


@dataclass(frozen=True, eq=False)
class PeriodComparison(Comparison):
    """One period against the usual variation. It is unusual if its `score` is above the `limit`.

    A finding has the kind and `size` that `compare` would give it, with the reference as A, and its
    `strength` is its column's score. `effect_size` is the largest change in one mean or share.
    """

    score: float = 0.0
    limit: float = 0.0
    scores: Mapping[str, float] = field(default_factory=dict, repr=False)
    _trace: Trace | None = field(default=None, repr=False)
    _periods: Sequence[str] = field(default=(), repr=False)  # the names along the trace

    @property
    def headline(self) -> str:
        failed = f", and {len(self.checks):,} check(s) failed" * bool(self.checks)
        return f"{_HEADLINES[self.verdict].format(self.names[1])}{failed}."

    @property
    def explanation(self) -> str:
        return (
            f"Its largest score is {self.score:.1f}, and one above {self.limit:.1f} is unusual "
            f"among the reference's {self.settings['reference_periods']:,} periods."
        )

    def plot(self, kind: str | None = None) -> "Figure":
        """Draw the number behind the first finding, in this period and in all the others."""
        from bochner.report.series import behind

        if kind is not None:
            raise InputError(f"A period has one plot, so leave out the kind; got {kind!r}.")
        if (fig := behind(self)) is None:
            raise InputError(
                f"{self.names[1]} has no unusual number to draw. The whole result's plot() has "
                "every period's scores."
            )
        return fig

    def _how(self) -> list[str]:
        return [*on_design(self.settings, self._procedure), *on_periods(self.settings)]

    def _closing(self) -> list[str]:
        return [self.explanation]


@dataclass(frozen=True)
class Episode:
    """Alarms about one column, from the period `start` to the period `end`.

    It is `lasting` if they are three or more, and `ongoing` if it may not be over yet.
    """

    column: str
    start: str
    end: str
    n_alarms: int
    lasting: bool
    ongoing: bool

    def __str__(self) -> str:
        subject = "the number of rows" if self.column == ROWS else repr(self.column)
        if self.lasting:
            end = "is still there" if self.ongoing else f"was last seen on {self.end}"
            start = f"A lasting change in {subject} began on {self.start}"
            return f"{start}, and {end} ({self.n_alarms:,} alarms)."
        when = self.start if self.n_alarms == 1 else f"{self.start} and {self.end}"
        end = "It is too early to say whether it will last." if self.ongoing else "It did not last."
        return f"On {when}, {subject} was unusual. {end}"


@dataclass(frozen=True, eq=False, kw_only=True)
class PeriodComparisons(Comparisons):
    """Periods, each ranked among those of a reference. `alpha` is the rate for *one* period.

    `pvalue` and `signal_pvalue` are those of the latest period.

    Attributes
    ----------
    alarms
        For each period, whether it is unusual.
    episodes
        The alarms, with those that belong together as one `Episode`.
    """

    comparisons: Sequence[PeriodComparison] = field(repr=False, kw_only=False)
    period: str
    n_reference: int
    _notes: tuple[Note, ...] = field(repr=False)

    @cached_property
    def episodes(self) -> list[Episode]:
        odd = [{n for f in c.findings for n in f.columns or (ROWS,)} for c in self]
        found, taken = [], dict[str, int]()
        for start, each in enumerate(self):
            leading = [n for f in each.findings[:1] for n in f.columns or (ROWS,)]
            if leading and all(taken.get(name, -1) < start for name in leading):
                name, run = max(
                    ((n, [*_run(odd, n, start)]) for n in leading), key=lambda r: len(r[1])
                )
                taken[name], ongoing = run[-1], len(self) - run[-1] <= _PAUSE
                first, last = (self[i].names[1] for i in (start, run[-1]))
                found.append(Episode(name, first, last, len(run), len(run) >= _LASTING, ongoing))
        return found

    @property
    def headline(self) -> str:
        failed = f", and {len(self.checks):,} check(s) failed" * bool(self.checks)
        if len(self) == 1:
            return self[0].headline
        return f"{sum(self.alarms):,} of {len(self):,} {self.period}s are unusual{failed}."

    @property
    def guarantee(self) -> str:
        return (
            f"Each {self.period} is ranked among the reference's {self.n_reference:,}. The rate of "
            f"{self.alpha:g} is for one {self.period}, not for the series: about 1 ordinary "
            f"{self.period} in {1 / self.alpha:,.0f} alarms."
        )

    @property
    def notes(self) -> list[str]:
        return [*self._notes, *super().notes]

    @property
    def changes(self) -> list[str]:
        """What lasted and what did not, in words."""
        lines = [str(each) for each in self.episodes if each.lasting or each.ongoing]
        brief = sum(not (each.lasting or each.ongoing) for each in self.episodes)
        return lines + [f"{brief:,} {'other ' * bool(lines)}change(s) did not last."] * bool(brief)

    def table(self) -> tuple[list[str], list[list[str]]]:
        header, rows = super().table()
        size = header.index("size (sd)")
        header[0], header[1], header[size] = self.period, "rows", "score / limit"
        for row, each in zip(rows, self.comparisons, strict=True):
            row[size] = f"{each.score:.1f} / {each.limit:.1f}" * bool(each.n_rows[1])
            row[-1] = each.findings[0].description if each.findings else ""
        return header, rows

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"episodes": plain(self.episodes)}

    def plot(self) -> "Figure":
        """Draw the scores in their usual band, above a map of the columns against the periods."""
        from bochner.report.series import overview

        return overview(self)

    def _worth_showing(self) -> list[int]:
        """Of many periods, those with something to tell: only the first few of a kind in a row."""
        tales = [
            (
                [f.columns for f in c.findings[:1]],
                c.checks,
                bool(c.distances) > bool(c.within_tolerance),
            )
            for c in self
        ]
        return [
            i
            for i, tale in enumerate(tales)
            if len(self) <= 10
            or (any(tale) and tales[max(i - _LASTING, 0) : i] != [tale] * _LASTING)
        ]

    def __str__(self) -> str:
        (header, rows), shown = self.table(), self._worth_showing()
        parts = [self.headline, format_table(header, [rows[i] for i in shown]) * bool(shown)]
        if more := sum(self.alarms) - sum(self.alarms[i] for i in shown):
            parts.append(f"{more:,} more alarm(s) only repeat the ones before them.")
        if len(self) == 1:
            parts += [
                "\n".join(fill(f.description, 100) for f in self[0].findings[1:6]),
                *self[0].accounts,
            ]
        parts += ["\n".join(self.changes) * (len(self) > 1)]
        return "\n\n".join(
            filter(None, [*parts, *(fill(text, 100) for text in (self.guarantee, *self.notes))])
        )


def _run(odd: Sequence[set[str]], name: str, start: int) -> Iterator[int]:
    """Yield the periods in which a column is unusual, until it pauses."""
    last = start
    for i in range(start, len(odd)):
        if i - last > _PAUSE:
            return
        if name in odd[i]:
            yield (last := i)
