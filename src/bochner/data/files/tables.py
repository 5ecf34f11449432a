"""From one file's blocks to tables in which each column keeps its kind."""

import warnings
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from bochner._errors import DataWarning, InputError, MissingExtraError, warn
from bochner.data.columns import (
    EXACT,
    Column,
    Labels,
    Text,
    as_written,
    is_missing,
    is_whole,
    kind_of,
)
from bochner.data.files.blocks import Choice, RawBlock, ReadOptions
from bochner.data.files.formats import reader_for
from bochner.data.frames import BATCH_ROWS
from bochner.data.kinds import as_kind_of
from bochner.data.table import About, Table, about_text, as_category, build, find_all, with_columns
from bochner.data.text import Spelling, check_still_labels, convention_of, convert, recognise, tidy


def read_file(
    path: Path,
    options: ReadOptions,
    choice: Choice,
    block_rows: int | None,
    conventions: "Conventions | None" = None,
    *,
    blocks: Iterator[RawBlock] | None = None,
) -> Iterator[Table]:
    """Give a file's rows as one table or more. Whatever goes wrong, the message names the file."""
    converter = _Converter(path, options, choice, conventions or Conventions((), options))
    try:
        for block in blocks or reader_for(path, options)(path, options, choice, block_rows):
            yield converter.table(block)
        if converter.first is None:
            raise InputError("There is nothing in it.")
    except InputError as error:
        raise InputError(f"{path}: {error}") from error.__cause__
    except (MissingExtraError, MemoryError, Warning):
        raise
    except Exception as error:  # each library has its own classes for a damaged file
        if isinstance(error.__context__, KeyboardInterrupt) or "Query interrupted" in str(error):
            raise KeyboardInterrupt from None
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        raise InputError(f"{path} cannot be read: {cause}") from error


@dataclass(frozen=True)
class Conventions:
    """The decimal marks and orders of dates in the files of one source, looked up when in doubt."""

    files: Collection[Path]
    options: ReadOptions
    _found: dict[str, dict[Path, str | None]] = field(default_factory=dict)

    def of(self, path: Path, name: str) -> str | None:
        """Return the convention that a column has in a file, or else in all that show one."""
        if name not in self._found:  # a pipe cannot be read twice
            self._found[name] = {f: self._shown(f, name) for f in self.files if f.is_file()}
        shown = set(self._found[name].values()) - {None}
        return self._found[name].get(path) or (shown.pop() if len(shown) == 1 else None)

    def _shown(self, path: Path, name: str) -> str | None:
        # What is wrong with a file is said when it is read in full.
        options = replace(self.options, categorical=())
        with suppress(InputError), warnings.catch_warnings(action="ignore", category=DataWarning):
            for table in read_file(path, options, Choice(name, text=name), BATCH_ROWS):
                words = tidy(as_category(table[table.find(name)]), options.missing).levels
                if shown := convention_of(name, words):
                    return shown
        return None


