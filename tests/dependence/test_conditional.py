"""The conditional test."""

from functools import partial

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor

import bochner as bo
from benchmarks import conditional
from bochner.dependence.diagnostics import still_falling
from bochner.inference.null_distribution import NullDistribution
from tests.level import assert_levels

METHODS = pytest.mark.parametrize("method", ["exact", "features"])
DESIGNS = [{"groups": np.arange(300) // 12}, {"block_length": 12}]


def pvalues(draw, repeats, seed=0, **options):
    """Cases that are pooled each need a `seed` of their own."""
    test = partial(bo.conditional_independence_test, n_resamples=99, n_jobs=1, **options)
    generators = (np.random.default_rng([3, i, seed]) for i in range(repeats))
    return np.array([test(*draw(rng), rng=rng).pvalue for rng in generators])


def confounded(rng, n=150, d=1, link=0.0):
    z, (e, f) = rng.normal(size=(n, d)), rng.normal(size=(2, n))
    effect = np.sin(2 * z.sum(axis=1) / d**0.5)
    return effect + 0.3 * e, effect + 0.3 * (f + link * e), z


@pytest.mark.parametrize(("method", "d"), [("exact", 3), ("features", 1)])
def test_power_under_nonlinear_confounding(method, d):
    assert bo.hsic_test(*confounded(np.random.default_rng(0), d=d)[:2], rng=0).pvalue == 0.001
    assert np.all(pvalues(lambda rng: confounded(rng, d=d, link=1), 3, method=method) <= 0.05)


def shared_scale(rng):
    z, e, f = rng.normal(size=(3, 150))
    return np.exp(z / 2) * e, np.exp(z / 2) * f, z


def rare_events(rng):
    return rng.random(200) < 0.04, rng.random(200) < 0.04, rng.normal(size=200)


def categories(rng):
    z, (e, f) = rng.integers(8, size=150), rng.normal(size=(2, 150))
    return np.where(z % 3 + e > 1, "yes", "no"), z % 3 + f, np.array(list("abcdefgh"))[z]


def clustered(rng, link=0.0):
    z, (e, f) = rng.normal(size=300), np.repeat(rng.normal(size=(2, 25)), 12, axis=1)
    return *(np.sin(z) + np.array([e, f + link * e]) + rng.normal(size=(2, 300)) / 2), z


@pytest.mark.filterwarnings("ignore::bochner.DataWarning")
def test_the_level_holds():
    cases = {
        "confounded, exact": (partial(confounded, d=3), 20, {"method": "exact"}),
        "confounded, features": (confounded, 20, {"method": "features"}),
        "a shared scale": (shared_scale, 40, {}),
        "rare events": (rare_events, 40, {}),
        "rare events that coincide once": (conditional.rare_events, 30, {}),
        "categories": (categories, 40, {}),
        "groups": (clustered, 20, DESIGNS[0]),
        "blocks": (clustered, 20, DESIGNS[1]),
    }
    found = {}
    for seed, (name, (draw, repeats, options)) in enumerate(cases.items()):
        found[name] = pvalues(draw, repeats, seed, **options)
    assert_levels(found)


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
    assert "inconclusive" in repr(result)
    assert "another `regressor`" in str(result)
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


@pytest.mark.parametrize(
    "effect",
    [
        lambda z: np.sign(z.sum(axis=1)),
        lambda z: np.sin(z[:, 0] * z[:, 1]) + z[:, 2] * z[:, 3],
        lambda z: 1.5 * (np.sum(z[:, :3] ** 2, axis=1) < 2.4),
    ],
    ids=["a slanted jump", "interactions", "a ball"],
)
def test_a_rough_effect_is_removed_or_doubted(effect):
    results = []
    for rng in map(np.random.default_rng, range(4)):
        z, noise = rng.normal(size=(1500, 5)), rng.normal(size=(2, 1500)) / 2
        results.append(conditional.conditional_test(*(effect(z) + noise), z, rng))
    assert conditional.shares(results)[1] <= 0.25


def test_dependence_beside_a_jump_is_found_and_sized():
    rng = np.random.default_rng(0)
    z, e, f = rng.normal(size=(3, 2000))
    result = conditional.conditional_test(np.sign(z) + e, np.sign(z) + 0.3 * e + 0.95 * f, z, rng)
    assert (result.pvalue, result.details["suspect"]) == (0.005, False)
    assert result.details["size"] == pytest.approx(0.3, abs=0.07)
    assert conditional.conditional_test(z + e, z + f, z, rng).details["size"] < 0.12


@pytest.mark.filterwarnings("ignore::bochner.DataWarning")
def test_groups_and_blocks_are_needed_and_keep_the_power():
    assert np.sum(pvalues(clustered, 20, groups=False) <= 0.05) >= 7
    for design in DESIGNS:
        assert np.median(pvalues(partial(clustered, link=3.0), 3, **design)) <= 0.05


def test_the_users_regressor_is_the_one_that_is_used():
    z, e, f = np.random.default_rng(0).normal(size=(3, 400))
    data = z**2 + e, z**2 + f, z
    with pytest.warns(bo.DataWarning, match="not fully removed"):
        straight = bo.conditional_independence_test(*data, regressor=LinearRegression(), rng=0)
    assert (straight.pvalue, straight.method) == (0.001, "regressor")
    near = bo.conditional_independence_test(*data, regressor=KNeighborsRegressor(8), rng=0)
    assert near.details["size"] < straight.details["size"] / 2
    with pytest.raises(bo.InputError, match="Leave it out with `regressor`"):
        bo.conditional_independence_test(*data, regressor=LinearRegression(), method="exact")


def test_an_effect_of_three_columns_that_no_pair_shows_is_doubted():
    model = conditional.GUIDED["the sign of z₁z₂z₃"]
    results = [
        conditional.conditional_test(*conditional.confounded(model, 2000, 5, rng), rng)
        for rng in map(np.random.default_rng, range(4))
    ]
    assert conditional.shares(results)[1] <= 0.25


def test_dependence_that_a_closer_fit_would_end_is_doubted(monkeypatch):
    """A smoother fit misses part of a wave, and none of a line or of real dependence."""
    found = []

    def spy(residuals, targets, regression, null, rng):
        reference = null.decisive[1:]
        narrowly = NullDistribution.of(np.quantile(reference, 0.97), reference)
        found.append(bool(still_falling(*targets, regression, narrowly)))
        return []

    monkeypatch.setattr("bochner.dependence.conditional.diagnose", spy)
    for rng in map(np.random.default_rng, range(3)):
        z, (e, f) = rng.normal(size=(1000, 2)), rng.normal(size=(2, 1000)) / 3
        for effect in (np.sin(3 * z[:, 0] * z[:, 1]), z[:, 0] / 3):
            conditional.conditional_test(effect + e, effect + f + e / 2, z, rng)
    assert sum(found[::2]) >= 2
    assert sum(found[1::2]) <= 1
