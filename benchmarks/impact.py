"""`impact` against the metric that the hidden labels give, beside calibrated scores."""

import time
from functools import cache

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, roc_auc_score
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bochner as bo
from benchmarks.common import DATA, generators, header, main, row

ROWS = 4_000  # at most, of the reference and of the new rows


def _magic():
    table = pd.read_parquet(DATA / "two_sample" / "magic.parquet").drop_duplicates()
    return table.drop(columns="label"), table.label == "g", HistGradientBoostingClassifier()


def _wine():
    files = (DATA / "two_sample" / f"winequality-{color}.csv" for color in ("red", "white"))
    table = pd.concat([pd.read_csv(file, sep=";") for file in files]).drop_duplicates()
    model = make_pipeline(StandardScaler(), LogisticRegression())
    return table.drop(columns="quality"), table.quality > 5, model


def _higgs():
    table = pd.read_parquet(DATA / "two_sample" / "higgs.parquet")
    model = make_pipeline(StandardScaler(), MLPClassifier(32, alpha=0.1, early_stopping=True))
    return table.filter(regex="^m_|pt$|magnitude"), table.label == 1, model


def _blood():
    table = pd.read_parquet(DATA / "two_sample" / "cytof_replicates.parquet")
    table = table[table.day == 1]
    return (
        np.log1p(table.filter(regex=r"^m\d").iloc[:, :12]),
        table.person == 1,
        HistGradientBoostingClassifier(),
    )


def _flights():
    table = (
        pd.read_parquet(DATA / "designs" / "flights_2013.parquet")
        .dropna()
        .sample(30_000, random_state=0)
    )
    columns = ["dep_delay", "distance", "air_time", "sched_dep_time"]
    return table[columns], table.arr_delay, HistGradientBoostingRegressor()


TABLES = {"MAGIC": _magic, "wine": _wine, "Higgs": _higgs, "blood": _blood, "flights": _flights}
MEASUREMENT = ("noise", "offset", "unit", "all three")
SELECTION = ("cut", "tilt", "sum")
MIXED = ("cut and noise", "tilt and offset")
SAME = ("tilt with noise", "cut with unit")


