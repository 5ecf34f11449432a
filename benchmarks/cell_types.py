"""Studies of a few donors with many cells each: changes within a type, and changes of mix."""

from functools import partial
from itertools import combinations, product

import numpy as np
import pandas as pd
from scipy import stats

import bochner as bo
from benchmarks.common import DATA, best_times, generators, header, main, row

SHARES = np.array([0.08, 0.3, 0.25, 0.17, 0.12, 0.08])
TYPES = np.array([*"UVWXYZ"])
compare = partial(bo.compare, n_resamples=499, n_jobs=1)


def study(rng, donors=(8, 8), *, cells=250, markers=6, paired=False, times=1, change=None):
    """Draw cells of six types, whose sd is 1 within a donor and type.

    Donors differ in their number of cells, their mix, each marker (sd 0.2) and each marker in each
    type (sd 0.1). In B the first type is `times` as common, and `change` adds to the first marker.
    """
    centres, own = rng.normal(0, 1.5, (6, markers)), rng.normal(0, 0.2, (max(donors), markers))
    tables = []
    for in_b, n in enumerate(donors):
        shares = SHARES * rng.lognormal(0, 0.15, (n, 6))
        shares[:, 0] *= times**in_b * (1 - SHARES[0]) / (1 - SHARES[0] * times**in_b)
        shares /= shares.sum(axis=1, keepdims=True)
        counts = rng.multinomial(rng.integers(0.6 * cells, 1.4 * cells, n), shares)
        donor, kind = np.divmod(np.repeat(np.arange(6 * n), counts.ravel()), 6)
        effects = own[:n] if paired else rng.normal(0, 0.2, (n, markers))
        effects = effects[:, None] + rng.normal(0, 0.1, (n, 6, markers))
        x = centres[kind] + effects[donor, kind] + rng.normal(size=(len(kind), markers))
        if in_b and change:
            x[:, 0] += change(rng, x[:, 0], kind)
        table = pd.DataFrame(x).add_prefix("m").assign(type=TYPES[kind])
        tables.append(table.assign(donor=[f"d{i + 100 * in_b * (not paired)}" for i in donor]))
    return tables


def in_one_type(size):
    return lambda rng, x, kind: size * (kind == 0)


def t_tests(a, b, by="type", paired=False):
    """Return the q-values of t-tests on donors' medians, by level and marker."""
    x, y = (t.groupby(["donor", by]).median().unstack() for t in (a, b))
    x, y = x.align(y, axis=None if paired else 1)
    test = stats.ttest_rel if paired else partial(stats.ttest_ind, equal_var=False)
    pvalues = pd.Series(test(x, y, nan_policy="omit").pvalue, x.columns).dropna()
    return pd.Series(stats.false_discovery_control(pvalues), pvalues.index)


def _leads(result, column, segment):
    return [(f.columns, f.segment) for f in result.findings[:1]] == [((column,), segment)]


def one_type(options):
    """The share of runs whose first finding is the marker and the type, with 8% of the cells."""
    header("design", "shift (sd)", "default", '`segments="type"`', "`segments=False`", "t-tests")
    designs = {
        "8 and 8 donors": ({}, {}),
        'the same, `strata="type"`': ({}, {"strata": "type"}),
        "8 paired donors": ({"paired": True}, {"paired": True}),
        "4 and 4 donors": ({"donors": (4, 4)}, {}),
    }
    for name, size in [*product(designs, [1.5]), ("8 and 8 donors", 0.7)]:
        (drawn, design), found = designs[name], []
        for rng in generators(options, (name, size), 30):
            a, b = study(rng, change=in_one_type(size), **drawn)
            run = partial(compare, a, b, groups="donor", rng=rng, **design)
            leads = (_leads(run(segments=s), "m0", {"type": "U"}) for s in (True, "type", False))
            found.append([*leads, t_tests(a, b, paired="paired" in design)["m0", "U"] <= 0.05])
        row(name, size, *np.mean(found, axis=0))


def mix(options):
    """That type is three times as common, and no marker has changed."""
    header("design", "its share is the only finding", "markers are blamed", "offsets are blamed")
    for name, design in {
        "8 and 8 donors": {"groups": "donor"},
        "8 paired donors": {"groups": "donor", "paired": True},
        "2,000 independent rows": {"groups": False, "exclude": "donor"},
    }.items():
        found = []
        for rng in generators(options, name, 40):
            tables = study(rng, times=3, paired="paired" in design)
            if not design["groups"]:
                tables = _independent(rng, *tables)
            result = compare(*tables, rng=rng, **design)
            kinds = [(f.kind, f.columns, f.interval is not None) for f in result.findings]
            blamed = any(f.columns != ("type",) for f in result.findings)
            only = kinds == [("category_shares", ("type",), True)]
            found.append([only, blamed, "Offsets" in str(result)])
        row(name, *np.mean(found, axis=0))


def _independent(rng, a, b):
    """Give each cell the markers of a random cell of its type, from either table."""
    both = pd.concat([a, b], ignore_index=True)
    order = both.groupby("type")["m0"].transform(lambda own: rng.permutation(own.index))
    return [both.loc[part].reset_index(drop=True) for part in np.split(order.values, [len(a)])]


