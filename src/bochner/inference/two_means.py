"""The difference between two means or two shares: its confidence interval, and its p-value."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import rel_entr, stdtr, stdtrit

from bochner._arrays import Codes, Floats
from bochner.embeddings.summary import ratio

_HALVINGS = 48  # of a bracket, which leave it near the precision of a double
_ROUNDING = 1e-14  # of a mean, as between 0.3 and 0.1 + 0.2


class Limits(NamedTuple):
    """b − a, the ends of its 95% interval, its two-sided p-value, and the ends for b/a − 1."""

    difference: Any
    low: Any
    high: Any
    pvalue: Any
    relative_low: Any
    relative_high: Any


class Means(NamedTuple):
    """Two means, the `variance` of b − a, that of a, and the `covariance` of a with b − a."""

    a: Any
    b: Any
    variance: Any
    variance_of_a: Any
    covariance: Any
    degrees_of_freedom: Any

    @classmethod
    def welch(cls, means: Floats, variances: Floats, n_rows: Floats) -> "Means":
        """Of two samples of independent rows. Their `variances` have the divisor n."""
        of_means = variances / (n_rows - 1)
        freedom = _satterthwaite(of_means, n_rows - 1)
        return cls(means[0], means[1], of_means.sum(), of_means[0], -of_means[0], freedom)

    def limits(self, tail: Any = 0.025) -> Limits:
        """Return Student's interval, and for the relative change Fieller's, if that is bounded."""
        a, b, variance, variance_of_a, covariance, freedom = self
        gap, t = np.where(np.abs(b - a) <= _ROUNDING * np.abs(a), 0, b - a), -stdtrit(freedom, tail)
        error = np.sqrt(variance)
        pvalue = 2 * stdtr(freedom, -np.abs(gap) / np.maximum(error, 1e-300))
        # The relative changes r for which (gap − r·a)² is under t² times its variance.
        square = 1 - t**2 * variance_of_a / a / a
        middle = (gap - t**2 * covariance / a) / a / np.where(square > 0, square, np.nan)
        half = np.sqrt((middle**2 - ((gap / a) ** 2 - (t * error / a) ** 2) / square).clip(0))
        return Limits(gap, gap - t * error, gap + t * error, pvalue, middle - half, middle + half)


class Shares(NamedTuple):
    """Two shares, each as precise as if it were of so many independent rows."""

    a: Any
    b: Any
    n_a: Any
    n_b: Any
    degrees_of_freedom: Any = np.inf

    def limits(self, tail: Any = 0.025) -> Limits:
        """Return the differences and ratios that the counts do not reject. They may be 0.

        Pearson's χ² gives the score intervals of Mee (1984) and Koopman (1984), but makes far too
        much of a few rows where a fraction of one is expected. The deviance does not, but makes too
        much of no rows. So both must reject.
        """
        pooled = (self.a * self.n_a + self.b * self.n_b) / (self.n_a + self.n_b)
        pvalue = 2 * stdtr(self.degrees_of_freedom, -np.sqrt(self._misfit(pooled, pooled)))
        high, relative_high = self._upper_limits(tail)
        low, inverse = Shares(self.b, self.a, self.n_b, self.n_a, self[4])._upper_limits(tail)
        return Limits(self.b - self.a, -low, high, pvalue, 1 / inverse - 1, relative_high - 1)

    def _misfit(self, a: Floats, b: Floats) -> Floats:
        pearson = deviance = 0
        for seen, fitted, n in ((self.a, a, self.n_a), (self.b, b, self.n_b)):
            fitted = fitted.clip(1e-300, 1 - 1e-16)
            pearson += n * (seen - fitted) ** 2 / (fitted * (1 - fitted))
            deviance += 2 * n * (rel_entr(seen, fitted) + rel_entr(1 - seen, 1 - fitted))
        return np.minimum(pearson, deviance).clip(0)

    def _upper_limits(self, tail: Any) -> tuple[Floats, Floats]:
        """Return the greatest b − a and b/a. Each path holds the likeliest shares for its value."""
        a, b, n_a, n_b, freedom = self

        def by_difference(step: Floats) -> tuple[Floats, Floats]:
            multiplier = np.minimum(n_a, n_b) * step / (1 - step)  # Lagrange's
            return _lowered(a, multiplier / n_a), 1 - _lowered(1 - b, multiplier / n_b)

        def by_ratio(step: Floats) -> tuple[Floats, Floats]:
            inverse, count = (1 - step) * a / np.maximum(b, 1e-3 / n_b), n_a * a + n_b * b
            linear = inverse * (n_a + n_b * b) + n_b + n_a * a
            root = np.sqrt((linear**2 - 4 * inverse * (n_a + n_b) * count).clip(0))
            return inverse * (fitted := 2 * count / (linear + root)), fitted

        def farthest(path: Callable[[Floats], tuple[Floats, Floats]]) -> tuple[Floats, Floats]:
            step, most = np.zeros(np.shape(a)), stdtrit(freedom, tail) ** 2
            for width in 0.5 ** np.arange(1, _HALVINGS):
                step += width * (self._misfit(*path(step + width)) < most)
            return path(step)

        (low, high), (under, over) = farthest(by_difference), farthest(by_ratio)
        return high - low, over / under


class Jackknife:
    """Means of two samples under one design, with variances from leaving out a cluster at a time.

    Each item, a row or a bucket of rows, has a `sample`, `weight`, `stratum` and `cluster`. The
    difference is the coefficient of the sample in a weighted regression that has an intercept for
    each stratum, so strata count as in Mantel and Haenszel's estimator. The jackknife is scaled to
    be unbiased for clusters of equal leverage. It then gives Welch's test for rows, that test of
    the means for equal clusters, and the paired t-test for strata that are clusters. `missed` takes
    the items' influence values to any variance that they fail to show.

    Attributes
    ----------
    n_units
        For each sample, the clusters that bear on the difference.
    """

    def __init__(
        self,
        sample: Codes,
        weight: Floats,
        stratum: Codes,
        cluster: Codes,
        missed: Callable[[Floats], float] = lambda influence: 0.0,
    ) -> None:
        self._missed = missed
        totals = np.bincount(stratum, weight)
        self._centred = (
            sample - (np.bincount(stratum, weight * sample) / totals.clip(1e-300))[stratum]
        )
        precisions = np.bincount(cluster, weight * self._centred**2)
        precision = precisions.sum()
        self._stratum, self._cluster = stratum, cluster
        self._in_stratum = ratio(weight, totals[stratum])
        self._contrast = weight * self._centred / precision
        self._of_means = np.abs(self._contrast) * [1 - sample, sample]
        masses = np.array([np.bincount(cluster, each) for each in self._of_means])
        self.n_units = np.count_nonzero(masses > 0, axis=1)
        self._units, self._items = _kish(masses), _kish(self._of_means)

        # A cluster pulls the fit towards itself through the difference, and through its strata.
        cell = cluster if len(totals) == 1 else _cells(cluster, stratum)
        pulls = np.bincount(cell, self._in_stratum * self._centred)[cell] * weight * self._centred
        leverage = precisions / precision + ratio(np.bincount(cluster, pulls), precisions)
        # Clusters of A alone, of B alone and of both each add a term to the variance.
        mass = masses.sum(axis=0) * ((masses[0] > 0) + 2 * (masses[1] > 0) == np.c_[1:4])
        mass = mass[mass.any(axis=1)]
        left = 1 - mass @ leverage / mass.sum(axis=1)
        kept = np.where(leverage < 1 - 1e-9, 1 - leverage, np.nan)
        self._factors, self._freedom = (mass > 0) * left[:, None] / kept**2, _kish(mass) * left

    def means(self, values: Floats, *, by_kurtosis: bool = False) -> Means:
        """With degrees of freedom `by_kurtosis`, a variance that rests on few clusters has few."""
        a, b = self._of_means @ values
        errors = np.bincount(self._cluster, influence := self._influence(values))
        of_a = np.bincount(self._cluster, self._of_means[0] * (values - a))
        terms = self._factors @ errors**2
        variance_of_a, covariance = (np.sum(self._factors @ (of_a * e)) for e in (of_a, errors))
        freedom = _satterthwaite(terms, self._freedom.clip(1))
        if by_kurtosis and errors.any():
            freedom = min(freedom, 2 * _kish(errors[None] ** 2)[0])
        return Means(
            a, b, terms.sum() + self._missed(influence), variance_of_a, covariance, freedom
        )

    def difference(self, values: Floats) -> float:
        a, b = self._of_means @ values
        return float(b - a)

    def errors(self, values: Floats) -> Floats:
        """Return each cluster's error in the difference. Their squares add up to its variance."""
        return np.bincount(self._cluster, self._influence(values)) * self._factors.sum(0) ** 0.5

    def _influence(self, values: Floats) -> Floats:
        fitted = np.bincount(self._stratum, self._in_stratum * values)[self._stratum]
        return self._contrast * (values - fitted - self.difference(values) * self._centred)

    def shares(self, values: Floats, n_rows: Floats | None = None) -> Shares:
        """Divide the rows by the design effect. If items are buckets, give the effective `n_rows`.

        Both variances get that of one more row in each sample, so that pairs which all agree leave
        some doubt (as Bonett and Price, 2012). Where neither sample varies, units count as rows.
        """
        means = self.means(values)
        shares = np.clip(means[:2], 0, 1).round(15)
        rows, units = (self._items, self._units) if n_rows is None else (n_rows, n_rows)
        binomial, one_row = np.sum(shares * (1 - shares) / (rows - 1)), np.sum(1 / rows**2)
        effective = rows * (binomial + one_row) / (means.variance + one_row)
        sizes = effective if binomial > 1e-12 * one_row else units
        return Shares(shares[0], shares[1], sizes[0], sizes[1], means.degrees_of_freedom)


def _lowered(share: Floats, pull: Floats) -> Floats:
    """Solve share − p = pull · p(1 − p) for p."""
    return 2 * share / (1 + pull + np.sqrt((1 - pull) ** 2 + 4 * pull * (1 - share)))


def _satterthwaite(terms: Floats, freedom: Floats) -> float:
    """Return the degrees of freedom of a sum of variances."""
    if not (total := terms.sum()) > 0:
        return float(freedom.sum())
    return float(1 / ((terms / total) ** 2 / freedom).sum())


def _kish(weights: Any) -> Floats:
    """Return the effective number of each row's weights."""
    return weights.sum(axis=1) ** 2 / np.sum(weights**2, axis=1)


def _cells(cluster: Codes, stratum: Codes) -> Codes:
    return np.unique(cluster * np.int64(stratum.max() + 1) + stratum, return_inverse=True)[1]
