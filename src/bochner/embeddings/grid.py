"""A column's values counted in cells that follow its own quantiles, and so need no scale."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._compute.cells import add_moments, find_cells
from bochner.data.table import spread_rows

Floats = NDArray[Any]

_SAMPLE = 20_000
_AT_ONCE = 2**15  # values, so that temporaries stay in the cache
_OCTAVES = 2.0 ** np.arange(-31, 33)
_STEPS = np.outer(10.0 ** np.arange(-4, 2), [1, 2, 2.5, 5]).ravel()
_FARTHEST = 1e100  # so that squares stay finite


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
    def fit(cls, column: NDArray[Any], most: int, *, wide: bool = False) -> "Grid":
        """Take up to `most` quantiles. A `wide` grid also suits later values of any magnitude."""
        values = column if (present := np.isfinite(column)).all() else column[present]
        values = np.sort(_bounded(values[spread_rows(len(values), _SAMPLE)]))
        values = values if len(values) else np.zeros(1)
        edges = _distinct(values)
        n = len(edges)
        size = float(np.sort(np.abs(edges))[n // 2]) or 1.0
        spread = float(edges[3 * n // 4] - edges[n // 4])
        spread = spread if spread > 1e-14 * size else size
        if n > most:
            edges = _distinct(values[np.linspace(0, len(values) - 1, most).astype(int)])
        if wide:
            edges = np.union1d(edges, np.r_[-size * _OCTAVES, 0, size * _OCTAVES])
        slack = cls(edges, size, spread).slack(edges)
        return cls(edges[np.append(True, np.diff(edges) > slack[1:] + slack[:-1])], size, spread)

    def slack(self, values: Floats) -> Floats:
        """Return how far two values may differ and be one: as 0.1 does in single precision."""
        single = np.minimum(2.0**-23 * np.abs(values), 1e-3 * self.spread)
        return single + 1e-15 * (self.size + np.abs(values))

    @cached_property
    def bounds(self) -> Floats:
        """Where each cell ends and the next begins."""
        return (self.edges[:, None] + np.outer(self.slack(self.edges), [-1, 1])).ravel()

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

    def cells(self, values: NDArray[Any]) -> NDArray[np.int32]:
        return find_cells(self.bounds, _bounded(values))

    def count(self, column: NDArray[Any], weights: Floats | None) -> Floats:
        """Return sums that add up over parts of the data. `unpack` says what they are."""
        return self.count_by(column, weights, None, 1)[0]

    def count_by(
        self, column: NDArray[Any], weights: Floats | None, group: NDArray[np.intp] | None, n: int
    ) -> Floats:
        """Return the sums of `count` for each of n groups of rows."""
        sums, rounded = np.zeros((n * self.n_cells, 3)), np.zeros((n, len(_STEPS)))
        origins = np.tile(self.origins, n)
        for start in range(0, len(column), _AT_ONCE):
            part = column[start : (stop := start + _AT_ONCE)]
            rows = slice(None) if (present := np.isfinite(part)).all() else present
            values, cells = (values := _bounded(part[rows])), find_cells(self.bounds, values)
            weight = np.empty(0) if weights is None else np.array(weights[start:stop][rows], float)
            if group is not None:
                cells += self.n_cells * group[start:stop][rows]
            add_moments(sums, cells, values, origins, weight)
            some = np.flatnonzero(self._may_be_rounded(values))
            own = None if weights is None else weight[some]
            rounded += self._count_multiples(values[some], own, cells[some] // self.n_cells, n)
        return np.hstack([*sums.T.reshape(3, n, self.n_cells), rounded])

    def _count_multiples(
        self, values: Floats, weights: Floats | None, group: NDArray[np.int32], n: int
    ) -> Floats:
        distinct = _distinct(np.sort(values))
        index = group.astype(np.intp) * len(distinct) + find_cells(distinct, values)
        counts = np.bincount(index, weights, n * len(distinct)).reshape(n, len(distinct))
        return counts.astype(float) @ self._is_multiple(distinct[:, None], self.steps)

    def unpack(self, sums: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Return each cell's weight, mean and sd, and the weight of each step's multiples."""
        weight, first, second, rounded = np.split(sums, self.n_cells * np.arange(1, 4))
        mean, square = (each / np.where(weight > 0, weight, 1) for each in (first, second))
        variance = (square * (1 - 1e-12) - mean**2).clip(0)
        return weight, self.origins + mean, np.sqrt(variance), rounded

    def _may_be_rounded(self, values: Floats) -> NDArray[np.bool_]:
        """Continuous values end here."""
        unit = self.steps[0] / 2
        return np.abs(values - unit * np.rint(values / unit)) <= self.slack(values)

    def _is_multiple(self, values: Floats, step: Any) -> NDArray[np.bool_]:
        """Allow for the precision of the values, unless it is so low that any would pass."""
        sizes = np.abs(values)
        single = (values.clip(-1e38, 1e38).astype(np.float32) == values) & (sizes < 2**17 * step)
        slack = np.where(single, 2.0**-23 * sizes, 1e-15 * (self.size + sizes))
        return (np.abs(values - step * np.rint(values / step)) <= slack) & (32 * slack < step)


def _bounded(values: NDArray[Any]) -> Floats:
    wide = values.astype(np.float64)
    return wide.clip(-_FARTHEST, _FARTHEST, out=wide) if values.itemsize > 4 else wide


def _distinct(ordered: Floats) -> Floats:
    return ordered[np.diff(ordered, prepend=-np.inf) > 0]
