"""One form for every kind of input: named columns of equal length."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bochner._errors import InputError, listing
from bochner.data.cells import Text, as_written, from_cells
from bochner.data.columns import Column, Labels, concatenate, is_missing
from bochner.data.text import interpret

Names: TypeAlias = str | int | Iterable[str | int] | None


@dataclass(frozen=True, eq=False)
class Table:
    """Columns by name. Those of a plain array are not `named`: they are called "0", "1", ...

    `unread` lists the columns of a file that the user's choice left out.
    """

    columns: Mapping[str, Column]
    n_rows: int
    named: bool = True
    unread: tuple[str, ...] = ()

    def __len__(self) -> int:
        return self.n_rows

    def __getitem__(self, name: str) -> Column:
        return self.columns[name]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.columns)

    def find(self, name: object, source: str = "the table") -> str:
        """Return this table's spelling of a column's name, which may differ in case or padding."""
        if str(name) in self.columns:
            return str(name)
        alike = [own for own in self.columns if fold(own) == fold(str(name))]
        if len(alike) != 1:
            raise InputError(f"{source} has no column {name!r}. It has {listing(self.names, 12)}.")
        return alike[0]

    def select(self, names: Iterable[str]) -> "Table":
        return replace(self, columns={name: self.columns[name] for name in names})

    def take(self, rows: slice | NDArray[Any]) -> "Table":
        """Return the rows picked by a slice, positions or a mask."""
        if not isinstance(rows, slice) and rows.dtype == bool:
            rows = np.flatnonzero(rows)
        n_rows = len(range(self.n_rows)[rows] if isinstance(rows, slice) else rows)
        return replace(self, columns={k: c[rows] for k, c in self.columns.items()}, n_rows=n_rows)

    def compact(self) -> "Table":
        """Forget the levels that no row uses."""
        columns = {k: c.compact() if isinstance(c, Labels) else c for k, c in self.columns.items()}
        return replace(self, columns=columns)

    def complete(self) -> NDArray[np.bool_]:
        """Say which rows have no missing cell."""
        missing = np.zeros(self.n_rows, bool)
        for column in self.columns.values():
            missing |= is_missing(column)
        return ~missing


def fold(name: str) -> str:
    """Return the form in which two spellings of one column's name are equal."""
    return "_".join(unicodedata.normalize("NFKC", name).casefold().split())


def stack(tables: Sequence[Table]) -> Table:
    """Put tables with the same columns one under another."""
    columns = {name: concatenate([table[name] for table in tables]) for name in tables[0].names}
    return replace(tables[0], columns=columns, n_rows=sum(map(len, tables)))


def spread_rows(n_rows: int, most: int) -> NDArray[np.intp]:
    """Return up to `most` positions from all over a table, sorted, and the same on every call."""
    if n_rows <= most:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(n_rows).choice(n_rows, most, replace=False))


def as_table(
    data: Any, source: str, *, columns: Names = None, exclude: Names = None, text: Names = ()
) -> Table:
    """Read an array, a list of rows, a dict of columns, or a pandas, Polars or Arrow table.

    `source` names the argument in messages. Numeric columns are not copied, and never written to.
    Columns that `columns` and `exclude` rule out are not looked at, so they cannot cause an error:
    they are left blank, for `match_columns` to drop. Words in `text` columns stay as written.
    """
    if isinstance(data, Table):
        return data
    raw, n_rows, named = _split(data, source)
    names = [name for name, _ in raw]
    verbatim = set(pick(names, text))
    # Names that are not here may belong to a table that is matched with this one by position.
    used = set(pick(names, columns) or names).difference(pick(names, exclude)) | verbatim
    if repeated := [name for name, n in Counter(names).items() if n > 1 and name in used]:
        raise InputError(f"`{source}` has more than one column named {listing(repeated)}.")

    converted: dict[str, Column] = {}
    for name, cells in raw:
        if name not in used:
            converted[name] = np.broadcast_to(np.nan, n_rows)
        elif isinstance(column := from_cells(name, cells), Text):
            converted[name] = as_written(column) if name in verbatim else interpret(name, column)
        else:
            converted[name] = column
    return Table(converted, n_rows, named)


