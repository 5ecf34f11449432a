"""All sums of single columns and of pairs, in one pass over values that are not yet standardised.

Within a narrow cell exp(iωx) is a cubic in x. So a value only adds to four moments of its cell, and
those give the histogram and the sums at all frequencies. The sums of exp(i ω(a ± b)) are products
of each column's own features, so a pair takes four multiply-adds and no sine.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from bochner._arrays import Complex, Floats, Indices
from bochner._compute.angles import SERIES32, SERIES64, half_angle
from bochner._compute.jit import compiled, inlined, is_small
from bochner._compute.simd import (
    LANES,
    add_powers,
    aligned,
    fraction,
    lanes,
    load,
    splat,
    store,
    total,
)

BINS = 256
REACH = 16.0
EDGES = np.linspace(-REACH, REACH, BINS + 1)
"""The histograms' bins. The first and the last also take all that lies beyond them."""
FAR = 3.0 ** np.arange(1, 7)
"""The distances from zero beyond which values are counted."""
AXIS_FREQUENCIES = np.array([0.25, 0.5, 0.8, 1.15, 1.6, 2.2, 3.0, 4.0])
"""In radians for each standardised unit. They fill one vector of doubles."""

_RUN = 384  # rows, whose features stay in the cache until every pair has used them
_CELLS = 2 * BINS  # in which the cubic is within 3e-6 at the highest frequency
_FEW = 48  # rows, whose own sines cost less than going through the cells


class ColumnSums(NamedTuple):
    """Weighted sums in each segment of rows, which pass over NaN."""

    moments: Floats  # Σx and Σx²: (segments, columns, 2)
    histograms: Floats  # of all segments: (columns, BINS)
    tails: Floats  # the counts beyond −FAR and FAR: (segments, columns, 2, len(FAR))
    axes: Complex  # Σ exp(iωx): (segments, columns, frequencies)
    pairs: Complex  # Σ exp(iω(a + b)), and then of a − b: (segments, pairs, 2 × omegas)
    products: Floats  # Σab, of all segments


class Columns(NamedTuple):
    """The `values`, of shape (d, rows), stand for x = (value − center) / scale."""

    values: Floats
    center: Floats
    scale: Floats
    offsets: Indices  # where the segments of rows begin
    roots: Floats  # of the rows' weights. It is empty if all are 1


