"""CSV and its relatives. Python decodes the file and cuts it into runs of rows for Arrow."""

import csv
import io
import re
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice, pairwise, zip_longest
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from bochner._errors import InputError, warn
from bochner.data.arrow import from_arrow
from bochner.data.columns import EXACT, is_whole
from bochner.data.dates import is_iso
from bochner.data.files.blocks import (
    BLOCK_CHARACTERS,
    Choice,
    RawBlock,
    ReadOptions,
    not_text,
    open_text,
)
from bochner.data.files.dialect import Dialect, find_dialect, likely_mark
from bochner.data.files.layout import (
    HEAD_CELLS,
    HEAD_ROWS,
    TAIL_ROWS,
    count_footer,
    find_layout,
    name_columns,
)
from bochner.data.text import means_missing

_MOST_CELLS_IN_A_ROW = 100_000  # more means lost line ends, or a table on its side
_LEAST_ROWS = 2000  # in a run, since each column of it has a fixed cost


def read_delimited(
    path: Path, options: ReadOptions, choice: Choice, block_rows: int | None
) -> Iterator[RawBlock]:
    with open_text(path, options) as stream:
        # A pipe cannot be read again, so all of it is one run. Short runs stay in the cache.
        size = BLOCK_CHARACTERS if block_rows else BLOCK_CHARACTERS // 16 if path.is_file() else -1
        parser, runs = _start(stream, str(path), options, size)
        wanted, verbatim = choice.among([*parser.position], named=parser.named)
        own = [name for name in wanted if name in parser.position]
        held = {name: _GrowingColumn(plain=name not in verbatim) for name in own}
        for n_before, (run, last) in enumerate(runs):
            for name, column in held.items():
                column.add(run[parser.position[name]], parser.mark, options.missing)
            if last and (late := [n for n, c in held.items() if c.values and c.words]):
                stream.seek(0)  # they began as plain values, but must be judged as text
                with warnings.catch_warnings(action="ignore"):
                    held |= {name: _GrowingColumn(plain=False) for name in late}
                    for again, _ in _start(stream, "", options, size)[1]:
                        for name in late:
                            held[name].words.append(again[parser.position[name]])
            if last or block_rows:
                cells = dict.fromkeys(parser.position) | {n: held[n].whole() for n in own}
                held = {name: _GrowingColumn(plain=name not in verbatim) for name in own}
                whole = not block_rows or (last and not n_before)
                yield RawBlock(cells, parser.named, parser.mark, whole)


def _start(
    stream: IO[str], source: str, options: ReadOptions, size: int
) -> tuple["_Parser", Iterator[tuple[Any, bool]]]:
    """Learn the layout. Then give runs of rows as columns of text, and whether each is the last."""
    above = sum(1 for _ in islice(stream, options.skip_rows or 0))
    chunks = _chunks(stream, options, size)
    text, last = next(chunks)
    separator = options.separator
    if declared := re.match(r'"?sep=(.)"?[,;\t]*(?=\n)', text):  # Excel's note to itself
        separator, text = separator or declared[1], text[declared.end() :]
    if not text.strip():
        raise InputError("There is nothing in it" + (f" after line {above}." if above else "."))
    head = text[: _end_of_line(text, HEAD_ROWS)]
    parser = _Parser(find_dialect(head, separator), source, options, head, above)
    parts = chain([(text[_end_of_line(text, parser.line - above) :], last)], chunks)
    return parser, ((parser.parse(part, last=last), last) for part, last in parts)


