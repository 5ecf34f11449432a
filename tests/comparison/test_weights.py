"""Sampling weights that follow the values."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bochner as bo
from benchmarks.weights import STEP, dependent, in_strata, surveys
from bochner.embeddings.summary import Summary
from bochner.inference.heavy_rows import HeavyRows, UnitWeights
from tests.level import assert_levels

QUICKLY = {"weights": "w", "n_resamples": 99, "n_jobs": 1}


def pvalues_of(run, repeats, seed):
    return np.array([run(np.random.default_rng([seed, i])) for i in range(repeats)])


def thinned_tail(test, n, rng, shift=0.0):
    """B has a tenth of the upper fifth of gamma(2), which starts at 3, and weighs it by 10."""
    x, y = surveys("gamma", n, None, STEP, rng)
    return test(x, y | {"x0": y["x0"] + shift}, rng=rng, **QUICKLY).pvalue


def with_heavy_rows(count, rng, n=200):
    """Draw such samples until B has so many heavy rows, where 200 rows have 4.9 on average."""
    while True:
        x, y = surveys("gamma", n, None, STEP, rng)
        if np.count_nonzero(y["w"] > 1) == count:
            return x, y


def test_a_thinned_tail_is_no_difference():
    cases = {
        (bo.compare, 200): 25,
        (bo.compare, 1000): 8,
        (bo.mmd_test, 200): 20,
        (bo.mmd_test, 1000): 8,
        (bo.phase_test, 200): 40,
    }
    assert_levels(
        {
            case: pvalues_of(partial(thinned_tail, *case), repeats, seed)
            for seed, (case, repeats) in enumerate(cases.items())
        }
    )


def _sketched(x, y, weights, rng, **more):
    a = bo.sketch(x, weights=weights, rng=rng)
    return bo.compare(a, bo.sketch(y, like=a, rng=rng), rng=rng, **more)


def _in_three_groups(x, y, **more):
    table = {name: np.append(x[name], y[name]) for name in x}
    return bo.compare_groups(table | {"lab": np.repeat([*"abcc"], 100)}, "lab", **more)


TESTS = {
    "compare": bo.compare,
    "exact": partial(bo.mmd_test, kernel=bo.kernels.Gaussian(), method="exact"),
    "phase": bo.phase_test,
    "asymmetry": bo.asymmetry_test,
    "sketches": _sketched,
    "groups": _in_three_groups,
}


@pytest.mark.parametrize("test", TESTS.values(), ids=TESTS)
def test_too_few_heavy_rows_are_no_strong_evidence_but_a_shift_is(test):
    """One sample in 23 has a single heavy row or none, so that is no great surprise."""
    pvalues, shifted = [], []
    for rng in map(np.random.default_rng, range(6)):
        x, y = with_heavy_rows(1, rng)
        pvalues.append(test(x, y, rng=rng, **QUICKLY).pvalue)
    for rng in map(np.random.default_rng, range(2)):
        x, y = with_heavy_rows(5, rng)
        shifted.append(test(x, y | {"x0": y["x0"] + 3}, rng=rng, **QUICKLY).pvalue)
    assert np.median(pvalues) > 0.1
    assert max(shifted) <= 0.05


def test_intervals_allow_for_the_heavy_rows_that_are_missing():
    covered = []
    for rng in map(np.random.default_rng, range(10)):
        (row,) = bo.compare(*with_heavy_rows(2, rng), rng=rng, **QUICKLY).estimates
        covered.append(row.low <= 0 <= row.high)
    assert sum(covered) >= 8


@pytest.mark.filterwarnings("ignore::bochner.DataWarning")
def test_the_bias_of_small_strata_does_not_add_up():
    """With the plain weights, nine such tables in ten raise an alarm."""
    run = partial(in_strata, k=400, n=3200, test=bo.phase_test)
    assert np.median(pvalues_of(run, 7, 0)) > 0.05


@pytest.mark.filterwarnings("ignore::bochner.DataWarning")
def test_dependence_that_only_the_selection_made_is_not_found():
    cases = {
        ("hsic_test", "the lesser of x and y"): 100,
        ("conditional", "how close x is to y"): 40,
    }
    assert_levels(
        {
            case: pvalues_of(partial(dependent, *case, 200, STEP), repeats, seed)
            for seed, (case, repeats) in enumerate(cases.items())
        }
    )


@pytest.mark.parametrize("n_seen", [1, 40, 400])
def test_a_lacking_level_gets_the_variance_of_as_many_heavy_rows_up_to_a_few(n_seen):
    """A has a level that B lacks. Both weigh 1,000 in all, and 100 of B's is in two rows."""
    weight = np.r_[np.ones(1900), 50, 50]
    sample, own = np.repeat([0, 1], [1000, 902]), np.arange(1902)
    units = UnitWeights.of_rows(weight, own, own, sample)
    heavy = HeavyRows(units, weight, sample, 0 * sample)
    (variance,) = heavy.variances((own < n_seen)[:, None] / 1000)
    excess = 50 - 1000 / 902
    expected = min(excess * n_seen, 4.5 * excess**2)
    assert heavy.excess == {1: pytest.approx(excess)}
    assert variance == pytest.approx(expected / 1000**2, rel=0.03)


def test_weights_that_are_equal_within_strata_hide_no_rows():
    own = np.arange(40)
    sample, stratum = own // 20, own % 2
    weight = 0.1 + 7.0 * stratum
    assert not HeavyRows(
        UnitWeights.of_rows(weight, own, own, 2 * stratum + sample), weight, sample, stratum
    )


def test_a_sketch_bounds_its_heaviest_rows():
    weights = np.random.default_rng(0).lognormal(size=(50, 8))
    weights[0], weights[1] = 2, [9, *[1] * 7]
    sums = Summary(np.full(50, 8.0), {}, weights=np.c_[weights.sum(1), (weights**2).sum(1)])
    bounds = UnitWeights.of_sketch(sums, np.inf).heaviest * sums.weight
    assert (bounds >= weights.max(axis=1) - 1e-9).all()
    assert_allclose(bounds[:2], [2, 9])
