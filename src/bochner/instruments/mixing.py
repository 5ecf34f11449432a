"""Matrices that mix the standardised columns of one instrument into those of another."""

import numpy as np
from sklearn.covariance import ledoit_wolf
from sklearn.linear_model import RidgeCV

from bochner._arrays import Floats

_PENALTIES = np.geomspace(1e-6, 1e3, 37)  # for each row
_ITERATIONS = 30


def correlations(z: Floats) -> Floats:
    """Return the covariance of standardised rows, shrunk as far as their number calls for."""
    return ledoit_wolf(z, assume_centered=True)[0] + 1e-9 * np.eye(z.shape[1])


def by_transport(source: Floats, reference: Floats) -> Floats:
    """Return the map that gives the reference's covariance and moves rows least (Monge's)."""
    own = correlations(source)
    root, inverse = _power(own, 0.5), _power(own, -0.5)
    return inverse @ _power(root @ correlations(reference) @ root, 0.5) @ inverse


def by_regression(source: Floats, reference: Floats) -> Floats:
    """Predict what paired rows differ by, with the ridge that does best on pairs left out.

    So a few standards change only the directions that they cover.
    """
    ridge = RidgeCV(len(source) * _PENALTIES).fit(source, reference - source)
    return np.eye(source.shape[1]) + np.atleast_2d(ridge.coef_).T


def before_clipping(z: Floats, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Return each column's shift and stretch after which clipping leaves it its mean and sd.

    Clipping alone would move the mean inwards and narrow the spread. As in a Tobit model, these are
    moments of censored values, and a fixed-point iteration matches them.
    """
    shift, stretch = np.zeros(z.shape[1]), np.ones(z.shape[1])
    for j in np.flatnonzero(((z < low) | (z > high)).any(axis=0)):
        values = z[~np.isnan(z[:, j]), j]
        mean, sd = values.mean(), values.std()
        for _ in range(_ITERATIONS):
            clipped = (shift[j] + stretch[j] * values).clip(low[j], high[j])
            ratio = sd / clipped.std()
            shift[j], stretch[j] = mean + ratio * (shift[j] - clipped.mean()), ratio * stretch[j]
    return shift, stretch


def filled(z: Floats, covariance: Floats) -> Floats:
    """Give each missing cell the value that the rest of its row predicts."""
    gaps, z = np.isnan(z), np.nan_to_num(z)
    incomplete = np.flatnonzero(gaps.any(axis=1))
    precision = np.linalg.inv(covariance) if len(incomplete) else covariance
    patterns, which = np.unique(gaps[incomplete], axis=0, return_inverse=True)
    for i, lacking in enumerate(patterns):
        rows = incomplete[which == i]
        pulls = precision[lacking] @ z[rows].T
        z[np.ix_(rows, lacking)] = -np.linalg.solve(precision[np.ix_(lacking, lacking)], pulls).T
    return z


def _power(matrix: Floats, exponent: float) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * values.clip(1e-18) ** exponent @ vectors.T
