"""Whether three variables are related in a way that no two of them show."""

from typing import Any

from bochner._compute.engine import Engine
from bochner._random import Seed, seeded
from bochner.dependence.notes import note_on_series, warn
from bochner.dependence.resampling import plan_resampling
from bochner.dependence.variables import MIN_ROWS, Kernels, line_up
from bochner.design.options import BlockLength, DesignOptions, PerRow
from bochner.inference.null_distribution import NullDistribution
from bochner.results.hypothesis_test import TestResult


def interaction_test(
    x: Any,
    y: Any,
    z: Any,
    *,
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
    study = warn(study, note_on_series(study.tables, study.design))
    seed, rng = seeded(rng)
    study, variables, resampler = plan_resampling(
        study, kernel, method, n_resamples, Engine(dtype, n_jobs), rng
    )
    sides = [resampler.side(variable) for variable in variables]
    nulls = {
        name: resampler.test(resampler.product(sides[i - 1], sides[i - 2]), sides[i])
        for i, name in enumerate(study.tables)
    }
    details = resampler.details | {"pvalues": {name: null.pvalue for name, null in nulls.items()}}
    all_three = NullDistribution({name: null.decisive for name, null in nulls.items()})
    return study.result(all_three, resampler.method, seed, **details)
