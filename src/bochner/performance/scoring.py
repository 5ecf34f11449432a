"""Getting predictions: from the user's model, or from columns of scores and a surrogate of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
from scipy.special import expit, logit

from bochner._arrays import Floats, Indices, Rows
from bochner._errors import InputError, listing
from bochner.data.cells import detached, is_a
from bochner.data.frames import split
from bochner.data.table import Table, find, pick, spread_rows
from bochner.performance.metrics import Predictions
from bochner.performance.shift import SharedColumn
from bochner.performance.target import Target

_SURROGATE_ROWS = 10_000  # of each table


@dataclass(frozen=True, eq=False)
class ModelInput:
    """The columns that a model takes, as the user's table has them, and that table's `form`."""

    cells: Mapping[str, Any]
    form: str

    @classmethod
    def of(cls, data: Any, names: Sequence[str], model: Any, source: str) -> "ModelInput":
        if isinstance(data, Table):
            cells = {name: np.asarray(column) for name, column in data.columns.items()}
        else:
            cells = {str(name): own for name, own in split(data, source.strip("`")).columns}
        named = hasattr(model, "feature_names_in_")
        form = "polars" if is_a(data, "polars", "DataFrame") else "pandas"
        if not named and (hasattr(model, "n_features_in_") or [*cells][:1] == ["0"]):
            form = "array"
        elif not named and isinstance(data, Mapping):
            form = "dict"
        own = {name: cells[find(cells, name, source)] for name in names}
        return cls(
            {n: c if _is_series(c) else np.asarray(detached(c)) for n, c in own.items()}, form
        )

    def take(self, rows: Indices) -> "ModelInput":
        return replace(self, cells={name: _at(own, rows) for name, own in self.cells.items()})

    def built(self) -> Any:
        if self.form == "array":
            return np.column_stack([np.asarray(own) for own in self.cells.values()])
        return (
            {**self.cells}
            if self.form == "dict"
            else import_module(self.form).DataFrame(self.cells)
        )


def _is_series(cells: Any) -> bool:
    return is_a(cells, "pandas", "Series") or is_a(cells, "polars", "Series")


def _at(cells: Any, rows: Indices) -> Any:
    is_pandas = is_a(cells, "pandas", "Series")
    return cells.iloc[rows].reset_index(drop=True) if is_pandas else cells[rows]


def _joined(first: Any, second: Any) -> Any:
    if is_a(first, "pandas", "Series"):
        both = import_module("pandas").concat([first, import_module("pandas").Series(second)])
        return both.astype("category") if first.dtype == "category" != both.dtype else both
    if is_a(first, "polars", "Series"):
        return import_module("polars").concat([first, type(first)(second).cast(first.dtype)])
    return np.concatenate([first, np.asarray(second)])


@dataclass(frozen=True, eq=False)
class ModelScorer:
    """Calls the model, on the rows of the reference (`old`) with replayed columns."""

    model: Any
    target: Target
    old: ModelInput
    new: ModelInput
    variables: Sequence[SharedColumn]

    def __call__(self, columns: Mapping[int, Floats], rows: Indices) -> Predictions:
        cells = {**self.old.take(rows).cells}
        for j, values in columns.items():
            for name in pick([*cells], self.variables[j].name):
                cells[name] = self._as_cells(name, self.variables[j], values)
        return predictions_of(
            self.model, replace(self.old, cells=cells), self.target, "the reference"
        )

    def _as_cells(self, name: str, variable: SharedColumn, values: Floats) -> Any:
        """A level is given as some row of the user's tables has it, in its own type."""
        if variable.levels is None:
            return values
        codes, first = np.unique(np.r_[variable.reference, variable.new], return_index=True)
        pooled = _joined(self.old.cells[name], self.new.cells[name])
        return _at(pooled, first[np.searchsorted(codes, values)])


def predictions_of(model: Any, rows: ModelInput, target: Target, source: str) -> Predictions:
    """A classifier's own `predict` decides its class, since it may have a tuned threshold."""
    x = rows.built()
    try:
        predicted = np.asarray(detached(getattr(model, "predict", model)(x)))
        methods = (getattr(model, name, None) for name in ("predict_proba", "decision_function"))
        scoring = next(filter(None, methods), None) if target.classes else None
        scores = np.asarray(detached(scoring(x)), float) if scoring else None
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(
            f"The model failed on {source}, given the columns {listing(rows.cells)}: {error}"
        ) from error
    if predicted.shape[:1] != (len(next(iter(rows.cells.values()))),):
        raise InputError(f"The model must return one prediction for each row of {source}.")
    if scores is None:
        return target.read(
            [*predicted.reshape(len(predicted), -1).T], f"The model's output for {source}"
        )
    return target.of_classifier(predicted, scores, getattr(model, "classes_", target.classes))


@dataclass(frozen=True, eq=False)
class Surrogate:
    """Stands in for a model of which only the scores are known, by boosted trees fitted to those.

    They learn from both tables, so they have seen the model at work on the changed columns. Only
    the *change* in their output is used: it is added to each row's true score.
    """

    target: Target
    old: Predictions
    new: Predictions
    variables: Sequence[SharedColumn]

    @cached_property
    def _are_probabilities(self) -> bool:
        scores = np.r_[self.old.scores, self.new.scores]
        in_range = scores.min() >= 0 and scores.max() <= 1
        return bool(self.target.classes and in_range and (scores % 1).any())

    def _link(self, scores: Floats) -> Floats:
        return logit(scores.clip(1e-3, 1 - 1e-3)) if self._are_probabilities else scores

    @cached_property
    def _fits(self) -> list[Any]:
        from sklearn.ensemble import HistGradientBoostingRegressor

        old, new = (spread_rows(len(each.scores), _SURROGATE_ROWS) for each in (self.old, self.new))
        x = np.column_stack([np.r_[v.reference[old], v.new[new]] for v in self.variables])
        scores = self._link(np.r_[self.old.scores[old], self.new.scores[new]])
        trees = {"learning_rate": 0.15, "max_iter": 150, "early_stopping": False, "random_state": 0}
        return [HistGradientBoostingRegressor(**trees).fit(x, y) for y in scores.T]

    def _output(self, columns: Mapping[int, Floats], rows: Rows) -> Floats:
        x = np.c_[*(columns.get(j, v.reference[rows]) for j, v in enumerate(self.variables))]
        return np.column_stack([each.predict(x) for each in self._fits])

    @cached_property
    def _residuals(self) -> Floats:
        return self._link(self.old.scores) - self._output({}, slice(None))

    def __call__(self, columns: Mapping[int, Floats], rows: Indices) -> Predictions:
        """Where scores pile up at an end of their range, the trees' errors must not order them."""
        scores = self._output(columns, rows) + self._residuals[rows]
        low, high = self._link(np.quantile(np.r_[self.old.scores, self.new.scores], [0, 1], axis=0))
        piled = np.minimum(scores - low, high - scores) < 3 * self._residuals.std(axis=0)
        scores = np.where(piled, np.where(scores - low < high - scores, low, high), scores)
        return self.target.of_scores(expit(scores) if self._are_probabilities else scores)
