import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from bochner import Bags, FourierFeatures, PhaseFeatures
from bochner.embeddings.bags import BagEmbedding, BagSums
from bochner.kernels import Gaussian, Laplace

RNG = np.random.default_rng(0)
PARTS = [RNG.gamma(2, size=(n, 3)) for n in (1, 2, 70, 300)]
WEIGHTS = [RNG.uniform(0.1, 2, len(part)) for part in PARTS]
FREQUENCIES = RNG.normal(size=(20, 3)) / 2
KINDS = [
    {},
    {"phase": True},
    {"phase": True, "shrink": True, "center": True},
    {"center": True, "mean_weights": np.array([1.0, 2.0, 3.0])},
]


def slow_features(x, w, n, phase=False, shrink=False, center=False, mean_weights=None):
    mean = np.average(x, axis=0, weights=w)
    phi = np.average(np.exp(1j * (x - center * mean) @ FREQUENCIES.T), axis=0, weights=w)
    if phase:
        phi /= np.sqrt(abs(phi) ** 2 + shrink * 4 * (1 - abs(phi) ** 2) / n)
    means = [] if mean_weights is None else mean * mean_weights
    return np.concatenate([phi.real / 20**0.5, phi.imag / 20**0.5, means])


def kish(w):
    return w.sum() ** 2 / (w @ w)


@pytest.mark.parametrize("kind", KINDS)
def test_features_match_their_formula(kind):
    expected = [slow_features(x, w, kish(w), **kind) for x, w in zip(PARTS, WEIGHTS, strict=True)]
    found = BagEmbedding(FREQUENCIES, **kind)(Bags(PARTS, weights=WEIGHTS))
    assert_allclose(found, expected, atol=2e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_influence_is_the_derivative_as_weight_moves_to_a_row(kind):
    x, w, embedding = PARTS[2], WEIGHTS[2], BagEmbedding(FREQUENCIES, **kind)
    bags, slope = Bags([x], weights=[w]), np.cos(np.arange(embedding.width))
    steps = 1e-7 * w.sum() * np.eye(len(x))
    moved = [slow_features(x, w + step, kish(w), **kind) for step in steps]
    expected = (moved - slow_features(x, w, kish(w), **kind)) @ slope / 1e-7
    found = embedding.influence(bags, BagSums.of(bags, FREQUENCIES), slope[None])
    assert_allclose(found, expected, atol=1e-2, rtol=1e-3)


@pytest.mark.parametrize("kernel", [Gaussian(2.0), Laplace(3.0)])
def test_squared_distance_estimates_mmd2_in_the_units_of_the_data(kernel):
    x, y = PARTS[2], 1.5 * PARTS[3]
    a, b = FourierFeatures(kernel=kernel, n_frequencies=4096, random_state=0).fit_transform([x, y])
    exact = kernel(x).mean() + kernel(y).mean() - 2 * kernel(x, y).mean()
    assert np.sum((a - b) ** 2) == pytest.approx(exact, rel=0.06)


def test_noise_moves_fourier_features_far_more_than_phases():
    rng = np.random.default_rng(1)
    x = rng.exponential(size=(20_000, 2))
    bags = [x, x + rng.laplace(size=x.shape), 2 - x]
    moves = {}
    for kind in (FourierFeatures, PhaseFeatures):
        clean, noisy, mirrored = kind(random_state=0).fit(bags[:1]).transform(bags)
        moves[kind] = np.linalg.norm(noisy - clean) / np.linalg.norm(mirrored - clean)
    assert moves[PhaseFeatures] < moves[FourierFeatures] / 5


@pytest.mark.parametrize("shrink", [False, True])
def test_a_modulus_of_zero_gives_a_finite_phase(shrink):
    embedding = BagEmbedding(np.array([[np.pi]]), phase=True, shrink=shrink)
    assert np.linalg.norm(embedding(Bags([[0.0, 1.0]]))) <= 1


def test_centred_features_ignore_a_shift():
    features = FourierFeatures(center=True, random_state=0).fit(PARTS)
    assert_allclose(*features.transform([PARTS[2], PARTS[2] + 1e4]), atol=1e-5)


def test_threads_and_other_bags_change_nothing():
    bags = np.random.default_rng(2).normal(size=(60, 2000, 3))
    features = PhaseFeatures(center=True, random_state=0, n_jobs=2).fit(bags)
    together = features.transform(bags)
    assert_array_equal(together[7:8], features.set_params(n_jobs=1).transform(bags[7:8]))


def test_a_pipeline_on_ragged_lists_scores_the_same_in_any_units():
    rng = np.random.default_rng(3)
    y = rng.uniform(-2, 2, 40)
    bags = [rng.normal(label, 0.3, (rng.integers(1, 51), 2)) for label in y]
    model = make_pipeline(FourierFeatures(random_state=0), Ridge(1e-2))
    scores = [cross_val_score(model, [s * b + s * 1e6 for b in bags], y) for s in (1, 1000)]
    assert scores[0].mean() > 0.85
    assert_allclose(*scores, atol=1e-4)
