"""What can change within a segment, and a bounded score of each row for it.

A column's residual on the others is often far more telling than the column. The regression is
fitted to both samples together, so it favours neither, and it is linear, so symmetric noise stays
symmetric.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats, Mask, spans
from bochner.data.columns import Labels, is_missing
from bochner.data.table import Table, slice_pooled, spread_rows, take_pooled
from bochner.design.problem import Problem
from bochner.segments.conditions import Attribute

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
_ROWS_AT_ONCE = 2**13
_RIDGE = 1e-3
_FAR = 6.0  # scales from the median; a value beyond counts as there, in the fit


@dataclass(frozen=True, eq=False)
class OutcomeVariable:
    """An `aspect` of a `column`, or the "count" of a segment's rows, and how to `read` its values.

    They are residuals if it has `predictors`, and indicators for "missing" and for a "level".
    """

    column: str
    aspect: str
    read: Callable[[], Any]
    prior: float
    predictors: tuple[str, ...] = ()
    level: str = ""
    of_category: Labels | None = None

    @property
    def values(self) -> NDArray[Any]:
        return np.asarray(self.read())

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
    names, seen = problem.encoding.numeric, problem
    if problem.covariates is not None:
        some = take_pooled([*problem.tables.values()], spread_rows(n, _ROWS_TO_FIT))
        varied = [name for name in names if len(np.unique(np.asarray(some[name]))) > 2]
        seen = problem.with_columns({name: problem.adjusted.column(name) for name in varied})
        known = {name: each for name, each in known.items() if name not in varied}
    tables = [table.bare(names) for table in seen.tables.values()]
    known |= Attribute.of_numbers([t.bare(n for n in names if n not in known) for t in tables])
    if problem.design.paired:
        residuals = {name: _within_pairs(np.asarray(seen.column(name)), problem) for name in names}
    else:
        reliable = [t.bare(name for name in names if name not in unreliable) for t in tables]
        residuals = _residuals(reliable, [a for a in attributes if not a.is_numeric], problem)
    found: list[Scored] = []
    for name in names:
        found += _of_number(known[name], residuals.get(name), problem.design.paired)
    for name in problem.columns:
        if name in known and not known[name].is_numeric:
            found += _of_category(known[name])
        if any(table.n_missing[name] for table in problem.tables.values()):
            found.append(_of_event(name, "missing", is_missing(seen.column(name))))
    total = sum(each.outcome.prior for each in found) / (1 - _OF_THE_COUNT)
    outcomes = [replace(each.outcome, prior=each.outcome.prior / total) for each in found]
    scores = np.ones((n, 1 + len(found)), np.int8)
    for run, (k, each) in product(spans(n, _ROWS_AT_ONCE), enumerate(found, 1)):
        scores[run, k] = each.scores.take(each.codes[run])
    return [OutcomeVariable("", "count", lambda: scores[:, 0], _OF_THE_COUNT), *outcomes], scores


class Scored(NamedTuple):
    """An outcome, the bin of each row, and the score of each bin."""

    outcome: OutcomeVariable
    codes: NDArray[Any]
    scores: NDArray[np.int8]


Residual = tuple[Floats, tuple[str, ...]]


def _of_number(number: Attribute, residual: Residual | None, paired: bool) -> Iterator[Scored]:
    """Location is looked at in the values and the residuals; the rest in one, as it can be."""

    def scored(own: Attribute, aspects: Mapping[str, float], *more: Any) -> Iterator[Scored]:
        shares = own.counts / max(own.counts.sum(), 1)
        ranks = shares.cumsum() - shares / 2
        # Of two values, only the shares can change.
        for aspect in [*aspects][: min(np.count_nonzero(a.counts) for a in (own, number)) - 1]:
            table = (table := score(aspect, ranks)) - table @ shares
            table = np.append(table * _LARGEST_SCORE / np.abs(table).max(), 0).round()
            outcome = OutcomeVariable(own.name, aspect, own.read, aspects[aspect], *more)
            yield Scored(outcome, own.codes, table.astype(np.int8))

    every = {aspect: _WEIGHTS[aspect] for aspect in _FREQUENCIES}
    if residual is None:
        yield from scored(number, every)
        return
    half = {"location": every["location"] / 2}
    yield from scored(number, every | half if paired else half)
    left, predictors = residual
    yield from scored(Attribute.of(number.name, left), half if paired else every | half, predictors)


def _of_category(category: Attribute) -> Iterator[Scored]:
    column, n_levels = category.read(), len(category.counts)
    n_levels = 1 if n_levels == 2 else min(n_levels, _MOST_LEVELS)
    for event in category.codes == np.arange(n_levels)[:, None]:
        if (level := column[[event.argmax()]].tolist()[0]) is not None:
            yield _of_event(category.name, "level", event, n_levels, (), level, column)


def _of_event(name: str, aspect: str, event: Mask, n_alike: int = 1, *more: Any) -> Scored:
    outcome = OutcomeVariable(name, aspect, lambda: event, _WEIGHTS[aspect] / n_alike, *more)
    return Scored(outcome, event.view(np.uint8), np.array([0, _LARGEST_SCORE], np.int8))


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
    numbers: Sequence[Table], categories: Sequence[Attribute], problem: Problem
) -> dict[str, Residual]:
    """Regress each number on the others and on the common levels, all through one inverse."""
    encoding, n = problem.adjusted.encoding.select(numbers[0].names), len(problem.positions)
    names, d = encoding.numeric, len(encoding.numeric)
    if not 0 < d <= min(_MOST_PREDICTORS, n // 8):
        return {}
    center, scale = np.array(encoding.center)[:, None], np.array(encoding.scale)[:, None]

    def standardised(some: Table) -> Floats:
        x = (np.array([some[name] for name in names], np.float64) - center) / scale
        return np.where(np.isfinite(x), x.clip(-1e15, 1e15), np.nan).T

    rows = spread_rows(n, _ROWS_TO_FIT)
    x = standardised(take_pooled(numbers, rows)).clip(-_FAR, _FAR)
    if len(rows) <= 2 * np.count_nonzero(complete := ~np.isnan(x).any(axis=1)):
        rows, x = rows[complete], x[complete]
    most = min(_MOST_INDICATORS, len(rows) // 16) // max(len(categories), 1)
    widths = [min(most, len(each.counts)) for each in categories]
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
    for run in spans(n if len(own) else 0, _ROWS_AT_ONCE):
        missing = np.isnan(x := standardised(slice_pooled(numbers, run.start, run.stop)))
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
