"""The options of every command that reads tables."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

from bochner._errors import InputError
from bochner.cli.options import split_names

_OPTIONS = {
    "separator": (str, "CHAR", "What separates cells, such as ';', tab or space."),
    "decimal": (str, "MARK", "The decimal mark: '.' or ','."),
    "encoding": (str, "NAME", "The encoding of text files that are not UTF-8, such as cp1252."),
    "skip_rows": (int, "N", "Lines above the header. The next line is taken as the header."),
    "sheet": (str, "NAME", "The sheet of a workbook, variable of a .mat, or matrix of an .h5ad."),
    "missing": (list[str], "TEXT", "A further way of writing a missing cell. May be repeated."),
    "categorical": (list[str], "NAMES", "Columns of categories that look like numbers."),
    "vectors": (list[str], "PATTERNS", "Columns that are one vector, such as 'nm*'."),
    "table": (str, "NAME", "The table or view of a SQLite or DuckDB file."),
    "query": (str, "SQL", "A query on a SQLite or DuckDB file, which is opened read-only."),
}


def refuse_vectors(reading: Any, why: str) -> None:
    """Every command reads alike, but not each has a use for a vector."""
    if reading.vectors:
        raise InputError(f"--vectors does not apply: {why}.")


def reads_tables(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command the reading options, which it receives as one argument, `reading`.

    Put it under `@commands.command()`. The annotation of `reading` may be a string.
    """

    @functools.wraps(command)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        from bochner.data.files import ReadOptions

        given = {name: kwargs.pop(f"reading_{name}", None) for name in _OPTIONS}
        given |= {name: split_names(given[name]) for name in ("categorical", "vectors")}
        return command(*args, reading=ReadOptions(**given), **kwargs)

    signature = inspect.signature(command)
    parameters = [p for p in signature.parameters.values() if p.name != "reading"]
    parameters += [
        inspect.Parameter(
            f"reading_{name}",  # apart from the command's own
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[
                kind | None, Option(f"--{name.replace('_', '-')}", metavar=metavar, help=text)
            ],
        )
        for name, (kind, metavar, text) in _OPTIONS.items()
    ]
    wrapper.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {p.name: p.annotation for p in parameters}
    return wrapper
