"""What `given=` did: how the covariates differ, who was set aside, and what they explain."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from textwrap import fill
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._compute.fourier import fourier_rows
from bochner._text import as_printed, format_table
from bochner.comparison.units import Units, percent
from bochner.data.columns import Column, Labels, is_missing
from bochner.data.table import About, Table, spread_rows, stack
from bochner.inference.buckets import Codes
from bochner.inference.combine import Floats
from bochner.inference.design import renumber
from bochner.inference.multipliers import add_by
from bochner.inference.regression.covariates import Covariates
from bochner.kernels import Gaussian
from bochner.two_sample.samples import Samples

Mask = NDArray[np.bool_]

_BINS = 20
_NOTICEABLE = 0.1  # standard deviations: the usual mark of an imbalance (Austin, 2009)


@dataclass(frozen=True)
class Covariate:
    """How a covariate differs: in words, and in standard deviations `before` and `after` weighting.

    For a category, those are of the level that differs most.
    """

    column: str
    description: str
    before: float
    after: float
    n_outside: int


@dataclass(frozen=True)
class MeanGap:
    """B's mean of a column less A's: among all rows, and among like ones with a 95% interval."""

    plain: float
    adjusted: float
    interval: tuple[float, float]


@dataclass(frozen=True, eq=False)
class Mix:
    covariates: tuple[Covariate, ...]
    explained: float | None
    n_set_aside: tuple[int, ...]
    plain_gaps: Mapping[str, float]
    overlap: Floats


@dataclass(frozen=True, eq=False)
class Adjustment:
    """What it took to compare like with like, and what that changed.

    Attributes
    ----------
    covariates
        Each with `column`, `description`, its difference `before` and `after` weighting in standard
        deviations, and the rows that it put outside the other sample's range: `n_outside`.
    explained
        The share of the plain difference, as a squared MMD, that went with the covariates. It is
        None if there was no clear plain difference, and below 0 if they were hiding one.
    n_set_aside
        The rows of A and of B that had no counterpart.
    means
        For each numeric column, B's mean less A's: `plain`, `adjusted`, and that one's `interval`.
    """

    covariates: tuple[Covariate, ...]
    explained: float | None
    n_set_aside: tuple[int, ...]
    means: Mapping[str, MeanGap]
    _overlap: Floats = field(repr=False)

    _repr_pretty_ = as_printed

    def __str__(self) -> str:
        header = ["mean in B less that in A", "plain", "among like rows", "95% interval"]
        rows = [
            [
                name,
                f"{gap.plain:.3g}",
                f"{gap.adjusted:.3g}",
                "{:.3g} to {:.3g}".format(*gap.interval),
            ]
            for name, gap in self.means.items()
        ]
        words = fill(" ".join(self.describe()), 100)
        return f"{words}\n\n{format_table(header, rows, most=20)}" if rows else words

    def describe(self) -> list[str]:
        differing = [each.description for each in self.covariates if each.before > _NOTICEABLE]
        lines = [f"The covariates differ: {'; '.join(differing[:3])}."] * bool(differing)
        if self.explained is None:
            lines.append("Without them, the other columns show no clear overall difference.")
        elif self.explained < -0.1:
            lines.append("They hide part of the difference: it is larger among like rows.")
        else:
            lines.append(
                f"They explain about {max(self.explained, 0):.0%} of the plain difference."
            )
        if not differing:
            lines[0] = f"The covariates hardly differ in their means. {lines[0]}"
        if any(self.n_set_aside):
            a, b = self.n_set_aside
            most = max(self.covariates, key=lambda each: each.n_outside)
            leads = len(self.covariates) > 1 and 2 * most.n_outside > a + b
            where = f", mostly in {most.column!r}," * leads
            lines.append(
                f"{a:,} row(s) of A and {b:,} of B have no counterpart{where} and were set aside."
            )
        return lines


def describe_mix(
    plain: Samples,
    z: Table,
    weights: Floats,
    outside: Mapping[str, Mask],
    chances: tuple[Floats, Mask],
    rng: np.random.Generator,
) -> Mix:
    """`weights` are those of all rows, and `chances` those of being in B of the rows in range."""
    design, table = plain.design, stack([*plain.tables.values()])
    in_b, own = design.sample == 1, np.ones(len(z)) if design.weight is None else design.weight
    found = []
    for name, column in z.columns.items():
        size, text = _difference(column, in_b, own, Units(z.about(name)))
        after = _difference(column, in_b, weights, Units(z.about(name)))[0]
        found.append(Covariate(name, f"{name!r} {text}", size, after, int(outside[name].sum())))
    gaps = {n: float(np.diff(_means(table[n], in_b, own))[0]) for n in plain.encoding.numeric}
    chance, side = chances
    return Mix(
        tuple(sorted(found, key=lambda each: -each.before)),
        _explained(table, in_b, design.unit, (own, weights), rng),
        tuple(np.bincount(in_b[weights == 0], minlength=2).tolist()),
        gaps,
        np.array([np.histogram(chance[rows], _BINS, (0, 1))[0] for rows in (~side, side)]),
    )


def separation(column: Column, in_b: Mask) -> float:
    return _difference(column, in_b, np.ones(len(in_b)), Units(About()))[0]


def _means(column: Any, in_b: Mask, weight: Floats) -> Floats:
    weight = weight * (present := ~is_missing(column))
    sums = np.bincount(in_b, weight * np.where(present, column, 0), 2)
    return sums / np.bincount(in_b, weight, 2).clip(1e-300)


def _difference(column: Column, in_b: Mask, weight: Floats, units: Units) -> tuple[float, str]:
    """Return the largest difference in a mean or a share, in standard deviations and in words."""
    gaps = is_missing(column)
    codes = column.codes + 1 if isinstance(column, Labels) else 1 - gaps
    words = ["missing", *map(repr, column.levels if isinstance(column, Labels) else ["there"])]
    counts = np.array([np.bincount(codes[s], weight[s], len(words)) for s in (~in_b, in_b)])
    shares = counts / counts.sum(axis=1, keepdims=True)
    angles = 2 * np.ptp(np.arcsin(shares.clip(0, 1) ** 0.5), axis=0)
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
    waves, found = fourier_rows(encoded.rows[:, encoded.common], frequencies), []
    for weight in (each[rows] for each in weights):
        share = (weight / np.bincount(side, weight)[side])[:, None]
        means = add_by(share * waves, side)
        variance = np.sum(add_by(share * (waves - means[side]), renumber(unit[rows])) ** 2)
        found.append((np.sum((means[1] - means[0]) ** 2) - variance, variance))
    (before, chance), (after, _) = found
    return float(1 - max(after, 0) / before) if before > 2 * chance else None
