"""Statistics of a change in how two columns vary together: a column for each pair.

The ratio φ(a, b) / (φ(a)·φ(b)) is 1 for independent columns, and is changed neither by a shift nor
by noise that each column has on its own. Symmetric noise that the columns share changes its modulus
but not its phase. The samples' ratios are cross-multiplied, so nothing is divided.
"""

import numpy as np

from bochner.embeddings.feature_map import PAIR_SIGNS, PAIR_STEPS
from bochner.inference.combine import Floats
from bochner.inference.estimate import Estimate, amplitude_contrast, phase_contrast
from bochner.inference.nulls import Null, Summaries

_MIN_VARYING_ROWS = 15  # off a column's commonest value, for its pairs to be near enough normal


def asymmetric(null: Null) -> Floats:
    return null.once(_moduli_and_phases)[1]


def symmetric(null: Null, *, numeric: bool) -> Floats:
    """Of the pairs of two `numeric` columns, or of the others. A category never carries noise."""
    features = null.source("pairs").features
    both = (features.pairs < len(features.encoding.numeric)).all(axis=1)
    return null.once(_moduli_and_phases)[0] * (both == numeric)


def _moduli_and_phases(null: Null) -> Floats:
    source, parts = null.source("pairs"), []
    for run in null.chunks("pairs"):
        joint_x, joint_y = null.means("pairs", run)
        used, places = np.unique(source.features.pairs[run], return_inverse=True)
        apart_x, apart_y = (_product(m, places) for m in null.means("axes", used, beside="pairs"))
        p, q = joint_x * apart_y, joint_y * apart_x
        contrasts = amplitude_contrast(p, q), phase_contrast(p, q)
        parts.append([null.whitened(null.terms(each)) for each in contrasts])
    return np.concatenate(parts, axis=2) * _varying(source)[source.features.pairs].all(axis=1)


def _product(margins: Estimate, pairs: np.ndarray) -> Estimate:
    """Return φ(a)·φ(±b) at the frequencies of each pair."""
    steps = margins.map(lambda each: each[..., PAIR_STEPS])
    mirrored = steps.map(lambda each: np.where(PAIR_SIGNS > 0, each, each.conj()))
    first = steps.map(lambda each: each.take(pairs[:, 0], axis=-2))
    return first * mirrored.map(lambda each: each.take(pairs[:, 1], axis=-2))


def _varying(source: Summaries) -> np.ndarray:
    """Say which encoded columns would have enough unusual rows in the smaller sample."""
    x, y = source.x, source.y
    total = x.n_rows + y.n_rows
    levels = (x.sums["levels"].sum(axis=0) + y.sums["levels"].sum(axis=0))[0] / total
    commonest = (x.totals["histograms"] + y.totals["histograms"]).max(axis=1) / total
    unusual = np.append(1 - commonest, np.minimum(levels, 1 - levels))
    return unusual * min(x.n_rows, y.n_rows) >= _MIN_VARYING_ROWS
