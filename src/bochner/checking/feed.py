"""A source as periods: which it holds, and the rows of some."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bochner._errors import InputError
from bochner.data.sources import Part, sampled
from bochner.data.table import Table, pick, with_columns
from bochner.data.zones import Times
from bochner.sketches.clock import UNDATED, Clock
from bochner.sketches.parts import hash_rows
from bochner.sketches.sketching import Source

RUN_TIME = "(time of the run)"  # the column that rows are given if they have no times of their own


class Content(NamedTuple):
    """What a source holds of a period. `offset` is the least of its times' from UTC."""

    n_rows: int = 0
    checksum: int = 0
    offset: int = 0

    def plus(self, other: "Content") -> "Content":
        checksum = (self.checksum + other.checksum) % 2**64
        return Content(self.n_rows + other.n_rows, checksum, min(self.offset, other.offset))


@dataclass
class Feed:
    """Reads a source once, to learn its `periods` and why some files are `unreadable`.

    Only the reference's `columns` count in a checksum, so a table that gains one has not changed
    its past. One that is lost is read as blank, which is a finding and can be accepted.
    """

    source: Source
    clock: Clock
    columns: Collection[str]
    periods: dict[int, Content] = field(init=False, default_factory=dict)
    unreadable: dict[str, str] = field(init=False, default_factory=dict)
    _keys: list[tuple[Part, set[int]]] = field(init=False, default_factory=list)

    def __post_init__(self) -> None:
        for part in self.source.parts:
            try:
                found = [
                    each for rows in part.batches() for each in self._contents(rows, part.name)
                ]
            except InputError as error:
                self.unreadable[part.name] = str(error)
                continue
            self._keys.append((part, {key for key, _ in found}))
            for key, own in found:
                self.periods[key] = own.plus(self.periods[key]) if key in self.periods else own

    def _contents(self, table: Table, name: str) -> Iterator[tuple[int, Content]]:
        cut = self.clock.cut(table, name, 0)
        if UNDATED in cut.keys:
            raise InputError(f"{name} has no column {self.clock.time!r} to cut it by.")
        names = sorted({*pick(table.names, [*self.columns, str(self.clock.time)])} - {RUN_TIME})
        keys, period, counts = np.unique(cut.keys, return_inverse=True, return_counts=True)
        sums, offsets = np.zeros(len(keys), np.uint64), np.full(len(keys), 24 * 60)
        np.add.at(sums, period, hash_rows([table[n] for n in names], len(table))[cut.known])
        np.minimum.at(offsets, period, cut.offsets)
        contents = map(Content, counts.tolist(), sums.tolist(), offsets.tolist())
        return zip(keys.tolist(), contents, strict=True)

    def rows(self, keys: Collection[int]) -> Source:
        """Return the rows of some periods. Files that have none of them are not read again."""

        def of_periods(table: Table) -> Table:
            cut = self.clock.cut(table, self.source.name, 0)
            table = table.take(np.flatnonzero(cut.known)[np.isin(cut.keys, [*keys])])
            lost = [name for name in self.columns if not pick(table.names, name)]
            return with_columns(table, dict.fromkeys(lost, np.full(len(table), np.nan)))

        parts = [_mapped(part, of_periods) for part, own in self._keys if own.intersection(keys)]
        return Source(self.source.name, parts)


def stamped(source: Source, time: Times) -> Source:
    def stamp(table: Table) -> Table:
        return with_columns(table, {RUN_TIME: np.full(len(table), time, "M8[s]")})

    return Source(source.name, [_mapped(part, stamp) for part in source.parts])


def _mapped(part: Part, change: Callable[[Table], Table]) -> Part:
    def batches() -> Iterator[Table]:
        return map(change, part.batches())

    return Part(part.name, lambda: sampled(batches(), part.name), batches)
