"""Features of x and y, less all that z predicts of them."""

from typing import NamedTuple

import numpy as np

from bochner.data.table import spread_rows
from bochner.dependence.centering import Floats, spans
from bochner.dependence.smoothing import Smoother
from bochner.dependence.weighting import takes_many_values
from bochner.kernels import Gaussian, grams, median_distance

# Cross-validation balances bias against variance. A test can allow for variance, and not for bias.
_UNDERSMOOTHING = 4.0
_DETERMINED = 1e-6  # share of a variance below which what is left is only the fit's own error
_LANDMARKS = 100
_LEVERAGE_ROWS = 10_000  # with more, too small a share of the rows is fitted closely to matter


class Residuals(NamedTuple):
    """For x and then y: residuals of linear features and of a Gaussian kernel's features."""

    linear: list[Floats]
    curved: list[Floats]
    freedom: float  # the degrees of freedom that the regression used
    inflation: float  # the variance of a sum of products, over that of its shuffled terms


def residuals(x: Floats, y: Floats, smoother: Smoother) -> Residuals:
    """Regress twice: x and y themselves, and then features of what is left of them.

    Taking a function of z from x or y leaves the null as it was. But it lets the kernel see the
    noise on its own scale, and leaves features that are far easier to predict from z.
    """
    both = _centered(np.hstack([x, y]), smoother)
    coordinates = smoother.project(both)
    penalty = smoother.best_penalties(both, coordinates).min()
    first = smoother.fitted_share(penalty)
    errors = _less_fit(both, smoother, first, coordinates)
    if len(x) <= _LEVERAGE_ROWS:
        # A row far from the others in z is fitted closely, so its small errors are no evidence.
        errors /= np.sqrt(_kept(smoother, first))
    both = np.where(takes_many_values(both), errors, both)
    parts = np.hsplit(compress_tails(both / np.maximum(both.std(axis=0), 1e-12), 3), [x.shape[1]])

    banks = [leading(part, 8) for part in parts]
    banks += [kernel_components(part, min(4 + 2 * part.shape[1], 12)) for part in parts]
    features = _centered(np.hstack(banks), smoother)
    coordinates = smoother.project(features)
    penalty = min(penalty, smoother.best_penalties(features, coordinates).min()) / _UNDERSMOOTHING
    second = smoother.fitted_share(max(penalty, smoother.penalties()[0]))
    features = _less_fit(features, smoother, second, coordinates)
    if np.ptp(weight := smoother.root**2 / np.mean(smoother.root**2)):
        # Heavy rows are fitted more closely, which would undo their weight. Restore what each row
        # would have kept with the mean weight.
        kept = _kept(smoother, second)
        features /= np.sqrt(kept + (1 - kept) / weight)
    banks = np.hsplit(features, np.cumsum([bank.shape[1] for bank in banks[:-1]]))

    # For residuals R·e, the ratio is n · trace(R⁴) / trace(R²)².
    left = np.pad((1 - first) * (1 - second), (0, max(0, len(x) - len(first))), constant_values=1)
    inflation = len(x) * np.sum(left**4) / np.sum(left**2) ** 2
    return Residuals(banks[:2], banks[2:], float(second.sum()), float(inflation))


def compress_tails(rows: Floats, reach: float) -> Floats:
    """Centre the rows, after drawing in values beyond ±reach by a logarithm. It is monotone."""
    size = np.abs(rows)
    compressed = np.sign(rows) * (np.minimum(size, reach) + np.log1p(np.maximum(size - reach, 0)))
    return compressed - compressed.mean(axis=0)


def leading(rows: Floats, most: int) -> Floats:
    """Return centred rows as their leading principal components."""
    return rows @ np.linalg.eigh(rows.T @ rows)[1][:, ::-1][:, :most]


def kernel_components(rows: Floats, most: int) -> Floats:
    """Return the leading terms of a Gaussian kernel's expansion, by Nyström's method, centred."""
    landmarks = rows[spread_rows(len(rows), _LANDMARKS)]
    kernel = Gaussian(median_distance(landmarks))
    values, vectors = np.linalg.eigh(kernel.gram(landmarks, landmarks))
    top = np.flatnonzero(values > 1e-4 * values[-1])[::-1][:most]
    loadings = vectors[:, top] / np.sqrt(values[top])
    blocks = (
        next(grams([kernel], landmarks, rows[s], np.float32)) for s in spans(len(rows), 1_024)
    )
    terms = np.vstack([block.T @ loadings for block in blocks])
    return terms - terms.mean(axis=0)


def _kept(smoother: Smoother, share: Floats) -> Floats:
    """Return, as a column, the share of each row's noise variance that a fit leaves."""
    return np.maximum(1 - smoother.diagonal(share * (2 - share)), 1e-3)[:, None]


def _centered(targets: Floats, smoother: Smoother) -> Floats:
    return targets - np.average(targets, axis=0, weights=smoother.root[:, 0] ** 2)


def _less_fit(targets: Floats, smoother: Smoother, share: Floats, coordinates: Floats) -> Floats:
    errors = targets - smoother.expand(share[:, None] * coordinates)
    return errors * (errors.var(axis=0) > _DETERMINED * targets.var(axis=0) + 1e-20)
