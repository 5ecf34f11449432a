"""How much noisier than the training bags is a bag? Its own rows are all that is asked.

Independent noise adds to each column's variance, and leaves means, covariances and third moments as
they are. So those predict the variances of a clean bag, and noise is what a bag has beyond them.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, logsumexp, softmax
from scipy.stats import logistic

from bochner._arrays import Floats, Indices, Mask, spans
from bochner.data.bags import Bags, bag_means, bag_of_row, effective_sizes, is_covariate
from bochner.data.synthetic import within_variance
from bochner.data.table import spread_rows
from bochner.learn.moments import BagMoments
from bochner.learn.outer import RandomRidge, fit_random_ridges, has_tiny
from bochner.learn.perceptron import Location, robust_sd
from bochner.learn.ridge import Ridge, fit_ridges

_RATIOS = 0.1 * 4.0 ** np.arange(7)  # as in `add_noise`, and equally likely in a noisy bag
_FALSE_ALARMS = 0.02
_LOGISTIC = np.sqrt(3) / np.pi  # the scale at which its variance is 1


class NoiseEvidence(NamedTuple):
    """The log Bayes factor for noise, and the noise's ratio if there is any. Shapes (bags, 1)."""

    evidence: Floats
    ratio: Floats

    @property
    def expected(self) -> Floats:
        """The ratio to expect, if noise was as likely as not. Errors level off at the largest."""
        return (expit(self.evidence) * self.ratio).clip(max=100)


