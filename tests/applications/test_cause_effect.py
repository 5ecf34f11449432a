from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

import bochner as bo
from bochner.applications import causal
from bochner.applications.causal import N_TRACES, traces


def curves(count, seed, n=300):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, n))
    y = np.sin(2 * x + rng.uniform(0, 6, (count, 1))) + 0.2 * rng.normal(size=x.shape)
    return np.stack([x, y], axis=2)


PAIRS = curves(40, 0)


@pytest.fixture(scope="module")
def model():
    return bo.CauseEffectClassifier(n_pairs=1000, random_state=0).fit()


def test_finds_the_direction_of_unseen_curves(model):
    assert model.score(PAIRS, np.ones(40)) >= 0.9


def test_confidence_is_about_earned_on_skewed_scales_of_a_linear_relation(model):
    rng = np.random.default_rng(0)
    x, e = rng.normal(size=(2, 100, 300))
    latent = np.stack([x, (x + e) / 2**0.5], axis=2)  # which looks the same both ways
    pairs = np.exp(rng.uniform(0.1, 1, (100, 1, 2)) * latent)
    assert model.predict_proba(pairs).max(axis=1).mean() < 0.67
    assert model.predict_proba(PAIRS)[:, 1].mean() > 0.75


def test_probabilities_swap_exactly(model):
    forward = model.predict_proba(PAIRS)
    assert_array_equal(model.predict_proba(PAIRS[:, :, ::-1]), forward[:, ::-1])
    assert_allclose(forward.sum(axis=1), 1)
    assert_array_equal(model.predict_proba([PAIRS[0][:, [0, 0]]]), [[0.5, 0.5]])


def test_columns_of_tables_go_by_position(model):
    table = pd.DataFrame(PAIRS[0], columns=["a", "b"])
    first, second = model.decision_function([table, table[["b", "a"]]])
    assert first == pytest.approx(-second, abs=1e-5)
    assert abs(first) > 0.1


def test_units_signs_and_row_order_do_not_matter(model):
    changed = PAIRS[:, ::-1] * [-1e9, 1e-9] + [1e12, 0]
    assert_allclose(model.predict_proba(changed), model.predict_proba(PAIRS), atol=1e-4)


def test_features_are_characteristic_functions():
    pair, omega = PAIRS[0].round(1), np.array([[0.5, -1.0], [2.0, 0.3]])
    x, y = (stats.zscore(column) * np.sign(stats.skew(column)) for column in pair.T)
    ranks = (stats.rankdata(x) - 0.5) / len(x)
    basis = np.column_stack([x, np.cos(np.pi * np.outer(ranks, np.arange(8)))])
    residuals = y - basis @ np.linalg.solve(basis.T @ basis + 0.1 * np.eye(9), basis.T @ y)
    angles = [np.outer(x, causal._MARGIN), np.c_[x, y] @ omega.T]
    angles.append(np.c_[(ranks - 0.5) * 12**0.5, stats.zscore(residuals)] @ omega.T)
    phi = np.exp(1j * np.hstack(angles)).mean(axis=0)
    assert_allclose(causal._embed([pair], omega)[0, 0, :40], [*phi.real, *phi.imag], atol=2e-5)


def test_learns_the_users_own_rule_and_doubts_random_labels():
    pairs, labels = curves(90, 1, n=100), np.arange(90) % 2
    pairs[labels == 1] = pairs[labels == 1, :, ::-1]  # against what synthetic pairs would teach
    unfitted = bo.CauseEffectClassifier(random_state=0)
    assert cross_val_score(unfitted, bo.Bags(pairs), labels, cv=2).min() > 0.9
    unfitted.fit(bo.Bags(pairs, labels=np.random.default_rng(0).permutation(labels)))
    assert np.abs(unfitted.predict_proba(PAIRS) - 0.5).mean() < 0.15


def test_survives_saving(model, tmp_path):
    bo.save(model, tmp_path / "model.npz")
    loaded = bo.load(tmp_path / "model.npz")
    assert_array_equal(loaded.predict_proba(PAIRS), model.predict_proba(PAIRS))


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        (PAIRS[0], r"pass \[pair\]"),
        ([], "list of pairs"),
        ([np.ones((30, 3))], r"shape \(30, 3\)"),
        ([PAIRS[0][:5]], "20 rows"),
        ([PAIRS[0], PAIRS[0] * [1, 0]], r"X\[1\]` has a constant"),
        ([PAIRS[0] * [1, np.nan]], "missing"),
    ],
)
def test_bad_pairs_are_named(model, pairs, message):
    with pytest.raises(bo.InputError, match=message):
        model.predict_proba(pairs)


def test_bad_training_sets_are_named():
    with pytest.raises(NotFittedError):
        bo.CauseEffectClassifier().predict(PAIRS)
    for pairs, y, message in [(PAIRS, None, "`y` needs"), (PAIRS[:5], [1] * 5, "20 are needed")]:
        with pytest.raises(bo.InputError, match=message):
            bo.CauseEffectClassifier().fit(pairs, y)


def test_traces_see_independence_once_the_scale_is_fitted():
    x, e = np.random.default_rng(0).normal(size=(2, 2000))
    found = traces(stats.zscore(x), stats.zscore(np.tanh(2 * x) + 0.2 * np.exp(x / 2) * e))
    linear, additive, scaled = np.reshape(found[6:], (3, 5))[:, 2]
    assert len(found) == N_TRACES
    assert scaled + 1 < min(linear, additive)


def test_a_model_of_format_1_predicts_as_it_did():
    model = bo.load(Path(__file__).parents[1] / "fixtures" / "format1-cause.npz")
    assert_allclose(model.decision_function(PAIRS[:3]), [2.3655, 3.3037, -0.1026], rtol=1e-3)
