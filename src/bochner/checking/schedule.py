"""Which periods are over, and which should have had rows by now."""

import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from bochner.checking.feed import Content
from bochner.checking.state import Ledger
from bochner.data.zones import OFFSETS, offsets_in
from bochner.sketches.clock import Clock
from bochner.sketches.parts import THRESHOLD
from bochner.sketches.periods import MAX_PERIODS, alike_periods

WEEK = {"hour": 168, "day": 7}
_SECOND = np.timedelta64(1, "s")


class Schedule(NamedTuple):
    """The run is at the Unix time `now`, when clocks have this `offset`. It may be for a `date`."""

    clock: Clock
    now: float
    offset: int
    date: np.datetime64 | None

    @classmethod
    def of(
        cls, clock: Clock, periods: Mapping[int, Content], date: np.datetime64 | None
    ) -> "Schedule":
        """Times without a zone are taken to be on this machine's clock."""
        now = time.time()
        if clock.zone != OFFSETS:
            offset = offsets_in(clock.zone, np.array([int(now)], "M8[s]"))[0]
        elif clock.offset is None:
            offset = time.localtime(now).tm_gmtoff // 60
        else:
            offset = periods[max(periods)].offset if periods else clock.offset
        return cls(clock, now, int(offset), date)

    @property
    def current(self) -> int:
        """The period that the run is in, or for."""
        return int(min(self._key_now, self.last))

    @property
    def last(self) -> float:
        """The last period that the run is for."""
        if self.date is None or self.clock.numbered:
            return np.inf
        return self._key_at(self.date + 1 - _SECOND)

    @property
    def first_open(self) -> float:
        """The first period that is not over."""
        if self.clock.numbered:
            return np.inf
        return min(self._key_now, np.inf if self.date is None else self._key_at(self.date + 1))

    @property
    def _key_now(self) -> int:
        return self._key_at(np.datetime64(int(self.now) + 60 * self.offset, "s"))

    def _key_at(self, moment: np.datetime64) -> int:
        return int(self.clock.key_at(np.array(moment)))

    def missing(self, ledger: Ledger, present: Mapping[int, Content]) -> Iterator[int]:
        """Yield the periods that are newly due and have no rows, though they usually would.

        They are due by the `date`, or once a later one has come, or when the wait for the next
        has been half a period longer than the last delivery lasts.
        """
        known = {key: each.content for key, each in ledger.entries.items()} | dict(present)
        if not (ledger.entries and (filled := _filled(known))) or self.clock.numbered:
            return
        length = (self.clock.start(filled[-1] + 1) - self.clock.start(filled[-1])) / _SECOND
        waited = int((self.now - (ledger.arrived or self.now)) / length - 0.5)
        waited *= waited >= ledger.n_arrived
        end = int(
            min(1 + (filled[-1] + waited if self.date is None else self.last), self.first_open)
        )
        # What lies between a reference from elsewhere and the source's first period is not missed.
        first = filled[0] if ledger.n_runs else min(present, default=filled[0])
        for key in range(int(max(ledger.latest + 1, first, end - MAX_PERIODS)), end):
            before, after = (known.get(key + i, Content(offset=self.offset)) for i in (-1, 1))
            skipped = self.clock.word == "hour" and after.offset > before.offset
            if key not in known and not skipped and self._usually_filled(key, filled):
                yield key

    def expects_rows(self, ledger: Ledger) -> bool:
        """Say whether the period that the run is for, or else the next, usually has rows."""
        filled = _filled({key: each.content for key, each in ledger.entries.items()})
        if not filled or self.clock.numbered:
            return True
        return self._usually_filled(filled[-1] + 1 if self.date is None else int(self.last), filled)

    def _usually_filled(self, key: int, filled: list[int]) -> bool:
        """Go by the earlier periods at its place in the week. If there are none, it is unknown."""
        keys = np.arange(filled[0], min(key, filled[-1] + 1))[-MAX_PERIODS:]
        alike = keys[alike_periods(keys, key, self.clock.cycles * (self.clock.word in WEEK), 1)]
        return bool(len(alike) and np.isin(alike, filled).mean() >= 0.5)


def _filled(periods: Mapping[int, Content]) -> list[int]:
    """Return the periods with more rows than a stray date has, or than chance would take away."""
    return sorted(key for key, each in periods.items() if each.n_rows >= THRESHOLD)
