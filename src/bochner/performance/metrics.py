"""A model's predictions, and the metrics that judge them. Weights add up to 1."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bochner._arrays import Floats, Rows


class Predictions(NamedTuple):
    """`predicted` numbers or codes of classes, and `scores`, with a column for each class.

    Two classes have one column, for the positive class 1. A regression's is what it predicted.
    """

    predicted: Floats
    scores: Floats

    def take(self, rows: Rows) -> "Predictions":
        return Predictions(self.predicted[rows], self.scores[rows])

    @property
    def scored_classes(self) -> range:
        return range(k) if (k := self.scores.shape[1]) > 1 else range(1, 2)


def _accuracy(truth: Floats, p: Predictions, weights: Floats) -> float:
    return float(weights @ (truth == p.predicted))


def _f1(truth: Floats, p: Predictions, weights: Floats) -> float:
    """Of several classes, the mean over those that occur or are predicted."""
    pairs = [(truth == k, p.predicted == k) for k in p.scored_classes]
    hits, sizes = np.array([(weights @ (a & b), weights @ a + weights @ b) for a, b in pairs]).T
    return float(np.mean(2 * hits[sizes > 0] / sizes[sizes > 0])) if sizes.any() else np.nan


def _auc(truth: Floats, p: Predictions, weights: Floats) -> float:
    """Of several classes, the mean of each against the rest. A tie counts for half."""
    areas = []
    for k, score in zip(p.scored_classes, p.scores.T, strict=True):
        rank = np.unique(score, return_inverse=True)[1]
        cases, controls = (np.bincount(rank, weights * side) for side in (truth == k, truth != k))
        if pairs := cases.sum() * controls.sum():
            areas.append(cases @ (np.cumsum(controls) - controls / 2) / pairs)
    return float(np.mean(areas)) if areas else np.nan


def _rmse(truth: Floats, p: Predictions, weights: Floats) -> float:
    return float(np.sqrt(weights @ (truth - p.predicted) ** 2))


def _mae(truth: Floats, p: Predictions, weights: Floats) -> float:
    return float(weights @ np.abs(truth - p.predicted))


class Metric(NamedTuple):
    """Those of classes are better when higher, and at most 1. The others are errors."""

    function: Callable[[Floats, Predictions, Floats], float]
    of_classes: bool

    def __call__(self, truth: Floats, p: Predictions, weights: Floats | None = None) -> float:
        weights = np.ones(len(truth)) if weights is None else weights
        return self.function(truth, p, weights / weights.sum())


METRICS = {
    "accuracy": Metric(_accuracy, True),
    "auc": Metric(_auc, True),
    "f1": Metric(_f1, True),
    "rmse": Metric(_rmse, False),
    "mae": Metric(_mae, False),
}
