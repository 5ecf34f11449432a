"""The command `impact`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, NoReturn

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from bochner._errors import InputError
from bochner.cli import options
from bochner.cli.output import print_json, save_figure, say, write_csv
from bochner.cli.reading import reads_tables, refuse_vectors

if TYPE_CHECKING:
    from bochner.results.impact import Impact

commands = typer.Typer()


class ImpactJob(NamedTuple):
    run: Callable[[], "Impact"]
    max_drop: float | None
    json: bool
    csv: Path | None
    plot: Path | None


class _Estimating(TyperCommand):
    """A command that returns its job, so that `check` can take the same options."""

    def invoke(self, ctx: Any) -> NoReturn:
        job = super().invoke(ctx)
        result = job.run()
        print_json(result.to_dict()) if job.json else say(result)
        if job.csv:
            write_csv(job.csv, [*(table := result.columns())], zip(*table.values(), strict=True))
        if job.plot:
            save_figure(result.plot(), job.plot)
        raise typer.Exit(int(job.max_drop is not None and result.drops(job.max_drop)))


@commands.command(cls=_Estimating, short_help="Estimate a model's accuracy on unlabelled rows.")
@reads_tables
def impact(
    reference: Annotated[str, Argument(help="Labelled rows that the model was not trained on.")],
    new: Annotated[str, Argument(help="The rows to judge it on. They need no labels.")],
    target: Annotated[str, Option(metavar="COLUMN", help="The column of labels.")],
    score: Annotated[
        list[str] | None,
        Option(metavar="NAMES", help="The model's output: one column, or one for each class."),
    ] = None,
    model: Annotated[
        Path | None,
        Option(metavar="FILE", help="A pickled model. Loading runs its code, so trust the file."),
    ] = None,
    metric: Annotated[
        str | None, Option(metavar="NAME", help="accuracy, auc, f1, rmse or mae.")
    ] = None,
    positive: Annotated[str | None, Option(metavar="CLASS", help="The positive class.")] = None,
    threshold: Annotated[
        float | None, Option(help="The score from which a row is positive; 0.5 by default.")
    ] = None,
    columns: options.Columns = None,
    exclude: options.Exclude = None,
    time: options.Time = None,
    every: options.Every = None,
    zone: options.Zone = None,
    level: Annotated[float, Option(help="The level of the intervals.")] = 0.95,
    max_drop: Annotated[
        float | None,
        Option(min=0, help="Exit with 1 if the metric is worse by more than this, and chance."),
    ] = None,
    seed: options.Seed = 0,
    json: options.Json = False,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Write a row a period.")] = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Save a picture.")] = None,
    *,
    reading: Any,
) -> ImpactJob:
    """Estimate what a change in the data costs a model, before the labels come."""
    refuse_vectors(reading, "each column is searched by itself")
    options.check_output(csv, reference, new, model)
    options.check_picture(plot, reference, new, model)

    def run() -> "Impact":
        import bochner as bo
        from bochner.data.files import read

        unread = None if model else options.split_names(exclude)  # a model may need them
        return bo.impact(
            *(read(path, reading, exclude=unread) for path in (reference, new)),
            target=target,
            model=model and _loaded(model),
            score=options.split_names(score),
            metric=metric,
            positive=positive,
            threshold=threshold,
            time=time,
            every=every,
            zone=zone,
            level=level,
            rng=seed,
            **options.chosen(columns, None if unread else exclude),
        )

    return ImpactJob(run, max_drop, json, csv, plot)


def _loaded(path: Path) -> Any:
    import joblib

    try:
        return joblib.load(path)
    except Exception as error:  # a pickle may raise anything
        raise InputError(f"{str(path)!r} could not be loaded as a model: {error!r}") from None
