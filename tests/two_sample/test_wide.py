"""What wide tables do in their own way, against the plain way."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bochner._arrays import add_by
from bochner._compute.engine import Engine
from bochner.comparison.from_rows import sum_rows
from bochner.design.options import DesignOptions
from bochner.design.problem import Problem
from bochner.two_sample import exact
from bochner.two_sample.neighbours import nodes
from bochner.two_sample.scoring import Schemes, contribution, standardized
from bochner.two_sample.statistics import TABLE


@pytest.fixture
def problem():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(90, 140))).assign(kind=rng.choice([*"pqr"], 90))
    options = DesignOptions(weights=(rng.uniform(1, 2, 50), rng.uniform(1, 2, 40)))
    return Problem.of_samples({"a": rows[:50], "b": rows[50:]}, options)


def test_rows_are_encoded_in_the_order_asked_for(problem):
    whole = np.vstack([*map(problem.encoding.transform, problem.tables.values())])
    rows = np.array([89, 3, 50, 3, 49])
    assert_array_equal(problem.encoded(rows), whole[rows])
    assert_array_equal(problem.encoded(rows, single=True), whole[rows].astype(np.float32))


@pytest.mark.parametrize(("single", "error"), [(True, 1e-4), (False, 1e-10)])
def test_the_mmd_of_groups_by_tiles_is_the_quadratic_form(monkeypatch, problem, single, error):
    monkeypatch.setattr(exact, "_TILE", 37)
    rng, kernels, rows = np.random.default_rng(1), problem.fitted_kernels, problem.pooled()
    groups = problem.design.assign(rng, most=16)
    factors, weights = rng.normal(size=(5, len(groups.sample))), problem.design.summing_weights()
    signed = factors[:, groups.of_row]
    signed = weights * (signed - np.average(signed, 1, weights, keepdims=True))
    slow = [[s @ kernel.gram(rows, rows) @ s for kernel in kernels] for s in signed]
    assert_allclose(
        exact.weighted_mmd2(problem, kernels, factors, groups, Engine(), single), slow, error
    )


def test_wide_rows_are_one_node_only_if_they_are_equal_throughout():
    rows = np.zeros((4, 200))
    rows[[1, 3], -1], rows[2, 150] = 1, 1
    first, node = nodes(rows, np.random.default_rng(0))
    assert len(first) == 3
    assert_array_equal(rows[first][node], rows)


def test_the_scores_that_are_kept_give_what_all_would(problem):
    rng = np.random.default_rng(0)
    few_ties = problem.with_columns({"0": np.arange(90.0) % 3, "1": np.arange(90.0) % 4})
    sums = sum_rows(few_ties, Engine(n_jobs=1), rng)
    schemes = Schemes.of(sums.sources, sums.random_groups, sums.random_groups.draw(49, rng))
    tests = [t for t in schemes.one_distribution(TABLE) if t.statistic.role == "maximum"]
    assert any(0 < t.scored(t.schemes[1]).varies.mean() < 1 for t in tests if t.schemes[1:])
    for test in tests:
        z = standardized(test.distribution(), log_p=test.statistic.counted)
        slow = z.maximum(), contribution(test.statistic, z)
        for found, expected in zip((test.maximum(), test.contribution()), slow, strict=True):
            for name, values in expected.by_scheme.items():
                assert_allclose(found.by_scheme[name][1:], values[1:], atol=1e-6)
        assert_allclose(test.contribution().observed, slow[1].observed, atol=1e-6)


@pytest.mark.parametrize("shape", [(900,), (900, 2), (900, 3, 4)])
@pytest.mark.parametrize("n_codes", [3, 200])
@pytest.mark.parametrize("dtype", [bool, np.float32, complex])
def test_rows_are_added_by_their_codes(shape, n_codes, dtype):
    rng = np.random.default_rng(0)
    values, codes = rng.integers(9, size=shape).astype(dtype), rng.permutation(900) % n_codes
    slow = np.array([values[codes == code].sum(axis=0) for code in range(n_codes)])
    assert_array_equal(add_by(values, codes), slow, strict=True)
