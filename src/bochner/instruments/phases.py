"""Fitting a map from B's values onto A's by their phases, which symmetric noise leaves alone.

A map is one of a `Family` followed by a shift. The fit minimises the whitened gap between the two
samples' phases at a few frequencies, which is the generalised method of moments.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bochner._arrays import Floats
from bochner._compute.moments import AXIS_FREQUENCIES
from bochner.inference.estimate import Estimate
from bochner.instruments.sides import Sides
from bochner.two_sample.statistics import LOW

FREQUENCIES = AXIS_FREQUENCIES[LOW]
# The first three are conventions. benchmarks/instruments.py measures level and power under them.
_HALF_WIDTH = np.log(4)  # noise can make a sample this much wider before it drowns the signal
_GRID = 0.3  # the step of the first scan, in the logarithm of the gain
_SECANT = np.array([0, -0.05, 0.05])  # steps in it for a derivative
_RULED_OUT = 9.0  # a rise in the whitened gap of three standard errors
_MISFIT = 16.3  # the 0.999 quantile of χ² with 5 phases − 2 parameters
_CELLS_AT_ONCE = 2**22


class Family(NamedTuple):
    """Rising functions `move(values, parameter)`, for parameters within `half_width` of `start`."""

    move: Callable[[Any, Any], Any]
    start: float = 0.0
    half_width: float = 0.0


IDENTITY = Family(lambda values, parameter: values + 0 * parameter)


def gains(sides: Sides, origin: float) -> Family:
    """Return the maps that undo a gain about `origin`. The parameter is the gain's logarithm."""
    spreads = [[side.center_and_spread[1], side.values.std()] for side in (sides.a, sides.b)]
    if not np.all(spreads):
        return Family(lambda values, parameter: values - origin + 0 * parameter)
    ratios = np.diff(np.log(spreads), axis=0)[0].clip(-200, 200)
    return Family(
        lambda values, parameter: (values - origin) * np.exp(-parameter),
        float(ratios.mean()),
        float(_HALF_WIDTH + min(np.ptp(ratios) / 2, _HALF_WIDTH)),
    )


def logarithms(sides: Sides, of_a: Floats) -> Family:
    """Return the logarithms of B less any offset. `of_a` has A's values before their logarithms."""
    lowest, ratio = sides.b.values.min(), (sides.b.values.std() or 1) / (np.nanstd(of_a) or 1)
    return Family(
        lambda values, parameter: np.log(values - lowest + np.exp(parameter)),
        float(np.log(np.nanmin(of_a) * ratio)),
        3 * _HALF_WIDTH,
    )


@dataclass(frozen=True, eq=False)
class PhaseFit:
    """The map `family.move(values, parameter) − shift`.

    Attributes
    ----------
    identified
        Whether the phases rule out both ends of the family. A symmetric signal fits any gain.
    noise
        The variance that B has more than A, once it is mapped.
    residuals
        The whitened gap that the map leaves at each frequency, with the influence values that it
        would have if the parameter were known.
    shift_alone
        The influence values that the shift would have if the parameter were known.
    scale
        The unit of the frequencies at which the gap was made least.
    """

    family: Family
    parameter: Estimate
    shift: Estimate
    noise: Estimate
    identified: bool
    residuals: Estimate
    shift_alone: Floats
    scale: float

    @property
    def is_good(self) -> bool:
        """Whether the phases both tell the map, and agree with it."""
        return self.identified and bool(np.sum(self.residuals.value**2) < _MISFIT)

    def __call__(self, values: Floats) -> Floats:
        return self.family.move(values, self.parameter.value) - self.shift.value

    def slopes(self, values: Floats) -> Floats:
        """Return how mapped values answer a change in the parameter."""
        low, high = (self.family.move(values, self.parameter.value + h) for h in _SECANT[1:])
        return (high - low) / np.ptp(_SECANT)


