"""Arrow's arrays as NumPy's. Every typed source comes this way, so that all read alike."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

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
    concatenate,
    joint_order,
    not_scalar,
    spell,
    with_gaps,
)

STRINGS = (pa.string(), pa.large_string(), pa.string_view())
_LISTS = pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType
_EXTENSION, _NOTES = b"ARROW:extension:name", b"ARROW:extension:metadata"
_MONTHS = "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC".split()  # noqa: SIM905
_WEEKDAYS = "SUN MON TUE WED THU FRI SAT".split()  # noqa: SIM905
_PERIOD_UNITS = {
    "A": "Y",
    "H": "h",
    "T": "m",
    "min": "m",
    "S": "s",
    "L": "ms",
    "U": "us",
    "N": "ns",
}

Metadata: TypeAlias = Mapping[bytes, bytes]


def columns_of(fields: Iterable[Any], arrays: Iterable[Any]) -> list[tuple[str, Any]]:
    """Name arrays. Unless pandas is loaded, only a field tells its types from plain numbers."""
    return [
        (field.name, from_arrow(field.name, array, field.metadata))
        if (field.metadata or {}).get(_EXTENSION, b"") in _PANDAS_TYPES
        else (field.name, array)
        for field, array in zip(fields, arrays, strict=True)
    ]


def from_arrow(name: str, cells: Any, metadata: Metadata | None = None) -> Column:
    """As `from_cells`, for an array or a stream of arrays, with the `metadata` of its field."""
    array = cells if isinstance(cells, pa.Array | pa.ChunkedArray) else pa.chunked_array(cells)
    if types.is_dictionary(array.type):
        return _categories(name, array, metadata)
    if isinstance(array, pa.ChunkedArray):
        if types.is_string(array.type):  # joined, it may pass 2 GB
            array = array.cast(pa.large_string())
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    kind = array.type
    if isinstance(kind, pa.ExtensionType):
        metadata = {
            _EXTENSION: kind.extension_name.encode(),
            _NOTES: kind.__arrow_ext_serialize__(),
        }
    if metadata and (read := _PANDAS_TYPES.get(metadata.get(_EXTENSION, b""))):
        return read(getattr(array, "storage", array), json.loads(metadata[_NOTES]))
    if types.is_integer(kind) or types.is_decimal(kind):
        return _exactly(name, array)
    if types.is_floating(kind) or types.is_boolean(kind) or types.is_null(kind):
        wide = types.is_float64(kind) or types.is_null(kind)
        return values(array.cast(pa.float64() if wide else pa.float32()), "f8" if wide else "f4")
    if types.is_duration(kind):
        return values(array, f"m8[{kind.unit}]")
    if types.is_timestamp(kind) or types.is_date(kind):
        return _times(array)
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
            yield _joined(held)
            held, count, first = [], 0, False
    if held or first:
        yield _joined(held) if held else pa.Table.from_batches([], schema)


def _joined(batches: Iterable[Any]) -> Any:
    tables = (pa.Table.from_batches([batch]) for batch in batches)
    return pa.concat_tables(tables, promote_options="permissive")


def open_stream(data: Any) -> tuple[Iterator[Any], Any]:
    """Return the record batches of a stream or a dataset, and its schema."""
    if not hasattr(data, "scanner"):
        reader = pa.RecordBatchReader.from_stream(data)
        return reader, reader.schema
    try:
        files = data.get_fragments()
    except ValueError:  # Arrow does not give those of a filtered dataset
        return data.to_batches(), data.schema
    return (batch for file in files for batch in _scan(file, data.schema)), data.schema


def _scan(file: Any, schema: Any) -> Iterator[Any]:
    """Read a dataset's file. Its categories need not fit the type that the first file has."""
    own = {field.name: field for field in file.physical_schema}

    def type_here(field: Any) -> Any:
        kinds = field.type, own.get(field.name, field).type
        is_open = any(types.is_dictionary(kind) or types.is_null(kind) for kind in kinds)
        return own.get(field.name, field) if is_open else field

    fields = pa.schema(map(type_here, schema), schema.metadata)
    for batch in file.to_batches(schema=fields, batch_readahead=1):
        table = pa.Table.from_batches([batch])
        if hasattr(file, "row_groups"):
            table = with_categories(table, file.physical_schema, file.metadata)
        for j, column in enumerate(table.columns):
            if column.null_count == len(column):  # which has any type, and so fits every other
                table = table.set_column(j, table.column_names[j], pa.nulls(len(column)))
        yield from table.to_batches()


