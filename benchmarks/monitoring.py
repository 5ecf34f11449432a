"""Monitoring days of flights and simulated days, beside plain checks of each column."""

import tempfile
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

import bochner as bo
from benchmarks.common import DATA, as_saved, best_times, generators, header, main, row, run_python


@cache
def flights():
    table = pd.read_parquet(DATA / "designs" / "flights_2013.parquet")
    return table.assign(date=pd.to_datetime(table.date))


def shuffled(days, rng):
    return days.assign(air_time=days.groupby("date").air_time.transform(rng.permutation))


def swapped(days, rng):
    return days.assign(origin=days.origin.astype(str).replace({"JFK": "LGA", "LGA": "JFK"}))


def in_seconds(days, rng):
    return days.assign(air_time=days.air_time * np.where(rng.random(len(days)) < 0.02, 60, 1))


BUGS = {  # the column, and what goes wrong with every day of a table
    "`air_time` shuffled": ("air_time", shuffled),
    "two airports swapped": ("origin", swapped),
    "2% of `air_time` in seconds": ("air_time", in_seconds),
    "`distance` in km": ("distance", lambda days, _: days.assign(distance=1.609 * days.distance)),
}


def by_ks(reference, days):
    """Test each numeric column of each day against 20,000 of the reference's rows."""
    numbers = reference.sample(20_000, random_state=0).select_dtypes("number")
    usual = {name: np.sort(column.dropna()) for name, column in numbers.items()}
    return [
        min(stats.ks_2samp(usual[n], day[n].dropna(), method="asymp").pvalue for n in usual)
        <= 0.05 / len(usual)
        for _, day in days.groupby("date")
    ]


def by_bands(reference, days):
    """Flag a day on which a column's mean is three sd from that of the reference's days."""
    usual, new = (each.groupby("date").mean(numeric_only=True) for each in (reference, days))
    return ((new - usual.mean()).abs() > 3 * usual.std()).any(axis=1)


def random_days(options):
    """120 random days as the reference, and the other 245 as new: 20 draws, and 3 for KS."""
    table, found = flights(), {name: [] for name in ("no bug", *BUGS)}
    for i, rng in enumerate(generators(options, "days", 20)):
        chosen = table.date.isin(rng.choice(table.date.unique(), 120, replace=False))
        rows, reference = table[chosen], as_saved(bo.sketch(table[chosen], time="date", rng=rng))
        for name, (column, bug) in {"no bug": (None, lambda days, _: days), **BUGS}.items():
            new = bug(table[~chosen], rng)
            result = bo.monitor(reference, new)
            named = [column in each.findings[0].columns for each in result if each.findings]
            signal = np.mean([verdict == "signal_differs" for verdict in result.verdicts])
            ks = np.mean(by_ks(rows, new)) if i < 3 else np.nan
            found[name].append(
                [
                    np.mean(result.alarms),
                    signal,
                    np.mean(named) if column else np.nan,
                    ks,
                    by_bands(rows, new).mean(),
                ]
            )
    header(
        "new days", "alarms", "`signal_differs`", "column in first finding", "KS", "means ± 3 sd"
    )
    for name, rates in found.items():
        row(
            name,
            *("" if np.isnan(each).all() else np.nanmean(each) for each in np.transpose(rates)),
        )


def in_order(options):
    """Each day from April to December against the 90 before it, also with each bug."""
    table, rng = flights(), np.random.default_rng(options.seed)
    year = as_saved(bo.sketch(table, time="date", rng=rng))
    broken = [bo.sketch(bug(table, rng), like=year) for _, bug in BUGS.values()]
    days, found, alarms = table.date.unique(), [], []
    for i in range(90, 365, 10 if options.quick else 1):
        reference, today = year.take(slice(i - 90, i)), slice(i, i + 1)
        own, *others = (bo.monitor(reference, each.take(today))[0] for each in (year, *broken))
        rows, new = (
            table[table.date.between(days[i - 90], days[i - 1])],
            table[table.date == days[i]],
        )
        named = [
            bool(c.findings) and name in c.findings[0].columns
            for c, (name, _) in zip(others, BUGS.values(), strict=True)
        ]
        found.append(
            [
                *(bool(c.findings) for c in (own, *others)),
                *named,
                *by_ks(rows, new),
                *by_bands(rows, new),
            ]
        )
        alarms += [(own.names[1], own.findings[0].description)] if own.findings else []
    rates = np.mean(found, axis=0)
    header("new days", "alarms", "column in first finding", "KS", "means ± 3 sd")
    row("no bug", rates[0], "", *rates[9:])
    for j, name in enumerate(BUGS):
        row(name, rates[1 + j], rates[5 + j], "", "")
    print()
    header("day", "first finding")
    for each in alarms:
        row(*each)


