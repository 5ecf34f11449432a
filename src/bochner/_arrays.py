"""Types of array, and small operations on them, that every layer needs."""

from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

Floats: TypeAlias = NDArray[np.floating]
Complex: TypeAlias = NDArray[np.complex128]
Mask: TypeAlias = NDArray[np.bool_]
Indices: TypeAlias = NDArray[np.intp]
Codes: TypeAlias = NDArray[np.integer]  # the numbers of groups, in any width that holds them
Rows: TypeAlias = slice | NDArray[np.integer]


def add_by(values: NDArray[Any], codes: NDArray[np.integer]) -> NDArray[Any]:
    """Add up the rows of `values` that share each code. Every code up to the largest must occur."""
    if not codes.any():
        return values.sum(axis=0, keepdims=True)
    if (codes[1:] < codes[:-1]).any():
        order = np.argsort(codes, kind="stable")
        values, codes = values[order], codes[order]
    ends = np.concatenate([[True], codes[1:] != codes[:-1], [True]]).nonzero()[0]
    if values.size <= max(len(codes), 2**12):  # `reduceat` goes down one column at a time
        return np.add.reduceat(values, ends[:-1])
    if len(ends) ** 2 < len(codes):
        return np.array([values[start:stop].sum(axis=0) for start, stop in pairwise(ends)])
    ones = np.ones(len(codes), values[:0].sum().dtype)
    sums = csr_array((ones, np.arange(len(codes)), ends)) @ values.reshape(len(codes), -1)
    return sums.reshape(-1, *values.shape[1:])


def medians_by(values: Floats, codes: Codes, n_codes: int) -> Floats:
    """Return the median of the values that have each code, or 0 if none has.

    >>> medians_by(np.array([1.0, 9, 4, 2]), np.array([0, 2, 2, 2]), 3).tolist()
    [1.0, 0.0, 4.0]
    """
    counts = np.bincount(codes, minlength=n_codes)
    ordered = np.append(values[np.lexsort((values, codes))], 0)
    middles = np.cumsum(counts) - counts + np.array([counts - 1, counts]) // 2
    return np.where(counts > 0, ordered[middles].mean(axis=0), 0)


def mid_ranks(values: NDArray[Any]) -> Floats:
    """Return how many values lie below each one, with half of those that equal it."""
    _, place, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[place]


def narrow(array: NDArray[Any]) -> NDArray[Any]:
    """Return single precision, which is ample for influence values and halves the work on them."""
    if array.dtype == np.float64:  # absurd values, such as 1e300, must stay finite when squared
        return array.clip(-1e15, 1e15, out=np.empty_like(array, np.float32))
    return array.astype(np.complex64 if array.dtype.kind == "c" else np.float32, copy=False)


def plain_floats(values: Any) -> Floats:
    """Give every column one layout, so that a loop is compiled once for each precision."""
    view = np.ascontiguousarray(values, np.float32 if values.dtype == np.float32 else float).view()
    view.flags.writeable = False
    return view


def real_pairs(values: NDArray[Any]) -> Floats:
    """Put the real parts and then the imaginary ones along the last axis."""
    return np.concatenate([values.real, values.imag], axis=-1)


def spans(n_rows: int, size: int = 256) -> list[slice]:
    """Cut the rows into runs of at most `size`."""
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def keep_freed_memory(n_bytes: int) -> None:
    """Have glibc reuse temporaries of up to this size, and not ask the system for fresh pages.

    It does so once it has freed a block as large: see M_MMAP_THRESHOLD in mallopt(3).
    """
    np.empty(n_bytes, np.uint8)
