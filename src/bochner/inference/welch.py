"""Tests of a shift between small samples that may vary differently."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats
from bochner._random import random_signs
from bochner.embeddings.summary import ratio
from bochner.inference.estimate import Estimate
from bochner.inference.random_groups import RandomGroups, Resamples
from bochner.inference.resampling import ALL, FeatureSums
from bochner.inference.wild_bootstrap import SignFlips


class WelchFlips(SignFlips):
    """Sign flips of single groups of two samples, in one stratum, with Welch's correction.

    Flipping groups in random pairs is exact, but halves the degrees of freedom, and the p-value
    follows the pairing. Flipping them singly acts as if the samples varied alike. So the observed
    square counts for no more than Welch's statistic does, with the degrees of freedom of
    Krishnamoorthy and Yu (Statistics & Probability Letters 66, 2004).
    """

    def __init__(
        self, sources: Sequence[FeatureSums], random_groups: RandomGroups, draw: Resamples
    ) -> None:
        singly = np.arange(len(random_groups.sample))
        if random_groups.bootstrap_cluster.max() < singly[-1]:
            signs = random_signs(len(singly), len(draw.signs) - 1, draw.generator())
            draw = draw._replace(signs=signs)
        super().__init__(sources, replace(random_groups, clusters=singly), draw)

    def means(
        self, name: str, blocks: Any, some: slice = ALL, *, mixed: bool = False, beside: str = ""
    ) -> tuple[Estimate, Estimate]:
        return super().means(name, blocks, some, mixed=True, beside=beside)  # for plain residuals

    def whitened(
        self, influence: Floats, ridge: float | None = None, rows: Any = np.inf
    ) -> NDArray[np.float32]:
        return super().whitened(influence, ridge or 1e-3, rows)

    def _squares(self, draws: Floats, terms: Floats) -> NDArray[np.float32]:
        squares, terms = super()._squares(draws, terms), terms.astype(np.float64)
        samples = [self.random_groups.sample == j for j in (0, 1)]
        counts = [max(own.sum(), 2) for own in samples]
        parts = [_covariance(terms[:, own], self.weight[own]) for own in samples]
        # The terms are whitened, so whatever else is in their covariance makes up the identity.
        ridge = np.eye(terms.shape[2]) - terms.mT @ terms
        inverse = np.linalg.pinv(ridge + sum(parts), hermitian=True)
        welch = np.einsum("bi,bij,bj->b", draws[0], inverse, draws[0]).clip(0)
        spread = sum(_traces(p @ inverse) / (n - 1) for p, n in zip(parts, counts, strict=True))
        freedom = ratio(_traces(sum(parts) @ inverse), np.asarray(spread))
        # A flipped square is bounded by its number of terms. That is ν + 1 if the samples vary
        # alike. If one dominates, its few large terms thin the flips' tail, and ν is about right.
        n_terms = (freedom * (1 + 2 / (sum(counts) - 2)) - 1).clip(0)
        bounded = ratio(n_terms * welch, freedom + welch)
        squares[0] = np.where(freedom > 0, np.minimum(squares[0], bounded), squares[0])
        return squares


def _covariance(terms: Floats, weights: Floats) -> Floats:
    """Return the unbiased covariance of the sum of one sample's terms: (blocks, m, m)."""
    errors = terms - (weights / weights.sum())[:, None] * terms.sum(axis=1, keepdims=True)
    return errors.mT @ errors * len(weights) / max(len(weights) - 1, 1)


def _traces(a: Any) -> Floats:
    return np.linalg.trace(a @ a) + np.linalg.trace(a) ** 2
