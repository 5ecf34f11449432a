"""Statistics that need no scale: the order of a column's values, and how often they repeat.

If X and Y are one signal plus symmetric noise, X − Y is symmetric, so P(X < Y) = P(X > Y) whatever
the units, tails or codes. Repeats are another matter, since any noise breaks them up.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import iadd
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import erfc

from bochner._arrays import Codes, Floats
from bochner._compute import reference
from bochner._compute.cells import add_kinds
from bochner._compute.engine import Engine
from bochner._compute.jit import is_small
from bochner._compute.threads import count_threads, ordered_map
from bochner.data.encoding import Encoding
from bochner.data.table import index_type
from bochner.data.vectors import WIDE
from bochner.design.problem import Problem
from bochner.embeddings.feature_map import FeatureMap
from bochner.embeddings.grid import Grid, pooled_cells
from bochner.embeddings.summary import Summary, ratio
from bochner.inference.parametric import chi_squares
from bochner.inference.random_groups import RandomGroups
from bochner.inference.resampling import Contingency, FeatureSums, Scheme
from bochner.inference.wild_bootstrap import SignFlips
from bochner.two_sample.counts import minus_two_log_p, rarest_cell

EDGES_OF_ROWS = 2048
# The columns of a wide table share their edges. Ranks in k even cells lose 1/k² of their variance.
_ALL_EDGES, _FEWEST_EDGES = 2**17, 64
_MISSING = 2 * EDGES_OF_ROWS + 1  # the code after a grid's last cell
_CELLS_AT_ONCE = 2**15
_ROWS_AT_ONCE = 2**16
_CODES_HELD = 2**20
_COMMONEST = 32  # values of a column that are counted one by one, unless the table is very wide


def ranks(scheme: Scheme) -> Floats:
    """The squared distance of P(X < Y) from a half, in standard errors."""
    if scheme.source("ranks").totals_rng:
        return chi_squares(scheme, _sketched_ranks(scheme), degrees_of_freedom=1)
    name = "placements" if isinstance(scheme, SignFlips) else "ranks"
    return scheme.statistics(name, lambda p, q: p - q)


def repeats(scheme: Scheme) -> Floats:
    """Whether one sample's rows crowd on fewer values, as after rounding."""
    if scheme.source("repeats").totals_rng:
        return chi_squares(scheme, _from_cells(scheme, _crowded_cell), degrees_of_freedom=2)
    squares = scheme.statistics("repeats", lambda p, q: p - q)
    for j in np.flatnonzero(squares.any(axis=0)):
        squares[:, [j]] = minus_two_log_p(scheme, erfc(np.sqrt(squares[:, j] / 2, dtype=float)))
    return squares


def common_values(scheme: Scheme) -> Floats:
    """The repeated value whose share differs most, as that of a default or a limit does."""
    totals = scheme.source("common").parts[0].sums["common"].sum(axis=0)
    found = np.zeros((scheme.n_draws, len(totals)), np.float32)
    for j in np.flatnonzero(totals.any(axis=1)):
        pvalues = rarest_cell(scheme.contingency("common", int(j), totals[j] > 0))
        found[:, [j]] = minus_two_log_p(scheme, pvalues)
    return found


