"""Dependence: agreement, level, power and speed, beside dcor, hyppo and causal-learn."""

import time
import warnings

import numpy as np
from scipy import stats

import bochner as bo
from benchmarks.common import best_times, generators, header, main, row, run_python
from bochner.kernels import Brownian, Gaussian

ALPHA = 0.05
FEW = {"n_resamples": 199, "n_jobs": 1}  # for experiments that are repeated many times


def rate(pvalues):
    return f"{np.mean(np.array(pvalues) <= ALPHA):.3f}"


def agreement(options):
    """Largest relative error against naive formulas and dcor, in float64."""
    import dcor

    header(
        "columns", "HSIC", "unbiased", "test's statistic", "Lancaster", "dCov", "dCor", "U-dCor²"
    )
    for d in (1, 5):
        errors = []
        for rng in generators(options, ("agreement", d), 20):
            n = int(rng.integers(50, 400))
            x, e, z = rng.normal(size=(3, n, d))
            y, kernel, h = x**2 + e, Gaussian(2.0), np.eye(n) - 1 / n
            k, g, m = (np.exp(-np.sum((v[:, None] - v) ** 2, axis=2) / 8) for v in (x, y, z))
            k0, g0 = k - np.eye(n), g - np.eye(n)
            unbiased = np.sum(k0 * g0) + k0.sum() * g0.sum() / (n - 1) / (n - 2)
            unbiased = (unbiased - 2 * np.sum(k0 @ g0) / (n - 2)) / (n * (n - 3))
            k, g, m = h @ k @ h, h @ g @ h, h @ m @ h
            exact = {"kernel": kernel, "dtype": "float64", "rng": rng}
            pairs = [
                (bo.hsic(x, y, kernel=kernel), np.mean(k * g)),
                (bo.hsic(x, y, kernel=kernel, unbiased=True), unbiased),
                (bo.hsic_test(x, y, **exact).statistic, np.mean(k * g)),
                (bo.interaction_test(x, y, z, **exact).statistic, np.mean(k * g * m)),
                (bo.distance_covariance(x, y), dcor.distance_covariance(x, y, method="naive")),
                (bo.distance_correlation(x, y), dcor.distance_correlation(x, y, method="naive")),
                (
                    bo.hsic(x, y, kernel=Brownian(), unbiased=True, normalize=True),
                    dcor.u_distance_correlation_sqr(x, y, method="naive"),
                ),
            ]
            errors.append([abs(ours / theirs - 1) for ours, theirs in pairs])
        row(d, *(f"{error:.0e}" for error in np.max(errors, axis=0)))


MARGINS = {
    "continuous, 3 columns": lambda n, rng: rng.normal(size=(n, 3)),
    "tied": lambda n, rng: rng.poisson(0.7, n),
    "categorical": lambda n, rng: rng.choice(list("abcde"), n, p=[0.5, 0.25, 0.15, 0.07, 0.03]),
    "heavy-tailed": lambda n, rng: rng.standard_cauchy(n),
}


def level(options):
    """False alarms at 0.05 over 1,000 repeats of 100 rows."""
    header("data", "hsic_test", "by features", "three variables", "interaction, x = y")
    for name, draw in MARGINS.items():
        pvalues = []
        for rng in generators(options, ("level", name), 1000):
            x, y, z = (draw(100, rng) for _ in range(3))
            few = {**FEW, "rng": rng}
            results = (
                bo.hsic_test(x, y, **few),
                bo.hsic_test(x, y, method="features", **few),
                bo.hsic_test(x, y, z, **few),
                bo.interaction_test(x, x, z, **few),
            )
            pvalues.append([result.pvalue for result in results])
        row(name, *map(rate, np.transpose(pvalues)))


def shapes(n, rng):
    """Yield each shape's name and a noisy sample of it."""
    x, u = rng.uniform(-1, 1, n), rng.uniform(0, 1, n)
    e, f = rng.normal(size=(2, n))
    yield "line", x, x + 1.8 * e
    yield "parabola", x, x**2 + 0.6 * e
    yield "sine", x, np.sin(4 * np.pi * x) + 0.9 * e
    yield "circle", np.cos(np.pi * x) + 0.25 * e, np.sin(np.pi * x) + 0.25 * f
    yield "cross", x, x * rng.choice([-1, 1], n) + 0.35 * e
    yield "spiral", u * np.cos(5 * np.pi * u) + 0.05 * e, u * np.sin(5 * np.pi * u) + 0.05 * f
    cell = rng.integers(4, size=n)
    yield "checkerboard", cell + u, 2 * rng.integers(2, size=n) + cell % 2 + 0.4 * e
    yield "changing variance", x, e * np.exp(0.7 * x)
    wide, noise = rng.normal(size=(2, n, 5))
    yield "linear, 5 + 5 columns", wide, 0.2 * wide + noise
    yield "product, 5 + 5 columns", wide, wide * noise + 0.5 * rng.normal(size=(n, 5))


