"""A few sums for each of some cells of rows, from which segments are found without the rows.

A cell is up to three conditions, each a level or a range. Its sums are its weight, that of its
missing cells, and the characteristic function φ of each numeric column and of its residual. Those
are bounded, and a shift or noise that all rows share leaves the ratio of two cells' φ as it was.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, groupby
from typing import Any, NamedTuple, cast

import numpy as np

from bochner._arrays import Codes, Floats, Indices, Mask, plain_floats, spans
from bochner._compute.keyed import Bins, Waves, standardise
from bochner.data.columns import Labels, is_missing
from bochner.data.encoding import Encoding
from bochner.data.table import Table
from bochner.embeddings.weights import Weights
from bochner.results.finding import Segment
from bochner.sketches.relations import NodewiseRegression

FREQUENCY = 0.5  # in radians for each scale, at which a phase is as precise as a normal mean
FAR = 5.0  # scales: values are cut off here, so that no phase goes round the circle
_FARTHEST = 1e6
_AT_ONCE = 2**18  # cells
_WORTH_AN_ADDITION = 512  # more bins, which cost as much in the cache as one more for each row
_ROWS_FOR_A_BIN = 64  # with fewer, adding the bins up would cost more than they save


@dataclass(frozen=True, eq=False)
class Key:
    """A column as codes: some of its `levels`, by their places in the sketch's map, or ranges.

    A range includes its upper edge, and what is within rounding error of it, up to `bounds`.
    """

    name: str
    levels: tuple[int, ...] = ()
    edges: tuple[float, ...] = ()
    bounds: tuple[float, ...] = ()

    def __len__(self) -> int:
        return len(self.levels) or len(self.edges) + 1

    def codes(self, table: Table, encoding: Encoding) -> Codes:
        """Any other level, and a missing cell, gets the code after the last."""
        if self.levels:
            known = [encoding.levels[self.name][i] for i in self.levels]
            codes = cast(Labels, table[self.name]).positions(known)
            return np.where(codes < 0, np.int32(len(self)), codes)
        values = plain_floats(table[self.name])
        with np.errstate(over="ignore"):
            bounds = np.array(self.bounds, values.dtype)
        # Rounded down, a bound parts single-precision values as it did.
        bounds = np.where(bounds > np.array(self.bounds), np.nextafter(bounds, -np.inf), bounds)
        codes = np.zeros(len(values), np.uint8)
        for bound in bounds:
            codes += (values > bound).view(np.uint8)
        if table.n_missing[self.name]:
            codes[is_missing(values)] = len(self)
        return codes

    def condition(self, first: int, last: int, encoding: Encoding) -> Any:
        """Return what a run of codes stands for, as in `Finding.segment`."""
        if self.levels:
            return encoding.levels[self.name][self.levels[first]]
        ends = -np.inf, *self.edges, np.inf
        return ends[first], ends[last + 1]


class Aspect(NamedTuple):
    """What may change in a cell: its "count", or a column's "missing", "location" or "spread".

    The last two are of a `wave`, a numeric column's value or its residual, by its place in the map.
    """

    name: str
    column: str = ""
    wave: int = 0


COUNT = Aspect("count")


class CellSums(NamedTuple):
    """The parts of the last axis of a sketch's sums for cells. They are views.

    Attributes
    ----------
    weight, missing
        The weight of the rows, and of those that lack each column.
    present
        For each numeric column, the weight behind its other sums. Saving may leave less.
    cos, sin
        The sums of φ: of the numeric columns and then of the residuals, for each harmonic.
    blur
        The variance that rounding, in saving, has added to each of those.
    """

    weight: Floats
    blur: Floats
    missing: Floats
    present: Floats
    cos: Floats
    sin: Floats


class Segments(NamedTuple):
    """Each one's three `boxes` of a key, a first and a last code, and its `members`, the cells."""

    boxes: Codes
    members: Mask

    @property
    def n_conditions(self) -> Codes:
        return np.sum(self.boxes[..., 0] >= 0, axis=1)

    def apart_from(self, segment: int) -> Mask:
        """Say which segments' conditions contradict those of one."""
        key, first, last = np.moveaxis(self.boxes[:, :, None], 3, 0)
        own_key, own_first, own_last = self.boxes[segment].T
        return np.sum((key == own_key) & ((last < own_first) | (own_last < first)), (1, 2)) > 0


