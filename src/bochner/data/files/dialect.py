"""How a text file separates and quotes its cells."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import duckdb

from bochner.data.files.database import local_file
from bochner.data.numerals import parse

_SAMPLE_CHARACTERS = 50_000
_COMMA_NUMBER = re.compile(r"\s*[-+]?[\d.]+,\d+(e[-+]?\d+)?\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Dialect:
    separator: str
    escape: str = '"'

    def normalise(self, text: str) -> str:
        """Empty the lines that hold only separators, and make aligned columns separated ones."""
        if self.separator == " ":
            text = re.sub(r"(?m)^ | $", "", re.sub(r"[ \t]{2,}|\t", " ", text))
        nothing = rf'(?:[ \t\x1a{re.escape(self.separator)}]|"")'
        # A lone "" is a missing cell in a table of one column.
        return re.sub(rf'\n(?!""\n){nothing}+(?=\n)', "\n", "\n" + text)[1:]

    def rows(self, text: str) -> Iterator[tuple[int, list[str]]]:
        """Give each row, stripped, with the number of lines above it. For a few rows only."""
        reader = csv.reader(
            io.StringIO(text),
            delimiter=self.separator,
            escapechar=None if self.escape == '"' else self.escape,
            skipinitialspace=True,
        )
        above = 0
        for row in reader:
            yield above, [cell.strip() for cell in row]
            above = reader.line_num


def find_dialect(database: Any, head: str, scratch: Path, separator: str | None) -> Dialect:
    """Let DuckDB find the dialect, and correct it where it takes decimal commas for separators."""
    lines = [line for line in head.split("\n") if line.strip()]
    n_lines = max(3, len(lines) * _SAMPLE_CHARACTERS // len(head))
    # The last lines are the least likely to be titles. Wide tables show their dialect early.
    sample = "\n".join(lines[-min(n_lines, 200) :]) + "\n"
    scratch.write_text(sample, "utf-8", newline="")
    query = f"""SELECT Delimiter, Escape FROM sniff_csv({local_file(scratch)}, header = false,
        all_varchar = true, null_padding = true, ignore_errors = true, quote = '"', comment = '')"""
    try:
        found, escape = database.sql(query).fetchall()[0]
    except duckdb.InvalidInputException:  # no dialect fits: reading will name the line at fault
        found, escape = ",", '"'
    dialect = Dialect(separator or found, "\\" if escape == "\\" else '"')
    if separator:
        return dialect
    for other in (replace(dialect, separator=s) for s in ";\t| " if s != found and s in sample):
        if _fits_better(other, dialect, sample):
            return other
    rest = lines[1:] if len(lines) > 1 and "," not in lines[0] else []
    numbers = [line for line in rest if _COMMA_NUMBER.fullmatch(line)]
    if found == "," and numbers and all("," not in line for line in set(rest) - set(numbers)):
        return replace(dialect, separator=";")  # one column of numbers with decimal commas
    return dialect


def _fits_better(other: Dialect, found: Dialect, sample: str) -> bool:
    """Say whether a separator gives rows of one length with more numbers whole in their cells."""

    def whole_numbers(dialect: Dialect) -> tuple[int, list[int]]:
        rows = [row for _, row in dialect.rows(dialect.normalise(sample)) if any(row)][-20:]
        cells = (cell for row in rows for cell in row[:50])
        size = sum(len(c) for c in cells if (numeral := parse(c)) and not numeral.unit)
        return size, [*map(len, rows)]

    (size, lengths), (found_size, found_lengths) = whole_numbers(other), whole_numbers(found)
    usual = max(lengths, key=lengths.count, default=0)
    if other.separator == " " and max(found_lengths, default=0) > 1 and found.separator != ",":
        return False
    steady = lengths.count(usual) >= (0.95 if other.separator == " " else 0.5) * len(lengths)
    return usual > 1 and steady and size > found_size