def power(options):
    """Power at 0.05 over 200 repeats of 100 rows."""
    import dcor
    from hyppo.independence import Hsic

    tests = {
        "hsic_test": lambda x, y, rng: bo.hsic_test(x, y, rng=rng, **FEW).pvalue,
        "one bandwidth": lambda x, y, rng: (
            bo.hsic_test(x, y, kernel=Gaussian(), rng=rng, **FEW).pvalue
        ),
        "hyppo Hsic": lambda x, y, rng: Hsic().test(x, y).pvalue,
        "dcor": lambda x, y, rng: (
            dcor.independence.distance_covariance_test(
                x, y, num_resamples=199, random_state=int(rng.integers(2**31))
            ).pvalue
        ),
        "Pearson, first columns": lambda x, y, rng: stats.pearsonr(x[:, 0], y[:, 0]).pvalue,
    }
    found = {}
    for rng in generators(options, "power", 200):
        for name, x, y in shapes(100, rng):
            x, y = x.reshape(100, -1), y.reshape(100, -1)
            found.setdefault(name, []).append([t(x, y, rng) <= ALPHA for t in tests.values()])
    powers = np.mean(list(found.values()), axis=1)
    header("shape", *tests)
    averages = {"**mean, first eight**": powers[:8].mean(axis=0), "**mean**": powers.mean(axis=0)}
    for name, each in (dict(zip(found, powers, strict=True)) | averages).items():
        row(name, *(f"{value:.2f}" for value in each))


def interaction(options):
    """Rejections with z = sign(xy) times exponential noise, over 1,000 repeats of 500 rows."""
    pvalues, joint = [], []
    for rng in generators(options, "interaction", 1000):
        x, y = rng.normal(size=(2, 500))
        z = np.sign(x * y) * rng.exponential(2**-0.5, 500)
        results = [bo.hsic_test(a, b, rng=rng, **FEW) for a, b in ((x, y), (x, z), (y, z))]
        pvalues.append([result.pvalue for result in results])
        if len(pvalues) <= 300:  # power needs fewer repeats than a level
            joint.append(bo.interaction_test(x, y, z, rng=rng, **FEW).pvalue)
    header("x and y", "x and z", "y and z", "interaction_test")
    row(*map(rate, np.transpose(pvalues)), rate(joint))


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


def confounded(model, n, d, rng, correlation=0.0):
    z, (e, f) = rng.normal(size=(n, d)), rng.normal(size=(2, n))
    f = correlation * e + np.sqrt(1 - correlation**2) * f
    x, y = model(z, z.sum(axis=1) / np.sqrt(d), e, f, rng)
    return x[:, None], y[:, None], z


def conditional_test(x, y, z, rng):
    with warnings.catch_warnings(action="ignore", category=bo.DataWarning):
        return bo.conditional_independence_test(x, y, z, rng=rng, **FEW)


def _conditional_level(options, sizes):
    header("rows", "columns of z", "all 1,000", *CONFOUNDERS, "warned")
    models = list(CONFOUNDERS.values())
    for n in sizes:
        for d in (1, 5):
            results = [
                conditional_test(*confounded(models[i % 5], n, d, rng), rng)
                for i, rng in enumerate(generators(options, ("conditional", n, d), 1000))
            ]
            pvalues = [result.pvalue for result in results]
            warned = np.mean([result.details["suspect"] for result in results])
            row(n, d, rate(pvalues), *(rate(pvalues[i::5]) for i in range(5)), f"{warned:.3f}")


def conditional_level(options):
    """False alarms of the conditional test: 1,000 repeats, 200 of each kind of confounding."""
    _conditional_level(options, (200,) if options.quick else (200, 2_000))


def conditional_level_large(options):
    """The same at 20,000 rows."""
    _conditional_level(options, () if options.quick else (20_000,))


def conditional_peers(options):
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


