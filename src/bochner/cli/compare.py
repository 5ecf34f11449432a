"""The commands `compare` and `monitor`."""

import gc
import re
from collections import UserDict
from collections.abc import Callable
from dataclasses import asdict, replace
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, NoReturn, Self

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from bochner._errors import InputError, listing
from bochner._files import PAGE
from bochner.cli import options
from bochner.cli.output import print_json, say, write_csv
from bochner.cli.reading import reads_tables
from bochner.cli.sketch import Scheduler, cluster, open_data

if TYPE_CHECKING:
    from bochner.results.comparison import Comparison
    from bochner.results.comparisons import Comparisons
    from bochner.results.screen import Screen

commands = typer.Typer()


Noise = Annotated[
    Literal["symmetric", "independent"],
    Option(help="With 'independent', a change in dependence between columns is signal."),
]
FailOn = Annotated[
    list[str] | None,
    Option(
        metavar="WORDS",
        help="Exit with 1 if the 'signal' differs, on 'any' difference, on failed 'checks', on a "
        "'drift' over periods, or unless they are shown within the 'tolerance'. Several go with "
        "commas: signal,checks.",
    ),
]
Given = Annotated[
    list[str] | None,
    Option(metavar="NAMES", help="Compare the other columns among rows alike in these."),
]
Allow = Annotated[
    list[str] | None,
    Option(
        metavar="[COLUMN=]WORDS",
        help="Effects that are no signal: offset, gain, proportional, counts, rounding. Several go "
        "with commas. To give each column its own, repeat it: --allow mass=offset,gain.",
    ),
]
Tolerance = Annotated[
    list[str] | None,
    Option(
        metavar="[COLUMN=]AMOUNT",
        help="Show that they are within this many of A's standard deviations; or, repeated with "
        "names, within so much in each column's units.",
    ),
]
Csv = Annotated[
    str | None,
    Option(metavar="[FILE]", help="Write the estimates as CSV; with no file, print them alone."),
]
Html = Annotated[Path | None, Option(metavar="FILE", help="Write a self-contained report.")]


class Job(NamedTuple):
    """What a command was asked for. Its `settings` are those of the function that it runs."""

    run: Callable[[], "Comparison | Comparisons | Screen"]
    settings: dict[str, Any]
    output: "_Output"
    failures: list[str]


