"""Residual diagnostics: signs of an effect of z that the regression missed.

A miss δ(z) that x and y share adds δ² to their covariance, and so passes for dependence. But it
also correlates the residuals of different rows with similar z, and it gathers where the fit is
steep. Both signs are sought in the pair of features that is most dependent. A miss that is too
small to show can still tip a close result, which `still_falling` asks.

The thresholds and shares here are conventions. benchmarks/conditional.py measures how often they
catch a false alarm, and how often they cast doubt on a true one.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from bochner._arrays import Codes, Floats, mid_ranks
from bochner._errors import listing
from bochner.data.table import spread_rows
from bochner.inference.null_distribution import NullDistribution
from bochner.regression.covariates import Covariates, leading, takes_many_values
from bochner.regression.crossfit import Regression, RidgeRegression
from bochner.results.plain import Note

_LARGEST_PVALUE = 0.1  # above it, nothing is claimed that a miss could explain
_CLEAR = 3.5  # a z-score that the best of thirty exceeds by chance under once in 100
_CLEAR_ALONE = 2.3  # and one that a single z-score exceeds once in 100
_SHARE_IN_NEIGHBOURS = 0.05  # of the covariance; neighbours show only a part of a miss
_SHARE_WHERE_FLAT = 0.75  # of the correlation, at most, in the flatter half of the rows
_SMOOTHER = 4.0  # the penalty whose gain came closest to the true bias in benchmarks/conditional.py
_NEIGHBOURS = 24_000  # of all rows together, though each has 2 to 8
_MOST_ROWS = 10_000


def diagnose(
    residuals: tuple[Floats, Floats],
    targets: tuple[Floats, Floats],
    regression: Regression,
    null: NullDistribution,
    rng: np.random.Generator,
) -> list[Note]:
    """Give the reasons to distrust a small p-value, from the features of x and y."""
    if null.pvalue > _LARGEST_PVALUE:
        return []
    pair = _most_dependent(*residuals, regression.weight)
    notes = []
    if pair.std(axis=0).all():
        pair = _unit_columns(pair)
        notes = _rough_effect(pair, regression, rng) + _too_wide_for_weights(regression)
    return notes or still_falling(*targets, regression, null)


def _rough_effect(pair: Floats, regression: Regression, rng: np.random.Generator) -> list[Note]:
    """Ask whether neighbours share their residuals, or the dependence follows the fit's slope."""
    views = _neighbour_correlations(pair, regression, rng)
    in_all, best = views[0].z_score, max(views)
    by_slope = _growth_with_slope(pair, regression)
    together = (in_all + by_slope) / 2**0.5  # Stouffer's z-score
    if best.z_score > _CLEAR or (in_all > 1 and together > _CLEAR):
        return _missed(
            f"Rows that are alike in {listing(best.columns, 4)} have similar residuals in x and y, "
            "so that effect was not fully removed."
        )
    if by_slope > _CLEAR_ALONE and _is_weaker_where_flat(pair, regression):
        return _missed(
            "The dependence lies mostly where the fitted effect of z is steepest, as it does when "
            "a jump was not fully removed."
        )
    return []


def still_falling(
    x: Floats, y: Floats, regression: Regression, null: NullDistribution
) -> list[Note]:
    """Take the last gain for the size of the next, as the error of an iteration is estimated.

    If a closer fit lowered the covariance of x and y, a closer one yet would lower it again.
    """
    if not isinstance(regression, RidgeRegression):
        return []
    both = np.c_[x, y]
    weight = regression.weight * regression.trimming_weight / (1 + regression.leverage) ** 2
    close, smooth = (
        np.hsplit(weight[:, None] ** 0.5 * errors, [x.shape[1]])
        for errors in (regression.errors(both), regression.errors(both, _SMOOTHER))
    )
    along_x, along_y = _leading_directions(close[0].T @ close[1])
    now, before = (
        np.bincount(regression.design.unit, (a @ along_x) * (b @ along_y))
        for a, b in (close, smooth)
    )
    fall = np.sum(before - now) - np.linalg.norm(before - now)  # less its own standard error
    observed, reference = np.split(null.decisive, [1])
    lowered = NullDistribution.of(observed[0] - fall / max(np.linalg.norm(now), 1e-12), reference)
    if lowered.pvalue <= max(0.05, 2 * null.pvalue):
        return []
    return _missed(
        "The dependence shrinks as z is fitted more closely, and one more such step would end it, "
        "so z has detail that was not fully removed."
    )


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


