"""Statistics of single numeric columns: a row for each resample, and a column for each of them."""

import numpy as np

from bochner.embeddings.feature_map import AXIS_FREQUENCIES
from bochner.inference.combine import Floats
from bochner.inference.estimate import Estimate, amplitude_contrast, narrow, phase_contrast
from bochner.inference.nulls import Null

LOW = slice(5)  # the axis frequencies at which a phase is more than sampling error
_TOGETHER = 24  # columns that are whitened jointly


def location(null: Null) -> Floats:
    """The phase at the lowest frequency alone, which is best at a shift."""
    return null.statistics("axes", lambda p, q: phase_contrast(p[:1], q[:1]), _width(null))


def low_phases(null: Null) -> Floats:
    """The phases at the low frequencies together, which are best at a change of shape."""
    return null.statistics("axes", lambda p, q: phase_contrast(p[LOW], q[LOW]), _width(null))


def all_phases(null: Null) -> Floats:
    """The two statistics above, each of all columns at once."""
    d = _width(null)
    total = np.zeros((null.n_draws, 2 if d else 0))
    for start in range(0, d, _TOGETHER):
        phi_x, phi_y = null.means("axes", slice(start, min(start + _TOGETHER, d)))
        terms = null.terms(phase_contrast(phi_x[LOW], phi_y[LOW]))
        for i, part in enumerate((terms[..., :1], terms)):
            total[:, i] += null.whitened(part.reshape(len(part), 1, -1))[:, 0]
    return total


def amplitude(null: Null) -> Floats:
    return null.statistics("axes", amplitude_contrast, _width(null), mixed=True)


def mean(null: Null) -> Floats:
    """Plain means, which see a change in a far tail that every phase misses."""
    return null.statistics("moments", lambda p, q: p[:1] - q[:1])


def shape(null: Null) -> Floats:
    """The difference in phase that is left when y is moved back by its shift."""

    def contrast(phi_x: Estimate, phi_y: Estimate) -> Estimate:
        omega, cell = narrow(AXIS_FREQUENCIES[LOW]), null.buckets.cell[: len(phi_x.value)]
        _, first, cell = np.unique(cell, return_index=True, return_inverse=True)
        shifts = shift_between(phi_x.value[first], phi_y.value[first])  # once for each cell
        undo = narrow(np.exp(-1j * shifts[..., None] * omega))[cell]
        product = phi_x[LOW] * phi_y[LOW].map(lambda each: each * undo).conj()
        slopes = omega * product.value.real  # how the phase would answer an error in that shift
        relative = slopes[..., 1:] / np.maximum(slopes[..., :1], 1e-3)
        return product.imag.map(lambda each: each[..., 1:] - relative * each[..., :1])

    return null.statistics("axes", contrast, _width(null), mixed=True)


def shift_between(phi_x: np.ndarray, phi_y: np.ndarray) -> Floats:
    """Return how far y lies above x, from their phases at the frequencies on the last axis.

    The lowest frequency gives the shift only up to whole turns; turns are added if all the
    other frequencies then agree.
    """
    omega, ratio = AXIS_FREQUENCIES[LOW], (phi_y * phi_x.conj())[..., LOW]
    turns = 2 * np.pi * np.array([0, 1, -1, 2, -2])
    shifts = (np.angle(ratio[..., :1]) + turns) / omega[0]
    fits = (ratio[..., None, :] * np.exp(-1j * shifts[..., None] * omega)).real.sum(axis=-1)
    fits[..., 1:][fits[..., 1:] < 0.95 * np.abs(ratio).sum(axis=-1, keepdims=True)] = -np.inf
    return np.take_along_axis(shifts, fits.argmax(axis=-1)[..., None], axis=-1)[..., 0]


def _width(null: Null) -> int:
    return len(null.source("axes").features.encoding.numeric)
