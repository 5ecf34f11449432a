"""Evidence that may be looked at as often as one likes, while the samples grow.

A difference of two means, times its precision, is a Brownian motion whose time is that precision,
in whatever order the two samples grow (Robbins and Siegmund, 1974). Its likelihood ratio, averaged
over a prior for the effect, is then a martingale of mean 1: an e-value. By Ville's inequality it
ever reaches 1/α with chance α at most, so its reciprocal is a p-value that holds over all looks.
"""

from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from bochner._arrays import Floats
from bochner.inference.two_means import Limits, Means, Shares

# The prior is an equal mixture of normals with these variances, for effects from 1 sd to 0.0003 sd.
_PRIOR_VARIANCES = 10 ** -np.arange(0, 7.5, 0.5)
_LARGEST = 600.0  # of a logarithm, so that sums of e-values stay finite
_LARGEST_Z, _HALVINGS = 32.0, 40


def precision_of(n_a: Any, n_b: Any) -> Any:
    """Return that of a difference of two means, in a column whose variance is 1."""
    return n_a * n_b / np.maximum(n_a + n_b, 1)


def e_value(z: Any, precision: Any) -> Floats:
    """Return the likelihood ratio of a z-score, averaged over the prior.

    >>> e_value(np.array([0, 2, 4]), 1000).round(1).tolist()
    [0.6, 1.1, 109.3]
    """
    return _mixture(np.asarray(z)[..., None], np.ones(1), precision)


def joint_e_value(z: Floats, correlation: Floats, precision: Any) -> Floats:
    """Return the same for the z-scores along the last axis, whose effects are drawn apart."""
    variances, axes = np.linalg.eigh(correlation)
    return _mixture(np.vecdot(axes.mT, z[..., None, :]), variances.clip(0), precision)


def _mixture(scores: Floats, variances: Floats, precision: Any) -> Floats:
    """The `scores` along the last axis are independent, and each has a drift of its own."""
    prior = np.multiply.outer(_PRIOR_VARIANCES, np.broadcast_to(precision, scores.shape[:-1]))
    prior = prior[..., None]
    logs = prior * scores**2 / (1 + prior * variances) - np.log1p(prior * variances)
    return np.exp((logs.sum(axis=-1) / 2).clip(max=_LARGEST)).mean(axis=0)


def critical_z(alpha: float, precision: Any) -> Floats:
    """Return the z-score whose e-value is 1/alpha.

    >>> critical_z(0.05, np.array([10, 1000, 100_000])).round(2).tolist()
    [3.72, 3.49, 3.48]
    """
    z = np.zeros(np.shape(precision))
    for width in _LARGEST_Z * 0.5 ** np.arange(1, _HALVINGS):
        z = z + width * (alpha * e_value(z + width, precision) < 1)
    return z


def nominal_tail(alpha: float, precision: Any) -> Floats:
    """Return what an interval may leave out on each side now, to miss at any look with `alpha`."""
    return ndtr(-critical_z(alpha, precision))


def anytime_limits(means: Means | Shares, n_a: Floats, n_b: Floats) -> Limits:
    """Return a 95% confidence sequence, and a p-value to match, for samples of so many units.

    So far out, a skewed mean is not normal. Its variance is raised as in `Contrast`.
    """
    if isinstance(means, Means):
        of_a = np.clip(-means.covariance, 0, means.variance)
        pooled = of_a * n_a / n_b + (means.variance - of_a) * n_b / n_a
        means = means._replace(variance=np.fmax(means.variance, (means.variance + 2 * pooled) / 3))
    limits = means.limits(nominal_tail(0.05, precision := precision_of(n_a, n_b)))
    z = ndtri(limits.pvalue / 2).clip(-_LARGEST_Z)
    return limits._replace(pvalue=1 / e_value(z, precision).clip(1))
