"""Screens: many groups against one control, beside t-tests and copairs."""

import tempfile
import time
import warnings

import numpy as np
import pandas as pd
from scipy import stats

import bochner as bo
from benchmarks.common import DATA, generators, header, main, row

FDR = 0.05
NOISES = {
    "normal": lambda rng, x: x,
    "t3": lambda rng, x: rng.standard_t(3, x.shape) / 3**0.5,
    "wells of varied scale": lambda rng, x: x / np.sqrt(rng.chisquare(3, (len(x), 1))),
    "lognormal": lambda rng, x: np.exp(x) / 2.16,
    "outliers": lambda rng, x: x * np.where(rng.random((len(x), 1)) < 0.02, 8, 1),
    "failures": lambda rng, x: x - 6 * (rng.random((len(x), 1)) < 0.02),
    "missing": lambda rng, x: np.where(rng.random(x.shape) < 0.2, np.nan, x),
}


def simulate(
    rng,
    *,
    n_groups=400,
    wells=3,
    controls=16,
    plates=4,
    width=10,
    noise="normal",
    active=0.1,
    change="shift",
    size=4.0,
    cells=1,
    one_plate=False,
    positions=False,
):
    """Return a screen and its active groups. `controls` is per plate, and `size` in wells' sds."""
    group = np.r_[np.zeros(controls * plates, int), np.repeat(1 + np.arange(n_groups), wells)]
    plate = np.where(one_plate & (group > 0), group, np.arange(len(group))) % plates
    well = np.arange(len(group)) // (plates if positions else 1)
    x = 0.7**0.5 * rng.normal(size=(len(group), width)) + 0.3**0.5 * rng.normal(size=(len(well), 1))
    x = NOISES[noise](rng, x)
    if positions:
        x = 0.5**0.5 * (x + rng.normal(size=x.shape)[well])
    moved = np.eye(width)[rng.integers(width, size=1 + n_groups)]
    if change == "dense":
        moved = rng.normal(size=moved.shape) / width**0.5
    is_active = np.r_[False, rng.random(n_groups) < active]
    moved = (moved * is_active[:, None])[group]
    if change == "spread":
        x *= 1 + moved * (size - 1)
    elif change == "two peaks":
        x = np.where(moved, 0.95 * rng.choice([-1, 1], x.shape) + 0.31 * x, x)
    else:
        x += size * moved
    if one_plate:
        x *= rng.uniform(0.5, 2, plates)[plate, None]
    x += 2 * rng.normal(size=(plates, width))[plate]
    if cells > 1:
        x = np.repeat(x, cells, axis=0) + rng.normal(0, 2, (len(x) * cells, width))
    names = np.char.add("g", group.astype(str))
    table = pd.DataFrame(x).add_prefix("y")
    for name, values in {"compound": names, "plate": plate, "well": well}.items():
        table[name] = np.repeat(values, cells)
    return table, set(names[is_active[group]])


def bochner(table, control="g0"):
    design = {"strata": "plate", "groups": "well"}
    return bo.compare_groups(table, "compound", control=control, **design, rng=0, n_jobs=1).hits


def t_tests(table, control="g0"):
    """Student's test on the wells' means less the plate's control, with Bonferroni over columns."""
    wells = table.groupby(["compound", "plate", "well"]).mean(numeric_only=True)
    wells = wells.sub(wells.loc[control].groupby("plate").mean(), level="plate")
    mean, sd, n = (wells.groupby("compound").agg(how) for how in ("mean", "std", "count"))
    samples = [each.drop(control).fillna(0).to_numpy() for each in (mean, sd, n)]
    samples += [each.loc[control].to_numpy() for each in (mean, sd, n)]
    with warnings.catch_warnings(action="ignore"):
        pvalues = np.nan_to_num(stats.ttest_ind_from_stats(*samples).pvalue, nan=1)
    pvalues = (pvalues.min(axis=1) * mean.shape[1]).clip(0, 1)
    return list(mean.drop(control).index[stats.false_discovery_control(pvalues) <= FDR])