def with_categories(table: Any, schema: Any, parquet: Any) -> Any:
    """Give rows from a Parquet file their categories back, as far as it holds them.

    It stores categories that are numbers as numbers, and only pandas' notes say what they were. It
    has the order of words only in a dictionary, so without one Arrow's order is a made-up one.
    """
    notes = (schema.pandas_metadata or {}).get("columns", ())
    declared = {n["name"]: n["metadata"] for n in notes if n["pandas_type"] == "categorical"}
    group = parquet.num_row_groups and parquet.row_group(0)
    for j, field in enumerate(table.schema):
        column = table.column(j)
        if field.name in declared and not types.is_dictionary(field.type):
            levels = column.unique().drop_null()
            levels = levels.take(pc.array_sort_indices(levels)) if len(levels) else levels
            places = pc.index_in(column, levels).combine_chunks()
            ordered = bool(declared[field.name]["ordered"])
            column = pa.DictionaryArray.from_arrays(places, levels, ordered=ordered)
        elif group and getattr(field.type, "ordered", False) and not _is_coded(group, field.name):
            column = column.cast(pa.dictionary(field.type.index_type, field.type.value_type))
        else:
            continue
        table = table.set_column(j, field.with_type(column.type), column)
    return table


def _is_coded(group: Any, name: str) -> bool:
    parts = map(group.column, range(group.num_columns))
    return all("DICTIONARY" in str(p.encodings) for p in parts if p.path_in_schema == name)


def index_names(schema: Any) -> list[str]:
    """Name the columns in which pandas saved a frame's index."""
    saved = (schema.pandas_metadata or {}).get("index_columns", ())
    return [name for name in saved if name in schema.names]


def _codes(array: Any) -> NDArray[np.int32]:
    codes = values(array.indices.cast(pa.int32()), "i4", blank=False)
    return np.where(nulls(array), np.int32(-1), codes) if array.null_count else codes


def _categories(name: str, array: Any, metadata: Metadata | None) -> Column:
    """Each chunk has its own levels. Arrow cannot join all such, and would lose their order."""
    parts = []
    for chunk in getattr(array, "chunks", [array]):
        levels = from_arrow(name, chunk.dictionary, metadata)
        labels = levels if isinstance(levels, Text) else as_written(levels)
        parts.append(Labels(np.append(labels.codes, np.int32(-1))[_codes(chunk)], labels.levels))
    whole = concatenate(parts or [Labels.from_values([])])
    assert isinstance(whole, Labels)
    order = joint_order(part.levels for part in parts) if array.type.ordered else ()
    return Ordered(whole.positions(order), order) if order else whole


def _times(array: Any) -> NDArray[Any]:
    """Arrow keeps every zone in UTC. Databases write infinity as the largest number there is."""
    unit = getattr(array.type, "unit", "D" if array.type.bit_width == 32 else "ms")
    ticks = values(array, f"i{array.type.byte_width}", blank=False)
    gaps = nulls(array) | (np.abs(ticks) == np.iinfo(ticks.dtype).max)
    times = ticks.astype(np.int64, copy=False).view(f"M8[{unit}]")
    times = with_gaps(times, gaps) if gaps.any() else times
    return times.astype("M8[ms]") if unit == "D" else times


def _periods(array: Any, notes: Mapping[str, str]) -> Column:
    """Return the start of each pandas Period. They are counted from the one that has 1970 in it."""
    unit, _, end = notes["freq"].lstrip("0123456789").partition("-")
    unit = _PERIOD_UNITS.get(unit, unit)
    counts = np.where(gaps := nulls(array), 0, values(array, "i8", blank=False))
    if unit in ("Y", "Q"):
        months = counts * (12 if unit == "Y" else 3) + _MONTHS.index(end or "DEC") - 11
        starts = months.astype("M8[M]")
    elif unit == "W":  # week 1 starts on the Monday 1969-12-29 if weeks end on Sundays
        starts = (7 * counts - 10 + _WEEKDAYS.index(end or "SUN")).astype("M8[D]")
    elif unit == "B":
        starts = np.busday_offset(np.datetime64("1970-01-01"), counts)
    else:
        starts = counts.astype(f"M8[{unit}]")
    return with_gaps(starts if unit == "ns" else starts.astype("M8[us]"), gaps)


def _intervals(array: Any, notes: Mapping[str, str]) -> Column:
    """Write each pandas Interval, such as the levels that `pd.cut` gives, as pandas does."""
    opens = "[" if notes["closed"] in ("left", "both") else "("
    closes = "]" if notes["closed"] in ("right", "both") else ")"
    ends = array.to_pylist()
    return Labels.from_values(e and f"{opens}{e['left']}, {e['right']}{closes}" for e in ends)


_PANDAS_TYPES: dict[bytes, Callable[[Any, Mapping[str, str]], Column]] = {
    b"pandas.period": _periods,
    b"pandas.interval": _intervals,
}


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