def column_sums(
    columns: Columns, n_axes: int, pairs: Indices, omegas: Floats, dtype: DTypeLike
) -> ColumnSums:
    """Columns after the first `n_axes` get only moments. The `pairs` are taken at `omegas`."""
    way = plain_sums if is_small(columns.values.size // 4) else fused_sums
    return way(columns, n_axes, pairs, omegas, np.dtype(dtype))


def plain_sums(of: Columns, n_axes: int, pairs: Indices, omegas: Floats, dtype: Any) -> ColumnSums:
    x, n = (of.values - of.center[:, None]) / of.scale[:, None], len(of.offsets) - 1
    roots, x = ~np.isnan(x) * (of.roots if len(of.roots) else 1.0), np.where(np.isnan(x), 0, x)
    w, own, filled = roots**2, x[:n_axes], np.diff(of.offsets) > 0
    starts = of.offsets[:-1][filled]

    def in_segments(terms: Any) -> Any:
        sums = np.zeros((n, len(terms)), np.result_type(terms, float))
        sums[filled] = np.add.reduceat(terms, starts, axis=1).T
        return sums

    def waves(omega: float, factors: Floats) -> Any:
        turns = own * (omega / (2 * np.pi))
        angles = (turns - np.rint(turns)).astype(dtype) * (2 * np.pi)
        return (np.cos(angles) + 1j * np.sin(angles)) * factors[:n_axes].astype(dtype)

    bins = ((own + REACH) * (BINS / (2 * REACH))).clip(0, BINS - 1).astype(int)
    bins += BINS * np.arange(n_axes)[:, None]
    (j, i), tails = np.nonzero(np.abs(own) > FAR[0]), np.zeros((n, n_axes, 2, len(FAR)))
    places = of.offsets.searchsorted(i, "right") - 1, j, (x[j, i] > 0) * 1
    np.add.at(tails, places, w[j, i, None] * (np.abs(x[j, i, None]) > FAR))
    sides = (waves(omega, roots)[pairs.T] for omega in omegas)
    return ColumnSums(
        np.dstack([in_segments(w * x), in_segments(w * x * x)]),
        np.bincount(bins.ravel(), w[:n_axes].ravel(), n_axes * BINS).reshape(-1, BINS) * 1.0,
        tails,
        np.dstack([in_segments(waves(omega, w)) for omega in AXIS_FREQUENCIES]),
        np.dstack([in_segments(a * each) for a, b in sides for each in (b, b.conj())]),
        np.vecdot(*(roots * x)[pairs.T]),
    )


def fused_sums(of: Columns, n_axes: int, pairs: Indices, omegas: Floats, dtype: Any) -> ColumnSums:
    d, n, (used, places) = (
        len(of.values),
        len(of.offsets) - 1,
        np.unique(pairs, return_inverse=True),
    )
    slots = np.full(d, len(used))  # columns that are in no pair share the last
    slots[used] = np.arange(len(used))
    sums = ColumnSums(
        np.zeros((n, d, 2)),
        np.zeros((n_axes, BINS)),
        np.zeros((n, n_axes, 2, len(FAR))),
        np.zeros((n, n_axes, len(AXIS_FREQUENCIES)), complex),
        np.zeros((n, len(pairs), 2 * len(omegas)), complex),
        np.zeros(len(pairs)),
    )
    run = *aligned((2, _RUN), float), aligned((_RUN,), dtype)
    cells = np.empty(_RUN, np.uint32), *aligned((2, _RUN), float), aligned((_CELLS, 4), float)
    room = cells, (aligned((_CELLS, 4), np.float32), np.empty((2, 8)), *_cubics())
    kept = aligned((len(used) + 1, _RUN), float), aligned((len(omegas), len(used), 2, _RUN), dtype)
    paired = slots, places.reshape(-1, 2), omegas / (2 * np.pi), *kept
    few, series = (_FEW, SERIES32) if dtype == np.float32 else (_RUN, SERIES64)
    _add_columns(sums, of, run, room, paired, few, series)
    return sums


@cache
def _cubics() -> tuple[Floats, Complex, Floats]:
    """Return exp(iωx) where each cell begins, a cubic for the rest of the way, and ω in turns.

    The cubic interpolates at the Chebyshev–Lobatto points, so it is exact at both ends.
    """
    width, points = 2 * REACH / _CELLS, np.array([0, 1 / 4, 3 / 4, 1])
    first = np.exp(1j * np.outer(width * np.arange(_CELLS) - REACH, AXIS_FREQUENCIES))
    rest = np.exp(1j * np.outer(width * points, AXIS_FREQUENCIES))
    cubic = np.linalg.solve(np.vander(points, increasing=True), rest)
    return first.astype(np.complex64).view(np.float32), cubic, AXIS_FREQUENCIES / (2 * np.pi)


@compiled
def _add_columns(
    sums: ColumnSums, of: Columns, run: Any, room: Any, paired: Any, few: int, series: Any
) -> None:
    """Every factor carries the root of its row's weight, or 0 if its cell is missing."""
    (columns, center, scale, offsets, given), (x, roots, factors) = of, run
    slots, pairs, turns, values, features = paired
    for segment in range(len(offsets) - 1):
        for start in range(offsets[segment], offsets[segment + 1], _RUN):
            n = min(_RUN, offsets[segment + 1] - start)
            padded = n + -n % LANES
            for i in range(n, padded):
                x[i] = roots[i] = factors[i] = 0.0
            for j in range(len(columns)):
                origin, unit = center[j], scale[j]
                for i in range(np.uintp(n)):
                    value = (columns[j, np.uintp(start) + i] - origin) / unit
                    root = given[np.uintp(start) + i] if len(given) else 1.0
                    x[i] = value if value == value else 0.0
                    roots[i] = factors[i] = root if value == value else 0.0
                first = second = splat(0.0, x)
                for i in range(0, padded, LANES // 2):
                    term = load(roots, i) * load(x, i)
                    store(values, slots[j] * _RUN + i, term)
                    first, second = first + term * load(roots, i), second + term * term
                sums.moments[segment, j, 0] += total(first)
                sums.moments[segment, j, 1] += total(second)
                if j < sums.axes.shape[1]:
                    own = sums.axes[segment, j], sums.tails[segment, j], sums.histograms[j]
                    _add_axes(own, x, roots, n, REACH - 1 if n > few else 0.0, room)
                for k in range(len(turns) if slots[j] < features.shape[1] else 0):
                    _write_features(features[k, slots[j]], x, factors, padded, turns[k], series)
            _add_pairs(sums.pairs[segment], sums.products, pairs, features, values, padded)


@inlined
def _add_axes(sums: Any, x: Any, roots: Any, n: int, reach: float, room: Any) -> None:
    """Add a run of one column. Values within `reach` go by their cells, and the others alone."""
    (axes, tails, histogram), (cells, within, weights, powers) = sums, room[0]
    narrow, alone, firsts, cubic, turns = room[1]
    low, high = np.int32(_CELLS), np.int32(0)
    for i in range(np.uintp(n)):
        place = (x[i] + REACH) * (_CELLS / (2 * REACH))
        place = place if place > 0 else 0.0
        place = place if place < _CELLS - 1 else _CELLS - 1.0
        cells[i], within[i] = np.int32(place), place - np.floor(place)
        weights[i] = roots[i] * roots[i] * (abs(x[i]) < reach)
        low, high = min(low, np.int32(place)), max(high, np.int32(place))
    ones = ss = sc = splat(0.0, x)
    for i in range(np.uintp(n)):
        if abs(x[i]) >= (FAR[0] if reach else 0.0):
            value, weight = x[i], roots[i] * roots[i]
            for k in range(len(FAR) if abs(value) > FAR[0] else 0):
                tails[int(value > 0), k] += weight * (abs(value) > FAR[k])
            if abs(value) >= reach:
                histogram[cells[i] >> 1] += weight
                sin, cos = half_angle(fraction(splat(value, x) * load(turns, 0)), SERIES64)
                w = splat(weight, x)
                ones, ss, sc = ones + w, ss + w * sin * sin, sc + w * sin * cos
    store(alone, 0, ones - splat(SERIES64.ss, x) * ss)
    store(alone, 8, splat(SERIES64.sc, x) * sc)
    for k in range(8):
        axes[k] += complex(alone[0, k], alone[1, k])
    if not reach:
        return
    for i in range(np.uintp(n)):
        add_powers(powers, 4 * cells[i], weights[i], within[i])
    for h in range(np.uintp(low >> 1), np.uintp((high >> 1) + 1)):
        histogram[h] += powers[h + h, 0] + powers[h + h + np.uintp(1), 0]
    for cell in range(np.uintp(low), np.uintp(high + 1)):
        for power in range(4):
            narrow[cell, power], powers[cell, power] = powers[cell, power], 0.0
    a = b = c = d = splat(0.0, narrow)
    for cell in range(np.uintp(low), np.uintp(high + 1)):
        first, m = load(firsts, cell * np.uintp(LANES)), narrow[cell]
        a, b = a + splat(m[0], a) * first, b + splat(m[1], a) * first
        c, d = c + splat(m[2], a) * first, d + splat(m[3], a) * first
    for power, each in enumerate((a, b, c, d)):
        store(narrow, power * LANES, each)
    for k in range(8):
        found, row, lane = 0j, k // 2, 2 * (k % 2)
        for power in range(4):
            own = narrow[4 * power + row]
            found += cubic[power, k] * complex(own[lane], own[lane + 1])
        axes[k] += found


@inlined
def _write_features(out: Any, x: Any, factors: Any, n: int, turn: float, series: Any) -> None:
    for i in range(np.uintp(n)):
        out[0, i] = x[i] * turn - np.rint(x[i] * turn)
    for i in range(0, n, lanes(out)):
        (s, c), f = half_angle(load(out, i), series), load(factors, i)
        store(out, i, f - splat(series.ss, f) * (f * s) * s)
        store(out, _RUN + i, splat(series.sc, f) * (f * s) * c)


@inlined
def _add_pairs(sums: Any, products: Any, pairs: Any, features: Any, values: Any, n: int) -> None:
    for k in range(sums.shape[1] // 2):
        for p in range(len(pairs)):
            u = 2 * _RUN * (k * features.shape[1] + pairs[p, 0])
            v = 2 * _RUN * (k * features.shape[1] + pairs[p, 1])
            cc = ss = sc = cs = splat(0.0, features)
            for i in range(0, n, lanes(features)):
                cos_a, sin_a = load(features, u + i), load(features, u + _RUN + i)
                cos_b, sin_b = load(features, v + i), load(features, v + _RUN + i)
                cc, ss = cc + cos_a * cos_b, ss + sin_a * sin_b
                sc, cs = sc + sin_a * cos_b, cs + cos_a * sin_b
            sums[p, 2 * k] += complex(total(cc - ss), total(sc + cs))
            sums[p, 2 * k + 1] += complex(total(cc + ss), total(sc - cs))
    for p in range(len(pairs)):
        u, v = _RUN * pairs[p, 0], _RUN * pairs[p, 1]
        even = odd = splat(0.0, values)
        for i in range(0, n, LANES):
            even += load(values, u + i) * load(values, v + i)
            odd += load(values, u + i + LANES // 2) * load(values, v + i + LANES // 2)
        products[p] += total(even + odd)
