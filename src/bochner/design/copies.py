"""Rows that repeat others, as distinct from those that agree by chance."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Codes
from bochner.data.columns import factorize
from bochner.data.table import Table, spread_rows, take_pooled
from bochner.design.design import joint, positions_in
from bochner.sketches.parts import hash_rows

_FEWEST_KINDS = 12  # whose counts are all even by chance once in 4,096 times
_PILE = 10  # times the usual number of copies: such a row, as one of zeros, is a common value


@dataclass(frozen=True, eq=False)
class EqualRows:
    """Each row's `kind`, which equal rows share, in tables that lie one under another."""

    tables: Sequence[Table]
    kind: Codes

    @classmethod
    def of(cls, tables: Sequence[Table]) -> "EqualRows | None":
        """Return None if no two rows are equal. A few columns mostly show that."""
        for names in dict.fromkeys([tables[0].names[:3], tables[0].names]):
            hashes = _hashes(tables, names)
            if np.diff(np.sort(hashes)).all():
                return None
        return cls(tables, np.unique(hashes, return_inverse=True)[1])

    def copies(self, sample: Codes) -> Codes | None:
        """Number the rows so that a row and its copies share a number, if there are any copies.

        Copies that fall into the samples as if at random leave the rows exchangeable. They are
        left as they are, and so is a table beside itself. A few rows that each occur many times
        are the values of a scale, or of a balanced design.
        """
        cell = joint(sample, self.kind)
        sizes, unit = np.bincount(cell), np.arange(len(cell))
        apart, found = self._keep_apart(sample, cell), False
        for rows in np.split(unit.copy(), np.cumsum([*map(len, self.tables)])[:-1]):
            counts = np.bincount(cell[rows])
            counts = counts[counts > 0]
            if 1 < (times := np.gcd.reduce(counts)) <= len(counts) >= _FEWEST_KINDS:
                copy = positions_in(cell[rows]) // times  # equal rows may be several units
            elif apart and np.median(counts) <= len(counts) and self.look_copied(rows):
                piled = sizes[cell[rows]] > _PILE * np.median(counts[counts > 1].tolist() or 1)
                copy = rows * piled
            else:
                continue
            unit[rows], found = len(cell) + rows[0] + joint(cell[rows], copy), True
        return unit if found else None

    def look_copied(self, rows: NDArray[np.intp]) -> bool:
        """Say whether independent rows of any distribution would hardly repeat as these do.

        The numbers f(m) of rows that occur m times follow a mixture of Poisson laws, so m!·f(m) is
        log-convex. And where whole rows agree by chance, more agree in all columns but one.
        """
        counts = np.bincount(self.kind[rows])
        f = np.bincount(counts, minlength=counts.max(initial=1) + 3).astype(np.float64)
        # The root of a count has a standard error of 1/2.
        least, most = (np.sqrt(f) - 1).clip(0) ** 2, (np.sqrt(f) + 1.5) ** 2
        m = np.arange(2, len(f) - 1)
        if np.any(least[m] > np.sqrt((m + 1) / m * most[m - 1] * most[m + 1])):
            return True
        near = np.count_nonzero(counts) - len(np.unique(self._partial[rows]))
        return bool(f[m].max() > (near**0.5 + 1.5) ** 2)

    def _keep_apart(self, sample: Codes, cell: Codes) -> bool:
        """Say whether under half as many kinds span samples as would in a random split."""
        counts, spans = np.bincount(self.kind), np.zeros(cell.max() + 1, np.intp)
        spans[cell] = self.kind
        times, n_kinds = np.unique(counts, return_counts=True)
        alone = ((np.bincount(sample) / len(sample)) ** times[:, None]).sum(axis=1)
        return bool(2 * np.count_nonzero(np.bincount(spans) > 1) <= n_kinds @ (1 - alone) + 1e-6)

    @cached_property
    def _partial(self) -> NDArray[np.uint64]:
        """Hashes of the rows without the column that has the most values."""
        some = take_pooled(self.tables, spread_rows(len(self.kind), 20_000))
        richest = max(some.names, key=lambda name: len(factorize(some[name])[1]))
        return _hashes(self.tables, [name for name in some.names if name != richest])


def _hashes(tables: Sequence[Table], names: Sequence[str]) -> NDArray[np.uint64]:
    parts = (table.select(names).take(rows) for table in tables for rows in table.runs())
    return np.concatenate([hash_rows(part.columns.values(), len(part)) for part in parts])
