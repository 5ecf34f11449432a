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


@compiled
def column_sums(x: Any, offsets: Any, weights: Any) -> Any:
    """Return Σx and Σx² in each segment of rows, histograms, and counts beyond −FAR and FAR.

    Their shapes are (segments, d, 2), (d, BINS) and (segments, d, 2, len(FAR)). All are weighted,
    and pass over NaN.
    """
    moments = np.zeros((len(offsets) - 1, x.shape[1], 2))
    histograms = np.zeros((x.shape[1], BINS))
    tails = np.zeros((len(moments), x.shape[1], 2, len(FAR)))
    for segment in range(len(moments)):
        for i in range(offsets[segment], offsets[segment + 1]):
            for j in range(x.shape[1]):
                value, weight = x[i, j], weights[i]
                if np.isnan(value):
                    continue
                moments[segment, j, 0] += weight * value
                moments[segment, j, 1] += weight * value * value
                position = (value + REACH) * (BINS / (2 * REACH))
                histograms[j, int(min(position, BINS - 1)) if position > 0 else 0] += weight
                step = 0
                while step < len(FAR) and abs(value) > FAR[step]:
                    tails[segment, j, int(value > 0), step] += weight
                    step += 1
    return moments, histograms, tails
