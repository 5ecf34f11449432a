"""The `Sums` of two sketches."""

from dataclasses import replace

import numpy as np

from bochner._errors import InputError, listing
from bochner.design.notes import neighbours_resemble
from bochner.embeddings.levels import commonest_unseen, name_unseen
from bochner.embeddings.sketch import Sketch, check_same_map
from bochner.embeddings.summary import Summary
from bochner.findings.checks import check_sketched, respelt
from bochner.inference.buckets import Buckets
from bochner.inference.resampling import Summaries
from bochner.results.plain import Note
from bochner.two_sample.counts import level_counts
from bochner.two_sample.differences import MIN_ALL_PAIRS
from bochner.two_sample.sums import Sums


def evidence_from_sketches(
    a: Sketch, b: Sketch, names: tuple[str, str], rng: np.random.Generator
) -> Sums:
    check_same_map(a, b)
    for sketch, name in zip((a, b), names, strict=True):
        check_rows(sketch, name)
    values = Summaries(a.features, [_in_rows(s.values, s) for s in (a, b)], totals_rng=rng)
    checks = list(check_sketched([a.left_out, b.left_out], names[0]))
    lost = {name for check in checks if check.kind == "lost_column" for name in check.columns}
    held = np.array([name not in lost for name in (*a.columns, *a.aside)])[:, None]
    counts = [replace(s.gaps, sums={"missing": s.gaps.sums["missing"] * held}) for s in (a, b)]
    gaps = replace(values, parts=[*map(_in_rows, counts, (a, b))])
    sources = [values, gaps] if any(each.sums["missing"].any() for each in counts) else [values]
    for name, known in a.features.encoding.levels.items():
        checks += respelt(name, *([*known, *each.unseen[name]] for each in (a, b)))
    return Sums(
        names=names,
        buckets=Buckets.of_sketches(*(len(part.counts) for part in values.parts)),
        sources=sources,
        shown=sources,
        gap_columns=(*a.columns, *a.aside),
        left_out={**a.left_out, **b.left_out},
        n_dropped=(a.n_dropped, b.n_dropped),
        checks=checks,
        notes=_notes(a, b, values),
        details=a.details,
        new_levels=_new_levels(a, b, values),
    )


def _in_rows(summary: Summary, sketch: Sketch) -> Summary:
    """Keep the buckets that have values, and give the weights a mean of 1."""
    if summary.weights is not None:
        summary = summary.scaled(summary.n_rows / summary.weight.sum())
    return summary.only(sketch.values.counts > 0)


def _notes(a: Sketch, b: Sketch, values: Summaries) -> list[Note]:
    notes = []
    if serial := sorted({*a.serial, *b.serial}):
        notes.append(neighbours_resemble(listing(serial), "compare the rows, not sketches"))
    encoding, last = a.features.encoding, a.features.pairs.max(initial=0)
    unseen = {
        "pairs of columns, which are too many here": lacks_pairs(a),
        "pairs with categories": bool(encoding.levels) and 0 < last < len(encoding.numeric),
        "far outliers, given weights": not values.counts_rows,
        "rounding or pile-ups, in format 1": a.only_complete_rows,
    }
    limits = "; nor ".join(["repeated or shared rows", *(k for k, v in unseen.items() if v)])
    return [*notes, Note(f"Sketches cannot show {limits}.", "sketched")]


def check_rows(sketch: Sketch, name: str) -> None:
    if sketch.n_rows < MIN_ALL_PAIRS:
        gaps = sketch.gaps.sums["missing"].sum(axis=(0, 2)) * sketch.only_complete_rows
        cause = f" {sketch.columns[gaps.argmax()]!r} has {gaps.max():,.0f} missing cell(s)."
        raise InputError(
            f"{name} has {sketch.n_rows} usable row(s); at least {MIN_ALL_PAIRS} are needed "
            f"to compare with a sketch.{cause if gaps.any() else ''}"
        )


def _new_levels(a: Sketch, b: Sketch, values: Summaries) -> dict[str, str]:
    """Return, for each category that has levels outside the feature map, the commonest of them."""
    return {
        name: commonest_unseen(levels, known, level_counts(values, name).sum(axis=0))
        for name, known in a.features.encoding.levels.items()
        if (levels := name_unseen(a.unseen[name] + b.unseen[name]))
    }


def lacks_pairs(sketch: Sketch) -> bool:
    return len(sketch.features.encoding.names) > 1 and not len(sketch.features.pairs)
