"""Held-out scores of models on bags, beside plain baselines and as noise grows."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn import metrics
from sklearn.base import BaseEstimator, TransformerMixin, clone, is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bochner._arrays import Floats, Indices
from bochner._errors import InputError, check_count
from bochner._progress import track
from bochner._random import Seed
from bochner.data.bags import Bags, bag_means
from bochner.data.synthetic import add_noise, within_variance
from bochner.learn.inputs import MIN_BAGS, Inputs, UnfamiliarBagWarning
from bochner.learn.targets import class_targets
from bochner.results.bags import CrossValidation

TrainAndTest = tuple[Indices, Indices]


class BagMeans(TransformerMixin, BaseEstimator):
    """Each bag's mean of each numeric column, and its share of each level of the others."""

    def fit(self, bags: Bags, y: Any = None) -> Self:
        self.inputs_ = Inputs.fit(bags)
        return self

    def transform(self, bags: Bags) -> Floats:
        return bag_means(self.inputs_.encode(bags))


def baselines(*, classify: bool) -> dict[str, Any]:
    """Return the models that one on whole bags has to beat."""

    def on_means(*steps: Any, strength: float) -> Any:
        ridge = RidgeCV(np.logspace(-5, 4, 19), alpha_per_target=True)
        head = LogisticRegression(C=strength, max_iter=1000) if classify else ridge
        return make_pipeline(BagMeans(), StandardScaler(), *steps, head)

    fourier = RBFSampler(gamma="scale", n_components=300, random_state=0)
    constant = "commonest class" if classify else "mean label"
    return {
        "bag means, linear": on_means(strength=1),
        "bag means, kernel": on_means(fourier, strength=10),
        constant: DummyClassifier() if classify else DummyRegressor(),
    }


def folds(bags: Bags, n_folds: int, *, classify: bool, seed: int) -> list[TrainAndTest]:
    """Assign the bags to folds at random, keeping the classes' shares."""
    check_count("folds", n_folds, least=2)
    labels = np.asarray(bags.labels)
    if len(labels) < n_folds or len(labels) * (n_folds - 1) // n_folds < MIN_BAGS:
        raise InputError(f"{len(labels)} bags are too few for {n_folds} folds.")
    if classify:
        classes, codes = class_targets(labels)
        counts = np.bincount(codes)
        if counts.min() < n_folds:
            raise InputError(
                f"Class {classes[counts.argmin()].item()!r} has {counts.min()} bag(s), too few "
                f"for {n_folds} folds. Use fewer folds, or merge it with another."
            )
    kind = StratifiedKFold if classify else KFold
    return list(kind(n_folds, shuffle=True, random_state=seed % 2**32).split(labels, labels))


def score_models(
    models: Mapping[str, Any],
    bags: Bags,
    splits: Sequence[TrainAndTest],
    *,
    noises: Sequence[float] = (0.0,),
    rng: Seed = None,
    progress: bool = False,
) -> CrossValidation:
    """Fit each model to each split's training bags, and score it on the others, with added noise.

    All models see the same noise.
    """
    assert bags.labels is not None
    rng, names = np.random.default_rng(rng), bags.layout.label
    labels, variance = bags.labels, within_variance(bags)
    found: dict[str, list[list[dict[str, float]]]] = {name: [] for name in models}
    for train, test in track(splits, "Cross-validating", show=progress):
        seed = int(rng.integers(2**63))  # one draw, scaled, makes smooth curves
        tests = [add_noise(bags[test], r, variance=variance, rng=seed) for r in noises]
        for name, model in models.items():
            fitted = clone(model).fit(bags[train], labels[train])
            with warnings.catch_warnings():  # here their errors are measured
                warnings.simplefilter("ignore", UnfamiliarBagWarning)
                found[name].append([_score(fitted, each, labels[test], names) for each in tests])
    by_split = {
        name: {key: np.array([[s[key] for s in row] for row in rows]) for key in rows[0][0]}
        for name, rows in found.items()
    }
    return CrossValidation(tuple(noises), by_split)


def _score(model: Any, bags: Bags, truth: NDArray[Any], names: Sequence[str]) -> dict[str, float]:
    if is_classifier(model):
        probabilities, hits = model.predict_proba(bags), truth[:, None] == model.classes_
        return {
            "accuracy": np.mean(model.classes_[probabilities.argmax(axis=1)] == truth),
            "auc": metrics.roc_auc_score(hits, probabilities),
            "log_loss": -np.mean(np.log(np.maximum(probabilities[hits], 1e-15))),
        }
    errors = (model.predict(bags) - truth).reshape(len(truth), -1)
    suffixes = [""] if errors.shape[1] == 1 else [f" {n}" for n in names or range(errors.shape[1])]
    return {
        **{f"rmse{s}": np.sqrt(np.mean(e**2)) for s, e in zip(suffixes, errors.T, strict=True)},
        **{f"mae{s}": np.mean(np.abs(e)) for s, e in zip(suffixes, errors.T, strict=True)},
    }
