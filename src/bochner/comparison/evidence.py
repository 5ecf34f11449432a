"""What a comparison is judged on. Rows and sketches both come down to this."""

from dataclasses import dataclass, field

import numpy as np

from bochner.embeddings.feature_map import FeatureMap
from bochner.inference.combine import Floats
from bochner.inference.design import Buckets
from bochner.inference.notes import Note
from bochner.inference.nulls import Summaries
from bochner.two_sample.counts import level_counts
from bochner.two_sample.samples import Samples

MIN_ROWS = 8  # with fewer, the exact test of the signal could hardly ever reject


@dataclass(frozen=True, eq=False)
class Evidence:
    """Sums over the `values`, the `pairs` of columns and the missing cells, in the same `buckets`.

    Unless pairs were screened, `pairs` is `values`. Sketches have neither `rows` nor `buckets`.
    """

    names: tuple[str, ...]
    buckets: Buckets | None
    values: Summaries
    pairs: Summaries
    gaps: Summaries | None
    gap_columns: tuple[str, ...]
    rows: Samples | None
    left_out: dict[str, str]
    n_dropped: tuple[int, ...]
    new_levels: dict[str, str] = field(default_factory=dict)  # an example for each category
    notes: list[Note] = field(default_factory=list)

    @property
    def features(self) -> FeatureMap:
        return self.values.features

    def level_shares(self, name: str) -> tuple[list[str], Floats]:
        """Return a category's levels, and their shares in each sample. The last is "all others"."""
        known, counts = self.features.encoding.levels[name], level_counts(self.values, name)
        counts = np.column_stack([counts[:, : len(known)], counts[:, len(known) :].sum(axis=1)])
        return [*known, "(other)"], counts / counts.sum(axis=1, keepdims=True).clip(1e-300)
