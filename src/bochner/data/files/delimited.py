"""CSV and its relatives.

Python decodes the file and cuts it into blocks of whole rows, and DuckDB parses each block from a
scratch file. So memory is bounded, any encoding and pipes work, and DuckDB never sees the path.
"""

import csv
import re
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import duckdb
import numpy as np

from bochner._errors import DataWarning, InputError
from bochner.data.cells import Text
from bochner.data.columns import Column
from bochner.data.files.blocks import BLOCK_CHARACTERS, Block, not_text, open_text
from bochner.data.files.database import connect, literal, local_file, reason
from bochner.data.files.dialect import Dialect, find_dialect, likely_mark
from bochner.data.files.layout import count_footer, find_layout, name_columns
from bochner.data.files.options import ReadOptions
from bochner.data.text import is_gap

_HEAD_ROWS, _HEAD_CELLS = 400, 20_000
_THREE_DECIMALS = " OR rtrim(cell) LIKE '%.___'"
_END = "\x02"
_MOST_CELLS_IN_A_ROW = 100_000


def read_delimited(path: Path, options: ReadOptions, block_rows: int | None) -> Iterator[Block]:
    with open_text(path, options) as stream, TemporaryDirectory() as folder, connect() as database:
        above = sum(1 for _ in islice(stream, options.skip_rows or 0))
        chunks = _chunks(stream, options)
        text, last = next(chunks)
        separator = options.separator
        if declared := re.match(r'"?sep=(.)"?[,;\t]*(?=\n)', text):  # Excel's note to itself
            separator, text = separator or declared[1], text[declared.end() :]
        if not text.strip():
            raise InputError("There is nothing in it" + (f" after line {above}." if above else "."))
        scratch = Path(folder, "block.csv")
        head = text[: _end_of_line(text, _HEAD_ROWS)]
        dialect = find_dialect(database, head, scratch, separator)
        parser = _Parser(database, scratch, dialect, str(path), options, head, above)

        text = text[_end_of_line(text, parser.first_line - above) :]
        parts = chain([(text, last)], chunks)
        del text
        for n_before, (part, last) in enumerate(parts):
            parser.add(part, last=last)
            if last or block_rows is not None:
                parser.close()
                whole = block_rows is None or (last and not n_before)
                yield Block(parser.names, parser.fetch, parser.named, parser.mark, whole)
                parser.clear()


def _chunks(stream: IO[str], options: ReadOptions) -> Iterator[tuple[str, bool]]:
    """Give runs of whole rows, and whether each is the last. The last is never just a footer."""
    margin = BLOCK_CHARACTERS // 128
    ahead = stream.read(margin).removeprefix("\ufeff")
    if 10 * ahead.count("\0") > len(ahead):
        raise not_text(options)
    while True:
        parts = [ahead, stream.read(BLOCK_CHARACTERS), stream.readline()]
        quotes = sum(part.count('"') for part in parts)
        # A quoted cell may span lines. If the quote never closes, it was an inch sign.
        for line in islice(stream, 10_000 if quotes % 2 else 0):
            parts.append(line)
            if (quotes := quotes + line.count('"')) % 2 == 0:
                break
        ahead = stream.read(margin)
        last = len(ahead) < margin
        yield "".join([*parts, ahead + "\n"] if last else parts).replace("\0", ""), last
        if last:
            return


def _end_of_line(text: str, n_lines: int) -> int:
    end = 0
    for _ in range(n_lines):
        end = text.find("\n", end) + 1 or len(text)
    return end