def rank_sums(
    problem: Problem, encoding: Encoding, random_groups: RandomGroups, engine: Engine
) -> FeatureSums:
    """Sum the features above. Each depends on the pooled rows, so a sketch cannot have them."""
    design = problem.design
    of_row = random_groups.of_row
    n_random_groups = len(random_groups.sample)
    assert of_row is not None
    given = design.summing_weights()
    weights = np.empty(0) if given is None else given
    cell, stride = design.sample.astype(np.int32), _MISSING + 1
    if design.stratum is not None and not design.paired:
        cell += random_groups.n_samples * design.stratum
    n_cells = (int(cell.max()) // random_groups.n_samples + 1) * random_groups.n_samples
    of_row = of_row.astype(np.int32, copy=False)

    def work(of_values: NDArray[np.int16]) -> Floats:
        """Rows of one cell and one code have the same features, so each such kind is done once."""
        d = len(of_values)
        keys = np.arange(d, dtype=index_type(d * n_cells * stride))[:, None] * n_cells + cell
        keys *= stride
        keys += of_values
        kinds, kind, counts = _numbered(keys.ravel(), d * n_cells * stride)
        own, codes = np.divmod(kinds, stride)
        weight: Any = counts if given is None else np.bincount(kind, np.tile(given, d))
        known, features = codes < _MISSING, np.zeros((len(kinds), 4))
        own, codes, common = own[known], codes[known], np.full(len(kinds), most)
        features[known, :2] = np.c_[
            midranks_and_placements(codes, weight[known], own // random_groups.n_samples, own)
        ]
        if design.resampled != "rows":  # a value that a unit repeats of itself is not common
            counts = _n_units(kind, design.unit, len(kinds))
        features[known, 2], common[known] = _repeats(own // n_cells, codes, counts[known], most)
        features[~known, 3] = 1
        sums = np.zeros((d, n_random_groups, 4 + most + 1))
        add(sums, of_row, weights, kind.reshape(d, -1), features, 4 + common)
        return sums[..., :-1].swapaxes(0, 1)

    small = is_small(len(of_row)) and len(problem.columns) < WIDE
    add = reference.add_kinds if small else add_kinds
    numeric, step = encoding.numeric, int(np.clip(_CELLS_AT_ONCE // len(of_row), 1, 64))
    most = int(np.clip(64 * _COMMONEST // max(len(numeric), 1), 3, _COMMONEST))
    found: list[Floats] = [np.zeros((n_random_groups, 0, 4 + most))]
    held = count_threads(engine.n_jobs)
    held *= max(1, _CODES_HELD // (held * len(of_row)))
    for first in range(0, len(numeric), held):
        codes = _codes(problem, numeric[first : first + held], engine)
        found += ordered_map(work, np.split(codes, range(step, len(codes), step)), engine.n_jobs)
        del codes
    *parts, gaps, common = np.split(np.concatenate(found, axis=1), [1, 2, 3, 4], axis=2)
    named = dict(zip(("ranks", "placements", "repeats"), parts, strict=True), common=common)
    counts = np.bincount(of_row, minlength=n_random_groups).astype(float)
    absent = {name: gaps for name in named if gaps.any()}
    totals = None
    if given is not None:
        totals = np.c_[*(np.bincount(of_row, given**power, n_random_groups) for power in (1, 2))]
    summary = Summary(counts, named, {}, absent, totals)
    return FeatureSums(FeatureMap(encoding), [summary])


def _codes(problem: Problem, names: Sequence[str], engine: Engine) -> NDArray[np.int16]:
    """Return the cell of every value in its column's pooled grid: (columns, rows)."""
    tables = problem.tables.values()
    thin = max(_ALL_EDGES // len(problem.columns), _FEWEST_EDGES)
    grids = [Grid.of_pooled(tables, name, EDGES_OF_ROWS, thin) for name in names]
    bare, often = [table.bare(names) for table in tables], len(problem.columns) >= WIDE
    codes = pooled_cells(bare, grids, engine.n_jobs, often=often)
    np.minimum(unsigned := codes.view(np.uint16), _MISSING, out=unsigned)
    return codes


def _numbered(keys: Codes, n_possible: int) -> tuple[Codes, Codes, Codes]:
    """As `np.unique` with the inverse and counts, but with no sort unless the keys are sparse.

    The inverse takes the place of the keys.
    """
    if n_possible > 16 * len(keys):
        used, keys[:], counts = np.unique(keys, return_inverse=True, return_counts=True)
        return used, keys, counts
    parts = np.array_split(keys, 1 + len(keys) // max(_ROWS_AT_ONCE, n_possible))
    counts = reduce(iadd, (np.bincount(part, minlength=n_possible) for part in parts))
    used, places = np.flatnonzero(counts > 0), np.empty(n_possible, keys.dtype)
    places[used] = np.arange(len(used))
    for part in parts:
        part[:] = places.take(part)
    return used, keys, counts[used]


def midranks_and_placements(
    codes: Codes, weights: Floats, stratum: Codes, cell: Codes
) -> tuple[Floats, Floats]:
    """Return each row's midrank in its stratum, and a stand-in for it under sign flips.

    The contrast of midranks estimates P(X > Y) − ½, but a row moves it by its place among the
    *other* samples' rows (Brunner and Munzel, 2000). The stand-in varies as that place does, about
    the mean midrank of the row's own sample.
    """
    (below, total), (own_below, own) = (_below(codes, weights, by) for by in (stratum, cell))
    midranks, places = below / total, (below - own_below) / np.maximum(total - own, 1e-9 * total)
    gaps = ratio(np.bincount(cell, weights * (midranks - places)), np.bincount(cell, weights))
    return midranks, places + gaps[cell]


def _below(codes: Codes, weights: Floats, by: Codes) -> tuple[Floats, Floats]:
    """Return the weight of the rows of each row's set that are below it, and of the whole set."""
    stride = codes.max(initial=0) + 1
    key = _numbered(by * stride + codes, (by.max(initial=0) + 1) * stride)[1]
    tied, totals = (np.bincount(each, weights).astype(float) for each in (key, by))
    return (np.cumsum(tied) - tied / 2)[key] - (np.cumsum(totals) - totals)[by], totals[by]


def _n_units(kind: Codes, unit: Codes, n_kinds: int) -> Codes:
    """Count the units that have each kind. `kind` has the rows of one column after another."""
    n = int(unit.max()) + 1
    keys = np.sort(kind.reshape(-1, len(unit)).astype(np.intp) * n + unit).ravel()
    return np.bincount(keys[np.diff(keys, prepend=-1) > 0] // n, minlength=n_kinds)


def _repeats(column: Codes, codes: Codes, n_rows: Codes, most: int) -> tuple[Floats, Codes]:
    """Return the log of how many rows share each value, and its place among the commonest."""
    stride = codes.max(initial=0) + 1
    values, value, _ = _numbered(column * stride + codes, (column.max(initial=0) + 1) * stride)
    owner, counts = values // stride, np.bincount(value, n_rows).astype(float)
    counts[values % stride % 2 == 0] = 1  # between two edges, no value is common
    top, places = np.ones(column.max(initial=0) + 1), np.full(len(counts), most)
    np.maximum.at(top, owner, counts)
    often = np.flatnonzero(counts >= 5)  # a value that a few rows share by chance would only dilute
    often = often[np.lexsort((-counts[often], owner[often]))]
    order = np.arange(len(often)) - np.searchsorted(owner[often], owner[often])
    places[often] = order.clip(max=most)
    return (np.log(counts) / np.log(top + 1)[owner])[value], places[value]


def _counted(scheme: Scheme, name: str) -> Floats:
    """Return two sketches' totals as the fewest rows that could hold them."""
    source = scheme.source("ranks")
    pairs = zip(source.parts, source.max_weights(scheme.random_groups), strict=True)
    return np.array([part.totals[name] / weight for part, weight in pairs])


def _from_cells(scheme: Scheme, test: Callable[[Floats, Floats], float]) -> list[float]:
    """Apply a test to each column's counts in two sketches: those of cells, and those of steps."""
    found = []
    for name, grid in scheme.source("ranks").features.grids.items():
        sums = _counted(scheme, f"values of {name}")
        cells, rounded = sums[:, : grid.n_cells], sums[:, 3 * grid.n_cells :]
        found.append(test(cells, rounded) if cells.any(axis=1).all() else 0.0)
    return found


def _sketched_ranks(scheme: Scheme) -> Floats:
    """Both the cells and the even histograms bound the statistic from below, so take the better.

    The histograms are the finer where the map came from few rows.
    """
    bins = np.kron(_counted(scheme, "histograms"), [1, 0]).swapaxes(0, 1)
    of_bins = [_rank_square(each) if each.any(axis=1).all() else 0.0 for each in bins]
    return np.maximum(of_bins, _from_cells(scheme, lambda cells, _: _rank_square(cells)))


def _rank_square(cells: Floats) -> float:
    """Rows that share a cell between edges are in an unknown order, and count against the test."""
    sizes = cells.sum(axis=1)
    shares = cells / sizes[:, None]
    places = np.cumsum(shares, axis=1) - shares / 2
    sign, between = np.sign(shares[1] @ places[0] - 0.5), np.arange(cells.shape[1]) % 2 == 0
    # Each row's place in the other sample, under the order that gives the least evidence.
    least = places + np.outer([-sign, sign], between) * shares / 2
    excess = sign * (shares[1] @ least[0] - 0.5)

    def variance(values: Floats, weights: Floats) -> float:
        return float(weights @ (values - weights @ values) ** 2)

    apart = sum(variance(least[1 - i], shares[i]) / sizes[i] for i in (0, 1))
    mix = sizes / sizes.sum()
    pooled = variance(mix @ places, mix @ shares) * (1 / sizes).sum()
    return max(float(excess), 0.0) ** 2 / max(apart, pooled, 1e-300)


def _crowded_cell(cells: Floats, rounded: Floats) -> float:
    """Return −2 log p of the cell or the step in which two sketches differ most."""
    n, k = cells.sum(axis=1)
    cells[:, 1::2] = (cells[:, 1::2] - 1).clip(0)  # a sample's own rows may have made the edge
    off_step = np.array([[n], [k]]) - rounded
    pvalues = [
        rarest_cell(Contingency(counts[:1], counts[1:], n, k))[0]
        for counts in (
            cells,
            np.where(rounded.sum(axis=0) < (n + k) / 2, rounded, off_step.clip(0)),
        )
    ]
    return -2 * float(np.log(np.clip(2 * min(pvalues), 1e-300, 1)))
