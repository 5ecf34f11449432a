"""Printing. Users' text stays text: nothing in it is read as markup, an escape or a formula."""

import csv
import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from bochner._text import format_table, printable


def say(text: object = "", *, err: bool = False) -> None:
    print(printable(text), file=sys.stderr if err else sys.stdout)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    say(format_table(header, rows))


def write_csv(stream: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write CSV in which text that a spreadsheet would run as a formula starts with a quote."""

    def inert(cell: object) -> object:
        risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{cell}" if risky else cell

    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(inert, header))
    writer.writerows(map(inert, row) for row in rows)
