"""Normal scores that hold far out: for heavy tails, for skewness, and for estimated variances."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import gammaln, softmax

from bochner._arrays import Floats
from bochner.data.table import spread_rows
from bochner.screening.layout import column_means, filled

_FREEDOMS = np.array([1.5, 2.5, 4, 7, 15, 300], np.float32)[:, None]  # about even in 1/ν
_FITTED = 2_000  # rows; a bound on time
_DOUBT = 0.03  # the prior weight of each ν that the replicates or the other columns lack
_STEPS = 5  # of EM, from a start that is close


class Student(NamedTuple):
    """Student's t distribution, fitted to each column."""

    centre: Floats
    scale: Floats
    freedom: Floats

    @classmethod
    def fit(cls, values: Floats, differences: Floats) -> Self:
        """Fit the control's `values`. 1/ν is a posterior mean.

        The prior comes from the other columns, and from the `differences` between the replicates of
        all groups. Those show what few controls miss, so the tails are no lighter than theirs.
        """
        centre, scales, likelihood = _profile(values)
        posterior, least = _posterior(likelihood), np.zeros(1)
        if len(differences) > len(values):
            prior = _posterior(_profile(differences)[2])
            posterior = softmax(likelihood + np.log(prior + _DOUBT), axis=0)
            least = (prior / _FREEDOMS).sum(axis=0)
        freedom = 1 / np.maximum((posterior / _FREEDOMS).sum(axis=0), least)
        scale = (posterior * scales).sum(axis=0)
        return cls(*(each.astype(np.float32) for each in (centre, scale, freedom)))

    def normal_scores(self, values: Floats) -> Floats:
        return t_to_normal((values - self.centre) / self.scale, self.freedom)


def _profile(values: Floats) -> tuple[Floats, Floats, Floats]:
    """Return each column's median, and for each ν its likeliest scale and the log-likelihood."""
    values = values[spread_rows(len(values), _FITTED)]
    q5, q25, centre, q75, q95 = quantiles(values, [0.05, 0.25, 0.5, 0.75, 0.95])
    spread = np.maximum((q75 - q25) / 1.349, (q95 - q5) / 6.58)  # as in `center_and_scale`
    spread = np.where(spread > 1e-5, spread, column_means(np.abs(values - centre)))
    spread = np.where(spread > 1e-7, spread, 1)
    squares = filled((values - centre) / spread).clip(-1e6, 1e6)[:, None] ** 2
    n, nu = np.isfinite(values).sum(axis=0).clip(1), _FREEDOMS
    variance = np.ones((len(nu), len(centre)), np.float32)
    for _ in range(_STEPS):
        shares = (squares / (nu * variance + squares)).sum(axis=0) / n
        variance = (variance * (nu + 1) * shares).clip(0.1).astype(np.float32)
    likelihood = n * (gammaln((nu + 1) / 2) - gammaln(nu / 2) - np.log(nu * variance) / 2)
    likelihood -= (nu + 1) / 2 * np.log1p(squares / (nu * variance)).sum(axis=0)
    return centre, spread * variance**0.5, likelihood


def _posterior(likelihood: Floats) -> Floats:
    """Learn a prior for ν from all columns, by EM."""
    posterior = softmax(likelihood, axis=0)
    for _ in range(_STEPS**2):
        posterior = softmax(likelihood + np.log(posterior.sum(1, keepdims=True) + _DOUBT), axis=0)
    return np.asarray(posterior)


def t_to_normal(t: Floats, freedom: Any) -> Floats:
    """Wallace's (1959) approximation, which errs towards 0 far out.

    >>> t_to_normal(np.array([-2.228, 4.587]), 10).round(1).tolist()  # p = 0.05 and 0.001
    [-2.0, 3.3]
    """
    root = np.sqrt(freedom * np.log1p(t.clip(-1e15, 1e15) ** 2 / freedom))
    return np.asarray(np.copysign(root * ((8 * freedom + 1) / (8 * freedom + 3)), t))


def deviance_score(t: Floats, rise: Floats, control_share: Any) -> Floats:
    """Allow for skewness: return the root deviance of two Poisson counts with the same moments.

    The group's count would be 1 + `rise` times the control's, which gives `control_share` of the
    variance. On the short side of a distribution, the normal tail is the safe one.
    """

    def excess(u: Floats) -> Floats:
        return (1 + u) * np.log1p(u) - u

    u, share = np.clip(rise, 1e-3, 1e12, dtype=float), np.clip(control_share, 1e-3, 0.999)
    ratio = 2 * (excess(u) - excess(share * u) / share) / (u**2 * (1 - share))
    return np.asarray(t * np.sqrt(ratio).astype(np.float32))


def quantiles(values: Floats, shares: Any) -> Floats:
    """Return those of each column, without its NaN. A column that has nothing else gives 0."""
    places = np.outer(shares, (np.isfinite(values).sum(axis=0) - 1).clip(0))
    ordered = np.sort(values, axis=0)
    low, high = (np.take_along_axis(ordered, f(places).astype(int), 0) for f in (np.floor, np.ceil))
    return filled(low + (high - low) * (places % 1).astype(values.dtype))
