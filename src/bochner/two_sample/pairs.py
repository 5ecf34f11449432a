"""Statistics of a change in how two columns vary together: a column for each pair.

The ratio φ(a, b) / (φ(a)·φ(b)) is 1 for independent columns, and is changed neither by a shift nor
by noise that each column has on its own. Symmetric noise that the columns share changes its modulus
but not its phase. The samples' ratios are cross-multiplied, so nothing is divided.
"""

import numpy as np

from bochner._arrays import Floats, add_by
from bochner.embeddings.feature_map import PAIR_SIGNS, PAIR_STEPS
from bochner.embeddings.summary import ratio
from bochner.inference.estimate import Estimate, amplitude_contrast, phase_contrast
from bochner.inference.resampling import Scheme

_MIN_VARYING_ROWS = 15  # off a column's commonest value, for its pairs to be near enough normal


def asymmetric(scheme: Scheme) -> Floats:
    return scheme.once(_moduli_and_phases)[1]


def symmetric(scheme: Scheme, *, numeric: bool) -> Floats:
    """Of the pairs of two `numeric` columns, or of the others. A category never carries noise."""
    features = scheme.source("pairs").features
    both = (features.pairs < len(features.encoding.numeric)).all(axis=1)
    return scheme.once(_moduli_and_phases)[0] * (both == numeric)


def _moduli_and_phases(scheme: Scheme) -> Floats:
    source, parts, rows = scheme.source("pairs"), [], _varying_rows(scheme)
    # Only a level's own rows measure its pairs' covariance, and each frequency needs its share.
    of_level = source.features.pairs.max(axis=1) >= len(source.features.encoding.numeric)
    each_has = np.median(rows, axis=0).clip(_MIN_VARYING_ROWS) / len(PAIR_STEPS)
    measuring = np.where(of_level, each_has, np.inf)
    for run in scheme.chunks("pairs"):
        joint_x, joint_y = scheme.means("pairs", run, mixed=True)
        used, places = np.unique(source.features.pairs[run], return_inverse=True)
        apart_x, apart_y = (
            _product(m, places) for m in scheme.means("axes", used, mixed=True, beside="pairs")
        )
        p, q = joint_x * apart_y, joint_y * apart_x
        contrasts = amplitude_contrast(p, q), phase_contrast(p, q)
        parts.append(
            [scheme.whitened(scheme.influence(each), rows=measuring[run]) for each in contrasts]
        )
    return np.concatenate(parts, axis=2) * (rows >= _MIN_VARYING_ROWS)


def _product(margins: Estimate, pairs: np.ndarray) -> Estimate:
    """Return φ(a)·φ(±b) at the frequencies of each pair."""
    steps = margins.map(lambda each: each[..., PAIR_STEPS])
    mirrored = steps.map(lambda each: np.where(PAIR_SIGNS > 0, each, each.conj()))
    first = steps.map(lambda each: each.take(pairs[:, 0], axis=-2))
    return first * mirrored.map(lambda each: each.take(pairs[:, 1], axis=-2))


def _varying_rows(scheme: Scheme) -> Floats:
    """Return how many unusual rows the smaller sample would have in each pair's poorer column."""
    source = scheme.source("pairs")
    histograms, (levels, filled) = source.total("histograms"), source.read("levels", [0])
    shares = ratio(levels.sum(axis=0), filled.sum(axis=0))[0]
    unusual = np.append(
        1 - ratio(histograms.max(axis=1), histograms.sum(axis=1)), np.minimum(shares, 1 - shares)
    )
    present = add_by(source.read("pairs", slice(None))[1][..., 0], scheme.buckets.sample)
    weight = np.bincount(scheme.buckets.sample, scheme.weight)[:, None]
    shares = present / weight, (present.sum(axis=0) - present) / (weight.sum() - weight)
    tested = np.arange(scheme.n_draws) % (1 if len(weight) == 2 else len(weight))
    rows = np.minimum(*(n * share[tested] for n, share in zip(scheme.sizes, shares, strict=True)))
    return rows * unusual[source.features.pairs].min(axis=1)
