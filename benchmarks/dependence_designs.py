"""Dependence tests with strata and weights: false alarms beside the plain test's, and power."""

import warnings

import numpy as np
from scipy.special import expit

import bochner as bo
from benchmarks.common import best_times, generators, header, main, row

ALPHA = 0.05
FEW = {"n_resamples": 199, "n_jobs": 1}


def noise(n, link, rng):
    """Return two standard normal columns with the correlation `link`."""
    e, f = rng.normal(size=(2, n))
    return e, link * e + np.sqrt(1 - link**2) * f


def sites(n, link, rng):
    """Four strata with 60 to 5% of the rows, means up to 12 sd apart, and unequal spreads."""
    site, (e, f) = rng.choice(4, n, p=[0.6, 0.25, 0.1, 0.05]), noise(n, link, rng)
    mean, spread = np.array([[0, 3, -4, 8], [1, 0.5, 2, 1]])[:, site]
    return mean + spread * e, spread * f - mean, {"strata": site}


def mixes(n, link, rng):
    """Two yes-or-no columns, whose shares run from 7 to 93% over those strata."""
    site, (e, f) = rng.choice(4, n, p=[0.6, 0.25, 0.1, 0.05]), noise(n, link, rng)
    cut = np.array([0.5, -0.5, 1.5, -1.5])[site]
    return e > cut, f > cut, {"strata": site}


