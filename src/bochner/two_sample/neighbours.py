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

from bochner._arrays import Codes, Floats
from bochner._random import fixed_generator

SIZES, STEPS = (4, 16), (1, 2)  # neighbours of a row, and steps of a walk among them: conventions
_STRIP, _SET = 128, 8  # rows
_KEY = 64  # columns by which rows are sorted


def nodes(rows: Floats, rng: np.random.Generator) -> tuple[Codes, Codes]:
    """Return the distinct rows in random order, and which of them each row is."""
    keys = rows[:, :_KEY] + 0.0
    if rows.shape[1] > _KEY:  # a random sum stands for the other columns
        keys = np.c_[keys, np.vecdot(rows, fixed_generator().random(rows.shape[1]))]
    whole = np.ascontiguousarray(keys).view(f"V{keys.itemsize * keys.shape[1]}").ravel()
    _, first, node = np.unique(whole, return_index=True, return_inverse=True)
    order = rng.permutation(len(first))
    return first[order], order.argsort()[node]


def walks(places: Floats, n_landmarks: int) -> list[csr_array]:
    """Return, for each size, the chances of going from each of the first rows to each row.

    The rows must be in random order, which also breaks ties.
    """
    x = places.clip(-1e3, 1e3).astype(np.float32)
    nearest, n = _nearest(x, max(SIZES)), len(x)
    found = []
    for k, n_steps in zip(SIZES, STEPS, strict=True):
        edges = csr_array((np.ones(n * k), nearest[:, :k].ravel(), np.arange(n + 1) * k), (n, n))
        step = edges + edges.T
        step.data *= np.repeat(1 / step.sum(axis=1), np.diff(step.indptr))
        found.append(reduce(matmul, [step] * (n_steps - 1), step[:n_landmarks]))
    return found


def _nearest(x: Floats, k: int) -> Codes:
    """Return each row's k nearest, in order. They lie in the k sets whose nearest are nearest."""
    n_sets, found = max(k, -(-len(x) // _SET)), []
    padded = np.zeros((_SET * n_sets, x.shape[1]), x.dtype)
    half_norms = np.full(_SET * n_sets, np.inf, x.dtype)
    padded[: len(x)], half_norms[: len(x)] = x, np.vecdot(x, x) / 2
    for start in range(0, len(x), _STRIP):
        distances = -x[start : start + _STRIP] @ padded.T
        distances += half_norms  # less a constant in each row
        least = distances.reshape(-1, _SET, n_sets).min(axis=1)
        sets = np.sort(np.argpartition(least, k - 1)[:, :k])
        some = (sets[:, None] + n_sets * np.arange(_SET)[:, None]).reshape(len(sets), -1)
        order = np.take_along_axis(distances, some, axis=1).argsort()[:, :k]
        found.append(np.take_along_axis(some, order, axis=1))
    return np.vstack(found)