class BareOptions(TyperCommand):
    """Let --paired and --csv stand without a value, which Typer has no option for."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        def is_bare(arg: str, after: str) -> bool:
            if after.startswith("-"):
                return arg == "--paired" or (arg == "--csv" and after != "-")
            return arg == "--paired" and Path(after).is_file()

        pairs = pairwise([*args, "--"])
        return super().parse_args(ctx, [arg + "=" * is_bare(arg, after) for arg, after in pairs])


class Comparing(BareOptions):
    """A command that returns its `Job`, so that `check` can take the same options."""

    def invoke(self, ctx: Any) -> NoReturn:
        gc.disable()  # The command imports the library, whose objects all last.
        try:
            job = super().invoke(ctx)
        finally:
            gc.freeze()
            gc.unfreeze()  # into the oldest generation, unsearched
            gc.enable()
        _finish(job.run(), job.output, job.failures)


@commands.command(cls=Comparing, short_help="Say whether two data sets differ, and where.")
@reads_tables
def compare(
    a: Annotated[str, Argument(help="A file, a folder, a quoted pattern or a sketch.")],
    b: Annotated[str | None, Argument(help="The same, unless you give --by.")] = None,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Compare the groups that this column of A names.")
    ] = None,
    control: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="With --by, set each group against this one. Repeat to pool."),
    ] = None,
    fdr: Annotated[
        float | None, Option(help="With --control, the false discovery rate; 0.05 by default.")
    ] = None,
    columns: options.Columns = None,
    exclude: options.Exclude = None,
    noise: Noise = "symmetric",
    groups: options.Groups = None,
    independent: options.Independent = False,
    block_length: options.BlockLength = None,
    paired: options.Paired = None,
    strata: options.Strata = None,
    weights: options.Weights = None,
    given: Given = None,
    allow: Allow = None,
    tolerance: Tolerance = None,
    show: Annotated[
        list[str] | None,
        Option(metavar="NAMES", help="Show these columns, such as a text, beside example rows."),
    ] = None,
    segments: options.Segments = None,
    no_segments: options.NoSegments = False,
    search: Annotated[
        Literal["off", "auto", "more"],
        Option(help="How widely to look for differences that no column or pair shows."),
    ] = "auto",
    sequential: Annotated[
        bool,
        Option(
            "--sequential",
            help="Rows are in order of arrival, and --alpha holds over all runs as the files grow.",
        ),
    ] = False,
    alpha: options.Alpha = 0.05,
    fail_on: FailOn = None,
    json: options.Json = False,
    csv: Csv = None,
    html: Html = None,
    n_resamples: options.Resamples = None,
    seed: options.Seed = 0,
    n_jobs: options.Jobs = None,
    scheduler: Scheduler = None,
    *,
    reading: Any,
) -> Job:
    """Say whether two data sets differ, where, and whether noise could explain it."""
    if (b is None) == (by is None):
        raise InputError("Give two data sets, or one with --by COLUMN.")
    if (control and by is None) or (fdr is not None and not control):
        raise InputError("A screen needs --by COLUMN and --control NAME, and may then have --fdr.")
    output = _Output.checked(json, csv, html, a, b)
    from bochner.comparison.compare import Named
    from bochner.comparison.compare import compare as compare_two
    from bochner.comparison.reading import with_covariates
    from bochner.design.options import keys_in
    from bochner.sketches.sketching import with_strata, with_weights

    failures = _failures(fail_on, tolerance)
    choice = options.chosen(columns, exclude)
    settings: dict[str, Any] = dict(
        choice,
        noise=noise,
        alpha=alpha,
        groups=options.split_groups(groups, independent),
        block_length=options.parse_block_length(block_length),
        paired=options.split_paired(paired),
        strata=options.split_names(strata),
        weights=weights,
        given=options.split_names(given),
        allow=_by_column("--allow", allow, _words),
        tolerance=_by_column("--tolerance", tolerance, _amount),
        segments=options.split_segments(segments, no_segments),
        search=search,
        sequential=sequential,
        show=options.split_names(show),
        n_resamples=n_resamples,
        read_options=asdict(reading),
        progress=True,
        n_jobs=n_jobs,
        rng=seed,
    )

    def run() -> "Comparison | Comparisons | Screen":
        if by is not None:
            from bochner.comparison.groups import compare_groups

            if scheduler is not None:
                raise InputError("--by reads its one table here, so it cannot use --scheduler.")
            if control:
                return compare_groups(a, by, control=control, fdr=fdr, **settings)
            series = compare_groups(a, by, **settings)
            if len(series.names) > 2:
                return series
            return replace(series[0], notes=(*series._notes, *series[0].notes))
        with cluster(scheduler):
            read = with_weights(with_covariates(settings["given"], **choice), weights)
            keys = [*keys_in(settings["groups"]), *keys_in(settings["segments"])]
            read = with_strata(read, [*keys, *(settings["strata"] or ())])
            read |= {"text": keys_in(settings["groups"])}
            x, y = (Named(p, open_data(p, scheduler, reading, **read)) for p in (a, str(b)))
            return compare_two(x, y, **settings)

    return Job(run, settings, output, failures)


@commands.command(cls=Comparing)
@reads_tables
def monitor(
    reference: Annotated[str, Argument(help="A sketch of normal data, or the data itself.")],
    batches: Annotated[list[str], Argument(help="A file or a sketch for each batch, in order.")],
    time: options.Time = None,
    every: options.Every = None,
    zone: options.Zone = None,
    complete: Annotated[
        bool, Option("--complete", help="The latest period is over: alarm if its rows stop early.")
    ] = False,
    horizon: Annotated[
        int | None, Option(help="Batches in the whole series, if more will come later.")
    ] = None,
    columns: options.Columns = None,
    exclude: options.Exclude = None,
    noise: Noise = "symmetric",
    strata: options.Strata = None,
    weights: options.Weights = None,
    given: Given = None,
    allow: Allow = None,
    tolerance: Tolerance = None,
    segments: options.Segments = None,
    no_segments: options.NoSegments = False,
    alpha: options.Alpha = 0.05,
    fail_on: FailOn = None,
    json: options.Json = False,
    csv: Csv = None,
    html: Html = None,
    seed: options.Seed = 0,
    n_jobs: options.Jobs = None,
    *,
    reading: Any,
) -> Job:
    """Say which new batches differ from a reference.

    With --time or --every, or a sketch that was made with them, a period is unusual if it differs
    by more than the reference's own periods do, and --alpha is the rate for each.
    """
    output = _Output.checked(json, csv, html, reference, *batches)
    from bochner.monitoring import series
    from bochner.sketches.periods import PeriodSketch

    failures = _failures(fail_on, tolerance)
    shared: dict[str, Any] = {
        "columns": options.split_names(columns),
        "exclude": options.split_names(exclude),
        "read_options": asdict(reading),
    }
    running: dict[str, Any] = {"weights": weights, "n_jobs": n_jobs, "rng": seed}
    asked: dict[str, Any] = {
        "noise": noise,
        "strata": options.split_names(strata),
        "given": options.split_names(given),
        "allow": _by_column("--allow", allow, _words),
        "tolerance": _by_column("--tolerance", tolerance, _amount),
        "segments": options.split_segments(segments, no_segments),
    }
    periods = {"time": time, "every": every, "zone": zone, "complete": complete}
    settings = {"alpha": alpha, "horizon": horizon, **periods, **asked, **shared, **running}

    def run() -> "Comparisons":
        if isinstance(normal := open_data(reference), PeriodSketch) or time or every:
            new: Any = [*map(open_data, batches)]
        else:
            normal = series.open_reference(normal, asked, shared, running, progress=True)
            found = (series.batches_in(each, normal, asked, shared, weights) for each in batches)
            new = _LazyFiles({name: batch for each in found for name, batch in each.items()})
        return series.monitor(normal, new, progress=True, on_error="skip", **settings)

    return Job(run, settings, output, failures)


class _LazyFiles(UserDict[str, Any]):
    """Batches by path, each opened only when its turn comes."""

    def __getitem__(self, path: str) -> Any:
        return open_data(batch) if isinstance(batch := self.data[path], str) else batch


def _by_column(flag: str, given: list[str] | None, parse: Callable[[list[str]], Any]) -> Any:
    """Return what a repeated option says for all columns, or a dict of that by column."""
    found: dict[str, list[str]] = {}
    for each in given or ():
        name, _, value = each.rpartition("=")
        found.setdefault(name.strip(), []).append(value)
    if "" in found and len(found) > 1:
        raise InputError(f"Give {flag} either for all columns, or each time with COLUMN=.")
    parsed = {name: parse(values) for name, values in found.items()}
    return parsed.get("", parsed or None)


def _words(given: list[str]) -> list[str]:
    return [word.strip().lower() for each in given for word in each.split(",")]


def _amount(given: list[str]) -> float:
    try:
        (amount,) = map(float, given)
    except ValueError:
        raise InputError(
            f"--tolerance takes one number, such as 0.2, or is repeated with COLUMN=AMOUNT; got "
            f"{listing(given)}."
        ) from None
    return amount


def _failures(fail_on: list[str] | None, tolerance: list[str] | None) -> list[str]:
    from bochner.comparison.gate import check_fail_on

    return check_fail_on(options.split_names(fail_on) or (), bool(tolerance))


class _Output(NamedTuple):
    """What to print and write. A `csv` of "" is printed in place of the summary."""

    json: bool
    csv: str | None
    html: Path | None

    @classmethod
    def checked(cls, json: bool, csv: str | None, html: Path | None, *inputs: str | None) -> Self:
        options.check_output(html, *inputs, kind=PAGE)
        if (csv := "" if csv == "-" else csv) == "" and json:
            raise InputError("--json and --csv would both print. Give --csv the name of a file.")
        if csv:
            options.check_output(path := Path(csv), *inputs)
            if html and path.resolve() == html.resolve():
                raise InputError("--csv and --html must name different files.")
            _check_holds_estimates(path)
        return cls(json, csv, html)


def _check_holds_estimates(path: Path) -> None:
    """Any table may follow a --csv that was meant to stand alone, and must not be written over."""
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as stream:
            if not re.search(rb"segment\W+column\W|^group,hit,", stream.read(64)):
                raise InputError(
                    f"{str(path)!r} is no table of estimates, and --csv would replace it. Choose "
                    "another name, or put --csv last to print them."
                )


def _finish(
    result: "Comparison | Comparisons | Screen", output: _Output, failures: list[str]
) -> NoReturn:
    from bochner.comparison.gate import fails
    from bochner.results.comparison import Comparison
    from bochner.results.screen import Screen

    json, csv, html = output
    if json:
        print_json(result.to_dict())
    elif csv != "":
        say(result)
    if csv is not None:
        columns = result._columns() if isinstance(result, Screen) else result.estimates.columns()
        write_csv(Path(csv) if csv else None, [*columns], zip(*columns.values(), strict=True))
    if csv:
        say(f"Wrote {csv}.", err=True)
    if html is not None:
        result.to_html(html)
        say(f"Wrote {html}.", err=True)
    if not isinstance(result, Comparison | Screen) and result.untested:
        raise InputError(f"{len(result.untested):,} batch(es) could not be tested.")
    raise typer.Exit(int(fails(result, failures)))
