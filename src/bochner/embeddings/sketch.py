"""A data set of any size as a few megabytes of sums, which merge by addition."""

import hashlib
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from bochner._compute.engine import Engine
from bochner._errors import InputError
from bochner.data.columns import Column, Labels
from bochner.data.encoding import Encoding
from bochner.data.matching import match_columns, mostly_missing
from bochner.data.table import Names, Table, fold, stack
from bochner.embeddings.feature_map import (
    FeatureMap,
    all_pairs,
    kernel_bank,
    phase_bank,
    summarize_gaps,
)
from bochner.embeddings.summary import Summary
from bochner.kernels import Gaussian, bandwidth_ladder

BUCKETS = 160
MAX_PAIRS = 210  # all pairs of 21 columns
_BANDWIDTHS = 8
_FREQUENCIES = 64
_RARE = 5


@dataclass(frozen=True, eq=False)
class Sketch:
    """Sums of features over the rows of a data set, in random buckets. Make one with `sketch`.

    It holds no rows, but it is no privacy guarantee: the sums of a few rows can reveal them.

    Attributes
    ----------
    columns
        The columns that it describes.
    n_rows, n_dropped
        The complete rows, and those left out for a missing cell.
    left_out
        The reason for each column that it does not describe.
    """

    columns: tuple[str, ...]
    original_columns: tuple[str, ...]  # those of the data, for matching arrays by position
    named: bool
    left_out: Mapping[str, str]
    features: FeatureMap = field(repr=False)
    values: Summary = field(repr=False)
    gaps: Summary = field(repr=False)

    @classmethod
    def design(
        cls,
        samples: Mapping[str, Table],
        rng: np.random.Generator,
        *,
        columns: Names = None,
        exclude: Names = None,
    ) -> "Sketch":
        """Return an empty sketch whose scales and frequencies suit these samples of the data."""
        matched = match_columns(samples, columns=columns, exclude=exclude)
        tables = list(matched.tables.values())
        sparse = mostly_missing(tables)
        dense = [table.select(n for n in table.names if n not in sparse) for table in tables]
        encoding = _without_rare_levels(Encoding.fit(dense, keep_constant=True), stack(dense))
        rows = np.vstack([encoding.transform(table.take(table.complete())) for table in dense])
        if len(rows) < 2:
            raise InputError(
                f"{' and '.join(samples)} gave {len(rows)} complete row(s); at least 2 are needed "
                "to choose a sketch's scales. Pass `like=` to take them from another sketch."
            )
        kernels = [Gaussian(bandwidth) for bandwidth in bandwidth_ladder(rows, most=_BANDWIDTHS)]
        banks = {
            "mmd": kernel_bank(kernels, _FREQUENCIES, encoding.width, rng),
            "phase": phase_bank(encoding, rng),
        }
        features = FeatureMap(encoding, banks, columns=True, pairs=_pairs(encoding))
        nothing, buckets = tables[0].take(slice(0)), np.empty(0, np.intp)
        return cls(
            nothing.names,
            next(iter(samples.values())).names,
            nothing.named,
            {**matched.left_out, **sparse},
            features,
            features.summarize(nothing, buckets, BUCKETS, Engine()),
            summarize_gaps(nothing, buckets, BUCKETS),
        )

    @property
    def n_rows(self) -> int:
        return self.values.n_rows

    @property
    def n_dropped(self) -> int:
        return self.gaps.n_rows - self.values.n_rows

    @property
    def map_id(self) -> str:
        """A fingerprint of the columns, scales and frequencies. Equal ones can be merged."""
        digest = hashlib.sha256(repr((self.columns, astuple(self.features.encoding))).encode())
        for array in (*self.features.banks.values(), self.features.pairs):
            digest.update(array.astype("<f8").tobytes())
        return digest.hexdigest()[:8]

    def check_same_map(self, other: "Sketch") -> None:
        if not isinstance(other, Sketch):
            raise InputError(f"A sketch was expected; got {type(other).__name__}.")
        if other.features is not self.features and other.map_id != self.map_id:
            raise InputError(
                f"The sketches have different feature maps, {self.map_id} and {other.map_id}. "
                "Make the second again from its data, with `like=` (or --like) set to the first."
            )

    def merge(self, *others: "Sketch") -> "Sketch":
        """Return the sketch of all these data sets together. No row may be in two of them."""
        values, gaps, left_out = self.values, self.gaps, self.left_out
        for other in others:
            self.check_same_map(other)
            values, gaps = values + other.values, gaps + other.gaps
            left_out = {**other.left_out, **left_out}
        return replace(self, values=values, gaps=gaps, left_out=left_out)

    def empty(self) -> "Sketch":
        """Return a sketch of no rows with the same feature map."""
        return replace(self, values=self.values.emptied(), gaps=self.gaps.emptied())

    def of(self, table: Table, source: str, *, seed: Sequence[int], engine: Engine) -> "Sketch":
        """Return the sketch of one batch under this feature map.

        Buckets are drawn independently for each row, so the order of the rows does not matter. The
        draw is seeded by the data too, so parts that are sketched with one seed still get
        independent buckets.
        """
        known = set(map(fold, self.original_columns))
        extra = [name for name in table.names if table.named and fold(name) not in known]
        table = self._conform(table, source)
        cells = (c.codes if isinstance(c, Labels) else c for c in table.columns.values())
        checksums = [zlib.crc32(column[::16].tobytes()) for column in cells]
        rng = np.random.default_rng([*seed, len(table), *checksums])
        buckets = rng.integers(BUCKETS, size=len(table), dtype=np.uint8)

        dense = table.select(self.features.encoding.names)
        complete = dense.complete()
        rows = slice(None) if complete.all() else complete
        return replace(
            self,
            values=self.features.summarize(dense.take(rows), buckets[rows], BUCKETS, engine),
            gaps=summarize_gaps(table, buckets, BUCKETS),
            left_out={
                **self.left_out,
                **dict.fromkeys(extra if self.named else (), "not in the sketch"),
            },
        )

    def _conform(self, table: Table, source: str) -> Table:
        """Check a batch's columns against ours, and put them in our order."""
        if self.named and table.named:
            table = table.select(table.find(name, source) for name in self.columns)
        else:  # by position
            names = self.columns if self.named else self.original_columns
            if len(table.names) != len(names):
                raise InputError(
                    f"{source} has {len(table.names)} columns, and the sketch has {len(names)}."
                )
            table = Table(dict(zip(names, table.columns.values(), strict=True)), len(table))
        tables = {"the sketch": self._layout(), source: table}
        return match_columns(tables, columns=self.columns).tables[source]

    def _layout(self) -> Table:
        """Return one row that shows the kind of each column."""
        encoding = self.features.encoding
        row: dict[str, Column] = {name: np.full(1, np.nan) for name in self.columns}
        row |= {
            name: np.array([c]) for name, c in zip(encoding.numeric, encoding.center, strict=True)
        }
        row |= {
            name: Labels(np.array([0 if own else -1], np.int32), own)
            for name, own in encoding.levels.items()
        }
        return Table(row, 1)

    def __repr__(self) -> str:
        return f"Sketch({self.n_rows:,} rows, {len(self.columns)} columns, map {self.map_id})"


def _without_rare_levels(encoding: Encoding, table: Table) -> Encoding:
    """Count rare levels with the unseen ones, which only new data could otherwise have."""
    levels = {}
    for name, own in encoding.levels.items():
        column = table[name]
        assert isinstance(column, Labels)
        counts = np.bincount(column.positions(own) + 1, minlength=len(own) + 1)[1:]
        levels[name] = tuple(compress(own, counts >= min(_RARE, counts.max(initial=0))))
    return replace(encoding, levels=levels)


def _pairs(encoding: Encoding) -> NDArray[np.intp]:
    """Return all pairs if they are few, or else the numeric ones if those are, or else none."""
    for each in (encoding, encoding.select(encoding.numeric)):
        if each.width <= MAX_PAIRS and len(pairs := all_pairs(each)) <= MAX_PAIRS:
            return pairs
    return np.empty((0, 2), np.intp)
