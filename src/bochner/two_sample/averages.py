"""A change of level that proportional noise cannot explain.

Such noise may keep a column's mean, its mean logarithm, or something between. Either way it never
moves both in one direction, so that is what the statistic asks for.
"""

from collections.abc import Mapping

import numpy as np

from bochner._arrays import Floats
from bochner.data.encoding import Encoding
from bochner.embeddings.feature_map import FeatureMap
from bochner.embeddings.summary import Summary, ratio
from bochner.inference.buckets import Buckets
from bochner.inference.resampling import Scheme, Summaries


def both_averages(scheme: Scheme) -> Floats:
    """The lesser of two squared scores if they have one sign, beside resamples of just one."""
    p, q = scheme.means("averages", slice(None))
    draws = scheme.draws(scheme.influence(p - q))
    scores = ratio(draws, draws[1:].std(axis=0))
    lesser = scores[0].min(axis=1).clip(0) + scores[0].max(axis=1).clip(None, 0)
    return np.vstack([lesser, scores[1:, :, 0]]) ** 2


def average_sums(
    columns: Mapping[str, Floats], encoding: Encoding, buckets: Buckets, weights: Floats | None
) -> Summaries:
    """Sum the positive values of some columns, given for both samples, and their logarithms."""
    assert buckets.of_row is not None
    of_row, own = buckets.of_row, np.ones(len(buckets.of_row)) if weights is None else weights

    def total(values: Floats) -> Floats:
        return np.bincount(of_row, own * values, len(buckets.sample)).astype(float)

    sums = np.zeros((len(buckets.sample), len(columns), 3))
    for j, column in enumerate(columns.values()):
        relative = np.where(positive := column > 0, column / np.median(column[positive]), 1)
        sums[:, j] = np.transpose([*map(total, (relative - 1, np.log(relative), ~positive))])
    counts = np.bincount(of_row, minlength=len(buckets.sample)).astype(float)
    totals = None if weights is None else np.c_[total(own**0), total(own)]
    summary = Summary(counts, {"averages": sums[..., :2]}, {}, {"averages": sums[..., 2:]}, totals)
    return Summaries(FeatureMap(encoding.select(columns)), [summary])
