"""Which of some cells each value falls in, and sums in those cells."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats, Indices, plain_floats
from bochner._compute.jit import compiled, inlined, is_small
from bochner._compute.simd import LANES, add_powers, aligned, lanes

_SLOTS = 16  # for each bound, so that few hold one
_RUN = 512  # values, which stay in the first-level cache
FARTHEST = 1e100  # so that squares stay finite


def find_cells(
    bounds: Floats, values: NDArray[Any], spread: float, *, often: bool = False
) -> NDArray[Any]:
    """As `np.searchsorted`, but many times as fast on values in no order. NaN and ±inf give −1.

    Few values are no small job for a caller that comes `often`.
    """
    cells, values = np.empty(len(values), np.int32), np.require(values, np.float64, ["C", "W"])
    if is_small(len(values)) and not often:
        cells[:] = np.where(np.isfinite(values), bounds.searchsorted(values), -1)
    else:
        _search(cells, values, _guide_to(bounds, spread, len(values)))
    return cells


def _guide_to(bounds: Floats, spread: float, n_values: int) -> tuple[Any, ...]:
    """Return a guide table (Chen and Asau, 1974), of the first bound in each of many slots.

    The slots are finest within `spread` of the middle bound.
    """
    guide = np.zeros(2 + min(_SLOTS * len(bounds), 2 * n_values), np.uint32)
    squash = (
        float(bounds[len(bounds) // 2]) if len(bounds) else 0.0,
        float(spread),
        (len(guide) - 2) / 2,
    )
    _fill_guide(guide, padded := np.append(bounds, [np.inf] * 3), squash)
    return guide, padded, squash


@inlined
def _slot(value: float, squash: Any) -> Any:
    """Squash the line into [0, 2·half]. Rounding cannot reverse the order of two values here."""
    center, spread, half = squash
    place = half + np.copysign(
        half - half * (spread / (spread + abs(value - center))), value - center
    )
    return np.int32(place if place > 0 else 0.0)


@compiled
def _fill_guide(guide: Any, bounds: Any, squash: Any) -> None:
    for k in range(len(bounds) - 3):
        guide[_slot(bounds[k], squash) + 1] += 1
    for k in range(1, len(guide)):
        guide[k] += guide[k - 1]


@inlined
def _cell(value: float, slot: Any, guide: Any, bounds: Any) -> Any:
    """Two bounds in a slot, such as those on both sides of an edge, take no branch to guess."""
    if not abs(value) < np.inf:
        return -1
    low = np.intp(guide[np.uint32(slot)])
    if not bounds[np.uintp(low + 2)] < value:
        return low + (bounds[np.uintp(low)] < value) + (bounds[np.uintp(low + 1)] < value)
    high = np.intp(guide[np.uint32(slot + 1)])
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if bounds[np.uintp(middle)] < value else (low, middle)
    return low


@compiled
def _search(cells: Any, values: Any, search: Any) -> None:
    guide, bounds, squash = search
    for i in range(len(values)):
        cells[i] = _slot(values[i], squash)
    for i in range(len(values)):
        cells[i] = _cell(values[i], cells[i], guide, bounds)


@inlined
def tie_tolerance(values: Any, size: float, spread: float) -> Any:
    """Return how far two values may differ and be one: as 0.1 does in single precision."""
    return np.minimum(2.0**-23 * abs(values), 1e-3 * spread) + 1e-15 * (size + abs(values))


def cell_moments(
    column: Floats,
    weights: Floats | None,
    groups: Indices | None,
    n: int,
    bounds: Floats,
    grid: Any,
) -> tuple[Floats, Floats]:
    """Return sums in each of n groups: (groups, cells, 3), and (groups, steps).

    The first has each cell's weight and two moments about its origin, and the second the weight of
    each step's multiples. `grid` has the origins, the steps, and the size and spread of the values.
    """
    grid = np.append(0.0, grid[0]), *grid[1:]  # missing values get a cell before the others
    sums, rounded = aligned((n, len(grid[0]), 4), float), np.zeros((n, len(grid[1])))
    weights = np.require(() if weights is None else weights, np.float64, ["C", "W"])
    groups = np.require(() if groups is None else groups, np.intp, ["C", "W"])
    rows = plain_floats(column), weights, groups
    if is_small(len(column)):
        _add_plainly(sums, rounded, rows, bounds, grid)
    else:
        room = *np.ones((2, _RUN)), *np.empty((4, _RUN), np.int32)
        _add_moments(sums, rounded, rows, _guide_to(bounds, grid[3], len(column)), grid, room)
    return sums[:, 1:, :3], rounded


def _add_plainly(sums: Any, rounded: Any, rows: Any, bounds: Floats, grid: Any) -> None:
    (column, weights, groups), (origins, steps, size, spread) = rows, grid
    x = column[there := np.isfinite(column)].astype(np.float64).clip(-FARTHEST, FARTHEST)
    w = weights[there] if len(weights) else np.ones(len(x))
    groups = groups[there] if len(groups) else np.zeros(len(x), np.intp)
    cells = 1 + bounds.searchsorted(x)
    places, above = groups * len(origins) + cells, x - origins[cells]
    for power in range(3):
        sums[..., power].flat = np.bincount(places, w * above**power, sums.size // 4)
    off = np.abs(x - steps[0] / 2 * np.rint(x * (2 / steps[0])))
    own = off <= tie_tolerance.py_func(x, size, spread)
    distinct, which = np.unique(x[own], return_inverse=True)
    with np.errstate(over="ignore"):
        counts = w[own, None] * _is_multiple.py_func(distinct[:, None], steps, size)[which]
    places = groups[own, None] * len(steps) + np.arange(len(steps))
    rounded.flat = np.bincount(places.ravel(), counts.ravel(), rounded.size)


@compiled
def _add_moments(sums: Any, rounded: Any, rows: Any, search: Any, grid: Any, room: Any) -> None:
    (column, weights, groups), (values, weight, slots, cells, odd, listed) = rows, room
    (guide, bounds, squash), (origins, steps, size, spread) = search, grid
    unit = steps[0] / 2
    for start in range(0, len(column), _RUN):
        first, n = np.uintp(start), np.uintp(min(_RUN, len(column) - start))
        for i in range(n):
            value = np.float64(column[first + i])
            if lanes(column) < LANES and FARTHEST < abs(value) < np.inf:
                value = np.copysign(FARTHEST, value)
            values[i], slots[i] = value, _slot(value, squash)
            off = abs(value - unit * np.rint(value * (1 / unit)))
            odd[i] = not off > tie_tolerance(value, size, spread)  # it is round, or missing
        n_listed = 0
        for i in range(n):  # most values end here, with no branch to guess
            low, high = guide[np.uint32(slots[i])], guide[np.uint32(slots[i]) + np.uintp(1)]
            cells[i], listed[np.uintp(n_listed)] = low + 1, i
            n_listed += (low != high) | odd[i]
        for i in range(n if len(weights) else np.uintp(0)):
            weight[i] = weights[first + i]
        for i in listed[:n_listed]:
            cells[i] = _cell(values[i], slots[i], guide, bounds) + 1
            if odd[i]:
                counts = rounded[groups[start + i] if len(groups) else 0]
                value, own = values[i], weight[i]
                for k in range(len(steps)):
                    counts[k] += own if _is_multiple(value, steps[k], size) else 0.0
        for i in range(n):
            values[i] -= origins[np.uint32(cells[i])]
        for i in range(n if len(groups) else np.uintp(0)):
            cells[i] += groups[first + i] * len(origins)
        for i in range(n):
            add_powers(sums, 4 * cells[i], weight[i], values[i])


@inlined
def _is_multiple(value: Any, step: Any, size: float) -> Any:
    """Allow for the precision of a value, unless it is so low that any would pass."""
    single = (np.float32(value) == value) & (abs(value) < 2**17 * step)
    near = single * 2.0**-23 * abs(value) + (1 - single) * 1e-15 * (size + abs(value))
    return (abs(value - step * np.rint(value / step)) <= near) & (32 * near < step)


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
