"""What a first pass over a big source learns: a sample of its rows, and the list of its units."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats, Mask
from bochner._errors import InputError
from bochner.data.columns import Labels, as_written, is_missing
from bochner.data.encoding import MAX_LEVELS
from bochner.data.matching import stack_shared
from bochner.data.table import Table
from bochner.design.options import DesignOptions, is_name, keys_in
from bochner.embeddings.weights import split_weights

DRAWN_ROWS = 10_000  # of each source: enough for the finest terms of the regression
MOST_UNITS = 2**21  # that are listed, in 32 MB. The number of more is estimated, to about 0.1%
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,18}")
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio

Keys = NDArray[np.uint64]


class UnitSample(NamedTuple):
    """The least `keys` of a source's units, in order, and the `weights` of those units."""

    keys: Keys
    weights: Floats

    @classmethod
    def of(cls, keys: Keys, weights: Floats) -> "UnitSample":
        order = np.argsort(keys, kind="stable")  # which merges sorted runs in linear time
        keys = keys[order]
        starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1])[: len(keys)])
        return cls(keys[starts[:MOST_UNITS]], np.add.reduceat(weights[order], starts)[:MOST_UNITS])

    def with_those_of(self, other: "UnitSample") -> "UnitSample":
        return self.of(np.append(self.keys, other.keys), np.append(self.weights, other.weights))

    @property
    def are_listed(self) -> bool:
        return len(self.keys) < MOST_UNITS

    @property
    def number(self) -> int:
        """Keys are uniform, so the last of a full list tells how many there are."""
        n = len(self.keys)
        return n if self.are_listed else round((n - 1) * 2**64 / int(self.keys[-1]))


@dataclass(frozen=True, eq=False)
class Census:
    """Each row draws a lot, and the `rows` with the least `lots` are a sample of the whole source.

    They are joined by a row for each level, each extreme value and each column's gaps, so that all
    which occurs anywhere is known. `head` has the first rows, to show any serial dependence. Rows
    of weight 0 are among the `n_rows`, but not the `n_used`.
    """

    name: str
    rows: Table
    lots: Floats
    head: Table
    n_rows: int
    n_used: int
    weight: float
    units: UnitSample

    @classmethod
    def of(
        cls, design: DesignOptions, batch: Table, name: str, rng: np.random.Generator
    ) -> "Census":
        table, weights = weighted_rows(batch, design, name)
        keys = unit_keys(table, design, name)
        units = UnitSample.of(np.empty(0, np.uint64) if keys is None else keys, weights)
        kept = _thinned(table, rng.random(len(table)))
        head = table.take(np.arange(min(len(table), DRAWN_ROWS))).compact()
        return cls(name, *kept, head, len(batch), len(table), weights.sum(), units)

    def __add__(self, other: "Census") -> "Census":
        if not (self.n_used and other.n_used):
            return replace(self if self.n_used else other, n_rows=self.n_rows + other.n_rows)
        rows = stack_shared({self.name: self.rows, f"a later part of {other.name}": other.rows})
        return Census(
            self.name,
            *_thinned(rows, np.append(self.lots, other.lots)),
            self.head,
            self.n_rows + other.n_rows,
            self.n_used + other.n_used,
            self.weight + other.weight,
            self.units.with_those_of(other.units),
        )

    @property
    def drawn(self) -> Mask:
        """Which `rows` are there by their lot."""
        return _least(self.lots)


def _least(lots: Floats) -> Mask:
    return lots < (np.partition(lots, DRAWN_ROWS)[DRAWN_ROWS] if len(lots) > DRAWN_ROWS else 1)


def _thinned(table: Table, lots: Floats) -> tuple[Table, Floats]:
    keep = _least(lots)
    for column in table.columns.values() if not keep.all() else ():
        missing = is_missing(column)
        keep[missing.argmax()] |= missing.any()
        if not isinstance(column, Labels):
            filled = np.where(missing, column[missing.argmin()], column)
            keep[[filled.argmin(), filled.argmax()]] = True
        elif len(column.levels) <= MAX_LEVELS:
            least = np.ones(len(column.levels) + 1)
            np.minimum.at(least, column.codes, lots)
            keep |= lots == least[column.codes]
    return table.take(keep).compact(), lots[keep]


def weighted_rows(batch: Table, design: DesignOptions, source: str) -> tuple[Table, Floats]:
    """Return the rows of a batch whose weight is above 0, and those weights."""
    name = str(design.weights) if is_name(design.weights) else None
    if (weights := split_weights(batch, name, source)[1]) is None:
        return batch, np.ones(len(batch))
    return batch.take(weights > 0), weights[weights > 0]


def unit_keys(batch: Table, design: DesignOptions, source: str) -> Keys | None:
    names = [batch.find(name, source) for name in keys_in(design.groups)]
    if any(is_missing(batch[name]).any() for name in names):
        raise InputError(
            f"Some rows of {source} have no entry in `groups`. Fill it in, or leave those rows out."
        )
    return keys_of(batch, names, source) if names else None


def keys_of(batch: Table, names: Sequence[str], source: str) -> Keys:
    """Hash what some columns call each row. 7 and "7" are one name, as they are in memory."""
    keys = np.zeros(len(batch), np.uint64)
    for column in (batch[batch.find(name, source)] for name in names):
        if isinstance(column, Labels) or column.dtype.kind not in "iu":
            own = as_written(column.compact() if isinstance(column, Labels) else column)
            column = np.array([*map(_number, (*own.levels, ""))], np.uint64)[own.codes]
        keys += column.astype(np.uint64)
        for _ in range(2):
            keys = (keys ^ keys >> np.uint64(32)) * _MIXER
    return keys


def _number(name: str) -> int:
    if _WHOLE.fullmatch(name):
        return int(name) % 2**64
    return int.from_bytes(blake2b(name.encode(errors="replace"), digest_size=8).digest())
