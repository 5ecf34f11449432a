"""Exact tests that paired differences X − Y are symmetric about zero."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from bochner._arrays import Codes, Floats
from bochner._compute.engine import Engine
from bochner._compute.threads import serial_blas
from bochner._errors import check_choice
from bochner._random import Seed, random_signs, seeded
from bochner.design.options import BlockLength, DesignOptions, PerRow
from bochner.design.problem import Problem, complete_problem
from bochner.embeddings.feature_map import kernel_bank
from bochner.inference.null_distribution import NullDistribution, check_resamples
from bochner.kernels import Gaussian, grams, median_distance
from bochner.results.hypothesis_test import TestResult
from bochner.two_sample.sme import sme_statistics

_WIDTHS = (0.125, 0.25, 0.5, 1.0, 2.0)  # times the median distance between differences
_EXACT_PAIRS = 3_000
_FREQUENCIES = 256
_BUCKETS = 1024


def asymmetry_test(
    x: Any,
    y: Any,
    method: str = "sign_flip",
    *,
    groups: PerRow = None,
    block_length: BlockLength = None,
    paired: PerRow = False,
    strata: PerRow = None,
    weights: PerRow = None,
    n_resamples: int = 999,
    nan_policy: str = "raise",
    dtype: DTypeLike = "float32",
    device: Any = None,
    n_jobs: int | None = None,
    rng: Seed = None,
) -> TestResult:
    """Test exactly whether two samples are one signal plus symmetric noise.

    If they are, X − Y is symmetric about zero. Rows are paired at random, unless they are `paired`,
    and the null distribution comes from flipping the signs of the differences, so the level is
    exact at any size, unless there are weights. Only min(n, k) pairs are used:
    `phase_test` uses all n·k, and is usually more powerful.

    Parameters
    ----------
    method
        "sign_flip" combines MMD²(X − Y, Y − X) over five bandwidths, with random features beyond
        3,000 pairs. "sme" chooses up to ten locations and a bandwidth on a quarter of the pairs,
        and compares the two embeddings there on the rest. It runs in float64 on the processor.

    The other arguments are those of `mmd_test`.

    References
    ----------
    Law, Yau and Sejdinovic, "Testing and Learning on Distributions with Symmetric Noise
    Invariance", NeurIPS 2017.

    Examples
    --------
    >>> x, y = np.random.default_rng(0).exponential(size=(2, 300))
    >>> asymmetry_test(x, 2 - y, rng=0).pvalue < 0.05  # a mirror image, of equal mean and variance
    True
    """
    check_choice("method", method, ("sign_flip", "sme"))
    check_resamples(n_resamples)
    engine, (seed, rng) = Engine(dtype, n_jobs, device), seeded(rng)
    options = DesignOptions(groups, block_length, paired, strata, weights)
    samples = complete_problem(x, y, options, nan_policy=nan_policy)
    with serial_blas():
        if method == "sign_flip":
            z_scores = asymmetry_scores(samples, n_resamples, engine, rng)
            return samples.result(z_scores.soft_maximum(), method, seed)
        null, locations, bandwidth = sme_statistics(*_differences(samples, rng), n_resamples, rng)
    details = {"locations": locations.tolist(), "bandwidth": bandwidth}
    return samples.result(null, method, seed, **details)


def asymmetry_scores(
    samples: Problem, n_resamples: int, engine: Engine, rng: np.random.Generator
) -> NullDistribution:
    """Return the standardised MMD²(Z, −Z) of paired differences, for each flip and bandwidth."""
    z, units, weights = _differences(samples, rng)
    unit = median_distance(np.vstack([z, -z]))  # unchanged by flips, as exactness requires
    kernels = [Gaussian(unit * width) for width in _WIDTHS]
    if len(z) <= _EXACT_PAIRS:

        def odd_tiles(i: slice, j: slice) -> Iterator[Floats]:
            even, mirrored = (grams(kernels, z[i], side, engine.dtype) for side in (z[j], -z[j]))
            return (
                np.outer(weights[i], weights[j]) * each for each in map(np.subtract, even, mirrored)
            )

        signs = random_signs(int(units.max()) + 1, n_resamples, rng)
        forms, _ = engine.quadratic_forms(odd_tiles, signs.take(units, axis=1))
    else:
        buckets = units % _BUCKETS
        offsets = np.append(0, np.cumsum(np.bincount(buckets)))
        bank = kernel_bank(kernels, _FREQUENCIES, z.shape[1], rng)
        z, weights = (each[np.argsort(buckets, kind="stable")] for each in (z, weights))
        flips = random_signs(len(offsets) - 1, n_resamples, rng).astype(np.float64)
        sines = (
            engine.fourier_sums(z, block, offsets=offsets, weights=weights).imag for block in bank
        )
        forms = np.column_stack([((flips @ each) ** 2).mean(axis=1) for each in sines])
    return NullDistribution({"sign flips": forms}).with_ties(absolute=1e-5 * len(z)).z_scores()


def _differences(samples: Problem, rng: np.random.Generator) -> tuple[Floats, Codes, Floats]:
    """Return x − y for paired rows, with 0 where either is missing; their units; their weights."""
    halves, _ = samples.differences(rng)
    a, b = np.split(halves.pooled(), 2)
    design, n = halves.design, len(a)
    weights = np.ones(n) if design.weight is None else design.weight[:n] / design.weight.mean()
    return np.nan_to_num(a - b), design.unit[:n], weights