class _Parser:
    """Learns a file's layout from its head, then turns the rows that it is given into columns."""

    def __init__(
        self,
        database: Any,
        scratch: Path,
        dialect: Dialect,
        source: str,
        options: ReadOptions,
        head: str,
        above: int,
    ) -> None:
        self.database, self.scratch, self.dialect, self.source = database, scratch, dialect, source
        self.missing = {marker.lower() for marker in options.missing}
        lines, rows, n_cells = [], [], 0
        for line, row in dialect.rows(dialect.normalise(head)):
            if any(row) and not row[0].startswith("```"):
                lines.append(above + line)
                rows.append(row)
                if (n_cells := n_cells + len(row)) > _HEAD_CELLS and len(rows) > 8:
                    break
        if not rows:
            raise InputError("There is nothing in it but separators.")
        if (widest := max(map(len, rows))) > _MOST_CELLS_IN_A_ROW:
            raise InputError(f"It has {widest:,} columns; the limit is {_MOST_CELLS_IN_A_ROW:,}.")

        self.layout = layout = find_layout(rows, lines, source, told=options.skip_rows is not None)
        body = rows[layout.start :]
        self.first_line = lines[0]
        if layout.start:
            before = rows[layout.start - 1]
            self.first_line = lines[layout.start - 1] + 1 + "".join(before).count("\n")
        self.n_fields = widest + 1  # a spare field shows rows that are too long
        cells = [*zip_longest(*body, fillvalue="")]
        self.position, self.named = self._name_fields(layout.header, body, cells)
        self.names = list(self.position)

        values = [cells[j][:100] for j in layout.valued if j < len(cells)]
        self.mark = options.decimal or likely_mark(values, dialect.separator)
        self.wordy = {j for j, column in enumerate(cells) if not all(map(is_gap, column))}
        self.wordy -= {j for j in layout.valued if j < len(cells) and _seems_plain(cells[j])}
        self.n_lines, self.warned = 0, False
        self.clear()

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

    def clear(self) -> None:
        self.scratch.write_bytes(b"")
        self.first_line += self.n_lines
        self.n_lines, self.quoted = 0, False

    def add(self, text: str, *, last: bool) -> None:
        """Append rows to the block."""
        text = self.dialect.normalise(text)
        if last:
            text = text.rstrip("\n") + "\n"
            lines = text.rsplit("\n", 60)[1 - (text.count("\n") <= 60) :]
            tail = [next(self.dialect.rows(line + "\n"))[1] for line in lines]
            tail = [["-"] if s.count('"') % 2 else row for s, row in zip(lines, tail, strict=True)]
            if n_rows := count_footer(tail, self.layout, len(self.names), self.source):
                text = text[: -len("\n".join(lines[-n_rows:]))]
        if len(self.names) == 1 and "\n\n" in text.strip():
            message = f"{self.source}: left out empty lines. If they are missing cells, write NA."
            warnings.warn(message, DataWarning, stacklevel=2)
        self.n_lines += text.count("\n")
        self.quoted |= '"' in text
        with self.scratch.open("a", encoding="utf-8", newline="") as stream:
            stream.write(text)

    def close(self) -> None:
        """End the block with a marked row: DuckDB drops all that follows an unclosed quote."""
        with self.scratch.open("a", encoding="utf-8", newline="") as stream:
            stream.write(self.dialect.separator.join(["0"] * (self.n_fields - 1) + [_END]) + "\n")

    def fetch(self, wanted: Sequence[str], verbatim: Collection[str]) -> dict[str, Column]:
        """Let DuckDB convert the columns of plain numbers, and return the others as text."""
        at = self.position
        words = [name for name in wanted if name in verbatim or at[name] in self.wordy]
        columns = self._text(words)
        columns |= self._numbers([name for name in wanted if name not in columns])
        if rest := [name for name in wanted if name not in columns]:
            columns |= self._text(rest)
        return {name: columns[name] for name in wanted}

    def _text(self, names: Sequence[str]) -> dict[str, Column]:
        """Return columns as text, and check the length of every row."""
        used, last = set(self.position.values()), max(self.position.values())
        spare = ", ".join(f"c{j}" for j in range(self.n_fields) if j not in used)
        is_end, short, long, *arrays = self._query(
            f"coalesce(c{self.n_fields - 1} = {literal(_END)}, false)",
            f"c{last} IS NULL",
            f"trim(concat({spare})) <> ''",
            *(f"c{self.position[name]}" for name in names),
        )
        if not is_end[-1:].any():
            line = max((line for line, _ in self._rows()), default=self.first_line + 1)
            raise InputError(f"A quote opens near line {line:,} and never closes.")
        if long[:-1].any():
            raise self._fault("A row has more cells than the header")
        if short.any() and not self.warned:
            self.warned = True
            line = next((line for line, row in self._rows() if len(row) <= last), 0)
            message = f"{self.source}: line {line:,} has too few cells; the rest count as missing."
            warnings.warn(f"{message} {short.sum():,} row(s) are short.", DataWarning, stacklevel=2)
        return {name: Text.of(a[:-1].tolist()) for name, a in zip(names, arrays, strict=True)}

    def _numbers(self, names: Sequence[str]) -> dict[str, Column]:
        """Return those of the columns in which every cell is missing or a number beyond doubt."""
        if not names:
            return {}
        doubt = "contains(cell, '_')"  # DuckDB reads 1_2 as 12
        doubt += {".": "", ",": " OR contains(cell, '.')"}.get(self.mark or "", _THREE_DECIMALS)
        plain = "replace(cell, ',', '.')" if self.mark == "," else "cell"
        value = f"CASE WHEN NOT ({doubt}) THEN TRY_CAST({plain} AS DOUBLE) END"
        # All cells go in one column: planning an expression for each takes quadratic time.
        cells = f"unnest([{', '.join(f'c{self.position[name]}' for name in names)}]) AS cell"
        arrays = self._query(
            f"coalesce({value}, 'nan'::DOUBLE)", f"if({value} IS NULL, cell, NULL)", over=cells
        )
        values, others = (array.reshape(-1, len(names))[:-1].T for array in arrays)

        def are_gaps(cells: Any) -> bool:
            words = {cell.strip().lower() for cell in set(np.ma.compressed(cells))}
            return all(map(is_gap, words - self.missing))

        return {name: values[j].copy() for j, name in enumerate(names) if are_gaps(others[j])}

    def _query(self, *expressions: str, over: str = "*") -> list[Any]:
        fields = ", ".join(f"'c{j}': 'VARCHAR'" for j in range(self.n_fields))
        picked = ", ".join(f"{sql} AS r{i}" for i, sql in enumerate(expressions))
        # No cell equals nullstr, so NULL marks a cell that its row does not have.
        query = f"""SELECT {picked} FROM (SELECT {over} FROM read_csv({local_file(self.scratch)},
            auto_detect = false, header = false, columns = {{{fields}}}, new_line = '\\n',
            delim = {literal(self.dialect.separator)}, escape = {literal(self.dialect.escape)},
            quote = '"', nullstr = chr(1), null_padding = true, parallel = {not self.quoted},
            hive_partitioning = false))"""
        try:
            return [*self.database.sql(query).fetchnumpy().values()]
        except duckdb.InvalidInputException as error:
            raise self._fault(reason(error)) from error

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """Give the block's rows with their line numbers, slowly, to say where a fault is."""
        with suppress(csv.Error):
            for above, row in self.dialect.rows(self.scratch.read_text("utf-8")):
                if row and row[-1] != _END:
                    yield self.first_line + above + 1, row

    def _fault(self, otherwise: str) -> InputError:
        known = set(self.position.values())
        for line, row in self._rows():
            if extra := [cell for j, cell in enumerate(row) if cell and j not in known]:
                return InputError(
                    f"Line {line:,} has a cell, {extra[0][:40]!r}, outside the {len(known)} "
                    f"column(s) that {self.dialect.separator!r} separates. Quote cells that hold "
                    "the separator, or give --separator or --skip-rows."
                )
        if found := re.search(r"Line: (\d+)", otherwise):
            otherwise = f"A quote is out of place near line {self.first_line + int(found[1]):,}"
        return InputError(f"{otherwise}. Mend the file, or give --separator or --skip-rows.")


def _seems_plain(cells: Sequence[str]) -> bool:
    return all(is_gap(c) or re.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)?", c) for c in cells[:20])


def _are_row_names(cells: Sequence[str]) -> bool:
    """Say whether a column may be R's row names, for which the header has no cell."""
    if all(cell.isdigit() for cell in cells):
        return bool((np.diff([*map(float, cells)]) > 0).all())
    return len(set(cells)) == len(cells) and not _seems_plain(cells)
