"""The steps that the commands on bags share: files to bags, options to a model, and tables."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bochner._errors import DataWarning, InputError, listing
from bochner.cli.options import split_names
from bochner.cli.reading import refuse_vectors
from bochner.data.bags import Bags, Layout, replaced
from bochner.data.columns import Labels, factorize, is_missing
from bochner.data.files import ReadOptions, read, read_folder
from bochner.data.grouping import without_point
from bochner.data.matching import warn_left_out
from bochner.data.table import Names, Table, as_names, pick, with_columns
from bochner.learn.estimators import BagClassifier, BagRegressor
from bochner.learn.networks import BagNetClassifier, BagNetRegressor

Records = list[list[Any]]

_MODELS: dict[str, tuple[type, type]] = {
    "ridge": (BagRegressor, BagClassifier),
    "network": (BagNetRegressor, BagNetClassifier),
}


def read_bags(
    path: Path,
    reading: ReadOptions,
    *,
    by: list[str] | None,
    columns: list[str] | None,
    exclude: list[str] | None,
    label: list[str],
    label_file: Path | None,
    weights: str | None,
    covariates: list[str] | None,
    task: str,
    nan_policy: str,
) -> Bags:
    """Read labelled bags from a long table or a folder. Names come as the user typed them."""
    columns, exclude, label = split_names(columns), split_names(exclude), split_names(label) or []
    covariates = split_names(covariates) or []
    roles = [*label, *as_names(weights), *covariates]
    table, labels, by = _read_tables(
        path,
        label_file,
        reading,
        by,
        label=label,
        covariates=covariates,
        columns=columns and columns + roles,
        exclude=exclude,
        text=label if task == "classification" else [],
    )
    if path.is_dir() and not columns:
        table = _without_notes(table, by[0], roles)
    bags = Bags.from_frame(
        table,
        by=by,
        columns=columns,
        label=label,
        labels=labels,
        weights=weights,
        covariates=covariates,
        nan_policy=nan_policy,
    )
    return _counted(bags, table)


def read_like(
    layout: Layout,
    path: Path,
    label_file: Path | None,
    reading: ReadOptions,
    by: Names,
    nan_policy: str,
) -> Bags:
    """Read the columns that a model was fitted on. Other columns play no part."""
    columns = list(layout.columns) if layout.named else None
    table, labels, by = _read_tables(
        path,
        label_file if layout.covariates else None,
        reading,
        by,
        label=[],
        covariates=list(layout.covariates),
        columns=columns and columns + as_names(layout.weight),
        text=list(layout.levels),
    )
    bags = Bags.from_frame(
        table,
        by=by,
        columns=columns,
        labels=labels,
        weights=layout.weight,
        covariates=layout.covariates,
        nan_policy=nan_policy,
    )
    return _counted(bags, table)


def _read_tables(
    path: Path,
    label_file: Path | None,
    reading: ReadOptions,
    by: Names,
    *,
    label: list[str],
    covariates: list[str],
    columns: list[str] | None,
    text: list[str],
    exclude: Names = None,
) -> tuple[Table, Table | None, list[str]]:
    """Return the rows, the table of labels if there is one, and the columns that name the bags."""
    refuse_vectors(reading, "models on bags scale each column on its own")
    if not (keys := as_names(by) or ["file"] * path.is_dir()):
        raise InputError("Say with --bag which column names each row's bag.")
    if path.is_dir() and len(keys) > 1:
        raise InputError("In a folder each file is a bag, so --bag takes one name.")

    def read_rows(without: list[str]) -> Table:
        asked, words, declared = (
            [name for name in as_names(names) if not pick(without, name)]
            for names in (columns, text, reading.categorical)
        )
        options = replace(reading, categorical=declared)
        if path.is_dir():
            return read_folder(
                path, options, by=keys[0], columns=asked, text=words, exclude=exclude
            )
        return read(
            path, options, columns=asked and keys + asked, text=keys + words, exclude=exclude
        )

    if not label_file:
        try:
            return read_rows([]), None, keys
        except InputError as error:
            if any(f"no column {name!r}" in str(error) for name in covariates):
                raise InputError(f"{error} A covariate may also come from --labels.") from None
            raise
    options = ReadOptions(encoding=reading.encoding) if path.is_dir() else reading
    options = replace(options, categorical=(), query=None, table=None)
    taken = label + pick(read(label_file, options, columns=keys, text=keys).unread, covariates)
    options = replace(options, categorical=pick(taken, reading.categorical))
    labels = read(label_file, options, columns=keys + taken, text=keys + pick(taken, text))
    rows = read_rows(taken)
    if both := pick(taken[len(label) :], rows.unread):  # the two are to be compared
        rows = read_rows([name for name in taken if name not in both])
    return rows, _with_file_names(labels, keys[0], rows) if path.is_dir() else labels, keys


def _with_file_names(labels: Table, by: str, rows: Table) -> Table:
    """Let a table of labels name a folder's files with or without their endings."""
    files, names = rows[rows.find(by)], labels[by := labels.find(by)]
    assert isinstance(files, Labels)
    full = {Path(file).stem: file for file in files.levels} | {file: file for file in files.levels}
    written = map(str, names.tolist())
    spelt = Labels.from_values(full.get(n) or full.get(without_point(n), n) for n in written)
    return with_columns(labels, {by: spelt})


