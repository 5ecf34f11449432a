"""Coordinates in which effects are simple: stretched axes, and directions learned from the data."""

from collections.abc import Callable

import numpy as np

from bochner._arrays import Floats
from bochner.data.table import spread_rows
from bochner.regression.blocks import Curves, Lines
from bochner.regression.ridge import Folds, Ridge

_PILOT_ROWS = 2_000
_WIDTHS = (0.5, 0.15, 0.04)  # of a soft step, in standard deviations


def evening(values: Floats) -> Callable[[Floats], Floats]:
    """Return a map onto 0 to 4 that stretches where the rows crowd. Ranks would be jagged."""
    knots = np.unique(np.quantile(values, [0, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 1]))
    if len(knots) < 2:
        return np.zeros_like

    def even(new: Floats) -> Floats:
        steps = (new - knots[:, None]) / np.gradient(knots)[:, None]
        return np.arctan(steps.clip(-1e9, 1e9), dtype=np.float32).sum(axis=0, dtype=np.float64)

    low, high = even(knots[[0, -1]])
    return lambda new: 4 * (even(new) - low) / (high - low)


def learn_view(z: Floats, targets: Floats, rng: np.random.Generator) -> Floats:
    """Return a linear map that stretches the directions of z along which the targets change.

    Each round fits the targets and takes the root of the fits' mean gradient outer product, as the
    recursive feature machines of Radhakrishnan et al. (2024) do. The main direction comes last.
    It takes no sampling weights, for it would follow the noise of the few heavy rows.
    """
    some, d = spread_rows(len(z), _PILOT_ROWS), z.shape[1]
    z, targets, view = z[some], targets[some], np.eye(d) / np.sqrt(d)
    folds = Folds([np.arange(len(z))], np.ones(len(z)))
    for _ in range(3):
        curves = Curves.draw([view], 2.0, 24, 0.3, rng), Curves.draw([view], 0.8, 40, 0.1, rng)
        fit = Ridge(z, [Lines(np.arange(d)), *curves], targets, folds).function(targets)
        at = z[spread_rows(len(z), 5 * _PILOT_ROWS // d)]
        steps = 0.01 * np.vstack([np.zeros(d), np.eye(d)])
        fits = fit((at + steps[:, None]).reshape(-1, d)).reshape(d + 1, -1).astype(np.float64)
        values, vectors = np.linalg.eigh((fits[1:] - fits[0]) @ (fits[1:] - fits[0]).T)
        if values[-1] <= 0:
            break
        view = vectors * np.sqrt(np.maximum(values, 0) / values.sum())
    return view


def learn_plane(z: Floats, targets: Floats, known: Floats) -> tuple[Floats, float]:
    """Return the normal and offset of the plane whose step adds most to the `known` features.

    A soft step starts across the slope that those leave, and is sharpened as it settles.
    """
    from scipy.optimize import minimize

    span, lifted = _span(np.c_[known, np.ones(len(z))]), np.c_[z, -np.ones(len(z))]
    left = targets - span @ (span.T @ targets)
    left /= np.linalg.norm(left, axis=0).clip(1e-9)

    def loss(plane: Floats, width: float) -> tuple[float, Floats]:
        length = np.linalg.norm(plane[:-1])
        step = np.tanh(lifted @ plane / (width * length))
        own = step - span @ (span.T @ step.astype(np.float32))
        slopes = left.T @ step / (own @ own + 1)
        gain = slopes @ (left.T @ step)
        by_row = 2 * (left @ slopes - own * (slopes @ slopes)) * (1 - step**2)
        pull = by_row @ lifted / (width * length)
        pull -= (pull @ plane) / length**2 * np.append(plane[:-1], 0)
        return -np.log(gain + 1e-12), -pull / (gain + 1e-12)

    plane = np.append(np.linalg.svd(z.T @ left, full_matrices=False)[0][:, 0], 0)
    for width in _WIDTHS:
        plane = minimize(loss, plane, (width,), "L-BFGS-B", True, tol=1e-3).x
    return plane[:-1], float(plane[-1])


def _span(columns: Floats) -> Floats:
    values, vectors = np.linalg.eigh(columns.T @ columns)
    used = values > 1e-6 * values[-1]
    return (columns @ (vectors[:, used] / np.sqrt(values[used]))).astype(np.float32)
