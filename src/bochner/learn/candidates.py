"""The models that `fit` tries: which frequencies, which features and which outer kernel."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from bochner._arrays import Floats
from bochner.data.bags import Bags, bag_means, is_covariate, thinned
from bochner.data.encoding import Encoding
from bochner.data.table import as_table, spread_rows
from bochner.embeddings.nearness import Nearness, centres
from bochner.embeddings.pooling import Extremes, Pooling
from bochner.kernels import RadialKernel, median_distance
from bochner.learn.instances import SMALL_BAG, InstanceModel
from bochner.sketches.parts import THRESHOLD

# Bandwidths on rows, in median distances. The narrowest is for one or two columns only.
_PLAIN = (0.125, 0.25, 0.5, 1.0, 2.0)
_CENTRED = (0.25, 0.5, 1.0, 2.0)
_PHASE = (0.25, 0.5, 1.0, 2.0, 4.0)
_ONE_COLUMN = 0.7  # in units of a column's spread
_NEAR = 0.5
_MOST_LANDMARKS = 512
_SHARPNESS = 4.0  # of a soft maximum, for each unit of spread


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
    model can then weigh where a bag lies apart from what shape it has. The average of the
    models leans towards equal shares for each `family`.
    """

    frequencies: Frequencies | Pooling
    phase: bool = False
    means: bool = False
    outer: float | None = None
    family: str = "embeddings"


def propose(
    bags: Bags,
    *,
    features: str,
    outer: str,
    center: bool | str,
    kernel: RadialKernel,
    n_frequencies: int,
    rng: np.random.Generator,
    classify: bool = False,
) -> list[Specification]:
    """List the candidates that the options allow. Those that share frequencies stand together."""
    # Centred phases hold only skewness and beyond, which noise soon drowns.
    both = (False,) if features == "phase" else (False, True)
    centrings = both if center == "auto" else (bool(center),)
    found = []
    for centred in centrings:
        ladder = _PHASE if features == "phase" else _CENTRED if centred else _PLAIN
        sets = _frequency_sets(
            bags, kernel, n_frequencies, ladder, centred, features != "phase", rng
        )
        for drawn, is_wide in sets:
            kinds: list[tuple[bool, bool, float | None]] = []
            if features != "phase":
                kinds += [(False, False, None), (False, False, 1.0)]
                kinds += [(False, centred and center == "auto", 2.0 if centred else 3.0)]
            if features == "phase" or (features == "auto" and is_wide and centred == centrings[0]):
                kinds += [(True, False, None), (True, False, 1.0)]
            found += [Specification(drawn, *kind) for kind in kinds]
    if features == "auto" and False in centrings and kernel.bandwidth is None:
        nothing = Frequencies(np.zeros((1, len(bags.columns))), 0.0, center=False)
        found.append(Specification(nothing, False, True, None))
        found += _poolings(bags, n_frequencies, classify, int(rng.integers(2**31)))
    return [c for c in found if outer == "auto" or (c.outer is None) == (outer == "linear")]


def _poolings(bags: Bags, count: int, classify: bool, seed: int) -> list[Specification]:
    """List the candidates for labels that a few rows decide."""
    d, rng = len(bags.columns), np.random.default_rng(seed)
    directions = _column_pairs(d, min(8 * d, -(-count // 2)), rng)
    directions *= _SHARPNESS / np.linalg.norm(directions, axis=1, keepdims=True)
    near = _nearness(bags, min(count, _MOST_LANDMARKS), rng)
    found = [Specification(Extremes(np.vstack([directions, -directions])), outer=0.7)]
    if not near.width:
        return found
    if classify and np.median(bags.sizes) <= SMALL_BAG:
        model = InstanceModel.unfitted(_column_pairs(d, min(16 * d, 256), rng), near)
        found = [replace(found[0], family="extremes"), Specification(model, family="instances")]
    return [*found, Specification(near)]


def _column_pairs(d: int, count: int, rng: np.random.Generator) -> Floats:
    """Draw standard normal weights for two columns at a time. All columns come equally often."""
    found = np.zeros((count, d))
    for weights in rng.normal(size=(2, count)):
        found[np.arange(count), rng.permutation(max(count, d))[:count] % d] += weights
    return found


def _nearness(bags: Bags, count: int, rng: np.random.Generator) -> Nearness:
    """Place landmarks at centres of rows, which a saved model may hold.

    Thinning keeps a few large bags from taking them all. Rounding makes near copies of a row count
    once, or their centre would be that row.
    """
    units, most = _row_units(bags), 2 * THRESHOLD * count
    rows = thinned(bags, max(SMALL_BAG, most // len(bags)), rng).values
    rows = np.arcsinh(rows[spread_rows(len(rows), most)]) / units
    bandwidth, distinct = _NEAR * median_distance(rows), np.unique(np.round(32 * rows) / 32, axis=0)
    return Nearness(centres(distinct, THRESHOLD, count, rng) / bandwidth, units * bandwidth, True)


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
