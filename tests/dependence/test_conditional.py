"""The conditional test, and the regression under it."""

import numpy as np
import pytest
from bochner.dependence.smoothing import ExactSmoother, FeatureSmoother, Part
from numpy.testing import assert_allclose

import bochner as bo
from bochner._compute.fourier import fourier_rows
from bochner.dependence import smoothing
from bochner.kernels import Gaussian

METHODS = pytest.mark.parametrize("method", ["exact", "features"])


def pvalues(draw, repeats, **options):
    options |= {"n_resamples": 99, "n_jobs": 1, "rng": 0}
    data = (draw(np.random.default_rng([3, i])) for i in range(repeats))
    return np.array([bo.conditional_independence_test(*d, **options).pvalue for d in data])


def confounded(rng, n=150, d=1, link=0.0):
    z, (e, f) = rng.normal(size=(n, d)), rng.normal(size=(2, n))
    effect = np.sin(2 * z.sum(axis=1) / d**0.5)
    return effect + 0.3 * e, effect + 0.3 * (f + link * e), z


@METHODS
@pytest.mark.parametrize("most", [1, 10])
def test_the_smoothers_are_weighted_ridge_regressions(method, most, monkeypatch):
    monkeypatch.setattr(smoothing, "_learn_weights", lambda *_: np.array([2.0, 0.5]))
    monkeypatch.setattr(smoothing, "_PENALTIES", [1e-3])  # so that no faint direction is dropped
    monkeypatch.setattr(smoothing, "_BLOCK_ROWS", 32)
    rng = np.random.default_rng(0)
    z, targets = rng.normal(size=(2, 100, 2))
    w = rng.uniform(1, most, 100)
    parts = [Part([np.eye(2)], 1.0, 10, 1.0)]
    if method == "exact":
        smoother, gram = ExactSmoother(z, z, parts, targets, w), Gaussian(1.0)(z)
    else:
        smoother = FeatureSmoother(z, z, parts, targets, w, rng, 2)
        waves = fourier_rows(z, smoother.frequencies, dtype=np.float64)
        gram = waves @ waves.T / 10
    gram = 2 * gram + 0.5 * z @ z.T
    hat = gram @ np.linalg.inv(gram + np.diag(w @ w / w.sum() / w))
    share = smoother.fitted_share(1.0)
    fits = smoother.expand(share[:, None] * smoother.project(targets))
    assert_allclose(fits, hat @ targets, atol=2e-3)
    assert_allclose(smoother.diagonal(share), hat.diagonal(), atol=0.02)


@pytest.mark.parametrize(("method", "d"), [("exact", 3), ("features", 1)])
def test_level_and_power_under_nonlinear_confounding(method, d):
    assert bo.hsic_test(*confounded(np.random.default_rng(0), d=d)[:2], rng=0).pvalue == 0.001
    assert np.mean(pvalues(lambda rng: confounded(rng, d=d), 20, method=method) <= 0.05) <= 0.15
    assert np.all(pvalues(lambda rng: confounded(rng, d=d, link=1), 3, method=method) <= 0.05)


def shared_scale(rng):
    z, e, f = rng.normal(size=(3, 150))
    return np.exp(z / 2) * e, np.exp(z / 2) * f, z


def rare_events(rng):
    return rng.random(200) < 0.04, rng.random(200) < 0.04, rng.normal(size=200)


def categories(rng):
    z, (e, f) = rng.integers(8, size=150), rng.normal(size=(2, 150))
    return np.where(z % 3 + e > 1, "yes", "no"), z % 3 + f, np.array(list("abcdefgh"))[z]


@pytest.mark.parametrize("draw", [shared_scale, rare_events, categories])
def test_the_level_holds_on_awkward_data(draw):
    assert np.mean(pvalues(draw, 40) <= 0.05) <= 0.125


@METHODS
def test_it_finds_dependence_that_is_curved_or_changes_sign_with_z(method):
    z, e, f = np.random.default_rng(0).normal(size=(3, 300))
    for y in (z + e**2 + f, z * e + f):
        assert bo.conditional_independence_test(z + e, y, z, method=method, rng=0).pvalue < 0.01


@METHODS
def test_nothing_is_left_of_a_variable_that_is_constant_or_given(method):
    z, e = np.random.default_rng(0).normal(size=(2, 200))
    for x, y, given in [(np.ones(200), e, z), (z, 2 * z, z), (z > 0, z > 0, z > 0)]:
        assert bo.conditional_independence_test(x, y, given, method=method, rng=0).pvalue == 1
    assert bo.conditional_independence_test(z, z + e, np.ones(200), method=method).pvalue == 0.001


def test_it_warns_when_z_is_too_rough_to_remove():
    z, e, f = np.random.default_rng(0).normal(size=(3, 3000))
    with pytest.warns(bo.DataWarning, match="not fully removed"):
        result = bo.conditional_independence_test(np.sin(150 * z) + e, np.sin(150 * z) + f, z)
    assert result.details["suspect"]
    assert not bo.conditional_independence_test(z + e, z + e + f, z, rng=0).details["suspect"]


@METHODS
def test_units_and_threads_change_nothing(method):
    x, y, z = confounded(np.random.default_rng(1), n=150 if method == "exact" else 1500, d=2)
    plain = bo.conditional_independence_test(x, y, z, method=method, n_jobs=1, rng=0)
    scaled = x * 1e9, y * 1e-9, np.c_[z * [1e3, 1] + 1e5, np.ones(len(z))]
    other = bo.conditional_independence_test(*scaled, method=method, n_jobs=2, rng=0)
    assert other.pvalue == pytest.approx(plain.pvalue, abs=0.002)


def test_it_refuses_what_it_cannot_do():
    x, y, z = np.random.default_rng(0).normal(size=(3, 2001))
    with pytest.raises(bo.InputError, match='limit of 2,000: use method="features"'):
        bo.conditional_independence_test(x, y, z, method="exact")
    with pytest.raises(bo.InputError, match="`z` has 20 columns"):
        bo.conditional_independence_test(x[:30], y[:30], z[:600].reshape(30, 20))
