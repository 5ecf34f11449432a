"""Learning from bags: accuracy, noise, intervals, few_bags and speed.

`BOCHNER_MISR1=path/to/MISR1.mat` adds the aerosol set to the section `aerosol`, and
`BOCHNER_PLOTS=folder` keeps the pictures.
"""

import os
import time
import warnings
from itertools import product
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from benchmarks import bag_tasks as tasks
from benchmarks.common import best_times, generators, header, main, row, run_python
from bochner import BagClassifier, BagNetRegressor, BagRegressor, PhaseFeatures, association_test
from bochner.data.bags import Bags, bag_of_row, replaced
from bochner.data.synthetic import gamma_bags, within_variance
from bochner.learn.evaluation import BagMeans, baselines, folds, score_models
from bochner.learn.inputs import UnfamiliarBagWarning, noisy_copies
from bochner.report.bags import noise_curves
from bochner.results.bags import CrossValidation

LAWS = {
    "Gaussian": lambda rng, shape: rng.standard_normal(shape),
    "Laplace": lambda rng, shape: rng.laplace(0, 0.5**0.5, shape),
    "Student": lambda rng, shape: rng.standard_t(3, shape) / 3**0.5,
}


class NoisyBoosting(RegressorMixin, BaseEstimator):
    """Boosting on moments and quantiles, trained on the bags and three noisy copies."""

    def __init__(self, noise):
        self.noise = noise

    def fit(self, bags, y):
        copies = noisy_copies(bags, self.noise, 3, np.random.default_rng(0))
        rows = np.vstack([tasks.summaries(copy) for copy in copies])
        self.booster_ = tasks.boosting(len(bags))[-1].fit(rows, np.tile(y, len(copies)))
        return self

    def predict(self, bags):
        return self.booster_.predict(tasks.summaries(bags))


def plain_models(bags, classify=False):
    return {"boosting": tasks.boosting(len(bags), classify), **baselines(classify=classify)}


def curve_models(options, bags, noise, seed):
    """Return the models of both noise curves. Only two are told how large the noise may be."""
    plain = plain_models(bags)
    del plain["bag means, linear"]
    network = {"random_state": seed, **({"max_steps": 100} if options.quick else {})}
    return {
        "default": BagRegressor(random_state=seed),
        "noise=0": BagRegressor(noise=0, random_state=seed),
        "phases, noise=0": BagRegressor(features="phase", noise=0, random_state=seed),
        f"noise={noise:g}": BagRegressor(noise=noise, random_state=seed),
        "phase network": BagNetRegressor(**network),
        "Fourier network": BagNetRegressor(features="fourier", **network),
        f"boosting, noise={noise:g}": NoisyBoosting(noise),
        **plain,
    }


def repeated_folds(options, bags, name, repeats, classify=False, n_folds=5):
    seeds = [int(rng.integers(2**31)) for rng in generators(options, name, repeats)]
    seeds = seeds[:1] if options.quick else seeds
    return [split for seed in seeds for split in folds(bags, n_folds, classify=classify, seed=seed)]


