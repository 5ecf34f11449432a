"""One column's offset, gain and extra noise."""

from typing import NamedTuple

import numpy as np

from bochner._arrays import Floats
from bochner.instruments.phases import Fit, fit_phases, gains
from bochner.instruments.sides import Mean, Sides
from bochner.results.sizes import ColumnEffects, Interval


class Affine(NamedTuple):
    """B ≈ offset + exp(log_gain) × A, by the `phases` or else by the mean and sd."""

    offset: Mean
    log_gain: Mean
    phases: Fit | None

    @property
    def gain(self) -> float:
        return float(np.exp(self.log_gain.value))

    def undo(self, values: Floats) -> Floats:
        return (values - self.offset.value) / self.gain


def fit_affine(sides: Sides) -> Affine:
    origin = sides.b.center_and_spread[0]
    if not (fit := fit_phases(sides, gains(sides, origin))).is_good:
        return by_spreads(sides)
    (shift, of_shift), (log_gain, of_log) = fit.shift, fit.parameter
    gain = np.exp(log_gain)
    offset = Mean(origin + gain * shift, gain * (of_shift + shift * of_log))
    return Affine(offset, Mean(log_gain, of_log), fit)


def by_spreads(sides: Sides) -> Affine:
    (mean_a, log_a), (mean_b, log_b) = sides.a.moments(), sides.b.moments()
    log_gain = sides.difference(log_a, log_b)
    if not (np.ptp(sides.a.values) and np.ptp(sides.b.values)):
        log_gain = Mean(0.0, np.zeros(len(log_gain.terms)))
    gain = np.exp(log_gain.value)
    offset, terms = sides.difference(Mean(gain * mean_a.value, gain * mean_a.terms), mean_b)
    return Affine(Mean(offset, terms - gain * mean_a.value * log_gain.terms), log_gain, None)


class Account(NamedTuple):
    """A column's effects, and those of them that are clear enough to explain a difference with.

    B is moved back by `shift` alone, or by its `affine` map. It then has `variance` more than A.
    """

    effects: ColumnEffects
    shift: float
    affine: Affine | None
    variance: float
    spread_differs: bool


def account_for(sides: Sides) -> Account:
    plain, affine = fit_phases(sides), fit_affine(sides)

    def is_clear(estimate: Mean) -> bool:
        return bool(np.prod(np.sign(sides.interval(estimate))) > 0)

    only_gain = is_clear(affine.log_gain) and is_clear(plain.shift) and not is_clear(affine.offset)
    offset, gain = float(affine.offset.value), affine.gain
    offsets = ends(sides.interval(affine.offset))
    if fit := affine.phases:
        own = fit.noise.terms + 2 * fit.noise.value * affine.log_gain.terms
        noise = Mean(gain**2 * fit.noise.value, gain**2 * own)
        factors, sds = np.exp(sides.interval(affine.log_gain)), signed_root(sides.interval(noise))
        sd = float(signed_root(noise.value))
        effects = ColumnEffects(offset, gain, sd, offsets, ends(factors), ends(sds), True)
        variance = fit.noise.value * is_clear(noise)
    elif only_gain:
        effects, variance = ColumnEffects(offset, gain, 0.0, offsets), 0.0
    else:
        sd, shifts = float(signed_root(plain.noise.value)), ends(sides.interval(plain.shift))
        effects = ColumnEffects(plain.shift.value, 1.0, sd, shifts)
    if only_gain or (fit and is_clear(affine.log_gain)):
        return Account(effects, plain.shift.value * (not only_gain), affine, variance, True)
    return Account(effects, plain.shift.value, None, plain.noise.value, is_clear(plain.noise))


def signed_root(variance: Floats) -> Floats:
    return np.sign(variance) * np.sqrt(np.abs(variance))


def ends(interval: Floats) -> Interval:
    low, high = interval.tolist()
    return low, high
