"""The command `align`."""

from collections.abc import Iterator
from dataclasses import asdict
from enum import StrEnum
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from bochner._errors import InputError, listing
from bochner._files import replacing
from bochner.cli import options
from bochner.cli.compare import BarePaired
from bochner.cli.output import say, write_csv
from bochner.cli.reading import reads_tables, refuse_vectors
from bochner.cli.sketch import is_saved

if TYPE_CHECKING:
    from bochner.instruments.aligner import Aligner

commands = typer.Typer()


class Method(StrEnum):
    affine = "affine"
    linear = "linear"


@commands.command(cls=BarePaired)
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
        Method | None, Option(help="'linear' also mixes the columns.  [default: affine]")
    ] = None,
    paired: options.Paired = None,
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

    choice = {"columns": options.split_names(columns), "exclude": options.split_names(exclude)}
    if not is_saved(reference):
        key = options.split_paired(paired)
        aligner = bo.Aligner((method or Method.affine).value, paired=key, **choice)
        aligner.fit(*(_to_learn_from(path, reading, key, choice) for path in (source, reference)))
    elif method or paired is not None or columns or exclude:
        raise InputError("A saved map has its method, pairs and columns already.")
    elif not isinstance(aligner := bo.load(reference), bo.Aligner):
        raise InputError(f"{reference} holds a {type(aligner).__name__}, not a map from --save.")
    n_rows = _write(map(aligner.transform, _batches(apply or source, reading, aligner)), output)
    if save is not None:
        bo.save(aligner, save)
    say(aligner)
    say(f"\nWrote {output}: {n_rows:,} rows, with {len(aligner.columns_):,} column(s) aligned.")


def _to_learn_from(path: str, reading: Any, paired: Any, choice: dict[str, Any]) -> Any:
    """Pairs need all rows. Otherwise a sample from all over the file will do."""
    from bochner.data.files import read
    from bochner.embeddings.sketching import open_source
    from bochner.inference.options import DesignOptions

    if paired is False:
        return open_source(path, path, asdict(reading), **choice).sample[0]
    return read(path, reading, **DesignOptions(paired=paired).reading(**choice))


def _batches(path: str, reading: Any, aligner: "Aligner") -> Iterator[Any]:
    """Give Arrow batches in which the other columns are as the file has them."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    from bochner.data.columns import Labels
    from bochner.data.files import read_batches
    from bochner.data.table import pick

    if Path(path).is_file() and path.lower().endswith(".parquet") and not reading.missing:
        with pq.ParquetFile(path) as file:
            yield from map(
                pa.table, file.iter_batches() if file.metadata.num_rows else [file.read()]
            )
        return
    names = next(read_batches(path, reading, batch_rows=1000)).names
    others = set(names).difference(pick(names, aligner.columns_))
    for table in read_batches(path, reading, text=others):
        yield pa.table(
            {
                name: pa.array(c.tolist(), pa.string())
                if isinstance(c, Labels)
                else pa.array(c, from_pandas=True)
                for name, c in table.columns.items()
            }
        )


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
        rows = (zip(*(c.to_pylist() for c in batch.columns), strict=True) for batch in counted())
        write_csv(output, first.column_names, chain.from_iterable(rows))
        return n_rows
    with replacing(output) as stream, pq.ParquetWriter(stream, first.schema) as writer:
        for batch in counted():
            writer.write_table(batch.cast(first.schema))
    return n_rows
