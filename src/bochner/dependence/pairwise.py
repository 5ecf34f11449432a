"""Every pair of a table's columns, with p-values that hold over all the pairs together."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats, narrow
from bochner._compute.engine import Engine
from bochner._compute.threads import ordered_map
from bochner._errors import InputError, check_choice, check_count
from bochner._progress import track
from bochner._random import Seed, seeded
from bochner._text import as_printed, format_table
from bochner.data.columns import Column, Labels, factorize, is_missing
from bochner.data.matching import usable_rows, warn_left_out
from bochner.data.table import Names
from bochner.dependence.centering import Features, squared_lengths
from bochner.dependence.notes import note_on_series, warn, without_lone_rows
from bochner.dependence.resampling import Resampler, choose_units
from bochner.dependence.variables import MIN_ROWS
from bochner.dependence.weighting import Weighting
from bochner.design.design import MIN_UNITS, Design
from bochner.design.options import BlockLength, DesignOptions, PerRow
from bochner.design.study import Study
from bochner.inference.null_distribution import NullDistribution, check_resamples
from bochner.results.plain import plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_COLUMNS = 300
_MAX_DRAWS = 50_000_000
_BINS = 256
_SLOTS = 32  # for a category's levels; beyond that, rare levels share them
_WAVES = np.arange(1, 13)
# Weights of the cosines of a rank: the Brownian kernel, then two Gaussian kernels for finer detail.
_SPECTRA = np.column_stack([1 / _WAVES**2, *(np.exp(-0.5 * (_WAVES / k) ** 2) for k in (3, 7))])
_TIE_TOLERANCE = 1e-4  # of z-scores from single precision


@dataclass(frozen=True)
class Pair:
    """Two columns, and the evidence that they are related.

    `pvalue` is adjusted for the number of pairs, and `unadjusted_pvalue` is not. `strength` runs
    from 0 to 1, and is close to the bias-corrected distance correlation of the columns' ranks.
    """

    columns: tuple[str, str]
    strength: float
    pvalue: float
    unadjusted_pvalue: float
    n_rows: int


@dataclass(frozen=True, eq=False)
class PairwiseDependence:
    """The `pairs` of the `columns`, by adjusted p-value and then by strength.

    `left_out` has the reason for each column that was not tested. `details` has the design and any
    "notes", as in a `TestResult`. Give `seed` as `rng` to repeat the result.
    """

    columns: tuple[str, ...]
    pairs: tuple[Pair, ...] = field(repr=False)
    left_out: Mapping[str, str] = field(repr=False)
    details: Mapping[str, Any] = field(default_factory=dict, repr=False)
    seed: int | None = field(default=None, repr=False)

    _repr_pretty_ = as_printed

    def __str__(self) -> str:
        return self._table(20)

    def _table(self, most: int) -> str:
        header = "column", "column", "strength", "adjusted p", "rows"
        rows = [
            (*p.columns, f"{p.strength:.2f}", f"{p.pvalue:.3g}", f"{p.n_rows:,}")
            for p in self.pairs
        ]
        return format_table(header, rows, most)

    def matrix(self, quantity: str = "pvalue") -> NDArray[np.float64]:
        """Return a field of the pairs as a square array, in the order of `columns`."""
        check_choice("quantity", quantity, ("pvalue", "unadjusted_pvalue", "strength", "n_rows"))
        place = {name: i for i, name in enumerate(self.columns)}
        values = np.full((len(place), len(place)), np.nan)
        for pair in self.pairs:
            i, j = (place[name] for name in pair.columns)
            values[i, j] = values[j, i] = getattr(pair, quantity)
        return values

    def to_dict(self) -> dict[str, Any]:
        """Return everything, in types that JSON can hold."""
        return plain(self)

    def plot(self, *, alpha: float = 0.05) -> "Figure":
        """Draw the strengths as a heat map, with a dot where the adjusted p-value is ≤ `alpha`."""
        from bochner.report.dependence import plot_pairs

        return plot_pairs(self, alpha)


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
    study = warn(*without_lone_rows(study, MIN_ROWS))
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
    study = warn(study, note_on_series({name: table.select([name]) for name in coded}, design))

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
        values = weighting.align(column[present, None].astype(np.float64))[:, 0]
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
        features = np.cos(np.pi * np.outer((np.arange(_BINS) + 0.5) / _BINS, _WAVES))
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
    keep, units = choose_units(design, rng)
    rows, weighting = rows[keep], Weighting(design if keep.all() else design.take(keep))
    a, b = (_normalized(each._replace(codes=each.codes[rows]), weighting) for each in (x, y))
    if a is None or b is None:
        return nothing
    (x_side, x_norms), (y_side, y_norms), n = a, b, len(rows)
    resampler = Resampler("features", weighting, units, n_resamples, Engine(n_jobs=1), rng)
    hsic, chance, ratios = _ratios(x_side, y_side, resampler)
    # Under the null a ratio is near a gamma variable of mean 1, and its cube root is near normal.
    norms = np.outer(x_norms, y_norms)
    variance = 2 * norms**2 / 9
    scores = ratios.map(lambda v: ((np.cbrt(v) - 1 + variance) / variance**0.5).reshape(len(v), -1))
    strength = np.clip((hsic - chance) / max(norms[0, 0] - chance, 1e-12), 0, 1) ** 0.5
    score = scores.soft_maximum().map(narrow).with_ties(absolute=_TIE_TOLERANCE)
    return _Outcome(score, float(strength), n)


def _ratios(
    x: Features, y: Features, resampler: Resampler
) -> tuple[float, float, NullDistribution]:
    """Return the first kernels' HSIC, its mean by chance, and each null's HSIC over its mean.

    One coincidence of two rare values makes HSIC huge. It would crowd out real findings in the
    pooled permutations, so we divide by how much more than usual the large terms coincide.
    """
    weight = resampler.weighting.weight
    (a, p), (b, q) = map(_with_lengths, resampler.permutable(x, y))
    n, sums, usual = len(weight), resampler.permuted(a, b), resampler.weighting.permuted_mean(p, q)
    hsic, overlap = sums[:, :-1, :-1], np.sqrt(sums[:, -1:, -1:])
    ratios = n * hsic / np.maximum(overlap, usual)
    if resampler.units is not None:
        whole = resampler.units.shape[1] > 1
        null = NullDistribution({"permutations": _in_units(ratios) if whole else ratios})
        return hsic[0, 0, 0], hsic[1:, 0, 0].mean(), null
    hsic = resampler.flipped(x, y)  # signs leave the sizes of the terms as they are
    observed = float(np.mean(weight**2 * squared_lengths(x, n) * squared_lengths(y, n)))
    flipped = n * hsic / max(observed, usual)
    guard = np.vstack([flipped[:1], ratios[1:]])
    null = NullDistribution({"sign flips": _in_units(flipped), "permutations": guard})
    return hsic[0, 0, 0], hsic[1:, 0, 0].mean(), null


def _in_units(ratios: Floats) -> Floats:
    """Take out the excess of rows that are resampled together, which differs from pair to pair."""
    return ratios / np.maximum(ratios.mean(axis=0), 1)


def _with_lengths(side: Features) -> tuple[Features, Floats]:
    """Add one further feature, with a kernel to itself: the others' squared length."""
    values = side.of(slice(None))
    lengths = np.square(values) @ side.weights[:, -1].astype(values.dtype)
    values, weights = np.column_stack([values, lengths]), np.pad(side.weights, (0, 1))
    weights[-1, -1] = 1
    return Features(partial(np.take, values, axis=0), weights), lengths


def _normalized(column: _Coded, weighting: Weighting) -> tuple[Features, Floats] | None:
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
    return Features(lambda rows: lookup.take(cell[rows], axis=0), weights), norms
