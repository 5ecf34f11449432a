"""Bringing the finer of two measurements down to the coarser, by rounding or thinning."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bochner._arrays import Floats
from bochner.data.table import spread_rows
from bochner.inference.estimate import Estimate
from bochner.instruments.sides import Side, Sides

_OFF_LATTICE = 0.05  # of a step: thirds that were saved with two decimals still have one


class Lattice(NamedTuple):
    """The values origin + k × step."""

    origin: float
    step: float


def lattice_of(column: Floats) -> Lattice | None:
    """Return the coarsest lattice that holds all values, unless they are continuous or constant.

    >>> lattice_of(np.array([1.5, 2.0, 3.25, 9.5]))
    Lattice(origin=1.5, step=0.25)
    """
    values = np.unique(column[np.isfinite(column)])
    spacings = np.diff(values.astype(np.float64))
    spacings = spacings[spacings > 4 * np.spacing(np.abs(values[1:]))]
    if not len(spacings):
        return None
    least = spacings[spacings < 1.2 * spacings.min()].mean()
    spacings = spacings[spread_rows(len(spacings), 1000)]
    far = max(1000 * least, np.median(spacings) * 2)  # a far code tells nothing
    spacings = spacings[spacings < far]
    for parts in range(1, 11):
        counts = np.rint(spacings / least * parts)
        step = spacings.sum() / counts.sum()
        if np.abs(spacings - counts * step).max() <= _OFF_LATTICE * step:
            return Lattice(float(values[np.abs(values).argmin()]), float(step))
    return None


def round_alike(
    x: Floats, y: Floats, offset: float, gain: float, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Round the finer sample as the coarser was, given that y reads as offset + gain × x."""
    of_x, of_y = (lattice_of(each) or Lattice(0.0, 0.0) for each in (x, y))
    if of_y.step > gain * of_x.step:
        return (_rounded(offset + gain * x, gain * of_x.step, y, of_y, rng) - offset) / gain, y
    if of_x.step:
        return x, offset + gain * _rounded((y - offset) / gain, of_y.step / gain, x, of_x, rng)
    return x, y


def _rounded(
    fine: Floats, own_step: float, coarse: Floats, lattice: Lattice, rng: np.random.Generator
) -> Floats:
    """Halves may have gone up, to the even side, or as unseen digits said. Take what fits best."""
    from scipy.stats import wasserstein_distance

    origin = lattice.origin - lattice.step * np.rint(lattice.origin / lattice.step)
    steps, goal = ((np.float64(each) - origin) / lattice.step for each in (fine, coarse))
    unseen = rng.uniform(-0.5, 0.5, len(fine)) * own_step / lattice.step
    ways = np.rint(steps + unseen), np.floor(steps.round(4) + 0.5), np.rint(steps.round(4))
    present, goal = np.isfinite(fine), goal[np.isfinite(goal)]
    best = min(ways, key=lambda each: wasserstein_distance(each[present], goal))
    # Where the coarse sample has a value, take that very number, so that the two are tied.
    known, first = np.unique(np.rint(goal), return_index=True)
    place = np.searchsorted(known, best).clip(max=len(known) - 1)
    own = coarse[np.isfinite(coarse)][first]
    return np.where(known[place] == best, own[place], origin + lattice.step * best)


def depth_ratio(columns: Sequence[Sides]) -> float:
    """Return how many times as deep B's counts are as A's, from one column or several."""
    found = [_log_depth(each) for each in columns if min(map(_mean, (each.a, each.b))) > 0]
    if not found:
        return 1.0
    precisions = [1 / (log.standard_error**2 + 1e-12) for log in found]
    return float(np.exp(np.average([log.value for log in found], weights=precisions)))


def _log_depth(sides: Sides) -> Estimate:
    """Match the means of (1 − t)^count, which a thinning by p turns into those of (1 − pt)^count.

    Unlike a ratio of means, this is about as precise as any statistic that it is used with, even
    for heavy tails. Its error can then only make those statistics smaller.
    """
    means = _mean(sides.a), _mean(sides.b)
    t, log = -np.expm1(-1 / max(min(means), 0.2)), np.log(means[1] / means[0])

    def generating(side: Side, log_share: float) -> Estimate:
        base = 1 - t * np.exp(min(log_share, 0))
        return side.mean(lambda counts: base ** counts[:, None])[0]

    def gap(log: float) -> Estimate:
        return sides.difference(generating(sides.a, log), generating(sides.b, -log))

    for _ in range(5):
        left = gap(log)
        slope = max((gap(log + 0.01).value - left.value) / 0.01, 1e-9)
        log -= np.clip(left.value / slope, -1, 1)
    return replace(left / slope, value=log)


def _mean(side: Side) -> float:
    return float(np.average(side.values, weights=side.rows.weights)) if len(side.values) else 0.0


def thinned(counts: Floats, share: float, rng: np.random.Generator) -> Floats:
    """Keep each counted event with some chance, as a shallower measurement would have."""
    present = np.isfinite(counts)
    kept = rng.binomial(np.where(present, counts, 0).astype(np.int64), min(share, 1))
    return np.where(present, kept, np.nan)
