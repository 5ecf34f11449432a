"""`given`, `strata` and `allow` for many periods at once.

Every step treats the reference's periods and the new ones alike, or sets all against the whole
reference. So a model that fits badly does so in both, and their ranks allow for it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from bochner._arrays import Codes, Floats
from bochner.adjust.covariates import LEADING, Responses, hinges
from bochner.data.table import Table, spread_rows, with_columns
from bochner.design.design import Design
from bochner.design.problem import Numbers
from bochner.inference.random_groups import split_by
from bochner.instruments.maps import FEWEST_ROWS, Allowance, Maps, fit_maps, is_measured
from bochner.instruments.sides import Pooled
from bochner.regression.covariates import Covariates, leading, takes_many_values
from bochner.regression.crossfit import regress
from bochner.two_sample.question import Question

_TARGET_ROWS = 2_000  # of the reference, onto which every period is mapped; a bound on time
_RANDOM_GROUPS = 64  # for a map's errors: far more than the five phases that it is fitted to


@dataclass(frozen=True, eq=False)
class PeriodRows:
    """Each row's values, covariates, `period` and `weight`. The reference's periods come first."""

    table: Table
    covariates: Table
    period: Codes
    weight: NDArray[np.float64]
    n_reference: int

    @cached_property
    def in_reference(self) -> NDArray[np.bool_]:
        return self.period < self.n_reference

    @cached_property
    def by_period(self) -> list[Codes]:
        return split_by(np.arange(len(self.period)), self.period)

    @cached_property
    def z(self) -> Covariates:
        return Covariates.of(self.covariates)

    @property
    def has_covariates(self) -> bool:
        """Whether there are any that vary."""
        return bool(self.covariates.names and self.z.owners)

    def with_columns(self, columns: Numbers) -> "PeriodRows":
        return replace(self, table=with_columns(self.table, columns))


class Imbalance(NamedTuple):
    """The `covariate` in which a weighted period lies farthest from the reference, in sd."""

    size: float
    covariate: str


def balance(rows: PeriodRows) -> tuple[PeriodRows, list[Imbalance]]:
    """Weigh each period to the reference's mix of covariates. It keeps its total weight."""
    if not rows.has_covariates:
        return rows, []
    z, old, weight, left = rows.z, rows.in_reference, rows.weight.copy(), []
    numbers = z.rows[:, : z.n_numeric]
    terms = np.hstack([z.rows, hinges(numbers[:, takes_many_values(numbers)])])
    terms -= np.average(terms[old], 0, weight[old])
    sds = z.rows.std(axis=0).clip(1e-9)
    for own in rows.by_period:
        shares = _entropy_balanced(terms[own], weight[own])
        weight[own] = shares * weight[own].sum()
        gaps = np.abs(shares @ terms[own, : len(sds)]) / sds
        left.append(Imbalance(float(gaps.max()), z.owners[gaps.argmax()]))
    return replace(rows, weight=weight), left


def _entropy_balanced(terms: Floats, weight: Floats) -> Floats:
    """Return the shares nearest to `weight` that give the terms a mean of 0 (Hainmueller, 2012).

    The ridge costs each term's balance about one row, and keeps the shares finite if none can.
    """
    from scipy.optimize import minimize

    logs = np.log(weight)

    def dual(slopes: Floats) -> tuple[float, Floats]:
        shares, ridge = softmax(scores := logs + terms @ slopes), slopes / len(logs)
        value = scores.max() - np.log(shares.max()) + ridge @ slopes / 2
        return value, shares @ terms + ridge

    slopes = minimize(dual, np.zeros(terms.shape[1]), jac=True, method="L-BFGS-B", tol=1e-5).x
    return softmax(logs + terms @ slopes).clip(1e-9 / len(logs))


