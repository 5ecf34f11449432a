"""The features that the two-sample tests look at, and their sums over a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._compute.engine import Engine
from bochner._compute.moments import FAR, column_sums
from bochner._compute.threads import ordered_map
from bochner.data.columns import is_missing
from bochner.data.encoding import Encoding
from bochner.data.table import Table
from bochner.embeddings.summary import Summary
from bochner.kernels import Gaussian, RadialKernel

# All frequencies below are in radians for each standardised unit.
AXIS_FREQUENCIES = np.array([0.25, 0.5, 0.8, 1.15, 1.6, 2.2, 3.0, 4.0])

# A pair of columns is seen along its two diagonals, at two of the frequencies above.
PAIR_STEPS = np.array([1, 1, 3, 3])
PAIR_SIGNS = np.array([1, -1, 1, -1])
PAIR_FREQUENCIES = AXIS_FREQUENCIES[PAIR_STEPS, None] * np.c_[np.ones(4), PAIR_SIGNS]

PHASE_REACHES = (0.5, 1.0, 2.0, 4.0)  # the typical length of a frequency in each bank
_PHASE_BANK = 48
_CHUNK_CELLS = 2**19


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
        Whether far values are counted in each bucket, and not only in all.
    """

    encoding: Encoding
    banks: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)
    columns: bool = False
    pairs: NDArray[np.intp] = field(default_factory=lambda: np.empty((0, 2), np.intp))
    tails: bool = False

    def summarize(
        self, table: Table, buckets: NDArray[np.integer], n_buckets: int, engine: Engine
    ) -> Summary:
        """Sum the features of complete rows. Row i goes to `buckets[i]`."""
        step = max(2048, _CHUNK_CELLS // self.encoding.width)
        chunks = [slice(start, start + step) for start in range(0, max(len(table), 1), step)]
        inner = replace(engine, n_jobs=1) if len(chunks) > 1 else engine

        def work(rows: slice) -> Summary:
            order, offsets = _sort(buckets[rows], n_buckets)
            return self._sum(self.encoding.transform(table.take(rows))[order], offsets, inner)

        return reduce(add, ordered_map(work, chunks, engine.n_jobs))

    def _sum(self, x: NDArray[np.float64], offsets: NDArray[np.intp], engine: Engine) -> Summary:
        n_buckets, d = len(offsets) - 1, len(self.encoding.numeric)
        sums: dict[str, NDArray[Any]] = {}
        totals = {}
        for name, bank in self.banks.items():
            flat = engine.fourier_sums(x, bank.reshape(-1, x.shape[1]), offsets=offsets)
            sums[name] = flat.reshape(n_buckets, *bank.shape[:2])
        if self.columns:
            axes = np.arange(max(d, self.pairs.max(initial=-1) + 1))[:, None]
            sums["axes"] = _local_sums(x, axes, AXIS_FREQUENCIES[:, None], offsets, engine)
            moments, histograms, tails = column_sums(x, offsets)
            sums["moments"], sums["levels"] = moments[:, :d].copy(), moments[:, None, d:, 0].copy()
            totals["histograms"], totals["tails"] = histograms[:d], tails.sum(axis=0)[:d]
            if self.tails:
                sums["tails"] = tails[:, :d].reshape(n_buckets, d, 2 * len(FAR))
        if len(self.pairs):
            sums["pairs"] = _local_sums(x, self.pairs, PAIR_FREQUENCIES, offsets, engine)
            used, places = np.unique(self.pairs, return_inverse=True)
            part = x[:, used]
            totals["products"] = (part.T @ part)[places[:, 0], places[:, 1]]
        return Summary(np.diff(offsets).astype(np.float64), sums, totals)


def kernel_bank(
    kernels: Sequence[RadialKernel], n_frequencies: int, width: int, rng: np.random.Generator
) -> NDArray[np.float64]:
    """Draw one block of frequencies for each fitted kernel."""
    return np.stack([kernel.frequencies(n_frequencies, width, rng=rng) for kernel in kernels])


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


def summarize_gaps(table: Table, buckets: NDArray[np.integer], n_buckets: int) -> Summary:
    """Count the "missing" cells of each column in each bucket."""
    gaps = [
        np.bincount(buckets[is_missing(c)], minlength=n_buckets) for c in table.columns.values()
    ]
    counts = np.bincount(buckets, minlength=n_buckets)
    return Summary(counts.astype(float), {"missing": np.stack(gaps, 1)[..., None].astype(float)})


def _sort(
    buckets: NDArray[np.integer], n_buckets: int
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the order that puts each bucket's rows together, and where each bucket starts."""
    order = np.argsort(buckets.astype(np.uint16), kind="stable")  # 16 bits get a radix sort
    return order, np.append(0, np.cumsum(np.bincount(buckets, minlength=n_buckets)))


def _local_sums(
    x: NDArray[np.float64],
    blocks: NDArray[np.intp],
    pattern: NDArray[np.float64],
    offsets: NDArray[np.intp],
    engine: Engine,
) -> NDArray[np.complex128]:
    """Apply the frequencies `pattern` (m, r) to each set of r columns in `blocks`."""
    sums = np.empty((len(offsets) - 1, len(blocks), len(pattern)), np.complex128)
    for start in range(0, len(blocks), 256):
        some = blocks[start : start + 256]
        used, places = np.unique(some, return_inverse=True)
        frequencies = (pattern @ np.eye(len(used))[places]).reshape(-1, len(used))
        part = x if len(used) == x.shape[1] else x.take(used, axis=1)
        flat = engine.fourier_sums(part, frequencies, offsets=offsets)
        sums[:, start : start + 256] = flat.reshape(len(sums), len(some), -1)
    return sums
