"""Features of x and y, less all that z predicts of them."""

from typing import NamedTuple

import numpy as np

from bochner._arrays import Floats, add_by, spans
from bochner.data.table import spread_rows
from bochner.kernels import Gaussian, grams, median_distance
from bochner.regression.covariates import compress_tails, leading, takes_many_values
from bochner.regression.crossfit import Regression

_DETERMINED = 1e-6  # share of a variance below which what is left is only the fit's own error
_LANDMARKS = 100


class Residuals(NamedTuple):
    """For x and then y: residuals of linear features and of a Gaussian kernel's features."""

    linear: list[Floats]
    curved: list[Floats]
    inflation: float  # the variance of a sum of products, over that of independent terms

    @property
    def whole(self) -> list[Floats]:
        return [np.hstack(pair) for pair in zip(self.linear, self.curved, strict=True)]


def residuals(x: Floats, y: Floats, regression: Regression) -> Residuals:
    """Regress twice: x and y themselves, and then features of what is left of them.

    Taking a function of z from x or y leaves the null as it was. But it lets the kernel see the
    noise on its own scale, and leaves features that are far easier to predict from z. That is no
    gain where z explains nothing, or where it would only blur a value that most rows share.
    """
    both = regression.centered(np.hstack([x, y]))
    unsure = np.sqrt(1 + regression.leverage)[:, None]
    errors = _errors(both, regression)
    gain = takes_many_values(both) & (errors.var(axis=0) < both.var(axis=0))
    gain &= np.mean(both == np.median(both, axis=0), axis=0) < 0.5
    both = np.where(gain, errors / unsure, both)
    parts = np.hsplit(compress_tails(both / np.maximum(both.std(axis=0), 1e-12), 3), [x.shape[1]])

    banks = [leading(part, 8) for part in parts]
    banks += [kernel_components(part, min(4 + 2 * part.shape[1], 12)) for part in parts]
    trust = regression.calm[:, None] ** 0.5 / unsure**2
    features = trust * _errors(np.hstack(banks), regression)
    banks = np.hsplit(features, np.cumsum([bank.shape[1] for bank in banks[:-1]]))
    noise = regression.noise()
    noise = trust * regression.of_noise(
        regression.of_noise(noise) / unsure if gain.any() else noise
    )
    return Residuals(banks[:2], banks[2:], _inflation(noise, regression))


def _errors(targets: Floats, regression: Regression) -> Floats:
    errors = regression.errors(targets)
    varies = np.ptp(targets, axis=0) > 1e-9
    return errors * (varies & (errors.var(axis=0) > _DETERMINED * targets.var(axis=0)))


def _inflation(noise: Floats, regression: Regression) -> float:
    """Each residual holds some noise of the rows that predicted it. See what that does to noise."""
    noise, unit = noise * regression.weight[:, None] ** 0.5, regression.design.unit
    sums = (noise.T @ noise)[np.triu_indices(noise.shape[1], 1)]
    terms = add_by(noise[:, 1:] * noise[:, :-1], unit)
    return max(1.0, float(np.mean(sums**2) / np.mean(np.sum(terms**2, axis=0))))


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
