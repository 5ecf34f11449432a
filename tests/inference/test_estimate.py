"""Estimates against finite differences and the textbook's intervals."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from bochner.inference.estimate import ClusterVariance, Estimate


def mean_of(x, *variance):
    return Estimate(x.mean(axis=0), (x - x.mean(axis=0)) / len(x), *variance)


def test_influence_is_the_derivative_by_a_rows_weight():
    x, step = np.random.default_rng(0).gamma(3, size=(30, 3)), 1e-7

    def formula(m, log, exp):
        return 1 - (2 + log(m[0]) * m[1]) / exp(m[2] / 3) + np.float64(0.5) * m[0] - m[1] - 4

    found = formula(mean_of(x), Estimate.log, Estimate.exp)
    nudged = (np.average(x, axis=0, weights=1 + step * row) for row in np.eye(30))
    slow = [(formula(each, np.log, np.exp) - found.value) / step for each in nudged]
    assert_allclose(found.influence, slow, atol=1e-6)


@pytest.mark.parametrize("level", [0.8, 0.95])
def test_pairs_as_clusters_give_the_paired_t_interval(level):
    x, e = np.random.default_rng(0).normal(size=(2, 8))
    y, variance = x + e / 5, ClusterVariance(np.tile(np.arange(8), 2), (8 / 7) ** 0.5, 7)
    influence = np.append(-mean_of(x).influence, mean_of(y).influence)
    gap, textbook = Estimate(y.mean() - x.mean(), influence, variance), stats.ttest_rel(y, x)
    assert_allclose(gap.interval(level), textbook.confidence_interval(level))
    assert gap.excludes_zero(0.999 - textbook.pvalue)
    assert not gap.excludes_zero(1.001 - textbook.pvalue)


def test_known_errors_give_a_normal_interval_for_each_value():
    estimate = Estimate.with_error(np.array([0.0, 5.0]), [1.0, 2.0])
    assert_allclose(estimate.interval(), stats.norm.interval(0.95, [0, 5], [1, 2]))
