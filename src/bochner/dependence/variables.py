"""Variables that were measured on the same rows: lining them up, and choosing their kernels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from bochner._errors import InputError, check_choice
from bochner.data.columns import Column, kind_of
from bochner.data.encoding import Encoding
from bochner.data.matching import match_columns, usable_rows, warn_left_out
from bochner.data.table import Table, as_table
from bochner.inference.combine import permutation_pvalue
from bochner.inference.result import TestResult
from bochner.kernels import (
    Brownian,
    Gaussian,
    Kernel,
    Linear,
    RadialKernel,
    bandwidth_ladder,
    has_spectrum,
    median_distance,
)

Kernels: TypeAlias = Kernel | Sequence[Kernel | None] | None
"""One kernel for all variables, or one for each."""

MIN_ROWS = 4
MAX_EXACT_ROWS = 100_000


class Chosen(Table):
    """Columns that the user named one by one, so a date or a row number among them is meant."""


@dataclass(frozen=True)
class _Product(Kernel):
    """The product of radial kernels, each on its own run of columns."""

    factors: tuple[tuple[RadialKernel, slice], ...]

    def gram(self, x: NDArray[np.floating], y: NDArray[np.floating]) -> NDArray[np.floating]:
        return np.prod([k.gram(x[:, run], y[:, run]) for k, run in self.factors], axis=0)

    def frequencies(self, m: int, _: int, *, rng: np.random.Generator) -> NDArray[np.float64]:
        return np.hstack([k.frequencies(m, r.stop - r.start, rng=rng) for k, r in self.factors])


@dataclass(frozen=True, eq=False)
class Variable:
    """Encoded rows, shape (n, d), and the fitted kernels to look at them with."""

    rows: NDArray[np.float64]
    kernels: Sequence[Kernel]
    is_ladder: bool = False
    encoding: Encoding | None = None

    @classmethod
    def with_ladder(cls, rows: NDArray[np.float64]) -> "Variable":
        """Use Gaussian kernels, from the finest detail that the rows can show to their width."""
        median = median_distance(rows)
        # Neighbours in x and y together are much farther apart than neighbours in one of them.
        finest = median * max(1.25 / np.sqrt(len(rows)), 0.02)
        low = min(max(finest, 1.5 * bandwidth_ladder(rows)[0]), median)
        count = min(5, 1 + round(np.log(2 * median / low) / np.log(2.5)))
        widths = np.geomspace(low, 2 * median, count)
        return cls(rows, [Gaussian(width) for width in widths], is_ladder=True)

    @classmethod
    def joined(cls, variables: Sequence["Variable"]) -> "Variable":
        """Return several as one: with a ladder if they had one, or their kernels' product."""
        rows = np.hstack([variable.rows for variable in variables])
        if all(variable.is_ladder for variable in variables):
            return cls.with_ladder(rows)
        factors, start = [], 0
        for variable in variables:
            kernel, width = variable.kernels[len(variable.kernels) // 2], variable.rows.shape[1]
            if not isinstance(kernel, RadialKernel):
                raise InputError(f"More than two variables need radial kernels; got {kernel}.")
            factors.append((kernel, slice(start, start + width)))
            start += width
        return cls(rows, [_Product(tuple(factors))])

    @property
    def bandwidths(self) -> list[Any]:
        return [k.bandwidth for k in self.kernels if isinstance(k, RadialKernel)]


@dataclass(frozen=True, eq=False)
class Sample:
    """The complete rows of each variable, by the name of its argument."""

    tables: dict[str, Table]
    n_rows: int
    n_dropped: int
    left_out: dict[str, str]
    groups: Column | None = None

    def variables(self, kernel: Kernels, *, default: Kernel | None = None) -> list[Variable]:
        """Pair each variable with its kernel. Where there is none, it gets a ladder of them."""
        kernels: Any = kernel if isinstance(kernel, list | tuple) else [kernel] * len(self.tables)
        if len(kernels) != len(self.tables) or not all(
            each is None or isinstance(each, Kernel) for each in kernels
        ):
            raise InputError(
                "`kernel` must be a kernel, such as bochner.kernels.Gaussian(), or one for each of "
                f"the {len(self.tables)} variables; got {kernel!r}."
            )
        variables = []
        for table, given in zip(self.tables.values(), kernels, strict=True):
            each = given or default
            encoding = fit_encoding(table, each)
            rows = encoding.transform(table)
            plain = Variable(rows, [each.fit(rows)]) if each else Variable.with_ladder(rows)
            variables.append(replace(plain, encoding=encoding))
        return variables

    def result(
        self, statistics: NDArray[np.floating], method: str, *, slack: float = 0.0, **details: Any
    ) -> TestResult:
        """Return the outcome of a test on these rows, from the observed statistic and its null."""
        return TestResult(
            statistic=float(statistics[0]),
            pvalue=permutation_pvalue(statistics, slack=slack),
            method=method,
            null_distribution=statistics[1:].astype(np.float64),
            n_rows=(self.n_rows,),
            n_dropped=(self.n_dropped,),
            left_out=self.left_out,
            details=details,
        )


def line_up(data: Mapping[str, Any], *, nan_policy: str, least: int, groups: Any = None) -> Sample:
    """Read variables whose rows belong together, and keep the rows that are complete in all."""
    data = dict(data) if groups is None else {**data, "groups": groups}
    tables = {name: as_table(each, name) for name, each in data.items()}
    if groups is not None and len(tables["groups"].names) != 1:
        raise InputError("`groups` must be one column, with a label for each row.")
    if len(set(map(len, tables.values()))) > 1:
        counts = " and ".join(f"`{name}` has {len(table):,}" for name, table in tables.items())
        raise InputError(f"The numbers of rows differ: {counts}. Each row must be one observation.")
    _check_indexes(data)

    left_out: dict[str, str] = {}
    for name, table in tables.items():
        one_time = [kind_of(column) for column in table.columns.values()] == ["times"]
        meant = one_time or name == "groups" or isinstance(table, Chosen)
        matched = match_columns({name: table}, columns=table.names if meant else None)
        tables[name] = matched.tables[name]
        left_out |= matched.left_out
    warn_left_out(left_out)
    complete = np.logical_and.reduce(
        [usable_rows(t, name, nan_policy=nan_policy, least=least) for name, t in tables.items()]
    )
    n_rows = int(complete.sum())
    if n_rows < least:
        raise InputError(f"{n_rows} row(s) are complete in every variable; {least} are needed.")
    if n_rows < len(complete):
        tables = {name: table.take(complete) for name, table in tables.items()}
    labels = None if groups is None else next(iter(tables.pop("groups").columns.values()))
    return Sample(tables, n_rows, len(complete) - n_rows, left_out, labels)


def fit_encoding(table: Table, kernel: Kernel | None = None) -> Encoding:
    """Standardise the columns, unless the kernel is stated in the user's own units."""
    if kernel is None or (isinstance(kernel, RadialKernel) and kernel.bandwidth is None):
        encoding = Encoding.fit([table])
        return encoding if encoding.width else Encoding.fit([table], keep_constant=True)
    encoding = Encoding.fit([table], standardize=False, keep_constant=True)
    if isinstance(kernel, RadialKernel | Brownian | Linear):
        return encoding  # moving a variable does not change these kernels' HSIC
    return replace(encoding, center=(0.0,) * len(encoding.center))


def choose_method(
    method: str, variables: Sequence[Variable], *, exact_rows: int, most: int = MAX_EXACT_ROWS
) -> str:
    """Resolve "auto": exact up to `exact_rows`, and for kernels that have no random features."""
    check_choice("method", method, ("auto", "exact", "features"))
    n_rows = len(variables[0].rows)
    odd = [k for variable in variables for k in variable.kernels if not has_spectrum(k)]
    if method == "features" and odd:
        raise InputError(f'{odd[0]} has no random features. Use method="exact".')
    if method == "auto":
        method = "exact" if odd or n_rows <= exact_rows else "features"
    if method == "exact" and n_rows > most:
        remedy = "take a sample of them" if odd else 'use method="features"'
        raise InputError(
            f"There are {n_rows:,} rows, above the exact method's limit of {most:,}: {remedy}."
        )
    return method


def _check_indexes(data: Mapping[str, Any]) -> None:
    """Refuse pandas objects whose labels say that their rows do not belong together."""
    indexes = {k: v.index for k, v in data.items() if hasattr(getattr(v, "index", None), "equals")}
    for name, index in indexes.items():
        first = next(iter(indexes))
        if not index.equals(indexes[first]):
            raise InputError(
                f"The indexes of `{first}` and `{name}` disagree, so their rows may not belong "
                "together. Align them, or pass `.to_numpy()` to pair the rows by position."
            )