class _Converter:
    """Reads each block of a file as it read the first."""

    def __init__(
        self, path: Path, options: ReadOptions, choice: Choice, conventions: Conventions
    ) -> None:
        self.path, self.options, self.choice = path, options, choice
        self.elsewhere = partial(conventions.of, path)
        self.spellings: dict[str, Spelling] = {}
        self.first: Table | None = None
        self.codes = []  # numbers that mean a missing cell
        for marker in options.missing:
            with suppress(ValueError):
                self.codes.append(float(marker.replace(",", ".")))

    def table(self, block: RawBlock) -> Table:
        cells, choice = {**block.cells, **block.on_request}, self.choice
        wanted, verbatim = choice.among([*block.cells], [*block.on_request], named=block.named)
        known = [*{**cells, **choice.keys}]
        declared = find_all(known, self.options.categorical, "It")

        own = build({name: cells[name] for name in wanted if name in cells})
        codes = np.zeros(len(own), np.int32)
        keys = {n: Text(codes, (choice.keys[n] or "",)) for n in wanted if n not in cells}
        columns, details = dict[str, Column](), {**block.details, **own.details}
        for name, column in {**own.columns, **keys}.items():
            if name in verbatim:
                whole = isinstance(column, np.ndarray) and column.dtype.kind in "iu"
                columns[name] = column if whole and choice.integers else as_written(column)
                continue
            if isinstance(column, Text):
                column = tidy(column, self.options.missing)
                if name not in declared:
                    typed = block.typed or name in keys
                    column, about = self._read_text(name, column, block.mark, typed)
                    details |= {name: about} if about else {}
            column = self._without_codes(column)
            columns[name] = self._like_first(
                name, as_category(column) if name in declared else column
            )
        unread = tuple(name for name in known if name not in wanted)
        table = Table(columns, len(own), block.named, unread, details)
        if block.handmade:
            table = _with_integers(self._without_sums(table))
        if self.first is None:
            self.first = table.take(np.arange(0))
        return table

    def _without_codes(self, column: Column) -> Column:
        if not self.codes or isinstance(column, Labels) or kind_of(column) != "numbers":
            return column
        codes = np.array(self.codes, column.dtype if column.dtype.kind == "f" else float)
        return (
            np.where(missing, np.nan, column)
            if (missing := np.isin(column, codes)).any()
            else column
        )

    def _like_first(self, name: str, column: Column) -> Column:
        if self.first is None:
            return column
        if name not in self.first.columns:
            raise InputError(f"Column {name!r} is not in its first rows. Exclude it.")
        if (alike := as_kind_of(self.first[name], column)) is None:
            raise InputError(
                f"Column {name!r} starts with {kind_of(self.first[name])}, or empty, but goes on "
                f"with {kind_of(column)}. Mend or exclude it, or name it in --categorical."
            )
        return alike

    def _read_text(
        self, name: str, text: Labels, mark: str | None, typed: bool
    ) -> tuple[Column, About | None]:
        spelling = self.spellings.get(name)
        if spelling is None or (spelling.kind == "numbers" and spelling.mark is None):
            numeric = (
                self.first is not None
                and name in self.first.columns
                and kind_of(self.first[name]) == "numbers"
            )
            numeric &= spelling is None or not spelling.unit
            spelling = recognise(
                name,
                text,
                decimal=self.options.decimal,
                likely=mark,
                numeric=numeric,
                elsewhere=self.elsewhere,
            )
            self.spellings[name] = spelling
        else:
            check_still_labels(name, text, spelling)
        column = convert(name, text, spelling)
        return column, about_text(text, spelling, column, typed=typed)

    def _without_sums(self, table: Table) -> Table:
        """Leave out a last row that has no label, but holds the sums of the others."""
        is_sum = []
        for column in table.columns.values() if len(table) > 4 else ():
            if is_missing(column[-1:])[0]:
                continue
            if isinstance(column, Labels) or column.dtype.kind == "M":
                is_sum.append(False)
            elif np.count_nonzero(summed := np.isfinite(column[:-1]) & (column[:-1] != 0)) > 3:
                total = column[:-1].sum(where=summed)
                is_sum.append(abs(total - column[-1]) < 1e-4 * abs(column[-1]))
        if not is_sum or not (all(is_sum) or sum(is_sum) > max(1, len(is_sum) / 2)):
            return table
        warn(f"{self.path}: left out the last row, which holds the sums of the others.")
        return table.take(slice(-1))


def _with_integers(table: Table) -> Table:
    """Give whole numbers from text as integers, so that class 1 is not called 1.0."""

    whole = {
        name: column.astype(np.int64)
        for name, column in table.columns.items()
        if not isinstance(column, Labels) and column.dtype == np.float64
        if is_whole(column) and -EXACT < column.min(initial=0) <= column.max(initial=0) < EXACT
    }
    return with_columns(table, whole)
