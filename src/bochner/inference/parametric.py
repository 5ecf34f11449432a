"""Reference values drawn from a fitted model, where there are no rows or buckets to resample."""

import numpy as np

from bochner._arrays import Floats


def normal_draws(covariance: Floats, n_resamples: int, rng: np.random.Generator) -> Floats:
    """Draw vectors of mean 0. No eigenvector's sign can change the symmetric root that is used."""
    values, vectors = np.linalg.eigh(covariance)
    root = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
    return rng.standard_normal((n_resamples, len(covariance))) @ root
