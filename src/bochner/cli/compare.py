"""The commands `compare` and `monitor`."""

from collections import UserDict
from dataclasses import asdict, replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer
from typer import Argument, Option

from bochner._errors import InputError
from bochner.cli import options
from bochner.cli.output import print_json, say
from bochner.cli.reading import reads_tables
from bochner.cli.sketch import Scheduler, cluster, open_data

if TYPE_CHECKING:
    from bochner.comparison.comparisons import Comparisons
    from bochner.comparison.result import Comparison

commands = typer.Typer()


class Noise(StrEnum):
    symmetric = "symmetric"
    independent = "independent"


class Failure(StrEnum):
    signal = "signal"
    any = "any"


NoiseOption = Annotated[
    Noise, Option(help="With 'independent', a change in dependence between columns is signal.")
]
FailOn = Annotated[
    Failure | None, Option(help="Exit with 1 if the signal differs, or on any difference.")
]
Html = Annotated[Path | None, Option(metavar="FILE", help="Write a self-contained report.")]


@commands.command()
@reads_tables
def compare(
    a: Annotated[str, Argument(help="A file, a folder, a quoted pattern or a sketch.")],
    b: Annotated[str | None, Argument(help="The same, unless you give --by.")] = None,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Compare the groups that this column of A names.")
    ] = None,
    columns: options.Columns = None,
    exclude: options.Exclude = None,
    noise: NoiseOption = Noise.symmetric,
    groups: Annotated[
        str | None, Option(metavar="COLUMN", help="Resample whole donors or sites, named here.")
    ] = None,
    block_length: Annotated[
        str | None, Option(metavar="N|auto", help="For time series: resample blocks of rows.")
    ] = None,
    alpha: options.Alpha = 0.05,
    fail_on: FailOn = None,
    json: options.Json = False,
    html: Html = None,
    n_resamples: options.Resamples = 999,
    seed: options.Seed = 0,
    n_jobs: options.Jobs = None,
    scheduler: Scheduler = None,
    *,
    reading: Any,
) -> None:
    """Say whether two data sets differ, where, and whether noise could explain it."""
    if (b is None) == (by is None):
        raise InputError("Give two data sets, or one with --by COLUMN.")
    options.check_output(html, a, b)
    from bochner.comparison.compare import Named
    from bochner.comparison.compare import compare as compare_two
    from bochner.comparison.series import compare_groups

    choice = {"columns": options.split_names(columns), "exclude": options.split_names(exclude)}
    length = int(block_length) if block_length and block_length.isdecimal() else block_length
    settings: dict[str, Any] = dict(
        choice,
        noise=noise.value,
        alpha=alpha,
        groups=groups,
        block_length=length,
        n_resamples=n_resamples,
        read_options=asdict(reading),
        progress=True,
        n_jobs=n_jobs,
        rng=seed,
    )
    if by is not None:
        if scheduler is not None:
            raise InputError("--by reads its one table here, so it cannot use --scheduler.")
        series = compare_groups(a, by, **settings)
        only = replace(series[0], notes=(*series._unnamed, *series[0].notes))
        _finish(only if len(series) == 1 else series, json, html, fail_on)
    with cluster(scheduler):
        x, y = (Named(p, open_data(p, scheduler, reading, **choice)) for p in (a, str(b)))
        result = compare_two(x, y, **settings)
    _finish(result, json, html, fail_on)


@commands.command()
@reads_tables
def monitor(
    reference: Annotated[str, Argument(help="A sketch of normal data, or the data itself.")],
    batches: Annotated[list[str], Argument(help="A file or a sketch for each batch, in order.")],
    horizon: Annotated[
        int | None, Option(help="Batches in the whole series, if more will come later.")
    ] = None,
    columns: options.Columns = None,
    exclude: options.Exclude = None,
    noise: NoiseOption = Noise.symmetric,
    alpha: options.Alpha = 0.05,
    fail_on: FailOn = None,
    json: options.Json = False,
    html: Html = None,
    seed: options.Seed = 0,
    n_jobs: options.Jobs = None,
    *,
    reading: Any,
) -> None:
    """Compare a series of batches with a reference, under one false-alarm rate."""
    options.check_output(html, reference, *batches)
    from bochner.comparison import series
    from bochner.data.files import expand

    paths = [str(path) for each in batches for path in expand(each)]
    result = series.monitor(
        open_data(reference),
        _LazyFiles(dict.fromkeys(paths)),
        alpha=alpha,
        horizon=horizon,
        noise=noise.value,
        on_error="skip",
        columns=options.split_names(columns),
        exclude=options.split_names(exclude),
        read_options=asdict(reading),
        progress=True,
        n_jobs=n_jobs,
        rng=seed,
    )
    _finish(result, json, html, fail_on)


class _LazyFiles(UserDict[str, Any]):
    """Batches by path, each opened only when its turn comes."""

    def __getitem__(self, path: str) -> Any:
        return open_data(path)


def _finish(
    result: "Comparison | Comparisons", json: bool, html: Path | None, fail_on: Failure | None
) -> NoReturn:
    from bochner.comparison.result import Comparison

    if json:
        print_json(result.to_dict())
    else:
        say(result)
    if html is not None:
        result.to_html(html)
        say(f"Wrote {html}.", err=True)
    if not isinstance(result, Comparison) and result.untested:
        raise InputError(f"{len(result.untested):,} batch(es) could not be tested.")
    verdicts = {result.verdict} if isinstance(result, Comparison) else set(result.verdicts)
    failing = {None: set(), Failure.signal: {"signal_differs"}}.get(
        fail_on, {"signal_differs", "noise_like"}
    )
    raise typer.Exit(1 if verdicts & failing else 0)
