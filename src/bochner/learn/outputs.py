"""From a model's outputs for each bag to what regressors and classifiers answer."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin

from bochner.learn.inputs import Inputs
from bochner.learn.intervals import Intervals
from bochner.learn.targets import Calibration

Floats = NDArray[np.float64]


class Regression(MultiOutputMixin, RegressorMixin):
    """For an estimator whose `_outputs` of numeric bags, (bags, outputs), are its predictions."""

    _encode_to_predict: Any
    _outputs: Any
    _shaped: Any  # gives outputs the shape that the labels had
    intervals_: Intervals

    def predict(self, X: Any) -> Floats:
        """Return a prediction for each bag."""
        return self._shaped(self._outputs(self._encode_to_predict(X)))

    def predict_interval(self, X: Any, *, level: float = 0.9) -> tuple[Floats, Floats]:
        """Return lower and upper ends that hold the label for a share `level` of bags.

        That share is an average over bags like the training ones. Smaller bags get wider intervals.
        """
        encoded = self._encode_to_predict(X)
        middle, half = self._outputs(encoded), self.intervals_.half_widths(encoded, level)
        return self._shaped(middle - half), self._shaped(middle + half)


class Classification(ClassifierMixin):
    """For an estimator whose `_outputs` are a score for each class or, with two, for the second."""

    _encode_to_predict: Any
    _outputs: Any
    inputs_: Inputs
    classes_: NDArray[Any]
    calibration_: Calibration

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the most probable class of each bag."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> Floats:
        """Return shape (bags, classes), in the order of `classes_`."""
        scores = self._scores(X)  # first, since it says if the model is not fitted
        return self.calibration_.probabilities(scores)

    def decision_function(self, X: Any) -> Floats:
        """Return logits: shape (bags, classes), or with two classes the log odds of the second."""
        return self._logits(self._scores(X))

    def _scores(self, X: Any) -> Floats:
        encoded = self._encode_to_predict(X)
        self.inputs_.warn_if_small(encoded)
        return self._outputs(encoded)

    def _logits(self, scores: Floats) -> Floats:
        logits = self.calibration_.logits(scores)
        return logits[:, 0] if len(self.classes_) == 2 else logits
