"""Hashes of rows, mixed a column at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import plain_floats
from bochner._compute.jit import compiled, is_small

MIXERS = np.array([0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)  # those of SplitMix64


def mix(hashes: NDArray[np.uint64], values: NDArray[Any]) -> None:
    """Mix each value's bits as a double into its row's hash. All missing ones are alike."""
    if not is_small(2 * len(values)):
        return _mix(hashes, plain_floats(values))
    cells = np.add(values, 0.0, dtype=np.float64)  # −0 is 0
    np.copyto(cells, np.inf, where=~np.isfinite(cells))
    hashes += cells.view(np.uint64)
    hashes ^= hashes >> np.uint64(31)
    hashes *= MIXERS[0]


@compiled
def _mix(hashes: Any, values: Any) -> None:
    for i in range(len(values)):
        cell = np.float64(values[i] + 0.0 if abs(values[i]) < np.inf else np.inf)
        mixed = hashes[i] + cell.view(np.uint64)
        hashes[i] = (mixed ^ (mixed >> np.uint64(31))) * MIXERS[0]
