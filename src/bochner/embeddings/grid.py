"""A column's values counted in cells that follow its own quantiles, and so need no scale."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats, spans
from bochner._compute.cells import FARTHEST, cell_moments, find_cells, tie_tolerance
from bochner._compute.threads import ordered_map
from bochner.data.table import Table, slice_pooled, spread_rows

_SAMPLE = 20_000
_ROWS_AT_ONCE = 2**16
_OCTAVES = 2.0 ** np.arange(-31, 33)
_STEPS = np.outer(10.0 ** np.arange(-4, 2), [1, 2, 2.5, 5]).ravel()
_DIVIDES = (_STEPS / _STEPS[:, None]).round(6) % 1 == 0


@dataclass(frozen=True, eq=False)
class Grid:
    """Cell 2i + 1 holds the values that equal `edges[i]`, and cell 2i those just below it.

    Every value that is common in the data is an edge. `size` and `spread` are the median magnitude
    and the interquartile range of the distinct values, which no repeated code can move.
    """

    edges: Floats
    size: float
    spread: float

    @classmethod
    def fit(cls, column: NDArray[Any], most: int, *, wide: bool = False, thin: int = 0) -> "Grid":
        """Take up to `most` quantiles. A `wide` grid also suits later values of any magnitude.

        With `thin`, values that occur once give only about that many edges.
        """
        values = column if (present := np.isfinite(column)).all() else column[present]
        values = np.sort(_bounded(values[spread_rows(len(values), _SAMPLE)]))
        values = values if len(values) else np.zeros(1)
        edges = _distinct(values)
        n = len(edges)
        size = float(np.partition(np.abs(edges), n // 2)[n // 2]) or 1.0
        spread = float(edges[3 * n // 4] - edges[n // 4])
        spread = spread if spread > 1e-14 * size else size
        if n > most:
            edges = _distinct(values[_even_places(len(values), most)])
        if 0 < 2 * thin <= len(edges):
            repeated = values[1:][values[1:] == values[:-1]]
            kept = np.isin(edges, repeated) if len(repeated) else np.zeros(len(edges), bool)
            kept[:: len(edges) // thin] = True
            edges = edges[kept]
        if wide:
            edges = np.union1d(edges, np.r_[-size * _OCTAVES, 0, size * _OCTAVES])
        near = tie_tolerance.py_func(edges, size, spread)
        return cls(edges[np.append(True, np.diff(edges) > near[1:] + near[:-1])], size, spread)

    @classmethod
    def of_pooled(cls, tables: Collection[Table], name: str, most: int, thin: int = 0) -> "Grid":
        """Fit to a column of several tables, and read no more of it than that needs."""
        n_rows, n_missing = sum(map(len, tables)), sum(each.n_missing[name] for each in tables)
        rows, parts = spread_rows(n_rows, _SAMPLE * n_rows // max(n_rows - n_missing, 1)), []
        for table in tables:
            own = rows.searchsorted(len(table))
            parts.append(np.asarray(table[name])[rows[:own] if own < len(table) else slice(None)])
            rows = rows[own:] - len(table)
        return cls.fit(np.concatenate(parts), most, thin=thin)

    def with_edges(self, more: Floats) -> "Grid":
        """Add those of some edges that are not there yet."""
        edges = self.edges
        for new in more:
            if np.abs(edges - new).min() > 4 * self.tie_tolerance(new):
                edges = np.union1d(edges, new)
        return replace(self, edges=edges)

    def perturbed(self, which: NDArray[np.bool_]) -> "Grid":
        """Move some edges up, by a thirtieth of a cell or so, so that they show no row's value."""
        widths = np.diff(self.edges, prepend=-np.inf, append=np.inf)
        room = np.nan_to_num(np.minimum(widths[:-1], widths[1:]), posinf=self.spread)
        moved = rounded_up(self.edges, np.maximum(room / 32, 4 * self.tie_tolerance(self.edges)))
        moved = np.minimum(moved, self.edges + room / 2)
        return replace(self, edges=np.where(which, moved, self.edges))

    def tie_tolerance(self, values: Floats) -> Floats:
        """Return how far two values may differ and be one: as 0.1 does in single precision."""
        return tie_tolerance.py_func(values, self.size, self.spread)

    @cached_property
    def bounds(self) -> Floats:
        """Where each cell ends and the next begins."""
        return (self.edges[:, None] + np.outer(self.tie_tolerance(self.edges), [-1, 1])).ravel()

    @property
    def n_cells(self) -> int:
        return 2 * len(self.edges) + 1

    @property
    def origins(self) -> Floats:
        """An edge at or beside each cell."""
        return np.append(self.edges[0], np.repeat(self.edges, 2))

    @cached_property
    def steps(self) -> Floats:
        """The steps to which values might be rounded. All are multiples of half the first."""
        return _STEPS * 10.0 ** np.floor(np.log10(self.spread))

    def cells(self, values: NDArray[Any], *, often: bool = False) -> NDArray[np.int32]:
        """Return each value's cell, or −1 if it is missing."""
        return find_cells(self.bounds, _bounded(values), self.spread, often=often)

    def count(self, column: NDArray[Any], weights: Floats | None) -> Floats:
        """Return sums that add up over parts of the data. `unpack` says what they are."""
        return self.count_by(column, weights, None, 1)[0]

    def count_by(
        self, column: NDArray[Any], weights: Floats | None, group: NDArray[np.intp] | None, n: int
    ) -> Floats:
        """Return the sums of `count` for each of n groups of rows."""
        grid = self.origins, self.steps, self.size, self.spread
        sums, rounded = cell_moments(column, weights, group, n, self.bounds, grid)
        # Single precision may be too coarse to show a step, but not a multiple of that step.
        rounded = (rounded[:, None, :] * _DIVIDES).max(axis=2, initial=0)
        return np.hstack([*np.moveaxis(sums, 2, 0), rounded])

    def at_edges(self, sums: Floats) -> Floats:
        """Return the weight of the values that equal each edge."""
        return sums[..., 1 : self.n_cells : 2]

    def even_moments(self, weights: Floats) -> Floats:
        """Return the two moments that `count` would give, were values spread evenly in each cell.

        The outermost cells are taken to be as wide as the `spread`.
        """
        widths = np.zeros(self.n_cells)
        widths[::2] = np.r_[-self.spread, np.diff(self.edges), self.spread]
        return np.concatenate([weights * widths / 2, weights * widths**2 / 3], axis=-1)

    def recounted(self, sums: Floats, other: "Grid") -> Floats:
        """Return the sums of `count` for a copy of this grid in which some edges were `perturbed`.

        The values at such an edge go to the cell below, with their share of those just above it.
        """
        if not (steps := other.edges - self.edges).any():
            return sums
        sums = sums.astype(np.float64)
        weight, first, second, _ = np.split(sums, self.n_cells * np.arange(1, 4), axis=-1)
        passed = weight[..., 2::2] * (steps / np.diff(self.edges, append=np.inf)).clip(0, 1)
        weight[..., 2::2] -= passed
        passed += weight[..., 1::2] * (steps > 0)
        above = self.edges - self.origins[:-1:2]
        for power, each in enumerate((weight, first, second)):
            each[..., :-1:2] += passed * above**power
            each[..., 1::2] *= steps <= 0
        shift = other.origins - self.origins
        second += shift * (weight * shift - 2 * first)
        first -= weight * shift
        return sums

    def unpack(self, sums: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Return each cell's weight, mean and sd, and the weight of each step's multiples."""
        weight, first, second, rounded = np.split(sums, self.n_cells * np.arange(1, 4))
        mean, square = (each / np.where(weight > 0, weight, 1) for each in (first, second))
        variance = (square * (1 - 1e-12) - mean**2).clip(0)
        return weight, self.origins + mean, np.sqrt(variance), rounded


def pooled_cells(
    tables: Sequence[Table], grids: Sequence[Grid], n_jobs: int | None = 1, *, often: bool = False
) -> NDArray[np.int16]:
    """Return each value's cell in its column's grid, or −1, as (columns, rows of all tables)."""
    cells = np.empty((len(grids), sum(map(len, tables))), np.int16)

    def work(rows: slice) -> None:
        part = slice_pooled(tables, rows.start, rows.stop)
        for own, grid, column in zip(cells, grids, part.columns.values(), strict=True):
            own[rows] = grid.cells(np.asarray(column), often=often)

    list(ordered_map(work, spans(cells.shape[1], _ROWS_AT_ONCE), n_jobs))
    return cells


def rounded_up(values: Any, step: Any) -> Floats:
    """Raise values by about `step`, onto a lattice that no decimal or binary number lies on."""
    unit = 2.0 ** np.floor(np.log2(step)) / 2**0.5
    return np.asarray((np.floor(values / unit) + 1.5) * unit)


def _bounded(values: NDArray[Any]) -> Floats:
    """Return doubles. Infinite ones stay so, since they count as missing."""
    wide = np.ascontiguousarray(values, np.float64)
    if values.itemsize > 4 and not max(wide.max(initial=0), -wide.min(initial=0)) <= FARTHEST:
        return np.where(np.isfinite(wide), wide.clip(-FARTHEST, FARTHEST), wide)
    return wide


def _distinct(ordered: Floats) -> Floats:
    return ordered[np.concatenate([[True], ordered[1:] > ordered[:-1]])]


@lru_cache(8)  # since each column of a table asks for the same
def _even_places(n: int, count: int) -> NDArray[np.intp]:
    return np.linspace(0, n - 1, count).astype(int)
