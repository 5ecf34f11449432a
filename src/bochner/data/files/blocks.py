"""What every format gives: blocks of rows whose columns are converted only when asked for."""

import gzip
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeAlias

from bochner._errors import InputError
from bochner.data.columns import Column
from bochner.data.files.options import ReadOptions

BLOCK_CHARACTERS = 1 << 24


@dataclass(frozen=True)
class Block:
    """Consecutive rows of a file. It can be used until the next block is asked for."""

    names: Sequence[str]
    fetch: Callable[[Sequence[str], Collection[str]], dict[str, Column]]
    """Takes the names wanted, and those of them that must stay as written."""
    named: bool = True
    mark: str | None = None  # the decimal mark that the file seems to use; "?" if in doubt
    handmade: bool = False  # a whole text file or sheet, to which someone may have added totals
    on_request: Sequence[str] = ()  # annotations, which are read only if they are named


Reader: TypeAlias = Callable[[Path, ReadOptions, int | None], Iterator[Block]]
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
