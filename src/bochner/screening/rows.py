"""From a `Problem` to the arrays of a screen, and their test."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple, Self

import numpy as np

from bochner._arrays import Codes, Floats, add_by
from bochner._errors import InputError, listing
from bochner._random import fixed_generator
from bochner.data.columns import Labels, factorize, is_missing
from bochner.data.table import About, Table
from bochner.design.design import joint, renumber
from bochner.design.problem import Problem
from bochner.regression.covariates import Covariates, takes_many_values
from bochner.regression.crossfit import UsersRegression
from bochner.screening import pvalues
from bochner.screening.features import StandardizedColumns
from bochner.screening.layout import ScreenLayout, Sets, filled
from bochner.screening.scores import Scorer, Scores
from bochner.sketches.parts import hash_rows

# A small control has a fold for each unit, so that no result hangs on how the folds were dealt.
_FEWEST_FOLDS, _FITTED_ROWS = 5, 20_000  # the rows of all fits together; a bound on time
_FARTHEST = 1e6  # in a column's scale, so that fourth powers stay finite in single precision
_ROWS_PER_TERM = 10  # of the control, for each curved term in the covariates
_MOST_LEVELS = 100  # of `segments`; a bound on time and memory


class Indicator(NamedTuple):
    """The rows in which a column has a `level`, or is missing if that is None."""

    column: str
    level: str | None


class Tested(NamedTuple):
    """Each group's p-value, and its z-scores: by family for each set of columns, and of shares."""

    pvalues: Floats
    of_columns: list[dict[str, Floats]]
    of_shares: Floats


