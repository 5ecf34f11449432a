"""What tests of paired samples share: the sums of the differences, and their part in a p-value."""

from dataclasses import replace

import numpy as np

from bochner._compute.engine import Engine
from bochner.design.problem import Problem
from bochner.embeddings.feature_map import FeatureMap, phase_bank
from bochner.inference.buckets import Buckets
from bochner.inference.null_distribution import NullDistribution
from bochner.inference.resampling import Scheme, Summaries
from bochner.two_sample.scoring import INVERSE_TEMPERATURE, component_tests, component_z_scores
from bochner.two_sample.statistics import LOCATION, Statistic

_ODDS_OF_A_SHIFT = 3.0


def differences_in(
    samples: Problem, buckets: Buckets, rng: np.random.Generator
) -> tuple[Problem, Buckets]:
    """Return the differences within pairs, in the buckets that the pairs have."""
    assert buckets.of_row is not None
    differences, rows = samples.differences(rng)
    return differences, replace(buckets, of_row=buckets.of_row[rows])


def phase_sums(
    samples: Problem, buckets: Buckets, engine: Engine, rng: np.random.Generator
) -> Summaries:
    features = FeatureMap(samples.encoding, {"phase": phase_bank(samples.encoding, rng)}, True)
    return samples.summarize(features, buckets, engine)


def led_by_shifts(
    z_scores: NullDistribution, differences: Scheme, location: Statistic = LOCATION
) -> NullDistribution:
    """Combine z-scores, with most weight on a shift within pairs: what pairing is there to see."""
    shift = component_z_scores(component_tests([location], differences))
    shift += np.log(_ODDS_OF_A_SHIFT) / INVERSE_TEMPERATURE
    rest = z_scores.soft_maximum(INVERSE_TEMPERATURE)
    return NullDistribution.joined([rest, shift]).soft_maximum(INVERSE_TEMPERATURE)
