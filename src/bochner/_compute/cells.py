"""Which of some cells each value falls in, and sums in those cells."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._compute.jit import compiled

_AT_ONCE = 256


def find_cells(bounds: NDArray[np.float64], values: NDArray[np.float64]) -> NDArray[np.int32]:
    """As `np.searchsorted`, but several times as fast on values in no order. NaN gives 0."""
    padded = np.full(1 << len(bounds).bit_length(), np.inf)
    padded[: len(bounds)] = bounds
    cells = np.zeros(len(values), np.int32)
    _bisect(cells, padded, np.require(values, np.float64, ["C", "W"]))
    return cells


@compiled
def _bisect(cells: Any, bounds: Any, values: Any) -> None:
    """Many values take each step together, so none waits for a load or for a wrong guess."""
    for start in range(0, len(values), _AT_ONCE):
        step, stop = len(bounds) >> 1, min(start + _AT_ONCE, len(values))
        while step:
            for i in range(np.uintp(start), np.uintp(stop)):
                cells[i] += step * (bounds[np.uintp(cells[i] + step - 1)] < values[i])
            step >>= 1


@compiled
def add_moments(sums: Any, cells: Any, values: Any, origins: Any, weights: Any) -> None:
    """Add the weight, and the first two moments about the cell's origin, to `sums` (cells, 3)."""
    for i in range(len(values)):
        cell = np.uintp(cells[i])
        above, weight = values[i] - origins[cell], weights[i] if len(weights) else 1.0
        sums[cell, 0] += weight
        sums[cell, 1] += weight * above
        sums[cell, 2] += weight * above * above
