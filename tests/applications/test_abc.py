import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import bochner as bo

OBSERVED = np.random.default_rng(0).normal(1.5, 1, 60)
PRIOR = stats.norm(0, 3)
QUICK = {"method": "discrepancy", "n_simulations": 300, "rng": 0}


def normal(mean, rng):
    return rng.normal(mean, 1, 60)


@pytest.mark.parametrize(("method", "count"), [("regression", 500), ("discrepancy", 2000)])
def test_matches_the_conjugate_posterior(method, count):
    found = bo.approximate_posterior(
        PRIOR, normal, OBSERVED, method=method, n_simulations=count, rng=0
    )
    variance = 1 / (60 + 1 / 9)
    exact = stats.norm(variance * OBSERVED.sum(), variance**0.5)
    assert abs(found.mean - exact.mean()) < 0.25 * exact.std()
    assert found.sd == pytest.approx(exact.std(), rel=0.3)
    assert_allclose(found.interval(0.9), exact.interval(0.9), atol=0.6 * exact.std())
    assert found.weights.sum() == pytest.approx(1)
    assert 100 < found.effective_sample_size < len(found.draws)
    assert found.fit_pvalue > 0.01


def test_pilots_narrow_a_wide_prior_on_four_parameters():
    def simulator(means, rng):
        return rng.normal(means, 1, (60, 4))

    prior = stats.multivariate_normal(np.zeros(4), 9)
    x = simulator([1, -2, 0, 3], np.random.default_rng(0))
    found = bo.approximate_posterior(prior, simulator, x, n_simulations=1000, rng=0)
    assert_allclose(found.mean, x.sum(axis=0) / (60 + 1 / 9), atol=0.5 / 60**0.5)
    assert_allclose(found.sd, 60**-0.5, rtol=0.3)


def test_pilots_do_not_cut_off_a_posterior_in_the_priors_far_tail():
    x = OBSERVED + 2  # 3.5 of the prior's sds from its mean
    found = bo.approximate_posterior(stats.norm(), normal, x, **QUICK | {"n_simulations": 2000})
    assert found.mean == pytest.approx(x.sum() / 61, abs=0.5 / 61**0.5)
    assert found.sd == pytest.approx(61**-0.5, rel=0.3)


def test_phase_withstands_noise_that_fourier_warns_of():
    def simulator(theta, rng):
        return rng.chisquare(theta, (300, 2)) / np.sqrt(2 * theta)

    rng = np.random.default_rng(1)
    clean = simulator(7.0, rng)
    noisy = clean + rng.normal(0, 1.5, clean.shape)
    with pytest.warns(bo.DataWarning, match='No simulation resembles.*features="phase"'):
        bo.approximate_posterior(stats.gamma(7), simulator, noisy, **QUICK)
    sharp, blurred = (
        bo.approximate_posterior(stats.gamma(7), simulator, x, features="phase", **QUICK)
        for x in (clean, noisy)
    )
    assert abs(blurred.mean - 7) < 2.5 * blurred.sd
    assert 1.3 * sharp.sd < blurred.sd < 1  # noise costs precision, and the posterior admits it


def test_discrepancy_shows_both_modes():
    found = bo.approximate_posterior(
        stats.norm(0, 1.5),
        lambda t, rng: normal(t * t, rng),
        OBSERVED + 1,
        **QUICK | {"n_simulations": 2000},
    )
    assert 0.25 < found.weights @ (found.draws > 0) < 0.75
    assert found.weights @ (np.abs(found.draws) < 1) < 0.02


def test_draws_stay_in_the_support_and_dicts_name_parameters():
    def simulator(theta, rng):
        return {"b": rng.normal(theta["k"], 1, 60), "a": rng.normal(theta["mean"], 1, 60)}

    prior = {"mean": stats.expon(), "k": lambda size, rng: rng.integers(0, 6, size)}
    observed = {"a": OBSERVED - 1.6, "b": OBSERVED[::-1] + 1.5}
    found = bo.approximate_posterior(prior, simulator, observed, **QUICK | {"n_simulations": 800})
    assert found.names == ("mean", "k")
    assert found.draws[:, 0].min() > 0
    assert found.mean[0] < 0.3
    assert_array_equal(found.draws[:, 1] % 1, 0)
    assert found.quantile(0.5)[1] == 3


def test_failures_are_counted_by_reason():
    calls = {"raised": 0, "gap": 0}

    def fragile(mean, rng):
        fate = rng.choice(["raised", "gap", "fine"], p=[0.1, 0.1, 0.8])
        calls[fate] = calls.get(fate, 0) + 1
        if fate == "raised":
            raise FloatingPointError("diverged")
        return normal(mean, rng) * (np.nan if fate == "gap" else 1)

    with pytest.warns(bo.DataWarning, match="of 300 simulations failed"):
        found = bo.approximate_posterior(PRIOR, fragile, OBSERVED, **QUICK)
    assert sum(calls.values()) == found.n_simulations == 300
    assert found.failures["FloatingPointError: diverged"] == calls["raised"]
    assert found.n_failed == calls["raised"] + calls["gap"]


def test_workers_and_units_change_nothing():
    def simulator(mean, rng):
        return rng.normal(mean, 1, 60)

    one, two = (
        bo.approximate_posterior(PRIOR, simulator, OBSERVED, n_jobs=n, **QUICK) for n in (1, 2)
    )
    assert_array_equal(one.draws, two.draws)
    assert_array_equal(one.weights, two.weights)
    moved = bo.approximate_posterior(
        PRIOR, lambda mean, rng: 1e9 + 1e3 * normal(mean, rng), 1e9 + 1e3 * OBSERVED, **QUICK
    )
    assert moved.mean == pytest.approx(one.mean, abs=1e-3)


def test_warns_when_simulations_have_another_size():
    with pytest.warns(bo.DataWarning, match="about 600 rows and `observed` has 60"):
        bo.approximate_posterior(PRIOR, lambda m, rng: rng.normal(m, 1, 600), OBSERVED, **QUICK)


@pytest.mark.parametrize(
    ("prior", "simulator", "observed", "message"),
    [
        (PRIOR, lambda mean: mean, OBSERVED, "100 of 100 simulations failed.*TypeError"),
        (PRIOR, lambda m, rng: rng.normal(m, 1, (60, 2)), OBSERVED, r"shape \(60, 2\)"),
        (PRIOR, None, OBSERVED, "`simulator` must be a function"),
        (3.0, normal, OBSERVED, "`prior` must be"),
        (lambda size, rng: 1.0, normal, OBSERVED, "`prior` must give"),
        (PRIOR, normal, [1.0, np.nan, 2.0], "missing"),
        (PRIOR, normal, [1.0], "at least 2"),
        (PRIOR, normal, {"kind": ["a", "b", "a"]}, "'kind' of `observed` holds text"),
        (PRIOR, normal, np.zeros((100_000, 10)), "above the limit"),
    ],
)
def test_bad_input_is_named(prior, simulator, observed, message):
    with pytest.raises(bo.InputError, match=message):
        bo.approximate_posterior(prior, simulator, observed, **QUICK)
