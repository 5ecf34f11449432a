"""An experiment that is looked at every day: false alarms, intervals, and how soon it stops."""

from functools import cache, partial

import numpy as np
from scipy.stats import t as student

import bochner as bo
from benchmarks.common import DATA, generators, header, main, row
from bochner.comparison.reading import Roles
from bochner.data.table import as_names
from bochner.design.options import DesignOptions
from bochner.inference.contrast import linearise
from bochner.inference.e_values import anytime_limits, precision_of
from bochner.inference.two_means import Means, Shares
from bochner.two_sample.sequential import contrast_of, families_of, measure_rows, pvalues_of, weigh

ALPHA = 0.05
PLAIN = {"groups": False, "segments": False, "n_resamples": 199, "n_jobs": 1, "rng": 0}


def experiment(rng, draw, looks, share=0.5):
    """Send rows to A or B at random. Return both tables, and their lengths at each look.

    `draw` makes the columns, given for each row whether it is in B. Looks with under 8 rows in a
    table are passed over, as `compare` refuses them.
    """
    in_b = rng.random(looks[-1]) < share
    columns = draw(rng, in_b)
    sizes = np.c_[np.cumsum(~in_b), np.cumsum(in_b)][np.asarray(looks) - 1]
    x, y = ({name: each[own] for name, each in columns.items()} for own in (~in_b, in_b))
    return x, y, sizes[sizes.min(axis=1) >= 8]


def first(table, n):
    return {name: column[:n] for name, column in table.items()}


def in_one_pass(x, y, sizes, noise="symmetric"):
    """Return both p-values at every look, from running sums. The rows must be independent."""
    problem = Roles(DesignOptions(groups=False)).problem({"x": x, "y": y})
    shares = sizes / sizes.sum(axis=1, keepdims=True)

    def measure(family):
        features = family.features_of(family.tests)
        present = ~np.isnan(features).any(axis=1, keepdims=True)
        columns = np.concatenate([np.where(present, features, 0), present], axis=1)
        m, k, _ = columns.shape
        parts = np.split(columns.reshape(m * k, -1).T, problem.n_rows[:1])
        grams = np.array([*map(_running_products, parts, sizes.T)]).reshape(2, -1, m, k, m, k)
        sums = np.einsum("sliki->slik", grams[..., -1])
        counts = sums[..., -1:].clip(1e-9)
        pooled = sums[..., :-1].sum(axis=0) / counts.sum(axis=0)
        means = np.where(counts > 0.5, sums[..., :-1] / counts, pooled)
        values, slopes = linearise(family.formula, means)
        rest = values - np.vecdot(slopes, means - pooled).sum(axis=0)
        constant = (1 - shares.T)[..., None] * rest - np.vecdot(slopes, pooled)
        slopes = np.concatenate([slopes, constant[..., None]], axis=-1)
        slopes *= (counts > 0.5) / counts
        half = (slopes[..., None, :] @ grams.reshape(2, -1, m, k, m * k)).reshape(2, -1, m, m, k)
        own = np.vecdot(half, slopes[:, :, None]) / (1 - 1 / sizes.sum(axis=1))[:, None, None]
        odds = (shares / (1 - shares)).T[..., None, None]
        return values, np.array([own.sum(axis=0), np.sum(own * (1 + 2 * odds) / 3, axis=0)])

    return pvalues_of([*weigh(families_of(problem, noise), measure, precision_of(*sizes.T))])


def _running_products(rows, ends):
    starts = np.append(0, ends[:-1])
    places = starts[:, None] + np.arange((ends - starts).max())
    batches = rows[places.clip(max=len(rows) - 1)] * (places < ends[:, None])[..., None]
    return np.cumsum(batches.mT @ batches, axis=0)


