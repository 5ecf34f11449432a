"""Every pair of a table's columns, with p-values that hold over all the pairs together."""

from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats, narrow
from bochner._compute.engine import Engine
from bochner._compute.threads import ordered_map
from bochner._errors import InputError, check_choice, check_count
from bochner._progress import track
from bochner._random import Seed, seeded
from bochner.data.columns import Column, Labels, factorize, is_missing
from bochner.data.matching import usable_rows, warn_left_out
from bochner.data.table import Names
from bochner.dependence.features import CenteredFeatures
from bochner.dependence.resampling import HsicResampler, choose_units, either_scheme
from bochner.dependence.variables import MIN_ROWS, aligned, warn, without_lone_rows
from bochner.design.design import MIN_UNITS, Design
from bochner.design.notes import note_on_blocks
from bochner.design.options import BlockLength, DesignOptions, PerRow
from bochner.design.study import Study
from bochner.design.weighting import Weighting
from bochner.inference.monte_carlo import check_resamples
from bochner.inference.null_distribution import NullDistribution
from bochner.results.hypothesis_test import Pair, PairwiseDependence

MAX_COLUMNS = 300
_MAX_DRAWS = 50_000_000
# The sizes and widths of the features are conventions. They affect power and not the level.
_BINS = 256
_SLOTS = 32  # for a category's levels; beyond that, rare levels share them
_HARMONICS = np.arange(1, 13)
# Weights of the cosines of a rank: the Brownian kernel, then two Gaussian kernels for finer detail.
_SPECTRA = np.column_stack(
    [1 / _HARMONICS**2, *(np.exp(-0.5 * (_HARMONICS / k) ** 2) for k in (3, 7))]
)
_TIE_TOLERANCE = 1e-4  # of z-scores from single precision


