"""Which reader a file needs, and which files a path means."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterable
from importlib import import_module
from itertools import chain, takewhile
from pathlib import Path
from typing import TypeAlias
from urllib.parse import unquote

from bochner._errors import InputError, listing, warn
from bochner.data.files.blocks import Reader, ReadOptions

PathLike: TypeAlias = str | os.PathLike[str]
Files: TypeAlias = dict[Path, dict[str, str | None]]

# By name, so that reading one format loads no other's library.
_DELIMITED = "delimited.read_delimited"
_DATABASE = "database.read_database"
_READERS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".dat"), _DELIMITED),
    **dict.fromkeys((".parquet", ".pq", ".parq"), "columnar.read_parquet"),
    **dict.fromkeys((".feather", ".arrow", ".arrows", ".ipc"), "columnar.read_feather"),
    **dict.fromkeys((".db", ".sqlite", ".sqlite3", ".duckdb", ".ddb"), _DATABASE),
    **dict.fromkeys((".fcs", ".lmd"), "cytometry.read_fcs"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "records.read_json_lines"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "workbook.read_workbook"),
    ".npy": "arrays.read_npy",
    ".mat": "arrays.read_mat",
    ".h5ad": "arrays.read_h5ad",
}
_OTHER_FORMATS = (
    *(".dta", ".h5", ".hdf5", ".npz", ".orc", ".pdf", ".pickle", ".pkl"),
    *(".rdata", ".rds", ".sav", ".bz2", ".xz", ".zip", ".zst"),
)


def reader_for(path: Path, options: ReadOptions) -> Reader:
    """Choose by the extension. One that is not known means delimited text."""
    if _extension(path) in _OTHER_FORMATS:
        raise InputError(f"{_extension(path)} files are not supported. Save it as CSV or Parquet.")
    asks_database = options.table is not None or options.query is not None
    reader = _READERS.get(_extension(path), _DATABASE if asks_database else _DELIMITED)
    module, function = reader.split(".")
    return getattr(import_module(f"bochner.data.files.{module}"), function)


def expand(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    """Return the files that names, patterns and folders mean, sorted, and each once.

    A name that exists is never taken for a pattern. A folder means the tables in and under it
    that have its commonest format; tables in other formats are named in a warning.
    """
    files: dict[Path, Path] = {}
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        if not (found := _matches(path)):
            raise InputError(f"There is no file {str(path)!r}.")
        for each in found:
            main, others = split_folder(each) if each.is_dir() else ([each], [])
            warn_unread(each, others)
            files |= {file.resolve(): file for file in main}
    return sorted(files.values(), key=_by_number)


def locate(paths: PathLike | Iterable[PathLike]) -> Files:
    """As `expand`, with the values that folders named key=value give to each file's rows.

    Those count that lie under what the names and patterns have in common.
    """
    given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    levels = zip(*(_fixed_part(Path(path)) for path in given), strict=False)
    shared = [names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)]
    return {file: keys_of(file, Path(*shared)) for file in expand(given)}


def keys_of(file: Path, root: Path) -> dict[str, str | None]:
    """Read the folders between `root` and a file as Hive, Spark and Arrow name them."""
    folders = Path(os.path.abspath(file)).parts[len(Path(os.path.abspath(root)).parts) : -1]
    pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder[1:])
    return {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}


def _fixed_part(path: Path) -> tuple[str, ...]:
    parts = Path(os.path.abspath(path if path.exists() else path.expanduser())).parts
    return parts if path.exists() else tuple(takewhile(lambda p: glob.escape(p) == p, parts))


def covers(path: PathLike, file: Path) -> bool:
    """Say whether a name, a pattern or a folder takes in an existing file, under any name."""
    found = (_tables_in(each) if each.is_dir() else [each] for each in _matches(Path(path)))
    return any(each.exists() and each.samefile(file) for each in chain.from_iterable(found))


def exists(path: PathLike) -> bool:
    """Say whether a name, a pattern or a folder has any file."""
    return any(_tables_in(each) if each.is_dir() else True for each in _matches(Path(path)))


def _matches(path: Path) -> list[Path]:
    path = path if path.exists() else path.expanduser()
    return [path] if path.exists() else [*map(Path, glob.glob(str(path), recursive=True))]


def _by_number(path: Path) -> list[str | int]:
    """Sort "day 2" before "day 10"."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", str(path)))]


def _tables_in(folder: Path) -> list[Path]:
    return sorted(
        file
        for file in folder.rglob("*")
        if _extension(file) in _READERS
        and not file.is_dir()
        and file.name != "Thumbs.db"
        # Hidden files, Spark's bookkeeping and Excel's locks.
        and not any(re.match(r"\.|_[^=]*$|~\$", part) for part in file.relative_to(folder).parts)
        and not file.name.lower().startswith(("readme", "license"))
    )


def split_folder(folder: Path) -> tuple[list[Path], list[Path]]:
    """Return a folder's tables in its commonest format, and its other tables."""
    if not (files := _tables_in(folder)):
        raise InputError(
            f"The folder {str(folder)!r} has no file that ends in {listing(_READERS, 40)}."
        )
    (main, count), *rest = Counter(_READERS[_extension(file)] for file in files).most_common()
    if rest and rest[0][1] == count:
        raise InputError(
            f"The folder {str(folder)!r} mixes formats: {listing(file.name for file in files)}. "
            f"Choose with a pattern, such as {str(folder / ('*' + files[0].suffix))!r}."
        )
    return (
        [file for file in files if _READERS[_extension(file)] == main],
        [file for file in files if _READERS[_extension(file)] != main],
    )


def warn_unread(folder: Path, files: list[Path]) -> None:
    if files:
        names = listing(file.name for file in files)
        warn(f"{folder}: left out {names}, unlike the other files there.")


def _extension(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix
