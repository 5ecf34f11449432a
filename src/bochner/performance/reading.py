"""From the arguments of `impact` to labels, predictions and the columns to search."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from bochner._arrays import Floats, Indices
from bochner._errors import InputError
from bochner.data.columns import Column, Labels, concatenate, is_missing, kind_of
from bochner.data.files import read_table
from bochner.data.frames import fetched_if_small
from bochner.data.matching import ONLY_IN, describe_left_out, match_columns
from bochner.data.roles import why_not_a_measurement
from bochner.data.table import Names, Table, as_names, as_table, find_all, pick, spread_rows
from bochner.performance.estimation import Reference, Rescore
from bochner.performance.metrics import METRICS, Predictions
from bochner.performance.scoring import ModelInput, ModelScorer, Surrogate, predictions_of
from bochner.performance.shift import SharedColumn
from bochner.performance.target import Target, has_classes

FEWEST_LABELLED, FEWEST_NEW = 50, 10
MAX_COLUMNS = 200  # that are searched for changes: the work grows as their cube
_COLUMNS = 30  # up to which columns that a model does not take are searched too
_MONOTONE = 0.9999  # short of 1, since a rounded score has ties
MOST_ROWS = 50_000  # of the reference, and of a period, which give an accuracy to ±0.002


class Request(NamedTuple):
    target: Any
    model: Any
    score: Names
    metric: str | None
    positive: Any
    threshold: float | None
    columns: Names
    exclude: Names
    time: Any

    def is_classification(self, guess: bool) -> bool:
        return METRICS[self.metric].of_classes if self.metric else guess


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The `reference`, the metric on all of it (`baseline`), and the `new` table with its `truth`.

    The `variables` hold the rows of the reference that are kept, and all new ones.
    """

    metric: str
    reference: Reference
    baseline: float
    variables: Sequence[SharedColumn]
    new: Table
    predictions: Predictions
    truth: Floats
    notes: list[str]


class _Tables:
    """Both tables, as the user has them and as we read them. `old` has only its labelled rows."""

    def __init__(self, reference: Any, new: Any, request: Request) -> None:
        self.request, self.notes = request, list[str]()
        self.data = [
            read_table(each)
            if isinstance(each, str | PathLike)
            else fetched_if_small(each, always=True)
            for each in (reference, new)
        ]
        old = as_table(self.data[0], "reference", exclude=request.exclude)
        self.new = as_table(self.data[1], "new", exclude=request.exclude, time=request.time)
        self.new_labels: Column = np.full(len(self.new), np.nan)
        if np.ndim(request.target):
            labels, self.roles = as_table({"y": request.target}, "target")["y"], []
            if len(labels) != len(old):
                raise InputError(f"`target` has {len(labels):,} labels for {len(old):,} rows.")
        else:
            self.roles = [name := old.find(request.target, "`reference`")]
            labels = old[name]
            for own in pick(self.new.names, name):
                self.new_labels = self.new[own]
        self.labelled = np.flatnonzero(~is_missing(labels))
        self.old, self.labels = old.take(self.labelled), labels[self.labelled]
        if len(self.old) < FEWEST_LABELLED or len(self.new) < FEWEST_NEW:
            raise InputError(
                f"`reference` has {len(self.old):,} labelled row(s), and `new` {len(self.new):,} "
                f"row(s). At least {FEWEST_LABELLED} and {FEWEST_NEW} are needed."
            )
        self.kept = spread_rows(len(self.old), MOST_ROWS)

    def names(self, asked: Names, others: Names = ()) -> list[str]:
        """Return the columns that are `asked` for, or else all that play no other part."""
        unwanted = [*self.roles, *find_all(self.old, self.request.exclude, "`reference`")]
        if found := find_all(self.old, asked, "`reference`"):
            return [name for name in found if name not in unwanted]
        unwanted += pick(self.old.names, [*as_names(others), *as_names(self.request.time)])
        return [name for name in self.old.names if name not in unwanted]

    def no_inputs(self, names: Sequence[str], old: Predictions) -> dict[str, str]:
        """Say which columns cannot be a model's inputs, and why."""
        order = np.argsort(old.scores[:, 0])
        return {name: why for name in names if (why := self._why_no_input(name, order))}

    def _why_no_input(self, name: str, by_score: Indices) -> str | None:
        """What rises or falls with the score, as the predicted class does, is an output."""
        if not pick(self.new.names, name):
            return f"{ONLY_IN}the reference"
        if reason := why_not_a_measurement(name, column := self.old[name]):
            return reason
        values = column.codes if isinstance(column, Labels) else column
        ranks = np.unique(values, return_inverse=True)[1][by_score]
        places = np.linspace(-1, 1, len(ranks))
        if not ranks.any():
            return "constant"
        gini_correlation = (ranks @ places) / (np.sort(ranks) @ places)
        return "follows from the score" if abs(gini_correlation) > _MONOTONE else None

    def variables(self, names: Sequence[str]) -> list[SharedColumn]:
        if len(names) > MAX_COLUMNS:
            raise InputError(
                f"There are {len(names):,} columns to search for changes, above the limit of "
                f"{MAX_COLUMNS}. Choose some with `columns`."
            )
        if not (names := [name for name in names if kind_of(self.old[name]) != "times"]):
            return []
        both = {"`reference`": self.old.take(self.kept), "`new`": self.new}
        old, new = match_columns(both, columns=names, note=self.notes.append).tables.values()
        return [_variable(name, old[name], new[name]) for name in old.names]


