import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline

from bochner import BagClassifier, BagRegressor, Bags, DataWarning, InputError
from bochner.data.synthetic import add_noise, gamma_bags
from bochner.kernels import Gaussian
from bochner.learn import ensemble

SMALL = {"n_frequencies": 32, "random_state": 0}


def spread_bags(n_bags, seed, sizes=(20, 200)):
    """The label is the spread of the first column. Means tell nothing."""
    rng = np.random.default_rng(seed)
    y = rng.uniform(1, 3, n_bags)
    counts = np.geomspace(*sizes, n_bags).astype(int)
    parts = [rng.normal(0, [s, 1], (n, 2)) for s, n in zip(y, counts, strict=True)]
    return Bags(parts, labels=y)


def survey(n_bags, seed):
    """The label is the mean of a value that is 10 for level "p" and 0 for "q"."""
    rng = np.random.default_rng(seed)
    bag = np.repeat(np.arange(n_bags), 40)
    is_p = rng.random(len(bag)) < rng.uniform(0.1, 0.9, n_bags)[bag]
    label = 10 * is_p.reshape(-1, 40).mean(axis=1)[bag]
    columns = {"bag": bag, "x": rng.normal(size=len(bag)), "kind": np.where(is_p, "p", "q")}
    return pd.DataFrame(columns | {"label": label})


def rmse(model, bags):
    return np.sqrt(np.mean((model.predict(bags) - bags.labels) ** 2))


@pytest.fixture(scope="module")
def model():
    return BagRegressor(random_state=0).fit(spread_bags(200, 0))


@pytest.fixture(scope="module")
def survey_model():
    return BagRegressor(**SMALL).fit(Bags.from_frame(survey(60, 0), by="bag", label="label"))


def test_it_learns_what_means_cannot_show_and_says_what_it_chose(model):
    error = rmse(model, spread_bags(300, 1))
    assert error < 0.25  # the labels' own spread is 0.58
    held_out = np.sqrt(np.mean((model.loo_predictions_ - spread_bags(200, 0).labels) ** 2))
    assert held_out == pytest.approx(error, rel=0.2)
    assert sum(member["share"] for member in model.chosen_) == pytest.approx(1)


def test_intervals_cover_and_are_wider_for_smaller_bags(model):
    bags = spread_bags(1000, 2)
    low, high = model.predict_interval(bags, level=0.9)
    covered = (low < bags.labels) & (bags.labels < high)
    assert 0.85 < covered.mean() < 0.95
    assert min(covered[:300].mean(), covered[-300:].mean()) > 0.82
    low, high = model.predict_interval([bags[-1][:n] for n in (1, 3, 10, 50, 200)])
    assert np.all(np.diff(high - low) < 0)
    with pytest.raises(InputError, match="needs 999 training bags"):
        model.predict_interval(bags[:1], level=0.999)


def test_a_prediction_depends_on_neither_other_bags_nor_pickling(model):
    bags = spread_bags(300, 3)
    together = model.predict(bags)
    assert_allclose([model.predict([bags[i]])[0] for i in (0, 299)], together[[0, 299]], atol=1e-8)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(bags), together)


def test_one_seed_gives_one_model_whatever_the_threads():
    bags = spread_bags(40, 0)
    a, b = (BagRegressor(noise=1, n_jobs=n, **SMALL).fit(bags).predict(bags) for n in (1, 2))
    assert_array_equal(a, b)


def test_units_offsets_and_constant_columns_do_not_matter():
    bags = spread_bags(40, 0)
    changed = [np.column_stack([bag * [1e6, 1e-6] + [1e9, 0], np.ones(len(bag))]) for bag in bags]
    plain = BagRegressor(**SMALL).fit(bags).predict(bags)
    other = BagRegressor(**SMALL).fit(changed, 1e9 * bags.labels).predict(changed)
    assert_allclose(other / 1e9, plain, atol=1e-3)


def test_phases_and_training_with_noise_both_withstand_noise():
    train, test = gamma_bags(100, 400, rng=0), add_noise(gamma_bags(100, 400, rng=1), 3, rng=2)
    errors = [
        rmse(BagRegressor(**options, **SMALL).fit(train), test)
        for options in (
            {"features": "phase", "noise": 0},
            {"noise": 3},
            {"features": "fourier", "noise": 0},
        )
    ]
    assert max(errors[:2]) < 0.4 < 0.6 < errors[2]


