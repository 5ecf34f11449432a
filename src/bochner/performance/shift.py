"""How the reference became the new rows: by selection on some columns, and errors in others.

Selection on a column moves every column that is related to it, and leaves their relations alone. An
error of measurement moves only its own column, and so breaks its relations. A stepwise search finds
the fewest such terms under which the reference, reweighted and replayed, matches the new rows.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import bdtr, chdtri, ndtr

from bochner._arrays import Floats
from bochner.data.table import spread_rows
from bochner.performance.discrepancy import Binned, Binning, Discrepancy, normalised
from bochner.performance.measurement import ColumnFit, ErrorModel, LinearError, charge

INDEX = -1  # in place of a column: selection on a linear combination of all
_ALPHA = 0.01  # the chance of any term where nothing has changed
_ROWS = 10_000  # of each table, for the search
_FEW = 3  # terms: a shift with no more, which fits, ends the search
_SWEEPS = 4
_RAKES = 5


class SharedColumn(NamedTuple):
    """A column in both tables, with NaN for a missing cell. A category holds codes of `levels`.

    One that `is_input` to the model may cost it something. The others only help to find out.
    """

    name: str
    reference: Floats
    new: Floats
    levels: tuple[str, ...] | None = None
    is_input: bool = True


@dataclass(frozen=True)
class Shift:
    """The columns that are measured with `errors`, and those by which rows were `selected`."""

    errors: Mapping[int, ErrorModel]
    selected: tuple[int, ...] = ()

    @property
    def terms(self) -> list[int]:
        return [*self.errors, *self.selected]

    def without(self, j: int) -> "Shift":
        errors = {k: each for k, each in self.errors.items() if k != j}
        return Shift(errors, tuple(k for k in self.selected if k != j))


class Fitted(NamedTuple):
    """A shift, the reference's rows under it, and their `misfit` beyond its `sd` of sampling."""

    shift: Shift
    binned: list[Binned]
    scores: Floats
    weights: Floats
    residuals: Floats
    inflation: float
    misfit: float
    sd: float
    penalty: float

    @property
    def bound(self) -> float:
        """An upper bound, so that weights on a few rows cannot hide a misfit in their noise."""
        return max(self.misfit, 0) + 2 * self.sd

    @property
    def cost(self) -> float:
        return self.bound + self.penalty


class Readings(NamedTuple):
    """The `best` shift, and two that fit as well. `most` has its `weight`, and `least` the rest.

    In `least`, every error that can be explained otherwise is. In `most`, every selection that
    could be an error is one.
    """

    best: Shift
    least: Shift
    most: Shift
    weight: float


