"""Tests of independence, of joint independence and of three-way interaction, all by HSIC."""

from dataclasses import replace
from functools import partial
from typing import Any

from bochner._compute.engine import Engine
from bochner._random import Seed, seeded
from bochner.dependence.resampling import HsicResampler, plan_resampling
from bochner.dependence.variables import (
    MIN_ROWS,
    Kernels,
    Variable,
    by_name,
    line_up,
)
from bochner.design.options import BlockLength, DesignOptions, PerRow
from bochner.design.study import Study
from bochner.inference.null_distribution import NullDistribution
from bochner.results.hypothesis_test import TestResult


def hsic_test(
    x: Any,
    y: Any,
    *more: Any,
    kernel: Kernels = None,
    method: str = "auto",
    n_resamples: int | None = None,
    groups: PerRow = None,
    block_length: BlockLength = None,
    strata: PerRow = None,
    weights: PerRow = None,
    nan_policy: str = "raise",
    dtype: str = "float32",
    n_jobs: int | None = None,
    rng: Seed = None,
) -> TestResult:
    """Test whether variables are independent, against a relation of any shape.

    This is a permutation test, so its level holds at any size and by either method, provided that
    the rows, or else the groups or blocks, are independent of one another. With weights that
    differ within a stratum, or groups or blocks that span strata, it flips signs instead, and the
    level is approximate.

    Parameters
    ----------
    x, y, *more
        Arrays or tables with the same rows, of numbers or categories. With k > 2 variables the null
        is joint independence. Each is then tested against all the others together, with k times the
        resamples, and the p-value is k times the smallest.
    kernel
        One kernel, or one for each variable, as in `hsic`. By default each variable gets up to five
        Gaussian bandwidths on standardised columns, and all pairs of them make one p-value.
    method
        "exact" takes O(n² log n) time and O(n) memory. "features" uses random Fourier features in
        O(n) time, and may pass over a random 1 row in 200. "auto" is exact up to 3,000 rows.
        With strata or weights it is exact up to 250 rows, and "exact" takes up to 2,000.
    n_resamples
        The number of permutations: by default 999, and more while the p-value is borderline, as in
        `mmd_test`. The smallest p-value is 1 / (1 + n_resamples).
    groups
        Where rows come in related groups: a column of any variable, which is then no part of that
        variable, or a label for each row. Whole groups are permuted, once brought to one size by
        thinning the large ones and leaving out the small. `n_rows` counts the rows that remain.
        By default the unit is found in the data, as in `mmd_test`; False says that it is the row.
    block_length
        For time series: permute blocks of at least this many rows, or "auto", as in `mmd_test`.
    strata
        Each row's site or batch, given as `groups` is. The null is then independence within every
        stratum, and the statistic pools the strata, each centred on its own means.
    weights
        Sampling weights, given as `groups` is. The null is then independence in the population
        that the rows stand for. Their scale does not matter; see ``details["effective_rows"]``.
    nan_policy
        "raise", or "omit" to leave out each row with a missing cell in any variable.
    dtype
        The precision of the kernels' values: "float32" or "float64".

    Returns
    -------
    TestResult
        With one kernel for each variable, `statistic` is the biased HSIC. With several, it is a
        soft maximum of their standardised values. `details` has each variable's "bandwidths" or,
        for k > 2, its adjusted p-value against the others, in "pvalues". Its "null" is
        "permutations" or "sign flips". With the first, "units" says how many rows, groups or
        blocks there were to permute and how many rows each had.

    References
    ----------
    Gretton, Fukumizu, Teo, Song, Schölkopf and Smola (2008), "A kernel statistical test of
    independence".

    Examples
    --------
    >>> import numpy as np
    >>> angle = np.random.default_rng(0).uniform(0, 2 * np.pi, 100)
    >>> hsic_test(np.cos(angle), np.sin(angle), rng=0).pvalue
    0.001
    """
    options = DesignOptions(groups, block_length, strata=strata, weights=weights)
    study = line_up(by_name(x, y, *more), options, nan_policy=nan_policy, least=MIN_ROWS)
    seed, rng = seeded(rng)
    study, variables, resampler = plan_resampling(
        study, kernel, method, n_resamples, Engine(dtype, n_jobs), rng
    )
    test = _test_jointly if more else _test_two
    return resampler.until_decided(partial(test, study, variables, seed), n_resamples)


