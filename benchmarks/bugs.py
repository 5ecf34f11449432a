"""Bugs planted in real tables, beside a boosted classifier and tests of single columns."""

import warnings

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.ensemble import HistGradientBoostingClassifier

import bochner as bo
from benchmarks.common import DATA, generators, header, main, row

ROWS = 1000


def tables():
    flights = pd.read_parquet(DATA / "designs" / "flights_2013.parquet").drop(columns="date")
    wine = pd.read_csv(DATA / "two_sample" / "winequality-white.csv", sep=";")
    schools = pd.read_parquet(DATA / "designs" / "schools.parquet").drop(columns="School")
    return {"flights": flights, "wine": wine, "schools": schools}


def some(share, change):
    """Apply a change of one column to a share of the rows."""
    return lambda c, t, rng: c.mask(rng.random(len(c)) < share, change(c))


def swapped_at_jfk(carrier, table, rng):
    return carrier.mask(table.origin == "JFK", carrier.replace({"AA": "DL", "DL": "AA"}))


def shuffled(column, table, rng):
    return rng.permutation(column.to_numpy())


BUGS = [  # table, what went wrong, the column, and its new values
    ("flights", "miles become km", "distance", some(1, lambda c: 1.609 * c)),
    ("flights", "2% in seconds", "air_time", some(0.02, lambda c: 60 * c)),
    ("flights", "rounded to 10", "air_time", some(1, lambda c: c.round(-1))),
    ("flights", "a new level in 1.5%", "origin", some(0.015, lambda c: "SWF")),
    ("flights", "two swapped at JFK", "carrier", swapped_at_jfk),
    ("flights", "shuffled", "air_time", shuffled),
    ("flights", "5% blank", "tailnum", some(0.05, lambda c: None)),
    ("flights", "a default in 10%", "tailnum", some(0.1, lambda c: "UNKNOWN")),
    ("flights", "clipped at 60", "dep_delay", some(1, lambda c: c.clip(upper=60))),
    ("flights", "5% set to 0", "arr_delay", some(0.05, lambda c: 0)),
    ("wine", "an offset of 0.2 sd", "pH", some(1, lambda c: c + 0.03)),
    ("wine", "a gain of 5%", "total sulfur dioxide", some(1, lambda c: (1.05 * c).round())),
    ("wine", "2% coded −999", "sulphates", some(0.02, lambda c: -999)),
    ("wine", "5% set to the mean", "alcohol", some(0.05, lambda c: 10.51)),
    ("wine", "a detection limit", "chlorides", some(1, lambda c: c.clip(0.03))),
    ("wine", "rounded to 0.001", "density", some(1, lambda c: c.round(3))),
    ("wine", "shuffled", "residual sugar", shuffled),
    ("schools", "sign flipped", "SES", some(1, lambda c: -c)),
    ("schools", "10% set to one level", "Minority", some(0.1, lambda c: "Yes")),
    ("schools", "cut to whole numbers", "MathAch", some(1, np.trunc)),
    ("schools", "shuffled", "Sector", shuffled),
]


def split(table, rng):
    rows = table.sample(2 * ROWS, random_state=rng).reset_index(drop=True)
    return rows[:ROWS], rows[ROWS:].reset_index(drop=True)


def boosted(a, b, rng):
    """Train on half of the rows, and rank the other half's scores: the held-out AUC."""
    pooled, label = pd.concat([a, b], ignore_index=True), np.repeat([0, 1], ROWS)
    for name in pooled.select_dtypes(exclude="number"):
        common = pooled[name].value_counts().index[:250]  # the classifier's limit is 255
        kept = pooled[name].where(pooled[name].isin(common) | pooled[name].isna(), "other")
        pooled[name] = kept.astype("category")
    train = rng.permutation(2 * ROWS) % 2 == 0
    model = HistGradientBoostingClassifier(max_iter=60, random_state=0)
    scores = model.fit(pooled[train], label[train]).decision_function(pooled[~train])
    held = label[~train] == 1
    return stats.mannwhitneyu(scores[held], scores[~held], alternative="greater").pvalue


def by_column(a, b):
    """KS for numbers, and χ² for levels and their missing cells, with Bonferroni's correction."""
    pvalues = []
    for name in a:
        if pd.api.types.is_numeric_dtype(a[name]):
            pvalues.append(stats.ks_2samp(a[name].dropna(), b[name].dropna()).pvalue)
        else:
            levels = pd.concat([a[name], b[name]]).fillna("(missing)").to_numpy()
            pvalues.append(stats.chi2_contingency(pd.crosstab(np.repeat([0, 1], ROWS), levels))[1])
    return len(pvalues) * min(pvalues)


def is_named(name, result):
    """Return whether it is in the first finding; and in that or the note on likely columns."""
    first = any(name in finding.columns for finding in result.findings[:1])
    noted = not result.findings and any(f"evidence is in {name!r}" in n for n in result.notes)
    return first, first or noted


def catalogue(options):
    """How often each bug is found in 1,000 + 1,000 rows, over 40 repeats."""
    header("table", "column", "bug", "Bochner", "named first", "or noted", "classifier", "KS or χ²")
    sources = tables()
    for source, bug, name, change in BUGS:
        found, named = [], []
        for rng in generators(options, (source, bug), 40):
            a, b = split(sources[source], rng)
            b = b.assign(**{name: change(b[name], b, rng)})
            result = bo.compare(a, b, rng=rng, n_jobs=1)
            found.append([result.pvalue, boosted(a, b, rng), by_column(a, b)])
            if result.verdict != "no_difference":
                named.append(is_named(name, result))
        ours, *others = np.mean(np.array(found) <= 0.05, axis=0)
        row(
            source,
            f"`{name}`",
            bug,
            ours,
            *(np.mean(named, axis=0) if named else ("", "")),
            *others,
        )


def clean(options):
    """Random splits with no bug, 200 of each table."""
    header("table", "any verdict", "a failed check", "a unit other than the row")
    for source, table in tables().items():
        runs = [
            bo.compare(*split(table, rng), rng=rng, n_resamples=199, n_jobs=1)
            for rng in generators(options, source, 200)
        ]
        serial = ["unit" in run.settings for run in runs]
        alarms = [run.verdict != "no_difference" for run in runs]
        row(source, np.mean(alarms), np.mean([bool(run.checks) for run in runs]), np.mean(serial))


if __name__ == "__main__":
    warnings.simplefilter("ignore", bo.DataWarning)
    warnings.filterwarnings("ignore", "ks_2samp")
    main(catalogue, clean)
