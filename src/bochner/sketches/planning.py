"""Choosing a sketch's columns, scales and frequencies from a sample of the data.

The map goes into every file made like it, so it takes no text or exact number from few rows.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import astuple, replace

import numpy as np
from numpy.typing import NDArray

from bochner._compute.engine import Engine
from bochner._errors import InputError, warn
from bochner.data.columns import Column, Labels, is_missing
from bochner.data.encoding import Encoding
from bochner.data.samples import HASHED, commonest_of_many, match_samples
from bochner.data.table import About, Names, Table, spread_rows, stack, with_columns
from bochner.embeddings.feature_map import (
    FeatureMap,
    all_pairs,
    fill_from_column,
    kernel_bank,
    phase_bank,
)
from bochner.embeddings.grid import Grid, rounded_up
from bochner.embeddings.levels import fold_unseen
from bochner.embeddings.summary import Summary
from bochner.embeddings.weights import split_weights
from bochner.kernels import Gaussian, octave_ladder
from bochner.sketches.batches import sketch_matched
from bochner.sketches.parts import THRESHOLD
from bochner.sketches.sketch import Sketch

EMPTY = "empty, so only its gaps are compared"
MAX_PAIRS = 210  # all pairs of 21 columns
_BYTES = 4_200_000
_BANDWIDTHS = 8
_FREQUENCIES = 64
_QUANTILES = 128
_FAR = 3.0 ** np.arange(1, 6)  # in scales
_RARE_SETS = 8  # indicators that let rare levels take part in the features of whole rows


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
    many = commonest_of_many([dense])
    folded = {
        n: _common_levels(c, many.get(n)) for n, c in dense.columns.items() if isinstance(c, Labels)
    }
    dense = with_columns(dense, folded)
    encoding = _without_exact_values(Encoding.fit([dense], keep_constant=True, pooled=False), dense)
    grids = fit_grids(encoding, dense, _QUANTILES, wide=True)
    features = replace(draw_features(encoding, dense, rng), grids=grids)
    first = next(iter(originals.values()))
    nothing = Summary(np.zeros(_count_groups(features, dense)), {})
    aside = tuple(
        name
        for name in (*matched.left_out, *counters)
        if kept.named
        and all(name in t.columns and not t.about(name).index for t in matched.whole.values())
    )
    blank = Sketch(
        columns=kept.names,
        original_columns=(*first.names, *first.unread * first.named),
        named=kept.named,
        left_out={**matched.left_out, **counters, **empty},
        features=features,
        values=nothing,
        gaps=nothing,
        map_id=fingerprint(kept.names, features, aside),
        weight_column=weights,
        details={name: kept.about(name) for name in kept.names if kept.about(name) != About()},
        aside=aside,
    )
    return sketch_matched(blank, kept.take(slice(0)), None, rng, Engine())


def draw_features(encoding: Encoding, table: Table, rng: np.random.Generator) -> FeatureMap:
    """Return features of each column, of pairs, and of whole rows at a ladder of bandwidths."""
    rows = fill_from_column(encoding.transform(table.take(spread_rows(len(table), 500))))
    kernels = [Gaussian(bandwidth) for bandwidth in octave_ladder(rows, most=_BANDWIDTHS)]
    banks = {
        "mmd": kernel_bank(kernels, _FREQUENCIES, encoding.width, rng),
        "phase": phase_bank(encoding, rng),
    }
    features = FeatureMap(encoding, banks, columns=True, pairs=_pairs(encoding))
    return features.for_missing_in([table], rng)


def fingerprint(
    columns: tuple[str, ...], features: FeatureMap, aside: tuple[str, ...] | None
) -> str:
    """Name a map as it was first made. Its copies keep the name, whatever saving hides of them."""
    digest = hashlib.sha256(repr((columns, astuple(features.encoding))).encode())
    digest.update(b"" if aside is None else repr(aside).encode() + b"2")
    for array in (
        *features.banks.values(),
        features.pairs,
        *(g.edges for g in features.grids.values()),
    ):
        digest.update(array.astype("<f8").tobytes())
    return digest.hexdigest()[:8]


def fit_grids(
    encoding: Encoding, table: Table, most: int, *, wide: bool = False
) -> dict[str, Grid]:
    """Take quantiles, ever greater distances from the bulk, and 0 if it bounds the values."""
    grids = {}
    for name, center, scale in zip(encoding.numeric, encoding.center, encoding.scale, strict=True):
        zero = [] if (np.asarray(table[name]) < 0).any() else [0]
        far = np.r_[zero, center - scale * _FAR, center + scale * _FAR]
        grids[name] = Grid.fit(_microaggregated(table[name]), most, wide=wide).with_edges(far)
    return grids


def _microaggregated(column: Column) -> NDArray[np.float64]:
    """Return the sorted values, with each that few rows share replaced by one that no row has.

    That is the point halfway between its group of `THRESHOLD` neighbours and the next. Edges at
    such points follow the quantiles and the unit, and have enough rows between them. The extremes
    are rounded outwards by about half their groups' span, so that a cell begins where data ends.
    """
    values = np.sort(np.asarray(column, np.float64)[~is_missing(column)]).clip(-1e100, 1e100)
    distinct, counts = np.unique(values, return_counts=True)
    own = np.repeat(np.arange(len(distinct)), counts)
    if len(values) < 2 * THRESHOLD:  # too few for two groups, so only their magnitude is used
        middle = np.median(values) if len(values) else 0.0
        others = rounded_up(middle, np.ptp(np.append(values, middle)) / 4 or abs(middle) or 1.0)
    else:
        ends = (np.arange(len(values)) // THRESHOLD + 1) * THRESHOLD
        last = own[ends.clip(max=len(values) - THRESHOLD) - 1]
        halfway = (distinct[last] + distinct[(last + 1).clip(max=len(distinct) - 1)]) / 2
        others = np.where(counts[last] >= THRESHOLD, distinct[last], halfway)
        for end, sign in ((0, -1), (-1, 1)):
            if span := abs(values[end] - others[end]):
                others[end] = sign * rounded_up(sign * values[end], span / 2)
    return np.sort(np.where(counts[own] >= THRESHOLD, values, others))


def safe_center(column: Column, median: float) -> float:
    """Return a value near the median that no few rows have."""
    values = _microaggregated(column)
    return float(values[np.abs(values - median).argmin()])


def _without_exact_values(encoding: Encoding, table: Table) -> Encoding:
    """A median is one row's value, and so may the scale of a sparse column be."""
    centers, scales = [], []
    for name, center, scale in zip(encoding.numeric, encoding.center, encoding.scale, strict=True):
        centers.append(safe_center(column := np.asarray(table[name]), center))
        few = np.count_nonzero(np.isfinite(column) & (column != center)) < 2 * THRESHOLD
        coarse = few and not table.about(name).vector  # whose parts share a scale
        scales.append(float(2 ** np.round(np.log2(scale))) if coarse else scale)
    return replace(encoding, center=tuple(centers), scale=tuple(scales))


def _common_levels(column: Labels, commonest: list[str] | None) -> Labels:
    """Keep the levels that enough rows share, and share the others out by a hash."""
    counts = column.counts()
    common = {level for level, n in zip(column.levels, counts, strict=True) if n >= THRESHOLD}
    known = [level for level in commonest or column.levels if level in common]
    n_sets = min(int(np.count_nonzero(counts)) - len(known), _RARE_SETS)
    return fold_unseen(column, [*known, *map(HASHED.format, range(n_sets))])


def _count_groups(features: FeatureMap, table: Table) -> int:
    """More random groups give more power, so take as many as fit in `_BYTES`."""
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
