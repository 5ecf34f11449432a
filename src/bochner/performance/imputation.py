"""Labels for the new rows, by the approximate Bayesian bootstrap (Rubin and Schenker 1986).

Each new row takes the outcome of a donor: a row of the reference with about the same score. On
average that calibrates the scores. Over draws, the metric varies as much as the reference's size
and the luck of the new rows' own outcomes leave open.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import kolmogorov

from bochner._arrays import Floats
from bochner.performance.metrics import Metric, Predictions


class Donors(NamedTuple):
    """Labelled rows, with weights that add up to 1."""

    truth: Floats
    predictions: Predictions
    weights: Floats


def imputed_metrics(
    metric: Metric, donors: Donors, new: Predictions, multipliers: Floats, rng: np.random.Generator
) -> Floats:
    """Return the metric for each row of `multipliers`, which are standard exponential draws."""
    old_keys, new_keys = _keys(metric, donors.predictions, new)
    order = np.argsort(old_keys, kind="stable")
    keys, weights = old_keys[order], donors.weights[order]
    # About √n classes of √n donors: their bias and the variance of each vanish alike.
    shares = np.linspace(0, 1, 1 + int((weights @ weights) ** -0.5 / 1.5), endpoint=False)
    edges = keys[np.searchsorted(np.cumsum(weights), shares)]
    if metric.of_classes:
        edges = np.union1d(edges, np.floor(keys))
    starts = np.unique(np.r_[np.searchsorted(keys, edges), len(keys)])
    own = (np.searchsorted(keys[starts[:-1]], new_keys, "right") - 1).clip(0)
    if metric.of_classes:  # a row below its predicted class's first donor stays in that class
        first = np.searchsorted(keys[starts[:-1]], np.floor(new_keys))
        own = np.maximum(own, first).clip(max=len(starts) - 2)
    # A regression lends its residual, so that a new row keeps its own prediction.
    lent = (donors.truth - donors.predictions.predicted * (not metric.of_classes))[order]
    kept, found = new.predicted * (not metric.of_classes), []
    for each in multipliers:
        cumulative = np.r_[0, np.cumsum(weights * each[order])]
        low, high = cumulative[starts[own]], cumulative[starts[own + 1]]
        picks = np.searchsorted(cumulative, low + rng.random(len(own)) * (high - low), "right") - 1
        found.append(metric(kept + lent[picks.clip(starts[own], starts[own + 1] - 1)], new))
    return np.array(found)


def score_distance(metric: Metric, donors: Donors, new: Predictions) -> tuple[float, float]:
    """Return Kolmogorov and Smirnov's distance between the two sets of scores, and its p-value."""
    keys = _keys(metric, donors.predictions, new)
    signed = np.r_[donors.weights, np.full(n_new := len(keys[1]), -1 / n_new)]
    rank = np.unique(np.concatenate(keys), return_inverse=True)[1]
    distance = float(np.abs(np.cumsum(np.bincount(rank, signed))).max())
    return distance, float(kolmogorov(distance / np.sqrt(signed @ signed)))


def _keys(metric: Metric, *both: Predictions) -> list[Floats]:
    """Order rows by their score. For classes, the whole part of a key is the predicted class."""
    top = np.concatenate([each.scores.max(axis=1) for each in both])
    rank = np.unique(top, return_inverse=True)[1] / len(top)
    keys = rank + metric.of_classes * np.concatenate([each.predicted for each in both])
    return np.split(keys, [len(both[0].predicted)])
