"""Quadratic forms of Gram matrices that are built in tiles and never stored.

Every permutation or sign flip is a vector s of ±1, and its statistic comes from sᵀKs.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bochner._compute.jit import compiled
from bochner._compute.signs import BAND, encode, look_up, tabulate, workspace
from bochner._compute.simd import BYTES, load, splat, store, total
from bochner._compute.threads import ordered_map

Tiles = Callable[[slice, slice], Iterable[NDArray[np.floating]]]
"""Gives the block K[rows, columns] of each of several symmetric matrices."""

TILE = 4 * BAND
_RUN = 16  # tiles in a block of work, which an interrupt has to wait for
_WIDE = 128  # columns, from which BLAS gives distances sooner than the loop does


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
    codes = [encode(signs[:, span] > 0) for span in spans]

    def work(block: tuple[int, int]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Do a run of tiles in one column of the upper triangle."""
        first, last = block
        columns = spans[last]
        strips, room = _strips(signs[:, columns], dtype), workspace(dtype)
        forms: Any = 0.0
        row_sums = None
        for rows, code in zip(spans[first : last + 1], codes[first : first + _RUN], strict=False):
            mirrored = rows is not columns
            parts = [
                _tile_forms(np.ascontiguousarray(tile, dtype), code, strips, room)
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
    """Return |x − y|² for all pairs. Equal rows give exactly 0."""
    if x.shape[1] != y.shape[1]:
        raise ValueError(f"Rows of shapes {x.shape} and {y.shape} differ in width.")
    return (distances_by_products if x.shape[1] >= _WIDE else _by_differences)(x, y, dtype)


def distances_by_products(
    x: NDArray[np.floating], y: NDArray[np.floating], dtype: DTypeLike = np.float64
) -> NDArray[np.floating]:
    """Return |x|² + |y|² − 2x·y, but take differences where that would cancel over six bits."""
    with np.errstate(over="ignore", invalid="ignore"):
        a, b = np.asarray(x, dtype), np.asarray(y, dtype)
        out, sizes = a @ b.T, np.vecdot(a, a)[:, None] + np.vecdot(b, b)
        out *= -2
        out += sizes
        sizes /= 64
        near = np.flatnonzero(~(out > sizes))
        if len(near) > max(out.size // 16, len(x)):  # as with an offset; the loop is then quicker
            return _by_differences(x, y, dtype)
        for some in np.array_split(near, 1 + len(near) * x.shape[1] // 2**16):
            gaps = np.subtract(x[some // len(y)], y[some % len(y)], dtype=np.float64)
            out.flat[some] = np.fmin(np.vecdot(gaps, gaps), np.finfo(dtype).max)
    return out


def _by_differences(
    x: NDArray[np.floating], y: NDArray[np.floating], dtype: DTypeLike
) -> NDArray[np.floating]:
    out = np.empty((len(x), len(y)), dtype)
    columns = np.zeros((-(-len(y) // 32) * 32, y.shape[1]))
    columns[: len(y)] = y
    strips = np.ascontiguousarray(columns.reshape(-1, 32, y.shape[1]).transpose(0, 2, 1))
    rows, largest = np.array(x, np.float64, order="C"), float(np.finfo(dtype).max)
    _fill_distances(out, rows, strips, largest, np.empty(32))
    return out


@compiled
def _fill_distances(out: Any, x: Any, strips: Any, largest: float, sums: Any) -> None:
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


def _strips(signs: NDArray[np.int8], dtype: DTypeLike) -> NDArray[np.floating]:
    """Return the signs as vectors, padded with zeros: (strips, B, lanes)."""
    lanes = BYTES // np.dtype(dtype).itemsize
    padded = np.pad(signs, [(0, 0), (0, -signs.shape[1] % lanes)])
    return padded.reshape(len(signs), -1, lanes).swapaxes(0, 1).astype(dtype, order="C")


def _tile_forms(tile: NDArray[np.floating], codes: Any, strips: Any, room: Any) -> Any:
    """Return (row signs)ᵀ · tile · (column signs) for each resample, and the tile's two margins."""
    forms = np.zeros(codes.shape[1])
    _add_forms(forms, tile, codes, strips, room)
    return forms, tile.sum(axis=1, dtype=np.float64), tile.sum(axis=0, dtype=np.float64)


@compiled
def _add_forms(forms: Any, tile: Any, codes: Any, strips: Any, room: Any) -> None:
    lanes = BYTES // tile.itemsize
    for band in range(len(codes)):
        for s in range(len(strips)):
            tabulate(room, tile, band, s * lanes)
            for b in range(len(forms)):
                signs = load(strips, (s * len(forms) + b) * lanes)
                forms[b] += total(look_up(room[1], codes, band, b) * signs)
