"""P-values against their definitions, counted one resample at a time."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bochner.inference.null_distribution import NullDistribution, merge_ties
from tests.level import assert_level


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def null_of(values):
    return NullDistribution({"permutations": np.asarray(values)})


def test_each_kind_of_pvalue_counts_ties_and_the_data_itself(rng):
    values = rng.integers(30, size=(50, 4)).astype(float)
    values[0] = 29, 27, 15, 31
    null = null_of(values)
    assert_allclose(null.pvalues, [np.mean(column >= column[0]) for column in values.T])
    assert_allclose(null.max_t_pvalues, [np.mean(values.max(axis=1) >= t) for t in values[0]])
    expected = [(1 + np.sum(values[1:] >= t)) / 50 for t in values[0]]
    assert_allclose(null.bonferroni_pvalues, np.minimum(expected, 1))


@pytest.mark.parametrize("alpha", [0.01, 0.05, 0.1, 0.33])
def test_the_critical_value_decides_as_the_pvalue_does(alpha, rng):
    reference = rng.integers(40, size=(39, 3))
    for observed in range(30, 42):
        null = NullDistribution.of([observed, 0, 0], reference)
        assert (observed > null.critical_value(alpha)) == (null.max_t_pvalues[0] <= alpha)


def test_every_scheme_must_reject_and_the_weakest_is_reported():
    null = NullDistribution({"a": np.array([5.0, 1, 2, 3]), "b": np.array([4.0, 6, 7, 3])})
    assert (null.pvalue, null.observed, null.decisive.tolist()) == (0.75, 4, [4, 6, 7, 3])
    assert null.least_observed().by_scheme["a"].tolist() == [4, 1, 2, 3]


def test_schemes_are_matched_by_name_and_an_exact_one_stands_under_all(rng):
    a, b, c, d, exact = rng.random((5, 10))
    parts = [null_of(exact), NullDistribution({"p": a, "q": b}), NullDistribution({"q": d, "p": c})]
    assert_array_equal(NullDistribution.joined(parts).by_scheme["q"], np.c_[exact, b, d])
    assert_allclose(NullDistribution.total(parts).by_scheme["p"], exact + a + c)


def test_combining_treats_the_data_like_any_resample(rng):
    def combined(values):
        z_scores = null_of(values).z_scores()
        return NullDistribution.joined([z_scores, z_scores.sidak_maximum() + 0.5]).soft_maximum()

    draws = rng.chisquare([1, 2, 30], (400, 40, 3)) * [1, 1e-6, 1e6]
    order = rng.permutation(40)
    assert_allclose(combined(draws[0][order]).decisive, combined(draws[0]).decisive[order])
    assert_level([combined(each).pvalue for each in draws])


def test_the_sidak_maximum_of_normal_scores_is_normal(rng):
    maxima = null_of(rng.normal(size=(20_000, 7))).sidak_maximum().by_scheme["permutations"]
    assert_allclose([maxima.mean(), maxima.std()], [0, 1], atol=0.03)


def test_a_huge_score_in_single_precision_stays_finite():
    scores = null_of(np.float32([[25, 0], [1, -1], [-1, 1]]))
    assert scores.sidak_maximum().observed[0] == pytest.approx(24.97, abs=0.01)


def test_rounding_breaks_no_tie_and_a_huge_statistic_erases_no_resample():
    assert null_of([1e-17, 0, -1e-17, 1]).with_ties(relative=1e-9).pvalue == 1
    assert merge_ties(np.r_[1e5, np.ones(999)], relative=1e-4).min() == 1


def test_an_overflow_is_no_pvalue():
    with pytest.raises(FloatingPointError, match="overflowed"):
        _ = null_of([np.nan, 1, 2]).pvalue


def test_the_max_t_rule_needs_only_the_largest_score_of_each_resample(rng):
    null = NullDistribution({name: rng.normal(size=(200, 30)) for name in "ab"})
    observed, largest = null.map(lambda values: values[:1]), null.maximum()
    found = observed.minus_log_p(largest).max_t_among(largest.minus_log_p())
    assert_array_equal(found, null.minus_log_p().max_t_pvalues)
