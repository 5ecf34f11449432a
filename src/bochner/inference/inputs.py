"""The one validation step of everything that takes two samples."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bochner._compute.engine import Engine
from bochner._errors import InputError, check_count
from bochner.data.columns import factorize
from bochner.data.encoding import Encoding
from bochner.data.matching import match_columns, usable_rows, warn_left_out
from bochner.data.serial import NOTICEABLE, autocorrelation_time
from bochner.data.table import Names, Table, as_names, as_table, spread_rows
from bochner.embeddings.feature_map import FeatureMap
from bochner.embeddings.summary import Summary
from bochner.inference.design import Buckets, Codes, blocks, renumber
from bochner.inference.result import TestResult
from bochner.kernels import Brownian, Gaussian, Kernel, Linear, RadialKernel, bandwidth_ladder

Groups: TypeAlias = str | int | tuple[ArrayLike, ArrayLike] | None
BlockLength: TypeAlias = int | Literal["auto"] | None

MIN_UNITS = 4  # with 3 + 3 groups, no permutation test can give a p-value under 0.1
_TIMES_IN_A_BLOCK = 8
_ENOUGH_BLOCKS = 12


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows, the unit that each is resampled with, and each one's position in the user's table."""

    source: str
    table: Table
    units: Codes
    positions: Codes

    def __len__(self) -> int:
        return len(self.table)

    @property
    def n_units(self) -> int:
        return int(self.units.max(initial=-1)) + 1

    def take(self, keep: NDArray[np.bool_]) -> "Sample":
        if keep.all():
            return self
        units = renumber(self.units[keep])
        return Sample(self.source, self.table.take(keep), units, self.positions[keep])


@dataclass(frozen=True, eq=False)
class Samples:
    """Two samples with the same columns."""

    x: Sample
    y: Sample
    left_out: dict[str, str]
    unit: str = "rows"  # or "groups" or "blocks"
    block_length: int | None = None
    n_dropped: tuple[int, int] = (0, 0)
    kernels: tuple[Kernel, ...] = ()

    @classmethod
    def match(
        cls,
        x: Any,
        y: Any,
        *,
        sources: tuple[str, str] = ("`x`", "`y`"),
        columns: Names = None,
        exclude: Names = None,
        groups: Groups = None,
        block_length: BlockLength = None,
    ) -> "Samples":
        """Line up the columns and find the units. Rows may still have missing cells."""
        if groups is not None and block_length is not None:
            raise InputError("Give `groups` or `block_length`, not both.")
        key = [groups] if isinstance(groups, str | int) else []
        columns, exclude = as_names(columns), [*as_names(exclude), *key]
        tables = [
            as_table(data, source.strip("`"), columns=columns, exclude=exclude, text=key)
            for data, source in zip((x, y), sources, strict=True)
        ]
        units = None if groups is None else _group_codes(groups, tables, sources)
        matched = match_columns(
            dict(zip(sources, tables, strict=True)), columns=columns, exclude=exclude
        )
        kept = list(matched.tables.values())
        positions = [np.arange(len(table)) for table in kept]
        length = choose_block_length(block_length, kept)
        if length is not None:
            units = [blocks(len(table), length) for table in kept]
        a, b = map(Sample, sources, kept, units or positions, positions)
        unit = "groups" if groups is not None else "rows" if length is None else "blocks"
        return cls(a, b, matched.left_out, unit, length)

    def without(self, names: Collection[str]) -> "Samples":
        """Return the samples less some columns."""
        kept = [name for name in self.x.table.names if name not in names]
        a, b = (replace(s, table=s.table.select(kept)) for s in (self.x, self.y))
        return replace(self, x=a, y=b)

    def complete(self, *, nan_policy: str, least: int) -> "Samples":
        """Keep the rows without a missing cell, and check that enough are left."""
        a, b = (
            s.take(usable_rows(s.table, s.source, nan_policy=nan_policy, least=least))
            for s in (self.x, self.y)
        )
        for sample in (a, b):
            if self.unit != "rows" and sample.n_units < MIN_UNITS:
                raise InputError(
                    f"{sample.source} has {sample.n_units} {self.unit}; at least {MIN_UNITS} are "
                    f"needed, since {self.unit} are what is resampled."
                )
        return replace(self, x=a, y=b, n_dropped=(len(self.x) - len(a), len(self.y) - len(b)))

    @cached_property
    def encoding(self) -> Encoding:
        """Standardise the columns, unless a kernel is stated in the user's own units."""
        tables = [self.x.table, self.y.table]
        if all(isinstance(k, RadialKernel) and k.bandwidth is None for k in self.kernels):
            encoding = Encoding.fit(tables)
            return encoding if encoding.width else Encoding.fit(tables, keep_constant=True)
        encoding = Encoding.fit(tables, standardize=False, keep_constant=True)
        if all(isinstance(k, RadialKernel | Brownian | Linear) for k in self.kernels):
            return encoding  # moving both samples does not change these kernels' MMD
        return replace(encoding, center=(0.0,) * len(encoding.center))

    def pooled(self, most: int | None = None) -> NDArray[np.float64]:
        """Return the encoded rows of x and then of y, or `most` of them from all over."""
        n, total = len(self.x), len(self.x) + len(self.y)
        rows = spread_rows(total, most or total)
        parts = self.x.table.take(rows[rows < n]), self.y.table.take(rows[rows >= n] - n)
        return np.vstack([self.encoding.transform(part) for part in parts])

    def fitted_kernels(self) -> list[Kernel]:
        """Return the user's kernels with their bandwidths filled in, or a ladder of Gaussians."""
        some = self.pooled(500)
        if not np.ptp(some, axis=0).any():  # rare values can escape a subsample
            some = self.pooled()
        if self.kernels:
            return [kernel.fit(some) for kernel in self.kernels]
        return [Gaussian(bandwidth) for bandwidth in bandwidth_ladder(some)]

    def summarize(
        self, features: FeatureMap, buckets: Buckets, engine: Engine
    ) -> tuple[Summary, Summary]:
        return (
            features.summarize(self.x.table, buckets.codes[0], buckets.counts[0], engine),
            features.summarize(self.y.table, buckets.codes[1], buckets.counts[1], engine),
        )

    def result(
        self, statistics: NDArray[np.floating], pvalue: float, method: str, **details: Any
    ) -> TestResult:
        details["resampled"] = self.unit
        if self.block_length is not None:
            details["block_length"] = self.block_length
        return TestResult(
            statistic=float(statistics[0]),
            pvalue=pvalue,
            method=method,
            null_distribution=statistics[1:].astype(np.float64),
            n_rows=(len(self.x), len(self.y)),
            n_dropped=self.n_dropped,
            left_out=self.left_out,
            details=details,
        )


