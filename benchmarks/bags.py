"""Learning from bags: accuracy, noise, intervals, few_bags, subgroups and speed.

`BOCHNER_MISR1=path/to/MISR1.mat` adds the aerosol set to the section `aerosol`, and
`BOCHNER_PLOTS=folder` keeps the pictures.
"""

import os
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
from bochner.data.bags import bag_of_row
from bochner.data.synthetic import gamma_bags
from bochner.learn.evaluation import BagMeans, baselines, folds, score_models
from bochner.learn.inputs import noisy_copies
from bochner.report.bags import noise_curves
from bochner.results.bags import CrossValidation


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
    """Return the models of both noise curves. Only two are told of the noise."""
    plain = plain_models(bags)
    del plain["bag means, linear"]
    network = {"random_state": seed, **({"max_steps": 100} if options.quick else {})}
    return {
        "default": BagRegressor(random_state=seed),
        'features="phase"': BagRegressor(features="phase", random_state=seed),
        "Fourier, linear": BagRegressor(
            features="fourier", outer="linear", center=False, random_state=seed
        ),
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
    """Five folds (Musk1: ten) with default settings, averaged over several deals of the folds."""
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
        (tasks.musk, ["accuracy", "auc"], 5),
        (tasks.leukaemia, ["accuracy", "auc"], 5),
    ]:
        bags, classify = task(), "auc" in metrics
        ours = (BagClassifier if classify else BagRegressor)(random_state=options.seed)
        n_folds = 10 if task is tasks.musk else 5
        splits = repeated_folds(options, bags, task.__name__, repeats, classify, n_folds)
        scores = score_models({"ours": ours, **plain_models(bags, classify)}, bags, splits)
        for metric in metrics:
            means = [scores.mean(model, metric)[0] for model in scores.by_split]
            row(task.__name__, len(splits) // n_folds, metric, *means)


def noisy_stars(options):
    """Star clusters, five folds, with noise of ratio 1 on the test bags."""
    bags = tasks.stars()
    models = {
        "noise=1": BagRegressor(noise=1, random_state=options.seed),
        "default": BagRegressor(random_state=options.seed),
        "boosting, noise=1": NoisyBoosting(1),
        **plain_models(bags),
    }
    splits = repeated_folds(options, bags, "stars", 2)
    scores = score_models(
        models, bags, splits[: 1 if options.quick else None], noises=(0, 1), rng=options.seed
    )
    header("model", "RMSE, clean", "RMSE, noisy")
    for model in models:
        row(model, *scores.mean(model, "rmse"))


def gamma(options):
    """The Gamma task: MSE on 500 new bags after training on 500, with 5th to 95th percentiles."""
    n, noises, runs = 150 if options.quick else 500, (0, 0.5, 1, 2, 3, 3.5), []
    squares = make_pipeline(BagMeans(), PolynomialFeatures(), RidgeCV(np.logspace(-5, 4, 19)))
    for rng in generators(options, "gamma", 5):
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
        splitter = ShuffleSplit(1 if options.quick else 3, test_size=0.2, random_state=options.seed)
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


def subgroups(options):
    """RMSE, in points, of Trump's share in subgroups of states with 50 reported members or more."""
    bags, people = tasks.election(), tasks.table("election_2016")
    members = 100 * people["own_vote_trump"].to_numpy(float)[bags.rows]
    model = BagRegressor(random_state=options.seed).fit(bags)
    header(
        "subgroups by",
        "count",
        "Bochner",
        "the state's own result",
        "the survey's sampling error",
        "covered",
    )
    for by in ["female", "college", "race", "bornagain"]:
        found = model.predict_subgroups(bags, by=by)
        state = {name: i for i, name in enumerate(bags.ids)}
        groups, owner, cells = people[by].to_numpy()[bags.rows], bag_of_row(bags), []
        columns = (found[key] for key in ("bag", "group", "prediction", "lower", "upper"))
        covered = []
        for name, group, guess, low, high in zip(*columns, strict=True):
            own = members[(owner == state[name]) & (groups == group) & np.isfinite(members)]
            if len(own) >= 50:
                result = bags.labels[state[name]]
                cells.append([guess - own.mean(), result - own.mean(), own.std() / len(own) ** 0.5])
                covered.append(low <= own.mean() <= high)
        row(by, len(cells), *np.sqrt(np.mean(np.square(cells), axis=0)), np.mean(covered))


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
        "BagRegressor": lambda: BagRegressor(random_state=options.seed).fit(bags),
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
            f"model = bochner.BagRegressor(random_state={options.seed})\n"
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
        noisy_stars,
        gamma,
        aerosol,
        intervals,
        few_bags,
        subgroups,
        association,
        phases,
        speed,
        scale,
    )
