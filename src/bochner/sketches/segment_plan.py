"""Choosing a sketch's cells from a sample of the data, within a budget of size."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, combinations, islice
from math import prod
from typing import Any, NamedTuple, cast

import numpy as np

from bochner._arrays import Codes, Floats
from bochner._errors import InputError, listing
from bochner.data.columns import Labels
from bochner.data.table import Names, Table, as_names, fold, pick
from bochner.data.vectors import vectors_among
from bochner.embeddings.grid import Grid
from bochner.results.units import to_precision
from bochner.sketches.parts import THRESHOLD
from bochner.sketches.periods import PeriodSketch
from bochner.sketches.relations import NodewiseRegression, ordered_pairs
from bochner.sketches.segments import Key, SegmentMap, standardised
from bochner.sketches.sketch import Sketch

_MOST_KEYED = 64  # columns, outside vectors
_ADDITIONS = 2_800  # for a row, to which each partition adds all its sums: about a microsecond
_MOST_CELLS = 1_000
_MOST_LEVELS = 128
_MOST_CROSSED = 100_000  # combinations of codes
_FEW_VALUES = 12  # a number with no more is cut between all of them, as a category is
_QUANTILES = {
    "halves": [1 / 2],
    "quartiles": [1 / 4, 1 / 2, 3 / 4],
    "fine": [1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 7 / 8, 15 / 16],
}

Named = Sequence[str] | None
"""The columns whose cells come first, or None for no segments."""


class Budget(NamedTuple):
    """How many `sums` all cells may have together, and the least `share` of the rows in one."""

    sums: int
    share: float
    harmonics: int

    @classmethod
    def of_sketch(cls, n_strata: int) -> "Budget":
        """That is 240 kB. Strata share it, as they do the random groups."""
        return cls(30_000 // min(n_strata, 16), 0.002, 2)

    @classmethod
    def of_period(cls, n_rows: float) -> "Budget":
        """That is 48 kB. A cell with fewer rows would seldom have enough to be judged."""
        return cls(12_000, max(0.8 * THRESHOLD / n_rows, 0.002), 1)


def named_in(segments: Any) -> Named:
    """Read the option `segments`."""
    if isinstance(segments, bool | np.bool_):
        return [] if segments else None
    return as_names(segments)


def with_named(named: Named, categorical: Names, columns: Names) -> tuple[Names, Names]:
    """Return the `categorical` and the chosen `columns`, with those that `segments` names."""
    chosen = as_names(columns)
    unlisted = [name for name in named or () if chosen and not pick(chosen, name)]
    return [*as_names(categorical), *(named or ())], chosen + unlisted or None


def check_named(like: Sketch | PeriodSketch, named: Named) -> None:
    """Refuse columns of segments that a sketch was not made for."""
    segments = (like if isinstance(like, Sketch) else like.plan).segment_map
    own = (segments.named if segments else None) or ()
    if not {*map(fold, named or ())} <= {*map(fold, own)}:
        raise InputError(
            f"A sketch's `segments` are fixed, and this one names {listing(own) or 'none'}. To "
            "choose others, make it again from its data, with `segments`."
        )


def with_segments(plan: Sketch, table: Table, named: Named, budget: Budget) -> Sketch:
    """Give an empty sketch its cells. `table` is a sample, with the sketch's columns."""
    encoding = plan.features.encoding
    if unknown := [name for name in named or () if not pick(encoding.names, name)]:
        raise InputError(
            f"`segments` names {listing(unknown)}, but the columns that are compared are "
            f"{listing(encoding.names, 20)}."
        )
    first = pick(encoding.names, named)
    parts = {name for each in vectors_among(encoding.numeric, plan.details) for name in each.parts}
    columns = [name for name in encoding.names if name not in parts or name in first]
    if not columns or (len(columns) > _MOST_KEYED and not first):
        return plan
    numbers = encoding.select({*columns}.intersection(encoding.numeric))
    least = max(budget.share * len(table), 2 * THRESHOLD)
    keys = _Keys(plan, table, least, first, first if len(columns) > _MOST_KEYED else columns)
    levels = {key.name: keys.codes(key) for key in keys.levels if key.levels}
    x = standardised(numbers, table, slice(None))
    related = len(columns) <= _MOST_KEYED
    regression = NodewiseRegression.fit(x[: len(x) * related], levels)
    raw = np.reshape([table[name] for name in numbers.numeric * related], (-1, len(table)))
    whole = SegmentMap(
        named=None if named is None else tuple(first),
        columns=tuple(columns),
        numbers=numbers,
        regression=regression,
        keys=tuple(keys.levels),
        cells=np.full((1, 3, 2), -1),
        harmonics=budget.harmonics,
        orders=ordered_pairs(raw),
    )
    most = min(budget.sums // whole.width - 1, _MOST_CELLS)
    found = whole if named is None else _with_cells(whole, keys, most)
    return replace(plan, segment_map=found, map_id=_fingerprint(plan.map_id, found))


class _Keys:
    """The ways to cut each column, so that a cell has at `least` so many of a sample's rows."""

    def __init__(
        self, plan: Sketch, table: Table, least: float, first: Sequence[str], names: Sequence[str]
    ) -> None:
        self.table, self.least, self.first = table, least, first
        self.encoding, self.grids = plan.features.encoding, plan.features.grids
        self._codes: dict[Key, Codes] = {}
        self._values = {name: self._sorted(name) for name in names if name in self.grids}
        by_level = {name: self._by_level(name) for name in dict.fromkeys([*first, *names])}
        self.levels = [key for key in by_level.values() if key is not None]
        self.numbers = [name for name in self._values if by_level[name] is None]

    def codes(self, key: Key) -> Codes:
        if key not in self._codes:
            self._codes[key] = key.codes(self.table, self.encoding)
        return self._codes[key]

    def ranges(self, how: str) -> list[Key]:
        """Cut at round numbers, which read well and are no few rows' own."""
        found: list[Key] = []
        for name in self.numbers:
            if len(values := self._values[name]) >= 2 * self.least:
                spread = np.ptp(np.quantile(values, [0.1, 0.9])) or self.grids[name].spread
                edges = to_precision(np.quantile(values, _QUANTILES[how]), float(spread), 2)
                found += filter(None, [self._cut(name, edges)])
        return found

    def _sorted(self, name: str) -> Floats:
        values = np.sort(np.asarray(self.table[name], float))
        return values[np.isfinite(values)].clip(-1e100, 1e100)

    def _by_level(self, name: str) -> Key | None:
        """A number is cut between its common values if it has few."""
        if name in self._values:
            values, counts = np.unique(self._values[name], return_counts=True)
            few = len(values) <= _FEW_VALUES
            return self._cut(name, values[counts >= self.least]) if few else None
        known = self.encoding.levels[name]
        codes = cast(Labels, self.table[name]).positions(known)
        counts = np.bincount(codes + 1, minlength=len(known) + 2)[1:-1]
        # Levels that are too rare for a cell still have an effect in the regression.
        most = None if name in self.first else _MOST_LEVELS
        common = np.argsort(-counts, kind="stable")[: np.sum(counts >= 2 * THRESHOLD)][:most]
        least = 2 * THRESHOLD if name in self.first else self.least
        return (
            Key(name, tuple(common.tolist()))
            if least <= counts.max(initial=0) < len(codes)
            else None
        )

    def _cut(self, name: str, edges: Floats) -> Key | None:
        """Keep the edges that have enough rows on both sides."""
        values, grid, kept, start = self._values[name], self.grids[name], list[float](), 0
        for edge in edges:
            below = int(values.searchsorted(_bound(grid, edge), "right"))
            if min(below - start, len(values) - below) >= self.least:
                kept, start = [*kept, float(edge)], below
        bounds = tuple(_bound(grid, edge) for edge in kept)
        return Key(name, edges=tuple(kept), bounds=bounds) if kept else None


def _bound(grid: Grid, edge: Any) -> float:
    return float(edge + grid.tie_tolerance(edge))


def _with_cells(whole: SegmentMap, keys: _Keys, most: int) -> SegmentMap:
    """Take partitions in their order, and of each its largest cells, until there are `most`."""
    places, cells = {key: i for i, key in enumerate(whole.keys)}, [*whole.cells]
    for crossed in islice(_crossings(keys, most), max(_ADDITIONS // whole.width, 16)):
        if len(cells) > most:
            break
        for codes in _cells(keys, crossed)[: most + 1 - len(cells)]:
            own = [places.setdefault(key, len(places)) for key in crossed]
            cells.append(np.vstack([np.c_[own, codes], whole.cells[0]])[:3])
    return replace(whole, keys=tuple(places), cells=np.array(cells))


def _crossings(keys: _Keys, most: int) -> Iterator[tuple[Key, ...]]:
    """Named columns come first, then each column alone, and crossings, the coarsest first."""

    def size(crossed: tuple[Key, ...]) -> int:
        return prod(map(len, crossed))

    def coarsest_first(*crossings: Any) -> Iterator[tuple[Key, ...]]:
        return (c for c in sorted(chain(*crossings), key=size) if size(c) <= _MOST_CROSSED)

    named = [key for key in keys.levels if key.name in keys.first]
    levels = [key for key in keys.levels if key not in named]
    quartiles = keys.ranges("quartiles")
    room = most - sum(len(_cells(keys, (key,))) for key in keys.levels)
    fine = keys.ranges("fine") if 16 * len(quartiles) <= room else quartiles
    yield from zip(named)
    yield from coarsest_first(combinations(named, 2), combinations(named, 3))
    yield from coarsest_first(zip(levels), zip(fine))
    pairs = [c for c in combinations(keys.levels, 2) if c[1] not in named]
    yield from coarsest_first(c for c in pairs if c[0].levels and c[1].levels)
    with_few_values = (c for c in pairs if c[0].edges or c[1].edges)
    with_ranges = ((key, other) for key in keys.levels for other in quartiles)
    yield from coarsest_first(with_few_values, with_ranges, combinations(keys.ranges("halves"), 2))
    yield from coarsest_first(c for c in combinations(keys.levels[:8], 3) if c[2] not in named)


def _cells(keys: _Keys, crossed: tuple[Key, ...]) -> Codes:
    """Return the codes of the cells with enough rows, but for those that fewer conditions give."""
    shape, named = [len(key) + 1 for key in crossed], crossed[-1].name in keys.first
    places = np.ravel_multi_index([*map(keys.codes, crossed)], shape)
    counts = np.bincount(places, minlength=prod(shape)).reshape(shape)
    kept = counts >= (2 * THRESHOLD if named else keys.least)
    for axis in range(len(crossed)) if len(crossed) > 1 else ():
        kept &= counts < 0.95 * counts.sum(axis, keepdims=True)
    codes = np.argwhere(kept[(slice(-1),) * len(crossed)])
    return codes[np.argsort(-counts[*codes.T], kind="stable")]


def _fingerprint(map_id: str, own: SegmentMap) -> str:
    digest = hashlib.sha256(repr((map_id, own.keys, own.cells.tolist())).encode())
    return digest.hexdigest()[:8]
