"""An outer kernel by random Fourier features, for a model that must keep no bag's embedding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from bochner._arrays import Floats, Indices
from bochner._compute.gram import squared_distances
from bochner.learn.ridge import Ridge, fit_ridges, median_apart
from bochner.sketches.parts import THRESHOLD

_N_TERMS = 3


@dataclass(frozen=True, eq=False)
class RandomRidge:
    """A `linear` function of the cosines and sines of random combinations of a bag's features.

    Each combination takes a few `columns`, so that the model stays small. The kernel is then a
    mean of Gaussian kernels, each on a few features, and has heavier tails than one on them all.
    """

    columns: Indices
    frequencies: Floats
    bandwidth: float
    linear: Ridge

    @property
    def penalty(self) -> Floats:
        return self.linear.penalty

    def __call__(self, features: Floats) -> Floats:
        return self.linear(_basis(features, self.columns, self.frequencies))

    def slopes(self, features: Floats, output: int) -> Floats:
        cos, sin = np.split(_basis(features, self.columns, self.frequencies), 2, axis=1)
        by_cos, by_sin = np.split(self.linear.coefficients[:, output], 2)
        starts = np.arange(len(self.columns) + 1) * self.columns.shape[1]
        entries = self.frequencies.ravel(), self.columns.ravel(), starts
        omega = csr_array(entries, shape=(len(self.columns), features.shape[1]))
        return (by_sin * cos - by_cos * sin) @ omega


def has_tiny(sizes: Floats) -> bool:
    """Whether some bag has so few effective rows that its features would give them away."""
    return bool(sizes.min() < THRESHOLD - 1e-6)


def fit_random_ridges(
    features: Floats,
    targets: Floats,
    weights: Floats,
    outer_widths: Sequence[float | None],
    **options: Any,
) -> Iterator[tuple[Ridge | RandomRidge, Floats]]:
    """As `fit_ridges`, but no model has landmarks."""
    (n_copies, n_bags, width), rng = features.shape, np.random.default_rng(0)
    some = features[0, rng.permutation(n_bags)[:256]]
    shape = int(np.clip(2**20 // (n_copies * n_bags), 512, 4096)), _N_TERMS
    for outer in outer_widths:
        if outer is None:
            yield from fit_ridges(features.copy(), targets, weights, [None], **options)
            continue
        bandwidth = outer * median_apart(squared_distances(some, some))
        columns = np.resize(rng.permutation(max(width, np.prod(shape))) % width, shape)
        frequencies = rng.normal(0, (width / _N_TERMS) ** 0.5 / bandwidth, shape)
        basis = _basis(features, columns, frequencies)
        ((linear, held_out),) = fit_ridges(basis, targets, weights, [None], **options)
        yield RandomRidge(columns, frequencies, bandwidth, linear), held_out


def _basis(features: Floats, columns: Indices, frequencies: Floats) -> Floats:
    angles = sum(features[..., j] * each for j, each in zip(columns.T, frequencies.T, strict=True))
    return np.concatenate([np.cos(angles), np.sin(angles)], axis=-1) / len(columns) ** 0.5
