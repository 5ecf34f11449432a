"""Faults in a segment or in the joint distribution, in monitored periods and between sketches."""

import tempfile
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

import bochner as bo
from benchmarks.cold_start import weather
from benchmarks.common import DATA, as_saved, best_times, generators, header, main, row
from benchmarks.monitoring import flights, simulated_days


@cache
def census():
    """Adults of the American Community Survey, shuffled within years. Each 2,000 make a "day"."""
    table = pd.read_parquet(DATA / "models" / "census_employment.parquet")
    table = table.sample(frac=1, random_state=0).sort_values("year", kind="stable")
    table = table.drop(columns=["year", "prediction"]).rename(
        columns={"predicted_probability": "score"}
    )
    table = table.astype(dict.fromkeys(["MAR", "RELP", "CIT", "SEX", "RAC1P"], "category"))
    day = np.arange(len(table)) // 2_000
    return table.assign(date=np.datetime64("2024-01-01") + day.astype("m8[D]"))[day < day[-1]]


def rows_of(table, segment):
    held = [
        table[name].between(*own, "right")
        if isinstance(own, tuple)
        else table[name].astype(str) == own
        for name, own in segment.items()
    ]
    return np.all(held, axis=0) if held else np.zeros(len(table), bool)


def planted(table, fault, rng):
    segment, column, how, size = fault
    inside = rows_of(table, segment)
    if how == "gone":
        return table[~inside]
    values = table[column]
    changed = {
        "+": lambda: values + size,
        "×": lambda: values * size,
        "blank": lambda: np.nan,
        "noise": lambda: values + rng.normal(0, size, len(table)).round(),
    }[how]()
    return table.assign(**{column: values.where(~inside, changed)})


def in_words(fault):
    segment, column, how, size = fault
    where = ", ".join(
        f"{k} > {v[0]}" if isinstance(v, tuple) else f"{k} {v}" for k, v in segment.items()
    )
    return f"{where}: " + " ".join(
        str(each) for each in (column and f"`{column}`", how, size) if each
    )


def is_named(result, fault, table):
    """The first finding must have the column, and rows that overlap the true ones by 0.8."""
    segment, column, how, _ = fault
    found, true = rows_of(table, (first := result.findings[0]).segment), rows_of(table, segment)
    overlap = np.sum(found & true) / np.sum(found | true)
    return overlap >= 0.8 and (
        first.kind == "share" if how == "gone" else first.columns[0] == column
    )


UA_AT_LGA = {"carrier": "UA", "origin": "LGA"}
FAULTS = {  # a segment, its column, and what goes wrong. The first three guided the design.
    flights: [
        (UA_AT_LGA, "air_time", "+", 30),
        (UA_AT_LGA, "air_time", "blank", None),
        (UA_AT_LGA, None, "gone", None),
        ({"carrier": "DL", "origin": "JFK"}, "arr_delay", "+", -40),
        ({"dest": "ATL"}, "dep_delay", "blank", None),
        ({"carrier": "AA", "origin": "JFK"}, None, "gone", None),
        ({"carrier": "WN"}, "distance", "×", 1.609),
        ({"carrier": "B6", "origin": "JFK"}, "air_time", "noise", 30),
    ],
    census: [
        ({"MAR": "3", "SEX": "2"}, "AGEP", "+", 12),
        ({"CIT": "4"}, "SCHL", "blank", None),
        ({"RAC1P": "6", "SEX": "1"}, None, "gone", None),
        ({"MAR": "2"}, "score", "+", 0.2),
    ],
}


