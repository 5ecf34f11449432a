"""Do two samples come from one distribution?"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bochner._compute.angles import PANEL
from bochner._compute.engine import Engine
from bochner._compute.threads import serial_blas
from bochner._errors import InputError, check_choice
from bochner._random import Seed, fixed_generator, seeded
from bochner.design.options import BlockLength, DesignOptions, PerRow
from bochner.design.problem import Problem, complete_problem
from bochner.embeddings.feature_map import FeatureMap, kernel_bank
from bochner.inference.monte_carlo import STAGES, check_resamples, until_decided
from bochner.inference.null_distribution import NullDistribution
from bochner.inference.permutation import Permutations
from bochner.kernels import Kernel, has_spectrum
from bochner.results.hypothesis_test import TestResult
from bochner.two_sample.differences import differences_in
from bochner.two_sample.exact import (
    check_exact_size,
    suits_exact,
    with_exact_mmd,
)
from bochner.two_sample.local import sum_in_cells
from bochner.two_sample.phase import phase_sums
from bochner.two_sample.scoring import (
    INVERSE_TEMPERATURE,
    Schemes,
    component_tests,
    component_z_scores,
    led_by_shifts,
    standardized,
)
from bochner.two_sample.search import FeatureSearch, effort_of
from bochner.two_sample.statistics import (
    FOUND_PHASES,
    LOCAL_OTHERS,
    LOCAL_PHASES,
    MMD,
    PHASES,
    WHITENED,
    mmd,
)

_FREQUENCIES = 1024  # shared among the kernels; a convention that trades power for time
_PRODUCTS = 5e11  # that further resamples of the exact test may take: several seconds


def mmd_test(
    x: Any,
    y: Any,
    kernel: Kernel | Sequence[Kernel] | None = None,
    method: str = "auto",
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
    """Test whether two samples come from one distribution, by permuting their rows.

    Any difference counts, also one in noise alone; `phase_test` ignores those.

    Parameters
    ----------
    x, y
        Arrays or tables, of n and k rows, with the same columns.
    kernel
        By default, Gaussian kernels on standardised columns, with bandwidths from the distance
        between neighbours to the width of the data, each in a plain and a whitened form. Several
        kernels share their permutations and give one p-value.
        A kernel that has a bandwidth works in the data's own units.
    method
        "exact" takes time O((n + k)²) and never stores a Gram matrix. "features" takes time
        O(n + k), with 1,024 random frequencies. "auto" is exact up to 4,000 rows in all,
        unless there are pairs, strata or weights.
    groups
        For rows that share a donor or a site: the column that names it, or a pair of arrays.
        Whole groups are then resampled. Unless this, `block_length` or `paired` is given, subjects,
        pairs, copies and series are found in the data. False says that the rows are independent.
    block_length
        For time series: resample stretches of at least this many rows, or "auto". They are
        lengthened if the autocorrelation calls for it.
    paired
        True if row i of `x` goes with row i of `y`, or the column whose keys match the rows. Rows
        with no partner are left out and counted. With `groups`, the same donors are in both
        samples, and need not have equally many rows.
    strata
        The column that names each row's site or batch, or a pair of arrays. Samples are then
        compared within strata, so another mix of strata is no difference.
    weights
        Sampling weights: a column, or a pair of arrays. One sample may lack them. Their scale does
        not matter, and they may depend on the values.
    search
        Without a `kernel`, the test also looks along principal components of wide data, in
        neighbourhoods of the pooled rows, and at frequencies that a third of the rows choose for
        the rest. "more" searches about four times as widely, and "off" not at all.
    n_resamples
        By default 999, and up to 29,999 while the p-value is borderline at 0.05, or at `alpha` if
        there is one. The smallest p-value is 1 / (1 + n_resamples). Where there are no more
        relabellings than that, all are gone through, and the p-value is exact.
    nan_policy
        "raise", or "omit" to leave out and count the rows with a missing or infinite cell.
    dtype
        The precision of kernel values and features. Sums are always float64.
    device
        A PyTorch device, such as "cuda", to run on in place of the compiled loops.
    n_jobs
        Threads; by default one for each core. It never changes the result.
    rng
        A seed or a NumPy generator. It draws the resamples alone: the statistic depends neither on
        it nor, up to 100,000 rows, on their order.

    Returns
    -------
    TestResult
        With one kernel the statistic is the biased MMD². With several it is a soft maximum of their
        standardised MMD²s, and ``details["mmd2"]`` has each.

    References
    ----------
    Gretton et al., "A Kernel Two-Sample Test", JMLR 13, 2012. Biggs, Schrab and Gretton,
    "MMD-FUSE", NeurIPS 2023.

    Examples
    --------
    >>> x, y = np.random.default_rng(0).normal(size=(2, 200, 3))
    >>> mmd_test(x, y + 0.5, rng=0).pvalue
    0.001
    """
    check_choice("method", method, ("auto", "exact", "features"))
    check_resamples(n_resamples)
    engine, (seed, rng) = Engine(dtype, n_jobs, device), seeded(rng)
    effort = effort_of(search)
    if kernel is not None and search == "more":
        raise InputError('A `kernel` says where to look, so it cannot go with search="more".')
    options = DesignOptions(groups, block_length, paired, strata, weights)
    problem = complete_problem(x, y, options, kernel=kernel, nan_policy=nan_policy)
    problem = problem.within_strata().adjusted
    kernels = problem.fitted_kernels
    spectral = all(has_spectrum(each) for each in kernels)
    n_rows = sum(problem.n_rows)
    if method == "auto":
        method = "features" if spectral and not suits_exact(problem) else "exact"
    if method == "features" and not spectral:
        raise InputError(f'{kernel} has no random features. Use method="exact".')

    exact, design = method == "exact", problem.design
    if exact:
        check_exact_size(n_rows, n_resamples or STAGES[0])
    with serial_blas():
        fixed = fixed_generator()
        if exact and problem.kernels:
            random_groups, banks = design.each_unit(), {}
        else:
            random_groups = design.assign(fixed)
            banks = {"mmd": mmd_bank(problem, kernels, exact, fixed)}
        sums = problem.summarize(FeatureMap(problem.encoding, banks), random_groups, engine)
        sums = with_exact_mmd(sums, problem, kernels, random_groups, engine) if exact else sums
        found = FeatureSearch(problem, random_groups, effort * (kernel is None), engine, fixed)
        sources, within = [sums, *found.sums()], []
        if not problem.kernels:
            sources += sum_in_cells(problem, problem.encoding, random_groups, engine)
        if design.paired and not problem.kernels:
            differences, pairs = differences_in(problem, random_groups, fixed)
            within = [phase_sums(differences, pairs, engine, fixed)]

        def test(n: int) -> tuple[NullDistribution, NullDistribution]:
            schemes = Schemes.of(sources, random_groups, draw := random_groups.draw(n, rng))
            mmd2 = NullDistribution({s.name: s.once(mmd) for s in schemes.of_distribution})
            if len(problem.kernels) == 1:
                return mmd2, mmd2
            asked = [] if problem.kernels else [*MMD, *FOUND_PHASES, *LOCAL_PHASES, *LOCAL_OTHERS]
            tests = schemes.one_distribution(asked)
            null = component_z_scores(tests) if tests else standardized(mmd2)
            null = null.soft_maximum(INVERSE_TEMPERATURE)
            if within:  # a shift within pairs is what pairing is there to see
                shifts = component_tests(PHASES, Permutations(within, random_groups, draw))
                null = led_by_shifts(shifts, design.n_units[0], null)
            return null, mmd2

        affordable = _PRODUCTS / (n_rows**2 * len(kernels) if exact else 1)
        null, mmd2 = until_decided(
            test, n_resamples, affordable=affordable, pvalues=lambda each: [each[0].pvalue]
        )
    details = {"kernels": [repr(each) for each in kernels], "mmd2": mmd2.observed.tolist()}
    return problem.result(null, method, seed, **details)


def mmd_bank(
    problem: Problem, kernels: Sequence[Any], exact: bool, rng: np.random.Generator
) -> NDArray[np.float64]:
    """Draw frequencies for each kernel: only those for whitening, if the MMD will be exact."""
    m = WHITENED if exact else max(64, PANEL * round(_FREQUENCIES / len(kernels) / PANEL))
    return kernel_bank(kernels, m, problem.encoding.width, rng)
