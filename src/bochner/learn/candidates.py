"""The models that `fit` tries: which frequencies, which features and which outer kernel."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from sklearn.cluster import kmeans_plusplus

from bochner._arrays import Floats
from bochner.data.bags import Bags, bag_means, is_covariate
from bochner.data.encoding import Encoding
from bochner.data.table import as_table, spread_rows
from bochner.embeddings.nearness import Nearness
from bochner.kernels import RadialKernel, median_distance

# Bandwidths on rows, in median distances. The narrowest is for one or two columns only.
_PLAIN = (0.125, 0.25, 0.5, 1.0, 2.0)
_CENTRED = (0.25, 0.5, 1.0, 2.0)
_PHASE = (0.25, 0.5, 1.0, 2.0, 4.0)
_ONE_COLUMN = 0.7  # in units of a column's spread
_NEAR = 0.5
_MOST_LANDMARKS = 512


@dataclass(frozen=True, eq=False)
class Frequencies:
    """Those that are `marginal` each look at one column alone.

    A single frequency of 0 sees nothing, and leaves a model to the bags' means.
    """

    omega: Floats
    bandwidth: float | tuple[float, ...]
    center: bool
    marginal: bool = False


@dataclass(frozen=True)
class Specification:
    """One model. `outer` is a Gaussian bandwidth in median distances between bags, None if linear.

    With `means`, the mean that centring took from a bag comes back as features of its own. The
    model can then weigh where a bag lies apart from what shape it has.
    """

    frequencies: Frequencies | Nearness
    phase: bool
    means: bool
    outer: float | None


def propose(
    bags: Bags,
    *,
    features: str,
    outer: str,
    center: bool | str,
    kernel: RadialKernel,
    n_frequencies: int,
    rng: np.random.Generator,
) -> list[Specification]:
    """List the candidates that the options allow. Those that share frequencies stand together."""
    # Centred phases hold only skewness and beyond, which noise soon drowns.
    both = (False,) if features == "phase" else (False, True)
    centres = both if center == "auto" else (bool(center),)
    found = []
    for centred in centres:
        ladder = _PHASE if features == "phase" else _CENTRED if centred else _PLAIN
        sets = _frequency_sets(
            bags, kernel, n_frequencies, ladder, centred, features != "phase", rng
        )
        for drawn, is_wide in sets:
            kinds: list[tuple[bool, bool, float | None]] = []
            if features != "phase":
                kinds += [(False, False, None), (False, False, 1.0)]
                kinds += [(False, centred and center == "auto", 2.0 if centred else 3.0)]
            if features == "phase" or (features == "auto" and is_wide and centred == centres[0]):
                kinds += [(True, False, None), (True, False, 1.0)]
            found += [Specification(drawn, *kind) for kind in kinds]
    if features == "auto" and False in centres and kernel.bandwidth is None:
        nothing = Frequencies(np.zeros((1, len(bags.columns))), 0.0, center=False)
        found.append(Specification(nothing, False, True, None))
        found.append(Specification(_nearness(bags, n_frequencies, rng), False, False, None))
    return [c for c in found if outer == "auto" or (c.outer is None) == (outer == "linear")]


def _nearness(bags: Bags, count: int, rng: np.random.Generator) -> Nearness:
    """Landmarks are drawn far from each other, so that rare kinds of row get some too."""
    rows, scale = _typical_rows(bags, center=False)
    bandwidth, rows = _NEAR * median_distance(rows), np.unique(rows.clip(-1e6, 1e6), axis=0)
    count, seed = min(count, _MOST_LANDMARKS, len(rows)), int(rng.integers(2**31))
    landmarks = kmeans_plusplus(rows, count, n_local_trials=1, random_state=seed)[0]
    return Nearness(landmarks / bandwidth, scale * bandwidth)


def _frequency_sets(
    bags: Bags,
    kernel: RadialKernel,
    count: int,
    ladder: tuple[float, ...],
    center: bool,
    marginal: bool,
    rng: np.random.Generator,
) -> list[tuple[Frequencies, bool]]:
    """Draw frequencies for one way of centring, and say which sets are wide enough for phases."""
    d, (base, scale) = len(bags.columns), fit_kernel(kernel, bags, center=center)
    if kernel.bandwidth is not None:
        omega = kernel.frequencies(count, d, rng=rng) / scale
        return [(Frequencies(omega, kernel.bandwidth, center), True)]
    sets = []
    for factor in ladder[d - len(bags.layout.covariates) > 2 :]:
        bandwidth = factor * cast(float, base.bandwidth)
        omega = replace(kernel, bandwidth=bandwidth).frequencies(count, d, rng=rng)
        sets.append((Frequencies(omega / scale, bandwidth, center), factor >= 1))
    if marginal and d > 1:
        lengths = replace(kernel, bandwidth=_ONE_COLUMN).frequencies(count, 1, rng=rng)
        omega = lengths * (rng.permutation(max(count, d))[:count, None] % d == np.arange(d))
        sets.append((Frequencies(omega / scale, _ONE_COLUMN, center, marginal=True), False))
    return sets


def fit_kernel(
    kernel: RadialKernel, bags: Bags, *, center: bool, width: float = 1.0
) -> tuple[RadialKernel, Floats]:
    """Give a kernel `width` median distances, if it has no bandwidth. Return column scales too."""
    if kernel.bandwidth is not None:
        return kernel, _row_units(bags)
    rows, scale = _typical_rows(bags, center=center)
    return replace(kernel, bandwidth=width * median_distance(rows)), scale


def _row_units(bags: Bags) -> Floats:
    """Return what to divide columns by so that a kernel on rows does not see the covariates."""
    return np.where(is_covariate(bags), np.inf, 1.0)


def _typical_rows(bags: Bags, *, center: bool) -> tuple[Floats, Floats]:
    """Return some of the rows, to set a bandwidth from, and what each column was divided by.

    Centred rows are scaled afresh, because a bag's own spread may be a sliver of the pooled one.
    """
    picked = spread_rows(len(bags.values), 2000)
    rows, scale = bags.values[picked], _row_units(bags)
    if center:
        rows = rows - bag_means(bags)[np.searchsorted(bags.offsets, picked, side="right") - 1]
        spread = np.array(Encoding.fit([as_table(rows, "bags")], keep_constant=True).scale)
        numeric = [name not in bags.layout.levels for name in bags.columns]
        scale *= np.where(numeric & (spread > 1e-9), spread, 1.0)
        rows = rows.round(12)  # or bags of equal rows would seem to spread by their rounding error
    return rows / scale, scale
