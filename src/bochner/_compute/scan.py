"""Sums of rows' scores, keyed by sample and by the bins of several attributes, and their χ²."""

from functools import reduce
from operator import iadd
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Codes, Floats, spans
from bochner._compute.jit import compiled
from bochner._compute.simd import LANES, aligned, load, load_as, splat, store

_RUN = 2**17  # scores that are gathered at a time
_IN_SINGLE = 2**16  # rows to a partial sum, since a long one would stall in single precision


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

    Row i counts in `bins[j, codes[j, i]]` for each of the `attributes` j. The first sample has the
    rows below `n_first`. Empty `weights` are all 1.
    """
    width = -(-len(columns) // LANES) * LANES
    columns, rows, attributes = (np.asarray(each, np.intp) for each in (columns, rows, attributes))
    chosen = np.zeros((1 + min(_RUN // width, len(rows)), width), np.int8)

    def of(run: slice) -> Floats:
        sums = aligned((int(bins.max()) + 1, 2, 2, width), np.float32)
        _add(sums, chosen, scores, columns, rows[run], attributes, n_first, weights, codes, bins)
        return sums

    total = reduce(iadd, map(of, spans(max(len(rows), 1), _IN_SINGLE)))
    return np.ascontiguousarray(total[..., : len(columns)])


def span_chi_squares(
    sums: Floats, ends: Any, totals: Floats, usual: Any, offsets: Any, *fewest: int
) -> Floats:
    """The loop of `segments.scan.chi_squares`. One sample, and both, need the `fewest` rows."""
    found, each = np.zeros((len(ends), m := sums.shape[-1]), np.float32), np.empty((2, m))
    each[0], each[1], ends = usual, offsets, np.array(ends, np.intp)
    _contrast(found, sums.reshape(len(sums), -1), ends, totals, each, fewest, np.empty(4 * m))
    return found


@compiled
def _contrast(
    found: Any, sums: Any, ends: Any, totals: Any, each: Any, fewest: Any, own: Any
) -> None:
    usual, offsets, share = each[0], each[1], totals[1] / (totals[0] + totals[1])
    m = found.shape[1]
    first_a, second_a, first_b, second_b = own[:m], own[m : 2 * m], own[2 * m : 3 * m], own[3 * m :]
    for i in range(len(ends)):
        for k in range(len(own)):
            own[k] = 0.0
        for j in range(ends[i, 0], ends[i, 1]):
            for k in range(len(own)):
                own[k] += sums[j, k]
        a, b = first_a[0], first_b[0]
        per_a, per_b, per_row = 1 / a, 1 / b, 1 / (a + b)
        for k in range(m if min(a, b) >= fewest[0] and a + b >= fewest[1] else 0):
            mean_a, mean_b = first_a[k] * per_a, first_b[k] * per_b
            own_a, own_b = second_a[k] * per_a - mean_a**2, second_b[k] * per_b - mean_b**2
            gap = min((mean_b - mean_a) ** 2, (mean_b - mean_a - offsets[k]) ** 2)
            pooled = own_a * per_b + own_b * per_a + gap * per_row
            variance = max(pooled, own_a * per_a + own_b * per_b) + 1e-6
            unchanged = max(min(own_a, own_b), usual[k]) * (per_a + per_b)
            found[i, k] = gap / np.sqrt(variance * min(variance, unchanged))
        variance = max((a + b) * share * (1 - share), a * share**2 + b * (1 - share) ** 2)
        # A set's count would tie with its complement's, so the smaller one is given the edge.
        variance *= max(1 - 0.9999 * (a + b) / (totals[0] + totals[1]), 0.05)
        found[i, 0] = (b - share * (a + b)) ** 2 / max(variance, 1e-6)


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
    for first in range(0, len(rows), len(chosen)):
        run = rows[first : first + len(chosen)]
        in_place = every
        for row in run:
            in_place &= row * m + width <= scores.size
        for k in range(0 if in_place else len(columns)):
            column = np.uintp(columns[k])
            for place in range(len(run)):
                chosen[place, k] = scores[np.uintp(run[place]), column]
        for j in attributes:  # one at a time, so that its bins stay in the first-level cache
            own, places = codes[j], bins[j]
            for place in range(len(run)):
                i = run[place]
                weight = splat(weights[np.uintp(i)] if len(weights) else np.float32(1), sums)
                start = (2 * places[own[np.uintp(i)]] + (i >= n_first)) * 2 * width
                for k in range(0, width, LANES):
                    if in_place:
                        score = load_as(scores, i * m + k, sums)
                    else:
                        score = load_as(chosen, place * width + k, sums)
                    term, at = weight * score, start + k
                    store(sums, at, load(sums, at) + term)
                    store(sums, at + width, load(sums, at + width) + term * score)
