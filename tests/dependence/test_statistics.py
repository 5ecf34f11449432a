"""HSIC, distance correlation and the witness, against their definitions."""

import dcor
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bochner as bo
from bochner._compute import distance_sums, reference
from bochner.kernels import Brownian, Gaussian, InverseMultiquadric, Laplace, Linear, Matern


def related(n, d=1, seed=0):
    x, e = np.random.default_rng(seed).normal(size=(2, n, d))
    return x, x**2 + 0.5 * e


def centered(gram):
    return gram - gram.mean(axis=0) - gram.mean(axis=1, keepdims=True) + gram.mean()


@pytest.mark.parametrize("kernel", [Gaussian(0.7), Laplace((1, 3)), Brownian(0.5), Linear()])
def test_hsic_is_its_formula_with_a_kernel_for_each_variable(kernel):
    n, (x, y) = 300, related(300, 2)
    k, g, both = kernel(x), Gaussian(2.0)(y), (kernel, Gaussian(2.0))
    a, b = centered(k), centered(g)
    assert_allclose(bo.hsic(x, y, kernel=both), np.mean(a * b), rtol=1e-10)
    cosine = np.sum(a * b) / np.linalg.norm(a) / np.linalg.norm(b)
    assert_allclose(bo.hsic(x, y, kernel=both, normalize=True), cosine, rtol=1e-10)
    k, g = k * (1 - np.eye(n)), g * (1 - np.eye(n))
    song = np.sum(k * g) + k.sum() * g.sum() / (n - 1) / (n - 2) - 2 * np.sum(k @ g) / (n - 2)
    assert_allclose(bo.hsic(x, y, kernel=both, unbiased=True), song / n / (n - 3), rtol=1e-9)


def test_joint_hsic_is_its_formula():
    (x, y), z = related(80, 2), related(80, seed=1)[0]
    kernels = Gaussian(1.0), Laplace(2.0), Gaussian(0.5)
    k = np.array([kernel(v) for kernel, v in zip(kernels, (x, y, z), strict=True)])
    naive = k.prod(axis=0).mean() + k.mean(axis=(1, 2)).prod() - 2 * k.mean(axis=2).prod(0).mean()
    assert_allclose(bo.hsic(x, y, z, kernel=kernels), naive, rtol=1e-10)
    assert_allclose(bo.hsic(x, y, z, kernel=kernels, method="features", rng=0), naive, rtol=0.1)


@pytest.mark.parametrize("family", [Gaussian, Laplace, Matern, InverseMultiquadric])
@pytest.mark.parametrize("bandwidth", [0.5, 2.0])
def test_features_agree_with_the_exact_kernel(family, bandwidth):
    x, y = related(300, 2)
    for options in ({}, {"unbiased": True, "normalize": True}):
        options["kernel"] = family(bandwidth)
        rough = bo.hsic(x, y, method="features", rng=0, **options)
        assert_allclose(rough, bo.hsic(x, y, **options), rtol=0.25)


@pytest.mark.parametrize("d", [1, 3])
@pytest.mark.parametrize("tied", [False, True])
def test_distance_statistics_match_dcor_and_brownian_hsic(d, tied):
    x, y = (v.round() if tied else v for v in related(270, d))
    covariance = bo.distance_covariance(x, y)
    assert_allclose(covariance, dcor.distance_covariance(x, y, method="naive"), rtol=1e-10)
    brownian = np.mean(centered(Brownian()(x)) * centered(Brownian()(y)))
    assert_allclose(covariance**2, 4 * brownian, rtol=1e-10)
    theirs = dcor.distance_correlation(x, y, method="naive")
    assert_allclose(bo.distance_correlation(x, y), theirs, rtol=1e-10)
    corrected = bo.hsic(x, y, kernel=Brownian(), unbiased=True, normalize=True)
    assert_allclose(corrected, dcor.u_distance_correlation_sqr(x, y, method="naive"), rtol=1e-9)


@pytest.mark.parametrize("n", [1, 2, 37, 256])
def test_the_sorted_sums_match_their_twin(n, monkeypatch):
    monkeypatch.setattr(distance_sums, "_BLOCK_ROWS", 20)
    x, y = (v[:, 0].round(1) for v in related(n))
    slow = reference.distance_products(x, y)
    assert_allclose(distance_sums.distance_products(x, y), slow, atol=1e-9)
    assert_allclose(distance_sums.mean_distances(x), np.abs(x[:, None] - x).mean(1), atol=1e-12)


def test_distance_correlation_of_two_columns_is_not_quadratic():
    x, y = np.random.default_rng(0).normal(size=(2, 200_000))
    assert bo.distance_correlation(x, y) < 0.01
    assert bo.distance_correlation(x, -3 * x) == pytest.approx(1)


@pytest.mark.parametrize("d", [1, 2])
def test_distance_correlation_survives_offsets_scales_and_constants(d):
    x, y = related(100, d)
    plain = bo.distance_correlation(x, y)
    assert_allclose(bo.distance_correlation(x + 1e9, y * 1e-9), plain, rtol=1e-5)
    assert_allclose(bo.distance_correlation((x + 1e5).astype("f4"), y * 1e9), plain, rtol=1e-2)
    assert bo.distance_correlation(x, np.full(100, 0.1)) == 0
    assert bo.distance_correlation(x + 1e9, x + 1e9) <= 1


def test_the_unbiased_estimate_keeps_its_sign_on_coin_flips():
    flips = np.random.default_rng(0).integers(2, size=(200, 2, 20))
    values = np.array([bo.hsic(x, y, unbiased=True) for x, y in flips])
    assert np.mean(values < 0) > 0.4
    assert abs(values.mean()) < 3 * values.std() / np.sqrt(len(values))


def test_the_witness_integrates_to_hsic():
    (x, y), kernel = related(300), Gaussian(1.0)
    f = bo.dependence_witness(x, y, kernel=kernel)
    assert_allclose(f(x, y).mean() - f.grid(x, y).mean(), bo.hsic(x, y, kernel=kernel), rtol=1e-9)
    assert_allclose(f.grid(x, y).diagonal(), f(x, y), atol=1e-12)


def test_the_witness_takes_points_by_name_and_level():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"$a": rng.choice(["low", "high"], 200), "b": rng.normal(size=200)})
    y = 3.0 * (frame["$a"] == "high") + rng.normal(size=200)
    f = bo.dependence_witness(frame, y)
    values = f({"b": [0, 0], "$a": ["high", "low"]}, [3, 3])
    assert values[0] > 0 > values[1]
    with pytest.raises(bo.InputError, match="rows differ"):
        f(frame, [1.0])
    with pytest.raises(bo.InputError, match="missing"):
        f(frame[:1], [np.nan])
    assert f.plot(x="b").axes[0].get_xlabel() == "b"
    ticks = bo.dependence_witness(frame[["$a"]], y).plot().axes[0].get_xticklabels()
    assert {tick.get_text() for tick in ticks} == {"low", "high"}
