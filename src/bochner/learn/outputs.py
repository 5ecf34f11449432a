"""From a model's outputs for each bag to what regressors and classifiers answer."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_softmax, ndtri, softmax
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin

from bochner._arrays import Floats, Indices
from bochner._errors import InputError, check_count, check_level, listing
from bochner._random import generator
from bochner.data.bags import Bags, as_bags, bag_of_row, effective_sizes, replaced, row_weights
from bochner.inference.estimate import Estimate
from bochner.learn.inputs import Inputs, labels_of
from bochner.learn.intervals import Intervals
from bochner.learn.mixture import Blend, Validation
from bochner.learn.subgroups import MemberOutputs, Subgroups
from bochner.learn.targets import Calibration, all_classes, class_targets, regression_targets


class _Importances:
    _encode_to_predict: Any
    _blend: Callable[[Bags], Blend]
    _outputs: Any
    _answers: Any
    _targets: Any
    inputs_: Inputs

    def importances(
        self, X: Any, y: ArrayLike | None = None, *, n_repeats: int = 5, random_state: Any = None
    ) -> dict[str, float]:
        """Return how far R² falls when each column comes from another bag, largest first.

        Give it bags that the model was not fitted on; `y` defaults to their labels. For a
        classifier, R² is that of the probabilities. Columns that can stand in for each other
        share their importance, and a value near 0 may be chance.
        """
        encoded = self._encode_to_predict(bags := as_bags(X))
        targets = self._targets(labels_of(bags, y))
        outputs = partial(self._answers, self._blend(encoded))  # a swapped column is not noise
        names, rng = tuple(self.inputs_.encoding.owners), generator(random_state)
        found = _swapped_losses(outputs, encoded, targets, names, n_repeats, rng)
        return found | {name: 0.0 for name in self.inputs_.layout.columns if name not in found}


class BagRegressorMixin(_Importances, MultiOutputMixin, RegressorMixin):
    """For an estimator whose `_outputs` of numeric bags, (bags, outputs), are its predictions."""

    _shaped: Any  # gives outputs the shape that the labels had
    intervals_: Intervals
    label_sd_: Floats = np.zeros(1)

    def predict(self, X: Any) -> Floats:
        """Return a prediction for each bag."""
        encoded = self._encode_to_predict(X)
        return self._shaped(self._answers(self._blend(encoded), encoded))

    def predict_interval(self, X: Any, *, level: float = 0.9) -> tuple[Floats, Floats]:
        """Return lower and upper ends that hold the label for a share `level` of bags.

        That share is an average over bags like the training ones, clean or noisy. Intervals are
        wider for a bag that is smaller, noisier, or unlike all of those.
        """
        blend = self._blend(encoded := self._encode_to_predict(X))
        half = sum(
            e.say * e.grown * e.model.intervals_.half_widths(encoded, level) for e in blend.experts
        )
        middle, doubt = self._middle_and_doubt(blend, encoded)
        half = np.hypot(half, ndtri((1 + level) / 2) * np.sqrt(doubt))
        return self._shaped(middle - half), self._shaped(middle + half)

    def predict_subgroups(self, X: Any, *, by: Any, level: float = 0.9) -> dict[str, NDArray[Any]]:
        """Estimate each subgroup's part of a label that is a mean (ecological regression).

        A bag's subgroups add up to its label, or to its prediction if `X` has no labels. They are
        shrunk towards it unless their share varies enough between the bags to be sure of them. So
        pass all your bags at once: of a single bag, every subgroup gets the bag's own value.

        Parameters
        ----------
        by
            One of the bags' columns, or a value for each row in the order of `X.values`. Rows
            whose value is missing are in no subgroup.
        level
            Of the intervals. They rest on an assumption that labels of bags cannot check.

        Returns
        -------
        The columns "bag", "group", "rows", "prediction", "lower" and "upper".

        References
        ----------
        Flaxman, Wang and Smola, "Who supported Obama in 2012?", KDD 2015.
        """
        check_level(level)
        encoded, groups = self._encode_to_predict(bags := as_bags(X)), Subgroups.of(bags, by)
        blend, parts = self._blend(encoded), self.inputs_.encode(groups.parts)
        whole, error = self._middle_and_doubt(blend, encoded)
        for model, _, say, grown in blend.experts:
            error = error + say * grown**2 * model.intervals_.variance(effective_sizes(bags))
        if bags.labels is not None:
            whole, error = self._targets(bags.labels), 0 * error
        middle, variance = whole[groups.parent], error[groups.parent]
        for model, share, say, grown in blend[groups.parent].experts:
            members, linear = model._member_outputs(parts), model._linearised(encoded, groups)
            contrasts, own = groups.contrasts(members, linear, model.intervals_)
            middle, variance = middle + share * contrasts, variance + say * grown**2 * own
        lower, upper = Estimate.with_error(middle, np.sqrt(variance)).interval(level)
        found = {"prediction": middle, "lower": lower, "upper": upper}
        return groups.table(**{name: self._shaped(each) for name, each in found.items()})

    def _member_outputs(self, encoded: Bags) -> MemberOutputs:
        return [(np.ones(1), self._outputs(encoded))]

    def _linearised(self, encoded: Bags, groups: Subgroups) -> Floats:
        """Return each subgroup's output: to first order about its bag, if the model can say."""
        return self._outputs(self.inputs_.encode(groups.parts))

    def _answers(self, blend: Blend, encoded: Bags) -> Floats:
        return blend.mean(lambda model, _: model._outputs(encoded))

    def _middle_and_doubt(self, blend: Blend, encoded: Bags) -> tuple[Floats, Floats]:
        """Return predictions, and the variance that novelty and the experts' disagreement add."""
        each = {e.model: e.model._outputs(encoded) for e in blend.experts}
        middle = blend.mean(lambda model, _: each[model])
        apart = sum(e.say * (each[e.model] - middle) ** 2 for e in blend.experts)
        return middle, apart + (blend.novelty * self.label_sd_) ** 2

    def _describe_labels(self, labels: NDArray[Any], weights: Floats) -> None:
        targets = regression_targets(labels)
        squares = (targets - np.average(targets, axis=0, weights=weights)) ** 2
        self.label_sd_ = np.sqrt(np.average(squares, axis=0, weights=weights))

    def _errors(self, outputs: Floats, labels: NDArray[Any]) -> Floats:
        return (outputs - self._targets(labels))[..., None]

    def _losses(self, validation: Validation, labels: NDArray[Any], grown: Floats) -> Floats:
        """Return held-out errors over their expected size, which is `grown` by noise."""
        sd = np.sqrt(self.intervals_.variance(effective_sizes(validation.copies[0])))
        return np.abs(validation.outputs - self._targets(labels)) / (sd * grown)

    def _targets(self, labels: NDArray[Any]) -> Floats:
        targets, wanted = regression_targets(labels), len(self.intervals_.floor)
        if targets.shape[1] != wanted:
            raise InputError(f"Each bag has {targets.shape[1]} label(s), and the model {wanted}.")
        return targets


