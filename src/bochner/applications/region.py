"""The part of the prior that rounds of simulations have not ruled out.

The prior is only ever drawn from, so it needs no density, and its edges and tails stay exact.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from bochner._arrays import Floats, Mask
from bochner.applications.mixture import Mixture, fit_joint
from bochner.applications.simulation import Prior

_BATCH = 50_000
_MOST_CELLS = 20_000_000  # drawn from the prior to fill a region
_FEWEST = 1_000
_LOST = 1e-3  # of the posterior under the root of the likelihood, which is wider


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
