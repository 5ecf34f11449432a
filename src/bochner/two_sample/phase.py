"""Do two samples share one signal, whatever symmetric noise each carries?"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from bochner._compute.engine import Engine
from bochner._compute.threads import serial_blas
from bochner.embeddings.feature_map import FeatureMap, phase_bank
from bochner.inference.combine import (
    Floats,
    Seed,
    check_resamples,
    fuse,
    permutation_pvalue,
)
from bochner.inference.design import Buckets
from bochner.inference.estimate import phase_contrast
from bochner.inference.inputs import BlockLength, Groups, complete_samples
from bochner.inference.nulls import Null, SignFlips, best_score, scores_of
from bochner.inference.result import TestResult
from bochner.two_sample.asymmetry import asymmetry_scores

MIN_ALL_PAIRS = 20  # rows in each sample
LOW = slice(5)  # the axis frequencies at which a phase is more than sampling error
_TOGETHER = 24  # columns that are whitened jointly


def phase_test(
    x: Any,
    y: Any,
    *,
    groups: Groups = None,
    block_length: BlockLength = None,
    n_resamples: int = 999,
    nan_policy: str = "raise",
    dtype: DTypeLike = "float32",
    device: Any = None,
    n_jobs: int | None = None,
    rng: Seed = None,
) -> TestResult:
    """Test whether two samples are one signal, each with its own additive symmetric noise.

    Under that null, g(ω) = Im(φ_X(ω) · conj φ_Y(ω)) is zero at every frequency. Its estimate is the
    mean of sin(ω·(x − y)) over all n·k pairs, and takes time O(n + k). The test looks at g in four
    banks of random directions and along each column, and calibrates it by a wild bootstrap, so its
    level is approximate. Below 20 rows in a sample it runs the exact `asymmetry_test` instead, and
    the result's `method` is then "sign_flip".

    A difference that is itself symmetric, such as a wider spread about the same centre, cannot be
    told from noise. The arguments are those of `mmd_test`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x, y = rng.exponential(size=(2, 500, 3))
    >>> phase_test(x, y + rng.normal(size=y.shape), rng=0).pvalue > 0.05
    True
    >>> phase_test(x, 2 - y, rng=0).pvalue  # a mirror image, of equal mean and variance
    0.001
    """
    check_resamples(n_resamples)
    engine, rng = Engine(dtype, n_jobs, device), np.random.default_rng(rng)
    samples = complete_samples(
        x, y, nan_policy=nan_policy, groups=groups, block_length=block_length
    )
    with serial_blas():
        if min(len(samples.x), len(samples.y)) < MIN_ALL_PAIRS:
            method, scores = "sign_flip", asymmetry_scores(samples, n_resamples, engine, rng)
        else:
            encoding = samples.encoding
            features = FeatureMap(encoding, {"phase": phase_bank(encoding, rng)}, columns=True)
            buckets = Buckets.deal(samples.x.units, samples.y.units, rng, width=encoding.width)
            flips = SignFlips(*samples.summarize(features, buckets, engine), n_resamples, rng)
            method, scores = "all_pairs", phase_scores(flips, len(encoding.numeric)).overall
    fused = fuse(scores)
    return samples.result(fused, permutation_pvalue(fused), method)


@dataclass(frozen=True)
class PhaseScores:
    """For each resample: scores of the phases as a whole, and a statistic of each shift."""

    overall: Floats
    locations: Floats


def phase_scores(null: Null, n_numeric: int) -> PhaseScores:
    """Look for a gap in phase: in random directions, along all axes, and along any one axis.

    An axis is seen twice. Its lowest frequency alone is best at a shift, and its low frequencies
    together at a change of shape.
    """
    banks = scores_of(null.statistics("phase", phase_contrast))
    if not n_numeric:
        return PhaseScores(banks, banks[:, :0])
    views = (slice(1), LOW)
    alone: list[list[Floats]] = [[], []]
    together = np.zeros((len(banks), len(views)))
    for start in range(0, n_numeric, _TOGETHER):
        columns = slice(start, min(start + _TOGETHER, n_numeric))
        phi_x, phi_y = null.means("axes", columns)
        gap = phase_contrast(phi_x[LOW], phi_y[LOW])
        for i, view in enumerate(views):
            alone[i].append(null.whitened(gap[view]))
            joined = gap[view].map(lambda each: each.reshape(*each.shape[:-2], 1, -1))
            together[:, i] += null.whitened(joined)[:, 0]
    locations, phases = map(np.hstack, alone)
    overall = np.hstack([banks, scores_of(together), best_score(locations), best_score(phases)])
    return PhaseScores(overall, locations)
