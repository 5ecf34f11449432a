"""Permutations of random groups between the samples, for the null of one distribution."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats, narrow
from bochner.embeddings.summary import ratio
from bochner.inference.estimate import Estimate
from bochner.inference.random_groups import RandomGroups, Resamples
from bochner.inference.resampling import ALL, FeatureSums, Scheme, Signs, centered, scale_in_place


class Permutations(Scheme):
    """Deal the random groups out anew between the samples, within their strata.

    A contrast is seen by its linear part about the pooled means, which does not depend on which
    sample a group came from. So this is exact for exchangeable groups. Others, as in a sketch,
    are scaled to one variance first, and then it holds as the rows grow.
    """

    name = "permutations"

    def __init__(
        self, sources: Sequence[FeatureSums], random_groups: RandomGroups, draw: Resamples
    ) -> None:
        super().__init__(sources, random_groups, draw)
        spread = (
            np.ones_like(self.weight) if random_groups.exchangeable else self.squared_weight**0.5
        )
        own = 1 - self.shares[random_groups.sample, random_groups.stratum]
        size = np.sqrt(np.mean((own * spread) ** 2)) / self.precision.mean()
        self.scale, self._factors = narrow(size / spread), narrow(spread / size)
        self._share = narrow(self.shares[0, random_groups.stratum])
        if random_groups.n_samples > 2:
            labels = random_groups.sample.astype(np.int16)[draw.places]
            self.multipliers = self._against_rest(labels, self._moved_factors())
        elif random_groups.exchangeable:
            offsets = 1 - 2 * self._share if (self._share != 0.5).any() else None
            self.multipliers = Signs(self.in_first(), 0.5 / size / self.precision[0], offsets)
        else:
            self.multipliers = self._matrix()

    def in_first(self) -> NDArray[np.bool_]:
        """Say which random groups are in the first sample in each resample."""
        return self.draw.places < np.count_nonzero(self.random_groups.sample == 0)

    def coefficients(self) -> Floats:
        return self._matrix() * self.scale

    def _moved_factors(self) -> Floats:
        return self._factors[0 if self.random_groups.exchangeable else self.draw.places]

    def _matrix(self) -> Floats:
        """Return factor × (1[random group is in the sample] − its share) / precision."""
        return narrow(self._moved_factors() / self.precision[0]) * (self.in_first() - self._share)

    def means(
        self, name: str, blocks: Any, some: slice = ALL, *, mixed: bool = False, beside: str = ""
    ) -> tuple[Estimate, Estimate]:
        sums, present = self.source(beside or name).read(name, blocks, some)
        filled = present.sum(axis=0, keepdims=True)
        mean = narrow(ratio(sums.sum(axis=0, keepdims=True), filled))
        residuals = centered(sums, present, self.random_groups)
        residuals = scale_in_place(narrow(residuals), narrow(ratio(self.weight.sum(), filled)))
        return Estimate(mean, residuals), Estimate(mean, np.zeros_like(mean))
