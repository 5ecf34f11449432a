"""Do two samples share one signal, whatever symmetric noise each carries?"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from bochner._compute.engine import Engine
from bochner._compute.threads import serial_blas
from bochner._errors import check_choice
from bochner._random import Seed, fixed_generator, seeded
from bochner.design.options import BlockLength, DesignOptions, PerRow
from bochner.design.problem import Problem, complete_problem
from bochner.embeddings.feature_map import FeatureMap, phase_bank
from bochner.inference.monte_carlo import SCORES_AFFORDABLE, check_resamples, until_decided
from bochner.inference.null_distribution import NullDistribution
from bochner.inference.random_groups import RandomGroups
from bochner.inference.resampling import FeatureSums
from bochner.results.hypothesis_test import TestResult
from bochner.two_sample.differences import (
    MIN_ALL_PAIRS,
    asymmetry_scores,
    differences_in,
    smoothed_mean_embedding,
)
from bochner.two_sample.local import sum_in_cells
from bochner.two_sample.ranks import rank_sums
from bochner.two_sample.scoring import (
    INVERSE_TEMPERATURE,
    Schemes,
    component_z_scores,
    led_by_shifts,
)
from bochner.two_sample.search import FeatureSearch, effort_of
from bochner.two_sample.statistics import FOUND_PHASES, LOCAL_PHASES, PHASES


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
    n_resamples: int | None = None,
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
            return problem.result(_asymmetry(problem, n_resamples, engine, rng), "sign_flip", seed)
        fixed = fixed_generator()
        seen, random_groups = problem, design.assign(fixed, width=problem.encoding.width)
        if design.paired:
            seen, random_groups = differences_in(problem, random_groups, fixed)
        phases = phase_sums(adjusted := seen.within_strata().adjusted, random_groups, engine, fixed)
        sums = [phases, rank_sums(seen, phases.features.encoding, random_groups, engine)]
        sums += FeatureSearch(adjusted, random_groups, effort, engine, fixed).sums(only_signal=True)
        sums += sum_in_cells(adjusted, adjusted.encoding, random_groups, engine)

        def test(n: int) -> NullDistribution:
            schemes = Schemes.of(sums, random_groups, random_groups.draw(n, rng))
            under = schemes.one_distribution if design.paired else schemes.one_signal
            tests = under((*PHASES, *FOUND_PHASES, *LOCAL_PHASES))
            z = component_z_scores(tests)
            if not design.paired:
                return z.soft_maximum()
            return led_by_shifts(tests, design.n_units[0], z.soft_maximum(INVERSE_TEMPERATURE))

        affordable = SCORES_AFFORDABLE / problem.encoding.width
        null = until_decided(test, n_resamples, affordable=affordable)
    return problem.result(null, "sign_flip" if design.paired else "all_pairs", seed)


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
    n_resamples: int | None = None,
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
            return problem.result(_asymmetry(problem, n_resamples, engine, rng), method, seed)
        null, locations, bandwidth = until_decided(
            lambda n: smoothed_mean_embedding(problem, n, rng),
            n_resamples,
            pvalues=lambda each: [each[0].pvalue],
        )
    return problem.result(null, method, seed, locations=locations.tolist(), bandwidth=bandwidth)


def _asymmetry(
    problem: Problem, n_resamples: int | None, engine: Engine, rng: np.random.Generator
) -> NullDistribution:
    return until_decided(
        lambda n: asymmetry_scores(problem, n, engine, rng).soft_maximum(), n_resamples
    )


def phase_sums(
    problem: Problem, random_groups: RandomGroups, engine: Engine, rng: np.random.Generator
) -> FeatureSums:
    features = FeatureMap(problem.encoding, {"phase": phase_bank(problem.encoding, rng)}, True)
    return problem.summarize(features, random_groups, engine)
