"""Sampling weights that follow the values: false alarms, coverage and power.

A row is taken with a chance of 1 / its weight, so every weighted sample stands for one population.
"""

import warnings
from functools import cache, partial

import numpy as np
from scipy import stats

import bochner as bo
from benchmarks.common import DATA, as_saved, generators, header, main, row

ALPHA, BOUND = 0.05, 0.07
FEW = {"n_resamples": 199, "n_jobs": 1}

# From 0 for the lightest rows to 1 for the heaviest, by the quantile u of the first column.
SHAPES = {
    "upper fifth": lambda u: u > 0.8,
    "top 3%": lambda u: u > 0.97,
    "lower fifth": lambda u: u < 0.2,
    "central half": lambda u: np.abs(u - 0.5) < 0.25,
    "all but the top tenth": lambda u: u < 0.9,
    "rising": lambda u: u,
    "rising late": lambda u: u**3,
    "falling": lambda u: 1 - u,
    "both tails": lambda u: np.abs(2 * u - 1),
}
UNRELATED = {
    "uniform": lambda n, rng: rng.uniform(1, 10, n),
    "lognormal": lambda n, rng: rng.lognormal(0, 0.7, n),
}


def gamma(n, rng, columns=1):
    """Return a population's rows, and the quantile of each that its weight follows."""
    x = rng.gamma(2, size=(n, columns))
    return {f"x{j}": each for j, each in enumerate(x.T)}, stats.gamma.cdf(x[:, 0], 2)


def normal(n, rng, columns=1):
    x = rng.normal(size=(n, columns))
    return {f"x{j}": each for j, each in enumerate(x.T)}, stats.norm.cdf(x[:, 0])


def mixed(n, rng):
    """A category sets the weight, and bears on a number, its blank cells and its far values."""
    u = rng.random(n)
    level = np.searchsorted([0.3, 0.5, 0.8, 0.95], u)
    x = rng.normal(size=n) + level / 2
    x = np.where(rng.random(n) < 0.1 * (level > 2), x + 50, x)
    x = np.where(rng.random(n) < 0.2 * (level > 2), np.nan, x.round(1))
    return {"x0": x, "kind": np.array([*"abcde"])[level]}, u


@cache
def _flights():
    import pandas as pd

    names = ["dep_delay", "distance", "air_time", "origin"]
    table = pd.read_parquet(DATA / "designs" / "flights_2013.parquet", columns=names)
    table = table.dropna(subset="dep_delay")
    return {name: table[name].to_numpy() for name in names}, table["dep_delay"].rank(pct=True)


def flights(n, rng):
    table, u = _flights()
    rows = rng.choice(len(u), n, replace=False)
    return {name: each[rows] for name, each in table.items()}, u.to_numpy()[rows]


POPULATIONS = {
    "gamma": gamma,
    "3 gammas": partial(gamma, columns=3),
    "normal": normal,
    "3 normals": partial(normal, columns=3),
    "category": mixed,
    "flights": flights,
}


def survey(population, n, design, rng):
    """Return n rows, with their weights in "w". A design is (shape, fold), a name, or None."""
    if not isinstance(design, tuple):
        weights = UNRELATED[design](n, rng) if design else np.ones(n)
        return population(n, rng)[0] | {"w": weights}
    shape, fold = SHAPES[design[0]], float(design[1])
    taken = np.mean(fold ** -(1.0 * shape(np.linspace(0, 1, 1000))))
    table, u = population(int((n + 8 * n**0.5) / taken), rng)
    weights = fold ** shape(u)
    rows = np.flatnonzero(rng.random(len(u)) < 1 / weights)[:n]
    return {name: each[rows] for name, each in table.items()} | {"w": weights[rows]}


def surveys(population, n, a, b, rng):
    return [survey(POPULATIONS[population], n, design, rng) for design in (a, b)]


def z_test(x, y):
    """Return Bonferroni's p-value from each numeric column's weighted mean and its variance."""

    def mean(table, name):
        filled = np.isfinite(table[name])
        values, shares = table[name][filled], table["w"][filled] / table["w"][filled].sum()
        return shares @ values, shares**2 @ (values - shares @ values) ** 2

    names = [name for name in x if name != "w" and x[name].dtype.kind in "fi"]
    (p, v), (q, w) = (np.transpose([mean(table, name) for name in names]) for table in (x, y))
    return 2 * len(names) * stats.norm.sf(np.abs(p - q) / np.sqrt(v + w)).min()


def named(design):
    return f"{design[0]}, {design[1]}×" if isinstance(design, tuple) else design or "none"


