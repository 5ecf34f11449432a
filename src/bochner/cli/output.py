"""Printing. Users' text stays text: nothing in it is read as markup, an escape or a formula."""

import csv
import io
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from itertools import chain
from pathlib import Path
from typing import Any, TextIO, cast

from bochner._files import replacing
from bochner._text import format_table, one_line, printable

# After a sign, these give a spreadsheet nothing to compute, call or look up: more signs; a number;
# or a number and a unit, which is no formula, since only an operator may follow a number in one.
_INERT = re.compile(
    r"""[-+]+(/[-+]+)? | [-+](inf|infinity|nan)
    | [-+]\ ?[$€£¥]?(?>[.,]?\d([\d.,'\s]*\d)?\.?(e[-+]?\d+)?)\s?(%|[$€£¥]|°?[^\W\d_][\w\ /]*|°)?""",
    re.IGNORECASE | re.VERBOSE,
)


class _Forgiving:
    """A stream that spells out what its encoding lacks, and carries on if its reader has left."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        encoding = self._stream.encoding or "utf-8"
        try:
            self._stream.write(str.encode(text, encoding, "backslashreplace").decode(encoding))
            self._stream.flush()
        except BrokenPipeError:  # Python's manual advises this, or the last flush would fail too
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
        return len(text)


@contextmanager
def forgiving_streams() -> Iterator[None]:
    """Keep what happens to printed text from changing a command's files or its exit status."""
    out, err = (cast(TextIO, stream and _Forgiving(stream)) for stream in (sys.stdout, sys.stderr))
    with redirect_stdout(out), redirect_stderr(err):
        yield


def say(text: object = "", *, err: bool = False) -> None:
    print(printable(text), file=sys.stderr if err else sys.stdout)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    say(format_table(header, rows))


def is_formula(cell: object) -> bool:
    """Say whether a spreadsheet might run a cell. Some take full-width signs for plain ones.

    >>> [*filter(is_formula, ["=A1", "-2+3", "-A1", "-", "-80C", "-0,63", "a=b"])]
    ['=A1', '-2+3', '-A1']
    """
    text = cell.strip() if isinstance(cell, str) else ""
    return text.startswith((*"=+-@＝＋－＠",)) and not _INERT.fullmatch(text)


def write_csv(output: Path | None, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write CSV to a file or to standard output. On a terminal, a row never takes two lines.

    Text that a spreadsheet would run as a formula starts with a quote.
    """

    def inert(cell: object) -> object:
        return f"'{cell}" if is_formula(cell) else cell

    def line(row: Sequence[object]) -> str:
        text = io.StringIO()
        csv.writer(text).writerow(map(inert, row))  # which quotes a lone CR as well
        return text.getvalue().removesuffix("\r\n")

    lines = map(line, chain([header], rows))
    if output is None:
        print(*(map(one_line, lines) if sys.stdout.isatty() else lines), sep="\n")
        return
    with replacing(output) as stream:
        stream.writelines(f"{text}\n".encode() for text in lines)