def families(n, link, rng):
    """Strata of four rows on average."""
    family, (e, f) = rng.integers(n // 4, size=n), noise(n, link, rng)
    mean = 2 * rng.normal(size=n // 4)[family]
    return mean + e, mean + f, {"strata": family}


def selected(n, chance, rng):
    """Return n rows, each taken with its chance, and their inverse-probability weights."""
    rows = np.flatnonzero(rng.random(len(chance)) < chance)[:n]
    return rows, 1 / chance[rows]


def by_sum(n, link, rng):
    """The chance of selection rises from 0.1 to 1 with x + y."""
    x, y = noise(20 * n, link, rng)
    rows, weights = selected(n, 0.1 + 0.9 * expit(3 * (x + y - 1)), rng)
    return x[rows], y[rows], {"weights": weights}


def by_sign(n, link, rng):
    """The chance is 1 where x and y have one sign, and 0.1 elsewhere."""
    x, y = noise(20 * n, link, rng)
    rows, weights = selected(n, np.where(x * y > 0, 1, 0.1), rng)
    return x[rows], y[rows], {"weights": weights}


def cases(n, link, rng):
    """Two events of chance 7%. Rows with either are all taken, and a tenth of the rest."""
    x, y = np.array(noise(20 * n, link, rng)) > 1.5
    rows, weights = selected(n, np.where(x | y, 1, 0.1), rng)
    return x[rows], y[rows], {"weights": weights}


def within(size, sample=by_sum):
    """Such a sample in strata of about `size` rows, with other means."""

    def draw(n, link, rng):
        (x, y, design), n_strata = sample(n, link, rng), n // size
        site = rng.integers(n_strata, size=n)
        mean = 2 * rng.normal(size=n_strata)[site]
        return x + mean, y + mean, design | {"strata": site}

    return draw


def donors(n, link, rng):
    """30 donors of uneven size, selected as by `by_sum`."""
    x, y, design = by_sum(30, link, rng)
    donor, (e, f) = rng.integers(30, size=n), noise(n, link, rng)
    return (
        x[donor] + e / 2,
        y[donor] + f / 2,
        {"groups": donor, "weights": design["weights"][donor]},
    )


def batches(n, link, rng):
    """30 donors, each measured in all four strata."""
    x, y, design = sites(n, link, rng)
    donor, (e, f) = rng.integers(30, size=n), noise(30, link, rng)
    return x + e[donor], y + f[donor], design | {"groups": donor}


DESIGNS = {
    "4 strata, other means and spreads": sites,
    "4 strata, other mixes": mixes,
    "strata of about 4 rows": families,
    "weights, selected by x + y": by_sum,
    "weights, selected by the sign of xy": by_sign,
    "weights, rare events oversampled": cases,
    "weights in strata of 25 rows": within(25),
    "weights in strata of 4 rows": within(4),
    "weights on 30 groups": donors,
    "30 groups across 4 strata": batches,
}

HARD = {"weights by the sign of xy, in strata of 4 rows": within(4, by_sign)}


def hsic(x, y, rng, **design):
    return bo.hsic_test(x, y, rng=rng, **FEW, **design).pvalue


def every_pair(x, y, rng, **design):
    """The smallest adjusted p-value, with a third column that is unrelated."""
    table = {"x": x, "y": y, "other": rng.normal(size=len(x))}
    return bo.pairwise_dependence(table, rng=rng, **FEW, **design).pairs[0].pvalue


def conditional(x, y, rng, columns=1, **design):
    """Both variables also follow a curve in z."""
    z = rng.normal(size=(len(x), columns))
    x, y = x + np.sin(2 * z[:, 0]), y + np.sin(2 * z[:, 0])
    return bo.conditional_independence_test(x, y, z, rng=rng, **FEW, **design).pvalue


def conditional_on_five(x, y, rng, **design):
    return conditional(x, y, rng, 5, **design)


def interaction(x, y, rng, **design):
    """The third variable follows x, so only y can be independent of the rest."""
    z = np.abs(x + rng.normal(size=len(x)) / 2)
    return bo.interaction_test(x, y, z, rng=rng, **FEW, **design).pvalue


def rates(options, test, names, n, repeats=1000):
    header("design", "false alarms", "plain test", "power")

    def rate(name, link, repeats, *, plain=False):
        found = []
        for rng in generators(options, (test.__name__, name, link), repeats):
            x, y, design = (DESIGNS | HARD)[name](n, link, rng)
            with warnings.catch_warnings(action="ignore", category=bo.DataWarning):
                found.append(test(x, y, rng, **({} if plain else design)) <= ALPHA)
        return f"{np.mean(found):.3f}"

    for name in names:
        row(
            name,
            rate(name, 0, repeats),
            rate(name, 0, 100, plain=True),
            rate(name, 4 / n**0.5, 100),
        )


MAIN = ["4 strata, other means and spreads", "weights, selected by x + y"]


def two_variables(options):
    """hsic_test on 100 rows, which it takes by Gram matrices."""
    rates(options, hsic, DESIGNS, 100)


def by_features(options):
    """hsic_test on 300 rows, which it takes by random features."""
    rates(options, hsic, MAIN, 300)


def pairs(options):
    """pairwise_dependence on 300 rows."""
    more = ["weights, selected by the sign of xy", "weights, rare events oversampled"]
    rates(options, every_pair, [*MAIN, *more], 300)


def given_z(options):
    """conditional_independence_test on 200 rows."""
    rates(options, conditional, [*MAIN, "weights, selected by the sign of xy"], 200)


def three_variables(options):
    """interaction_test on 80 rows."""
    rates(options, interaction, MAIN, 80)


def limits(options):
    """Where the level is not held, over 200 repeats: hsic_test, then z of five columns."""
    rates(options, hsic, HARD, 100, 200)
    print()
    rates(options, conditional_on_five, ["weights, selected by the sign of xy"], 200, 200)


def speed(options):
    """Seconds for hsic_test with 999 resamples, on one thread."""
    rng, n = np.random.default_rng(options.seed), 2_000 if options.quick else 20_000
    x, y = rng.normal(size=(2, n))
    designs = {
        "plain": {},
        "weights": {"weights": rng.uniform(1, 10, n)},
        "4 strata": {"strata": rng.integers(4, size=n)},
        "strata of about 40 rows": {"strata": rng.integers(n // 40, size=n)},
    }
    runs = {k: lambda d=d: bo.hsic_test(x, y, n_jobs=1, rng=0, **d) for k, d in designs.items()}
    header(f"{n:,} rows", "seconds")
    for name, seconds in best_times(runs, rounds=2).items():
        row(name, seconds)


if __name__ == "__main__":
    main(two_variables, by_features, pairs, given_z, three_variables, limits, speed)
