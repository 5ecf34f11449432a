"""Statistics of whole rows: one for each bandwidth, or each block of frequencies."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner.inference.combine import Floats, merge_ties
from bochner.inference.estimate import amplitude_contrast, phase_contrast
from bochner.inference.nulls import Null

WHITENED = 32
LEADING = (8, 24, 64)


def phases(null: Null) -> Floats:
    return null.statistics("phase", phase_contrast)


def components(null: Null) -> Floats:
    """The phases along each wide view's leading components, for several numbers of them."""
    terms = null.terms(phase_contrast(*null.means("components", slice(None))))
    return np.dstack([null.whitened(terms[..., :k]) for k in LEADING]).reshape(null.n_draws, -1)


def learned_phases(null: Null) -> Floats:
    return null.statistics("learned", phase_contrast)


def learned_amplitudes(null: Null) -> Floats:
    return null.statistics("learned", amplitude_contrast, mixed=True)


def mmd(null: Null) -> Floats:
    """The biased MMD²: from the rows if they are at hand, or as the mean of |φ_X − φ_Y|²."""
    if exact := null.sources[0].exact_mmd:
        return exact(null)
    mmd2 = null.once(_plain_and_whitened)[0].astype(np.float64)
    return merge_ties(mmd2, 1e-4 * mmd2[1:].mean(axis=0) + 1e-13)


def whitened_mmd(null: Null) -> Floats:
    """The MMD² of each bandwidth again, with its features whitened.

    Plain MMD is led by the directions in which features vary most, such as how many rows fall in
    each cluster. Whitening lets a change inside one cluster count as much.
    """
    return null.once(_plain_and_whitened)[1]


def _plain_and_whitened(null: Null) -> list[Floats]:
    """Both forms come from the same terms, whose making is most of the work."""
    m, parts = int(np.clip(len(null.weight) // 16, 1, WHITENED)), []
    for blocks in null.chunks("mmd"):
        phi_x, phi_y = null.means("mmd", blocks)
        terms = null.terms(phi_x - phi_y)
        whitened = null.whitened(_real_pairs(terms[..., :m]), ridge=1e-5)
        all_of_them = _real_pairs(terms[..., : 0 if null.sources[0].exact_mmd else None])
        parts.append((null.squared_lengths(all_of_them) / terms.shape[2], whitened))
    return [*map(np.hstack, zip(*parts, strict=True))]


def _real_pairs(values: NDArray[Any]) -> Floats:
    return np.concatenate([values.real, values.imag], axis=-1)
