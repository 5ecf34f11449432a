"""What users hold in memory, or can ask for in batches, as raw columns."""

import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np

from bochner._errors import InputError, listing
from bochner.data.cells import detached, is_a

BLOCK_CELLS = 4_000_000  # 32 MB of floats. A lazy source with more is streamed
BATCH_ROWS = 131_072  # enough that the fixed cost of a batch does not show
_RECORDS = 20_000  # in a batch: a dict takes some ten times the memory of its row
_SPOOL_BYTES = 1 << 24  # that stay in memory
_Item = TypeVar("_Item")
_SIGNS_OF_NAMES = ("columns", "column_names", "colnames", "schema", "var_names", "data_vars")


@dataclass(frozen=True)
class Frame:
    """Each column's name and cells. Those of the `index` are read only if they are named."""

    columns: Sequence[tuple[Any, Any]]
    n_rows: int
    index: Sequence[tuple[str, Any]] = ()


class Spool:
    """Batches that cannot be fetched twice, kept in a nameless temporary file to be read again."""

    def __init__(self) -> None:
        self.file = tempfile.SpooledTemporaryFile(_SPOOL_BYTES)  # noqa: SIM115
        self.count = 0
        weakref.finalize(self, self.file.close)

    def add(self, batch: _Item) -> _Item:
        pickle.dump(batch, self.file, pickle.HIGHEST_PROTOCOL)
        self.count += 1
        return batch

    def replay(self) -> Iterator[Any]:
        self.file.seek(0)
        for _ in range(self.count):
            yield pickle.load(self.file)


def is_lazy(data: Any) -> bool:
    """Say whether `data` is a query, a cursor or a stream, whose rows are yet to be fetched."""
    if can_restart(data) or hasattr(data, "fetchmany") or _is_relation(data):
        return True
    return hasattr(data, "__arrow_c_stream__") and not isinstance(data, Sized)


def _is_relation(data: Any) -> bool:
    return is_a(data, "duckdb", "DuckDBPyRelation")


def is_record(item: Any) -> bool:
    """Tell a dict or a named tuple that is one row from a dict of columns."""
    if not _has_keys(item) or hasattr(item, "shape") or hasattr(item, "fetchmany"):
        return False
    cells = item.values() if isinstance(item, Mapping) else item
    return any(isinstance(cell, str | bytes) or not isinstance(cell, Sized) for cell in cells)


def are_records(data: Any) -> bool:
    return isinstance(data, list | tuple) and bool(data) and is_record(data[0])


def in_frames(items: Iterable[Any]) -> Iterator[Any]:
    """Give frames as they come, and records in batches."""
    items = iter(items)
    for item in items:
        yield [item, *islice(items, _RECORDS - 1)] if is_record(item) else item


def can_restart(data: Any) -> bool:
    return is_a(data, "polars", "LazyFrame") or is_a(data, "pyarrow.dataset", "Dataset")


