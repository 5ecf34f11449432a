"""Shares of levels beyond what covariates predict. Counts alone gain nothing from a prediction."""

from collections.abc import Mapping

import numpy as np

from bochner._arrays import Floats, add_by
from bochner.embeddings.summary import Summary
from bochner.inference.buckets import Buckets
from bochner.inference.resampling import Scheme, Summaries
from bochner.two_sample.samples import Samples


def unexplained_shares(scheme: Scheme) -> Floats:
    return scheme.statistics("level residuals", lambda p, q: p - q)


def residual_sums(
    residuals: Mapping[str, Floats], samples: Samples, buckets: Buckets, like: Summaries
) -> list[Summaries]:
    """Sum each category's residual indicators, in the buckets and with the weights of `like`."""
    names = like.features.encoding.levels
    if not (width := max((residuals[name].shape[1] for name in names), default=0)):
        return []
    assert buckets.of_row is not None
    weight = 1.0 if samples.design.weight is None else samples.design.weight[:, None]
    sums = np.zeros((len(buckets.sample), len(names), width))
    for j, name in enumerate(names):
        sums[:, j, : residuals[name].shape[1]] = add_by(weight * residuals[name], buckets.of_row)
    parts = zip(like.parts, np.split(sums, [len(like.parts[0].counts)]), strict=True)
    own = [Summary(p.counts, {"level residuals": each}, weights=p.weights) for p, each in parts]
    return [Summaries(like.features, own)]
