"""Features for labels that a few rows decide: soft maxima of the rows' scores.

Each is a function of a bag's mean of exp(score). The log of that mean is near the largest score,
however many other rows the bag has, and yet it respects weights and has an influence function.

Rows are scored on the arcsinh scale, which is linear within a column's spread and logarithmic
beyond. Otherwise the long tails of a few columns would decide every maximum and every distance.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from bochner._arrays import Floats, spans
from bochner.data.bags import Bags, bag_of_row, row_shares

_LARGEST = 600  # in the exponent, short of overflow and underflow


class Pooling(ABC):
    """Turns numeric bags into features, one for each score of a row."""

    @property
    @abstractmethod
    def width(self) -> int: ...

    @abstractmethod
    def scores(self, rows: Floats) -> Floats:
        """Return shape (rows, width)."""

    @abstractmethod
    def link(self, means: Floats) -> tuple[Floats, Floats | float]:
        """Return features, given bags' means of exp(score), and their slopes in the log mean."""

    def __call__(self, bags: Bags, n_jobs: int | None = 1) -> Floats:
        """Return shape (bags, width)."""
        return self.link(self._means(bags))[0]

    def influence(self, bags: Bags, slopes: Floats) -> Floats:
        """As `BagEmbedding.influence`."""
        owner, means = bag_of_row(bags), self._means(bags)
        by_log = slopes * self.link(means)[1]
        pull = [np.vecdot(e / means[owner[r]] - 1, by_log[owner[r]]) for r, e in self._exps(bags)]
        return np.concatenate(pull)

    def _means(self, bags: Bags) -> Floats:
        owner, shares = bag_of_row(bags), row_shares(bags)
        means = np.zeros((len(bags), self.width))
        for rows, exps in self._exps(bags):
            first, stop = owner[rows.start], owner[rows.stop - 1] + 1
            starts = (bags.offsets[first : stop + 1] - rows.start).clip(0, len(exps))
            means[first:stop] += csr_array((shares[rows], np.arange(len(exps)), starts)) @ exps
        return means

    def _exps(self, bags: Bags) -> Iterator[tuple[slice, Floats]]:
        for rows in spans(len(bags.values), 512):
            scores = self.scores(bags.values[rows])
            yield rows, np.exp(scores.clip(-_LARGEST, _LARGEST, out=scores), out=scores)


@dataclass(frozen=True, eq=False)
class Extremes(Pooling):
    """How far a bag's rows go along each of the `directions`.

    Along the columns themselves, these are the features of the minimax kernel (Gärtner et al.,
    "Multi-instance kernels", ICML 2002). Other directions outline the bag's convex hull.
    """

    directions: Floats

    @property
    def width(self) -> int:
        return len(self.directions)

    def scores(self, rows: Floats) -> Floats:
        return np.arcsinh(rows) @ self.directions.T

    def link(self, means: Floats) -> tuple[Floats, float]:
        return np.log(means), 1.0
