"""Labels as the numbers that a model is fitted to, and a classifier's scores as probabilities."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from bochner._arrays import Floats, Indices
from bochner._errors import InputError, listing
from bochner.data.columns import Labels
from bochner.data.grouping import check_labels
from bochner.data.table import as_table

MAX_OUTPUTS = 200


def regression_targets(labels: NDArray[Any]) -> Floats:
    """Return shape (bags, outputs)."""
    columns = list(as_table(labels, "y").columns.values())
    if any(isinstance(column, Labels) or column.dtype.kind == "M" for column in columns):
        raise InputError(
            f"Regression needs labels that are numbers; got {listing(labels[:3].tolist())}. "
            "For classes, use a classifier."
        )
    if len(columns) > MAX_OUTPUTS:
        raise InputError(f"There are {len(columns):,} labels a bag; the limit is {MAX_OUTPUTS}.")
    targets = np.array(columns, np.float64).T
    check_labels(targets, np.arange(len(targets)))  # text such as "NA" has become NaN by now
    return targets


def class_targets(labels: NDArray[Any]) -> tuple[NDArray[Any], Indices]:
    """Return the sorted classes, and each bag's position among them."""
    if labels.size != len(labels):
        raise InputError(
            f"A classifier takes one label a bag; got shape {labels.shape}. "
            "For several, wrap it in scikit-learn's MultiOutputClassifier."
        )
    classes, codes = np.unique(labels.ravel(), return_inverse=True)
    if len(classes) < 2:
        raise InputError(f"Every bag has the label {classes.item()!r}; two classes are needed.")
    if classes.dtype.kind == "f" and (classes % 1).any():
        raise InputError(
            f"Labels such as {classes[classes % 1 != 0][0]} are measurements, not classes. "
            "Use a regressor."
        )
    if len(classes) > MAX_OUTPUTS:
        raise InputError(f"There are {len(classes):,} classes; the limit is {MAX_OUTPUTS}.")
    return classes, codes


def smoothed_labels(codes: Indices) -> Floats:
    """Return each bag's class as probabilities: shape (bags, classes).

    As in Platt's method, a label counts for a little less than certainty, so that a few bags that
    happen to be separable do not give probabilities of 0 and 1.
    """
    counts = np.bincount(codes)
    smoothing, k = 1 / (counts[codes, None] + 2), len(counts)
    return np.where(codes[:, None] == np.arange(k), 1 - smoothing, smoothing / (k - 1))


@dataclass(frozen=True, eq=False)
class Calibration:
    """Logits as slope · score + bias, with one slope for all classes. With two, one score."""

    slope: float
    biases: Floats

    @classmethod
    def fit(cls, scores: Floats, codes: Indices, weights: Floats) -> "Calibration":
        """Fit to held-out scores of shape (copies, bags, outputs) by maximum likelihood."""
        k = scores.shape[2]
        truth = smoothed_labels(codes)
        shares = weights[:, None] / weights.sum()

        def loss(parameters: Floats) -> tuple[float, Floats]:
            logs = log_softmax(all_classes(parameters[0] * scores + parameters[1:]), axis=-1)
            pull = (shares * (np.exp(logs) - truth))[..., -k:]
            gradient = np.append(np.sum(pull * scores), pull.sum(axis=(0, 1)))
            return -np.sum(shares * truth * logs), gradient

        bounds = [(1e-3, None)] + [(None, None)] * k  # a slope above 0 keeps the scores' order
        best = minimize(loss, np.append(1.0, np.zeros(k)), jac=True, bounds=bounds).x
        return cls(float(best[0]), best[1:])

    def logits(self, scores: Floats) -> Floats:
        return self.slope * scores + self.biases

    def probabilities(self, scores: Floats) -> Floats:
        return softmax(all_classes(self.logits(scores)), axis=1)


def all_classes(logits: Floats) -> Floats:
    if logits.shape[-1] > 1:
        return logits
    return np.concatenate([np.zeros_like(logits), logits], axis=-1)
