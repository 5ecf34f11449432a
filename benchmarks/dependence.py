"""Dependence: agreement, level, power and speed, beside dcor, hyppo and causal-learn."""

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
        every_pair,
        speed,
        scale,
    )
