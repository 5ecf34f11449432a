"""Sums of rows' scores, keyed by sample and by the bin of each of several attributes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Codes, Floats
from bochner._compute.jit import compiled
from bochner._compute.simd import aligned, load, store

_LANES = 16  # of a vector in single precision


def binned_sums(
    scores: NDArray[np.int8],
    columns: Codes,
    rows: Codes,
    n_first: int,
    weights: NDArray[np.float32],
    codes: NDArray[np.uint16],
    attributes: Codes,
    bins: NDArray[np.int32],
) -> Floats:
    """Return Σwy and Σwy² of some `columns` of scores over some `rows`: (bins, sample, 2, columns).

    Row i counts in `bins[j, codes[i, j]]` for each of the `attributes` j. The first sample has the
    rows below `n_first`. Empty `weights` are all 1.
    """
    width = -(-2 * len(columns) // _LANES) * _LANES
    sums = aligned((int(bins.max()) + 1, 2, width), np.float32)
    indices = (np.asarray(each, np.intp) for each in (columns, rows, attributes))
    _add(sums, aligned((width,), np.float32), scores, *indices, n_first, weights, codes, bins)
    return sums[..., : 2 * len(columns)].reshape(len(sums), 2, 2, len(columns))


@compiled
def _add(
    sums: Any,
    terms: Any,
    scores: Any,
    columns: Any,
    rows: Any,
    attributes: Any,
    n_first: int,
    weights: Any,
    codes: Any,
    bins: Any,
) -> None:
    m, width = np.uintp(len(columns)), len(terms)
    for row in rows:
        i = np.uintp(row)
        weight = weights[i] if len(weights) else np.float32(1)
        for k in range(m):
            score = np.float32(scores[i, np.uintp(columns[k])])
            terms[k], terms[m + k] = weight * score, weight * score * score
        for attribute in attributes:
            j = np.uintp(attribute)
            start = (2 * bins[j, codes[i, j]] + (row >= n_first)) * width
            for k in range(0, width, _LANES):
                store(sums, start + k, load(sums, start + k) + load(terms, k))
