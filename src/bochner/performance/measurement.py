"""Models of a changed measurement. Each turns a column's old values into ones like the new.

They are fitted by the simulated method of moments: the same `noise`, two standard normal draws for
each row, serves for every value of the parameters.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import ndtr, ndtri

from bochner._arrays import Floats, Mask
from bochner.performance.discrepancy import Binning
from bochner.results.units import number, percent

_SHARES = np.linspace(0.04, 0.96, 24)  # at which quantiles are matched, to start a fit
_STEP = 0.04  # of a column's sd, for derivatives
_ITERATIONS = 4
_FLEXIBLE = 5  # parameters, as a prior: more than a linear error and a selection have together


@dataclass(frozen=True, eq=False)
class LinearError:
    """offset + gain × value + Gaussian noise of some variance, which are the `parameters`.

    `errors` has a column for each one that was fitted: its product with its transpose is their
    covariance.
    """

    parameters: Floats
    errors: Floats

    def __call__(self, values: Floats, noise: Floats) -> Floats:
        offset, gain, variance = self.parameters
        return offset + gain * values + np.sqrt(max(variance, 0)) * noise[0]

    @property
    def n_parameters(self) -> int:
        return self.errors.shape[1]

    def drawn(self, rng: np.random.Generator) -> Self:
        error = self.errors @ rng.normal(size=self.n_parameters)
        return replace(self, parameters=self.parameters + error)

    def __str__(self) -> str:
        offset, gain, variance = self.parameters.tolist()
        parts = [f"a factor of {number(gain)}"] * (gain != 1)
        parts += [f"an offset of {number(offset)}"] * (offset != 0)
        parts += [f"noise of sd {number(variance**0.5)}"] * (variance > 0)
        return " and ".join(parts)


@dataclass(frozen=True, eq=False)
class MonotoneError:
    """Any new scale: the new value of the same rank, under a Gaussian copula of this `correlation`.

    It covers logarithms, rounding, clipping, and noise that is far from Gaussian. The `old` values
    are sorted, and `cumulative` holds the weight below each.
    """

    old: Floats
    cumulative: Floats
    new: Floats
    correlation: float

    def __call__(self, values: Floats, noise: Floats) -> Floats:
        low, high = (
            self.cumulative[np.searchsorted(self.old, values, s)] for s in ("left", "right")
        )
        scores = ndtri((low + ndtr(noise[1]) * (high - low)).clip(1e-9, 1 - 1e-9))
        scores = self.correlation * scores + np.sqrt(1 - self.correlation**2) * noise[0]
        moved = self.new[(ndtr(scores) * len(self.new)).astype(np.intp).clip(max=len(self.new) - 1)]
        return np.where(np.isnan(values), np.nan, moved)

    def drawn(self, rng: np.random.Generator) -> Self:
        return self

    def __str__(self) -> str:
        noisy = f", with a correlation of {self.correlation:.2f} to the true values"
        return "another scale" + noisy * bool(self.correlation < 0.995)


@dataclass(frozen=True, eq=False)
class Contamination:
    """Cells are replaced by `new` values that have nothing to do with their rows.

    It covers blanks, stand-ins such as −999, a stuck sensor, a wrong join and renamed levels. A
    cell is `kept` with its bin's chance, and `cumulative` has the chances of the replacements.
    """

    bins: Binning
    kept: Floats
    new: Floats
    cumulative: Floats
    share: float

    def __call__(self, values: Floats, noise: Floats) -> Floats:
        keep, pick = ndtr(noise)
        others = self.new[np.searchsorted(self.cumulative, pick).clip(max=len(self.new) - 1)]
        return np.where(keep < self.bins(values).interpolate(self.kept), values, others)

    def drawn(self, rng: np.random.Generator) -> Self:
        return self

    def __str__(self) -> str:
        return f"other values, or none, in {percent(self.share)} of its cells"


ErrorModel: TypeAlias = LinearError | MonotoneError | Contamination
Family: TypeAlias = Callable[[float], ErrorModel]


class ColumnFit(NamedTuple):
    """A column to fit. The sum of the squared `residuals` of replayed values is on the scale of χ².

    There, each parameter costs `penalty`. The column has a part in its `own` residuals.
    """

    old: Floats
    weights: Floats
    new: Floats
    bins: Binning
    noise: Floats
    residuals: Callable[[Floats], Floats]
    own: Mask
    penalty: float

    @property
    def is_numeric(self) -> bool:
        varies = (np.fmin.reduce(each) < np.fmax.reduce(each) for each in (self.old, self.new))
        return self.bins.of_code is None and all(varies)

    def best(self) -> ErrorModel:
        """The flexible models are searched only if the column has misfit left to pay them."""
        model = self.linear() if (numeric := self.is_numeric) else self._contaminations()(0)
        left = self.residuals(model(self.old, self.noise))[self.own]
        if numeric and left @ left < self.penalty * _FLEXIBLE + len(left):
            return model
        families = [self._contaminations(), *([self._monotones()] if numeric else [])]
        return min([model, *map(self._searched, families)], key=self._cost)

    def _cost(self, model: ErrorModel) -> float:
        return self._misfit(model) + charge(model, self.bins, self.penalty)

    def _misfit(self, model: ErrorModel) -> float:
        return float(np.sum(self.residuals(model(self.old, self.noise)) ** 2))

    def _sorted(self) -> tuple[Floats, Floats, Floats]:
        order = np.argsort(self.old)[: np.count_nonzero(~np.isnan(self.old))]
        cumulative = np.r_[0, np.cumsum(self.weights[order])]
        return self.old[order], cumulative / cumulative[-1], np.sort(self.new[~np.isnan(self.new)])

    def linear(self) -> LinearError:
        """Gauss–Newton steps, each of which also chooses the parameters worth their cost."""
        old, cumulative, new = self._sorted()
        x, y = old[np.searchsorted(cumulative, _SHARES) - 1], np.quantile(new, _SHARES)
        center, spread, new_spread = x.mean(), x.std() or old.std(), y.std() or new.std()
        model = min(_starts(x, y, spread, new_spread), key=self._cost)
        cost = self._cost(model)
        for _ in range(_ITERATIONS):
            steps = _STEP * np.diag([new_spread, new_spread / spread, new_spread**2])
            steps[0, 1] = -center * steps[1, 1]  # about the centre, which may be far from 0
            here, *moved = (
                self.residuals(
                    replace(model, parameters=model.parameters + s)(self.old, self.noise)
                )
                for s in (0, *steps.T)
            )
            jacobian = (np.array(moved) - here).T @ np.linalg.inv(steps)
            trial = self._best_subset(jacobian, jacobian @ (model.parameters - _NO_ERROR) - here)
            if (gain := cost - self._cost(trial)) > -1:
                model, cost = trial, cost - gain
            if gain < 1:
                break
        return model

    def _best_subset(self, design: Floats, response: Floats) -> LinearError:
        norms = np.linalg.norm(design, axis=0).clip(1e-100)
        found = [(np.inf, np.zeros(3), np.zeros((3, 0)))]
        for free in (list(c) for k in (1, 2, 3) for c in combinations(range(3), k)):
            axes, values, turn = np.linalg.svd(design[:, free] / norms[free], full_matrices=False)
            errors = (np.eye(3) / norms)[:, free] @ turn.T / values.clip(1e-9)
            change = errors @ (projected := axes.T @ response)
            if change[2] >= 0 and values.min() > 1e-6:
                found.append((self.penalty * len(free) - projected @ projected, change, errors))
        _, change, errors = min(found, key=lambda each: each[0])
        return LinearError(_NO_ERROR + change, errors)

    def _monotones(self) -> Family:
        model = MonotoneError(*self._sorted(), 1.0)
        return lambda t: replace(model, correlation=np.cos(np.pi * t))

    def _contaminations(self) -> Family:
        """Beyond a share that is redrawn, the maximal coupling: as few cells change as can."""
        binned, even = self.bins(self.new), np.full(len(self.new), 1 / len(self.new))
        p, q = self.bins(self.old).histogram(self.weights), binned.histogram(even)

        def redrawing(share: float) -> Contamination:
            staying = (1 - share) * np.minimum(p, q)
            cumulative = np.cumsum(binned.interpolate(1 - staying / q.clip(1e-300)) + 1e-12)
            kept, cumulative = staying / p.clip(1e-300), cumulative / cumulative[-1]
            return Contamination(self.bins, kept, self.new, cumulative, 1 - staying.sum())

        return redrawing

    def _searched(self, family: Family) -> ErrorModel:
        """Return the best of a family whose parameter runs from 0 to 1, the ends included."""
        inner = minimize_scalar(
            lambda t: self._misfit(family(t)), bounds=(0, 1), options={"xatol": 0.03}
        )
        return min(map(family, (round(inner.x), inner.x)), key=self._misfit)


_NO_ERROR = np.array([0.0, 1.0, 0.0])


def charge(model: ErrorModel, bins: Binning, penalty: float) -> float:
    """A model that matches any histogram can mimic any drift, so it is made the last resort."""
    if isinstance(model, LinearError):
        return penalty * model.n_parameters
    return penalty * _FLEXIBLE + len(bins.knots)


def _starts(x: Floats, y: Floats, spread: float, new_spread: float) -> Iterator[LinearError]:
    """Match the quantiles `x` to `y` in each of the plain ways."""
    gain, shift = new_spread / spread, y.mean() - x.mean()
    variance = max(new_spread**2 - spread**2, (2 * _STEP * spread) ** 2)
    for parameters in (
        (shift, 1, 0),
        (0, y @ x / (x @ x or 1), 0),
        (0, 1, variance),
        (shift, 1, variance),
        (y.mean() - gain * x.mean(), gain, 0),
        (y.mean() + gain * x.mean(), -gain, 0),
    ):
        yield LinearError(np.array(parameters), np.zeros((3, np.sum(parameters != _NO_ERROR))))
