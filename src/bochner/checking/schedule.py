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
        """Yield the periods that are newly due and have no rows, though most like them had some.

        They are due by the `date`, or once a later one has come, or when the wait for the next
        has been half a period longer than the last delivery lasts.
        """
        known = {key: each.content for key, each in ledger.entries.items()} | dict(present)
        real = [k for k, each in known.items() if each.n_rows >= THRESHOLD]  # and no stray date
        if not (real and ledger.entries) or self.clock.numbered:
            return
        latest = max(real)
        length = (self.clock.start(latest + 1) - self.clock.start(latest)) / _SECOND
        waited = int((self.now - (ledger.arrived or self.now)) / length - 0.5)
        due = latest + waited * (waited >= ledger.n_arrived) if self.date is None else self.last
        end = int(min(due + 1, self.first_open))
        keys = np.arange(max(min(real), end - MAX_PERIODS), end)
        rows = np.array([known.get(key, Content()).n_rows for key in keys.tolist()])
        cycles = self.clock.cycles * (self.clock.word in WEEK)
        for key in keys[keys > ledger.latest].tolist():
            usual = rows[alike_periods(keys, key, cycles, 1) & (keys < min(key, latest + 1))]
            if key not in known and len(usual) and np.median(usual) >= THRESHOLD:
                before, after = (known.get(key + i, Content(offset=self.offset)) for i in (-1, 1))
                if self.clock.word != "hour" or after.offset <= before.offset:  # or it never was
                    yield key