def monitored(options):
    """Runs of 10 days against the 90 before them, and 50 random days against 90 others, twice."""
    header("table", "fault", "rows", "in order: alarms", "named", "random: alarms", "named")
    for load, faults in FAULTS.items():
        table, rng = load(), np.random.default_rng(options.seed)
        dates, sample = table.date.unique(), table.sample(20_000, random_state=rng)
        starts = range(90, len(dates), 90 if options.quick else 30)
        splits = (
            [dates[i - 90 : i + 10] for i in starts],
            [dates[rng.permutation(len(dates))[:140]] for _ in range(2)],
        )
        found = [[[] for _ in splits] for _ in range(2 + len(faults))]
        for j, chosen in ((j, each) for j, own in enumerate(splits) for each in own):
            old, new = (table[table.date.isin(each)] for each in (chosen[:90], chosen[90:]))
            reference = as_saved(bo.sketch(old, time="date", rng=rng, n_jobs=1))
            for i, rows in enumerate([new, new, *(planted(new, each, rng) for each in faults)]):
                result = bo.monitor(reference, rows, segments=i > 0, n_jobs=1)
                found[i][j] += [c for c in result if c.n_rows[1]]
        names = ["none, with `segments=False`", "none", *map(in_words, faults)]
        for name, fault, own in zip(names, [None, None, *faults], found, strict=True):
            rates = []
            for days in own:
                alarms = [c for c in days if c.findings]
                named = np.mean([is_named(c, fault, sample) for c in alarms]) if fault else ""
                rates += [len(alarms) / len(days), named]
            share = f"{rows_of(sample, fault[0]).mean():.1%}" if fault else ""
            row(load.__name__, name, share, *rates)


def swapped(options):
    """Temperature and dew point swapped: runs of 10 days against the 90 before them."""
    table, found = weather(), {"as they were": [], "swapped": []}
    dates = table.date.unique()
    for i in range(90, len(dates), 20):
        old, new = (table[table.date.isin(each)] for each in (dates[i - 90 : i], dates[i : i + 10]))
        reference = as_saved(bo.sketch(old, time="date", rng=options.seed, n_jobs=1))
        found["as they were"] += bo.monitor(reference, new, n_jobs=1)
        found["swapped"] += bo.monitor(
            reference, new.assign(temp=new.dewp, dewp=new.temp), n_jobs=1
        )
    header("new days", "alarms", "`signal_differs`", "the broken order is a finding")
    for name, days in found.items():
        told = [any("'dewp' is above 'temp'" in str(f) for f in c.findings) for c in days]
        signal = [c.verdict == "signal_differs" for c in days]
        row(name, *np.mean([[bool(c.findings) for c in days], signal, told], axis=1))


def sketched(options):
    """Two saved sketches of 10,000 random rows each, with and without their segments."""
    header("table", "fault", "found", "named", "found with `segments=False`")
    for load, faults in FAULTS.items():
        table = load().drop(columns=["date", "tailnum"], errors="ignore")
        found = {}
        for rng in generators(options, load.__name__, 8):
            x, y = (rows := table.sample(20_000, random_state=rng))[:10_000], rows[10_000:]
            a = as_saved(bo.sketch(x, rng=rng, n_jobs=1))
            for fault in faults:
                b = as_saved(bo.sketch(planted(y, fault, rng), like=a, rng=rng, n_jobs=1))
                run = partial(bo.compare, a, b, n_resamples=99, rng=rng, n_jobs=1)
                own, plain = run(), run(segments=False)
                named = bool(own.findings) and is_named(own, fault, rows)
                found.setdefault(in_words(fault), []).append(
                    [own.pvalue <= 0.05, named, plain.pvalue <= 0.05]
                )
        for name, each in found.items():
            row(load.__name__, name, *np.mean(each, axis=0))


def cost(options):
    """Seconds on one core to sketch, and the size of the file, without segments and with them."""
    wide = simulated_days(np.random.default_rng(options.seed), 200, 0.5, (500, 1500), 20)
    header("table", "periods", "seconds", "with segments", "MB", "with segments", "cells")
    for name, table in {"flights": flights(), "20 columns": wide}.items():
        for time in (None, "date"):
            runs = {
                on: partial(bo.sketch, table, time=time, segments=on, rng=0, n_jobs=1)
                for on in (False, True)
            }
            seconds, sizes = best_times(runs, 2).values(), []
            for run in runs.values():
                with tempfile.TemporaryDirectory() as folder:
                    bo.save(made := run(), path := Path(folder) / "sketch")
                    sizes.append(path.stat().st_size / 1e6)
            cells = len((made.plan if time else made).segment_map.cells) - 1
            row(
                f"{name}, {len(table):,} rows",
                len(made.periods) if time else "",
                *seconds,
                *sizes,
                cells,
            )


if __name__ == "__main__":
    warnings.simplefilter("ignore", bo.DataWarning)
    main(monitored, swapped, sketched, cost)
