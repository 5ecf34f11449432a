"""Statistics of a change in how two columns vary together: a column for each pair.

The ratio φ(a, b) / (φ(a)·φ(b)) is 1 for independent columns, and is changed neither by a shift nor
by noise that each column has on its own. Symmetric noise that the columns share changes its modulus
but not its phase. The samples' ratios are cross-multiplied, so nothing is divided.
"""

import numpy as np

from bochner.embeddings.feature_map import PAIR_SIGNS, PAIR_STEPS
from bochner.embeddings.summary import ratio
from bochner.inference.combine import Floats
from bochner.inference.estimate import Estimate, amplitude_contrast, phase_contrast
from bochner.inference.multipliers import add_by
from bochner.inference.nulls import Null

_MIN_VARYING_ROWS = 15  # off a column's commonest value, for its pairs to be near enough normal


def asymmetric(null: Null) -> Floats:
    return null.once(_moduli_and_phases)[1]


def symmetric(null: Null, *, numeric: bool) -> Floats:
    """Of the pairs of two `numeric` columns, or of the others. A category never carries noise."""
    features = null.source("pairs").features
    both = (features.pairs < len(features.encoding.numeric)).all(axis=1)
    return null.once(_moduli_and_phases)[0] * (both == numeric)


def _moduli_and_phases(null: Null) -> Floats:
    source, parts, rows = null.source("pairs"), [], _varying_rows(null)
    # Only a level's own rows measure its pairs' covariance, and each frequency needs its share.
    of_level = source.features.pairs.max(axis=1) >= len(source.features.encoding.numeric)
    each_has = np.median(rows, axis=0).clip(_MIN_VARYING_ROWS) / len(PAIR_STEPS)
    measuring = np.where(of_level, each_has, np.inf)
    for run in null.chunks("pairs"):
        joint_x, joint_y = null.means("pairs", run, mixed=True)
        used, places = np.unique(source.features.pairs[run], return_inverse=True)
        apart_x, apart_y = (
            _product(m, places) for m in null.means("axes", used, mixed=True, beside="pairs")
        )
        p, q = joint_x * apart_y, joint_y * apart_x
        contrasts = amplitude_contrast(p, q), phase_contrast(p, q)
        parts.append([null.whitened(null.terms(each), rows=measuring[run]) for each in contrasts])
    return np.concatenate(parts, axis=2) * (rows >= _MIN_VARYING_ROWS)


def _product(margins: Estimate, pairs: np.ndarray) -> Estimate:
    """Return φ(a)·φ(±b) at the frequencies of each pair."""
    steps = margins.map(lambda each: each[..., PAIR_STEPS])
    mirrored = steps.map(lambda each: np.where(PAIR_SIGNS > 0, each, each.conj()))
    first = steps.map(lambda each: each.take(pairs[:, 0], axis=-2))
    return first * mirrored.map(lambda each: each.take(pairs[:, 1], axis=-2))


def _varying_rows(null: Null) -> Floats:
    """Return how many unusual rows the smaller sample would have in each pair's poorer column."""
    source = null.source("pairs")
    histograms, (levels, filled) = source.total("histograms"), source.read("levels", [0])
    shares = ratio(levels.sum(axis=0), filled.sum(axis=0))[0]
    unusual = np.append(
        1 - ratio(histograms.max(axis=1), histograms.sum(axis=1)), np.minimum(shares, 1 - shares)
    )
    present = add_by(source.read("pairs", slice(None))[1][..., 0], null.buckets.sample)
    weight = np.bincount(null.buckets.sample, null.weight)[:, None]
    shares = present / weight, (present.sum(axis=0) - present) / (weight.sum() - weight)
    tested = np.arange(null.n_draws) % (1 if len(weight) == 2 else len(weight))
    rows = np.minimum(*(n * share[tested] for n, share in zip(null.sizes, shares, strict=True)))
    return rows * unusual[source.features.pairs].min(axis=1)
