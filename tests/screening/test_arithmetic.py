"""The parts of a screen, each beside a slow and obvious version."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from bochner.screening.layout import ScreenLayout
from bochner.screening.pvalues import calibrated
from bochner.screening.scores import winsorised
from bochner.screening.tails import Student, deviance_score, t_to_normal


def test_a_difference_and_its_variance_are_those_of_a_regression_on_the_control():
    rng = np.random.default_rng(0)
    group = np.repeat([0, 1, 2], [300, 5, 9])
    stratum, z = rng.integers(4, size=314), rng.normal(size=(314, 2)) + group[:, None]
    x = rng.normal(size=(314, 1)) + stratum[:, None] + z[:, :1]
    layout = ScreenLayout(group, np.arange(314), stratum, None, z, np.ones(314))
    found = layout.difference(layout.residuals(x))

    terms = np.c_[np.eye(4)[stratum], z]
    slopes, (squares,), *_ = np.linalg.lstsq(terms[:300], x[:300, 0])
    for g in (1, 2):
        mean = terms[group == g].mean(axis=0)
        leverage = mean @ np.linalg.solve(terms[:300].T @ terms[:300], mean)
        assert_allclose(found.value[g], x[group == g].mean() - mean @ slopes, atol=1e-4)
        expected = squares / 294 * (1 / np.sum(group == g) + leverage)
        assert_allclose(found.variance[g], expected, rtol=0.02)


def test_the_variance_counts_rows_wells_and_positions():
    """The control's positions are on six plates, and the group's two wells on one."""
    rng, width = np.random.default_rng(0), 4_000
    unit = np.repeat(np.arange(22), [30] * 20 + [5] * 2)
    stratum = np.r_[np.tile(np.repeat(np.arange(6), 5), 20), [0] * 10]
    layout = ScreenLayout((unit >= 20) * 1, unit, stratum, None, np.empty((610, 0)), np.ones(610))
    x = sum(rng.normal(size=(610, width))[codes] for codes in (unit, layout.cell, np.arange(610)))
    found = layout.difference(layout.residuals(x))
    assert_allclose(found.value[1].var(), 2.2 * (1 / 2 + 1 / 20), rtol=0.1)
    assert_allclose(found.variance[1].mean(), 2.2 * (1 / 2 + 1 / 20), rtol=0.03)


@pytest.mark.parametrize("freedom", [3, 10, 100])
def test_normal_scores_of_t_are_close_and_safe_far_out(freedom):
    z = np.linspace(1, 7, 13)
    found = t_to_normal(stats.t.isf(stats.norm.sf(z), freedom), freedom)
    assert_allclose(found, z, rtol=0.05)
    assert (found[z > 3] <= z[z > 3] + 1e-3).all()


def test_the_deviance_score_is_the_g_test_of_two_counts():
    """The control has 4 events in 200 units, and the group 12 in 100."""
    t = (0.12 - 0.02) / np.sqrt(0.02 * (1 / 100 + 1 / 200))
    g = stats.power_divergence([4, 12], [32 / 3, 16 / 3], lambda_=0).statistic
    assert_allclose(deviance_score(np.array(t), np.array(5.0), 1 / 3) ** 2, g, rtol=1e-5)


def test_replicates_show_heavy_tails_that_the_control_lacks():
    rng = np.random.default_rng(0)
    control = rng.normal(size=(30, 8))
    light, heavy = rng.normal(size=(2_000, 8)), rng.standard_t(2.5, size=(2_000, 8))
    assert np.median(Student.fit(control, light).freedom) > 20
    assert Student.fit(control, heavy).freedom.max() < 4


def test_one_unit_is_drawn_in_unless_another_agrees_or_it_is_alone():
    values = np.array([[9, 0, 9, 8, -9, 1, np.nan, 9]]).T
    found = winsorised(values, np.array([0, 0, 1, 1, 2, 2, 2, 3]), -3, 3)
    assert_allclose(found[:, 0], [3, 0, 8, 8, -3, 1, np.nan, 9])


@pytest.mark.parametrize("power", [1, 3])
def test_the_fitted_tail_holds_beyond_the_null_values(power):
    """Nominal p-values that are the cubes of right ones are mended, far below 1 in 65."""
    rng = np.random.default_rng(0)
    draws = rng.random((400, 564)) ** power
    pvalues = np.array([calibrated(each[64:], each[:64], 1, 0.3) for each in draws])
    for level in (0.05, 0.005, 0.001):
        assert level / 10 < np.mean(pvalues <= level) < 1.25 * level
