"""A data set as a few sums for each of its periods, which give its usual variation."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._errors import InputError, check_count
from bochner.embeddings.clock import Clock, Keys
from bochner.embeddings.sketch import Sketch

MAX_PERIODS = 10_000
NAMES_KEPT = 8


@dataclass(frozen=True, eq=False)
class PeriodSketch:
    """Sums for each period of a data set: what `sketch` returns for `time` or `every`.

    It is a reference for `monitor`. It holds no rows, but the sums of a few rows can reveal them.

    Attributes
    ----------
    periods
        The names of the periods that have rows, in order.
    columns, left_out
        The columns that it describes, and the reason for each that it does not.
    n_rows, n_dropped
        The rows that it describes, and those left out for having no time, or a weight of 0.
    """

    clock: Clock
    plan: Sketch = field(repr=False)  # of no rows: the columns, their scales and their cells
    keys: Keys = field(repr=False)
    sums: Mapping[str, NDArray[Any]] = field(repr=False)  # with a row for each period
    unseen: Mapping[str, Mapping[int, tuple[str, ...]]] = field(repr=False)  # some new levels
    odd: Mapping[int, Mapping[str, str]] = field(repr=False)  # columns that came or went
    n_dropped: int = 0
    span: tuple[float, ...] = field(default=(), repr=False)  # see `Clock.span`

    @property
    def periods(self) -> list[str]:
        return [*map(self.clock.name, self.keys.tolist())]

    @property
    def columns(self) -> tuple[str, ...]:
        return self.plan.columns

    @property
    def left_out(self) -> Mapping[str, str]:
        return self.plan.left_out

    @property
    def n_rows(self) -> int:
        return int(self.sums["rows"][:, 0].sum())

    def merge(self, *others: "PeriodSketch") -> "PeriodSketch":
        """Return the sketch of all these periods. Parts of one period add up.

        Periods that are counted in rows are put after those that came before.
        """

        def follow(total: "PeriodSketch", other: "PeriodSketch") -> "PeriodSketch":
            total.check_like(other)
            next_key = int(total.keys.max(initial=-1)) + 1
            return total + (other.starting_at(next_key) if self.clock.counts_rows else other)

        return reduce(follow, others, self)

    def last(self, n_periods: int) -> "PeriodSketch":
        """Return the sketch of the latest periods alone."""
        check_count("n_periods", n_periods)
        return self.take(slice(-n_periods, None))

    def take(self, periods: Any) -> "PeriodSketch":
        """Return the sketch of the periods that a slice, positions or a mask picks."""
        keys = self.keys[periods]
        sums = {name: each[periods] for name, each in self.sums.items()}
        return replace(self, keys=keys, sums=sums)._rekeyed({key: key for key in keys.tolist()})

    def empty(self) -> "PeriodSketch":
        return replace(self.take(slice(0)), n_dropped=0, span=())

    def starting_at(self, key: int) -> "PeriodSketch":
        """Renumber the periods."""
        keys = key + np.arange(len(self.keys))
        new = dict(zip(self.keys.tolist(), keys.tolist(), strict=True))
        return replace(self, keys=keys)._rekeyed(new)

    def check_like(self, other: object) -> None:
        if not isinstance(other, PeriodSketch) or (other.clock, other.plan.map_id) != (
            self.clock,
            self.plan.map_id,
        ):
            raise InputError(
                "The sketches differ in their periods or their feature maps. Make the second again "
                "from its data, with `like=` (or --like) set to the first."
            )

    def __add__(self, other: "PeriodSketch") -> "PeriodSketch":
        if self.span and other.span and other.span[0] < self.span[1]:
            raise self.clock.unsorted("data of several files, batches or sketches")
        keys, sums = np.union1d(self.keys, other.keys), {}
        check_periods(len(keys), self.clock)
        for name, own in self.sums.items():
            sums[name] = np.zeros((len(keys), *own.shape[1:]), own.dtype)
            for each in (self, other):
                sums[name][np.searchsorted(keys, each.keys)] += each.sums[name]
        unseen = {name: dict(known) for name, known in self.unseen.items()}
        for name, known in unseen.items():
            for key, levels in other.unseen[name].items():
                known[key] = tuple(dict.fromkeys(known.get(key, ()) + levels))[:NAMES_KEPT]
        odd = {**self.odd, **{k: {**self.odd.get(k, {}), **v} for k, v in other.odd.items()}}
        n_dropped = self.n_dropped + other.n_dropped
        times = self.span + other.span
        span = times[:1] + times[-1:]
        return replace(
            self, keys=keys, sums=sums, unseen=unseen, odd=odd, n_dropped=n_dropped, span=span
        )

    def _rekeyed(self, new: Mapping[int, int]) -> "PeriodSketch":
        def kept(by_key: Mapping[int, Any]) -> dict[int, Any]:
            return {new[key]: each for key, each in by_key.items() if key in new}

        return replace(
            self, unseen={k: kept(v) for k, v in self.unseen.items()}, odd=kept(self.odd)
        )

    def __repr__(self) -> str:
        span = f" from {self.periods[0]} to {self.periods[-1]}" if len(self.keys) else ""
        return f"PeriodSketch({len(self.keys):,} {self.clock.word}s{span}, {self.n_rows:,} rows)"


def check_periods(n_periods: int, clock: Clock) -> None:
    if n_periods > MAX_PERIODS:
        raise InputError(
            f"There are over {MAX_PERIODS:,} {clock.word}s, which is the limit. Choose a longer "
            "period with `every`, or less of the data."
        )
