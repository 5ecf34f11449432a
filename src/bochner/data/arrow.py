"""Arrow's arrays as NumPy's. Every typed source comes this way, so that all read alike."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import types

from bochner.data.columns import (
    EXACT,
    Column,
    Labels,
    Ordered,
    Text,
    as_written,
    not_scalar,
    spell,
    with_gaps,
)

STRINGS = (pa.string(), pa.large_string(), pa.string_view())
_LISTS = pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType


def from_arrow(name: str, cells: Any) -> Column:
    """As `from_cells`, for an array or a stream of arrays."""
    array = cells if isinstance(cells, pa.Array | pa.ChunkedArray) else pa.chunked_array(cells)
    if isinstance(array, pa.ChunkedArray):
        if types.is_string(array.type):  # joined, it may pass 2 GB
            array = array.cast(pa.large_string())
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    kind = array.type
    if types.is_dictionary(kind):
        return _categories(name, array)
    if types.is_integer(kind) or types.is_decimal(kind):
        return _exactly(name, array)
    if types.is_floating(kind) or types.is_boolean(kind) or types.is_null(kind):
        wide = types.is_float64(kind) or types.is_null(kind)
        return values(array.cast(pa.float64() if wide else pa.float32()), "f8" if wide else "f4")
    if types.is_timestamp(kind) or types.is_duration(kind):  # Arrow keeps every zone in UTC
        return values(array, f"{'M' if types.is_timestamp(kind) else 'm'}8[{kind.unit}]")
    if types.is_date(kind):
        return values(array.cast(pa.date64()), "M8[ms]")
    if types.is_interval(kind):  # DuckDB's durations. It takes a month for 30 days, too
        parts = values(array, "i4, i4, i8", blank=False)
        days = (30 * parts["f0"] + parts["f1"]).astype("m8[D]")
        return with_gaps(days + (parts["f2"] // 1000).astype("m8[us]"), nulls(array))
    if isinstance(kind, _LISTS) and not types.is_map(kind):
        return _vectors(name, array)
    if types.is_nested(getattr(kind, "storage_type", kind)):
        if isinstance(array, pa.FixedShapeTensorArray):
            return _vectors(name, array.storage)
        raise not_scalar(name)
    if isinstance(kind, pa.BaseExtensionType):  # such as UUIDs, which Arrow cannot hash
        return Text.from_values(None if cell is None else spell(cell) for cell in array.to_pylist())
    coded = array.dictionary_encode()
    levels = coded.dictionary.to_pylist()
    return Text(_codes(coded), (*(levels if kind in STRINGS else map(spell, levels)),))


def values(array: Any, dtype: str, *, blank: bool = True) -> NDArray[Any]:
    """Return an array's own memory, or a copy with gaps. `to_numpy` would import pandas."""
    stored = np.frombuffer(array.buffers()[1] or b"", dtype, array.offset + len(array))
    stored = stored[array.offset :]
    return with_gaps(stored, nulls(array)) if blank and array.null_count else stored


def nulls(array: Any) -> NDArray[np.bool_]:
    return values(array.is_null().cast(pa.uint8()), "?")


def gathered(batches: Iterable[Any], schema: Any, n_rows: int | None) -> Iterator[Any]:
    """Join record batches into one table or more, of about `n_rows` rows or of all."""
    held, count, first = [], 0, True
    for batch in batches:
        held.append(batch)
        if n_rows and 2 * (count := count + len(batch)) > n_rows:
            yield pa.Table.from_batches(held)
            held, count, first = [], 0, False
    if held or first:
        yield pa.Table.from_batches(held, None if held else schema)


def index_names(schema: Any) -> list[str]:
    """Name the columns in which pandas saved a frame's index."""
    saved = (schema.pandas_metadata or {}).get("index_columns", ())
    return [name for name in saved if name in schema.names]


def _codes(array: Any) -> NDArray[np.int32]:
    codes = values(array.indices.cast(pa.int32()), "i4", blank=False)
    return np.where(nulls(array), np.int32(-1), codes) if array.null_count else codes


def _categories(name: str, array: Any) -> Column:
    levels = from_arrow(name, array.dictionary)
    labels = levels if isinstance(levels, Text) else as_written(levels)
    codes = np.append(labels.codes, np.int32(-1))[_codes(array)]
    return Ordered(codes, labels.levels) if array.type.ordered else Labels(codes, labels.levels)


def _exactly(name: str, array: Any) -> Column:
    """Whole numbers that a float would round, and no integer type can hold, are kept as text."""
    if types.is_integer(kind := array.type) and not array.null_count:
        return values(array, f"{'u' * types.is_unsigned_integer(kind) or 'i'}{kind.byte_width}")
    # Through text a decimal becomes the nearest float, which Arrow's own cast can miss.
    exact = array.cast(pa.string()) if types.is_decimal(kind) else array
    floats = values(exact.cast(pa.float64(), safe=False), "f8")
    if (np.abs(floats) >= EXACT).any():
        return from_arrow(name, pc.replace_substring_regex(exact.cast(pa.string()), r"\.0*$", ""))
    return floats


def _vectors(name: str, array: Any) -> NDArray[Any]:
    """Return lists of numbers as the rows of a matrix. A missing list is a row of gaps."""
    present = ~nulls(array)
    lengths = np.unique(values(array.value_lengths().cast(pa.int64()), "i8", blank=False)[present])
    flat = from_arrow(name, array.flatten())
    if len(lengths) > 1 or not isinstance(flat, np.ndarray) or flat.dtype.kind not in "iuf":
        raise not_scalar(name)
    if not flat.size:
        width = getattr(array.type, "list_size", 0)
        return np.full((len(array), width) if width else len(array), np.nan)
    rows = flat.reshape(present.sum(), -1)
    return rows if present.all() else with_gaps(rows[np.cumsum(present) - 1], ~present[:, None])