def _chunks(stream: IO[str], options: ReadOptions, size: int) -> Iterator[tuple[str, bool]]:
    """Give runs of whole rows, and whether each is the last. The last is never just a footer."""
    margin = BLOCK_CHARACTERS // 128
    ahead = stream.read(margin).removeprefix("\ufeff")
    if 10 * ahead.count("\0") > len(ahead):
        raise not_text(options)
    if size > 0:
        size = min(max(size, _LEAST_ROWS * margin // (ahead.count("\n") + 1)), BLOCK_CHARACTERS)
    while True:
        parts = [ahead, stream.read(size), stream.readline()]
        quotes = sum(_count('"', part) for part in parts if '"' in part)
        # A quoted cell may span lines. If the quote never closes, it was an inch sign.
        for line in islice(stream, 10_000 if quotes % 2 else 0):
            parts.append(line)
            if (quotes := quotes + line.count('"')) % 2 == 0:
                break
        ahead = stream.read(margin)
        last = len(ahead) < margin
        text = "".join([*parts, ahead + "\n"] if last else parts)
        yield text.replace("\0", "") if "\0" in text else text, last
        if last:
            return


def _count(mark: str, text: str) -> int:
    """As `str.count`, in a quarter of its time."""
    return int(np.count_nonzero(np.frombuffer(text.encode(), np.uint8) == ord(mark)))


def _end_of_line(text: str, n_lines: int) -> int:
    end = 0
    for _ in range(n_lines):
        end = text.find("\n", end) + 1 or len(text)
    return end


class _Parser:
    """Learns a file's layout from its head, then turns the rows that it is given into columns."""

    def __init__(
        self, dialect: Dialect, source: str, options: ReadOptions, head: str, above: int
    ) -> None:
        self.dialect, self.source, self.warned = dialect, source, False
        lines, rows, n_cells = [], [], 0
        for line, row in dialect.rows(dialect.normalise(head)):
            if any(row) and not row[0].startswith("```"):
                lines.append(above + line)
                rows.append(row)
                if (n_cells := n_cells + len(row)) > HEAD_CELLS and len(rows) > 8:
                    break
        if not rows:
            raise InputError("There is nothing in it but separators.")
        if (widest := max(map(len, rows))) > _MOST_CELLS_IN_A_ROW:
            raise InputError(f"It has {widest:,} columns; the limit is {_MOST_CELLS_IN_A_ROW:,}.")

        self.layout = layout = find_layout(rows, lines, source, told=options.skip_rows is not None)
        body = rows[layout.start :]
        self.line = lines[0]  # the number of lines above the rows to come
        if layout.start:
            before = rows[layout.start - 1]
            self.line = lines[layout.start - 1] + 1 + "".join(before).count("\n")
        cells = [*zip_longest(*body, fillvalue="")]
        self.position, self.named = self._name_fields(layout.header, body, cells)
        self.width = max(len(body[0]) if body else 0, max(self.position.values()) + 1)
        values = [cells[j][:100] for j in layout.valued if j < len(cells)]
        self.mark = options.decimal or likely_mark(values, dialect.separator)

    def _name_fields(
        self, header: Sequence[str] | None, body: list[list[str]], cells: list[tuple[str, ...]]
    ) -> tuple[dict[str, int], bool]:
        """Return the position of each column by its name, and whether the names are real."""
        filled = [sum(map(bool, column)) for column in cells]
        if header is None or list(header) == [*map(str, range(len(header)))]:
            lengths = [*map(len, body)] or [len(header or ())]
            width = max(lengths, key=lengths.count)
            width -= 1 < width <= len(filled) and not filled[width - 1]
            return {str(j): j for j in range(width)}, False
        header = [header[0].removeprefix("# "), *header[1:]]
        if len(header) + 1 == len(cells) and all(cells[-1]) and _are_row_names(cells[0]):
            header.insert(0, "")
        last_named = max(j for j, name in enumerate(header) if name or not j)
        filled += [0] * len(header)
        return {
            name: j
            for j, name in enumerate(name_columns(header, self.source))
            # A few cells to the right of the last name are rows that have slipped.
            if header[j] or filled[j] > (len(body) // 2 if j > last_named else 0)
        }, True

    def parse(self, text: str, *, last: bool) -> Any:
        """Return rows as Arrow arrays of text, among which a column's place is its `position`."""
        text = self.dialect.normalise(text)
        if last:
            text = text.rstrip("\n") + "\n"
            lines = text.rsplit("\n", TAIL_ROWS)[1 - (text.count("\n") <= TAIL_ROWS) :]
            tail = [next(self.dialect.rows(line + "\n"))[1] for line in lines]
            tail = [["-"] if s.count('"') % 2 else row for s, row in zip(lines, tail, strict=True)]
            if n_rows := count_footer(tail, self.layout, len(self.position), self.source):
                text = text[: -len("\n".join(lines[-n_rows:]))]
        if len(self.position) == 1 and "\n\n" in text.strip():
            warn(f"{self.source}: left out empty lines. If they are missing cells, write NA.")
        table = None
        with suppress(pa.ArrowInvalid):  # rows of other lengths
            table = self._arrow(text)
        if table is None or self._is_doubtful(table, text):
            table = self._arrow(self._checked(text))
        self.line += _count("\n", text)
        return table

    def _arrow(self, text: str) -> Any:
        names, content = [*map(str, range(self.width))], text.encode() or b"\n"
        size = min(len(content), 1 << 30)
        table = arrow_csv.read_csv(
            pa.py_buffer(content),
            arrow_csv.ReadOptions(column_names=names, block_size=size, use_threads=False),
            arrow_csv.ParseOptions(delimiter=self.dialect.separator, newlines_in_values=True),
            arrow_csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, "string")),
        )
        return [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]

    def _is_doubtful(self, table: Any, text: str) -> bool:
        """Say whether a cell has no column, or a quote may be padded or have swallowed lines."""
        spare = set(range(self.width)).difference(self.position.values())
        if any(_characters(table[j]).strip() for j in spare):
            return True
        quoted = [_characters(words) for words in table] if '"' in text else []
        return any(b"\n" in cells or (b'"' in cells and b' "' in cells) for cells in quoted)

    def _checked(self, text: str) -> str:
        """Go through rows one by one, to even them out or to say which line is at fault."""
        known, short, lines = set(self.position.values()), [], text.split("\n")
        spare, least = set(range(self.width)) - known, max(known) + 1
        writer = csv.writer(even := io.StringIO(), delimiter=self.dialect.separator)
        rows = chain(self.dialect.rows(text), [(len(lines) - 1, list[str]())])
        for (above, row), (below, _) in pairwise(rows):
            line, written = self.line + above + 1, "\n".join(lines[above:below])
            if (below > above + 1 or written.count('"') % 2) and not self.dialect.is_well_quoted(
                written
            ):
                raise InputError(f"A quote opens near line {line:,} and never closes. Mend it.")
            if extra := [
                *filter(None, [*(row[j] for j in spare if j < len(row)), *row[self.width :]])
            ]:
                raise InputError(
                    f"Line {line:,} has a cell, {extra[0][:40]!r}, outside the {len(known)} "
                    f"column(s) that {self.dialect.separator!r} separates. Quote cells that hold "
                    "the separator, or give --separator or --skip-rows."
                )
            if row:
                short += [line] * (len(row) < least)
                writer.writerow([*row, *[""] * (self.width - len(row))][: self.width])
        if short and not self.warned:
            self.warned = True
            message = f"line {short[0]:,} has too few cells; the rest count as missing."
            warn(f"{self.source}: {message} {len(short):,} row(s) are short.")
        return even.getvalue()


def _seems_plain(cells: Sequence[str]) -> bool:
    return all(
        means_missing(c) or re.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)?", c) for c in cells[:20]
    )