@dataclass(frozen=True, eq=False)
class SegmentMap:
    """What a sketch sums in which cells. The first cell has all rows.

    Attributes
    ----------
    named
        The columns that were asked for as `segments`, or None if segments were turned off.
    columns, numbers
        The columns whose missing cells are counted, and the scales of those that are numeric.
    cells
        For each, three pairs of a key's place and its code, padded with −1. Cells of the same keys
        are together.
    harmonics
        1, or 2 if φ is also summed at twice the frequency, which gives its exact variance.
    orders
        Pairs of numeric columns, of which the first is hardly ever above the second.
    """

    named: tuple[str, ...] | None
    columns: tuple[str, ...]
    numbers: Encoding
    regression: NodewiseRegression
    keys: tuple[Key, ...]
    cells: Indices
    harmonics: int
    orders: Indices

    @cached_property
    def owners(self) -> Indices:
        """For each wave, a value or a residual, the place of its column among the numeric ones."""
        return np.append(np.arange(len(self.numbers.numeric)), self.regression.kept)

    @cached_property
    def scales(self) -> Floats:
        """The scale of each value and residual, in its column's unit."""
        own = np.append(np.ones(len(self.numbers.numeric)), self.regression.scales)
        return own * np.array(self.numbers.scale)[self.owners]

    @cached_property
    def aspects(self) -> list[Aspect]:
        waves = [(self.numbers.numeric[j], wave) for wave, j in enumerate(self.owners.tolist())]
        of_values = (Aspect(name, *each) for name in ("location", "spread") for each in waves)
        return [COUNT, *(Aspect("missing", name) for name in self.columns), *of_values]

    def is_residual(self, aspect: Aspect) -> bool:
        return aspect.wave >= len(self.numbers.numeric) > 0

    def beside(self, segment: int) -> Mask:
        """Say which cells have the same keys as a segment, and lie outside it."""
        alike = np.all(self.cells[..., 0] == self.segments.boxes[segment, :, 0], axis=1)
        return alike & ~self.segments.members[segment]

    @cached_property
    def _ends(self) -> list[int]:
        waves = self.harmonics * len(self.owners)
        return [*accumulate([1, 1, len(self.columns), len(self.numbers.numeric), waves, waves])]

    @property
    def width(self) -> int:
        return self._ends[-1]

    def read(self, sums: Floats) -> CellSums:
        return CellSums(*np.split(sums, self._ends[:-1], axis=-1))

    @cached_property
    def segments(self) -> Segments:
        """Each cell but the first, and each box of cells that lie side by side in their ranges."""
        boxes, members = [np.empty((0, 3, 3), int)], [np.empty((0, len(self.cells)), bool)]
        for keys, cells, _ in self._partitions[1:]:
            codes = self.cells[cells, : len(keys), 1]
            widths = np.array([len(self.keys[k]) - 1 if self.keys[k].edges else 1 for k in keys])
            steps = codes - codes[:, None]  # a box never holds all of a key's ranges
            low, high = (codes[i] for i in np.nonzero(np.all((steps >= 0) & (steps < widths), 2)))
            inside = np.all((low[:, None] <= codes) & (codes <= high[:, None]), axis=2)
            full = inside.sum(axis=1) == np.prod(1 + high - low, axis=1)
            box = np.stack(np.broadcast_arrays(keys, low, high), axis=2)[full]
            boxes.append(np.pad(box, ((0, 0), (0, 3 - len(keys)), (0, 0)), constant_values=-1))
            members.append(
                np.pad(inside[full], ((0, 0), (cells[0], len(self.cells) - 1 - cells[-1])))
            )
        return Segments(np.concatenate(boxes), np.concatenate(members))

    def keyed_by(self, name: str) -> Mask:
        """Say which cells have a condition on a column."""
        own = [i for i, key in enumerate(self.keys) if key.name == name]
        return np.isin(self.cells[..., 0], own).sum(axis=1) > 0

    @cached_property
    def has_ranges(self) -> Mask:
        return (
            np.append([bool(key.edges) for key in self.keys], False)[self.cells[..., 0]].sum(1) > 0
        )

    def waves_of(self, name: str) -> list[int]:
        """Return the places of a numeric column's value, and of its residual if it has one."""
        return np.flatnonzero(self.owners == self.numbers.numeric.index(name)).tolist()

    def predictors(self, name: str) -> list[str]:
        """Name the other numeric columns that bear on a column's residual, if it has one."""
        names, residuals = self.numbers.numeric, self.waves_of(name)[1:]
        return [names[j] for k in residuals for j in self.regression.predictors(k - len(names))]

    def conditions(self, segment: int, encoding: Encoding) -> Segment:
        return {
            self.keys[k].name: self.keys[k].condition(first, last, encoding)
            for k, first, last in self.segments.boxes[segment].tolist()
            if k >= 0
        }

    def sum(
        self, table: Table, encoding: Encoding, weights: Weights, group: Indices, n_groups: int
    ) -> Floats:
        """Return the sums of each group of rows, as (groups, cells, width)."""
        codes = np.empty((len(self.keys), len(table)), np.int16)
        for k, key in enumerate(self.keys):
            codes[k] = key.codes(table, encoding)
        sizes = np.maximum([*map(len, self.keys)], codes.max(axis=1, initial=0) + 1).tolist()
        room = min(_WORTH_AN_ADDITION, len(table) // (_ROWS_FOR_A_BIN * max(n_groups, 1)))
        bins = _bins(self, tuple(sizes), 2 ** room.bit_length() // 2)
        gappy = [j for j, name in enumerate(self.columns) if table.n_missing[name]]
        flags = [np.ones(len(table), bool), *(is_missing(table[self.columns[j]]) for j in gappy)]
        cutoffs = np.where(np.arange(len(self.owners)) < len(self.numbers.numeric), FAR, np.inf)
        waves = Waves(bins, n_groups, cutoffs, FREQUENCY, self.harmonics, len(flags))
        for rows in spans(len(table), _AT_ONCE // (1 + len(self.columns))):
            x = standardised(self.numbers, table, rows)
            if len(self.regression.kept):
                levels = {key.name: codes[k, rows] for k, key in enumerate(self.keys) if key.levels}
                x = np.vstack([x, self.regression.residuals(x, levels)])
            own = () if weights is None else weights[rows]
            waves.add(x, [each[rows] for each in flags], codes[:, rows], group[rows], own)
        parts = self.read(sums := np.zeros((n_groups, len(self.cells), self.width)))
        sums[..., self._ends[3] :], counts = waves.in_cells()
        parts.weight[:], parts.missing[..., gappy] = np.split(counts, [1], axis=-1)
        numeric = [*map(self.columns.index, self.numbers.numeric)]
        parts.present[:] = parts.weight - parts.missing[..., numeric]
        return sums

    def count_disorder(self, table: Table, weights: Floats, group: Indices, n: int) -> Floats:
        """Return the weight of the rows that break each order, and of all that could."""
        counts = np.zeros((n, len(self.orders), 2))
        for i, pair in enumerate(self.orders):
            low, high = (np.asarray(table[self.numbers.numeric[j]], float) for j in pair)
            both = np.isfinite(low) & np.isfinite(high)
            counts[:, i].T[:] = [
                np.bincount(group, weights * c, n) for c in (both & (low > high), both)
            ]
        return counts

    @cached_property
    def _partitions(self) -> list[tuple[list[int], list[int], Codes]]:
        """The keys that are crossed, their cells, and that of each combination of their codes."""
        found: list[tuple[list[int], list[int], Codes]] = []
        for padded, own in groupby(range(len(self.cells)), lambda i: [*self.cells[i, :, 0]]):
            keys, cells = [int(k) for k in padded if k >= 0], [*own]
            lookup = np.full([1, *(len(self.keys[k]) + 1 for k in keys)], -1, np.int16)
            lookup[np.zeros(len(cells), int), *self.cells[cells, : len(keys), 1].T] = cells
            found.append((keys, cells, lookup))
        return found


@lru_cache(8)  # since most batches ask for the same
def _bins(segments: SegmentMap, sizes: tuple[int, ...], room: int) -> Bins:
    partitions = [(keys, lookup) for keys, _, lookup in segments._partitions]
    return Bins.of(partitions, len(segments.cells), sizes, room)


def standardised(numbers: Encoding, table: Table, rows: slice) -> Floats:
    """Return (columns, rows) in single precision, with NaN where a cell is missing."""
    x = np.empty((len(numbers.numeric), len(range(len(table))[rows])), np.float32)
    for own, name, *units in zip(x, numbers.numeric, numbers.center, numbers.scale, strict=True):
        standardise(own, plain_floats(table[name][rows]), *map(float, units), _FARTHEST)
    return x