@dataclass(frozen=True, eq=False)
class Rows:
    """The numeric `columns`, in all rows and then in each segment, and `indicators` of `shares`."""

    layout: ScreenLayout
    columns: list[StandardizedColumns]
    shares: list[Indicator]
    indicators: Floats
    details: dict[str, About]

    @classmethod
    def of(
        cls,
        problem: Problem,
        segment_by: tuple[str, ...] = (),
        regressor: Any = None,
        size: Any = 1.0,
    ) -> Self:
        """Sample 0 of the `problem` is the control, and has rows in every stratum."""
        order, layout = _arranged(problem, np.broadcast_to(size, len(problem.positions)))
        adjusted = problem.within_strata().adjusted
        encoding, (table,) = adjusted.encoding, adjusted.tables.values()
        values = np.empty((len(order), len(encoding.numeric)), np.float32)
        for j, name in enumerate(encoding.numeric):
            own = (np.asarray(table[name], float) - encoding.center[j]) / encoding.scale[j]
            values[:, j] = np.where(np.isfinite(own), own.clip(-_FARTHEST, _FARTHEST), np.nan)[
                order
            ]
        if problem.covariates is not None and values.size:
            z = Covariates.of(problem.covariates.take(order))
            values -= _effects(values, layout, z, problem.design.take(order), regressor)

        rank = np.argsort(np.lexsort((layout.block, layout.group_of_unit)))
        n_folds = min(max(_FITTED_ROWS // layout.n_rows[0], _FEWEST_FOLDS), layout.n_units[0])
        fold = (rank % n_folds)[layout.unit]
        centre, scale = np.array(encoding.center), np.array(encoding.scale)
        columns = [
            StandardizedColumns(layout, fold, encoding.numeric, centre, scale, values, {})
        ] * bool(values.size)
        for segment, inside in _segments(table, segment_by) if values.size else ():
            within = np.where(inside[order, None], values, np.nan)
            columns.append(replace(columns[0], values=within, segment=segment))
        if not (shares := _shares(table)) and not columns:
            raise InputError(f"Nothing can be compared: {listing(table.names)} do not vary.")
        indicators = np.array([*shares.values()], np.float32).reshape(-1, len(order)).T[order]
        return cls(layout, columns, [*shares], indicators, dict(table.details))

    def test(self, n_resamples: int, rng: np.random.Generator) -> Tested:
        scorer, n = Scorer.of(self.layout, n_resamples, rng), len(self.layout.n_units)
        scored = [{name: scorer(x) for name, x in each.families()} for each in self.columns]
        families = dict(*scored[:1])
        for name in scored[1] if scored[1:] else ():
            parts = zip(*(each[name] for each in scored[1:]), strict=True)
            families[f"local {name}"] = Scores(*map(np.hstack, parts))
        if self.shares:
            families["shares"] = scorer(self.indicators)
        return Tested(
            pvalues.of_groups(scorer, families),
            [{name: own.z[:n] for name, own in each.items()} for each in scored],
            families["shares"].z[:n] if self.shares else np.empty((n, 0)),
        )


def _arranged(problem: Problem, size: Floats) -> tuple[Codes, ScreenLayout]:
    """Put the rows in an order that follows from their contents, and not from how they came."""
    design, (table,) = problem.design, problem.tables.values()
    group, stratum = design.sample, 0 * design.sample if design.stratum is None else design.stratum
    ranks = (np.unique(np.asarray(table[name]), return_inverse=True)[1] for name in _some(table))
    of_row = hash_rows(ranks, len(group))

    def arranged(unit: Codes) -> tuple[Codes, ScreenLayout]:
        order = np.lexsort((of_row, unit, add_by(of_row, unit)[unit], group))
        numbers = np.append(0, np.diff(unit[order]) != 0).cumsum()
        weight = None if design.weight is None else design.weight[order]
        terms: Floats = np.empty((len(group), 0))
        if problem.covariates is not None:
            terms = _terms(Covariates.of(problem.covariates), problem.n_rows[0])[order]
        return order, ScreenLayout(
            group[order], numbers, stratum[order], weight, terms, size[order]
        )

    order, layout = arranged(renumber(design.unit))
    if layout.is_paired:  # a group's units in one stratum share their control, so they are one
        order, layout = arranged(joint(group, stratum))
    if layout.is_paired and (layout.n_units[1:].max() < 2 or layout.covariates.size):
        given = ", or too many terms in `given`" * bool(layout.covariates.size)
        raise InputError(
            f"The control has {design.n_units[0]} unit(s) in {stratum.max() + 1} "
            f"stratum(s), which is too few{given} to show how much they vary. It needs two in "
            "most strata, or the groups must each be in several."
        )
    return order, layout


def _some(table: Table) -> list[str]:
    return sorted(name for name in table.names if not isinstance(table[name], Labels))[:4]


def _terms(z: Covariates, n_rows: int) -> Floats:
    """Return lines in the covariates, and as many curves and products as the control can bear."""
    bounded = np.tanh(z.rows[:, z.common] / 2).T
    curved = bounded[takes_many_values(bounded.T)]
    more = [*curved**2, *curved**3, *(a * b for a, b in combinations(bounded[:8], 2))]
    more += [*curved**4, *curved**5]
    return np.column_stack([z.rows, *more[: max(n_rows // _ROWS_PER_TERM - z.rows.shape[1], 0)]])


def _effects(
    values: Floats, layout: ScreenLayout, z: Covariates, design: Any, regressor: Any
) -> Floats:
    """Return what the covariates do within the groups. The control has no special part in it."""
    sets = Sets(joint(layout.group, layout.stratum))
    within, terms = (filled(x - sets.mean(x)[sets.codes]) for x in (values, layout.covariates))
    if regressor is not None:
        errors = UsersRegression(z, design, fixed_generator(), regressor).errors(filled(values))
        return np.asarray(filled(values) - errors)
    slopes = np.linalg.lstsq(terms, within, rcond=1e-6)[0]
    return np.asarray((layout.covariates - layout.covariates.mean(axis=0)) @ slopes)


def _segments(table: Table, names: tuple[str, ...]) -> list[tuple[dict[str, Any], Any]]:
    found = []
    for name in names:
        codes, levels = factorize(table[name])
        found += [({name: level}, codes == i) for i, level in enumerate(levels)]
    if len(found) > _MOST_LEVELS:
        raise InputError(f"`segments` has {len(found):,} levels; a screen takes {_MOST_LEVELS}.")
    return sorted(found, key=lambda each: str(each[0]))


def _shares(table: Table) -> dict[Indicator, Floats]:
    found: dict[Indicator, Any] = {}
    for name, column in table.columns.items():
        missing = is_missing(column)
        if missing.any() and not missing.all():
            found[Indicator(name, None)] = missing
        if isinstance(column, Labels):
            column, counts = column.compact(), column.compact().counts()
            # Of two levels, the rarer says all.
            for i in np.argsort(counts, kind="stable")[: -1 if len(counts) < 3 else None]:
                found[Indicator(name, column.levels[i])] = np.where(
                    missing, np.nan, column.codes == i
                )
    return found
