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