_Scored = tuple[Target, Predictions, Predictions, list[SharedColumn], Rescore]


def read_evaluation(reference: Any, new: Any, request: Request, seed: int) -> Evaluation:
    if (request.model is None) == (not as_names(request.score)):
        raise InputError("Give either `model`, or `score`: the column that holds its output.")
    tables = _Tables(reference, new, request)
    scored = _by_scores if request.model is None else _by_model
    target, old, predictions, variables, rescore = scored(tables, request)
    name = request.metric or ("accuracy" if target.classes else "rmse")
    low, high = old.scores.min(), old.scores.max()
    decided = request.threshold is not None or hasattr(request.model, "classes_")
    if len(target.classes) == 2 and name != "auc" and not (decided or 0 <= low <= high <= 1):
        raise InputError(
            f"The scores run from {low:.3g} to {high:.3g}, so they are no probabilities. Give the "
            "`threshold` from which a row counts as positive."
        )
    truth, metric = target.codes(tables.labels, "`target`"), METRICS[name]
    return Evaluation(
        name,
        Reference(truth[tables.kept], old.take(tables.kept), rescore, metric, seed),
        metric(truth, old),
        variables,
        tables.new,
        predictions,
        target.codes(tables.new_labels, "`target` of `new`"),
        tables.notes,
    )


def _by_model(tables: _Tables, request: Request) -> _Scored:
    model, target = request.model, Target()
    classes, own = getattr(model, "classes_", ()), getattr(model, "feature_names_in_", None)
    if request.is_classification(bool(len(classes)) or has_classes(tables.labels, [np.nan])):
        labels = [tables.labels, np.asarray(classes)]
        target = Target.of_classes(labels, request.positive, request.threshold)
    names = tables.names(as_names(request.columns) or own)
    taken = [*(names if own is None else own)]
    inputs = pick(tables.old.names, taken)
    old_rows = ModelInput.of(tables.data[0], taken, model, "`reference`").take(tables.labelled)
    new_rows = ModelInput.of(tables.data[1], taken, model, "`new`")
    old = predictions_of(model, old_rows, target, "`reference`")
    new = predictions_of(model, new_rows, target, "`new`")
    if not as_names(request.columns):  # other columns show who was selected, and which input broke
        others = [name for name in tables.names(None) if name not in names]
        unusable = tables.no_inputs(others, old)
        names += [name for name in others if name not in unusable][: max(_COLUMNS - len(names), 0)]
    variables = [v._replace(is_input=v.name in inputs) for v in tables.variables(names)]
    scorer = ModelScorer(model, target, old_rows.take(tables.kept), new_rows, variables)
    return target, old, new, variables, scorer


def _by_scores(tables: _Tables, request: Request) -> _Scored:
    outputs = [tables.old[name] for name in find_all(tables.old, request.score, "`reference`")]
    new_outputs = [tables.new[name] for name in find_all(tables.new, request.score, "`new`")]
    target = Target()
    if request.is_classification(has_classes(tables.labels, outputs)):
        target = Target.of_classes([tables.labels], request.positive, request.threshold)
        if (len(target.classes), len(outputs), request.positive) == (2, 1, None):
            target = target.oriented(tables.labels, outputs[0])
    old, new = target.read(outputs, "`score`"), target.read(new_outputs, "`score` of `new`")
    names = tables.names(request.columns, request.score)
    if not as_names(request.columns):
        reasons = tables.no_inputs(names, old)
        tables.notes += filter(None, [describe_left_out(reasons)])
        names = [name for name in names if name not in reasons]
    variables = tables.variables(names)
    return target, old, new, variables, Surrogate(target, old.take(tables.kept), new, variables)


def _variable(name: str, old: Column, new: Column) -> SharedColumn:
    both = concatenate([old, new])
    values = np.where(is_missing(both), np.nan, both.codes if isinstance(both, Labels) else both)
    first, second = np.split(values.astype(float).clip(-1e100, 1e100), [len(old)])
    return SharedColumn(name, first, second, both.levels if isinstance(both, Labels) else None)
