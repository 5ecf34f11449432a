"""Comparing like with like: samples that are selected on covariates."""

import warnings
from contextlib import suppress
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
from scipy import special, stats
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


def _sites(n_sites, n, value, shares=(0.5, 0.5)):
    """Return a problem in which `value` draws a column from each row's site and its sign, ±1.

    That sign goes by the site's parity, and is the other way round in B.
    """

    def draw(rng):
        for side, share in zip((1, -1), shares, strict=True):
            site = 2 * rng.integers(n_sites // 2, size=n) + (rng.random(n) < share)
            y = value(site, side * (2.0 * (site % 2) - 1), rng)
            yield pd.DataFrame({"site": np.char.add("s", site.astype(str)), "y": y})

    return draw


def _curves(n, value, older=0.0):
    """The same with three covariates, from which and the sample's sign `value` draws a column."""

    def draw(rng):
        for side in (1, -1):
            z = rng.normal(older * (side < 0), 1, (3, n))
            yield pd.DataFrame({"y": value(z, side, rng), "z0": z[0], "z1": z[1], "z2": z[2]})

    return draw


def _bought(log_odds, rng):
    return np.where(rng.random(len(log_odds)) < expit(log_odds), "yes", "no")


def _surveyed(rng):
    """B's survey took rows with high values a fifth as often."""
    x, y = swapped(rng)
    y = y[(y.y < 2.5) | (rng.random(len(y)) < 0.2)]
    return x.assign(w=1.0), y.assign(w=np.where(y.y < 2.5, 1.0, 5.0))


def _with_donors(rng):
    for each in swapped(rng):
        donor = rng.integers(10, size=len(each))
        yield each.assign(donor=donor, y=each.y + rng.normal(size=10)[donor] / 2)


swapped = _sites(2, 500, lambda site, sign, rng: rng.normal(1 + sign))
reversed_relation = _curves(1500, lambda z, side, rng: _bought(2 * side * z[0], rng))
BY_SITE, BY_Z = {"strata": "site"}, {"given": ["z0", "z1", "z2"]}
CANCELLING = {
    "two sites swap 0 and 2, `strata`": (swapped, BY_SITE),
    "the same, `given`": (swapped, {"given": "site"}),
    "the same, streamed": (lambda rng: [iter([each]) for each in swapped(rng)], BY_SITE),
    "the same, weighted": (_surveyed, {**BY_SITE, "weights": "w"}),
    "the same, 10 donors at both sites": (_with_donors, {**BY_SITE, "groups": "donor"}),
    "200 sites of 5 + 5 rows, ±1 sd": (
        _sites(200, 1000, lambda site, sign, rng: rng.normal(site % 3 + sign / 2)),
        BY_SITE,
    ),
    "two sites swap sds of 1 and 2": (
        _sites(2, 500, lambda site, sign, rng: rng.normal(0, 1.5 + sign / 2)),
        BY_SITE,
    ),
    "ten sites swap shares of 27% and 73%": (
        _sites(10, 500, lambda site, sign, rng: _bought(sign, rng)),
        BY_SITE,
    ),
    "logit(2z) against logit(−2z)": (reversed_relation, {"given": "z0", "columns": "y"}),
    "a slope of ±0.5, and B's covariates higher": (
        _curves(500, lambda z, side, rng: rng.normal(side * (z[0] - 0.25) / 2 + z[1]), 0.5),
        BY_Z,
    ),
    "±z0 · z1": (_curves(500, lambda z, side, rng: rng.normal(side * z[0] * z[1])), BY_Z),
}


def cancelling(options):
    """Changes that cancel on average, with a tolerance of 0.2: 40 repeats."""
    header("change", "found", "as signal", "with a segment", "within tolerance", "outside")
    for name, (draw, design) in CANCELLING.items():
        found = []
        for rng in generators(options, name, 40):
            run = bo.compare(*draw(rng), tolerance=0.2, rng=rng, n_jobs=1, **design)
            verdicts = run.verdict != "no_difference", run.verdict == "signal_differs"
            where = any(each.segment for each in run.findings)
            found.append([*verdicts, where, *(run.within_tolerance is b for b in (True, False))])
        row(name, *np.mean(found, axis=0))


def everywhere(options):
    """A shift that is the same among all like rows, or none: 200 repeats."""
    header("design", "shift", "found", "with a segment")
    cases = {
        "4 strata of 100 + 100 rows": (
            _sites(4, 400, lambda s, _, rng: rng.normal(s)),
            BY_SITE,
            0.18,
        ),
        "50 strata of 8 + 8": (_sites(50, 400, lambda s, _, rng: rng.normal(s)), BY_SITE, 0.19),
        "300 + 300 rows, confounded": (
            _curves(300, lambda z, _, rng: rng.normal(z[0]), 0.5),
            {"given": "z0", "columns": "y"},
            0.23,
        ),
    }
    for name, (draw, design, shift) in cases.items():
        found = []
        for rng in generators(options, name, 200):
            x, y = draw(rng)
            run = bo.compare(x, y.assign(y=y.y + shift), rng=rng, **design, **QUICKLY)
            found.append([run.pvalue <= 0.05, any(vars(f).get("segment") for f in run.findings)])
        row(name, shift, *np.mean(found, axis=0))


def trial(rng, n, d, p, shift, imbalance=0.0):
    """Return outcomes of which p baselines explain half the variance, and those, for two arms."""
    arm, z = np.repeat([0, 1], n), rng.normal(size=(2 * n, p))
    z[:, 0] += imbalance * arm
    slopes = rng.normal(size=(p, d))
    y = z @ (slopes / np.linalg.norm(slopes, axis=0)) + rng.normal(size=(len(z), d))
    return y + np.outer(arm, shift), z, arm


def ancova(y, z, arm):
    """Return the p-values of t-tests with Bonferroni's correction, and of MANCOVA."""
    lines = np.c_[np.ones(len(z)), z]
    left, label = (each - lines @ np.linalg.lstsq(lines, each)[0] for each in (y, arm))
    d, freedom = y.shape[1], len(y) - lines.shape[1]
    each = (label @ left) ** 2 / np.sum(left**2, axis=0) / (label @ label)
    joint = label @ left @ np.linalg.lstsq(left, label)[0] / (label @ label)
    bonferroni = min(1, d * stats.beta.sf(each.max(), 0.5, (freedom - 1) / 2))
    return bonferroni, stats.beta.sf(joint, d / 2, (freedom - d) / 2)


def compare_arms(y, z, arm, rng, **more):
    table = pd.DataFrame(y).add_prefix("y").join(pd.DataFrame(z).add_prefix("z")).assign(**more)
    given = [name for name in table if name[0] == "z"]
    return bo.compare(
        table[arm == 0], table[arm == 1], given=given, rng=rng, n_resamples=399, n_jobs=1
    )


def trials(options):
    """Randomised trials, with a shift that the textbook's test finds about 60% of the time."""
    header(
        "shift in",
        "rows each",
        "outcomes",
        "covariates",
        "textbook",
        "any verdict",
        "signal",
        "set aside",
    )
    in_one = [(10, 1, 1), (10, 10, 3), (30, 3, 2), (100, 10, 1)]
    for in_all, (n, d, p) in [
        *product([False], in_one),
        *product([True], [(10, 3, 3), (30, 10, 2), (100, 3, 1)]),
    ]:
        alpha, freedom = (
            (0.05, (d, 2 * n - d - p - 1)) if in_all else (0.05 / d, (1, 2 * n - p - 2))
        )
        square = special.ncfdtrinc(*freedom, 0.4, stats.f.isf(alpha, *freedom))
        size, found = np.sqrt(2 * square / n / (1 - p / (2 * n - 1))), []
        for rng in generators(options, (in_all, n, d, p), 150):
            way = rng.choice([-1, 1], d) / d**0.5 if in_all else np.eye(d)[0]
            run = compare_arms(*(data := trial(rng, n, d, p, size * way)), rng)
            pvalues = np.array([ancova(*data)[in_all], run.pvalue, run.signal_pvalue])
            found.append([*(pvalues <= 0.05), any(run.adjustment.n_set_aside)])
        row("all" if in_all else "one", n, d, p, *np.mean(found, axis=0))


def small_nulls(options):
    """False alarms with two numbers, and a category that follows a covariate: 300 repeats."""
    header("rows each", "covariates", "its difference, in sds", "any verdict", "refused")
    for n, p, imbalance in [(10, 2, 0.0), (10, 1, 1.2), (30, 1, 0.7)]:
        alarms, draws = [], generators(options, (n, p, imbalance), 300)
        for rng in draws:
            y, z, arm = trial(rng, n, 2, p, [0, 0], imbalance)
            with suppress(bo.InputError):
                run = compare_arms(y, z, arm, rng, kind=_bought(2 * z[:, 0], rng))
                alarms.append(run.pvalue <= 0.05)
        row(n, p, imbalance, np.mean(alarms), 1 - len(alarms) / len(draws))


if __name__ == "__main__":
    warnings.simplefilter("ignore", bo.DataWarning)
    main(level, power, designs, cancelling, everywhere, trials, small_nulls)
