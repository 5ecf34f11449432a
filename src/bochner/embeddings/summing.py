"""Sums of exp(i ω·x) in groups, each over the rows that have every column that ω involves."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats, Indices, Mask, spans
from bochner._compute.engine import Engine
from bochner._compute.fourier import fourier_rows
from bochner._compute.moments import Columns, ColumnSums, column_sums
from bochner.data.columns import Labels
from bochner.data.encoding import FARTHEST, Encoding
from bochner.data.table import Table

SumsAndAbsent = tuple[NDArray[np.complex128], Floats | None]

_FEATURES_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class GroupedRows:
    """Rows in order of their groups, which start at `offsets`, as `columns` of shape (width, rows).

    Those hold the table's own numbers, in single precision if that loses nothing, with NaN for a
    missing cell. The loops take off the `center` and divide by the `scale` as they read them.
    """

    columns: Floats
    offsets: Indices
    weights: Floats | None
    incomplete: Indices
    engine: Engine
    center: Any = None
    scale: Any = None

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
        narrow = random_groups.astype(kind := np.min_scalar_type(n_random_groups))  # sorts by radix
        order = narrow.argsort(kind="stable")
        offsets = narrow.searchsorted(np.arange(n_random_groups + 1, dtype=kind), sorter=order)
        numbers = [np.asarray(table[name]) for name in encoding.numeric]
        dtype = np.float32 if all(np.can_cast(c.dtype, np.float32) for c in numbers) else np.float64
        x, start = np.empty((encoding.width, len(table)), dtype), len(numbers)
        for own, values in zip(x, numbers, strict=False):
            np.ascontiguousarray(values, dtype).take(order, out=own, mode="wrap")
        for name, levels in encoding.levels.items():
            codes = cast(Labels, table[name]).positions(levels)[order]
            own = x[start : (start := start + len(levels))]
            own[:] = codes == np.arange(len(levels))[:, None]
            own[:, codes < 0] = np.nan
        center, scale = np.zeros(len(x)), np.ones(len(x))
        center[: len(numbers)], scale[: len(numbers)] = encoding.center, encoding.scale
        incomplete = np.flatnonzero(_tame(x, center, scale))
        assigned = None if weights is None else weights[order].astype(np.float64)
        return cls(x, offsets, assigned, incomplete, engine, center, scale)

    @cached_property
    def gaps(self) -> Mask:
        """Which cells the incomplete rows lack, as (rows, width)."""
        return np.isnan(self.columns.T[self.incomplete])

    def add_up(self, values: NDArray[Any], rows: NDArray[np.intp]) -> Floats:
        """Return each group's weighted sum of `values`, which has an entry for each of `rows`."""
        from scipy.sparse import csr_array

        weights = np.ones(len(rows)) if self.weights is None else self.weights[rows]
        members = weights, np.arange(len(rows)), np.searchsorted(rows, self.offsets)
        return csr_array(members, shape=(len(self.offsets) - 1, len(rows))) @ values

    def sums(self, frequencies: Floats) -> SumsAndAbsent:
        """Return the sums, and the weight of the rows that each had to pass over, if any."""
        x, weights, rows, m = self.columns, self.weights, self.incomplete, len(frequencies)
        if len(rows):
            x, weights = (
                np.delete(x, rows, 1),
                None if weights is None else np.delete(weights, rows),
            )
        options = {"offsets": self.offsets - rows.searchsorted(self.offsets), "weights": weights}
        units = {"center": self.center, "scale": self.scale}
        sums = self.engine.fourier_sums(x.T, frequencies, doubling=True, **options, **units)
        if not len(rows):
            return sums, None
        involved, absent = (frequencies != 0).T.astype(np.float32), np.zeros(sums.shape)
        for some in spans(len(rows), 1 + _FEATURES_AT_ONCE // m):
            lacking = self.gaps[some].astype(np.float32) @ involved > 0
            x = np.nan_to_num((self.columns.T[rows[some]] - self.center) / self.scale)
            fourier = fourier_rows(x, frequencies, dtype=self.engine.dtype, n_jobs=1)
            parts = self.add_up(fourier * ~np.tile(lacking, 2), rows[some])
            sums += parts[:, :m] + 1j * parts[:, m:]
            absent += self.add_up(lacking, rows[some])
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

    def column_sums(self, pairs: Indices, omegas: Floats, n_axes: int) -> ColumnSums:
        roots = np.sqrt(np.empty(0) if self.weights is None else self.weights)
        columns = Columns(self.columns, self.center, self.scale, self.offsets, roots)
        return column_sums(columns, n_axes, pairs, omegas, self.engine.dtype)

    def lacking(self, pairs: Indices) -> Floats:
        """Return each group's weight of the rows that lack a column of each pair."""
        absent, gaps = np.zeros((len(self.offsets) - 1, len(pairs))), self.gaps
        for some in spans(len(gaps), 1 + _FEATURES_AT_ONCE // max(len(pairs), 1)):
            either = gaps[some, pairs[:, 0]] | gaps[some, pairs[:, 1]]
            absent += self.add_up(either, self.incomplete[some])
        return absent


def _tame(columns: Floats, center: Floats, scale: Floats) -> Mask:
    """Make infinite cells NaN, draw in absurd ones, and say which rows have a missing cell."""
    with np.errstate(over="ignore"):
        reach = np.minimum(FARTHEST * scale, 1e308)
        low, high = center - reach, center + reach
    plain = (low < columns.min(axis=1, initial=np.inf)) & (
        columns.max(axis=1, initial=-np.inf) < high
    )
    incomplete = np.zeros(columns.shape[1], bool)
    for j in np.flatnonzero(~plain):
        incomplete |= (gaps := ~np.isfinite(columns[j]))
        columns[j] = np.where(gaps, np.nan, columns[j].clip(low[j], high[j]))
    return incomplete
