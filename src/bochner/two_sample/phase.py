"""Do two samples share one signal, whatever symmetric noise each carries?"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from bochner._compute.engine import Engine
from bochner._compute.threads import serial_blas
from bochner._errors import check_choice
from bochner._random import Seed, seeded
from bochner.design.options import BlockLength, DesignOptions, PerRow
from bochner.design.problem import Problem, complete_problem
from bochner.embeddings.feature_map import FeatureMap, phase_bank
from bochner.inference.null_distribution import check_resamples
from bochner.inference.random_groups import RandomGroups
from bochner.inference.resampling import FeatureSums
from bochner.results.hypothesis_test import TestResult
from bochner.two_sample.differences import (
    MIN_ALL_PAIRS,
    asymmetry_scores,
    differences_in,
    smoothed_mean_embedding,
)
from bochner.two_sample.ranks import rank_sums
from bochner.two_sample.scoring import Schemes, component_z_scores, led_by_shifts
from bochner.two_sample.search import FeatureSearch, effort_of
from bochner.two_sample.statistics import FOUND_PHASES, PHASES


def phase_test(
    x: Any,
    y: Any,
    *,
    groups: PerRow = None,
    block_length: BlockLength = None,
    paired: PerRow = False,
    strata: PerRow = None,
    weights: PerRow = None,
    search: str = "auto",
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
    banks of random directions, along each column and where its `search` leads, and at ranks. It is
    calibrated by a wild bootstrap, so its level is approximate. Below 20 rows in a sample it runs
    the exact `asymmetry_test` instead, and with `paired` it looks at the differences within pairs,
    which is exact too. The result's `method` is then "sign_flip".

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
    engine, (seed, rng) = Engine(dtype, n_jobs, device), seeded(rng)
    effort = effort_of(search)
    options = DesignOptions(groups, block_length, paired, strata, weights)
    problem = complete_problem(x, y, options, nan_policy=nan_policy)
    design = problem.design
    with serial_blas():
        if min(problem.n_rows) < MIN_ALL_PAIRS and not design.paired:
            scores = asymmetry_scores(problem, n_resamples, engine, rng)
            return problem.result(scores.soft_maximum(), "sign_flip", seed)
        random_groups = design.assign(rng, width=problem.encoding.width)
        seen, random_groups = (
            differences_in(problem, random_groups, rng)
            if design.paired
            else (problem, random_groups)
        )
        phases = phase_sums(adjusted := seen.within_strata().adjusted, random_groups, engine, rng)
        sums = [phases, rank_sums(seen, phases.features.encoding, random_groups, engine)]
        sums += FeatureSearch(adjusted, random_groups, effort, engine, rng).sums(only_signal=True)
        schemes = Schemes.of(sums, random_groups, random_groups.draw(n_resamples, rng))
        asked = (*PHASES, *FOUND_PHASES)
        if design.paired:
            scores = component_z_scores(schemes.one_distribution(asked))
            return problem.result(led_by_shifts(scores, schemes.permuted), "sign_flip", seed)
        null = component_z_scores(schemes.one_signal(asked)).soft_maximum()
        return problem.result(null, "all_pairs", seed)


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
    problem = complete_problem(x, y, options, nan_policy=nan_policy)
    with serial_blas():
        if method == "sign_flip":
            z_scores = asymmetry_scores(problem, n_resamples, engine, rng)
            return problem.result(z_scores.soft_maximum(), method, seed)
        null, locations, bandwidth = smoothed_mean_embedding(problem, n_resamples, rng)
    return problem.result(null, method, seed, locations=locations.tolist(), bandwidth=bandwidth)


def phase_sums(
    problem: Problem, random_groups: RandomGroups, engine: Engine, rng: np.random.Generator
) -> FeatureSums:
    features = FeatureMap(problem.encoding, {"phase": phase_bank(problem.encoding, rng)}, True)
    return problem.summarize(features, random_groups, engine)
