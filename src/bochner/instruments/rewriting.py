"""A copy of the user's own table, with some columns replaced."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._errors import InputError
from bochner.data.cells import detached, is_a
from bochner.data.table import Table, vector_of


def with_columns(data: Any, table: Table, new: Mapping[str, NDArray[np.float64]]) -> Any:
    """`table` is `data` as it was read. Cells that are NaN in `new` were missing, and stay so."""
    if isinstance(data, Table):
        return replace(data, columns={**data.columns, **new})
    if is_a(data, "pandas", "DataFrame") or isinstance(data, Mapping):
        keys = {str(key): key for key in data}
        result = dict(data) if isinstance(data, Mapping) else data.copy()
        for name, cells in _whole(keys, table, new).items():
            result[keys[name]] = cells if cells.ndim == 1 else list(cells)
        return result
    if is_a(data, "polars", "DataFrame"):
        import polars as pl

        found = _whole(data.columns, table, new).items()
        return data.with_columns(pl.Series(name, cells, nan_to_null=True) for name, cells in found)
    if is_a(data, "pyarrow", "Table", "RecordBatch"):
        import pyarrow as pa

        notes, whole = data.schema.pandas_metadata, _whole(data.column_names, table, new)
        for name, cells in whole.items():
            column = pa.array(cells if cells.ndim == 1 else list(cells), from_pandas=True)
            data = data.set_column(data.column_names.index(name), name, column)
        if notes is None:
            return data
        # pandas would turn a column back into the type that it once had, such as Int64.
        notes["columns"] = [each for each in notes["columns"] if each["name"] not in whole]
        return data.replace_schema_metadata({**data.schema.metadata, b"pandas": json.dumps(notes)})
    if table.named:
        raise InputError(
            f"Cannot return aligned rows as a {type(data).__name__}. Pass a pandas, Polars or "
            "Arrow table, a dict of columns or an array; for a big source, one batch at a time."
        )
    if is_a(data, "pandas", "Series"):
        return type(data)(*new.values(), index=data.index, name=data.name)
    array = np.array(detached(data))
    if array.dtype.kind not in "fO":
        array = array.astype(float if array.dtype.kind in "iub" else object)
    for name, cells in new.items():
        array.reshape(len(array), len(table.names))[:, table.names.index(name)] = cells
    return array


def _whole(own: Any, table: Table, new: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """Put the parts of each vector together again, and keep single precision where it was."""
    found = {}
    for name in dict.fromkeys(part if part in own else vector_of(part) for part in new):
        parts = [name] if name in new else [p for p in table.names if vector_of(p) == name]
        cells = np.column_stack([new.get(part, np.asarray(table[part])) for part in parts])
        single = np.asarray(table[parts[0]]).dtype == np.float32
        found[name] = (cells[:, 0] if name in new else cells).astype("f4" if single else "f8")
    return found


def as_frame(rows: Any, library: str, names: Callable[[], NDArray[Any]]) -> Any:
    """Return rows as a data frame of "pandas" or "polars". An array's columns get the `names`."""
    frame = import_module(library).DataFrame
    if isinstance(rows, frame):
        return rows
    if is_a(rows, "pandas", "Series") and library == "pandas":
        return rows.to_frame(names()[0])
    if isinstance(rows, np.ndarray) or is_a(rows, "pandas", "Series"):
        rows = dict(zip(names(), np.asarray(rows).reshape(len(rows), -1).T, strict=True))
    elif isinstance(rows, Table):
        rows = {name: np.asarray(column) for name, column in rows.columns.items()}
    return rows.to_pandas() if library == "pandas" and hasattr(rows, "to_pandas") else frame(rows)
