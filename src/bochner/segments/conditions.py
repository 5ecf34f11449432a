"""The conditions that a segment can be made of, each with its prior probability.

A segment's p-value is divided by its prior, and the priors add up to at most 1. That weighted
Bonferroni bound holds over all segments, so it pays for any search among them, however greedy. A
`cost` is −log prior: the length of a description. Nothing here knows which sample a row is from.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from math import factorial, log
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Codes, Floats, Mask
from bochner.data.columns import Column, Labels, concatenate
from bochner.data.encoding import MAX_LEVELS
from bochner.data.table import Table
from bochner.data.vectors import WIDE
from bochner.embeddings.grid import Grid, pooled_cells

MOST_CONDITIONS = 3
FEWEST_ROWS = 12  # of both samples; no test on fewer could pay for the search
FINEST = 7  # a number is cut into up to 2⁷ bins
MISSING = 2**FINEST + 2  # the bin of its missing cells
_LONGEST = 4  # bins in a range, beyond the eighths: a longer one is close to a coarser one
# Conventions: the prior of each number of conditions, and a category's over a numeric column's.
_OF_A_LENGTH, _OF_A_CATEGORY = (0.1, 0.3, 0.3, 0.3), 2.0


class Condition(NamedTuple):
    """An attribute's bins from `first` to before `stop`."""

    attribute: int
    first: int
    stop: int
    cost: float


Conjunction = tuple[Condition, ...]


def cost_of(conjunction: Conjunction) -> float:
    """Conditions in any order give the same rows, so a conjunction has the priors of all orders."""
    length = len(conjunction)
    return sum(each.cost for each in conjunction) - log(_OF_A_LENGTH[length] * factorial(length))


