"""The result of a comparison, and what it means in plain words."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from bochner.comparison.effect import LARGEST, EffectSize, spell_size
from bochner.comparison.findings import Finding
from bochner.comparison.plot_data import PlotData
from bochner.data.matching import describe_left_out
from bochner.inference.notes import Note
from bochner.inference.result import plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure

HEADLINES = {
    "no_difference": "No difference was found.",
    "noise_like": "They differ, in a way that noise could explain.",
    "signal_differs": "The signal differs.",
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
        "matters or what caused it: an instrument's offset or gain, or skewed noise, counts as "
        "signal too."
    ),
}
_NOISES = {"symmetric": "symmetric noise", "independent": "symmetric noise in each column alone"}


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
        The columns and pairs that differ, strongest first.
    effect_size
        The whole difference as an equivalent shift in standard deviations: `.size`, `.interval`.
    names, n_rows, n_dropped
        For A and B: the name, the rows used, and the rows left out for a missing cell.
    columns, left_out
        The columns compared, and the reason for each that was not.
    notes
        Anything else to know before acting on the verdict.
    settings
        The options, and the methods that were chosen.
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

    @property
    def overrepresented(self) -> dict[str, list[int]]:
        """For "A" and "B", five rows of a kind that the other has fewest of, by position from 0.

        They are chosen by the witness function, from up to 2,000 rows of each. There are none if
        no difference was found, or if the data was sketched.
        """
        if self.verdict == "no_difference":
            return {}
        plot_data = self._plot_data
        chosen = zip("AB", plot_data.positions, plot_data.overrepresented, strict=False)
        return {side: positions[rows].tolist() for side, positions, rows in chosen}

    @property
    def explanation(self) -> str:
        """What the verdict does and does not mean."""
        meaning = _MEANINGS[self.verdict].format(noise=_NOISES[self.settings["noise"]])
        size, (low, high) = self.effect_size.size, self.effect_size.interval
        if low >= LARGEST:
            return f"{meaning} Overall, A and B hardly overlap."
        subject = "their complete rows" if any(self.n_dropped) else "they"
        return (
            f"{meaning} Overall, {subject} are as far apart as normal samples shifted by "
            f"{spell_size(size)} sd (95% interval {low:.2f} to {spell_size(high)})."
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the result in types that JSON can hold."""
        return plain(self) | {
            "explanation": self.explanation,
            "overrepresented": self.overrepresented,
        }

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """Return a self-contained page, and write it to `path` if one is given."""
        from bochner.report.page import comparison_page, written

        return written(comparison_page(self), path)

    def plot(self, kind: str = "distributions") -> "Figure":
        """Draw the leading columns: their "distributions", their "spectra" or their "witness"."""
        from bochner.report.comparison import plot_comparison

        return plot_comparison(self, kind)

    def _repr_html_(self) -> str:
        from bochner.report.page import notebook_frame

        return notebook_frame(self.to_html())

    def __str__(self) -> str:
        from textwrap import fill

        lines = [f"{self.verdict}: {HEADLINES[self.verdict]}", ""]
        for side, name, n, dropped in zip(
            "AB", self.names, self.n_rows, self.n_dropped, strict=True
        ):
            gaps = f", and {dropped:,} left out for missing cells" if dropped else ""
            lines.append(f"{side}: {name} ({n:,} rows{gaps})")
        lines += [
            f"p = {self.pvalue:.3g} for one distribution, and p = {self.signal_pvalue:.3g} for one "
            f"signal up to noise, in {len(self.columns):,} column(s).",
            "",
            fill(self.explanation, 100),
        ]
        if self.findings:
            lines += ["", "Findings, strongest first (p adjusted over all of them):"]
        for f in self.findings[:10]:
            lead = f"  {f.kind:<15} p = {f.pvalue:<6.3g} "
            indents = {"initial_indent": lead, "subsequent_indent": " " * len(lead)}
            lines.append(fill(f.description, 120, **indents))  # type: ignore[arg-type]
        if len(self.findings) > 10:
            lines.append(f"  and {len(self.findings) - 10:,} more, in the JSON and HTML output.")
        remarks = [remark for remark in (describe_left_out(self.left_out), *self.notes) if remark]
        return "\n".join(lines + [f"\n{fill(remark, 100)}" for remark in remarks])
