"""What is summed in each period. Numbers are standardised first, so that single precision will do.

"rows" has their count, Σw and Σw², and "withheld" counts those that saving left out of every other
sum. "missing" has a count for each column, and "moments" and "axes" each numeric column's x, x² and
characteristic function. "values of" a column has the sums of its `Grid`, and "levels of" one its
counts. "products" is the Gram matrix of each numeric column's presence, cosine and sine, and then
the indicators of `paired_levels`. "times" counts the rows in each tick: see `Cut`. "segments" and
"disorder" are those of the `SegmentMap`. See also `period_embeddings`.
"""

from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats, narrow
from bochner.data.columns import Labels, is_missing
from bochner.data.encoding import Encoding
from bochner.data.table import Table, pick
from bochner.embeddings.levels import count_codes, count_levels, count_unseen
from bochner.embeddings.summary import Summary
from bochner.embeddings.weights import weight_bound
from bochner.sketches.batches import match_batch
from bochner.sketches.clock import Clock
from bochner.sketches.period_embeddings import embed_periods, plan_embeddings
from bochner.sketches.periods import NAMES_IN_A_PERIOD, PeriodSketch, cell_units, check_periods
from bochner.sketches.planning import fingerprint, fit_grids
from bochner.sketches.segment_plan import Budget, Named, with_segments
from bochner.sketches.sketch import Sketch

FREQUENCIES = np.array([0.5, 1, 2, 4])  # each one's error needs the next. Pairs are at the first.
SETS = 32  # among which a hash shares out the levels that have no count of their own
MOST_PAIRED = 64  # columns
_LEVELS = 96
_QUANTILES = 44
_PAIR_FEATURES = 100  # their products take 40 kB a period
_FARTHEST = 1e12


def plan_periods(
    plan: Sketch, clock: Clock, sample: Table, n_rows: int, segments: Named
) -> PeriodSketch:
    """Return an empty sketch with the columns of `plan`, and cells from a `sample` of `n_rows`."""
    encoding, table = plan.features.encoding, match_batch(plan, sample, "the sample").table
    grids, levels = fit_grids(encoding, table, _QUANTILES), {}
    for name, known in encoding.levels.items():
        column = table[name]
        assert isinstance(column, Labels)
        counts = np.bincount(column.positions(known) + 1, minlength=len(known) + 1)[1:]
        commonest = np.argsort(-counts[: len(known)], kind="stable")[:_LEVELS]
        levels[name] = tuple(known[i] for i in commonest if counts[i]) or known[:1]
    features = replace(plan_embeddings(replace(encoding, levels=levels), table), grids=grids)
    nothing, map_id = Summary(np.zeros(0), {}), fingerprint(plan.columns, features, plan.aside)
    plan = replace(plan, features=features, values=nothing, gaps=nothing, map_id=map_id)
    n_periods = len(np.unique(clock.cut(sample, "the sample", 0)[0])) or 1
    budget = Budget.of_period(clock.every if isinstance(clock.every, int) else n_rows / n_periods)
    plan = with_segments(plan, table, segments, budget)
    blank = PeriodSketch(clock, plan, np.empty(0, np.int64), {}, {}, {})
    return sum_periods(blank, sample.take(slice(1)), "the sample", 0).empty()


