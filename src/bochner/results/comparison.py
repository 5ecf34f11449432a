"""The result of a comparison, and what it means in plain words."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from textwrap import fill, shorten
from typing import TYPE_CHECKING, Any

from bochner._errors import listing
from bochner.data.matching import describe_left_out
from bochner.results.adjustment import Adjustment
from bochner.results.estimates import Estimates
from bochner.results.finding import Check, Finding, too_few_units
from bochner.results.methods import (
    NOISES,
    Procedure,
    counted,
    on_design,
    on_estimates,
    on_tests,
    paragraph,
)
from bochner.results.plain import Note, plain
from bochner.results.plot_data import PlotData
from bochner.results.sizes import (
    LARGEST,
    Breakdown,
    ColumnEffects,
    Distance,
    EffectSize,
    spell_size,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

HEADLINES = {
    "no_difference": "No difference was found.",
    "noise_like": "They differ, in a way that noise could explain.",
    "signal_differs": "The signal differs.",
}
_BEYOND = HEADLINES | {
    "noise_like": "They differ, in a way that noise and what was allowed could explain.",
    "signal_differs": "The signal differs, beyond what was allowed.",
}
_MEANINGS = {
    "no_difference": (
        "This does not show that A and B are the same: a difference may be too small to see in "
        "this many rows."
    ),
    "noise_like": (
        "A and B are not one distribution, but nothing shows more than {noise} added to one "
        "signal. This does not prove that noise is the cause: a real change that is itself "
        "symmetric, such as a wider spread about the same centre, looks just the same, and a small "
        "change in the signal can go unseen."
    ),
    "signal_differs": (
        "Adding {noise} to one signal does not explain the difference. This does not say that it "
        "matters, or what caused it."
    ),
}
_IN_SHORT = {
    "no_difference": "This does not show that they are the same: a small difference can hide.",
    "noise_like": "This does not prove noise: a symmetric change in the signal looks the same.",
}
_SEQUENTIAL = (
    "These p-values and intervals hold however often the growing tables are compared, so you may "
    "stop at any look. No segments were searched."
)
_ROWS_TO_FIT = 100  # a convention: in fewer, nearly any change would pass for an instrument's
_OF_INSTRUMENTS = ("shift", "unit", "spread", "shape", "vector")  # kinds of finding


@dataclass(frozen=True, eq=False)
class Comparison:
    """Whether two data sets, A and B, differ, and where. `print` it for a summary in words.

    Attributes
    ----------
    verdict
        "no_difference", "noise_like" or "signal_differs".
    pvalue
        Of the null that A and B have one distribution.
    signal_pvalue
        Of the null that they have one signal, up to noise. It is never below `pvalue`.
    findings
        The columns and pairs that differ. Those that matter most come first, and causes before
        their symptoms.
    estimates
        Each column's mean and each level's share in A and B, and their difference with its interval
        and p-value, whatever the verdict. They have `to_pandas()` and `to_polars()`.
    checks
        Exact faults, such as a lost column or copied rows. It is empty if there are none.
    effect_size
        The whole difference as an equivalent shift in standard deviations: `.size`, `.interval`.
    names, n_rows, n_dropped
        For A and B: the name, the rows used, and the rows left out for want of a partner or a
        weight. A missing cell costs only the statistics that need it.
    columns, left_out
        The columns compared, and the reason for each that was not.
    notes
        Anything else to know before acting on the verdict.
    settings
        The options, and the methods that were chosen. With weights, it has the "effective_rows".
    within_tolerance, distances
        Whether every column is shown to be within the `tolerance` (True), one is shown to be
        outside (False), or neither (None, as when none was given); and each column's `Distance`.
    adjustment
        With `given`, an `Adjustment`: how the covariates differ, and what they explain.
    seed
        Give it as `rng` to repeat the result.
    """

    verdict: str
    pvalue: float
    signal_pvalue: float
    findings: tuple[Finding, ...] = field(repr=False)
    effect_size: EffectSize = field(repr=False)
    names: tuple[str, ...] = field(repr=False)
    n_rows: tuple[int, int] = field(repr=False)
    n_dropped: tuple[int, ...] = field(repr=False)
    columns: tuple[str, ...] = field(repr=False)
    left_out: Mapping[str, str] = field(repr=False)
    notes: tuple[Note, ...] = field(repr=False)
    settings: Mapping[str, Any] = field(repr=False)
    _plot_data: PlotData = field(repr=False)
    checks: tuple[Check, ...] = field(default=(), repr=False)
    seed: int | None = field(default=None, repr=False)
    within_tolerance: bool | None = field(default=None, repr=False)
    distances: tuple[Distance, ...] = field(default=(), repr=False)
    adjustment: Adjustment | None = field(default=None, repr=False)
    estimates: Estimates = field(default=Estimates(), repr=False)
    _procedure: Procedure = field(default=Procedure(), repr=False)
    _closeness: str = field(default="", repr=False)
    _breakdown: Breakdown | Callable[[], Breakdown] | None = field(default=None, repr=False)

    @cached_property
    def _parts(self) -> Breakdown | None:
        return self._breakdown() if callable(self._breakdown) else self._breakdown

    @property
    def breakdown(self) -> dict[str, float] | None:
        """The shares of the difference: "offset", "gain", "noise" and "rest", which add up to 1.

        A share that chance could give is 0. It is None if no column is numeric.
        """
        return dict(self._parts.shares) if self._parts else None

    @property
    def breakdown_by_column(self) -> dict[str, ColumnEffects]:
        """Each measured column's offset, gain and extra noise, with their intervals."""
        return dict(self._parts.columns) if self._parts else {}

    @property
    def is_of_kinds(self) -> bool:
        """Whether a kind of row leads the findings, which no offset or gain could describe."""
        return any(each.kind in ("new_kind", "lost_kind") for each in self.findings[:1])

    @property
    def accounts(self) -> list[str]:
        """The tolerance, the covariates and the breakdown in words, if there is anything to say."""
        covariates = " ".join(self.adjustment.describe()) if self.adjustment else ""
        return [*filter(None, [self._closeness, covariates, self._instrument()])]

    @property
    def _shows_breakdown(self) -> bool:
        """Whether to speak of an instrument: if `allow` asks about one, or one fits the data."""
        if self.verdict == "no_difference" or self.is_of_kinds:
            return False
        if "allow" in self.settings:
            return self._parts is not None
        plausible = not self.adjustment and min(self.n_rows) >= _ROWS_TO_FIT
        plausible &= all(f.kind in _OF_INSTRUMENTS and not f.segment for f in self.findings[:1])
        # An offset would be credited with what a change of mix does to the means.
        plausible &= not any(
            f.kind in ("category_shares", "share") and f.echoes for f in self.findings
        )
        if not (plausible and (parts := self._parts) and parts.fits):
            return False
        return self.verdict == "noise_like" or not parts.is_in_doubt  # then a gain is a guess

    def _instrument(self) -> str:
        if not self._shows_breakdown or not (parts := self._parts):
            return ""
        shifted = (f.columns[0] for f in self.findings if f.kind in ("shift", "unit"))
        gains = {n: e for n in shifted if (e := parts.columns.get(n)) and _has_gain(e)}
        words = [word for word in ("offset", "gain") if parts.shares[word] >= 0.01]
        if gains and "gain" not in words:  # offsets go first, and can take all of a gain's share
            words.append("gain")
        example = ""
        if gains and parts.shares["gain"] >= 0.05:
            name, effects = next(iter(gains.items()))
            ends = (
                " ({:.3g} to {:.3g})".format(*effects.gain_interval)
                if effects.gain_interval
                else ""
            )
            example = (
                " A gain multiplies A's values, which shifts their mean too: "
                f"in {name!r} it is about {effects.gain:.3g}{ends}."
            )
        explained = parts.shares["offset"] + parts.shares["gain"] >= 0.5
        advice = ""
        if explained and self.verdict == "signal_differs" and "allow" not in self.settings:
            rows = "" if self._plot_data.tables or words == ["offset"] else " on rows"
            advice = (
                f" If that is the instrument, test beyond it with allow={json.dumps(words)} "
                f"(--allow {','.join(words)}){rows}."
            )
        return parts.describe() + example + advice

    @property
    def headline(self) -> str:
        """The verdict in a sentence, with whatever undermines it."""
        lead = (_BEYOND if "allow" in self.settings else HEADLINES)[self.verdict].removesuffix(".")
        if self.adjustment:
            names = listing([each.column for each in self.adjustment.covariates], 5)
            lead = f"Among rows that are alike in {names}, {lead[0].lower()}{lead[1:]}"
        if too_few_units(self.checks):
            units = self.settings.get("unit", "rows")
            lead = f"There are too few {units} to tell whether A and B differ"
        elif self.checks and self.verdict == "no_difference":
            return f"{len(self.checks):,} check(s) failed, though no test found a difference."
        return f"{lead}, and {len(self.checks):,} check(s) failed." if self.checks else f"{lead}."

    def describe_rows(self, side: int) -> str:
        """Say how many rows of A (0) or B (1) were used."""
        parts = [f"{self.n_rows[side]:,} rows"]
        effective = round(self.settings.get("effective_rows", self.n_rows)[side])
        if effective != self.n_rows[side]:
            parts.append(f"worth {effective:,} of equal weight")
        if count := self.settings.get("n_strata"):
            parts.append(f"in {count:,} strata")
        if "n_pairs" in self.settings:
            parts.append("paired")
        if self.n_dropped[side]:
            parts.append(f"and {self.n_dropped[side]:,} left out")
        return ", ".join(parts)

    @property
    def overrepresented(self) -> dict[str, list[int]]:
        """For "A" and "B", five rows of a kind that the other has fewest of, by position from 0.

        They are chosen by the witness function from up to 2,000 rows of each, or for a vector by a
        regression on 1,000. There are none if no difference was found, or if the data was sketched.
        """
        if self.verdict == "no_difference":
            return {}
        plot_data = self._plot_data
        chosen = zip("AB", plot_data.positions, plot_data.overrepresented, strict=False)
        return {side: positions[rows].tolist() for side, positions, rows in chosen}

    @property
    def examples(self) -> dict[str, list[dict[str, Any]]]:
        """The same rows, each with its position as "row", and the columns of `show` as "cells"."""
        data, found = self._plot_data, dict[str, list[dict[str, Any]]]()
        for j, (side, positions) in enumerate(self.overrepresented.items()):
            shown = data.beside[j].take(data.overrepresented[j]).columns if data.beside else {}
            found[side] = [
                {"row": row, "cells": {name: column.tolist()[i] for name, column in shown.items()}}
                for i, row in enumerate(positions)
            ]
        return found

    @property
    def explanation(self) -> str:
        """What the verdict does and does not mean."""
        noise = NOISES[self.settings["noise"]] + " and what was allowed" * (
            "allow" in self.settings
        )
        meaning = _MEANINGS[self.verdict].format(noise=noise)
        return f"{meaning} {self._overall()}".strip()

    def _overall(self) -> str:
        size, (low, high) = self.effect_size.size, self.effect_size.interval
        if self.verdict == "no_difference":
            moot = self._closeness or self.checks
            return "" if moot else "To show that they are close, give a tolerance."
        if low >= LARGEST:
            return "Overall, A and B hardly overlap."
        lead = "Overall"
        if self.adjustment or "n_strata" in self.settings:  # changes that cancel are not in it
            lead = "Averaged over like rows"
        if low == 0 and high < LARGEST:
            return (
                f"{lead}, they are no further apart than normal samples shifted by {high:.2f} sd."
            )
        return (
            f"{lead}, they are as far apart as normal samples shifted by {spell_size(size)} sd "
            f"(95% interval {low:.2f} to {spell_size(high)})."
        )

    @property
    def methods(self) -> str:
        """A paragraph for a paper: the design, adjustments, statistics, resamples and seed."""
        a, b = (f"{'AB'[i]} ({self.describe_rows(i)})" for i in (0, 1))
        lead = f"We compared sample {a} with sample {b}, in {counted(len(self.columns), 'column')}."
        return paragraph(lead, *self._how(), seed=self.seed)

    def _how(self) -> list[str]:
        return [
            *on_design(self.settings, self._procedure),
            *on_tests(self.settings, self._procedure),
            *on_estimates(self.settings, self.estimates),
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return the result in types that JSON can hold."""
        return plain(self) | {
            "headline": self.headline,
            "explanation": self.explanation,
            "methods": self.methods,
            "overrepresented": self.overrepresented,
            "examples": self.examples,
            "breakdown": self.breakdown,
            "breakdown_by_column": plain(self.breakdown_by_column),
        }

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """Return a self-contained page, and write it to `path` if one is given."""
        from bochner.report.page import comparison_page, written

        return written(comparison_page(self), path)

    def plot(self, kind: str | None = None) -> "Figure":
        """Draw "distributions", "spectra", "witness", "breakdown", "overlap" or "map".

        Or "segments", a heat map of the levels of `segments` by the columns; or "units", each
        donor's value behind the leading findings.
        The default is the map if a vector leads the findings, and otherwise the distributions.
        """
        from bochner.report.comparison import plot_comparison

        return plot_comparison(self, kind)

    def _repr_html_(self) -> str:
        from bochner.report.page import notebook_frame

        return notebook_frame(self.to_html())

    def __str__(self) -> str:
        lines = [f"{self.verdict}: {self.headline}"]
        lines += [fill(self._closeness, 100)] * bool(
            self._closeness
        )  # the answer that was asked for
        if self.checks:
            lines += [
                "",
                "Failed checks:",
                *_listed([(c.kind, c.description) for c in self.checks]),
            ]
        if self.findings:
            lines += ["", "Findings, by how much they matter (p adjusted over all of them):"]
            lines += _listed(
                [(f"{f.kind:<15} p = {f.pvalue:<6.3g}", _with_echoes(f)) for f in self.findings]
            )
        if self.verdict == "no_difference":
            lines += self.estimates._in_summary()
        lines += [f"\n{fill(text, 100)}" for text in self.accounts if text != self._closeness]
        shown = self._plot_data.beside and self.examples
        lines += _example_lines(shown) if shown else []
        lines += ["", *(f"{'AB'[i]}: {self.names[i]} ({self.describe_rows(i)})" for i in (0, 1))]
        if design := self.settings.get("design"):
            lines.append(f"Resampled as {design}.")
        lines += [
            f"p = {self.pvalue:.3g} for one distribution, and p = {self.signal_pvalue:.3g} for one "
            f"signal up to noise, in {len(self.columns):,} column(s).",
        ]
        lines += [fill(text, 100) for text in (self._looks, *self._closing()) if text]
        remarks = [*self.notes, describe_left_out(self.left_out)]
        vague = self._plot_data.vector or any(note.kind == "no_finding" for note in self.notes)
        if vague and self.overrepresented and not shown:
            a, b = (listing(rows) for rows in self.overrepresented.values())
            remarks.append(f"The most telling rows, from 0, are {a} of A and {b} of B.")
        return "\n".join(lines + [f"\n{fill(remark, 100)}" for remark in remarks if remark])

    @property
    def _looks(self) -> str:
        return _SEQUENTIAL if "sequential" in self.settings else ""

    def _closing(self) -> list[str]:
        answered = self.verdict == "no_difference" and (
            self._closeness or too_few_units(self.checks)
        )
        return [*filter(None, ["" if answered else _IN_SHORT.get(self.verdict), self._overall()])]


def _has_gain(effects: ColumnEffects) -> bool:
    low, high = effects.gain_interval or (effects.gain, effects.gain)
    return not low <= 1 <= high


def _with_echoes(finding: Finding) -> str:
    pairs = [f.columns for f in finding.echoes if finding.columns[0] in f.columns]
    pairs *= finding.kind != "category_shares"  # whose sentence names what it accounts for
    others = [name for pair in pairs for name in pair if name not in finding.columns]
    also = f" It also shows in its pairs with {listing(dict.fromkeys(others), 4)}."
    return finding.description + (also if others else "")


def _listed(entries: list[tuple[str, str]], most: int = 10) -> list[str]:
    lines = [
        fill(
            text,
            120,
            initial_indent=f"  {lead:<15} ",
            subsequent_indent=" " * (3 + max(len(lead), 15)),
        )
        for lead, text in entries[:most]
    ]
    more = [f"  and {len(entries) - most:,} more, in the JSON and HTML output."]
    return lines + more * (len(entries) > most)


def verdict_of(pvalue: float, signal_pvalue: float, alpha: float) -> str:
    if signal_pvalue <= alpha:
        return "signal_differs"
    return "noise_like" if pvalue <= alpha else "no_difference"


def _example_lines(examples: Mapping[str, Sequence[Mapping[str, Any]]]) -> list[str]:
    lines = []
    for side, other in ("BA", "AB"):
        lines += ["", f"Rows of {side} that are least like {other} (from 0):"]
        for example in examples[side]:
            text = " | ".join(str(cell) for cell in example["cells"].values())
            lines.append(f"  {example['row']:>7}  {shorten(text, 108, placeholder=' …')}")
    return lines
