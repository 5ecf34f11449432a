"""Resamples, and the p-values that come from them.

Throughout, an array of statistics has one row for each resample, and row 0 is the observed data.
Every step treats that row like the others, which is what keeps a permutation test exact.
"""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr, ndtri_exp

from bochner._errors import check_count

Seed: TypeAlias = np.random.Generator | int | None
Floats: TypeAlias = NDArray[np.floating]

MAX_RESAMPLES = 100_000
_LIMIT = 30.0  # of a normal score, whose tail underflows soon beyond it
_ROOT_OF_CHI_SQUARE = 1.125, 0.409  # the mean and sd of its cube root, with two degrees of freedom


def check_resamples(n_resamples: int) -> None:
    check_count("n_resamples", n_resamples, most=MAX_RESAMPLES)


def seeded(rng: Seed) -> tuple[int, np.random.Generator]:
    """Return a whole number that repeats a result when it is given as `rng`, and its generator."""
    seed = int(rng if isinstance(rng, Integral) else np.random.default_rng(rng).integers(2**53))
    return seed, np.random.default_rng(seed)


def random_signs(n: int, n_resamples: int, rng: np.random.Generator) -> NDArray[np.int8]:
    """Return a row of n times +1, then rows of independent signs."""
    signs = 2 * rng.integers(2, size=(1 + n_resamples, n), dtype=np.int8) - 1
    signs[0] = 1
    return signs


def permutation_pvalue(statistics: Floats, *, slack: float = 0.0) -> float:
    """Return the share of `statistics` at least as large as the first, itself included.

    `slack` is the rounding error of a statistic, which must not break a tie.

    >>> permutation_pvalue(np.zeros(100)), permutation_pvalue(-np.arange(100.0))
    (1.0, 0.01)
    """
    if not np.isfinite(statistics).all():
        raise FloatingPointError("A statistic overflowed. Rescale the data, or use float64.")
    return float(np.mean(statistics >= statistics[0] - slack))


def least_significant(under_each_null: Iterable[Floats]) -> Floats:
    return max(under_each_null, key=permutation_pvalue)


def merge_ties(statistics: Floats, slack: Any) -> Floats:
    """Make the values that are within `slack` of the observed one, or of zero, equal to it."""
    values = statistics * ~(statistics <= slack)
    np.copyto(values, values[:1].copy(), where=np.abs(values - values[0]) <= slack)
    return values


def normal_scores(statistics: Floats, *, slack: Any = 0.0, log_p: bool = False) -> Floats:
    """Put columns of non-negative quadratic statistics on one scale, as rough normal scores.

    Such a statistic is close to a gamma variable, whose cube root is close to normal (Wilson and
    Hilferty, 1931). One that is −2 log p is never taken for more than the p-value says, however
    seldom the resamples move it.
    """
    with np.errstate(divide="ignore"):  # `np.cbrt` is slower, without AVX-512
        roots = np.exp(np.log(merge_ties(statistics, slack)) / 3)
    mean, spread = roots.mean(axis=0), roots.std(axis=0)
    if log_p:  # p-values of counts pile up at 1, so only the upper side tells of the tail
        mean = np.maximum(mean, _ROOT_OF_CHI_SQUARE[0])
        upper = np.sqrt(2 * np.mean((roots - mean).clip(0) ** 2, axis=0))
        spread = np.maximum(upper, _ROOT_OF_CHI_SQUARE[1])
    varies = (roots != roots[0]).any(axis=0)
    roots -= mean
    roots *= np.divide(1, spread, out=np.zeros_like(spread), where=varies)
    return roots


def fuse(scores: Floats, *, sharpness: float = 2.0) -> NDArray[np.float64]:
    """Combine columns of scores by a soft maximum: one strong score or several fair ones count."""
    top = scores.max(axis=-1, initial=-_LIMIT)
    total = np.exp(sharpness * (scores - top[..., None])).sum(axis=-1).clip(1)
    return top + np.log(total / max(scores.shape[-1], 1)) / sharpness


def adjusted_pvalues(observed: Floats, maxima: Floats) -> NDArray[np.float64]:
    """Return p-values that hold over all scores, given each resample's largest (the max-T rule)."""
    return (len(maxima) - np.searchsorted(np.sort(maxima), observed)) / len(maxima)


def strongest(scores: Floats) -> Floats:
    """Return each resample's largest score as one column, discounted for how many there were."""
    # A column that no resample changes costs nothing.
    scores = scores[..., scores[1:].any(axis=tuple(range(scores.ndim - 1)))]
    if scores.shape[-1] <= 1:
        return scores
    top = np.minimum(scores.max(axis=-1, keepdims=True), _LIMIT, dtype=np.float64)  # for its tail
    return np.maximum(ndtri_exp(scores.shape[-1] * log_ndtr(top)), -_LIMIT)
