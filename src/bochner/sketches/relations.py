"""How a table's numeric columns depend on the others: a linear regression, and their order.

A column varies far less about what the others predict than about its mean, so its residual shows
smaller faults. Any fixed function of a row gives valid tests: the fit bears only on their power.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bochner._arrays import Codes, Floats, Indices, Mask
from bochner.data.encoding import center_and_scale
from bochner.embeddings.summary import ratio
from bochner.sketches.parts import THRESHOLD

_ROWS_FOR_A_COLUMN = 50  # with fewer, the residuals of later rows would be visibly wider
_FARTHEST = 30.0  # scales: a value beyond is taken for a code, and left out of the fit
_FINEST = 1 / 64  # scales: the least that a residual is taken to vary, and the step of an effect
_WORTH = 0.75  # of a column's scale: a residual that is wider tells little more than the column
_BULK = 5.0  # scales about what the categories predict
_ROUNDS = 3  # of backfitting, and of imputing and fitting in turn
_RARELY = 0.005  # of the rows: as many may break an order
_MOST_ORDERS = 32


@dataclass(frozen=True, eq=False)
class NodewiseRegression:
    """Each standardised column on all others. The residuals are `weights` @ (x − `intercepts`).

    `effects` are what each code of a category adds to the intercepts. Only the columns `kept` have
    a residual worth its sums, and those have these `scales`.
    """

    intercepts: Floats
    effects: Mapping[str, Floats]
    weights: Floats
    kept: Indices
    scales: Floats

    @classmethod
    def fit(cls, x: Floats, codes: Mapping[str, Codes]) -> "NodewiseRegression":
        """`x` is (columns, rows), with NaN where missing."""
        missing = ~(np.abs(x) < _FARTHEST)
        missing[np.sum(~missing, axis=1) < _ROWS_FOR_A_COLUMN * len(x)] = True
        left = np.where(missing, 0, x)
        intercepts = _coarse(ratio(left.sum(axis=1), np.sum(~missing, axis=1)))
        left -= intercepts[:, None] * ~missing
        effects = _backfit(left, missing, codes)
        # Far rows, such as those of rare levels, are drawn in, so that the fit suits the bulk.
        reach = _BULK * _scales(np.where(missing, np.nan, left))[:, None]
        trust = 1 / np.max(np.abs(left) / reach, axis=0, initial=1)
        for _ in range(_ROUNDS):
            covariance = (left * trust) @ (left * trust).T / np.sum(trust**2)
            precision = np.linalg.inv(covariance + _FINEST**2 / 4 * np.eye(len(x)))
            weights = (precision / np.diag(precision)).T.astype(np.float32)
            _impute(left, missing, weights)
        scales, plain = (_scales(np.where(missing, np.nan, each)) for each in (weights @ left, x))
        kept = np.flatnonzero(scales < _WORTH * plain)
        return cls(intercepts, effects, weights, kept, scales[kept].astype(np.float32))

    def residuals(self, x: Floats, codes: Mapping[str, Codes]) -> Floats:
        """Return those of the columns `kept`, in their own scales, and NaN where `x` is."""
        left, missing = x - self.intercepts[:, None], np.isnan(x)
        for name, effects in self.effects.items():
            left -= effects.take(codes[name], axis=1, mode="clip")
        left[missing] = 0
        _impute(left, missing, self.weights)
        residuals = self.weights[self.kept] / self.scales[:, None] @ left
        residuals[missing[self.kept]] = np.nan
        return residuals.astype(np.float32, copy=False)

    def predictors(self, residual: int) -> Indices:
        """Return the other columns in which a change of two scales would move a residual by one."""
        j = self.kept[residual]
        return np.setdiff1d(np.flatnonzero(2 * np.abs(self.weights[j]) > self.scales[residual]), j)


def _scales(columns: Floats) -> Floats:
    return np.array([max(center_and_scale(each)[1], _FINEST) for each in columns])


def _coarse(effects: Floats) -> Floats:
    """A mean in full could be one row's value over a count."""
    return (np.round(effects / _FINEST) * _FINEST).astype(np.float32)


def _backfit(left: Floats, missing: Mask, codes: Mapping[str, Codes]) -> dict[str, Floats]:
    """Take the categories' additive effects out of `left`, and return them as (columns, codes)."""
    effects = {
        name: np.zeros((len(left), own.max() + 2), np.float32) for name, own in codes.items()
    }
    for name in sorted(codes, key=lambda name: -codes[name].max()) * _ROUNDS:
        own, n = codes[name], effects[name].shape[1]
        for column, gaps, effect in zip(left, missing, effects[name], strict=True):
            rows, sums = (np.bincount(own, each, n) for each in (~gaps, column))
            effect += (step := _coarse(ratio(sums, rows * (rows >= 2 * THRESHOLD))))
            column -= step[own] * ~gaps
    return effects


def _impute(left: Floats, missing: Mask, weights: Floats) -> None:
    """Move missing cells towards their conditional means, by Gauss–Seidel sweeps."""
    gaps = {j: np.flatnonzero(missing[j]) for j in np.flatnonzero(missing.any(axis=1))}
    for j in [*gaps] * _ROUNDS:
        left[j, gaps[j]] -= weights[j] @ left[:, gaps[j]]


def ordered_pairs(values: Floats) -> Indices:
    """Return pairs of which the first is hardly ever above the second, though their ranges overlap.

    `values` is (columns, rows), in the columns' own units.
    """
    unrelated = np.roll(values, values.shape[1] // 2, axis=1)
    above, by_chance = (
        np.reshape([np.mean(each > others, axis=1) for each in values], (len(values),) * 2)
        for others in (values, unrelated)
    )
    found = (above <= _RARELY) & (by_chance > 4 * _RARELY) & (above.T > 0)
    return np.argwhere(found)[:_MOST_ORDERS]