class ShiftSearch:
    """Fits shifts between the two tables of some `variables`."""

    def __init__(self, variables: Sequence[SharedColumn], rng: np.random.Generator) -> None:
        old, new = (spread_rows(len(each), _ROWS) for each in variables[0][1:3])
        self.old, self.new = [v.reference[old] for v in variables], [v.new[new] for v in variables]
        self.bins = [Binning.of(v.reference, v.new, v.levels is not None) for v in variables]
        self.unchanged, binned = self.binned(self.old), self.binned(self.new)
        self.discrepancy = Discrepancy(self.bins, self.unchanged, binned, rng)
        self.noise = rng.normal(size=(len(variables), 2, len(old)))
        self.size = 1 / (1 / len(old) + 1 / len(new))
        self.penalty = float(chdtri(1, _ALPHA / (3 * len(variables))))
        self.new_scores = self.discrepancy.scores(binned)
        self.replayed = WeakKeyDictionary[ErrorModel, Binned]()

    def binned(self, columns: Sequence[Floats]) -> list[Binned]:
        return [bins(values) for bins, values in zip(self.bins, columns, strict=True)]

    def readings(self) -> Readings:
        """Search from several starts, and then try each term as one of the other kind.

        The population is the default. So an error of measurement is in doubt, too, if it explains
        less than is left unexplained.
        """
        best = self._descended(plain := self.fitted(Shift({})))
        starts = self._starts(plain, best)
        while (
            len(best.shift.terms) > _FEW or best.bound > 5 * plain.sd or _is_contrived(best.shift)
        ):
            if (start := next(starts, None)) is None:
                break
            best = min(best, self._descended(start), key=lambda each: each.cost)
        for j in {*best.shift.selected} - {INDEX}:
            best = self._as_error(best, j, best) if self._off_support(best, j) else best
        unexplained, least, most = max(best.misfit - 2 * best.sd, 0), best, best
        for j in best.shift.errors:
            trial, extra = self._as_selection(bare := self.fitted(least.shift.without(j)), j)
            fits = trial.bound + extra < best.bound + 2 * best.sd + unexplained
            if fits and not self._off_support(trial, j):
                least = trial
            elif others := [k for k in self._suspects(bare) if k not in best.shift.terms]:
                trial = self._measuring(bare, others[0])  # a broken relation has two ends
                least = trial if trial.cost < best.cost + 2 * best.sd else least
        for j in {*best.shift.selected} - {INDEX}:
            most = self._as_error(most, j, best)
        lead = min(least.bound - most.bound, least.cost - most.cost) - unexplained
        return Readings(best.shift, least.shift, most.shift, float(ndtr(lead / best.sd)))

    def _as_selection(self, bare: Fitted, j: int) -> tuple[Fitted, float]:
        """Select on a column, and on those that this unbalances. Also return what the latter cost.

        An effect can change while its causes do not, as delays do under one timetable.
        """
        first = trial = self._selecting(bare, j)
        for k in [k for k in self._suspects(first) if k not in first.shift.terms][:_FEW]:
            trial = min(trial, self._selecting(trial, k), key=lambda each: each.cost)
        return trial, trial.penalty - first.penalty

    def _as_error(self, current: Fitted, j: int, best: Fitted) -> Fitted:
        """Put an error in place of the selection on a column, if that fits as well as the best."""
        trial = self._measuring(bare := self.fitted(current.shift.without(j)), j)
        worse = max(trial.bound - best.bound, trial.cost - best.cost)
        fits = worse < 2 * best.sd and trial.cost < bare.cost
        return trial if fits else current

    def _off_support(self, selection: Fitted, j: int) -> bool:
        """Selection keeps to the values that a column takes, as a rounded one shows.

        Say whether most of those that should recur, by Good and Turing's estimate, do not.
        """
        values, place, counts = np.unique(self.old[j], return_inverse=True, return_counts=True)
        recurring = float(selection.weights @ (counts[place] > 1))
        n_seen = np.count_nonzero(np.isin(self.new[j], values) | np.isnan(self.new[j]))
        return bool(bdtr(n_seen, len(self.new[j]), recurring / 2) < _ALPHA)

    def _starts(self, plain: Fitted, first: Fitted) -> Iterator[Fitted]:
        """Yield what no single step leads to.

        That is both terms in one column, selection on many, and errors in many related ones.
        """
        for j in self._suspects(plain)[:1]:
            if self._column(first, j).is_numeric:
                yield self._with_both(first, j)
        yield self.fitted(Shift({}, (INDEX,)))
        errors = {j: self._column(plain, j, alone=True).best() for j in self._suspects(plain)}
        yield self.fitted(Shift(errors))

    def _with_both(self, current: Fitted, j: int) -> Fitted:
        """Raking matches the histogram whatever the error, so only the other columns show that."""
        errors = current.shift.without(j).errors
        binned, scale = [*current.binned], np.sqrt(self.discrepancy.n_rows / current.inflation)

        def residuals(values: Floats) -> Floats:
            binned[j] = self.bins[j](values)
            weights = normalised(self.factors([j], binned)[0])
            return scale * self.discrepancy.residuals(
                binned, weights, self.discrepancy.scores(binned)
            )

        error = self._column(current, j)._replace(residuals=residuals).linear()
        return self.fitted(Shift({**errors, j: error}, (j,)))

    def _descended(self, current: Fitted) -> Fitted:
        """Give each column in turn its best term, or none, until that gains nothing."""
        for _ in range(_SWEEPS):
            before, seen = current, set[int]()
            while left := [
                j for j in (*self._suspects(current), *current.shift.terms) if j not in seen
            ]:
                seen.add(j := left[0])
                bare = (
                    self.fitted(current.shift.without(j)) if j in current.shift.terms else current
                )
                options = [current, bare, self._selecting(bare, j)]
                options += [self._measuring(bare, j)] if j != INDEX else []
                current = min(options, key=lambda each: each.cost)
            if before.cost - current.cost < self.penalty or len(seen) == 1:
                break
        return current

    def _suspects(self, fitted: Fitted) -> list[int]:
        """The columns with a significant misfit, the worst first."""
        pvalues = self.discrepancy.pvalues(fitted.residuals, fitted.inflation)
        order = np.argsort(-self.discrepancy.by_column(fitted.residuals**2))
        return [j for j in order.tolist() if pvalues[j] < _ALPHA / len(pvalues)]

    def _selecting(self, bare: Fitted, j: int) -> Fitted:
        return self.fitted(Shift(bare.shift.errors, (*bare.shift.selected, j)))

    def _measuring(self, bare: Fitted, j: int) -> Fitted:
        errors = {**bare.shift.errors, j: self._column(bare, j).best()}
        return self.fitted(Shift(errors, bare.shift.selected))

    def _column(self, bare: Fitted, j: int, alone: bool = False) -> ColumnFit:
        """Set up the fit of a column's error to all moments, or to its histogram `alone`."""
        of_values = self.discrepancy.by_values(j, bare.binned, bare.weights, bare.scores)
        used = slice(sum(map(len, self.discrepancy.histograms)) if alone else None)
        scale = np.sqrt(self.discrepancy.n_rows / bare.inflation)

        def residuals(values: Floats) -> Floats:
            return scale * of_values(values)[used]

        return ColumnFit(
            self.old[j],
            bare.weights,
            self.new[j],
            self.bins[j],
            self.noise[j],
            residuals,
            np.any(np.equal(self.discrepancy.owners, j), axis=0)[used],
            self.penalty,
        )

    def fitted(self, shift: Shift) -> Fitted:
        binned = [*self.unchanged]
        for j, error in shift.errors.items():
            if error not in self.replayed:
                self.replayed[error] = self.bins[j](error(self.old[j], self.noise[j]))
            binned[j] = self.replayed[error]
        scores = self.discrepancy.scores(binned)
        weights = normalised(self.factors(shift.selected, binned).prod(axis=0))
        residuals = self.discrepancy.residuals(binned, weights, scores)
        inflation = 1 + self.discrepancy.n_rows * float(weights @ weights)
        null = self.size * inflation * self.discrepancy.null.sum(axis=1)
        misfit, sd = self.size * residuals @ residuals - null.mean(), max(null.std(), 1)
        penalty = sum(charge(each, self.bins[j], self.penalty) for j, each in shift.errors.items())
        for j in shift.selected:
            penalty += self.penalty + (
                len(scores) + self.penalty if j == INDEX else len(self.bins[j].knots)
            )
        return Fitted(shift, binned, scores, weights, residuals, inflation, misfit, sd, penalty)

    def factors(self, selected: Sequence[int], binned: Sequence[Binned]) -> Floats:
        """Rake rows to the new histograms of the `selected` columns. Return each one's factors."""
        n_rows, margins = len(binned[0].bin), []
        for j in selected:
            margins.append(
                self._index(binned) if j == INDEX else (binned[j], self.discrepancy.histograms[j])
            )
        factors, weights = np.ones((len(selected), n_rows)), np.full(n_rows, 1 / n_rows)
        for _ in range(_RAKES):
            for factor, (own, target) in zip(factors, margins, strict=True):
                step = own.interpolate(target / own.histogram(weights).clip(1e-9)) + 1e-9
                factor *= step
                weights = normalised(weights * step)
        return factors

    def discriminant(self, scores: Floats) -> tuple[Floats, Floats]:
        """Return Fisher's direction from these scores to the new, and their mean difference."""
        difference = self.new_scores.mean(axis=1) - scores.mean(axis=1)
        covariance = np.cov(scores) + np.cov(self.new_scores)
        return np.linalg.solve(covariance + 0.1 * np.eye(len(scores)), difference), difference

    def _index(self, binned: Sequence[Binned]) -> tuple[Binned, Floats]:
        direction, _ = self.discriminant(scores := self.discrepancy.scores(binned))
        old, new = direction @ scores, direction @ self.new_scores
        bins = Binning.of(old, new, is_category=False)
        return bins(old), bins(new).histogram(np.full(len(new), 1 / len(new)))


def _is_contrived(shift: Shift) -> bool:
    """A flexible error beside selection may stand in for a plain one in a selected column."""
    return bool(shift.selected) and not all(
        isinstance(e, LinearError) for e in shift.errors.values()
    )
