"""Small studies beside the textbook's tests, faint changes, and one answer for one data set."""

from itertools import product

import numpy as np
import pandas as pd
from scipy import optimize, stats

import bochner as bo
from benchmarks.common import DATA, as_saved, generators, header, main, row
from benchmarks.problems import chi_square

QUICKLY = {"n_resamples": 399, "n_jobs": 1}
SIZES = 10, 30, 100


def bonferroni(x, y):
    return min(1, x.shape[1] * stats.ttest_ind(x, y).pvalue.min())


def hotelling(x, y):
    (n, d), gap = x.shape, x.mean(axis=0) - y.mean(axis=0)
    square = n / 2 * gap @ np.linalg.solve(np.atleast_2d(np.cov(x.T) + np.cov(y.T)) / 2, gap)
    return stats.f.sf(square * (2 * n - d - 1) / (d * (2 * n - 2)), d, 2 * n - d - 1)


def shifted(rng, n, d, in_all, correlation=0.0, power=0.6):
    """Return normal samples, shifted so far that the textbook's test has about this `power`.

    A shift in all columns has random signs.
    """
    alpha, freedom = (0.05, (d, 2 * n - d - 1)) if in_all else (0.05 / d, (1, 2 * n - 2))
    limit = stats.f.isf(alpha, *freedom)
    square = optimize.brentq(lambda each: stats.ncf.sf(limit, *freedom, each) - power, 0.01, 200)
    covariance = correlation + (1 - correlation) * np.eye(d)
    way = rng.choice([-1.0, 1.0], d) if in_all else np.eye(d)[0]
    length = way @ np.linalg.solve(covariance, way) if in_all else 1
    x, y = rng.normal(size=(2, n, d)) @ np.linalg.cholesky(covariance).T
    return x, y + way * np.sqrt(2 * square / n / length)


def rates(options, label, repeats, pvalues):
    found = [pvalues(rng) for rng in generators(options, label, repeats)]
    return np.mean(np.array(found) <= 0.05, axis=0)


def both(x, y, rng):
    result = bo.compare(x, y, rng=rng, **QUICKLY)
    return result.pvalue, result.signal_pvalue


def shifts(options):
    """Power against a shift in one outcome, beside t-tests; in all, beside Hotelling's test."""
    header("shift in", "outcomes", "correlation", "rows each", "textbook", "any verdict", "signal")
    cells = [(False, 1, 0.0), *product([False, True], [3, 10], [0.0]), (True, 10, 0.5)]
    for (in_all, d, correlation), n in product(cells, SIZES):

        def pvalues(rng, cell=(n, d, in_all, correlation)):
            x, y = shifted(rng, *cell)
            return (hotelling if cell[2] else bonferroni)(x, y), *both(x, y, rng)

        found = rates(options, (n, d, in_all, correlation), 400, pvalues)
        row("all" if in_all else "one", d, correlation, n, *found)


def other_changes(options):
    """Power against what is not a shift of normal columns, in one or two of three."""

    def changed(n, change):
        def pvalues(rng):
            x, y = rng.normal(size=(2, n, 3))
            y[:, 0] = change(y, rng)
            return both(x, y, rng)

        return pvalues

    def log_normal(rng):
        x, y = rng.lognormal(size=(2, 30, 3))
        return both(x, y + np.array([0.7, 0, 0]), rng)

    cells = {
        "sd times 2.2, 30 rows": changed(30, lambda y, _: 2.2 * y[:, 0]),
        "sd times 1.5, 100 rows": changed(100, lambda y, _: 1.5 * y[:, 0]),
        "a correlation of 0.6, 100 rows": changed(100, lambda y, _: y @ [0.8, 0.6, 0]),
        "skewed, 100 rows": changed(100, lambda _, rng: rng.exponential(size=100) - 1),
        "skewed, 300 rows": changed(300, lambda _, rng: (rng.gamma(4, size=300) - 4) / 2),
        "a shift of a log-normal column, 30 rows": log_normal,
    }
    header("change", "any verdict", "signal")
    for name, pvalues in cells.items():
        row(name, *rates(options, name, 300, pvalues))


