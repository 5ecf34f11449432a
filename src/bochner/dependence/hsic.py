"""The Hilbert–Schmidt independence criterion, and the test that is built on it."""

from dataclasses import replace
from typing import Any

import numpy as np

from bochner._compute.engine import Engine
from bochner._errors import InputError
from bochner._random import Seed, seeded
from bochner.dependence import estimates
from bochner.dependence.notes import note_on_series, warn
from bochner.dependence.resampling import Resampler, plan_resampling
from bochner.dependence.variables import (
    MIN_ROWS,
    Kernels,
    Variable,
    choose_method,
    line_up,
    variables_of,
)
from bochner.design.options import BlockLength, DesignOptions, PerRow
from bochner.kernels import Gaussian
from bochner.results.hypothesis_test import TestResult

_EXACT_ROWS = 10_000


def hsic(
    x: Any,
    y: Any,
    *more: Any,
    kernel: Kernels = None,
    unbiased: bool = False,
    normalize: bool = False,
    method: str = "auto",
    nan_policy: str = "raise",
    n_jobs: int | None = None,
    rng: Seed = None,
) -> float:
    """Measure how far variables are from independent.

    HSIC is the squared MMD between the joint distribution and the product of its margins. For Gram
    matrices K and L and the centring matrix H, the biased estimate is trace(HKH · HLH) / n².

    Parameters
    ----------
    x, y, *more
        Arrays or tables with the same rows, of numbers or categories. With more than two, the
        result is the joint criterion of Pfister et al. (2018), which takes radial kernels.
    kernel
        One kernel, or one for each variable. The default is `Gaussian()`. A kernel without a
        bandwidth gets its variable's median distance, on standardised columns. Any other works in
        the data's own units.
    unbiased
        Return the signed estimate of Song et al. (2012), which averages 0 under independence.
    normalize
        Divide by √(HSIC(x, x) · HSIC(y, y)), so that 1 is the most. A constant variable gives 0.
    method
        "exact" takes O(n²) time and O(n) memory; O(n log n) time for two single columns and the
        Brownian kernel. "features" approximates radial kernels in O(n) time, drawing from `rng`.
        "auto" is exact up to 10,000 rows.
    nan_policy
        "raise", or "omit" to leave out each row with a missing cell in any variable.

    References
    ----------
    Gretton, Bousquet, Smola and Schölkopf (2005), "Measuring statistical dependence with
    Hilbert-Schmidt norms".

    Examples
    --------
    >>> x = np.linspace(-1, 1, 101)
    >>> round(hsic(x, x, normalize=True), 2), round(hsic(x, x**2, normalize=True), 2)
    (1.0, 0.32)
    """
    if more and (unbiased or normalize):
        raise InputError("`unbiased` and `normalize` are defined for two variables only.")
    study = line_up(_by_name(x, y, *more), nan_policy=nan_policy, least=4 if unbiased else 2)
    variables = variables_of(study, kernel, default=Gaussian())
    if not more and method in ("auto", "exact") and estimates.can_sort(variables):
        return estimates.sorted_moments(*variables).hsic(unbiased=unbiased, normalize=normalize)
    exact = choose_method(method, variables, exact_rows=_EXACT_ROWS) == "exact"
    rng = np.random.default_rng(rng)
    if more and exact:
        return estimates.exact_joint(variables, n_jobs)
    if more:
        return estimates.feature_joint(variables, rng, n_jobs)
    a, b = variables
    moments = (
        estimates.exact_moments(a, b, n_jobs)
        if exact
        else estimates.feature_moments(a, b, rng, n_jobs)
    )
    return moments.hsic(unbiased=unbiased, normalize=normalize)


def hsic_test(
    x: Any,
    y: Any,
    *more: Any,
    kernel: Kernels = None,
    method: str = "auto",
    n_resamples: int = 999,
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
        The number of permutations. The smallest p-value is 1 / (1 + n_resamples).
    groups
        Where rows come in related groups: a column of any variable, which is then no part of that
        variable, or a label for each row. Whole groups are permuted, once brought to one size by
        thinning the large ones and leaving out the small. `n_rows` counts the rows that remain.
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
    >>> angle = np.random.default_rng(0).uniform(0, 2 * np.pi, 100)
    >>> hsic_test(np.cos(angle), np.sin(angle), rng=0).pvalue
    0.001
    """
    options = DesignOptions(groups, block_length, strata=strata, weights=weights)
    study = line_up(_by_name(x, y, *more), options, nan_policy=nan_policy, least=MIN_ROWS)
    study = warn(study, note_on_series(study.tables, study.design))
    seed, rng = seeded(rng)
    study, variables, resampler = plan_resampling(
        study, kernel, method, n_resamples, Engine(dtype, n_jobs), rng
    )

    def test(by: Resampler, a: Variable, b: Variable, **details: Any) -> TestResult:
        null = by.test(by.side(a), by.side(b))
        return study.result(null, by.method, seed, **by.details, **details)

    if not more:
        bandwidths = dict(zip(study.tables, (v.bandwidths for v in variables), strict=True))
        return test(resampler, *variables, bandwidths=bandwidths)

    k = len(variables)
    finer = replace(resampler, n_resamples=k * (n_resamples + 1) - 1)
    results = [
        test(finer, one, Variable.joined([v for v in variables if v is not one]))
        for one in variables
    ]
    pvalues = [min(1.0, round(k * result.pvalue, 12)) for result in results]
    best = results[np.argmin(pvalues)]
    details = {**best.details, "pvalues": dict(zip(study.tables, pvalues, strict=True))}
    return replace(best, pvalue=min(pvalues), details=details)


def _by_name(x: Any, y: Any, *more: Any) -> dict[str, Any]:
    return {"x": x, "y": y} | {f"more[{i}]": each for i, each in enumerate(more)}
