"""Knowing the parts that a sketch holds by their content, so that none is added twice.

A part is what one call of `sketch` read, or one period of that. Its checksum is the sum of its
rows' hashes (an incremental hash; Bellare and Micciancio, 1997), so it depends on no seed, nor on
the order of the rows or how they were cut into batches.
"""

import warnings
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from bochner._compute.hashing import MIXERS, mix
from bochner._errors import DataWarning, InputError
from bochner.data.columns import Column, Labels
from bochner.data.samples import hash_of

Parts = tuple[tuple[int, int], ...]
"""Each part's rows and checksum."""

THRESHOLD = 10
"""The threshold of disclosure control, as statistical offices set it: see `disclosure`."""


def hash_rows(columns: Iterable[Column], n_rows: int) -> NDArray[np.uint64]:
    """Hash each row by its values, whichever type holds them."""
    hashes = np.zeros(n_rows, np.uint64)
    for column in columns:
        if isinstance(column, Labels):
            cells = np.array([*map(hash_of, column.levels), np.nan])[column.codes]
        elif column.dtype.kind == "M":
            cells = (column.astype("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
        else:
            cells = column
        mix(hashes, cells)
    hashes ^= hashes >> np.uint64(31)
    return hashes * MIXERS[1]


def as_one(parts: Parts) -> Parts:
    """Return the single part that has the rows of all these."""
    n_rows, checksum = (sum(part[i] for part in parts) for i in (0, 1))
    return ((n_rows, checksum % 2**64),) if n_rows else ()


def shortened(parts: Parts) -> Parts:
    """A few rows could be found from their whole checksum by trial, so 16 bits of it must do."""
    return tuple((n, checksum % 2 ** (64 if n >= THRESHOLD else 16)) for n, checksum in parts)


def holds(held: Parts, parts: Parts) -> bool:
    """Say whether `held` has all of `parts`, or the same rows cut into others."""
    if {*shortened(held)}.issuperset(shortened(parts)):
        return True
    return shortened(as_one(held)) == shortened(as_one(parts))


def each_once(first: Parts, second: Parts, what: str) -> tuple[bool, bool]:
    """Say which of two sets of parts to add up, so that every part counts once."""
    if not (first and second):
        return True, True
    if holds(first, second):
        return True, False
    if holds(second, first):
        return False, True
    if shared := {*shortened(first)}.intersection(shortened(second)):
        raise InputError(
            f"{what} share {sum(n for n, _ in shared):,} rows, and each has others too. Sums "
            "cannot be taken apart, so merge the sketches that these were merged from."
        )
    return True, True


def warn_repeated(n_rows: int, periods: Sequence[str] = ()) -> None:
    span = f" of {' to '.join(dict.fromkeys([periods[0], periods[-1]]))}" if periods else ""
    text = f"The sketch already holds {n_rows:,} of these rows{span}, so they are counted once."
    warnings.warn(text, DataWarning, stacklevel=3)
