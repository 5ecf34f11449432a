"""Resampling goes on while in doubt, and few relabellings are all gone through."""

from itertools import combinations, permutations
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import bochner as bo
from bochner.inference.monte_carlo import STAGES, until_decided
from bochner.inference.null_distribution import NullDistribution
from bochner.inference.random_groups import RandomGroups


def estimated(pvalue, rng):
    return lambda n: SimpleNamespace(pvalue=(1 + rng.binomial(n, pvalue)) / (1 + n), n=n)


@pytest.mark.parametrize(("pvalue", "last"), [(1e-5, 0), (0.5, 0), (0.035, -1), (0.065, -1)])
def test_only_a_borderline_pvalue_gets_more_resamples(pvalue, last):
    test = estimated(pvalue, np.random.default_rng(0))
    assert np.mean([until_decided(test, None).n == STAGES[last] for _ in range(200)]) > 0.98


def test_stopping_early_keeps_the_level():
    rng = np.random.default_rng(0)
    pvalues = [until_decided(estimated(p, rng), None).pvalue for p in np.linspace(0, 1, 4001)]
    assert np.mean(np.array(pvalues) <= 0.05) == pytest.approx(0.05, abs=0.002)


def test_a_stated_number_is_kept_and_a_small_alpha_is_reached():
    rng = np.random.default_rng(0)
    assert until_decided(estimated(0.05, rng), 99).n == 99
    assert until_decided(estimated(0.05, rng), None, affordable=10).n == STAGES[0]
    assert until_decided(estimated(0, rng), None, 1e-4, affordable=10).pvalue <= 1e-4


@pytest.mark.parametrize(
    ("sample", "stratum"),
    [("0001111", "0000000"), ("001122", "000000"), ("000111122", "011001101")],
)
def test_every_relabelling_occurs_equally_often(sample, stratum):
    sample, stratum = (np.array([*map(int, each)]) for each in (sample, stratum))
    draw = RandomGroups(sample, stratum, sample >= 0, True).draw(999, np.random.default_rng(0))
    labels, counts = np.unique(sample[draw.places], axis=0, return_counts=True)
    ways = [len({*permutations(sample[stratum == each])}) for each in np.unique(stratum)]
    assert len(labels) == draw.enumerated == np.prod(ways)
    assert np.ptp(counts) == 0
    assert (stratum[draw.places] == stratum).all()
    assert (draw.places[0] == np.arange(len(sample))).all()


@pytest.mark.parametrize("size", [1, 3, 7])
def test_few_groups_get_the_exact_permutation_pvalue(size):
    rng = np.random.default_rng(size)
    rows, group = rng.normal(size=(9 * size, 2)), np.repeat(np.arange(9), size)
    gram, first = np.exp(-cdist(rows, rows, "sqeuclidean") / 2), group < 4
    signs = (np.where(np.isin(group, own), 1 / 4, -1 / 5) for own in combinations(range(9), 4))
    squares = np.array([each @ gram @ each for each in signs]) / size**2
    groups = group[first], group[~first]
    result = bo.mmd_test(rows[first], rows[~first], bo.kernels.Gaussian(1.0), groups=groups)
    assert result.statistic == pytest.approx(squares[0], rel=1e-4)
    assert result.pvalue == pytest.approx(np.mean(squares >= squares[0]))


def test_scores_of_any_scale_become_log_pvalues():
    rng = np.random.default_rng(0)
    for scores in rng.normal(size=20_000), 7 * rng.gumbel(size=20_000), rng.random(20_000) < 0.03:
        (found,) = NullDistribution({"": 1.0 * scores}).minus_log_p().by_scheme.values()
        assert 0.015 < np.mean(np.exp(-found) <= 0.02) < 0.035
