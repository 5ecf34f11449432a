"""Text for a terminal. Users' text stays text: nothing in it is obeyed."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """Spell out the characters that a terminal would obey rather than show."""
    return _CONTROL.sub(lambda match: repr(match.group())[1:-1], str(text))


def one_line(text: object) -> str:
    """As `printable`, with line breaks spelt out too."""
    return printable(text).replace("\n", r"\n")


def naturally(name: object) -> str:
    """Return a key that sorts names with their numbers by size.

    >>> sorted(["d10", "d9"], key=naturally)
    ['d9', 'd10']
    """
    return re.sub(r"\d+", lambda digits: digits.group().zfill(20), str(name))


def format_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], most: int | None = None
) -> str:
    """Align a table's columns, with one line for each row, or for the first `most`.

    >>> print(format_table(["site", "n"], [["north", 12]]))
    site   n
    north  12
    """
    from rich.cells import cell_len, set_cell_size

    rows = [*rows]
    lines = [[*map(one_line, row)] for row in (header, *rows[:most])]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    text = "\n".join("  ".join(map(set_cell_size, line, widths)).rstrip() for line in lines)
    more = len(rows) + 1 - len(lines)
    return f"{text}\nand {more:,} more." if more else text


def as_printed(result: object, printer: Any, cycle: bool) -> None:
    """As a class's `_repr_pretty_`, this makes a notebook show what `print` does."""
    printer.text(str(result))