def look_by_look(x, y, sizes, given=None, **design):
    """Return both p-values at every look, under any design, without findings or estimates."""
    roles, found = Roles(DesignOptions(**{"groups": False} | design), given=as_names(given)), []
    for n, m in sizes:
        problem = roles.problem({"x": first(x, n), "y": first(y, m)})
        measure = partial(measure_rows, contrast_of(problem), sum(problem.n_rows))
        families = families_of(problem.whole_pairs(), "symmetric")
        found.append(pvalues_of([*weigh(families, measure, precision_of(*problem.n_rows))]))
    return np.transpose(found)


def running_moments(values, ends):
    """Return the count, the mean, and the second and fourth central moments at each look."""
    present = ~np.isnan(values)
    n, *sums = (np.cumsum(np.where(present, values**k, 0))[ends - 1] for k in range(5))
    m1, m2, m3, m4 = sums / n.clip(1)
    return n, m1, m2 - m1**2, m4 - 4 * m3 * m1 + 6 * m2 * m1**2 - 3 * m1**4


def mixture_t_test(x, y, sizes):
    """The usual sequential test of means (mSPRT), with a prior sd of 0.1 sd and Bonferroni."""
    logs = []
    for name in (name for name, column in x.items() if column.dtype.kind in "fi"):
        (n, a, v, _), (m, b, w, _) = map(running_moments, (x[name], y[name]), sizes.T)
        variance, prior = v / n + w / m + 1e-300, 0.01 * (n * v + m * w) / (n + m)
        logs.append((b - a) ** 2 / variance * prior / (variance + prior))
        logs[-1] = (logs[-1] - np.log1p(prior / variance)) / 2
    return len(logs) * np.exp(-np.max(logs, axis=0)) if logs else np.ones(len(sizes))


def normal(rng, in_b, n_columns=1):
    return {f"x{j}": rng.normal(size=len(in_b)) for j in range(n_columns)}


def shop(rng, in_b, lift=0.0):
    converted = rng.random(len(in_b)) < 0.02 * (1 + lift * in_b)
    return {"converted": 1.0 * converted, "revenue": converted * rng.lognormal(3, 1.5, len(in_b))}


def late_levels(rng, in_b):
    """New levels keep coming, and a fifth of a number is missing."""
    n = len(in_b)
    codes = (rng.random(n) ** 2 * np.linspace(3, 12, n)).astype(int)
    values = np.where(rng.random(n) < 0.2, np.nan, rng.exponential(size=n))
    return {"browser": np.array([*"abcdefghijkl"])[codes], "wait": values}


def trend(rng, in_b):
    days = np.linspace(0, 365, len(in_b))
    return {"x": rng.normal(days / 100 + np.sin(days / 7 * 2 * np.pi), 1 + days / 365)}


@cache
def flights():
    table = bo.read_table(DATA / "designs" / "flights_2013.parquet")
    names = "dep_delay", "arr_delay", "air_time", "distance", "origin"
    return {n: np.asarray(table[n], str if n == "origin" else float) for n in names}


def some_flights(rng, in_b, delay=0):
    """Flights from all over the year, in their order."""
    rows = np.sort(rng.choice(len(flights()["origin"]), len(in_b), replace=False))
    columns = {name: column[rows] for name, column in flights().items()}
    return columns | {"arr_delay": columns["arr_delay"] + delay * in_b}


def delayed_flights(rng, in_b):
    """They come in no order, so that the first rows are like all."""
    order = rng.permutation(len(in_b))
    columns = some_flights(rng, in_b[order], delay=3)
    return {name: column[np.argsort(order)] for name, column in columns.items()}


def noisy(rng, in_b, noise, side=True):
    return {"x": rng.exponential(size=len(in_b)) + (in_b == side) * noise(rng, len(in_b))}


def gaussian(rng, n):
    return rng.normal(size=n)


