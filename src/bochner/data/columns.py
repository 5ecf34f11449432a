"""The three kinds of column: numbers, labels and times."""

import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any, Self, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from bochner._errors import InputError

EXACT = 2**53  # beyond it, floats skip whole numbers


@dataclass(frozen=True, eq=False)
class Labels:
    """A column of text, as positions in its distinct `levels`. A missing cell is −1."""

    codes: NDArray[np.int32]
    levels: tuple[str, ...]

    @classmethod
    def from_values(cls, values: Iterable[str | None]) -> Self:
        """Number the values in order of first appearance."""
        seen: dict[str, int] = {}
        codes = [-1 if v is None else seen.setdefault(v, len(seen)) for v in values]
        return cls(np.array(codes, np.int32), tuple(seen))

    @classmethod
    def numbered(cls, codes: NDArray[np.integer]) -> "Labels":
        """Return codes as a category whose levels are their numbers."""
        return cls(codes.astype(np.int32), tuple(map(str, range(codes.max() + 1))))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "Labels":
        return Labels(self.codes[rows], self.levels)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array([*self.levels, None], dtype or object)[self.codes]

    def rename(self, names: Iterable[str | None]) -> "Labels":
        """Give each level a new name. Levels with one name merge, and None means missing."""
        return Labels.from_values(names).at(self.codes)

    def at(self, codes: NDArray[Any]) -> "Labels":
        """Return the cells at some positions, among which −1 gives a missing cell."""
        return Labels(np.append(self.codes, np.int32(-1))[codes], self.levels)

    def counts(self) -> NDArray[np.intp]:
        """Count the cells of each level."""
        return np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:]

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


class Text(Labels):
    """Words as they arrived, of which it is not yet known whether they are numbers."""


class Ordered(Labels):
    """Categories as they arrived, with their levels from the least to the greatest."""


Column: TypeAlias = NDArray[Any] | Labels
"""Labels, or an array of integers, of floats (NaN is missing) or of datetime64 (NaT is)."""
AnyColumn = TypeVar("AnyColumn", bound=Column)


def kind_of(column: Column) -> str:
    """Return "numbers", "labels" or "times"."""
    if isinstance(column, Labels):
        return "labels"
    return "times" if column.dtype.kind == "M" else "numbers"


def is_missing(column: Column) -> NDArray[np.bool_]:
    """Say which cells hold no usable value. Infinite numbers count as missing."""
    return column.codes < 0 if isinstance(column, Labels) else ~np.isfinite(column)


def in_range(column: Column, ends: tuple[float, float]) -> NDArray[np.bool_]:
    """Say which numbers are above the first end and at most the second, in double precision."""
    values = np.asarray(column, np.float64)
    return (ends[0] < values) & (values <= ends[1]) & np.isfinite(values)


def is_whole(values: NDArray[Any]) -> bool:
    """Say whether no number has a fraction. The first few often settle it."""
    return values.dtype.kind in "iu" or not any(
        (p > np.floor(p)).any() for p in (values[:100], values)
    )


def with_missing(values: NDArray[Any], missing: NDArray[np.bool_]) -> NDArray[Any]:
    return np.where(
        missing, values.dtype.type("NaT") if values.dtype.kind in "mM" else np.nan, values
    )


def blank_like(column: Column, n_rows: int) -> Column:
    """Return a column of the same kind in which every cell is missing."""
    if isinstance(column, Labels):
        return Labels(np.full(n_rows, -1, np.int32), ())
    return np.full(n_rows, np.datetime64("NaT", "us") if kind_of(column) == "times" else np.nan)


def concatenate(columns: Sequence[AnyColumn]) -> AnyColumn:
    """Join columns of one kind end to end."""
    labels = [column for column in columns if isinstance(column, Labels)]
    if not labels:
        arrays = [np.asarray(column) for column in columns]
        # NumPy would take the finest unit, and nanoseconds end in 2262.
        mixed = len({array.dtype for array in arrays}) > 1 and kind_of(arrays[0]) == "times"
        return cast(AnyColumn, np.concatenate(arrays, dtype="M8[us]" if mixed else None))
    levels = tuple(dict.fromkeys(level for column in labels for level in column.levels))
    return cast(
        AnyColumn, Labels(np.concatenate([each.positions(levels) for each in labels]), levels)
    )


def joint_order(orders: Iterable[Sequence[str]]) -> tuple[str, ...]:
    """Return the one order of levels that follows from the orders of some of them, if one does.

    >>> joint_order([("low", "high"), ("low", "mid"), ("mid", "high")]), joint_order(["ab", "ac"])
    (('low', 'mid', 'high'), ())
    """
    orders = {tuple(order) for order in orders} - {()}
    if len(orders) == 1:
        return orders.pop()
    levels = {level for order in orders for level in order}
    steps = {step for order in orders for step in pairwise(order)}
    with suppress(ValueError):  # numbers that all rise need no neighbours to show their order
        if all(float(low) < float(high) for low, high in steps):
            return tuple(sorted(levels, key=float))
    sorter = TopologicalSorter[str](dict.fromkeys(levels, ()))
    for low, high in steps:
        sorter.add(high, low)
    with suppress(CycleError):
        order = tuple(sorter.static_order())
        if steps.issuperset(pairwise(order)):
            return order
    return ()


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


def as_written(column: Column) -> Labels:
    """Return a column of names, such as bag ids, as labels. Only an empty cell is missing."""
    if not isinstance(column, Labels):
        codes, values = factorize(column if column.dtype.kind != "M" else column.astype("M8[us]"))
        if column.dtype == np.float32:  # whose 0.1 has many more digits as a double
            values = [v if v.is_integer() else float(str(np.float32(v))) for v in values]
        return Labels(codes.astype(np.int32), tuple(map(spell, values)))
    return column.rename(unicodedata.normalize("NFC", w.strip()) or None for w in column.levels)


def spell(cell: object) -> str:
    """Write a typed cell as it would stand in a text file."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < EXACT:
        return str(int(cell))
    if isinstance(cell, Decimal) and cell == cell.to_integral():
        return f"{cell.to_integral():f}"
    if isinstance(cell, datetime):
        return str(cell).removesuffix(" 00:00:00")
    if isinstance(cell, bytes | bytearray):
        return cell.decode(errors="backslashreplace")
    return str(cell)


def not_scalar(name: str) -> InputError:
    return InputError(
        f"Column {name!r} must hold one real number, one word, or a list of numbers of one length "
        "in each row. Exclude or split it."
    )


def quantiles(values: NDArray[np.floating], shares: Sequence[float]) -> NDArray[np.float64]:
    """As `np.quantile`, whose overhead would be most of the work on each column of a wide table."""
    last = len(values) - 1
    return np.interp(last * np.array(shares), np.arange(last + 1.0), np.sort(values))
