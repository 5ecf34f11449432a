"""Whether findings name the right columns, and whether dependent rows keep the level."""

from collections import Counter
from functools import partial

import numpy as np
import pandas as pd

import bochner as bo
from benchmarks import problems
from benchmarks.common import DATA, generators, header, main, row
from benchmarks.two_sample import QUICKLY


def flipped_table(rng, n, correlation):
    a, b, *others = rng.normal(size=(7, n))
    table = {"a": a, "b": correlation * a + (1 - correlation**2) ** 0.5 * b}
    table |= {f"x{j}": column for j, column in enumerate(others)}
    table["x0"] = 1e5 * np.exp(0.5 * table["x0"])
    table["x1"][rng.choice(n, 3, replace=False)] = np.nan
    return table | {"site": rng.choice(["north", "south", "west"], n)}


def flipped_correlation(options):
    """+0.7 against −0.7 in one pair of eight columns, 200 and 150 rows."""
    header("noise", "the pair is first", "verdicts")
    for noise in ("symmetric", "independent"):
        first, verdicts = [], Counter()
        for rng in generators(options, "flipped", 200):
            x, y = flipped_table(rng, 200, 0.7), flipped_table(rng, 150, -0.7)
            result = bo.compare(x, y, noise=noise, rng=rng, n_jobs=1)
            first.append([f.columns for f in result.findings[:1]] == [("a", "b")])
            verdicts[result.verdict] += 1
        row(noise, np.mean(first), ", ".join(f"{v} {n}" for v, n in verdicts.most_common()))


def one_of_fifty(options):
    """50 columns, half of them skewed, 500 + 500 rows."""

    def draw(rng):
        return np.hstack([rng.normal(size=(500, 25)), problems.SIGNALS["χ²"](rng, 500, 25)])

    def shifted(rng):
        j = rng.integers(50)
        result = bo.compare(draw(rng), draw(rng) + 0.4 * np.eye(50)[j], rng=rng, **QUICKLY)
        return [f.columns for f in result.findings[:1]] == [(str(j),)]

    def same(rng):
        return bool(bo.compare(draw(rng), draw(rng), rng=rng, **QUICKLY).findings)

    def noisy(rng):
        y = draw(rng) + 0.7 * rng.normal(size=(500, 50))
        return any(f.signal for f in bo.compare(draw(rng), y, rng=rng, **QUICKLY).findings)

    header("case", "share of runs")
    for name, run, repeats in [
        ("one column shifted by 0.4 sd: it is named first", shifted, 100),
        ("no difference: any finding", same, 300),
        ("noise only: any finding of signal", noisy, 300),
    ]:
        row(name, np.mean([run(rng) for rng in generators(options, name, repeats)]))


def collinear_table(rng, n):
    """Two categories, five measurements, and three more that nearly follow from those."""
    a, b, c, d, e = rng.normal(size=(5, n))
    errors = 0.1 * rng.normal(size=(3, n))
    table = {"a": a, "b": b, "c": c, "d": d, "e": np.exp(0.4 * e), "copy": a + errors[0]}
    table |= {"total": a + b + c + errors[1], "gap": c - d + errors[2]}
    return pd.DataFrame(
        table | {"site": rng.choice([*"nsew"], n), "sex": rng.choice(["f", "m"], n)}
    )


def blame_cases():
    """Each draws two tables, and names the columns that changed in each of its changes."""

    def halves(table, rng, n):
        rows = table.sample(2 * n, random_state=rng).reset_index(drop=True)
        return rows[:n], rows[n:].reset_index(drop=True)

    def shifted(draw, size, names=None):
        def case(rng):
            a, b = draw(rng)
            name = str(rng.choice(names or a.select_dtypes("float").columns))
            return a, b.assign(**{name: b[name] + size * a[name].std()}), [{name}]

        return case

    def made(rng):
        return collinear_table(rng, 300), collinear_table(rng, 300)

    def real(path, n, drop):
        return lambda rng: halves(pd.read_parquet(DATA / path).drop(columns=drop), rng, n)

    def widened(rng):
        a, b = made(rng)
        return a, b.assign(total=b.total + 1.5 * rng.normal(size=300)), [{"total"}]

    def broken_sum(rng, shift=0.0):
        a, b = made(rng)
        b = b.assign(total=b.total + 0.25 * rng.normal(size=300), e=b.e + shift * a.e.std())
        return a, b, [{"total"}] + [{"e"}] * bool(shift)

    def rule(rng):
        x, y = rng.normal(size=(2, 600, 8))
        y[:, 2] = np.abs(y[:, 2]) * np.sign(y[:, 0] * y[:, 1])
        return x, y, [{"0", "1", "2"}]

    magic = real("two_sample/magic.parquet", 1000, "label")
    flights = real("designs/flights_2013.parquet", 300, ["date", "tailnum", "dest"])
    return {
        "MAGIC, `fAsym` + 1 sd": shifted(magic, 1, ["fAsym"]),
        "MAGIC, any column + 0.4 sd": shifted(magic, 0.4),
        "flights, any column + 0.4 sd": shifted(flights, 0.4),
        "collinear, any column + 0.4 sd": shifted(made, 0.4),
        "collinear, any column + 0.15 sd": shifted(made, 0.15),
        "collinear, much noise in one": widened,
        "collinear, a sum holds less well": broken_sum,
        "the same, and another column + 1 sd": partial(broken_sum, shift=1.0),
        "a rule among three columns": rule,
    }


