"""Sketching one batch of rows under an existing feature map."""

import zlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bochner._compute.engine import Engine
from bochner._errors import InputError, listing
from bochner.data.columns import Labels
from bochner.data.fitted import layout_of, match_fitted
from bochner.data.serial import NOTICEABLE, autocorrelation_time
from bochner.data.table import Names, Table, as_names, fold
from bochner.embeddings.feature_map import summarize_gaps
from bochner.embeddings.levels import count_levels, fold_unseen, name_unseen
from bochner.embeddings.sketch import Sketch


def sketch_batch(
    like: Sketch, table: Table, source: str, *, seed: Sequence[int], engine: Engine
) -> Sketch:
    """Return the sketch of one batch under the feature map of `like`.

    Buckets are drawn independently for each row, so the order of the rows does not matter. The
    draw is seeded by the data too, so parts that are sketched with one seed still get
    independent buckets. The last entry of `seed` is the batch's number.
    """
    known = set(map(fold, like.original_columns))
    extra = [name for name in table.names if table.named and fold(name) not in known]
    layout = layout_of(like.features.encoding, like.columns, named=like.named)
    positions = () if like.named else like.original_columns
    table = match_fitted(table, layout, source, "the sketch", positions=positions)
    cells = (c.codes if isinstance(c, Labels) else c for c in table.columns.values())
    checksums = [zlib.crc32(column[::16].tobytes()) for column in cells]
    rng = np.random.default_rng([*seed, len(table), *checksums])
    unknown = dict.fromkeys(extra if like.named else (), "not in the sketch")
    length, name = (
        autocorrelation_time(table) if seed[-1] == 0 else (1.0, "")
    )  # a first batch is enough
    return replace(
        sketch_matched(like, table, rng, engine),
        left_out={**like.left_out, **unknown},
        serial=(name,) * (length >= NOTICEABLE),
    )


def sketch_matched(like: Sketch, table: Table, rng: np.random.Generator, engine: Engine) -> Sketch:
    """Return the sketch of a table that has just the columns of `like`."""
    n_buckets = len(like.values.counts)
    buckets = rng.integers(n_buckets, size=len(table), dtype=np.uint16)
    dense = table.select(like.features.encoding.names)
    complete = dense.complete()
    rows = slice(None) if complete.all() else complete
    columns, counts, unseen = dict(dense.take(rows).columns), {}, {}
    for name, known in like.features.encoding.levels.items():
        column = columns[name]
        assert isinstance(column, Labels)
        counts[f"levels of {name}"] = count_levels(column, known)
        present = np.flatnonzero(np.bincount(column.codes))
        unseen[name] = name_unseen((column.levels[i] for i in present), known)
        columns[name] = fold_unseen(column, known)
    folded = Table(columns, int(complete.sum()))
    values = like.features.summarize(folded, buckets[rows], n_buckets, engine)
    return replace(
        like,
        values=replace(values, totals={**values.totals, **counts}),
        gaps=summarize_gaps(table, buckets, n_buckets),
        unseen=unseen,
    )


def check_columns(like: Sketch, columns: Names, exclude: Names) -> None:
    """Refuse a choice of columns that would change a sketch's."""
    own = set(map(fold, like.columns))
    asked, unwanted = (set(map(fold, as_names(names))) for names in (columns, exclude))
    if own & unwanted or (asked and asked != own):
        raise InputError(
            f"A sketch's columns are fixed, and this one has {listing(like.columns, 20)}. To "
            "choose others, make it again from its data."
        )
