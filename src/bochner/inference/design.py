"""How the rows were collected, and so how they may be resampled."""

from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Codes: TypeAlias = NDArray[np.integer]

MIN_UNITS = 4  # with 3 + 3 groups, no permutation test can give a p-value under 0.1
_BUCKETS = 1024  # in both samples together; more would cost time and add no power
_FEWEST = 32  # in the smaller sample


@dataclass(frozen=True, eq=False)
class Buckets:
    """Sets of units that are summed together: each one's `sample`, and the bucket `of_row`.

    The `movable` ones hold equally many units, so permuting them is exact. The others hold what
    was left over. Sketches have no rows, and their buckets were not dealt together.
    """

    sample: Codes
    movable: NDArray[np.bool_]
    of_row: Codes | None = None

    def relabel(self, n_resamples: int, rng: np.random.Generator) -> NDArray[np.int8]:
        """Return the side of each bucket in each resample: +1 for x and −1 for y."""
        signs = np.tile(1 - 2 * self.sample.astype(np.int8), (1 + n_resamples, 1))
        keys = rng.random((n_resamples, self.movable.sum()))
        n = np.sum(self.movable & (self.sample == 0))
        signs[1:, self.movable] = np.where(keys <= np.partition(keys, n - 1)[:, [n - 1]], 1, -1)
        return signs


@dataclass(frozen=True, eq=False)
class Design:
    """Each row's `sample`, and the `unit` that it is resampled with. Both rise with the samples."""

    sample: Codes
    unit: Codes
    resampled: str = "rows"  # or "groups" or "blocks"
    block_length: int | None = None

    @property
    def n_units(self) -> list[int]:
        last = np.cumsum(np.bincount(self.sample)) - 1
        return np.diff(np.maximum.accumulate(self.unit)[last], prepend=-1).tolist()

    @property
    def settings(self) -> dict[str, Any]:
        blocks = {"block_length": self.block_length} if self.block_length else {}
        return {"resampled": self.resampled, **blocks}

    def take(self, keep: NDArray[np.bool_]) -> "Design":
        return replace(self, sample=self.sample[keep], unit=renumber(self.unit[keep]))

    def each_unit(self) -> Buckets:
        """Give each unit a bucket of its own."""
        sample = np.repeat([0, 1], self.n_units)
        return Buckets(sample, np.ones(len(sample), bool), self.unit)

    def deal(self, rng: np.random.Generator, *, width: int = 1) -> Buckets:
        """Deal units into buckets at random, so that resamples no longer multiply the rows.

        A wide table gets fewer buckets, since each holds sums for every column.
        """
        most = int(np.clip(2**19 // width, 256, 2048))  # that change sides, in one sample
        counts = self.n_units
        size = min(-(-sum(counts) // min(_BUCKETS, most)), max(1, min(counts) // _FEWEST))
        of_unit, sample, movable = [], list[int](), []
        for j, count in enumerate(counts):
            full, rank = min(count // size, most), rng.permutation(count)
            spare = min(-(-(count - full * size) // size), most // 8)
            codes = np.where(rank < full * size, rank // size, full + rank % max(spare, 1))
            of_unit.append(len(sample) + codes)
            sample += [j] * (full + spare)
            movable += [True] * full + [False] * spare
        return Buckets(np.array(sample), np.array(movable), np.concatenate(of_unit)[self.unit])

    def pair_at_random(self, rng: np.random.Generator) -> tuple[Codes, Codes, Codes]:
        """Pair units at random, and rows within them. Return the rows of x and y, and the pair."""
        stride, keys = len(self.unit), []
        for j, count in enumerate(self.n_units):
            units = rng.permutation(count)[renumber(self.unit[self.sample == j])]
            order = np.lexsort((rng.random(len(units)), units))
            ranks = np.empty_like(units)
            ranks[order] = np.arange(len(units)) - np.searchsorted(units[order], units[order])
            keys.append(units * stride + ranks)
        shared, in_x, in_y = np.intersect1d(keys[0], keys[1], True, return_indices=True)
        return in_x, in_y, shared // stride

    def equal_units(self, rng: np.random.Generator) -> NDArray[np.intp]:
        """Return the rows of units of one size, which alone can change places beside other rows.

        It is the size that keeps most rows, when larger units are thinned and smaller left out.
        """
        sizes = np.bincount(self.unit)
        if self.resampled != "groups":
            size = self.block_length or 1
            return np.arange(len(self.unit) // size * size).reshape(-1, size)
        largest = np.sort(sizes)[::-1][MIN_UNITS - 1 :]
        size = largest[np.argmax(largest * np.arange(MIN_UNITS, len(sizes) + 1))]
        rows = np.lexsort([rng.random(len(self.unit)), self.unit])
        return rows[(np.cumsum(sizes) - sizes)[sizes >= size, None] + np.arange(size)]


def renumber(codes: Codes) -> Codes:
    """Close the holes that leaving out rows made in a numbering."""
    return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]
