"""Matching new rows to the columns that a model, a sketch or a witness was fitted on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._errors import InputError, listing
from bochner.data.columns import Column, Labels
from bochner.data.encoding import Encoding
from bochner.data.matching import match_columns, named_like
from bochner.data.table import Table, as_table, fold, renamed


def fitted_names(
    given: Sequence[str], fitted: Sequence[str], source: str, owner: str, *, by_name: bool
) -> list[str]:
    """Return the `given` columns' names as `owner` knows them. Columns new to it keep theirs."""
    if not by_name:
        if len(given) != len(fitted):
            raise InputError(
                f"{source} has {len(given)} column(s), but {owner} was fitted on {len(fitted)}: "
                f"{listing(fitted)}."
            )
        return list(fitted)
    spelling = {fold(name): name for name in fitted if name not in given}
    names = [name if name in fitted else spelling.pop(fold(name), name) for name in given]
    if missing := listing(spelling.values()):
        raise InputError(
            f"{owner.capitalize()} needs column {missing}, but there is no column {missing} in "
            f"{source}, only {listing(given, 12)}."
        )
    return names


def match_fitted(
    table: Table, layout: Table, source: str, owner: str, *, positions: Sequence[str] = ()
) -> Table:
    """Return the columns of `layout`, a row that shows their kinds, from a new table.

    They are matched by name if both tables have names. Otherwise the new table must have just
    the columns `positions`, which by default are the layout's own.
    """
    by_name = table.named and layout.named
    fitted = layout.names if by_name else positions or layout.names
    table = named_like(layout, table) if by_name else table
    table = renamed(table, fitted_names(table.names, fitted, source, owner, by_name=by_name))
    tables = {owner: replace(layout, named=True), source: replace(table, named=True)}
    return match_columns(tables, columns=layout.names, fixed=True).tables[source]


def encode_points(points: Any, name: str, layout: Table, encoding: Encoding) -> NDArray[np.float64]:
    """Encode the argument `name`: complete rows at which to evaluate a fitted function."""
    table = as_table(points, name, columns=layout.names if layout.named else None)
    table = match_fitted(table, layout, f"`{name}`", "the fit")
    if not table.complete().all():
        raise InputError(f"`{name}` has missing or infinite cells. Leave those rows out first.")
    return encoding.transform(table)


def layout_of(encoding: Encoding, names: Sequence[str], *, named: bool) -> Table:
    """Return one row that shows the kind of each column. Those not encoded can be of any kind."""
    row: dict[str, Column] = {name: np.full(1, np.nan) for name in names}
    row |= {name: np.array([c]) for name, c in zip(encoding.numeric, encoding.center, strict=True)}
    row |= {
        name: Labels(np.array([0 if own else -1], np.int32), own)
        for name, own in encoding.levels.items()
    }
    return Table(row, 1, named)
