"""What every format gives: blocks of rows, whose cells are converted only when asked for."""

import gzip
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, TypeAlias

from bochner._errors import InputError
from bochner.data.files.options import Choice, ReadOptions
from bochner.data.table import About

BLOCK_CHARACTERS = 1 << 24


@dataclass(frozen=True)
class Block:
    """Consecutive rows of a file, as each column's cells. Those not chosen may be None."""

    cells: Mapping[str, Any]
    named: bool = True
    mark: str | None = None  # the decimal mark that the file seems to use; "?" if in doubt
    handmade: bool = False  # a whole text file or sheet, to which someone may have added totals
    typed: bool = False  # each column has a declared type, as in a frame
    on_request: Mapping[str, Any] = field(default_factory=dict)  # read only if they are named
    details: Mapping[str, About] = field(default_factory=dict)
    arrow: Callable[[], Any] | None = None  # gives the rows with the file's own schema


Reader: TypeAlias = Callable[[Path, ReadOptions, Choice, int | None], Iterator[Block]]
"""Takes a rough number of rows for a block, or None for one block of all the rows."""


@contextmanager
def open_text(path: Path, options: ReadOptions) -> Iterator[IO[str]]:
    """Open a text file, gzipped or not, with any line ends."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=options.encoding or "utf-8-sig") as stream:
            yield stream
    except UnicodeError as error:
        raise not_text(options) from error


def not_text(options: ReadOptions) -> InputError:
    return InputError(
        f"This is not text in {options.encoding or 'UTF-8'}. Give its encoding: --encoding cp1252 "
        'for most files from Windows, or --encoding utf-16 for "Unicode text". If it is no text '
        "file, give it the extension of its format."
    )
