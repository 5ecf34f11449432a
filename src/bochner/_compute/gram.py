"""Quadratic forms of Gram matrices that are built in tiles and never stored.

Every permutation or sign flip is a vector s of ±1, and its statistic comes from sᵀKs. Four rows of
K can be added with signs in only 16 ways. So we tabulate those sums once, and each resample then
takes one look-up where a matrix product would take four multiply-adds (the "four Russians"
method).
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bochner._compute.angles import scratch
from bochner._compute.jit import compiled
from bochner._compute.simd import BYTES, load, splat, store, total
from bochner._compute.threads import ordered_map

Tiles = Callable[[slice, slice], Iterable[NDArray[np.floating]]]
"""Gives the block K[rows, columns] of each of several symmetric matrices."""

_GROUP = 4  # rows of K in one table
_BAND = 96  # rows of K whose tables fit in the first-level cache together
TILE = 4 * _BAND
_RUN = 16  # tiles in a block of work, which an interrupt has to wait for


def quadratic_forms(
    tiles: Tiles,
    signs: NDArray[np.int8],
    *,
    dtype: DTypeLike = np.float32,
    n_jobs: int | None = None,
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return sᵀKs for each row s of `signs` and each matrix K, and the row sums of each K.

    For `signs` of shape (B, n), all ±1, the shapes are (B, matrices) and (n, matrices). Time is
    O(B·n²) and memory O(B·n).
    """
    n = signs.shape[1]
    spans = [slice(start, min(start + TILE, n)) for start in range(0, n, TILE)]
    codes = [_encode(np.ascontiguousarray(signs[:, span])) for span in spans]
    lanes = BYTES // np.dtype(dtype).itemsize

    def work(block: tuple[int, int]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Do a run of tiles in one column of the upper triangle."""
        first, last = block
        columns = spans[last]
        strips = _strips(np.ascontiguousarray(signs[:, columns]), np.empty(lanes, dtype))
        forms: Any = 0.0
        row_sums = None
        for rows, code in zip(spans[first : last + 1], codes[first : first + _RUN], strict=False):
            mirrored = rows is not columns
            parts = [
                _tile_forms(np.ascontiguousarray(tile, dtype), code, strips)
                for tile in tiles(rows, columns)
            ]
            part, across, down = (np.stack(each, axis=1) for each in zip(*parts, strict=True))
            if row_sums is None:
                row_sums = np.zeros((n, len(parts)))
            forms += (1 + mirrored) * part
            row_sums[rows] += across
            row_sums[columns] += mirrored * down
        assert row_sums is not None
        return forms, row_sums

    runs = [(i, last) for last in range(len(spans))[::-1] for i in range(0, last + 1, _RUN)]
    results = ordered_map(work, runs, n_jobs)
    forms, row_sums = next(results)
    for more_forms, more_sums in results:
        forms += more_forms
        row_sums += more_sums
    return forms, row_sums


def squared_distances(
    x: NDArray[np.floating], y: NDArray[np.floating], dtype: DTypeLike = np.float64
) -> NDArray[np.floating]:
    """Return |x − y|² for all pairs, from differences in float64: equal rows give exactly 0."""
    if x.shape[1] != y.shape[1]:
        raise ValueError(f"Rows of shapes {x.shape} and {y.shape} differ in width.")
    out = np.empty((len(x), len(y)), dtype)
    columns = np.zeros((-(-len(y) // 32) * 32, y.shape[1]))
    columns[: len(y)] = y
    strips = np.ascontiguousarray(columns.reshape(-1, 32, y.shape[1]).transpose(0, 2, 1))
    _fill_distances(out, np.array(x, np.float64, order="C"), strips, float(np.finfo(dtype).max))
    return out


@compiled
def _fill_distances(out: Any, x: Any, strips: Any, largest: float) -> None:
    sums = np.empty(32)
    for s in range(len(strips)):
        strip = strips[s]
        for i in range(len(x)):
            a = b = c = d = splat(0.0, strip)
            for j in range(x.shape[1]):
                value = splat(x[i, j], strip)
                p, q = load(strip, 32 * j) - value, load(strip, 32 * j + 8) - value
                a, b = a + p * p, b + q * q
                p, q = load(strip, 32 * j + 16) - value, load(strip, 32 * j + 24) - value
                c, d = c + p * p, d + q * q
            store(sums, 0, a)
            store(sums, 8, b)
            store(sums, 16, c)
            store(sums, 24, d)
            for k in range(min(32, out.shape[1] - 32 * s)):
                out[i, np.uintp(32 * s + k)] = sums[k] if sums[k] < largest else largest


@compiled
def _encode(signs: Any) -> Any:
    """Return the byte at which each resample's entry starts in each table of each band."""
    n_resamples, n = signs.shape
    codes = np.zeros((-(-n // _BAND), n_resamples, _BAND // _GROUP), np.uint16)
    for b in range(n_resamples):
        for group in range(codes.shape[0] * codes.shape[2]):
            band, table = divmod(group, _BAND // _GROUP)
            entry = table << _GROUP
            for bit in range(min(_GROUP, n - group * _GROUP)):
                entry += (signs[b, group * _GROUP + bit] > 0) << bit
            codes[band, b, table] = entry * BYTES // 4
    return codes


@compiled
def _strips(signs: Any, vector: Any) -> Any:
    """Return the signs as vectors like `vector`, padded with zeros: (strips, B, lanes)."""
    lanes = len(vector)
    strips = np.zeros((-(-signs.shape[1] // lanes), len(signs), lanes), vector.dtype)
    for b in range(len(signs)):
        for s in range(len(strips)):
            for k in range(min(lanes, signs.shape[1] - s * lanes)):
                strips[s, b, k] = signs[b, np.uintp(s * lanes + k)]
    return strips


@compiled
def _tile_forms(tile: Any, codes: Any, strips: Any) -> Any:
    """Return (row signs)ᵀ · tile · (column signs) for each resample, and the tile's two margins."""
    lanes = BYTES // tile.itemsize
    shift = tile.itemsize // 8  # codes count float32 lanes
    forms = np.zeros(codes.shape[1])
    across, down = np.zeros(tile.shape[0]), np.zeros(tile.shape[1])
    for i in range(tile.shape[0]):
        for j in range(tile.shape[1]):
            down[j] += tile[i, j]
    for j in range(tile.shape[1]):
        for i in range(tile.shape[0]):
            across[i] += tile[i, j]

    block = scratch((_BAND, lanes), tile)
    tables = scratch((_BAND // _GROUP << _GROUP, lanes), tile)
    for band in range(len(codes)):
        code = codes[band]
        for s in range(len(strips)):
            strip = strips[s]
            block[:] = 0
            for i in range(min(_BAND, tile.shape[0] - band * _BAND)):
                for k in range(min(lanes, tile.shape[1] - s * lanes)):
                    block[i, k] = tile[np.uintp(band * _BAND + i), np.uintp(s * lanes + k)]
            for table in range(_BAND // _GROUP):
                at = table * _GROUP * lanes
                p, q = load(block, at), load(block, at + lanes)
                u, v = load(block, at + 2 * lanes), load(block, at + 3 * lanes)
                zero = splat(0.0, p)
                low = (zero - (p + q), p - q, q - p, p + q)
                high = (zero - (u + v), u - v, v - u, u + v)
                for entry in range(16):
                    store(tables, (16 * table + entry) * lanes, low[entry & 3] + high[entry >> 2])
            for b in range(len(code)):
                p = load(tables, code[b, 0] >> shift)
                q = load(tables, code[b, 1] >> shift)
                u = load(tables, code[b, 2] >> shift)
                for table in range(3, _BAND // _GROUP, 3):
                    p += load(tables, code[b, table] >> shift)
                    q += load(tables, code[b, table + 1] >> shift)
                    u += load(tables, code[b, table + 2] >> shift)
                forms[b] += total((p + q + u) * load(strip, b * lanes))
    return forms, across, down
