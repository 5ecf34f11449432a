"""`given`: samples with the covariates' effect taken out twice over: by regression, and by weights.

Numeric columns lose what the covariates predict of them, and rows are weighted to one mix of
covariates. A bias needs both to fail, in the same rows. Any statistic of weighted samples can then
be used, and the regression leaves it less noise to see through.

Samples that have one mix but for chance, as in a randomised trial, keep all their rows and get no
weights. Their residuals are those of an analysis of covariance.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc, logsumexp

from bochner._arrays import Floats, Mask, add_by, narrow
from bochner._errors import InputError
from bochner.adjust.balance import Balance, measure_balance, standardised_difference
from bochner.data.columns import Column, Labels, is_missing
from bochner.data.table import Table, stack
from bochner.design.design import Design, renumber
from bochner.design.problem import Nuisance, Numbers, Problem
from bochner.embeddings.feature_map import FeatureMap
from bochner.embeddings.summary import ratio
from bochner.inference.random_groups import RandomGroups
from bochner.inference.resampling import FeatureSums, Scheme
from bochner.regression.ancova import Ancova
from bochner.regression.covariates import Covariates, leading
from bochner.regression.crossfit import Regression, regress
from bochner.regression.saturated import CellMeans
from bochner.two_sample.statistics import Statistic

# These are conventions, and none is derived. benchmarks/given.py measures the level under them.
# A fit can be wrong by a few percent of the effect. This much of it is left in, as a floor to the
# noise, or the errors in a column that the covariates fix exactly would pass for a difference.
LEFT_IN = 0.05
_ROUNDING = 1e-6  # the same floor where rows are permuted, and so only rounding can mislead
LEADING = 4  # principal components of the outcomes, which choose the terms of the regression
RAREST = 0.05  # of a sample's usual share of the rows; below it, a region counts as empty of it
_SEPARATED = 1e-4  # the p-value of the covariates' difference, below which rows may be set aside
_LEAST_OVERLAP = 0.2  # of the rows, or of the label's variance; with less, chance is no excuse
_IMBALANCED = 0.01  # the p-value of the covariates' means, below which rows are weighted
_FEWEST_ROWS = 20  # that each sample must keep, or half of the smaller one's if that is less
_LEAST_SHARE = 0.1  # of the smaller sample's rows, that each must keep
_OF_RAW_VALUES = {"ranks", "placements", "levels", "missing"}
_UNITS_FOR_A_TERM = 5  # of the propensity model, in the smaller sample
_MOST_TERMS = 150
KNOTS = 0.5, 0.2, 0.8  # quantiles, at which a function gets hinges
_CHANCE_FIT = 10.83  # of n·R²: the 0.999 quantile of χ² with one degree of freedom


def adjust_for_covariates(
    problem: Problem, regressor: Any, n_jobs: int | None, rng: np.random.Generator
) -> Problem:
    """Return the problem on the rows that overlap in its covariates: weighted, with residuals."""
    z, in_b = problem.covariates, problem.design.sample == 1
    assert z is not None
    outside = {name: outside_support(column, problem.design) for name, column in z.columns.items()}
    supported = ~np.any([*outside.values()], axis=0)
    check_overlap(supported, in_b, {name: rows.mean() for name, rows in outside.items()})
    inside, side = problem.take(supported), in_b[supported]

    outcomes = Responses.of(stack([*inside.tables.values()]))
    label, values = (side - side.mean()) / side.std(), outcomes.values
    targets = np.c_[label, leading(values - values.mean(axis=0), LEADING)]
    covariates, design = Covariates.of(z.take(supported)), inside.design
    saturated = CellMeans.if_suited(covariates, design, rng) if regressor is None else None
    regression = saturated or regress(
        covariates, targets, design, rng, regressor=regressor, n_jobs=n_jobs
    )
    values = outcomes.imputed(regression)
    linear_score, fitted = np.hsplit(regression.predict(np.c_[label, values]), [1])
    fitted -= fitted.mean(axis=0)
    sizes = np.abs(values - fitted)[:, : len(outcomes.scales)]
    sizes = leading(sizes - sizes.mean(axis=0), 2 * LEADING)
    controls = _affordable(np.hstack([*_controls(values, sizes, regression)]), design)

    weights, predicted = np.zeros(len(in_b)), outcomes.predicted(fitted, regression)
    pvalue = _imbalance(linear_score, fitted, label, regression) if supported.all() else 0.0
    if pvalue > _IMBALANCED and (ancova := Ancova(regression, label)).unexplained > _LEAST_OVERLAP:
        regression, left_in = ancova, _ROUNDING
        fitted = regression.predict(outcomes.imputed(regression))
        propensity = (side - side.std() * regression.label_errors).clip(0.01, 0.99)
        weights = regression.weight * np.abs(side - propensity)  # those that the lines imply
    else:
        left_in = LEFT_IN
        terms = np.hstack([*_balanced_terms(linear_score, fitted, sizes, regression)])
        weights[supported], propensity = overlap_weights(
            terms,
            side,
            regression.weight * regression.trimming_weight,
            design,
            trim=pvalue < _SEPARATED,
        )
        blame = {name: standardised_difference(column, in_b) for name, column in z.columns.items()}
        check_overlap(weights > 0, in_b, blame)
        inside = replace(inside, design=replace(design, weight=weights[supported]))

    kept, explained = weights[supported] > 0, (1 - left_in) * (fitted - fitted.mean(axis=0))
    balance = measure_balance(problem, weights, outside, (propensity, side), rng)
    levels = outcomes.level_residuals(explained, kept)
    how = balance, design.weight is not None, not isinstance(regression, Ancova)
    effect = CovariateEffect(*how, regression, left_in, kept, levels, predicted, controls[kept])
    residuals = outcomes.residuals(explained, kept)
    adjusted = replace(inside.take(kept), residuals=residuals, nuisances=(effect,))
    return replace(adjusted, random_groups=adjusted.assign(rng))


@dataclass(frozen=True, eq=False)
class CovariateFit(Nuisance):
    """What a result says of `given`: the `balance` that it reached, and which weights it used."""

    balance: Balance
    sampling_weights: bool
    overlap_weights: bool


@dataclass(frozen=True, eq=False)
class CovariateEffect(CovariateFit):
    """The `regression` on the covariates, the share of it that is `left_in`, and the rows `kept`.

    `levels` has, for each category, its common levels' indicators less their predictions.
    `predicted` names the columns that depend on the covariates, and `terms` are the controls.
    """

    regression: Regression
    left_in: float
    kept: Mask
    levels: Mapping[str, Floats]
    predicted: Collection[str]
    terms: Floats

    @property
    def fitted_columns(self) -> Collection[str]:
        return self.predicted

    @property
    def controls(self) -> Floats:
        return self.terms

    def residualise(self, columns: Numbers) -> Numbers:
        padded = np.full((len(columns), len(self.kept)), np.nan)
        padded[:, self.kept] = [*columns.values()]
        outcomes = Responses.of(Table(dict(zip(columns, padded, strict=True)), len(self.kept)))
        fitted = self.regression.predict(outcomes.imputed(self.regression))
        explained = (1 - self.left_in) * (fitted - fitted.mean(axis=0))
        return {**columns, **outcomes.residuals(explained, self.kept)}

    def correct(self, sums: Sequence[FeatureSums], problem: Problem) -> Sequence[FeatureSums]:
        """Without weights, ranks and counts lose their lines too, as in Quade's rank ANCOVA."""
        if not isinstance(self.regression, Ancova):
            return sums
        assert problem.random_groups is not None
        basis = self.regression.basis_in(problem.random_groups)
        return [_projected_off(each, basis) for each in sums]

    def restrict(self, statistics: Sequence[Statistic]) -> Sequence[Statistic]:
        """Test shifts by their partial correlation with each relabelling (Freedman and Lane)."""
        if not isinstance(ancova := self.regression, Ancova):
            return statistics

        def unexplained(scheme: Scheme) -> Floats:
            labels = scheme.coefficients()
            along = labels @ narrow(ancova.basis_in(scheme.random_groups))
            return (1 - np.vecdot(along, along) / np.vecdot(labels, labels)).clip(0.05)[:, None]

        def partial(statistic: Statistic) -> Statistic:
            return replace(
                statistic, compute=lambda s: s.once(statistic.compute) / s.once(unexplained)
            )

        return [
            partial(each) if each.shift_in and not each.counted else each for each in statistics
        ]

    def more_sums(self, problem: Problem, random_groups: RandomGroups) -> list[FeatureSums]:
        """Counts alone gain nothing from a prediction, so the levels' residuals are summed too."""
        encoding = problem.adjusted.encoding
        own = {
            j: self.levels[name] for j, name in enumerate(encoding.levels) if name in self.levels
        }
        if not (width := max((each.shape[1] for each in own.values()), default=0)):
            return []
        values = np.zeros((len(problem.positions), len(encoding.levels), width))
        for j, each in own.items():
            values[:, j, : each.shape[1]] = each
        return [
            problem.summarize_values("level residuals", values, FeatureMap(encoding), random_groups)
        ]