def _are_row_names(cells: Sequence[str]) -> bool:
    """Say whether a column may be R's row names, for which the header has no cell."""
    if all(cell.isdigit() for cell in cells):
        return bool((np.diff([*map(float, cells)]) > 0).all())
    return len(set(cells)) == len(cells) and not _seems_plain(cells)


@dataclass
class _GrowingColumn:
    """A column that grows run by run. Arrow converts it quickly while every cell is beyond doubt.

    It holds numbers or ISO times while it is `plain`, and then text.
    """

    plain: bool
    dtype: Any = None
    values: bytearray = field(default_factory=bytearray)  # which grows without a copy
    words: list[Any] = field(default_factory=list)

    def add(self, words: Any, mark: str | None, missing: Collection[str]) -> None:
        with suppress(pa.ArrowInvalid):
            found = _convert(words, mark, missing) if self.plain else None
            if found is not None and (not self.values or found.dtype == self.dtype):
                self.dtype = found.dtype
                return self.values.extend(found.view(np.uint8).data)
        self.plain = False
        self.words.append(words)

    def whole(self) -> Any:
        return (
            pa.chunked_array(self.words) if self.words else np.frombuffer(self.values, self.dtype)
        )


def _characters(words: Any) -> bytes:
    """Return all cells end to end, which is far quicker to search than they are one by one."""
    return bytes(memoryview(words.buffers()[2] or b""))


def _convert(cells: Any, mark: str | None, missing: Collection[str]) -> Any:
    written = _characters(cells)
    if mark == ",":
        buffers = [*cells.buffers()[:2], pa.py_buffer(written.replace(b",", b"."))]
        cells = pa.Array.from_buffers(cells.type, len(cells), buffers)
    cells = pc.ascii_trim_whitespace(cells) if b" " in written else cells
    if any(map(is_iso, cells[:5].to_pylist())):
        return _cast(cells, pa.timestamp("us"), missing)
    if mark != "." and b"." in written and (mark == "," or _may_be_thousands(cells)):
        return None
    numbers = _cast(cells, pa.float64(), missing)
    if not is_whole(numbers):
        return numbers
    is_code = pc.starts_with(cells, "0").true_count > np.count_nonzero(numbers == 0)
    return None if is_code or (abs(numbers) >= EXACT).any() else numbers


def _cast(cells: Any, kind: Any, missing: Collection[str]) -> Any:
    with suppress(pa.ArrowInvalid):
        cells[:200].cast(kind)  # a cast that fails on many cells is slow
        return from_arrow("", cells.cast(kind))
    last = pc.binary_slice(cells.view(pa.binary()), -1).view(cells.type)
    filled = pc.or_(pc.ascii_is_decimal(last), pc.ends_with(last, "f"))  # as inf does
    others = cells.filter(pc.invert(filled)).unique().to_pylist()
    if not all(means_missing(word) or word in missing for word in others):
        raise pa.ArrowInvalid
    return from_arrow("", pc.if_else(filled, cells, pa.nulls(len(cells), cells.type)).cast(kind))


def _may_be_thousands(cells: Any) -> bool:
    return bool(pc.match_substring_regex(cells, r"\.\d{3}$").true_count)
