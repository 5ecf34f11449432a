"""The one reader of files."""

import glob
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bochner._errors import InputError
from bochner.data.columns import Labels
from bochner.data.files.options import ReadOptions
from bochner.data.matching import as_names
from bochner.data.table import Table, as_table, spread_rows, stack

__all__ = [
    "ReadOptions",
    "expand",
    "read",
    "read_batches",
    "read_folder",
    "read_table",
    "sample_table",
]


def read_table(path: str | Path, **options: Any) -> Table:
    """Read a file."""
    return read(path, ReadOptions(**options))


def read(
    path: str | Path,
    options: ReadOptions | None = None,
    *,
    columns: Any = None,
    exclude: Any = None,
    text: Any = (),
) -> Table:
    """Read the chosen columns of a file. Those named in `text` stay as written."""
    import duckdb

    if not Path(path).is_file():
        raise InputError(f"There is no file {str(path)!r}.")
    db = duckdb.connect(
        config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    )
    name = glob.escape(str(Path(path).resolve()))
    rows = (
        db.read_parquet(name) if name.endswith(".parquet") else db.read_csv(name, all_varchar=True)
    )
    raw = Table(rows.fetchnumpy(), 0)
    kept = [raw.find(n, str(path)) for n in as_names(text)]
    asked = [raw.find(n, str(path)) for n in as_names(columns)] or raw.names
    cells: dict[str, Any] = {n: raw[n] for n in [*asked, *kept] if n not in as_names(exclude)}
    for n in kept:
        cells[n] = Labels.from_values(
            None if v is None else str(v).strip() for v in raw[n].tolist()
        )
    return as_table(cells, str(path))


def expand(paths: Any) -> list[Path]:
    """Return the files that paths, patterns and folders name."""
    files: set[Path] = set()
    for path in [paths] if isinstance(paths, str | Path) else paths:
        found = [Path(path)] if Path(path).exists() else [*map(Path, glob.glob(str(path)))]
        if not found:
            raise InputError(f"No file matches {str(path)!r}.")
        files.update(file for p in found for file in (p.iterdir() if p.is_dir() else [p]))
    return sorted(files)


def read_folder(
    path: str | Path, options: ReadOptions | None = None, *, by: str = "file", **choice: Any
) -> Table:
    """Stack the files of a folder, with their names in the column `by`."""
    tables = {file.name: read(file, options, **choice) for file in expand(path)}
    table = stack(list(tables.values()))
    codes = np.repeat(np.arange(len(tables), dtype=np.int32), [*map(len, tables.values())])
    return Table({by: Labels(codes, tuple(tables)), **table.columns}, len(table))


def read_batches(
    path: str | Path, options: ReadOptions | None = None, *, batch_rows: int = 131072, **choice: Any
) -> Iterator[Table]:
    """Read a file in parts."""
    table = read(path, options, **choice)
    for start in range(0, len(table), batch_rows):
        yield table.take(slice(start, start + batch_rows))


def sample_table(
    path: str | Path, options: ReadOptions | None, n_rows: int, **choice: Any
) -> tuple[Table, int]:
    """Return rows from across a file, and how many it has."""
    table = read(path, options, **choice)
    return table.take(spread_rows(len(table), n_rows)), len(table)
