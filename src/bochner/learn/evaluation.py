"""Held-out scores of models on bags, beside plain baselines and as noise grows."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtr
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, TransformerMixin, clone, is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bochner._arrays import Floats, Indices, add_by
from bochner._errors import InputError, check_count
from bochner._progress import track
from bochner._random import Seed
from bochner.data.bags import Bags, bag_means
from bochner.data.synthetic import add_noise, within_variance
from bochner.inference.estimate import ClusterVariance, Estimate
from bochner.learn.inputs import MIN_BAGS, Inputs, UnfamiliarBagWarning
from bochner.learn.targets import class_targets
from bochner.results.bags import LEVEL, CrossValidation, Lead, power_of

TrainAndTest = tuple[Indices, Indices]
Scores = dict[str, tuple[float, Floats]]  # each metric, and each bag's term in it

_SHARES = ("accuracy", "auc")  # the other metrics are losses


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
    found: dict[str, list[list[Scores]]] = {name: [] for name in models}
    for train, test in track(splits, "Cross-validating", show=progress):
        seed = int(rng.integers(2**63))  # one draw, scaled, makes smooth curves
        tests = [add_noise(bags[test], r, variance=variance, rng=seed) for r in noises]
        for name, model in models.items():
            fitted = clone(model).fit(bags[train], labels[train])
            with warnings.catch_warnings():  # here their errors are measured
                warnings.simplefilter("ignore", UnfamiliarBagWarning)
                found[name].append([_score(fitted, each, labels, names) for each in tests])
    by_split: dict[str, dict[str, Floats]] = {name: {} for name in models}
    by_bag: dict[str, dict[str, Floats]] = {name: {} for name in models}
    for name, rows in found.items():
        for key in rows[0][0]:
            by_split[name][key] = np.array([[each[key][0] for each in row] for row in rows])
            by_bag[name][key] = np.hstack([[each[key][1] for each in row] for row in rows]).T
    tested = labels[np.concatenate([test for _, test in splits])]
    return CrossValidation(tuple(noises), by_split, by_bag, tested)


def _score(model: Any, bags: Bags, labels: NDArray[Any], names: Sequence[str]) -> Scores:
    """Score a model on labelled bags. `labels` are those of all bags."""
    truth = np.asarray(bags.labels)
    if is_classifier(model):
        probabilities, hits = model.predict_proba(bags), truth[:, None] == model.classes_
        right = 1.0 * (model.classes_[probabilities.argmax(axis=1)] == truth)
        losses = -np.log(np.maximum(probabilities[hits], 1e-15))
        shares = np.mean(labels[:, None] == model.classes_, axis=0)
        placed = _placements(hits, probabilities)
        return {
            "accuracy": (right.mean(), right),
            "auc": (placed.mean(), np.mean(placed / np.where(hits, shares, 1 - shares), axis=1)),
            "log_loss": (losses.mean(), losses),
        }
    errors = np.abs(model.predict(bags) - truth).reshape(len(truth), -1)
    suffixes = [""] if errors.shape[1] == 1 else [f" {n}" for n in names or range(errors.shape[1])]
    by_label = dict(zip(suffixes, errors.T, strict=True))
    return {
        **{f"rmse{s}": (np.sqrt(np.mean(e**2)), e**2) for s, e in by_label.items()},
        **{f"mae{s}": (e.mean(), e) for s, e in by_label.items()},
    }


def _placements(hits: NDArray[np.bool_], probabilities: Floats) -> Floats:
    """Return the share of each bag's pairs that are in order, for each class against the rest.

    These are the placement values of DeLong et al. (1988). Their mean is the AUC.
    """
    ranks = rankdata(probabilities, axis=0)
    others = np.where(hits, np.sum(~hits, axis=0), np.sum(hits, axis=0))
    on_own_side = rankdata(ranks + len(ranks) * hits, axis=0) - hits * others
    below = (ranks - on_own_side) / others
    return np.where(hits, below, 1 - below)


def with_intervals(scores: CrossValidation) -> CrossValidation:
    """Give each score of one round of folds an interval, and test the first model's leads."""
    (first, *others), metrics = scores.by_split, scores.metrics
    intervals = {
        model: {key: _interval(scores, model, key) for key in metrics} for model in scores.by_split
    }
    leads = {other: {key: _leads(scores, first, other, key) for key in metrics} for other in others}
    return replace(scores, intervals=intervals, leads=leads)


def _estimate(scores: CrossValidation, model: str, metric: str) -> Estimate:
    """Return a score at each level of noise, with an error that allows for shared training bags.

    Each bag also trains the models that score the others, so held-out losses are correlated. The
    variance grows by the factor of Nadeau and Bengio (2003), 1 + folds × test size / training size.
    """
    values, k = scores.by_bag[model][metric], len(scores.by_split[model][metric])
    n, score, power = len(values), scores.mean(model, metric), power_of(metric)
    strata = np.unique(scores.labels if metric == "auc" else np.zeros(n), return_inverse=True)[1]
    centred = values - (add_by(values, strata) / np.bincount(strata)[:, None])[strata]
    influence = centred / (n * power * score.clip(1e-100) ** (power - 1))
    factor = np.sqrt((1 + k / (k - 1)) * n / (n - 1))
    return Estimate(score, influence, ClusterVariance(None, factor, n - 1))


def _interval(scores: CrossValidation, model: str, metric: str) -> Floats:
    """Return shape (2, noises): on the log scale for a loss, and Wilson's for a share."""
    found = _estimate(scores, model, metric)
    if metric not in _SHARES:
        return np.exp((found + 1e-300).log().interval(LEVEL))
    # A perfect score shows no spread, so the effective number of bags is held to what there are.
    # For an AUC near 1, the variance of Newcombe (2006) counts 4 × one class × the rest / n.
    n, share = len(scores.labels), found.value
    rarest = np.unique(scores.labels, return_counts=True)[1].min() / n
    most = n * (4 * rarest * (1 - rarest) if metric == "auc" else 1) / found.clusters.factor**2
    variance = (share * (1 - share)).clip(1e-15)
    extra = ndtri((1 + LEVEL) / 2) ** 2 * np.maximum(found.standard_error**2 / variance, 1 / most)
    half = np.sqrt(extra * variance + extra**2 / 4)
    return ((share + extra / 2 + np.outer([-1, 1], half)) / (1 + extra)).round(12)


def _leads(scores: CrossValidation, model: str, other: str, metric: str) -> list[Lead]:
    """Compare two models bag by bag, at each level of noise."""
    gap = _estimate(scores, model, metric) - _estimate(scores, other, metric)
    n, lead, error = len(gap.influence), 0 - gap.value, gap.standard_error
    if metric in _SHARES:  # half a bag more each way (Agresti and Min, 2005), in case none differs
        lead, error = gap.value, np.hypot(error, gap.clusters.factor / n)
    ends = Estimate.with_error(lead, error, n - 1).interval(LEVEL)
    pvalue = 2 * stdtr(n - 1, -np.abs(lead) / (error + 1e-300))
    return [Lead(*each) for each in np.column_stack([lead, *ends, pvalue]).tolist()]
