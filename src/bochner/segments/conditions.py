"""The conditions that a segment can be made of, each with its prior probability.

A segment's p-value is divided by its prior, and the priors add up to at most 1. That weighted
Bonferroni bound holds over all segments, so it pays for any search among them, however greedy. A
`cost` is −log prior: the length of a description. Nothing here knows which sample a row is from.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import factorial, log
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from bochner._arrays import Codes, Floats, Mask
from bochner.data.columns import Column, Labels
from bochner.data.encoding import MAX_LEVELS
from bochner.embeddings.grid import Grid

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
    ranges
        For each condition, its first bin and the one after its last.
    resolution
        The r at which it is made of quantiles 2⁻ʳ apart. It is 0 for a level.
    prior
        Its probability among the attribute's conditions.
    """

    name: str
    column: Column
    codes: NDArray[np.uint16]
    ranges: Codes
    resolution: Codes
    prior: Floats

    @classmethod
    def of(cls, name: str, column: Column) -> Self:
        if isinstance(column, Labels):
            counts = np.append(column.counts(), np.count_nonzero(column.codes < 0))
            common = np.argsort(-counts, kind="stable")[
                : min(sum(counts >= FEWEST_ROWS), MAX_LEVELS)
            ]
            places = np.full(len(counts), len(common), np.uint16)
            places[common] = np.arange(len(common))
            codes = places.take(column.codes)
            table = np.reshape([(i, i + 1, 0, 1.0) for i in range(len(common))], (-1, 4))
        else:
            codes = quantile_bins(column)
            table = _dyadic_ranges(np.bincount(codes, minlength=MISSING)[:MISSING])
        ranges, resolution = table[:, :2].astype(int), table[:, 2].astype(int)
        return cls(name, column, codes, ranges, resolution, table[:, 3] / table[:, 3].sum())

    @property
    def is_numeric(self) -> bool:
        return not isinstance(self.column, Labels)

    def holds(self, condition: Condition, rows: Any = slice(None)) -> Mask:
        return self.codes[rows] - np.uint16(condition.first) < condition.stop - condition.first


def quantile_bins(values: NDArray[Any]) -> NDArray[np.uint16]:
    """Return each value's bin among the finest quantiles. Values that tie share one."""
    cells = Grid.fit(values, 2**FINEST + 1).cells(values)
    return np.append(np.arange(MISSING).repeat(2), MISSING).astype(np.uint16).take(cells)


def _dyadic_ranges(counts: Codes) -> Floats:
    """Return few ranges, of which one is close to any range (as in Walther, 2010), and weights.

    Each resolution has a weight for its one-sided ranges, and half as much for its others.
    """
    stops, found = np.flatnonzero(counts) + 1, [np.empty((0, 4))]
    below, seen = counts.cumsum()[stops - 1] / max(counts.sum(), 1), np.eye(MISSING + 1, dtype=bool)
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

    `bins` has each attribute's bin for each of its codes, and `members` a row for each condition.
    """

    attribute: Codes
    ranges: Codes
    resolution: Codes
    cost: Floats
    bins: NDArray[np.int32]
    members: csr_array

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
        ends = np.append(0, np.cumsum(lengths := spans[:, 1] - spans[:, 0]))
        columns = np.arange(ends[-1]) + np.repeat(spans[:, 0] - ends[:-1], lengths)
        members = csr_array((np.ones(ends[-1], np.float32), columns, ends), (len(cost), n_bins))
        return cls(attribute, ranges, resolutions, cost, np.array(bins, np.int32), members)

    def __getitem__(self, i: int) -> Condition:
        first, stop = self.ranges[i].tolist()
        return Condition(int(self.attribute[i]), first, stop, float(self.cost[i]))
