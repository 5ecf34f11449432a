"""Choosing a sketch's columns, scales and frequencies from a sample of the data."""

from collections.abc import Mapping
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import NDArray

from bochner._compute.engine import Engine
from bochner._errors import InputError, warn
from bochner.data.columns import Column, Labels, is_missing
from bochner.data.encoding import Encoding
from bochner.data.samples import commonest_of_many, match_samples
from bochner.data.table import About, Names, Table, spread_rows, stack
from bochner.embeddings.batches import sketch_matched
from bochner.embeddings.feature_map import (
    FeatureMap,
    all_pairs,
    fill_from_column,
    kernel_bank,
    phase_bank,
)
from bochner.embeddings.grid import Grid
from bochner.embeddings.levels import fold_unseen
from bochner.embeddings.sketch import Sketch
from bochner.embeddings.summary import Summary
from bochner.embeddings.weights import split_weights
from bochner.kernels import Gaussian, octave_ladder

EMPTY = "empty, so only its gaps are compared"
MAX_PAIRS = 210  # all pairs of 21 columns
_BYTES = 4_400_000
_BANDWIDTHS = 8
_FREQUENCIES = 64
_QUANTILES = 128


def plan_sketch(
    samples: Mapping[str, tuple[Table, int]],
    rng: np.random.Generator,
    *,
    columns: Names = None,
    exclude: Names = None,
    weights: str | None = None,
) -> Sketch:
    """Return an empty sketch that suits some data sets, given each one's sample and its size."""
    originals = {
        source: split_weights(table, weights, source)[0] for source, (table, _) in samples.items()
    }
    matched = match_samples(originals, columns, exclude, lenient=True, compared=True)
    for text in matched.notes:
        warn(text)
    whole = stack(list(matched.tables.values()))
    counters = {
        name: "a row number"
        for source, table in matched.tables.items()
        for name, column in table.columns.items()
        if columns is None and len(table.names) > 1 and _counts_rows(column, samples[source][1])
    }
    kept = whole.select(name for name in whole.names if name not in counters)
    empty = {name: EMPTY for name, column in kept.columns.items() if is_missing(column).all()}
    dense = kept.select(name for name in kept.names if name not in empty)
    if len(dense) < 2 or not dense.names:
        raise InputError(
            f"{' and '.join(samples)} gave {len(dense) * bool(dense.names)} row(s) with a value; "
            "at least 2 are needed to choose a sketch's scales. Pass `like=` to take them from "
            "another sketch."
        )
    folded = {
        name: fold_unseen(cast(Labels, dense[name]), known)
        for name, known in commonest_of_many([dense]).items()
    }
    dense = replace(dense, columns={**dense.columns, **folded})
    encoding = Encoding.fit([dense], keep_constant=True, pooled=False)
    rows = fill_from_column(encoding.transform(dense.take(spread_rows(len(dense), 500))))
    kernels = [Gaussian(bandwidth) for bandwidth in octave_ladder(rows, most=_BANDWIDTHS)]
    banks = {
        "mmd": kernel_bank(kernels, _FREQUENCIES, encoding.width, rng),
        "phase": phase_bank(encoding, rng),
    }
    grids = {n: Grid.fit(np.asarray(dense[n]), _QUANTILES, wide=True) for n in encoding.numeric}
    features = FeatureMap(encoding, banks, columns=True, pairs=_pairs(encoding), grids=grids)
    features = features.for_gaps_in([dense], rng)
    first = next(iter(originals.values()))
    nothing = Summary(np.zeros(_count_buckets(features, dense)), {})
    blank = Sketch(
        columns=kept.names,
        original_columns=(*first.names, *first.unread * first.named),
        named=kept.named,
        left_out={**matched.left_out, **counters, **empty},
        features=features,
        values=nothing,
        gaps=nothing,
        only_complete_rows=False,
        weight_column=weights,
        details={name: kept.about(name) for name in kept.names if kept.about(name) != About()},
        aside=tuple(
            name
            for name in (*matched.left_out, *counters)
            if kept.named
            and all(name in t.columns and not t.about(name).index for t in matched.whole.values())
        ),
    )
    return sketch_matched(blank, kept.take(slice(0)), None, rng, Engine())


def _count_buckets(features: FeatureMap, table: Table) -> int:
    """More buckets give more power, so take as many as fit in `_BYTES`."""
    one = features.summarize(table.take(slice(0)), np.empty(0, np.intp), 1, Engine())
    return int(np.clip(_BYTES // sum(sums.nbytes for sums in one.sums.values()), 160, 384))


def _counts_rows(sample: Column, n_rows: int) -> bool:
    """Recognise a row number from a thin sample of it: whole, rising, and as long as the data."""
    if isinstance(sample, Labels) or not 100 <= len(sample) < n_rows:
        return False
    rising = bool(np.all(sample[1:] > sample[:-1]) and np.all(sample % 1 == 0))
    return rising and 0.9 * n_rows < float(sample[-1]) - float(sample[0]) < 4 * n_rows


def _pairs(encoding: Encoding) -> NDArray[np.intp]:
    """Return all pairs if they are few, or else the numeric ones if those are, or else none."""
    for each in (encoding, encoding.select(encoding.numeric)):
        if each.width <= MAX_PAIRS and len(pairs := all_pairs(each)) <= MAX_PAIRS:
            return pairs
    return np.empty((0, 2), np.intp)
