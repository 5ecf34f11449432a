"""The commands `sketch` and `merge`, and how any command opens a sketch or a cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from bochner._errors import InputError, require
from bochner._files import SKETCH, is_saved, locked
from bochner.cli import options
from bochner.cli.output import say
from bochner.cli.reading import reads_tables

commands = typer.Typer()

Output = Annotated[Path, Option("--output", "-o", metavar="FILE", help="The sketch to write.")]
Scheduler = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="A Dask scheduler, whose workers see the same files."),
]


@commands.command(short_help="Reduce data of any size to a small file.")
@reads_tables
def sketch(
    files: Annotated[list[str], Argument(help="Files, folders or quoted patterns.")],
    output: Output,
    like: Annotated[
        Path | None, Option(metavar="SKETCH", help="Reuse this sketch's map, so they can compare.")
    ] = None,
    time: options.Time = None,
    every: options.Every = None,
    zone: options.Zone = None,
    columns: options.Columns = None,
    exclude: options.Exclude = None,
    weights: options.Weights = None,
    strata: options.Strata = None,
    segments: options.Segments = None,
    no_segments: options.NoSegments = False,
    seed: options.Seed = 0,
    n_jobs: options.Jobs = None,
    scheduler: Scheduler = None,
    *,
    reading: Any,
) -> None:
    """Reduce data of any size to a small file that can be merged and compared."""
    import bochner as bo
    from bochner.data.files import expand
    from bochner.sketches.segment_plan import named_in, with_named
    from bochner.sketches.sketching import (
        open_source,
        strata_of,
        with_strata,
        with_time,
        with_weights,
    )

    paths = expand(files)
    options.check_output(output, *paths, like, kind=SKETCH)
    choice, keyed = options.chosen(columns, exclude), options.split_segments(segments, no_segments)
    categorical, choice["columns"] = with_named(
        named_in(keyed), reading.categorical, choice["columns"]
    )
    reading = replace(reading, categorical=categorical)
    template = None if like is None else _load_sketch(like)
    plan, clock = getattr(template, "plan", template), getattr(template, "clock", None)
    by = strata_of(template, options.split_names(strata))
    read = with_weights(with_strata(choice, by), weights or (plan.weight_column if plan else None))
    read = with_time(read, clock.time if clock else time)
    with cluster(scheduler):
        name = files[0] if len(files) == 1 else f"{len(paths)} files"
        if scheduler is None:
            source = open_source(files, name, asdict(reading), **read)
        else:
            source = _on_workers(files, name, reading, **read)
        result = bo.sketch(
            source,
            like=template,
            time=time,
            every=every,
            zone=zone,
            weights=weights,
            strata=by,
            segments=keyed,
            progress=True,
            n_jobs=n_jobs,
            rng=seed,
            **choice,
        )
    _save(result, output)


@commands.command()
def merge(
    sketches: Annotated[list[Path], Argument(help="Sketches made with one map (see --like).")],
    output: Output,
    keep: Annotated[
        int | None, Option(metavar="N", min=1, help="Of sketches with periods, keep the latest N.")
    ] = None,
    accept: Annotated[
        bool, Option("--accept", help="Make what has changed since the first sketch the usual.")
    ] = False,
) -> None:
    """Add sketches of separate rows into the sketch of them all. Each counts once."""
    options.check_output(output, kind=SKETCH)
    with locked(output):
        total = _load_sketch(sketches[0])
        if (keep or accept) and not hasattr(total, "last"):
            flag = "--keep" if keep else "--accept"
            raise InputError(f"{flag} is for sketches that were made with --time or --every.")
        usual, total = total, total.empty() if accept else total
        for path in sketches[1:]:
            more = _load_sketch(path)
            try:
                total = total.merge(more)
            except InputError as error:
                raise InputError(f"Cannot merge {path} with {sketches[0]}. {error}") from error
        total = usual.accept(total) if accept else total
        _save(total.last(keep) if keep else total, output)


def open_data(path: str, scheduler: str | None = None, reading: Any = None, **choice: Any) -> Any:
    """Return a saved sketch; or the path, as it is or as work for a cluster."""
    if is_saved(path):
        return _load_sketch(Path(path))
    return path if scheduler is None else _on_workers(path, path, reading, **choice)


@contextmanager
def cluster(scheduler: str | None) -> Iterator[None]:
    """Make a Dask scheduler the default one for a while."""
    if scheduler is None:
        yield
        return
    try:
        client = require("distributed", extra="dask").Client(scheduler, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {scheduler!r}: {error}") from error
    with client:
        yield


def _on_workers(paths: Any, name: str, reading: Any, **choice: Any) -> Any:
    from bochner.sketches.distributed import DaskSource

    return DaskSource.of_files(paths, name, reading, **choice)


def _load_sketch(path: Path) -> Any:
    import bochner as bo

    if path.is_file() and path.stat().st_size and not is_saved(str(path)):
        raise InputError(f"{path} is not a sketch. Make one of a table with `bochner sketch`.")
    if not isinstance(loaded := bo.load(path), bo.Sketch | bo.PeriodSketch):
        raise InputError(f"{path} holds a {type(loaded).__name__}, not a sketch.")
    return loaded


def _save(result: Any, output: Path) -> None:
    import bochner as bo

    bo.save(result, output)
    if isinstance(result, bo.PeriodSketch):
        cause, extent = (
            "no time, or a weight of 0",
            f" in {len(result.keys):,} {result.clock.word}(s)",
        )
    else:
        cause, extent = "a missing cell" if result.only_complete_rows else "a weight of 0", ""
    gaps = f" ({result.n_dropped:,} more had {cause})" if result.n_dropped else ""
    say(f"Wrote {output}: {result.n_rows:,} rows{extent}{gaps}, {len(result.columns):,} columns.")
