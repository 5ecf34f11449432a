"""Every statistic of two samples, and the `TABLE` from which tests and findings choose.

To add one, write a function from a `Scheme` to an array with a row for each resample, and give it a
line in the table. Most are a contrast of two samples' mean features, written as its formula.
Statistics of counts and of ranks have modules of their own.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from operator import imul
from typing import Any

import numpy as np

from bochner._arrays import Floats, add_by, narrow, real_pairs, spans
from bochner._compute.moments import AXIS_FREQUENCIES
from bochner.embeddings.feature_map import PAIR_SIGNS, PAIR_STEPS
from bochner.embeddings.summary import ratio
from bochner.inference.estimate import Estimate, amplitude_contrast, phase_contrast
from bochner.inference.null_distribution import merge_ties
from bochner.inference.resampling import Contrast, Scheme
from bochner.inference.wild_bootstrap import SignFlips
from bochner.two_sample import counts, levels, local, ranks
from bochner.two_sample.level_sums import WITHIN
from bochner.two_sample.neighbours import SIZES

# These sizes are conventions. benchmarks/two_sample.py and wide.py measure their power.
LOW = slice(5)  # the axis frequencies at which a phase is more than sampling error
_LOWEST, _SECOND = slice(1), slice(1, 2)
WHITENED = 32  # frequencies of each bandwidth that are whitened
LEADING = (8, 24, 64)  # principal components
_TOGETHER = 24  # columns that are whitened jointly
_MIN_VARYING_ROWS = 15  # off a column's commonest value, for its pairs to be near enough normal
# Small neighbourhoods see fine structure, which is everywhere, so their mean counts. Large ones see
# a kind with dozens of rows, which is in one place, so nearly only the largest does.
_POWERS = 1, 6


@dataclass(frozen=True, eq=False)
class Statistic:
    """One way of looking at a sample beside the rest.

    Attributes
    ----------
    needs
        The sums of features that it reads. It is passed over where they were not made.
    compute
        Gives a row for each resample, and a column for each bandwidth, column or pair.
    invariant_to
        The kinds of noise that cannot move it. Under those, it is evidence about the signal.
    finding
        The kind of finding that sizes and describes one of its columns.
    role
        Which columns go into a p-value: their Šidák-adjusted "maximum", "all", or "none". Or it
        is −2 log p, and has its "own" share of alpha, whose logarithm is `log_prior_weight`.
    counted
        Whether it is −2 log p of counts. Those are permuted under either null.
    log_prior_weight
        Added to this statistic's z-scores before combining, so that the twenty kernel statistics do
        not outweigh it. The amounts come from simulation: changed shares in benchmarks/bugs.py,
        Blob in wide.py, changes that cancel in given.py, and faint ones in small_studies.py.
    spoilt_by
        What, under `allow`, keeps it off a column: "any fit", "a gain" or "an unsure gain".
    shift_in
        Whether it is a textbook test of a shift, of a mean or a share, in "one" column or in "all".
    """

    needs: str
    compute: Callable[[Scheme], Floats]
    invariant_to: tuple[str, ...] = ()
    finding: str | None = None
    role: str = "maximum"
    counted: bool = False
    log_prior_weight: float = 0.0
    spoilt_by: str = ""
    shift_in: str = ""


# Whole rows: a statistic for each bandwidth, or each block of frequencies.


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
    """Both forms come from the same influence values, whose making is most of the work."""
    m, parts = int(np.clip(len(scheme.weight) // 16, 1, WHITENED)), []
    for blocks in scheme.chunks("mmd"):
        phi_x, phi_y = scheme.means("mmd", blocks)
        influence = scheme.influence(phi_x - phi_y)
        whitened = scheme.whitened(real_pairs(influence[..., :m]), ridge=1e-5)
        all_of_them = real_pairs(influence[..., : 0 if scheme.sources[0].exact_mmd else None])
        parts.append((scheme.squared_lengths(all_of_them) / influence.shape[2], whitened))
    return [*map(np.hstack, zip(*parts, strict=True))]


def neighbourhoods(scheme: Scheme) -> Floats:
    """A power mean of the neighbourhoods' squared scores, for each view and size."""
    found = []
    for block in range(scheme.source("neighbours").parts[0].sums["neighbours"].shape[1]):
        p, q = scheme.means("neighbours", [block])
        squares = scheme.draws(scheme.influence(p - q))[:, 0] ** 2
        typical, power = squares.mean(axis=0), _POWERS[block % len(SIZES)]
        squares *= narrow(ratio(np.ones(1), typical * (typical > 1e-6 * typical.mean())))
        powers = reduce(imul, [squares] * (power - 1), squares.copy())
        found.append(powers.mean(axis=1) ** (1 / power))
    return np.column_stack(found)


# Single columns: a statistic for each of them.


