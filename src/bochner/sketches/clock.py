"""Cutting rows into periods, which are numbered, and naming those."""

import re
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bochner._errors import InputError, listing, warn
from bochner.data.cells import is_a
from bochner.data.columns import Column, Labels, is_missing, is_whole
from bochner.data.dates import (
    DAY_FIRST,
    GUESSED,
    MONTH_FIRST,
    ORDERS,
    notation_of,
    swap_day_and_month,
    to_times,
)
from bochner.data.roles import counted_times, names_a_time
from bochner.data.table import About, Table, about_times, fold, pick
from bochner.data.zones import OFFSETS, Minutes, Times, offsets_from, offsets_in, zone_named

Keys = NDArray[np.int64]

UNDATED = -(2**62)  # the period of rows that have no column of times
_UNITS = {"hour": "h", "day": "D", "week": "D", "month": "M"}
# A period's rows are counted in ticks, and their usual mix is kept for slots of whole ticks. These
# are the minutes in a tick, and the ticks and the slots in a period.
_TICKS = {"hour": (1, 60, 4), "day": (15, 96, 24), "week": (60, 168, 7), "month": (360, 124, 31)}
_CYCLES = {"hour": (168, 24), "day": (7,), "month": (12,)}
_WEEKDAYS = ("Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday")
_LAST_SERIAL_DAY = 2_958_465  # 9999-12-31, in a spreadsheet
_SINCE_MONDAY = 3  # of 1970-01-01
_DIGITS = re.compile(r"((?:1[89]|20)\d\d|9999)(\d\d)(\d\d)([01]\d|2[0-3])?([0-5]\d)?([0-5]\d)?")


class Cut(NamedTuple):
    """Which rows have a period, and for those its key, their tick in it and their offset.

    Ticks are counted twice over: first for even offsets from UTC, in hours, and then for odd ones.
    So the hour that comes twice when the clocks go back can be told from a busy one.
    """

    keys: Keys
    known: NDArray[np.bool_]
    ticks: Keys | None = None
    offsets: Minutes | int = 0


