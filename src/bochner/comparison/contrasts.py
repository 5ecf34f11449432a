"""Statistics of single columns and of pairs: a row for each resample, a column for each of them."""

from operator import sub

import numpy as np

from bochner.comparison.evidence import Summaries
from bochner.embeddings.feature_map import AXIS_FREQUENCIES, PAIR_SIGNS, PAIR_STEPS, FeatureMap
from bochner.embeddings.summary import Summary
from bochner.inference.combine import Floats
from bochner.inference.estimate import Estimate, amplitude_contrast, phase_contrast
from bochner.inference.nulls import Null, SignFlips
from bochner.two_sample.phase import LOW

_MIN_VARYING_ROWS = 15  # off a column's commonest value, for its pairs to be near enough normal


def shift_between(phi_x: np.ndarray, phi_y: np.ndarray) -> Floats:
    """Return how far each column of y lies above that of x, from their phases: shape (columns,).

    The lowest frequency gives the shift only up to whole turns; turns are added if all the
    other frequencies then agree.
    """
    omega, ratio = AXIS_FREQUENCIES[LOW], (phi_y * phi_x.conj())[:, LOW]
    turns = 2 * np.pi * np.array([0, 1, -1, 2, -2])
    shifts = (np.angle(ratio[:, :1]) + turns) / omega[0]
    fits = (ratio[:, None] * np.exp(-1j * shifts[..., None] * omega)).real.sum(axis=2)
    fits[:, 1:][fits[:, 1:] < 0.95 * np.abs(ratio).sum(axis=1, keepdims=True)] = -np.inf
    return np.take_along_axis(shifts, fits.argmax(axis=1)[:, None], axis=1)[:, 0]


def shape_contrast(phi_x: Estimate, phi_y: Estimate) -> Estimate:
    """The gap in phase that is left when y is moved back by its shift."""
    omega = AXIS_FREQUENCIES[LOW]
    undo = np.exp(-1j * shift_between(phi_x.value, phi_y.value)[:, None] * omega)
    product = phi_x[LOW] * phi_y[LOW].map(lambda each: each * undo).conj()
    slopes = omega * product.value.real  # how the gap would answer an error in that shift
    relative = slopes[:, 1:] / np.maximum(slopes[:, :1], 1e-3)
    return product.imag.map(lambda gap: gap[..., 1:] - relative * gap[..., :1])


def mean_statistics(values: Summaries, n_resamples: int, rng: np.random.Generator) -> Floats:
    """Compare plain means, which see a change in a far tail that every phase misses."""
    x, y = (summary.sums["moments"][..., :1] for summary in (values.x, values.y))
    unit = np.abs(np.concatenate([x, y])).max(axis=0) / values.x.counts.max() + 1.0  # for float32
    a, b = Summary(values.x.counts, {"x": x / unit}), Summary(values.y.counts, {"x": y / unit})
    return SignFlips(a, b, n_resamples, rng).statistics("x", sub)


def dependence_statistics(null: Null, features: FeatureMap) -> tuple[Floats, Floats]:
    """Return statistics of a symmetric change in each pair's dependence, and of an asymmetric one.

    The ratio φ(a, b) / (φ(a)·φ(b)) is 1 for independent columns, and is changed neither by a shift
    nor by noise that each column has on its own. Symmetric noise that the columns share changes its
    modulus but not its phase. The samples' ratios are cross-multiplied, so nothing is divided.
    """
    none = null.multipliers[:, :0]
    moduli, phases = [none], [none]
    for run in null.chunks("pairs") if len(features.pairs) else ():
        joint_x, joint_y = null.means("pairs", run)
        used, places = np.unique(features.pairs[run], return_inverse=True)
        apart_x, apart_y = (_product(m, places) for m in null.means("axes", used))
        p, q = joint_x * apart_y, joint_y * apart_x
        moduli.append(null.whitened(amplitude_contrast(p, q)))
        phases.append(null.whitened(phase_contrast(p, q)))
    usable = _varying(null)[features.pairs].all(axis=1)
    return np.hstack(moduli) * usable, np.hstack(phases) * usable


def _product(margins: Estimate, pairs: np.ndarray) -> Estimate:
    """Return φ(a)·φ(±b) at the frequencies of each pair."""
    steps = margins.map(lambda each: each[..., PAIR_STEPS])
    mirrored = steps.map(lambda each: np.where(PAIR_SIGNS > 0, each, each.conj()))
    first = steps.map(lambda each: each.take(pairs[:, 0], axis=-2))
    return first * mirrored.map(lambda each: each.take(pairs[:, 1], axis=-2))


def _varying(null: Null) -> np.ndarray:
    """Say which encoded columns would have enough unusual rows in the smaller sample."""
    x, y = null.x, null.y
    total = x.n_rows + y.n_rows
    levels = (x.sums["levels"].sum(axis=0) + y.sums["levels"].sum(axis=0))[0] / total
    commonest = (x.totals["histograms"] + y.totals["histograms"]).max(axis=1) / total
    unusual = np.append(1 - commonest, np.minimum(levels, 1 - levels))
    return unusual * min(x.n_rows, y.n_rows) >= _MIN_VARYING_ROWS
