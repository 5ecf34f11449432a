import dcor
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import bochner as bo
from bochner.kernels import Gaussian, Laplace, Linear, Matern


def exact_phi(x, frequencies):
    return np.exp(1j * (x.astype(float) @ frequencies.T)).mean(axis=0)


@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize("case", ["plain", "offset", "outliers", "wild frequencies"])
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_characteristic_function_is_within_its_stated_error(case, precision, device):
    rng = np.random.default_rng(0)
    x, frequencies = rng.normal(size=(3000, 6)), rng.normal(size=(50, 6))
    x += 1e5 * (case == "offset")
    x[::7] *= 1e6 if case == "outliers" else 1
    frequencies *= rng.standard_cauchy((50, 1)) ** 3 if case == "wild frequencies" else 1
    x = x.astype(precision)
    ours = bo.characteristic_function(x, frequencies, dtype=precision, device=device)
    assert np.abs(ours - exact_phi(x, frequencies)).max() < (
        1e-5 if precision == "float32" else 1e-9
    )


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_characteristic_function_names_a_column_with_a_gap(bad):
    x = np.ones((500, 3))
    x[77, 2] = bad
    for frequencies in (np.ones((4, 3)), np.eye(3)[:1]):
        with pytest.raises(ValueError, match="Column 2 of `x`"):
            bo.characteristic_function(x, frequencies)


def test_closed_forms_for_gaussians():
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(3000, 2)), 1 + 1.5 * rng.normal(size=(3000, 2))
    omega = rng.normal(size=(20, 2))
    phi = np.exp(1j * omega.sum(axis=1) - 1.5**2 * (omega**2).sum(axis=1) / 2)
    assert_allclose(bo.characteristic_function(y, omega), phi, atol=0.05)

    def mean_kernel(variance, squared_gap):  # at bandwidth 2, in two dimensions
        return 4 / (4 + variance) * np.exp(-squared_gap / (2 * (4 + variance)))

    truth = mean_kernel(2, 0) + mean_kernel(4.5, 0) - 2 * mean_kernel(3.25, 2)
    assert bo.mmd2(x, y, Gaussian(2.0)) == pytest.approx(truth, rel=0.08)


@pytest.mark.parametrize("kernel", [Gaussian(0.8), Laplace((1, 2)), Matern(1, 0.9), Linear()])
def test_mmd2_matches_the_double_loop(kernel):
    rng = np.random.default_rng(2)
    x, y = rng.normal(size=(530, 2)), 3 + rng.normal(size=(45, 2))
    xx, yy, xy = kernel(x), kernel(y), kernel(x, y)
    within = sum(gram[~np.eye(len(gram), dtype=bool)].mean() for gram in (xx, yy))
    assert bo.mmd2(x, y, kernel) == pytest.approx(within - 2 * xy.mean(), rel=1e-10)
    biased = xx.mean() + yy.mean() - 2 * xy.mean()
    assert bo.mmd2(x, y, kernel, unbiased=False) == pytest.approx(biased, rel=1e-10)
    f = bo.witness(x, y, kernel)
    assert f(x).mean() - f(y).mean() == pytest.approx(biased, rel=1e-10)
    test = bo.mmd_test(x, y, kernel, dtype="float64", n_resamples=9)
    assert test.statistic == pytest.approx(biased, rel=1e-9)


def test_energy_distance_matches_dcor_also_at_an_offset():
    rng = np.random.default_rng(3)
    x, y = rng.normal(size=(60, 3)), rng.exponential(size=(90, 3))
    assert bo.energy_distance(x, y) == pytest.approx(dcor.energy_distance(x, y), rel=1e-10)
    assert bo.energy_distance(x + 1e9, y + 1e9) == pytest.approx(dcor.energy_distance(x, y), 1e-5)
    signed = dcor.energy_distance(x, y, estimation_stat="u_statistic")
    assert bo.energy_distance(x, y, unbiased=True) == pytest.approx(signed, rel=1e-10)


def test_the_unbiased_estimate_keeps_its_sign_on_coin_flips():
    rng = np.random.default_rng(4)
    estimates = np.array([bo.mmd2(*(rng.random((2, 30, 2)) < 0.5)) for _ in range(300)])
    assert (estimates < 0).mean() > 0.4
    assert abs(estimates.mean()) < 3 * estimates.std() / 300**0.5


def test_the_witness_takes_new_points_by_column_name():
    rng = np.random.default_rng(5)
    x, y = (pd.DataFrame(rng.normal(size=(50, 2)), columns=["a", "b"]) for _ in range(2))
    points = pd.DataFrame({"b": [0.0, 1.0], "other": [5, 6], "a": [2.0, -1.0]})
    near = [np.exp(-cdist(points[["a", "b"]], s, "sqeuclidean") / 2).mean(axis=1) for s in (x, y)]
    assert_allclose(bo.witness(x, y, Gaussian(1.0))(points), near[0] - near[1])


@pytest.mark.parametrize("noise", ["normal", "laplace", "cauchy"])
def test_positive_definite_noise_leaves_the_phase(noise):
    rng = np.random.default_rng(6)
    x, y = rng.exponential(size=(2, 200_000))
    draws = {"normal": rng.normal, "laplace": rng.laplace, "cauchy": rng.standard_cauchy}
    y += 0.7 * draws[noise](size=len(y))
    assert bo.phase_discrepancy(x, y, Gaussian(1.5), n_frequencies=64, rng=0) < 1e-3
    assert bo.phase_discrepancy(x, 2 - y, Gaussian(1.5), n_frequencies=64, rng=0) > 0.02


def test_uniform_noise_flips_the_phase_where_its_own_transform_is_negative():
    rng = np.random.default_rng(7)
    x, y = rng.exponential(size=(2, 400_000))
    omega = np.array([0.5, 1.5])  # sin(3ω) is positive at the first and negative at the second
    noisy = bo.characteristic_function(y + rng.uniform(-3, 3, len(y)), omega)
    ratio = noisy / bo.characteristic_function(x, omega)
    assert_allclose(ratio / np.abs(ratio), [1, -1], atol=0.05)


def test_two_densities_with_no_noise_can_share_one_phase():
    rng = np.random.default_rng(8)
    signs = rng.choice([-1, 1], (2, 200_000))
    x = signs[0] * np.sqrt(rng.chisquare(3, 200_000))  # x²·exp(−x²/2)/√(2π)
    y = signs[1] * rng.gamma(2, size=200_000)  # |x|·exp(−|x|)/2
    omega = np.array([0.3, 0.7, 1.4, 2.0])  # both transforms change sign at 1
    phi_x, phi_y = (bo.characteristic_function(each, omega) for each in (x, y))
    assert_allclose(phi_x, (1 - omega**2) * np.exp(-(omega**2) / 2), atol=0.01)
    assert_allclose(phi_x / np.abs(phi_x), phi_y / np.abs(phi_y), atol=0.06)
    assert bo.compare(x[:2000], y[:2000], rng=0).verdict == "noise_like"


def test_phase_discrepancy_stays_finite_where_the_transform_vanishes():
    assert 0 <= bo.phase_discrepancy([-1, 1], [-1, 1, 0], Gaussian(1e-3), rng=0) <= 4
