"""Coverage of the intervals of `bochner evaluate`, and the level of its test of a lead.

The truth is the score, on many new bags, of the model that is fitted to all of the given ones.
"""

from collections import defaultdict

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from benchmarks.common import generators, header, main, row
from bochner import BagClassifier, BagRegressor, Bags
from bochner.data.bags import bag_means
from bochner.learn.evaluation import baselines, folds, score_models, with_intervals


class LeastSquares(RegressorMixin, BaseEstimator):
    """Ridge regression on some columns' means. With few bags it is unstable, as a hard case is."""

    def __init__(self, columns):
        self.columns = columns

    def _design(self, bags):
        return np.column_stack([np.ones(len(bags)), bag_means(bags)[:, self.columns]])

    def fit(self, bags, y):
        x = self._design(bags)
        self.slopes_ = np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T @ y)
        return self

    def predict(self, bags):
        return self._design(bags) @ self.slopes_


class Discriminant(ClassifierMixin, LeastSquares):
    def fit(self, bags, y):
        self.classes_ = np.unique(y)
        return super().fit(bags, 1.0 * (y[:, None] == self.classes_))

    def predict_proba(self, bags):
        return softmax(4 * self.predict(bags), axis=1)


def shifted(n, rng, signal, shares=None, tails=np.inf):
    """Draw bags whose label shows equally in the means of columns 0 and 5, of ten."""
    y = rng.normal(size=n) if shares is None else np.searchsorted(shares, (np.arange(n) + 0.5) / n)
    x = rng.normal(size=(n, 1, 10))
    x[:, 0, [0, 5]] += signal * y[:, None]
    return Bags(x, labels=y if np.isinf(tails) else y + rng.standard_t(tails, n))


def widened(n, rng, signal, shares=None):
    """Draw bags of 30 rows and two columns, whose label shows in the spread of the first."""
    y = rng.normal(size=n) if shares is None else np.searchsorted(shares, (np.arange(n) + 0.5) / n)
    x = rng.normal(size=(n, 30, 2))
    x[:, :, 0] *= np.exp(signal * y[:, None])
    return Bags(x, labels=y)


def measure(options, name, draw, n, world, models, repeats):
    """Print a row: coverage for the first model, and how often its lead is called beyond chance."""
    found, classify = defaultdict(list), "shares" in world
    for rng in generators(options, (name, n), repeats):
        both = draw(n, rng, **world), draw(1000, rng, **world)
        bags = Bags(
            np.concatenate([list(b) for b in both]), labels=np.hstack([b.labels for b in both])
        )
        given, new = np.split(np.arange(len(bags)), [n])
        splits = folds(bags[given], 5, classify=classify, seed=int(rng.integers(2**31)))
        scores = with_intervals(score_models(models, bags, splits))
        truth, (first, other) = score_models(models, bags, [(given, new)]), models
        for key in scores.metrics:
            true, lead = truth.mean(first, key)[0], scores.leads[other][key][0]
            low, high = scores.intervals[first][key][:, 0]
            folded = scores.by_split[first][key][:, 0]
            naive = abs(folded.mean() - true) <= 1.96 * folded.std(ddof=1) / len(folded) ** 0.5
            gap = (true - truth.mean(other, key)[0]) * (1 if key in ("accuracy", "auc") else -1)
            hits = low <= true <= high, naive, lead.low <= gap <= lead.high, lead.pvalue < 0.05
            found[key].append([true, high - low, *hits])
    means = np.mean([*found.values()], axis=1).T
    row(name, n, *(" / ".join(f"{value:.2f}" for value in each) for each in means))


COLUMNS = "bags", "true score", "width", "covered", "by ±1.96 se", "lead covered", "lead called"


def equals(options):
    """Two equally good linear models, 200 repeats. RMSE / MAE, or accuracy / AUC / log loss."""
    header("task", *COLUMNS)
    for name, world, sizes in [
        ("numbers", {"signal": 1}, (10, 20, 100)),
        ("numbers, Student's t(3) errors", {"signal": 1, "tails": 3}, (20, 100)),
        ("two classes, no signal", {"signal": 0, "shares": [0.5]}, (10, 20, 100)),
        ("two classes", {"signal": 1.5, "shares": [0.5]}, (20, 100)),
        ("two classes, far apart", {"signal": 5, "shares": [0.5]}, (20, 100)),
        ("one in ten", {"signal": 2, "shares": [0.9]}, (50,)),
        ("three classes", {"signal": 2, "shares": [1 / 3, 2 / 3]}, (30,)),
    ]:
        kind = Discriminant if "shares" in world else LeastSquares
        models = {"one": kind(slice(5)), "other": kind(slice(5, 10))}
        for n in sizes:
            measure(options, name, shifted, n, world, models, 200)


def ours(options):
    """Our models against the constant, 25 repeats. `noise=0` saves time."""
    header("task", *COLUMNS)
    for name, world in [
        ("numbers", {"signal": 0.3}),
        ("two classes, no signal", {"signal": 0, "shares": [0.5]}),
        ("two classes, far apart", {"signal": 0.8, "shares": [0.5]}),
    ]:
        classify = "shares" in world
        model = (BagClassifier if classify else BagRegressor)(
            noise=0, random_state=options.seed, n_jobs=1
        )
        models = {"ours": model, "constant": [*baselines(classify=classify).values()][-1]}
        measure(options, name, widened, 20, world, models, 25)


if __name__ == "__main__":
    main(equals, ours)
