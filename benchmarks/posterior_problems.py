"""Two moons and SLCP (Lueckmann et al., AISTATS 2021), and their score."""

import numpy as np
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neural_network import MLPClassifier


def two_moons(theta, rng):
    a, r = rng.uniform(-np.pi / 2, np.pi / 2), rng.normal(0.1, 0.01)
    along, across = abs(theta[0] + theta[1]) / 2**0.5, (theta[1] - theta[0]) / 2**0.5
    return np.array([[r * np.cos(a) + 0.25 - along, r * np.sin(a) + across]])


def slcp(theta, rng):
    (u, v), rho = rng.normal(size=(2, 4)), np.tanh(theta[4])
    return theta[:2] + theta[2:4] ** 2 * np.c_[u, rho * u + (1 - rho**2) ** 0.5 * v]


PROBLEMS = {
    "two_moons": (lambda size, rng: rng.uniform(-1, 1, (size, 2)), two_moons),
    "slcp": (lambda size, rng: rng.uniform(-3, 3, (size, 5)), slcp),
}


def c2st(draws, reference):
    """The accuracy of a network that tells draws from the reference's, over five folds."""
    x = (np.vstack([reference, draws]) - reference.mean(axis=0)) / reference.std(axis=0)
    y = np.repeat([0, 1], [len(reference), len(draws)])
    network = MLPClassifier((10 * x.shape[1],) * 2, max_iter=10_000, random_state=1)
    splits = KFold(5, shuffle=True, random_state=1)
    return cross_val_score(network, x.astype(np.float32), y, cv=splits).mean()