@cache
def _trained(name, seed):
    """Return a model, the rows that it has not seen, and the columns that it needs most."""
    x, y, model = TABLES[name]()
    order = np.random.default_rng(seed).permutation(len(x))
    x, y, n = x.iloc[order].astype(float), y.to_numpy()[order], len(x) // 4
    model.set_params(**{k: seed for k in model.get_params() if k.endswith("random_state")})
    model.fit(x[:n], y[:n])
    x, y = x[n:], y[n:]
    scores = {c: model.score(x[:2000].assign(**{c: x[c].to_numpy()[-2000:]}), y[:2000]) for c in x}
    return model, x, y, sorted(scores, key=scores.get)[: max(3, x.shape[1] // 2)]


def _selected(x, kind, columns, rng):
    z = (x[columns].rank() - len(x) / 2) / (len(x) / 12**0.5) * rng.choice([-1, 1])
    if kind.startswith("cut"):
        return z.iloc[:, 0] > z.iloc[:, 0].quantile(rng.uniform(0.3, 0.6)) - 1e-9
    if kind.startswith("tilt"):
        return 1.5 * z.iloc[:, 0] > rng.logistic(size=len(x))
    return z.sum(axis=1) > 0 if kind == "sum" else np.ones(len(x), bool)


def _errors(x, kind, columns, rng):
    """Return the new values of each column that is mismeasured."""
    kinds = (
        ["noise", "offset", "unit"]
        if kind == "all three"
        else [kind.split()[-1]] * (1 + (kind == "noise"))
    )
    changed = {}
    for each, column in zip(kinds, columns, strict=False):
        size = rng.uniform(0.5, 1.5) * x[column].std()
        if each == "noise":
            changed[column] = x[column] + size * rng.normal(size=len(x))
        elif each == "offset":
            changed[column] = x[column] + size * rng.choice([-1, 1])
        elif each == "unit":
            changed[column] = x[column] * rng.choice([0.1, 1 / 1.609, 1.609, 2.54, 1000])
    return changed


def _metric(model, x, y):
    errors = model.predict(x) != y if y.dtype == bool else model.predict(x) - y
    return 1 - errors.mean() if y.dtype == bool else np.abs(errors).mean()


def calibrated(old_scores, y, scores, metric="accuracy"):
    """The expected metric under isotonic calibration, which is how NannyML's CBPE estimates it."""
    p = IsotonicRegression(out_of_bounds="clip").fit(old_scores, y).predict(scores)
    truth, weights, twice = np.repeat([1, 0], len(p)), np.r_[p, 1 - p], np.tile(scores, 2)
    return _SCORERS[metric](
        truth, twice if metric == "auc" else twice >= 0.5, sample_weight=weights
    )


_SCORERS = {"accuracy": accuracy_score, "auc": roc_auc_score}


def _peer(model, old, y, new):
    """For a regression, boosted trees predict each row's loss, as in NannyML's DLE."""
    if y.dtype == bool:
        return calibrated(model.predict_proba(old)[:, 1], y, model.predict_proba(new)[:, 1])
    old, new = (each.assign(prediction=model.predict(each)) for each in (old, new))
    return HistGradientBoostingRegressor().fit(old, np.abs(y - old.prediction)).predict(new).mean()


def _trial(name, kind, rng, seed, scores_only):
    model, x, y, columns = _trained(name, seed)
    old, rest = np.split(rng.permutation(len(x)), [min(ROWS, 2 * len(x) // 5)])
    columns = [*rng.permutation(columns)]
    by = columns if kind in SAME else columns[::-1]
    rest = rest[_selected(x.iloc[rest], kind, by[:3], rng)][:ROWS]
    errors = _errors(clean := x.iloc[rest], kind, columns, rng)
    tables, metric = [x.iloc[old], clean.assign(**errors)], "accuracy" if y.dtype == bool else "mae"
    truth, peer = _metric(model, tables[1], y[rest]), _peer(model, tables[0], y[old], tables[1])
    how = {"score": "p"} if scores_only else {"model": model}
    if scores_only:
        output = (lambda t: model.predict_proba(t)[:, 1]) if y.dtype == bool else model.predict
        tables = [each.assign(p=output(each)) for each in tables]
    start = time.process_time()
    result = bo.impact(*tables, target=y[old], metric=metric, rng=rng, **how)
    alone = {
        c: result.loss(_metric(model, clean.assign(**{c: v}), y[rest])) for c, v in errors.items()
    }
    costs, first = (
        sorted(alone.values()),
        max(alone, key=alone.get, default="") == next(iter(result.by_column)),
    )
    return {
        "none": abs(result.reference - truth),
        "peer": abs(peer - truth),
        "ours": abs(result.estimate - truth),
        "covers": result.interval[0] <= truth <= result.interval[1],
        "width": np.ptp(result.interval),
        "cause": result.cause,
        "right": result.cause
        == ("measurement" if errors else "population" if kind != "none" else kind),
        "first": first if len(costs) > 1 else np.nan,
        "apart": first
        if len(costs) > 1 and costs[-1] - costs[-2] > np.ptp(result.interval) / 4
        else np.nan,
        "seconds": time.process_time() - start,
    }


def _shifts(options, scores_only, repeats):
    header(
        "table",
        "change",
        "assuming none",
        "calibrated",
        "`impact`",
        "covers",
        "width",
        "right cause",
        "unclear",
        "costliest first",
        "where costs are apart",
        "seconds",
    )
    families = {
        "none": ("none",),
        "measurement": MEASUREMENT,
        "selection": SELECTION,
        "both": MIXED,
        "both in one column": SAME,
    }
    for name in TABLES:
        for family, kinds in families.items():
            runs = pd.DataFrame(
                _trial(name, kind, rng, options.seed, scores_only)
                for kind in kinds
                for rng in generators(options, (name, kind), repeats)
            )
            mean = runs.drop(columns="cause").astype(float).mean()
            first = [
                f"{runs[k].sum():.0f} of {runs[k].count()}" * bool(runs[k].count())
                for k in ("first", "apart")
            ]
            row(
                name,
                family,
                *mean[:"right"],
                (runs.cause == "unclear").mean(),
                *first,
                mean.seconds,
            )


def with_model(options):
    """Mean absolute error of the estimated accuracy (MAE for flights), given the model."""
    _shifts(options, False, 10)


def with_scores(options):
    """The same, given only the scores."""
    _shifts(options, True, 2)


def census(options):
    """Mean absolute error over chunks of 5,000 people after 2015, from the scores."""
    table = pd.read_parquet(DATA / "models" / "census_employment.parquet")
    old, new = table[table.year == 2015], table[table.year > 2015]
    new = new[: len(new) // 5000 * 5000]
    header("metric", "assuming none", "calibrated", "`impact`", "covers")
    for metric in [*_SCORERS][: 1 if options.quick else 2]:
        result = bo.impact(
            old,
            new,
            target="employed",
            score="predicted_probability",
            metric=metric,
            every=5000,
            rng=options.seed,
        ).to_pandas()
        chunks = np.split(new.predicted_probability.to_numpy(), len(result))
        peer = [
            calibrated(old.predicted_probability, old.employed, each, metric) for each in chunks
        ]
        errors = (
            np.abs(each - result.realized).mean()
            for each in (result.reference, peer, result.estimate)
        )
        row(metric, *errors, result.realized.between(result.low, result.high).mean())


if __name__ == "__main__":
    main(with_model, with_scores, census)
