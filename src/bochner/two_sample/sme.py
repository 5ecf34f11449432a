"""The smoothed mean-embedding (SME) test that differences are symmetric about zero.

At J locations v, a difference z has the odd features k(z, v) − k(−z, v), whose means are zero if
z is symmetric. Locations and bandwidth are chosen on a quarter of the pairs, to maximise
Hotelling's statistic, and the test is run on the rest (Jitkrittum et al., NeurIPS 2016).
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats
from bochner._compute.gram import squared_distances
from bochner._random import random_signs
from bochner.design.design import renumber
from bochner.inference.null_distribution import NullDistribution
from bochner.kernels import median_distance
from bochner.two_sample.split import spend

_LOCATIONS = 10
_TRAINING_ROWS = 5_000
_STEPS = 5  # more would fit the training pairs better, and the held-out ones worse
_RIDGE = 0.3


def sme_statistics(
    z: Floats,
    units: NDArray[np.integer],
    weights: Floats,
    n_resamples: int,
    rng: np.random.Generator,
) -> tuple[NullDistribution, Floats, float]:
    """Return the statistic under each sign flip, the locations and the bandwidth."""
    training = spend(units, 4, rng)
    locations, bandwidth = optimize(rng.permutation(z[training])[:_TRAINING_ROWS], rng)

    buckets = renumber(units[~training]) % 4096
    near, far = _kernel_values(z[~training], locations, bandwidth)
    sums: Any = np.column_stack(
        [np.bincount(buckets, feature) for feature in (near - far).T * weights[~training]]
    )
    moments = sums.T @ sums  # uncentred, so that flipping signs leaves it unchanged
    whitened = sums @ np.linalg.cholesky(np.linalg.inv(_regularized(moments)))
    draws = random_signs(len(sums), n_resamples, rng) @ whitened
    null = NullDistribution({"sign flips": (draws**2).sum(axis=1)})
    return null.with_ties(absolute=1e-9), locations, bandwidth


def optimize(z: Floats, rng: np.random.Generator) -> tuple[Floats, float]:
    """Start from rows of `z` and the best of a few bandwidths, then follow the gradient."""
    from scipy.optimize import minimize

    start = z[rng.choice(len(z), min(_LOCATIONS, max(1, len(z) // 5)), replace=False)]
    log_widths = np.log(median_distance(z) * np.array([0.125, 0.25, 0.5, 1, 2]))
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
