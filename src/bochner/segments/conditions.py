"""The conditions that a segment can be made of, each with its prior probability.

A segment's p-value is divided by its prior, and the priors add up to at most 1. That weighted
Bonferroni bound holds over all segments, so it pays for any search among them, however greedy. A
`cost` is −log prior: the length of a description. Nothing here knows which sample a row is from.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import factorial, log
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from bochner._arrays import Codes, Floats, Mask
from bochner.data.columns import Column, Labels
from bochner.embeddings.grid import Grid

MOST_CONDITIONS = 3
FEWEST_ROWS = 12  # of both samples; no test on fewer could pay for the search
FINEST = 7  # a number is cut into up to 2⁷ bins
_LONGEST = 4  # bins in a range, beyond the eighths: a longer one is close to a coarser one
_OF_A_CATEGORY = 2.0  # times the prior of a numeric column; a convention


class Condition(NamedTuple):
    """An attribute's bins from `first` to before `stop`."""

    attribute: int
    first: int
    stop: int
    cost: float


Conjunction = tuple[Condition, ...]


def cost_of(conjunction: Conjunction) -> float:
    """Each length has the same prior, and conditions in another order give the same rows."""
    return sum(c.cost for c in conjunction) + log(MOST_CONDITIONS / factorial(len(conjunction)))


@dataclass(frozen=True, eq=False)
class Attribute:
    """A column in bins, of which the last holds its missing cells.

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
    def of(cls, name: str, column: Column, codes: NDArray[np.uint16] | None = None) -> Self:
        """A numeric column's `codes` may be known from `quantile_bins`."""
        if isinstance(column, Labels):
            counts = column.counts()
            common = np.argsort(-counts, kind="stable")[: min(np.sum(counts >= FEWEST_ROWS), 1000)]
            places = np.append(np.full(len(counts), len(common)), len(common) + 1)
            places[common] = np.arange(len(common))
            codes = places.astype(np.uint16)[column.codes]
            found = [(i, i + 1, 0, 1.0) for i in range(len(common))]
            missing = len(common) + 1
        else:
            codes = quantile_bins(column) if codes is None else codes
            missing = 2**FINEST + 2
            found = _dyadic_ranges(np.bincount(codes, minlength=missing)[:missing])
        if np.count_nonzero(codes == missing) >= FEWEST_ROWS:
            found.append((missing, missing + 1, 0, max([1.0, *(each[3] for each in found)])))
        table = np.reshape(found, (-1, 4))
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
    return np.append(np.arange(2**FINEST + 2).repeat(2), 2**FINEST + 2).astype(np.uint16)[cells]


def _dyadic_ranges(counts: Codes) -> list[tuple[int, int, int, float]]:
    """Return few ranges, of which one is close to any range (as in Walther, 2010), and weights.

    Each resolution has a weight for its one-sided ranges, and half as much for its others.
    """
    stops = np.flatnonzero(counts) + 1
    below, found = counts.cumsum()[stops - 1] / max(counts.sum(), 1), dict[Any, Any]()
    for r in range(1, FINEST + 1) if len(stops) > 1 else ():
        nearest = np.abs(below - np.arange(1, 2**r)[:, None] / 2**r).argmin(axis=1)
        cuts = [0, *(stops if len(stops) <= 2**r else np.union1d(stops[nearest], stops[-1:]))]
        n = len(cuts) - 1
        longest = n if r <= 3 else _LONGEST
        pairs = [(i, j) for i in range(n) for j in range(i + 1, min(i + longest, n) + 1)]
        if len(stops) <= 2**r <= 32:
            pairs += [pair for i in range(1, n) for pair in ((0, i), (i, n))]
        for n_ends in (1, 2):
            own = {(cuts[i], cuts[j]) for i, j in pairs if (i > 0) + (j < n) == n_ends}
            new = sorted(own.difference(found))
            weight = 0.5 ** (max(r - 3, 0) / 2) / n_ends / max(len(new), 1)
            found |= dict.fromkeys(new, (r, weight))
    return [(*pair, *rest) for pair, rest in found.items()]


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

    @cached_property
    def listed(self) -> list[Condition]:
        columns = self.attribute, *self.ranges.T, self.cost
        return [*map(Condition, *(each.tolist() for each in columns))]