def complete_samples(
    x: Any,
    y: Any,
    *,
    nan_policy: str,
    least: int = 2,
    kernel: Kernel | Sequence[Kernel] | None = None,
    **options: Any,
) -> Samples:
    """Return complete, matched samples, and warn of any column that takes no part."""
    samples = Samples.match(x, y, **options).complete(nan_policy=nan_policy, least=least)
    warn_left_out(samples.left_out)
    kernels: Any = (
        () if kernel is None else kernel if isinstance(kernel, list | tuple) else [kernel]
    )
    if not all(isinstance(each, Kernel) for each in kernels):
        raise InputError(
            f"`kernel` must be one of bochner.kernels, such as Gaussian(); got {kernel!r}."
        )
    return replace(samples, kernels=tuple(kernels))


def _group_codes(groups: Groups, tables: Sequence[Table], sources: Sequence[str]) -> list[Codes]:
    if isinstance(groups, str | int):
        columns = [t[t.find(groups, source)] for t, source in zip(tables, sources, strict=True)]
    elif isinstance(groups, tuple | list) and len(groups) == 2:
        columns = [next(iter(as_table(each, "groups").columns.values())) for each in groups]
    else:
        raise InputError("`groups` must name a column, or be a pair: the groups of x, those of y.")
    codes = [factorize(column)[0] for column in columns]
    for each, table, source in zip(codes, tables, sources, strict=True):
        if len(each) != len(table):
            raise InputError(
                f"{source} has {len(table)} rows, but {len(each)} entries in `groups`."
            )
        if (each < 0).any():
            raise InputError(f"{np.sum(each < 0)} row(s) of {source} have no group.")
    return list(codes)


def choose_block_length(block_length: BlockLength, tables: Sequence[Table]) -> int | None:
    if block_length == "auto":
        longest, name = max(map(autocorrelation_time, tables))
        room = min(map(len, tables)) // MIN_UNITS
        if 3 * longest > room:
            raise InputError(
                f"Column {name!r} stays correlated over about {longest:.0f} rows, which leaves "
                "too few independent stretches to test. Is it a trend, or is the table sorted?"
            )
        return min(room, round(_TIMES_IN_A_BLOCK * longest))
    if block_length is None:
        return None
    check_count("block_length", block_length)
    longest, _ = max(map(autocorrelation_time, tables))
    if longest < NOTICEABLE:
        return block_length
    # Short blocks resemble their neighbours, which gives false alarms.
    room = min(map(len, tables)) // _ENOUGH_BLOCKS
    return max(block_length, min(room, round(_TIMES_IN_A_BLOCK * longest)))
