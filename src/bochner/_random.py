"""Seeds and random signs."""

from numbers import Integral
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Seed: TypeAlias = np.random.Generator | int | None


def seeded(rng: Seed) -> tuple[int, np.random.Generator]:
    """Return a whole number that repeats a result when it is given as `rng`, and its generator."""
    seed = int(rng if isinstance(rng, Integral) else np.random.default_rng(rng).integers(2**53))
    return seed, np.random.default_rng(seed)


def random_signs(n: int, n_resamples: int, rng: np.random.Generator) -> NDArray[np.int8]:
    """Return a row of n times +1, which is the observed data, then rows of independent signs."""
    signs = 2 * rng.integers(2, size=(1 + n_resamples, n), dtype=np.int8) - 1
    signs[0] = 1
    return signs