class _Autocorrelation(NamedTuple):
    """How clearly one row's x goes with the y of its neighbours in some `columns` of z."""

    z_score: float
    columns: list[str]


def _neighbour_correlations(
    pair: Floats, regression: Regression, rng: np.random.Generator
) -> list[_Autocorrelation]:
    """Look among the neighbours in each subspace of z. A slight correlation counts as none."""
    rows = spread_rows(len(pair), _MOST_ROWS)
    pair, unit, k = pair[rows], regression.design.unit[rows], min(8, _NEIGHBOURS // len(rows))
    found = []
    for columns, places in _subspaces(regression.z):
        places = places[rows] + rng.normal(scale=1e-6, size=(len(rows), places.shape[1]))  # ties
        others = KDTree(places, balanced_tree=False).query(places, k=range(2, 2 + k), eps=0.5)[1]
        apart = unit[others] != unit[:, None]
        near_x, near_y = (pair[others] * apart[..., None]).mean(axis=1).T
        products = (pair[:, 0] * near_y + pair[:, 1] * near_x) / 2
        z_score = _z_score(products, unit) / 2**0.5  # most pairs of neighbours count twice
        least = _SHARE_IN_NEIGHBOURS * apart.mean() * pair.prod(axis=1).mean()
        found.append(_Autocorrelation(z_score if products.mean() > least else 0.0, columns))
    return found or [_Autocorrelation(0.0, [])]


def _subspaces(z: Covariates) -> Iterator[tuple[list[str], Floats]]:
    """Yield all of z, then its single columns, and the pairs and triples of its first six."""
    if len(z.common):
        yield list(dict.fromkeys(z.owners)), leading(z.rows[:, z.common], 6)
    axes = np.flatnonzero(takes_many_values(z.rows))
    for size, among in [(1, 30), (2, 6), (3, 6)]:
        for some in combinations(axes[:among], size) if size < len(z.common) else ():
            yield [z.owners[j] for j in some], z.rows[:, some]


def _growth_with_slope(pair: Floats, regression: Regression) -> float:
    """Return the z-score of a trend in the correlation with the fit's slope.

    The excess has mean 0 in every region if the correlation is the same in all.
    """
    pair = _unit_columns(pair / regression.trimming_weight[:, None] ** 0.5)
    products, steep = pair.prod(axis=1), ((mid_ranks(regression.steepness) + 0.5) / len(pair)) ** 3
    excess = products - products.mean() * np.mean(pair**2, axis=1)
    return _z_score(excess * (steep - steep.mean()), regression.design.unit)


def _is_weaker_where_flat(pair: Floats, regression: Regression) -> bool:
    ranks = mid_ranks(regression.steepness)
    flat = pair[ranks <= np.median(ranks)]
    correlation = flat.prod(axis=1).sum() / np.linalg.norm(flat, axis=0).prod().clip(1e-12)
    return len(flat) < len(pair) and correlation <= _SHARE_WHERE_FLAT * pair.prod(axis=1).mean()


def _most_dependent(x: Floats, y: Floats, weight: Floats) -> Floats:
    """Return the two combinations of features that covary most, times the root of the weights."""
    along_x, along_y = _leading_directions(x.T @ (weight[:, None] * y))
    return np.c_[x @ along_x, y @ along_y] * weight[:, None] ** 0.5


def _leading_directions(covariance: Floats) -> tuple[Floats, Floats]:
    left, _, right = np.linalg.svd(covariance)
    return left[:, 0], right[0]


def _unit_columns(values: Floats) -> Floats:
    return values / np.sqrt(np.mean(values**2, axis=0))


def _z_score(values: Floats, unit: Codes) -> float:
    """Of a sum that has mean 0 if nothing was missed, with a cluster-robust variance."""
    return float(values.sum() / max(np.linalg.norm(np.bincount(unit, values)), 1e-12))


def _missed(symptom: str) -> list[Note]:
    cure = (
        "So the p-value may be far too small. Give z a column for the effect if you know its form, "
        "pass another `regressor`, or use more rows or fewer columns of z."
    )
    return [Note(f"{symptom} {cure}", "rough_effect")]
