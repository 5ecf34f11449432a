"""Mixtures of normal distributions: fitted to parameters and summaries, then cut at the observed.

Given the summaries, each component is a linear regression of the parameters on them. So a mixture
is a regression adjustment that bends, and that keeps separate modes apart.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special
from sklearn.cluster import kmeans_plusplus

from bochner._arrays import Floats

_STEPS = 60
_AVERAGED = 6
_MOST = 64


@dataclass(frozen=True, eq=False)
class Mixture:
    """`log_shares` (k,), `means` (k, d) and `covariances` (k, d, d)."""

    log_shares: Floats
    means: Floats
    covariances: Floats

    @classmethod
    def fit(cls, x: Floats, k: int, rng: np.random.Generator) -> Self:
        """Fit by EM. One row's worth of the overall covariance keeps components from collapsing."""
        (n, d), powers = x.shape, _powers(x)
        guess = np.atleast_2d(np.cov(x.T)) / k ** (2 / d) + 1e-8 * np.eye(d)
        centers = kmeans_plusplus(x, k, random_state=int(rng.integers(2**31)))[0]
        member = np.eye(k)[(x @ centers.T - (centers**2).sum(axis=1) / 2).argmax(axis=1)]
        for _ in range(_STEPS if k > 1 else 1):
            sums = member.T @ powers
            counts = sums[:, :1] + 1e-9
            means, scatter = sums[:, 1 : 1 + d] / counts, sums[:, 1 + d :].reshape(k, d, d)
            scatter -= counts[..., None] * means[:, None] * means[..., None]
            found = cls(
                np.log(counts[:, 0] / n), means, (scatter + guess) / (1 + counts[..., None])
            )
            member = _relative(powers @ found._coefficients())[0]
            member /= member.sum(axis=1, keepdims=True)
        return found

    @classmethod
    def average(cls, parts: Sequence[Self]) -> Self:
        log_shares, *rest = map(
            np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)
        )
        return cls(log_shares - np.log(len(parts)), *rest)

    def log_density(self, x: Floats) -> Floats:
        found, coefficients = np.empty(len(x)), self._coefficients()
        for start in range(0, len(x), 1024):
            shares, top = _relative(_powers(x[start : start + 1024]) @ coefficients)
            found[start : start + 1024] = top + np.log(shares.sum(axis=1))
        return found

    def margin(self, columns: slice) -> "Mixture":
        return Mixture(
            self.log_shares, self.means[:, columns], self.covariances[:, columns, columns]
        )

    def given(self, last: Floats) -> "Mixture":
        """Return the distribution of the first columns, given the values of the last."""
        p = self.means.shape[1] - len(last)
        known, across = self.margin(slice(p, None)), self.covariances[:, p:, :p]
        slopes = np.linalg.solve(known.covariances, across).mT
        return Mixture(
            special.log_softmax(_powers(last[None])[0] @ known._coefficients()),
            self.means[:, :p] + (slopes @ (last - known.means)[..., None])[..., 0],
            self.covariances[:, :p, :p] - slopes @ across,
        )

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        own = rng.choice(len(self.means), n, p=special.softmax(self.log_shares))
        normal = rng.standard_normal((n, self.means.shape[1], 1))
        return self.means[own] + (np.linalg.cholesky(self.covariances)[own] @ normal)[..., 0]

    def _coefficients(self) -> Floats:
        """Each component's log share and log density is linear in a row's `_powers`."""
        precisions = np.linalg.inv(self.covariances)
        linear = (precisions @ self.means[..., None])[..., 0]
        volumes = np.linalg.slogdet(2 * np.pi * self.covariances)[1]
        constant = self.log_shares - (volumes + np.vecdot(linear, self.means)) / 2
        return np.column_stack([constant, linear, -precisions.reshape(len(linear), -1) / 2]).T


def fit_joint(draws: Floats, summaries: Floats, rng: np.random.Generator) -> Mixture:
    """Double the components while held-out summaries grow likelier, and average several fits."""
    x, p = np.hstack([draws, summaries]), draws.shape[1]
    held, rest = np.split(rng.permutation(x), [len(x) // 4])
    scores: dict[int, float] = {}
    for k in (
        2**j for j in range(_MOST.bit_length()) if 2**j <= max(1, len(rest) / x.shape[1] / 3)
    ):
        trial = Mixture.average([Mixture.fit(rest, k, rng) for _ in range(2)])
        likelihoods = trial.log_density(held) - trial.margin(slice(p)).log_density(held[:, :p])
        scores[k] = likelihoods.mean()
        if k >= 4 * (best := max(scores, key=scores.__getitem__)):
            break
    return Mixture.average([Mixture.fit(x, best, rng) for _ in range(_AVERAGED if best > 1 else 1)])


def _powers(x: Floats) -> Floats:
    return np.column_stack([np.ones(len(x)), x, (x[:, None] * x[..., None]).reshape(len(x), -1)])


def _relative(logs: Floats) -> tuple[Floats, Floats]:
    """Return each row's exponentials over its largest, and the log of that."""
    top = logs.max(axis=1)
    return np.exp((logs - top[:, None]).clip(-60), dtype=np.float32).astype(np.float64), top
