"""The one validation step of every test: from the user's arguments to tables and their design."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bochner._errors import InputError
from bochner.data.columns import kind_of
from bochner.data.encoding import Encoding
from bochner.data.matching import match_columns, usable_rows
from bochner.data.table import Names, Table, as_names, as_table, pick
from bochner.inference.combine import Floats, permutation_pvalue
from bochner.inference.design import MIN_UNITS, Codes, Design
from bochner.inference.options import DesignOptions
from bochner.inference.result import TestResult
from bochner.kernels import Brownian, Kernel, Linear, RadialKernel


class Chosen(Table):
    """Columns that the user named one by one, so a date or a row number among them is meant."""


@dataclass(frozen=True, eq=False)
class Study:
    """Tables by their names in messages, and the design of their rows.

    Samples lie one under another, with the same columns. Variables lie side by side, as one sample.
    `positions` has each row's place in the user's table.
    """

    tables: dict[str, Table]
    design: Design
    positions: Codes
    left_out: dict[str, str]
    n_dropped: tuple[int, ...]

    @classmethod
    def of_samples(
        cls,
        data: Mapping[str, Any],
        options: DesignOptions,
        *,
        columns: Names = None,
        exclude: Names = None,
    ) -> Self:
        """Line up the samples' columns. Rows may still have missing cells."""
        choice = {"columns": as_names(columns), "exclude": [*as_names(exclude), *options.keys]}
        whole = {s: as_table(d, s.strip("`"), text=options.keys, **choice) for s, d in data.items()}
        matched = match_columns(whole, columns=choice["columns"], exclude=choice["exclude"])
        design = options.design(whole, list(matched.tables.values()))
        positions = np.concatenate([np.arange(len(table)) for table in whole.values()])
        return cls(matched.tables, design, positions, matched.left_out, (0,) * len(data))

    @classmethod
    def of_variables(cls, data: Mapping[str, Any], options: DesignOptions) -> Self:
        """Line up variables that were measured on the same rows."""
        tables = {name: as_table(each, name, text=options.keys) for name, each in data.items()}
        _check_rows_agree(data, tables)
        cells = {k: c for t in tables.values() if t.named for k, c in t.columns.items()}
        whole, left_out = Table(cells, len(tables["x"])), dict[str, str]()
        for name, table in tables.items():
            one_time = [kind_of(column) for column in table.columns.values()] == ["times"]
            meant = table.names if one_time or isinstance(table, Chosen) else None
            keys = pick(table.names, options.keys)
            matched = match_columns({name: table}, columns=meant, exclude=keys)
            tables[name] = matched.tables[name]
            left_out |= matched.left_out
        design = options.design({"the data": whole}, list(tables.values()))
        return cls(tables, design, np.arange(len(whole)), left_out, (0,))

    @property
    def n_rows(self) -> tuple[int, ...]:
        return tuple(np.bincount(self.design.sample, minlength=len(self.n_dropped)).tolist())

    def by_table(self, values: NDArray[Any]) -> list[NDArray[Any]]:
        """Cut an array with an entry for each row of the design into each table's part."""
        parts = np.split(values, np.cumsum(self.n_rows)[:-1])
        return parts * (len(self.tables) // len(parts))

    def take(self, keep: NDArray[np.bool_]) -> Self:
        if keep.all():
            return self
        parts = zip(self.tables.items(), self.by_table(keep), strict=True)
        tables = {source: table.take(rows) for (source, table), rows in parts}
        design = self.design.take(keep)
        return replace(self, tables=tables, design=design, positions=self.positions[keep])

    def complete(self, *, nan_policy: str, least: int) -> Self:
        """Keep the rows without a missing cell, and check that enough are left."""
        masks = [
            usable_rows(t, s, nan_policy=nan_policy, least=least) for s, t in self.tables.items()
        ]
        kept = self.take(np.concatenate(masks).reshape(-1, len(self.positions)).min(axis=0))
        if (n_rows := min(kept.n_rows)) < least:
            raise InputError(f"{n_rows} row(s) are complete in every variable; {least} are needed.")
        units = kept.design.resampled
        for source, count in zip(self.tables, kept.design.n_units, strict=False):
            if units != "rows" and count < MIN_UNITS:
                raise InputError(
                    f"{source} has {count} {units}; at least {MIN_UNITS} are needed, since {units} "
                    "are what is resampled."
                )
        return replace(kept, n_dropped=tuple(np.subtract(self.n_rows, kept.n_rows).tolist()))

    def result(
        self, statistics: Floats, method: str, *, slack: float = 0.0, **details: Any
    ) -> TestResult:
        """Return the outcome of a test on these rows, from the observed statistic and its null."""
        return TestResult(
            statistic=float(statistics[0]),
            pvalue=permutation_pvalue(statistics, slack=slack),
            method=method,
            null_distribution=statistics[1:].astype(np.float64),
            n_rows=self.n_rows,
            n_dropped=self.n_dropped,
            left_out=self.left_out,
            details=details | self.design.settings,
        )


def fit_encoding(tables: Sequence[Table], kernels: Sequence[Kernel] = ()) -> Encoding:
    """Standardise the columns, unless a kernel is stated in the user's own units."""
    if all(isinstance(k, RadialKernel) and k.bandwidth is None for k in kernels):
        encoding = Encoding.fit(tables)
        return encoding if encoding.width else Encoding.fit(tables, keep_constant=True)
    encoding = Encoding.fit(tables, standardize=False, keep_constant=True)
    if all(isinstance(k, RadialKernel | Brownian | Linear) for k in kernels):
        return encoding  # moving the rows changes neither the MMD nor the HSIC of these kernels
    return replace(encoding, center=(0.0,) * len(encoding.center))


def _check_rows_agree(data: Mapping[str, Any], tables: Mapping[str, Table]) -> None:
    """Refuse variables whose lengths, or pandas labels, say that their rows are not the same."""
    if len(set(map(len, tables.values()))) > 1:
        counts = " and ".join(f"`{name}` has {len(table):,}" for name, table in tables.items())
        raise InputError(f"The numbers of rows differ: {counts}. Each row must be one observation.")
    indexes = {k: v.index for k, v in data.items() if hasattr(getattr(v, "index", None), "equals")}
    for name, index in indexes.items():
        first = next(iter(indexes))
        if not index.equals(indexes[first]):
            raise InputError(
                f"The indexes of `{first}` and `{name}` disagree, so their rows may not belong "
                "together. Align them, or pass `.to_numpy()` to pair the rows by position."
            )
