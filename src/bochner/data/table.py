"""One form for every kind of input: named columns of equal length."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bochner._errors import InputError, listing
from bochner.data.columns import Column, Labels, concatenate, is_missing
from bochner.data.text import interpret


@dataclass(frozen=True, eq=False)
class Table:
    """Columns by name. Those of a plain array are not `named`: they are called "0", "1", ..."""

    columns: Mapping[str, Column]
    n_rows: int
    named: bool = True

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
        return Table({name: c[rows] for name, c in self.columns.items()}, n_rows, self.named)

    def complete(self) -> NDArray[np.bool_]:
        """Say which rows have no missing cell."""
        missing = np.zeros(self.n_rows, bool)
        for column in self.columns.values():
            missing |= is_missing(column)
        return ~missing


def fold(name: str) -> str:
    """Return the form in which two spellings of one column's name are equal."""
    return name.strip().casefold()


def stack(tables: Sequence[Table]) -> Table:
    """Put tables with the same columns one under another."""
    columns = {name: concatenate([table[name] for table in tables]) for name in tables[0].names}
    return Table(columns, sum(map(len, tables)), tables[0].named)


def spread_rows(n_rows: int, most: int) -> NDArray[np.intp]:
    """Return up to `most` positions from all over a table, sorted, and the same on every call."""
    if n_rows <= most:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(n_rows).choice(n_rows, most, replace=False))


def as_table(data: Any, source: str) -> Table:
    """Read an array, a list of rows, a dict of columns, or a pandas, Polars or Arrow table.

    `source` names the argument in messages. Numeric columns are not copied, and never written to.
    """
    if isinstance(data, Table):
        return data
    if isinstance(data, Mapping):
        return _from_columns([(str(k), _from_cells(str(k), v)) for k, v in data.items()], source)
    if not isinstance(data, np.ndarray | list | tuple):
        import narwhals as nw

        frame = nw.from_native(data, eager_only=True, allow_series=True, pass_through=True)
        if isinstance(frame, nw.Series):
            return Table({"0": _from_series(frame)}, len(frame), named=False)
        if isinstance(frame, nw.DataFrame):
            columns = [(str(series.name), _from_series(series)) for series in frame.iter_columns()]
            table = _from_columns(columns, source)
            return replace(table, named=list(frame.columns) != list(range(len(columns))))
    return _from_array(data, source)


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


def _from_array(data: Any, source: str) -> Table:
    try:
        array = np.asanyarray(data)
    except ValueError as error:
        raise InputError(f"The rows of `{source}` differ in length.") from error
    if array.ndim == 0:
        raise InputError(f"`{source}` must be an array or a table; got {type(data).__name__}.")
    if array.dtype.names:
        return as_table({name: array[name] for name in array.dtype.names}, source)
    if array.dtype.kind == "U" and not isinstance(data, np.ndarray):
        array = np.array(data, object)  # rows that mix numbers and words keep their numbers
    array = _two_dimensional(array if np.ma.isMaskedArray(array) else np.asarray(array), source)
    columns = {str(j): _from_cells(str(j), array[:, j]) for j in range(array.shape[1])}
    return Table(columns, len(array), named=False)


def _from_columns(columns: list[tuple[str, Column]], source: str) -> Table:
    if repeated := [name for name, n in Counter(name for name, _ in columns).items() if n > 1]:
        raise InputError(f"`{source}` has more than one column named {listing(repeated)}.")
    lengths = {len(column) for _, column in columns}
    if len(lengths) > 1:
        raise InputError(f"The columns of `{source}` differ in length: {listing(sorted(lengths))}.")
    return Table(dict(columns), max(lengths, default=0))


def _from_series(series: Any) -> Column:
    import narwhals as nw

    name, dtype = str(series.name), series.dtype
    if dtype.is_numeric() or dtype == nw.Boolean:
        plain = (dtype.is_integer() or dtype.is_float()) and not series.null_count()
        return _from_cells(name, (series if plain else series.cast(nw.Float64)).to_numpy())
    if dtype == nw.Datetime:
        return series.dt.replace_time_zone(None).to_numpy()
    if dtype == nw.Duration:
        return _from_cells(name, series.to_numpy())
    missing = series.is_null().to_list()
    cells = [None if gap else cell for cell, gap in zip(series.to_list(), missing, strict=True)]
    if dtype in (nw.Categorical, nw.Enum):  # the user's word that these are categories
        return Labels.from_values(None if cell is None else str(cell) for cell in cells)
    return _from_objects(name, cells)


def _from_cells(name: str, cells: Any) -> Column:
    if isinstance(cells, Labels):
        return cells
    if np.ma.isMaskedArray(cells):
        return _from_objects(name, cells.tolist())
    array = np.asarray(cells)
    if array.ndim != 1 or array.dtype.kind == "c":
        raise InputError(f"Column {name!r} must hold one real number or one word in each row.")
    if array.dtype.kind == "m":
        return array / np.timedelta64(1, "s")
    if array.dtype.kind == "b" or array.dtype == np.float16:
        return array.astype(np.float32)
    return array if array.dtype.kind in "iufM" else _from_objects(name, list(cells))


def _from_objects(name: str, cells: list[Any]) -> Column:
    kinds = set(map(type, cells)) - {type(None)}
    if all(issubclass(kind, Real | np.bool_) for kind in kinds):
        return np.array([np.nan if cell is None else cell for cell in cells], np.float64)
    if all(issubclass(kind, date) for kind in kinds):
        return np.array(cells, "datetime64[us]")
    if any(issubclass(kind, list | tuple | dict | np.ndarray | complex) for kind in kinds):
        raise InputError(f"Column {name!r} must hold one real number or one word in each row.")
    return interpret(name, Labels.from_values(None if c is None else str(c) for c in cells))
