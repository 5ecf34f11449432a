"""What `compare_groups` returns: one answer for all groups, and the comparisons behind it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from textwrap import fill
from typing import Any

from bochner._progress import track
from bochner._text import format_table
from bochner.data.matching import describe_left_out
from bochner.results.comparison import Comparison, verdict_of
from bochner.results.comparisons import Comparisons
from bochner.results.finding import Check, too_few_units
from bochner.results.methods import on_design, on_estimates, paragraph
from bochner.results.plain import Note, plain

_HEADLINES = {
    "no_difference": "No difference was found among the {:,} groups",
    "noise_like": "The {:,} groups differ, in a way that noise could explain",
    "signal_differs": "The signal differs among the {:,} groups",
}
REST = 5_000  # rows of the other groups that a group is described against
_PRINTED = 20  # of the groups that are set against the rest


class OnDemand(Sequence[Comparison]):
    """Comparisons that are each made when first looked at, and then kept."""

    def __init__(self, length: int, make: Callable[[int], Comparison], progress: bool) -> None:
        self._length, self._make, self._progress = length, make, progress
        self._made: dict[int, Comparison] = {}

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        if isinstance(place := range(self._length)[index], range):
            return tuple(map(self.__getitem__, place))
        if place not in self._made:
            self._made[place] = self._make(place)
        return self._made[place]

    def __iter__(self) -> Iterator[Comparison]:
        waiting = self._progress and len(self._made) < self._length
        return map(self.__getitem__, track(range(self._length), "Comparing groups", show=waiting))


@dataclass(frozen=True)
class Standing:
    """One group against the rest.

    The p-values are adjusted over all groups, and `score` ranks the groups where those tie. `lead`
    is the kind of difference and the column that stand out most.
    """

    name: str
    n_rows: int
    verdict: str
    pvalue: float
    signal_pvalue: float
    score: float
    lead: str


@dataclass(frozen=True, eq=False)
class GroupComparisons(Comparisons):
    """`Comparisons` of the groups of one table.

    Attributes
    ----------
    pvalue, signal_pvalue, verdict
        Of one test over all groups.
    explained_by_column, explained
        The share of each column's variation that lies between groups (ε²), and its mean.
    standings
        If each group was set against the rest, how it stands. The `comparisons` then describe
        those, in the same order. It is empty if every two were compared.
    left_out
        The reason for each column that was not compared.
    """

    explained: float = 0.0
    explained_by_column: Mapping[str, float] = field(default_factory=dict, repr=False)
    standings: tuple[Standing, ...] = field(default=(), repr=False)
    left_out: Mapping[str, str] = field(default_factory=dict, repr=False)
    _notes: tuple[Note, ...] = field(default=(), repr=False)
    _n_resamples: int = field(default=0, repr=False)  # of the one test over all groups
    _checks: tuple[Check, ...] = field(default=(), repr=False)

    @property
    def verdict(self) -> str:
        return verdict_of(self.pvalue, self.signal_pvalue, self.alpha)

    @property
    def verdicts(self) -> list[str]:
        return [each.verdict for each in self.standings] or super().verdicts

    @property
    def checks(self) -> list[Check]:
        return [*self._checks, *([] if self.standings else super().checks)]

    @property
    def headline(self) -> str:
        if self.verdict == "no_difference" and too_few_units(self.checks):
            return f"There are too few units to tell whether the {len(self.names):,} groups differ."
        alike = ", like with like" * self._given
        return (
            f"{_HEADLINES[self.verdict].format(len(self.names))}{alike} (p = {self.pvalue:.3g} for "
            f"one distribution, and p = {self.signal_pvalue:.3g} for one signal up to noise)."
        )

    @property
    def guarantee(self) -> str:
        if not self.standings:
            return super().guarantee
        return (
            f"The p-values are adjusted for {len(self):,} groups. If most groups are alike, the "
            f"chance of a false alarm in any of those is at most {self.alpha:g}, whatever the "
            "others do. To set each against one group, name it as the `control` (--control)."
        )

    @property
    def explanation(self) -> str:
        """How much of the variation the groups explain."""
        top = [
            f"{share:.1%} in {name!r}" for name, share in [*self.explained_by_column.items()][:3]
        ]
        most = f", and most in these: {', '.join(top)}" if top[1:] and self.explained else ""
        lead = "Before the covariates are allowed for, groups" if self._given else "Groups"
        return f"{lead} explain {self.explained:.1%} of the variation{most}."

    @property
    def methods(self) -> str:
        lead = [f"We compared {len(self.names):,} groups."]
        if self._n_resamples:
            lead.append(
                "One test over all of them took each group against the others, in the maximum mean "
                "discrepancy, characteristic functions, ranks and counts. It combined the sum and "
                f"the maximum over the groups, with {self._n_resamples:,} resamples by permutation "
                "and a wild bootstrap."
            )
        if not self.standings:
            how = "Every two groups were compared as A and B.", *self._how(self.comparisons)
            return paragraph(*lead, *how, seed=self.seed)
        settings = {**self[0].settings, "n_comparisons": len(self)}
        each = (
            f"The level was {self.alpha:g}, and single groups were adjusted by the max-T method, "
            "and then for how far other groups had moved the rest from its mode. Each, as B, was "
            f"described against up to {REST:,} rows of the usual others, as A."
        )
        how = (
            *on_design(settings, self[0]._procedure),
            each,
            *on_estimates(settings, self[0].estimates),
        )
        return paragraph(*lead, *how, seed=self.seed)

    @property
    def _given(self) -> bool:
        return not self.standings and any("given" in each.settings for each in self.comparisons)

    @property
    def notes(self) -> list[str]:
        own = [describe_left_out(self.left_out)] if self.standings else super().notes
        failed = [f"Failed check: {each.description}" for each in self._checks]
        return [note for note in dict.fromkeys([*failed, *own, *self._notes]) if note]

    def table(self) -> tuple[list[str], list[list[str]]]:
        """Return a header and a row of text for each comparison, the clearest difference first."""
        if not self.standings:
            header, rows = super().table()
            keys = [(c.signal_pvalue, c.pvalue, -c.effect_size.size) for c in self.comparisons]
            return header, [row for _, row in sorted(zip(keys, rows, strict=True))]
        ranked = sorted(self.standings, key=lambda s: (s.signal_pvalue, s.pvalue, -s.score))
        return ["group", "rows", "against the rest", "p", "signal p", "first sign"], [
            [
                s.name,
                f"{s.n_rows:,}",
                s.verdict,
                f"{s.pvalue:.2g}",
                f"{s.signal_pvalue:.2g}",
                s.lead,
            ]
            for s in ranked
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return the result in types that JSON can hold. Standings stand for their comparisons."""
        described = [] if self.standings else [each.to_dict() for each in self.comparisons]
        return plain(self) | {
            "verdict": self.verdict,
            "notes": self.notes,
            "methods": self.methods,
            "comparisons": described,
        }

    def __str__(self) -> str:
        header, rows = self.table()
        lines = format_table(header, rows[: _PRINTED if self.standings else None])
        if self.standings:
            differ = sum(verdict != "no_difference" for verdict in self.verdicts)
            lines += f"\n{differ:,} of {len(rows):,} groups differ from the rest."
            lines += " The JSON and HTML output list them all." * (len(rows) > _PRINTED)
        lead = fill(f"{self.verdict}: {self.headline} {self.explanation}", 100)
        return "\n\n".join(
            [lead, lines, *(fill(text, 100) for text in (self.guarantee, *self.notes))]
        )
