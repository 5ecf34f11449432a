"""Neighbourhoods of the pooled rows, in which one sample has more than its share.

A kind of row that one sample lacks is a small part of the whole, which any mean over all rows
dilutes. Here each feature is the chance that a short random walk between near neighbours leads from
a landmark to the row. That follows the data's own shape and density, in any number of dimensions.
The graph knows no labels, so permutations are exact.
"""

from functools import reduce
from operator import matmul

import numpy as np
from scipy.sparse import csr_array

from bochner.embeddings.summary import ratio
from bochner.inference.buckets import Codes
from bochner.inference.combine import Floats
from bochner.inference.estimate import narrow
from bochner.inference.nulls import Null

# Small neighbourhoods see fine structure, which is everywhere, so their mean counts. Large ones see
# a kind with dozens of rows, which is in one place, so nearly only the largest does.
SIZES, STEPS, POWERS = (4, 16), (1, 2), (1, 6)
_STRIP = 512


def nodes(rows: Floats, rng: np.random.Generator) -> tuple[Codes, Codes]:
    """Return the distinct rows in random order, and which of them each row is."""
    whole = np.ascontiguousarray(rows + 0.0).view(f"V{rows.itemsize * rows.shape[1]}").ravel()
    _, first, node = np.unique(whole, return_index=True, return_inverse=True)
    order = rng.permutation(len(first))
    return first[order], order.argsort()[node]


def walks(places: Floats, n_landmarks: int) -> list[csr_array]:
    """Return, for each size, the chances of ending at each row from each of the first rows.

    The rows must be in random order, which also breaks ties.
    """
    x = places.clip(-1e3, 1e3).astype(np.float32)
    half_norms, n, most = np.einsum("ij,ij->i", x, x) / 2, len(x), max(SIZES)
    nearest = np.empty((n, most), np.intp)
    for start in range(0, n, _STRIP):
        distances = half_norms - x[start : start + _STRIP] @ x.T  # less a constant in each row
        some = np.argpartition(distances, most - 1)[:, :most]
        order = np.take_along_axis(distances, some, axis=1).argsort()
        nearest[start : start + _STRIP] = np.take_along_axis(some, order, axis=1)
    found = []
    for k, n_steps in zip(SIZES, STEPS, strict=True):
        edges = csr_array((np.ones(n * k), nearest[:, :k].ravel(), np.arange(n + 1) * k), (n, n))
        edges += edges.T
        step = csr_array(edges / edges.sum(axis=1)[:, None])
        found.append(reduce(matmul, [step] * (n_steps - 1), step[:n_landmarks]).T)
    return found


def crowding(null: Null) -> Floats:
    """A power mean of the neighbourhoods' squared scores, for each view and size."""
    found = []
    for block in range(null.source("neighbours").parts[0].sums["neighbours"].shape[1]):
        p, q = null.means("neighbours", [block])
        squares = null.draws(null.terms(p - q))[:, 0] ** 2
        typical, power = squares.mean(axis=0), POWERS[block % len(SIZES)]
        squares *= narrow(ratio(np.ones(1), typical * (typical > 1e-6 * typical.mean())))
        found.append(np.mean(squares**power, axis=1) ** (1 / power))
    return np.column_stack(found)
