"""Levels of a category that a sketch's map lacks, or knows only by a pseudonym.

The map's levels are the common ones of the first data set. Lumping all others together would make
every long tail of rare levels look like a change. They are spread out by a hash of their names.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Codes, Floats
from bochner.data.columns import Labels
from bochner.data.samples import hash_of
from bochner.embeddings.weights import Weights

UNSEEN_BINS = 4096
NAMES_KEPT = 50
_PSEUDONYM = re.compile(r"\(level [0-9a-f]{6}\)")

Unseen = Mapping[str, int]
"""Some levels that the map lacks, and how many rows each is known to have."""


def count_levels(
    column: Labels, known: Sequence[str], n_counts: int, weights: Weights, group: Any, n: int
) -> Floats:
    """In each of n groups of rows, count each known level, then the others in the bins left."""
    places = _places(column, known, bins_of(column.levels, known, n_counts))
    return count_codes(places, n_counts, weights, group, n)


def count_codes(codes: Codes, n_codes: int, weights: Weights, group: Any, n: int) -> Floats:
    """Return the weight of each code but −1, as (groups, codes). One `group` may serve all rows."""
    counts = np.bincount(group * (1 + n_codes) + 1 + codes, weights, n * (1 + n_codes))
    return counts.reshape(n, 1 + n_codes)[:, 1:].astype(np.float64)


def count_unseen(
    column: Labels, known: Sequence[str], group: Any, most: int = NAMES_KEPT
) -> dict[int, Unseen]:
    """Return the commonest levels that are not `known`, for each group of rows that has any."""
    rows, width = column.positions(known) == len(known), max(len(column.levels), 1)
    cells, counts = np.unique((group * width + column.codes)[rows], return_counts=True)
    order = np.lexsort((-counts, cells // width))
    groups, codes = np.divmod(cells[order], width)
    found, starts = np.unique(groups, return_index=True)
    parts = zip(found.tolist(), np.split(np.c_[codes, counts[order]], starts)[1:], strict=True)
    return {i: {column.levels[c]: n for c, n in own[:most].tolist()} for i, own in parts}


def add_unseen(parts: Iterable[Unseen], most: int = NAMES_KEPT) -> Unseen:
    total = Counter[str]()
    for each in parts:
        total.update(each)
    return dict(sorted(total.items(), key=lambda item: (-item[1], item[0]))[:most])


def fold_unseen(column: Labels, known: Sequence[str]) -> Labels:
    """Let each unseen level stand in for a known one, among the features of whole rows."""
    stand_ins = _hashes(column.levels) % max(len(known), 1)
    return Labels(_places(column, known, stand_ins).astype(np.int32), tuple(known) or ("",))


def bins_of(levels: Sequence[str], known: Sequence[str], n_counts: int) -> NDArray[np.int64]:
    """Return where `count_levels` counts some unseen levels."""
    return len(known) + _hashes(levels) % (n_counts - len(known))


def pseudonym(level: str) -> str:
    """Return what stands for a level in a file that may not name it.

    >>> pseudonym("ann@example.org") == pseudonym(pseudonym("ann@example.org"))
    True
    """
    if _PSEUDONYM.fullmatch(level):
        return level
    return f"(level {hashlib.sha256(level.encode(errors='replace')).hexdigest()[:6]})"


def named(known: tuple[str, ...], names: Iterable[str]) -> tuple[str, ...]:
    """Put in the place of each pseudonym its level, if that is among `names`."""
    if not any(map(_PSEUDONYM.fullmatch, known)):
        return known
    found = {pseudonym(name): name for name in {*names}.difference(known)}
    return tuple(found.get(level, level) for level in known)


def _hashes(levels: Sequence[str]) -> NDArray[np.int64]:
    return np.fromiter(map(hash_of, levels), np.int64)


def _places(column: Labels, known: Sequence[str], others: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return each row's position among the known levels, or else its level's entry in `others`."""
    positions = column.positions(known)
    return np.where(positions < len(known), positions, np.append(others, -1)[column.codes])
