"""Choosing a sketch's columns, scales and frequencies from a sample of the data."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from bochner._compute.engine import Engine
from bochner._errors import InputError
from bochner.data.columns import Column, Labels
from bochner.data.encoding import Encoding
from bochner.data.matching import match_columns, mostly_missing
from bochner.data.table import Names, Table, spread_rows, stack
from bochner.embeddings.batches import sketch_matched
from bochner.embeddings.feature_map import FeatureMap, all_pairs, kernel_bank, phase_bank
from bochner.embeddings.sketch import Sketch
from bochner.embeddings.summary import Summary
from bochner.kernels import Gaussian, bandwidth_ladder

MAX_PAIRS = 210  # all pairs of 21 columns
_BYTES = 4_400_000
_BANDWIDTHS = 8
_FREQUENCIES = 64


def plan_sketch(
    samples: Mapping[str, tuple[Table, int]],
    rng: np.random.Generator,
    *,
    columns: Names = None,
    exclude: Names = None,
) -> Sketch:
    """Return an empty sketch that suits some data sets, given each one's sample and its size."""
    originals = {source: table for source, (table, _) in samples.items()}
    matched = match_columns(originals, columns=columns, exclude=exclude)
    whole = stack(list(matched.tables.values()))
    counters = {
        name: "a row number"
        for source, table in matched.tables.items()
        for name, column in table.columns.items()
        if columns is None and len(table.names) > 1 and _counts_rows(column, samples[source][1])
    }
    sparse = mostly_missing(list(matched.tables.values()))
    kept = whole.select(name for name in whole.names if name not in counters)
    dense = kept.select(name for name in kept.names if name not in sparse)
    complete = np.flatnonzero(dense.complete()) if dense.names else np.empty(0, np.intp)
    if len(complete) < 2:
        raise InputError(
            f"{' and '.join(samples)} gave {len(complete)} complete row(s); at least 2 are needed "
            "to choose a sketch's scales. Pass `like=` to take them from another sketch."
        )
    encoding = Encoding.fit([dense], keep_constant=True)
    rows = encoding.transform(dense.take(np.take(complete, spread_rows(len(complete), 500))))
    kernels = [Gaussian(bandwidth) for bandwidth in bandwidth_ladder(rows, most=_BANDWIDTHS)]
    banks = {
        "mmd": kernel_bank(kernels, _FREQUENCIES, encoding.width, rng),
        "phase": phase_bank(encoding, rng),
    }
    features = FeatureMap(encoding, banks, columns=True, pairs=_pairs(encoding))
    nothing = Summary(np.zeros(_count_buckets(features, dense)), {})
    blank = Sketch(
        columns=kept.names,
        original_columns=next(iter(originals.values())).names,
        named=kept.named,
        left_out={**matched.left_out, **counters, **sparse},
        features=features,
        values=nothing,
        gaps=nothing,
    )
    return sketch_matched(blank, kept.take(slice(0)), rng, Engine())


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
