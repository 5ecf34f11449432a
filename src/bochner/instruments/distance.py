"""Confidence bounds on how far apart two samples are in one column.

Both distances are sums Σ|Δₖ| over cells. For numbers, Δₖ is the area between the two distribution
functions in the cell, which gives Wasserstein's distance. For a category it is half of the change
in a level's share, which gives the share of rows that would have to change.

With the true signs s, the estimate is at least Σ sₖΔ̂ₖ: the truth plus a normal error, whose
variance is at most Σ|Cov(Δ̂ⱼ, Δ̂ₖ)|. That is the upper bound. The lower one also takes off the
estimate's bias, in the cells whose sign is in doubt.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from bochner._arrays import Floats
from bochner.instruments.sides import Sides

_CELLS = 48
_IN_DOUBT = 2.5  # standard errors


class Estimated(NamedTuple):
    """A distance, its standard error and its bias. One more far row would add `one_row`."""

    distance: float
    error: float
    bias: float
    one_row: float

    def bounds(self, above: float, below: float) -> tuple[float, float]:
        """Return the limits at so many standard errors.

        Rare rows make the error skewed. As in the score interval of a count, z² more of them are
        allowed for.
        """
        high = self.distance + above * self.error + above**2 * self.one_row
        return max(0.0, self.distance - self.bias - below * self.error - self.one_row), high


def between_numbers(sides: Sides) -> Estimated:
    from scipy.stats import wasserstein_distance

    a, b = sides.a, sides.b
    pooled = np.append(a.values, b.values)
    levels = expit(np.linspace(-1, 1, _CELLS - 1) * np.log(len(pooled)))  # finer in the tails
    knots = np.unique(np.quantile(pooled, [0, *levels, 1], method="nearest"))
    if len(knots) == 1:
        return Estimated(0.0, 0.0, 0.0, 0.0)
    found = _of_cells(sides, lambda v: (v[:, None] - knots[:-1]).clip(0, np.diff(knots)))
    distance = wasserstein_distance(a.values, b.values, a.rows.weights, b.rows.weights)
    farthest = np.abs(knots - a.center_and_spread[0]).max()
    return found._replace(distance=float(distance), one_row=float(farthest / sides.n_rows))


def between_levels(sides: Sides) -> Estimated:
    levels = np.union1d(sides.a.values, sides.b.values)
    return _of_cells(sides, lambda v: (v[:, None] == levels) / 2)._replace(one_row=1 / sides.n_rows)


def _of_cells(sides: Sides, features: Callable[[Floats], Floats]) -> Estimated:
    gaps, terms = sides.difference(sides.a.mean(features), sides.b.mean(features))
    errors = sides.errors(terms)
    sds = np.linalg.norm(errors, axis=0)
    bias = np.sqrt(2 / np.pi) * sds[np.abs(gaps) < _IN_DOUBT * sds].sum()
    error = np.sqrt(np.abs(errors.T @ errors).sum())
    return Estimated(float(np.abs(gaps).sum()), float(error), float(bias), 0.0)
