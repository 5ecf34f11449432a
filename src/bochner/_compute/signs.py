"""Products with a matrix of ±1, by looking up sums in tables.

Four rows can be added with signs in only 16 ways. So we tabulate those sums once, and each resample
then takes one look-up where a matrix product would take four multiply-adds (the "four Russians"
method).
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bochner._compute.jit import compiled, inlined
from bochner._compute.simd import BYTES, aligned, load, splat, store

_GROUP = 4  # rows in one table
BAND = 96  # rows whose tables fit in the first-level cache together
_TABLES = BAND // _GROUP


def encode(plus: NDArray[np.bool_]) -> NDArray[np.uint16]:
    """Return where each resample's entry starts in each table, in float32 lanes.

    `plus` (resamples, n) says which signs are +1. The shape is (bands, resamples, tables).
    """
    bits = np.zeros((len(plus), plus.shape[1] + -plus.shape[1] % BAND), bool)
    bits[:, : plus.shape[1]] = plus
    entries = bits.view("<u4") * np.uint32(0x10204080) >> 28  # gathers a bit from each byte
    codes = entries.reshape(len(plus), -1, _TABLES).swapaxes(0, 1).astype(np.uint16, order="C")
    codes += np.arange(_TABLES, dtype=np.uint16) << _GROUP
    codes *= BYTES // 4
    return codes


def workspace(dtype: DTypeLike) -> tuple[NDArray[Any], ...]:
    """Return room for a band of one vector's width, and for its tables."""
    lanes = BYTES // np.dtype(dtype).itemsize
    return aligned((BAND, lanes), dtype), aligned((_TABLES << _GROUP, lanes), dtype)


def signed_sums(codes: NDArray[np.uint16], terms: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return signs @ terms, given the signs' `codes`."""
    (n, m), lanes = terms.shape, BYTES // 4
    if -(-n // BAND) != len(codes):
        raise ValueError(f"There are {n} terms for {len(codes)} bands of signs.")
    out = aligned((codes.shape[1], m + -m % lanes), np.float32)
    _add_signed(out, codes, np.require(terms, np.float32, ["C", "W"]), workspace(np.float32))
    return out[:, :m]


@inlined
def tabulate(room: Any, matrix: Any, band: int, first: int) -> None:
    """Fill the tables from one band of a matrix's rows, and a vector of columns from `first`."""
    block, tables = room
    n_rows, n_columns = len(matrix) - band * BAND, matrix.shape[1] - first
    lanes = BYTES // block.itemsize
    for i in range(BAND):
        at = (band * BAND + i) * matrix.shape[1] + first
        if i < n_rows and lanes <= n_columns:
            store(block, i * lanes, load(matrix, at))
            continue
        store(block, i * lanes, splat(0.0, block))
        for k in range(n_columns if i < n_rows else 0):
            block[i, k] = matrix[band * BAND + i, first + k]
    for table in range(_TABLES):
        at = table * _GROUP * lanes
        p, q = load(block, at), load(block, at + lanes)
        u, v = load(block, at + 2 * lanes), load(block, at + 3 * lanes)
        zero = splat(0.0, p)
        low = (zero - (p + q), p - q, q - p, p + q)
        high = (zero - (u + v), u - v, v - u, u + v)
        for entry in range(16):
            store(tables, (16 * table + entry) * lanes, low[entry & 3] + high[entry >> 2])


@inlined
def look_up(tables: Any, codes: Any, band: int, b: int) -> Any:
    """Return the sum of a band's rows with the signs of resample b."""
    code, shift = codes[np.uintp(band), np.uintp(b)], tables.itemsize // 8
    p, q = load(tables, code[0] >> shift), load(tables, code[1] >> shift)
    u = load(tables, code[2] >> shift)
    for table in range(3, _TABLES, 3):
        p += load(tables, code[table] >> shift)
        q += load(tables, code[table + 1] >> shift)
        u += load(tables, code[table + 2] >> shift)
    return p + q + u


@compiled
def _add_signed(out: Any, codes: Any, terms: Any, room: Any) -> None:
    for first in range(0, terms.shape[1], BYTES // 4):
        for band in range(len(codes)):
            tabulate(room, terms, band, first)
            for b in range(len(out)):
                at = b * out.shape[1] + first
                store(out, at, load(out, at) + look_up(room[1], codes, band, b))