def fit_phases(sides: Sides, family: Family = IDENTITY, *, shifted: bool = True) -> PhaseFit:
    """Scan the family for the least gap, and refine that by Gauss and Newton's method.

    A weak pull towards the start keeps the parameter finite where the phases do not care.
    """
    pull, parameter, at_ends = 1 / (family.half_width or 1) ** 2, family.start, 0.0
    if family.half_width:
        grid = family.half_width * np.linspace(-1, 1, 1 + 2 * round(family.half_width / _GRID))
        runs = np.array_split(grid, 1 + len(grid) * len(sides.b.values) // _CELLS_AT_ONCE)
        scan = (_MomentResiduals.at(sides, family, family.start + run) for run in runs if len(run))
        sizes = np.concatenate([moments.sizes(shifted) for moments in scan])
        parameter += grid[np.argmin(sizes + pull * grid**2)]
        at_ends = min(sizes[0], sizes[-1])

    visited = []
    for _ in range(8):
        moments = _MomentResiduals.at(
            sides, family, parameter + _SECANT[: 3 if family.half_width else 1], one_scale=True
        )
        slope = (moments.logs[-1] - moments.logs[len(moments.logs) // 2]) / np.ptp(_SECANT)
        design = np.column_stack([FREQUENCIES / moments.scales[0] * shifted, -slope.imag])
        weighted = design.T @ moments.weights[0]
        inverse = np.linalg.inv(weighted @ design + np.diag([not shifted, pull]))
        away = parameter - family.start
        cost = moments.sizes(shifted)[0] + pull * away**2
        visited.append((cost, parameter, moments, slope, design, weighted, inverse))
        step = (inverse @ (weighted @ moments.logs[0].imag - [0, pull * away]))[1]
        if abs(step) < 0.05 * inverse[1, 1] ** 0.5:
            break
        parameter += np.clip(step, -_GRID / 2, _GRID / 2)

    # The steps hold the weights fixed, and so they can lead uphill.
    _, parameter, moments, slope, design, weighted, inverse = min(visited, key=lambda each: each[0])
    to_shift = weighted[0] / (weighted[0] @ design[:, 0] + (not shifted))
    shift = to_shift @ moments.logs[0].imag
    of_shift, of_parameter = inverse @ weighted @ moments.influence[:, 0].imag.T
    identified = bool(at_ends - moments.sizes(shifted)[0] > _RULED_OUT)
    influence, root = moments.influence[:, 0].imag, np.linalg.cholesky(moments.weights[0])
    shift_alone = influence @ to_shift
    along = design[:, 0]
    rest = moments.logs[0].imag - shift * along, influence - np.outer(shift_alone, along)
    # Normal noise of variance v lowers log |φ| by vω²/2, whatever the signal.
    to_variance = -2 * (moments.scales[0] / FREQUENCIES[1]) ** 2
    of_modulus = moments.influence[:, 0, 1].real + slope[1].real * of_parameter
    estimate = partial(Estimate, clusters=sides.clusters)
    return PhaseFit(
        family,
        estimate(float(parameter), of_parameter),
        estimate(float(shift), of_shift),
        estimate(float(to_variance * moments.logs[0, 1].real), to_variance * of_modulus),
        identified,
        estimate(rest[0] @ root, rest[1] @ root),
        shift_alone,
        float(moments.scales[0]),
    )


class _MomentResiduals(NamedTuple):
    """For some parameters, log φ_B − log φ_A at each frequency, and the weights of its phases."""

    logs: Any
    influence: Any
    weights: Floats
    scales: Floats

    @classmethod
    def at(
        cls, sides: Sides, family: Family, parameters: Floats, *, one_scale: bool = False
    ) -> "_MomentResiduals":
        """Frequencies suit the wider sample, or a map could hide a gap by making φ vanish."""
        a, b, move = sides.a, sides.b, family.move
        (center, spread), (own_center, own_spread) = a.center_and_spread, b.center_and_spread
        centers = move(own_center, parameters)
        spreads = 100 * (move(own_center + own_spread / 100, parameters) - centers)
        scales = np.maximum(spread, spreads[:1] + 0 * spreads if one_scale else spreads)
        scales[scales == 0] = 1
        p = a.characteristic_function((a.values[:, None] - center) / scales, FREQUENCIES)
        q = b.characteristic_function(
            (move(b.values[:, None], parameters) - centers) / scales, FREQUENCIES
        )
        gap = sides.difference((p + 1e-12).log(), (q + 1e-12).log())
        logs = gap.value
        # Noise may turn φ negative, so phases count only up to π.
        phases = np.unwrap(np.pad(logs.imag, [(0, 0), (1, 0)]), period=np.pi)[:, 1:]
        phases += np.outer((centers - center) / scales, FREQUENCIES)
        errors = gap.imag.errors.transpose(1, 0, 2)
        covariances = errors.mT @ errors
        ridge = (
            max(1e-3, 2 / sides.n_random_groups) * np.diagonal(covariances, axis1=1, axis2=2)
            + 1e-11
        )
        weights = np.linalg.inv(covariances + ridge[..., None] * np.eye(len(FREQUENCIES)))
        return cls(logs.real + 1j * phases, gap.influence, weights, scales)

    def sizes(self, shifted: bool) -> Floats:
        """Return the whitened squared gap in phase, after the best shift if one is free."""
        residuals, along = self.logs.imag, self.weights @ FREQUENCIES
        shifts = shifted * np.sum(along * residuals, axis=1) / (along @ FREQUENCIES)
        rest = residuals - np.outer(shifts, FREQUENCIES)
        return np.einsum("pi,pij,pj->p", rest, self.weights, rest)
