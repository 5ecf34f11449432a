"""One column's offset, gain and extra noise."""

from typing import NamedTuple

import numpy as np

from bochner._arrays import Floats
from bochner.inference.estimate import Estimate
from bochner.instruments.phases import PhaseFit, fit_phases, gains
from bochner.instruments.sides import Sides
from bochner.results.sizes import ColumnEffects, Interval


class Affine(NamedTuple):
    """B ≈ offset + exp(log_gain) × A, by the `phases` or else by the mean and sd."""

    offset: Estimate
    log_gain: Estimate
    phases: PhaseFit | None

    @property
    def gain(self) -> float:
        return float(np.exp(self.log_gain.value))

    def undo(self, values: Floats) -> Floats:
        return (values - self.offset.value) / self.gain


def fit_affine(sides: Sides) -> Affine:
    origin = sides.b.center_and_spread[0]
    if not (fit := fit_phases(sides, gains(sides, origin))).is_good:
        return by_spreads(sides)
    return Affine(origin + fit.parameter.exp() * fit.shift, fit.parameter, fit)


def by_spreads(sides: Sides) -> Affine:
    (mean_a, log_a), (mean_b, log_b) = sides.a.moments(), sides.b.moments()
    log_gain = sides.difference(log_a, log_b)
    if not (np.ptp(sides.a.values) and np.ptp(sides.b.values)):
        log_gain *= 0
    return Affine(sides.of_b(mean_b) - log_gain.exp() * sides.of_a(mean_a), log_gain, None)


class Attribution(NamedTuple):
    """A column's effects, and those of them that are clear enough to explain a difference with.

    B is moved back by `shift` alone, or by its `affine` map. It then has `variance` more than A.
    """

    effects: ColumnEffects
    shift: float
    affine: Affine | None
    variance: float
    spread_differs: bool


def attribute(sides: Sides) -> Attribution:
    plain, affine = fit_phases(sides), fit_affine(sides)
    has_gain, shift = affine.log_gain.excludes_zero(), plain.shift.value
    only_gain = has_gain and plain.shift.excludes_zero() and not affine.offset.excludes_zero()
    offset, gain, offsets = float(affine.offset.value), affine.gain, affine.offset.interval()
    if fit := affine.phases:
        noise = (2 * affine.log_gain).exp() * fit.noise
        factors, sds = np.exp(affine.log_gain.interval()), signed_root(np.array(noise.interval()))
        sd = float(signed_root(noise.value))
        effects = ColumnEffects(offset, gain, sd, offsets, ends(factors), ends(sds), True)
        variance = fit.noise.value * bool(noise.excludes_zero())
    elif only_gain:
        effects, variance = ColumnEffects(offset, gain, 0.0, offsets), 0.0
    else:
        sd = float(signed_root(plain.noise.value))
        effects = ColumnEffects(shift, 1.0, sd, plain.shift.interval())
    if only_gain or (fit and has_gain):
        return Attribution(effects, shift * (not only_gain), affine, variance, True)
    return Attribution(effects, shift, None, plain.noise.value, bool(plain.noise.excludes_zero()))


def signed_root(variance: Floats) -> Floats:
    return np.sign(variance) * np.sqrt(np.abs(variance))


def ends(interval: Floats) -> Interval:
    low, high = interval.tolist()
    return low, high