@dataclass(frozen=True)
class Clock:
    """A period is `every` hour, day, week or month of the column `time`, or so many rows.

    Periods are counted from 1970, unless the column is `numbered` and counts them itself. They
    follow the clocks of `zone` or, if that is `OFFSETS`, whichever clocks each batch is written in.
    """

    time: str | None
    every: str | int
    numbered: bool = False
    dates: str = ""  # whether the first data put the day or the month first, if it showed that
    zone: str = "UTC"
    offset: int | None = None  # the latest in the first data, if that gave offsets
    divided: bool = False  # whether the times tell the parts of a period apart

    @classmethod
    def of(cls, time: Any, every: Any, zone: Any, sample: Table, source: str) -> "Clock":
        clock = cls._of(time, check_every(every), sample, source, zone is not None)
        if not (clock.numbered or clock.counts_rows):
            return clock._in_zone(zone, sample, source)
        if zone is not None:
            raise InputError("These periods are not cut by times, so leave out `zone`.")
        return clock

    @classmethod
    def _of(cls, time: Any, every: Any, sample: Table, source: str, zoned: bool) -> "Clock":
        if time is None:
            if isinstance(every, int):
                return cls(None, every)
            raise InputError(f"To cut rows by {every}, name their column of dates in `time`.")
        name = sample.find(time, source)
        times, about = _as_times(sample, name, source)
        clock = cls(name, every or "day", dates=about.dates)
        if isinstance(every, int):
            return clock
        if times is not None and (every or zoned or not _may_number_runs(name, sample[name])):
            return clock
        if every is not None and fold(name) != every:
            raise clock._no_times(sample[name], source)
        return replace(clock, every=every or "period", numbered=True)

    def _in_zone(self, zone: Any, sample: Table, source: str) -> "Clock":
        times, about = _as_times(sample, str(self.time), source)
        assert times is not None
        times = times[~np.isnat(times)]
        timed = bool((times != times.astype("M8[D]")).any())
        clock = replace(self, zone=about.zone or OFFSETS)
        if zone is not None:
            zone_named(str(zone))
            clock = replace(self, zone=str(zone))
            if timed and not about.zone:
                warn(f"The times in {self.time!r} have no zone, so they count as {zone}'s own.")
        elif about.zone == OFFSETS:
            if (offsets := offsets_from(about.offsets, times)) is None:
                warn(
                    f"The times in {self.time!r} are of several zones, so they are cut in UTC. "
                    "Choose another with `zone`."
                )
            clock = self if offsets is None else replace(clock, offset=int(offsets[times.argmax()]))
        local = times + clock._offsets(times, about, source).astype("m8[m]") * bool(about.zone)
        timed = bool((local != local.astype("M8[D]")).any())
        return replace(clock, divided=timed or self.every != "day")

    @property
    def counts_rows(self) -> bool:
        return isinstance(self.every, int)

    @property
    def word(self) -> str:
        return "period" if self.counts_rows else str(self.every)

    @property
    def cycles(self) -> tuple[int, ...]:
        """After how many periods a pattern may repeat, the longest first."""
        return _CYCLES.get(self.word, ())

    @property
    def n_ticks(self) -> int:
        return _TICKS[self.word][1]

    @property
    def n_slots(self) -> int:
        return _TICKS[self.word][2]

    def slot_of(self, ticks: Keys) -> Keys:
        return ticks % self.n_ticks // (self.n_ticks // self.n_slots)

    def cut(self, table: Table, source: str, first_row: int) -> Cut:
        if isinstance(self.every, int):
            return Cut((first_row + np.arange(len(table))) // self.every, np.ones(len(table), bool))
        if not pick(table.names, self.time):
            return Cut(np.full(len(table), UNDATED), np.ones(len(table), bool))
        column = table[name := table.find(self.time, source)]
        if not (known := ~is_missing(column)).any():
            return Cut(np.empty(0, np.int64), known)
        if self.numbered:
            if isinstance(column, Labels) or column.dtype.kind == "M" or not is_whole(column):
                raise self._no_times(column, source)
            return Cut(column[known].astype(np.int64), known)
        times, about = _as_times(table, name, source)
        if times is None:
            raise self._no_times(column, source)
        offsets = self._offsets(times[known], about, source)
        times = self._in_order(times[known], about.dates, source).astype("M8[m]")
        keys = self.key_at(times := times + offsets.astype("m8[m]") * bool(about.zone))
        ticks = (times - self.start(keys)).astype(np.int64) // _TICKS[self.word][0]
        return Cut(keys, known, ticks + offsets // 60 % 2 * self.n_ticks, offsets)

    def _offsets(self, times: Times, about: About, source: str) -> Minutes:
        """Return the offsets of the clocks that cut these times. Those with no zone are local."""
        if self.zone != OFFSETS:
            return offsets_in(self.zone, times, local=not about.zone)
        if not about.zone:
            return np.zeros(len(times), np.int64)
        if about.zone == OFFSETS:
            own = offsets_from(about.offsets, times)
        else:
            own = offsets_in(about.zone, times)
        if own is not None and (self.offset is None or (abs(own - self.offset) <= 60).all()):
            return own
        warn(
            f"The times in {self.time!r} of {source} are not all in the reference's zone, so they "
            "are cut at its offset, in summer as in winter. Make the reference again with `zone`."
        )
        return np.full(len(times), self.offset or 0)

    def key_at(self, local: Times) -> Keys:
        keys = local.astype(f"M8[{_UNITS[self.word]}]").astype(np.int64)
        return (keys + _SINCE_MONDAY) // 7 if self.every == "week" else keys

    def start(self, keys: Any) -> Times:
        """Return the local times at which periods begin."""
        counts = np.asarray(7 * keys - _SINCE_MONDAY if self.every == "week" else keys)
        return counts.astype(f"M8[{_UNITS[self.word]}]")

    def time_of(self, key: int, tick: int) -> str:
        """Say when a tick of a period begins, without the date if it is the period's own."""
        moment = self.start(key) + np.timedelta64(tick * _TICKS[self.word][0], "m")
        return str(moment).replace("T", " ").removeprefix(self.name(key)[:10] + " ")

    def name(self, key: int) -> str:
        if self.numbered or self.counts_rows:
            return f"{self.word} {key + self.counts_rows}"
        forms = {"week": "week of {}", "hour": "{}:00"}
        return forms.get(self.word, "{}").format(str(self.start(key)).replace("T", " "))

    def like(self, key: int, cycle: int) -> str:
        """Name the periods that have this one's place in a cycle."""
        if cycle == 7 and not self.numbered:
            return f"{_WEEKDAYS[key % 7]}s"
        return f"{self.word}s at that time of " + {24: "day", 12: "year"}.get(cycle, "the week")

    def _in_order(self, times: NDArray[Any], read_as: str, source: str) -> NDArray[Any]:
        """One day's file cannot show whether 03/04 is in March, but the reference may have."""
        if read_as != GUESSED or self.dates == DAY_FIRST:
            return times
        if self.dates == MONTH_FIRST:
            return swap_day_and_month(times)
        day = times[0].astype("M8[D]")
        raise InputError(
            f"The dates in {self.time!r} of {source} could have the day or the month first: one "
            f"may be {day} or {swap_day_and_month(np.array([day]))[0]}. Write them year first."
        )

    def span(self, table: Table, source: str) -> tuple[float, ...]:
        """Return the first and last time of rows that are cut by their order, which is checked."""
        if not (self.counts_rows and pick(table.names, self.time)):
            return ()
        column = table[name := table.find(self.time, source)]
        are_numbers = not isinstance(column, Labels) and column.dtype.kind != "M"
        times, about = (
            (np.asarray(column), About()) if are_numbers else _as_times(table, name, source)
        )
        if times is None:
            raise self.unsorted(source)
        times = times[~is_missing(column)]
        if order_known := about.dates != GUESSED or self.dates in ORDERS:
            times = self._in_order(times, about.dates, source)
        if (times[1:] < times[:-1]).any():
            raise self.unsorted(source)
        if not (order_known and len(times)):
            return ()
        ends = times[[0, -1]]
        return tuple(map(float, ends if are_numbers else ends.astype("M8[us]").astype(np.int64)))

    def unsorted(self, source: str) -> InputError:
        return InputError(f"To cut {source} every {self.every} rows, sort it by {self.time!r}.")

    def _no_times(self, column: Column, source: str) -> InputError:
        kind, some = "whole numbers" if self.numbered else "dates", column[~is_missing(column)][:3]
        if isinstance(column, Labels) and not self.numbered:
            cells = np.array(column.levels)[np.unique(column.codes[column.codes >= 0])].tolist()
            unread = np.isnat(to_times(cells, notation_of(str(self.time), cells)))
            if 0 < unread.sum() < len(cells):
                return InputError(
                    f"Column {self.time!r} of {source} must hold dates, but has "
                    f"{listing(np.array(cells)[unread].tolist(), 3)}. Mend or empty those cells."
                )
        return InputError(
            f"Column {self.time!r} of {source} must hold {kind}, but has {listing(some.tolist())}. "
            "Convert it to dates or, if it numbers the periods, leave out `every`."
        )


SLOTS = Clock("(slot)", "period", numbered=True)  # cuts rows by their place within their periods


def check_every(every: Any) -> str | int | None:
    if every is None or (word := str(every).strip().lower()) in _UNITS:
        return every and word
    if isinstance(every, Integral | str) and word.isdecimal() and int(word) > 1:
        return int(word)
    raise InputError(
        f"`every` must be one of {listing(_UNITS)}, or a number of rows above 1; got {every!r}."
    )


def time_name(time: Any, data: Any) -> Any:
    """Return `time` as a name. It may be the data's own pandas index."""
    if not (is_a(time, "pandas", "Index", "Series") or isinstance(time, np.ndarray)):
        return time
    if not (is_a(time, "pandas", "Index") and time.equals(getattr(data, "index", None))):
        raise InputError("`time` must be the name of a column or of an index, or the data's index.")
    return "index" if time.name is None else str(time.name)


def _may_number_runs(name: str, column: Column) -> bool:
    """Say whether numbers that could be times are as likely to be lots, which many rows share."""
    if isinstance(column, Labels) or column.dtype.kind == "M" or names_a_time(name):
        return False
    present = column[~is_missing(column)]
    written_out = _written_out(np.unique(present)) is not None
    return is_whole(present) and not written_out and 2 * len(np.unique(present)) <= len(present)


def _as_times(table: Table, name: str, source: str) -> tuple[Times | None, About]:
    """Return a column as times, if it is one, and how they were written."""
    column, about = table[name], table.about(name)
    if isinstance(column, Labels):  # as a column of categories holds them
        notation = notation_of(name, cells := column.levels)
        times = np.append(to_times(cells, notation), np.datetime64("NaT"))[column.codes]
        if not np.isnat(times[column.codes >= 0]).any():
            about = about_times(column, notation, times)
            column = times
    about.check_times(name, source)
    if isinstance(column, Labels) or about.unit == "duration":
        return None, about
    if column.dtype.kind == "M":
        return column, about
    values, places = np.unique(column[present := ~is_missing(column)], return_inverse=True)
    if (distinct := _written_out(values)) is None:
        if (distinct := counted_times(values)) is None:
            return None, about
        about = About(
            zone="UTC" * bool(np.median(values.astype(float)) > _LAST_SERIAL_DAY)
        )  # Unix time
    times = np.full(len(column), np.datetime64("NaT", "us"))
    times[present] = distinct[places]
    return times, about


def _written_out(values: NDArray[Any]) -> Times | None:
    """Read numbers such as 20240131, which may go on with the hour, minute and second."""
    if not is_whole(values) or not all(_DIGITS.fullmatch(f"{value:.0f}") for value in values):
        return None
    parts = [_DIGITS.fullmatch(f"{value:.0f}") for value in values]
    cells = ["{}-{}-{} {}:{}:{}".format(*part.groups("00")) if part else "" for part in parts]
    return None if np.isnat(times := to_times(cells, "")).any() else times
