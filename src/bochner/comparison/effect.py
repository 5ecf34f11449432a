"""How large the whole difference is, on a scale that needs no knowledge of kernels."""

import numpy as np

from bochner._arrays import real_pairs
from bochner._random import random_signs
from bochner.embeddings.feature_map import AXIS_FREQUENCIES, phase_bandwidths
from bochner.inference.estimate import Estimate
from bochner.inference.wild_bootstrap import SignFlips
from bochner.results.sizes import EffectSize
from bochner.two_sample.sums import Sums

_DRAWS = 400  # for a 2.5% tail, whose level then errs by √(0.025 · 0.975 / 400) = 0.008


def effect_size(sums: Sums, null: SignFlips, rng: np.random.Generator) -> EffectSize:
    """Invert MMD² = 2c·(1 − exp(−δ² / (2h² + 4v))), which holds for normal samples δ apart.

    Here h is the bandwidth, v the columns' variance, and c = E k(X, X′) = (1 + 2v/h²)^(−d/2).
    """
    m = sums.features.banks["phase"].shape[1]
    means = [real_pairs(part.mean("phase", [0])[0]) / m**0.5 for part in sums.values.parts]
    gap = null.difference("phase", 0).map(lambda each: real_pairs(each).astype(np.float64) / m**0.5)
    change, errors = gap.value, gap.errors
    bias = np.sum(errors**2)

    # |change|² is distributed as |true change + error|². Find the true lengths that could give it.
    draws = random_signs(len(errors), _DRAWS, rng)[1:] @ errors.astype(np.float32)
    length = np.linalg.norm(change)
    along, squares = draws @ change / max(length, 1e-300), np.sum(draws**2, axis=1)
    lengths = np.linspace(max(0.0, length - 4 * bias**0.5), length + 4 * bias**0.5, 200)
    beyond = (lengths[:, None] * (lengths[:, None] + 2 * along) + squares >= length**2).mean(axis=1)
    low, high = np.append(lengths, lengths[-1])[np.searchsorted(np.sort(beyond), [0.025, 0.975])]
    estimate = max(length**2 - bias, 0.0)
    mmd2 = np.array([estimate, min(low**2, estimate), max(high**2, bias, estimate)])

    encoding = sums.features.encoding
    h2, d = phase_bandwidths(encoding)[0] ** 2, len(encoding.names)
    c = float(np.clip((means[0] @ means[0] + means[1] @ means[1] - bias) / 2, 1e-3, 1 - 1e-6))
    v = h2 / 2 * (c ** (-2 / d) - 1)
    overlap = np.maximum(1 - mmd2 / (2 * c), 1e-300)
    shifts = np.abs((2 * h2 + 4 * v) * np.log(overlap))
    size, low, high = np.sqrt(shifts * _precision(sums))

    # However many rows there are, m random frequencies measure a shift only so well: to 1/√(2m) of
    # itself, or better while there are few enough columns for them to cover every direction.
    blur = Estimate.with_error(size, size / (2 * m) ** 0.5 * (1.0 if d > m else 0.4)).half_width()
    interval = size - np.hypot(size - low, blur), size + np.hypot(high - size, blur)
    return EffectSize.within_range(size, interval)


def or_by_finding(size: EffectSize, strength: float, error: float) -> EffectSize:
    """Size a difference that the kernel cannot tell from zero by its strongest finding."""
    if size.interval[0] > 0 or size.size > strength:
        return size
    estimate = Estimate.with_error(strength or error, error)
    return EffectSize.within_range(estimate.value, estimate.interval())


def _precision(sums: Sums) -> float:
    """Return 1 / variance within the samples, averaged over the columns as much as each differs.

    Columns were scaled by their pooled spread, which a large difference itself widens.
    """
    encoding, summaries = sums.features.encoding, sums.values.parts
    omega, d = AXIS_FREQUENCIES[1], len(encoding.numeric)
    phi = np.array([summary.mean("axes")[:d, 1] for summary in summaries])
    weights = list(np.abs(phi[0] - phi[1]) ** 2 / omega**2 * phi.all(axis=0))
    variances = list(-np.log(np.mean(np.abs(phi) ** 2, axis=0).clip(1e-9)) / omega**2)
    for name in encoding.levels:
        _, shares = sums.level_shares(name)
        weights.append(np.sum((shares[0] - shares[1]) ** 2))
        variances.append(np.sum(shares * (1 - shares)) / 2)
    if sum(weights) < 1e-12:
        return 1.0
    return float(np.average(1 / np.maximum(variances, 1e-4), weights=weights))