@dataclass(frozen=True, eq=False)
class Responses:
    """The `values` to predict: a table's standardised numbers, then its common indicators."""

    table: Table
    values: Floats
    owners: NDArray[np.str_]
    scales: dict[str, float]

    @classmethod
    def of(cls, table: Table) -> "Responses":
        encoded = Covariates.of(table)
        scales = dict(zip(encoded.owners, encoded.scales, strict=False))
        owners = np.array(encoded.owners)[encoded.common]
        return cls(table, encoded.rows[:, encoded.common], owners, scales)

    def imputed(self, regression: Regression) -> Floats:
        """Put predictions in the missing cells, which would draw the fit to the centre."""
        values, missing = self.values, np.zeros(self.values.shape, bool)
        for j, name in enumerate(self.scales):
            missing[:, j] = is_missing(self.table[name])
        for _ in range(2 * missing.any()):
            values = np.where(missing, values - regression.errors(values), values)
        return values

    def predicted(self, fitted: Floats, regression: Regression) -> set[str]:
        """Name the columns whose cross-fitted R² is more than chance gives."""
        total, left = (
            regression.weight @ regression.centered(each) ** 2
            for each in (self.values, self.values - fitted)
        )
        return set(self.owners[regression.weight.sum() * (total - left) > _CHANCE_FIT * total])

    def residuals(self, explained: Floats, rows: Mask) -> Numbers:
        return {
            name: self.table[name][rows] - scale * explained[rows, j]
            for j, (name, scale) in enumerate(self.scales.items())
        }

    def level_residuals(self, explained: Floats, rows: Mask) -> dict[str, Floats]:
        left = (self.values - explained)[rows]
        names = (name for name, column in self.table.columns.items() if isinstance(column, Labels))
        return {name: left[:, self.owners == name] for name in names}


