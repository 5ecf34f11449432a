"""How large a share of one sample is of a kind that the other lacks, and which rows those are."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Codes, Floats, Mask
from bochner._compute.gram import squared_distances
from bochner.data.table import spread_rows
from bochner.design.design import Design
from bochner.design.problem import Problem
from bochner.embeddings.components import View
from bochner.inference.estimate import ClusterVariance, Estimate
from bochner.regression.least_squares import FoldFit, residual_maker

# These were set by hand. The section `shares` of benchmarks/wide.py measures the bias and the
# coverage that they give.
_ROWS = 1_000  # of each sample
_FOLDS = 5
_RIDGE = 3.0
_ROUNDS = 3  # of relabelling
RARE = 0.05  # of a sample, the share that counts as unusual for it
# How much of the other sample a region leaves out, for the size and its two limits. A region that
# leaves out little has the least error, and one that leaves out much misses the fewest new rows.
_LEFT_OUT = 0.2, RARE, 0.5


class Share(NamedTuple):
    size: float
    interval: tuple[float, float]


@dataclass(frozen=True, eq=False)
class Novelty:
    """Some `rows` of a study, their `design`, and their `places` in a vector's components.

    `scores[j]` is high for the kinds of row that only sample j has. No score has seen its own unit.
    """

    rows: Codes
    design: Design
    places: Floats
    scores: Floats

    @classmethod
    def of(cls, problem: Problem, view: View, rng: np.random.Generator) -> "Novelty | None":
        """Return None if too few rows have the whole vector."""
        parts = [problem.encoding.numeric[j] for j in view.columns]
        whole = np.concatenate([t.select(parts).complete() for t in problem.tables.values()])
        sides = [np.flatnonzero(whole & (problem.design.sample == j)) for j in (0, 1)]
        if min(map(len, sides)) < 1 / RARE:
            return None
        rows = np.concatenate([each[spread_rows(len(each), _ROWS)] for each in sides])
        rows = rows[problem.design.take(rows).matched(rows >= 0)]
        design, encoded = problem.design.take(rows), problem.encoded(rows, single=True)
        if len(design.n_units) < 2 or min(design.n_units) < _FOLDS:
            return None
        places = view.components(encoded, rng).places(encoded)
        together = design.stratum if design.paired else design.unit
        assert together is not None
        fold = rng.permutation(together.max() + 1)[together] % _FOLDS
        return cls(rows, design, places, _out_of_fold(places, design.sample, fold))

    @cached_property
    def shares(self) -> tuple[Share, ...]:
        """How much of A is of a kind that B lacks, and the reverse, with 95% intervals."""
        found = []
        for side in (0, 1):
            middle, lower, upper = (self._beyond(side, each) for each in _LEFT_OUT)
            # Two rows each help to score the other, which at most doubles the variance (as in any
            # cross-validation). It does so where nothing is new, so the lower limit allows for it.
            ends = middle.value, lower.value - 2**0.5 * lower.half_width(), upper.interval()[1]
            size, low, high = np.clip(ends, 0, 1).tolist()
            found.append(Share(float(np.clip(size, low, max(low, high))), (low, max(low, high))))
        return tuple(found)

    def examples(self, count: int) -> tuple[Codes, ...]:
        """Return the places, among each sample's `rows`, of those that are least like the other."""
        return tuple(np.argsort(-self.scores[j, self.design.sample == j])[:count] for j in (0, 1))

    def _beyond(self, side: int, left_out: float) -> Estimate:
        """Estimate a share that is new.

        If B is A but for a share π, any region holds at least 1 − π times as much of B as of A. So
        a region's ratio bounds π from below, and meets it if the new rows all lie outside.
        """
        scores, own = self.scores[side], self.design.sample == side
        weights = np.ones(len(own)) if (w := self.design.balanced()) is None else w
        edge = np.quantile(scores[~own], 1 - left_out, weights=weights[~own], method="inverted_cdf")
        inside, design = scores <= edge, self.design
        units = design.stratum if design.paired else design.unit
        clusters = ClusterVariance(units, degrees_of_freedom=min(design.n_units) - 1)

        def share_of(rows: NDArray[np.bool_]) -> Estimate:
            shares = rows * weights / weights[rows].sum()
            return Estimate(shares @ inside, shares * (inside - shares @ inside), clusters)

        return 1 - share_of(own) / share_of(~own)


def _out_of_fold(places: Floats, sample: Codes, fold: Codes) -> Floats:
    """Fit kernel ridge regressions on the other folds. Scores count from the other sample's."""
    gram = squared_distances(places, places, np.float32)
    gram *= -2 / (gram.mean() or 1)
    np.exp(gram, out=gram)
    gram += 1
    whole, scores = residual_maker(gram, _RIDGE), np.zeros((2, len(sample)))
    for held in (fold == j for j in range(_FOLDS)):
        fit = FoldFit.without(held, whole)
        for side in (0, 1):
            own, other = (~held & (sample == j) for j in (side, 1 - side))
            new, baseline = _new_rows(fit.leave_one_out, own, other)
            scores[side, held] = (fit.predict(new) - baseline.mean()) / (baseline.std() or 1)
    return scores


def _new_rows(
    leave_one_out: Callable[[Floats], Floats], own: Mask, other: Mask
) -> tuple[Floats, Floats]:
    """Return a label for the rows that seem new, and the other sample's leave-one-out scores.

    Most of a sample is not new, so its label is a noisy one. Each round keeps it only on the rows
    that score higher than nearly all of the other sample, and fits again.
    """
    new: Floats = own.astype(np.float32)
    for _ in range(_ROUNDS):
        scores = leave_one_out(new)
        new = (own & (scores > np.quantile(scores[other], 1 - RARE))).astype(np.float32)
    return new, leave_one_out(new)[other]