def blame(options):
    """Whether the findings name what changed, and nothing else; 40 repeats."""
    header("change", "a cause is first", "all are named", "untouched ones are blamed", "one each")
    for name, case in blame_cases().items():
        outcomes = []
        for rng in generators(options, name, 40):
            x, y, causes = case(rng)
            found = [{*f.columns} for f in bo.compare(x, y, rng=rng, **QUICKLY).findings]
            hits = np.array([[cause <= f for cause in causes] for f in found] or np.zeros((0, 1)))
            named = bool(found) and hits.any(axis=0).all()
            blamed = any(f.isdisjoint(set().union(*causes)) for f in found)
            outcomes.append([hits[:1].any(), named, blamed, named and len(found) == len(causes)])
        row(name, *np.mean(outcomes, axis=0))


def dependent_rows(options):
    """False alarms when rows share donors or form AR(1) series with ρ = 0.9."""

    def donors(n):
        def draw(rng):
            (x, x_donors), (y, y_donors) = problems.donors(rng, n), problems.donors(rng, n)
            return x, y, {"groups": (x_donors, y_donors)}

        return draw

    def series(length):
        def draw(rng):
            x, y = np.split(problems.autoregressive(rng, 5000), 2)
            return x, y, {"block_length": length}

        return draw

    cells = {
        "10 + 10 donors": donors(10),
        "2,500 + 2,500 steps, block_length=100": series(100),
        '2,500 + 2,500 steps, "auto"': series("auto"),
    }
    tests = "`mmd_test`", "`phase_test`", "any verdict", "`signal_differs` with noise"
    header("samples", *tests, "`mmd_test` on single rows")
    for name, draw in cells.items():
        alarms, naive = [], []
        for repeat, rng in enumerate(generators(options, name, 400)):
            x, y, units = draw(rng)
            noisy, shared = y + 0.7 * rng.normal(size=y.shape), {"rng": rng, **units, **QUICKLY}
            pvalues = [
                bo.mmd_test(x, y, **shared).pvalue,
                bo.phase_test(x, noisy, **shared).pvalue,
                bo.compare(x, y, **shared).pvalue,
                bo.compare(x, noisy, **shared).signal_pvalue,
            ]
            alarms.append(np.array(pvalues) <= 0.05)
            if repeat % 10 == 0:
                naive.append(bo.mmd_test(x, y, rng=rng, **QUICKLY).pvalue <= 0.05)
        row(name, *np.mean(alarms, axis=0), np.mean(naive))


def effect_size(options):
    """The effect size when one of d normal columns is shifted."""
    header("d", "rows each", "true shift (sd)", "mean estimate", "95% intervals that cover it")
    for d, n, shift in [(1, 5000, 0.1), (1, 30, 0.5), (5, 200, 0.0), (5, 200, 0.5), (10, 300, 2.0)]:
        effects = []
        for rng in generators(options, (d, n), 100):
            x, y = rng.normal(size=(2, n, d))
            effects.append(bo.compare(x, y + shift * np.eye(d)[0], rng=rng, **QUICKLY).effect_size)
        covered = [effect.interval[0] <= shift <= effect.interval[1] for effect in effects]
        row(d, f"{n:,}", shift, np.mean([effect.size for effect in effects]), np.mean(covered))


def one_scale(options):
    """Effect sizes in 1,000 + 1,000 white wines, over 10 splits and two seeds for each."""
    wine = pd.read_csv(DATA / "two_sample" / "winequality-white.csv", sep=";").drop_duplicates()
    sds = wine.std().to_numpy()
    changes = {
        "none": lambda b, rng: b,
        "jitter of 0.01 sd": lambda b, rng: b + 0.01 * sds * rng.normal(size=b.shape),
        "noise of 0.5 sd": lambda b, rng: b + 0.5 * sds * rng.normal(size=b.shape),
        "one column + 0.5 sd": lambda b, rng: b + 0.5 * sds * np.eye(len(sds))[8],
        "each column shuffled": lambda b, rng: rng.permuted(b, axis=0),
    }
    header("change", "mean size", "least", "greatest", "largest move with the seed")
    for name, change in changes.items():
        sizes = []
        for rng in generators(options, name, 10):
            a, b = rng.permutation(wine.to_numpy())[:2000].reshape(2, 1000, -1)
            b = change(b, rng)
            sizes.append([bo.compare(a, b, rng=k, **QUICKLY).effect_size.size for k in (0, 1)])
        row(name, np.mean(sizes), np.min(sizes), np.max(sizes), np.ptp(sizes, axis=1).max())


if __name__ == "__main__":
    main(flipped_correlation, one_of_fifty, blame, dependent_rows, effect_size, one_scale)
