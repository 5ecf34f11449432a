"""Coordinates in which effects are simple: stretched axes, and directions learned from the data."""

from collections.abc import Callable, Sequence

import numpy as np

from bochner._arrays import Floats
from bochner.data.table import spread_rows
from bochner.regression.covariates import Covariates, takes_many_values
from bochner.regression.least_squares import spectrum
from bochner.regression.ridge import AdditiveRidge, Folds
from bochner.regression.terms import Curves, Lines, Scale

_MOST_AXES = 30
_PILOT_ROWS = 2_000
_PILOT_SCALES = Scale(2.0, 24, 0.3), Scale(0.8, 40, 0.1)
_WIDTHS = (0.5, 0.15, 0.04)  # of a soft step, in standard deviations


class Coordinates:
    """The `inputs` of the terms: the covariates' columns, and then some stretched axes.

    The axes are numbered from 0: the `own_axes` of columns that take many values, and then any
    `main_axis`, along which the targets change most. `metric` maps rows to coordinates that are
    scaled by how fast the targets change. `columns`, `stretched` and `unstretched` are matrices
    that pick from the inputs.
    """

    def __init__(self, z: Covariates, targets: Floats, rng: np.random.Generator) -> None:
        self.covariates, identity = z, np.eye(z.rows.shape[1])
        self.metric = identity[:, z.common]
        self._directions = identity[:, takes_many_values(z.rows)][:, :_MOST_AXES]
        self.own_axes, self.main_axis = [*range(self._directions.shape[1])], list[int]()
        if len(z.common) > 1:
            self.metric = self.metric @ _learn_metric(z.rows[:, z.common], targets, rng)
        if len(z.common) > 1 and self.own_axes:
            self.main_axis = [len(self.own_axes)]
            self._directions = np.c_[self._directions, self.metric[:, -1]]
        self._stretches = [*map(_stretch, (z.rows @ self._directions).T)]
        self.inputs = self.inputs_of(z.rows)
        self.columns, self._axes = np.hsplit(np.eye(self.inputs.shape[1]), [len(identity)])

    def inputs_of(self, rows: Floats) -> Floats:
        axes = zip(self._stretches, (rows @ self._directions).T, strict=True)
        return np.column_stack([rows, *(stretch(values) for stretch, values in axes)])

    def stretched(self, axes: Sequence[int]) -> Floats:
        return self._axes[:, axes]

    def unstretched(self, axes: Sequence[int]) -> Floats:
        return self.columns @ self._directions[:, axes]

    def axis_of(self, stretched: Floats) -> int:
        return int(stretched.argmax()) - self.columns.shape[1]

    @property
    def by_relevance(self) -> list[int]:
        """The columns' own axes, from that along which the targets change most."""
        lengths = np.linalg.norm(self._directions.T @ self.metric, axis=1)[self.own_axes]
        return np.argsort(-lengths).tolist()


def _stretch(values: Floats) -> Callable[[Floats], Floats]:
    """Return a map onto 0 to 4 that stretches where the rows crowd. Ranks would be jagged."""
    knots = np.unique(np.quantile(values, [0, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 1]))
    if len(knots) < 2:
        return np.zeros_like

    def raw(new: Floats) -> Floats:
        steps = (new - knots[:, None]) / np.gradient(knots)[:, None]
        return np.arctan(steps.clip(-1e9, 1e9), dtype=np.float32).sum(axis=0, dtype=np.float64)

    low, high = raw(knots[[0, -1]])
    return lambda new: 4 * (raw(new) - low) / (high - low)


def _learn_metric(z: Floats, targets: Floats, rng: np.random.Generator) -> Floats:
    """Return a linear map that stretches the directions of z along which the targets change.

    Each round fits the targets and takes the root of the fits' mean gradient outer product, as the
    recursive feature machines of Radhakrishnan et al. (2024) do. The main direction comes last.
    It takes no sampling weights, for it would follow the noise of the few heavy rows.
    """
    some, d = spread_rows(len(z), _PILOT_ROWS), z.shape[1]
    z, targets, metric = z[some], targets[some], np.eye(d) / np.sqrt(d)
    folds = Folds([np.arange(len(z))], np.ones(len(z)))
    for _ in range(3):
        curves = [Curves.draw([metric], scale, rng) for scale in _PILOT_SCALES]
        fit = AdditiveRidge(z, [Lines(np.arange(d)), *curves], targets, folds).function(targets)
        at = z[spread_rows(len(z), 5 * _PILOT_ROWS // d)]
        steps = 0.01 * np.vstack([np.zeros(d), np.eye(d)])
        fits = fit((at + steps[:, None]).reshape(-1, d)).reshape(d + 1, -1).astype(np.float64)
        values, vectors = np.linalg.eigh((fits[1:] - fits[0]) @ (fits[1:] - fits[0]).T)
        if values[-1] <= 0:
            break
        metric = vectors * np.sqrt(np.maximum(values, 0) / values.sum())
    return metric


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
    values, vectors = spectrum(columns.T @ columns, share=1e-6)
    return (columns @ (vectors / np.sqrt(values))).astype(np.float32)
