import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from bochner.learn.ridge import PENALTIES, fit_ridges


def problem(n_copies, width):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(25, width)) + 0.2 * rng.normal(size=(n_copies, 25, width))
    targets = np.sin(features[0, :, :2]) + 0.3 * rng.normal(size=(25, 2))
    return features, targets, rng.uniform(0.5, 2, 25)


def slow_ridge(gram, y, shares, penalty, train):
    """Minimise Σ share·(y − f − intercept)² + penalty·|f|² over `train`; predict every row."""
    n = train.sum()
    system = np.ones((n + 1, n + 1))
    system[:n, :n], system[n, n] = gram[np.ix_(train, train)] + np.diag(penalty / shares[train]), 0
    *dual, intercept = np.linalg.solve(system, np.append(y[train], 0))
    return gram[:, train] @ dual + intercept


@pytest.mark.parametrize("n_copies", [1, 3])
@pytest.mark.parametrize(
    ("outer", "width", "n_landmarks"), [(None, 4, 99), (None, 90, 99), (1.0, 4, 99), (1.0, 4, 12)]
)
def test_closed_form_leave_one_out_equals_refitting(n_copies, outer, width, n_landmarks):
    features, targets, weights = problem(n_copies, width)
    ((ridge, held_out),) = fit_ridges(
        features.copy(), targets, weights, [outer], n_landmarks=n_landmarks
    )
    rows = features.reshape(-1, width)
    z = rows - ridge.origin
    gram = z @ z.T
    if outer:
        marks = ridge.landmarks
        cross, among = (np.exp(-0.5 * (cdist(a, marks) / ridge.bandwidth) ** 2) for a in (z, marks))
        gram = cross @ np.linalg.solve(among, cross.T)
    shares, bag = np.tile(weights / weights.sum() / n_copies, n_copies), np.arange(len(z)) % 25
    penalties = PENALTIES * (shares @ gram.diagonal() - shares @ gram @ shares)
    for k, y in enumerate(targets[bag].T):
        left_out = np.array(
            [
                [slow_ridge(gram, y, shares, p, bag != i)[bag == i] for i in range(25)]
                for p in penalties
            ]
        )
        losses = weights * ((left_out - targets[:, [k]]) ** 2).sum(axis=2)
        best = penalties[losses.sum(axis=1).argmin()]
        assert_allclose(ridge(rows)[:, k], slow_ridge(gram, y, shares, best, bag >= 0), atol=1e-4)
        for i in range(25):
            best_for_others = np.delete(losses, i, axis=1).sum(axis=1).argmin()
            assert_allclose(held_out[:, i, k], left_out[best_for_others, i], atol=1e-4)


@pytest.mark.parametrize("outer", [None, 1.0])
def test_slopes_are_the_gradient(outer):
    features, targets, weights = problem(1, 4)
    ((ridge, _),) = fit_ridges(features.copy(), targets, weights, [outer], n_landmarks=99)
    at = features[0, :1]
    expected = (ridge(at + 1e-6 * np.eye(4)) - ridge(at))[:, 1] / 1e-6
    assert_allclose(ridge.slopes(at, 1)[0], expected, atol=1e-4)
