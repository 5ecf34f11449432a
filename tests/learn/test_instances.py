"""Labels that a few rows decide, and what a fitted model keeps of its training rows."""

import pickle
from dataclasses import is_dataclass

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import bochner as bo
from bochner.embeddings.nearness import Nearness, centres
from bochner.embeddings.pooling import Extremes
from bochner.learn.candidates import _nearness
from bochner.learn.instances import InstanceModel
from bochner.learn.outer import fit_random_ridges
from bochner.learn.ridge import Ridge

SMALL = {"n_frequencies": 64, "noise": 0, "random_state": 0, "n_jobs": 1}


def witnessed(n_bags, rng, n_classes=2, sizes=(5, 20), shift=3.0):
    """The first row of a bag of class k > 0 is shifted in two of six columns. The rest is noise."""
    bags = [rng.normal(size=(n, 6)) for n in rng.integers(*sizes, n_bags)]
    for bag, k in zip(bags, y := np.arange(n_bags) % n_classes, strict=True):
        if k:
            bag[0, :2] = rng.normal([shift, shift * (-1) ** k], 0.3)
    return bags, y


def unfitted(rng):
    return InstanceModel.unfitted(
        rng.normal(size=(24, 6)), Nearness(rng.normal(size=(20, 6)) / 2, np.full(6, 2.0), True)
    )


def test_one_row_of_a_large_bag_can_decide_its_label():
    rng = np.random.default_rng(0)
    bags, y = [rng.normal(size=(n, 3)) for n in rng.integers(5, 200, 200)], np.arange(200) % 2
    for bag in bags[1::2]:
        bag[0] = rng.normal(3, 0.3, 3)
    model = bo.BagClassifier(**SMALL).fit(bags[:100], y[:100])
    assert model.chosen_[0]["features"] in ("extremes", "nearness")
    assert model.score(bags[100:], y[100:]) >= 0.95
    assert model.contributions(bags[101:102]).argmax() == 0


@pytest.mark.parametrize("names", [["a", "b"], ["b", "a"], ["a", "b", "c"]])
def test_the_instance_model_finds_the_deciding_rows_of_any_class(names, tmp_path):
    bags, codes = witnessed(240, np.random.default_rng(1), len(names), shift=2.2)
    y, test = np.array(names)[codes], bo.Bags(bags[120:])
    model = bo.BagClassifier(**SMALL).fit(bags[:120], y[:120])
    assert {each["features"]: each["share"] for each in model.chosen_}["instances"] > 0.3
    assert model.score(test, y[120:]) >= 0.85
    values = np.split(model.contributions(test), test.offsets[1:-1])
    assert_allclose([each.mean(axis=0) for each in values], model.decision_function(test))
    towards = [v[:, 1] if v.ndim > 1 else v * (1 if names[1] == "b" else -1) for v in values]
    assert np.mean([each.argmax() == 0 for each in towards[1 :: len(names)]]) >= 0.8
    bo.save(model, tmp_path / "model.npz")
    assert_allclose(bo.load(tmp_path / "model.npz").predict_proba(test), model.predict_proba(test))


def test_a_covariate_can_say_which_rows_decide():
    bags, kind = witnessed(300, rng := np.random.default_rng(2), 3)
    dose, bag = rng.choice([1, 2], 300), np.repeat(np.arange(300), [*map(len, bags)])
    rows = pd.DataFrame(np.vstack(bags)[:, :3], columns=list("xyz"))
    rows = rows.assign(bag=bag, dose=dose[bag], ill=(kind == dose)[bag])
    bags = bo.Bags.from_frame(rows, by="bag", label="ill", covariates=["dose"])
    model = bo.BagClassifier(**SMALL).fit(bags[:200])
    assert model.score(bags[200:], bags.labels[200:]) >= 0.9


def test_held_out_probabilities_do_not_know_their_own_label():
    bags, _ = witnessed(200, rng := np.random.default_rng(3))
    bags, y = bo.Bags(bags), rng.integers(2, size=(200, 1)).astype(float)
    model, held_out = unfitted(rng).cross_fit([bags], y, np.ones(200))
    assert np.corrcoef(model(bags)[:, 1], y[:, 0])[0, 1] > 0.35
    assert np.corrcoef(held_out[0, :, 1], y[:, 0])[0, 1] < 0.2


def test_the_instance_model_respects_weights_of_rows_and_of_bags():
    bags, y = witnessed(60, rng := np.random.default_rng(4))
    counts, start = [rng.integers(1, 4, len(bag)) for bag in bags], unfitted(rng)
    weighted = bo.Bags(bags, weights=counts)
    repeated = bo.Bags([bag.repeat(n, axis=0) for bag, n in zip(bags, counts, strict=True)])

    def chances(bags, weights):
        return start.cross_fit([bags], 1.0 * y[:, None], weights)[1][0, :, 1]

    even = chances(weighted, np.ones(60))
    assert np.mean(np.abs(even - chances(repeated, np.ones(60)))) < 0.03
    assert chances(weighted, np.where(y, 1, 1e-3)).mean() > even.mean() + 0.2