@dataclass(frozen=True, eq=False)
class Attribute:
    """A column in bins: its common levels, or its quantiles.

    Attributes
    ----------
    read
        Gives the column. Few are ever asked for, so a long table is not copied.
    counts
        The rows in each bin that a condition may hold.
    """

    name: str
    read: Callable[[], Column]
    codes: NDArray[np.uint16]
    counts: Codes
    is_numeric: bool

    @classmethod
    def of(cls, name: str, column: Column) -> Self:
        if not isinstance(column, Labels):
            return cls.of_numbers([Table({name: column}, len(column))])[name]
        counts = np.append(column.counts(), np.count_nonzero(column.codes < 0))
        common = np.argsort(-counts, kind="stable")[: min(sum(counts >= FEWEST_ROWS), MAX_LEVELS)]
        places = np.full(len(counts), len(common), np.uint16)
        places[common] = np.arange(len(common))
        return cls(name, lambda: column, places.take(column.codes), counts[common], False)

    @classmethod
    def of_numbers(cls, tables: Sequence[Table]) -> dict[str, Self]:
        """Bin each column of some tables among its finest quantiles. Tied values share a bin."""
        names, found = tables[0].names, {}
        grids = [Grid.of_pooled(tables, name, 2**FINEST + 1) for name in names]
        cells = pooled_cells(tables, grids, often=len(names) >= WIDE) if names else ()
        for name, own in zip(names, cells, strict=True):
            codes = np.minimum(own.view(np.uint16) // 2, MISSING, out=own.view(np.uint16))
            read = cache(partial(concatenate, [table[name] for table in tables]))
            counts = np.bincount(codes, minlength=MISSING)[:MISSING]
            found[name] = cls(name, read, codes, counts, True)
        return found

    @cached_property
    def _conditions(self) -> Floats:
        if self.is_numeric:
            return _dyadic_ranges(tuple(self.counts.tolist()))
        return np.reshape([(i, i + 1, 0, 1.0) for i in range(len(self.counts))], (-1, 4))

    @property
    def ranges(self) -> Codes:
        """For each condition, its first bin and the one after its last."""
        return self._conditions[:, :2].astype(int)

    @property
    def resolution(self) -> Codes:
        """The r at which each is made of quantiles 2⁻ʳ apart. It is 0 for a level."""
        return self._conditions[:, 2].astype(int)

    @property
    def prior(self) -> Floats:
        """Each one's probability among the attribute's conditions."""
        return self._conditions[:, 3] / self._conditions[:, 3].sum()

    def explained_by(self, condition: Condition) -> float:
        """Return the squared correlation of a condition with the rows' ranks."""
        ranks, inside = self.counts.cumsum() - self.counts / 2, np.zeros(len(self.counts))
        inside[condition.first : condition.stop] = 1
        (own, both), (_, other) = np.cov(ranks, inside, fweights=self.counts)
        return float(both**2 / (own * other))

    def holds(self, condition: Condition, rows: Any = slice(None)) -> Mask:
        return self.codes[rows] - np.uint16(condition.first) < condition.stop - condition.first


@lru_cache(8)  # since columns without ties have the same counts
def _dyadic_ranges(counts: tuple[int, ...]) -> Floats:
    """Return few ranges, of which one is close to any range (as in Walther, 2010), and weights.

    Each resolution has a weight for its one-sided ranges, and half as much for its others.
    """
    stops, found = np.flatnonzero(counts) + 1, [np.empty((0, 4))]
    below, seen = (
        np.cumsum(counts)[stops - 1] / max(sum(counts), 1),
        np.eye(MISSING + 1, dtype=bool),
    )
    for r in range(1, FINEST + 1) if len(stops) > 1 else ():
        nearest = np.searchsorted((below[1:] + below[:-1]) / 2, np.arange(1, 2**r + 1) / 2**r)
        cuts = np.append(0, stops if len(stops) <= 2**r else np.unique(stops[nearest]))
        i, j, n_ends = _pairs(len(cuts) - 1, r <= 3, len(stops) <= 2**r <= 32)
        first, stop, n_ends = np.array([cuts[i], cuts[j], n_ends])[:, ~seen[cuts[i], cuts[j]]]
        weights = 0.5 ** (max(r - 3, 0) / 2) / n_ends / np.bincount(n_ends)[n_ends]
        found.append(np.column_stack([first, stop, np.full(len(first), r), weights]))
        seen[first, stop] = True
    return np.vstack(found)


@cache
def _pairs(n: int, long: bool, one_sided: bool) -> Codes:
    """Return the short ranges of n bins, any `long` or `one_sided` ones, and their inner ends."""
    i, j = np.triu_indices(n + 1, 1)
    n_ends = (i > 0) * 1 + (j < n)
    return np.array([i, j, n_ends])[
        :, (n_ends > 0) & (long | (j - i <= _LONGEST) | (one_sided & (n_ends == 1)))
    ]


@dataclass(frozen=True, eq=False)
class Conditions:
    """Those of all attributes up to a resolution, and the fewest bins that they are sums of.

    `bins` has each attribute's bin for each of its codes, and `spans` each condition's first
    bin and the one after its last.
    """

    attribute: Codes
    ranges: Codes
    resolution: Codes
    cost: Floats
    bins: NDArray[np.int32]
    spans: Codes

    @classmethod
    def of(cls, attributes: Sequence[Attribute], resolution: int) -> Self:
        weights = np.array([1.0 if each.is_numeric else _OF_A_CATEGORY for each in attributes])
        codes = np.arange(max(int(each.codes.max()) for each in attributes) + 2)
        parts, bins, n_bins = [], [], 0
        for j, each in enumerate(attributes):
            own = each.resolution <= resolution
            ranges, cost = each.ranges[own], -np.log(each.prior[own] * weights[j] / weights.sum())
            cuts = np.union1d(ranges, [0])
            bins.append(n_bins + np.searchsorted(cuts, codes, "right") - 1)
            spans = n_bins + np.searchsorted(cuts, ranges)
            parts.append((np.full(len(cost), j), ranges, each.resolution[own], cost, spans))
            n_bins = int(bins[-1][-1]) + 1
        attribute, ranges, resolutions, cost, spans = map(np.concatenate, zip(*parts, strict=True))
        return cls(attribute, ranges, resolutions, cost, np.array(bins, np.int32), spans)

    def __getitem__(self, i: int) -> Condition:
        first, stop = self.ranges[i].tolist()
        return Condition(int(self.attribute[i]), first, stop, float(self.cost[i]))
