"""Confidence bounds on how far apart two samples are in one column.

Both distances are sums Σ|Δₖ| over cells. For numbers, Δₖ is the area between the two distribution
functions in the cell, which gives Wasserstein's distance. For a category it is half of the change
in a level's share, which gives the share of rows that would have to change.

With the true signs s, the estimate is at least Σ sₖΔ̂ₖ: the truth plus a normal error, whose
variance is at most Σ|Cov(Δ̂ⱼ, Δ̂ₖ)|. That is the upper bound. The lower one also takes off the
estimate's bias, in the cells whose sign is in doubt.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from bochner._arrays import Floats
from bochner.inference.estimate import Estimate
from bochner.instruments.sides import Sides

# Conventions. benchmarks/instruments.py measures how often the bounds fail under them.
_CELLS = 48
_IN_DOUBT = 2.5  # standard errors, within which a cell's sign is unsure


class BiasedDistance(NamedTuple):
    """A distance with a bound on its error, and its bias. One more far row would add `one_row`."""

    estimate: Estimate
    bias: float = 0.0
    one_row: float = 0.0

    def limits(self, alpha_low: float, alpha_high: float) -> tuple[float, float]:
        """Return a lower and an upper confidence limit, each wrong with its own chance.

        Rare rows make the error skewed. As in the score interval of a count, z² more of them are
        allowed for.
        """
        low = self.estimate.interval(1 - 2 * alpha_low)[0] - self.bias - self.one_row
        rare = self.estimate.clusters.quantile(1 - alpha_high) ** 2 * self.one_row
        return max(0.0, low), self.estimate.interval(1 - 2 * alpha_high)[1] + rare


def between_numbers(sides: Sides) -> BiasedDistance:
    from scipy.stats import wasserstein_distance

    a, b = sides.a, sides.b
    pooled = np.append(a.values, b.values)
    levels = expit(np.linspace(-1, 1, _CELLS - 1) * np.log(len(pooled)))  # finer in the tails
    knots = np.unique(np.quantile(pooled, [0, *levels, 1], method="nearest"))
    if len(knots) == 1:
        return BiasedDistance(Estimate.with_error(0.0, 0.0, sides.clusters.degrees_of_freedom))
    found = _of_cells(sides, lambda v: (v[:, None] - knots[:-1]).clip(0, np.diff(knots)))
    distance = wasserstein_distance(a.values, b.values, a.rows.weights, b.rows.weights)
    estimate = replace(found.estimate, value=float(distance))
    farthest = np.abs(knots - a.center_and_spread[0]).max()
    return BiasedDistance(estimate, found.bias, float(farthest / sides.n_rows))


def between_levels(sides: Sides) -> BiasedDistance:
    levels = np.union1d(sides.a.values, sides.b.values)
    return _of_cells(sides, lambda v: (v[:, None] == levels) / 2)._replace(one_row=1 / sides.n_rows)


def _of_cells(sides: Sides, features: Callable[[Floats], Floats]) -> BiasedDistance:
    differences = sides.difference(sides.a.mean(features), sides.b.mean(features))
    sizes, errors, sds = np.abs(differences.value), differences.errors, differences.standard_error
    error, freedom = np.sqrt(np.abs(errors.T @ errors).sum()), sides.clusters.degrees_of_freedom
    bias = np.sqrt(2 / np.pi) * sds[sizes < _IN_DOUBT * sds].sum()
    return BiasedDistance(Estimate.with_error(float(sizes.sum()), error, freedom), float(bias))
