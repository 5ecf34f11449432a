"""Cells of like rows: the strata, or ranges and levels of the covariates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, combinations, islice, pairwise
from typing import Any, Self

import numpy as np

from bochner._arrays import Codes, Floats, Mask
from bochner.data.columns import Column, Labels, is_missing, quantiles
from bochner.data.table import Table
from bochner.results.finding import Segment
from bochner.results.units import to_precision

_ROWS_IN_A_BIN = 40  # of both samples. These are conventions, and bounds on time.
_MOST_BINS = 16
_MOST_CROSSINGS = 28  # the pairs of eight covariates
_MOST_IN_TRIPLES = 4
_MOST_CROSSED_CELLS = 64


@dataclass(frozen=True, eq=False)
class Partition:
    """What the rows of each of some `cells` have in common.

    A segment is a run of cells. Each cell is one, and so is each range of those that are `ordered`.
    """

    cells: Sequence[Segment]
    ordered: int = 0

    @classmethod
    def by(cls, z: Table, n_bins: int) -> tuple[Self, Codes]:
        """Cross some columns, with numbers cut at their quantiles. Return each row's cell too."""
        cuts, key = [_cut(column, n_bins) for column in z.columns.values()], np.zeros(len(z), int)
        for codes, conditions in cuts:
            key = key * len(conditions) + codes
        _, first, cell = np.unique(key, return_index=True, return_inverse=True)
        cells = [[conditions[codes[row]] for codes, conditions in cuts] for row in first]
        ordered = sum(isinstance(each[0], tuple) for each in cells) if len(cuts) == 1 else 0
        return cls([dict(zip(z.names, each, strict=True)) for each in cells], ordered), cell

    def cell_of(self, rows: Table) -> Codes:
        """Return the cell of each of some other rows, or −1 if it is in none."""
        (conditions, own), keys = self._numbered, np.zeros(len(rows), int)
        for name, places in conditions.items():
            keys = keys * (len(places) + 1) + _meets(rows[name], places)
        cell = (order := own.argsort())[np.searchsorted(own[order], keys).clip(max=len(own) - 1)]
        return np.where(own[cell] == keys, cell, -1)

    @cached_property
    def _numbered(self) -> tuple[dict[str, dict[Any, int]], Codes]:
        """Each column's conditions with their places, and each cell as a number in those digits."""
        conditions, keys = dict[str, dict[Any, int]](), np.zeros(len(self.cells), int)
        for name in self.cells[0]:
            places = conditions[name] = {}
            digits = [places.setdefault(cell[name], len(places)) for cell in self.cells]
            keys = keys * (len(places) + 1) + digits
        return conditions, keys

    @cached_property
    def runs(self) -> Codes:
        """The first cell of each segment, and the one after its last."""
        longer = [(i, j) for i, j in combinations(range(self.ordered + 1), 2) if j > i + 1]
        alone = [(i, i + 1) for i in range(len(self.cells))]
        return np.array(alone + [run for run in longer if run != (0, len(self.cells))])

    def add_up(self, by_cell: Floats) -> Floats:
        """Turn sums over the cells, along the first axis, into sums over the segments."""
        if not self.ordered:
            return by_cell
        return np.tensordot(self.members(slice(None)).astype(by_cell.dtype), by_cell, 1)

    def members(self, segments: int | slice) -> Mask:
        """Say which cells are in a segment, or in each of several."""
        runs, cells = self.runs[segments], np.arange(len(self.cells))
        return (runs[..., :1] <= cells) & (cells < runs[..., 1:])

    def segment(self, segment: int) -> Segment:
        first, last = (self.cells[i] for i in self.runs[segment] - [0, 1])
        return {k: v if v == last[k] else (v[0], last[k][1]) for k, v in first.items()}

    def cells_of(self, segment: Segment) -> Mask | None:
        """Say which cells make a segment, if it is one of these."""
        found = (i for i in range(len(self.runs)) if self.segment(i) == segment)
        return next(map(self.members, found), None)


def partitions_by(z: Table, most: int = 3) -> Iterator[tuple[Partition, Codes]]:
    """Yield the cells of each covariate, and then those of up to `most`, with numbers halved."""
    n_bins = 2 ** int(np.log2(np.clip(len(z) // _ROWS_IN_A_BIN, 2, _MOST_BINS)))
    alone = {name: Partition.by(z.select([name]), n_bins) for name in z.names}
    varying = [name for name, (partition, _) in alone.items() if len(partition.cells) > 1]
    yield from map(alone.__getitem__, varying)
    n_cells = min(_MOST_CROSSED_CELLS, 2 * len(z) // _ROWS_IN_A_BIN)
    triples = combinations(varying, 3) if most > 2 and len(varying) <= _MOST_IN_TRIPLES else ()
    for names in islice(chain(combinations(varying, 2), triples), _MOST_CROSSINGS):
        if len((crossed := Partition.by(z.select(names), 2))[0].cells) <= n_cells:
            yield crossed


def _meets(column: Column, places: dict[Any, int]) -> Codes:
    """Return the place of the condition that each cell meets, or else the one after the last."""
    other, blank = len(places), places.get(None, len(places))
    if isinstance(column, Labels):
        return np.array([*(places.get(v, other) for v in column.levels), blank])[column.codes]
    ends = np.unique([-np.inf, np.inf, *(end for held in places if held for end in held)])
    of_range = np.array([*(places.get(held, other) for held in pairwise(ends.tolist())), blank])
    return of_range[np.where(is_missing(column), 0, np.searchsorted(ends, column)) - 1]


def _cut(column: Column, n_bins: int) -> tuple[Codes, list[Any]]:
    """Return each row's place among some conditions: levels or ranges, and last None if missing."""
    if isinstance(column, Labels):
        return column.codes % (len(column.levels) + 1), [*column.levels, None]
    missing = is_missing(column)
    values = column[~missing].astype(np.float64)
    edges = quantiles(values, [i / n_bins for i in range(1, n_bins)]) if len(values) else values
    if len(values) and np.ptp(values):
        # Round edges are the ones that get printed. One at the top goes below the rows there.
        edges = to_precision(edges, np.ptp(quantiles(values, [0.1, 0.9])) or np.ptp(values), 3)
        edges = np.minimum(edges, values[values < values.max()].max())
    edges = edges[np.unique(np.searchsorted(np.sort(values), edges, "right"), True)[1]]
    ends = [-np.inf, *edges.tolist(), np.inf]
    codes = np.where(missing, len(edges) + 1, np.searchsorted(edges, column.astype(np.float64)))
    return codes, [*pairwise(ends), None]
