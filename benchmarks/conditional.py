"""The conditional test: smooth and rough confounding, real tables, and causal-learn's tests."""

import time
import warnings

import numpy as np
import pandas as pd
from scipy import stats

import bochner as bo
from benchmarks.common import DATA, generators, header, main, row
from benchmarks.dependence import ALPHA, FEW, rate


def _post_nonlinear(z, u, e, f, rng):
    links = [np.positive, np.square, lambda t: t**3, np.tanh, lambda t: np.exp(-np.abs(t))]
    return links[rng.integers(5)](u + e / 2), links[rng.integers(5)](u + f / 2)


def _plus_noise(effect):
    return lambda z, u, e, f, rng: (effect(z, u) + e / 2, effect(z, u) + f / 2)


# Each gives x and y from z, the scaled sum u of its columns, and two noises.
CONFOUNDERS = {
    "post-nonlinear": _post_nonlinear,
    "one direction": _plus_noise(lambda z, u: np.sin(2 * u) + u**2 / 2),
    "additive": _plus_noise(lambda z, u: np.sum(np.sin(2 * z) + np.abs(z), axis=1)),
    "product": _plus_noise(lambda z, u: z[:, 0] * z[:, -1] + np.tanh(z[:, z.shape[1] // 2])),
    "noise scale": lambda z, u, e, f, rng: (np.exp(u / 2) * e, np.exp(u / 2) * f),
}
ROUGH = {
    "jump": _plus_noise(lambda z, u: np.sign(u)),
    "sin(z₁z₂) + z₃z₄": _plus_noise(lambda z, u: np.sin(z[:, 0] * z[:, 1]) + z[:, 2] * z[:, 3]),
}
GUIDED = {  # the design of the doubts, on other seeds
    "a staircase in z₁ − 2z₂": _plus_noise(lambda z, u: np.floor(z[:, 0] - 2 * z[:, 1]) / 2),
    "a checkerboard": _plus_noise(lambda z, u: np.sign(np.sin(2 * z[:, 0]) * np.sin(2 * z[:, 1]))),
    "ripples, cos 4‖z‖": _plus_noise(lambda z, u: np.cos(4 * np.linalg.norm(z, axis=1))),
    "which column is largest": _plus_noise(lambda z, u: z.argmax(axis=1) / 2),
    "the sign of z₁z₂z₃": _plus_noise(lambda z, u: np.sign(z[:, :3].prod(axis=1)) / 2),
}
HELD_OUT = {  # these played no part in the design
    "a disc, z₁² + z₂² < 1": _plus_noise(lambda z, u: 1.5 * (z[:, 0] ** 2 + z[:, 1] ** 2 < 1)),
    "a sawtooth in z₃, and a kink": _plus_noise(lambda z, u: z[:, 2] % 1 + abs(z[:, 0] - z[:, 1])),
    "a pinwheel in z₄ and z₅": _plus_noise(lambda z, u: np.sin(3 * np.arctan2(z[:, 3], z[:, 4]))),
    "sin(3z₁ + 2z₂²)": _plus_noise(lambda z, u: np.sin(3 * z[:, 0] + 2 * z[:, 1] ** 2)),
}


def confounded(model, n, d, rng, correlation=0.0):
    z, (e, f) = rng.normal(size=(n, d)), rng.normal(size=(2, n))
    f = correlation * e + np.sqrt(1 - correlation**2) * f
    x, y = model(z, z.sum(axis=1) / np.sqrt(d), e, f, rng)
    return x[:, None], y[:, None], z


def conditional_test(x, y, z, rng, **design):
    with warnings.catch_warnings(action="ignore", category=bo.DataWarning):
        return bo.conditional_independence_test(x, y, z, rng=rng, **FEW, **design)


def shares(results):
    """Return how often the test rejects, does so with no doubt, and is inconclusive."""
    rejects, suspect = np.array([[r.pvalue <= ALPHA, r.details["suspect"]] for r in results]).T
    return rejects.mean(), np.mean(rejects & ~suspect), suspect.mean()


def smooth(options):
    """Five kinds of smooth confounding in turn. For power, the noises correlate by 4 / √rows."""
    header("rows", "columns of z", "repeats", "false alarms", "`suspect`", "power", "`suspect`")
    models = list(CONFOUNDERS.values())
    for n, d, repeats in (
        (200, 1, 400),
        (200, 5, 400),
        (2_000, 1, 200),
        (2_000, 5, 200),
        (20_000, 5, 100),
    ):
        draws = (n, d), repeats
        (alarms, _, doubted), (_, power, inconclusive) = (
            shares(
                conditional_test(*confounded(models[i % 5], n, d, rng, correlation), rng)
                for i, rng in enumerate(generators(options, *draws))
            )
            for correlation in (0.0, 4 / np.sqrt(n))
        )
        row(f"{n:,}", d, repeats, alarms, doubted, power, inconclusive)


def rough(options, effects=HELD_OUT | ROUGH):
    """Rough effects of five columns, at 2,000 rows: 200 repeats, and 20 for power."""
    header("effect of z", "p ≤ 0.05", "and not `suspect`", "power at a correlation of 0.2")
    for name, model in effects.items():
        null, linked = (
            shares(
                conditional_test(*confounded(model, 2_000, 5, rng, correlation), rng)
                for rng in generators(options, name, repeats)
            )
            for correlation, repeats in ((0.0, 200), (0.2, 20))
        )
        row(name, *null[:2], linked[1])


def guided(options):
    """The same for the further effects that guided the design."""
    rough(options, GUIDED)


def rare_events(rng, n=400):
    x, y = (rng.random((2, n)) < 0.015) * rng.exponential(size=(2, n))
    return x, y, rng.normal(size=(n, 2))


def unrelated_days(flights, rng, n_days=40):
    """Delays at the same hours of two unrelated days. Both grow with the hour."""
    days = rng.choice(flights.index.levels[0], (2, n_days), replace=False)
    hours = np.tile(np.repeat(np.arange(6, 21), 2), n_days)
    cells = [zip(np.repeat(each, 30), hours, strict=True) for each in days]
    x, y = ([rng.choice(flights.get(cell, [np.nan])) for cell in each] for each in cells)
    return x, y, hours, np.repeat(np.arange(n_days), 30)


def delays_by_hour():
    flights = pd.read_parquet(DATA / "designs" / "flights_2013.parquet").dropna()
    return flights.groupby(["date", flights.sched_dep_time // 100]).dep_delay.agg(list)


def awkward(options):
    """False alarms with rare events, and with days of flights, over 200 repeats."""
    header("data", "p ≤ 0.05", "p ≤ 0.01")

    def rates(name, draw):
        pvalues = np.array([draw(rng).pvalue for rng in generators(options, name, 200)])
        row(name, np.mean(pvalues <= 0.05), np.mean(pvalues <= 0.01))

    def days(rng, grouped):
        *data, day = unrelated_days(flights, rng)
        return conditional_test(*data, rng, groups=day if grouped else None, nan_policy="omit")

    rates("1.5% non-zero, 400 rows", lambda rng: conditional_test(*rare_events(rng), rng))
    flights = delays_by_hour()
    rates("40 days of 30 flights, as `groups`", lambda rng: days(rng, True))
    rates("the same, as single rows", lambda rng: days(rng, False))


def fisher_z(x, y, z):
    given = np.c_[z, np.ones(len(z))]
    a, b = (each - given @ np.linalg.lstsq(given, each)[0] for each in (x[:, 0], y[:, 0]))
    return 2 * stats.norm.sf(
        np.arctanh(abs(np.corrcoef(a, b)[0, 1])) * (len(z) - z.shape[1] - 3) ** 0.5
    )


def sachs(options):
    """F1 of "independent" (p > 0.05) over 100 queries on 1,755 cells."""
    from causallearn.utils.KCI.KCI import KCI_CInd

    cells, queries = (
        pd.read_csv(DATA / "dependence" / f"{n}.csv") for n in ("sachs", "sachs_queries")
    )
    queries = queries[:: 10 if options.quick else 1]
    tests = {
        "Bochner": lambda *data: conditional_test(*data, options.seed).pvalue,
        "Fisher's z": fisher_z,
        "KCI": lambda *data: KCI_CInd().compute_pvalue(*data)[0],
    }
    header("test", "F1", "of 50 independent, kept", "of 50 dependent, found")
    truth = queries.independent.to_numpy(bool)
    for name, test in tests.items():
        data = (
            [cells[names.split()].to_numpy() for names in each]
            for each in queries.to_numpy()[:, :3]
        )
        kept = np.array([test(*each) for each in data]) > ALPHA
        right = np.sum(kept & truth)
        row(name, 2 * right / (kept.sum() + truth.sum()), right, np.sum(~kept & ~truth))


def peers(options):
    """The conditional test beside causal-learn's, on the same five kinds of confounding."""
    from causallearn.utils.KCI.KCI import KCI_CInd
    from causallearn.utils.RCIT.RCIT import RCIT

    tests = {
        "Bochner": lambda *data: conditional_test(*data, 0).pvalue,
        "KCI": lambda *data: KCI_CInd().compute_pvalue(*data)[0],
        "RCIT": lambda *data: RCIT().compute_pvalue(*data)[0],
    }
    plans = {200: (100, 100, 100), 2_000: (30, 5, 30), 20_000: (10, 0, 10)}
    models = list(CONFOUNDERS.values())
    np.random.seed(options.seed)  # noqa: NPY002  (the peers draw from NumPy's global generator)
    header("rows", "columns of z", "test", "repeats", "level", "power", "CPU seconds")
    for n in [200] if options.quick else plans:
        for d in (1, 5):
            for (name, test), repeats in zip(tests.items(), plans[n], strict=True):
                if not repeats:
                    continue
                start, rates = time.process_time(), []
                for correlation in (0.0, 4 / np.sqrt(n)):
                    draws = generators(options, ("peers", n, d), repeats)
                    data = (
                        confounded(models[i % 5], n, d, rng, correlation)
                        for i, rng in enumerate(draws)
                    )
                    rates.append(rate([test(*each) for each in data]))
                seconds = (time.process_time() - start) / (2 * len(draws))
                row(n, d, name, len(draws), *rates, seconds)


if __name__ == "__main__":
    main(smooth, rough, guided, awkward, sachs, peers)
