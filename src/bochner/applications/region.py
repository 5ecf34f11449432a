"""The part of the prior that rounds of simulations have not ruled out.

The prior is only ever drawn from, so it needs no density, and its edges and tails stay exact.

The likelihood comes from a mixture of normal distributions, fitted to parameters and summaries and
then cut at the observed ones. Given the summaries, each component is a linear regression of the
parameters on them. So a mixture is a regression adjustment that bends, and keeps modes apart.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special
from sklearn.cluster import kmeans_plusplus

from bochner._arrays import Floats, Mask, spans
from bochner.applications.simulation import Prior

_BATCH = 50_000
_MOST_CELLS = 20_000_000  # drawn from the prior to fill a region
_FEWEST = 1_000
_LOST = 1e-3  # of the posterior under the root of the likelihood, which is wider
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
        for rows in spans(len(x), 1024):
            shares, top = _relative(_powers(x[rows]) @ coefficients)
            found[rows] = top + np.log(shares.sum(axis=1))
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


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The posterior of standardised parameters, over the distribution that they were drawn from."""

    center: Floats
    scale: Floats
    posterior: Mixture
    proposal: Mixture

    @classmethod
    def fit(cls, draws: Floats, statistics: Floats, rng: np.random.Generator) -> Self:
        """`statistics` are those of the observed rows, and then of each draw's."""
        center, scale = draws.mean(axis=0), np.where(np.ptp(draws, axis=0), draws.std(axis=0), 1)
        joint = fit_joint((draws - center) / scale, statistics[1:], rng)
        return cls(center, scale, joint.given(statistics[0]), joint.margin(slice(len(center))))

    def log(self, draws: Floats) -> Floats:
        z = (draws - self.center) / self.scale
        return self.posterior.log_density(z) - self.proposal.log_density(z)

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        return self.center + self.scale * self.posterior.sample(n, rng)


@dataclass(frozen=True, eq=False)
class Region:
    """Holds the prior's `draws` that reach the floor of every log likelihood in `cuts`.

    They are a `share` of the prior. `box` is around them, and spares most draws the cuts.
    """

    prior: Prior
    draws: Floats
    share: float = 1.0
    cuts: tuple[tuple[Likelihood, float], ...] = ()
    box: tuple[Floats | float, Floats | float] = (-np.inf, np.inf)

    @classmethod
    def whole(cls, prior: Prior, rng: np.random.Generator) -> Self:
        return cls(prior, prior.draw(4 * _BATCH, rng).reshape(4 * _BATCH, -1))

    def holds(self, draws: Floats) -> Mask:
        inside = np.asarray(((self.box[0] <= draws) & (draws <= self.box[1])).all(axis=1))
        for likelihood, floor in reversed(self.cuts):
            inside[inside] = likelihood.log(draws[inside]) >= floor
        return inside

    def at_rim(self, draws: Floats) -> Mask:
        """Say which draws were within a factor of e of being cut."""
        near = [likelihood.log(draws) < floor + 1 for likelihood, floor in self.cuts]
        return np.any([np.zeros(len(draws), bool), *near], axis=0)

    def cut(self, likelihood: Likelihood) -> "Region":
        logs = likelihood.log(self.draws)
        rising = np.sort(logs)
        lost = int(np.searchsorted(np.cumsum(special.softmax(rising / 2)), _LOST))
        floor = rising[max(0, min(lost, len(logs) - _FEWEST))]
        kept = self.draws[logs >= floor]
        low, high = kept.min(axis=0), kept.max(axis=0)
        box = 1.5 * low - high / 2, 1.5 * high - low / 2
        share = self.share * len(kept) / len(logs)
        return Region(self.prior, kept, share, (*self.cuts, (likelihood, floor)), box)

    def filled(self, size: int, rng: np.random.Generator) -> "Region":
        """Draw until there are about `size` draws, unless that would take too long."""
        wanted = min((size - len(self.draws)) / self.share, _MOST_CELLS / self.draws.shape[1])
        batches = (self.prior.draw(_BATCH, rng) for _ in range(int(np.ceil(wanted / _BATCH))))
        more = (each[self.holds(each)] for each in (b.reshape(_BATCH, -1) for b in batches))
        return replace(self, draws=np.vstack([self.draws, *more]))
