"""Evidence from two sketches."""

import numpy as np

from bochner._errors import InputError, listing
from bochner.comparison.evidence import Evidence, Summaries
from bochner.embeddings.levels import commonest_unseen, name_unseen
from bochner.embeddings.sketch import Sketch, check_same_map
from bochner.two_sample.phase import MIN_ALL_PAIRS


def evidence_from_sketches(a: Sketch, b: Sketch, names: tuple[str, str]) -> Evidence:
    check_same_map(a, b)
    for sketch, name in zip((a, b), names, strict=True):
        check_rows(sketch, name)
    values = Summaries(a.values.occupied(), b.values.occupied(), None)
    any_gaps = any(sketch.gaps.sums["missing"].any() for sketch in (a, b))
    notes = ["A sketch this wide keeps no pairs of columns, so no finding can name one."]
    notes *= lacks_pairs(a)
    if serial := sorted({*a.serial, *b.serial}):
        notes.append(
            f"Neighbouring rows resemble each other in {listing(serial)}. If the data is only "
            "sorted, that is harmless. If its rows are a time series or come in groups, these "
            "p-values are too small, and only a comparison of the rows can allow for it."
        )
    return Evidence(
        names=names,
        features=a.features,
        values=values,
        pair_features=a.features,
        pairs=values,
        gaps=Summaries(a.gaps.occupied(), b.gaps.occupied(), None) if any_gaps else None,
        gap_columns=a.columns,
        rows=None,
        left_out={**a.left_out, **b.left_out},
        n_dropped=(a.n_dropped, b.n_dropped),
        new_levels=_new_levels(a, b),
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


def _new_levels(a: Sketch, b: Sketch) -> dict[str, str]:
    """Return, for each category that has levels outside the feature map, the commonest of them."""
    found = {}
    for name, known in a.features.encoding.levels.items():
        if levels := name_unseen(a.unseen[name] + b.unseen[name]):
            counts = np.add(*(each.values.totals[f"levels of {name}"] for each in (a, b)))
            found[name] = commonest_unseen(levels, known, counts)
    return found


def lacks_pairs(sketch: Sketch) -> bool:
    return len(sketch.features.encoding.names) > 1 and not len(sketch.features.pairs)