def conditional_limits(options):
    """False alarms where the effect of five columns is too rough to learn, over 20 repeats."""
    header("effect of z", "rows", "false alarms", "of those, warned")
    for name, model in ROUGH.items():
        for n in (200, 2_000):
            draws = generators(options, (name, n), 20)
            results = [conditional_test(*confounded(model, n, 5, rng), rng) for rng in draws]
            alarms = [result.details["suspect"] for result in results if result.pvalue <= ALPHA]
            row(name, n, f"{len(alarms)} of {len(results)}", sum(alarms))


def _table(n, width, rng):
    """Return mixed columns, in which only (0, 1), (2, 3) and (4, 5) are related."""
    kinds = [
        lambda: rng.normal(size=n),
        lambda: rng.standard_cauchy(n),
        lambda: rng.poisson(0.7, n),
        lambda: rng.choice(list("abcd"), n),
        lambda: rng.permutation(n) < 4,
    ]
    a, b, c, e, f, g = rng.normal(size=(6, n))
    columns = [a, a + 2 * e, b, b**2 + 2 * f, c, np.sin(4 * c) + 0.7 * g]
    return dict(enumerate(columns + [kinds[j % 5]() for j in range(width - 6)]))


def every_pair(options):
    """Tables of 300 rows with three related pairs: any false pair, and the share found."""
    header("columns", "repeats", "any false pair", "line", "parabola", "sine")
    related = [("0", "1"), ("2", "3"), ("4", "5")]
    for width, repeats in ((11, 300), (50, 10)):
        outcomes = []
        for rng in generators(options, ("pairs", width), repeats):
            result = bo.pairwise_dependence(_table(300, width, rng), rng=rng, **FEW)
            pvalues = {pair.columns: pair.pvalue for pair in result.pairs}
            true = [pvalues.pop(pair) for pair in related]
            outcomes.append([min(pvalues.values()), *true])
        row(width, len(outcomes), *map(rate, np.transpose(outcomes)))


def speed(options):
    """Least wall-clock seconds, on all cores unless stated."""
    import dcor

    rng = np.random.default_rng(options.seed)
    x, y = rng.normal(size=(2, 1000, 10))
    a, b = rng.normal(size=(2, 100_000 if options.quick else 1_000_000))
    table = _table(10_000, 10 if options.quick else 50, rng)
    one = {"kernel": Gaussian(), "method": "exact"}
    contenders = {
        "dcor's test": lambda: dcor.independence.distance_covariance_test(x, y, num_resamples=999),
        "hsic_test, one kernel": lambda: bo.hsic_test(x, y, **one),
        "the same, one thread": lambda: bo.hsic_test(x, y, n_jobs=1, **one),
        "the same, float64": lambda: bo.hsic_test(x, y, dtype="float64", **one),
        "hsic_test, default": lambda: bo.hsic_test(x, y),
    }
    times = best_times(contenders, rounds=2 if options.quick else 3)
    header("1,000 rows, 10 + 10 columns, 999 permutations", "seconds", "times faster")
    for name, seconds in times.items():
        row(name, seconds, times["dcor's test"] / seconds)
    others = {
        f"distance_correlation, {len(a):,} rows": lambda: bo.distance_correlation(a, b),
        "dcor's, by merge sort": lambda: dcor.distance_correlation(a, b, method="mergesort"),
        f"every pair of {len(table)} columns, 10,000 rows": lambda: bo.pairwise_dependence(table),
    }
    print()
    header("job", "seconds")
    for name, seconds in best_times(others, rounds=2).items():
        row(name, seconds)


def scale(options):
    """Default `hsic_test` as the rows grow: least seconds of two, and the process's peak memory."""
    header("columns", "rows", "seconds", "times as long", "peak MB")
    for d in (1, 10):
        first = None
        for n in (10_000, 100_000) if options.quick else (100_000, 1_000_000):
            code = (
                "import timeit, numpy as np, bochner as bo\n"
                f"x, y = np.random.default_rng({options.seed}).normal(size=(2, {n}, {d}))\n"
                "print(min(timeit.repeat(lambda: bo.hsic_test(x, y), number=1, repeat=2)))"
            )
            printed, _, peak = run_python(code)
            first = first or float(printed)
            row(f"{d} + {d}", f"{n:,}", float(printed), float(printed) / first, round(peak))


if __name__ == "__main__":
    main(
        agreement,
        level,
        power,
        interaction,
        conditional_level,
        conditional_level_large,
        conditional_peers,
        conditional_limits,
        every_pair,
        speed,
        scale,
    )
