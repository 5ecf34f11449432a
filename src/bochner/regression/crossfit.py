"""What covariates leave unexplained, from fits that never saw the row or its group."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from bochner._arrays import Codes, Floats
from bochner._errors import InputError
from bochner._random import random_signs
from bochner.data.table import Table
from bochner.design.design import Design
from bochner.inference.random_groups import split_by
from bochner.regression.basis import finest_if_rough, initial_terms, selected_terms
from bochner.regression.coordinates import Coordinates
from bochner.regression.covariates import Covariates
from bochner.regression.ridge import AdditiveRidge, Folds

N_PROBES = 48  # columns of random signs, whose 1,128 pairs give a variance to within 4%
_UNDERSMOOTHED = 0.25  # a test can allow for a fit's variance, and not for its bias
_PENALTIES = 4.0 ** np.array([-1, 0, 1, 2, 4, 6])
_ROUNDS = 3
_STEP = 0.15  # standard deviations: about how well the place of a slanted jump can be learned


def regress(
    z: Covariates,
    targets: Floats,
    design: Design,
    rng: np.random.Generator,
    *,
    regressor: Any = None,
    exact: bool = False,
    n_jobs: int | None = None,
) -> "Regression":
    """Return a regression on z that suits columns like the standardised `targets`."""
    if regressor is None:
        return RidgeRegression(z, design, rng, targets, exact, n_jobs)
    return UsersRegression(z, design, rng, regressor)


class Regression(ABC):
    """Each row has a `leverage` and a `steepness`, where the kind of regression can tell.

    The first is the variance of its prediction, and the second the squared change in that for a
    small step in z. Both are in units of the noise's variance.
    """

    freedom: float | None = None

    def __init__(self, z: Covariates, design: Design, rng: np.random.Generator) -> None:
        self.z, self.design, self.rng = z, design, rng
        weight = np.ones(len(z.rows)) if design.weight is None else design.weight
        self.weight = weight * (weight.sum() / np.sum(weight**2))
        self.leverage: Floats = np.zeros(len(weight))

    @abstractmethod
    def errors(self, targets: Floats) -> Floats:
        """Return the targets less predictions that have little bias."""

    @abstractmethod
    def of_noise(self, noise: Floats) -> Floats:
        """Return what is left of columns that z has no part in."""

    def predict(self, targets: Floats) -> Floats:
        """Return the most accurate predictions: a column's mean, if no fit does better."""
        best = self.centered(targets)
        for errors in self._tries(targets):
            best = np.where(self.weight @ errors**2 < self.weight @ best**2, errors, best)
        return targets - best

    def fitted(self, targets: Floats) -> Floats:
        """Return, up to a constant, the one fit to all rows, if this kind of regression has one."""
        return self.predict(targets)

    @cached_property
    def steepness(self) -> Floats:
        return np.zeros(len(self.weight))

    @property
    def trimming_weight(self) -> Floats:
        """A weight near 1, but near 0 where the fit is far steeper than usual, as at a jump.

        Fits err most there. Any weight that depends on z alone leaves a null as it was.
        """
        return 1 / (1 + (self.steepness / (0.1 + 4 * np.median(self.steepness))) ** 2)

    def probes(self) -> Floats:
        """Return Rademacher probes: columns of signs, in which the rows of a unit have one sign."""
        unit = self.design.unit
        return random_signs(int(unit.max()) + 1, N_PROBES, self.rng)[1:].T[unit].astype(np.float32)

    def centered(self, targets: Floats) -> Floats:
        return targets - np.average(targets, 0, self.weight)

    def _tries(self, targets: Floats) -> Iterator[Floats]:
        yield self.errors(targets)

    def _folds(self, n: int) -> list[Codes]:
        unit = self.design.unit
        return split_by(np.arange(len(unit)), self.rng.permutation(unit.max() + 1)[unit] % n)


