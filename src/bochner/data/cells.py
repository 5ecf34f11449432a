"""One column from the cells of an array, a list or a data frame's series."""

import sys
import unicodedata
from collections.abc import Iterable
from datetime import date, datetime, timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from bochner._errors import InputError
from bochner.data.columns import Column, Labels, factorize
from bochner.data.text import is_gap


class Text(Labels):
    """Words as they arrived, of which it is not yet known whether they are numbers."""

    @classmethod
    def of(cls, values: Iterable[str | None]) -> "Text":
        labels = Labels.from_values(values)
        return cls(labels.codes, labels.levels)


def from_cells(name: str, cells: Any) -> Column:
    """Return cells as numbers, times, declared categories, or `Text` that is yet to be read."""
    if isinstance(cells, Labels):
        return cells
    if not isinstance(cells, np.ndarray | list | tuple | range):
        import narwhals as nw

        series = nw.from_native(cells, allow_series=True, pass_through=True)
        if isinstance(series, nw.Series):
            return _from_series(name, series)
    if isinstance(cells, list | tuple) and not set(map(type, cells)) <= {int, float}:
        return _from_objects(name, list(cells))
    array = np.asarray(cells)
    if array.ndim != 1 or array.dtype.kind in "cV":
        raise _not_scalar(name)
    if array.dtype.kind not in "iufbmM":
        return _from_objects(name, (cells if np.ma.isMaskedArray(cells) else array).tolist())
    if array.dtype.kind == "m":
        array = array / np.timedelta64(1, "s")
    elif array.dtype.kind == "b" or array.dtype == np.float16:
        array = array.astype(np.float32)
    elif not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if np.ma.is_masked(cells):
        return np.where(
            cells.mask, array.dtype.type("NaT") if array.dtype.kind == "M" else np.nan, array
        )
    return array


def as_written(column: Column) -> Labels:
    """Return a column of names, such as bag ids, as labels. Only an empty cell is missing."""
    if not isinstance(column, Labels):
        codes, values = factorize(column if column.dtype.kind != "M" else column.astype("M8[us]"))
        return Labels(codes.astype(np.int32), tuple(map(spell, values)))
    return column.rename(unicodedata.normalize("NFC", w.strip()) or None for w in column.levels)


def spell(cell: object) -> str:
    """Write a typed cell as it would stand in a text file."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return str(int(cell))
    if isinstance(cell, datetime):
        return str(cell).removesuffix(" 00:00:00")
    if isinstance(cell, bytes | bytearray):
        return cell.decode(errors="backslashreplace")
    return str(cell)


def _from_series(name: str, series: Any) -> Column:
    import narwhals as nw

    dtype = series.dtype
    if dtype.is_numeric() or dtype == nw.Boolean:
        plain = (dtype.is_integer() or dtype.is_float()) and not series.null_count()
        return from_cells(name, (series if plain else series.cast(nw.Float64)).to_numpy())
    if dtype == nw.Datetime:
        series = series.dt.convert_time_zone("UTC") if dtype.time_zone else series
        return series.dt.replace_time_zone(None).to_numpy()
    if dtype == nw.Duration:
        return from_cells(name, series.to_numpy())
    missing = series.is_null().to_list()
    cells = [None if gap else cell for cell, gap in zip(series.to_list(), missing, strict=True)]
    if dtype in (nw.Categorical, nw.Enum):  # the user's word that these are categories
        return Labels.from_values(None if cell is None else spell(cell) for cell in cells)
    return _from_objects(name, cells)


def _from_objects(name: str, cells: list[Any]) -> Column:
    kinds = set(map(type, cells)) - {type(None)}
    if kinds == {str}:
        return Text.of(cells)
    pandas = sys.modules.get("pandas")
    gaps = {id(None), id(np.ma.masked), *(map(id, (pandas.NA, pandas.NaT)) if pandas else ())}
    cells = [None if id(c) in gaps or (isinstance(c, float) and c != c) else c for c in cells]
    kinds = set(map(type, cells)) - {type(None)}

    if float in kinds and all(is_gap(cell.strip()) for cell in cells if type(cell) is str):
        cells, kinds = [None if type(cell) is str else cell for cell in cells], kinds - {str}

    def all_are(*types: type) -> bool:
        return all(issubclass(kind, types) for kind in kinds)

    if kinds and all_are(timedelta, np.timedelta64):
        return from_cells(name, np.array(cells, "timedelta64[us]"))
    if all_are(Real, Decimal, np.bool_):
        whole = all_are(Integral) and all(c is not None and abs(c) < 2**63 for c in cells)
        return np.array(cells, np.int64 if whole else np.float64)
    if all_are(date, np.datetime64):
        return np.array([*map(_in_utc, cells)], "datetime64[us]")
    if any(issubclass(kind, list | tuple | dict | set | np.ndarray | complex) for kind in kinds):
        raise _not_scalar(name)
    return Text.of(None if cell is None else spell(cell) for cell in cells)


def _in_utc(cell: Any) -> Any:
    aware = isinstance(cell, datetime) and cell.tzinfo is not None
    return cell.replace(tzinfo=None) - cell.utcoffset() if aware else cell


def _not_scalar(name: str) -> InputError:
    return InputError(
        f"Column {name!r} must hold one real number or one word in each row. Exclude or split it."
    )
