"""Cutting rows into periods, which are numbered, and naming those."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._errors import InputError, listing
from bochner.data.columns import Column, Labels, is_missing, is_whole
from bochner.data.dates import comes_day_first, order_of, swap_day_and_month, to_times
from bochner.data.table import Table, fold, pick

Keys = NDArray[np.int64]

UNDATED = -(2**62)  # the period of rows that have no column of times
_UNITS = {"hour": "h", "day": "D", "week": "D", "month": "M"}
_CYCLES = {"hour": (168, 24), "day": (7,), "month": (12,)}
_WEEKDAYS = ("Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday")
_SINCE_MONDAY = 3  # of 1970-01-01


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
        times, read_as = _as_times(sample, name)
        clock = cls(name, every or "day", dates=read_as)
        if isinstance(every, int) or times is not None:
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
        times, read_as = _as_times(table, name)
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
        if read_as != "guessed" or self.dates == "day first":
            return times
        if self.dates == "month first":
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
        times, read_as = (np.asarray(column), "") if are_numbers else _as_times(table, name)
        if times is None:
            raise self.unsorted(source)
        times = times[~is_missing(column)]
        if order_known := read_as != "guessed" or self.dates in ("day first", "month first"):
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


def _as_times(table: Table, name: str) -> tuple[NDArray[np.datetime64] | None, str]:
    """Return a column as times, if it is one, and in which order day and month were read.

    Times may also be text, or numbers such as 20240131.
    """
    column = table[name]
    if not isinstance(column, Labels) and column.dtype.kind == "M":
        return column, table.about(name).dates
    present = ~is_missing(column)
    if isinstance(column, Labels):
        cells, places = list(column.levels), column.codes.astype(np.intp)
    else:
        values, places = np.unique(np.where(present, column, 19700101), return_inverse=True)
        if not is_whole(values) or not np.all((values > 1e7) & (values < 1e8)):
            return None, ""
        cells = [f"{v // 10_000}-{v // 100 % 100:02}-{v % 100:02}" for v in values.astype(int)]
    distinct = to_times(cells, day_first=comes_day_first(cells))
    times = np.append(distinct, np.datetime64("NaT"))[places]
    return (None, "") if np.isnat(times[present]).any() else (times, order_of(cells, distinct))
