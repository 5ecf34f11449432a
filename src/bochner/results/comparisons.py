"""Several comparisons that share one false-alarm rate, as a table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from textwrap import fill
from typing import TYPE_CHECKING, Any

from bochner._errors import listing
from bochner._text import format_table
from bochner.data.matching import describe_left_out
from bochner.data.roles import TIMES
from bochner.results.comparison import Comparison
from bochner.results.estimates import Estimates
from bochner.results.finding import Check
from bochner.results.methods import paragraph
from bochner.results.plain import Note, plain
from bochner.results.sizes import WITHIN, spell_size

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Comparisons:
    """Several comparisons whose p-values are adjusted together (Bonferroni). Iterate over them.

    If nothing differs, the chance that *any* verdict is not "no_difference" is at most `alpha`. If
    only noise differs, the same holds for "signal_differs". `print` them for a table.

    Attributes
    ----------
    comparisons, verdicts
        Each `Comparison`, and its verdict.
    alpha, n_planned
        The false-alarm rate, and the number of comparisons that it covers.
    names
        The groups that were compared. It is empty for a series of batches.
    untested
        The reason for each batch that `monitor` passed over.
    pvalue, signal_pvalue
        Of the nulls that nothing differs anywhere, and that nothing but noise does.
    seed
        Give it as `rng` to repeat the result.
    """

    comparisons: Sequence[Comparison] = field(repr=False)
    alpha: float
    n_planned: int
    names: tuple[str, ...] = field(default=(), repr=False)
    untested: Mapping[str, str] = field(default_factory=dict)
    pvalue: float = 1.0
    signal_pvalue: float = 1.0
    seed: int | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.comparisons)

    def __getitem__(self, index: int) -> Comparison:
        return self.comparisons[index]

    def __iter__(self) -> Iterator[Comparison]:
        return iter(self.comparisons)

    @property
    def checks(self) -> list[Check]:
        """The failed checks of all comparisons."""
        return [check for each in self.comparisons for check in each.checks]

    @cached_property
    def estimates(self) -> Estimates:
        """Those of all comparisons, with "name_a" and "name_b", and with q-values over all."""
        return Estimates.joined((each.names, each.estimates) for each in self)

    @property
    def methods(self) -> str:
        """A paragraph for a paper: the design, adjustments, statistics, resamples and seed."""
        lead = f"We compared each of {len(self):,} batch(es), B, with a reference, A."
        return paragraph(lead, *self._how(self.comparisons), seed=self.seed)

    @staticmethod
    def _how(comparisons: Sequence[Comparison]) -> list[str]:
        """Describe the comparison that needed most resamples, and of those the largest."""
        if not comparisons:
            return []
        most = max(comparisons, key=lambda each: (each.settings.get("n_resamples", 0), each.n_rows))
        return replace(most, settings={**most.settings, "n_comparisons": len(comparisons)})._how()

    @property
    def verdicts(self) -> list[str]:
        return [each.verdict for each in self.comparisons]

    @property
    def alarms(self) -> list[bool]:
        """For each comparison, whether its verdict is other than "no_difference"."""
        return [verdict != "no_difference" for verdict in self.verdicts]

    @property
    def within_tolerance(self) -> bool | None:
        """True if all are shown to be within the `tolerance`, and False if one is outside."""
        found = {each.within_tolerance for each in self.comparisons}
        return False if False in found else True if found == {True} else None

    @property
    def guarantee(self) -> str:
        lead = f"The p-values are adjusted for {self.n_planned:,} comparison(s)"
        promise = f"the chance of any false alarm among them is at most {self.alpha:g}"
        if self.names:
            return f"{lead}: {promise}."
        times = (name for c in self for name, why in c.left_out.items() if why in TIMES)
        cure = (
            f"`time` ({name!r} may serve)" if (name := next(times, None)) else "`time` or `every`"
        )
        return (
            f"{lead}: if every batch is a random sample of the reference's source, {promise}. Real "
            f"days seldom are, so ordinary ones may all alarm. To allow for how they vary, give "
            f"{cure}."
        )

    @property
    def notes(self) -> list[str]:
        """What was left out of any comparison, and the notes of all, each once."""
        left_out = {name: why for c in self.comparisons for name, why in c.left_out.items()}
        owners: dict[Note, list[str]] = {}
        for c in self.comparisons:
            for note in (*(Note(f"Failed check: {k.description}") for k in c.checks), *c.notes):
                owners.setdefault(note, []).append(" and ".join(c.names[not self.names :]))
        notes = [
            *(f"Not tested: {name}. {why}" for name, why in self.untested.items()),
            describe_left_out(left_out),
            *(
                note if len(names) == len(self) else f"In {listing(names, 4)}: {note}"
                for note, names in owners.items()
                if note.kind != "no_finding"
            ),
        ]
        return [note for note in notes if note]

    def table(self) -> tuple[list[str], list[list[str]]]:
        """Return a header and a row of text for each comparison."""
        header = ["A", "B", "rows of B", "verdict", "p", "signal p", "size (sd)", "first finding"]
        rows = [
            [
                *c.names,
                f"{c.n_rows[1]:,}",
                c.verdict + ", failed check" * bool(c.checks),
                f"{c.pvalue:.2g}",
                f"{c.signal_pvalue:.2g}",
                spell_size(c.effect_size.size),
                *[f"{f.kind}: {', '.join(f.columns)}" for f in c.findings[:1]],
                *[""] * (not c.findings),
            ]
            for c in self.comparisons
        ]
        if any(c.distances for c in self.comparisons):
            header.insert(-1, "tolerance")
            for row, c in zip(rows, self.comparisons, strict=True):
                row.insert(-1, WITHIN[c.within_tolerance])
        skip = 0 if self.names else 1
        return header[skip:], [row[skip:] for row in rows]

    def to_dict(self) -> dict[str, Any]:
        return plain(self) | {
            "notes": self.notes,
            "methods": self.methods,
            "alarms": self.alarms,
            "comparisons": [c.to_dict() for c in self.comparisons],
        }

    def to_pandas(self) -> Any:
        """Return a pandas frame with a row for each comparison."""
        return import_module("pandas").DataFrame(self._columns())

    def to_polars(self) -> Any:
        """Return a Polars frame with a row for each comparison."""
        return import_module("polars").DataFrame(self._columns())

    def _columns(self) -> dict[str, list[Any]]:
        first = [c.findings[0] if c.findings else None for c in self]
        names = {"a": [c.names[0] for c in self], "b": [c.names[1] for c in self]}
        return (names if self.names else {"batch": names["b"]}) | {
            "n_rows": [c.n_rows[1] for c in self],
            "alarm": self.alarms,
            "verdict": self.verdicts,
            "pvalue": [c.pvalue for c in self],
            "signal_pvalue": [c.signal_pvalue for c in self],
            "effect_size": [c.effect_size.size for c in self],
            "within_tolerance": [c.within_tolerance for c in self],
            "failed_checks": [len(c.checks) for c in self],
            "columns": [f and ", ".join(f.columns) for f in first],
            "finding": [f and f.description for f in first],
        }

    def plot(self) -> "Figure":
        """Draw a heat map of the groups, or a timeline of the batches."""
        from bochner.report.series import plot_series

        return plot_series(self)

    def to_html(self, path: Any = None) -> str:
        """Return a self-contained page, and write it to `path` if one is given."""
        from bochner.report.page import series_page, written

        return written(series_page(self), path)

    def _repr_html_(self) -> str:
        from bochner.report.page import notebook_frame

        return notebook_frame(self.to_html())

    def __str__(self) -> str:
        remarks = (fill(remark, 100) for remark in (self.guarantee, *self.notes))
        return "\n\n".join([format_table(*self.table()), *remarks])
