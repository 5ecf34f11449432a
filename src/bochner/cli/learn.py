"""The commands `fit`, `predict` and `evaluate`."""

import sys
from math import floor, log10
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from bochner._errors import InputError, listing
from bochner._files import MODEL
from bochner.cli import options
from bochner.cli.options import check_output, check_picture
from bochner.cli.output import print_json, print_table, save_figure, say, write_csv
from bochner.cli.reading import reads_tables

if TYPE_CHECKING:
    from bochner.data.files import ReadOptions
    from bochner.results.bags import CrossValidation

commands = typer.Typer()

Source = Annotated[
    Path, Argument(metavar="TABLE", help="A table of rows, or a folder with a file for each bag.")
]
Bag = Annotated[
    list[str] | None,
    Option(
        metavar="NAME",
        help="The column that names each row's bag, or in --labels its file. May be repeated.",
    ),
]
Covariates = Annotated[
    list[str] | None,
    Option(metavar="NAMES", help="Columns with one value a bag, in TABLE or in --labels."),
]
Label = Annotated[list[str], Option(metavar="NAMES", help="The column(s) to predict.")]
LabelFile = Annotated[
    Path | None, Option(metavar="FILE", help="A second table that holds each bag's label.")
]
RowWeights = Annotated[str | None, Option(metavar="COLUMN", help="The column of row weights.")]
Task = Annotated[
    Literal["auto", "regression", "classification"],
    Option(help="By default, labels that are text or take two values are classes."),
]
Model = Annotated[
    Literal["ridge", "network"],
    Option("--model", help="A network learns its frequencies, Fourier by default. Needs PyTorch."),
]
Features = Annotated[
    Literal["auto", "fourier", "phase"],
    Option(help="phase withstands noise of unknown size, if bags are large."),
]
Noise = Annotated[
    float | None,
    Option(
        help="Train one model, for extra noise of up to this many times the variance within bags. "
        "By default, a second model answers for the bags that look noisy."
    ),
]
NanPolicy = Annotated[
    Literal["raise", "omit"], Option(help="Stop at a missing cell, or leave its row out.")
]


@commands.command()
@reads_tables
def fit(
    table: Source,
    *,
    label: Label,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The file to write.")],
    bag: Bag = None,
    labels: LabelFile = None,
    columns: options.Columns = None,
    exclude: options.Exclude = None,
    weights: RowWeights = None,
    covariates: Covariates = None,
    task: Task = "auto",
    kind: Model = "ridge",
    features: Features = "auto",
    noise: Noise = None,
    nan_policy: NanPolicy = "raise",
    seed: options.Seed = 0,
    n_jobs: options.Jobs = None,
    as_json: options.Json = False,
    reading: "ReadOptions",
) -> None:
    """Learn one label for each bag of rows, and save the model."""
    from bochner.cli import bags as steps
    from bochner.storage import save

    check_output(output, table, labels, kind=MODEL)
    bags = steps.read_bags(
        table,
        reading,
        by=bag,
        columns=columns,
        exclude=exclude,
        label=label,
        label_file=labels,
        weights=weights,
        covariates=covariates,
        task=task,
        nan_policy=nan_policy,
    )
    model, bags = steps.choose_model(
        bags,
        task,
        kind,
        features=features,
        noise=noise,
        random_state=seed,
        n_jobs=n_jobs,
        progress=True,
    )
    save(model.fit(bags), output)
    about = steps.describe(model, bags)
    chosen = model.chosen_ if kind == "ridge" else [steps.describe_network(model)]
    if as_json:
        print_json({**about, "chosen": chosen, "model": str(output)})
        return
    if kind == "ridge":
        say(f"{steps.headline(about)}\nThe model is an average of:\n")
        print_table(*steps.choice_table(chosen))
    else:
        say(f"{steps.headline(about)}\nThe model is a network:\n")
        print_table(list(chosen[0]), [[str(value) for value in chosen[0].values()]])
    say(f"\nSaved to {output}. `bochner evaluate` measures its accuracy.")


@commands.command(short_help="Predict each bag's label with a saved model.")
@reads_tables
def predict(
    model_file: Annotated[Path, Argument(metavar="MODEL", help="A file from `bochner fit`.")],
    table: Source,
    *,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write the CSV to this file.")
    ] = None,
    bag: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="The bag column(s), if not named as in training."),
    ] = None,
    labels: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="A second table with each bag's covariates. It needs no label."
        ),
    ] = None,
    level: Annotated[float, Option(help="The share of labels that intervals should hold.")] = 0.9,
    nan_policy: NanPolicy = "raise",
    n_jobs: options.Jobs = None,
    as_json: options.Json = False,
    reading: "ReadOptions",
) -> None:
    """Predict each bag's label, with an interval or probabilities and its noise, as CSV."""
    from bochner.cli import bags as steps
    from bochner.storage import load

    check_output(output, table, model_file, labels)
    model = load(model_file)
    if not hasattr(model, "predict"):
        raise InputError(f"{model_file} holds a {type(model).__name__}, not a model that predicts.")
    layout = model.set_params(n_jobs=n_jobs).inputs_.layout
    bags = steps.read_like(layout, table, labels, reading, bag or layout.by, nan_policy)
    header, rows = steps.prediction_table(model, bags, level)
    if output:
        write_csv(output, header, rows)
    if as_json:
        print_json([dict(zip(header, row, strict=True)) for row in rows])
    elif not output:
        write_csv(None, header, steps.for_terminal(rows) if sys.stdout.isatty() else rows)