def sum_periods(like: PeriodSketch, table: Table, source: str, first_row: int) -> PeriodSketch:
    """Sketch one batch, which starts at `first_row` of its data."""
    plan, n_rows = like.plan, len(table)
    keys, known, ticks, _ = like.clock.cut(table, source, first_row)
    span = like.clock.span(table, source)
    table = table.take(np.flatnonzero(known)[order := np.argsort(keys, kind="stable")])
    batch = match_batch(plan, table, source)
    keys, period = np.unique(np.sort(keys)[batch.kept], return_inverse=True)
    check_periods(len(keys), like.clock)
    times = (table[name][batch.kept] for name in pick(table.names, like.clock.time))
    checksums = np.zeros(len(keys), np.uint64)
    np.add.at(checksums, period, batch.hashes(*times))
    plan = replace(plan, features=batch.features(plan))
    table, encoding = batch.table, plan.features.encoding
    weight = np.ones(len(table)) if batch.weights is None else batch.weights

    def total(values: Any) -> Floats:
        return np.bincount(period, weight * values, len(keys)).astype(np.float64)

    def of_each(columns: Any) -> Floats:
        return np.reshape([*map(total, columns)], (len(columns), len(keys))).T

    counted = (*plan.columns, *plan.aside)
    sums = {
        "rows": np.c_[np.bincount(period, minlength=len(keys)), total(1), total(weight)],
        "withheld": np.zeros(len(keys)),
        "missing": of_each([name in table.columns and is_missing(table[name]) for name in counted]),
        "moments": np.zeros((len(keys), len(encoding.numeric), 2)),
        "axes": np.zeros((len(keys), len(encoding.numeric), len(FREQUENCIES)), np.complex64),
    }
    if like.clock.divided:
        own = np.full(len(table), -1) if ticks is None else ticks[order][batch.kept]
        sums["times"] = count_codes(own, 2 * like.clock.n_ticks, None, period, len(keys))
    features: list[Floats] = []
    for j, name in enumerate(encoding.numeric):
        column, grid = np.asarray(table[name]), plan.features.grids[name]
        there, scale = np.isfinite(column), encoding.scale[j]
        x = (np.where(there, column, 0) - encoding.center[j]) / scale
        x = x.clip(-_FARTHEST, _FARTHEST) * there
        sums["moments"][:, j] = of_each([x, x**2])
        angle = (FREQUENCIES[0] * x).astype(np.float32)
        fourier = (np.cos(angle) + 1j * np.sin(angle)) * there
        features += [there, fourier.real, fourier.imag]
        for k in range(len(FREQUENCIES)):
            sums["axes"][:, j, k] = total(fourier.real) + 1j * total(fourier.imag)
            fourier = fourier * fourier
        cells = grid.count_by(column, weight, period, len(keys)) / cell_units(grid, scale)
        sums[f"values of {name}"] = cells.clip(-1e30, 1e30).astype(np.float32)
    unseen = {}
    for name, n_paired in paired_levels(encoding).items():
        labels, levels = table[name], encoding.levels[name]
        assert isinstance(labels, Labels)
        counts = count_levels(labels, levels, len(levels) + SETS, weight, period, len(keys))
        sums[f"levels of {name}"] = counts.astype(np.float32)
        named = count_unseen(labels, levels, period, NAMES_IN_A_PERIOD)
        unseen[name] = {int(keys[i]): own for i, own in named.items()}
        places = np.minimum(labels.positions(levels), n_paired - 1)
        features += [places == level for level in range(n_paired)]
    sums["products"] = _products(features * (len(encoding.names) <= MOST_PAIRED), weight, period)
    sums |= embed_periods(plan.features, table, batch.weights, period, len(keys))
    if (segments := plan.segment_map) is not None:
        keyed = segments.sum(table, encoding, batch.weights, period, len(keys))
        sums["segments"] = narrow(keyed)
        sums["disorder"] = segments.count_disorder(table, weight, period, len(keys))
    odd = dict.fromkeys(keys.tolist() if batch.odd else (), batch.odd)
    parts = zip(keys.tolist(), np.bincount(period).tolist(), checksums.tolist(), strict=True)
    return PeriodSketch(
        like.clock,
        plan,
        keys,
        sums,
        unseen,
        odd,
        n_dropped=n_rows - len(table),
        span=span,
        parts={key: ((n, checksum),) for key, n, checksum in parts},
        max_weight=weight_bound(batch.weights),
    )


def product_slices(encoding: Encoding) -> dict[str, slice]:
    """Say where each column's features lie in "products"."""
    widths = dict.fromkeys(encoding.numeric, 3) | paired_levels(encoding)
    ends = accumulate(widths.values())
    return {name: slice(end - widths[name], end) for name, end in zip(widths, ends, strict=True)}


def paired_levels(encoding: Encoding) -> dict[str, int]:
    """Say how many indicators each category has in pairs. The last stands for all other levels."""
    room = (_PAIR_FEATURES - 3 * len(encoding.numeric)) // max(len(encoding.levels), 1)
    return {name: min(max(min(room, 16), 3), len(own) + 1) for name, own in encoding.levels.items()}


def _products(features: list[Floats], weight: Floats, period: NDArray[np.intp]) -> Floats:
    rows = np.array(features, np.float32).reshape(len(features), len(weight))
    rows *= np.sqrt(weight)
    starts = np.flatnonzero(np.diff(period, prepend=-1))
    parts = [part @ part.T for part in np.split(rows, starts, axis=1)[1:]]
    return np.array(parts, np.float32).reshape(len(starts), len(rows), len(rows))
