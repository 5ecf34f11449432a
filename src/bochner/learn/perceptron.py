"""A trained network as plain arrays, so that it is saved and used without PyTorch."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from bochner._arrays import Floats, Mask
from bochner._compute.threads import serial_blas
from bochner.data.bags import Bags, bag_means, batches
from bochner.embeddings.bags import BagEmbedding


@dataclass(frozen=True, eq=False)
class Location:
    """Where a bag lies among the training bags: a feature for each column."""

    origin: Floats
    spread: Floats

    @classmethod
    def fit(cls, bags: Bags, shown: Mask | bool = True) -> "Location":
        """Columns that are not `shown` get a feature of 0."""
        means = bag_means(bags)
        middle, spread = np.median(means, axis=0), robust_sd(means, bags.values.std(axis=0))
        spread = np.where(spread > 1e-9 * np.abs(middle), spread, 1.0)
        return cls(middle, np.where(shown, spread, np.inf))

    def __call__(self, means: Floats) -> Floats:
        """The inverse sinh is nearly linear among ordinary bags, and reins in a wild one."""
        return np.arcsinh((means - self.origin) / (2 * self.spread))


@dataclass(frozen=True, eq=False)
class Network:
    """A bag's embeddings and location, then (weights, bias) layers with x·sigmoid(x) between.

    Batch normalisation is folded into the first layer, so no bag affects another's prediction.
    """

    embeddings: tuple[BagEmbedding, ...]
    location: Location | None
    layers: tuple[tuple[Floats, Floats], ...]

    @property
    def frequencies(self) -> Floats:
        return np.vstack([embedding.frequencies for embedding in self.embeddings])

    def __call__(self, bags: Bags, n_jobs: int | None = None) -> Floats:
        """Return shape (bags, outputs) for numeric bags."""
        with serial_blas():
            return np.vstack([self._outputs(part, n_jobs) for part in batches(bags, 1024)])

    def _outputs(self, bags: Bags, n_jobs: int | None) -> Floats:
        parts = [embedding(bags, n_jobs) for embedding in self.embeddings]
        z = np.hstack([*parts, self.location(bag_means(bags))] if self.location else parts)
        for depth, (weights, bias) in enumerate(self.layers):
            z = (z * expit(z) if depth else z) @ weights + bias
        return z


def robust_sd(means: Floats, otherwise: Floats) -> Floats:
    """Return each column's sd, but for wild bags; or `otherwise`, where nearly all are equal."""
    low, high = np.quantile(means, [0.05, 0.95], axis=0)
    return np.where(high > low, (high - low) / 3.29, otherwise)
