"""A table that is monitored by period, against a reference of its periods that passed."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bochner._errors import InputError
from bochner._files import is_saved, locked
from bochner.checking.feed import RUN_TIME, Content, Feed, stamped
from bochner.checking.run import READING, Run, sketched
from bochner.checking.schedule import Schedule
from bochner.checking.state import Ledger, State
from bochner.data.files.formats import exists
from bochner.data.zones import OFFSETS
from bochner.monitoring.series import with_roles
from bochner.results.outcomes import TableOutcome
from bochner.sketches.clock import Clock, check_every
from bochner.sketches.periods import PeriodSketch
from bochner.sketches.segment_plan import named_in, with_named
from bochner.sketches.sketching import Source, check_like, open_source, with_kinds, with_time
from bochner.storage import load, save


def check_periods(
    state: State,
    source: str,
    reference: str | None,
    settings: Mapping[str, Any],
    fail_on: Sequence[str],
    accept: bool,
    keep: int | None,
    date: np.datetime64 | None,
) -> TableOutcome:
    """`settings` are those of `monitor`. `reference` is the sketch to keep, or data to start from.

    The sketch is written before the ledger. If the job dies between them, the retry judges its
    periods again, and they take the place of their own copies.
    """
    named = reference is not None and (reference.endswith(".sketch") or is_saved(reference))
    path, record = Path(str(reference)) if named else state.file(".sketch"), state.file(".json")
    path.parent.mkdir(parents=True, exist_ok=True)
    with locked(record), locked(path):
        saved = load(path) if path.exists() else None
        settings = _settings(_with_segments(settings), saved, path)
        ledger = Ledger.load(record, saved)
        start = None if named or saved else reference
        if start and settings["time"] == RUN_TIME:
            raise InputError("To cut the `reference` into periods, name its times in `time`.")
        usual = sketched(start, settings) if start else saved
        if usual is not None and not exists(source):
            feed = Feed(Source(source, []), usual.clock, ())
        else:
            feed = _feed(source, usual, ledger, settings, date)
        run = Run(feed, usual, ledger, settings, fail_on, keep, date)
        run.judge()
        if accept:
            run.accept()
        if run.reference is not None and run.reference is not saved:
            save(run.reference, path)
        ledger.save(record, run.reference)
    return run.outcome(state.name)


def _with_segments(settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """The source is opened here, so it must be told of the columns that `segments` names."""
    categorical, columns = with_named(named_in(settings["segments"]), None, settings["columns"])
    read_options = with_kinds(settings["read_options"], categorical, None)
    return {**settings, "columns": columns, "read_options": read_options}


def _settings(asked: Mapping[str, Any], saved: Any, path: Path) -> Mapping[str, Any]:
    """A saved reference fixes the periods, the columns and the weights."""
    if saved is None:
        every, time = check_every(asked["every"]), asked["time"] or RUN_TIME
        if every is None and time == RUN_TIME:
            raise InputError(f"There is no {str(path)!r}. To have it made, give `time` or `every`.")
        settings = {**asked, "time": time}
    elif not isinstance(saved, PeriodSketch):
        raise InputError(f"{str(path)!r} is no sketch with periods.")
    else:
        fixed = ("time", "every", "zone", "columns", "exclude", "read_options")
        try:
            check_like(saved, *(asked[name] for name in fixed))
        except InputError as error:
            raise InputError(f"{error} To have that done, move {str(path)!r} away.") from None
        every, weights = saved.clock.every, asked["weights"] or saved.plan.weight_column
        settings = {**asked, "time": saved.clock.time, "weights": weights}
        settings["every"] = None if saved.clock.numbered else every
    if isinstance(every, int):
        raise InputError("Periods of so many rows have no place in time. Give `every` as a word.")
    return settings


def _feed(
    source: str,
    reference: PeriodSketch | None,
    ledger: Ledger,
    settings: Mapping[str, Any],
    date: np.datetime64 | None,
) -> Feed:
    time, every, zone = (settings[name] for name in ("time", "every", "zone"))
    reading = with_roles({name: settings[name] for name in READING}, settings, settings["weights"])
    data = open_source(source, source, **with_time(reading, None if time == RUN_TIME else time))
    clock, columns = (reference.clock, reference.columns) if reference else (None, ())
    if time != RUN_TIME:
        return Feed(data, clock or Clock.of(time, every, zone, data.sample[0], source), columns)
    clock = clock or Clock(time, str(check_every(every)), zone=zone or OFFSETS)
    key = Schedule.of(clock, {}, date).current
    feed = Feed(stamped(data, clock.start(key)), clock, columns)
    # A table that has not changed keeps its period.
    seen = {each.content[:2]: key for key, each in ledger.entries.items() if each.content.n_rows}
    first = seen.get(feed.periods.get(key, Content())[:2], key)
    return feed if first == key else Feed(stamped(data, clock.start(first)), clock, columns)