def test_noisy_copies_do_not_leak_random_labels():
    bags, y = spread_bags(60, 0), np.random.default_rng(5).normal(size=60)
    held_out = BagRegressor(noise=0.01, **SMALL).fit(bags, y).loo_predictions_
    assert np.mean((held_out - y) ** 2) > 0.85 * y.var()


@pytest.mark.parametrize("outer", ["linear", "gaussian"])
def test_more_bags_than_landmarks_are_learned_too(monkeypatch, outer):
    monkeypatch.setattr(ensemble, "N_LANDMARKS", 40)
    model = BagRegressor(outer=outer, **SMALL).fit(spread_bags(300, 0))
    assert {member["outer"] for member in model.chosen_} == {outer}
    assert rmse(model, spread_bags(200, 1)) < 0.25


def test_a_centred_model_ignores_shifts():
    bags = spread_bags(40, 0)
    model = BagRegressor(center=True, **SMALL).fit(bags)
    assert_allclose(model.predict([bag + 50 for bag in bags]), model.predict(bags), atol=1e-2)


def test_each_output_gets_the_models_that_suit_it():
    rng = np.random.default_rng(0)
    y = rng.uniform([-5, 1], [5, 2], (160, 2))
    bags = Bags([rng.normal(*pair, 200) for pair in y], labels=y)
    model = BagRegressor(**SMALL).fit(bags[:100])
    assert np.all((model.predict(bags[100:]) - y[100:]).std(axis=0) < [0.2, 0.12])
    assert model.predict_interval(bags[100:])[0].shape == (60, 2)
    assert_allclose(model.contributions(bags[:1]).mean(axis=0), model.predict(bags[:1])[0])


def test_sample_weights_mute_bags():
    bags = spread_bags(90, 0)
    wrong = np.arange(90) % 3 == 0
    y, test = np.where(wrong, -5, bags.labels), spread_bags(100, 1)
    muted = BagRegressor(**SMALL).fit(bags, y, np.where(wrong, 1e-4, 1))
    assert rmse(muted, test) < 0.3 < 1 < rmse(BagRegressor(**SMALL).fit(bags, y), test)
    dropped = BagRegressor(**SMALL).fit(bags, y, sample_weight=~wrong)
    assert_allclose(dropped.predict(test), BagRegressor(**SMALL).fit(bags[~wrong]).predict(test))


def test_a_row_of_weight_two_counts_twice():
    model, rows = BagRegressor(features="fourier", **SMALL).fit(spread_bags(30, 0)), np.eye(2)
    assert_allclose(
        model.predict(Bags([rows], weights=[[2, 1]])), model.predict([rows[[0, 0, 1]]]), atol=1e-3
    )


@pytest.mark.parametrize(
    ("bags", "y"),
    [
        ([[0.0, 1.0]] * 5, [1, 2, 3, 4, 5]),
        ([[0.0], [1.0], [2.0]], [1, 2, 3]),
        ([[0.0, 1.0], [1.0], [2.0, 9.0], [1e12, 0.0]], [7, 7, 7, 7]),
    ],
    ids=["equal bags", "one row each", "one label"],
)
@pytest.mark.parametrize("noise", [0, 1])
def test_degenerate_training_sets_predict_within_the_labels_range(bags, y, noise):
    model = BagRegressor(noise=noise, **SMALL).fit(bags, y)
    assert np.all(np.abs(model.predict(bags) - np.mean(y)) <= np.ptp(y) + 1e-9)
    assert np.isfinite(model.predict_interval(bags, level=0.5)).all()


def test_contributions_and_subgroups_recover_what_rows_are_worth(survey_model):
    table = survey(10, 1)
    bags = Bags.from_frame(table, by="bag", label="label")
    rows, kind = survey_model.contributions(bags), table["kind"].to_numpy()[bags.rows]
    assert_allclose(rows.reshape(10, 40).mean(axis=1), survey_model.predict(bags))
    assert_allclose(rows, 10.0 * (kind == "p"), atol=1)
    for by in ("kind", kind):
        groups = pd.DataFrame(survey_model.predict_subgroups(bags, by=by))
        assert_allclose(groups["prediction"], 10.0 * (groups["group"] == "p"), atol=1)
        assert groups.groupby("bag")["rows"].sum().tolist() == [40] * 10