def copairs(table, control="g0"):
    """Mean average precision against the control's wells, with plates scaled by median and MAD."""
    from copairs import map as precision

    keys = ["compound", "plate", "well"]
    x = table.drop(columns=keys)
    x = x - x.groupby(table.plate).transform("median")
    x = (x / x.abs().groupby(table.plate).transform("median")).to_numpy()
    meta = table[keys].reset_index(drop=True)
    meta["reference"] = np.where(meta.compound == control, meta.index, -1)
    same = ["compound", "reference"]
    found = precision.average_precision(meta, x, same, [], [], same, progress_bar=False)
    found = found[found.compound != control]
    with tempfile.TemporaryDirectory() as cache:
        quietly = {"progress_bar": False, "max_workers": 1, "cache_dir": cache}
        found = precision.mean_average_precision(found, ["compound"], 100_000, FDR, 0, **quietly)
    return list(found.compound[found.below_corrected_p])


def rates(options, cases, repeats):
    header("screen", "false share", "found", "t-tests: false share", "found")
    for name, settings in cases.items():
        results = []
        for rng in generators(options, name, repeats):
            table, active = simulate(rng, **settings)
            found = [{*method(table)} for method in (bochner, t_tests)]
            false = [len(hits - active) / max(len(hits), 1) for hits in found]
            results.append([false, [len(hits & active) / max(len(active), 1) for hits in found]])
        row(name, *(f"{each:.3f}" for each in np.mean(results, axis=0).T.ravel()))


ONE_WELL = {"wells": 1, "cells": 20, "n_groups": 200}
MANY_ROWS = {"wells": 100, "n_groups": 50, "controls": 250}
CASES = {
    "3 wells": {},
    "2 wells": {"wells": 2},
    "1 well of 20 cells, 6 sd": ONE_WELL | {"size": 6},
    "8 controls in all": {"controls": 8, "plates": 1},
    "2 controls a plate": {"controls": 2},
    "1 control a plate, 6 plates": {"controls": 1, "plates": 6, "wells": 6},
    "t with 3 degrees of freedom": {"noise": "t3"},
    "wells of varied scale": {"noise": "wells of varied scale"},
    "lognormal": {"noise": "lognormal", "wells": 4},
    "2% of wells 8 times as noisy": {"noise": "outliers"},
    "the same, 1 well, 8 sd": ONE_WELL | {"noise": "outliers", "size": 8},
    "2% of wells fail": {"noise": "failures"},
    "20% of cells missing": {"noise": "missing"},
    "one plate each, gains of 0.5 to 2": {"one_plate": True},
    "one position on all plates, 5 sd": {"positions": True, "wells": 4, "size": 5},
    "20 cells a well": {"cells": 20, "n_groups": 150},
    "all of 50 columns, 5 sd in all": {"change": "dense", "width": 50, "size": 5},
    "sd 1.5 times as large, 100 rows": MANY_ROWS | {"change": "spread", "size": 1.5},
    "two peaks, 100 rows": MANY_ROWS | {"change": "two peaks"},
}


def simulated(options):
    """The false discovery rate and power, with a tenth of the groups active."""
    rates(options, CASES, 20)


def inert(options):
    """With no active group, the false share is the chance of any hit."""
    cases = {name: each | {"active": 0} for name, each in CASES.items() if "change" not in each}
    rates(options, cases, 20)


def largest(options):
    """20,000 groups of two wells, of which 20 are active."""
    size = {"n_groups": 20_000, "wells": 2, "plates": 50, "active": 0.001, "size": 8}
    rates(options, {n: size | {"noise": n} for n in ("normal", "t3", "outliers")}, 3)


