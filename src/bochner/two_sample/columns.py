"""Statistics of single numeric columns: a row for each resample, and a column for each of them."""

import numpy as np

from bochner._arrays import Floats, narrow
from bochner.embeddings.feature_map import AXIS_FREQUENCIES
from bochner.inference.estimate import Estimate, amplitude_contrast, phase_contrast
from bochner.inference.resampling import Scheme

LOW = slice(5)  # the axis frequencies at which a phase is more than sampling error
_TOGETHER = 24  # columns that are whitened jointly


def location(scheme: Scheme) -> Floats:
    """The phase at the lowest frequency alone, which is best at a shift."""
    return scheme.statistics("axes", lambda p, q: phase_contrast(p[:1], q[:1]), _width(scheme))


def low_phases(scheme: Scheme) -> Floats:
    """The phases at the low frequencies together, which are best at a change of shape."""
    return scheme.statistics("axes", lambda p, q: phase_contrast(p[LOW], q[LOW]), _width(scheme))


def all_phases(scheme: Scheme) -> Floats:
    """The two statistics above, each of all columns at once."""
    d = _width(scheme)
    total = np.zeros((scheme.n_draws, 2 if d else 0))
    for start in range(0, d, _TOGETHER):
        phi_x, phi_y = scheme.means("axes", slice(start, min(start + _TOGETHER, d)))
        influence = scheme.influence(phase_contrast(phi_x[LOW], phi_y[LOW]))
        for i, part in enumerate((influence[..., :1], influence)):
            total[:, i] += scheme.whitened(part.reshape(len(part), 1, -1))[:, 0]
    return total


def amplitude(scheme: Scheme) -> Floats:
    return scheme.statistics("axes", amplitude_contrast, _width(scheme), mixed=True)


def mean(scheme: Scheme) -> Floats:
    """Plain means, which see a change in a far tail that every phase misses."""
    return scheme.statistics("moments", lambda p, q: p[:1] - q[:1])


def shape(scheme: Scheme) -> Floats:
    """The difference in phase that is left when y is moved back by its shift."""

    def contrast(phi_x: Estimate, phi_y: Estimate) -> Estimate:
        omega, cell = narrow(AXIS_FREQUENCIES[LOW]), scheme.buckets.cell[: len(phi_x.value)]
        _, first, cell = np.unique(cell, return_index=True, return_inverse=True)
        shifts = shift_between(phi_x.value[first], phi_y.value[first])  # once for each cell
        undo = narrow(np.exp(-1j * shifts[..., None] * omega))[cell]
        product = phi_x[LOW] * phi_y[LOW].map(lambda each: each * undo).conj()
        slopes = omega * product.value.real  # how the phase would answer an error in that shift
        relative = slopes[..., 1:] / np.maximum(slopes[..., :1], 1e-3)
        return product.imag.map(lambda each: each[..., 1:] - relative * each[..., :1])

    return scheme.statistics("axes", contrast, _width(scheme), mixed=True)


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


def _width(scheme: Scheme) -> int:
    return len(scheme.source("axes").features.encoding.numeric)
