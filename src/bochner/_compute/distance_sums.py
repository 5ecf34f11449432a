"""Sums of distances on a line in O(n log n), by sorting (after Huo and Székely, 2016)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import spans
from bochner._compute.jit import compiled

_BLOCK_ROWS = 2**19


def mean_distances(x: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the mean of |x_i − x_j| over j, for each i."""
    n, order = len(x), np.argsort(x)
    below = np.cumsum(x[order])
    means = np.empty(n)
    means[order] = (x[order] * (2 * np.arange(1, n + 1) - n) + below[-1] - 2 * below) / n
    return means


def distance_products(x: NDArray[np.float64], y: NDArray[np.float64]) -> float:
    """Return the sum of |x_i − x_j| · |y_i − y_j| over all i and j.

    Without the bars it would be a covariance. The bars flip the sign of the discordant pairs, so
    we need the sum over the concordant ones: those where j is below i in both x and y.
    """
    order = np.argsort(x)
    x, y = x[order], y[order]
    ranks = np.empty(len(y), np.intp)
    ranks[np.argsort(y)] = np.arange(1, len(y) + 1)
    tree = np.zeros((len(x) + 1, 4))
    blocks = spans(len(x), _BLOCK_ROWS)
    concordant = sum(_concordant(x[rows], y[rows], ranks[rows], tree) for rows in blocks)
    return float(4 * concordant - 2 * (len(x) * np.sum(x * y) - x.sum() * y.sum()))


@compiled
def _concordant(x: Any, y: Any, ranks: Any, tree: Any) -> float:
    """`tree` is a Fenwick tree, by rank in y, of the sums of 1, x, y and xy over earlier rows."""
    total = 0.0
    for i in range(len(x)):
        count = sum_x = sum_y = sum_xy = 0.0
        node = ranks[i]
        while node > 0:
            count += tree[node, 0]
            sum_x += tree[node, 1]
            sum_y += tree[node, 2]
            sum_xy += tree[node, 3]
            node -= node & -node
        total += x[i] * (count * y[i] - sum_y) - y[i] * sum_x + sum_xy
        node = ranks[i]
        while node < len(tree):
            tree[node, 0] += 1.0
            tree[node, 1] += x[i]
            tree[node, 2] += y[i]
            tree[node, 3] += x[i] * y[i]
            node += node & -node
    return total
