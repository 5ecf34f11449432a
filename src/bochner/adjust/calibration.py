"""`given` in passes: a sample chooses the regression, and all rows calibrate the weights.

Weights that were fitted to n rows err by about 1/√n, which N ≫ n rows would take for a difference.
So they are only a start. One step of Newton's method over all rows, in its linear form (Deville
and Särndal, 1992), then gives both samples the same mean of every feature of the regression, and
the same weight in each of many small cells of the covariates. The errors of the sample's fits are
sums of those features, and so cancel in a difference of means.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag
from scipy.sparse import csr_array
from scipy.special import expit, logit

from bochner._arrays import Codes, Floats, Mask, narrow, spans
from bochner._random import fixed_generator
from bochner.adjust import covariates as given
from bochner.adjust.balance import measure_balance
from bochner.data.columns import Column, Labels, is_missing
from bochner.data.table import Table, stack
from bochner.design.partitions import Partition
from bochner.design.passes import Batch, Passes
from bochner.design.problem import Problem
from bochner.regression.covariates import Covariates, leading
from bochner.regression.crossfit import RidgeRegression

FEWEST_UNITS = 5_000  # of each sample: several for each feature that is balanced
_UNITS_IN_A_CELL = 50  # of the smaller sample, so that the cells add 1 or 2% to a variance
_MOST_CELLS = 2_048  # a bound on memory
_AT_ONCE = 2_048  # rows, whose features stay in the cache


def calibrate(passes: Passes) -> Passes:
    """Return passes over the rows that overlap in their covariates: weighted, with residuals."""
    problem, design, rng = passes.problem, passes.problem.design, fixed_generator()
    table, z, in_b = stack([*problem.tables.values()]), problem.covariates, design.sample == 1
    assert z is not None
    outside = {name: given.outside_support(column, design) for name, column in z.columns.items()}
    supported = ~np.any([*outside.values()], axis=0)
    given.check_overlap(supported, in_b, {name: rows.mean() for name, rows in outside.items()})
    n_cells = min(min(passes.design.n_units) // _UNITS_IN_A_CELL, _MOST_CELLS)
    cells = _Cells.of(z, outside, in_b, n_cells)
    counted = passes.add_up(cells.count, "Counting")
    counts, n_outside, sums = map(np.array, zip(*counted, strict=True))
    shares = counts / counts.sum(axis=1, keepdims=True)
    common = shares.min(axis=0) > given.RAREST * shares.mean(axis=0)
    odds = passes.n_rows[1] / passes.n_rows[0]
    model = _Model.of(problem.take(supported), replace(cells, common=common), odds, rng)
    model = model.calibrated(*map(np.add, *passes.add_up(model.moments, "Balancing")))

    scored = model.scored(z, in_b)
    weights: Any = scored.weight * (1.0 if design.weight is None else design.weight)
    blame = {name: given.standardised_difference(c, in_b) for name, c in z.columns.items()}
    given.check_overlap(weights > 0, in_b, blame)
    drawn, means = passes.is_drawn, sums[:, 0] / sums[:, 1].clip(1e-300)
    overlap = scored.propensity[drawn], in_b[drawn]
    lone = {name: rows[drawn] for name, rows in outside.items()}
    balance = measure_balance(problem.take(drawn), weights[drawn], lone, overlap, rng)
    of_all = dict(zip(z.names, n_outside.sum(axis=0).tolist(), strict=True))
    balance = replace(
        balance,
        covariates=tuple(replace(c, n_outside=of_all[c.column]) for c in balance.covariates),
        plain_gaps=dict(zip(_numeric(table), (means[1] - means[0]).tolist(), strict=True)),
    )
    residuals = model.residuals(table, scored)
    weighted = replace(problem, design=replace(design, weight=weights), residuals=residuals)
    effect = given.CovariateFit(balance, design.weight is not None, overlap_weights=True)
    return passes.then(model, replace(weighted.take(weights > 0), nuisances=(effect,)))


def _numeric(table: Table) -> list[str]:
    return [name for name, column in table.columns.items() if not isinstance(column, Labels)]


def _shared(name: str, column: Column, outside: Mask, in_b: Mask) -> Partition:
    """Return the levels or the range that both samples have. The census has seen all levels."""
    missing, held = is_missing(column), list[Any]()
    if isinstance(column, Labels):
        held += compress(column.levels, column[in_b].counts() * column[~in_b].counts())
    elif len(inside := column[~outside & ~missing].astype(np.float64)):
        low, high = (
            (inside.min(), inside.max()) if (outside & ~missing).any() else (-np.inf, np.inf)
        )
        held.append((float(np.nextafter(low, -np.inf)), float(high)))
    held += [None] * int((missing[in_b].any() and missing[~in_b].any()) or not held)
    return Partition([{name: each} for each in held])


@dataclass(frozen=True, eq=False)
class _Cells:
    """A fine `partition` of the covariates, and which of its cells are `common` to both samples.

    One more cell has all other combinations, and the last the rows with a value not `shared`.
    """

    partition: Partition
    shared: Mapping[str, Partition]
    common: Mask

    @classmethod
    def of(cls, z: Table, outside: Mapping[str, Mask], in_b: Mask, most: int) -> Self:
        numeric = _numeric(z)
        n_levels = len(Partition.by(z.select(n for n in z.names if n not in numeric), 1)[0].cells)
        n_bins = int((most / n_levels) ** (1 / max(len(numeric), 1)))
        partition, cell = Partition.by(z, max(n_bins, 1))
        fullest = np.argsort(-np.bincount(cell), kind="stable")[:most]
        shared = {n: _shared(n, column, outside[n], in_b) for n, column in z.columns.items()}
        return cls(Partition([partition.cells[i] for i in fullest]), shared, np.empty(0, bool))

    def place(self, z: Table) -> tuple[Codes, Mask]:
        """Return each row's cell, and for each covariate whether it is outside what is shared."""
        outside = np.array([each.cell_of(z) < 0 for each in self.shared.values()])
        n = len(self.partition.cells)
        return np.where(outside.any(axis=0), n + 1, self.partition.cell_of(z) % (n + 1)), outside

    def count(self, batch: Batch) -> list[Any]:
        """Add up the weight in each cell, the rows outside each support, and the plain values."""
        cell, outside = self.place(batch.covariates)
        counts = np.bincount(cell, batch.weight, len(self.partition.cells) + 2)
        counts[-1] = 0
        columns = [np.asarray(batch.table[name]) for name in _numeric(batch.table)]
        sums = [batch.weight @ np.where(np.isfinite(each), each, 0) for each in columns]
        filled = [batch.weight @ np.isfinite(each) for each in columns]
        return [counts, outside.sum(axis=1), np.array([sums, filled])]


