"""Reference values drawn from a fitted model, where there are no rows or groups to resample."""

from typing import Any

import numpy as np

from bochner._arrays import Floats
from bochner.inference.resampling import Contingency, Scheme


def split_counts(scheme: Scheme, totals: Floats, sizes: Any) -> Contingency:
    """Deal the rows of disjoint cells out to the two samples anew, after the observed counts.

    Each cell keeps its total, as in an exact test. Drawn from the pooled shares, rare cells would
    often be empty, and the data would stand out for having them.
    """
    totals = np.c_[totals, (sizes - totals.sum(axis=1)).clip(0)]  # the rows in no cell
    pooled, share = np.rint(totals.sum(axis=0)).astype(np.int64), sizes[0] / max(sum(sizes), 1)
    drawn = _generator(scheme).binomial(pooled, share, (scheme.n_draws - 1, len(pooled)))
    x, y = np.vstack([totals[0], drawn]), np.vstack([totals[1], pooled - drawn])
    n, k = (each.sum(axis=1, keepdims=True).clip(1e-9) for each in (x, y))
    return Contingency(x[:, :-1], y[:, :-1], n, k)


def chi_squares(scheme: Scheme, observed: Any, degrees_of_freedom: int) -> Floats:
    """Put observed chi-squares above draws from their distribution."""
    shape = scheme.n_draws - 1, len(observed)
    return np.vstack([observed, _generator(scheme).chisquare(degrees_of_freedom, shape)])


def normal_draws(covariance: Floats, n_resamples: int, rng: np.random.Generator) -> Floats:
    """Draw vectors of mean 0. No eigenvector's sign can change the symmetric root that is used."""
    values, vectors = np.linalg.eigh(covariance)
    root = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
    return rng.standard_normal((n_resamples, len(covariance))) @ root


def _generator(scheme: Scheme) -> np.random.Generator:
    rng = scheme.sources[0].totals_rng
    assert rng is not None, "only sketches have totals that are drawn anew"
    return rng
