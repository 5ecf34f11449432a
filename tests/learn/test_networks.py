"""The networks on bags, and the diagnostic of their moduli."""

import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV

import bochner as bo
from bochner.data.synthetic import add_noise, gamma_bags
from bochner.kernels import Gaussian
from bochner.learn.training import BagSampler, Minibatch, hold_out
from bochner.nn import functional

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format1-network.npz"
FORMAT_1_BAGS = [[[0.0], [1.0], [-1.0]], [[-3.0], [0.5], [3.0], [2.0]]]
FORMAT_1_ANSWER = [0.943, 2.4484]

ignore_no_gain = pytest.mark.filterwarnings("ignore:The network did no better")


def regressor(**options):
    defaults = {"features": "fourier", "max_steps": 50, "n_frequencies": 16, "n_hidden": 16}
    return bo.BagNetRegressor(**{**defaults, "random_state": 0, "n_jobs": 1, **options})


def spread_bags(n_bags=80, seed=0, sizes=(60, 120)):
    """The label is the spread of the first column."""
    rng = np.random.default_rng(seed)
    y = rng.uniform(1, 3, n_bags)
    return bo.Bags([rng.normal(0, [s, 1], (rng.integers(*sizes), 2)) for s in y], labels=y)


def mse(model, bags):
    return np.mean((model.predict(bags) - bags.labels) ** 2)


@pytest.fixture(scope="module")
def fitted():
    return regressor(max_steps=100).fit(spread_bags(150))


def test_it_learns_and_its_intervals_cover(fitted):
    test = spread_bags(300, seed=1)
    low, high = fitted.predict_interval(test, level=0.8)
    assert fitted.score(test, test.labels) > 0.85
    assert 0.7 < np.mean((low <= test.labels) & (test.labels <= high)) < 0.99


def test_a_prediction_does_not_depend_on_the_other_bags(fitted):
    test = spread_bags(5, seed=1)
    assert_allclose(fitted.predict(test[:1]), fitted.predict(test)[:1], rtol=1e-12)


def test_phases_and_training_with_noise_both_withstand_noise():
    bags = gamma_bags(300, 300, 2, rng=0)
    noisy = add_noise(bags[200:], 3, rng=0)
    plain, phase, told = (
        mse(regressor(max_steps=100, **options).fit(bags[:200]), noisy)
        for options in ({"noise": 0}, {"features": "phase", "noise": 0}, {"noise": 3})
    )
    assert max(phase, told) < min(0.5, plain / 2)


def test_a_linear_head_learns_the_one_frequency_that_matters():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 1, 2))  # bags of one row, which no resampling changes
    y = np.cos(x[:, 0] @ [2.0, -1.0])
    model = regressor(n_frequencies=2, n_hidden=0, center=False, learning_rate=0.05, max_steps=250)
    assert model.fit(x, y).score(x, y) > 0.95
    assert np.abs(np.abs(model.network_.frequencies) - [2, 1]).max(axis=1).min() < 0.3
    assert len(model.network_.layers) == 1


@pytest.mark.parametrize("options", [{}, {"features": "phase"}, {"center": True, "n_hidden": 0}])
def test_the_exported_network_is_the_one_that_was_trained(options):
    bags, rng = spread_bags(10), np.random.default_rng(0)
    model = regressor(**options)._start(bags, 2, rng)
    model.head.weights[-1].data.normal_(generator=torch.Generator().manual_seed(0))
    outputs = model(Minibatch(np.arange(10), bags.values, bags.offsets, bags.sizes))
    assert_allclose(model.export()(bags), outputs.detach(), atol=2e-3)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_classifier_gives_useful_probabilities(n_classes):
    rng, names = np.random.default_rng(0), np.array(["a", "b", "c"][:n_classes] * 40)
    bags = [rng.normal(0, 2 ** (i % n_classes), (60, 1)) for i in range(len(names))]
    model = bo.BagNetClassifier(**regressor().get_params()).fit(bags[:60], names[:60])
    chances = model.predict_proba(bags[60:])
    assert model.score(bags[60:], names[60:]) > 0.9
    assert_allclose(chances.sum(axis=1), 1)
    assert 0.8 < chances.max(axis=1).mean() < 0.99


