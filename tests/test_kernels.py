from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import kernels as sk

from bochner import kernels as k
from bochner.kernels import bandwidth_ladder, octave_ladder


@dataclass(frozen=True)
class Cauchy(k.RadialKernel):
    """A user's kernel."""

    def profile(self, r2):
        return 1 / (1 + r2)

    def spectral_scale(self, q):
        return np.sqrt(-2 * np.log1p(-q))


RADIAL = [
    kind(bandwidth, **options)
    for bandwidth in (0.7, 3.0, (0.5, 1.0, 4.0))
    for kind, options in [
        (k.Gaussian, {}),
        (k.Laplace, {}),
        (k.InverseMultiquadric, {}),
        (Cauchy, {}),
        *[(k.Matern, {"nu": nu}) for nu in (0.2, 1.5, 2.5, 3.7, 200.0)],
    ]
]
ALL = [*RADIAL, k.Brownian(), k.Brownian(0.5), k.Linear()]
X = np.random.default_rng(0).normal(size=(40, 3))


@pytest.mark.parametrize("kernel", ALL, ids=repr)
def test_gram_matrices_are_symmetric_and_positive(kernel):
    gram = kernel(X)
    assert_allclose(gram, gram.T, atol=1e-12)
    assert np.linalg.eigvalsh(gram).min() > -1e-9
    shared = list(k.grams([k.Gaussian(2.0), kernel], X, X[:7], np.float32))
    assert_allclose(shared[1], gram[:, :7], atol=1e-5)


@pytest.mark.parametrize("kernel", RADIAL, ids=repr)
def test_features_converge_to_the_kernel(kernel):
    features = np.exp(1j * X @ kernel.frequencies(20_000, 3, rng=1).T)
    assert_allclose((features @ features.conj().T).real / 20_000, kernel(X), atol=0.025)


@pytest.mark.parametrize("nu", [0.2, 0.5, 1.5, 2.5, 3.7, 29.0, 31.0, 60.0, np.inf])
def test_matern_agrees_with_scikit_learn(nu):
    assert_allclose(k.Matern(1.3, nu)(X), sk.Matern(1.3, nu=nu)(X), atol=1e-8)


def test_formulae():
    r = cdist(X, X) / 2
    assert_allclose(k.Gaussian(2)(X), np.exp(-(r**2) / 2))
    assert_allclose(k.Laplace(2)(X), np.exp(-r))
    assert_allclose(k.InverseMultiquadric(2)(X), (1 + r**2) ** -0.5)


@pytest.mark.parametrize("d", [1, 4, 32])
def test_structured_frequencies_beat_independent_ones(d):
    rng = np.random.default_rng(2)
    lags = rng.normal(size=(200, d))
    exact = np.exp(-(lags**2).sum(axis=1) / (2 * d))

    def error(draw):
        return np.mean([(np.cos(lags @ draw().T).mean(axis=1) - exact) ** 2 for _ in range(50)])

    ours = error(lambda: k.Gaussian(d**0.5).frequencies(64, d, rng=rng))
    assert ours < 0.4 * error(lambda: rng.normal(size=(64, d)) / d**0.5)


@pytest.mark.parametrize("n_zeros", [90, 100_000])
def test_mostly_tied_data_still_gets_its_bandwidth(n_zeros):
    assert k.Gaussian().fit(np.repeat([0.0, 3.0], [n_zeros, 10])[:, None]).bandwidth == 3.0


@pytest.mark.parametrize("bandwidth", [0, -1, np.nan, np.inf, "wide", [], [[1.0]], [1, 0]])
def test_a_bad_bandwidth_is_refused(bandwidth):
    with pytest.raises(ValueError, match="`bandwidth` must be positive"):
        k.Gaussian(bandwidth)


def test_bandwidths_must_match_the_columns():
    with pytest.raises(ValueError, match="2 bandwidths and the data has 3 columns"):
        k.Gaussian((1, 2))(X)


def test_the_octave_ladder_doubles_unless_the_range_is_too_wide():
    x = np.random.default_rng(0).normal(size=(300, 2))
    plain, octaves = bandwidth_ladder(x), np.array(octave_ladder(x))
    assert (octaves[1:] == 2 * octaves[:-1]).all()
    assert octaves[0] == plain[0]
    assert plain[-1] / 1.5 < octaves[-1] < plain[-1] * 2
    assert octave_ladder(x, most=2) == bandwidth_ladder(x, most=2)
