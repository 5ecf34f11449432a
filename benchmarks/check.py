"""Partial days, accepted changes and a daily `bochner check`, on the flights in local time."""

import io
import json
import shutil
import tempfile
import warnings
from contextlib import redirect_stdout, suppress
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

import bochner as bo
from benchmarks.common import as_saved, generators, header, main, row
from benchmarks.monitoring import BUGS, flights
from bochner import cli
from bochner.checking.feed import Content
from bochner.checking.state import Ledger, LedgerEntry
from bochner.monitoring.limits import AlarmRule
from bochner.results.outcomes import Outcome


@cache
def days():
    """Each day's flights, at their scheduled times in New York."""
    table = flights()
    minutes = table.sched_dep_time // 100 * 60 + table.sched_dep_time % 100
    at = (table.date + pd.to_timedelta(minutes, "m")).dt.tz_localize("America/New_York")
    table = table.drop(columns="tailnum").assign(at=at)
    return [rows for _, rows in table.groupby("date")]


def references(options, n):
    """Yield random days, each with a saved sketch of the 60 before it."""
    rng = np.random.default_rng(options.seed)
    for day in rng.choice(range(60, 355), 3 if options.quick else n, replace=False):
        rows = pd.concat(days()[day - 60 : day])
        yield day, as_saved(bo.sketch(rows, time="at", exclude="date", rng=rng)), rng


def partial_days(options):
    """Three days after each of 10 references, as they stand at some hour."""
    hours, bugs = (8, 12, 17.5, 24), {"no bug": (None, lambda rows, _: rows), **BUGS}
    found = {(name, hour): [] for name in bugs for hour in hours}
    for day, usual, rng in references(options, 10):
        for rows, hour in ((days()[day + i], hour) for i in range(3) for hour in hours):
            so_far = rows[rows["at"].dt.hour + rows["at"].dt.minute / 60 < hour]
            for name, (_, bug) in bugs.items():
                if name == "no bug" or hour == 12:
                    found[name, hour] += bo.monitor(usual, bug(so_far, rng)).alarms
    header("alarms", *(f"until {hour:g} h" for hour in hours))
    for name in bugs:
        row(name, *(np.mean(found[name, hour]) if found[name, hour] else "" for hour in hours))


def in_one_segment(rows, rng, column="arr_delay"):
    chosen = (rows.carrier == "UA") & (rows.origin == "LGA")
    return rows.assign(**{column: rows[column] + 30 * chosen})


def accepting(options):
    """One day is accepted, and the next 10 follow. Over 6 references."""
    seconds = BUGS["2% of `air_time` in seconds"][1]
    changes = {name: BUGS[name][1] for name in ("`distance` in km", "two airports swapped")}
    changes = {"nothing": lambda rows, _: rows, **changes}
    found = {name: [] for name in changes}
    for day, usual, rng in references(options, 6):
        later = pd.concat(days()[day + 1 : day + 11])
        for name, change in changes.items():
            first, new = change(days()[day], rng), change(later, rng)
            merged = usual.merge(bo.sketch(first, like=usual))
            reference = as_saved(merged if name == "nothing" else usual.accept(first))
            runs = (new, later, seconds(new, rng), in_one_segment(new, rng))
            found[name].append([np.mean(bo.monitor(reference, each).alarms) for each in runs])
    header(
        "accepted", "the new state", "the old", "2% in seconds", "`arr_delay` + 30 for UA at LGA"
    )
    for name, rates in found.items():
        row(name, *np.mean(rates, axis=0))


def censored_alarms(scores, adapting):
    kept, ledger = [*scores[:7]], Ledger()
    for day, score in enumerate(scores[7:]):
        usual = np.array(kept[-90:])[:, None]
        _, limit = AlarmRule(ledger.level(0.05), len(usual)).judge(np.array([score]), usual)
        verdict = "signal_differs" if score > limit else "no_difference"
        outcome = Outcome("", "", "", verdict=verdict, score=score, limit=limit)
        if adapting:
            ledger.adapt(outcome, 0.05)
        ledger.entries = {day: LedgerEntry(Content(), day, outcome)}
        kept += [score] * (not outcome.is_alarm)
        yield outcome.is_alarm


def censoring(options):
    """Three years of independent scores against the latest 90 that passed, over 20 repeats."""
    laws = {
        "largest of 300 normals": lambda rng: np.abs(rng.normal(size=(1102, 300))).max(axis=1),
        "Pareto": lambda rng: 2 * rng.random(1102) ** -0.4,
    }

    header("scores", "level", "alarms in year 1", "2", "3")
    for name, law in laws.items():
        for adapting in (False, True):
            found = [
                [*censored_alarms(law(rng), adapting)] for rng in generators(options, name, 20)
            ]
            rates = np.reshape(found, (-1, 3, 365)).mean(axis=(0, 2))
            row(name, "adapted" if adapting else "fixed", *rates)


def run_check(*args):
    with redirect_stdout(out := io.StringIO()), suppress(SystemExit):
        cli.main(["check", *map(str, args), "--json"])
    return json.loads(out.getvalue())["tables"][0]


def fails_with(bug, rows, folder, rng):
    """Say whether a day would fail with a bug, on a copy of the job's folder."""
    with tempfile.TemporaryDirectory() as copy:
        shutil.copytree(folder, copy, dirs_exist_ok=True)
        bug(rows, rng).to_parquet(Path(copy, "today.parquet"), index=False)
        return run_check(Path(copy, "checks.toml"))["status"] == "fail"


def job(options):
    """The year from nothing, with the defaults. The third failure in a row is accepted."""
    bugs = {name: bug for name, (_, bug) in BUGS.items()}
    bugs["`air_time` + 30 for UA at LGA"] = partial(in_one_segment, column="air_time")
    found, caught, in_a_row, rng = [], [], 0, np.random.default_rng(options.seed)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "checks.toml")
        file.write_text('[tables.flights]\nsource = "today.parquet"\ntime = "at"\nexclude = "date"')
        for day, rows in enumerate(days()[: 20 if options.quick else None]):
            if day % 18 == 10:
                caught.append([fails_with(bug, rows, folder, rng) for bug in bugs.values()])
            rows.to_parquet(Path(folder, "today.parquet"), index=False)
            table = run_check(file)
            (outcome,), failed = table["outcomes"], table["status"] != "pass"
            if accept := (in_a_row := (in_a_row + 1) * failed) == 3:
                in_a_row = 0
                run_check(file, "--accept", "flights")
            drifts = any(" began " in note for note in table["notes"])
            if outcome["verdict"]:
                found.append([outcome["verdict"] != "no_difference", failed, accept, drifts])
            if failed:
                print(table["reason"])
    print()
    header("days tested", "alarm", "fail", "accepted", "have a note of drift")
    row(len(found), *np.sum(found, axis=0).tolist())
    print()
    header("bug", f"fails, of {len(caught)} days")
    for name, n in zip(bugs, np.sum(caught, axis=0).tolist(), strict=True):
        row(name, n)


if __name__ == "__main__":
    warnings.simplefilter("ignore", bo.DataWarning)
    main(partial_days, accepting, censoring, job)
