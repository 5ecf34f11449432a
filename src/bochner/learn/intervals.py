"""Prediction intervals from held-out errors, wider for bags with fewer rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bochner._arrays import Floats
from bochner._errors import InputError, check_level
from bochner.data.bags import Bags, effective_sizes, regroup

_N_THINNED = 48  # bags thinned to each size


@dataclass(frozen=True, eq=False)
class Intervals:
    """A bag of n rows has errors of variance `floor` + sampling(n), for each output.

    `sampling` is measured at `sizes`. `scores` are held-out errors in those standard deviations,
    sorted: their quantile sets the width, as in normalised conformal prediction.
    """

    sizes: Floats
    sampling: Floats
    floor: Floats
    scores: Floats
    n_bags: int

    @classmethod
    def fit(
        cls, predict: Callable[[Bags], Floats], bags: Bags, errors: Floats, rng: np.random.Generator
    ) -> "Intervals":
        """Learn from held-out `errors` of shape (copies, bags, outputs), and by thinning bags."""
        sizes, sampling = _sampling_variance(predict, bags, errors.shape[2], rng)
        total, n = (errors**2).mean(axis=(0, 1)), effective_sizes(bags)
        draft = cls(sizes, sampling, np.zeros_like(total), np.empty(0), len(bags))
        floor = np.maximum(total - draft.variance(n).mean(axis=0), 0.1 * total + 1e-300)
        draft = replace(draft, floor=floor)
        scores = (np.abs(errors) / np.sqrt(draft.variance(n))).reshape(-1, len(total))
        return replace(draft, scores=np.sort(scores, axis=0))

    def after_a_search(self) -> "Intervals":
        """Widen the intervals, since held-out errors flatter a model that was chosen by them.

        The allowance is empirical: without it, 90% intervals from 20 bags cover about 83%.
        """
        return replace(self, scores=self.scores * (1 + 5 / self.n_bags))

    def interpolated(self) -> "Intervals":
        """Fill in between the scores. Of a few, the next one up would be far too wide."""
        levels = np.arange(1, 1001) / 1000 * self.n_bags / (self.n_bags + 1)
        return replace(self, scores=np.quantile(self.scores, levels, axis=0, method="weibull"))

    def half_widths(self, bags: Bags, level: float) -> Floats:
        """Return shape (bags, outputs)."""
        check_level(level)
        share = level * (self.n_bags + 1) / self.n_bags
        if share > 1 + 1e-9:
            raise InputError(
                f"An interval of level {level:g} needs {np.ceil(level / (1 - level) - 1e-9):.0f} "
                f"training bags with held-out errors, and there were {self.n_bags}. "
                "Ask for a lower level."
            )
        rank = int(np.clip(np.ceil(share * len(self.scores) - 1e-6), 1, len(self.scores)))
        return self.scores[rank - 1] * np.sqrt(self.variance(effective_sizes(bags)))

    def variance(self, n: Floats) -> Floats:
        # Interpolating n × variance makes the variance fall as 1/n beyond the measured sizes.
        logs = np.log(self.sampling * self.sizes[:, None] + 1e-300).T
        scaled = np.exp([np.interp(np.log(n), np.log(self.sizes), each) for each in logs])
        return self.floor + (scaled / n).T


def _sampling_variance(
    predict: Callable[[Bags], Floats], bags: Bags, n_outputs: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Measure how far predictions move when bags are thinned to 1, 4, 16, ... of their rows."""
    some = bags[rng.permutation(len(bags))[:_N_THINNED]]
    sizes = [k for k in 4 ** np.arange(7) if np.mean(some.sizes >= 2 * k) >= 0.25]
    if not sizes:  # bags of one row
        return np.ones(1), np.zeros((1, n_outputs))
    parents = np.concatenate([np.flatnonzero(some.sizes >= 2 * k) for k in sizes])
    kept = np.concatenate([np.full(np.sum(some.sizes >= 2 * k), k) for k in sizes])
    rows = [
        some.offsets[i] + rng.choice(n, k, replace=False)
        for i, n, k in zip(parents, some.sizes[parents], kept, strict=True)
    ]
    thinned = regroup(some, np.concatenate(rows), kept, parents)
    moves = (predict(thinned) - predict(some)[parents]) ** 2
    moves /= (1 - kept / some.sizes[parents])[:, None]  # the whole bag shares the kept rows
    variance = np.array([moves[kept == k].mean(axis=0) for k in sizes])
    for i in reversed(range(len(sizes) - 1)):  # fewer rows never tell more
        variance[i] = np.maximum(variance[i], 1.05 * variance[i + 1])
    return np.array(sizes, np.float64), variance
