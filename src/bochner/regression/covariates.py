"""Covariates of any type, as numbers that a regression can take."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats
from bochner.data.columns import is_missing
from bochner.data.encoding import Encoding
from bochner.data.table import Table
from bochner.design.study import fit_encoding

_COMMON = 0.02  # a rarer level has too few rows for curves of its own, and gets only a mean


@dataclass(frozen=True, eq=False)
class Covariates:
    """Standardised numbers, then indicators of levels and of missing cells.

    A missing number stands at its column's centre. `owners` names the covariate of each column,
    and `scales` has the unit of each numeric one. Other rows can be put `like` these.
    """

    rows: NDArray[np.float64]
    owners: tuple[str, ...]
    scales: tuple[float, ...]
    like: Callable[[Table], Floats]

    @classmethod
    def of(cls, table: Table) -> "Covariates":
        encoding = fit_encoding([table])
        gaps = [name for name, n in table.n_missing.items() if 0 < n < len(table)]
        rows, d = _encoded(encoding, gaps, 0, table), len(encoding.numeric)
        means = np.array([column.mean() for column in rows.T[:d]])
        rows[:, :d] -= means
        like = partial(_encoded, encoding, gaps, means)
        return cls(rows, (*encoding.owners, *gaps), encoding.scale, like)

    @property
    def n_numeric(self) -> int:
        return len(self.scales)

    @cached_property
    def common(self) -> NDArray[np.intp]:
        """The columns that may interact: all numbers, which come first, and common indicators."""
        numeric = np.arange(len(self.owners)) < self.n_numeric
        return np.flatnonzero(numeric | (self.rows.mean(axis=0) >= _COMMON))


def _encoded(encoding: Encoding, gaps: Sequence[str], means: Any, table: Table) -> Any:
    rows = encoding.transform(table)
    for j, name in enumerate(encoding.numeric):
        rows[:, j] = _drawn_in(np.where(is_missing(table[name]), 0, rows[:, j]), 8)
    rows[:, : len(encoding.numeric)] -= means
    return np.column_stack([rows, *(is_missing(table[name]) for name in gaps)])


def _drawn_in(rows: Floats, limit: float) -> Floats:
    size = np.abs(rows)
    return np.sign(rows) * (np.minimum(size, limit) + np.log1p(np.maximum(size - limit, 0)))


def compress_tails(rows: Floats, limit: float) -> Floats:
    """Centre the rows, after drawing in values beyond ±limit by a logarithm. It is monotone."""
    return (compressed := _drawn_in(rows, limit)) - compressed.mean(axis=0)


def takes_many_values(rows: Floats) -> NDArray[np.bool_]:
    """Say which columns take more than two values. Any function of the others is linear."""
    return ((rows > rows.min(axis=0)) & (rows < rows.max(axis=0))).any(axis=0)


def leading(rows: Floats, most: int) -> Floats:
    """Return centred rows as their leading principal components."""
    return rows @ np.linalg.eigh(rows.T @ rows)[1][:, ::-1][:, :most]
