"""Samples as encoded rows, and as sums of features in buckets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._compute.engine import Engine
from bochner._errors import InputError
from bochner.data.encoding import Encoding
from bochner.data.matching import warn_left_out
from bochner.data.table import Names, spread_rows
from bochner.embeddings.feature_map import FeatureMap
from bochner.inference.design import Buckets
from bochner.inference.inputs import Study, fit_encoding
from bochner.inference.nulls import Summaries
from bochner.inference.options import DesignOptions
from bochner.kernels import Gaussian, Kernel, bandwidth_ladder


@dataclass(frozen=True, eq=False)
class Samples(Study):
    """A study of samples, with the `kernels` that the user asked for."""

    kernels: tuple[Kernel, ...] = ()

    @cached_property
    def encoding(self) -> Encoding:
        return fit_encoding(list(self.tables.values()), self.kernels)

    def pooled(self, most: int | None = None) -> NDArray[np.float64]:
        """Return the encoded rows of each sample in turn, or `most` of them from all over."""
        chosen = np.zeros(len(self.positions), bool)
        chosen[spread_rows(len(chosen), most or len(chosen))] = True
        return np.vstack([*map(self.encoding.transform, self.take(chosen).tables.values())])

    def fitted_kernels(self) -> list[Kernel]:
        """Return the user's kernels with their bandwidths filled in, or a ladder of Gaussians."""
        some = self.pooled(500)
        if not np.ptp(some, axis=0).any():  # rare values can escape a subsample
            some = self.pooled()
        if self.kernels:
            return [kernel.fit(some) for kernel in self.kernels]
        return [Gaussian(bandwidth) for bandwidth in bandwidth_ladder(some)]

    def summarize(self, features: FeatureMap, buckets: Buckets, engine: Engine) -> Summaries:
        parts = zip(self.tables.values(), self.codes(buckets), strict=True)
        x, y = (features.summarize(table, *own, engine) for table, own in parts)
        return Summaries(features, x, y)

    def codes(self, buckets: Buckets) -> list[tuple[NDArray[np.integer], int]]:
        """Return each sample's buckets, numbered from 0, and how many it has."""
        assert buckets.of_row is not None
        counts = np.bincount(buckets.sample)
        own = buckets.of_row - (np.cumsum(counts) - counts)[self.design.sample]
        return list(zip(self.by_table(own), counts.tolist(), strict=True))


def complete_samples(
    x: Any,
    y: Any,
    options: DesignOptions | None = None,
    *,
    nan_policy: str,
    least: int = 2,
    kernel: Kernel | Sequence[Kernel] | None = None,
    columns: Names = None,
) -> Samples:
    """Return complete, matched samples, and warn of any column that takes no part."""
    samples = Samples.of_samples({"`x`": x, "`y`": y}, options or DesignOptions(), columns=columns)
    samples = samples.complete(nan_policy=nan_policy, least=least)
    warn_left_out(samples.left_out)
    kernels: Any = (
        () if kernel is None else kernel if isinstance(kernel, list | tuple) else [kernel]
    )
    if not all(isinstance(each, Kernel) for each in kernels):
        raise InputError(
            f"`kernel` must be one of bochner.kernels, such as Gaussian(); got {kernel!r}."
        )
    return replace(samples, kernels=tuple(kernels))
