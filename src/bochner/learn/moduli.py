"""Has a Fourier network learned to ignore noise? The moduli of its embeddings tell."""

from typing import Any

import numpy as np

from bochner._arrays import Floats
from bochner._errors import InputError
from bochner._random import Seed
from bochner.data.bags import Bags, batches
from bochner.data.synthetic import add_noise
from bochner.embeddings.bags import BagSums
from bochner.learn.networks import BagNetClassifier, BagNetRegressor
from bochner.results.bags import Moduli


def embedding_moduli(
    model: BagNetRegressor | BagNetClassifier,
    X: Any,
    *,
    noise: float = 1.0,
    rng: Seed = None,
) -> Moduli:
    """Return the modulus of each bag's embedding at each of a fitted network's frequencies.

    Gaussian, Laplace or Student noise shrinks the modulus and leaves the phase. So a Fourier
    network whose moduli stay near 1 on noisy bags behaves like a phase model. For a phase network
    these are the moduli before scaling: one near 1/√rows means that its phase is mostly chance.
    Time is O(rows · frequencies · columns), and PyTorch is not needed.

    Parameters
    ----------
    noise, rng
        The noisy bags get Gaussian noise of up to `noise` times the variance within bags, drawn
        with this seed.

    Examples
    --------
    >>> from bochner.data.synthetic import gamma_bags
    >>> bags = gamma_bags(60, 50, rng=0)
    >>> model = BagNetRegressor(features="fourier", max_steps=50, random_state=0).fit(bags)
    >>> moduli = embedding_moduli(model, bags, rng=0)
    >>> moduli.learned.shape, bool(moduli.learned_noisy.mean() < moduli.learned.mean())
    ((60, 64), True)
    """
    if not isinstance(model, BagNetRegressor | BagNetClassifier):
        raise InputError(
            f"`model` must be a BagNetRegressor or BagNetClassifier; got a {type(model).__name__}."
        )
    clean = model._encode(X)
    frequencies = model.initial_frequencies_, model.network_.frequencies

    def moduli(bags: Bags) -> list[Floats]:
        sums = (
            BagSums.of(part, np.vstack(frequencies), model.n_jobs) for part in batches(bags, 1024)
        )
        return np.hsplit(np.vstack([np.abs(s.fourier / s.weight).clip(max=1) for s in sums]), 2)

    random_noisy, learned_noisy = moduli(add_noise(clean, noise, rng=rng))
    random, learned = moduli(clean)
    return Moduli(random, learned, random_noisy, learned_noisy, noise)
