"""What can change within a segment, and a bounded score of each row for it.

A column's residual on the others is often far more telling than the column. The regression is
fitted to both samples together, so it favours neither, and it is linear, so symmetric noise stays
symmetric.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats, Mask, spans
from bochner.data.columns import Labels, is_missing
from bochner.data.table import spread_rows
from bochner.design.problem import Problem
from bochner.segments.conditions import MISSING, Attribute, quantile_bins

# Conventions: the prior weights of a column's aspects, and the prior of a segment's own size.
_WEIGHTS = {"location": 0.55, "spread": 0.2, "shape": 0.1, "missing": 0.15, "level": 0.4}
_OF_THE_COUNT = 0.12
_FREQUENCIES = {"location": 1, "spread": 2, "shape": 3}
_LARGEST_SCORE = 100
_EXPLAINED = 0.2  # of a column's variance, from which on its residual is worth the cost
_MOST_PREDICTORS = 64  # numeric ones. These are bounds on time.
_MOST_INDICATORS = 128
_MOST_LEVELS = 8  # of a category, whose shares are outcomes
_ROWS_TO_FIT = 4_000
_RIDGE = 1e-3
_FAR = 6.0  # scales from the median; a value beyond counts as there, in the fit


@dataclass(frozen=True, eq=False)
class OutcomeVariable:
    """An `aspect` of a `column`, or the "count" of a segment's rows, and the `values` it is of.

    They are residuals if it has `predictors`, and indicators for "missing" and for a "level".
    """

    column: str
    aspect: str
    values: NDArray[Any]
    prior: float
    predictors: tuple[str, ...] = ()
    level: str = ""
    of_category: Labels | None = None

    @cached_property
    def present(self) -> Mask:
        return ~is_missing(self.values if self.of_category is None else self.of_category)

    @property
    def is_event(self) -> bool:
        return self.aspect in ("missing", "level")

    @property
    def is_plain(self) -> bool:
        """Whether it is of its own column alone."""
        return not any(self.predictors)


def score(aspect: str, ranks: Floats) -> Floats:
    """Return a component of the Cramér–von Mises statistic, for ranks between 0 and 1."""
    return -np.cos(np.pi * _FREQUENCIES[aspect] * ranks)


def outcomes_of(
    problem: Problem, attributes: Sequence[Attribute], unreliable: Collection[str]
) -> tuple[list[OutcomeVariable], NDArray[np.int8]]:
    """Return the outcomes, the count first, and their scores as (rows, outcomes).

    The `unreliable` columns predict no others.
    """
    n, known = len(problem.positions), {each.name: each for each in attributes}
    numbers = {
        name: np.asarray(known[name].column if name in known else problem.column(name))
        for name in problem.encoding.numeric
    }
    for name in numbers if problem.covariates is not None else ():
        if len(np.unique(numbers[name][spread_rows(n, _ROWS_TO_FIT)])) > 2:
            numbers[name] = np.asarray(problem.adjusted.column(name))
    if problem.design.paired:
        residuals = {name: _within_pairs(values, problem) for name, values in numbers.items()}
    else:
        reliable = {name: values for name, values in numbers.items() if name not in unreliable}
        residuals = _residuals(reliable, [a for a in attributes if not a.is_numeric], problem)
    found: list[Scored] = []
    for name, values in numbers.items():
        raw = name in known and problem.covariates is None
        codes = known[name].codes if raw else quantile_bins(values)
        found += _of_number(name, values, codes, residuals.get(name), problem.design.paired)
    for name in problem.columns:
        column = numbers[name] if name in numbers else problem.column(name)
        if isinstance(column, Labels) and name in known:
            found += _of_category(known[name])
        if any(table.n_missing[name] for table in problem.tables.values()):
            found.append(
                _of_event(OutcomeVariable(name, "missing", is_missing(column), _WEIGHTS["missing"]))
            )
    total = sum(each.prior for each, _ in found) / (1 - _OF_THE_COUNT)
    outcomes = [replace(each, prior=each.prior / total) for each, _ in found]
    scores = np.array([np.ones(n, np.int8), *(scores for _, scores in found)])
    return [OutcomeVariable("", "count", scores[0], _OF_THE_COUNT), *outcomes], scores.T.copy()


Scored = tuple[OutcomeVariable, NDArray[np.int8]]
Residual = tuple[Floats, tuple[str, ...]]


def _of_number(
    name: str, values: Floats, codes: NDArray[np.uint16], residual: Residual | None, paired: bool
) -> Iterator[Scored]:
    """Location is looked at in the values and the residuals; the rest in one, as it can be."""

    def scored(values: Floats, codes: Any, aspects: Mapping[str, float], *more: Any) -> Any:
        counts = np.bincount(places := codes.astype(np.intp), minlength=MISSING)[:MISSING]
        ranks = (counts.cumsum() - counts / 2) / max(counts.sum(), 1)
        for aspect in [*aspects][: min(np.count_nonzero(counts), n_values) - 1]:
            table = score(aspect, ranks) - np.average(score(aspect, ranks), weights=counts)
            table = np.append(table * _LARGEST_SCORE / np.abs(table).max(), 0).round()
            outcome = OutcomeVariable(name, aspect, values, aspects[aspect], *more)
            yield outcome, table.astype(np.int8).take(places)

    n_values = np.count_nonzero(np.bincount(codes)[:MISSING])  # of two, only the shares can change
    every = {aspect: _WEIGHTS[aspect] for aspect in _FREQUENCIES}
    if residual is None:
        yield from scored(values, codes, every)
        return
    half = {"location": every["location"] / 2}
    yield from scored(values, codes, every | half if paired else half)
    left, predictors = residual
    yield from scored(left, quantile_bins(left), half if paired else every | half, predictors)


def _of_category(category: Attribute) -> Iterator[Scored]:
    column, n_levels = category.column, len(category.ranges)
    assert isinstance(column, Labels)
    n_levels = 1 if n_levels == 2 else min(n_levels, _MOST_LEVELS)
    for event in category.codes == np.arange(n_levels)[:, None]:
        if (level := column[[event.argmax()]].tolist()[0]) is not None:
            prior = _WEIGHTS["level"] / n_levels
            yield _of_event(
                OutcomeVariable(category.name, "level", event, prior, (), level, column)
            )


def _of_event(outcome: OutcomeVariable) -> Scored:
    return outcome, outcome.values * np.int8(_LARGEST_SCORE)


def _within_pairs(values: Floats, problem: Problem) -> Residual:
    """What a pair shares is its predictor. It has no name."""
    design, present = problem.design, ~is_missing(values)
    pair = design.stratum if design.partner is None else design.partner
    assert pair is not None
    values = np.where(present, values, 0).astype(np.float64).clip(-1e100, 1e100)
    left = values - (np.bincount(pair, values) / np.bincount(pair, present).clip(1))[pair]
    left[np.abs(left) <= 2.0**-23 * np.abs(values)] = 0  # as between two precisions
    return np.where(present, left, np.nan), ("",)


def _residuals(
    numbers: Mapping[str, Floats], categories: Sequence[Attribute], problem: Problem
) -> dict[str, Residual]:
    """Regress each number on the others and on the common levels, all through one inverse."""
    encoding, n = problem.adjusted.encoding.select(numbers), len(problem.positions)
    names, d = encoding.numeric, len(encoding.numeric)
    if not 0 < d <= min(_MOST_PREDICTORS, n // 8):
        return {}
    center, scale = np.array(encoding.center)[:, None], np.array(encoding.scale)[:, None]

    def standardised(rows: Any) -> Floats:
        x = (np.array([numbers[name][rows] for name in names], np.float64) - center) / scale
        return np.where(np.isfinite(x), x.clip(-1e15, 1e15), np.nan).T

    rows = spread_rows(n, _ROWS_TO_FIT)
    x = standardised(rows).clip(-_FAR, _FAR)
    if len(rows) <= 2 * np.count_nonzero(complete := ~np.isnan(x).any(axis=1)):
        rows, x = rows[complete], x[complete]
    most = min(_MOST_INDICATORS, len(rows) // 16) // max(len(categories), 1)
    widths = [min(most, len(each.ranges)) for each in categories]
    indicators = (
        c.codes[rows, None] == np.arange(w) for c, w in zip(categories, widths, strict=True)
    )
    x = np.hstack([np.nan_to_num(x), *indicators])
    covariance = np.cov(x, rowvar=False).reshape(x.shape[1], -1)
    precision = np.linalg.inv(covariance + _RIDGE * np.eye(len(covariance)))
    left = 1 / precision.diagonal()[:d] * len(x) / (len(x) - len(covariance))
    own = np.flatnonzero(left < (1 - _EXPLAINED) * covariance.diagonal()[:d])
    slopes = precision[:, own] / precision.diagonal()[own]
    of_levels = [
        np.vstack([each, 0 * slopes[:1]]) for each in np.split(slopes[d:], np.cumsum(widths))
    ]
    # A residual is missing if the predictors that are would at least double its variance.
    needed, found = slopes[:d] ** 2 / left[own], np.empty((len(own), n), np.float32)
    needed[own, range(len(own))] = 1
    for run in spans(n if len(own) else 0, 2**13):
        missing = np.isnan(x := standardised(run))
        part = np.where(missing, 0, x) @ slopes[:d]
        for category, table in zip(categories, of_levels, strict=False):
            part += table.take(category.codes[run], axis=0, mode="clip")
        # Rounding keeps the ties of discrete columns, whichever precision they were stored in.
        found[:, run] = np.where(missing @ needed >= 1, np.nan, part.round(4)).T

    owners = np.repeat([*names, *(each.name for each in categories)], [1] * d + widths)
    residuals = {}
    for j, values, own_slopes in zip(own, found, slopes.T, strict=True):
        terms = {
            name: own_slopes * (owners == name) for name in owners.tolist() if name != names[j]
        }
        sizes = {name: each @ covariance @ each / left[j] for name, each in terms.items()}
        ranked = sorted(sizes, key=sizes.__getitem__, reverse=True)
        predictors = [name for name in ranked if sizes[name] > _EXPLAINED] or ranked[:1]
        residuals[names[j]] = values * scale[j], tuple(predictors)
    return residuals
