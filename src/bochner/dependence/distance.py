"""Distance covariance and correlation, which are HSIC with the Brownian kernel."""

from math import sqrt
from typing import Any

from bochner.dependence.hsic import hsic
from bochner.kernels import Brownian


def distance_covariance(
    x: Any, y: Any, *, nan_policy: str = "raise", n_jobs: int | None = None
) -> float:
    """Return the distance covariance of two variables, in their own units.

    Its square is mean(A ∘ B), where A and B are the doubly centred matrices of Euclidean distances
    between rows. That is 4 times the biased HSIC with the Brownian kernel; for the signed, unbiased
    estimate of the square, use `4 * hsic(x, y, kernel=Brownian(), unbiased=True)`.

    `x` and `y` are arrays or tables with the same rows. Two levels of a category are √2 apart. Time
    is O(n log n) for two single numeric columns and O(n²) otherwise; memory is O(n).

    References
    ----------
    Székely, Rizzo and Bakirov (2007), "Measuring and testing dependence by correlation of
    distances".

    Examples
    --------
    >>> distance_covariance([0, 2], [0, 2])
    1.0
    """
    return 2 * sqrt(hsic(x, y, kernel=Brownian(), nan_policy=nan_policy, n_jobs=n_jobs))


def distance_correlation(
    x: Any, y: Any, *, nan_policy: str = "raise", n_jobs: int | None = None
) -> float:
    """Return the distance correlation of two variables, from 0 (independent) to 1 (a line).

    It is dCov(x, y) / √(dCov(x, x) · dCov(y, y)), or 0 if a variable is constant. Arguments and
    cost are those of `distance_covariance`. Independent samples give a value above 0, most of all
    with few rows or many columns. For the signed, bias-corrected estimate of the square, use
    `hsic(x, y, kernel=Brownian(), unbiased=True, normalize=True)`.

    Examples
    --------
    >>> x = [-2, -1, 0, 1, 2]
    >>> round(distance_correlation(x, [4, 1, 0, 1, 4]), 3)  # Pearson's correlation is 0
    0.516
    """
    return sqrt(hsic(x, y, kernel=Brownian(), normalize=True, nan_policy=nan_policy, n_jobs=n_jobs))