@dataclass(frozen=True, eq=False)
class CleanVariances:
    """A clean bag's log variances: a regression, a factor that columns share, and logistic errors.

    In a bag of n rows, the errors have variance `floor` + `sampling`/(n − 1).
    """

    location: Location
    ridges: tuple[Ridge | RandomRidge, ...]
    loadings: Floats
    floor: Floats
    sampling: Floats

    @classmethod
    def fit(cls, moments: BagMoments) -> tuple[Self, Floats]:
        """Return the model, and its log variances for each bag when that is left out."""
        known, logs = _invariants(moments), np.log(moments.variances)
        spread = robust_sd(known, known.std(axis=0))
        location = Location(np.median(known, axis=0), np.where(spread > 1e-6, spread / 2, np.inf))
        freedom = (moments.sizes - 1).clip(1e-9)
        weights = freedom / (freedom + 4)  # a few rows tell little, and one row nothing
        fit = fit_random_ridges if has_tiny(moments.sizes) else fit_ridges
        fits = fit(location(known)[None], logs, weights[:, 0], [None, 1.0], n_landmarks=256)
        ridges, each = zip(*fits, strict=True)
        held_out = np.mean(each, axis=0)[0]

        errors = (logs - held_out) * np.sqrt(weights / weights.sum())
        total = np.sum(errors**2, axis=0) + 1e-4
        _, singular, axes = np.linalg.svd(errors / np.sqrt(total), full_matrices=False)
        common = (singular[0] ** 2 - 1) * axes[0] ** 2 * len(total) / max(len(total) - 1, 1)
        total *= 1 + 5 / len(logs)  # a few bags may well understate it
        loadings = np.sign(axes[0]) * np.sqrt(common.clip(0, 0.98) * total)
        own = total - loadings**2
        sampling = np.maximum(np.median(moments.kurtosis, axis=0) - 1, 1)
        sampled = sampling * np.sum(weights / freedom) / weights.sum()
        share = np.minimum(sampled / own, 0.9)
        model = cls(location, ridges, loadings, own * (1 - share), sampling * share * own / sampled)
        return model, held_out

    def predict(self, moments: BagMoments) -> Floats:
        known = self.location(_invariants(moments))
        return np.mean([ridge(known) for ridge in self.ridges], axis=0)

    def read(self, moments: BagMoments, predicted: Floats) -> NoiseEvidence:
        """Compare the bags' variances with the `predicted` log variances."""
        errors = self.floor + self.sampling / (moments.sizes - 1).clip(1e-9)
        parts = [
            _posterior(moments.variances[part], predicted[part], errors[part], self.loadings)
            for part in spans(len(errors), max(1, 2048 // len(self.loadings)))
        ]
        evidence, ratio = (np.concatenate(each)[:, None] for each in zip(*parts, strict=True))
        return NoiseEvidence(np.where(moments.sizes > 1.5, evidence, -np.inf), ratio)


def _invariants(moments: BagMoments) -> Floats:
    return np.hstack([moments.means, moments.invariant])


def _posterior(
    variances: Floats, predicted: Floats, errors: Floats, loadings: Floats
) -> tuple[Floats, Floats]:
    """Return the two parts of a `NoiseEvidence`.

    If a clean variance has distribution F, one with noise from U(0, r) has density
    (F(v) − F(v − r))/r. For logistic F, that is F(v)·(1 − F(v − r)) times a term without F.
    """
    v, scale = variances.clip(max=_RATIOS[-1] / 2), _LOGISTIC * np.sqrt(errors)
    factor, prior = _factor_grid(np.log(v) - predicted, errors, loadings)
    middle = predicted + factor[..., None] * loadings  # (nodes, bags, columns)
    z = ((np.log(v) - middle) / scale).clip(-300, 300)
    clean = prior + logistic.logpdf(z).sum(axis=2)
    hypotheses, above = [], expit(-z)
    chances = min(0.3, 1.5 / len(loadings)), 0.98  # of each column: noise hits a few, or about all
    for r in _RATIOS:
        gap = np.log((1 - r / v).clip(1e-300)) / scale
        likelier = expit(-z - gap) / above * (-np.expm1(gap) * scale * v / r)
        hypotheses += [clean + np.log(1 - p + p * likelier).sum(axis=2) for p in chances]
    noisy = logsumexp(hypotheses, axis=0, b=1 / len(hypotheses))
    usual = np.sum(softmax(noisy, axis=0)[..., None] * np.exp(middle.clip(max=50)), axis=0)
    ratio = 2 * np.mean((variances - usual).clip(0), axis=1)  # U(0, r) has mean r/2
    return logsumexp(noisy, axis=0) - logsumexp(clean, axis=0), ratio


def _factor_grid(residuals: Floats, errors: Floats, loadings: Floats) -> tuple[Floats, Floats]:
    """Return nodes and log weights to integrate over the factor: shape (nodes, bags).

    Some span the prior, and others the narrow peak at which the bag would be clean.
    """
    precision = 1 + np.sum(loadings**2 / errors, axis=1)
    peak = np.sum(loadings * residuals / errors, axis=1) / precision
    wide = np.linspace(-3, 3, 21)[:, None] + np.zeros_like(peak)
    near = peak + np.linspace(-4, 4, 9)[:, None] / np.sqrt(precision)
    nodes = np.sort(np.vstack([wide, near]), axis=0)
    widths = np.gradient(nodes, axis=0).clip(1e-9, 0.3)
    return nodes, np.log(widths) + logistic.logpdf(nodes / _LOGISTIC)


@dataclass(frozen=True, eq=False)
class NoiseGauge:
    """Reads the `columns` that can take noise, in `units` of their spread within training bags.

    Few clean bags have evidence above `limit`. The means that are not `placed` are not looked at.
    """

    columns: Indices
    units: Floats
    partners: Floats
    placed: Mask
    clean: CleanVariances | None = None
    limit: float = 0.0

    @classmethod
    def fit(cls, bags: Bags, *, center: bool) -> tuple[Self, BagMoments, Floats]:
        """Return the gauge of numeric bags, their moments, and their held-out evidence."""
        variance, enough = within_variance(bags), np.sum(effective_sizes(bags) > 1.5) >= 3
        columns = np.flatnonzero((variance > 1e-20 * bags.values.var(axis=0) + 1e-100) & enough)
        some, units = spread_rows(len(bags.values), 20_000), np.sqrt(variance[columns])
        rows = (bags.values[some] - bag_means(bags)[bag_of_row(bags)[some]])[:, columns] / units
        partners = rows.T @ rows * (1 - np.eye(len(columns)))
        partners /= np.linalg.norm(partners, axis=0).clip(1e-300)
        gauge = cls(columns, units, partners, is_covariate(bags) | (not center))
        moments = gauge.moments(bags)
        if not len(columns):
            return gauge, moments, np.full((len(bags), 1), -np.inf)
        clean, held_out = CleanVariances.fit(moments)
        evidence = clean.read(moments, held_out).evidence
        limit = np.quantile(evidence.clip(0), 1 - _FALSE_ALARMS) + 20 / len(
            bags
        )  # few miss the tail
        return replace(gauge, clean=clean, limit=float(limit)), moments, evidence

    def moments(self, bags: Bags) -> BagMoments:
        found = BagMoments.of(bags, self.columns, self.units, self.partners)
        return replace(found, means=found.means * self.placed)

    def read(self, moments: BagMoments) -> NoiseEvidence:
        if self.clean is None:
            return NoiseEvidence(np.full_like(moments.sizes, -np.inf), np.zeros_like(moments.sizes))
        return self.clean.read(moments, self.clean.predict(moments))
