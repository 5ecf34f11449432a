"""What is resampled whole: rows, groups or blocks of time, dealt into buckets if there are many."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Codes: TypeAlias = NDArray[np.integer]

_BUCKETS = 1024  # in both samples together; more would cost time and add no power
_FEWEST = 32  # in the smaller sample


@dataclass(frozen=True)
class Buckets:
    """The bucket of each row, in two samples.

    The buckets that may change sides hold equally many units, so permuting them is exact. The last
    few of a sample are `pinned` to it. They hold what was left over: a remainder, or the rows of a
    far larger sample beyond those that permutations can use.
    """

    codes: tuple[Codes, Codes]
    counts: tuple[int, int]
    pinned: tuple[int, int] = (0, 0)

    @classmethod
    def of(cls, x_units: Codes, y_units: Codes) -> "Buckets":
        """Give each unit a bucket of its own."""
        return cls((x_units, y_units), (int(x_units.max()) + 1, int(y_units.max()) + 1))

    @classmethod
    def deal(
        cls, x_units: Codes, y_units: Codes, rng: np.random.Generator, *, width: int = 1
    ) -> "Buckets":
        """Deal units into buckets at random, so that resamples no longer multiply the rows.

        A wide table gets fewer buckets, since each holds sums for every column.
        """
        most = int(np.clip(2**19 // width, 256, 2048))  # that change sides, in one sample
        n, k = cls.of(x_units, y_units).counts
        size = min(-(-(n + k) // min(_BUCKETS, most)), max(1, min(n, k) // _FEWEST))

        def side(units: Codes, count: int) -> tuple[Codes, int, int]:
            movable = min(count // size, most)
            rank, rest = rng.permutation(count), count - movable * size
            pinned = min(-(-rest // size), most // 8)
            surplus = rank >= movable * size
            codes = rank // size
            codes[surplus] = movable + rank[surplus] % max(pinned, 1)
            return codes[units], movable + pinned, pinned

        return cls(*zip(side(x_units, n), side(y_units, k), strict=True))  # type: ignore[arg-type]


def renumber(units: Codes) -> Codes:
    """Close the gaps that leaving out rows made in the numbering of units."""
    return (np.cumsum(np.bincount(units) > 0) - 1)[units]


def blocks(n_rows: int, block_length: int) -> Codes:
    """Cut rows into as many equal stretches as there is room for, each at least this long."""
    return np.arange(n_rows) * max(1, n_rows // block_length) // max(1, n_rows)
