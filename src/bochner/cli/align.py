"""The command `align`."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from bochner._errors import InputError, listing
from bochner._files import is_saved, replacing
from bochner.cli import options
from bochner.cli.compare import BareOptions
from bochner.cli.output import say, write_csv
from bochner.cli.reading import reads_tables, refuse_vectors

if TYPE_CHECKING:
    from bochner.instruments.aligner import Aligner

commands = typer.Typer()


@commands.command(cls=BareOptions)
@reads_tables
def align(
    source: Annotated[str, Argument(help="Rows from the instrument or batch to correct.")],
    reference: Annotated[
        str, Argument(help="The same material on the reference, or a map from --save.")
    ],
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="The aligned rows: .csv or .parquet.")
    ],
    apply: Annotated[
        str | None, Option(metavar="FILE", help="Align these rows, not those of SOURCE.")
    ] = None,
    method: Annotated[
        Literal["affine", "linear"] | None,
        Option(help="'linear' also mixes the columns.  [default: affine]"),
    ] = None,
    paired: options.Paired = None,
    clip: Annotated[
        bool, Option(help="Keep values within a bound, such as 0, that both tables respect.")
    ] = True,
    columns: options.Columns = None,
    exclude: options.Exclude = None,
    save: Annotated[Path | None, Option(metavar="FILE", help="Keep the map for later.")] = None,
    *,
    reading: Any,
) -> None:
    """Map one instrument or batch onto a reference. What truly differs is removed as well."""
    refuse_vectors(reading, "each column gets its own map; --method linear also mixes them")
    for path in (output, save):
        options.check_output(path, source, reference, apply)
    if output.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"--output must end in .csv or .parquet; got {output.name!r}.")
    if save is not None and save.resolve() == output.resolve():
        raise InputError("--save and --output name the same file.")
    import bochner as bo

    choice = options.chosen(columns, exclude)
    if not is_saved(reference):
        key = options.split_paired(paired)
        aligner = bo.Aligner(method or "affine", paired=key, clip=clip, **choice)
        aligner.fit(*(_to_learn_from(path, reading, key, choice) for path in (source, reference)))
    elif method or paired is not None or columns or exclude:
        raise InputError("A saved map has its method, pairs and columns already.")
    elif not isinstance(aligner := bo.load(reference), bo.Aligner):
        raise InputError(f"{reference} holds a {type(aligner).__name__}, not a map from --save.")
    aligner.clip &= clip
    n_rows = _write(_aligned(apply or source, reading, aligner, output), output)
    if save is not None:
        bo.save(aligner, save)
    say(aligner)
    say(f"\nWrote {output}: {n_rows:,} rows, with {len(aligner.columns_):,} column(s) aligned.")


def _to_learn_from(path: str, reading: Any, paired: Any, choice: dict[str, Any]) -> Any:
    """Pairs need all rows. Otherwise a sample from all over the file will do."""
    from bochner.data.files import read
    from bochner.design.options import DesignOptions
    from bochner.sketches.sketching import open_source

    def rows(columns: Any = None, exclude: Any = None) -> Any:
        if paired is not False:
            return read(path, reading, **DesignOptions(paired=paired).reading(columns, exclude))
        return open_source(path, path, asdict(reading), columns=columns, exclude=exclude).sample[0]

    # Columns without names are known by their places, so all must be there.
    return table if (table := rows(**choice)).named or not table.unread else rows()


def _aligned(path: str, reading: Any, aligner: "Aligner", output: Path) -> Iterator[Any]:
    """Give Arrow batches in which the other columns are as the file has them."""
    from bochner.data.files.verbatim import read_verbatim
    from bochner.instruments.rewriting import with_columns

    columns, n_clipped = aligner.columns_ if aligner.named_ else None, Counter[str]()
    typed = output.suffix.lower() == ".parquet"
    for rows, table in read_verbatim(path, reading, columns, typed=typed):
        aligned, clipped = aligner._align(table)
        n_clipped += clipped
        yield with_columns(rows, table, aligned)
    aligner._warn_clipped(n_clipped)


def _write(batches: Iterator[Any], output: Path) -> int:
    import pyarrow.parquet as pq

    first, n_rows = next(batches), 0

    def counted() -> Iterator[Any]:
        nonlocal n_rows
        for batch in chain([first], batches):
            n_rows += len(batch)
            yield batch

    if output.suffix.lower() == ".csv":
        if nested := [field.name for field in first.schema if field.type.num_fields]:
            raise InputError(f"CSV cannot hold the lists in {listing(nested)}. Write a .parquet.")
        rows = (zip(*map(_cells, batch.columns), strict=True) for batch in counted())
        write_csv(output, first.column_names, chain.from_iterable(rows))
        return n_rows
    with replacing(output) as stream, pq.ParquetWriter(stream, first.schema) as writer:
        for batch in counted():
            writer.write_table(batch.cast(first.schema))
    return n_rows


def _cells(column: Any) -> list[Any]:
    """Python would write single precision with more digits than it has, and bytes as b'...'."""
    import pyarrow as pa

    from bochner.data.columns import spell

    if column.type == pa.float32():
        column = column.cast(pa.string()).cast(pa.float64())
    return [spell(cell) if isinstance(cell, bytes) else cell for cell in column.to_pylist()]