def test_one_seed_gives_one_model_and_leaves_pytorch_as_it_was():
    bags, state, threads = (
        gamma_bags(80, 600, rng=0),
        torch.get_rng_state(),
        torch.get_num_threads(),
    )
    with torch.no_grad():
        one, two, other = (
            regressor(max_steps=25, features="phase", **options).fit(bags).predict(bags)
            for options in ({"n_jobs": 1}, {"n_jobs": 2}, {"random_state": 1})
        )
    assert_array_equal(one, two)
    assert not np.allclose(one, other)
    assert torch.equal(state, torch.get_rng_state())
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize("features", ["fourier", "phase"])
def test_the_device_path_trains_the_same_network(features, monkeypatch):
    bags, options = gamma_bags(60, 50, 2, rng=0), {"features": features, "max_steps": 25}
    expected = regressor(**options).fit(bags).predict(bags)
    monkeypatch.delattr(functional, "_FusedSums")
    assert_allclose(regressor(device="cpu", **options).fit(bags).predict(bags), expected, rtol=1e-3)


@pytest.mark.parametrize("learning_rate", [10, 1e4, 1e30])
@pytest.mark.parametrize("features", ["fourier", "phase"])
def test_a_diverging_fit_says_what_to_change(learning_rate, features):
    model = regressor(learning_rate=learning_rate, features=features)
    with pytest.raises(bo.InputError, match=r"diverged.*Lower `learning_rate`"):
        model.fit(spread_bags())
    assert not hasattr(model, "network_")


def test_it_stops_early_and_warns_when_there_is_nothing_to_learn():
    rng = np.random.default_rng(0)
    with pytest.warns(bo.DataWarning, match="no better than a constant"):
        model = regressor(max_steps=3000).fit(rng.normal(size=(100, 1, 8)), rng.normal(size=100))
    assert model.n_steps_ <= 600


def test_units_offsets_and_a_constant_column_change_nothing():
    bags = spread_bags()
    moved = [np.c_[bag * [1e9, 1e-3] + [0, 1e3], np.ones(len(bag))] for bag in bags]
    expected = regressor().fit(bags).predict(bags)
    found = regressor().fit(moved, 1e6 * bags.labels + 1e9).predict(moved)
    assert_allclose((found - 1e9) / 1e6, expected, atol=1e-2)


def test_a_wild_cell_does_not_spoil_training():
    bags, test = spread_bags(150), spread_bags(100, seed=1)
    bags.values[[10, 5000], 0] = 1e12, -1e60
    assert regressor(max_steps=100).fit(bags).score(test, test.labels) > 0.8


@ignore_no_gain
def test_a_wild_label_is_not_taken_for_divergence():
    bags = spread_bags(2000, sizes=(2, 5))
    y = np.append(1e6, bags.labels[1:])
    assert np.isfinite(regressor(max_steps=100, n_hidden=128).fit(bags, y).predict(bags)).all()


def test_centring_makes_predictions_ignore_a_shift():
    bags = spread_bags()
    model = regressor(center=True).fit(bags)
    assert_allclose(model.predict([bag + 5 for bag in bags]), model.predict(bags), atol=1e-3)


@ignore_no_gain
def test_tiny_bags_few_bags_several_outputs_and_a_constant_label():
    bags = spread_bags(3, sizes=(1, 3))
    y = np.c_[bags.labels, np.full(3, 7.0)]
    found = regressor(max_steps=25).fit(bags, y).predict(bags)
    assert np.isfinite(found).all()
    assert_allclose(found[:, 1], 7)


def test_sample_weights_count():
    bags = spread_bags(150)
    is_wrong = np.arange(150) % 2 == 0
    y, weights = np.where(is_wrong, 4 - bags.labels, bags.labels), np.where(is_wrong, 1e-3, 1)
    assert regressor().fit(bags, y, weights).score(bags, bags.labels) > 0.7


def test_rows_are_resampled_within_their_bags_by_their_weights():
    rows = [np.arange(400.0) % 2, 10 + np.arange(400.0) % 2]
    bags = bo.Bags(rows, weights=[1e-9 * (1 + 3 * rows[0]), 1e9 * (4 - 3 * rows[0])])
    batch = BagSampler(bags, np.arange(2), 0, np.random.default_rng(0)).draw()
    assert_allclose(batch.means[batch.picked.argsort(), 0], [0.8, 10.2], atol=0.07)


def test_held_out_bags_follow_the_classes_and_spare_a_lone_one():
    codes = np.repeat([0, 1, 2], [100, 1, 40])
    for seed in range(20):
        counts = np.bincount(codes[hold_out(codes, np.random.default_rng(seed))])
        assert np.abs(counts - [15, 0, 6]).max() <= 1
        assert counts[1] == 0


