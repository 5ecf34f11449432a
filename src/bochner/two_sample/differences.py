"""Statistics of the differences X − Y within pairs of rows, under flips of their signs.

If X and Y are one signal plus symmetric noise, X − Y is symmetric about zero, so these are exact.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bochner._arrays import Codes, Floats, add_by
from bochner._compute.engine import Engine
from bochner._compute.gram import squared_distances
from bochner._random import fixed_generator, sign_patterns
from bochner.design.design import renumber
from bochner.design.problem import Problem
from bochner.embeddings.feature_map import kernel_bank
from bochner.inference.heavy_rows import FEATURES_OF_HEAVY_ROWS, upper_end
from bochner.inference.null_distribution import NullDistribution
from bochner.inference.parametric import normal_draws
from bochner.inference.random_groups import RandomGroups
from bochner.kernels import Gaussian, grams, median_distance
from bochner.two_sample.search import selection_set

# All of these are conventions. benchmarks/nulls.py and two_sample.py measure level and power.
MIN_ALL_PAIRS = 20  # rows in each sample; with fewer, a test of the signal pairs them at random
_WIDTHS = np.array([0.125, 0.25, 0.5, 1.0, 2.0])  # times the median distance between differences
_EXACT_PAIRS = 3_000
_FREQUENCIES = 256
_RANDOM_GROUPS = 1024
# Of the smoothed mean embedding:
_LOCATIONS = 10
_TRAINING_ROWS = 5_000
_STEPS = 5  # more would fit the training pairs better, and the held-out ones worse
_RIDGE = 0.3


def differences_in(
    problem: Problem, random_groups: RandomGroups, rng: np.random.Generator
) -> tuple[Problem, RandomGroups]:
    """Return the differences within pairs, in the random groups that the pairs have."""
    assert random_groups.of_row is not None
    differences, rows = problem.differences(rng)
    return differences, replace(random_groups, of_row=random_groups.of_row[rows])


def asymmetry_scores(
    problem: Problem, n_resamples: int, engine: Engine, rng: np.random.Generator
) -> NullDistribution:
    """Return the standardised MMD²(Z, −Z) of paired differences, for each flip and bandwidth."""
    z, units, weights = _differences(problem, fixed := fixed_generator())
    unit = median_distance(np.vstack([z, -z]))  # unchanged by flips, as exactness requires
    kernels = [Gaussian(width) for width in (unit * _WIDTHS).tolist()]
    if len(z) <= _EXACT_PAIRS:

        def odd_tiles(i: slice, j: slice) -> Iterator[Floats]:
            even, mirrored = (grams(kernels, z[i], side, engine.dtype) for side in (z[j], -z[j]))
            return (
                np.outer(weights[i], weights[j]) * each for each in map(np.subtract, even, mirrored)
            )

        signs = sign_patterns(int(units.max()) + 1, n_resamples, rng)
        forms, _ = engine.quadratic_forms(odd_tiles, signs.take(units, axis=1))
    else:
        order = np.argsort(units % _RANDOM_GROUPS, kind="stable")
        z, weights, units = z[order], weights[order], units[order] % _RANDOM_GROUPS
        offsets = np.append(0, np.cumsum(np.bincount(units)))
        bank = kernel_bank(kernels, _FREQUENCIES, z.shape[1], fixed)
        signs = sign_patterns(len(offsets) - 1, n_resamples, rng).astype(np.float64)
        sines = (
            engine.fourier_sums(z, block, offsets=offsets, weights=weights).imag for block in bank
        )
        forms = np.column_stack([2 * ((signs @ each) ** 2).mean(axis=1) for each in sines])
    if _may_lack_heavy_pairs(problem):
        for j, block in enumerate(kernel_bank(kernels, FEATURES_OF_HEAVY_ROWS, z.shape[1], fixed)):
            odd = np.sin(z @ block.T)
            errors = _missed_errors(odd, weights, len(signs), rng)
            sums = signs @ add_by(weights[:, None] * odd, units)
            forms[:, j] += 2 * np.mean(errors * (errors + 2 * sums), axis=1)
    return NullDistribution({"sign flips": forms}).with_ties(absolute=1e-5 * len(z)).z_scores()


def smoothed_mean_embedding(
    problem: Problem, n_resamples: int, rng: np.random.Generator
) -> tuple[NullDistribution, Floats, float]:
    """Return Hotelling's statistic at a few locations, those locations, and the bandwidth.

    At a location v, a difference z has the odd feature k(z, v) − k(−z, v), whose mean is zero if z
    is symmetric. Locations and bandwidth are chosen on a quarter of the pairs, and tested on the
    rest (Jitkrittum et al., NeurIPS 2016).
    """
    z, units, weights = _differences(problem, fixed := fixed_generator())
    training = selection_set(units, 4, fixed)
    locations, bandwidth = optimize(fixed.permutation(z[training])[:_TRAINING_ROWS], fixed)

    random_groups = renumber(units[~training]) % 4096
    near, far = _kernel_values(z[~training], locations, bandwidth)
    sums: Any = np.column_stack(
        [np.bincount(random_groups, feature) for feature in (near - far).T * weights[~training]]
    )
    moments = sums.T @ sums  # uncentred, so that flipping signs leaves it unchanged
    draws = sign_patterns(len(sums), n_resamples, rng) @ sums
    if _may_lack_heavy_pairs(problem):
        draws += _missed_errors(near - far, weights[~training], len(draws), rng)
    draws = draws @ np.linalg.cholesky(np.linalg.inv(_regularized(moments)))
    null = NullDistribution({"sign flips": (draws**2).sum(axis=1)})
    return null.with_ties(absolute=1e-9), locations, bandwidth


def _may_lack_heavy_pairs(problem: Problem) -> bool:
    """Rows that are paired at random are taken by their own values, and not by their difference."""
    return problem.design.weight is not None and not problem.design.paired


def _missed_errors(odd: Floats, weights: Floats, n_draws: int, rng: np.random.Generator) -> Floats:
    """Draw what heavy pairs that were missed would add to sums of odd features; to the first, 0.

    Under the null, a feature's positive and negative values have one second moment. What one side
    lacks is put down to pairs of the largest weight, as in `inference.heavy_rows`.
    """
    directions = np.linalg.eigh(odd.T * weights @ odd)[1]
    along, excess = odd @ directions, upper_end(weights) - weights.mean()
    variances = excess * np.abs(weights @ (along * np.abs(along))) / 2
    covariance = directions * variances @ directions.T
    return np.pad(normal_draws(covariance, n_draws - 1, rng), ((1, 0), (0, 0)))


def optimize(z: Floats, rng: np.random.Generator) -> tuple[Floats, float]:
    """Start from rows of `z` and the best of a few bandwidths, then follow the gradient."""
    from scipy.optimize import minimize

    start = z[rng.choice(len(z), min(_LOCATIONS, max(1, len(z) // 5)), replace=False)]
    log_widths = np.log(median_distance(z) * _WIDTHS)
    best = min((np.append(start, w) for w in log_widths), key=lambda p: objective(p, z)[0])
    bounds = [(None, None)] * start.size + [(log_widths[0], log_widths[-1])]
    options = {"maxiter": _STEPS}
    found = minimize(objective, best, (z,), "L-BFGS-B", True, bounds=bounds, options=options).x
    return found[:-1].reshape(start.shape), float(np.exp(found[-1]))


def objective(parameters: Floats, z: Floats) -> tuple[float, Floats]:
    """Return −mᵀS⁻¹m and its gradient, for the features' mean m and second moments S.

    `parameters` holds the locations and then the logarithm of the bandwidth.
    """
    locations, bandwidth = parameters[:-1].reshape(-1, z.shape[1]), np.exp(parameters[-1])
    near, far = _kernel_values(z, locations, bandwidth)
    features = near - far
    mean = features.mean(axis=0)
    a = np.linalg.solve(_regularized(features.T @ features / len(z)), mean)
    by_feature = np.outer(1 - features @ a, a) - _RIDGE * (a @ a) / len(a) * features
    by_feature *= 2 / len(z)
    by_near, by_far = by_feature * near, by_feature * far
    by_location = (by_near + by_far).T @ z - (by_near - by_far).sum(axis=0)[:, None] * locations
    by_width = by_near * squared_distances(z, locations) - by_far * squared_distances(-z, locations)
    return -float(mean @ a), -np.append(by_location, by_width.sum()) / bandwidth**2


def _kernel_values(z: Floats, locations: Floats, bandwidth: float) -> tuple[Floats, Floats]:
    scale = -0.5 / bandwidth**2
    return (
        np.exp(scale * squared_distances(z, locations)),
        np.exp(scale * squared_distances(-z, locations)),
    )


def _regularized(moments: Floats) -> Floats:
    return moments + (_RIDGE * np.trace(moments) / len(moments) + 1e-12) * np.eye(len(moments))


def _differences(problem: Problem, rng: np.random.Generator) -> tuple[Floats, Codes, Floats]:
    """Return x − y for paired rows, with 0 where either is missing; their units; their weights."""
    halves, _ = problem.differences(rng)
    a, b = np.split(halves.pooled(), 2)
    design, n = halves.design, len(a)
    weights = np.ones(n) if design.weight is None else design.weight[:n] / design.weight.mean()
    return np.nan_to_num(a - b), design.unit[:n], weights
