"""The metric on some new rows: fit the shift, replay it on the reference, and impute the labels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from bochner._arrays import Floats, Indices
from bochner.performance.discrepancy import normalised
from bochner.performance.imputation import Donors, imputed_metrics, score_distance
from bochner.performance.metrics import Metric, Predictions
from bochner.performance.shift import INDEX, Readings, SharedColumn, Shift, ShiftSearch
from bochner.results.impact import ColumnImpact

Rescore = Callable[[Mapping[int, Floats], Indices], Predictions]
"""Scores some rows of the reference again, with other values in some of their columns."""

_DRAWS = 120
_REPLAYS = 2, 8  # of an error of measurement, each with other noise and other parameters
_REPLAYED_ROWS = 40_000  # in all, which sets the number of replays within those limits
_PRICINGS = 3  # of the replays, for each column's price
_ALPHA = 0.001
_SELECTED = "another mix of rows"
_FEW_VALUES = 64  # may be codes, which a model looks up


class Expected(NamedTuple):
    """An estimate, and a row of draws of the metric for the lowest and the highest reading."""

    value: float
    draws: Floats

    @classmethod
    def mixed(cls, parts: Sequence["Expected"], weights: Sequence[float]) -> "Expected":
        ordered = sorted(parts, key=lambda each: each.value)
        value = np.average([each.value for each in parts], weights=weights)
        return cls(float(value), np.array([ordered[0].draws[0], ordered[-1].draws[1]]))

    @classmethod
    def pooled(cls, parts: Sequence[tuple["Expected", int]]) -> "Expected":
        """Average parts by their sizes, but for those where the metric is undefined."""
        known, sizes = zip(*([p for p in parts if not np.isnan(p[0].value)] or parts), strict=True)
        value, draws = (np.average(np.array(each), 0, sizes) for each in zip(*known, strict=True))
        return cls(float(value), draws)

    def interval(self, quantile: float) -> tuple[float, float]:
        low, high = self.draws.mean(axis=1) + quantile * self.draws.std(axis=1) * [-1, 1]
        return min(float(low), self.value), max(float(high), self.value)

    @property
    def readings_differ(self) -> bool:
        return bool(np.ptp(self.draws.mean(axis=1)) > self.draws.std(axis=1).mean())


@dataclass(frozen=True, eq=False)
class Reference:
    """The labelled rows. Their `multipliers` are shared by all periods, as their errors are."""

    truth: Floats
    predictions: Predictions
    rescore: Rescore
    metric: Metric
    seed: int

    @cached_property
    def multipliers(self) -> Floats:
        shape = _DRAWS, len(self.truth)
        return np.random.default_rng([self.seed, 0]).standard_exponential(shape, np.float32)

    @cached_property
    def as_they_are(self) -> Donors:
        return Donors(self.truth, self.predictions, normalised(np.ones(len(self.truth))))


class Replay:
    """The reference under one shift: scored with its errors, and weighted by its selection."""

    def __init__(
        self,
        reference: Reference,
        variables: Sequence[SharedColumn],
        search: ShiftSearch,
        shift: Shift,
    ) -> None:
        self.reference, self.variables = reference, variables
        self.search, self.shift = search, shift
        self.rng = np.random.default_rng([reference.seed, 1])
        n_replays = np.clip(_REPLAYED_ROWS // len(reference.truth), *_REPLAYS)
        self.columns = [self._drawn() for _ in range(n_replays if shift.errors else 1)]
        self.predictions = [*map(self._scored, self.columns)]
        first = [self.columns[0].get(j, each.reference) for j, each in enumerate(variables)]
        self.binned = search.binned(first)
        self.factors = search.factors(shift.selected, self.binned)
        self.weights = normalised(self.factors.prod(axis=0))

    def _drawn(self) -> dict[int, Floats]:
        columns = {}
        for j, error in self.shift.errors.items():
            old, values = self.variables[j].reference, np.unique(self.variables[j].new)
            columns[j] = error.drawn(self.rng)(old, self.rng.normal(size=(2, len(old))))
            if 1 < len(values := values[~np.isnan(values)]) <= min(_FEW_VALUES, len(old) ** 0.5):
                nearest = values[np.searchsorted((values[1:] + values[:-1]) / 2, columns[j])]
                columns[j] = np.where(np.isnan(columns[j]), np.nan, nearest)
        return columns

    def _scored(self, columns: Mapping[int, Floats]) -> Predictions:
        """Only the rows that have changed need the model."""
        changed = [values != self.variables[j].reference for j, values in columns.items()]
        predictions = Predictions(*map(np.copy, self.reference.predictions))
        if len(rows := np.flatnonzero(np.any(changed, axis=0))):
            scored = self.reference.rescore({j: own[rows] for j, own in columns.items()}, rows)
            predictions.predicted[rows], predictions.scores[rows] = scored
        return predictions

    @property
    def donors(self) -> Donors:
        return Donors(self.reference.truth, self.predictions[0], self.weights)

    def expected(self, new: Predictions) -> Expected:
        """Weights remove a bias and add variance, so their effect is shrunk by its own variance."""
        weighted = expected(self.reference, self.predictions, self.weights, new)
        if not self.shift.selected:
            return weighted
        plain = expected(self.reference, self.predictions, self.reference.as_they_are.weights, new)
        effect = weighted.value - plain.value
        variance = max(weighted.draws[0].var() - plain.draws[0].var(), 0)
        return weighted._replace(value=plain.value + effect**3 / (effect**2 + variance + 1e-300))

    def prices(self) -> Floats:
        """Each column's effect on the metric: the mean of adding its term first, and last."""
        shift, prices = self.shift, np.zeros(len(self.variables))
        terms = frozenset(shift.terms)

        @cache  # with two terms, adding one first is leaving the other out
        def metric(present: frozenset[int]) -> float:
            weights = self.factors[[j in present for j in shift.selected]].prod(axis=0)
            errors = present.intersection(shift.errors)
            if len(errors) == len(shift.errors):
                scored = self.predictions
            else:
                some = self.columns[: _PRICINGS if errors else 1]
                scored = [self._scored({j: each[j] for j in errors}) for each in some]
            truth = self.reference.truth
            return float(
                np.mean([self.reference.metric(truth, p, weights) for p in scored[:_PRICINGS]])
            )

        none, whole = metric(frozenset()), metric(terms)
        for j in terms:
            price = (metric(frozenset([j])) - none + whole - metric(terms - {j})) / 2
            prices += price * (self._shares_of_index() if j == INDEX else np.eye(len(prices))[j])
        return np.nan_to_num(prices)

    def _shares_of_index(self) -> Floats:
        """Divide the Mahalanobis distance among the columns that add more to it than the mean."""
        direction, difference = self.search.discriminant(
            self.search.discrepancy.scores(self.binned)
        )
        parts = np.array([direction[b] @ difference[b] for b in self.search.discrepancy.blocks])
        return normalised(parts * (parts >= parts.mean()))


