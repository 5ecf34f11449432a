"""Parquet and Feather, which Arrow reads."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow.parquet import ParquetFile

from bochner._errors import InputError
from bochner.data.arrow import (
    STRINGS,
    columns_of,
    from_arrow,
    gathered,
    index_names,
    with_categories,
)
from bochner.data.columns import Text
from bochner.data.files.blocks import Block
from bochner.data.files.options import Choice, ReadOptions
from bochner.data.frames import rows_in_block
from bochner.data.table import About

_SETTINGS = {"buffer_size": 1 << 16, "pre_buffer": False, "coerce_int96_timestamp_unit": "us"}


def read_parquet(path: Path, _: ReadOptions, choice: Choice, rows: int | None) -> Iterator[Block]:
    with pa.OSFile(str(path)) as stream:  # a name could be taken for a URL
        file = ParquetFile(stream, **_SETTINGS)
        schema, metadata = file.schema_arrow, file.metadata
        coded = _few_words(metadata, schema)
        file = ParquetFile(stream, metadata=metadata, read_dictionary=coded, **_SETTINGS)
        own = [name for name in choice.among(schema.names)[0] if name in schema.names]
        if metadata.num_rows and (rows := rows_in_block(rows, own)):
            tables = gathered(file.iter_batches(rows, columns=own), None, rows)
        else:
            tables = iter([file.read(own)])
        yield from _blocks(tables, schema, metadata)


def read_feather(path: Path, _: ReadOptions, __: Choice, rows: int | None) -> Iterator[Block]:
    with pa.OSFile(str(path)) as stream:
        if (start := stream.read(4)) == b"FEA1":
            raise InputError("Version 1 of Feather is not supported. Save it as version 2.")
        stream.seek(0)
        batches = file = (pa.ipc.open_file if start == b"ARRO" else pa.ipc.open_stream)(stream)
        if start == b"ARRO":
            batches = map(file.get_batch, range(file.num_record_batches))
        rows = rows_in_block(rows, file.schema)
        yield from _blocks(gathered(batches, file.schema, rows), file.schema)


def _blocks(tables: Iterable[Any], schema: Any, parquet: Any = None) -> Iterator[Block]:
    details = dict.fromkeys(index_names(schema), About(index=True))
    for stored in tables:
        table = with_categories(stored, schema, parquet) if parquet else stored
        cells = dict.fromkeys(schema.names) | dict(columns_of(table.schema, table.columns))
        for name in stored.column_names:
            if stored[name].type != schema.field(name).type:  # one of `_few_words`
                cells[name] = Text(**vars(from_arrow(name, stored[name])))
        yield Block(cells, typed=True, details=details, arrow=partial(stored.cast, schema))


def _few_words(metadata: Any, schema: Any) -> list[str]:
    """Name the columns of text that the file holds as codes. They are far quicker to read so."""
    group = metadata.num_row_groups and metadata.row_group(0)
    parts = map(group.column, range(group.num_columns)) if group else ()
    small = {p.path_in_schema for p in parts if p.total_uncompressed_size < 2 * p.num_values}
    return [field.name for field in schema if field.name in small and field.type in STRINGS]
