"""Cutting rows into periods, which are numbered, and naming those."""

import re
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._errors import InputError, listing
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
from bochner.data.table import Table, about_times, fold, pick

Keys = NDArray[np.int64]
Times = NDArray[np.datetime64]

UNDATED = -(2**62)  # the period of rows that have no column of times
_UNITS = {"hour": "h", "day": "D", "week": "D", "month": "M"}
_CYCLES = {"hour": (168, 24), "day": (7,), "month": (12,)}
_WEEKDAYS = ("Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday")
_SINCE_MONDAY = 3  # of 1970-01-01
_DIGITS = re.compile(r"((?:1[89]|20)\d\d|9999)(\d\d)(\d\d)([01]\d|2[0-3])?([0-5]\d)?([0-5]\d)?")


@dataclass(frozen=True)
class Clock:
    """A period is `every` hour, day, week or month of the column `time`, or so many rows.

    Periods are counted from 1970, unless the column is `numbered` and counts them itself.
    """

    time: str | None
    every: str | int
    numbered: bool = False
    dates: str = ""  # whether the first data put the day or the month first, if it showed that

    @classmethod
    def of(cls, time: Any, every: Any, sample: Table, source: str) -> "Clock":
        every = check_every(every)
        if time is None:
            if isinstance(every, int):
                return cls(None, every)
            raise InputError(f"To cut rows by {every}, name their column of dates in `time`.")
        name = sample.find(time, source)
        times, read_as = _as_times(sample, name, source)
        clock = cls(name, every or "day", dates=read_as)
        if isinstance(every, int):
            return clock
        if times is not None and (every or not _may_number_runs(name, sample[name])):
            return clock
        if every is not None and fold(name) != every:
            raise clock._no_times(sample[name], source)
        return replace(clock, every=every or "period", numbered=True)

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

    def keys(self, table: Table, source: str, first_row: int) -> tuple[Keys, NDArray[np.bool_]]:
        """Return the period of each row that has one, and which rows those are."""
        if isinstance(self.every, int):
            return (first_row + np.arange(len(table))) // self.every, np.ones(len(table), bool)
        if not pick(table.names, self.time):
            return np.full(len(table), UNDATED), np.ones(len(table), bool)
        column = table[name := table.find(self.time, source)]
        if not (known := ~is_missing(column)).any():
            return np.empty(0, np.int64), known
        if self.numbered:
            if isinstance(column, Labels) or column.dtype.kind == "M" or not is_whole(column):
                raise self._no_times(column, source)
            return column[known].astype(np.int64), known
        times, read_as = _as_times(table, name, source)
        if times is None:
            raise self._no_times(column, source)
        times = self._in_order(times[known], read_as, source)
        keys = times.astype(f"M8[{_UNITS[self.every]}]").astype(np.int64)
        return (keys + _SINCE_MONDAY) // 7 if self.every == "week" else keys, known

    def name(self, key: int) -> str:
        if self.numbered or self.counts_rows:
            return f"{self.word} {key + self.counts_rows}"
        if self.every == "week":
            return f"week of {np.datetime64(7 * key - _SINCE_MONDAY, 'D')}"
        moment = str(np.array(key).astype(f"M8[{_UNITS[self.word]}]"))
        return f"{moment.replace('T', ' ')}:00" if self.every == "hour" else moment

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
        times, read_as = (np.asarray(column), "") if are_numbers else _as_times(table, name, source)
        if times is None:
            raise self.unsorted(source)
        times = times[~is_missing(column)]
        if order_known := read_as != GUESSED or self.dates in ORDERS:
            times = self._in_order(times, read_as, source)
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


def _as_times(table: Table, name: str, source: str) -> tuple[Times | None, str]:
    """Return a column as times, if it is one, and in which order day and month were read."""
    column, about = table[name], table.about(name)
    if isinstance(column, Labels):  # as a column of categories holds them
        notation = notation_of(name, cells := column.levels)
        times = np.append(to_times(cells, notation), np.datetime64("NaT"))[column.codes]
        if not np.isnat(times[column.codes >= 0]).any():
            column, about = times, about_times(cells, notation)
    about.check_times(name, source)
    if isinstance(column, Labels) or about.unit == "duration":
        return None, ""
    if column.dtype.kind == "M":
        return column, about.dates
    values, places = np.unique(column[present := ~is_missing(column)], return_inverse=True)
    distinct = _written_out(values)
    distinct = counted_times(values) if distinct is None else distinct
    if distinct is None:
        return None, ""
    times = np.full(len(column), np.datetime64("NaT", "us"))
    times[present] = distinct[places]
    return times, ""


def _written_out(values: NDArray[Any]) -> Times | None:
    """Read numbers such as 20240131, which may go on with the hour, minute and second."""
    if not is_whole(values) or not all(_DIGITS.fullmatch(f"{value:.0f}") for value in values):
        return None
    parts = [_DIGITS.fullmatch(f"{value:.0f}") for value in values]
    cells = ["{}-{}-{} {}:{}:{}".format(*part.groups("00")) if part else "" for part in parts]
    return None if np.isnat(times := to_times(cells, "")).any() else times