def rates(options, label, run, repeats=400):
    """Return how often each of a run's p-values is at most α."""
    with warnings.catch_warnings(action="ignore", category=bo.DataWarning):
        found = [run(rng) for rng in generators(options, label, repeats)]
    return np.atleast_1d(np.mean(np.array(found) <= ALPHA, axis=0))


def false_alarms(options, label, run):
    """Run 400 repeats, and 2,000 fresh ones if the first p-value's rate is above the bound."""
    found = rates(options, label, run)
    if found[0] > BOUND and not options.quick:
        return [f"{each:.3f} (of 2,000)" for each in rates(options, (label, "again"), run, 2000)]
    return [f"{each:.3f}" for each in found]


STEP, STEEP = ("upper fifth", 10), ("upper fifth", 30)
OVERSAMPLED = "all but the top tenth", 30
GRID = [
    ("gamma", 100, None, ("rising late", 30)),
    ("gamma", 100, None, ("central half", 10)),
    ("gamma", 100, ("rising", 30), ("falling", 30)),
    ("gamma", 100, STEP, STEP),
    ("gamma", 200, None, STEP),
    ("gamma", 200, None, OVERSAMPLED),
    ("normal", 200, ("lower fifth", 10), STEP),
    ("3 gammas", 100, None, ("both tails", 30)),
    ("category", 200, None, STEP),
    ("flights", 200, None, STEP),
    ("gamma", 1000, None, STEP),
    ("gamma", 20_000, None, ("top 3%", 30)),
]


def _compared(cell, rng):
    x, y = surveys(*cell, rng)
    return bo.compare(x, y, weights="w", rng=rng, **FEW).pvalue, z_test(x, y)


def grid(options):
    """False alarms of compare's verdict, beside a weighted z-test of the means."""
    header("population", "rows", "weights of A", "weights of B", "compare", "z-test")
    for cell in GRID:
        found = false_alarms(options, cell, partial(_compared, cell))
        row(cell[0], f"{cell[1]:,}", *map(named, cell[2:]), *found)


def _plain(test, rng, noise=0.0, **more):
    x, y = surveys("gamma", 200, None, STEP, rng)
    y["x0"] = y["x0"] + noise * rng.normal(size=200)
    return test(x, y, weights="w", rng=rng, **FEW, **more)


def _false_findings(rng):
    """One column is shifted. Return 0 if a finding names the one that the weights follow."""
    x, y = (t | {"moved": rng.normal(size=200)} for t in surveys("gamma", 200, None, STEP, rng))
    result = bo.compare(x, y | {"moved": y["moved"] + 1.5}, weights="w", rng=rng, **FEW)
    return 1 - any("x0" in each.columns for each in result.findings)


def _in_groups(rng):
    tables = [survey(gamma, 200, design, rng) for design in (STEP, None, ("falling", 30))]
    table = {name: np.concatenate([each[name] for each in tables]) for name in tables[0]}
    table["lab"] = np.repeat(np.arange(3), 200)
    return bo.compare_groups(table, "lab", weights="w", rng=rng, **FEW).pvalue


def _sketched(rng):
    x, y = surveys("gamma", 1000, None, STEEP, rng)
    a = bo.sketch(x, weights="w", n_jobs=1, rng=rng)
    return bo.compare(a, as_saved(bo.sketch(y, like=a, n_jobs=1, rng=rng)), rng=rng, **FEW).pvalue


def in_strata(rng, k, n, test=bo.compare):
    x, y = surveys("gamma", n, None, STEP, rng)
    for table in (x, y):
        table["site"] = rng.integers(k, size=n)
        table["x0"] = table["x0"] + table["site"] % 4
    return test(x, y, strata="site", weights="w", rng=rng, **FEW).pvalue


def _of_donors(rng):
    """Donors are taken by their own mean, and have five rows each."""
    donor = np.repeat(np.arange(60), 5)
    x, y = (
        {"x0": t["x0"][donor] + rng.normal(size=300) / 2, "w": t["w"][donor], "donor": donor}
        for t in surveys("gamma", 60, None, ("rising", 30), rng)
    )
    return bo.compare(x, y, groups="donor", weights="w", rng=rng, **FEW).pvalue


def _given(rng):
    x, y = surveys("gamma", 200, None, STEP, rng)
    for table, mean in ((x, 0), (y, 0.5)):
        table["z"] = mean + rng.normal(size=200)
        table["x0"] = table["x0"] + table["z"]
    return bo.compare(x, y, given="z", weights="w", rng=rng, **FEW).pvalue