def _test_two(
    study: Study, variables: list[Variable], seed: int, resampler: HsicResampler
) -> TestResult:
    null = resampler.test(*map(resampler.centered, variables))
    widths = dict(zip(study.tables, (v.bandwidths for v in variables), strict=True))
    return study.result(null, resampler.method, seed, **resampler.details, bandwidths=widths)


def _test_jointly(
    study: Study, variables: list[Variable], seed: int, resampler: HsicResampler
) -> TestResult:
    k, nulls = len(variables), {}
    finer = replace(resampler, n_resamples=k * (resampler.n_resamples + 1) - 1)
    for name, one in zip(study.tables, variables, strict=True):
        others = Variable.joined([v for v in variables if v is not one])
        nulls[name] = finer.test(finer.centered(one), finer.centered(others))
    pvalues = {name: min(1.0, round(k * null.pvalue, 12)) for name, null in nulls.items()}
    best = min(pvalues, key=pvalues.__getitem__)
    result = study.result(nulls[best], finer.method, seed, **finer.details, pvalues=pvalues)
    return replace(result, pvalue=pvalues[best])


def interaction_test(
    x: Any,
    y: Any,
    z: Any,
    *,
    kernel: Kernels = None,
    method: str = "auto",
    n_resamples: int | None = None,
    groups: PerRow = None,
    block_length: BlockLength = None,
    strata: PerRow = None,
    weights: PerRow = None,
    nan_policy: str = "raise",
    dtype: str = "float32",
    n_jobs: int | None = None,
    rng: Seed = None,
) -> TestResult:
    """Test for a three-way (Lancaster) interaction.

    The statistic is mean(K ∘ L ∘ M), for the three centred Gram matrices. The null is that *some*
    variable is independent of the other two together, whatever the relation between those two.
    That can happen in three ways, so each variable is permuted in turn, and the p-value is the
    largest of the three. It is valid under each way, and conservative if all three hold.

    A small p-value says that the joint distribution does not split into two independent parts. It
    does not say which variable is a cause: a chain x → y → z can give one too.

    Options and cost are those of `hsic_test`, run three times.

    Returns
    -------
    TestResult
        That of the permutation test with the largest p-value. `details["pvalues"]` has all three,
        each under the name of the variable that was permuted.

    References
    ----------
    Sejdinovic, Gretton and Bergsma (2013), "A kernel test for three-variable interactions".
    Rubenstein, Chwialkowski and Gretton (2016) show that the three tests need no correction.

    Examples
    --------
    >>> import numpy as np
    >>> x, y = np.random.default_rng(0).normal(size=(2, 200))
    >>> interaction_test(x, y, np.sign(x * y), rng=0).pvalue
    0.001
    """
    options = DesignOptions(groups, block_length, strata=strata, weights=weights)
    study = line_up({"x": x, "y": y, "z": z}, options, nan_policy=nan_policy, least=MIN_ROWS)
    seed, rng = seeded(rng)
    study, variables, resampler = plan_resampling(
        study, kernel, method, n_resamples, Engine(dtype, n_jobs), rng
    )
    return resampler.until_decided(partial(_test_three, study, variables, seed), n_resamples)


def _test_three(
    study: Study, variables: list[Variable], seed: int, resampler: HsicResampler
) -> TestResult:
    centered = [resampler.centered(variable) for variable in variables]
    nulls = {
        name: resampler.test(resampler.product(centered[i - 1], centered[i - 2]), centered[i])
        for i, name in enumerate(study.tables)
    }
    details = resampler.details | {"pvalues": {name: null.pvalue for name, null in nulls.items()}}
    all_three = NullDistribution({name: null.decisive for name, null in nulls.items()})
    return study.result(all_three, resampler.method, seed, **details)
