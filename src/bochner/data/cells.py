"""One column from the cells of an array, a list or a data frame's series."""

import sys
from datetime import date, datetime, timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from bochner.data.columns import (
    EXACT,
    Column,
    Labels,
    Ordered,
    Text,
    not_scalar,
    spell,
    with_missing,
)
from bochner.data.text import means_missing


def from_cells(name: str, cells: Any) -> Column:
    """Return cells as numbers, times, durations, categories, a matrix of vectors, or `Text`."""
    if isinstance(cells, Labels):
        return cells
    if is_a(cells, "pandas", "Series", "Index", "Categorical"):
        return _from_pandas(name, cells)
    if is_a(cells, "polars", "Series") and str(cells.dtype) in ("Object", "Int128", "UInt128"):
        cells = cells.to_list()  # Arrow has no such types
    if hasattr(cells, "__arrow_c_stream__") or is_a(cells, "pyarrow", "Array"):
        from bochner.data.arrow import from_arrow

        return from_arrow(name, cells)
    if isinstance(cells, list | tuple) and set(map(type, cells)) != {float}:
        return _from_objects(name, list(cells))
    array = np.asarray(detached(cells))
    if array.ndim != 1 and (array.ndim != 2 or array.dtype.kind not in "iufb"):
        raise not_scalar(name)
    if array.dtype.kind not in "iufbmM":
        return _from_objects(name, (cells if np.ma.isMaskedArray(cells) else array).tolist())
    if array.dtype.kind == "b" or array.dtype == np.float16:
        array = array.astype(np.float32)
    elif not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if np.ma.is_masked(cells):
        whole = array.dtype.kind in "iu" and array.ndim == 1
        return _from_objects(name, cells.tolist()) if whole else with_missing(array, cells.mask)
    return array


def is_a(data: Any, module: str, *classes: str) -> bool:
    """As `isinstance`, for the classes of a library that may not be loaded."""
    return isinstance(data, tuple(getattr(sys.modules.get(module), name, ()) for name in classes))


def detached(data: Any) -> Any:
    """Return a PyTorch tensor as an array, whatever its device and precision, or else `data`."""
    if not is_a(data, "torch", "Tensor"):
        return data
    narrow = data.is_floating_point() and data.element_size() < 4
    return (data.cpu().float() if narrow else data).numpy(force=True)


def _from_pandas(name: str, series: Any) -> Column:
    """Take what NumPy holds as it is, and what pandas added to it through Arrow."""
    array, dtype = getattr(series, "array", series), series.dtype
    if is_a(array, "pandas", "Categorical"):  # whose levels may be any objects, such as intervals
        labels = Labels.from_values(map(spell, array.categories)).at(array.codes)
        return Ordered(labels.codes, labels.levels) if array.ordered else labels
    if is_a(dtype, "pandas", "PeriodDtype"):
        return from_cells(name, array.to_timestamp())
    if isinstance(dtype, np.dtype) or is_a(dtype, "pandas", "IntervalDtype"):
        return from_cells(name, np.asarray(array))
    import pyarrow

    return from_cells(
        name, pyarrow.array(array.to_dense() if hasattr(array, "to_dense") else array)
    )


def _from_objects(name: str, cells: list[Any]) -> Column:
    if set(map(type, cells)) - {type(None)} == {str}:
        return Text.from_values(cells)
    pandas = sys.modules.get("pandas")
    markers = {id(None), id(np.ma.masked), *(map(id, (pandas.NA, pandas.NaT)) if pandas else ())}
    cells = [None if id(c) in markers or (isinstance(c, float) and c != c) else c for c in cells]
    kinds = set(map(type, cells)) - {type(None)}
    if pandas and kinds == {pandas.Period}:
        return _from_objects(name, [cell and cell.start_time for cell in cells])
    # Among cells that are surely no names, a word such as NA means a missing value.
    if kinds & {float, timedelta} and all(
        means_missing(c.strip()) for c in cells if type(c) is str
    ):
        cells, kinds = [None if type(cell) is str else cell for cell in cells], kinds - {str}

    def all_are(*types: Any) -> bool:
        return all(issubclass(kind, types) for kind in kinds)

    if kinds and all_are(timedelta, np.timedelta64):
        return np.array(cells, "timedelta64[us]")
    if all_are(Real, Decimal, np.bool_):
        floats = np.array(cells, np.float64)
        if all_are(Integral, Decimal) and (np.abs(floats) >= EXACT).any():
            return Text.from_values(None if cell is None else spell(cell) for cell in cells)
        return floats.astype(np.int64) if all_are(Integral) and None not in cells else floats
    if all_are(date, np.datetime64):
        return np.array([*map(_in_utc, cells)], "datetime64[us]")
    if any(
        hasattr(kind, "__len__") for kind in kinds - {str, np.str_, bytes, np.bytes_, bytearray}
    ):
        return _vectors(name, cells)
    if any(issubclass(kind, complex) for kind in kinds):
        raise not_scalar(name)
    return Text.from_values(None if cell is None else spell(cell) for cell in cells)


def _vectors(name: str, cells: list[Any]) -> Column:
    try:
        rows = [None if cell is None else np.asarray(detached(cell)) for cell in cells]
        blank = np.full(next(row for row in rows if row is not None).shape, np.nan, np.float32)
        stacked = np.stack([blank if row is None else row for row in rows])
        matrix = stacked.astype(float) if stacked.dtype == object else stacked
    except (TypeError, ValueError):
        raise not_scalar(name) from None
    return from_cells(name, matrix.reshape(len(rows), -1) if matrix.size else [None] * len(rows))


def _in_utc(cell: Any) -> Any:
    if type(cell) is datetime and cell in (datetime.min, datetime.max):  # a cursor's infinity
        return None
    aware = isinstance(cell, datetime) and cell.tzinfo is not None
    return cell.replace(tzinfo=None) - cell.utcoffset() if aware else cell