def pairwise_dependence(
    table: Any,
    *,
    columns: Names = None,
    exclude: Names = None,
    n_resamples: int = 999,
    groups: PerRow = None,
    block_length: BlockLength = None,
    strata: PerRow = None,
    weights: PerRow = None,
    nan_policy: str = "raise",
    n_jobs: int | None = None,
    rng: Seed = None,
    progress: bool = False,
) -> PairwiseDependence:
    """Test every pair of columns for dependence of any shape.

    Each pair gets a permutation test of HSIC, on ranks for numbers and on levels for categories.
    Its score is put on a scale that all pairs share. The adjusted p-value is then the number of
    pairs that would score as high by chance, on average over the permutations. That is Bonferroni's
    bound, so it holds however the pairs are related; and since it pools all pairs' permutations, it
    can be as small as 1 / (1 + n_resamples) with any number of columns.

    Time is O(rows × columns²), for up to 300 columns.

    Parameters
    ----------
    table
        An array or a table, of numbers or categories.
    columns, exclude
        The columns to use, or to leave out. Constant columns, row numbers, dates and identifiers
        are left out with a warning; name one of the last three in `columns` to keep it.
    groups, block_length, strata, weights
        How the rows were collected, as in `hsic_test`. A column that one of them names is not
        tested. `strength` is then that within strata, and in the weighted population.
    nan_policy
        "raise", or "omit" to use, for each pair, the rows that have both cells.

    Examples
    --------
    >>> a, b = np.random.default_rng(0).normal(size=(2, 200))
    >>> result = pairwise_dependence({"a": a, "b": b, "c": a**2}, rng=0)
    >>> [(pair.columns, pair.pvalue) for pair in result.pairs if pair.pvalue <= 0.05]
    [(('a', 'c'), 0.001)]
    """
    check_resamples(n_resamples)
    check_choice("nan_policy", nan_policy, ("raise", "omit"))
    options = DesignOptions(groups, block_length, strata=strata, weights=weights)
    study = Study.of_samples({"table": table}, options, columns=columns, exclude=exclude)
    study = warn(replace(study, notes=()), [*study.notes])
    study = warn(*without_lone_rows(study, MIN_ROWS)).in_canonical_order()
    table, design = study.tables["table"], study.design
    if nan_policy == "raise" or len(table) < MIN_ROWS:
        usable_rows(table, "The table", nan_policy=nan_policy, least=MIN_ROWS)
    if len(table.names) > MAX_COLUMNS:
        raise InputError(
            f"There are {len(table.names):,} columns, above the limit of {MAX_COLUMNS} for testing "
            "every pair. Choose some with `columns` or `exclude`."
        )
    if design.resampled != "rows":
        study.check_units(MIN_UNITS)
    coded = {name: code for name in table.names if (code := _code(table[name], design))}
    reason = "constant or empty" if design.stratum is None else "constant within strata, or empty"
    left_out = study.left_out | {n: reason for n in table.names if n not in coded}
    warn_left_out(left_out)
    names = list(combinations(coded, 2))
    if not names:
        raise InputError(f"The table has {len(coded)} usable column(s); at least 2 are needed.")
    check_count("n_resamples", n_resamples, most=_MAX_DRAWS // len(names))
    study = warn(study, note_on_blocks(design))

    def work(job: tuple[tuple[str, str], np.random.Generator]) -> _Outcome:
        (a, b), own_rng = job
        return _test_pair(coded[a], coded[b], design, n_resamples, own_rng)

    seed, rng = seeded(rng)
    jobs = zip(names, rng.spawn(len(names)), strict=True)
    done = ordered_map(work, jobs, n_jobs)
    outcomes = list(track(done, "Testing pairs", show=progress, total=len(names)))
    null = NullDistribution.joined(each.score for each in outcomes)
    pvalues = np.column_stack([null.bonferroni_pvalues, null.pvalues])
    pairs = [
        Pair(pair, outcome.strength, adjusted, own, outcome.n_rows)
        for pair, outcome, (adjusted, own) in zip(names, outcomes, pvalues.tolist(), strict=True)
    ]
    pairs.sort(key=lambda pair: (pair.pvalue, -pair.strength))
    details = design.settings | ({"notes": [*study.notes]} if study.notes else {})
    return PairwiseDependence(tuple(coded), tuple(pairs), left_out, details, seed)


class _Coded(NamedTuple):
    """A column as positions in a small table of features. A missing cell is −1."""

    codes: NDArray[np.int16]
    features: Floats
    weights: Floats  # (features, kernels)


class _Outcome(NamedTuple):
    score: NullDistribution
    strength: float
    n_rows: int


def _code(column: Column, design: Design) -> _Coded | None:
    """Return None for a column with fewer than two values."""
    if not (present := ~is_missing(column)).any():
        return None
    weighting = Weighting(design.take(present))
    values: NDArray[Any]
    if isinstance(column, Labels):
        values = factorize(column)[0][present]
    else:
        values = aligned(column[present, None].astype(np.float64), weighting.design)[:, 0]
    inverse = np.unique(values, return_inverse=True)[1]
    counts = np.bincount(inverse, weighting.weight)
    if len(counts) < 2:
        return None
    if isinstance(column, Labels):
        slots = np.argsort(np.argsort(-counts, kind="stable")) % _SLOTS
        features = np.eye(slots.max() + 1)
        weights = np.ones((len(features), 1))
    else:
        ranks = (np.cumsum(counts) - counts / 2) / counts.sum()
        slots = (_BINS * ranks).astype(int).clip(max=_BINS - 1)
        features = np.cos(np.pi * np.outer((np.arange(_BINS) + 0.5) / _BINS, _HARMONICS))
        weights = _SPECTRA
    codes = np.full(len(column), -1, np.int16)
    codes[present] = slots[inverse]
    return _Coded(codes, features, weights)


def _test_pair(
    x: _Coded, y: _Coded, design: Design, n_resamples: int, rng: np.random.Generator
) -> _Outcome:
    rows = np.flatnonzero((x.codes >= 0) & (y.codes >= 0))
    lowest = NullDistribution({"permutations": np.full(1 + n_resamples, -1e3, np.float32)})
    nothing = _Outcome(lowest, 0.0, len(rows))
    design = design.take(rows) if len(rows) < len(x.codes) else design
    if sum(design.n_units) < MIN_UNITS or len(rows) < MIN_UNITS * (design.block_length or 1):
        return nothing
    keep, units = choose_units(design)
    rows, weighting = rows[keep], Weighting(design if keep.all() else design.take(keep))
    a, b = (_normalized(each._replace(codes=each.codes[rows]), weighting) for each in (x, y))
    if a is None or b is None:
        return nothing
    resampler = HsicResampler("features", weighting, units, n_resamples, Engine(n_jobs=1), rng)
    (x_features, x_norms), (y_features, y_norms) = a, b
    hsic, ratios = _ratios(x_features, y_features, resampler)
    norms, chance = np.outer(x_norms, y_norms).ravel(), hsic[1:].mean()
    strength = np.clip((hsic[0] - chance) / max(norms[0] - chance, 1e-12), 0, 1) ** 0.5
    # Under the null a ratio is near a gamma variable of mean 1, and its cube root is near normal.
    variance = 2 * norms**2 / 9
    z_scores = ratios.map(lambda values: (np.cbrt(values) - 1 + variance) / np.sqrt(variance))
    score = z_scores.soft_maximum().map(narrow).with_ties(absolute=_TIE_TOLERANCE)
    return _Outcome(score, float(strength), len(rows))


def _ratios(
    x: CenteredFeatures, y: CenteredFeatures, resampler: HsicResampler
) -> tuple[Floats, NullDistribution]:
    """Return the first kernels' HSIC in each resample, and all kernels' over their means by chance.

    One coincidence of two rare values makes HSIC huge. It would crowd out real findings in the
    pooled permutations, so we divide by how much more than usual the large terms coincide.
    """
    (a, p), (b, q) = map(_with_lengths, resampler.permutable(x, y))
    sums, usual = resampler.permuted(a, b), resampler.weighting.permuted_mean(p, q)
    hsic, overlap = sums[:, :-1, :-1], np.sqrt(sums[:, -1:, -1:])
    permuted, flipped = x.n_rows * hsic / np.maximum(overlap, usual), None
    if resampler.units is None:
        hsic = resampler.flipped(x, y)  # signs leave the sizes of the terms as they are
        sizes = resampler.weighting.weight**2 * x.squared_lengths() * y.squared_lengths()
        flipped = x.n_rows * hsic / max(float(sizes.mean()), usual)
    ratios = dict(either_scheme(permuted, flipped).by_scheme)
    if resampler.units is None or resampler.units.shape[1] > 1:
        ratios[resampler.details["null"]] = _in_units(ratios[resampler.details["null"]])
    return hsic[:, 0, 0], NullDistribution(ratios)


def _in_units(ratios: Floats) -> Floats:
    """Take out the excess of rows that are resampled together, which differs from pair to pair."""
    return ratios / np.maximum(ratios.mean(axis=0), 1)


def _with_lengths(features: CenteredFeatures) -> tuple[CenteredFeatures, Floats]:
    """Add one further feature, with a kernel to itself: the others' squared length."""
    values = features.values(slice(None))
    lengths = np.square(values) @ features.weights[:, -1].astype(values.dtype)
    values, weights = np.column_stack([values, lengths]), np.pad(features.weights, (0, 1))
    weights[-1, -1] = 1
    return replace(features, values=partial(np.take, values, axis=0), weights=weights), lengths


def _normalized(column: _Coded, weighting: Weighting) -> tuple[CenteredFeatures, Floats] | None:
    """Return centred features whose covariance has trace 1 for each kernel, and its norms.

    Return None if the column has one value in each stratum.
    """
    n_slots, stratum = len(column.features), weighting.stratum
    cell = stratum.astype(np.intp) * n_slots + column.codes
    shares = np.bincount(cell, weighting.share, (int(stratum.max()) + 1) * n_slots)
    used, means = np.flatnonzero(shares), shares.reshape(-1, n_slots) @ column.features
    if len(used) == len(means):
        return None
    cell = (np.cumsum(shares > 0) - 1)[cell]
    features = column.features[used % n_slots] - means[used // n_slots]
    covariance = features.T * np.bincount(cell, weighting.weight) @ features / len(cell)
    weights = column.weights / (covariance.diagonal() @ column.weights)
    norms = np.sqrt(np.sum(weights * (covariance**2 @ weights), axis=0))
    lookup = features.astype(np.float32)
    return CenteredFeatures(lambda r: lookup.take(cell[r], axis=0), weights, len(cell), 1), norms
