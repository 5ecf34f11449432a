"""A data set of any size as a few megabytes of sums, which merge by addition."""

import hashlib
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field, replace

from bochner._errors import InputError
from bochner.embeddings.feature_map import FeatureMap
from bochner.embeddings.levels import name_unseen
from bochner.embeddings.summary import Summary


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
    unseen: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # some new levels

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

    def merge(self, *others: "Sketch") -> "Sketch":
        """Return the sketch of all these data sets together. No row may be in two of them."""
        values, gaps, left_out = self.values, self.gaps, self.left_out
        for other in others:
            check_same_map(self, other)
            values, gaps = values + other.values, gaps + other.gaps
            left_out = {**other.left_out, **left_out}
        serial = tuple(sorted({name for each in (self, *others) for name in each.serial}))
        unseen = {
            name: name_unseen(level for each in (self, *others) for level in each.unseen[name])
            for name in self.unseen
        }
        return replace(
            self, values=values, gaps=gaps, left_out=left_out, serial=serial, unseen=unseen
        )

    def empty(self) -> "Sketch":
        """Return a sketch of no rows with the same feature map."""
        values, gaps = self.values.emptied(), self.gaps.emptied()
        unseen = dict.fromkeys(self.unseen, ())
        return replace(self, values=values, gaps=gaps, serial=(), unseen=unseen)

    def __repr__(self) -> str:
        return f"Sketch({self.n_rows:,} rows, {len(self.columns)} columns, map {self.map_id})"


def check_same_map(first: Sketch, other: Sketch) -> None:
    if not isinstance(other, Sketch):
        raise InputError(f"A sketch was expected; got {type(other).__name__}.")
    if other.features is not first.features and other.map_id != first.map_id:
        raise InputError(
            f"The sketches have different feature maps, {first.map_id} and {other.map_id}. "
            "Make the second again from its data, with `like=` (or --like) set to the first."
        )
