"""Comparing like with like: samples that are selected on covariates."""

import warnings
from contextlib import suppress
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit

import bochner as bo
from benchmarks.common import DATA, generators, header, main, row
from benchmarks.problems import labelled
from benchmarks.two_sample import QUICKLY


def scaled(column):
    return (column - column.mean()) / column.std()


@cache
def _table(name):
    if name == "magic":
        return pd.DataFrame(labelled("magic")["g"]).add_prefix("x")
    return pd.read_parquet(DATA / "designs" / f"{name}.parquet")


def some_of(name, columns, n, rng):
    table = _table(name)
    return table.iloc[rng.choice(len(table), n, replace=False)][columns]


def flights(n, rng):
    """Long flights, and those to a random half of the airports, lean to B."""
    rows = some_of("flights_2013", ["air_time", "distance", "dest"], n, rng)
    codes, airports = pd.factorize(rows.dest)
    return (
        rows,
        ["distance", "dest"],
        0.8 * scaled(rows.distance) + rng.choice([-0.5, 0.5], len(airports))[codes],
    )


def schools(n, rng):
    given = ["SES", "Minority", "Sex", "Sector"]
    rows = some_of("schools", ["MathAch", *given], n, rng)
    leaning = 0.8 * scaled(rows.SES) + (rows.Sector == "Catholic") - (rows.Minority == "Yes")
    return rows, given, leaning


def magic(n, rng):
    """Five columns are compared, given three that have much to do with them."""
    rows = some_of("magic", [f"x{j}" for j in range(8)], n, rng)
    size, length, width = (scaled(rows[name].rank()) for name in ("x2", "x0", "x1"))
    return rows, ["x0", "x1", "x2"], 0.7 * size - 0.5 * length + 0.4 * size * width


def jumps(n, rng):
    """Selection and both columns jump at the same places: along an axis, at a corner, aslant."""
    z = rng.normal(size=(5, n))
    return _stepped(z, [z[0] > 0.3, (z[1] > 0) & (z[2] > 0), z[3] + z[4] > 0], rng)


def other_jumps(n, rng):
    """These played no part in the design: a band, a parabola, and a plane in skewed columns."""
    z = np.vstack([rng.uniform(-2, 2, (3, n)), rng.gamma(3, size=(2, n))])
    return _stepped(z, [abs(z[0]) < 0.8, z[1] > z[2] ** 2 - 1, z[3] > 2 * z[4] - 2], rng)


def _stepped(z, sides, rng):
    steps = 1.0 * np.array(sides)
    values = np.array([[2, 1, 1], [1, -1, 2]]) @ steps + rng.normal(size=(2, z.shape[1]))
    given = [f"z{j}" for j in range(5)]
    return pd.DataFrame(np.vstack([values, z]).T, columns=["u", "v", *given]), given, steps.sum(0)


def smooth(n, rng):
    """Five columns, of whose variance two covariates explain a third."""
    z = rng.normal(size=(2, n))
    effects = np.array([z[0], z[1], z[0] * z[1], np.abs(z[0]) / 0.6, (z[0] + z[1]) / 2**0.5])
    values = effects / 2**0.5 + rng.normal(size=(5, n))
    rows = pd.DataFrame(np.vstack([values, z]).T, columns=[*"uvwxy", "z0", "z1"])
    return rows, ["z0", "z1"], 0.6 * z[0] + 0.4 * z[1]


PROBLEMS = {"flights": flights, "schools": schools, "MAGIC": magic, "jumps": jumps}
PROBLEMS["other jumps"] = other_jumps


def selected(problem, n, rng):
    """Return samples of about n rows each, and the covariates that alone decide between them."""
    rows, given, leaning = problem(2 * n, rng)
    in_b = rng.random(2 * n) < expit(np.asarray(leaning - leaning.mean()))
    return rows[~in_b], rows[in_b], given


def with_noise(rows, given, rng):
    others = rows.drop(columns=given)
    return rows.assign(**(others + 0.5 * others.std().to_numpy() * rng.normal(size=others.shape)))


