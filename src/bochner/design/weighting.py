"""What strata and sampling weights do to a row's term in a covariance."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bochner._arrays import Codes, Floats
from bochner._random import fixed_generator, random_signs
from bochner.design.design import Design, renumber, without_ratio_bias
from bochner.inference.heavy_rows import upper_end
from bochner.inference.parametric import normal_draws
from bochner.inference.random_groups import FEWEST

_RANDOM_GROUPS = 256  # each holds a matrix of x's features by y's, so this bounds the memory


@dataclass(frozen=True, eq=False)
class Weighting:
    """The strata and weights of a design. Where it has none: one stratum, and weights of 1."""

    design: Design

    @cached_property
    def stratum(self) -> Codes:
        return self.design.sample if self.design.stratum is None else self.design.stratum

    @cached_property
    def is_selective(self) -> bool:
        """Whether weights differ within a stratum, so that its rows are not exchangeable."""
        if (weight := self.design.weight) is None:
            return False
        one = np.zeros(self.stratum.max() + 1)
        one[self.stratum] = weight
        return bool(np.abs(weight / one[self.stratum] - 1).max() > 1e-12)

    @cached_property
    def weight(self) -> Floats:
        """Each row's weight in the pooled covariance.

        A stratum's weighted covariance is Σ wᵢwⱼ(φᵢ − φⱼ)(ψᵢ − ψⱼ) / 2Σw, a ratio like the contrast
        of two samples, and its bias is kept from adding up in the same way.
        """
        if (weight := self.design.weight) is None:
            return np.ones(len(self.stratum))
        if not self.is_selective:
            return weight
        return without_ratio_bias(weight, self.stratum, self.stratum)

    @cached_property
    def share(self) -> Floats:
        """Each row's share of its stratum's weight."""
        return self.weight / np.bincount(self.stratum, self.weight)[self.stratum]

    @cached_property
    def averaging(self) -> Any:
        """The sparse matrix that takes values of the rows to the weighted means of the strata."""
        from scipy.sparse import csc_array

        return csc_array((self.share, self.stratum, np.arange(len(self.stratum) + 1)))

    def center(self, values: Floats) -> Floats:
        return values - (self.averaging @ values)[self.stratum]

    @cached_property
    def bootstrap_cluster(self) -> Codes:
        """Numbers the sets of rows that share a sign: the units, or small strata whole.

        Centring ties the terms of a stratum together, so it is flipped whole if that leaves signs
        enough.
        """
        sizes = np.bincount(self.stratum)
        small = (FEWEST * sizes <= sizes.sum())[self.stratum] & self.design.is_nested
        return renumber(np.where(small, self.stratum, len(sizes) + self.design.unit))

    @cached_property
    def when_flipped(self) -> Floats:
        """Each row's weight, enlarged by as much as centring shrank its unit's term.

        A unit with the share h of a stratum keeps 1 − 2h + Σh² of its variance. Dividing by that
        gives the flipped statistic the mean of the observed one, even if no two units are alike.
        A unit that is a whole stratum loses nothing, for its rows are compared with each other.
        """
        keys = (
            self.bootstrap_cluster.astype(np.int64) * (int(self.stratum.max()) + 1) + self.stratum
        )
        cell = np.unique(keys, return_inverse=True)[1]
        h = np.bincount(cell, self.share)[cell]
        kept = 1 - 2 * h + np.bincount(self.stratum, h * self.share)[self.stratum]
        return self.weight / np.sqrt(np.where(kept > 1e-12, kept, 1))

    def when_permuted(self, x_lengths: Floats, y_lengths: Floats) -> Floats:
        """Return the factor that a row's features of x and of y take along in a permutation.

        One choice gives the permuted sum the variance of the weighted one, if a weight is a
        function of x times a function of y. The other gives it the least that any selection with
        these weights can have, as when all rare events are taken. The larger variance is used.
        """
        squares = np.bincount(self.stratum, self.weight**2) / np.bincount(self.stratum)
        least = np.full(len(squares), np.inf)
        np.minimum.at(least, self.stratum, self.weight)
        return max(
            self.weight / squares[self.stratum] ** 0.25,
            np.sqrt(self.weight) * least[self.stratum] ** 0.25,
            key=lambda factor: self.permuted_mean(factor**2 * x_lengths, factor**2 * y_lengths),
        )

    def permuted_mean(self, a: Floats, b: Floats) -> float:
        """Return the mean of a × b, on average over the permutations within strata."""
        sums = np.bincount(self.stratum, a) * np.bincount(self.stratum, b)
        return float(np.sum(sums / np.bincount(self.stratum)) / len(a))

    def missed_errors(
        self, expected: Floats, seen: Floats, n_resamples: int, rng: np.random.Generator
    ) -> Floats:
        """Draw what heavy rows that the sample lacks would add to a sum of terms.

        The terms' weighted products add up to `seen`, where independence makes them `expected`.
        The null takes the mean of the two, and what the rows fall short of that is put down to rows
        of the largest weight, as in `inference.heavy_rows`.
        """
        usual = np.bincount(self.stratum, self.weight) / np.bincount(self.stratum)
        excess = upper_end(self.weight - usual[self.stratum])
        return normal_draws(excess * (expected - seen) / 2, n_resamples, rng)

    @cached_property
    def unweighted(self) -> "Weighting":
        return Weighting(replace(self.design, weight=None))


@dataclass(frozen=True, eq=False)
class Flips:
    """A wild bootstrap: each row's random group, and each group's sign in each resample.

    The weighted cross-covariance of centred features is a sum with one term for each unit. If x and
    y are independent in the population, those terms have mean 0, however the rows were selected.
    """

    weighting: Weighting
    group: Codes
    signs: Codes

    @classmethod
    def draw(cls, weighting: Weighting, n_resamples: int, rng: np.random.Generator) -> "Flips":
        design = replace(weighting.design, unit=weighting.bootstrap_cluster, stratum=None)
        random_groups = design.assign(fixed_generator(), most=_RANDOM_GROUPS)
        assert random_groups.of_row is not None
        signs = random_signs(len(random_groups.sample), n_resamples, rng)
        return cls(weighting, random_groups.of_row, signs[1:])
