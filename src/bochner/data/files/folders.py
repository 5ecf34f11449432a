"""Several files as one table, and the table of labels that may lie among them."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from bochner._errors import InputError, listing
from bochner.data.columns import Column, Labels, as_written, blank_like
from bochner.data.files.formats import keys_of, locate, split_folder, warn_unread
from bochner.data.files.options import Choice, ReadOptions
from bochner.data.files.tables import Conventions, read_file
from bochner.data.kinds import of_one_kind
from bochner.data.matching import named_like
from bochner.data.table import Table, as_names, fold, pick, stack

_LARGEST_LABEL_TABLE = 1 << 24  # bytes
_log = logging.getLogger("bochner")


def read_many(path: Path, options: ReadOptions, choice: Choice, by: str | None) -> Table:
    """Stack the files of a folder or a pattern, with their names in the column `by`."""
    located = {} if path.is_dir() else locate(path)
    files, others = split_folder(path) if path.is_dir() else ([*located], [])
    found = _find_label_table(files, others, options) if path.is_dir() else None
    side, notes = found or (None, Table({}, 0))
    files = [file for file in files if file != side]
    warn_unread(path, [file for file in others if file != side])

    asked = [*as_names(choice.columns), *as_names(choice.text)]
    # Labels are joined to bags. Elsewhere they would pass for measurements, unless asked for.
    joined = pick(notes.names, asked) if choice.columns or by is None else list(notes.names)
    joined = [name for name in joined if not pick([name], choice.exclude)]
    added = {fold(name) for name in [*joined, *as_names(by)]}
    columns, text = (
        [n for n in as_names(v) if fold(n) not in added] for v in (choice.columns, choice.text)
    )
    own = replace(
        options, categorical=[n for n in as_names(options.categorical) if fold(n) not in added]
    )
    keys = located or {file: keys_of(file, path) for file in files}
    choices = {file: Choice(columns, choice.exclude, text, keys[file]) for file in files}
    conventions = Conventions(files, own)
    tables = conform({str(file): _whole(file, own, choices[file], conventions) for file in files})
    table, sizes = stack(tables), [*map(len, tables)]
    if by is not None and pick(table.names, by):  # the files are parts of one table of bags
        return read_many(path, options, replace(choice, text=[by, *as_names(choice.text)]), None)
    if by is not None and 0 in sizes:
        raise InputError(f"{files[sizes.index(0)]} has no rows, so it cannot be a bag.")

    rows = np.repeat(np.arange(len(files), dtype=np.int32), sizes)
    extra: dict[str, Column] = {name: notes[name][rows] for name in joined}
    extra |= {
        name: as_written(extra[name])
        for name in pick(joined, [*as_names(choice.text), *as_names(options.categorical)])
    }
    if side:
        _log.info(
            "%s describes the other files; took %s from it.", side, listing(joined) or "nothing"
        )
    if by is not None:
        extra = {by: Labels(rows, _bag_names(files, path)), **extra}
    if clash := pick(table.names, list(extra)):
        raise InputError(f"The files in {path} share the column {listing(clash)} with {side}.")
    unread = (*table.unread, *(name for name in notes.names if name not in extra))
    return replace(table, columns={**extra, **table.columns}, unread=unread)


def conform(tables: Mapping[str, Table], *, fixed: bool = False) -> list[Table]:
    """Give files' tables one set of names and kinds, or say how they differ: see `of_one_kind`."""
    model_file, model = next(iter(tables.items()))
    tables = {file: named_like(model, table) for file, table in tables.items()}
    for file, table in tables.items():
        if odd := sorted(set(table.names) ^ set(model.names)):
            raise InputError(
                f"{model_file} and {file} do not share the column(s) {listing(odd)}. "
                "Exclude those, or choose files with the same columns."
            )
    columns = {
        name: of_one_kind(name, tables, fixed=fixed, pooled=not fixed) for name in model.names
    }
    return [
        replace(table, columns={name: parts[i] for name, parts in columns.items()})
        for i, table in enumerate(tables.values())
    ]


def _whole(
    file: Path, options: ReadOptions, choice: Choice, conventions: Conventions | None = None
) -> Table:
    (table,) = read_file(file, options, choice, None, conventions)
    return table


def _bag_names(files: list[Path], path: Path) -> tuple[str, ...]:
    names = tuple(
        file.relative_to(path).as_posix() if path.is_dir() else file.name for file in files
    )
    return names if len(set(names)) == len(names) else tuple(map(str, files))


def _find_label_table(
    files: list[Path], others: list[Path], options: ReadOptions
) -> tuple[Path, Table] | None:
    """Find a table with a column that names the files. Return it with one row for each of them."""
    options = ReadOptions(encoding=options.encoding)  # the rest describes the bags' own files
    for candidate in [*others, *_odd_ones(files)]:
        bags = [file for file in files if file != candidate]
        if candidate.stat().st_size > _LARGEST_LABEL_TABLE:
            continue
        with suppress(InputError):  # then it is no label table, and is named as left out
            table = _whole(candidate, options, Choice())
            words = _whole(candidate, options, Choice(text=table.names))
            for key in table.names:
                rows = _rows_naming(bags, words[key].tolist())
                if 2 * np.count_nonzero(rows >= 0) > len(bags):
                    blank = {name: blank_like(c, 1) for name, c in table.columns.items()}
                    notes = stack([table, Table(blank, 1)]) if (rows < 0).any() else table
                    return candidate, notes.take(rows).select(n for n in table.names if n != key)
    return None


def _rows_naming(files: list[Path], cells: list[str | None]) -> np.ndarray:
    """Return the row that names each file, with or without its extension, or −1."""
    names = [fold(cell or "").replace("\\", "/").rpartition("/")[2] for cell in cells]
    row = {name: i for i, name in enumerate(names)}
    if len(row) < len(names):
        row = {}
    spellings = [(fold(f.name), fold(f.stem), fold(f.name.partition(".")[0])) for f in files]
    return np.array([next((row[s] for s in each if s in row), -1) for each in spellings])


def _odd_ones(files: list[Path]) -> Iterable[Path]:
    """Return the text file whose first line no other has, if the others agree on theirs."""
    by_line: dict[bytes, list[Path]] = {}
    for file in files:
        if file.suffix.lower() in (".csv", ".tsv", ".txt"):
            with file.open("rb") as stream:
                by_line.setdefault(stream.readline(1000).strip().lower(), []).append(file)
    alone = [group[0] for group in by_line.values() if len(group) == 1]
    return alone if len(alone) <= 3 else []