def test_columns_are_matched_by_name_and_changes_are_named(survey_model):
    def predict(table):
        return survey_model.predict(Bags.from_frame(table, by="bag"))

    table = survey(3, 1).drop(columns="label")
    assert_allclose(predict(table[::-1][["kind", "bag", "x"]])[::-1], predict(table), atol=1e-3)
    for changed, message in [
        (table.drop(columns="x"), "needs column 'x'"),
        (table.assign(z=table["x"]), "not fitted on column 'z'"),
        (table.assign(kind=table["x"]), "'kind' holds numbers, but held text"),
    ]:
        with pytest.raises(InputError, match=message):
            predict(changed)
    with pytest.raises(InputError, match=r"3 column\(s\), but the model was fitted on 2"):
        survey_model.predict([np.ones((2, 3))])
    with pytest.warns(DataWarning, match="not seen in training: 'new'"):
        predict(table.replace("q", "new"))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_class_probabilities_are_calibrated(n_classes):
    def classes(bags):
        return np.array(["a", "b", "c"])[((bags.labels - 1) / 2 * n_classes).astype(int)]

    train, test = spread_bags(200, 0), spread_bags(600, 1)
    model = BagClassifier(**SMALL).fit(train, classes(train))
    chances, accuracy = model.predict_proba(test), model.score(test, classes(test))
    assert_allclose(chances.sum(axis=1), 1)
    assert accuracy > 0.75
    assert chances.max(axis=1).mean() == pytest.approx(accuracy, abs=0.06)
    assert_allclose(model.contributions(test[:1]).mean(axis=0), model.decision_function(test)[0])


def test_random_classes_get_modest_probabilities():
    model = BagClassifier(**SMALL).fit(spread_bags(100, 0), np.arange(100) % 2)
    assert np.abs(model.predict_proba(spread_bags(100, 1)) - 0.5).mean() < 0.12


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (BagRegressor(), None, "no labels"),
        (BagRegressor(), [1, 2, np.nan, 4], "Bag 2 has no label"),
        (BagRegressor(), list("abab"), "use a classifier"),
        (BagClassifier(), [1, 1, 1, 1], "two classes"),
        (BagClassifier(), [0.5, 1, 2, 3], "Use a regressor"),
        (BagRegressor(noise=-1), [1, 2, 3, 4], "`noise`"),
        (BagRegressor(features="x"), [1, 2, 3, 4], "`features`"),
        (BagRegressor(kernel="rbf"), [1, 2, 3, 4], "`kernel`"),
    ],
)
def test_bad_labels_and_options_are_refused(model, y, message):
    with pytest.raises(InputError, match=message):
        model.fit([[1.0], [2.0], [3.0], [4.0]], y)
    with pytest.raises(NotFittedError):
        model.predict([[1.0]])


def test_grid_search_reaches_the_bandwidth_through_a_pipeline():
    bags, model = spread_bags(45, 0), BagRegressor(kernel=Gaussian(), **SMALL)
    grid = {"bagregressor__kernel__bandwidth": [1e-3, 3.0]}
    search = GridSearchCV(make_pipeline(model), grid, cv=3).fit(bags, bags.labels)
    assert search.best_estimator_[-1].chosen_[0]["bandwidth"] == 3.0
    assert np.diff(search.cv_results_["mean_test_score"]) > 0.3
    assert clone(model).get_params() == model.get_params()
    assert model.kernel == Gaussian()


def test_cross_validation_in_two_processes_equals_that_of_a_list_in_one():
    bags, model = spread_bags(40, 0, sizes=(1, 50)), BagClassifier(**SMALL)
    scores = [
        cross_val_score(model, data, bags.labels > 2, cv=2, n_jobs=n, scoring="neg_log_loss")
        for data, n in [(bags, 2), (list(bags), 1)]
    ]
    assert_allclose(*scores, equal_nan=False)


def test_soybean_yields_are_learned(data):
    table = pd.read_parquet(data / "bags" / "soybean_yield.parquet")
    bags = Bags.from_frame(table, by="bag", columns=["evi", "precip_mm", "tmax_k"], label="label")
    train = np.random.default_rng(0).random(len(bags)) < 0.7
    assert rmse(BagRegressor(random_state=0).fit(bags[train]), bags[~train]) < 5.7


@pytest.mark.filterwarnings("error")
def test_bags_unlike_the_training_ones_get_a_warning():
    bags = gamma_bags(30, 40, 2, rng=0)
    model = BagClassifier(n_frequencies=16, random_state=0).fit(bags, bags.labels > 7)
    model.predict(add_noise(gamma_bags(30, 40, 2, rng=1), 3, rng=0))
    with pytest.warns(UserWarning, match="Bag 1 has many values of '1' far outside"):
        model.predict([bags[0], bags[1] * [1, 100]])
    with pytest.warns(UserWarning, match="Bag 0 has far fewer rows"):
        model.predict_proba([bags[0][:5], bags[1]])
