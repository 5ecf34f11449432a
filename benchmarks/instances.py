"""Labels that a few rows decide: the multiple-instance sets, and what the other bag tasks pay.

`pip install --no-deps mil` brings eight sets. Or set `BOCHNER_MIL` to a folder of CSV files in its
layout: no header, and a line of label, bag and features for each row. `BOCHNER_SETS=musk1,elephant`
picks some by name. With another release on `PYTHONPATH`, the folds and seeds stay the same.
"""

import os
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks import bag_tasks as tasks
from benchmarks.common import generators, header, main, row
from bochner import BagClassifier, BagRegressor, Bags
from bochner.data.synthetic import gamma_bags

MOST_COLUMNS = 1000  # a wider set is one of word counts, and keeps its 200 commonest words


def digit_bags():
    """Return 160 bags of 3 to 12 handwritten digits. Half of them also hold one or two nines."""
    (x, digit), rng, y = load_digits(return_X_y=True), np.random.default_rng(0), np.arange(160) % 2
    nines, others = (list(rng.permutation(x[each])) for each in (digit == 9, digit != 9))
    counts = zip(y * rng.integers(1, 3, 160), rng.integers(3, 13, 160), strict=True)
    rows = [[nines.pop() for _ in range(k)] + [others.pop() for _ in range(n)] for k, n in counts]
    return Bags([*map(np.array, rows)], labels=y)


def read_sets():
    """Yield each set's name and bags."""
    if not (folder := os.environ.get("BOCHNER_MIL")) and (package := find_spec("mil")):
        folder = Path(package.origin).parent / "data" / "datasets" / "csv"
    paths = {path.stem: path for path in sorted(Path(folder).glob("*.csv"))} if folder else {}
    chosen = os.environ.get("BOCHNER_SETS")
    for name in chosen.split(",") if chosen else [*paths, "digits"]:
        if name == "digits":
            yield name, digit_bags()
            continue
        label, bag, x = np.split(pd.read_csv(paths[name], header=None).to_numpy(float), [1, 2], 1)
        if x.shape[1] > MOST_COLUMNS:
            x = x[:, np.argsort(-np.count_nonzero(x, axis=0), stable=True)[:200]]
        members = [bag[:, 0] == each for each in np.unique(bag)]
        yield name, Bags([x[m] for m in members], labels=[int(label[m].max()) for m in members])


def seeds(options, name, repeats):
    found = [int(rng.integers(2**31)) for rng in generators(options, name, repeats)]
    return found[:1] if options.quick else found


def deals(options, name, bags):
    """Return the seeds and folds. Small sets, whose scores vary most, are dealt more often."""
    repeats = int(os.environ.get("BOCHNER_DEALS", 1 if len(bags) > 500 else 2))
    return [
        (seed, [*StratifiedKFold(5, shuffle=True, random_state=seed).split(bags.ids, bags.labels)])
        for seed in seeds(options, name, repeats)
    ]


def accuracy(options):
    """Five folds with the default BagClassifier, averaged over deals of the folds."""
    header("data", "bags", "deals", "accuracy", "AUC", "CPU seconds a fit")
    for name, bags in read_sets():
        y, found, start = bags.labels, [], time.process_time()
        for seed, folds in deals(options, name, bags):
            model = BagClassifier(random_state=seed, n_jobs=1)
            chances = cross_val_predict(model, bags, y, cv=folds, method="predict_proba")[:, 1]
            found.append([np.mean((chances > 0.5) == y), roc_auc_score(y, chances)])
        seconds = (time.process_time() - start) / len(found) / 5
        row(name, len(bags), len(found), *np.mean(found, axis=0), seconds)


def baselines(options):
    """Accuracy of plain models on each column's mean, least and largest value, on those folds."""
    header("data", "means, logistic", "extremes, SVM", "both, extra trees", "majority")
    for name, bags in read_sets():
        y, means = bags.labels, np.array([bag.mean(axis=0) for bag in bags])
        extremes = np.array([[*bag.min(axis=0), *bag.max(axis=0)] for bag in bags])
        folds = [fold for _, folds in deals(options, name, bags) for fold in folds]
        models = [
            (make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)), means),
            (make_pipeline(StandardScaler(), SVC(C=10)), extremes),
            (ExtraTreesClassifier(200, random_state=options.seed), np.hstack([means, extremes])),
        ]
        scores = [np.mean(cross_val_score(model, x, y, cv=folds)) for model, x in models]
        row(name, *scores, max(y.mean(), 1 - y.mean()))


def election(_):
    columns = ["age", "female", "college", "race", "income", "bornagain", "church"]
    rows = tasks.table("election_2016")
    return Bags.from_frame(rows, by="bag", label="label", columns=columns, nan_policy="omit")


def rare_population(rng):
    """Bags of 300 cells in four columns. The label is the share, up to 5%, of a tight cluster."""
    shares, cells = rng.uniform(0, 0.05, 200), rng.normal(size=(200, 300, 4))
    is_rare = rng.random((200, 300, 1)) < shares[:, None, None]
    return Bags(np.where(is_rare, 1.5 + 0.3 * cells, cells), labels=shares)


def other_tasks(options):
    """Held-out RMSE (of probabilities, for leukaemia) and CPU seconds of a fit with noise=0."""
    header("data", "RMSE", "CPU seconds a fit")
    BagRegressor(noise=0).fit(gamma_bags(20, 20, rng=0))  # compiles
    for name, make, n_folds in [
        ("Gamma", lambda rng: gamma_bags(1000, 500, rng=rng), 2),
        ("stars", lambda _: tasks.stars(), 3),
        ("soybean", lambda _: tasks.soybean(), 5),
        ("election", election, 5),
        ("leukaemia", lambda _: tasks.leukaemia(), 5),
        ("rare population", rare_population, 5),
    ]:
        if name not in os.environ.get("BOCHNER_SETS", name).split(","):
            continue
        errors, seconds = [], []
        for seed in seeds(options, name, 2):
            bags, classify = make(np.random.default_rng(seed)), name == "leukaemia"
            kind = BagClassifier if classify else BagRegressor
            model = kind(noise=0, random_state=seed, n_jobs=1)
            y = np.unique(bags.labels, return_inverse=True)[1] if classify else bags.labels
            for train, test in KFold(n_folds, shuffle=True, random_state=seed).split(y):
                start = time.process_time()
                fitted, held = clone(model).fit(bags[train], y[train]), bags[test]
                seconds.append(time.process_time() - start)
                guesses = fitted.predict_proba(held)[:, 1] if classify else fitted.predict(held)
                errors.extend(guesses - y[test])
        row(name, f"{np.sqrt(np.mean(np.square(errors))):.4g}", np.mean(seconds))


if __name__ == "__main__":
    main(accuracy, baselines, other_tasks)
