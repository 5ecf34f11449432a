"""What a comparison is judged on. Rows and sketches both come down to this."""

from dataclasses import dataclass, field

import numpy as np

from bochner.embeddings.feature_map import FeatureMap
from bochner.embeddings.summary import Summary
from bochner.inference.design import Buckets
from bochner.inference.inputs import Samples
from bochner.inference.nulls import Permutations, Pooled, Rescaled, SignFlips
from bochner.kernels import Kernel

MIN_ROWS = 8  # with fewer, the exact test of the signal could hardly ever reject


@dataclass(frozen=True, eq=False)
class Summaries:
    """Two samples' sums. `buckets` is None for sketches, whose buckets were not dealt together."""

    x: Summary
    y: Summary
    buckets: Buckets | None

    def pooled(self, n_resamples: int, rng: np.random.Generator) -> list[Pooled]:
        """Return the calibrations of "one distribution". All must reject it."""
        if self.buckets is not None:
            return [Permutations(self.x, self.y, self.buckets, n_resamples, rng)]
        smaller, larger = sorted(summary.counts.mean() for summary in (self.x, self.y))
        flips = (False, True) if larger > 1.5 * smaller else (False,)  # or nearly exchangeable
        return [Rescaled(self.x, self.y, n_resamples, rng, flip=flip) for flip in flips]

    def sign_flips(self, n_resamples: int, rng: np.random.Generator) -> SignFlips:
        return SignFlips(self.x, self.y, n_resamples, rng)


@dataclass(frozen=True, eq=False)
class Evidence:
    """Sums over the complete rows, over the pairs of columns, and over the missing cells.

    Unless pairs were screened, `pair_features` is `features` and `pairs` is `values`. The MMD comes
    from the `rows` if there are `exact_kernels`, and otherwise from the features.
    """

    names: tuple[str, str]
    features: FeatureMap
    values: Summaries
    pair_features: FeatureMap
    pairs: Summaries
    gaps: Summaries | None
    gap_columns: tuple[str, ...]
    rows: Samples | None
    left_out: dict[str, str]
    n_dropped: tuple[int, int]
    exact_kernels: list[Kernel] = field(default_factory=list)
    new_levels: dict[str, str] = field(default_factory=dict)  # an example for each category
    notes: list[str] = field(default_factory=list)
