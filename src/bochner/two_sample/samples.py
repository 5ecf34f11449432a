"""Samples as encoded rows, and as sums of features in buckets."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._compute.engine import Engine
from bochner._errors import InputError
from bochner.data.columns import Column, Labels, is_missing
from bochner.data.encoding import Encoding
from bochner.data.table import About, Names, Table, spread_rows, stack
from bochner.embeddings.feature_map import FeatureMap, fill_from_column
from bochner.inference.buckets import Buckets, Codes
from bochner.inference.inputs import Study, fit_encoding
from bochner.inference.options import DesignOptions
from bochner.inference.resampling import Summaries
from bochner.kernels import Gaussian, Kernel, octave_ladder


@dataclass(frozen=True, eq=False)
class Samples(Study):
    """A study of samples, with the user's `kernels`, and any `scales` that columns must have."""

    kernels: tuple[Kernel, ...] = ()
    scales: Mapping[str, float] = field(default_factory=dict)

    @cached_property
    def encoding(self) -> Encoding:
        own = fit_encoding(list(self.tables.values()), self.kernels)
        return replace(own, scale=tuple(map(self.scales.get, own.numeric, own.scale)))

    @property
    def columns(self) -> tuple[str, ...]:
        return next(iter(self.tables.values())).names

    @property
    def details(self) -> Mapping[str, About]:
        return next(iter(self.tables.values())).details

    def pooled(self, most: int | None = None) -> NDArray[np.float64]:
        """Return the encoded rows of each sample in turn, or `most` of them from all over."""
        return self.encoded(spread_rows(len(self.positions), most or len(self.positions)))

    def encoded(self, rows: Codes) -> NDArray[np.float64]:
        """Return some encoded rows, by their places in the design."""
        found, start = np.empty((len(rows), self.encoding.width)), 0
        for table in self.tables.values():
            own = (start <= rows) & (rows < start + len(table))
            found[own] = self.encoding.transform(table.take(rows[own] - start))
            start += len(table)
        return found

    @cached_property
    def fitted_kernels(self) -> list[Kernel]:
        """The user's kernels with their bandwidths filled in, or a ladder of Gaussians."""
        some = fill_from_column(self.pooled(500))
        if not np.ptp(some, axis=0).any():  # rare values can escape a subsample
            some = fill_from_column(self.pooled())
        if self.kernels:
            return [kernel.fit(some) for kernel in self.kernels]
        return [Gaussian(bandwidth) for bandwidth in octave_ladder(some)]

    def summarize(
        self, features: FeatureMap, buckets: Buckets, engine: Engine, *, balanced: bool = False
    ) -> Summaries:
        """Sum the features. For descriptions, weights can be `balanced` over the strata."""
        parts = zip(self.tables.values(), self.bucketed(buckets, balanced=balanced), strict=True)
        sums = [features.summarize(table, codes, n, engine, w) for table, (codes, n, w) in parts]
        return Summaries(features, sums)

    def bucketed(
        self, buckets: Buckets, *, balanced: bool = False
    ) -> Iterator[tuple[Codes, int, Any]]:
        """Yield each table's buckets, numbered from 0, how many it has, and its rows' weights."""
        assert buckets.of_row is not None
        weights = self.design.balanced() if balanced else self.design.summing_weights()
        counts = np.bincount(buckets.sample * (len(self.tables) > 1)).tolist()
        for j, (codes, n) in enumerate(zip(self.by_table(buckets.of_row), counts, strict=True)):
            yield codes - sum(counts[:j]), n, None if weights is None else self.by_table(weights)[j]

    def copy_of(self, most: int) -> "Samples":
        """Return about `most` rows of each sample or fewer, which share nothing with the data."""
        design = self.design
        keep = np.zeros(len(design.sample), bool)
        for start, n_rows in zip((0, self.n_rows[0]), self.n_rows, strict=True):
            keep[start + spread_rows(n_rows, most)] = True
        if design.partner is not None:
            keep = np.isin(design.partner, design.partner[keep & (design.sample == 0)])
        keep = design.matched(keep)
        parts = zip(self.tables.items(), self.by_table(keep), strict=True)
        tables = {name: table.take(own) for (name, table), own in parts}
        design, positions = design.take(keep), self.positions[keep]
        return replace(self, tables=tables, whole=tables, design=design, positions=positions)

    def within_strata(self) -> "Samples":
        """Move every stratum to one median, so that scales are those within the strata."""
        if (stratum := self.design.stratum) is None or self.design.paired:
            return self
        whole = stack(list(self.tables.values()))
        columns = {name: _moved(column, stratum) for name, column in whole.columns.items()}
        rows = self.by_table(np.arange(len(whole)))
        tables = map(replace(whole, columns=columns).take, rows)
        return replace(self, tables=dict(zip(self.tables, tables, strict=True)))

    def differences(self, rng: np.random.Generator) -> tuple["Samples", Codes]:
        """Return the samples (x − y)/2 and (y − x)/2 of paired rows, and which rows those are.

        If x and y are one signal plus symmetric noise, these two have one distribution. So any
        statistic of them gives an exact test of the signal. Categories stay as they are.
        """
        in_x, in_y, design = self.design.pair_rows(rng)
        rows, whole = np.append(in_x, in_y), stack(list(self.tables.values()))
        columns: dict[str, Column] = {
            name: c[rows] if isinstance(c, Labels) else _halves(c[in_x], c[in_y])
            for name, c in whole.columns.items()
        }
        halves = map(Table(columns, len(rows)).take, np.split(np.arange(len(rows)), 2))
        tables = dict(zip(self.tables, halves, strict=True))
        return replace(self, tables=tables, design=design, positions=self.positions[rows]), rows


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
    """Return complete, matched samples, and warn of all that takes no part."""
    samples = Samples.of_samples({"`x`": x, "`y`": y}, options or DesignOptions(), columns=columns)
    samples = samples.complete(nan_policy=nan_policy, least=least)
    kernels: Any = (
        () if kernel is None else kernel if isinstance(kernel, list | tuple) else [kernel]
    )
    if not all(isinstance(each, Kernel) for each in kernels):
        raise InputError(
            f"`kernel` must be one of bochner.kernels, such as Gaussian(); got {kernel!r}."
        )
    return replace(samples, kernels=tuple(kernels))


def _moved(column: Column, stratum: Codes) -> Column:
    if isinstance(column, Labels) or not (present := ~is_missing(column)).any():
        return column
    values, codes = column[present].astype(np.float64), stratum[present]
    counts = np.bincount(codes, minlength=stratum.max() + 1)
    middles = (np.cumsum(counts) - counts // 2 - 1).clip(0)
    medians = values[np.lexsort((values, codes))][middles]
    return column - medians[stratum] + np.median(values)


def _halves(x: NDArray[Any], y: NDArray[Any]) -> NDArray[np.float64]:
    with np.errstate(invalid="ignore"):
        half = x.astype(np.float64) / 2 - y.astype(np.float64) / 2
        half[np.abs(half) < 2 * np.spacing(np.abs(x), dtype=np.float64)] = 0  # as 0.1 + 0.2 − 0.3
    return np.append(half, -half)