ROUTES = {
    "mmd_test": lambda rng: _plain(bo.mmd_test, rng).pvalue,
    "mmd_test, one exact kernel": lambda rng: (
        _plain(bo.mmd_test, rng, kernel=bo.kernels.Gaussian(), method="exact").pvalue
    ),
    "phase_test": lambda rng: _plain(bo.phase_test, rng).pvalue,
    "phase_test, with noise": lambda rng: _plain(bo.phase_test, rng, noise=0.7).pvalue,
    "asymmetry_test": lambda rng: _plain(bo.asymmetry_test, rng).pvalue,
    'asymmetry_test, "sme"': lambda rng: _plain(bo.asymmetry_test, rng, method="sme").pvalue,
    "compare's signal, with noise": lambda rng: _plain(bo.compare, rng, noise=0.7).signal_pvalue,
    "findings beside a real one": _false_findings,
    "3 groups": _in_groups,
    "saved sketches": _sketched,
    "4 strata": partial(in_strata, k=4, n=200),
    "phase_test, 200 strata of 16 rows": partial(in_strata, k=200, n=1600, test=bo.phase_test),
    "60 donors": _of_donors,
    "given": _given,
}


def routes(options):
    """False alarms of the other two-sample tests, inputs and designs."""
    header("route", "false alarms")
    for name, run in ROUTES.items():
        row(name, *false_alarms(options, name, run))


def _uncovered(cell, rng):
    x, y = surveys(*cell, rng)
    (found,) = bo.compare(x, y | {"x0": y["x0"] + 3}, weights="w", rng=rng, **FEW).estimates
    return float(found.low <= 3 <= found.high), z_test(x, y)


def intervals(options):
    """How often the 95% interval of a shift of 3 misses it."""
    header("rows", "weights of B", "compare", "z-interval")
    for cell in [("gamma", 100, None, ("rising late", 30)), ("gamma", 200, None, STEP)]:
        row(cell[1], named(cell[3]), *false_alarms(options, (cell, 3), partial(_uncovered, cell)))


def _two_columns(n, rng, follows):
    u, v, w = rng.random((3, n))
    return {"x": stats.gamma.ppf(u, 2), "y": stats.norm.ppf(v), "z": w}, follows(u, v)


FOLLOWED = {
    "the lesser of x and y": lambda u, v: 1 - (1 - np.minimum(u, v)) ** 2,
    "how close x is to y": lambda u, v: (1 - np.abs(u - v)) ** 2,
}
DEPENDENCE = {
    "hsic_test": lambda t, **more: bo.hsic_test(t["x"], t["y"], **more).pvalue,
    "pairwise_dependence": lambda t, **more: bo.pairwise_dependence(t, **more).pairs[0].pvalue,
    "conditional": lambda t, **more: bo.conditional_independence_test(*t.values(), **more).pvalue,
    "interaction_test": lambda t, **more: bo.interaction_test(*t.values(), **more).pvalue,
}


def dependent(test, follows, n, design, rng):
    table = survey(partial(_two_columns, follows=FOLLOWED[follows]), n, design, rng)
    weights = table.pop("w")
    return DEPENDENCE[test](table, weights=weights, rng=rng, **FEW)


def dependence(options):
    """False alarms of the dependence tests, on columns that are independent in the population."""
    header("test", "weights follow", "rows", "weights", "false alarms")
    for test in DEPENDENCE:
        for follows in FOLLOWED:
            cell = test, follows, 200, STEP
            row(*cell[:3], named(STEP), *false_alarms(options, cell, partial(dependent, *cell)))


def _shifted(cell, shift, rng):
    x, y = surveys(*cell, rng)
    y["x0"] = y["x0"] + shift
    return bo.compare(x, y, weights="w", rng=rng, **FEW).pvalue, z_test(x, y)


def power(options):
    """Power against a shift of the first column, with 200 rows a sample, over 200 repeats."""
    header("population", "weights of A", "weights of B", "shift", "compare", "z-test")
    for population, a, b, shift in [
        ("normal", "uniform", "uniform", 0.3),
        ("3 normals", "lognormal", "lognormal", 0.45),
        ("gamma", "lognormal", "lognormal", 0.4),
        ("normal", None, ("rising", 30), 0.45),
        ("gamma", None, STEP, 0.6),
        ("gamma", OVERSAMPLED, OVERSAMPLED, 0.45),
    ]:
        cell = population, 200, a, b
        found = rates(options, (cell, shift), partial(_shifted, cell, shift), 200)
        row(population, named(a), named(b), shift, *map(float, found))


if __name__ == "__main__":
    main(grid, routes, intervals, dependence, power)
