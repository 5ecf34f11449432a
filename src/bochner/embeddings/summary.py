"""Sums of features in random groups of rows: all that the linear-time tests need of a data set."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats

Arrays = Mapping[str, NDArray[Any]]


@dataclass(frozen=True, eq=False)
class Summary:
    """For each random group, its rows, their weight, and its weighted sum of each feature.

    `sums[name]` has shape (groups, blocks, features in a block). A block is what one statistic
    looks at: a bandwidth, a column or a pair of columns. `totals` are sums over all groups.

    A feature is summed over the rows that have its columns. `absent[name]` is the weight of the
    other rows, if there are any. `weights` holds Σw and Σw² for each group, unless every w is 1.
    """

    counts: NDArray[np.float64]
    sums: Arrays
    totals: Arrays = field(default_factory=dict)
    absent: Arrays = field(default_factory=dict)
    weights: Floats | None = None

    @property
    def n_rows(self) -> int:
        return int(self.counts.sum())

    @property
    def weight(self) -> Floats:
        return self.counts if self.weights is None else self.weights[:, 0]

    @property
    def squared_weight(self) -> Floats:
        return self.counts if self.weights is None else self.weights[:, 1]

    @property
    def effective_rows(self) -> float:
        """How many rows of equal weight would give means as precise (Kish)."""
        return float(self.weight.sum() ** 2 / (self.squared_weight.sum() or 1))

    def present(self, name: str, blocks: Any = slice(None)) -> Floats:
        """Return the weight behind `sums[name][:, blocks]`, in a shape that broadcasts to it."""
        weight = self.weight[:, None, None]
        if name not in self.absent:
            return weight
        left = weight - self.absent[name][:, blocks]
        return left * (left > 1e-9 * weight)

    def mean(self, name: str, blocks: Any = slice(None)) -> NDArray[Any]:
        """Return the means of features. One that no row has is 0."""
        if name not in self._means:
            total = self.sums[name].sum(axis=0, dtype=np.result_type(self.sums[name], float))
            self._means[name] = ratio(total, self.present(name).sum(axis=0))
        return self._means[name][blocks].copy()

    @cached_property
    def _means(self) -> dict[str, NDArray[Any]]:
        return {}

    def __add__(self, other: "Summary") -> "Summary":
        return replace(self, sums=_each(np.copy, self.sums)).absorb(other)

    def absorb(self, other: "Summary") -> "Summary":
        """Return the sum of both, which takes over this one's arrays of `sums`."""
        for name, sums in self.sums.items():
            sums += other.sums[name]
        absent = {name: self.absent.get(name, 0) + each for name, each in other.absent.items()}
        both = [np.c_[each.weight, each.squared_weight] for each in (self, other)]
        return Summary(
            self.counts + other.counts,
            self.sums,
            {name: total + other.totals[name] for name, total in self.totals.items()},
            {**self.absent, **absent},
            None if self.weights is None and other.weights is None else both[0] + both[1],
        )

    def emptied(self) -> "Summary":
        sums, totals = (_each(np.zeros_like, each) for each in (self.sums, self.totals))
        return Summary(np.zeros_like(self.counts), sums, totals)

    def only(self, used: NDArray[np.bool_]) -> "Summary":
        """Return the summary in some random groups only. The others' rows are spread over those."""
        if used.all():
            return self

        def gather(array: NDArray[Any]) -> NDArray[Any]:
            kept, others = array[used], array[~used & (self.counts > 0)]
            np.add.at(kept, np.arange(len(others)) % len(kept), others)
            return kept

        return self._regrouped(gather)

    def pooled(self, places: NDArray[np.intp]) -> "Summary":
        """Return the summary with each random group added to the one at its place."""
        return self._regrouped(lambda a: added_at(a, places.reshape(-1, *[1] * (a.ndim - 1))))

    def _regrouped(self, move: Callable[[NDArray[Any]], NDArray[Any]]) -> "Summary":
        sums, absent = (_each(move, each) for each in (self.sums, self.absent))
        weights = None if self.weights is None else move(self.weights)
        return Summary(move(self.counts), sums, self.totals, absent, weights)

    def scaled(self, factor: float) -> "Summary":
        """Return the summary that weights `factor` times as large would have given."""
        parts = (
            _each(lambda a: a * factor, each) for each in (self.sums, self.totals, self.absent)
        )
        sums, totals, absent = parts
        weights = np.c_[self.weight * factor, self.squared_weight * factor**2]
        return Summary(self.counts, sums, totals, absent, weights)


def added_at(array: NDArray[Any], places: NDArray[np.intp]) -> NDArray[Any]:
    """Add each entry to the random group at its place. The place −1 drops it."""
    moved = np.zeros((len(array) + 1, *array.shape[1:]), array.dtype)
    np.add.at(moved, (places, *np.indices(array.shape, sparse=True)[1:]), array)
    return moved[:-1]


def ratio(sums: NDArray[Any], weights: NDArray[Any]) -> NDArray[Any]:
    """Divide, with 0 where the weight is 0."""
    some = weights > np.float64(1e-300)  # the inverse of less would overflow
    return sums * np.divide(1, weights, out=np.zeros(np.shape(weights)), where=some, dtype=float)


def _each(change: Callable[[Any], Any], arrays: Arrays) -> Arrays:
    return {name: change(array) for name, array in arrays.items()}
