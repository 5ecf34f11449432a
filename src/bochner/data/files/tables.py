"""From one file's blocks to tables in which each column keeps its kind."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bochner._errors import DataWarning, InputError, MissingExtraError, listing
from bochner.data.cells import Text, as_written
from bochner.data.columns import Column, Labels, blank_like, is_missing, kind_of
from bochner.data.files.blocks import Block
from bochner.data.files.formats import reader_for
from bochner.data.files.options import ReadOptions
from bochner.data.table import Names, Table, as_names, pick
from bochner.data.text import Spelling, check_still_labels, convert, recognise, tidy


@dataclass(frozen=True)
class Choice:
    """The columns to read: see `read`."""

    columns: Names = None
    exclude: Names = None
    text: Names = ()

    def among(
        self, names: Sequence[str], on_request: Sequence[str] = (), *, named: bool = True
    ) -> tuple[list[str], list[str]]:
        """Return the columns to read, in the file's order, and those of them to keep as written."""
        known = Table(dict.fromkeys([*names, *on_request], np.empty(0)), 0)
        verbatim = [known.find(name, "It") for name in as_names(self.text)]
        asked = as_names(self.columns)
        if not named and not pick(names, asked):
            asked = []  # the names are those of a table that this one is matched with by position
        used = {known.find(name, "It") for name in asked} or set(names)
        used = used.difference(pick(known.names, self.exclude)).union(verbatim)
        return [name for name in known.names if name in used], verbatim


def read_file(
    path: Path, options: ReadOptions, choice: Choice, block_rows: int | None
) -> Iterator[Table]:
    """Give a file's rows as one table or more. Whatever goes wrong, the message names the file."""
    converter = _Converter(path, options, choice)
    try:
        for block in reader_for(path)(path, options, block_rows):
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


class _Converter:
    """Reads each block of a file as it read the first."""

    def __init__(self, path: Path, options: ReadOptions, choice: Choice) -> None:
        self.path, self.options, self.choice = path, options, choice
        self.spellings: dict[str, Spelling] = {}
        self.first: Table | None = None
        self.codes = []  # numbers that mean a missing cell
        for marker in options.missing:
            with suppress(ValueError):
                self.codes.append(float(marker.replace(",", ".")))

    def table(self, block: Block) -> Table:
        wanted, verbatim = self.choice.among(block.names, block.on_request, named=block.named)
        if not wanted:
            raise InputError("No column is left to read.")
        if self.first is not None and (new := set(wanted) - set(self.first.names)):
            raise InputError(f"Column {listing(sorted(new))} is not in its first rows. Exclude it.")
        columns = {
            name: as_written(raw) if name in verbatim else self._column(name, raw, block.mark)
            for name, raw in block.fetch(wanted, verbatim).items()
        }
        if len(lengths := sorted({*map(len, columns.values())})) > 1:
            raise InputError(f"Its columns differ in length: {listing(lengths)}.")
        unread = tuple(name for name in [*block.names, *block.on_request] if name not in columns)
        table = Table(columns, lengths[0], block.named, unread)
        if block.handmade:
            table = _with_integers(self._without_sums(table))
        if self.first is None:
            self.first = table.take(np.arange(0))
        return table

    def _column(self, name: str, raw: Column, mark: str | None) -> Column:
        column = self._read_text(name, raw, mark) if isinstance(raw, Text) else raw
        if self.codes and not isinstance(column, Labels) and kind_of(column) == "numbers":
            codes = np.array(self.codes, column.dtype if column.dtype.kind == "f" else float)
            column = np.where(np.isin(column, codes), np.nan, column)
        if self.first is None or kind_of(column) == kind_of(self.first[name]):
            return column
        if is_missing(column).all():
            return blank_like(self.first[name], len(column))
        raise InputError(
            f"Column {name!r} starts with {kind_of(self.first[name])}, or empty, but goes on with "
            f"{kind_of(column)}. Mend or exclude it."
        )

    def _read_text(self, name: str, raw: Text, mark: str | None) -> Column:
        text = tidy(raw, self.options.missing)
        spelling = self.spellings.get(name)
        if spelling is None or (spelling.kind == "numbers" and spelling.mark is None):
            numeric = self.first is not None and kind_of(self.first[name]) == "numbers"
            numeric &= spelling is None or not spelling.unit
            spelling = recognise(
                name, text, decimal=self.options.decimal, likely=mark, numeric=numeric
            )
            self.spellings[name] = spelling
        elif spelling.kind == "labels":
            check_still_labels(name, text, spelling)
        return convert(name, text, spelling)

    def _without_sums(self, table: Table) -> Table:
        """Leave out a last row that has no label, but holds the sums of the others."""
        is_sum = []
        for column in table.columns.values() if len(table) > 4 else ():
            if is_missing(column[-1:])[0]:
                continue
            if isinstance(column, Labels) or column.dtype.kind == "M":
                is_sum.append(False)
            elif np.count_nonzero(rest := column[:-1][np.isfinite(column[:-1])]) > 3:
                is_sum.append(abs(rest.sum() - column[-1]) < 1e-4 * abs(column[-1]))
        if not is_sum or not (all(is_sum) or sum(is_sum) > max(1, len(is_sum) / 2)):
            return table
        message = f"{self.path}: left out the last row, which holds the sums of the others."
        warnings.warn(message, DataWarning, stacklevel=2)
        return table.take(slice(-1))


def _with_integers(table: Table) -> Table:
    """Give whole numbers from text as integers, so that class 1 is not called 1.0."""

    def is_whole(column: Column) -> bool:
        if isinstance(column, Labels) or column.dtype != np.float64:
            return False
        return all(((p == np.rint(p)) & (abs(p) < 2**53)).all() for p in (column[:100], column))

    whole = {k: np.asarray(c, np.int64) for k, c in table.columns.items() if is_whole(c)}
    return replace(table, columns={**table.columns, **whole})
