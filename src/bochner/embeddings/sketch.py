"""A data set of any size as a few megabytes of sums, which merge by addition."""

import hashlib
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field, replace

from bochner._errors import InputError
from bochner.data.table import About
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
        The rows that it describes, and those left out: for a weight of 0 or, in a sketch of format
        1 and those made like it, for a missing cell.
    effective_rows
        How many rows of equal weight would give means as precise.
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
    only_complete_rows: bool = True  # as in format 1
    weight_column: str | None = None
    n_weightless: int = 0
    aside: tuple[str, ...] = ()  # columns left out, whose gaps are counted after those of `columns`
    details: Mapping[str, About] = field(default_factory=dict, repr=False)

    @property
    def n_rows(self) -> int:
        return self.values.n_rows

    @property
    def n_dropped(self) -> int:
        return self.gaps.n_rows - self.values.n_rows + self.n_weightless

    @property
    def effective_rows(self) -> float:
        return self.values.effective_rows

    @property
    def map_id(self) -> str:
        """A fingerprint of the columns, scales and frequencies. Equal ones can be merged."""
        digest = hashlib.sha256(repr((self.columns, astuple(self.features.encoding))).encode())
        features = self.features
        if not self.only_complete_rows:
            digest.update(repr(self.aside).encode() + b"2")
        edges = (grid.edges for grid in features.grids.values())
        for array in (*features.banks.values(), features.pairs, *edges):
            digest.update(array.astype("<f8").tobytes())
        return digest.hexdigest()[:8]

    def merge(self, *others: "Sketch") -> "Sketch":
        """Return the sketch of all these data sets together. No row may be in two of them."""
        values, gaps, left_out = self.values, self.gaps, self.left_out
        for other in others:
            check_same_map(self, other)
            if (
                values.n_rows
                and other.n_rows
                and (values.weights is None) != (other.values.weights is None)
            ):
                raise InputError(
                    "One sketch has weights and the other has none, so it is unknown how much each "
                    "should count. Sketch both with `weights`."
                )
            values, gaps = values + other.values, gaps + other.gaps
            left_out = {**left_out, **other.left_out}
        serial = tuple(sorted({name for each in (self, *others) for name in each.serial}))
        unseen = {
            name: name_unseen(level for each in (self, *others) for level in each.unseen[name])
            for name in self.unseen
        }
        return replace(
            self,
            values=values,
            gaps=gaps,
            left_out=left_out,
            serial=serial,
            unseen=unseen,
            n_weightless=sum(each.n_weightless for each in (self, *others)),
            weight_column=next((s.weight_column for s in (self, *others) if s.weight_column), None),
        )

    def empty(self) -> "Sketch":
        """Return a sketch of no rows with the same feature map."""
        values, gaps = self.values.emptied(), self.gaps.emptied()
        unseen = dict.fromkeys(self.unseen, ())
        return replace(self, values=values, gaps=gaps, serial=(), unseen=unseen, n_weightless=0)

    def __repr__(self) -> str:
        return f"Sketch({self.n_rows:,} rows, {len(self.columns)} columns, map {self.map_id})"


def check_same_map(first: Sketch, other: object) -> None:
    if not isinstance(other, Sketch):
        raise InputError(f"A plain sketch was expected; got {type(other).__name__}.")
    if other.features is not first.features and other.map_id != first.map_id:
        raise InputError(
            f"The sketches have different feature maps, {first.map_id} and {other.map_id}. "
            "Make the second again from its data, with `like=` (or --like) set to the first."
        )
