"""Levels of a category that a sketch's map has never seen.

The map's levels come from the first data set, so only later ones can have others. Lumping those
together would make every long tail of rare levels look like a change. They are spread out by a hash
of their names instead.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from bochner.data.columns import Labels
from bochner.data.samples import hash_of

UNSEEN_BINS = 4096
_NAMES_KEPT = 50


def count_levels(
    column: Labels, known: Sequence[str], weights: NDArray[np.float64] | None
) -> NDArray[np.float64]:
    """Count each known level, and then the others in `UNSEEN_BINS` bins."""
    places = _places(column, known, _bins(column.levels, known))
    return np.bincount(places + 1, weights, 1 + len(known) + UNSEEN_BINS)[1:].astype(np.float64)


def name_unseen(levels: Iterable[str], known: Sequence[str] = ()) -> tuple[str, ...]:
    """Keep the names of a few unseen levels: the same few, in whatever order they are met."""
    return tuple(sorted(set(levels) - set(known))[:_NAMES_KEPT])


def commonest_unseen(
    names: Sequence[str], known: Sequence[str], counts: NDArray[np.float64]
) -> str:
    """Return the name that has the most rows, given what `count_levels` returned."""
    return names[int(counts[_bins(names, known)].argmax())]


def fold_unseen(column: Labels, known: Sequence[str]) -> Labels:
    """Let each unseen level stand in for a known one, among the features of whole rows."""
    stand_ins = _hashes(column.levels) % max(len(known), 1)
    return Labels(_places(column, known, stand_ins).astype(np.int32), tuple(known) or ("",))


def _bins(levels: Sequence[str], known: Sequence[str]) -> NDArray[np.int64]:
    return len(known) + _hashes(levels) % UNSEEN_BINS


def _hashes(levels: Sequence[str]) -> NDArray[np.int64]:
    return np.fromiter(map(hash_of, levels), np.int64)


def _places(column: Labels, known: Sequence[str], others: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return each row's position among the known levels, or else its level's entry in `others`."""
    positions = column.positions(known)
    return np.where(positions < len(known), positions, np.append(others, -1)[column.codes])
