"""The three kinds of column: numbers, labels and times."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Labels:
    """A column of text, as positions in its distinct `levels`. A missing cell is −1."""

    codes: NDArray[np.int32]
    levels: tuple[str, ...]

    @classmethod
    def from_values(cls, values: Iterable[str | None]) -> "Labels":
        """Number the values in order of first appearance."""
        seen: dict[str, int] = {}
        codes = [-1 if v is None else seen.setdefault(v, len(seen)) for v in values]
        return cls(np.array(codes, np.int32), tuple(seen))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "Labels":
        return Labels(self.codes[rows], self.levels)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array([*self.levels, None], dtype or object)[self.codes]

    def rename(self, names: Iterable[str | None]) -> "Labels":
        """Give each level a new name. Levels with one name merge, and None means missing."""
        new = Labels.from_values(names)
        return Labels(np.append(new.codes, np.int32(-1))[self.codes], new.levels)

    def compact(self) -> "Labels":
        """Forget the levels that no cell uses."""
        codes, levels = factorize(self)
        return Labels(codes.astype(np.int32), tuple(levels))

    def positions(self, levels: Sequence[str]) -> NDArray[np.int32]:
        """Return each cell's position in `levels`: len(levels) if not there, −1 if missing."""
        index = {level: i for i, level in enumerate(levels)}
        lookup = [*(index.get(level, len(levels)) for level in self.levels), -1]
        return np.array(lookup, np.int32)[self.codes]

    def tolist(self) -> list[str | None]:
        return np.asarray(self).tolist()


Column: TypeAlias = NDArray[Any] | Labels
"""Labels, or an array of integers, of floats (NaN is missing) or of datetime64 (NaT is)."""


def kind_of(column: Column) -> str:
    """Return "numbers", "labels" or "times"."""
    if isinstance(column, Labels):
        return "labels"
    return "times" if column.dtype.kind == "M" else "numbers"


def is_missing(column: Column) -> NDArray[np.bool_]:
    """Say which cells hold no usable value. Infinite numbers count as missing."""
    return column.codes < 0 if isinstance(column, Labels) else ~np.isfinite(column)


def blank_like(column: Column, n_rows: int) -> Column:
    """Return a column of the same kind in which every cell is missing."""
    if isinstance(column, Labels):
        return Labels(np.full(n_rows, -1, np.int32), ())
    return np.full(n_rows, np.datetime64("NaT", "us") if kind_of(column) == "times" else np.nan)


def concatenate(columns: Sequence[Column]) -> Column:
    """Join columns of one kind end to end."""
    labels = [column for column in columns if isinstance(column, Labels)]
    if not labels:
        return np.concatenate([np.asarray(column) for column in columns])
    levels = tuple(dict.fromkeys(level for column in labels for level in column.levels))
    return Labels(np.concatenate([column.positions(levels) for column in labels]), levels)


def factorize(column: Column) -> tuple[NDArray[np.intp], list[Any]]:
    """Number a column's distinct values in order of first appearance, and list them.

    This is how a column names groups of rows. Missing cells get −1.
    """
    present = ~is_missing(column)
    values = column.codes if isinstance(column, Labels) else column
    _, first, inverse = np.unique(values[present], return_index=True, return_inverse=True)
    codes = np.full(len(column), -1, np.intp)
    codes[present] = np.argsort(np.argsort(first))[inverse]
    return codes, column[np.flatnonzero(present)[np.sort(first)]].tolist()
