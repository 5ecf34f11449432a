"""A change of level that proportional noise cannot explain.

Such noise may keep a column's mean, its mean logarithm, or something between. Either way it never
moves both in one direction, so that is what the statistic asks for.
"""

import numpy as np

from bochner._arrays import Floats
from bochner.embeddings.summary import ratio
from bochner.inference.resampling import Scheme


def both_averages(scheme: Scheme) -> Floats:
    """The lesser of two squared scores if they have one sign, beside resamples of just one."""
    p, q = scheme.means("averages", slice(None))
    draws = scheme.draws(scheme.influence(p - q))
    scores = ratio(draws, draws[1:].std(axis=0))
    lesser = scores[0].min(axis=1).clip(0) + scores[0].max(axis=1).clip(None, 0)
    return np.vstack([lesser, scores[1:, :, 0]]) ** 2
