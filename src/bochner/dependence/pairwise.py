"""Every pair of a table's columns, with p-values that hold over all the pairs together."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import combinations
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bochner._compute.threads import ordered_map
from bochner._errors import InputError, check_choice, check_count
from bochner._progress import track
from bochner.data.columns import Column, Labels, factorize, is_missing
from bochner.data.matching import Names, match_columns, usable_rows, warn_left_out
from bochner.data.table import as_table
from bochner.dependence.centering import Features, Floats
from bochner.dependence.shifts import Shifts, feature_hsic
from bochner.dependence.variables import MIN_ROWS
from bochner.inference.combine import Seed, check_resamples, fuse, permutation_pvalue
from bochner.inference.result import plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_COLUMNS = 300
_MAX_DRAWS = 50_000_000
_BINS = 256
_SLOTS = 32  # for a category's levels; beyond that, rare levels share them
_WAVES = np.arange(1, 13)
# Weights of the cosines of a rank: the Brownian kernel, then two Gaussian kernels for finer detail.
_SPECTRA = np.column_stack([1 / _WAVES**2, *(np.exp(-0.5 * (_WAVES / k) ** 2) for k in (3, 7))])
_SLACK = 1e-4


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

    `left_out` has the reason for each column that was not tested.
    """

    columns: tuple[str, ...]
    pairs: tuple[Pair, ...] = field(repr=False)
    left_out: Mapping[str, str] = field(repr=False)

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
    table = as_table(table, "table", columns=columns, exclude=exclude)
    matched = match_columns({"table": table}, columns=columns, exclude=exclude)
    table = matched.tables["table"]
    if nan_policy == "raise" or len(table) < MIN_ROWS:
        usable_rows(table, "The table", nan_policy=nan_policy, least=MIN_ROWS)
    if len(table.names) > MAX_COLUMNS:
        raise InputError(
            f"There are {len(table.names):,} columns, above the limit of {MAX_COLUMNS} for testing "
            "every pair. Choose some with `columns` or `exclude`."
        )
    coded = {name: code for name, column in table.columns.items() if (code := _code(column))}
    left_out = matched.left_out | {n: "constant or empty" for n in table.names if n not in coded}
    warn_left_out(left_out)
    names = list(combinations(coded, 2))
    if not names:
        raise InputError(f"The table has {len(coded)} usable column(s); at least 2 are needed.")
    check_count("n_resamples", n_resamples, most=_MAX_DRAWS // len(names))

    def work(job: tuple[tuple[str, str], np.random.Generator]) -> _Outcome:
        (a, b), own_rng = job
        return _test_pair(coded[a], coded[b], n_resamples, own_rng)

    jobs = zip(names, np.random.default_rng(rng).spawn(len(names)), strict=True)
    done = ordered_map(work, jobs, n_jobs)
    outcomes = list(track(done, "Testing pairs", show=progress, total=len(names)))
    by_chance = np.sort(np.concatenate([outcome.scores[1:] for outcome in outcomes]))
    pairs = []
    for pair, (scores, strength, n_rows) in zip(names, outcomes, strict=True):
        as_high = len(by_chance) - int(np.searchsorted(by_chance, scores[0] - _SLACK))
        adjusted = min(1.0, (1 + as_high) / (1 + n_resamples))
        own = permutation_pvalue(scores, slack=_SLACK)
        pairs.append(Pair(pair, strength, adjusted, own, n_rows))
    pairs.sort(key=lambda pair: (pair.pvalue, -pair.strength))
    return PairwiseDependence(tuple(coded), tuple(pairs), left_out)


class _Coded(NamedTuple):
    """A column as positions in a small table of features. A missing cell is −1."""

    codes: NDArray[np.int16]
    features: Floats
    weights: Floats  # (features, kernels)


class _Outcome(NamedTuple):
    scores: Floats
    strength: float
    n_rows: int


def _code(column: Column) -> _Coded | None:
    """Return None for a column with fewer than two values."""
    present = ~is_missing(column)
    values = factorize(column)[0] if isinstance(column, Labels) else column
    _, inverse, counts = np.unique(values[present], return_inverse=True, return_counts=True)
    if len(counts) < 2:
        return None
    if isinstance(column, Labels):
        slots = np.argsort(np.argsort(-counts, kind="stable")) % _SLOTS
        features = np.eye(slots.max() + 1)
        weights = np.ones((len(features), 1))
    else:
        slots = (_BINS * (np.cumsum(counts) - counts / 2) / counts.sum()).astype(int)
        features = np.cos(np.pi * np.outer((np.arange(_BINS) + 0.5) / _BINS, _WAVES))
        weights = _SPECTRA
    codes = np.full(len(column), -1, np.int16)
    codes[present] = slots[inverse]
    return _Coded(codes, features, weights)


def _test_pair(x: _Coded, y: _Coded, n_resamples: int, rng: np.random.Generator) -> _Outcome:
    both = (x.codes >= 0) & (y.codes >= 0)
    x, y = x._replace(codes=x.codes[both]), y._replace(codes=y.codes[both])
    n = len(x.codes)
    if n < MIN_ROWS or not (np.ptp(x.codes) and np.ptp(y.codes)):
        return _Outcome(np.full(1 + n_resamples, -1e3, np.float32), 0.0, n)
    (a, x_norms), (b, y_norms) = _normalized(x), _normalized(y)
    sums = feature_hsic(a, b, Shifts.in_short_cycles(np.arange(n)[:, None], n_resamples, rng), 1)
    hsic, overlap = sums[:, :-1, :-1], np.sqrt(sums[:, -1:, -1:])

    # One coincidence of two rare values makes HSIC huge. It would crowd out real findings in the
    # pooled permutations, so we divide by how much more than usual the large terms coincide.
    ratios = n * hsic / np.maximum(overlap, 1)
    # Under the null a ratio is near a gamma variable of mean 1, and its cube root is near normal.
    norms = np.outer(x_norms, y_norms)
    variance = 2 * norms**2 / 9
    scores = (np.cbrt(ratios) - 1 + variance) / np.sqrt(variance)
    strength = np.clip((hsic[0, 0, 0] - 1 / n) / (norms[0, 0] - 1 / n), 0, 1) ** 0.5
    return _Outcome(fuse(scores.reshape(len(sums), -1)).astype(np.float32), float(strength), n)


def _normalized(column: _Coded) -> tuple[Features, Floats]:
    """Return centred features whose covariance has trace 1 for each kernel, and its norms.

    One further feature, with a kernel to itself, is the others' squared length.
    """
    shares = np.bincount(column.codes, minlength=len(column.features)) / len(column.codes)
    features = column.features - shares @ column.features
    covariance = features.T * shares @ features
    weights = column.weights / (covariance.diagonal() @ column.weights)
    norms = np.sqrt(np.sum(weights * (covariance**2 @ weights), axis=0))
    lookup = np.column_stack([features, features**2 @ weights[:, -1]]).astype(np.float32)
    weights = np.pad(weights, (0, 1))
    weights[-1, -1] = 1
    return Features(lambda rows: lookup.take(column.codes[rows], axis=0), weights), norms