ONE_DISTRIBUTION = {
    "3 normal columns": partial(normal, n_columns=3),
    "lognormal, σ = 2": lambda rng, in_b: {"x": rng.lognormal(0, 2, len(in_b))},
    "2% convert, and their revenue": shop,
    "late levels and missing cells": late_levels,
    "a shared trend and week": trend,
    "flights, in time order": some_flights,
}
ONE_SIGNAL = {
    "normal noise on B": partial(noisy, noise=gaussian),
    "normal noise on A": partial(noisy, noise=gaussian, side=False),
    "Cauchy noise on B": partial(noisy, noise=lambda rng, n: rng.standard_cauchy(n)),
}


def daily(rows_a_day, n_days=365):
    return rows_a_day * np.arange(1, n_days + 1)


def level(options):
    """False alarms in 365 looks, at 30 rows a day. Under noise, they are false signals."""
    header("case", "B's share", "runs", "sequential", "mixture t-test")
    for name, draw in (ONE_DISTRIBUTION | ONE_SIGNAL).items():
        for share in (0.5, 0.1):
            alarms = []
            for rng in generators(options, (name, share), 120):
                run = experiment(rng, draw, daily(30), share)
                pvalues = in_one_pass(*run)[name in ONE_SIGNAL], mixture_t_test(*run)
                alarms.append(np.min(pvalues, axis=1) <= ALPHA)
            row(name, share, len(alarms), *np.mean(alarms, axis=0))


def repeated(options):
    """Whole calls on 14 days of 200 rows, with 3 normal columns and no difference."""
    header("runs", "`compare`, repeated", "sequential")
    alarms = []
    for rng in generators(options, "repeated", 46):
        x, y, sizes = experiment(rng, ONE_DISTRIBUTION["3 normal columns"], daily(200, 14))
        tables = [(first(x, n), first(y, m)) for n, m in sizes]
        ours = [bo.compare(*each, sequential=True, n_jobs=1) for each in tables]
        plain = any(bo.compare(*each, **PLAIN).pvalue <= ALPHA for each in tables)
        alarms.append([plain, any(each.pvalue <= ALPHA for each in ours)])
    row(len(alarms), *np.mean(alarms, axis=0))


def users(rng, in_b):
    """Users come back on later days, and each is in one table."""
    n = len(in_b)
    user = 2 * (rng.random(n) ** 2 * np.linspace(20, n / 10, n)).astype(int) + in_b
    return {"user": user, "x": rng.normal(size=user.max() + 1)[user] + rng.exponential(size=n)}


def ramp(rng, in_b):
    """The mean rises from day to day, and so does B's share of the rows that have a value."""
    day = np.arange(len(in_b)) // 50
    kept = rng.random(len(in_b)) < np.where(in_b, np.minimum(0.3 + day / 50, 1), 1)
    return {"day": day, "x": rng.normal(day / 20), "w": 1.0 * kept}


def baseline(rng, in_b):
    """B starts higher, and the outcome is a curve in where a row starts."""
    before = rng.normal(0.5 * in_b)
    return {"before": before, "x": before + np.abs(before) + rng.normal(size=len(in_b))}


def oversampled(rng, in_b):
    """B takes positive values a quarter as often, and weighs them four times as much."""
    positive = rng.random(len(in_b)) < np.where(in_b, 0.2, 0.5)
    size = np.abs(rng.normal(size=len(in_b)))
    return {"x": np.where(positive, size, -size), "w": np.where(in_b & positive, 4.0, 1.0)}


def noisy_pairs(rng, looks):
    signal = rng.exponential(size=looks[-1])
    x, y = ({"x": signal + rng.normal(0, sd, len(signal))} for sd in (0.1, 1))
    return x, y, np.c_[looks, looks]


DESIGNS = {  # a run, the options, and whether only the signal is one
    "users who return": (partial(experiment, draw=users), {"groups": "user"}, False),
    "a ramp-up, with a trend": (
        partial(experiment, draw=ramp),
        {"strata": "day", "weights": "w"},
        False,
    ),
    "an unbalanced baseline": (partial(experiment, draw=baseline), {"given": "before"}, False),
    "oversampling": (partial(experiment, draw=oversampled), {"weights": "w"}, False),
    "pairs, with noise on B": (noisy_pairs, {"paired": True}, True),
}


