"""Levels of a category that a sketch's map has never seen.

The map's levels come from the first data set, so only later ones can have others. Lumping those
together would make every long tail of rare levels look like a change. They are spread out by a hash
of their names instead.
"""

import zlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bochner.data.columns import Labels

UNSEEN_BINS = 4096


def count_levels(column: Labels, known: Sequence[str]) -> NDArray[np.float64]:
    """Count each known level, and then the others in `UNSEEN_BINS` bins."""
    places = _places(column, known, len(known) + _hashes(column) % UNSEEN_BINS)
    return np.bincount(places, minlength=len(known) + UNSEEN_BINS).astype(np.float64)


def fold_unseen(column: Labels, known: Sequence[str]) -> Labels:
    """Let each unseen level stand in for a known one, among the features of whole rows."""
    stand_ins = _hashes(column) % max(len(known), 1)
    return Labels(_places(column, known, stand_ins).astype(np.int32), tuple(known) or ("",))


def _hashes(column: Labels) -> NDArray[np.int64]:
    names = (level.encode(errors="replace") for level in column.levels)
    return np.fromiter(map(zlib.crc32, names), np.int64)


def _places(column: Labels, known: Sequence[str], others: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return each row's position among the known levels, or else its level's entry in `others`."""
    positions = column.positions(known)
    return np.where(positions < len(known), positions, others[column.codes])
