"""Measuring how the covariates differ, and how much of a difference they explain."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bochner._arrays import Codes, Floats, Mask, add_by
from bochner._compute.fourier import fourier_rows
from bochner.data.columns import Column, Labels, is_missing
from bochner.data.table import About, Table, spread_rows, stack
from bochner.design.design import renumber
from bochner.design.problem import Problem
from bochner.kernels import Gaussian
from bochner.regression.covariates import Covariates
from bochner.results.adjustment import Covariate
from bochner.results.sizes import cohens_h
from bochner.results.units import Units, percent

_BINS = 20  # of the picture of the overlap


@dataclass(frozen=True, eq=False)
class Balance:
    """What the `Adjustment` of a result says, but for the means of the adjusted rows."""

    covariates: tuple[Covariate, ...]
    explained: float | None
    n_set_aside: tuple[int, ...]
    plain_gaps: Mapping[str, float]
    overlap: Floats


def measure_balance(
    plain: Problem,
    weights: Floats,
    outside: Mapping[str, Mask],
    propensity: tuple[Floats, Mask],
    rng: np.random.Generator,
) -> Balance:
    """`weights` are those of all rows, and `propensity` the scores and sides of those in range."""
    design, z, table = plain.design, plain.covariates, stack([*plain.tables.values()])
    assert z is not None
    in_b, own = design.sample == 1, np.ones(len(z)) if design.weight is None else design.weight
    found = []
    for name, column in z.columns.items():
        size, text = _difference(column, in_b, own, Units(z.about(name)))
        after = _difference(column, in_b, weights, Units(z.about(name)))[0]
        found.append(Covariate(name, f"{name!r} {text}", size, after, int(outside[name].sum())))
    gaps = {n: float(np.diff(_means(table[n], in_b, own))[0]) for n in plain.encoding.numeric}
    score, side = propensity
    return Balance(
        tuple(sorted(found, key=lambda each: -each.before)),
        _explained(table, in_b, design.unit, (own, weights), rng),
        tuple(np.bincount(in_b[weights == 0], minlength=2).tolist()),
        gaps,
        np.array([np.histogram(score[rows], _BINS, (0, 1))[0] for rows in (~side, side)]),
    )


def standardised_difference(column: Column, in_b: Mask) -> float:
    return _difference(column, in_b, np.ones(len(in_b)), Units(About()))[0]


def _means(column: Any, in_b: Mask, weight: Floats) -> Floats:
    weight = weight * (present := ~is_missing(column))
    sums = np.bincount(in_b, weight * np.where(present, column, 0), 2)
    return sums / np.bincount(in_b, weight, 2).clip(1e-300)


def _difference(column: Column, in_b: Mask, weight: Floats, units: Units) -> tuple[float, str]:
    """Return the largest difference in a mean or a share, in standard deviations and in words."""
    missing = is_missing(column)
    codes = column.codes + 1 if isinstance(column, Labels) else 1 - missing
    words = ["missing", *map(repr, column.levels if isinstance(column, Labels) else ["there"])]
    counts = np.array([np.bincount(codes[s], weight[s], len(words)) for s in (~in_b, in_b)])
    shares = counts / counts.sum(axis=1, keepdims=True)
    angles = cohens_h(shares)
    top = int(angles.argmax()) if isinstance(column, Labels) else 0
    x, y = map(percent, shares[:, top])
    found = [(float(angles[top]), f"is {words[top]} in {x} of A and {y} of B")]
    if not isinstance(column, Labels) and shares[:, 1].all():
        means = _means(column, in_b, weight)
        sd = np.mean(_means((column - means[1 * in_b]) ** 2, in_b, weight)) ** 0.5
        x, y = map(units.value, means)
        size = float(np.ptp(means) / max(sd, 1e-9 * np.abs(means).max(), 1e-300))
        found.append((size, f"averages {x} in A and {y} in B"))
    return max(found)


def _explained(
    table: Table, in_b: Mask, unit: Codes, weights: tuple[Floats, Floats], rng: np.random.Generator
) -> float | None:
    """Return 1 − the squared MMD with the second weights over that with the first."""
    rows = np.concatenate([np.flatnonzero(s)[spread_rows(s.sum(), 20_000)] for s in (~in_b, in_b)])
    encoded, side = Covariates.of(table.take(rows)), 1 * in_b[rows]
    if not len(encoded.common):
        return None
    kernel = Gaussian(len(table.names) ** 0.5)
    frequencies = kernel.frequencies(64, len(encoded.common), rng=rng)
    features, found = fourier_rows(encoded.rows[:, encoded.common], frequencies), []
    for weight in (each[rows] for each in weights):
        share = (weight / np.bincount(side, weight)[side])[:, None]
        means = add_by(share * features, side)
        variance = np.sum(add_by(share * (features - means[side]), renumber(unit[rows])) ** 2)
        found.append((np.sum((means[1] - means[0]) ** 2) - variance, variance))
    (before, bias), (after, _) = found
    return float(1 - max(after, 0) / before) if before > 2 * bias else None