def designs(options):
    """False alarms under a design, in 16 looks from 100 to 5,000 rows."""
    header("case", "options", "runs", "sequential")
    looks = np.geomspace(100, 5000, 16).astype(int)
    for name, (make, design, of_signal) in DESIGNS.items():
        runs = (make(rng, looks=looks) for rng in generators(options, name, 60))
        alarms = [look_by_look(*run, **design)[int(of_signal)].min() <= ALPHA for run in runs]
        row(name, ", ".join(f"`{each}`" for each in design), len(alarms), np.mean(alarms))


def running_limits(x, y, sizes):
    """Return the confidence sequence of a column's change in mean, and Welch's 95% intervals.

    While the column is constant it has neither, as `compare` leaves it out.
    """
    (n, a, v, k), (m, b, w, q) = map(running_moments, (x, y), sizes.T)
    by_kurtosis = 2 * (v / n + w / m) ** 2 / (k / n**3 + q / m**3)
    v, w = np.where(v + w > 0, [v / (n - 1), w / (m - 1)], np.nan)
    freedom = (v + w) ** 2 / (v**2 / (n - 1) + w**2 / (m - 1))
    means = Means(a, b, v + w, v, -v, np.minimum(freedom, by_kurtosis))
    means = Shares(a, b, n, m) if np.isin(x, (0, 1)).all() else means
    half = student.ppf(0.975, freedom) * np.sqrt(v + w)
    return anytime_limits(means, n, m)[1:3], (b - a - half, b - a + half)


CHANGES_IN_MEAN = {
    "normal, + 1": (lambda rng, b: rng.normal(1.0 * b), 1.0),
    "lognormal, σ = 1.5, × 1.2": (
        lambda rng, b: rng.lognormal(0, 1.5, len(b)) * (1 + 0.2 * b),
        0.2 * np.exp(1.125),
    ),
    "a share, 2% to 3%": (lambda rng, b: shop(rng, b, 0.5)["converted"], 0.01),
    "their revenue": (lambda rng, b: shop(rng, b, 0.5)["revenue"], 0.01 * np.exp(4.125)),
}


def intervals(options):
    """How often a 95% interval misses the true difference at any of 365 looks, at 30 rows a day."""
    header("column", "B's share", "runs", "sequential", "Welch's, repeated")
    for name, (draw, truth) in CHANGES_IN_MEAN.items():
        for share in (0.5, 0.1):
            missed = []
            for rng in generators(options, (name, share), 200):
                x, y, sizes = experiment(rng, lambda *a, f=draw: {"x": f(*a)}, daily(30), share)
                with np.errstate(all="ignore"):
                    both = running_limits(x["x"], y["x"], sizes)
                missed.append([np.any((low > truth) | (high < truth)) for low, high in both])
            row(name, share, len(missed), *np.mean(missed, axis=0))


def amounts(options):
    """Errors at any of 12 looks from 100 to 10,000 rows, under a shift of 0.3 sd."""
    header("runs", "the effect size's interval misses", "a tolerance of 0.3 is settled either way")
    draw, errors = partial(changed, change=shifted(0.3), n_columns=2), []
    for rng in generators(options, "sizes", 60):
        x, y, ends = experiment(rng, draw, np.geomspace(100, 10_000, 12).astype(int))
        asked = PLAIN | {"sequential": True, "tolerance": {"x0": 0.3}}
        calls = [bo.compare(first(x, n), first(y, m), **asked) for n, m in ends]
        low, high = np.transpose([each.effect_size.interval for each in calls])
        settled = any(each.within_tolerance is not None for each in calls)
        errors.append([np.any((low > 0.3) | (high < 0.3)), settled])
    row(len(errors), *np.mean(errors, axis=0))


