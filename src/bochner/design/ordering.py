"""One order for the rows, whatever order they came in.

Random groups, folds and subsamples go by position. Rows that are put in this order first give one
result for one data set. The order rests on ranks, so units and the names of levels play no part.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Codes
from bochner._random import fixed_generator
from bochner.data.columns import Column, Labels

MAX_ORDERED_ROWS = 100_000  # a bound on memory, since the rows are copied


def canonical_order(
    sample: Codes, columns: Iterable[Column], sets: Iterable[Codes]
) -> NDArray[np.intp]:
    """Return the rows of each sample in turn, sorted and then shuffled by a seed from their ranks.

    A sorted order would go with the values, and a shuffle that is the same for all data would keep
    a trace of that. `sets` number the rows that belong together, as those of a donor do.

    >>> x, sample = np.array([3.0, 1.0, 2.0, 5.0]), np.array([0, 0, 0, 1])
    >>> y = x[[2, 0, 1, 3]]
    >>> np.array_equal(x[canonical_order(sample, [x], [])], y[canonical_order(sample, [y], [])])
    True
    """
    rank, codes = np.zeros(len(sample), np.int64), list[Codes]()
    for column in columns:
        if isinstance(column, Labels):
            codes.append(column.codes + 1)
        else:
            rank = _refined(rank, column)
            if np.bincount(rank).max() == 1:  # nothing is left to decide
                break
    codes += sets
    # A level or a set is known by the ranks of its rows (colour refinement). Those that are alike
    # in that can change places, so their numbers may decide.
    tags = fixed_generator().integers(2**30, size=len(rank) + sample.max(initial=0))
    for each in 2 * codes:
        rank = _refined(rank, np.bincount(each, tags[rank] * (1 + sample) % (2**30 + 3))[each])
    for each in codes:
        rank = _refined(rank, each)
    order = np.lexsort((rank, sample))
    parts = np.split(order, np.cumsum(np.bincount(sample))[:-1])
    # So coarse a seed is the same after a slight change of the data, such as rounding.
    seeds = (np.bincount(4 * rank[part] // len(rank)).tolist() for part in parts)
    shuffled = (fixed_generator(*s).permutation(p) for s, p in zip(seeds, parts, strict=True))
    return np.concatenate([*shuffled])


def by_appearance(codes: Codes) -> Codes:
    """Number the sets of rows in the order of their first rows."""
    _, first, place = np.unique(codes, return_index=True, return_inverse=True)
    return first.argsort().argsort()[place]


def _refined(rank: NDArray[np.int64], values: NDArray[np.number]) -> NDArray[np.int64]:
    """Break the ties of a ranking by more values. A rank is the number of rows before a row."""
    tied = np.flatnonzero(np.bincount(rank)[rank] > 1)
    keys = rank[tied] * len(rank) + _below(values[tied])
    rank[tied] += _below(keys) - _below(rank[tied])
    return rank


def _below(values: NDArray[np.number]) -> NDArray[np.int64]:
    _, place, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts)[place]
