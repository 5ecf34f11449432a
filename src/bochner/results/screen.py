"""What `compare_groups` returns with a `control`: the hits of a screen, and all other groups."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from textwrap import fill
from typing import TYPE_CHECKING, Any, NamedTuple

from bochner._arrays import Floats
from bochner._errors import listing
from bochner._text import format_table
from bochner.data.matching import describe_left_out
from bochner.results.comparison import Comparison
from bochner.results.finding import Check, Finding
from bochner.results.methods import paragraph
from bochner.results.plain import Note, plain
from bochner.results.segments import as_label
from bochner.results.sizes import WITHIN

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PRINTED = 15
_WORDS = {  # for a finding whose size is negative, and positive
    "shift": ("down", "up"),
    "spread": ("narrower", "wider"),
    "missingness": ("less missing", "more missing"),
    "category_shares": ("shares", "shares"),
    "combination": ("together", "together"),
    "dependence": ("correlation", "correlation"),
}
_TYPES: dict[str, type] = {"signal_pvalue": float}


@dataclass(frozen=True)
class GroupEffect:
    """One group against the control.

    Attributes
    ----------
    n_rows, n_units
        Its rows, and the independent units among them, such as wells.
    size
        How far it is from the control, in standard deviations of the control's rows. Its square
        adds up over the columns: shifts, and changes in spread, shape and shares.
    pvalue, qvalue
        Of the null that it has the control's distribution; and as Benjamini and Hochberg adjust it.
    verdict, hit
        A hit, whose `qvalue` is at most `fdr`, is "signal_differs" or "noise_like".
    signal_pvalue
        For a hit, of the null that noise explains it.
    columns, findings
        For a hit, all columns that moved, and the largest changes in words.
    within_tolerance
        As that of a `Comparison`, if a `tolerance` was given. It is for this group alone.
    """

    name: str
    n_rows: int
    n_units: int
    size: float
    pvalue: float
    qvalue: float
    verdict: str = "no_difference"
    signal_pvalue: float | None = None
    columns: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = field(default=(), repr=False)
    within_tolerance: bool | None = None

    @property
    def hit(self) -> bool:
        return self.verdict != "no_difference"

    def __str__(self) -> str:
        lead = f"{self.name}: {self.verdict} (size {self.size:.2f} sd, q = {self.qvalue:.2g})."
        return "\n".join([lead, *(f"  {each}" for each in self.findings)])


class Shifts(NamedTuple):
    """Each group's mean less the control's, in its standard deviations, in each numeric column."""

    groups: tuple[str, ...]
    columns: tuple[str, ...]
    values: Floats


@dataclass(frozen=True, eq=False)
class Screen:
    """Many groups against one control. `screen[name]` is a `GroupEffect`; so is each item.

    Attributes
    ----------
    control, fdr, alpha
        The control's name; the expected share of false hits; and the level at which each hit's
        findings and signal are judged.
    effects
        The hits, largest first, and then the other groups by their p-values.
    columns, left_out
        The columns that were compared, and the reason for each other one.
    untested
        The reason for each group that could not be compared.
    seed
        Give it as `rng` to repeat the result.
    """

    control: str
    fdr: float
    alpha: float
    effects: tuple[GroupEffect, ...] = field(repr=False)
    columns: tuple[str, ...] = field(repr=False)
    untested: Mapping[str, str] = field(repr=False)
    left_out: Mapping[str, str] = field(repr=False)
    settings: Mapping[str, Any] = field(repr=False)
    seed: int = field(repr=False)
    _notes: tuple[Note, ...] = field(repr=False)
    _shifts: Shifts = field(repr=False)
    _compare: Callable[[str], Comparison] = field(repr=False)

    def __len__(self) -> int:
        return len(self.effects)

    def __iter__(self) -> Iterator[GroupEffect]:
        return iter(self.effects)

    def __getitem__(self, name: str | int) -> GroupEffect:
        return self._by_name[name] if isinstance(name, str) else self.effects[name]

    @cached_property
    def _by_name(self) -> dict[str, GroupEffect]:
        return {each.name: each for each in self}

    def compare(self, name: str) -> Comparison:
        """Run `compare` on the control and one group. Its p-values do not allow for the screen."""
        return self._compare(self[str(name)].name)

    @property
    def names(self) -> tuple[str, ...]:
        return (*self._by_name,)

    @property
    def hits(self) -> list[str]:
        """The names of the groups that differ from the control, largest difference first."""
        return [each.name for each in self if each.hit]

    @property
    def verdicts(self) -> list[str]:
        return [each.verdict for each in self]

    @property
    def verdict(self) -> str:
        """The gravest of any group."""
        return max(self.verdicts, key=["no_difference", "noise_like", "signal_differs"].index)

    @property
    def pvalue(self) -> float:
        """Of the null that no group differs (Simes)."""
        return min(each.qvalue for each in self)

    @property
    def within_tolerance(self) -> bool | None:
        """True if all are shown to be within the `tolerance`, and False if one is outside."""
        found = {each.within_tolerance for each in self}
        return False if False in found else True if found == {True} else None

    @property
    def checks(self) -> list[Check]:
        """A screen makes no exact checks. Those of one group are in `compare`."""
        return []

    @property
    def headline(self) -> str:
        n = len(self.hits)
        return (
            f"{n:,} of {len(self):,} groups differ{'s' * (n < 2)} from {self.control!r}"
            if n
            else f"None of {len(self):,} groups is shown to differ from {self.control!r}"
        ) + f", at a false discovery rate of {self.fdr:g}."

    @property
    def guarantee(self) -> str:
        signal, noise = map(self.verdicts.count, ("signal_differs", "noise_like"))
        promise = f"On average, at most {100 * self.fdr:g}% of a screen's hits are false."
        more = f"In {signal:,} hit(s) the difference is more than noise. " * bool(signal)
        unsure = f"In {noise:,}, noise is not ruled out: rows are more spread, or too few to tell. "
        return more + unsure * bool(noise) + promise

    @property
    def design(self) -> str:
        """What was set against what."""
        (rows, units), strata = self.settings["n_control"], self.settings["n_strata"]
        by = self.settings["groups"]
        unit = f" in {units:,} units" * (units < rows) + f" by {by!r}" * bool(by and units < rows)
        within = f", within {strata:,} strata" * (strata > 1)
        compared = f"{len(self.columns):,} column(s) were compared{within}."
        return f"The control has {rows:,} rows{unit}. {compared}"

    @property
    def notes(self) -> list[str]:
        why = next(iter(self.untested.values()), "")
        untested = f"Not tested: {listing(self.untested, 5)}. {why}" * bool(why)
        return [*filter(None, [untested, describe_left_out(self.left_out), *self._notes])]

    @property
    def methods(self) -> str:
        """A paragraph for a paper: the design, statistics, resamples and seed."""
        settings = self.settings
        among = "the differences within strata" if settings["paired"] else "the control's units"
        return paragraph(
            f"We compared each of {len(self):,} groups with the control {self.control!r}.",
            self.design,
            "Rows had sampling weights." * settings["weighted"],
            f"We adjusted for {listing(given)} by regression."
            if (given := settings.get("given"))
            else "",
            "Values were turned into normal scores under a fitted t distribution. Location, "
            "spread, shape, shares and whitened profiles were tested by moderated t-tests on the "
            f"means of units, with variances from {among}, and combined by Simes's rule with "
            "weights learned from the other groups. P-values were calibrated on up to "
            f"{settings['n_resamples']:,} pseudo-groups of null units, with a fitted tail.",
            f"Hits have a Benjamini-Hochberg q-value of at most {self.fdr:g}. Their findings are "
            f"adjusted over the columns by Bonferroni's rule, at level {self.alpha:g}.",
            seed=self.seed,
        )

    def table(self) -> tuple[list[str], list[list[str]]]:
        """Return a header and a row of text for each group, in the order of `effects`."""
        more = {"signal_differs": "yes", "noise_like": "not shown", "no_difference": ""}
        header = ["group", "rows", "size (sd)", "q", "more than noise", "tolerance", "what moved"]
        rows = [
            [
                each.name,
                f"{each.n_rows:,}",
                f"{each.size:.2f}",
                f"{each.qvalue:.2g}",
                more[each.verdict],
                WITHIN[each.within_tolerance],
                _moves(each),
            ]
            for each in self
        ]
        if "tolerance" not in self.settings:
            for row in (header, *rows):
                del row[-2]
        return header, rows

    def _columns(self) -> dict[str, list[Any]]:
        fields = "hit", "size", "pvalue", "qvalue", "verdict", "signal_pvalue", "n_rows", "n_units"
        tolerance = ("within_tolerance",) * ("tolerance" in self.settings)
        return {
            "group": [*self.names],
            **{name: [getattr(each, name) for each in self] for name in fields + tolerance},
            "columns": [", ".join(each.columns) or None for each in self],
            "finding": [each.findings[0].description if each.findings else None for each in self],
        }

    def to_pandas(self) -> Any:
        """Return a pandas frame with a row for each group, hits first."""
        return import_module("pandas").DataFrame(self._columns()).astype(_TYPES)

    def to_polars(self) -> Any:
        """Return a Polars frame with a row for each group, hits first."""
        types = _TYPES | {"columns": str, "finding": str}
        return import_module("polars").DataFrame(self._columns(), schema_overrides=types)

    def to_dict(self) -> dict[str, Any]:
        """Return the result in types that JSON can hold."""
        more = "verdict", "pvalue", "hits", "notes", "methods"
        return dict(plain(self), **{name: getattr(self, name) for name in more})

    def plot(self) -> "Figure":
        """Draw every group's size and q-value, and a heat map of the largest hits."""
        from bochner.report.screen import plot_screen

        return plot_screen(self)

    def to_html(self, path: Any = None) -> str:
        """Return a self-contained page, and write it to `path` if one is given."""
        from bochner.report.page import screen_page, written

        return written(screen_page(self), path)

    def _repr_html_(self) -> str:
        from bochner.report.page import notebook_frame

        return notebook_frame(self.to_html())

    def __str__(self) -> str:
        (header, rows), n = self.table(), len(self.hits)
        parts = [fill(f"{self.headline} {self.design}", 100)]
        if n:
            parts += [format_table(header, rows[:n], _PRINTED), fill(self.guarantee, 100)]
            parts += [fill(f"{self[0].name}: {each}", 100) for each in self[0].findings[:1]]
        else:
            parts += [
                f"The nearest to a hit:\n{format_table(header[:4], [r[:4] for r in rows[:3]])}"
            ]
        if "tolerance" in self.settings:
            counts = ((w, sum(e.within_tolerance is k for e in self)) for k, w in WITHIN.items())
            parts.append(f"Tolerance: {', '.join(f'{n:,} {word}' for word, n in counts)}.")
        return "\n\n".join([*parts, *(fill(note, 100) for note in self.notes)])


def _moves(effect: GroupEffect) -> str:
    """Put the first findings in a few words each."""
    shown = effect.findings[:3]
    told = {name for f in shown for each in (f, *f.echoes) for name in each.columns}
    more = len({*effect.columns} - told)
    return "; ".join(map(_briefly, shown)) + f"; {more:,} more" * bool(more)


def _briefly(finding: Finding) -> str:
    words = _WORDS.get(finding.kind, (finding.kind.replace("_", " "),) * 2)
    where = f" in {as_label(finding.segment)}" if finding.segment else ""
    return f"{', '.join(finding.columns)} {words[finding.size > 0]}{where}"