class BagClassifierMixin(_Importances, ClassifierMixin):
    """For an estimator whose `_outputs` are a score for each class or, with two, for the second."""

    classes_: NDArray[Any]
    calibration_: Calibration
    base_logits_: Floats = np.zeros(1)  # of the classes' shares in training

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the most probable class of each bag."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> Floats:
        """Return shape (bags, classes), in the order of `classes_`.

        They move towards the classes' shares in training for a noisy bag, or one unlike all those.
        """
        encoded = self._encode_to_classify(X)
        return self._answers(self._blend(encoded), encoded)

    def decision_function(self, X: Any) -> Floats:
        """Return logits: shape (bags, classes), or with two classes the log odds of the second."""
        blend = self._blend(encoded := self._encode_to_classify(X))
        return self._shaped(self._logits(blend, lambda model: model._outputs(encoded)))

    def predict_subgroups(self, X: Any, *, by: Any) -> dict[str, NDArray[Any]]:
        """Classify each subgroup as if it were a bag, which extrapolates.

        `by` is as in `BagRegressor.predict_subgroups`. The result has no intervals.
        """
        groups = Subgroups.of(bags := as_bags(X), by)
        parts, blend = self._encode_to_classify(groups.parts), self._blend(self._encode(bags))
        best = self._answers(blend[groups.parent], parts).argmax(axis=1)
        return groups.table(prediction=self.classes_[best])

    def _encode_to_classify(self, X: Any) -> Bags:
        encoded = self._encode_to_predict(X)
        self.inputs_.warn_if_small(encoded)
        return encoded

    def _answers(self, blend: Blend, encoded: Bags) -> Floats:
        logits = self._logits(blend, lambda model: model._outputs(encoded))
        return softmax(all_classes(logits), axis=1)

    def _logits(self, blend: Blend, scores: Callable[[Any], Floats]) -> Floats:
        """Mix the experts' logits. That is linear in their `scores`, so contributions add up."""
        base = self.base_logits_
        gain = blend.mean(lambda m, grown: (m.calibration_.logits(scores(m)) - base) / grown)
        return base + gain * np.exp(-(blend.novelty**2) / 2)

    def _shaped(self, logits: Floats) -> Floats:
        return logits[:, 0] if len(self.classes_) == 2 else logits

    def _describe_labels(self, labels: NDArray[Any], weights: Floats) -> None:
        self.classes_, codes = class_targets(labels)
        logs = np.log(np.bincount(codes, weights) / weights.sum())
        self.base_logits_ = np.diff(logs) if len(logs) == 2 else logs

    def _errors(self, outputs: Floats, labels: NDArray[Any]) -> Floats:
        return (self.calibration_.probabilities(outputs) - self._targets(labels))[:, None]

    def _losses(self, validation: Validation, labels: NDArray[Any], grown: Floats) -> Floats:
        """Return held-out log losses, with logits that are damped as errors have `grown`."""
        gain = self.calibration_.logits(validation.outputs) - self.base_logits_
        logs = log_softmax(all_classes(self.base_logits_ + gain / grown), axis=2)
        return -np.sum(self._targets(labels) * logs, axis=2, keepdims=True)

    def _targets(self, labels: NDArray[Any]) -> Floats:
        if unknown := sorted(set(labels.ravel().tolist()) - set(self.classes_.tolist())):
            raise InputError(f"The model was not fitted on class {listing(unknown)}.")
        return 1.0 * (labels.reshape(-1, 1) == self.classes_)


