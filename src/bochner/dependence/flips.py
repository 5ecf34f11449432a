"""HSIC under random signs of its terms: a wild bootstrap, for rows that cannot change places.

The weighted cross-covariance of centred features is a sum with one term for each unit. If x and y
are independent in the population, those terms have mean 0, however the rows were selected.
"""

from dataclasses import dataclass, replace

import numpy as np

from bochner._arrays import Floats, spans
from bochner._compute.threads import ordered_map
from bochner._random import random_signs
from bochner.dependence.centering import Features, Tiles
from bochner.dependence.weighting import Weighting
from bochner.inference.buckets import Codes, split_by

_BUCKETS = 256  # each holds a matrix of x's features by y's
_AT_ONCE = 256  # resamples
_ROWS_AT_ONCE = 4_096


@dataclass(frozen=True, eq=False)
class Flips:
    """Each row's bucket, and each bucket's sign in each resample: shape (resamples, buckets)."""

    weighting: Weighting
    bucket: Codes
    signs: Codes

    @classmethod
    def draw(cls, weighting: Weighting, n_resamples: int, rng: np.random.Generator) -> "Flips":
        design = replace(weighting.design, unit=weighting.bootstrap_cluster, stratum=None)
        buckets = design.deal(rng, most=_BUCKETS)
        assert buckets.of_row is not None
        signs = random_signs(len(buckets.sample), n_resamples, rng)
        return cls(weighting, buckets.of_row, signs[1:])


def exact_flipped(x: Tiles, y: Tiles, flips: Flips, n_jobs: int | None) -> Floats:
    """Return mᵀ(K ∘ L)m / n², with m the weights and then the flipped weights.

    The shape is (1 + resamples, x kernels, y kernels).
    """
    ks, ls = (tiles(slice(None), slice(None)) for tiles in (x, y))

    def forms(m: Floats) -> Floats:
        m = m.astype(ks[0].dtype)
        each = [[np.sum(m @ (k * g) * m, axis=1, dtype=np.float64) for g in ls] for k in ks]
        return np.moveaxis(np.array(each), -1, 0)

    def work(some: slice) -> Floats:
        return forms(flips.signs[some][:, flips.bucket] * flips.weighting.when_flipped)

    draws = ordered_map(work, spans(len(flips.signs), 4 * _AT_ONCE), n_jobs)
    return np.concatenate([forms(flips.weighting.weight[None]), *draws]) / len(flips.bucket) ** 2


def feature_flipped(x: Features, y: Features, flips: Flips, n_jobs: int | None) -> Floats:
    """Return the same from features, in time linear in the rows."""
    factors = np.stack([flips.weighting.weight, flips.weighting.when_flipped])
    members = split_by(np.arange(len(flips.bucket)), flips.bucket)
    longest = max(map(len, members))

    def add_up(some: slice) -> Floats:
        """Do a few buckets as one stack, filled to one length with rows of weight 0."""
        rows = np.full((some.stop - some.start, longest), -1)
        for row, own in zip(rows, members[some], strict=True):
            row[: len(own)] = own
        total = []
        for run in spans(longest, _ROWS_AT_ONCE):
            part = rows[:, run]
            a, b = (side.of(part.ravel()).reshape(*part.shape, -1) for side in (x, y))
            weights = (factors[:, part] * (part >= 0)).astype(a.dtype)
            total.append((a * weights[..., None]).mT @ b)
        return np.sum(total, axis=0)

    stacks = spans(len(members), max(1, _ROWS_AT_ONCE // longest))
    observed, terms = np.concatenate(list(ordered_map(add_up, stacks, n_jobs)), axis=1)

    def lengths(sums: Floats) -> Floats:
        squares = np.square(sums, dtype=np.float64).reshape(-1, *terms.shape[1:])
        return x.weights.T @ squares @ y.weights

    def work(some: slice) -> Floats:
        return lengths(flips.signs[some].astype(terms.dtype) @ terms.reshape(len(terms), -1))

    draws = ordered_map(work, spans(len(flips.signs), _AT_ONCE), n_jobs)
    return np.concatenate([lengths(observed.sum(axis=0)), *draws]) / len(flips.bucket) ** 2
