"""How near a bag comes to each of some landmarks, as in MILES (Chen, Bi and Wang, TPAMI 2006).

A feature is a high root of the kernel mean embedding at a landmark. That is a power mean of the
rows' kernel values, which is nearly their largest.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from bochner._arrays import Floats
from bochner._compute.gram import squared_distances
from bochner.embeddings.pooling import Pooling

_POWER = 8


@dataclass(frozen=True, eq=False)
class Nearness(Pooling):
    """The `landmarks` were divided by the bandwidth in each column, `unit`."""

    landmarks: Floats
    unit: Floats
    arcsinh: bool = False

    @property
    def width(self) -> int:
        return len(self.landmarks)

    def scores(self, rows: Floats, power: float = _POWER) -> Floats:
        """Return the logs of a `power` of the Gaussian kernel."""
        rows = np.arcsinh(rows) if self.arcsinh else rows
        squares = squared_distances(rows / self.unit, self.landmarks)
        return np.multiply(squares, -power / 2, out=squares)

    def link(self, means: Floats) -> tuple[Floats, Floats]:
        return (roots := means ** (1 / _POWER)), roots / _POWER


def centres(rows: Floats, size: int, count: int, rng: np.random.Generator) -> Floats:
    """Return up to `count` means of `size` neighbouring rows each (microaggregation).

    The groups are drawn far from each other, as in k-means++, so that rare kinds of row get some.
    They share no row, for the difference of two means could give it away. Rows must be distinct.
    """
    found, apart = [], np.full(len(rows), 1e100)
    for draw in rng.random(min(count, len(rows) // size)):
        ladder = apart.cumsum()
        first = ladder.searchsorted(draw * ladder[-1], side="right")
        squares = cdist(rows[[first]], rows, "sqeuclidean")[0]
        group = np.argpartition(np.where(apart > 0, squares, np.inf), size - 1)[:size]
        found.append(rows[group].mean(axis=0))
        apart = np.minimum(apart, squares)
        apart[group] = 0
    return np.reshape(found, (-1, rows.shape[1]))
