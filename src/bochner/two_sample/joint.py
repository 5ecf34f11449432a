"""Statistics of whole rows: one for each bandwidth, or each block of frequencies."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats
from bochner.inference.estimate import amplitude_contrast, phase_contrast
from bochner.inference.null_distribution import merge_ties
from bochner.inference.resampling import Scheme

WHITENED = 32
LEADING = (8, 24, 64)


def phases(scheme: Scheme) -> Floats:
    return scheme.statistics("phase", phase_contrast)


def components(scheme: Scheme) -> Floats:
    """The phases along each wide view's leading components, for several numbers of them."""
    influence = scheme.influence(phase_contrast(*scheme.means("components", slice(None))))
    return np.dstack([scheme.whitened(influence[..., :k]) for k in LEADING]).reshape(
        scheme.n_draws, -1
    )


def learned_phases(scheme: Scheme) -> Floats:
    return scheme.statistics("learned", phase_contrast)


def learned_amplitudes(scheme: Scheme) -> Floats:
    return scheme.statistics("learned", amplitude_contrast, mixed=True)


def mmd(scheme: Scheme) -> Floats:
    """The biased MMD²: from the rows if they are at hand, or as the mean of |φ_X − φ_Y|²."""
    if exact := scheme.sources[0].exact_mmd:
        return exact(scheme)
    mmd2 = scheme.once(_plain_and_whitened)[0].astype(np.float64)
    return merge_ties(mmd2, relative=1e-4, absolute=1e-13)


def whitened_mmd(scheme: Scheme) -> Floats:
    """The MMD² of each bandwidth again, with its features whitened.

    Plain MMD is led by the directions in which features vary most, such as how many rows fall in
    each cluster. Whitening lets a change inside one cluster count as much.
    """
    return scheme.once(_plain_and_whitened)[1]


def _plain_and_whitened(scheme: Scheme) -> list[Floats]:
    """Both forms come from the same terms, whose making is most of the work."""
    m, parts = int(np.clip(len(scheme.weight) // 16, 1, WHITENED)), []
    for blocks in scheme.chunks("mmd"):
        phi_x, phi_y = scheme.means("mmd", blocks)
        influence = scheme.influence(phi_x - phi_y)
        whitened = scheme.whitened(_real_pairs(influence[..., :m]), ridge=1e-5)
        all_of_them = _real_pairs(influence[..., : 0 if scheme.sources[0].exact_mmd else None])
        parts.append((scheme.squared_lengths(all_of_them) / influence.shape[2], whitened))
    return [*map(np.hstack, zip(*parts, strict=True))]


def _real_pairs(values: NDArray[Any]) -> Floats:
    return np.concatenate([values.real, values.imag], axis=-1)