def _swapped_losses(
    outputs: Callable[[Bags], Floats],
    bags: Bags,
    targets: Floats,
    names: tuple[str, ...],
    n_repeats: int,
    rng: np.random.Generator,
) -> dict[str, float]:
    """Return the share of the targets' variance that is lost without each column, largest first.

    The `bags` are numeric, and `names` says which column each of theirs came from.
    """
    check_count("n_repeats", n_repeats)
    if not (variance := targets.var(axis=0)).any():
        raise InputError("Importances need at least two bags with different labels.")

    def loss(values: Floats) -> float:
        errors = np.mean((outputs(replaced(bags, values=values)) - targets) ** 2, axis=0)
        return float(np.mean(errors[variance > 0] / variance[variance > 0]))

    found, values = dict.fromkeys(names, -loss(bags.values)), bags.values.copy()
    for rows in (_donated(bags, rng) for _ in range(n_repeats)):
        for name in found:
            own = np.flatnonzero(np.array(names) == name)
            values[:, own] = bags.values[np.ix_(rows, own)]
            found[name] += loss(values) / n_repeats
            values[:, own] = bags.values[:, own]
    return dict(sorted(found.items(), key=lambda item: -item[1]))


def _donated(bags: Bags, rng: np.random.Generator) -> Indices:
    """Return, for each row, one that is drawn by weight from the next bag in a random cycle."""
    order, ladder = rng.permutation(len(bags)), np.append(0, np.cumsum(row_weights(bags)))
    donor = np.roll(order, 1)[order.argsort()][bag_of_row(bags)]
    first, stop = bags.offsets[donor], bags.offsets[donor + 1]
    return (ladder.searchsorted(rng.uniform(ladder[first], ladder[stop])) - 1).clip(first, stop - 1)