def accuracy(options):
    """Five folds with default settings, averaged over several deals of the folds."""
    header(
        "data",
        "deals",
        "metric",
        "Bochner",
        "boosting",
        "means, linear",
        "means, kernel",
        "constant",
    )
    for task, metrics, repeats in [
        (tasks.stars, ["rmse"], 3),
        (tasks.soybean, ["rmse"], 5),
        (tasks.schools, ["rmse"], 5),
        (tasks.leukaemia, ["accuracy", "auc"], 5),
    ]:
        bags, classify = task(), "auc" in metrics
        ours = (BagClassifier if classify else BagRegressor)(random_state=options.seed)
        splits = repeated_folds(options, bags, task.__name__, repeats, classify)
        scores = score_models({"ours": ours, **plain_models(bags, classify)}, bags, splits)
        for metric in metrics:
            means = [scores.mean(model, metric)[0] for model in scores.by_split]
            row(task.__name__, len(splits) // 5, metric, *means)


def with_law(bags, law, ratio, variance, rng):
    """As `add_noise`, but from any law of variance 1."""
    scales = np.sqrt(rng.uniform(0, ratio, (len(bags), len(variance))) * variance)
    draws = LAWS[law](rng, bags.values.shape)
    return replaced(bags, values=bags.values + scales[bag_of_row(bags)] * draws)


def spread_bags(n_bags, rng):
    """The label is the standard deviation of the first of two Gaussian columns."""
    labels = rng.uniform(1, 3, n_bags)
    return Bags([rng.normal(0, [sd, 1], (200, 2)) for sd in labels], labels=labels)


def robustness(options):
    """The default on noisy bags, against models that were prepared for noise. Four splits."""
    sets = {
        "Gamma": lambda rng: gamma_bags(667, rng=rng),
        "stars": lambda _: tasks.stars(),
        "soybean": lambda _: tasks.soybean(),
        "spread": lambda rng: spread_bags(400, rng),
    }
    models = [{}, {"noise": 0}, {"noise": 3}, {"features": "phase", "noise": 0}]
    cases = [("Gaussian", 0), *product(LAWS, (0.5, 1, 3)), ("Gaussian", 10)]
    warnings.simplefilter("ignore", UnfamiliarBagWarning)
    BagRegressor().fit(gamma_bags(10, 10, rng=0))  # loads the code
    for name, make in sets.items():
        squares, covered, levels, seconds = [], [], [], []
        for rng in generators(options, ("robustness", name), 4):
            bags = make(rng)
            train, test = (
                bags[i] for i in np.split(rng.permutation(len(bags)), [len(bags) * 3 // 4])
            )
            fitted, seed, variance = [], int(rng.integers(2**31)), within_variance(train)
            for each in models:
                start = time.process_time()
                fitted.append(BagRegressor(**each, random_state=seed, n_jobs=1).fit(train))
                seconds.append(time.process_time() - start)
            for noisy in (with_law(test, *case, variance, rng) for case in cases):
                low, high = fitted[0].predict_interval(noisy)
                guesses = [(low + high) / 2, *(model.predict(noisy) for model in fitted[1:])]
                squares.append(np.mean((np.array(guesses) - test.labels) ** 2, axis=1))
                covered.append(np.mean((low <= test.labels) & (test.labels <= high)))
                levels.append(fitted[0].noise_level(noisy).mean())
        default, plain = np.reshape(seconds, (-1, len(models))).mean(axis=0)[:2]
        print(f"\n{name}: {default:.2f} processor seconds to fit, {plain:.2f} with `noise=0`.\n")
        header("noise", "r", "default", "noise=0", "noise=3", "phases", "covered", "noise level")
        found = (
            np.c_[squares, covered, levels].reshape(-1, len(cases), len(models) + 2).mean(axis=0)
        )
        for case, figures in zip(cases, found, strict=True):
            row(*case, *np.sqrt(figures[:-2]), *figures[-2:])


def gamma(options):
    """The Gamma task: MSE on 500 new bags after training on 500, with 5th to 95th percentiles."""
    n, noises, runs = 150 if options.quick else 500, (0, 0.5, 1, 2, 3, 3.5), []
    squares = make_pipeline(BagMeans(), PolynomialFeatures(), RidgeCV(np.logspace(-5, 4, 19)))
    for rng in generators(options, "gamma", 2):
        bags, seed = gamma_bags(2 * n, rng=rng), int(rng.integers(2**31))
        models = {"bag means, quadratic": squares, **curve_models(options, bags, 3, seed)}
        split = np.arange(n), np.arange(n, 2 * n)
        runs.append(score_models(models, bags, [split], noises=noises, rng=rng))
    mse = {m: {"MSE": np.vstack([run.by_split[m]["rmse"] for run in runs]) ** 2} for m in models}
    print_curve(CrossValidation(noises, mse), "MSE")
    del mse["bag means, quadratic"]  # its curve would hide that of the phases
    keep_plot("gamma", {"Gamma task": (CrossValidation(noises, mse), "MSE")})


def aerosol(options):
    """The aerosol protocol: RMSE on a fifth of the bags, which alone get noise; 5th to 95th."""
    sets = {"soybean": tasks.soybean, "stars": tasks.stars}
    if path := os.environ.get("BOCHNER_MISR1"):
        sets = {"MISR1": lambda: tasks.misr1(path), **sets}
    panels = {}
    for name, task in sets.items():
        bags = task()
        splitter = ShuffleSplit(1 if options.quick else 2, test_size=0.2, random_state=options.seed)
        models, splits = curve_models(options, bags, 3, options.seed), list(splitter.split(bags))
        scores = score_models(models, bags, splits, noises=(0, 0.5, 1, 2, 3), rng=options.seed)
        print(f"\n{name}\n")
        print_curve(scores, "rmse")
        panels[name] = scores, "rmse"
    keep_plot("aerosol", panels)


def print_curve(scores, metric):
    header("model", *(f"r = {r:g}" for r in scores.noises))
    for model, by_metric in scores.by_split.items():
        bands = zip(
            scores.mean(model, metric),
            *np.percentile(by_metric[metric], [5, 95], axis=0),
            strict=True,
        )
        row(model, *(f"{mean:.3g} ({low:.3g}–{high:.3g})" for mean, low, high in bands))


def keep_plot(name, panels):
    if folder := os.environ.get("BOCHNER_PLOTS"):
        noise_curves(panels).savefig(Path(folder) / f"bags-{name}.png", dpi=80)


def intervals(options):
    """Coverage and width of 90% intervals on held-out star clusters, by the size of the bag."""
    bags, found = tasks.stars(), []
    for train, test in repeated_folds(options, bags, "stars", 3):
        held = bags[test]
        low, high = BagRegressor(random_state=options.seed).fit(bags[train]).predict_interval(held)
        found.append([held.sizes, (low <= held.labels) & (held.labels <= high), high - low])
    sizes, covered, widths = np.hstack(found)
    header("rows in the bag", "coverage", "mean width")
    for low, high in [(28, 1217), (28, 99), (100, 249), (250, 1217)]:
        among = (low <= sizes) & (sizes <= high)
        row(f"{low} to {high}", covered[among].mean(), widths[among].mean())


def few_bags(options):
    """Mean coverage of 90% intervals on 200 new bags, by the number of training bags."""
    header("data", "20 bags", "50 bags")
    for task in (tasks.soybean, tasks.stars):
        bags, coverage = task(), {20: [], 50: []}
        for n, found in coverage.items():
            for rng in generators(options, (task.__name__, n), 30):
                train, test = np.split(rng.permutation(len(bags))[: n + 200], [n])
                model = BagRegressor(random_state=rng).fit(bags[train])
                low, high = model.predict_interval(bags[test])
                found.append(np.mean((low <= bags.labels[test]) & (bags.labels[test] <= high)))
        row(task.__name__, *map(np.mean, coverage.values()))


def association(options):
    """How often `association_test` rejects: 400 repeats with shuffled labels, and 50 with true."""
    header("data", "bags", "shuffled labels", "true labels")
    for task, n in [(tasks.schools, 20), (tasks.soybean, 30), (tasks.musk, 40)]:
        bags, found = task(), [[], []]
        for i, rng in enumerate(generators(options, ("association", task.__name__), 400)):
            some = bags[rng.permutation(len(bags))[:n]]
            for own, y in zip(
                found[: 1 + (i < 50)], [rng.permutation(some.labels), None], strict=False
            ):
                own.append(association_test(some, y, n_resamples=199, n_jobs=1, rng=rng).pvalue)
        row(task.__name__, n, *(np.mean(np.array(each) <= 0.05) for each in found))


class NarrowPhases(PhaseFeatures):
    """Phases at a quarter of the default bandwidth."""

    def fit(self, X, y=None):
        return self._fit(X, width=0.5, phase=True, shrink=self.shrink)


def phases(options):
    """RMSE of ridge regression on plain and on shrunk phases, on clean bags and at noise 1."""
    header("data", "bandwidth", "plain, clean", "shrunk, clean", "plain, noisy", "shrunk, noisy")
    sets = {f"Gamma, {n} rows": gamma_bags(400, n, rng=options.seed) for n in (30, 300)}
    for name, bags in {**sets, "soybean": tasks.soybean(), "stars": tasks.stars()}.items():
        for width, kind in {"default": PhaseFeatures, "a quarter": NarrowPhases}.items():
            errors = []
            for rng in generators(options, name, 15):  # new frequencies for each split
                seed, ridge = int(rng.integers(2**31)), RidgeCV(np.logspace(-7, 2, 19))
                models = {
                    s: make_pipeline(kind(shrink=s, random_state=seed), ridge) for s in (0, 1)
                }
                split = folds(bags, 5, classify=False, seed=seed)[:1]
                scores = score_models(models, bags, split, noises=(0, 1), rng=rng)
                errors.append([scores.mean(shrink, "rmse") for shrink in models])
            row(name, width, *np.sqrt(np.mean(np.square(errors), axis=0)).T.ravel())


def speed(options):
    """Seconds to fit the star clusters."""
    bags = tasks.stars()

    def boost():
        rows = tasks.summaries(bags)
        for _ in range(5):
            tasks.boosting(len(bags))[-1].fit(rows, bags.labels)

    contenders = {
        "BagRegressor(noise=0)": lambda: BagRegressor(noise=0, random_state=options.seed).fit(bags),
        "moments and quantiles, then boosting five times": boost,
    }
    header("job", "seconds")
    for name, seconds in best_times(contenders).items():
        row(name, seconds)


def scale(options):
    """Time of `fit` on bags of 100 rows and 16 columns, and the whole process's peak memory."""
    header("bags", "seconds", "peak MB")
    for n_bags in (200, 2000) if options.quick else (2000, 20_000):
        printed, _, peak = run_python(
            "import time, bochner\n"
            "from bochner.data.synthetic import gamma_bags\n"
            f"model = bochner.BagRegressor(noise=0, random_state={options.seed})\n"
            "model.fit(gamma_bags(10, 10, rng=0))\n"
            f"bags = gamma_bags({n_bags}, 100, 16, rng={options.seed})\n"
            "start = time.perf_counter()\n"
            "model.fit(bags)\n"
            "print(time.perf_counter() - start)"
        )
        row(f"{n_bags:,}", float(printed), round(peak))


if __name__ == "__main__":
    main(
        accuracy,
        robustness,
        gamma,
        aerosol,
        intervals,
        few_bags,
        association,
        phases,
        speed,
        scale,
    )