def real_rows(options):
    """Random groups of real rows, with their ties, tails, categories and blanks: any hit?"""
    flights = pd.read_parquet(DATA / "designs" / "flights_2013.parquet")
    tables = {
        "flights": flights.drop(columns=["date", "tailnum", "dest"]),
        "MAGIC": pd.read_parquet(DATA / "two_sample" / "magic.parquet"),
        "cytometry": pd.read_parquet(DATA / "cells" / "bcr_xl.parquet").iloc[:, 2:],
    }
    sizes = {"1,000 of 2 rows, 200 controls": (1_000, 2, 200), "100 of 30, 100": (100, 30, 100)}
    header("table", *sizes)
    for name, table in tables.items():
        cells = []
        for n_groups, n_rows, n_controls in sizes.values():
            group = np.r_[np.zeros(n_controls, int), np.repeat(1 + np.arange(n_groups), n_rows)]
            draws = generators(options, (name, n_rows), 20)
            screens = (table.sample(len(group), random_state=rng).assign(g=group) for rng in draws)
            alarms = [bool(bo.compare_groups(t, "g", control=0, rng=0).hits) for t in screens]
            cells.append(f"{sum(alarms)} of {len(alarms)}")
        row(name, *cells)


def nelisa(options):
    """Hits among 304 compounds, and how often half of the control's positions give any."""
    table = pd.read_parquet(DATA / "screens" / "nelisa_compounds.parquet")
    table = table.drop(columns=["name", "control_type", "target"])
    controls = table[table.compound == "DMSO"]
    header("method", "hits", "splits of the control with any hit")
    for method in (bochner, t_tests, copairs):
        try:
            hits = method(table, "DMSO")
        except ImportError:
            continue
        alarms = []
        for rng in generators(options, "nelisa", 10 if method is copairs else 50):
            stand_ins = controls.well.isin(rng.permutation(controls.well.unique())[:32])
            split = controls.assign(compound=controls.well.where(stand_ins, "DMSO"))
            alarms.append(bool(method(split, "DMSO")))
        row(method.__name__, len(hits), f"{sum(alarms)} of {len(alarms)}")


def standings(options):
    """Without a control: 40 shifted and 60 inert groups of 100 rows and 3 columns."""
    header("shift (sd)", "runs that flag an inert group", "shifted groups flagged")
    group = np.repeat(np.arange(100), 100)
    for shift in (0.5, 0.75, 1, 3):
        found = []
        for rng in generators(options, shift, 12):
            x = rng.normal(size=(len(group), 3)) + np.outer(group < 40, [shift, 0, 0])
            table = pd.DataFrame(x).assign(g=group)
            result = bo.compare_groups(table, "g", rng=0, n_resamples=199, n_jobs=1)
            flagged = np.array([int(s.name) for s in result.standings if s.pvalue <= 0.05])
            found.append([np.any(flagged >= 40), np.sum(flagged < 40) / 40])
        row(shift, *np.mean(found, axis=0))


def speed(options):
    """Processor time of 1,000 groups of 100 rows and 50 columns, against 10,000 control rows."""
    (rng,) = generators(options, "speed", 1)[:1]
    table, _ = simulate(rng, n_groups=1_000, wells=100, controls=10_000, plates=1, width=50, size=1)
    table = table.drop(columns=["plate", "well"])
    x, y = (table[table.compound == name].drop(columns="compound") for name in ("g0", "g1"))

    def seconds(run, rounds):
        times = []
        for _ in range(rounds):
            start = time.process_time()
            run()
            times.append(time.process_time() - start)
        return min(times)

    one = seconds(lambda: bo.compare(x, y, rng=0, n_jobs=1), 3)
    whole = seconds(lambda: bo.compare_groups(table, "compound", control="g0").to_pandas(), 2)
    header("one `compare` (s)", "the screen (s)", "ratio")
    row(one, whole, whole / one)


if __name__ == "__main__":
    main(simulated, inert, largest, real_rows, nelisa, standings, speed)
