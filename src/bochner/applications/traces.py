"""What a cause leaves in a pair: fit the effect's location and scale, and look at what remains.

In the true direction the remainder tends to be independent of the cause, and the whole model the
simpler of the two (Immer et al., ICML 2023; Strobl and Lasko, J. Comput. Sci. 2023).
"""

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from bochner._arrays import Floats
from bochner.applications.pairs import z_scores
from bochner.data.table import spread_rows

N_TRACES = 21
_MOST_ROWS = 5_000
_TERMS = 12
_PENALTIES = np.geomspace(1e-4, 1e2, 10)


def mid_ranks(x: Floats) -> Floats:
    _, place, counts = np.unique(x, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[place] / len(x)


def cosines(ranks: Floats, count: int) -> Floats:
    """Return cos(kπ·rank) from k = 0: the smoothest functions of a column, whatever its shape."""
    return np.asarray(chebvander(np.cos(np.pi * ranks), count - 1), np.float64)


def traces(x: Floats, y: Floats) -> list[float]:
    """Return `N_TRACES` numbers on how well standardised x explains y."""
    if len(x) > _MOST_ROWS:
        rows = np.lexsort((y, x))[spread_rows(len(x), _MOST_ROWS)]
        x, y = x[rows], y[rows]
    waves = cosines(mid_ranks(x), _TERMS)
    basis = np.column_stack([x, waves])
    additive = y - _smooth(basis, y, np.ones(len(x)))
    floor = 0.2 * np.abs(additive).mean() + 1e-3
    scale = np.exp(_smooth(basis, np.log(np.abs(additive) + floor), np.ones(len(x))))
    scaled = (y - _smooth(basis, y, np.mean(scale**-2) ** -1 / scale**2)) / scale
    found = [_entropy(x), np.log(np.ptp(x) + 1e-3), np.log(len(np.unique(x)) / len(x))]
    found += [np.log(scale).mean(), np.log(scale).std(), np.log(len(x))]
    for remainder in y - x * (x @ y) / len(x), additive, scaled:
        found += [np.log(remainder.std() + 1e-3), _entropy(remainder), *_hsic(waves, remainder)]
    return found


def _smooth(basis: Floats, y: Floats, weights: Floats) -> Floats:
    """Regress with a penalty on curvature, which generalised cross-validation chooses."""
    gram, moments = basis.T * weights @ basis, basis.T @ (weights * y)
    roughness = np.diag(np.append(0, np.arange(_TERMS)) ** 4 + 1e-2)
    inverses = np.linalg.inv(gram + _PENALTIES[:, None, None] * roughness)
    fitted = inverses @ moments @ basis.T
    free = len(y) - 1.4 * np.einsum("pij,ji->p", inverses, gram)
    return fitted[np.argmin((y - fitted) ** 2 @ weights / free.clip(1) ** 2)]


def _hsic(waves: Floats, remainder: Floats) -> Floats:
    """Return the log HSIC of ranks, for a smooth, a middling and a rough kernel."""
    others = cosines(mid_ranks(remainder.round(9)), _TERMS)[:, 1:]
    squares = (waves[:, 1:].T @ (others - others.mean(axis=0)) / len(others)) ** 2
    spectra = np.arange(1.0, _TERMS) ** -np.array([[2], [1], [0]])
    return np.log(np.vecdot(spectra @ squares, spectra) + 1e-6)


def _entropy(x: Floats) -> float:
    """Vasicek's estimate from spacings, for a standard deviation of 1."""
    ordered, m = np.sort(z_scores(x)), round(len(x) ** 0.5 / 2)
    return float(np.log((ordered[2 * m :] - ordered[: -2 * m] + 1e-3) * len(x) / (2 * m)).mean())