def _projected_off(source: FeatureSums, basis: Floats) -> FeatureSums:
    """Take from the sums of raw values their projection on orthonormal columns that add up to 0."""
    sums, cuts = {}, np.cumsum([len(part.counts) for part in source.parts])[:-1]
    for name in _OF_RAW_VALUES & source.parts[0].sums.keys():
        own, present = source.read(name, slice(None))
        slopes = np.tensordot(basis.T, own - present * ratio(own.sum(0), present.sum(0)), 1)
        sums[name] = np.split(own - np.tensordot(basis, slopes, 1) * (present > 0), cuts)
    parts = [
        replace(part, sums={**part.sums, **{name: each[j] for name, each in sums.items()}})
        for j, part in enumerate(source.parts)
    ]
    return replace(source, parts=parts)


def _balanced_terms(
    linear_score: Floats, fitted: Floats, sizes: Floats, regression: Regression
) -> Iterator[Floats]:
    """Yield the functions of the covariates that the weights should balance, the vital ones first.

    They are the fitted label, and all that a feature's mean is likely to follow: the columns'
    fitted means and spreads, the covariates themselves, and hinges of those means.
    """
    means = leading(fitted, 10 * LEADING)
    yield from (linear_score, means, hinges(linear_score))
    if sizes.size:
        yield regression.predict(sizes)
    yield regression.z.rows[:, regression.z.common]
    yield hinges(fitted if fitted.shape[1] <= 2 * LEADING else means[:, : 2 * LEADING])


def _controls(values: Floats, sizes: Floats, regression: Regression) -> Iterator[Floats]:
    """Yield the same means and spreads from the fit to all rows, for use within cells of like ones.

    There a held-out prediction varies mainly with the rows that it left out.
    """
    means = leading(values - values.mean(axis=0), 4 * LEADING)
    yield (fitted := regression.fitted(np.c_[means, sizes]))
    yield hinges(fitted[:, : min(means.shape[1], LEADING)])


def _imbalance(
    linear_score: Floats, fitted: Floats, label: Floats, regression: Regression
) -> float:
    """Return the p-value that covariates, fitted label and fitted columns have one mean in both.

    It is of score tests with Bonferroni's correction.
    """
    z, unit = regression.z.rows[:, regression.z.common], regression.design.unit
    terms = regression.centered(np.c_[linear_score, leading(fitted, LEADING), z])
    terms = terms[:, terms.std(axis=0) > 1e-6]
    scores = add_by((regression.weight * regression.centered(label))[:, None] * terms, unit)
    squares = ratio(scores.sum(axis=0) ** 2, np.sum(scores**2, axis=0))
    return float(max(len(squares), 1) * chdtrc(1, squares.max(initial=0)))


