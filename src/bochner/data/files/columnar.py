"""Parquet and Feather, which Arrow reads."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from bochner.data.arrow import STRINGS, from_arrow, gathered, index_names
from bochner.data.columns import Text
from bochner.data.files.blocks import Block
from bochner.data.files.options import Choice, ReadOptions
from bochner.data.frames import rows_in_block
from bochner.data.table import About


def read_parquet(path: Path, _: ReadOptions, choice: Choice, rows: int | None) -> Iterator[Block]:
    from pyarrow.parquet import ParquetFile

    with pa.OSFile(str(path)) as stream:  # a name could be taken for a URL
        file = ParquetFile(stream)
        schema = file.schema_arrow
        coded = _few_words(file.metadata, schema)
        file = ParquetFile(
            stream,
            metadata=file.metadata,
            read_dictionary=coded,
            buffer_size=1 << 20,
            pre_buffer=False,
        )
        wanted = choice.among(schema.names)[0]
        own = [name for name in wanted if name in schema.names]
        rows = rows_in_block(rows, own) if file.metadata.num_rows else None
        tables = (
            gathered(file.iter_batches(rows, columns=own), None, rows) if rows else [file.read(own)]
        )
        yield from _blocks(tables, schema)


def read_feather(path: Path, _: ReadOptions, __: Choice, rows: int | None) -> Iterator[Block]:
    with pa.OSFile(str(path)) as stream:
        if stream.read_at(6, 0) == b"ARROW1":
            file = pa.ipc.open_file(stream)
            batches = map(file.get_batch, range(file.num_record_batches))
        else:
            stream.seek(0)
            batches = file = pa.ipc.open_stream(stream)
        rows = rows_in_block(rows, file.schema.names)
        yield from _blocks(gathered(batches, file.schema, rows), file.schema)


def _blocks(tables: Iterable[Any], schema: Any) -> Iterator[Block]:
    details = dict.fromkeys(index_names(schema), About(index=True))
    for table in tables:
        cells: dict[str, Any] = dict.fromkeys(schema.names)
        for name in table.column_names:
            cells[name] = table[name]
            if cells[name].type != schema.field(name).type:  # one of `_few_words`
                cells[name] = Text(**vars(from_arrow(name, cells[name])))
        yield Block(cells, typed=True, details=details)


def _few_words(metadata: Any, schema: Any) -> list[str]:
    """Name the columns of text that the file holds as codes. They are far quicker to read so."""
    group = metadata.num_row_groups and metadata.row_group(0)
    parts = map(group.column, range(group.num_columns)) if group else ()
    small = {p.path_in_schema for p in parts if p.total_uncompressed_size < 2 * p.num_values}
    return [field.name for field in schema if field.name in small and field.type in STRINGS]
