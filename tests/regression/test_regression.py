"""The cross-fitted regression."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

from bochner.data.table import as_table
from bochner.design.design import Design
from bochner.regression import ridge
from bochner.regression.coordinates import learn_plane
from bochner.regression.covariates import Covariates
from bochner.regression.crossfit import regress
from bochner.regression.terms import Border, Curves, Lines, Scale, Steps


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("n_folds", [2, 60], ids=["long folds", "short folds"])
def test_one_fit_gives_the_errors_of_a_fit_without_each_fold(rng, exact, n_folds, monkeypatch):
    monkeypatch.setattr(ridge, "_FEW_ROWS", 16)
    monkeypatch.setattr(ridge, "_RUN", 32)
    monkeypatch.setattr(ridge, "_KEPT_BYTES", 5_000)
    monkeypatch.setattr(ridge, "_FAINTEST", 1e-5)
    z, weight = rng.normal(size=(120, 2)), rng.uniform(0.2, 2, 120)
    targets = np.sin(z) + rng.normal(size=z.shape)
    terms = [Lines(np.arange(2)), Curves.draw([np.eye(2)], Scale(1.0, 10, 1.0), rng)]
    folds = ridge.Folds(np.split(rng.permutation(120), n_folds), weight)
    fit = ridge.AdditiveRidge(z, terms, targets, folds, exact=exact, n_jobs=2)
    errors, leverage = fit.errors(targets, 0.5)

    grams = [b.gram(z, z) if exact else b.features(z) @ b.features(z).T for b in terms]
    gram = np.tensordot(fit.variances, grams, 1) / 0.5
    for rows in folds.members:
        rest = np.delete(np.arange(120), rows)
        across = gram[np.ix_(rows, rest)]
        hat = across @ np.linalg.inv(gram[np.ix_(rest, rest)] + np.diag(1 / weight[rest]))
        assert_allclose(errors[rows], targets[rows] - hat @ targets[rest], atol=5e-3)
        assert_allclose(leverage[rows], gram[rows, rows] - np.sum(hat * across, 1), 0.01, 5e-3)
    whole = gram @ np.linalg.solve(gram + np.diag(1 / weight), targets)
    assert_allclose(fit.function(targets, 0.5)(z), whole, atol=5e-3)


def test_the_first_boxes_of_a_tree_are_its_nodes(rng):
    z = rng.normal(size=(200, 3)).astype(np.float32)
    tree = DecisionTreeRegressor(max_leaf_nodes=9).fit(z, rng.normal(size=200))
    nodes = tree.decision_path(z).toarray()[:, 1:]
    assert_array_equal(Steps.of_tree(tree.tree_).features(z)[:, : nodes.shape[1]], nodes)


def predictions(z, target, rng, unit=None, **options):
    unit = np.arange(len(target)) if unit is None else unit
    covariates, design = Covariates.of(as_table(z, "z")), Design(0 * unit, unit)
    regression = regress(covariates, target[:, None], design, rng, **options)
    return regression.predict(target[:, None])[:, 0]


def test_many_rows_leave_too_little_of_kinks_and_tails_to_bias_their_sum(rng):
    z, unit = rng.normal(size=(20_000, 5)), np.arange(20_000)
    effect = np.sum(np.sin(2 * z) + np.abs(z), axis=1, keepdims=True)
    targets = (effect + rng.normal(size=(20_000, 2)) / 2) / effect.std()
    regression = regress(Covariates.of(as_table(z, "z")), targets, Design(0 * unit, unit), rng)
    assert np.mean(regression.errors(effect) ** 2) < 0.25 / 20_000**0.5  # a covariance's error


def test_it_learns_jumps_interactions_levels_and_gaps(rng):
    (u, v, w, noise), level = rng.normal(size=(4, 3000)), rng.integers(100, size=3000)
    gap = rng.random(3000) < 0.2
    effect = 2 * (u > 0.4) + v * u + rng.normal(size=100)[level] + np.where(gap, 2, w)
    z = {
        "u": u,
        "v": v,
        "w": np.where(gap, np.nan, w),
        "level": np.char.add("s", level.astype(str)),
    }
    assert np.var(predictions(z, effect + noise / 2, rng) - effect) < 0.01 * effect.var()


@pytest.mark.parametrize("regressor", [None, KNeighborsRegressor()])
def test_a_group_is_not_predicted_from_itself(rng, regressor):
    group = np.repeat(np.arange(40), 20)
    z, target = {"size": rng.normal(size=40)[group]}, rng.normal(size=40)[group]
    apart, leaky = (predictions(z, target, rng, u, regressor=regressor) for u in (group, None))
    assert np.var(target - apart) > 0.6 * target.var() > np.var(target - leaky)


@pytest.mark.parametrize(
    "side",
    [lambda z: z[:, 0] - 0.6 * z[:, 1] + 0.5 * z[:, 2] > 0.3, lambda z: np.hypot(*z.T[:2]) > 1.2],
    ids=["a plane", "a ring"],
)
def test_a_border_is_found_beside_a_known_step(rng, side):
    wrong = []
    for _ in range(7):
        z = rng.normal(size=(2_000, 4))
        known = 1.0 * (z[:, 3:] > 0)
        targets = side(z)[:, None] * [1, 2] + 2 * known + rng.normal(size=(2_000, 2))
        border = Border(np.eye(4), *learn_plane(Border.lift(z), targets, known))
        share = np.mean(border.features(z)[:, 0] != side(z))
        wrong.append(min(share, 1 - share))
    assert np.median(wrong) < 0.02
