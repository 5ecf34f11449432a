"""How near a bag comes to each of some landmark rows: for labels that a few rows decide.

A feature is a high root of the kernel mean embedding at a landmark. That is a power mean of the
rows' kernel values, which is nearly their largest, however many other rows the bag has.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from bochner._arrays import Floats, spans
from bochner._compute.gram import squared_distances
from bochner.data.bags import Bags, bag_of_row, bag_totals, row_weights

_POWER = 8
_FARTHEST = 600  # in the exponent, short of underflow


@dataclass(frozen=True, eq=False)
class Nearness:
    """The `landmarks` are rows that were divided by the bandwidth in each column, `unit`."""

    landmarks: Floats
    unit: Floats

    def __call__(self, bags: Bags, n_jobs: int | None = 1) -> Floats:
        """Return shape (bags, landmarks)."""
        owner, weights = bag_of_row(bags), row_weights(bags)
        sums = np.zeros((len(bags), len(self.landmarks)))
        for rows, powers in self._powers(bags):
            own = owner[rows]
            members = csr_array((weights[rows], (own - own[0], np.arange(len(own)))))
            sums[own[0] : own[-1] + 1] += members @ powers
        return (sums / bag_totals(bags, np.ones((len(owner), 1)))) ** (1 / _POWER)

    def influence(self, bags: Bags, features: Floats, slopes: Floats) -> Floats:
        """As `BagEmbedding.influence`, given the bags' `features`."""
        owner, by_mean = bag_of_row(bags), slopes * features ** (1 - _POWER) / _POWER
        pull = [np.vecdot(powers, by_mean[owner[rows]]) for rows, powers in self._powers(bags)]
        return np.concatenate(pull) - np.vecdot(slopes, features)[owner] / _POWER

    def _powers(self, bags: Bags) -> Iterator[tuple[slice, Floats]]:
        for rows in spans(len(bags.values), 512):
            squares = squared_distances(bags.values[rows] / self.unit, self.landmarks)
            yield rows, np.exp(-np.minimum(_POWER / 2 * squares, _FARTHEST))
