"""Assigning rows to random groups, and groups to resamples."""

from typing import Any

import numpy as np

from bochner._compute.jit import compiled


@compiled
def assign_rows(out: Any, places: Any, columns: Any, random_groups: Any, ends: Any) -> None:
    """Append each row of `columns` (d, n) to its random group in `out`, and note its place.

    `ends` says where each group's next row goes. Every group is written in order, which the
    caches follow far better than they do reading rows in a sorted order.
    """
    for i in range(len(random_groups)):
        place = places[i] = ends[random_groups[i]]
        ends[random_groups[i]] += 1
        row = out[place]
        for j in range(len(row)):
            row[j] = columns[j, i]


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
