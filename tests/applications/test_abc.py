import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import bochner as bo
from bochner.applications.region import Mixture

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


def test_rounds_narrow_a_wide_prior_on_four_parameters():
    def simulator(means, rng):
        return rng.normal(means, 1, (60, 4))

    prior = stats.multivariate_normal(np.zeros(4), 9)
    x = simulator([1, -2, 0, 3], np.random.default_rng(0))
    found = bo.approximate_posterior(prior, simulator, x, n_simulations=1000, rng=0)
    assert_allclose(found.mean, x.sum(axis=0) / (60 + 1 / 9), atol=0.5 / 60**0.5)
    assert_allclose(found.sd, 60**-0.5, rtol=0.3)


def test_rounds_do_not_cut_off_a_posterior_in_the_priors_far_tail():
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
        (PRIOR, normal, np.zeros((0, 1)), "at least 1"),
        (PRIOR, normal, {"kind": ["a", "b", "a"]}, "'kind' of `observed` holds text"),
        (PRIOR, normal, np.zeros((100_000, 10)), "above the limit"),
    ],
)
def test_bad_input_is_named(prior, simulator, observed, message):
    with pytest.raises(bo.InputError, match=message):
        bo.approximate_posterior(prior, simulator, observed, **QUICK)


def test_one_row_gives_the_conjugate_posterior():
    found = bo.approximate_posterior(PRIOR, lambda m, rng: rng.normal(m, 1, 1), [2.0], rng=0)
    assert_allclose([found.mean, found.sd], [1.8, 0.9**0.5], atol=0.15)
    with pytest.raises(bo.InputError, match="One row cannot show its noise"):
        bo.approximate_posterior(PRIOR, normal, [2.0], features="phase")


def test_a_parameter_that_only_sets_the_spread_keeps_both_signs():
    found = bo.approximate_posterior(
        stats.uniform(-3, 6), lambda t, rng: rng.normal(0, t * t, 60), 4 * (OBSERVED - 1.5), rng=0
    )
    assert 0.3 < found.weights @ (found.draws > 0) < 0.7
    assert found.weights @ np.abs(found.draws) == pytest.approx(2 * OBSERVED.std() ** 0.5, abs=0.1)


def test_samples_are_distinct_and_keep_a_constraint_and_a_count():
    def prior(size, rng):
        return np.c_[np.sort(rng.random((size, 2))), rng.integers(3, size=size)]

    def simulator(theta, rng):
        return rng.normal(theta, 0.2, (1, 3))

    found = bo.approximate_posterior(prior, simulator, [[0.6, 0.4, 1.0]], **QUICK)
    low, high, count = (draws := found.sample(3000, rng=0)).T
    assert (low < high).all()
    assert set(count) <= {0, 1, 2}
    assert len(set(low)) == 3000
    assert_allclose([draws.mean(axis=0), draws.std(axis=0)], [found.mean, found.sd], atol=0.015)
    assert len(found.plot([0.5, 0.5, 1]).axes) == 6


def test_the_check_passes_a_right_model_and_fails_a_wrong_one():
    def simulator(mean, rng, sd=1.0):
        return rng.normal(mean, sd, 1)

    options = {"n_checks": 24, "n_simulations": 200, "rng": 0}
    right = bo.check_posterior(PRIOR, simulator, **options)
    assert right.pvalue > 0.001
    assert right.coverage() >= 0.7
    assert right.sharpness == pytest.approx(0.1**0.5, rel=0.2)
    wrong = bo.check_posterior(PRIOR, simulator, observe=lambda *a: simulator(*a, 4), **options)
    assert "are not calibrated" in repr(wrong)


def test_a_cut_mixture_is_the_joint_density_over_the_margin():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 3)) ** 2 @ rng.normal(size=(3, 3))
    fitted = Mixture.fit(x, 3, rng)
    parts = [*zip(np.exp(fitted.log_shares), fitted.means, fitted.covariances, strict=True)]
    rows = np.c_[x[:20, :2], np.full(20, 0.3)]
    joint = sum(w * stats.multivariate_normal(m, c).pdf(rows) for w, m, c in parts)
    margin = sum(w * stats.norm(m[2], c[2, 2] ** 0.5).pdf(0.3) for w, m, c in parts)
    found = fitted.given(np.array([0.3])).log_density(rows[:, :2])
    assert_allclose(found, np.log(joint / margin), atol=1e-5)
