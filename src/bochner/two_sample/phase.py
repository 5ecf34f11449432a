"""Do two samples share one signal, whatever symmetric noise each carries?"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from bochner._compute.engine import Engine
from bochner._compute.threads import serial_blas
from bochner.embeddings.feature_map import FeatureMap, phase_bank
from bochner.inference.combine import Seed, check_resamples, fuse
from bochner.inference.nulls import SignFlips
from bochner.inference.options import BlockLength, DesignOptions, PerRow
from bochner.inference.result import TestResult
from bochner.two_sample.asymmetry import asymmetry_scores
from bochner.two_sample.samples import complete_samples
from bochner.two_sample.statistics import PHASES, votes

MIN_ALL_PAIRS = 20  # rows in each sample


def phase_test(
    x: Any,
    y: Any,
    *,
    groups: PerRow = None,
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
    samples = complete_samples(x, y, DesignOptions(groups, block_length), nan_policy=nan_policy)
    with serial_blas():
        if min(samples.n_rows) < MIN_ALL_PAIRS:
            method, scores = "sign_flip", asymmetry_scores(samples, n_resamples, engine, rng)
        else:
            encoding = samples.encoding
            features = FeatureMap(encoding, {"phase": phase_bank(encoding, rng)}, columns=True)
            buckets = samples.design.deal(rng, width=encoding.width)
            flips = SignFlips([samples.summarize(features, buckets, engine)], n_resamples, rng)
            method, scores = "all_pairs", votes(PHASES, flips)
    return samples.result(fuse(scores), method)