def residualiser(
    rows: PeriodRows, regressor: Any, n_jobs: int | None, rng: np.random.Generator
) -> Callable[[Table], Numbers]:
    """Return a function that takes the covariates' effect out of a table's numbers.

    Periods are held out to choose the regression, but all get the one fit to all rows. Otherwise
    each would have its whole numbers at places of its own. The reference keeps its means.
    """

    def outcomes_in(table: Table) -> Responses:
        """The fit sees values within the reference's range, lest a broken period spoil others.

        A column of two values is a category, whose shares the weights adjust.
        """
        clipped = {}
        for name in filter(partial(is_measured, table), table.names):
            column = np.asarray(table[name])
            if len(usual := np.unique(column[rows.in_reference & np.isfinite(column)])) > 2:
                clipped[name] = column.clip(usual[0], usual[-1])
        return replace(Responses.of(Table(clipped, len(table))), table=table)

    if not (rows.has_covariates and (outcomes := outcomes_in(rows.table)).scales):
        return lambda _: {}
    targets = leading(outcomes.values - outcomes.values.mean(axis=0), LEADING)
    design = Design(0 * rows.period, rows.period, weight=rows.weight, resampled="groups")
    regression = regress(rows.z, targets, design, rng, regressor=regressor, n_jobs=n_jobs)

    def residualise(table: Table) -> Numbers:
        if not (own := outcomes_in(table)).scales:
            return {}
        fitted = regression.fitted(own.imputed(regression))
        fitted -= np.average(fitted, 0, rows.weight * rows.in_reference)
        return own.residuals(fitted, rows.period >= 0)

    return residualise


def map_periods(
    rows: PeriodRows,
    allowed: Mapping[str, frozenset[str]],
    residualise: Callable[[Table], Numbers],
    question: Question,
    rng: np.random.Generator,
) -> tuple[Numbers, Numbers, list[Maps]]:
    """Map each period onto one sample of the reference. A period of too few values gets NaN.

    Return the columns as the signal test sees them; what is left in their own units, if there is a
    tolerance; and each period's maps.
    """
    table, old = _to_be_mapped(rows.table, allowed, residualise), np.flatnonzero(rows.in_reference)
    a, maps = table.take(target := old[spread_rows(len(old), _TARGET_ROWS)]), list[Maps]()
    tested, left = (
        dict(zip(allowed, each, strict=True))
        for each in np.full((2, len(allowed), len(table)), np.nan)
    )
    for own in rows.by_period:
        b, sample = table.take(own), np.repeat([0, 1], [len(target), len(own)])
        design = Design(sample, np.arange(len(sample)), weight=rows.weight[np.append(target, own)])
        pooled = Pooled.of(design, design.assign(rng, most=_RANDOM_GROUPS), question.engine)
        enough = {n: words for n, words in allowed.items() if _can_be_mapped(n, words, a, b)}
        errors = {}
        for name, each in fit_maps(a, b, enough, pooled, rng).items():
            tested[name][own] = each.tested[1] + each.unexplained_shift
            if question.tolerance:
                (_, y), errors[name] = each.left(pooled, rng)
                left[name][own] = rows.table[name][own] + (y - b[name])
        maps.append({n: Allowance(words, error=errors.get(n, 0.0)) for n, words in allowed.items()})
    return tested, left, maps


def _to_be_mapped(
    table: Table, allowed: Mapping[str, frozenset[str]], residualise: Callable[[Table], Numbers]
) -> Table:
    """A shift, of values or of their logarithms, is fitted to residuals. A gain cannot be."""
    columns = {name: np.asarray(table[name], np.float64) for name in allowed}
    shifted = {name: columns[name] for name, words in allowed.items() if words == {"offset"}}
    logs = {
        name: np.log(np.where(columns[name] > 0, columns[name], np.nan))
        for name, words in allowed.items()
        if "proportional" in words and "offset" not in words
    }
    for name, own in residualise(Table(shifted | logs, len(table))).items():
        columns[name] = np.where(np.isnan(own), columns[name], np.exp(own)) if name in logs else own
    return Table(columns, len(table))


def _can_be_mapped(name: str, words: frozenset[str], *tables: Table) -> bool:
    columns = (np.asarray(table[name]) for table in tables)
    usable = (np.isfinite(c) & ((c != 0) | ("proportional" not in words)) for c in columns)
    return all(np.sum(each) >= FEWEST_ROWS for each in usable)
