"""DuckDB, kept to local files, with nothing of the user's in a query except as a quoted literal."""

import glob
import re
from pathlib import Path
from typing import Any

import duckdb


def connect() -> Any:
    """Open a private database in memory that downloads, caches, prints and spills nothing."""
    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        "temp_directory": "",
    }
    database = duckdb.connect(config=settings)
    database.execute("SET enable_progress_bar = false; SET enable_external_file_cache = false")
    return database


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def local_file(path: Path) -> str:
    """Quote a path so that it is neither a pattern nor a URL."""
    return literal(glob.escape(str(path.absolute())))


def reason(error: Exception) -> str:
    """Return the first line of an error, without DuckDB's name for its class."""
    return re.sub(r"^[\w ]+ Error: ", "", str(error).partition("\n")[0])