def all_rows(options):
    """Changes in all cells of 8 and 8 donors: what the search costs, and what it then reports."""
    header("change", "power", "with `segments=False`", "a segment comes first")
    changes = {
        "shifted by 0.5": lambda rng, x, kind: 0.5,
        "shifted by 2": lambda rng, x, kind: 2,
        "times 1.2": lambda rng, x, kind: 0.2 * x,
        "noise of sd 0.8": lambda rng, x, kind: rng.normal(0, 0.8, len(x)),
    }
    for name, change in changes.items():
        found = []
        for rng in generators(options, name, 60):
            tables, seed = study(rng, change=change), rng.integers(2**32)
            on, off = (
                compare(*tables, groups="donor", segments=s, rng=seed) for s in (True, False)
            )
            first = any(each.segment for each in on.findings[:1])
            found.append([on.pvalue <= 0.05, off.pvalue <= 0.05, first])
        row(name, *np.mean(found, axis=0))


def nulls(options):
    """False alarms with `segments="type"`. Under noise, they are verdicts of `signal_differs`."""
    header("design", "verdict", "any q ≤ 0.05")
    noise = {"change": lambda rng, x, kind: rng.normal(0, 2, len(x))}
    for name, (drawn, design) in {
        "8 and 8 donors": ({}, {}),
        "8 paired donors, noise in B": ({"paired": True, **noise}, {"paired": True}),
        "12 and 4 donors, noise in B": ({"donors": (12, 4), **noise}, {}),
        "8 and 8 donors of 20 cells": ({"cells": 20}, {}),
    }.items():
        found = []
        for rng in generators(options, name, 60):
            tables = study(rng, **{"cells": 100, "markers": 4} | drawn)
            result = compare(*tables, groups="donor", segments="type", rng=rng, **design)
            pvalue = result.signal_pvalue if "change" in drawn else result.pvalue
            found.append([pvalue <= 0.05, _discoveries(result).any()])
        row(name, *np.mean(found, axis=0))


def _discoveries(result):
    return result.estimates.to_pandas().set_index(["segment", "column"])["qvalue"] <= 0.05


def _stimulation():
    cells = pd.read_parquet(DATA / "cells/bcr_xl.parquet")
    return cells, (cells.pop("condition") == "BCR-XL").to_numpy()


def stimulation(options):
    """Stimulated blood of 8 donors: the first finding, and pairs of type and signalling marker."""
    cells, in_b = _stimulation()
    a, b = cells[~in_b], cells[in_b]
    run = partial(compare, a, b, groups="donor", paired=True, rng=options.seed)
    print(f"By default: {run().findings[0]}\n")
    found = _discoveries(run(segments="cell_type")).drop("").reset_index()
    plain = t_tests(*(t.filter(regex="^p|donor|cell_type") for t in (a, b)), "cell_type", True)
    header("pairs", "found at q ≤ 0.05", "by t-tests on medians")
    signalling = found["qvalue"][found["column"].str.startswith("p")]
    row(len(signalling), signalling.sum(), (plain <= 0.05).sum())


def real_nulls(options):
    """Runs that find anything: a verdict, or a q-value of at most 0.05 in any level and column."""
    header("data", "runs", "verdict", "any q", "either", "t-tests on medians")
    cells, stimulated = _stimulation()
    donor = pd.factorize(cells["donor"])[0]
    flips = [np.array([False, *each])[donor] for each in product([False, True], repeat=7)]
    controls = pd.read_parquet(DATA / "cells/kang_controls.parquet")
    donor = pd.factorize(controls["donor"])[0]
    halves = [np.isin(donor, [0, *each]) for each in combinations(range(1, 8), 3)]
    for name, table, splits, paired in (
        ("conditions flipped within donors", cells, [stimulated ^ each for each in flips], True),
        ("4 against 4 untreated donors", controls, halves, False),
    ):
        found = []
        for in_b in splits[1 :: 10 if options.quick else 1] + splits[:1] * (not options.quick):
            a, b = table[~in_b], table[in_b]
            result = compare(
                a, b, groups="donor", paired=paired, segments="cell_type", rng=options.seed
            )
            alarms = result.verdict != "no_difference", _discoveries(result).any()
            found.append([*alarms, any(alarms), t_tests(a, b, "cell_type", paired).min() <= 0.05])
        row(name, len(found), *np.mean(found, axis=0))


def speed(options):
    """Seconds for `compare` on one core."""
    header("study", "`segments=False`", "default", "a named column")
    rng, (cells, in_b) = np.random.default_rng(options.seed), _stimulation()
    more = {f"c{j}": lambda t: rng.choice([*"abcd"], len(t)) for j in range(4)}
    for name, (tables, column, paired) in {
        "8 and 8 donors, 4,000 cells": (study(rng), "type", False),
        "the same, with a change of mix": (study(rng, times=3), "type", False),
        "the same, with five categories": ([t.assign(**more) for t in study(rng)], "type", False),
        "stimulated blood, 103,483 cells": ([cells[~in_b], cells[in_b]], "cell_type", True),
    }.items():
        run = partial(compare, *tables, groups="donor", paired=paired, n_resamples=999, rng=0)
        times = best_times({s: partial(run, segments=s) for s in (False, True, column)}, 3)
        row(name, *times.values())


if __name__ == "__main__":
    main(one_type, mix, all_rows, nulls, stimulation, real_nulls, speed)
