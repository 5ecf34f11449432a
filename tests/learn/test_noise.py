"""Models that notice a noisy or unfamiliar bag, and answer accordingly."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import quad
from scipy.stats import fisk

import bochner as bo
from bochner.data.bags import replaced
from bochner.data.synthetic import add_noise, gamma_bags
from bochner.learn.noise import _RATIOS, _posterior

SMALL = {"n_frequencies": 32, "random_state": 0, "n_jobs": 1}
TRAIN, TEST = gamma_bags(150, 200, 3, rng=0), gamma_bags(200, 200, 3, rng=1)

pytestmark = pytest.mark.filterwarnings("ignore:Bag .* far")


def noisy(ratio, columns=(1, 1, 1)):
    return add_noise(TEST, ratio, variance=np.array(columns, float), rng=2)


def rmse(model, bags):
    return np.sqrt(np.mean((model.predict(bags) - bags.labels) ** 2))


def coverage_and_width(model, bags):
    low, high = model.predict_interval(bags)
    return np.mean((low <= bags.labels) & (bags.labels <= high)), np.median(high - low)


@pytest.fixture(scope="module")
def ridge():
    return bo.BagRegressor(**SMALL).fit(TRAIN)


@pytest.fixture(scope="module")
def network():
    return bo.BagNetRegressor(features="fourier", n_hidden=16, max_steps=125, **SMALL).fit(TRAIN)


@pytest.fixture(scope="module")
def classifier():
    return bo.BagClassifier(**SMALL).fit(TRAIN, TRAIN.labels > 8)


@pytest.mark.parametrize("name", ["ridge", "network"])
def test_errors_and_intervals_follow_the_noise_and_clean_bags_lose_nothing(name, request):
    model = request.getfixturevalue(name)
    plain = type(model)(**model.get_params() | {"noise": 0}).fit(TRAIN)
    assert plain.twin_ is None
    assert rmse(model, TEST) < 1.03 * rmse(plain, TEST)
    assert rmse(model, noisy(3)) < 0.7 * rmse(plain, noisy(3))
    covered, widths = zip(*(coverage_and_width(model, noisy(r)) for r in (0, 1, 6)), strict=True)
    assert min(covered) > 0.8
    assert widths[0] < widths[1] < widths[2] < 6 * widths[0]


def test_the_level_is_on_the_scale_of_add_noise(ridge):
    assert np.mean(ridge.noise_level(TEST) > 0) < 0.06
    for ratio in (1, 3, 50, 5000):
        assert ridge.noise_level(noisy(ratio)).mean() == pytest.approx(ratio, rel=0.15)
    assert ridge.noise_level(noisy(3, (0, 1, 0))).mean() == pytest.approx(1, rel=0.2)
    laplace = np.random.default_rng(0).laplace(0, 0.5, TEST.values.shape)  # of variance 1/2
    level = ridge.noise_level(replaced(TEST, values=TEST.values + laplace))
    assert np.median(level) == pytest.approx(1, rel=0.15)


def test_the_bayes_factor_of_one_column_is_its_integral():
    clean, variance = fisk(np.pi / np.sqrt(3 * 0.04), scale=1.5), 2.5
    densities = [quad(clean.pdf, max(variance - r, 0), variance)[0] / r for r in _RATIOS]
    expected = 0.36 + 0.64 * np.mean(densities) / clean.pdf(variance)  # a chance of 0.3 or 0.98
    found, _ = _posterior(*np.reshape([variance, np.log(1.5), 0.04], (3, 1, 1)), np.zeros(1))
    assert np.exp(found[0]) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["ridge", "network", "classifier"])
def test_a_bag_gets_one_answer_alone_in_company_and_from_a_file(name, request, tmp_path):
    def answers(model, bags):
        ask = getattr(model, "predict_proba", None) or (lambda b: np.c_[model.predict_interval(b)])
        return np.c_[ask(bags), model.predict(bags), model.noise_level(bags)]

    model = request.getfixturevalue(name)
    bags = [TEST[0], TEST[1][:1], TEST[2][:3], noisy(0.2)[3], noisy(3)[4], TEST[5] + [9, 0, 0]]
    together = answers(model, bags)
    assert np.isfinite(together).all()
    assert_allclose([answers(model, [bag])[0] for bag in bags], together, atol=1e-7)
    bo.save(model, tmp_path / "model")
    for copy in (bo.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(answers(copy, bags), together)


@pytest.mark.parametrize("n_columns", [1, 3])
def test_a_spread_that_is_the_label_is_not_taken_for_noise(n_columns):
    rng = np.random.default_rng(0)
    y = rng.uniform(1, 3, 300)
    bags = bo.Bags([rng.normal(0, sd, (100, n_columns)) for sd in y], labels=y)
    model, plain = (bo.BagRegressor(noise=r, **SMALL).fit(bags[:60]) for r in ("auto", 0))
    assert rmse(model, bags[60:]) < 1.03 * rmse(plain, bags[60:])
    assert np.mean(model.noise_level(bags[60:]) > 0) < 0.06


def test_an_unfamiliar_bag_gets_a_wide_interval_and_the_base_rates(ridge, classifier):
    usual = coverage_and_width(ridge, TEST)[1]
    for change in (
        lambda bag: bag + np.array([3, 0, 0]),
        lambda bag: 0.1 * bag + 0.9 * bag.mean(axis=0),
    ):
        bags = bo.Bags([*map(change, TEST[:40])], labels=TEST.labels[:40])
        covered, width = coverage_and_width(ridge, bags)
        assert covered > 0.85
        assert width > 3 * usual
        assert_allclose(classifier.predict_proba(bags)[:, 1], np.mean(TRAIN.labels > 8), atol=0.1)


def test_sparse_columns_do_not_make_ordinary_bags_unfamiliar():
    rng, y = np.random.default_rng(0), np.arange(200) % 2
    rows = rng.lognormal(0, 2, (200, 5, 60)) * (rng.random((200, 5, 60)) < 0.005)
    rows[..., 0] = rng.normal(3 * y[:, None], 1, (200, 5))
    model = bo.BagClassifier(noise=0, **SMALL).fit(rows[:100], y[:100])
    assert np.mean(model._blend(model._encode(rows[100:])).novelty > 0.3) <= 0.05


def test_probabilities_stay_calibrated_under_noise(classifier):
    truth, sure = TEST.labels > 8, []
    for bags in (TEST, noisy(6)):
        sure.append(classifier.predict_proba(bags).max(axis=1).mean())
        assert sure[-1] == pytest.approx(classifier.score(bags, truth), abs=0.05)
    assert 0.8 < sure[1] < sure[0]


def test_contributions_subgroups_and_importances_are_of_the_mixed_model(ridge, classifier):
    bags = bo.Bags([*TEST[:4], *noisy(0.3)[4:12], *noisy(3)[12:16]])
    for model, whole in (ridge, ridge.predict), (classifier, classifier.decision_function):
        assert_allclose(model.contributions(bags).reshape(16, -1).mean(axis=1), whole(bags))
    groups = pd.DataFrame(ridge.predict_subgroups(bags, by=bags.values[:, 0] > 2))
    assert_allclose(
        (groups.prediction * groups.rows).groupby(groups.bag).sum(), 200 * ridge.predict(bags)
    )
    own, twins = (
        m.importances(noisy(30)[:30], n_repeats=1, random_state=0) for m in (ridge, ridge.twin_)
    )
    assert own == pytest.approx(twins)


def test_categories_covariates_and_weights_are_not_noise():
    def bags(seed, noise):
        rng, bag = np.random.default_rng(seed), np.arange(6000) // 100
        age, place = rng.normal(50, 9, 60)[bag], rng.normal(size=60)[bag]
        rows = {"bag": bag, "age": age, "kind": rng.choice(["p", "q"], 6000), "y": place, "z": age}
        w = rng.choice([1, 1e-9], 6000)
        x = place + rng.normal(0, np.where(w < 1, 30, np.sqrt(1 + noise / 2)))
        return bo.Bags.from_frame(
            rows | {"x": x, "w": w}, by="bag", label=["y", "z"], covariates="age", weights="w"
        )

    model = bo.BagRegressor(**SMALL).fit(bags(0, 0))
    assert np.mean(model.noise_level(bags(1, 0)) > 0) < 0.1
    assert model.noise_level(test := bags(1, 4)).mean() == pytest.approx(4, rel=0.2)
    assert coverage_and_width(model, test)[0] > 0.8


def test_bags_that_cannot_show_noise_get_no_twin():
    rng = np.random.default_rng(0)
    for bags in (
        rng.normal(size=(9, 1, 2)),
        [{"kind": rng.choice(["p", "q"], 9)} for _ in range(9)],
    ):
        model = bo.BagRegressor(**SMALL).fit(bags, np.arange(9))
        assert model.twin_ is None
        assert not model.noise_level(bags).any()


def test_a_model_of_an_earlier_release_has_no_noise_level():
    model = bo.load(Path(__file__).parents[1] / "fixtures" / "format1-network.npz")
    with pytest.raises(bo.InputError, match="Fit it again"):
        model.noise_level([[[0.0], [1.0]]])