def location(scheme: Scheme) -> Floats:
    """The phase at the lowest frequency alone, which is best at a shift."""
    return scheme.statistics("axes", phase_contrast, _width(scheme), _LOWEST)


def low_phases(scheme: Scheme) -> Floats:
    """The phases at the low frequencies together, which are best at a change of shape."""
    return scheme.statistics("axes", phase_contrast, _width(scheme), LOW)


def all_locations(scheme: Scheme) -> Floats:
    """Hotelling's statistic of the lowest phases, with a ridge if the columns are many."""
    n_groups = 2 * np.bincount(scheme.random_groups.sample).min()
    ridge = max(1e-3, (min(_width(scheme), _TOGETHER) / n_groups) ** 2)
    return _of_all_columns(scheme, phase_contrast, _LOWEST, ridge)


def common_shift(scheme: Scheme) -> Floats:
    """The sum of the lowest phases, which sees all columns move one way (O'Brien, 1984)."""
    if (d := _width(scheme)) < 2:
        return np.zeros((scheme.n_draws, 0))
    contrast = phase_contrast(*scheme.means("axes", slice(d), _LOWEST))
    return scheme.whitened(scheme.influence(contrast).sum(1, keepdims=True))


def all_phases(scheme: Scheme) -> Floats:
    return _of_all_columns(scheme, phase_contrast, LOW)


def all_scales(scheme: Scheme) -> Floats:
    return _of_all_columns(scheme, amplitude_contrast, _SECOND, mixed=True)


