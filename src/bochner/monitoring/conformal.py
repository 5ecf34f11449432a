"""Conformal p-values: where a period's largest scores rank among those of the baseline's own."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats
from bochner.inference.null_distribution import NullDistribution
from bochner.monitoring.measures import Measure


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
        cls, measures: Sequence[Measure], new: Floats, baseline: Floats, noise: str, alpha: float
    ) -> "Ranks":
        """`new` has a score for each measure, and `baseline` a row of them for each period."""
        null = NullDistribution.of(new, baseline)
        limit, pvalues = null.critical_value(alpha), null.max_t_pvalues
        weights = _signal_weights(measures, new > limit, baseline, noise)
        of_signal = NullDistribution.of(new * weights, baseline * weights).max_t_pvalues
        of_signal = np.maximum(of_signal, pvalues.min())  # closed testing
        return cls(new, pvalues, of_signal <= alpha, limit, float(of_signal.min()))


def _signal_weights(
    measures: Sequence[Measure], unusual: NDArray[np.bool_], baseline: Floats, noise: str
) -> Floats:
    """Weigh the measures that noise spares, so that each family's largest is on one scale.

    Those of columns that *other* measures show to be unusual are few, and so get a lower bar.
    """
    invariant = np.array([noise in each.invariant_to for each in measures])
    flagged = {measures[i].columns for i in np.flatnonzero(~invariant & unusual).tolist()}
    near = invariant & [each.columns in flagged for each in measures]
    weights = np.zeros(len(measures))
    for family in filter(np.any, (invariant, near)):
        weights[family] = 1 / max(np.quantile(baseline[:, family].max(axis=1), 0.9), 1)
    return weights
