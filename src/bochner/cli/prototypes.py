"""The command `prototypes`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from bochner.cli import options
from bochner.cli.output import print_json, say, write_csv
from bochner.cli.reading import reads_tables

commands = typer.Typer()


@commands.command()
@reads_tables
def prototypes(
    file: Annotated[str, Argument(help="A file, a folder or a quoted pattern.")],
    n_prototypes: Annotated[
        int, Option("--n-prototypes", "-k", help="How many representative rows to write.")
    ] = 10,
    n_criticisms: Annotated[
        int, Option(help="How many rows to add that the prototypes represent badly.")
    ] = 0,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="Write CSV here, not to standard output."),
    ] = None,
    columns: options.Columns = None,
    exclude: options.Exclude = None,
    max_rows: Annotated[int, Option(help="Choose from a sample of at most this size.")] = 20_000,
    as_json: options.Json = False,
    n_jobs: options.Jobs = None,
    *,
    reading: Any,
) -> None:
    """Write the rows that together represent a file best.

    --columns and --exclude say what makes rows alike; all columns are written. Before them come
    each row's number among the data rows, from 1, its role, and its weight for estimating means.
    """
    import bochner as bo
    from bochner.data.files import read_batches
    from bochner.data.sources import parts_of
    from bochner.sketches.sketching import Source

    options.check_output(output, file)
    choice = options.chosen(columns, exclude)
    # Columns that play no part are carried along as written, so they cannot cause an error.
    carried = next(read_batches(file, reading, **choice)).unread if columns or exclude else ()
    found = bo.prototypes(
        Source(file, parts_of(read_batches(file, reading, text=carried), file)),
        n_prototypes,
        n_criticisms=n_criticisms,
        max_rows=max_rows,
        nan_policy="omit",
        progress=True,
        n_jobs=n_jobs,
        **choice,
    )
    header = [*(_unused(name, found.table) for name in ("row", "role", "weight")), *found.table]
    rows = _rows(found.rows, "prototype", found.weights.round(8).tolist(), found.table)
    rows += _rows(found.criticisms, "criticism", [None] * len(found.witness), found.criticism_table)

    if output or not as_json:
        write_csv(output, header, rows)
    if as_json:
        fields = ("mmd2", "random_mmd2", "variance", "n_rows", "n_held", "n_dropped", "left_out")
        records = [dict(zip(header, row, strict=True)) for row in rows]
        print_json({**{name: getattr(found, name) for name in fields}, "rows": records})
    say(found._summary(), err=True)


def _rows(positions: Any, role: str, weights: list[Any], table: Mapping[str, Any]) -> list[Any]:
    cells = (map(_cell, column) for column in table.values())
    numbered = zip((positions + 1).tolist(), weights, *cells, strict=True)
    return [[number, role, *rest] for number, *rest in numbered]


def _cell(value: Any) -> Any:
    """Return what JSON can hold, with None for a missing cell."""
    import numpy as np

    if not isinstance(value, np.generic):
        return value
    if not np.isfinite(value):
        return None
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    if isinstance(value, np.floating):  # through its shortest text, or float32 would gain digits
        return int(value) if value.is_integer() and abs(value) < 1e15 else float(str(value))
    return value.item()


def _unused(name: str, taken: Mapping[str, Any]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name
