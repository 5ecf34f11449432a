"""Synthetic pairs in which the first column causes the second.

They are what `CauseEffectClassifier` believes about the world: the cause's distribution, the
mechanism and the noise are chosen independently of each other.
"""

import numpy as np
from scipy import special

from bochner._arrays import Floats


def synthetic_pair(rng: np.random.Generator) -> Floats:
    """Draw 100 to 1,000 rows of a cause and its effect."""
    n = round(10 ** rng.uniform(2, 3))
    cause = _cause(n, rng)
    other = _noise(n, rng)  # all else that bears on the effect
    if rng.random() < 0.2:  # which may bear on the cause too
        cause = z_scores(cause + rng.uniform(0, 0.5) * other)
    signal, spread = _mechanism(cause, rng), 10 ** rng.uniform(-1.2, 0.4)
    if rng.random() < 0.6:  # noise whose size varies with the cause
        driver = signal if rng.random() < 0.5 else _mechanism(cause, rng)
        other = z_scores(other * np.exp(rng.normal(0, 0.5) * np.clip(driver, -3, 3)))
    effect = z_scores(signal + spread * other)
    if rng.random() < 0.35:  # or the two act together in any smooth way
        effect = _surface(cause, other * min(spread, 1), rng)
    elif rng.random() < 0.35:  # a response that multiplies, or saturates
        effect = _bend(effect, rng)
    return np.column_stack([_measure(cause, rng), _measure(effect, rng)])


def distorted_pair(rng: np.random.Generator) -> Floats:
    """Draw a pair that breaks those beliefs, to show how far they can be trusted.

    A common cause may be as strong as the direct one, and each column is recorded on a curved scale
    of its own. So the cause's distribution and the curve that is seen are no longer independent.
    """
    n = round(10 ** rng.uniform(2, 3))
    cause, other = rng.standard_normal(n) if rng.random() < 0.5 else _cause(n, rng), _noise(n, rng)
    if rng.random() < 0.5:
        cause = z_scores(cause + rng.random() * other)
    signal = cause if rng.random() < 0.6 else _mechanism(cause, rng)
    other = z_scores(other + rng.uniform(0, 2) * rng.standard_normal(n))
    effect = z_scores(signal * rng.choice([-1, 1]) + 10 ** rng.uniform(-0.8, 0.4) * other)
    return np.column_stack([_measure(_rescale(x, rng), rng) for x in (cause, effect)])


def z_scores(x: Floats) -> Floats:
    x = x - x.mean()
    return x / (np.sqrt(x @ x / len(x)) or 1.0)


def _cause(n: int, rng: np.random.Generator) -> Floats:
    match rng.integers(6):
        case 5:
            x = _surface(rng.standard_normal(n), rng.normal(0, 0.2, n), rng)
        case 0:
            x = rng.standard_normal(n)
        case 1:
            x = rng.uniform(size=n)
        case 2:
            x = rng.beta(rng.uniform(0.7, 5), rng.uniform(0.7, 5), n)
        case 3:
            x = _bend(rng.standard_normal(n), rng)
        case _:
            k = rng.integers(2, 6)
            member = rng.choice(k, n, p=rng.dirichlet(np.full(k, 2.0)))
            x = rng.normal(rng.normal(0, 1.5, k)[member], rng.uniform(0.3, 1.2, k)[member])
    return z_scores(x)


def _noise(n: int, rng: np.random.Generator) -> Floats:
    match rng.integers(5):
        case 0 | 1:
            return rng.standard_normal(n)
        case 2:
            return z_scores(rng.standard_t(rng.uniform(3, 10), n))
        case 3:
            return z_scores(rng.gamma(rng.uniform(1, 8), size=n)) * rng.choice([-1, 1])
        case _:
            return _cause(n, rng)


def _mechanism(x: Floats, rng: np.random.Generator) -> Floats:
    match rng.integers(4):
        case 0:
            return x
        case 1:
            return _bend(x, rng)
        case 2:  # rising, in a few soft steps
            places, slopes = rng.normal(size=(3, 1)), rng.uniform(0.5, 3, (3, 1))
            return z_scores(rng.exponential(size=3) @ np.tanh(slopes * (x - places)))
        case _:  # any smooth curve: a draw from a Gaussian process, on a trend
            omega, shifts = rng.normal(0, rng.uniform(0.3, 1.5), (6, 1)), rng.uniform(0, 7, (6, 1))
            return z_scores(rng.normal(size=6) @ np.cos(omega * x + shifts) + rng.normal() * x)


def _surface(x: Floats, other: Floats, rng: np.random.Generator) -> Floats:
    """Draw from a Gaussian process of two inputs."""
    omega = rng.normal(0, 10 ** rng.uniform(-0.7, 0.1), (20, 2))
    angles = omega @ [x, other] + rng.uniform(0, 7, (20, 1))
    return z_scores(rng.normal(size=20) @ np.cos(angles))


def _bend(x: Floats, rng: np.random.Generator) -> Floats:
    """Apply a rising curve: exponential, a power, or S-shaped."""
    match rng.integers(3):
        case 0:
            bent = np.exp(rng.uniform(0.2, 1.1) * np.clip(x, -4, 4))
        case 1:
            bent = (x - x.min() + rng.uniform(0.02, 0.5)) ** rng.uniform(0.1, 3)
        case _:
            bent = special.expit(rng.uniform(0.5, 2) * (x - rng.normal()))
    return z_scores(bent)


def _rescale(x: Floats, rng: np.random.Generator) -> Floats:
    """Leave a quantity as it is, skew it, give it a soft floor or ceiling, or bend it."""
    either_way = x * rng.choice([-1, 1])
    match rng.integers(4):
        case 0:
            return x
        case 1:
            return z_scores(np.exp(rng.uniform(0.1, 1.2) * np.clip(either_way, -4, 4)))
        case 2:
            return z_scores(np.logaddexp(0, rng.uniform(1, 8) * (rng.uniform(0.5, 2) + either_way)))
        case _:
            return _bend(x, rng)


def _measure(x: Floats, rng: np.random.Generator) -> Floats:
    """Record a quantity as instruments do: sometimes with an error, sometimes rounded."""
    if rng.random() < 0.5:
        x = x + rng.uniform(0, 0.3) * rng.standard_normal(len(x))
    if rng.random() < 0.3:
        x = np.floor(x / np.ptp(x) * 10 ** rng.uniform(0.7, 2) + rng.random())
    return x * rng.choice([-1, 1])