@commands.command(short_help="Cross-validate a model on bags.")
@reads_tables
def evaluate(
    table: Source,
    *,
    label: Label,
    bag: Bag = None,
    labels: LabelFile = None,
    columns: options.Columns = None,
    exclude: options.Exclude = None,
    weights: RowWeights = None,
    covariates: Covariates = None,
    task: Task = "auto",
    kind: Model = "ridge",
    features: Features = "auto",
    noise: Noise = None,
    folds: Annotated[int, Option(help="Folds of cross-validation.")] = 5,
    noise_curve: Annotated[
        bool, Option("--noise-curve", help="Also score with noise of ratio 0.5 to 3 on test bags.")
    ] = False,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the noise curve, as .png, .svg or .pdf.")
    ] = None,
    nan_policy: NanPolicy = "raise",
    seed: options.Seed = 0,
    n_jobs: options.Jobs = None,
    as_json: options.Json = False,
    reading: "ReadOptions",
) -> None:
    """Cross-validate a model on bags, beside models on bag means and a constant."""
    from bochner.cli import bags as steps
    from bochner.learn import evaluation

    check_picture(plot, table, labels)
    bags = steps.read_bags(
        table,
        reading,
        by=bag,
        columns=columns,
        exclude=exclude,
        label=label,
        label_file=labels,
        weights=weights,
        covariates=covariates,
        task=task,
        nan_policy=nan_policy,
    )
    model, bags = steps.choose_model(
        bags, task, kind, features=features, noise=noise, random_state=seed, n_jobs=n_jobs
    )
    about = steps.describe(model, bags)
    classify = about["task"] == "classification"
    scores = evaluation.score_models(
        {"bochner": model, **evaluation.baselines(classify=classify)},
        bags,
        evaluation.folds(bags, folds, classify=classify, seed=seed),
        noises=(0.0, 0.5, 1.0, 2.0, 3.0) if noise_curve or plot else (0.0,),
        rng=seed,
        progress=True,
    )
    scores = evaluation.with_intervals(scores)
    if plot:
        from bochner.report.bags import noise_curves

        save_figure(noise_curves({table.name: (scores, scores.metrics[0])}), plot, dpi=130)
    if as_json:
        print_json({**about, "folds": folds, **scores.to_dict()})
    else:
        say(steps.headline(about))
        say(f"Scores on held-out bags, {folds} folds, with {evaluation.LEVEL:.0%} intervals:\n")
        _print_scores(scores)


def _print_scores(scores: "CrossValidation") -> None:
    models, metrics, main = list(scores.by_split), scores.metrics, scores.metrics[0]

    def score(model: str, metric: str, at: int = 0) -> str:
        return _ranged(scores.mean(model, metric)[at], *scores.intervals[model][metric][:, at])

    print_table(["model", *metrics], [[m, *(score(m, key) for key in metrics)] for m in models])
    say(f"\nBy how much {models[0]} is better, on the same bags:\n")
    rows = [
        [key, other, _ranged((v := own[key][0]).lead, v.low, v.high), f"{v.pvalue:.2g}", v.verdict]
        for key in metrics
        for other, own in scores.leads.items()
    ]
    print_table(["metric", "than", "lead", "p-value", "verdict"], rows)
    say()
    for key in (key for key in metrics if key.split()[0] == main.split()[0]):  # one for each label
        if rivals := [other for other, own in scores.leads.items() if own[key][0].low <= 0]:
            say(f"In {key}, these bags do not show it to be better than {listing(rivals)}.")
        else:
            say(f"In {key}, its lead over every baseline is beyond chance.")
    if len(scores.noises) > 1:
        say(f"\n{main} as noise is added to the test bags:\n")
        rows = [
            [f"{r:g}", *(score(m, main, i) + "*" * scores.differs(m, main)[i] for m in models)]
            for i, r in enumerate(scores.noises)
        ]
        print_table(["noise ratio", *models], rows)
        say(f"\n* differs from {models[0]} beyond chance")


def _ranged(value: float, low: float, high: float) -> str:
    """Write a value and its interval to two digits of the interval's width."""
    digits = max(1 - floor(log10(max(high - low, abs(value) / 100) or 1)), 0)
    return f"{value:z.{digits}f} ({low:z.{digits}f} to {high:z.{digits}f})"