def rows_in_block(block_rows: int | None, names: Sized) -> int | None:
    """Take fewer rows of a wide table."""
    return block_rows and max(1, min(block_rows, BLOCK_CELLS // max(len(names), 1)))


def fetch(data: Any, n_rows: int | None) -> Iterator[Any]:
    """Give the rows of a lazy source as one frame or more, of about `n_rows` rows or of all."""
    if is_a(data, "polars", "LazyFrame"):
        n_rows = rows_in_block(n_rows, data.collect_schema())
        batches = iter(data.collect_batches(chunk_size=n_rows) if n_rows else [data.collect()])
        yield next(batches, data.clear().collect())
        yield from batches
    elif hasattr(data, "__arrow_c_stream__") or can_restart(data):
        from bochner.data.arrow import gathered, open_stream

        batches, schema = open_stream(data)
        tables = gathered(batches, schema, rows_in_block(n_rows, schema))
        if n_rows and _is_relation(data):  # until it is drained, its connection runs no other query
            spool = Spool()
            for table in tables:
                spool.add(table)
            tables = spool.replay()
        yield from tables
    else:
        yield from _from_cursor(data, n_rows)


def fetched_if_small(data: Any, *, always: bool) -> Any:
    """Return a lazy source as one frame if it fits in a block, and otherwise as its batches."""
    if not is_lazy(data):
        return data
    head = [*islice(frames := fetch(data, None if always else BLOCK_CELLS), 2)]
    return head[0] if len(head) == 1 else chain(head, frames)


def _from_cursor(cursor: Any, n_rows: int | None) -> Iterator[Frame]:
    rows = [*cursor.fetchmany(1)]  # a cursor on a server knows its columns only after that
    if hasattr(cursor, "keys"):  # SQLAlchemy's Result
        names = [*cursor.keys()]
    elif getattr(cursor, "description", None) is not None:
        names = [column[0] for column in cursor.description]
    else:
        raise InputError("The cursor has no rows to give. Execute a SELECT on it first.")
    size = rows_in_block(n_rows, names)
    fetch_more = partial(cursor.fetchmany, size) if size else cursor.fetchall
    rows += fetch_more()
    while True:
        cells = zip(*(r.values() if isinstance(r, Mapping) else r for r in rows), strict=True)
        yield Frame([*zip(names, [*cells] or [()] * len(names), strict=True)], len(rows))
        if not (rows := fetch_more()):
            return


def split(data: Any, source: str) -> Frame:
    """Return the columns of any table. Those of an array are named by the integers 0, 1, ..."""
    if hasattr(data, "to_delayed"):  # Dask
        data = data.compute()
    elif is_lazy(data):
        data = next(fetch(data, None))
    if isinstance(data, Frame):
        return data
    if is_a(data, "pandas", "DataFrame"):
        levels = [(str(name), j) for j, name in enumerate(data.index.names) if name is not None]
        if data.index.names == [None] and not is_a(data.index, "pandas", "RangeIndex"):
            levels = [("index", 0)]  # as `reset_index` calls it
        index = [(name, data.index.get_level_values(j)) for name, j in levels]
        return Frame([*data.items()], len(data), index)
    if is_a(data, "polars", "DataFrame"):
        return Frame([(series.name, series) for series in data], len(data))
    if is_a(data, "pandas", "Series", "Index", "Categorical") or is_a(data, "polars", "Series"):
        return Frame([(0, data)], len(data))
    if hasattr(data, "__arrow_c_stream__") or is_a(data, "pyarrow", "Array"):
        return _split_arrow(data)
    if isinstance(data, list | tuple) and data and all(map(_has_keys, data)):
        rows = [row._asdict() if hasattr(row, "_asdict") else dict(row) for row in data]
        keys = dict.fromkeys(key for row in rows for key in row)
        data = {key: [row.get(key) for row in rows] for key in keys}
    if isinstance(data, Mapping):
        for name, cells in data.items():
            if isinstance(cells, str) or not isinstance(cells, Sized):
                raise InputError(f"Column {name!r} of `{source}` must hold one value for each row.")
        if len(lengths := sorted({*map(len, data.values())})) > 1:
            raise InputError(f"The columns of `{source}` differ in length: {listing(lengths)}.")
        return Frame([(str(name), cells) for name, cells in data.items()], max(lengths, default=0))
    if any(hasattr(data, sign) for sign in _SIGNS_OF_NAMES):
        raise InputError(
            f"`{source}` is of type {type(data).__name__}, whose named columns Bochner cannot "
            "read. Convert it to a pandas, Polars or Arrow table."
        )
    return _split_array(detached(data), source)


def _has_keys(row: Any) -> bool:
    return callable(getattr(row, "keys", None)) or hasattr(row, "_asdict")


def _split_arrow(data: Any) -> Frame:
    import pyarrow as pa

    from bochner.data.arrow import columns_of, index_names

    cells = data if isinstance(data, pa.Array | pa.ChunkedArray) else pa.chunked_array(data)
    if not pa.types.is_struct(cells.type):
        return Frame([(0, cells)], len(cells))
    index = index_names(data.schema) if isinstance(data, pa.Table | pa.RecordBatch) else []
    pairs = columns_of(cells.type, cells.flatten())
    own = [pair for pair in pairs if pair[0] not in index]
    return Frame(own, len(cells), [pair for pair in pairs if pair[0] in index])


def _split_array(data: Any, source: str) -> Frame:
    if isinstance(data, list | tuple) and data and is_a(data[0], "torch", "Tensor"):
        data = [*map(detached, data)]
    try:
        array = np.asanyarray(data)
    except ValueError as error:
        raise InputError(f"The rows of `{source}` differ in length.") from error
    if array.ndim == 0:
        raise InputError(f"`{source}` must be an array or a table; got {type(data).__name__}.")
    if array.dtype.names:
        return split({name: array[name] for name in array.dtype.names}, source)
    if array.dtype.kind == "U" and not isinstance(data, np.ndarray):
        array = np.array(data, object)  # rows that mix numbers and words keep their numbers
    array = two_dimensional(array if np.ma.isMaskedArray(array) else np.asarray(array), source)
    return Frame([*enumerate(array.T)], len(array))


def two_dimensional(array: Any, source: str) -> Any:
    if array.ndim not in (1, 2):
        raise InputError(
            f"`{source}` must be a table of rows and columns; got shape {array.shape}."
        )
    return array[:, None] if array.ndim == 1 else array