def changed(rng, in_b, change, n_columns, n_changed=1):
    columns = normal(rng, in_b, n_columns)
    for name in [*columns][:n_changed]:
        columns[name] = change(rng, in_b, columns[name])
    return columns


def shifted(by):
    return lambda rng, in_b, x: x + by * in_b


def skewed(rng, in_b, x):
    """The mean and the variance stay as they are."""
    return np.where(in_b, (rng.gamma(8, size=len(x)) - 8) / 8**0.5, x)


def heavy(rng, in_b):
    return {"x": rng.lognormal(0, 2, len(in_b)) * (1 + 0.5 * in_b)}


def levels(rng, in_b):
    codes = rng.integers(8, size=len(in_b)) * (rng.random(len(in_b)) > 0.06 * in_b)
    return {"level": np.array([*"abcdefgh"])[codes]}


CHANGES = {  # with a guess of the rows that `compare` needs
    "shift of 0.2 sd": (shifted(0.2), 1000),
    "share, 2% to 4%": (lambda rng, b, x: 1.0 * (rng.random(len(x)) < 0.02 * (1 + b)), 2500),
    "sd × 1.2": (lambda rng, in_b, x: x * (1 + 0.2 * in_b), 1000),
    "skewness 0 to 0.7": (skewed, 1500),
}


def rows_for_power(options, label, draw, share, guess):
    """Find the rows at which `compare` has power 0.8, by Kaernbach's weighted staircase."""
    logs = [np.log(guess)]
    for i, rng in enumerate(generators(options, ("compare", label), 80)):
        x, y, _ = experiment(rng, draw, [round(np.exp(logs[-1]))], share)
        missed = bo.compare(x, y, **PLAIN).pvalue > ALPHA
        logs.append(logs[-1] + (missed - 0.2) * max(2 / (4 + i), 0.1))
    return float(np.exp(np.mean(logs[len(logs) // 5 :])))


def stops(options):
    """The median rows at the first alarm, as a multiple of those for power 0.8 with one look."""
    cases = {
        (name, f"1 of {k}", 0.5): (
            partial(changed, change=change, n_columns=k),
            guess * (1 + k / 20),
        )
        for name, (change, guess) in CHANGES.items()
        for k in (1, 20)
    }
    for name, (change, guess) in [*CHANGES.items()][:2]:
        cases[name, "1 of 1", 0.1] = partial(changed, change=change, n_columns=1), 3 * guess
    cases["lognormal, σ = 2, × 1.5", "1 of 1", 0.5] = heavy, 1000
    cases["one of 8 levels, 12.5% to 17.8%", "1 of 1", 0.5] = levels, 2000
    faint = partial(changed, change=shifted(0.05), n_columns=30, n_changed=30)
    cases["shift of 0.05 sd", "30 of 30", 0.5] = faint, 800
    cases["flights: `arr_delay` + 3", "1 of 5", 0.5] = delayed_flights, 3000
    header("change", "columns", "B's share", "rows for `compare`", "sequential", "mixture t-test")
    for label, (draw, guess) in cases.items():
        needed, found = rows_for_power(options, label, draw, label[2], guess), []
        for rng in generators(options, label, 31):
            x, y, sizes = experiment(rng, draw, daily(round(needed / 8), 28), label[2])
            alarms = np.array([in_one_pass(x, y, sizes)[0], mixture_t_test(x, y, sizes)]) <= ALPHA
            found.append(np.where(alarms, sizes.sum(axis=1) / needed, np.inf).min(axis=1))
        medians = np.median(found, axis=0)
        row(*label, f"{needed:,.0f}", *(f"{m:.1f}" if m < np.inf else "over 3.5" for m in medians))


if __name__ == "__main__":
    main(level, repeated, designs, intervals, amounts, stops)
