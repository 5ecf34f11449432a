"""Level and power under pairs, strata, weights, missing cells and many groups, at α = 0.05."""

import warnings
from collections import Counter

import numpy as np
import pandas as pd
from scipy import stats

import bochner as bo
from benchmarks.common import DATA, generators, header, main, row
from benchmarks.problems import DEPENDENT_ROWS, DESIGNS, many_groups
from benchmarks.two_sample import QUICKLY


def found_units(options):
    """False alarms with no option given, where the rows are not independent."""
    header("rows", "any verdict", "repeats", "a unit was found", "`groups=False`")
    for name, draw in DEPENDENT_ROWS.items():
        for repeats in (400, 2000):
            runs, plain = [], []
            for repeat, rng in enumerate(generators(options, (name, repeats), repeats)):
                result = bo.compare(*(tables := draw(rng)), rng=rng, **QUICKLY)
                runs.append([result.pvalue <= 0.05, "unit" in result.settings])
                if repeat < 20:
                    plain.append(bo.compare(*tables, groups=False, rng=rng, **QUICKLY).pvalue)
            alarms, found = np.mean(runs, axis=0)
            if alarms <= 0.07:
                break
        row(name, alarms, len(runs), found, np.mean(np.array(plain) <= 0.05))


def independent_rows(options):
    """Power against a shift in 300 independent rows a side, with and without the detection."""
    header("rows", "no option", "`groups=False`", "a unit was found")
    for name, arrange in _ARRANGEMENTS.items():
        runs = []
        for repeat, rng in enumerate(generators(options, name, 200)):
            x, y = (arrange(_independent(rng, shift)) for shift in (0, 0.4))
            result = plain = bo.compare(x, y, rng=repeat, **QUICKLY)
            if found := "unit" in result.settings:  # or else the two calls are one computation
                plain = bo.compare(x, y, groups=False, rng=repeat, **QUICKLY)
            runs.append([result.pvalue <= 0.05, plain.pvalue <= 0.05, found])
        row(name, *np.mean(runs, axis=0))


def _independent(rng, shift, n=300):
    u, site = rng.gamma(2, size=n), rng.integers(4, size=n)
    v = 0.7 * u + 0.5 * site + rng.normal(size=n) + shift
    return pd.DataFrame({"u": u, "v": v, "site": np.array([*"dbca"])[site]})


_ARRANGEMENTS = {
    "shuffled": lambda t: t,
    "shuffled, with a row number": lambda t: t.assign(id=t.index),
    "sorted by the column that changed": lambda t: t.sort_values("v"),
    "sorted by another, then numbered": lambda t: t.sort_values("u").assign(id=t.index),
    "sorted by a category": lambda t: t.sort_values("site"),
    "sorted by a category and a column": lambda t: t.sort_values(["site", "u"]),
    "sorted by a column that was dropped": lambda t: t.sort_values("u").drop(columns="u"),
    "sorted by a category that was dropped": lambda t: t.sort_values("site").drop(columns="site"),
}


def level(options):
    """False alarms with one distribution, and with one signal when B has extra noise."""
    header("design", "any verdict", "`signal_differs` with noise", "plain: any", "plain: signal")
    for name, draw in DESIGNS.items():
        ours, plain = [], []
        for repeat, rng in enumerate(generators(options, name, 1000)):
            x, y, design = draw(rng)
            noisy = y + 0.7 * rng.normal(size=y.shape)
            for alarms, given in ((ours, design), (plain, None))[: 1 + (repeat % 10 == 0)]:
                same, other = (_compare(x, b, given, rng) for b in (y, noisy))
                alarms.append([_in_values(same, "pvalue"), _in_values(other, "signal_pvalue")])
        row(name, *np.mean(ours, axis=0), *np.mean(plain, axis=0))


def _compare(x, y, design, rng):
    """With no design, compare the complete rows, and leave the unit to be found in the data."""
    if design is None:
        x, y = (each[~np.isnan(each).any(axis=1)] for each in (x, y))
    return bo.compare(x, y, rng=rng, **design or {}, **QUICKLY)


