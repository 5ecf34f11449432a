"""Covariates of any type, as numbers that a regression can take."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats
from bochner.data.columns import is_missing
from bochner.data.table import Table
from bochner.design.study import fit_encoding

_COMMON = 0.02  # a rarer level has too few rows for curves of its own, and gets only a mean


@dataclass(frozen=True, eq=False)
class Covariates:
    """Standardised numbers, then indicators of levels and of missing cells.

    A missing number stands at its column's centre. `owners` names the covariate of each column,
    and `scales` has the unit of each numeric one.
    """

    rows: NDArray[np.float64]
    owners: tuple[str, ...]
    scales: tuple[float, ...]

    @classmethod
    def of(cls, table: Table) -> "Covariates":
        encoding = fit_encoding([table])
        rows = encoding.transform(table)
        gaps = {name: is_missing(column) for name, column in table.columns.items()}
        for j, name in enumerate(encoding.numeric):
            rows[:, j] = compress_tails(np.where(gaps[name], 0, rows[:, j]), 8)
        gaps = {name: gap for name, gap in gaps.items() if gap.any() and not gap.all()}
        return cls(
            np.column_stack([rows, *gaps.values()]), (*encoding.owners, *gaps), encoding.scale
        )

    @property
    def n_numeric(self) -> int:
        return len(self.scales)

    @cached_property
    def common(self) -> NDArray[np.intp]:
        """The columns that may interact: all numbers, which come first, and common indicators."""
        numeric = np.arange(len(self.owners)) < self.n_numeric
        return np.flatnonzero(numeric | (self.rows.mean(axis=0) >= _COMMON))


def compress_tails(rows: Floats, limit: float) -> Floats:
    """Centre the rows, after drawing in values beyond ±limit by a logarithm. It is monotone."""
    size = np.abs(rows)
    compressed = np.sign(rows) * (np.minimum(size, limit) + np.log1p(np.maximum(size - limit, 0)))
    return compressed - compressed.mean(axis=0)


def takes_many_values(rows: Floats) -> NDArray[np.bool_]:
    """Say which columns take more than two values. Any function of the others is linear."""
    return ((rows > rows.min(axis=0)) & (rows < rows.max(axis=0))).any(axis=0)


def leading(rows: Floats, most: int) -> Floats:
    """Return centred rows as their leading principal components."""
    return rows @ np.linalg.eigh(rows.T @ rows)[1][:, ::-1][:, :most]
