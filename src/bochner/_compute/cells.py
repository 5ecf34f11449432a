"""Which of some cells each value falls in, and sums in those cells."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats
from bochner._compute.jit import compiled, inlined

_SLOTS = 16  # for each bound, so that few hold one
_AT_ONCE = 32


def find_cells(bounds: Floats, values: NDArray[Any], spread: float) -> NDArray[Any]:
    """As `np.searchsorted`, but many times as fast on values in no order. NaN and ±inf give −1.

    A guide table (Chen and Asau, 1974) says which bounds lie in each of many slots, and only those
    are searched. The slots are finest within `spread` of the middle bound.
    """
    cells, padded = np.empty(len(values), np.int32), np.full(2 * len(bounds), np.inf)
    padded[: len(bounds)] = bounds
    guide = np.zeros(2 + min(_SLOTS * len(bounds), 2 * len(values)), np.int32)
    center = float(bounds[len(bounds) // 2]) if len(bounds) else 0.0
    _search(cells, guide, padded, np.require(values, np.float64, ["C", "W"]), center, float(spread))
    return cells


@inlined
def _slot(value: float, center: float, spread: float, half: float) -> Any:
    """Squash the line into [0, 2·half]. Rounding cannot reverse the order of two values here."""
    place = half + np.copysign(
        half - half * (spread / (spread + abs(value - center))), value - center
    )
    return np.int32(place if place > 0 else 0.0)


@compiled
def _search(cells: Any, guide: Any, bounds: Any, values: Any, center: float, spread: float) -> None:
    """Many values take each step together, so none waits for a load or for a wrong guess."""
    half = (len(guide) - 2) / 2
    for k in range(len(bounds) // 2):
        guide[_slot(bounds[k], center, spread, half) + 1] += 1
    for k in range(1, len(guide)):
        guide[k] += guide[k - 1]
    for i in range(len(values)):
        cells[i] = _slot(values[i], center, spread, half)
    for start in range(0, len(values), _AT_ONCE):
        first, last = np.uintp(start), np.uintp(min(start + _AT_ONCE, len(values)))
        most, step = 0, 1
        for i in range(first, last):
            slot = cells[i]
            cells[i] = guide[np.uintp(slot)]
            most |= guide[np.uintp(slot + 1)] - cells[i]
        while step <= most:
            step <<= 1
        while step > 1:
            step >>= 1
            for i in range(first, last):
                cells[i] += step * (bounds[np.uintp(cells[i] + step - 1)] < values[i])
    for i in range(len(values)):
        cells[i] = cells[i] if abs(values[i]) < np.inf else -1


@inlined
def tie_tolerance(values: Any, size: float, spread: float) -> Any:
    """Return how far two values may differ and be one: as 0.1 does in single precision."""
    return np.minimum(2.0**-23 * abs(values), 1e-3 * spread) + 1e-15 * (size + abs(values))


@compiled
def add_moments(
    sums: Any, rounded: Any, cells: Any, values: Any, weights: Any, groups: Any, grid: Any
) -> None:
    """Add the weight, and two moments about the cell's origin, to `sums` (groups, cells, 3).

    `rounded` (groups, steps) gets the weight of each step's multiples. That allows for the
    precision of a value, unless it is so low that any would pass. `cells` is used up.
    """
    origins, steps, size, spread = grid
    for i in range(len(values)):
        if cells[i] >= 0:
            group, cell = np.uintp(groups[i] if len(groups) else 0), np.uintp(cells[i])
            above, weight = values[i] - origins[cell], weights[i] if len(weights) else 1.0
            sums[group, cell, 0] += weight
            sums[group, cell, 1] += weight * above
            sums[group, cell, 2] += weight * above * above
    unit, n_round = steps[0] / 2, 0
    for i in range(len(values)):
        off = abs(values[i] - unit * np.rint(values[i] / unit))
        cells[i] = off <= tie_tolerance(values[i], size, spread)
    for i in range(len(values)):  # continuous values end here, with no branch to guess
        is_round, cells[np.uintp(n_round)] = cells[i], i
        n_round += is_round
    for place in range(n_round):
        i = cells[place]
        value, weight = values[i], weights[i] if len(weights) else 1.0
        may_be_single, own = np.float32(value) == value, rounded[groups[i] if len(groups) else 0]
        for k in range(len(steps)):
            single = may_be_single & (abs(value) < 2**17 * steps[k])
            near = 2.0**-23 * abs(value) if single else 1e-15 * (size + abs(value))
            off = abs(value - steps[k] * np.rint(value / steps[k]))
            own[k] += weight if (off <= near) & (32 * near < steps[k]) else 0.0


@compiled
def add_kinds(
    sums: Any, random_groups: Any, weights: Any, kinds: Any, features: Any, extra: Any
) -> None:
    """Add weighted features to `sums` (columns, random groups, m). A cell has those of its kind.

    They are a row of `features`, and a 1 at the place that `extra` gives.
    """
    for j in range(len(kinds)):
        for i in range(len(random_groups)):
            kind, own = np.uintp(kinds[j, i]), sums[j, np.uintp(random_groups[i])]
            weight = weights[i] if len(weights) else 1.0
            for k in range(features.shape[1]):
                own[k] += weight * features[kind, k]
            own[np.uintp(extra[kind])] += weight