def _in_runs(features: Callable[[Table], Floats], loadings: Floats, z: Table) -> Floats:
    return np.vstack([features(z.take(run)) @ loadings for run in spans(len(z), _AT_ONCE)])


def _link(score: Floats, regression: RidgeRegression, odds: float) -> tuple[Floats, Floats]:
    """Return the sample's scores in order, and their logits of being in B at the whole's `odds`."""
    design, terms = regression.design, np.c_[score, given.hinges(score)]
    in_b, order = design.sample == 1, score[:, 0].argsort()
    chances = given.overlap_weights(terms, in_b, regression.weight, design, trim=False)[1]
    logits = logit(chances.clip(1e-9, 1 - 1e-9)) + np.log(odds) - logit(in_b.mean())
    return score[order, 0], logits[order]


class _Scored(NamedTuple):
    """Some rows' cells, `terms` to balance and `fitted` columns, and chances of being in B.

    `slope` is how such a chance answers its logit, and is 0 for a row that is set aside.
    """

    cell: Codes
    terms: Floats
    fitted: Floats
    propensity: Floats
    slope: Floats
    weight: Floats


@dataclass(frozen=True, eq=False)
class _Model:
    """The fits as functions of any rows' covariates.

    Attributes
    ----------
    loadings
        These take the `features` to the fitted label, the fitted columns, and terms to balance.
    directions, knots
        The further terms are hinges of the first two of those.
    link
        Fitted labels, and the logits of the propensity scores that go with them.
    intercepts, slopes
        Of the cells and the terms, in the step that calibrates those logits.
    """

    cells: _Cells
    features: Callable[[Table], Floats]
    loadings: Floats
    scales: Mapping[str, float]
    directions: Floats
    knots: Floats
    link: tuple[Floats, Floats]
    share: float
    intercepts: Floats
    slopes: Floats

    @classmethod
    def of(cls, problem: Problem, cells: _Cells, odds: float, rng: np.random.Generator) -> Self:
        assert problem.covariates is not None
        outcomes = given.Responses.of(stack([*problem.tables.values()]))
        side = problem.design.sample
        label, values = (side - side.mean()) / side.std(), outcomes.values
        targets = np.c_[label, leading(values - values.mean(axis=0), given.LEADING)]
        z = Covariates.of(problem.covariates)
        regression = RidgeRegression(z, problem.design, rng, targets, False, 1, keep=False)
        numbers = outcomes.imputed(regression)[:, : len(outcomes.scales)]
        features, basis, slopes = regression.extended(np.c_[label, numbers])
        fitted = _in_runs(features, slopes, problem.covariates)
        axes = np.linalg.eigh(fitted[:, 1:].T @ fitted[:, 1:])[1][:, ::-1]
        directions = block_diag([[1]], axes[:, : 2 * given.LEADING])
        directions /= (fitted @ directions).std(axis=0).clip(1e-6)
        knots = np.quantile(fitted @ directions, given.KNOTS, axis=0)
        fit = features, narrow(np.c_[slopes, basis]), outcomes.scales, directions, knots
        link = _link(fitted[:, :1], regression, odds)
        zeros = np.zeros(len(cells.common)), np.zeros(len(basis.T) + knots.size)
        return cls(cells, *fit, link, odds / (1 + odds), *zeros)

    def scored(self, z: Table, in_b: Any) -> _Scored:
        cell = self.cells.place(z)[0]
        fitted, terms = np.hsplit(_in_runs(self.features, self.loadings, z), [len(self.directions)])
        bends = np.abs((fitted @ self.directions)[:, None] - self.knots).reshape(len(z), -1)
        terms, start = np.hstack([terms, narrow(bends)]), expit(np.interp(fitted[:, 0], *self.link))
        common = np.minimum(start / self.share, (1 - start) / (1 - self.share)) > given.RAREST
        slope = start * (1 - start) * (common := common & self.cells.common[cell])
        chance = (start + slope * (self.intercepts[cell] + terms @ narrow(self.slopes))).clip(0, 1)
        return _Scored(cell, terms, fitted[:, 1:], chance, slope, common * np.abs(in_b - chance))

    def moments(self, batch: Batch) -> list[Floats]:
        """Return the logistic likelihood's gradient and curvature: in the terms, and by cell."""
        n_cells, n_terms = len(self.intercepts), len(self.slopes)
        gradient, curvature = np.zeros(n_terms), np.zeros((n_terms, n_terms))
        by_cell = np.zeros((n_cells, 2 + n_terms))
        for run in spans(len(batch.table), 2 * _AT_ONCE):
            own = self.scored(batch.covariates.take(run), batch.side)
            error, slope = narrow(
                batch.weight[run] * [own.weight * (2 * batch.side - 1), own.slope]
            )
            gradient += error @ own.terms
            curvature += (scaled := own.terms * slope[:, None] ** 0.5).T @ scaled
            adder = csr_array((slope, (own.cell, np.arange(len(slope)))), (n_cells, len(slope)))
            by_cell[:, 2:] += adder @ own.terms
            by_cell[:, :2] += np.c_[*(np.bincount(own.cell, v, n_cells) for v in (error, slope))]
        return [gradient, curvature, by_cell]

    def calibrated(self, gradient: Floats, curvature: Floats, by_cell: Floats) -> Self:
        """Take the step, with the cells absorbed. The ridge costs a term's balance one row."""
        errors, totals, sums = by_cell[:, 0], by_cell[:, 1].clip(1e-300), by_cell[:, 2:]
        means = sums / totals[:, None]
        within = curvature - sums.T @ means + np.eye(len(gradient))
        slopes = np.linalg.solve(within, gradient - errors @ means)
        k, n = len(self.directions), len(slopes) - self.knots.size
        return replace(
            self,
            loadings=narrow(np.c_[self.loadings[:, :k], self.loadings[:, k:] @ slopes[:n]]),
            intercepts=errors / totals - means @ slopes,
            slopes=np.append(1, slopes[n:]),
        )

    def residuals(self, table: Table, scored: _Scored) -> dict[str, Floats]:
        explained = (1 - given.LEFT_IN) * scored.fitted.T.astype(np.float64)
        parts = zip(self.scales.items(), explained, strict=True)
        return {name: table[name] - scale * each for (name, scale), each in parts}

    def __call__(self, batch: Batch) -> Batch:
        scored = self.scored(batch.covariates, batch.side)
        weight, residuals = batch.weight * scored.weight, self.residuals(batch.table, scored)
        return batch._replace(weight=weight, residuals=residuals).take(weight > 0)