def level(options):
    """False alarms with one distribution, and false `signal_differs` under noise of sd 2."""
    header("rows", "outcomes", "signal", "no change: any verdict", "noise in A", "noise in B")
    for (n, k), d, name in product([(10, 10), (10, 30)], [10], ["normal", "skewed"]):

        def pvalues(rng, n=n, k=k, d=d, name=name):
            draw = rng.normal if name == "normal" else rng.exponential
            x, y, noise = draw(size=(n, d)), draw(size=(k, d)), 2 * rng.normal(size=(n + k, d))
            noisy = both(x + noise[:n], y, rng), both(x, y + noise[n:], rng)
            return both(x, y, rng)[0], noisy[0][1], noisy[1][1]

        row(f"{n} + {k}", d, name, *rates(options, (n, k, d, name), 400, pvalues))


def faint(options):
    """Faint changes in all five columns of 5,000 + 5,000 rows, and a noisy reference."""

    def normal(change):
        return lambda r: (r.normal(size=(5000, 5)), change(r.normal(size=(5000, 5))))

    def noisy(rng):
        x = rng.gamma(4, 0.5, (20_000, 3)) + rng.normal(size=(20_000, 3))
        return x, rng.gamma(4, 0.5, (200, 3)) + np.array([0.3, 0, 0])

    def skewed(rng):
        return chi_square(rng, 20_000, 4, 0.5), chi_square(rng, 200, 6.5, 0)

    cells = {
        "every mean up by 0.03 sd": (0, normal(lambda y: y + 0.03)),
        "every sd up by 2.5%": (0, normal(lambda y: y * 1.025)),
        "20,000 noisy rows against 200, one shifted by 0.3 sd: signal": (1, noisy),
        "20,000 noisy χ²(4) against 200 χ²(6.5): signal": (1, skewed),
    }
    header("difference", "rows", "a saved sketch")
    for name, (which, draw) in cells.items():

        def pvalues(rng, which=which, draw=draw):
            x, y = draw(rng)
            return [both(a, y, rng)[which] for a in (x, as_saved(bo.sketch(x, n_jobs=1, rng=rng)))]

        row(name, *rates(options, name, 100 if which else 400, pvalues))


def one_answer(options):
    """The p-values of 20 seeds and row orders, for tables whose p-value is near 0.05."""
    people = pd.read_parquet(DATA / "designs" / "personality.parquet")
    wine = pd.read_csv(DATA / "two_sample" / "winequality-white.csv", sep=";").drop_duplicates()
    normal = pd.DataFrame(np.random.default_rng(0).normal(size=(999, 3)), columns=[*"abc"])
    cells = {
        "15 + 15 normal rows of 3 columns": (normal, 15),
        "80 + 80 people, 28 columns with blanks": (people, 80),
        "500 + 500 wines, 12 columns": (wine, 500),
    }
    header("table", "least p", "greatest p", "most resamples")
    for name, (table, n) in cells.items():
        for rng in generators(options, name, 3000):  # until a draw happens to be borderline
            x, y = (rows := table.sample(2 * n, random_state=rng))[:n], rows[n:]
            if 0.035 < bo.compare(x, y, rng=rng, n_resamples=999, n_jobs=1).pvalue < 0.07:
                break
        results = [
            bo.compare(*(each.sample(frac=1, random_state=rng) for each in (x, y)), rng=rng)
            for rng in generators(options, (name, "orders"), 20)
        ]
        pvalues = [each.pvalue for each in results]
        row(name, min(pvalues), max(pvalues), max(r.settings["n_resamples"] for r in results))


if __name__ == "__main__":
    main(shifts, other_changes, level, faint, one_answer)
