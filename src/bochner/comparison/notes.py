"""What else a reader should know before acting on a verdict."""

from collections.abc import Iterator, Sequence

import numpy as np

from bochner._errors import listing
from bochner.comparison.evidence import Evidence
from bochner.comparison.findings import Finding, moments_of
from bochner.inference.notes import Note
from bochner.two_sample.phase import MIN_ALL_PAIRS

_FEW_UNITS = 8
_MANY_DROPPED = 0.1


def notes_on(
    evidence: Evidence, method: str, verdict: str, findings: Sequence[Finding]
) -> Iterator[Note]:
    """Yield the notes, the gravest first."""
    rows, sizes = evidence.rows, (evidence.values.x.n_rows, evidence.values.y.n_rows)
    if labels := _labels(evidence):
        yield Note(
            f"A and B each have one value of {listing(labels)}, and not the same one, which alone "
            "decides the verdict. Exclude a column that only labels the data sets.",
            "labels",
        )
    lost = max(gone / (gone + n) for gone, n in zip(evidence.n_dropped, sizes, strict=True))
    if lost > _MANY_DROPPED or (lost and any(f.kind == "missingness" for f in findings)):
        yield Note(
            f"Values were compared in complete rows only, and one sample lost {lost:.0%} of its "
            "rows to missing cells. If cells are not missing at random, that can itself make or "
            "hide a difference. Exclude the columns with gaps to compare the rest on all rows.",
            "dropped_rows",
        )
    yield from evidence.notes
    if method == "sign_flip":
        yield Note(
            f"A sample has fewer than {MIN_ALL_PAIRS} rows, so the signal was tested with the "
            "exact paired test, which can see only large changes.",
            "few_rows",
        )
    if rows and rows.design.resampled != "rows" and min(units := rows.design.n_units) < _FEW_UNITS:
        yield Note(
            f"With {units[0]} and {units[1]} {rows.design.resampled}, only large differences "
            "can be found, and a change in the signal may pass as noise.",
            "few_units",
        )
    if verdict == "signal_differs" and not any(finding.signal for finding in findings):
        yield Note("No single column or pair stands out as the change in the signal.", "no_finding")
    elif verdict == "noise_like" and not findings:
        yield Note("No single column or pair stands out.", "no_finding")


def _labels(evidence: Evidence) -> list[str]:
    """Name the columns that are constant within each sample and differ between them."""
    encoding, summaries = evidence.features.encoding, (evidence.values.x, evidence.values.y)
    found = []
    for j, name in enumerate(encoding.numeric):
        means, variances = np.array([moments_of(each, j) for each in summaries]).T
        if variances.sum() < 1e-12 * np.ptp(means) ** 2 and np.ptp(means) > 1e-6:
            found.append(name)
    for name in encoding.levels:
        in_x, in_y = evidence.level_shares(name)[1]
        if min(in_x.max(), in_y.max()) > 1 - 1e-9 and in_x.argmax() != in_y.argmax():
            found.append(name)
    return found
