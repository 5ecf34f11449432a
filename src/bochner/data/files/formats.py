"""Which reader a file needs, and which files a path means."""

import glob
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterable
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import TypeAlias

from bochner._errors import DataWarning, InputError, listing
from bochner.data.files.blocks import Reader

PathLike: TypeAlias = str | os.PathLike[str]

# By name, so that reading one format loads no other's library.
_DELIMITED = "delimited.read_delimited"
_READERS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".dat"), _DELIMITED),
    **dict.fromkeys((".parquet", ".pq", ".parq"), "parquet.read_parquet"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "records.read_json_lines"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "workbook.read_workbook"),
    ".npy": "arrays.read_npy",
    ".mat": "arrays.read_mat",
    ".fcs": "arrays.read_fcs",
    ".h5ad": "arrays.read_h5ad",
}
_OTHER_FORMATS = (
    *(".arrow", ".dta", ".feather", ".h5", ".hdf5", ".npz", ".orc", ".pdf", ".pickle", ".pkl"),
    *(".rdata", ".rds", ".sav", ".bz2", ".xz", ".zip", ".zst"),
)


def reader_for(path: Path) -> Reader:
    """Choose by the extension. One that is not known means delimited text."""
    if _extension(path) in _OTHER_FORMATS:
        raise InputError(f"{_extension(path)} files are not supported. Save it as CSV or Parquet.")
    module, function = _READERS.get(_extension(path), _DELIMITED).split(".")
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


def covers(path: PathLike, file: Path) -> bool:
    """Say whether a name, a pattern or a folder takes in an existing file, under any name."""
    found = (_tables_in(each) if each.is_dir() else [each] for each in _matches(Path(path)))
    return any(each.exists() and each.samefile(file) for each in chain.from_iterable(found))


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
        # Hidden files, Spark's bookkeeping and Excel's locks.
        and not any(part.startswith((".", "_", "~$")) for part in file.relative_to(folder).parts)
        and not file.name.lower().startswith(("readme", "license"))
    )


def split_folder(folder: Path) -> tuple[list[Path], list[Path]]:
    """Return a folder's tables in its commonest format, and its other tables."""
    if not (files := _tables_in(folder)):
        raise InputError(
            f"The folder {str(folder)!r} has no file that ends in {listing(_READERS, 20)}."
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
        message = f"{folder}: left out {names}, unlike the other files there."
        warnings.warn(message, DataWarning, stacklevel=3)


def _extension(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix
