"""How a text file separates and quotes its cells."""

import csv
import io
import re
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from bochner._errors import InputError
from bochner.data.numerals import parse
from bochner.data.text import is_gap, marks_in_use

_LIMIT_LOCK = threading.Lock()
_SAMPLE_CHARACTERS = 50_000
_QUOTED_WORDS = re.compile(r'"[^"]+"( +"[^"]+")+ *')


@dataclass(frozen=True)
class Dialect:
    separator: str
    backslashes: bool = False  # a quote in a quoted cell is written \" rather than ""

    def normalise(self, text: str) -> str:
        """Empty the lines that hold only separators, and make aligned columns separated ones."""
        if self.backslashes:
            text = re.sub(r'\\([\\"])', lambda match: '""' if match[1] == '"' else "\\", text)
        if self.separator == " ":
            text = re.sub(r"(?m)^ | $", "", re.sub(r"[ \t]{2,}|\t", " ", text))
        nothing = rf'(?:[ \t\x1a{re.escape(self.separator)}]|"")'
        # A lone "" is a missing cell in a table of one column.
        return re.sub(rf'\n(?!""\n){nothing}+(?=\n)', "\n", "\n" + text)[1:]

    def rows(self, text: str) -> Iterator[tuple[int, list[str]]]:
        """Give each row, stripped, with the number of lines above it. It is slow but lenient."""
        above = 0
        for row, below in self._read(text):
            yield above, [cell.strip() for cell in row]
            above = below

    def is_well_quoted(self, text: str) -> bool:
        """Say whether every quote that opens a cell is closed at the end of one."""
        unpadded = text if self.separator == " " else re.sub(r'" +', '"', text)
        with suppress(csv.Error):
            return bool([*self._read(unpadded, strict=True)])
        return False

    def _read(self, text: str, *, strict: bool = False) -> Iterator[tuple[list[str], int]]:
        """The limit on a cell's length belongs to the process, so it is lifted for a row only."""
        lines = io.StringIO(text)
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=strict)
        while True:
            with _LIMIT_LOCK:
                limit = csv.field_size_limit(max(len(text), csv.field_size_limit()))
                try:
                    row = next(reader, None)
                finally:
                    csv.field_size_limit(limit)
            if row is None:
                return
            yield row, reader.line_num


def find_dialect(head: str, separator: str | None) -> Dialect:
    """Find the separator that cuts the most rows alike, and then into the most cells."""
    lines = [line for line in head.split("\n") if line.strip()]
    n_lines = min(max(3, len(lines) * _SAMPLE_CHARACTERS // len(head)), 200)
    # The last lines are the least likely to be titles. Wide tables show their dialect early.
    sample = "\n".join(lines[-n_lines:]) + "\n"

    def fit(dialect: Dialect) -> tuple[int, int]:
        rows = dialect.rows(dialect.normalise("\n".join([*lines[:-n_lines][:1], sample])))
        lengths = Counter(len(row) for _, row in rows if any(row) and row[0][:1] != "#")
        count, usual = max(((n, k) for k, n in lengths.items() if k > 1), default=(0, 0))
        cuts = count * (usual - 1) >= lengths[1] or dialect.separator in lines[0]
        return (count, usual) if cuts else (0, 0)

    dialects = [Dialect(each) for each in separator or [",", *(s for s in ";\t|" if s in head)]]
    if '\\"' in head:
        dialects += [Dialect(each.separator, backslashes=True) for each in dialects]
        dialects = [d for d in dialects if d.is_well_quoted(d.normalise(head))] or dialects
    dialect = max(dialects, key=fit)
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
    digits = _try(found, sample)[0]
    for other in ";\t| " if found.separator == "," or found.separator not in lines[0] else ";\t|":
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