def _of_all_columns(
    scheme: Scheme,
    contrast: Contrast,
    some: slice,
    ridge: float | None = None,
    *,
    mixed: bool = False,
) -> Floats:
    """Whiten a contrast of each column across the columns, and sum its squares."""
    d = _width(scheme)
    total = np.zeros((scheme.n_draws, min(d, 1)))
    for run in (
        spans(d // _TOGETHER * _TOGETHER, 8 * _TOGETHER) + spans(d, _TOGETHER)[d // _TOGETHER :]
    ):
        influence = scheme.influence(contrast(*scheme.means("axes", run, some, mixed=mixed)))
        sets = influence.reshape(len(influence), max(influence.shape[1] // _TOGETHER, 1), -1)
        total += scheme.whitened(sets, ridge).sum(axis=1, keepdims=True)
    return total


def scale(scheme: Scheme) -> Floats:
    """The amplitude at one low frequency alone, which is best at a change of variance."""
    return scheme.statistics("axes", amplitude_contrast, _width(scheme), _SECOND, mixed=True)


def amplitude(scheme: Scheme) -> Floats:
    return scheme.statistics("axes", amplitude_contrast, _width(scheme), mixed=True)


def mean(scheme: Scheme) -> Floats:
    """Plain means, which see a change in a far tail that every phase misses."""
    return scheme.statistics("moments", lambda p, q: p - q, some=_LOWEST)


def shape(scheme: Scheme) -> Floats:
    """The difference in phase that is left when y is moved back by its shift."""

    def contrast(phi_x: Estimate, phi_y: Estimate) -> Estimate:
        omega, cell = narrow(AXIS_FREQUENCIES[LOW]), scheme.random_groups.cell[: len(phi_x.value)]
        _, first, cell = np.unique(cell, return_index=True, return_inverse=True)
        shifts = shift_between(phi_x.value[first], phi_y.value[first])  # once for each cell
        undo = narrow(np.exp(-1j * shifts[..., None] * omega))[cell]
        product = phi_x * phi_y.map(lambda each: each * undo).conj()
        slopes = omega * product.value.real  # how the phase would answer an error in that shift
        relative = slopes[..., 1:] / np.maximum(slopes[..., :1], 1e-3)
        return product.imag.map(lambda each: each[..., 1:] - relative * each[..., :1])

    return scheme.statistics("axes", contrast, _width(scheme), LOW, mixed=True)


def shift_between(phi_x: np.ndarray, phi_y: np.ndarray) -> Floats:
    """Return how far y lies above x, from their phases at the frequencies on the last axis.

    The lowest frequency gives the shift only up to whole turns; turns are added if all the
    other frequencies then agree.
    """
    omega, cross = AXIS_FREQUENCIES[LOW], (phi_y * phi_x.conj())[..., LOW]
    turns = 2 * np.pi * np.array([0, 1, -1, 2, -2])
    shifts = (np.angle(cross[..., :1]) + turns) / omega[0]
    fits = (cross[..., None, :] * np.exp(-1j * shifts[..., None] * omega)).real.sum(axis=-1)
    fits[..., 1:][fits[..., 1:] < 0.95 * np.abs(cross).sum(axis=-1, keepdims=True)] = -np.inf
    return np.take_along_axis(shifts, fits.argmax(axis=-1)[..., None], axis=-1)[..., 0]


def both_averages(scheme: Scheme) -> Floats:
    """A change of level that proportional noise cannot explain.

    Such noise may keep a column's mean, its mean logarithm, or something between, but never moves
    both one way. So this is the lesser of two squared z-scores if they have one sign, beside
    resamples of just one.
    """
    p, q = scheme.means("averages", slice(None))
    draws = scheme.draws(scheme.influence(p - q))
    scores = ratio(draws, draws[1:].std(axis=0))
    lesser = scores[0].min(axis=1).clip(0) + scores[0].max(axis=1).clip(None, 0)
    return np.vstack([lesser, scores[1:, :, 0]]) ** 2


def unexplained_shares(scheme: Scheme) -> Floats:
    """Shares of levels beyond what covariates predict, from which counts would gain nothing."""
    return scheme.statistics("level residuals", lambda p, q: p - q)


def _width(scheme: Scheme) -> int:
    return len(scheme.source("axes").features.encoding.numeric)


# Pairs of columns: a statistic for each pair. The ratio φ(a, b) / (φ(a)·φ(b)) is 1 for independent
# columns, and is changed neither by a shift nor by noise that each column has on its own. Symmetric
# noise that the columns share changes its modulus but not its phase. The samples' ratios are
# cross-multiplied, so nothing is divided.


def pair_phases(scheme: Scheme) -> Floats:
    return scheme.once(_moduli_and_phases)[1]


def pair_moduli(scheme: Scheme, *, numeric: bool) -> Floats:
    """Of the pairs of two `numeric` columns, or of the others. A category never carries noise."""
    features = scheme.source("pairs").features
    both = (features.pairs < len(features.encoding.numeric)).all(axis=1)
    return scheme.once(_moduli_and_phases)[0] * (both == numeric)


def _moduli_and_phases(scheme: Scheme) -> Floats:
    source, parts, rows = scheme.source("pairs"), [], _varying_rows(scheme)
    # Only a level's own rows measure its pairs' covariance, and each frequency needs its share.
    of_level = source.features.pairs.max(axis=1) >= len(source.features.encoding.numeric)
    each_has = np.median(rows, axis=0).clip(_MIN_VARYING_ROWS) / len(PAIR_STEPS)
    measuring = np.where(of_level, each_has, np.inf)
    for run in scheme.chunks("pairs"):
        p, q = pair_ratios(scheme, run)
        contrasts = amplitude_contrast(p, q), phase_contrast(p, q)
        parts.append(
            [scheme.whitened(scheme.influence(each), rows=measuring[run]) for each in contrasts]
        )
    return np.concatenate(parts, axis=2) * (rows >= _MIN_VARYING_ROWS)


def pair_ratios(scheme: Scheme, run: slice) -> tuple[Estimate, Estimate]:
    """Return the cross-multiplied ratios of some pairs, in a sample and in the rest."""
    if (key := (pair_ratios, run.start)) in scheme.results:
        return scheme.results[key]
    joint_x, joint_y = scheme.means("pairs", run, mixed=True)
    used, places = np.unique(scheme.source("pairs").features.pairs[run], return_inverse=True)
    apart_x, apart_y = (
        _product(m, places) for m in scheme.means("axes", used, mixed=True, beside="pairs")
    )
    ratios = joint_x * apart_y, joint_y * apart_x
    if isinstance(scheme, SignFlips):  # the effect size will ask again
        scheme.results[key] = ratios
    return ratios


def _product(margins: Estimate, pairs: np.ndarray) -> Estimate:
    """Return φ(a)·φ(±b) at the frequencies of each pair."""
    steps = margins.map(lambda each: each[..., PAIR_STEPS])
    mirrored = steps.map(lambda each: np.where(PAIR_SIGNS > 0, each, each.conj()))
    first = steps.map(lambda each: each.take(pairs[:, 0], axis=-2))
    return first * mirrored.map(lambda each: each.take(pairs[:, 1], axis=-2))


def _varying_rows(scheme: Scheme) -> Floats:
    """Return how many unusual rows the smaller sample would have in each pair's poorer column."""
    source = scheme.source("pairs")
    histograms, (totals, filled) = source.total("histograms"), source.read("levels", [0])
    shares = ratio(totals.sum(axis=0), filled.sum(axis=0))[0]
    unusual = np.append(
        1 - ratio(histograms.max(axis=1), histograms.sum(axis=1)), np.minimum(shares, 1 - shares)
    )
    present = add_by(source.read("pairs", slice(None))[1][..., 0], scheme.random_groups.sample)
    weight = np.bincount(scheme.random_groups.sample, scheme.weight)[:, None]
    shares = present / weight, (present.sum(axis=0) - present) / (weight.sum() - weight)
    tested = np.arange(scheme.n_draws) % (1 if len(weight) == 2 else len(weight))
    rows = np.minimum(*(n * share[tested] for n, share in zip(scheme.sizes, shares, strict=True)))
    return rows * unusual[source.features.pairs].min(axis=1)


def _of_cells(aspect: local.LocalContrast, *traits: Any, **more: Any) -> Statistic:
    return Statistic(f"local {aspect.name}", partial(local.anywhere, aspect), *traits, **more)


def _in_levels(
    aspect: local.LocalContrast, noises: tuple[str, ...], about: str, prior: float
) -> Statistic:
    needs, finding = (f"{WITHIN} {each}" for each in (aspect.name, about))
    compute = partial(levels.in_any_level, aspect)
    return Statistic(needs, compute, noises, finding, "own", log_prior_weight=np.log(prior))


_of_pairs = partial(Statistic, "pairs", finding="dependence", spoilt_by="an unsure gain")
_of_counts = partial(Statistic, counted=True)

ANY = ("symmetric", "independent")  # kinds of noise
_of_levels = partial(_of_counts, "levels", invariant_to=ANY, finding="category_shares")
WHITENED_MMD = Statistic("mmd", whitened_mmd, role="all")
FOUND_PHASES = (
    Statistic("components", components, ANY, "vector"),
    Statistic("learned", learned_phases, ANY, "combination"),
)
MMD = (
    Statistic("mmd", mmd, role="all"),
    WHITENED_MMD,
    Statistic("neighbours", neighbourhoods, (), "vector", role="all", log_prior_weight=0.4),
    Statistic("learned", learned_amplitudes, (), "combination"),
)
LOCATION = Statistic("axes", location, ANY, "shift", spoilt_by="any fit", shift_in="one")
RANKS = Statistic("ranks", ranks.ranks, ANY, "shift", spoilt_by="any fit", shift_in="one")
ALL_LOCATIONS = Statistic("axes", all_locations, ANY, role="all", shift_in="all")
LOW_PHASES = Statistic("axes", low_phases, ANY)
SHAPE = Statistic("axes", shape, ANY, "shape", role="none")
ALL_PHASES = Statistic("axes", all_phases, ANY, role="all")
COMMON_SHIFT = Statistic("axes", common_shift, ANY, role="all", log_prior_weight=0.4)
JOINT_PHASES = Statistic("phase", phases, ANY, role="all")
PHASES = JOINT_PHASES, ALL_PHASES, ALL_LOCATIONS, LOCATION, RANKS, LOW_PHASES
LOCAL_PHASES = (
    _of_cells(local.LOCATION, ANY, "local shift", spoilt_by="a gain", log_prior_weight=0.7),
    _of_cells(local.SHAPE, ANY, "local shape", spoilt_by="a gain"),
)
LOCAL_OTHERS = (
    _of_cells(local.SPREAD, (), "local spread"),
    _of_cells(local.PAIRS, (), "local dependence"),
    _of_cells(local.LEVELS, ANY, "local shares", counted=True, log_prior_weight=0.7),
    _of_cells(local.MISSING, ANY, "local missingness", counted=True),
)
TABLE = (
    *MMD,
    *PHASES,
    *FOUND_PHASES,
    COMMON_SHIFT,
    Statistic("moments", mean, ANY, "shift", role="none", spoilt_by="any fit"),
    Statistic("averages", both_averages, ANY, "shift"),
    SHAPE,
    Statistic("axes", amplitude, (), "spread"),
    Statistic("axes", scale, (), "spread"),
    Statistic("axes", all_scales, role="all", log_prior_weight=0.4),
    _of_pairs(pair_phases, ANY),
    _of_pairs(partial(pair_moduli, numeric=False), ANY),
    _of_pairs(partial(pair_moduli, numeric=True), ("independent",)),
    _of_levels(counts.level_shares, log_prior_weight=0.7, shift_in="one"),
    _of_levels(counts.single_levels),
    _of_levels(counts.new_levels),
    Statistic("level residuals", unexplained_shares, ANY, "category_shares", shift_in="one"),
    _of_counts("repeats", ranks.repeats, (), "repeats"),
    _of_counts("common", ranks.common_values, (), "repeats"),
    _of_counts("missing", counts.missingness, ANY, "missingness", shift_in="one"),
    _of_counts("tails", counts.one_sided_outliers, ANY, "outliers", spoilt_by="a gain"),
    _of_counts("tails", counts.outliers, (), "outliers"),
    *LOCAL_PHASES,
    *LOCAL_OTHERS,
    _in_levels(levels.MEAN, ANY, "shift", 0.06),
    _in_levels(levels.VARIANCE, (), "spread", 0.01),
    _in_levels(local.LEVELS, ANY, "shares", 0.02),
    _in_levels(local.MISSING, ANY, "missingness", 0.01),
)
