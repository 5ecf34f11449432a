"""What wide tables do in their own way, against the plain way."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bochner._compute.engine import Engine
from bochner.design.options import DesignOptions
from bochner.design.problem import Problem
from bochner.two_sample import exact
from bochner.two_sample.neighbours import nodes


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
