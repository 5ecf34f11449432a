"""Sums of exp(i ω·x) in groups, each over the rows that have every column that ω involves."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats, spans
from bochner._compute.assignment import assign_rows
from bochner._compute.engine import Engine
from bochner._compute.fourier import fourier_rows
from bochner._compute.pairs import pair_sums
from bochner.data.columns import is_missing
from bochner.data.encoding import Encoding
from bochner.data.table import Table

SumsAndAbsent = tuple[NDArray[np.complex128], Floats | None]

_FEATURES_AT_ONCE = 2**20
_BLOCKS_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class GroupedRows:
    """Encoded rows in order of their groups, which start at `offsets`. A missing cell is NaN."""

    x: Floats
    offsets: NDArray[np.intp]
    weights: Floats | None
    incomplete: NDArray[np.bool_]
    engine: Engine

    @classmethod
    def of(
        cls,
        table: Table,
        random_groups: NDArray[np.integer],
        n_random_groups: int,
        weights: Floats | None,
        encoding: Encoding,
        engine: Engine,
    ) -> "GroupedRows":
        """Encode a table whose row i goes to `random_groups[i]`."""
        random_groups = random_groups.astype(np.intp)
        offsets = np.append(0, np.cumsum(np.bincount(random_groups, minlength=n_random_groups)))
        x, places, ends = np.empty((len(table), encoding.width)), 0 * random_groups, offsets.copy()
        for rows, columns in encoding.by_columns(table):
            assign_rows(x, places[rows], columns, random_groups[rows], ends)
        incomplete, owners = np.zeros(len(x), bool), np.array(encoding.owners)
        for name in filter(table.n_missing.get, encoding.names):
            gaps = places[is_missing(table[name])]
            incomplete[gaps], x[np.ix_(gaps, owners == name)] = True, np.nan
        assigned = None if weights is None else np.bincount(places, weights).astype(np.float64)
        return cls(x, offsets, assigned, incomplete, engine)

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
        """Return each group's weighted sum of `values`, which has an entry for each of `rows`."""
        from scipy.sparse import csr_array

        weights = np.ones(len(rows)) if self.weights is None else self.weights[rows]
        members = weights, np.arange(len(rows)), np.searchsorted(rows, self.offsets)
        return csr_array(members, shape=(len(self.offsets) - 1, len(rows))) @ values

    def sums(self, frequencies: Floats, columns: Any = slice(None)) -> SumsAndAbsent:
        """Return the sums, and the weight of the rows that each had to pass over, if any."""
        complete, options = self._complete
        sums = self.engine.fourier_sums(complete[:, columns], frequencies, doubling=True, **options)
        if not self.incomplete.any():
            return sums, None
        m, rows, absent = len(frequencies), np.flatnonzero(self.incomplete), np.zeros(sums.shape)
        involved = (frequencies != 0).T.astype(np.float32)
        for some in np.array_split(rows, 1 + len(rows) * m // _FEATURES_AT_ONCE):
            x = self.x[some][:, columns]
            lacking = np.isnan(x).astype(np.float32) @ involved > 0
            fourier = fourier_rows(np.nan_to_num(x), frequencies, dtype=self.engine.dtype, n_jobs=1)
            parts = self.add_up(fourier * ~np.tile(lacking, 2), some)
            sums += parts[:, :m] + 1j * parts[:, m:]
            absent += self.add_up(lacking, some)
        return sums, absent

    def bank_sums(self, banks: Mapping[str, Floats]) -> Iterator[tuple[str, SumsAndAbsent]]:
        """Apply sets of frequencies, each of shape (blocks, m, width), in one pass."""
        if not banks:
            return
        flat = [bank.reshape(-1, bank.shape[2]) for bank in banks.values()]
        (sums, absent), start = self.sums(np.vstack(flat)), 0
        for name, bank in banks.items():
            own = slice(start, start := start + bank.shape[0] * bank.shape[1])
            shape = len(sums), *bank.shape[:2]
            shown = slice(1 if bank.all() else None)  # dense frequencies all lack the same rows
            lacking = None if absent is None else absent[:, own].reshape(shape)[..., shown].copy()
            yield name, (sums[:, own].reshape(shape), lacking)

    def pair_sums(self, pairs: NDArray[np.intp], omegas: Floats) -> SumsAndAbsent:
        """Apply each frequency to the sum and the difference of each pair of columns."""
        sums = pair_sums(self.x, pairs, omegas, self.offsets, self.weights, self.engine.dtype)
        if not len(rows := np.flatnonzero(self.incomplete)):
            return sums, None
        gaps, absent = np.isnan(self.x[rows]), np.zeros(sums.shape[:2])
        for some in spans(len(rows), 1 + _FEATURES_AT_ONCE // len(pairs)):
            absent += self.add_up(gaps[some, pairs[:, 0]] | gaps[some, pairs[:, 1]], rows[some])
        return sums, absent[..., None]

    def products(self) -> Floats:
        """Return Σ weight·a·b for every two columns, over the rows that have both."""
        x = np.where(np.isnan(self.x), 0, self.x) if self.incomplete.any() else self.x
        return x.T @ (x if self.weights is None else x * self.weights[:, None])

    def local_sums(self, blocks: NDArray[np.intp], pattern: Floats) -> SumsAndAbsent:
        """Apply the frequencies `pattern` (m, r) to each set of r columns in `blocks`."""
        sums = np.empty((len(self.offsets) - 1, len(blocks), len(pattern)), np.complex128)
        absent = np.empty((*sums.shape[:2], 1)) if self.incomplete.any() else None
        for run in spans(len(blocks), _BLOCKS_AT_ONCE):
            used, places = np.unique(blocks[run], return_inverse=True)
            frequencies = (pattern @ np.eye(len(used))[places]).reshape(-1, len(used))
            flat, lacking = self.sums(
                frequencies, slice(None) if len(used) == self.x.shape[1] else used
            )
            sums[:, run] = flat.reshape(len(sums), -1, len(pattern))
            if absent is not None and lacking is not None:
                absent[:, run, 0] = lacking[:, :: len(pattern)]
        return sums, absent
