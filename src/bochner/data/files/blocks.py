"""What the reader of every format is told, and what it gives: blocks of unconverted cells."""

import codecs
import gzip
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, TypeAlias

from bochner._errors import InputError, check_choice, check_count, listing
from bochner.data.table import About, Names, Table, as_names, as_table, find_all, pick, with_vectors
from bochner.data.vectors import Vectors, by_name, declare

BLOCK_CHARACTERS = 1 << 24  # about `BLOCK_CELLS` short cells


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a file. What is not given is found from the file; see `read_table`."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_rows: int | None = None
    sheet: str | int | None = None
    missing: Sequence[str] = ()
    categorical: Names = ()
    vectors: Vectors = None
    table: str | None = None
    query: str | None = None

    def __post_init__(self) -> None:
        separator = {"tab": "\t", r"\t": "\t", "space": " "}.get(self.separator or "")
        object.__setattr__(self, "separator", separator or self.separator)
        missing = [self.missing] if isinstance(self.missing, str | int | float) else self.missing
        object.__setattr__(self, "missing", tuple(str(marker).strip() for marker in missing or ()))
        object.__setattr__(self, "categorical", tuple(as_names(self.categorical)))
        object.__setattr__(self, "vectors", by_name(self.vectors))
        if self.table is not None and self.query is not None:
            raise InputError("Give `table` or `query`, not both.")
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise InputError(
                f"`separator` must be one character, 'tab' or 'space'; got {self.separator!r}."
            )
        if self.decimal is not None:
            check_choice("decimal", self.decimal, (".", ","))
        if self.skip_rows is not None:
            check_count("skip_rows", self.skip_rows, least=0)
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise InputError(
                f"`encoding` must be a name such as 'cp1252' or 'utf-16'; got {self.encoding!r}."
            ) from None

    def as_table(self, data: Any, source: str, **choice: Any) -> Table:
        """Read data in memory, with the options that say what its columns are."""
        return declare(as_table(data, source, categorical=self.categorical, **choice), self.vectors)


@dataclass(frozen=True)
class Choice:
    """The columns to read. `keys` are those that a file's folders give as key=value.

    Names in `columns` and `text` must be in the file. Those in `exclude` need not be, since they
    may be meant for another. Columns in `text` that are stored as `integers` may stay so.
    """

    columns: Names = None
    exclude: Names = None
    text: Names = ()
    keys: Mapping[str, str | None] = field(default_factory=dict)
    integers: bool = False

    def among(
        self, names: Sequence[str], on_request: Sequence[str] = (), *, named: bool = True
    ) -> tuple[list[str], list[str]]:
        """Return the columns to read, in the file's order, and those of them to keep as written."""
        known = [*dict.fromkeys([*names, *self.keys, *on_request])]
        verbatim = find_all(known, with_vectors(self.text, names), "It")
        asked = with_vectors(self.columns, names)
        if not named and not pick(names, asked):
            asked = []  # the names are those of a table that this one is matched with by position
        used = set(find_all(known, asked, "It")) or {*names, *self.keys}
        used = used.difference(pick(known, self.exclude)).union(verbatim)
        if not used:
            raise InputError("No column is left to read.")
        if used <= set(self.keys).difference(names):
            used.add(names[0])  # which says how many rows there are
        return [name for name in known if name in used], verbatim


def choose_part(
    names: Sequence[str], sheet: str | int | None, what: str, option: str = "--sheet"
) -> str:
    """Return the sheet, table or matrix meant: by name, by number from 1, or the only one."""
    if sheet is None and len(names) == 1:
        return names[0]
    if str(sheet) in names:
        return str(sheet)
    numbered = {str(i): name for i, name in enumerate(names, 1)}
    if found := ({name.lower(): name for name in names} | numbered).get(str(sheet).lower()):
        return found
    problem = f"Choose a {what}" if sheet is None else f"There is no {what} {sheet!r}. Choose one"
    raise InputError(f"{problem} with {option}: {listing(names, 20) or 'it has none'}.")


@dataclass(frozen=True)
class RawBlock:
    """Consecutive rows of a file, as each column's cells. Those not chosen may be None."""

    cells: Mapping[str, Any]
    named: bool = True
    mark: str | None = None  # the decimal mark that the file seems to use; "?" if in doubt
    handmade: bool = False  # a whole text file or sheet, to which someone may have added totals
    typed: bool = False  # each column has a declared type, as in a frame
    on_request: Mapping[str, Any] = field(default_factory=dict)  # read only if they are named
    details: Mapping[str, About] = field(default_factory=dict)
    arrow: Callable[[], Any] | None = None  # gives the rows with the file's own schema


Reader: TypeAlias = Callable[[Path, ReadOptions, Choice, int | None], Iterator[RawBlock]]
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
