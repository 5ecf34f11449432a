"""One p-value for each group, from the z-scores of all its features.

Simes's rule combines the features of a family, and then the families. Those p-values are only as
good as the normal tails of the scores. So pseudo-groups of control units are given them too, and
a group's p-value is read off theirs.
"""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from scipy.special import fdtrc, ndtr

from bochner._arrays import Floats
from bochner.data.table import spread_rows
from bochner.screening.scores import Scorer, Scores

# Prior weights, which are conventions. benchmarks/screens.py measures the power under them.
_WEIGHTS = {
    "location": 5,
    "whitened": 5,
    "length": 5,
    "direction": 5,
    "shares": 3,
    "spread": 2,
    "whole": 2,
    "shape": 1,
    "pairs": 1,
    "local location": 10,
    "local spread": 2,
    "local shape": 1,
}
_FOLDS = 20  # of the groups, whose weights come from those in the other folds
_FAR, _BY_CHANCE = 3, 0.0027  # standard deviations, and how often a normal score is beyond them
_NULL_UNITS = 1_000  # whose correlations are taken; a bound on time
_LEAST = 1e-300
_IN_TAIL = 0.02, 10  # the share of pseudo-groups to which a tail is fitted, and their least number


def two_sided(z: Floats) -> Floats:
    return np.asarray(2 * ndtr(-np.abs(z, dtype=float)))


def simes(pvalues: Floats, weights: Floats | None = None) -> Floats:
    """Combine the p-values of each row (Simes, 1986; with weights, Benjamini and Hochberg, 1997).

    >>> simes(np.array([[0.01, 0.5], [0.04, 0.04]])).tolist()
    [0.02, 0.04]
    """
    weights = np.ones(pvalues.shape[1]) if weights is None else weights
    order = np.argsort(pvalues, axis=1)
    shares = weights[order].cumsum(axis=1) / weights.sum()
    return np.asarray((np.take_along_axis(pvalues, order, 1) / shares).min(axis=1))


def of_groups(scorer: Scorer, families: Mapping[str, Scores]) -> Floats:
    """Return the p-value of each group. The control's own is 1."""
    n, sizes = len(scorer.layout.n_units), scorer.size_class

    def checked(nominal: Floats, least: float = 1) -> Floats:
        pvalues = nominal.clip(_LEAST)
        for size in np.unique(sizes[n:]):
            own = sizes == size
            pvalues[own] = calibrated(pvalues[own], pvalues[n:][own[n:]], size, least)
        return pvalues

    found = {
        name: _with_priors(each, n, lambda z, prior: simes(two_sided(z), prior))
        for name, each in families.items()
        if name != "direction"
    }
    # A sum of squares is far from its nominal tail if wells differ in scale. It is checked alone.
    if white := families.get("whitened"):
        found["length"] = checked(_with_priors(white, n, partial(_sum_of_squares, white.null)))
    if direction := families.get("direction"):
        z, null = direction
        found["direction"] = checked(_sum_of_squares(null, z, np.ones(z.shape[1])))
    weights = np.array([_WEIGHTS[name] for name in found])
    pvalues = checked(
        simes(np.column_stack([*found.values()]), weights), weights.max() / weights.sum()
    )[:n]
    pvalues[0] = 1
    return pvalues


def _with_priors(scores: Scores, n: int, test: Callable[[Floats, Floats], Floats]) -> Floats:
    """Give more weight to the features in which other groups stand out, as hits tend to be alike.

    They must stand out from each other, so that no error of the control's can earn a weight.
    """
    low, middle, high = np.quantile(z := scores.z[1:n], [0.25, 0.5, 0.75], axis=0)
    gaps = np.abs(z - middle) / (high - low).clip(1e-3) * 1.349
    far = gaps > _FAR * np.median(gaps / 0.674, axis=1, keepdims=True).clip(1)
    fold, pvalues = np.arange(len(scores.z)) % _FOLDS, np.ones(len(scores.z))
    for j in range(_FOLDS):
        chance = _BY_CHANCE * len(others := far[fold[1:n] != j])
        excess = (others.sum(axis=0) - chance - 2 * chance**0.5).clip(0)
        pvalues[fold == j] = test(scores.z[fold == j], excess + max(excess.mean() / 3, 0.1))
    return pvalues


def calibrated(pvalues: Floats, null: Floats, n_units: int, least: float) -> Floats:
    """Return the share of `null` p-values that are as small, but at `least` so much of their own.

    Peaks of −log p over a threshold are taken to be exponential, at a rate that is uncertain.
    Beyond the highest peak the tail is at least a power law, as it would be if one of the
    `n_units` could be anywhere, and the others had Student's t with six degrees of freedom.
    """
    scores, null = -np.log(pvalues), np.sort(-np.log(null))
    m, n = min(max(int(_IN_TAIL[0] * len(null)), _IN_TAIL[1]), len(null) - 1), len(null) + 1
    threshold, above = null[-m - 1], (m + 1) / n
    peaks = above * (1 + (scores - threshold).clip(0) / (null[-m:] - threshold + 1e-9).sum()) ** -m
    beyond = (null[-1] / scores.clip(null[-1] + 1e-9)) ** (3 * max(n_units - 1, 1)) / n
    counted = (len(null) - np.searchsorted(null, scores)) / n
    return np.asarray(np.max([least * pvalues, peaks, beyond, counted], axis=0))


def _sum_of_squares(null: Floats, z: Floats, prior: Floats) -> Floats:
    """Satterthwaite's degrees of freedom come from the correlations among the `null` units."""
    prior = prior / prior.sum()
    (n, d), null = null.shape, (null[spread_rows(len(null), _NULL_UNITS)] * prior**0.5)
    gram, n = null.T @ null if d < n else null @ null.T, len(null)
    squares = np.sum(null**2, axis=1)
    freedom = np.trace(gram) ** 2 / max(np.sum(gram**2) - squares @ squares, 1e-9)
    freedom = np.clip(freedom, 1, 1 / (prior @ prior))
    return np.asarray(fdtrc(freedom, freedom * n, z**2 @ prior))