def _without_notes(table: Table, by: str, roles: list[str]) -> Table:
    """Drop what a folder's table says of whole files, which may well give the label away."""
    inside, kept = np.diff(factorize(table[by])[0]) == 0, pick(table.names, [by, *roles])
    notes = {}
    for name, column in table.columns.items():
        cells = column.codes if isinstance(column, Labels) else column
        varies = (cells[1:] != cells[:-1]) & ~is_missing(column)[1:]
        if name not in kept and inside.any() and not varies[inside].any():
            notes[name] = "the same throughout each file; name it in --columns to use it"
    warn_left_out(notes)
    return table.select(name for name in table.names if name not in notes)


def _counted(bags: Bags, table: Table) -> Bags:
    if dropped := len(table) - len(bags.values):
        message = f"Left out {dropped:,} row(s) with a missing cell or a weight of 0."
        warnings.warn(message, DataWarning, stacklevel=2)
    return bags


def choose_model(bags: Bags, task: str, kind: str, **options: Any) -> tuple[Any, Bags]:
    """Return the estimator for the task, and the bags with labels that suit it."""
    labels = bags.labels
    assert labels is not None
    is_text = labels.dtype.kind == "U"
    is_whole = labels.dtype.kind in "iuf" and not (labels % 1).any()
    is_binary = is_whole and labels.ndim == 1 and len(np.unique(labels)) == 2
    regressor, classifier = _MODELS[kind]
    if kind == "network" and options["features"] == "auto":  # the more accurate on clean bags
        options["features"] = "fourier"
    if options["noise"] is None:
        options["noise"] = "auto"
    if task == "regression" or (task == "auto" and not (is_text or is_binary)):
        return regressor(**options), bags
    return classifier(**options), replaced(bags, labels=labels.astype(int) if is_whole else labels)


def describe_network(model: Any) -> dict[str, Any]:
    names = ("features", "n_frequencies", "n_hidden")
    return {name: getattr(model, name) for name in names} | {"n_steps": model.n_steps_}


def describe(model: Any, bags: Bags) -> dict[str, Any]:
    return {
        "task": "classification" if hasattr(model, "predict_proba") else "regression",
        "label": list(bags.layout.label),
        "n_bags": len(bags),
        "n_rows": len(bags.values),
        "columns": list(bags.columns),
    }


def headline(about: dict[str, Any]) -> str:
    return (
        f"{about['task'].capitalize()} of {listing(about['label'])} on {about['n_bags']:,} bags "
        f"({about['n_rows']:,} rows), from {listing(about['columns'], 12)}."
    )


def choice_table(chosen: list[dict[str, Any]]) -> tuple[list[str], Records]:
    """Lay out what a model chose."""
    rows = [
        [
            f"{member['share']:.0%}",
            member["features"] + (", column by column" if member["marginal"] else ""),
            "centred, with means"
            if member["means"]
            else "centred"
            if member["center"]
            else "as is",
            f"{member['bandwidth']:.3g}" * bool(member["bandwidth"]),
            member["outer"],
            f"{member['penalty']:.1e}",
        ]
        for member in chosen
    ]
    return ["share", "features", "bags", "bandwidth", "outer kernel", "penalty"], rows


def prediction_table(model: Any, bags: Bags, level: float) -> tuple[list[str], Records]:
    """Return a row for each bag: its name, size and prediction, and how sure that is."""
    if not 0 < level < 1:
        raise InputError(f"--level must be between 0 and 1, such as 0.9; got {level}.")
    found = {"bag": bags.ids, "rows": bags.sizes}
    if hasattr(model, "predict_proba"):
        shares = model.predict_proba(bags)
        found["prediction"] = model.classes_[shares.argmax(axis=1)]
        found |= {f"p_{name}": p for name, p in zip(model.classes_, shares.T, strict=True)}
    else:
        estimates = {"prediction": model.predict(bags)}
        try:
            estimates["lower"], estimates["upper"] = model.predict_interval(bags, level=level)
        except InputError as error:  # too few training bags for this level
            warnings.warn(str(error), DataWarning, stacklevel=2)
        n_outputs, names = estimates["prediction"][0].size, model.inputs_.layout.label
        for k in range(n_outputs):
            suffix = "" if n_outputs == 1 else f"_{names[k] if len(names) == n_outputs else k}"
            found |= {key + suffix: v.reshape(len(bags), -1)[:, k] for key, v in estimates.items()}
    if model.gauge_:  # models of earlier releases have none
        found["noise_level"] = model.noise_level(bags)
    return list(found), [*map(list, zip(*(v.tolist() for v in found.values()), strict=True))]


def for_terminal(rows: Records) -> Records:
    """Round the predictions. A bag's name keeps every digit."""
    return [
        [name, *(float(f"{cell:.6g}") if isinstance(cell, float) else cell for cell in rest)]
        for name, *rest in rows
    ]
