"""Sums of ranks and of values in cells, against their slow and obvious twins."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import rankdata

from bochner._compute.engine import Engine
from bochner.design.options import DesignOptions
from bochner.design.problem import Problem
from bochner.embeddings import grid as grids
from bochner.two_sample import ranks


@pytest.mark.parametrize("at_once", [1, 2**15], ids=["a column at a time", "all at once"])
@pytest.mark.parametrize("small", [False, True], ids=["compiled", "in NumPy"])
def test_rank_sums_are_those_of_comparing_every_pair_of_rows(monkeypatch, at_once, small):
    monkeypatch.setattr(ranks, "is_small", lambda _: small)
    monkeypatch.setattr(ranks, "_CELLS_AT_ONCE", at_once)
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(size=120), rng.poisson(2, 120) / 2]
    x[rng.random(x.shape) < 0.1] = np.nan
    site, weight = rng.integers(3, size=120), rng.uniform(0.5, 2, 120)
    options = DesignOptions(strata=(site[:50], site[50:]), weights=(weight[:50], weight[50:]))
    samples = Problem.of_samples({"a": x[:50], "b": x[50:]}, options)
    random_groups, weight = samples.design.assign(rng), samples.design.summing_weights()
    (found,) = ranks.rank_sums(samples, samples.encoding, random_groups, Engine()).parts

    def in_groups(values):
        return np.bincount(random_groups.of_row, weight * np.nan_to_num(values))

    for j, column in enumerate(x.T):
        others = (site[:, None] == site) * np.isfinite(column) * weight
        midranks = np.sum(others * np.nan_to_num(1 + np.sign(column[:, None] - column)) / 2, axis=1)
        assert_allclose(found.sums["ranks"][:, j, 0], in_groups(midranks / others.sum(axis=1)))
        assert_allclose(found.absent["ranks"][:, j, 0], in_groups(np.isnan(column)))
        equal = (column[:, None] == column).sum(axis=1).clip(1)
        logs = np.log(equal) / np.log(equal.max() + 1)
        assert_allclose(found.sums["repeats"][:, j, 0], in_groups(logs))
        commonest = (column == column[equal.argmax()]) * (equal.max() >= 5)
        assert_allclose(found.sums["common"][:, j, 0], in_groups(commonest))


def test_a_grid_counts_each_cell_as_a_mask_would():
    rng = np.random.default_rng(1)
    column = np.r_[rng.normal(size=300), rng.integers(3, size=100), np.nan]
    weights, grid = rng.random(401), grids.Grid.fit(column, 8)
    weight, mean, _, rounded = grid.unpack(grid.count(column, weights))
    cells = np.where(np.isnan(column), -1, np.searchsorted(grid.bounds, column))
    assert_allclose(weight, [weights[cells == i].sum() for i in range(grid.n_cells)])
    for i in np.flatnonzero(weight):
        assert mean[i] == pytest.approx(np.average(column[cells == i], weights=weights[cells == i]))
    assert_allclose(rounded[grid.steps == 1], weights[300:400].sum())


def test_a_thinned_grid_keeps_the_values_that_repeat_and_the_order_of_the_others():
    column = np.r_[np.random.default_rng(2).normal(size=1500), [0.123] * 2, [-9.0] * 3]
    grid = grids.Grid.fit(column, 2048, thin=64)
    assert 64 <= len(grid.edges) < 70
    assert {0.123, -9.0} <= {*grid.edges}
    assert np.corrcoef(rankdata(grid.cells(column)), rankdata(column))[0, 1] > 0.9995
