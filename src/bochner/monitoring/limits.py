"""From scores to p-values and limits: a period's largest score among those of the baseline.

If the baseline has enough periods to resolve alpha, the p-value is a rank, and exact for
exchangeable periods. With fewer, it comes from a Pareto tail that is fitted to their scores.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from bochner._arrays import Floats
from bochner.inference.null_distribution import NullDistribution
from bochner.monitoring.measures import Measure
from bochner.sketches.periods import PeriodSketch

# Each family's share of alpha. Those that are watched divide it in these proportions.
SHARES = {
    "columns": 0.3,
    "joint": 0.1,
    "rows of segments": 0.2,
    "gaps in segments": 0.2,
    "values in segments": 0.2,
}
# A tail's index before any period is seen, and how many excesses that counts for. Days of flights
# and of weather have about 0.4, and simulated days less. See benchmarks/monitoring.py.
_PRIOR_INDEX, _PRIOR_EXCESSES = 0.4, 20


class ParetoTail(NamedTuple):
    """The upper half of a period's largest score, as far as the baseline tells.

    Above the `median`, the logs of Pareto scores are exponential. Their mean is Hill's estimate of
    the tail's index, and its inverse has a gamma posterior of this `shape` and `rate`. What that
    leaves in doubt widens the predictive distribution, which is Lomax.
    """

    median: float
    shape: float
    rate: float

    @classmethod
    def of(cls, largest: Floats, n_independent: int, least: float = 1.0) -> "ParetoTail":
        median = max(float(np.median(largest)), least)
        excess = n_independent * float(np.log(largest.clip(median) / median).mean())
        rate = _PRIOR_EXCESSES * _PRIOR_INDEX + excess
        rate *= (1 + 1 / n_independent) ** 0.5  # as in a prediction interval: the median errs too
        return cls(median, _PRIOR_EXCESSES + n_independent / 2, rate)

    def pvalues(self, scores: Floats) -> Floats:
        excess = np.log(scores.clip(self.median) / self.median)
        return (1 + excess / self.rate) ** -self.shape / 2

    def limit(self, alpha: float) -> float:
        return float(self.median * np.exp(self.rate * ((2 * alpha) ** (-1 / self.shape) - 1)))


class AlarmRule(NamedTuple):
    """How scores are judged at `alpha`, by a baseline that is worth `n_independent` periods."""

    alpha: float
    n_independent: int

    @property
    def by_rank(self) -> bool:
        return self.alpha * (self.n_independent + 1) > 1 - 1e-9

    def judge(self, new: Floats, baseline: Floats) -> tuple[Floats, float]:
        """Return p-values that hold over all the `new` scores, and the limit of a usual one."""
        null = NullDistribution.of(new, baseline)
        if self.by_rank:
            return null.max_t_pvalues, null.critical_value(self.alpha)
        # A few neighbouring periods can be calmer than chance: than so many normal scores are.
        by_chance = ndtri((1 + 0.5 ** (1 / max(baseline.any(axis=0).sum(), 2))) / 2)
        tail = ParetoTail.of(baseline.max(axis=1), self.n_independent, by_chance)
        pvalues = np.where(new > tail.median, tail.pvalues(new), null.max_t_pvalues.clip(0.5))
        return pvalues, tail.limit(self.alpha)

    def family_weights(self, measures: Sequence[Measure], baseline: Floats) -> Floats:
        """Return factors that bring each family's limit, at its share of alpha, to the first's.

        The largest of all is still ranked, so the shares bear on the power and not on the level. A
        fitted tail cannot tell what the finer families add, so they begin with far less.
        None is above 1, so that a family which hardly ever moves makes nothing of a small score.
        """
        families, limits = [each.family for each in measures], dict[str, float]()
        rough = min(self.alpha * (self.n_independent + 1), 1) ** 2
        for name in dict.fromkeys(families):
            largest = baseline[:, [each == name for each in families]].max(axis=1)
            share = SHARES[name] * (rough if limits else 1)
            limits[name] = ParetoTail.of(largest, self.n_independent).limit(self.alpha * share)
        return np.array([limits[families[0]] / limits[each] for each in families]).clip(max=1)


def calibration_of(reference: PeriodSketch, alpha: float) -> AlarmRule:
    """The hours of one day share its weather and its news, so they count as one period."""
    return AlarmRule(alpha, len(np.unique(reference.keys // periods_in_unit(reference))))


def periods_in_unit(sketch: PeriodSketch) -> int:
    """Return how many periods make up the shortest stretch that is taken for independent."""
    return 24 if sketch.clock.word == "hour" else 1


class Ranks(NamedTuple):
    """One period's `scores` and `pvalues` by measure, and which of those are `signal`.

    A score above the `limit` is unusual. The p-values hold over all measures.
    """

    scores: Floats
    pvalues: Floats
    signal: NDArray[np.bool_]
    limit: float
    signal_pvalue: float

    @classmethod
    def of(
        cls,
        measures: Sequence[Measure],
        new: Floats,
        baseline: Floats,
        noise: str,
        calibration: AlarmRule,
    ) -> "Ranks":
        """`new` has a score for each measure, and `baseline` a row of them for each period."""
        weights = calibration.family_weights(measures, baseline)
        new, baseline = new * weights, baseline * weights
        pvalues, limit = calibration.judge(new, baseline)
        weights = _signal_weights(measures, new > limit, baseline, noise)
        of_signal, _ = calibration.judge(new * weights, baseline * weights)
        of_signal = np.maximum(of_signal, pvalues.min())  # closed testing
        return cls(new, pvalues, of_signal <= calibration.alpha, limit, float(of_signal.min()))


def _signal_weights(
    measures: Sequence[Measure], unusual: NDArray[np.bool_], baseline: Floats, noise: str
) -> Floats:
    """Weigh the measures that noise spares, so that each set's largest is on one scale.

    Those of columns that *other* measures show to be unusual are few, and so get a lower bar.
    """

    def bar(own: NDArray[np.bool_]) -> float:
        return float(max(np.quantile(baseline[:, own].max(axis=1, initial=0), 0.9), 1))

    invariant = np.array([noise in each.invariant_to for each in measures])
    flagged = {measures[i].columns for i in np.flatnonzero(~invariant & unusual).tolist()}
    near = invariant & [each.columns in flagged for each in measures]
    return np.where(near, bar(invariant) / bar(near), invariant)
