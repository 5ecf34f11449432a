"""A screen of more rows than can be held. Each cell, such as a well, keeps a few for all.

One pass draws them. A second moves their values, column by column and in their own order, onto the
quantiles of all the cell's rows. So a cell's mean of any function of one column is nearly that of
all its rows, and its plain mean exactly. How the columns go together is that of the rows drawn.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Any

import numpy as np

from bochner._arrays import Codes, Floats
from bochner._compute.engine import Engine
from bochner.data.columns import Column, Labels
from bochner.data.encoding import center_and_scale
from bochner.data.matching import stack_shared
from bochner.data.table import Table, with_columns
from bochner.design.census import Keys, UnitSample, keys_of
from bochner.design.design import positions_in
from bochner.design.passes import columns_like
from bochner.design.problem import Problem
from bochner.sketches.sketching import Source

HELD = 2**21  # values, unless that leaves a cell under the fewest rows; a bound on memory
_FEWEST, _MOST = 32, 256
_FARTHEST = 1e6  # in a column's scale, as the screen has it


@dataclass(frozen=True, eq=False)
class Thinned:
    """The `rows` with the least `lots` in each of the `cells`, which the columns `by` name."""

    by: Sequence[str]
    rows: Table
    keys: Keys
    lots: Floats
    cells: UnitSample

    @classmethod
    def of(cls, by: Sequence[str], batch: Table, name: str, rng: np.random.Generator) -> "Thinned":
        keys = keys_of(batch, by, name)
        return cls(
            by, batch, keys, rng.random(len(keys)), UnitSample.of(keys, np.ones(len(keys)))
        ).thinner()

    def __add__(self, other: "Thinned") -> "Thinned":
        rows = stack_shared({"the table": self.rows, "a later part of it": other.rows})
        keys, lots = np.append(self.keys, other.keys), np.append(self.lots, other.lots)
        return Thinned(self.by, rows, keys, lots, self.cells.with_those_of(other.cells)).thinner()

    def thinner(self) -> "Thinned":
        keys, lots, order = self.keys, self.lots, self.lots.argsort()
        most = np.clip(HELD // max(len(self.cells.keys) * len(self.rows.names), 1), _FEWEST, _MOST)
        keep = np.sort(order[positions_in(np.unique(keys, False, True)[1][order]) < most])
        return replace(self, rows=self.rows.take(keep).compact(), keys=keys[keep], lots=lots[keep])

    def standing_for_all(
        self, problem: Problem, whole: Table, source: Source, engine: Engine, label: str
    ) -> tuple[Problem, Floats]:
        """Move the numbers of a problem of these rows. Also return how many each stands for."""
        keys = keys_of(whole.take(problem.positions), self.by, source.name)
        keys, cell, n_kept = np.unique(keys, return_inverse=True, return_counts=True)
        (table,), z = problem.tables.values(), problem.covariates or Table({}, len(cell))
        both = with_columns(replace(table, details={**table.details, **z.details}), z.columns)
        model = both.select(n for n, c in both.columns.items() if _is_continuous(c))
        bins = {name: _Bins.of(np.asarray(model[name]), cell) for name in model.names}
        counted = source.fold(partial(_count, self.by, keys, model, bins), add, 0, engine, label)
        parts = np.split(counted, np.cumsum([len(each.edges) for each in bins.values()]), axis=1)
        moved = {
            n: each.quantiles(*own) for (n, each), own in zip(bins.items(), parts, strict=False)
        }
        table, z = (
            with_columns(t, {n: moved[n] for n in moved if n in t.names}) for t in (table, z)
        )
        problem = replace(
            problem, tables=dict.fromkeys(problem.tables, table), covariates=z if z.names else None
        )
        return problem, (self.cells.weights[np.searchsorted(self.cells.keys, keys)] / n_kept)[cell]


@dataclass(frozen=True, eq=False)
class _Bins:
    """A column's bins in each cell, which end at the values drawn there, and last at infinity.

    `edges` are complex, the cell and then the value, since NumPy sorts those in that order. `rows`
    has the row of each finite one.
    """

    center: float
    scale: float
    edges: Any
    rows: Codes
    n_rows: int

    @classmethod
    def of(cls, column: Floats, cell: Codes) -> "_Bins":
        (center, scale), rows = center_and_scale(column), np.flatnonzero(np.isfinite(column))
        bins = cls(center, scale or 1.0, None, rows, len(column))
        own = cell[rows] + 1j * bins.scaled(column[rows])
        ends = np.arange(cell.max() + 1) + 2j * _FARTHEST
        return replace(bins, edges=np.sort(np.append(own, ends)), rows=rows[own.argsort()])

    def scaled(self, values: Floats) -> Floats:
        return ((values.astype(np.float64) - self.center) / self.scale).clip(-_FARTHEST, _FARTHEST)

    def count(self, column: Floats, cell: Codes) -> Floats:
        values = self.scaled(column[present := np.isfinite(column)])
        place = np.searchsorted(self.edges, cell[present] + 1j * values)
        return np.array([np.bincount(place, each, len(self.edges)) for each in (None, values)])

    def quantiles(self, counts: Floats, sums: Floats) -> Floats:
        """Give each of a cell's k rows the mean of its own k-th part of all the cell's values."""
        cell = self.edges.real.astype(int)
        totals, drawn = np.bincount(cell, counts), cell[self.edges.imag <= _FARTHEST]
        step = totals[drawn] / np.bincount(drawn)[drawn]
        start = (totals.cumsum() - totals)[drawn] + step * positions_in(drawn)
        below, total = (np.append(0, each.cumsum()) for each in (counts, sums))
        means = (np.interp(start + step, below, total) - np.interp(start, below, total)) / step
        values = np.full(self.n_rows, np.nan)
        values[self.rows] = self.center + self.scale * means
        return values


def _is_continuous(column: Column) -> bool:
    """A mean of two neighbouring values would be a new value, in a column that has few."""
    return not isinstance(column, Labels) and len(np.unique(column)) > _FEWEST


def _count(
    by: Sequence[str], keys: Keys, model: Table, bins: Any, batch: Table, name: str, _: object
) -> Floats:
    cell = np.searchsorted(keys, own := keys_of(batch, by, name)).clip(max=len(keys) - 1)
    table, cell = columns_like(model, batch.take(keys[cell] == own), name), cell[keys[cell] == own]
    return np.hstack([np.zeros((2, 0)), *(bins[n].count(table[n], cell) for n in model.names)])