class RidgeRegression(Regression):
    """Ridge regression on a sum of terms, which grows while it can find a pattern in its errors.

    All rows choose the terms and their variances. The coefficients are cross-fitted.
    """

    def __init__(
        self,
        z: Covariates,
        design: Design,
        rng: np.random.Generator,
        targets: Floats,
        exact: bool,
        n_jobs: int | None,
        keep: bool = True,
    ) -> None:
        super().__init__(z, design, rng)
        folds = Folds(self._folds(max(40, len(targets) // 32)), self.weight)
        self._targets = both = targets = self.centered(targets)
        self.coordinates = x = Coordinates(z, targets, rng)
        terms = list(initial_terms(x, rng))
        for remaining in range(_ROUNDS, -1, -1):
            self.ridge = AdditiveRidge(
                x.inputs, terms, both, folds, exact=exact, n_jobs=n_jobs, keep=keep
            )
            errors, self.leverage = self.ridge.errors(targets, _UNDERSMOOTHED)
            self._sd = _sd(errors)
            spreads = self.centered(np.abs(errors / self._sd) / (1 + self.leverage[:, None]) ** 0.5)
            both = np.hstack([targets, spreads])
            if not remaining:
                break
            more = selected_terms(x, both, *self._left_of(both), rng)
            more += finest_if_rough(x, terms + more, self.ridge.variances, rng)
            if not more:
                break
            terms = terms + more
        self.freedom = self.ridge.freedom(_UNDERSMOOTHED)

    def errors(self, targets: Floats, penalty: float = _UNDERSMOOTHED) -> Floats:
        return self.ridge.errors(self.centered(targets), penalty)[0]

    def of_noise(self, noise: Floats) -> Floats:
        return self.errors(noise)

    def fitted(self, targets: Floats) -> Floats:
        return self.ridge.function(self.centered(targets))(self.coordinates.inputs)

    def extended(self, targets: Floats) -> tuple[Callable[[Table], Floats], Floats, Floats]:
        """Return the features of any other rows' covariates, and two sets of their coefficients.

        The first gives uncorrelated functions of variance 1, and the second the fitted targets.
        """
        encode, inputs_of, ridge = self.z.like, self.coordinates.inputs_of, self.ridge
        features, rotation = ridge.features, np.asarray(ridge.rotation)
        slopes, basis = (
            rotation @ ridge.slopes(self.centered(targets)),
            rotation * self.weight.sum() ** 0.5,
        )
        return lambda z: features(inputs_of(encode(z))), basis, slopes

    @cached_property
    def steepness(self) -> Floats:
        rows, d = self.z.rows, self.z.n_numeric
        fit = self.ridge.function(self._targets / self._sd)
        total, here = np.zeros(len(rows)), fit(self.coordinates.inputs)
        for direction in np.linalg.svd(self.coordinates.metric[:d])[0].T[:4] if d else ():
            step = np.pad(_STEP * direction, (0, rows.shape[1] - d))
            for there in (fit(self.coordinates.inputs_of(rows + s)) for s in (step, -step)):
                total += np.max((there - here) ** 2, axis=1) / 2
        return total

    def _tries(self, targets: Floats) -> Iterator[Floats]:
        return (self.errors(targets, each) for each in _PENALTIES)

    def _left_of(self, targets: Floats) -> tuple[Floats, Floats]:
        """Return the errors, and those of noise that is as large in each row."""
        trust, errors = (self.weight / (1 + self.leverage))[:, None], self.errors(targets)
        sizes = errors[:, np.arange(N_PROBES) % errors.shape[1]] / (1 + self.leverage[:, None])
        errors, probes = (trust * each for each in (errors, self.errors(self.probes() * sizes)))
        return errors / _sd(errors), probes / _sd(probes)


class UsersRegression(Regression):
    """A scikit-learn regressor, fitted to each column in turn over five folds."""

    def __init__(
        self, z: Covariates, design: Design, rng: np.random.Generator, regressor: Any
    ) -> None:
        super().__init__(z, design, rng)
        self.regressor, self.folds = regressor, self._folds(5)

    def errors(self, targets: Floats) -> Floats:
        from sklearn.model_selection import cross_val_predict
        from sklearn.utils.validation import has_fit_parameter

        weighted = self.design.weight is not None
        if weighted and not has_fit_parameter(self.regressor, "sample_weight"):
            raise InputError("With `weights`, the `regressor` must take `sample_weight` in `fit`.")
        everything = np.arange(len(targets))
        options = {
            "cv": [(np.delete(everything, rows), rows) for rows in self.folds],
            "params": {"sample_weight": self.weight} if weighted else None,
        }
        fits = [cross_val_predict(self.regressor, self.z.rows, t, **options) for t in targets.T]
        return targets - np.column_stack(fits)

    def of_noise(self, noise: Floats) -> Floats:
        return noise


def check_regressor(regressor: Any) -> None:
    if regressor is None:
        return
    from sklearn.base import is_classifier

    usable = all(hasattr(regressor, name) for name in ("fit", "predict", "get_params"))
    if not usable or isinstance(regressor, type) or is_classifier(regressor):
        raise InputError(
            "`regressor` must be a scikit-learn regressor, such as "
            f"HistGradientBoostingRegressor(); got {regressor!r}."
        )


def _sd(errors: Floats) -> Floats:
    return np.sqrt(np.mean(errors**2, axis=0)).clip(1e-3)
