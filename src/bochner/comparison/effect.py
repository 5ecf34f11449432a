"""How large the whole difference is, on a scale that needs no knowledge of kernels.

It is an MMD with an additive kernel, which has a term for each column, its missing cells, and
each pair. A term is scaled so that a shift of δ standard deviations gives δ², as Cohen's d does,
and the size is the root of their sum. No frequency is random, and no column dilutes another.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
from scipy.special import gammainc, ndtri

from bochner._arrays import Floats, add_by, narrow, real_pairs
from bochner._compute.moments import AXIS_FREQUENCIES, EDGES
from bochner.embeddings.feature_map import PAIR_FREQUENCIES
from bochner.embeddings.summary import ratio
from bochner.findings.kind import Draft
from bochner.inference.estimate import Estimate
from bochner.inference.wild_bootstrap import SignFlips
from bochner.results.sizes import LARGEST, EffectSize
from bochner.two_sample.statistics import pair_ratios
from bochner.two_sample.sums import Sums

# The spectrum of a Gaussian kernel of bandwidth 1 by the trapezoid rule, whose node at 0 has φ = 1.
_SPECTRUM = np.gradient(np.r_[0, AXIS_FREQUENCIES])[1:] * np.exp(-(AXIS_FREQUENCIES**2) / 2)
_AT_ZERO = AXIS_FREQUENCIES[0] / 2
_SPECTRUM, _AT_ZERO = (each / (_SPECTRUM.sum() + _AT_ZERO) for each in (_SPECTRUM, _AT_ZERO))
_RESOLVED = np.pi / np.diff(AXIS_FREQUENCIES)[2]  # a longer shift could pass for a short one
_CLUSTERS = 128  # that the variance of a sum of squares is read from; a bound on time


def effect_size(
    sums: Sums, null: SignFlips, findings: Sequence[Draft], tail: float = 0.025
) -> EffectSize:
    """Estimate the length of all the gaps, and find the true lengths that could have given it.

    Their sum of squares has the mean λ + tr C and the variance 4λσ² + 2 tr C², where λ is the true
    one, C the errors' covariance, and σ² that along the gaps. It is taken to be gamma (Patnaik).
    Where `findings` show that a gap varies among like rows, its variance over those is added.
    """
    if _are_far_apart(sums):
        return EffectSize(LARGEST, (LARGEST, LARGEST))
    total = bias = along = gram = np.float64(0)
    for gap in chain(_of_numbers(sums, null), _of_shares(sums, null), _of_pairs(null)):
        errors = narrow(gap.errors)
        pooled = add_by(errors, np.arange(len(errors)) % _CLUSTERS)
        total, bias = total + gap.value @ gap.value, bias + np.sum(errors**2, dtype=float)
        along, gram = along + errors @ narrow(gap.value), gram + pooled @ pooled.T
    if not bias > 0:
        return EffectSize.within_range(total**0.5, (total**0.5, total**0.5))
    products = np.asarray(gram)[np.triu_indices(len(pooled), 1)]
    spread = products.var() if len(products) else 0.0
    tr_squared = max(len(pooled) ** 2 * spread, bias**2 / max(null.weight.sum(), 1) ** 2)
    along = np.sum(along**2)
    changes = (each.change for top in findings for each in (top, *top.echoes))
    for variance, freedom in filter(None, (each.heterogeneity for each in changes)):
        error = 1 / null.precision[0]
        total, bias = total + variance, bias + freedom * error
        along, tr_squared = along + variance * error, tr_squared + freedom * error**2
    # This is never negative, and errs less than the unbiased estimate cut off at 0 (Kubokawa,
    # Robert and Saleh, 1993).
    estimate = max(total - bias, 2 * total / (bias**2 / tr_squared + 2))

    squares = np.linspace(0, min(total**0.5 + 12 * bias**0.5, 2 * LARGEST), 4000) ** 2
    variances = 4 * squares * along / (total or 1) + 2 * tr_squared
    variances += squares**2 / (2 * null.precision[0])  # from the estimated sds (Hedges)
    variances *= (gap.clusters.quantile(tail) / ndtri(tail)) ** 2
    rate = (squares + bias) / variances
    above = 1 - gammainc((squares + bias) * rate, max(total, bias) * rate)
    low, high = np.interp([tail, 1 - tail], np.maximum.accumulate(above), squares)
    # Further digits are those of single precision, and follow the order of the sums.
    size, low, high = np.sqrt([estimate, min(low, estimate), max(high, estimate)]).round(6)
    return EffectSize.within_range(size, (low, high))


def _of_numbers(sums: Sums, null: SignFlips) -> Iterator[Estimate]:
    """Invert MMD² = 2c·(1 − exp(−κΔ² / 2c)), which holds for normal samples Δ apart.

    Here c = E k(X, X′) = (1 + 2v)^(−1/2) gives the variance v within the samples, and κ is the
    second moment of the spectrum times |φ|². That v passes over long tails, which a shift is to be
    measured against. So the variance at the lowest frequency serves as far as the moduli agree.
    """
    omega = AXIS_FREQUENCIES
    for run in null.chunks("axes", len(sums.features.encoding.numeric)):
        gap = null.difference("axes", run)
        gap = gap.map(lambda each: each.reshape(*each.shape[:-1], -1, len(omega)))
        moduli = np.abs([part.mean("axes", run) for part in sums.values.parts])
        power, mmd2 = np.mean(moduli**2, axis=0), np.abs(gap.value) ** 2 @ _SPECTRUM
        c, kappa = _AT_ZERO + power @ _SPECTRUM, power @ (_SPECTRUM * omega**2)
        shifted = (1 - ratio((moduli[1] - moduli[0]) ** 2 @ _SPECTRUM, mmd2)).clip(0, 1)
        whole = -np.log(power[:, 0].clip(1e-9)) / omega[0] ** 2
        variance = np.maximum((c**-2 - 1) / 2, 1e-4) ** (1 - shifted) * whole.clip(1e-4) ** shifted
        apart = (mmd2 / (2 * c)).clip(1e-9, 1 - 1e-9)
        secant = np.sqrt(-np.log1p(-apart) / apart)
        gap *= np.sqrt(ratio(_SPECTRUM, (kappa * variance)[:, None]))
        yield _stretched(gap.map(real_pairs), secant, 1 / (secant * (1 - apart.clip(max=0.9))))


def _of_shares(sums: Sums, null: SignFlips) -> Iterator[Estimate]:
    """Pearson's φ² = Σ Δp² / p is d² / (1 + d²/4), for Cohen's d of a column with two levels."""
    owners = np.array(sums.features.encoding.owners[len(sums.features.encoding.numeric) :])
    for name in ("levels", "missing"):
        if not null.has(name) or (name == "levels" and not len(owners)):
            continue
        gap = null.difference(name, slice(None))
        shares = np.mean([p.mean(name).ravel() for p in sums.source(name).parts], axis=0)
        column = np.unique(owners, return_inverse=True)[1]
        if name == "missing":
            column, shares = np.arange(len(shares)), shares * (1 - shares)
        gap *= np.sqrt(ratio(np.ones(1), shares.clip(0)))
        secant = (1 - np.bincount(column, gap.value**2) / 4).clip(1e-9)[column] ** -0.5
        yield _stretched(gap.map(lambda each: each[..., None]), secant, secant.clip(max=3) ** 3)


def _of_pairs(null: SignFlips) -> Iterator[Estimate]:
    """A change in the correlation of normal columns counts Δρ² / 3, as in that kernel."""
    squares = PAIR_FREQUENCIES[:, 0] ** 2
    slope = np.linalg.norm(squares * np.exp(-2 * squares))
    for run in null.chunks("pairs") if null.has("pairs") else ():
        p, q = pair_ratios(null, run)
        yield null.estimate(q - p).map(lambda each: real_pairs(narrow(each))) / float(
            3**0.5 * slope
        )


def _stretched(gap: Estimate, secant: Floats, tangent: Floats) -> Estimate:
    """Lengthen each row of gaps, and its errors by the derivative of that; and put them in line."""
    found = replace(gap * tangent[:, None], value=gap.value * secant[:, None])
    return found.map(lambda each: each.reshape(*each.shape[:-2], -1))


def _are_far_apart(sums: Sums) -> bool:
    """Say whether some column's medians are too far apart for its frequencies to tell how far."""
    below = np.array([part.totals["histograms"].cumsum(axis=1) for part in sums.values.parts])
    a, b = EDGES[np.argmax(2 * below >= below[..., -1:], axis=2)]
    return bool(np.any((np.abs(b - a) > _RESOLVED) & below[..., -1].all(axis=0)))
