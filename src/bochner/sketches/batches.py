"""Sketching one batch of rows under an existing feature map."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats
from bochner._compute.engine import Engine
from bochner._errors import InputError, listing
from bochner.data.columns import Column, Labels, factorize
from bochner.data.fitted import layout_of, match_fitted
from bochner.data.matching import ONLY_IN, named_like
from bochner.data.roles import identifier
from bochner.data.serial import MAX_ROWS, persistence, sorted_runs
from bochner.data.table import Names, Table, as_names, fold, pick, with_columns
from bochner.embeddings.feature_map import FeatureMap, count_missing
from bochner.embeddings.levels import UNSEEN_BINS, count_levels, count_unseen, fold_unseen
from bochner.embeddings.weights import Weights, split_weights, weight_bound
from bochner.sketches.parts import as_one, hash_rows
from bochner.sketches.sketch import Sketch

NOT_IN_SKETCH = "not in the sketch"


class WeightedBatch(NamedTuple):
    """The rows that were `kept` for having a weight, and why some columns are `odd`."""

    table: Table
    weights: Weights
    kept: NDArray[np.bool_]
    odd: dict[str, str]

    def hashes(self, *more: Column) -> NDArray[np.uint64]:
        """Hash each row. Columns that are left out count, since they may tell rows apart."""
        weights = () if self.weights is None else (self.weights,)
        return hash_rows([*self.table.columns.values(), *weights, *more], len(self.table))

    def features(self, like: Sketch) -> FeatureMap:
        """Return the map of `like`, with the names of the levels that are at hand."""
        columns = self.table.columns.items()
        return like.features.naming({n: c.levels for n, c in columns if isinstance(c, Labels)})


def match_batch(like: Sketch, table: Table, source: str) -> WeightedBatch:
    """Return a sketch's columns from a table, under the same names."""
    table, weights = split_weights(table, like.weight_column, source)
    kept = np.ones(len(table), bool) if weights is None else weights > 0
    if weights is not None and not kept.all():
        table, weights = table.take(kept), weights[kept]
    layout = layout_of(like.features.encoding, like.columns, named=like.named)
    layout = replace(layout, details=like.details)
    table = named_like(layout, table) if table.named and like.named else table
    known = set(map(fold, like.original_columns))
    named = (name for name in table.names if table.named and not table.about(name).index)
    extra = [name for name in named if fold(name) not in known]
    aside = {name: table[own[0]] for name in like.aside if (own := pick(table.names, name))}
    lost = {name: f"{ONLY_IN}the sketch" for name in like.aside if name not in aside}
    positions = () if like.named else like.original_columns
    table = match_fitted(table, layout, source, "the sketch", positions=positions)
    unknown = dict.fromkeys(extra if like.named else (), NOT_IN_SKETCH)
    return WeightedBatch(with_columns(table, aside), weights, kept, unknown | lost)


def sketch_batch(
    like: Sketch, table: Table, source: str, *, seed: Sequence[int], engine: Engine
) -> Sketch:
    """Return the sketch of one batch under the feature map of `like`.

    Random groups are drawn independently for each row, so the order of the rows does not matter.
    The draw is seeded by the data too, so parts that are sketched with one seed still get
    independent groups. The last entry of `seed` is the batch's number.
    """
    table, weights, kept, odd = batch = match_batch(like, table, source)
    checksum = int(batch.hashes().sum())
    rng = np.random.default_rng([*seed, checksum])
    like = replace(like, features=batch.features(like), n_withheld=0)
    first = seed[-1] == 0  # one batch is enough to tell
    return replace(
        sketch_matched(like, table, weights, rng, engine),
        n_weightless=int(np.sum(~kept)),
        left_out={**like.left_out, **odd},
        serial=_signs_of_dependence(table, like.columns) if first else (),
        parts=as_one(((len(table), checksum),)),
        max_weight=weight_bound(weights),
    )


def _signs_of_dependence(table: Table, measured: Sequence[str]) -> tuple[str, ...]:
    """Name the columns in which subjects repeat, and one in which neighbours are alike."""
    table = table.take(slice(MAX_ROWS))
    subjects = (name for name in table.names if (named := identifier(name)) and named.subject)
    found = [name for name in subjects if 2 < len(factorize(table[name])[1]) < 0.9 * len(table)]
    runs = sorted_runs(values := table.select(measured), np.zeros(len(table), np.intp))
    return tuple(found or filter(None, [persistence([values], [runs], detrend=True).column]))


def sketch_matched(
    like: Sketch, table: Table, weights: Weights, rng: np.random.Generator, engine: Engine
) -> Sketch:
    """Return the sketch of a table that has the columns of `like`, under the same names."""
    n_random_groups = len(like.values.counts)
    random_groups = rng.integers(n_random_groups, size=len(table), dtype=np.uint16)
    blank = np.full(len(table), np.nan)
    counted = {name: table.columns.get(name, blank) for name in (*like.columns, *like.aside)}
    gaps = count_missing(Table(counted, len(table)), random_groups, n_random_groups, weights)
    table = table.select(like.features.encoding.names)
    if like.only_complete_rows and not (rows := table.complete()).all():
        table, random_groups = table.take(rows), random_groups[rows]
        weights = None if weights is None else weights[rows]
    columns, counts, unseen = dict(table.columns), dict[str, Any](), {}
    for name, known in like.features.encoding.levels.items():
        column = columns[name]
        assert isinstance(column, Labels)
        key = f"levels of {name}"
        n_counts = len(like.values.totals.get(key, range(len(known) + UNSEEN_BINS)))
        (counts[key],) = count_levels(column, known, n_counts, weights, 0, 1)
        unseen[name] = count_unseen(column, known, 0).get(0, {})
        columns[name] = fold_unseen(column, known)
    for name, grid in like.features.grids.items():
        counts[f"values of {name}"] = grid.count(np.asarray(columns[name]), weights)
    # The loop's single precision needs weights near 1.
    unit = 1.0 if weights is None or not len(weights) else float(weights.max())
    own = None if weights is None else weights / unit
    values = like.features.summarize(
        Table(columns, len(table)), random_groups, n_random_groups, engine, own
    )
    values = values if weights is None else values.scaled(unit)
    values = replace(values, totals={**values.totals, **counts})
    cells = _sum_cells(like, table, weights)
    return replace(like, values=values, gaps=gaps, unseen=unseen, cells=cells)


def _sum_cells(like: Sketch, table: Table, weights: Weights) -> Floats:
    if like.segment_map is None:
        return like.empty().cells
    layers, group = [None] if weights is None else [weights, weights**2], np.zeros(len(table), int)
    encoding = like.features.encoding
    return np.concatenate([like.segment_map.sum(table, encoding, w, group, 1) for w in layers])


def check_columns(like: Sketch, columns: Names, exclude: Names) -> None:
    """Refuse a choice of columns that would change a sketch's."""
    own = set(map(fold, like.columns))
    asked, unwanted = (set(map(fold, as_names(names))) for names in (columns, exclude))
    if own & unwanted or (asked and asked != own):
        raise InputError(
            f"A sketch's columns are fixed, and this one has {listing(like.columns, 20)}. To "
            "choose others, make it again from its data."
        )
