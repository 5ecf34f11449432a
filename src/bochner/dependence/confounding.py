"""The kernel on the conditioning variables.

A test of conditional independence is only as good as its regression on z: whatever that misses in
both x and y looks like dependence. So the kernel is a sum that suits the usual kinds of effect:
linear, additive, along a few directions that are learned from the data, and smooth in all columns.
"""

import numpy as np

from bochner.data.table import spread_rows
from bochner.dependence.centering import Floats
from bochner.dependence.smoothing import ExactSmoother, FeatureSmoother, Part, Smoother
from bochner.dependence.weighting import takes_many_values

# Bandwidth, frequencies and least weight. Finer detail needs more frequencies and counts for less.
_ALONG_AN_AXIS = ((1.0, 4, 0.3), (0.3, 8, 0.1), (0.1, 16, 0.003), (0.025, 64, 0.0003))
_IN_ALL_COLUMNS = ((2.0, 16, 0.3), (0.8, 48, 0.1), (0.35, 40, 0.01))
_AXIS_FREQUENCIES = 170  # in all, unless that would leave an axis with under two bandwidths
_MOST_AXES = 30
_PILOT_ROWS = 2_000


def fit_smoother(
    z: Floats,
    targets: Floats,
    weight: Floats,
    method: str,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> Smoother:
    """Return a smoother on the standardised rows `z`, whose kernel suits the centred `targets`."""
    d = z.shape[1]
    axes = list(z.T[takes_many_values(z)][:_MOST_AXES])
    views = [np.eye(d) / np.sqrt(d)]
    if d > 1:
        views.append(_learn_view(z, targets, rng))
        axes.append(z @ views[-1][:, -1])
    rows = np.column_stack([z, *map(_even_out, axes)])
    identity = np.eye(rows.shape[1])

    parts = [Part([identity[:, :d] @ views[0]], *scale) for scale in _IN_ALL_COLUMNS[:2]]
    if d > 1:
        parts += [Part([identity[:, :d] @ views[1]], *scale) for scale in _IN_ALL_COLUMNS]
    if axes:
        along = [identity[:, [d + j]] for j in range(len(axes))]
        costs = len(axes) * np.cumsum([m for _, m, _ in _ALONG_AN_AXIS])
        scales = _ALONG_AN_AXIS[: max(2, int(np.sum(costs <= _AXIS_FREQUENCIES)))]
        groups = [along[:-1], along[-1:]] if d > 1 else [along]
        parts += [Part(group, *scale) for group in groups if group for scale in scales]
    linear = np.column_stack([z / np.sqrt(d), np.ones(len(z))])
    if method == "exact":
        return ExactSmoother(rows, linear, parts, targets, weight)
    return FeatureSmoother(rows, linear, parts, targets, weight, rng, n_jobs)


def _even_out(values: Floats) -> Floats:
    """Stretch an axis where the rows crowd. Ranks would too, but make smooth effects jagged."""
    knots = np.unique(np.quantile(values, [0, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 1]))
    if len(knots) < 2:
        return np.zeros_like(values)
    even = np.arctan((values - knots[:, None]) / np.gradient(knots)[:, None]).sum(axis=0)
    return 4 * (even - even.min()) / np.ptp(even)


def _learn_view(z: Floats, targets: Floats, rng: np.random.Generator) -> Floats:
    """Return a linear map that stretches the directions of z along which the targets change.

    Each round fits the targets and takes the root of the fits' mean gradient outer product, as the
    recursive feature machines of Radhakrishnan et al. (2024) do. The main direction comes last.
    It takes no sampling weights, for it would follow the noise of the few heavy rows.
    """
    some = spread_rows(len(z), _PILOT_ROWS)
    z, targets = z[some], targets[some]
    linear = np.column_stack([z, np.ones(len(z))])
    view = np.eye(z.shape[1]) / np.sqrt(z.shape[1])
    for _ in range(3):
        parts = [Part([view], 2.0, 24, 0.3), Part([view], 0.8, 40, 0.1)]
        pilot = FeatureSmoother(z, linear, parts, targets, np.ones(len(z)), rng, 1)
        coordinates = pilot.fitted_share(1.0)[:, None] * pilot.project(targets)
        values, vectors = np.linalg.eigh(pilot.gradient_products(coordinates))
        if values[-1] <= 0:
            break
        view = vectors * np.sqrt(np.maximum(values, 0) / values.sum())
    return view
