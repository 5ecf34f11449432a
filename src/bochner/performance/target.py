"""The target: its classes or numbers, and how scores and predictions are read against it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bochner._arrays import Floats
from bochner._errors import InputError, listing
from bochner._text import naturally
from bochner.data.columns import Column, Labels, factorize, is_missing, kind_of
from bochner.data.table import as_category, as_table, fold
from bochner.data.text import TRUTH
from bochner.performance.metrics import METRICS, Predictions

MAX_CLASSES = 200


@dataclass(frozen=True)
class Target:
    """A regression has no `classes`. Of two, the last is positive, from the `threshold` on."""

    classes: tuple[str, ...] = ()
    threshold: float | None = None

    @classmethod
    def of_classes(cls, labels: Sequence[Any], positive: Any, threshold: float | None) -> "Target":
        names = {_key(name): name for each in labels for name in _levels(each).levels}
        classes = sorted(names.values(), key=lambda name: _order(_key(name)))
        if not 2 <= len(classes) <= MAX_CLASSES:
            raise InputError(
                f"`target` has {len(classes):,} class(es), but 2 to {MAX_CLASSES} are needed. If "
                "it is a quantity, use the metric 'rmse' or 'mae'."
            )
        if positive is not None:
            if len(classes) > 2 or _key(str(positive)) not in names:
                raise InputError(
                    f"`positive` must be one of two classes; they are {listing(classes)}."
                )
            classes.sort(key=lambda name: _key(name) == _key(str(positive)))
        return cls(tuple(classes), threshold)

    def codes(self, values: Any, what: str) -> Floats:
        """Return numbers, or the places of classes, with NaN for a missing cell."""
        if not self.classes:
            return _numbers(values, what)
        labels = _levels(values)
        places = labels.rename(map(_key, labels.levels)).positions([*map(_key, self.classes)])
        if (unknown := places == len(self.classes)).any():
            raise InputError(
                f"{what} has {labels[unknown].tolist()[0]!r}, which is not among the classes "
                f"{listing(self.classes)}."
            )
        return np.where(places < 0, np.nan, places)

    def read(self, columns: Sequence[Any], what: str) -> Predictions:
        """Read one column of predictions or of scores, or a column of scores for each class."""
        if len(columns) == 1 and len(factorize(_column(columns[0]))[1]) <= len(self.classes):
            with suppress(InputError):
                codes = _complete(self.codes(columns[0], what), what)
                return Predictions(
                    codes, self._scored(np.eye(len(self.classes))[codes.astype(int)])
                )
        if len(columns) != max(len(self.classes), 1) and (len(columns), len(self.classes)) != (
            1,
            2,
        ):
            wanted = (
                f"the class, or a score for each of {listing(self.classes)}"
                if self.classes
                else "one number"
            )
            raise InputError(f"{what} must give each row {wanted}.")
        scores = np.column_stack([_complete(_numbers(each, what), what) for each in columns])
        return self.of_scores(self._scored(scores))

    def _scored(self, scores: Floats) -> Floats:
        """Of two classes' columns, keep the positive one's."""
        return scores[:, -1:] if len(self.classes) == 2 else scores

    def of_scores(self, scores: Floats) -> Predictions:
        if len(self.classes) > 2:
            return Predictions(scores.argmax(axis=1).astype(float), scores)
        above = scores[:, 0] >= (0.5 if self.threshold is None else self.threshold)
        return Predictions(above.astype(float) if self.classes else scores[:, 0], scores)

    def of_classifier(self, predicted: Any, scores: Floats, classes: Any) -> Predictions:
        """The `scores` are in the order of the model's own `classes`, as in scikit-learn."""
        scores = np.c_[-scores, scores] if scores.ndim == 1 else scores
        ordered = np.full((len(scores), len(self.classes)), scores.min())
        ordered[:, self.codes(classes, "The model").astype(int)] = scores
        if self.threshold is not None:
            return self.of_scores(self._scored(ordered))
        return Predictions(
            self.codes(predicted.ravel(), "The model's output"), self._scored(ordered)
        )

    def oriented(self, truth: Any, score: Any) -> "Target":
        """Take as positive the class that has the higher scores."""
        codes, scores = self.codes(truth, "`target`"), self.read([score], "`score`")
        if (
            METRICS["auc"](codes[known := ~np.isnan(codes)], scores.take(np.flatnonzero(known)))
            < 0.5
        ):
            return replace(self, classes=self.classes[::-1])
        return self


def has_classes(truth: Column, output: Sequence[Any]) -> bool:
    """Guess the task: text or two values are classes, as are values that the model only repeats."""
    if kind_of(truth) == "labels" or len(output) > 1:
        return True
    values = np.unique(truth[~is_missing(truth)])
    return len(values) <= 2 or (
        len(values) <= MAX_CLASSES and bool(np.isin(output[0], values).all())
    )


def _column(values: Any) -> Column:
    return values if isinstance(values, Labels) else as_table({"y": values}, "target")["y"]


def _levels(values: Any) -> Labels:
    return as_category(_column(values)).compact()


def _key(level: str) -> str:
    """Return the form in which Yes, true, 1 and 1.0 are one class, as Cat and cat are."""
    word = fold(level)
    with suppress(ValueError):
        return f"{float(TRUTH.get(word, word)):.15g}"
    return word


def _order(key: str) -> tuple[float, str]:
    with suppress(ValueError):
        return float(key), ""
    return np.inf, naturally(key)


def _numbers(values: Any, what: str) -> Floats:
    column = _column(values)
    if kind_of(column) != "numbers" and not is_missing(column).all():
        raise InputError(
            f"{what} must hold numbers, but has {column[~is_missing(column)].tolist()[0]!r}."
        )
    return np.where(is_missing(column), np.nan, np.asarray(column, float))


def _complete(values: Floats, what: str) -> Floats:
    if n_missing := np.isnan(values).sum():
        raise InputError(f"{what} is missing in {n_missing:,} row(s). Leave those out first.")
    return values