def _in_values(result, pvalue):
    """Where one sample alone has gaps the verdict is rightly a difference: count other findings."""
    if not any(f.kind == "missingness" and abs(f.size) > 0.2 for f in result.findings):
        return getattr(result, pvalue) <= 0.05
    return any(
        f.kind != "missingness" and (f.signal or pvalue == "pvalue") for f in result.findings
    )


def groups(options):
    """False alarms of the one test over all groups, and of any group against the rest."""
    header("groups", "`pvalue`", "`signal_pvalue` with noise", "any group's signal", "plain")
    for n_groups, sizes in ((3, (30, 300)), (20, (10, 80)), (160, (5, 40))):
        alarms, plain = [], []
        for repeat, rng in enumerate(generators(options, n_groups, 1000)):
            same, noisy = many_groups(rng, n_groups, sizes)
            a, b = (bo.compare_groups(t, "group", rng=rng, **QUICKLY) for t in (same, noisy))
            each = min((s.signal_pvalue for s in b.standings), default=np.nan)
            alarms.append([a.pvalue <= 0.05, b.signal_pvalue <= 0.05, each <= 0.05])
            if repeat % 10 == 0:
                plain.append(_any_plain_test(same, rng))
        first, second, third = np.mean(alarms, axis=0)
        row(n_groups, first, second, third if b.standings else "", np.mean(plain))


def _any_plain_test(table, rng):
    """Say whether `mmd_test` rejects for any group against the rest, with no adjustment."""
    rows, group = np.c_[table["a"], table["b"]], table["group"]
    tests = (
        bo.mmd_test(rows[group == g], rows[group != g][:500], rng=rng, **QUICKLY)
        for g in np.unique(group)
    )
    return any(each.pvalue <= 0.05 for each in tests)


def paired_power(options):
    """Power on a normal shift within pairs whose correlation is 0.9."""
    header("pairs", "shift (sd of differences)", "t-test", "`signal_differs`", *_TESTS, "unpaired")
    for n, shift in ((20, 0.5), (20, 0.75), (100, 0.2), (100, 0.3)):
        pvalues = []
        for rng in generators(options, (n, shift), 1000):
            x, y = 3 * rng.normal(size=n) + rng.normal(size=(2, n))
            y += shift * 2**0.5
            given = {"paired": True, "rng": rng, "n_jobs": 1}
            pvalues.append(
                [
                    stats.ttest_rel(x, y).pvalue,
                    bo.compare(x, y, **given).signal_pvalue,
                    *(test(x, y, **given).pvalue for test in _TESTS.values()),
                    bo.mmd_test(x, y, rng=rng, **QUICKLY).pvalue,
                ]
            )
        row(n, shift, *np.mean(np.array(pvalues) <= 0.05, axis=0))


_TESTS = {f"`{name}`": getattr(bo, name) for name in ("mmd_test", "phase_test", "asymmetry_test")}


def real_data(options):
    """Personality items of 400 men and 400 women with cells blanked, and two prices of books."""
    people = pd.read_parquet(DATA / "designs" / "personality.parquet")
    items = [f"{trait}{i}" for trait in "ACENO" for i in range(1, 6)]
    header("comparison", "result")
    for share in (0.1, 0.15, 0.2, 0.3):
        verdicts = Counter()
        for rng in generators(options, share, 20):
            x, y = (
                rows[items].sample(400, random_state=rng).mask(rng.random((400, 25)) < share)
                for _, rows in people.groupby("gender")
            )
            verdicts[bo.compare(x, y, rng=rng).verdict] += 1
        row(f"{share:.0%} of cells blanked", ", ".join(f"{v} {n}" for v, n in verdicts.items()))
    books = pd.read_csv(DATA / "designs" / "textbooks.csv")
    for paired in (False, True):
        result = bo.compare(books.ucla_new, books.amaz_new, paired=paired, rng=options.seed)
        row(f"textbooks, paired={paired}", f"p = {result.pvalue:.3g}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", bo.DataWarning)
    main(found_units, independent_rows, level, groups, paired_power, real_data)
