"""Evidence from two sketches."""

from bochner._errors import InputError
from bochner.comparison.evidence import Evidence, Summaries
from bochner.embeddings.sketch import Sketch
from bochner.stats.phase import MIN_ALL_PAIRS


def evidence_from_sketches(a: Sketch, b: Sketch, names: tuple[str, str]) -> Evidence:
    a.check_same_map(b)
    for sketch, name in zip((a, b), names, strict=True):
        if sketch.n_rows < MIN_ALL_PAIRS:
            gaps = sketch.gaps.sums["missing"].sum(axis=(0, 2))
            cause = f" {sketch.columns[gaps.argmax()]!r} has {gaps.max():,.0f} missing cell(s)."
            raise InputError(
                f"{name} has {sketch.n_rows} usable row(s); at least {MIN_ALL_PAIRS} are needed "
                f"to compare with a sketch.{cause if gaps.any() else ''}"
            )
    values = Summaries(a.values.occupied(), b.values.occupied(), None)
    any_gaps = any(sketch.gaps.sums["missing"].any() for sketch in (a, b))
    unpaired = len(a.features.encoding.names) > 1 and not len(a.features.pairs)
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
        notes=["A sketch this wide keeps no pairs of columns, so no finding can name one."]
        * unpaired,
    )
