"""Sums of features in buckets of rows: all that the linear-time tests need of a data set."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Summary:
    """For each bucket, its rows and its sum of each feature.

    `sums[name]` has shape (buckets, blocks, features in a block). A block is what one statistic
    looks at: a bandwidth, a column or a pair of columns. `totals` are sums over all buckets.
    """

    counts: NDArray[np.float64]
    sums: Mapping[str, NDArray[Any]]
    totals: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)

    @property
    def n_rows(self) -> int:
        return int(self.counts.sum())

    def mean(self, name: str) -> NDArray[Any]:
        return self.sums[name].sum(axis=0) / self.n_rows

    def __add__(self, other: "Summary") -> "Summary":
        return Summary(
            self.counts + other.counts,
            {name: sums + other.sums[name] for name, sums in self.sums.items()},
            {name: total + other.totals[name] for name, total in self.totals.items()},
        )

    def emptied(self) -> "Summary":
        return Summary(
            np.zeros_like(self.counts),
            {name: np.zeros_like(sums) for name, sums in self.sums.items()},
            {name: np.zeros_like(total) for name, total in self.totals.items()},
        )

    def occupied(self) -> "Summary":
        """Return the summary without its empty buckets."""
        used = self.counts > 0
        if used.all():
            return self
        sums = {name: sums[used] for name, sums in self.sums.items()}
        return replace(self, counts=self.counts[used], sums=sums)