def hinges(columns: Floats) -> Floats:
    knots = np.quantile(columns, KNOTS, axis=0)
    return np.hstack([np.abs(columns - each) for each in knots])


def outside_support(column: Column, design: Design) -> Mask:
    """Mark the rows whose level the other sample lacks, or whose value is outside its range.

    Some sample always holds the largest value, and may hold all of a rare level. So none are marked
    unless they are nearly all, or random samples would hardly ever have so many such units.
    """
    missing, in_b = is_missing(column), design.sample == 1
    region = column.codes + 3 if isinstance(column, Labels) else 2 * ~missing + 1
    if not isinstance(column, Labels):
        for other in (column[in_b & ~missing], column[~in_b & ~missing]):
            if len(other):
                region[~missing & (column < other.min())] = 0
                region[~missing & (column > other.max())] = 2
    region = renumber(region)
    first = np.unique(region * np.int64(len(region)) + design.unit, return_index=True)[1]
    units = np.bincount(2 * region[first] + in_b[first], minlength=2 * region.max() + 2).reshape(
        -1, 2
    )
    shares, sizes = np.divide(design.n_units, sum(design.n_units)), units.sum(axis=1, keepdims=True)
    lone, log_chances = units.min(axis=1) == 0, logsumexp(sizes * np.log(shares), axis=1)
    # The chance that k sets are all in one sample each, times the ways to choose k, at its least.
    least = np.sort(log_chances[lone]).cumsum()
    ways = np.log((len(units) - np.arange(len(least))) / np.arange(1, len(least) + 1)).cumsum()
    beyond_chance = np.min(least + ways, initial=0) < np.log(_SEPARATED)
    return lone[region] & (beyond_chance or 1 - lone[region].mean() < _LEAST_OVERLAP)


def overlap_weights(
    terms: Floats, in_b: Mask, weight: Floats, design: Design, *, trim: bool = True
) -> tuple[Floats, Floats]:
    """Return each row's overlap weight, and its propensity score. The first terms matter most.

    A row counts by its chance of being in the *other* sample. If a logistic regression gives those
    chances, its score equations say that every term then has one weighted mean in both samples
    (Li, Morgan and Zaslavsky, 2018). If we `trim`, rows with hardly any counterparts weigh 0.
    """
    terms = _affordable(terms, design)
    share, n_units = np.average(in_b, weights=weight), sum(design.n_units)
    score = first = _propensity(terms, in_b, weight * (n_units / weight.sum()))
    common = (score > RAREST * share) & (1 - score > RAREST * (1 - share))
    common |= not trim
    if not common.all() and np.unique(in_b[common]).size == 2:
        score = _propensity(terms, in_b, common * weight * (n_units / weight.sum()))
    return common * weight * np.abs(in_b - score), first


def _affordable(terms: Floats, design: Design) -> Floats:
    """Return as many of the first terms as the units can fit, standardised."""
    terms = terms[:, terms.std(axis=0) > 1e-6]
    terms = terms[:, : min(_MOST_TERMS, max(2, min(design.n_units) // _UNITS_FOR_A_TERM))]
    return (terms - terms.mean(axis=0)) / terms.std(axis=0)


def _propensity(terms: Floats, in_b: Mask, weight: Floats) -> Floats:
    """The ridge costs each term's balance about one unit, and keeps a few from being separated."""
    from sklearn.linear_model import LogisticRegression

    if not terms.size:
        return np.full(len(in_b), np.average(in_b, weights=weight))
    model = LogisticRegression(solver="newton-cholesky").fit(terms, in_b, weight)
    return model.predict_proba(terms)[:, 1]


def check_overlap(keep: Mask, in_b: Mask, blame: Mapping[str, float]) -> None:
    """Refuse if few rows are left, and name the covariate that is most to `blame`."""
    before, after = np.bincount(in_b, minlength=2), np.bincount(in_b[keep], minlength=2)
    if after.min() < max(min(_FEWEST_ROWS, before.min() / 2), _LEAST_SHARE * before.min()):
        raise InputError(
            f"A and B hardly overlap in the covariates, above all in "
            f"{max(blame, key=blame.__getitem__)!r}: only {after[0]:,} of {before[0]:,} rows of A "
            f"and {after[1]:,} of {before[1]:,} of B have counterparts. So its effect cannot be "
            "told from that of the sample. Leave it out of `given`, or collect rows that overlap."
        )
