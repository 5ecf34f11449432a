"""The result of monitoring periods: each one's comparison, and the alarms that belong together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import ceil
from textwrap import fill
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from bochner._errors import InputError, listing
from bochner._text import format_table
from bochner.results.comparison import Comparison
from bochner.results.comparisons import Comparisons
from bochner.results.episodes import (
    LASTING,
    Calendar,
    Drift,
    Episode,
    drift_run_length,
    episodes_of,
)
from bochner.results.finding import Finding
from bochner.results.methods import on_design, on_periods
from bochner.results.plain import Note, plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure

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


@dataclass(frozen=True, eq=False, kw_only=True)
class PeriodComparisons(Comparisons):
    """Periods, each ranked among those of a reference. `alpha` is the rate for *one* period.

    `pvalue` and `signal_pvalue` are those of the latest period.

    Attributes
    ----------
    alarms
        For each period, whether it is unusual.
    episodes
        The alarms that belong together, and the drifts, each as one `Episode`.
    drifts
        The episodes that evidence over periods has shown, and that are still going.
    n_reference, n_independent
        The reference's periods, and how many they count for: hours count by their days.
    run_length, run_length_interval
        The mean number of ordinary periods to a false alarm, over all references of this size, and
        a 90% interval for what it is with this one.
    drift_run_length
        The least mean number of periods, or of days if they are hours, to a false drift.
    """

    comparisons: Sequence[PeriodComparison] = field(repr=False, kw_only=False)
    period: str
    n_reference: int
    n_independent: int
    _calendar: Calendar = field(repr=False)
    _drifts: Sequence[Drift] = field(repr=False)
    _notes: tuple[Note, ...] = field(repr=False)

    @cached_property
    def episodes(self) -> list[Episode]:
        limits = [each.limit for each in self.comparisons]
        return episodes_of(self.comparisons, limits, self._drifts, self._calendar)

    @property
    def drifts(self) -> list[Episode]:
        return [each for each in self.episodes if each.ongoing and each._drift]

    @property
    def run_length(self) -> float:
        return 1 / self.alpha

    @property
    def run_length_interval(self) -> tuple[float, float]:
        # What lies beyond the k-th largest of n periods has the law Beta(k, n + 1 − k).
        beyond, within = np.array([self.alpha, 1 - self.alpha]) * (self.n_independent + 1)
        low, high = 1 / betaincinv(beyond, within, [0.95, 0.05]).clip(1e-6)
        return float(low), float(high)

    @property
    def drift_run_length(self) -> float:
        return drift_run_length(self.alpha)

    @property
    def headline(self) -> str:
        failed = f", and {len(self.checks):,} check(s) failed" * bool(self.checks)
        text = f"{sum(self.alarms):,} of {len(self):,} {self.period}s are unusual{failed}."
        columns = [each.column for each in self.drifts if not each._finding]
        drifting = f" Evidence over time shows a change in {listing(columns, 3)}." * bool(columns)
        return (self[0].headline if len(self) == 1 else text) + drifting

    @property
    def guarantee(self) -> str:
        word, unit = self.period, "day" if self._calendar.unit > 1 else self.period
        needed, worst = ceil(self.run_length - 1e-9) - 1, self.run_length_interval[0]
        rate = f"about 1 ordinary {word} in {self.run_length:,.0f} alarms"
        how = f"Each {word} is ranked among the reference's {self.n_reference:,}."
        if self.n_independent < needed:
            rate = f"the aim is that {rate}"
            how = (
                f"The limits are still rough: they are fitted to {self.n_independent:,} {unit}(s), "
                f"and ranking takes {needed:,}. Anything that those never showed may alarm."
            )
        return (
            f"{how} The rate of {self.alpha:g} is for one {word}, not for the series: {rate}, and "
            f"with this reference it may be 1 in {min(worst, self.run_length):,.0f}. Chance alone "
            f"shows a drift once in {self.drift_run_length:,.0f} {unit}s or more, but a season or "
            "a slow wander counts as one."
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

    @property
    def news(self) -> list[Finding | None]:
        """For each period, the finding that opens an episode there, or else its first."""
        opening = {e._span.start: e._finding for e in reversed(self.episodes) if e._finding}
        return [opening.get(i, next(iter(each.findings), None)) for i, each in enumerate(self)]

    def table(self) -> tuple[list[str], list[list[str]]]:
        header, rows = super().table()
        size = header.index("size (sd)")
        header[0], header[1], header[size] = self.period, "rows", "score / limit"
        for row, each, news in zip(rows, self.comparisons, self.news, strict=True):
            row[size] = f"{each.score:.1f} / {each.limit:.1f}" * bool(each.n_rows[1])
            row[-1] = news.description if news else ""
        return header, rows

    def to_dict(self) -> dict[str, Any]:
        names = "episodes", "drifts", "run_length", "run_length_interval", "drift_run_length"
        return super().to_dict() | {name: plain(getattr(self, name)) for name in names}

    def _columns(self) -> dict[str, list[Any]]:
        """A period that lies in several episodes is given the one that began last."""
        latest = {i: each for each in self.episodes for i in each._span}
        own = [latest.get(i) for i in range(len(self))]
        ends = [(each and each.start_interval) or (None, None) for each in own]
        return super()._columns() | {
            "episode": [each and each.column for each in own],
            "episode_start": [each and each.start for each in own],
            "start_low": [low for low, _ in ends],
            "start_high": [high for _, high in ends],
            "gradual": [bool(each and each.gradual) for each in own],
        }

    def plot(self) -> "Figure":
        """Draw the scores in their usual band, above a map of the columns against the periods."""
        from bochner.report.series import overview

        return overview(self)

    def _worth_showing(self) -> list[int]:
        """Of many periods, those with something to tell: only the first few of a kind in a row."""
        tales = [
            (
                news and [news.columns],
                c.checks,
                bool(c.distances) > bool(c.within_tolerance),
            )
            for c, news in zip(self, self.news, strict=True)
        ]
        return [
            i
            for i, tale in enumerate(tales)
            if len(self) <= 10
            or (any(tale) and tales[max(i - 2 * LASTING, 0) : i].count(tale) < LASTING)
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
        changes = self.changes if len(self) > 1 else [str(each) for each in self.drifts]
        parts.append("\n".join(fill(each, 100) for each in changes))
        return "\n\n".join(
            filter(None, [*parts, *(fill(text, 100) for text in (self.guarantee, *self.notes))])
        )