def level(options):
    """False alarms at 1,000 + 1,000 rows: 500 repeats, and 50 of the plain test."""
    header("table", "any verdict", "`signal_differs` with noise", "plain test", "share explained")
    for name, problem in PROBLEMS.items():
        runs, noisy, plain = [], [], []
        for i, rng in enumerate(generators(options, name, 500)):
            x, y, given = selected(problem, 1000, rng)
            runs.append(bo.compare(x, y, given=given, rng=rng, **QUICKLY))
            noisy.append(
                bo.compare(x, with_noise(y, given, rng), given=given, rng=rng, **QUICKLY).verdict
            )
            if i < 50:
                plain.append(bo.compare(x, y, exclude=given, rng=rng, **QUICKLY).pvalue <= 0.05)
        row(
            name,
            np.mean([run.verdict != "no_difference" for run in runs]),
            np.mean([verdict == "signal_differs" for verdict in noisy]),
            np.mean(plain),
            np.median([share for run in runs if (share := run.adjustment.explained) is not None]),
        )


def power(options):
    """A shift of 0.2 sd in one of five columns, in turn, at 1,000 + 1,000 rows: 200 repeats."""
    header("table", "found", "and named first", "interval covers it")
    for name, problem in {"MAGIC": magic, "simulated": smooth}.items():
        found = []
        for i, rng in enumerate(generators(options, ("power", name), 200)):
            x, y, given = selected(problem, 1000, rng)
            column = x.columns.drop(given)[i % 5]
            shift = 0.2 * pd.concat([x, y])[column].std()
            run = bo.compare(
                x, y.assign(**{column: y[column] + shift}), given=given, rng=rng, n_jobs=1
            )
            low, high = run.adjustment.means[column].interval
            first = [each.columns for each in run.findings[:1]] == [(column,)]
            found.append([run.verdict != "no_difference", first, low <= shift <= high])
        row(name, *np.mean(found, axis=0))


def donors(n, rng):
    """Age belongs to the donor, and B's donors are older."""
    age, donor = rng.normal(50, 12, n), np.repeat(np.arange(n), 40)
    values = (age / 10 + rng.normal(size=n) / 2)[donor] + rng.normal(size=(2, len(donor)))
    rows = pd.DataFrame({"u": values[0], "v": values[1], "age": age[donor], "donor": donor})
    in_b = (rng.random(n) < expit((age - 50) / 12))[donor]
    return rows[~in_b], rows[in_b], {"given": "age", "groups": "donor"}


def whole_schools(n, rng):
    """Schools go to B whole, by their size and their pupils' mean standing."""
    rows = _table("schools")
    rows = rows.assign(standing=rows.groupby("School").SES.transform("mean"))
    each = rows.groupby("School")[["standing", "Size"]].first()
    in_b = (rng.random(len(each)) < expit(scaled(each) @ [1, 0.5]))[rows.School].to_numpy()
    rows = rows[["MathAch", "standing", "Size", "School"]]
    return rows[~in_b], rows[in_b], {"given": ["standing", "Size"], "groups": "School"}


def whole_days(n, rng):
    """Days go to A or B at random, each with its own winds. B keeps more of the long flights."""
    rows = some_of("flights_2013", ["air_time", "distance", "date"], 40_000, rng)
    day = rng.permutation(365)[pd.factorize(rows.date)[0]]
    in_b, long = day % 2 == 1, rng.random(len(rows)) < expit(scaled(rows.distance))
    kept = (day < n) & (in_b == long)
    return rows[kept & ~in_b], rows[kept & in_b], {"given": "distance", "groups": "date"}


def survey(n, rng):
    """B's survey took rows with high values of u three times as often."""
    x, y, given = selected(smooth, n, rng)
    y = y[(y.u > 0) | (rng.random(len(y)) < 1 / 3)]
    return (
        x.assign(weight=1.0),
        y.assign(weight=np.where(y.u > 0, 1.0, 3.0)),
        {"given": given, "weights": "weight"},
    )


def few_rows(n, rng):
    x, y, given = selected(magic, n, rng)
    return x, y, {"given": given}


def designs(options):
    """Any verdict under other designs, over 200 repeats."""
    header("design", "any verdict", "refused for want of overlap")
    cases = {
        "30 donors": (donors, 30),
        "160 schools": (whole_schools, 160),
        "40 days of flights": (whole_days, 40),
        "sampling weights": (survey, 500),
        "100 + 100 rows of MAGIC": (few_rows, 100),
    }
    for name, (draw, n) in cases.items():
        alarms, draws = [], generators(options, name, 200)
        for rng in draws:
            x, y, design = draw(n, rng)
            with suppress(bo.InputError):
                alarms.append(bo.compare(x, y, rng=rng, **design, **QUICKLY).pvalue <= 0.05)
        row(name, np.mean(alarms), 1 - len(alarms) / len(draws))


if __name__ == "__main__":
    warnings.simplefilter("ignore", bo.DataWarning)
    main(level, power, designs)
