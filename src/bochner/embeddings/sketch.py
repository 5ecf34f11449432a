"""A data set of any size as a few megabytes of sums, which merge by addition."""

import hashlib
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace

import numpy as np

from bochner._compute.engine import Engine
from bochner._errors import InputError
from bochner.data.columns import Column, Labels
from bochner.data.matching import match_columns
from bochner.data.serial import NOTICEABLE, memory
from bochner.data.table import Names, Table, as_names, fold
from bochner.embeddings.feature_map import (
    FeatureMap,
    summarize_gaps,
)
from bochner.embeddings.levels import count_levels, fold_unseen
from bochner.embeddings.summary import Summary

BUCKETS = 160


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
    serial: tuple[str, ...] = ()  # columns in which neighbouring rows resembled each other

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
        serial = tuple(sorted({name for each in (self, *others) for name in each.serial}))
        return replace(self, values=values, gaps=gaps, left_out=left_out, serial=serial)

    def empty(self) -> "Sketch":
        """Return a sketch of no rows with the same feature map."""
        return replace(self, values=self.values.emptied(), gaps=self.gaps.emptied(), serial=())

    def of(self, table: Table, source: str, *, seed: Sequence[int], engine: Engine) -> "Sketch":
        """Return the sketch of one batch under this feature map.

        Buckets are drawn independently for each row, so the order of the rows does not matter. The
        draw is seeded by the data too, so parts that are sketched with one seed still get
        independent buckets. The last entry of `seed` is the batch's number.
        """
        known = set(map(fold, self.original_columns))
        extra = [name for name in table.names if table.named and fold(name) not in known]
        table = self._conform(table, source)
        cells = (c.codes if isinstance(c, Labels) else c for c in table.columns.values())
        checksums = [zlib.crc32(column[::16].tobytes()) for column in cells]
        rng = np.random.default_rng([*seed, len(table), *checksums])
        unknown = dict.fromkeys(extra if self.named else (), "not in the sketch")
        length, name = memory(table) if seed[-1] == 0 else (1.0, "")  # a first batch is enough
        return replace(
            self.of_matched(table, rng, engine),
            left_out={**self.left_out, **unknown},
            serial=(name,) * (length >= NOTICEABLE),
        )

    def of_matched(self, table: Table, rng: np.random.Generator, engine: Engine) -> "Sketch":
        """Return the sketch of a table that has just our columns."""
        buckets = rng.integers(BUCKETS, size=len(table), dtype=np.uint8)
        dense = table.select(self.features.encoding.names)
        complete = dense.complete()
        rows = slice(None) if complete.all() else complete
        columns, counts = dict(dense.take(rows).columns), {}
        for name, known in self.features.encoding.levels.items():
            column = columns[name]
            assert isinstance(column, Labels)
            counts[f"levels of {name}"] = count_levels(column, known)
            columns[name] = fold_unseen(column, known)
        folded = Table(columns, int(complete.sum()))
        values = self.features.summarize(folded, buckets[rows], BUCKETS, engine)
        return replace(
            self,
            values=replace(values, totals={**values.totals, **counts}),
            gaps=summarize_gaps(table, buckets, BUCKETS),
        )

    def check_choice(self, columns: Names, exclude: Names) -> None:
        """Refuse a choice of columns that would change ours."""
        own = set(map(fold, self.columns))
        asked, unwanted = (set(map(fold, as_names(names))) for names in (columns, exclude))
        if own & unwanted or (asked and asked != own):
            raise InputError("A sketch's columns are fixed. Choose them when you make the first.")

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