def expected(
    reference: Reference, replays: Sequence[Predictions], weights: Floats, new: Predictions
) -> Expected:
    rng, metric = np.random.default_rng([reference.seed, 2, len(new.predicted)]), reference.metric
    parts = zip(replays, np.array_split(reference.multipliers, len(replays)), strict=True)
    draws = np.concatenate(
        [
            imputed_metrics(metric, Donors(reference.truth, p, weights), new, m, rng)
            for p, m in parts
        ]
    )
    value = float(np.mean(draws[known]) if (known := ~np.isnan(draws)).any() else np.nan)
    return Expected(value, np.tile(np.where(known, draws, value), (2, 1)))


class Estimation:
    """What some `new` predictions are worth, given the `variables` of their rows."""

    def __init__(
        self, reference: Reference, variables: Sequence[SharedColumn], new: Predictions
    ) -> None:
        self.reference, self.variables, self.new = reference, variables, new
        self.readings, self.replays = Readings(none := Shift({}), none, none, 0.5), []
        if variables:
            search = ShiftSearch(variables, np.random.default_rng([reference.seed, 3]))
            _, least, most, _ = self.readings = search.readings()
            shifts = [least] if least is most else [least, most]
            self.replays = [Replay(reference, variables, search, each) for each in shifts]
        self.weights = [1 - self.readings.weight, self.readings.weight][: len(self.replays)]
        self.whole = self.expected(new)

    def expected(self, new: Predictions) -> Expected:
        reference = self.reference
        if not self.replays:
            return expected(reference, [reference.predictions], reference.as_they_are.weights, new)
        return Expected.mixed([each.expected(new) for each in self.replays], self.weights)

    @cached_property
    def unexplained(self) -> float:
        """How far the new scores are from those of the replayed reference, if beyond chance."""
        donors = [each.donors for each in self.replays] or [self.reference.as_they_are]
        distance, pvalue = min(score_distance(self.reference.metric, d, self.new) for d in donors)
        return distance * (pvalue < _ALPHA)

    @property
    def _suspected(self) -> Shift:
        """The reading to tell of. A doubt is left out if it moves nothing and other terms stand."""
        best, least, most, _ = self.readings
        if self.whole.readings_differ:
            return most
        doubted = {j for j in best.errors if self.variables[j].is_input} - {*least.errors}
        return best if doubted and doubted == {*best.terms} else least

    @property
    def cause(self) -> str:
        if self._suspected is not (least := self.readings.least):
            return "unclear"
        if any(self.variables[j].is_input for j in least.errors):
            return "measurement"
        if least.selected:
            return "population"
        return "unclear" if self.unexplained else "none"

    def changes(self) -> list[ColumnImpact]:
        least, told, found = self.readings.least, self._suspected, []
        if not told.terms:
            return []
        if told is least:
            prices = self.replays[0].prices()
        else:
            prices = np.average([each.prices() for each in self.replays], 0, self.weights)
        errors = {
            j: e for j, e in {**least.errors, **told.errors}.items() if self.variables[j].is_input
        }
        for j, (name, *_) in enumerate(self.variables):
            if j in errors:
                cause = "measurement" if j in least.errors and j in told.errors else "unclear"
                found.append(ColumnImpact(name, cause, float(prices[j]), str(errors[j])))
            elif j in told.selected or (INDEX in told.selected and prices[j]):
                found.append(ColumnImpact(name, "population", float(prices[j]), _SELECTED))
        return found
