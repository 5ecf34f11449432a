"""Assigning random groups to resamples."""

from typing import Any

import numpy as np

from bochner._compute.jit import compiled


@compiled
def shuffle(places: Any, members: Any, firsts: Any, uniforms: Any) -> None:
    """Permute the `members` of each row of `places`, by Fisher and Yates's method.

    Member i stays in the set that begins with member `firsts[i]`.
    """
    for r in range(len(places)):
        row = places[r]
        for i in range(len(members)):
            j = firsts[i] + np.intp(uniforms[r, i] * (i + 1 - firsts[i]))
            a, b = np.uintp(members[i]), np.uintp(members[np.uintp(j)])
            row[a], row[b] = row[b], row[a]