def test_pooled_features_are_as_defined_and_their_influence_is_a_derivative():
    rng = np.random.default_rng(0)
    rows, w, marks = rng.normal(size=(2, 700, 2)), rng.random((2, 700)), rng.normal(size=(3, 2))
    bags, shares = bo.Bags(rows, weights=w), w / w.sum(axis=1, keepdims=True)
    near = Nearness(marks, np.array([2.0, 3.0]))  # as a released model has it, without arcsinh
    kernel = np.exp(-np.sum((rows[:, :, None] / near.unit - marks) ** 2, axis=3) / 2)
    angles = np.arcsinh(rows) @ marks.T
    model = InstanceModel(marks, near, rng.normal(size=(9, 2)), rng.normal(size=2))
    basis = np.dstack([kernel, np.cos(angles) / 12**0.5, np.sin(angles) / 12**0.5])

    def mean(values):
        return np.einsum("br,brl->bl", shares, values)

    odds = mean(np.exp(model.intercepts + basis @ model.coefficients))
    nudged = shares + 1e-7 * (np.arange(1400) == 705).reshape(2, 700)
    for pooling, expected in [
        (near, mean(kernel**8) ** (1 / 8)),
        (Extremes(marks), np.log(mean(np.exp(angles)))),
        (model, odds / (1 + odds)),
    ]:
        assert_allclose(features := pooling(bags), expected)
        slopes = rng.normal(size=features.shape)
        moved = (pooling(bo.Bags(rows, weights=nudged)) - features)[1] @ slopes[1] / 1e-7
        assert pooling.influence(bags, slopes)[705] == pytest.approx(moved, rel=1e-4)


def test_a_random_outer_kernel_learns_a_product_and_knows_its_slopes():
    z = np.random.default_rng(0).normal(size=(1, 150, 4))
    y = z[0, :, :1] * z[0, :, 1:2]
    ((ridge, held_out),) = fit_random_ridges(z, y, np.ones(150), [1.0], n_landmarks=1024)
    assert np.mean((held_out[0] - y) ** 2) < 0.05
    moved = (ridge(z[0, 0] + 1e-5 * np.eye(4)) - ridge(z[0, 0] - 1e-5 * np.eye(4))) / 2e-5
    assert_allclose(ridge.slopes(z[0, :1], 0)[0], moved[:, 0], atol=1e-4)


def test_centres_are_means_of_groups_that_share_no_row():
    members = 10 * centres(np.eye(47), 10, 99, np.random.default_rng(0))
    assert_allclose(members.sum(axis=1), [10] * 4)
    assert_allclose(np.unique(members.sum(axis=0)), [0, 1])


@pytest.mark.parametrize("case", ["plain", "tiny", "outlier", "repeated", "nearly repeated"])
def test_no_landmark_is_a_training_row(case):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(12 if case == "tiny" else 300, 12))
    if case == "outlier":
        rows[0] *= 1e6
    if "repeated" in case:
        rows = np.tile(rows[:20], (15, 1)) + (case != "repeated") * rng.normal(0, 1e-6, rows.shape)
    near = _nearness(bo.Bags(rows.reshape(-1, 3, 12)), 256, rng)
    assert 1 <= near.width <= len(np.unique(rows.round(2), axis=0)) // 10
    assert cdist(near.landmarks * near.unit, np.arcsinh(rows)).min() > 0.5


def parts(thing):
    """Yield all that a pickle of it holds."""
    yield thing
    if is_dataclass(thing) or hasattr(thing, "get_params"):
        thing = [*vars(thing).values()]
    for part in thing if isinstance(thing, list | tuple) else ():
        yield from parts(part)


@pytest.mark.parametrize("sizes", [[1] * 4, [2, 3, 2, 2], [1] * 41, [1] + [30] * 40])
def test_a_model_keeps_no_features_of_a_tiny_bag(sizes):
    rng = np.random.default_rng(0)
    bags = [rng.normal(size=(n, 5)) for n in sizes]
    bags[0][0] = rng.normal(50, 1, 5)
    y = [np.sin(2 * bag[:, 0].mean()) + bag.std() for bag in bags]
    model = bo.BagRegressor(**SMALL | {"noise": "auto", "outer": "gaussian"}).fit(bags, y)
    held = [*parts(pickle.loads(pickle.dumps(model)))]
    assert {part.landmarks is None for part in held if isinstance(part, Ridge)} == {True}
    numbers = [np.ravel(p) for p in held if isinstance(p, float | np.ndarray)]
    outlier = model.inputs_.encode(bo.Bags(bags)).values[0]
    assert not np.isclose(np.concatenate(numbers)[:, None], [*outlier, *bags[0][0]], 1e-7).any()


def test_soft_maxima_of_large_bags_are_not_kept_either():
    bags = np.random.default_rng(0).standard_t(3, size=(60, 40, 2))
    model = bo.BagRegressor(**SMALL).fit(bags, np.log(bags[:, :, 0].max(axis=1)))
    assert isinstance(model.members_[0].embedding, Extremes)
    assert all(p.landmarks is None for p in parts(model.members_[0]) if isinstance(p, Ridge))