@ignore_no_gain
def test_grid_search_on_a_list_reaches_the_bandwidth():
    bags = spread_bags(40, sizes=(1, 51))
    search = GridSearchCV(
        regressor(max_steps=25, kernel=Gaussian(1)), {"kernel__bandwidth": [1e-3, 2]}, cv=2
    )
    assert search.fit(list(bags), bags.labels).best_params_ == {"kernel__bandwidth": 2}


@pytest.mark.parametrize(
    "options",
    [
        {"features": "auto"},
        {"center": "yes"},
        {"noise": -1},
        {"n_hidden": -1},
        {"n_frequencies": 0},
        {"max_steps": 3},
        {"learning_rate": 0},
        {"device": "cuda:99"},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(bo.InputError, match=f"`{next(iter(options))}`"):
        regressor(**options).fit(spread_bags(10))


def test_a_file_of_format_1_still_predicts():
    assert_allclose(bo.load(FORMAT_1).predict(FORMAT_1_BAGS), FORMAT_1_ANSWER, atol=1e-3)


def test_without_pytorch_a_saved_network_predicts_and_fitting_says_what_to_install(
    fitted, tmp_path
):
    bo.save(fitted, tmp_path / "model")
    code = f"""
import json, sys

class Absent:
    def find_spec(self, name, *_):
        if name.partition(".")[0] == "torch":
            raise ModuleNotFoundError(name=name)

sys.meta_path.insert(0, Absent())
import bochner as bo
from bochner._errors import MissingExtraError

bags = [[[0.0, 1.0], [2.0, 3.0]], [[1.0, 1.0], [-1.0, 0.0]], [[5.0, 1.0]]]
model = bo.load({str(tmp_path / "model")!r})
bo.embedding_moduli(model, bags)
bo.BagRegressor().fit(bags, [1, 2, 3])
messages = []
for needy in (lambda: model.fit(bags, [1, 2, 3]), lambda: bo.nn):
    try:
        needy()
    except MissingExtraError as error:
        messages.append(str(error))
print(json.dumps([bags, model.predict(bags).tolist(), messages]))
"""
    done = subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, check=True)
    bags, predictions, messages = json.loads(done.stdout)
    assert_array_equal(predictions, fitted.predict(bags))
    assert ['pip install ".[torch]"' in message for message in messages] == [True, True]


def test_the_commands_select_a_network(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("bochner.learn.training.PATIENCE", 0)  # stop at the first check
    rng, site = np.random.default_rng(0), np.arange(1200) // 30
    frame = pd.DataFrame({"site": site, "y": np.where(site % 2, "odd", "even")})
    frame = frame.assign(x=rng.normal(0, 1 + 3 * (site % 2)), tube=rng.choice(["p", "q"], 1200))
    frame.to_csv(table := tmp_path / "rows.csv", index=False)
    options = table, "--bag", "site", "--label", "y", "--model", "network"
    assert "is a network" in cli("fit", *options, "-o", tmp_path / "m")[1]
    assert isinstance(bo.load(tmp_path / "m"), bo.BagNetClassifier)
    found = pd.read_csv(io.StringIO(cli("predict", tmp_path / "m", table)[1]))
    assert found["prediction"].tolist() == ["even", "odd"] * 20
    scores = json.loads(cli("evaluate", *options, "--folds", 2, "--json")[1])["scores"]
    assert scores["bochner"]["accuracy"] > 0.9


def test_moduli_follow_the_characteristic_function_of_a_gaussian(fitted):
    bag = np.random.default_rng(0).normal(size=(50_000, 2))
    moduli = bo.embedding_moduli(fitted, [bag], noise=3, rng=0)
    for found, frequencies in [
        (moduli.random, fitted.initial_frequencies_),
        (moduli.learned, fitted.network_.frequencies),
    ]:
        lengths = np.linalg.norm(frequencies / fitted.inputs_.encoding.scale, axis=1)
        assert_allclose(found[0], np.exp(-(lengths**2) / 2), atol=0.01)
    assert not np.allclose(moduli.random, moduli.learned, atol=0.02)
    assert moduli.learned_noisy.mean() < moduli.learned.mean() - 0.02
    assert moduli.random_noisy.mean() < moduli.random.mean() - 0.02
    assert [ax.get_title() for ax in moduli.plot().axes] == ["clean bags", "noise up to 3"]
    with pytest.raises(bo.InputError, match="got a BagRegressor"):
        bo.embedding_moduli(bo.BagRegressor(), [bag])
