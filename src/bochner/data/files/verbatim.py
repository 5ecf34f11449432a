"""A file's rows as Arrow tables with the file's own values and types, to be written out again."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bochner.data.columns import Labels, spell
from bochner.data.files.blocks import Block
from bochner.data.files.formats import PathLike, locate, reader_for
from bochner.data.files.options import Choice, ReadOptions
from bochner.data.files.tables import Conventions, read_file
from bochner.data.table import Names, Table, pick

_ROWS = 65_536
_BLANKS = ("", "NA", "N/A", "#N/A", "NULL", "null")
_WHOLE = r"(0|[1-9]\d{0,14})"  # a leading zero makes a code, and a float would round more digits


def read_verbatim(
    path: PathLike, options: ReadOptions, columns: Names, *, typed: bool
) -> Iterator[tuple[Any, Table]]:
    """Give batches of all columns, of one schema, each beside its `columns` as `read` reads them.

    Text files have no types. If `typed`, each column gets one that all of its cells fit without
    loss; otherwise its cells stay as written. A first pass finds the schema.
    """
    blanks = pa.array([*_BLANKS, *options.missing])
    fields: dict[str, Any] = {}
    for rows, written, mark, _ in _batches(path, options, columns):
        metadata = rows.schema.metadata
        for field in rows.schema:
            if typed and field.name in written and not pick([field.name], options.categorical):
                field = field.with_type(_type_of(_filled(rows[field.name], blanks), mark))
            fields[field.name] = _joined(fields.get(field.name, field), field)
    schema = pa.schema(fields.values(), metadata)

    for rows, written, _, table in _batches(path, options, columns):
        cells = dict(zip(rows.column_names, rows.columns, strict=True))
        for name in written:
            if (kind := fields[name].type) != pa.string():
                words = _filled(cells[name], blanks)
                words = pc.replace_substring(words, ",", ".")
                cells[name] = pa.nulls(len(rows)) if kind == pa.null() else words
        arrays = [cells.get(f.name, pa.nulls(len(rows))).cast(f.type) for f in schema]
        yield pa.table(arrays, schema=schema), table


class _Everything(Choice):
    """Asks a reader for every column, and for all but `columns` as they are written."""

    def among(
        self, names: Sequence[str], on_request: Sequence[str] = (), *, named: bool = True
    ) -> tuple[list[str], list[str]]:
        chosen = set(pick(names, self.columns))
        return [*names], [name for name in names if name not in chosen]


def _batches(
    path: PathLike, options: ReadOptions, columns: Names
) -> Iterator[tuple[Any, list[str], str | None, Table]]:
    """Give each batch, its untyped columns, its decimal mark, and the table read from it."""
    latest: list[Block] = []

    def blocks(file: Path) -> Iterator[Block]:
        for block in reader_for(file, options)(file, options, _Everything(columns), _ROWS):
            latest[:] = [block]
            yield block

    conventions = Conventions(files := locate(path), options)
    for file, keys in files.items():
        tables = read_file(file, options, Choice(columns), _ROWS, conventions, blocks=blocks(file))
        for table in tables:
            (block,) = latest
            rows, written = _as_arrow(block)
            for name in (name for name in keys if name not in block.cells):
                key = pa.repeat(pa.scalar(keys[name], pa.string()), len(rows))
                rows, written = rows.append_column(name, key), [*written, name]
            yield rows.slice(0, len(table)), written, block.mark, table  # without a row of totals


def _as_arrow(block: Block) -> tuple[Any, list[str]]:
    if block.arrow is not None:
        return block.arrow(), []
    arrays = {name: _array(cells) for name, cells in block.cells.items()}
    for name, array in arrays.items() if block.handmade else ():
        if isinstance(block.cells[name], list) and array.type == pa.float64():
            with suppress(pa.ArrowInvalid):  # a sheet keeps whole numbers as floats
                arrays[name] = array.cast(pa.int64())
    rows = pa.table(arrays)
    text = [name for name, cells in block.cells.items() if isinstance(cells, pa.ChunkedArray)]
    return rows, [] if block.typed else text


def _array(cells: Any) -> Any:
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells
    if isinstance(cells, Labels) or getattr(cells, "ndim", 1) > 1:
        cells = cells.tolist()
    if isinstance(cells, np.ndarray):
        cells = cells.astype(cells.dtype.newbyteorder("="), copy=False)
    try:
        return pa.array(cells)
    except (pa.ArrowException, OverflowError):  # numbers among words, as a sheet may have
        return pa.array([None if cell is None else spell(cell) for cell in cells])


def _filled(words: Any, blanks: Any) -> Any:
    words = pc.utf8_trim_whitespace(words)
    return pc.if_else(pc.is_in(words, blanks), None, words)


def _type_of(words: Any, mark: str | None) -> Any:
    """Return the narrowest type that holds what every cell says."""
    # Before three digits, a mark that is not known as the file's may separate thousands.
    point, comma = (r"\d*" if own else r"(\d{1,2}|\d{4,})" for own in (mark != ",", mark == ","))
    exponent, day = r"([eE][-+]?\d{1,3})?", r"\d{4}-\d\d-\d\d"
    patterns = [
        (pa.null(), r"\b\B"),
        (pa.int64(), r"-?(0|[1-9]\d*)"),
        (pa.float64(), rf"[-+]?({_WHOLE}?\.{point}|{_WHOLE}){exponent}|-?inf|nan|NaN"),
        (pa.float64(), rf"[-+]?{_WHOLE}(,{comma})?{exponent}"),
        (pa.bool_(), r"(?i)true|false"),
        (pa.date32(), day),
        (pa.timestamp("us"), rf"{day}([ T][\d:.]+)?"),
    ]
    for kind, pattern in patterns:
        if pc.all(pc.match_substring_regex(words, f"^({pattern})$"), min_count=0).as_py():
            return kind if kind == pa.null() or _casts(words, kind) else pa.string()
    return pa.string()


def _casts(words: Any, kind: Any) -> bool:
    try:
        pc.replace_substring(words, ",", ".").cast(kind)
    except pa.ArrowInvalid:
        return False
    return True


def _joined(first: Any, second: Any) -> Any:
    """Return a field that holds the values of both, which is text if nothing narrower does."""
    try:
        schemas = [pa.schema([first]), pa.schema([second])]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0)
    except pa.ArrowTypeError:
        return first.with_type(pa.string())
