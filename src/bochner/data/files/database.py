"""A table, a view or a query in a SQLite or DuckDB file, which is opened read-only."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from bochner.data.files.blocks import Block
from bochner.data.files.layout import name_columns
from bochner.data.files.options import Choice, ReadOptions, choose_part
from bochner.data.frames import fetch, split


def read_database(path: Path, options: ReadOptions, _: Choice, rows: int | None) -> Iterator[Block]:
    with path.open("rb") as stream:
        is_duckdb = stream.read(12)[8:] == b"DUCK"  # both kinds are often called .db
    with closing(_duckdb(path) if is_duckdb else _sqlite(path)) as database:
        query = options.query or _all_of(database, is_duckdb, options.table)
        for frame in fetch(database.sql(query) if is_duckdb else database.execute(query), rows):
            names, cells = zip(*split(frame, str(path)).columns, strict=True)
            yield Block(dict(zip(name_columns(names, str(path)), cells, strict=True)), typed=True)


def _sqlite(path: Path) -> Any:
    database = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)
    database.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # or a query could write another file
    return database


def _duckdb(path: Path) -> Any:
    import duckdb

    settings: Any = {"enable_external_access": False, "temp_directory": ""}
    database = duckdb.connect(str(path.absolute()), read_only=True, config=settings)
    return database.execute("SET enable_progress_bar = false")


def _all_of(database: Any, is_duckdb: bool, table: str | None) -> str:
    """Return the query for a table. Only names from the database enter it, and in quotes."""
    found = database.execute(
        "SELECT table_catalog, table_schema, table_name FROM information_schema.tables ORDER BY ALL"
        if is_duckdb
        else "SELECT 'main', name FROM sqlite_master WHERE type IN ('table', 'view') "
        "AND name NOT GLOB 'sqlite_*' ORDER BY name"
    )
    # DuckDB names its catalog after the file, and a schema may have the same name.
    tables = {".".join(parts[-2:]).removeprefix("main."): parts for parts in found.fetchall()}
    parts = tables[choose_part([*tables], table, "table", "--table (or give a --query)")]
    return "SELECT * FROM " + ".".join('"' + part.replace('"', '""') + '"' for part in parts)
