"""Tables as rows of numbers, on scales that do not depend on the user's units."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from bochner._errors import InputError
from bochner.data.columns import Labels, concatenate, is_missing, quantiles
from bochner.data.table import Table, spread_rows, take_pooled
from bochner.data.vectors import vectors_among

MAX_LEVELS = 1_000  # each is a dense column, so 100,000 encoded rows take 800 MB
_SCALE_ROWS = 20_000  # which give an interquartile range to about 1%
FARTHEST = 1e100  # so that squares of stand-ins such as 1e300 stay finite


@dataclass(frozen=True)
class Encoding:
    """Numeric columns as (value − center) / scale, then an indicator for each level of the others.

    Two different levels are √2 apart, as two values of a standardised column are on average.
    """

    numeric: tuple[str, ...]
    center: tuple[float, ...]
    scale: tuple[float, ...]
    levels: Mapping[str, tuple[str, ...]]

    @classmethod
    def fit(
        cls,
        tables: Sequence[Table],
        *,
        standardize: bool = True,
        keep_constant: bool = False,
        pooled: bool = True,
    ) -> "Encoding":
        """Learn from the pooled rows of matched tables. Missing cells are passed over.

        Which table a row came from plays no part, so permutation tests stay exact. Without
        `standardize`, every scale is 1. A constant column is dropped unless `keep_constant`. The
        parts of a declared vector share one scale, so one that hardly varies hardly counts.

        Rows that are not `pooled` are one side of a later test. There a sparse column's scale must
        not follow its few counts, or over many such columns any other sample would look wider.
        """
        numeric: dict[str, tuple[float, float]] = {}
        levels: dict[str, tuple[str, ...]] = {}
        variances: dict[str, float] = {}
        vectors = [v for v in vectors_among(tables[0].names, tables[0].details) if v.declared]
        parts = {name for each in vectors for name in each.parts}
        some = tables
        if (n_rows := sum(map(len, tables))) > _SCALE_ROWS:
            some = [take_pooled(tables, spread_rows(n_rows, _SCALE_ROWS))]
        for name in tables[0].names:
            whole: Any = partial(concatenate, [table[name] for table in tables])
            if isinstance(tables[0][name], Labels):
                found = _levels(name, whole())
                if len(found) > 1 or keep_constant:
                    levels[name] = found
                continue
            sample: Any = concatenate([table[name] for table in some])
            center, scale = center_and_scale(sample, by_counts=pooled)
            if scale == 0:  # the sample may have missed a few rare values
                center, scale = center_and_scale(whole(), by_counts=pooled)
            if scale > 0 or keep_constant:
                numeric[name] = center, (scale or abs(center) or 1.0) if standardize else 1.0
                if name in parts and standardize:
                    variances[name] = scale and _tame_variance(sample)
        for vector in vectors:
            own = [name for name in vector.parts if name in variances]
            if own and (shared := float(np.mean([variances[name] for name in own])) ** 0.5):
                numeric |= {name: (numeric[name][0], shared) for name in own}
        centers, scales = zip(*numeric.values(), strict=True) if numeric else ((), ())
        return cls(tuple(numeric), centers, scales, levels)

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.numeric, *self.levels)

    @property
    def width(self) -> int:
        return len(self.numeric) + sum(map(len, self.levels.values()))

    @property
    def owners(self) -> list[str]:
        """The table's column behind each encoded column."""
        return [*self.numeric, *(name for name, levels in self.levels.items() for _ in levels)]

    def select(self, names: Collection[str]) -> "Encoding":
        """Return the encoding of some of the columns, in their present order."""
        kept = [j for j, name in enumerate(self.numeric) if name in names]
        return Encoding(
            tuple(self.numeric[j] for j in kept),
            tuple(self.center[j] for j in kept),
            tuple(self.scale[j] for j in kept),
            {name: levels for name, levels in self.levels.items() if name in names},
        )

    def transform(self, table: Table) -> NDArray[np.float64]:
        """Return shape (n, width). A level that was not seen in `fit` sets no indicator."""
        out = np.empty((len(table), self.width))
        for rows, columns in self.by_columns(table):
            out[rows] = columns.T
        return out

    def by_columns(self, table: Table) -> Iterator[tuple[slice, NDArray[np.float64]]]:
        """Yield runs of rows that stay in the cache, each encoded in shape (width, rows)."""
        d, step = len(self.numeric), max(2048, 2**16 // max(self.width, 1))
        center, scale = np.array(self.center)[:, None], np.array(self.scale)[:, None]
        codes = [cast(Labels, table[name]).positions(own) for name, own in self.levels.items()]
        for first in range(0, len(table), step):
            rows = slice(first, min(first + step, len(table)))
            part, start = np.empty((self.width, rows.stop - first)), d
            for j, name in enumerate(self.numeric):
                part[j] = table[name][rows]
            numbers = part[:d]
            numbers -= center
            numbers /= scale
            numbers.clip(-FARTHEST, FARTHEST, out=numbers)
            for own, levels in zip(codes, self.levels.values(), strict=True):
                part[start : start + len(levels)] = own[rows] == np.arange(len(levels))[:, None]
                start += len(levels)
            yield rows, part


def center_and_scale(column: NDArray[np.number], *, by_counts: bool = True) -> tuple[float, float]:
    """Return the median, and a spread that is the sd for normal data but ignores outliers.

    A column that is nearly all one value gets its sd, or unless `by_counts` the others' distance.
    """
    values = column[~is_missing(column)].astype(np.float64)
    if not len(values):
        return 0.0, 0.0
    q5, q25, median, q75, q95 = quantiles(values, [0.05, 0.25, 0.5, 0.75, 0.95])
    # 1.349 and 3.29 are these ranges for N(0, 1).
    # The second term takes over when half of the values crowd together, as near-zeros do.
    spread = max((q75 - q25) / 1.349, (q95 - q5) / 3.29 / 2)
    if spread == 0 and (farthest := np.abs(values - median).max()) > 0:
        off = (values - median) / farthest
        spread = farthest * (np.std(off) if by_counts else np.abs(off[off != 0]).mean())
    rounding = 4 * np.spacing(abs(median))  # as between 0.3 and 0.1 + 0.2
    return float(median), float(spread) if spread > rounding else 0.0


def _tame_variance(column: NDArray[np.number]) -> float:
    """Sparse parts, as pixels are, have no quartiles to speak of. So only the far ends are cut."""
    values = np.sort(column[~is_missing(column)].astype(np.float64)).clip(-FARTHEST, FARTHEST)
    cut = len(values) // 200
    return float(values.clip(values[cut], values[-1 - cut]).var()) if len(values) else 0.0


def _levels(name: str, column: Labels) -> tuple[str, ...]:
    """Return the levels in order of first appearance, so that renaming them changes nothing."""
    codes, first = np.unique(column.codes[column.codes >= 0], return_index=True)
    if len(codes) > MAX_LEVELS:
        raise InputError(
            f"Column {name!r} has {len(codes):,} levels, above the limit of {MAX_LEVELS:,}. "
            "Exclude it, or merge its rare levels."
        )
    return tuple(column.levels[code] for code in codes[np.argsort(first)])