def evidently(options):
    """Evidently's default drift tests, on 30 other days against 10,000 rows of 120 random ones."""
    try:
        from evidently import Report
        from evidently.metrics import DriftedColumnsCount
    except ImportError:
        return print("Skipped: run this section in an environment that has evidently.")
    table, rng = flights().drop(columns="tailnum"), np.random.default_rng(options.seed)
    table = table.astype(dict.fromkeys(["carrier", "origin", "dest"], object))
    dates = rng.permutation(table.date.unique())
    rows = table[table.date.isin(dates[:120])].sample(10_000, random_state=rng).drop(columns="date")
    header("new days", "any column drifts", "half of them do")
    for name, (_, bug) in {"no bug": (None, lambda days, _: days), **BUGS}.items():
        days = bug(table[table.date.isin(dates[120:150])], rng).groupby("date")
        runs = (
            Report([DriftedColumnsCount()]).run(day.drop(columns="date"), rows) for _, day in days
        )
        shares = np.array([run.dict()["metrics"][0]["value"]["share"] for run in runs])
        row(name, np.mean(shares > 0), np.mean(shares >= 0.5))


def simulated_days(rng, n_days, rho, n_rows=(100, 600), d=4):
    """Each column has daily offsets of sd 0.2, as much AR(1) drift, and a weekly pattern."""
    drift = rng.normal(size=(n_days, d))
    for t in range(1, n_days):
        drift[t] = rho * drift[t - 1] + np.sqrt(1 - rho**2) * drift[t]
    offsets = (
        0.2 * (drift + rng.normal(size=drift.shape)) + 0.5 * (np.arange(n_days) % 7 > 4)[:, None]
    )
    day = np.repeat(np.arange(n_days), rng.integers(*n_rows, n_days))
    rows = pd.DataFrame(rng.gamma(4, 0.5, (len(day), d)) + offsets[day]).add_prefix("x")
    return rows.assign(date=np.datetime64("2024-01-01") + day.astype("m8[D]"))


def simulated(options):
    """The 60 days that follow the reference, over 100 repeats."""
    header("reference days", "AR(1)", "alarms", "with noise: alarms", "`signal_differs`")
    for n_days, rho in ((120, 0.0), (120, 0.7), (120, 0.9), (120, 0.97), (30, 0.7)):
        found = []
        for rng in generators(options, (n_days, rho), 100):
            rows = simulated_days(rng, n_days + 60, rho)
            old = rows.date < rows.date.unique()[n_days]
            reference, new = as_saved(bo.sketch(rows[old], time="date", rng=rng)), rows[~old]
            noisy = bo.monitor(reference, new.assign(x0=new.x0 + rng.normal(size=len(new))))
            signal = [verdict == "signal_differs" for verdict in noisy.verdicts]
            found.append([*map(np.mean, (bo.monitor(reference, new).alarms, noisy.alarms, signal))])
        row(n_days, rho, *np.mean(found, axis=0))


def shops(rng, n_days, n_levels, n_rows=900):
    """Days that differ by chance alone, with a category of equally likely levels."""
    day = np.repeat(np.arange(n_days), n_rows).astype("m8[D]")
    shop, till = (
        np.char.add("no. ", rng.integers(n, size=len(day)).astype(str)) for n in (n_levels, 3)
    )
    return pd.DataFrame({"date": np.datetime64("2024-01-01") + day, "shop": shop, "till": till})


def many_levels(options):
    """Alarms on the 10 days after a reference of 20, over 40 repeats."""
    header("levels", "alarms")
    for n_levels in (150, 400, 1000):
        found = []
        for rng in generators(options, n_levels, 40):
            rows = shops(rng, 30, n_levels)
            old = rows.date < "2024-01-21"
            found += bo.monitor(rows[old], rows[~old], time="date", rng=rng).alarms
        row(n_levels, np.mean(found))


