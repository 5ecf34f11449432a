"""The variance of heavy rows that a weighted sample may have missed.

Where rows are seldom taken they weigh much, so a few of them carry most of a mean's variance. A
sample that has too few of them is both far off and, by its own rows, precise. Under the null, the
other sample shows what it lacks. If C and C′ are the population's second moments as the sample and
the rest estimate them, and w(x) is the weight of a row at x, the variance of the sample's sum is
short by ∫ w f fᵀ d(P′ − P). Nothing says what w is where the sample has no rows, so we take the
largest weight, as Fay and Feuer's interval of a weighted rate does. That gives w · (C′ − C), in the
directions in which this is positive.

The samples may also differ in C, by noise or by a real change. So no direction gets more than a
few missed rows could explain, which is a vanishing part of the variance as the rows grow.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from bochner._arrays import Codes, Floats, add_by, narrow
from bochner.embeddings.summary import Summary, ratio

FEATURES_OF_HEAVY_ROWS = 64  # that stand for all of a kernel's; the time goes as the cube
MISSED_ROWS = 4.5  # c = z²/2, as in the score interval of a share, at a combined test's z = 3


def upper_end(values: Floats) -> float:
    """Return an upper confidence limit, at the level 2/3, for the largest possible value.

    For a density that is flat near its end, the largest seen falls short by more than k times its
    gap to the next with chance 1 / (1 + k).

    >>> upper_end(np.array([1.0, 4.0, 6.0])), upper_end(np.array([1.0, 6.0, 6.0]))
    (10.0, 6.0)
    """
    top = np.sort(values)[-2:]
    return float(top[-1] + 2 * (top[-1] - top[0]))


class UnitWeights(NamedTuple):
    """How each random group's weight is spread over its units, whatever the weights' scale.

    It has a `number` of units, which are worth `effective` ones of equal weight (Kish). None has
    more than the share `heaviest` of the group's weight.
    """

    number: Floats
    effective: Floats
    heaviest: Floats

    @classmethod
    def of_rows(cls, weight: Floats, unit: Codes, group: Codes, cell: Codes) -> Self:
        """Take each row's weight and unit, and each unit's random group and cell.

        A unit is heavy by the mean weight of its rows, and not by their number.
        """
        totals, rows = np.bincount(unit, weight), np.bincount(unit)
        usual_rows = (np.bincount(cell, rows) / np.bincount(cell))[cell]
        sums, heaviest = np.bincount(group, totals), np.zeros(group.max() + 1)
        np.maximum.at(heaviest, group, totals / rows * usual_rows)
        effective = sums**2 / np.bincount(group, totals**2)
        return cls(np.bincount(group).astype(float), effective, heaviest / sums)

    @classmethod
    def of_sketch(cls, sums: Summary, max_weight: float) -> Self:
        """No row is more than √(n − 1) sds above the mean of its group (Samuelson's inequality)."""
        n, effective = sums.counts, sums.weight**2 / sums.squared_weight
        heaviest = (1 + np.sqrt((n - 1) * (n / effective - 1).clip(0))) / n
        return cls(n, effective, np.minimum(heaviest, max_weight / sums.weight))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class HeavyRows:
    """What the samples may have missed, given each random group's weight, sample and stratum.

    It is false if no sample's weights differ within a stratum.

    Attributes
    ----------
    excess
        For each sample that has heavy rows, how far the heaviest may be above the mean weight.
    """

    def __init__(self, units: UnitWeights, weight: Floats, sample: Codes, stratum: Codes) -> None:
        self.units, self.weight, self.sample = units, weight, sample
        totals = np.zeros((sample.max() + 1, stratum.max() + 1))
        np.add.at(totals, (sample, stratum), weight)
        self.shares = ratio(totals, totals.sum(axis=0))[:, stratum]
        self.others = 1 - self.shares[sample, np.arange(len(sample))]
        cell = np.unique(sample * len(sample) + stratum, return_inverse=True)[1]
        # Influence values over these have products that add up to the weight × second moments.
        # Light units lie to one side, and a sum of several would pass for a heavy one that is not
        # there. So such a sum counts with at least its cell's ratio Σw² / Σw.
        own = weight / units.effective
        least = (np.bincount(cell, weight * own) / np.bincount(cell, weight))[cell]
        self._divisors = narrow(self.others * np.maximum(own, least * (units.number > 1)) ** 0.5)
        usual = (np.bincount(cell, weight) / np.bincount(cell, units.number))[cell]
        above = units.heaviest * weight - usual
        above *= above > 1e-6 * usual
        self.excess = {j: upper_end(above[sample == j]) for j in np.unique(sample[above > 0])}

    def __bool__(self) -> bool:
        return bool(self.excess)

    def roots(self, influence: Floats) -> Floats:
        """Return a square root of each sample's missed covariance: (samples, blocks, m, m)."""
        _, n_blocks, m = influence.shape
        roots = np.zeros((len(self.shares), n_blocks, m, m), np.float32)
        moments = (influence / self._divisors[:, None, None]).transpose(1, 0, 2)
        for j, excess in self.excess.items():
            own, factors = self.sample == j, self._factors(j)
            shortfall, directions = np.linalg.eigh((moments * factors[:, None]).mT @ moments)
            distance = self._squared_distance(moments[:, ~own] @ directions, ~own)
            most = MISSED_ROWS * (excess * self.others[own].max()) ** 2 * distance
            scales = narrow(shortfall.clip(0, most) ** 0.5)[:, None, :]
            roots[j] = (directions * scales) @ directions.mT  # whatever the eigenvectors' signs
        return roots

    def variances(self, influence: Floats) -> Floats:
        """Return what both samples may have missed of each column's variance, on its own."""
        return np.sum(self.roots(narrow(influence)[..., None]) ** 2, axis=(0, 2, 3), dtype=float)

    def in_cells(self, influence: Floats, group: Codes, cell: Codes) -> Floats:
        """Return the missed variances in each `cell`, of influence values of parts of groups."""
        squares = (influence / self._divisors[group, None, None]) ** 2
        factors = (self._factors(j)[group, None, None] for j in self.excess)
        return np.sum([add_by(each * squares, cell).clip(0) for each in factors], axis=0)

    def _factors(self, j: int) -> Floats:
        """Return what turns the groups' second moments into the covariance that sample j missed."""
        own, share, excess = self.sample == j, self.shares[j], self.excess[j]
        # The null pools both sides' estimates of the second moments, by their precision.
        top = excess + self.weight[own].sum() / self.units.number[own].sum()
        rest = np.sum((self.weight**2 / self.units.effective)[~own]) / self.weight[~own].sum() ** 2
        pooling = top / (top + rest * self.weight[own].sum())
        signs = np.where(own, -1, ratio(share, 1 - share))
        return narrow(pooling * excess * (1 - share) ** 2 * signs)

    def _squared_distance(self, moments: Floats, groups: np.ndarray) -> Floats:
        """Return E f⁴ / E f², which is how far out the units lie that make up a variance.

        A sum of n units has the fourth moment n·E f⁴ + 3n(n − 1)(E f²)².
        """
        weight, n = self.weight[groups], self.units.effective[groups]
        squares = moments.astype(np.float64) ** 2
        total = squares.sum(axis=1)
        variance, blur = total / weight.sum(), 3 * (np.average(n, weights=weight) - 1)
        return np.maximum(ratio((n / weight) @ squares**2, total) - blur * variance, variance)
