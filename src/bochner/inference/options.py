"""The options by which a user says how the rows were collected, and the `Design` that they give."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from bochner._errors import InputError, check_count
from bochner.data.columns import Column, factorize
from bochner.data.serial import NOTICEABLE, autocorrelation_time
from bochner.data.table import Table, as_table
from bochner.inference.design import MIN_UNITS, Design

PerRow: TypeAlias = Any
"""The name of a column; or a value for each row, as one array for each sample."""
BlockLength: TypeAlias = int | Literal["auto"] | None

_TIMES_IN_A_BLOCK = 8
_ENOUGH_BLOCKS = 12


@dataclass(frozen=True, eq=False)
class DesignOptions:
    groups: PerRow = None
    block_length: BlockLength = None

    def __post_init__(self) -> None:
        if self.groups is not None and self.block_length is not None:
            raise InputError("Give `groups` or `block_length`, not both.")

    @property
    def keys(self) -> list[str]:
        """The columns that the options name."""
        return [str(self.groups)] if isinstance(self.groups, str | int) else []

    def design(self, whole: Mapping[str, Table], measured: Sequence[Table]) -> Design:
        """Return the design of the samples `whole`, whose measurements are `measured`."""
        sizes = [len(table) for table in whole.values()]
        length = _block_length(self.block_length, measured)
        units = [np.arange(n) * max(1, n // (length or 1)) // max(1, n) for n in sizes]
        if self.groups is not None:
            units = [factorize(column)[0] for column in _per_row("groups", self.groups, whole)]
        for codes, source in zip(units, whole, strict=True):
            if (codes < 0).any():
                raise InputError(f"{np.sum(codes < 0)} row(s) of {source} have no group.")
        starts = np.cumsum([0, *(codes.max(initial=-1) + 1 for codes in units[:-1])])
        unit = np.concatenate(units) + np.repeat(starts, sizes)
        resampled = "groups" if self.groups is not None else "blocks" if length else "rows"
        return Design(np.repeat(np.arange(len(sizes)), sizes), unit, resampled, length)


def _per_row(option: str, value: PerRow, tables: Mapping[str, Table]) -> list[Column]:
    if isinstance(value, str | int):
        return [table[table.find(value, source)] for source, table in tables.items()]
    arrays = [value] if len(tables) == 1 else value
    if not isinstance(arrays, tuple | list) or len(arrays) != len(tables):
        raise InputError(f"`{option}` must name a column, or be a pair: those of x, those of y.")
    given = [as_table(array, option) for array in arrays]
    for each, (source, table) in zip(given, tables.items(), strict=True):
        if len(each) != len(table) or len(each.names) != 1:
            raise InputError(f"{source} has {len(table)} rows, but `{option}` has {len(each)}.")
    return [each[each.names[0]] for each in given]


def _block_length(asked: BlockLength, tables: Sequence[Table]) -> int | None:
    if asked is None:
        return None
    longest, name = max(map(autocorrelation_time, tables))
    n_rows, enough = min(map(len, tables)), round(_TIMES_IN_A_BLOCK * longest)
    if asked == "auto":
        if 3 * longest > n_rows // MIN_UNITS:
            raise InputError(
                f"Column {name!r} stays correlated over about {longest:.0f} rows, which leaves "
                "too few independent stretches to test. Is it a trend, or is the table sorted?"
            )
        return min(n_rows // MIN_UNITS, enough)
    check_count("block_length", asked)
    # Short blocks resemble their neighbours, which gives false alarms.
    return asked if longest < NOTICEABLE else max(asked, min(n_rows // _ENOUGH_BLOCKS, enough))