def patients(rng, first, n_days, n_rows=150, north=0.5, older=0):
    """Site and age bear on pressure, its spread and the ward. Each day has its own offset."""
    day = np.repeat(np.arange(n_days), n_rows)
    site, age = rng.random(n := len(day)) < north, rng.normal(50 + older, 10, n)
    pressure = 120 - 20 * site + 0.8 * (age - 50) + 0.5 * rng.normal(size=n_days)[day]
    night = rng.random(n) < expit(3 * site - 1.5 + (age - 50) / 10)
    return pd.DataFrame(
        {
            "date": np.datetime64("2024-01-01") + (first + day).astype("m8[D]"),
            "site": np.where(site, "north", "south"),
            "age": age,
            "pressure": pressure + np.where(site, 3, 6) * rng.normal(size=n),
            "dose": rng.exponential(size=n) * np.exp((age - 50) / 50),
            "ward": np.where(night, "night", "day"),
        }
    )


def drifting(days, rng, noise=0.5):
    """Give `dose` another offset each day, of up to a hundred sd, and noise."""
    codes, dates = pd.factorize(days.date)
    offsets = rng.uniform(-100, 100, len(dates))[codes]
    return days.assign(dose=days.dose + offsets + noise * rng.normal(size=len(days)))


def higher(days, rng):
    return days.assign(pressure=days.pressure + 3)


def mirrored(days, rng):
    return days.assign(dose=-days.dose)


ADJUSTMENTS = {  # the options, the new days' mix, and the change that is to be found
    "`strata`": ({"strata": "site"}, {"north": 0.75}, higher),
    "`given`": ({"given": "age"}, {"older": 6}, higher),
    "both": ({"strata": "site", "given": "age"}, {"north": 0.7, "older": 5}, higher),
    "`allow`": ({"allow": {"dose": "offset"}}, {}, mirrored),
    "all three": (
        {"strata": "site", "given": "age", "allow": {"dose": "offset"}},
        {"north": 0.7, "older": 5},
        mirrored,
    ),
}


def adjusted(options):
    """`strata`, `given` and `allow`: 10 new days against each of 20 references of 60."""
    header("options", "false alarms", "without the options", "with the change")
    for name, (asked, mix, change) in ADJUSTMENTS.items():
        found, covariates = [], [asked[each] for each in ("strata", "given") if each in asked]
        for rng in generators(options, name, 20):
            old, new = patients(rng, 0, 60, 300), patients(rng, 60, 10, 300, **mix)
            changed = change(new, rng)
            if "allow" in asked:
                new, changed = drifting(new, rng), drifting(changed, rng)
            runs = (new, asked), (new, {"exclude": covariates}), (changed, asked)
            results = (bo.monitor(old, rows, time="date", rng=rng, **own) for rows, own in runs)
            pvalue = "signal_pvalue" if "allow" in asked else "pvalue"
            found.append([np.mean([getattr(c, pvalue) <= 0.05 for c in r]) for r in results])
        row(name, *np.mean(found, axis=0))


_STREAM = """
import numpy as np, bochner as bo
def days(rng=np.random.default_rng(0)):
    for day in range(365):
        rows = dict(enumerate(rng.normal(size=(20, {n}))))
        yield rows | {{"date": np.full({n}, np.datetime64("2024-01-01") + day)}}
bo.sketch(days(), time="date")
"""


def cost(options):
    """A year of days: seconds beside a plain sketch, the saved size, and memory from a stream."""
    wide = simulated_days(np.random.default_rng(options.seed), 365, 0.5, (500, 1500), 20)
    header("table", "plain sketch", "with periods", "ratio", "saved MB")
    for name, table in {"flights": flights(), "20 columns": wide}.items():
        runs = {
            time: lambda t=time, r=table: bo.sketch(r, time=t, rng=0) for time in (None, "date")
        }
        plain, cut = best_times(runs, 3).values()
        with tempfile.TemporaryDirectory() as folder:
            bo.save(runs["date"](), path := Path(folder) / "reference")
            row(f"{name}, {len(table):,} rows", plain, cut, cut / plain, path.stat().st_size / 1e6)
    print()
    header("rows of 20 columns", "peak MB")
    for n in (1_000, 2_000 if options.quick else 10_000):
        row(f"{365 * n:,}", run_python(_STREAM.format(n=n))[2])


if __name__ == "__main__":
    warnings.simplefilter("ignore", bo.DataWarning)
    main(random_days, in_order, evidently, simulated, many_levels, adjusted, cost)
