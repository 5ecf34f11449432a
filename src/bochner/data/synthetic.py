"""Generated bags, and noise to add to bags."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._errors import InputError, check_count
from bochner.data.bags import Bags, as_bags, bag_means, bag_of_row, replaced, row_weights
from bochner.data.cells import detached

_BLOCK = 65_536


def gamma_bags(
    n_bags: int = 500,
    n_rows: int = 1000,
    n_columns: int = 5,
    *,
    rng: np.random.Generator | int | None = None,
) -> Bags:
    """Draw the Gamma task of Law, Yau and Sejdinovic (2017).

    A bag's label is θ ~ Gamma(7, 1). Its cells are χ²(θ)/√(2θ), so their variance is 1.

    >>> gamma_bags(20, 100, rng=0)
    Bags(20 bags, 2,000 rows, 5 columns)
    """
    for name, count in {"n_bags": n_bags, "n_rows": n_rows, "n_columns": n_columns}.items():
        check_count(name, count)
    rng = np.random.default_rng(rng)
    theta = rng.gamma(7, size=(n_bags, 1, 1))
    cells = rng.chisquare(theta, (n_bags, n_rows, n_columns)) / np.sqrt(2 * theta)
    return Bags(cells, labels=theta.ravel())


def within_variance(bags: Bags) -> NDArray[np.float64]:
    """Return each column's variance within bags, pooled over all rows. It is 0 for categories."""
    means, owner, weights = bag_means(bags), bag_of_row(bags), row_weights(bags)
    squares = np.zeros(len(bags.columns))
    for start in range(0, len(owner), _BLOCK):
        rows = slice(start, start + _BLOCK)
        squares += weights[rows] @ (bags.values[rows] - means[owner[rows]]) ** 2
    return squares / weights.sum() * [name not in bags.layout.levels for name in bags.columns]


def add_noise(
    bags: Any,
    noise: float,
    *,
    variance: NDArray[np.floating] | float | None = None,
    rng: np.random.Generator | int | None = None,
) -> Bags:
    """Return the bags with Gaussian noise on their numeric columns, to see how a model bears it.

    For each bag and column, the noise's variance is drawn from U(0, `noise`) × `variance`. By
    default `variance` is the column's pooled variance within these bags.

    Examples
    --------
    >>> bags = np.random.default_rng(0).normal(size=(200, 100, 1))
    >>> round(add_noise(bags, 2.0, rng=0).values.var())
    2
    """
    check_noise(noise)
    bags, rng = as_bags(bags), np.random.default_rng(rng)
    variance = within_variance(bags) if variance is None else detached(variance)
    numeric = [name not in bags.layout.levels for name in bags.columns]
    scales = np.sqrt(rng.uniform(0, noise, (len(bags), len(numeric))) * variance) * numeric
    values, owner = bags.values.copy(), bag_of_row(bags)
    for start in range(0, len(owner), _BLOCK):
        rows = slice(start, start + _BLOCK)
        values[rows] += scales[owner[rows]] * rng.standard_normal(values[rows].shape)
    return replaced(bags, values=values)


def check_noise(noise: object) -> None:
    if not (isinstance(noise, int | float | np.number) and 0 <= float(noise) < np.inf):
        raise InputError(f"`noise` must be a finite ratio of variances, 0 or more; got {noise!r}.")
