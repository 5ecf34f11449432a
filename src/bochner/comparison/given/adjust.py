"""Samples with the covariates' effect taken out twice over: by regression, and by weights.

Numeric columns lose what the covariates predict of them, and rows are weighted to one mix of
covariates. A bias needs both to fail, in the same rows. Any statistic of weighted samples can then
be used, and the regression leaves it less noise to see through.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bochner._arrays import Floats
from bochner.comparison.given.account import Mix, describe_mix, separation
from bochner.comparison.given.overlap import balance, beyond_the_other, check_overlap
from bochner.data.columns import Labels, is_missing
from bochner.data.table import Table, stack
from bochner.regression.covariates import Covariates, leading
from bochner.regression.crossfit import Regression, regress
from bochner.two_sample.samples import Samples

# A fit can be wrong by a few percent of the effect. This much of it is left in, as a floor to the
# noise, or the errors in a column that the covariates fix exactly would pass for a difference.
_LEFT_IN = 0.05
_LEADING = 4


@dataclass(frozen=True, eq=False)
class Alike:
    """The weighted `samples`, and the same with their numeric columns `moved`.

    `levels` has, for each category, its common levels' indicators less their predictions.
    """

    samples: Samples
    moved: Samples
    levels: dict[str, Floats]
    mix: Mix


def make_alike(
    plain: Samples, z: Table, regressor: Any, n_jobs: int | None, rng: np.random.Generator
) -> Alike:
    everyone = plain.design.sample == 1
    lost = {name: beyond_the_other(column, everyone) for name, column in z.columns.items()}
    inside = ~np.any([*lost.values()], axis=0)
    check_overlap(inside, everyone, {name: rows.mean() for name, rows in lost.items()})
    samples, in_b = plain.take(inside), everyone[inside]

    covariates = Covariates.of(z.take(inside))
    outcomes = Covariates.of(table := stack([*samples.tables.values()]))
    label, values = (in_b - in_b.mean()) / in_b.std(), outcomes.rows[:, outcomes.common]
    targets = np.c_[label, leading(values - values.mean(axis=0), _LEADING)]
    regression = regress(
        covariates, targets, samples.design, rng, regressor=regressor, n_jobs=n_jobs
    )
    gaps = np.zeros(values.shape, bool)
    for j, name in enumerate(outcomes.owners[: outcomes.n_numeric]):
        gaps[:, j] = is_missing(table[name])
    for _ in range(2 * gaps.any()):  # so that missing cells do not draw the fit to the centre
        values = np.where(gaps, values - regression.errors(values), values)
    leaning, fitted = np.hsplit(regression.predict(np.c_[label, values]), [1])
    fitted -= fitted.mean(axis=0)

    terms = np.hstack([*_terms(leaning, fitted, values[:, : outcomes.n_numeric], regression)])
    weight, chance = balance(terms, in_b, regression.weight * regression.calm, samples.design)
    weights = np.zeros(len(inside))
    weights[inside] = weight
    blame = {name: separation(column, everyone) for name, column in z.columns.items()}
    check_overlap(weights > 0, everyone, blame)

    kept, explained = weight > 0, (1 - _LEFT_IN) * fitted
    samples = replace(samples, design=replace(samples.design, weight=weights[inside])).take(kept)
    columns, levels = dict(table.columns), {}
    owners = np.array(outcomes.owners)[outcomes.common]
    for j, name in enumerate(owners[: outcomes.n_numeric]):
        columns[name] = table[name] - outcomes.scales[j] * explained[:, j]
    for name in (name for name, column in columns.items() if isinstance(column, Labels)):
        levels[name] = (values - explained)[kept][:, owners == name]
    parts = map(replace(table, columns=columns).take, samples.by_table(np.flatnonzero(kept)))
    moved = replace(samples, tables=dict(zip(samples.tables, parts, strict=True)))
    mix = describe_mix(plain, z, weights, lost, (chance, in_b), rng)
    return Alike(samples, moved, levels, mix)


def _terms(
    leaning: Floats, fitted: Floats, numbers: Floats, regression: Regression
) -> Iterator[Floats]:
    """Yield the functions of the covariates that the weights should balance, the vital ones first.

    They are the fitted label, and all that a feature's mean is likely to follow: the columns'
    fitted means and spreads, the covariates themselves, and bends in those means.
    """
    means = leading(fitted, 10 * _LEADING)
    yield from (leaning, means, _bends(leaning))
    if numbers.size:
        sizes = np.abs(numbers - fitted[:, : numbers.shape[1]])
        yield regression.predict(leading(sizes - sizes.mean(axis=0), 2 * _LEADING))
    yield regression.z.rows[:, regression.z.common]
    yield _bends(fitted if fitted.shape[1] <= 2 * _LEADING else means[:, : 2 * _LEADING])


def _bends(columns: Floats) -> Floats:
    knots = np.quantile(columns, [0.5, 0.2, 0.8], axis=0)
    return np.hstack([np.abs(columns - each) for each in knots])
