"""Evidence from two sketches."""

from bochner._errors import InputError, listing
from bochner.comparison.evidence import Evidence
from bochner.embeddings.levels import commonest_unseen, name_unseen
from bochner.embeddings.sketch import Sketch, check_same_map
from bochner.inference.notes import Note, neighbours_resemble
from bochner.inference.nulls import Summaries
from bochner.two_sample.counts import level_counts
from bochner.two_sample.phase import MIN_ALL_PAIRS


def evidence_from_sketches(a: Sketch, b: Sketch, names: tuple[str, str]) -> Evidence:
    check_same_map(a, b)
    for sketch, name in zip((a, b), names, strict=True):
        check_rows(sketch, name)
    values = Summaries(a.features, a.values.occupied(), b.values.occupied())
    any_gaps = any(sketch.gaps.sums["missing"].any() for sketch in (a, b))
    notes = [
        Note(
            "A sketch this wide keeps no pairs of columns, so no finding can name one.", "no_pairs"
        )
    ]
    notes *= lacks_pairs(a)
    if serial := sorted({*a.serial, *b.serial}):
        notes.append(neighbours_resemble(listing(serial), "compare the rows, not sketches"))
    return Evidence(
        names=names,
        buckets=None,
        values=values,
        pairs=values,
        gaps=Summaries(a.features, a.gaps, b.gaps) if any_gaps else None,
        gap_columns=a.columns,
        rows=None,
        left_out={**a.left_out, **b.left_out},
        n_dropped=(a.n_dropped, b.n_dropped),
        new_levels=_new_levels(a, b, values),
        notes=notes,
    )


def check_rows(sketch: Sketch, name: str) -> None:
    if sketch.n_rows < MIN_ALL_PAIRS:
        gaps = sketch.gaps.sums["missing"].sum(axis=(0, 2))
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
