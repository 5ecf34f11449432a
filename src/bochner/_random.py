"""Seeds and random signs."""

from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Seed: TypeAlias = np.random.Generator | int | None


def seeded(rng: Seed) -> tuple[int, np.random.Generator]:
    """Return a whole number that repeats a result when it is given as `rng`, and its generator."""
    seed = int(rng if isinstance(rng, Integral) else np.random.default_rng(rng).integers(2**53))
    return seed, np.random.default_rng(seed)


def fixed_generator(*key: int) -> np.random.Generator:
    """Return the source of a test's frequencies, random groups and folds.

    Those define its statistic, which must not follow the seed. Only the resamples do.
    """
    return np.random.default_rng(np.random.SeedSequence(key, spawn_key=(1,)))


def generator(random_state: Any) -> np.random.Generator:
    """Accept scikit-learn's `RandomState` too."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    return np.random.default_rng(random_state)


def random_signs(n: int, n_resamples: int, rng: np.random.Generator) -> NDArray[np.int8]:
    """Return a row of n times +1, which is the observed data, then rows of independent signs."""
    signs = 2 * rng.integers(2, size=(1 + n_resamples, n), dtype=np.int8) - 1
    signs[0] = 1
    return signs


def sign_patterns(n: int, n_resamples: int, rng: np.random.Generator) -> NDArray[np.int8]:
    """As `random_signs`, but if there is room for all 2ⁿ patterns, go through those in turn."""
    if 2**n > 1 + n_resamples:
        return random_signs(n, n_resamples, rng)
    patterns = np.append(0, 1 + fixed_generator().permutation(2**n - 1))
    bits = np.resize(patterns, 1 + n_resamples)[:, None] >> np.arange(n) & 1
    return (1 - 2 * bits).astype(np.int8)
