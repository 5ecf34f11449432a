"""Sums of exp(i ω·x) in buckets, each over the rows that have every column that ω involves."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._compute.engine import Engine
from bochner._compute.fourier import fourier_rows

Floats = NDArray[np.float64]
Sums = tuple[NDArray[np.complex128], Floats | None]

_WAVES_AT_ONCE = 2**20
_BLOCKS_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class BucketedRows:
    """Encoded rows in order of their buckets, which start at `offsets`. A missing cell is NaN."""

    x: Floats
    offsets: NDArray[np.intp]
    weights: Floats | None
    incomplete: NDArray[np.bool_]
    engine: Engine

    @cached_property
    def _complete(self) -> tuple[Floats, dict[str, Any]]:
        """The complete rows, which the compiled loop sums, and its options."""
        if not self.incomplete.any():
            return self.x, {"offsets": self.offsets, "weights": self.weights}
        rows = ~self.incomplete
        offsets = self.offsets - np.append(0, np.cumsum(self.incomplete))[self.offsets]
        weights = None if self.weights is None else self.weights[rows]
        return self.x[rows], {"offsets": offsets, "weights": weights}

    def add_up(self, values: NDArray[Any], rows: NDArray[np.intp]) -> Floats:
        """Return each bucket's weighted sum of `values`, which has an entry for each of `rows`."""
        from scipy.sparse import csr_array

        weights = np.ones(len(rows)) if self.weights is None else self.weights[rows]
        members = weights, np.arange(len(rows)), np.searchsorted(rows, self.offsets)
        return csr_array(members, shape=(len(self.offsets) - 1, len(rows))) @ values

    def sums(self, frequencies: Floats, columns: Any = slice(None)) -> Sums:
        """Return the sums, and the weight of the rows that each had to pass over, if any."""
        complete, options = self._complete
        sums = self.engine.fourier_sums(complete[:, columns], frequencies, **options)
        if not self.incomplete.any():
            return sums, None
        m, rows, absent = len(frequencies), np.flatnonzero(self.incomplete), np.zeros(sums.shape)
        involved = (frequencies != 0).T.astype(np.float32)
        for some in np.array_split(rows, 1 + len(rows) * m // _WAVES_AT_ONCE):
            x = self.x[some][:, columns]
            lacking = np.isnan(x).astype(np.float32) @ involved > 0
            waves = fourier_rows(np.nan_to_num(x), frequencies, dtype=self.engine.dtype, n_jobs=1)
            parts = self.add_up(waves * ~np.tile(lacking, 2), some)
            sums += parts[:, :m] + 1j * parts[:, m:]
            absent += self.add_up(lacking, some)
        return sums, absent

    def bank_sums(self, bank: Floats) -> Sums:
        """Apply frequencies of shape (blocks, m, width)."""
        sums, absent = self.sums(bank.reshape(-1, bank.shape[2]))
        shape = len(sums), *bank.shape[:2]
        shown = slice(1) if bank.all() else slice(None)  # dense frequencies all lack the same rows
        return sums.reshape(shape), None if absent is None else absent.reshape(shape)[
            ..., shown
        ].copy()

    def local_sums(self, blocks: NDArray[np.intp], pattern: Floats) -> Sums:
        """Apply the frequencies `pattern` (m, r) to each set of r columns in `blocks`."""
        sums = np.empty((len(self.offsets) - 1, len(blocks), len(pattern)), np.complex128)
        absent = np.empty((*sums.shape[:2], 1)) if self.incomplete.any() else None
        for start in range(0, len(blocks), _BLOCKS_AT_ONCE):
            run = slice(start, start + _BLOCKS_AT_ONCE)
            used, places = np.unique(blocks[run], return_inverse=True)
            frequencies = (pattern @ np.eye(len(used))[places]).reshape(-1, len(used))
            flat, lacking = self.sums(
                frequencies, slice(None) if len(used) == self.x.shape[1] else used
            )
            sums[:, run] = flat.reshape(len(sums), -1, len(pattern))
            if absent is not None and lacking is not None:
                absent[:, run, 0] = lacking[:, :: len(pattern)]
        return sums, absent
