"""The one reader of files. Each format gives blocks of raw columns, which all are read alike."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from bochner._errors import DataWarning, InputError, check_count
from bochner.data.files.blocks import Choice, ReadOptions
from bochner.data.files.folders import conform, read_many
from bochner.data.files.formats import Files, PathLike, expand, locate
from bochner.data.files.tables import Conventions, read_file
from bochner.data.frames import BATCH_ROWS
from bochner.data.roles import is_key
from bochner.data.table import Names, Table, spread_rows
from bochner.data.vectors import declare

__all__ = ["Choice", "ReadOptions", "expand", "read", "read_batches", "read_folder", "read_table"]


def read_table(
    path: PathLike,
    *,
    columns: Names = None,
    exclude: Names = None,
    text: Names = (),
    **options: Any,
) -> Table:
    """Read a file as a table, which every function of Bochner accepts as data.

    The extension gives the format: CSV or TSV (also gzipped), Parquet, Feather, JSON Lines, xlsx,
    SQLite, DuckDB, .npy, .mat, FCS or .h5ad. Titles, units and totals around the data are left out
    and named. What could be read in two ways raises an `InputError` that names the option to give.

    Parameters
    ----------
    path : str or path
        A file; or a folder or pattern, whose files are stacked.
    columns, exclude : str or list of str, optional
        Read only these columns, or all but these. The others cannot cause an error.
    text : str or list of str, optional
        Columns to keep as labels, exactly as written: 007 stays 007.
    categorical : str or list of str, optional
        Columns of categories that look like numbers, such as sites 101, 102 and 103.
    vectors : str, list or dict, optional
        Columns that are one vector: a pattern such as "nm*" for each, or a dict of their names.
    table, query : str, optional
        A database's table or view, or a query in SQL. The file is opened read-only.
    separator : str, optional
        One character, "tab" or "space".
    decimal : {".", ","}, optional
        The decimal mark.
    encoding : str, default "utf-8"
        Of a text file, such as "cp1252" or "utf-16".
    skip_rows : int, optional
        The number of lines above the header.
    sheet : str or int, optional
        A workbook's sheet, a .mat file's variable, an .h5ad file's matrix or an FCS file's data
        set. Numbers start at 1.
    missing : str, number or list of them, optional
        Further markers of a missing cell, such as -999.

    Returns
    -------
    Table
        `table.names` lists the columns, `table[name]` is one, and `len(table)` counts the rows.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "trial.csv")
    ...     _ = path.write_text("Trial 7\\n\\nplot;yield\\nA;1,5\\nB;2,25\\n")
    ...     read_table(path)["yield"]
    array([1.5 , 2.25])
    """
    return read(path, ReadOptions(**options), columns=columns, exclude=exclude, text=text)


def read(path: PathLike, options: ReadOptions | None = None, **names: Any) -> Table:
    """Do the work of `read_table`. The columns come in the file's order.

    `names` are the options of `Choice`. The columns that were passed over are in `Table.unread`.
    """
    path, options, choice = Path(path), options or ReadOptions(), Choice(**names)
    if path.is_dir() or not path.exists():
        return declare(read_many(path, options, choice, by=None), options.vectors)
    (table,) = read_file(path, options, choice, None)
    return declare(table, options.vectors)


def read_with_keys(
    path: PathLike,
    options: ReadOptions | None = None,
    is_key: Callable[[str], bool] = is_key,
    **names: Any,
) -> Table:
    """As `read`, and keep aside the columns that were passed over and may be keys."""
    table, options = read(path, options, **names), options or ReadOptions()
    if wanted := [*filter(is_key, table.unread)]:
        with suppress(InputError), warnings.catch_warnings(action="ignore", category=DataWarning):
            keys = read(path, replace(options, vectors=None), columns=wanted)
            return replace(table, keys_aside=keys.columns) if len(keys) == len(table) else table
    return table


def read_folder(
    path: PathLike, options: ReadOptions | None = None, *, by: str = "file", **names: Any
) -> Table:
    """Stack the files of a folder or a pattern as bags, with their names in the column `by`.

    A table in the folder that has a column of the files' names is no bag: its other columns are
    repeated on the rows of the files that they describe. If the files have a column `by` of their
    own, it names the bags instead.
    """
    options, choice = options or ReadOptions(), Choice(**names)
    return declare(read_many(Path(path), options, choice, by), options.vectors)


def read_batches(
    path: PathLike,
    options: ReadOptions | None = None,
    *,
    batch_rows: int = BATCH_ROWS,
    **names: Any,
) -> Iterator[Table]:
    """Read a file, folder or pattern in one pass, as tables of at most `batch_rows` rows.

    All have the same columns, of the same kinds. Labels have their own levels in each. If there
    are no rows, there is one empty table. Workbooks, .mat and FCS files are loaded whole.
    """
    check_count("batch_rows", batch_rows)
    files, options = locate(path), options or ReadOptions()
    return batches_of(files, options, Choice(**names), batch_rows, Conventions(files, options))


def batches_of(
    files: Files, options: ReadOptions, choice: Choice, n_rows: int, conventions: Conventions
) -> Iterator[Table]:
    """Do the work of `read_batches`, for some or all of the files that share `conventions`."""
    model: dict[str, Table] = {}  # the first rows, which fix the kinds
    for file, keys in files.items():
        for table in read_file(file, options, replace(choice, keys=keys), n_rows, conventions):
            if not any(model.values()):
                model = {str(file): table.take(spread_rows(len(table), 1000))}
            elif str(file) not in model:
                table = conform({**model, str(file): table}, fixed=True)[1]
            table = declare(table, options.vectors)
            for start in range(0, len(table), n_rows):
                yield table.take(slice(start, start + n_rows))
    yield from (table for table in model.values() if not len(table))
