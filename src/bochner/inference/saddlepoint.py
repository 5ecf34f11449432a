"""The far tail of a permutation test, without drawing any permutation."""

import numpy as np
from scipy.special import expit, logit

from bochner._arrays import Floats, Mask

_STEPS = 30


def signed_root(terms: Floats, chosen: Mask, chances: Floats) -> float:
    """Return the z-score of the sum of the `chosen` terms, if each is chosen with its chance.

    It is the signed root of twice Chernoff's exponent, which leads the saddlepoint approximation.
    Unlike the sum over its standard deviation, it stays near normal when a few terms dominate.

    >>> round(signed_root(np.ones(20), np.ones(20, bool), np.full(20, 0.5)) ** 2 / 2, 2)  # 20 log 2
    13.86
    """
    total, expected = terms @ chosen, terms @ chances
    sign, size = np.sign(total - expected), np.sqrt(terms**2 @ (chances * (1 - chances)))
    if not size > 0:
        return 0.0
    terms, total, logits = sign * terms / size, sign * total / size, logit(chances)
    low, high, tilt = 0.0, np.inf, 0.0
    for _ in range(_STEPS):  # Newton's, within a bracket; any tilt gives a valid bound
        tilted = expit(logits + tilt * terms)
        excess, slope = total - terms @ tilted, terms**2 @ (tilted * (1 - tilted))
        if excess**2 <= 1e-4 * slope:
            break
        low, high = (tilt, high) if excess > 0 else (low, tilt)
        tilt += min(excess / max(slope, 1e-12), 3 * tilt + 3)
        tilt = tilt if low < tilt < high else (low + high) / 2
    cumulant = np.sum(np.logaddexp(0, logits + tilt * terms) + np.log1p(-chances))
    return float(sign * np.sqrt(2 * max(tilt * total - cumulant, 0)))
