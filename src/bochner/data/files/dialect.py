"""How a text file separates and quotes its cells."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import duckdb

from bochner._errors import InputError
from bochner.data.files.database import local_file
from bochner.data.numerals import parse
from bochner.data.text import is_gap, marks_in_use

_SAMPLE_CHARACTERS = 50_000
_QUOTED_WORDS = re.compile(r'"[^"]+"( "[^"]+")+')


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
    return dialect if separator else replace(dialect, separator=_checked(dialect, lines, sample))


def likely_mark(columns: Sequence[Sequence[str]], separator: str) -> str | None:
    """Return the decimal mark that settles 1.234 against 1,234: "?" if in doubt, None if unknown.

    A column's own cells overrule it. A mark that is unusual beside the separator may come from a
    list ("1,5") or a section number (1.5), so it never turns another column into thousands.
    """
    marks = marks_in_use(columns)
    commas = any("," in cell for column in columns for cell in column)
    if len(marks) > 1 or (commas and (separator, *marks) in [(",", ","), (";", ".")]):
        return "?"
    if marks:
        return marks.pop()
    return None if commas else {",": ".", ";": "?"}.get(separator)


def _checked(found: Dialect, lines: list[str], sample: str) -> str:
    """Prefer a separator that gives rows of one length, and cuts fewer numbers apart."""
    if _QUOTED_WORDS.fullmatch(lines[0]):
        return " "  # as R's write.table does
    digits, lengths = _try(found, sample)
    # DuckDB does not try spaces. Only a file with one column, or decimal commas, may use them.
    for other in ";\t| " if found.separator == "," or max(lengths, default=0) < 2 else ";\t|":
        if other == found.separator or other not in sample:
            continue
        other_digits, lengths = _try(replace(found, separator=other), sample)
        usual = max(lengths, key=lengths.count, default=0)
        steady = usual > 1 and lengths.count(usual) >= (0.9 if other == " " else 0.5) * len(lengths)
        if steady and other_digits > digits:
            return other
        alone = found.separator not in sample and len(lines[0].split()) == usual
        if steady and other == " " and alone and other_digits == digits > 0:
            raise InputError(
                f"{lines[-1]!r} could be one number or {usual}. Pass --separator space, or "
                "--separator ';' if there is one column."
            )
    if "," not in lines[0] and len(lines) > 1 and all(parse(s) or is_gap(s) for s in lines[1:]):
        return ";" if "," in sample else ","  # one column, perhaps with commas in its numbers
    return found.separator


def _try(dialect: Dialect, sample: str) -> tuple[int, list[int]]:
    """Return how many digits stand in cells that are numbers, and the lengths of the last rows."""
    rows = [row for _, row in dialect.rows(dialect.normalise(sample)) if any(row)][-20:]
    numbers = "".join(cell for row in rows for cell in row if (n := parse(cell)) and not n.unit)
    return sum(map(str.isdigit, numbers)), [*map(len, rows)]
