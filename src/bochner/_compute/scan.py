"""Sums of rows' scores, keyed by sample and by the bin of each of several attributes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Codes, Floats
from bochner._compute.jit import compiled
from bochner._compute.simd import LANES, aligned, load, load_as, splat, store

_RUN = 32  # rows whose scores are gathered at a time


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
    width = -(-len(columns) // LANES) * LANES
    sums = aligned((int(bins.max()) + 1, 2, 2, width), np.float32)
    indices = (np.asarray(each, np.intp) for each in (columns, rows, attributes))
    chosen = np.zeros((_RUN, width), np.int8)
    _add(sums, chosen, scores, *indices, n_first, weights, codes, bins)
    return np.ascontiguousarray(sums[..., : len(columns)])


@compiled
def _add(
    sums: Any,
    chosen: Any,
    scores: Any,
    columns: Any,
    rows: Any,
    attributes: Any,
    n_first: int,
    weights: Any,
    codes: Any,
    bins: Any,
) -> None:
    """If all columns are wanted they are read in place, but for the last rows of `scores`."""
    width, m = chosen.shape[1], scores.shape[1]
    every = len(columns) == m
    for k in range(len(columns)):
        every &= columns[k] == k
    for first in range(0, len(rows), _RUN):
        run = rows[first : first + _RUN]
        in_place = every
        for row in run:
            in_place &= row * m + width <= scores.size
        for k in range(0 if in_place else len(columns)):
            column = np.uintp(columns[k])
            for place in range(len(run)):
                chosen[place, k] = scores[np.uintp(run[place]), column]
        for place in range(len(run)):
            i, sample = np.uintp(run[place]), run[place] >= n_first
            weight = splat(weights[i] if len(weights) else np.float32(1), sums)
            for k in range(0, width, LANES):
                if in_place:
                    score = load_as(scores, run[place] * m + k, sums)
                else:
                    score = load_as(chosen, place * width + k, sums)
                term, square = weight * score, weight * score * score
                for j in attributes:
                    start = (2 * bins[np.uintp(j), codes[i, np.uintp(j)]] + sample) * 2 * width + k
                    store(sums, start, load(sums, start) + term)
                    store(sums, start + width, load(sums, start + width) + square)
