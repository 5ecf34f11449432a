"""Marks of an effect of z that the regression missed, and that would pass for dependence.

A miss δ(z) that x and y share adds δ² to their covariance. Unlike real dependence, it also ties
together different rows with similar z, and it gathers where the fit is steep. Both marks are sought
in the pair of features that is most dependent, and count only if they are a fair part of that. A
miss that is too small to leave a mark can still tip a close result, which `still_falling` asks.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import rankdata

from bochner._arrays import Floats
from bochner._errors import listing
from bochner.data.table import spread_rows
from bochner.dependence.residuals import Residuals
from bochner.inference.buckets import Codes
from bochner.inference.null_distribution import NullDistribution
from bochner.regression.covariates import leading, takes_many_values
from bochner.regression.crossfit import Regression, RidgeRegression
from bochner.results.plain import Note

_CURE = (
    " So the p-value may be far too small. Give z a column for the effect if you know its form, "
    "pass another `regressor`, or use more rows or fewer columns of z."
)
_NEIGHBOURS = 24_000  # of all rows together, though each has 2 to 8
_MOST_ROWS = 10_000
_CLEAR = 3.5  # a normal score, for the best of some thirty views
_SMOOTHER = 4.0  # the penalty whose gain came closest to the true bias in benchmarks/conditional.py


def doubts(left: Residuals, regression: Regression, rng: np.random.Generator) -> list[Note]:
    a, b = left.whole
    weight = regression.weight
    along_x, _, along_y = np.linalg.svd(a.T @ (weight[:, None] * b))
    pair = np.c_[a @ along_x[:, 0], b @ along_y[0]] * weight[:, None] ** 0.5
    if not pair.std(axis=0).all():
        return []
    pair /= np.sqrt(np.mean(pair**2, axis=0))
    views = [*_by_neighbours(pair, regression, rng)] or [(0.0, [])]
    (whole, _), (best, names), (steep, mostly) = views[0], max(views), _by_slope(pair, regression)
    found = []
    if best > _CLEAR or (whole > 1 and whole + steep > _CLEAR * 2**0.5):  # Stouffer's sum
        found = [
            f"Rows that are alike in {listing(names, 4)} have similar residuals in x and y, so "
            "that effect was not fully removed."
        ]
    elif steep > 2.3 and mostly:
        found = [
            "The dependence lies mostly where the fitted effect of z is steepest, as it does when "
            "a jump was not fully removed."
        ]
    return [Note(each + _CURE, "rough_effect") for each in found] + _too_wide_for_weights(
        regression
    )


def still_falling(
    x: Floats, y: Floats, regression: Regression, null: NullDistribution
) -> list[Note]:
    """Take the last gain for the size of the next, as the error of an iteration is estimated.

    If a closer fit lowered the covariance of x and y, a closer one yet would lower it again.
    """
    if not isinstance(regression, RidgeRegression):
        return []
    both, trust = np.c_[x, y], regression.weight * regression.calm / (1 + regression.leverage) ** 2
    close, smooth = (
        np.hsplit(trust[:, None] ** 0.5 * errors, [x.shape[1]])
        for errors in (regression.errors(both), regression.errors(both, _SMOOTHER))
    )
    along_x, _, along_y = np.linalg.svd(close[0].T @ close[1])
    now, before = (
        np.bincount(regression.design.unit, (a @ along_x[:, 0]) * (b @ along_y[0]))
        for a, b in (close, smooth)
    )
    fall = np.sum(before - now) - np.linalg.norm(before - now)  # less its own standard error
    observed, reference = np.split(null.decisive, [1])
    lowered = NullDistribution.of(observed[0] - fall / max(np.linalg.norm(now), 1e-12), reference)
    if lowered.pvalue <= max(0.05, 2 * null.pvalue):
        return []
    text = (
        "The dependence shrinks as z is fitted more closely, and one more such step would end it, "
        "so z has detail that was not fully removed."
    )
    return [Note(text + _CURE, "rough_effect")]


def _by_neighbours(
    pair: Floats, regression: Regression, rng: np.random.Generator
) -> Iterator[tuple[float, list[str]]]:
    """Score each view of z. Neighbours show part of a miss, so a twentieth of all is enough."""
    unit, rows = regression.design.unit, spread_rows(len(pair), _MOST_ROWS)
    some, k = pair[rows], min(8, _NEIGHBOURS // len(rows))
    for names, places in _views(regression):
        places = places[rows] + rng.normal(scale=1e-6, size=(len(rows), places.shape[1]))  # ties
        others = KDTree(places, balanced_tree=False).query(places, k=range(2, 2 + k), eps=0.5)[1]
        apart = unit[rows][others] != unit[rows, None]
        terms = np.sum(some * (some[others] * apart[..., None]).mean(axis=1)[:, ::-1], axis=1) / 2
        score = _score(terms, unit[rows]) / 2**0.5  # most pairs of neighbours count twice
        yield score * (terms.mean() > 0.05 * apart.mean() * some.prod(axis=1).mean()), names


def _views(regression: Regression) -> Iterator[tuple[list[str], Floats]]:
    z = regression.z
    if len(z.common):
        yield list(dict.fromkeys(z.owners)), leading(z.rows[:, z.common], 6)
    axes = np.flatnonzero(takes_many_values(z.rows))
    for some in [
        *combinations(axes[:30], 1),
        *(c for k in (2, 3) for c in combinations(axes[:6], k)),
    ]:
        if len(some) < len(z.common):
            yield [z.owners[j] for j in some], z.rows[:, some]


def _by_slope(pair: Floats, regression: Regression) -> tuple[float, bool]:
    """Score how dependence grows with the fit's slope, and say whether the flat half has less.

    The excess has mean 0 in every region if the correlation is the same in all.
    """
    steep, products = rankdata(regression.steepness) / len(pair), pair.prod(axis=1)
    unweighted = pair / regression.calm[:, None] ** 0.5
    unweighted /= np.sqrt(np.mean(unweighted**2, axis=0))
    own = unweighted.prod(axis=1)
    excess = own - own.mean() * np.mean(unweighted**2, axis=1)
    flat = steep <= np.median(steep)
    correlation = products[flat].sum() / np.linalg.norm(pair[flat], axis=0).prod().clip(1e-12)
    score = _score(excess * (steep**3 - np.mean(steep**3)), regression.design.unit)
    return score, bool(not flat.all() and correlation <= 0.75 * products.mean())


def _too_wide_for_weights(regression: Regression) -> list[Note]:
    """A weighted fit follows the noise of heavy rows, and so the dependence that selection made.

    That leaves a bias for each column of z, while the sum's error grows as √rows.
    """
    width, effective_rows = regression.z.rows.shape[1], regression.weight.sum()
    if regression.design.weight is None or width**2 <= effective_rows:
        return []
    text = (
        f"z has {width} columns, counting each level or stratum, and the weighted rows count as "
        f"only {effective_rows:.0f}. The regression then undoes part of the weighting, and the "
        "p-value may be far too small: use fewer columns, or merge levels."
    )
    return [Note(text, "few_effective_rows")]


def _score(terms: Floats, unit: Codes) -> float:
    return float(terms.sum() / max(np.linalg.norm(np.bincount(unit, terms)), 1e-12))