def as_names(names: Names) -> list[str]:
    """Return an option that names one column or several as a list."""
    if names is None:
        return []
    return [str(names)] if isinstance(names, str | Integral) else [*map(str, names)]  # type: ignore[arg-type]


def pick(names: Sequence[str], asked: Names) -> list[str]:
    """Return those of `names` that are asked for, in any letter case if not in the exact one."""
    wanted = set(as_names(asked))
    loosely = set(map(fold, wanted.difference(names)))
    return [name for name in names if name in wanted or (loosely and fold(name) in loosely)]


def as_matrix(data: ArrayLike, source: str) -> NDArray[np.floating]:
    """Return finite numbers of shape (n, d). A 1-D input is one column; float32 stays float32."""
    if not (isinstance(data, np.ndarray) and type(data) is np.ndarray and data.dtype.kind == "f"):
        table = as_table(data, source)
        for name, column in table.columns.items():
            if isinstance(column, Labels) or column.dtype.kind == "M":
                raise InputError(f"Column {name!r} of `{source}` does not hold numbers.")
        columns = [np.asarray(column, np.float64) for column in table.columns.values()]
        data = np.column_stack(columns) if columns else np.empty((len(table), 0))
    matrix = _two_dimensional(data, source)
    if matrix.size and not (np.isfinite(matrix.min()) and np.isfinite(matrix.max())):
        raise InputError(
            f"Column {np.isfinite(matrix).all(axis=0).argmin()} of `{source}` has missing or "
            "infinite cells. Leave those rows out first."
        )
    return matrix


def _two_dimensional(array: NDArray[Any], source: str) -> NDArray[Any]:
    if array.ndim not in (1, 2):
        raise InputError(
            f"`{source}` must be a table of rows and columns; got shape {array.shape}."
        )
    return array[:, None] if array.ndim == 1 else array


def _split(data: Any, source: str) -> tuple[list[tuple[str, Any]], int, bool]:
    """Return each column's name and cells, the number of rows, and whether the names are real."""
    if isinstance(data, list | tuple) and data and all(isinstance(row, Mapping) for row in data):
        keys = dict.fromkeys(key for row in data for key in row)
        data = {key: [row.get(key) for row in data] for key in keys}
    if isinstance(data, Mapping):
        for name, cells in data.items():
            if isinstance(cells, str) or not isinstance(cells, Sized):
                raise InputError(f"Column {name!r} of `{source}` must hold one value for each row.")
        if len(lengths := sorted({*map(len, data.values())})) > 1:
            raise InputError(f"The columns of `{source}` differ in length: {listing(lengths)}.")
        return [(str(name), cells) for name, cells in data.items()], max(lengths, default=0), True
    if not isinstance(data, np.ndarray | list | tuple):
        import narwhals as nw

        try:
            frame = nw.from_native(data, allow_series=True, pass_through=True)
        except nw.exceptions.DuplicateError:
            names = [*map(str, getattr(data, "column_names", None) or data.columns)]
            twice = listing(name for name, n in Counter(names).items() if n > 1)
            raise InputError(f"`{source}` has more than one column named {twice}.") from None
        if isinstance(frame, nw.Series):
            return [("0", frame)], len(frame), False
        if isinstance(frame, nw.DataFrame):
            named = list(frame.columns) != list(range(len(frame.columns)))
            return [(str(c.name), c) for c in frame.iter_columns()], len(frame), named
    return _split_array(data, source)


def _split_array(data: Any, source: str) -> tuple[list[tuple[str, Any]], int, bool]:
    try:
        array = np.asanyarray(data)
    except ValueError as error:
        raise InputError(f"The rows of `{source}` differ in length.") from error
    if array.ndim == 0:
        raise InputError(f"`{source}` must be an array or a table; got {type(data).__name__}.")
    if array.dtype.names:
        return _split({name: array[name] for name in array.dtype.names}, source)
    if array.dtype.kind == "U" and not isinstance(data, np.ndarray):
        array = np.array(data, object)  # rows that mix numbers and words keep their numbers
    array = _two_dimensional(array if np.ma.isMaskedArray(array) else np.asarray(array), source)
    return [(str(j), array[:, j]) for j in range(array.shape[1])], len(array), False
