"""Moments, histograms and tails of columns, in one pass."""

from typing import Any

import numpy as np

from bochner._compute.jit import compiled

BINS = 256
REACH = 16.0
EDGES = np.linspace(-REACH, REACH, BINS + 1)
"""The histograms' bins. The first and the last also take all that lies beyond them."""
FAR = 3.0 ** np.arange(1, 7)
"""The distances from zero beyond which values are counted."""
_RUN = 128  # rows, which stay in the cache while each column is read


def column_sums(x: Any, offsets: Any, weights: Any) -> Any:
    """Return Σx and Σx² in each segment of rows, histograms, and counts beyond −FAR and FAR.

    Their shapes are (segments, d, 2), (d, BINS) and (segments, d, 2, len(FAR)). All are weighted,
    and pass over NaN.
    """
    n, d = len(offsets) - 1, x.shape[1]
    found = np.zeros((n, d, 2)), np.zeros((d, BINS)), np.zeros((n, d, 2, len(FAR)))
    _add_columns(*found, np.require(x, np.float64, ["C", "W"]), offsets, weights)
    return found


@compiled
def _add_columns(
    moments: Any, histograms: Any, tails: Any, x: Any, offsets: Any, weights: Any
) -> None:
    for segment in range(len(moments)):
        for start in range(offsets[segment], offsets[segment + 1], _RUN):
            stop = start + _RUN if start + _RUN < offsets[segment + 1] else offsets[segment + 1]
            for j in range(np.uintp(x.shape[1])):
                first = second = 0.0
                for i in range(np.uintp(start), np.uintp(stop)):
                    value, weight = x[i, j], weights[i]
                    if not abs(value) <= FAR[0]:
                        if np.isnan(value):
                            continue
                        for step in range(len(FAR)):
                            tails[segment, j, int(value > 0), step] += weight * (
                                abs(value) > FAR[step]
                            )
                    first += weight * value
                    second += weight * value * value
                    place = (value + REACH) * (BINS / (2 * REACH))
                    place = place if place < BINS - 1 else BINS - 1.0
                    histograms[j, np.uint32(np.int32(place if place > 0 else 0.0))] += weight
                moments[segment, j, 0] += first
                moments[segment, j, 1] += second
