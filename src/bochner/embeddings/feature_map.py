"""The features that the two-sample tests look at, and their sums over a table."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import narrow, spans
from bochner._compute.engine import Engine
from bochner._compute.moments import AXIS_FREQUENCIES, FAR
from bochner._compute.octaves import OCTAVES
from bochner._compute.threads import ordered_map
from bochner.data.columns import is_missing
from bochner.data.encoding import Encoding
from bochner.data.table import Table
from bochner.embeddings.grid import Grid
from bochner.embeddings.levels import named
from bochner.embeddings.summary import Summary
from bochner.embeddings.summing import GroupedRows
from bochner.kernels import Gaussian, RadialKernel

# A pair of columns is seen along its two diagonals, at two of the frequencies of the axes.
PAIR_STEPS = np.array([1, 1, 3, 3])
PAIR_SIGNS = np.array([1, -1, 1, -1])
PAIR_FREQUENCIES = AXIS_FREQUENCIES[PAIR_STEPS, None] * np.c_[np.ones(4), PAIR_SIGNS]

PHASE_REACHES = (0.5, 1.0, 2.0, 4.0)  # the typical length of a frequency in each bank
_PHASE_BANK = 48
_CHUNK_CELLS = 2**20


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """What to sum over the encoded rows of a table.

    Attributes
    ----------
    banks
        Frequencies over all columns, by name, each of shape (blocks, m, width).
    columns
        Whether to look at each column alone: "axes" is its characteristic function at
        `AXIS_FREQUENCIES`, "moments" its x and x², and "levels" the count of each level.
    pairs
        Pairs of encoded columns, by position, whose joint characteristic function is "pairs".
    tails
        Whether far values are counted in each random group, and not only in all.
    grids
        For a sketch, the cells in which each numeric column's "values of" it are counted.
    on_rows
        Whether a centre or a scale may be one row's value, which a saved sketch must hide.
    """

    encoding: Encoding
    banks: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)
    columns: bool = False
    pairs: NDArray[np.intp] = field(default_factory=lambda: np.empty((0, 2), np.intp))
    tails: bool = False
    grids: Mapping[str, Grid] = field(default_factory=dict)
    on_rows: bool = False

    def summarize(
        self,
        table: Table,
        random_groups: NDArray[np.integer],
        n_random_groups: int,
        engine: Engine,
        weights: NDArray[np.float64] | None = None,
    ) -> Summary:
        """Sum each feature in the rows' `random_groups`, over those that have its columns."""
        n_chunks = max(1, round(len(table) / max(2048, _CHUNK_CELLS // self.encoding.width)))
        chunks = spans(max(len(table), 1), max(1, -(-len(table) // n_chunks)))
        inner = replace(engine, n_jobs=1) if len(chunks) > 1 else engine

        def work(rows: slice) -> Summary:
            own = None if weights is None else weights[rows]
            assigned = table.take(rows), random_groups[rows], n_random_groups, own
            return self._sum(GroupedRows.of(*assigned, self.encoding, inner))

        return reduce(Summary.absorb, ordered_map(work, chunks, engine.n_jobs))

    def _sum(self, rows: GroupedRows) -> Summary:
        sums, totals, absent = dict[str, Any](), dict[str, Any](), dict[str, Any]()
        for name, found in rows.bank_sums(self.banks):
            sums[name], absent[name] = found
        if self.columns:
            d = len(self.encoding.numeric)
            n_axes = max(d, self.pairs.max(initial=-1) + 1)
            own = rows.column_sums(self.pairs, PAIR_FREQUENCIES[::2, 0], n_axes)
            sums["axes"], sums["moments"] = own.axes, own.moments[:, :d].copy()
            sums["levels"] = own.moments[:, None, d:, 0].copy()
            totals["histograms"], totals["tails"] = own.histograms[:d], own.tails.sum(axis=0)[:d]
            if self.tails:
                sums["tails"] = narrow(own.tails[:, :d]).reshape(len(own.tails), d, 2 * len(FAR))
            if len(self.pairs):
                sums["pairs"], totals["products"] = own.pairs, own.products
            if len(rows.incomplete):
                gaps = rows.add_up(rows.gaps, rows.incomplete)
                absent |= dict.fromkeys(("moments", "tails"), gaps[:, :d, None])
                absent["axes"], absent["levels"] = gaps[:, :n_axes, None], gaps[:, None, d:]
                absent["pairs"] = rows.lacking(self.pairs)[..., None]
        absent = {name: absent[name] for name in sums if absent.get(name) is not None}
        w = rows.weights
        weights = None if w is None else rows.add_up(np.c_[w**0, w], np.arange(len(w)))
        return Summary(np.diff(rows.offsets).astype(np.float64), sums, totals, absent, weights)

    def without(self, names: Collection[str]) -> "FeatureMap":
        """Return the map of the other columns."""
        kept = ~np.isin(self.encoding.owners, [*names])
        return replace(
            self,
            encoding=self.encoding.select({*self.encoding.names}.difference(names)),
            banks={name: bank[..., kept] for name, bank in self.banks.items()},
            pairs=(np.cumsum(kept) - 1)[self.pairs[kept[self.pairs].all(axis=1)]],
            grids={name: grid for name, grid in self.grids.items() if name not in names},
        )

    def turned(self, summary: Summary, shifts: NDArray[np.float64]) -> Summary:
        """Return a summary with the Fourier sums that its encoded rows less `shifts` would give."""
        angles = {name: bank @ shifts for name, bank in self.banks.items()}
        angles["axes"] = np.outer(shifts[: summary.sums["axes"].shape[1]], AXIS_FREQUENCIES)
        if len(self.pairs):
            angles["pairs"] = shifts[self.pairs] @ PAIR_FREQUENCIES.T
        turned = {name: summary.sums[name] * np.exp(-1j * each) for name, each in angles.items()}
        return replace(summary, sums={**summary.sums, **turned})

    def naming(self, names: Mapping[str, Iterable[str]]) -> "FeatureMap":
        """Return the map with those of its pseudonyms resolved that stand for these levels."""
        levels = {name: named(known, names[name]) for name, known in self.encoding.levels.items()}
        if levels == self.encoding.levels:
            return self
        return replace(self, encoding=replace(self.encoding, levels=levels))

    def shared_with(self, other: "FeatureMap") -> "FeatureMap":
        """Reconcile two copies of a sketch's map, of which saving may have hidden different parts.

        A level has its name if either knows it, and an edge is perturbed if it is in either.
        """
        grids = {
            name: replace(grid, edges=np.maximum(grid.edges, other.grids[name].edges))
            for name, grid in self.grids.items()
        }
        return replace(self.naming(other.encoding.levels), grids=grids)

    def for_missing_in(self, tables: Sequence[Table], rng: np.random.Generator) -> "FeatureMap":
        """Confine each frequency of the banks to columns that enough rows have together.

        Nothing can be put in a missing cell's place without changing the phases, so a frequency
        needs every column that it involves. Each takes columns in a random order, until it would
        lose more rows than its own limit, which lies between none and three quarters of them.
        """
        names, n_rows = self.encoding.names, sum(map(len, tables))
        gaps = np.array([sum(table.n_missing[name] for table in tables) for name in names])
        if not gaps.any():
            return self
        costs = -np.log1p(-gaps / (n_rows + 1))
        owner = np.array(
            [*map({name: j for j, name in enumerate(names)}.get, self.encoding.owners)]
        )
        banks = {}
        for name, bank in self.banks.items():
            order = rng.random((*bank.shape[:2], len(names))).argsort(axis=2)
            within = costs[order].cumsum(axis=2) <= -np.log(
                rng.uniform(0.25, 1, (*bank.shape[:2], 1))
            )
            kept = np.take_along_axis(within, order.argsort(axis=2), axis=2) | (gaps == 0)
            kept |= ~kept.any(axis=2, keepdims=True) & (np.arange(len(names)) == order[..., :1])
            banks[name] = bank * (kept / np.sqrt(kept.mean(axis=2, keepdims=True)))[..., owner]
        return replace(self, banks=banks)


def kernel_bank(
    kernels: Sequence[RadialKernel], n_frequencies: int, width: int, rng: np.random.Generator
) -> NDArray[np.float64]:
    """Draw one block of frequencies for each fitted kernel.

    Neighbouring kernels share a draw. If their bandwidths double, most sines then cost little.
    """
    seed = int(rng.integers(2**63))
    return np.stack(
        [
            kernel.frequencies(
                n_frequencies, width, rng=np.random.default_rng([seed, i // OCTAVES])
            )
            for i, kernel in enumerate(kernels)
        ]
    )


def phase_bandwidths(encoding: Encoding) -> list[float]:
    return [len(encoding.names) ** 0.5 / reach for reach in PHASE_REACHES]


def phase_bank(encoding: Encoding, rng: np.random.Generator) -> NDArray[np.float64]:
    """Draw the frequencies at which phases are compared. They are low, where |φ| is large."""
    kernels = [Gaussian(bandwidth) for bandwidth in phase_bandwidths(encoding)]
    return kernel_bank(kernels, _PHASE_BANK, encoding.width, rng)


def all_pairs(encoding: Encoding) -> NDArray[np.intp]:
    """Return every pair of encoded columns, except two levels of one category."""
    owners = np.array(encoding.owners)
    return np.argwhere(np.triu(owners[:, None] != owners))


def count_missing(
    table: Table,
    random_groups: NDArray[np.integer],
    n_random_groups: int,
    weights: NDArray[np.float64] | None = None,
) -> Summary:
    """Count the "missing" cells of each column in each random group."""

    def count(rows: Any, power: int = 1) -> NDArray[np.float64]:
        own = None if weights is None else weights[rows] ** power
        return np.bincount(random_groups[rows], own, n_random_groups).astype(np.float64)

    gaps = np.zeros((n_random_groups, len(table.names)))
    for j, name in enumerate(table.names):
        if table.n_missing[name]:
            gaps[:, j] = count(np.flatnonzero(is_missing(table[name])))
    sums = None if weights is None else np.c_[count(slice(None)), count(slice(None), 2)]
    return Summary(count(slice(None), 0), {"missing": gaps[..., None]}, weights=sums)


def fill_from_column(x: NDArray[np.float64]) -> NDArray[np.float64]:
    """Give missing cells other values of their column. That will do for choosing bandwidths."""
    gaps = ~(np.abs(x) < 1e99)  # encoding clips infinite cells
    for j in np.flatnonzero(gaps.any(axis=0)):
        x[gaps[:, j], j] = np.resize(x[~gaps[:, j], j][::-1], gaps[:, j].sum())
    return x
