"""A data set of any size as a few megabytes of sums, which merge by addition."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bochner._arrays import Floats
from bochner._errors import InputError
from bochner.data.table import About
from bochner.embeddings.feature_map import FeatureMap
from bochner.embeddings.levels import Unseen, add_unseen
from bochner.embeddings.summary import Summary
from bochner.sketches.parts import Parts, as_one, each_once, warn_repeated
from bochner.sketches.segments import SegmentMap


@dataclass(frozen=True, eq=False)
class Sketch:
    """Sums of features over the rows of a data set, in random groups. Make one with `sketch`.

    `save` leaves out the sums, texts and numbers that rest on fewer than 10 rows. That is not
    differential privacy: the manual says what a file can still reveal.

    Attributes
    ----------
    columns
        The columns that it describes.
    n_rows, n_dropped
        The rows that it holds, and those left out: for a weight of 0 or, in a sketch of format 1
        and those made like it, for a missing cell.
    effective_rows
        How many rows of equal weight would give means as precise.
    left_out
        The reason for each column that it does not describe.
    map_id
        A fingerprint of the columns, scales and frequencies. Equal ones can be merged.
    """

    columns: tuple[str, ...]
    original_columns: tuple[str, ...]  # those of the data, for matching arrays by position
    named: bool
    left_out: Mapping[str, str]
    features: FeatureMap = field(repr=False)
    values: Summary = field(repr=False)
    gaps: Summary = field(repr=False)
    map_id: str
    serial: tuple[str, ...] = ()  # columns that showed that the rows are not independent
    unseen: Mapping[str, Unseen] = field(default_factory=dict)
    only_complete_rows: bool = False  # listwise deletion, which all sketches of a map must share
    weight_column: str | None = None
    n_weightless: int = 0
    aside: tuple[str, ...] = ()  # columns left out, whose gaps are counted after those of `columns`
    details: Mapping[str, About] = field(default_factory=dict, repr=False)
    parts: Parts = field(default=(), repr=False)
    n_withheld: int = 0  # rows that were saved too few at a time to keep their sums
    max_weight: float = 0.0  # no row is heavier, so a weight says how few rows can be behind it
    segment_map: SegmentMap | None = field(default=None, repr=False)
    # (layers, cells, sums). With weights, a second layer has the sums under their squares.
    cells: Floats = field(default_factory=lambda: np.zeros((1, 1, 1)), repr=False)

    @property
    def n_rows(self) -> int:
        return self.values.n_rows + self.n_withheld

    @property
    def n_dropped(self) -> int:
        return self.gaps.n_rows - self.values.n_rows + self.n_weightless

    @property
    def effective_rows(self) -> float:
        return self.values.effective_rows

    def merge(self, *others: "Sketch") -> "Sketch":
        """Return the sketch of all these data sets together.

        A data set that is there already, by its content, is counted once, with a warning. Apart
        from that, no row may be in two of them.
        """
        total = self
        for other in others:
            total, other = under_one_map(total, other)
            if all(kept := each_once(total.parts, other.parts, "The sketches")):
                total = replace(total + other, parts=total.parts + other.parts)
            else:
                warn_repeated(min(total.n_rows, other.n_rows))
                total = total if kept[0] else other
        return total

    def __add__(self, other: "Sketch") -> "Sketch":
        """Join two batches of one data set. Equal ones add up too."""
        a, b = under_one_map(self, other)
        if len({each.values.weights is None for each in (a, b) if each.values.n_rows}) > 1:
            raise InputError(
                "One sketch has weights and the other has none, so it is unknown how much each "
                "should count. Sketch both with `weights`."
            )
        return replace(
            a,
            values=a.values + b.values,
            gaps=a.gaps + b.gaps,
            left_out={**a.left_out, **b.left_out},
            serial=tuple(sorted({*a.serial, *b.serial})),
            unseen={name: add_unseen([own, b.unseen[name]]) for name, own in a.unseen.items()},
            n_weightless=a.n_weightless + b.n_weightless,
            weight_column=a.weight_column or b.weight_column,
            parts=as_one(a.parts + b.parts),
            n_withheld=a.n_withheld + b.n_withheld,
            max_weight=max(a.max_weight, b.max_weight),
            cells=a.cells + b.cells,
        )

    def empty(self) -> "Sketch":
        """Return a sketch of no rows with the same feature map."""
        return replace(
            self,
            values=self.values.emptied(),
            gaps=self.gaps.emptied(),
            serial=(),
            unseen={name: {} for name in self.unseen},
            n_weightless=0,
            parts=(),
            n_withheld=0,
            max_weight=0.0,
            cells=np.zeros((1, 1, 1)),
        )

    def _with_map(self, features: FeatureMap) -> "Sketch":
        """Return the sketch under another copy of its map: see `FeatureMap.shared_with`."""
        totals = dict(self.values.totals)
        for name, grid in self.features.grids.items():
            key = f"values of {name}"
            totals[key] = grid.recounted(totals[key], features.grids[name])
        return replace(self, features=features, values=replace(self.values, totals=totals))

    def __repr__(self) -> str:
        return f"Sketch({self.n_rows:,} rows, {len(self.columns)} columns, map {self.map_id})"


def under_one_map(first: Sketch, other: object) -> tuple[Sketch, Sketch]:
    """Return two sketches with the same cells and names of levels, or refuse them."""
    if not isinstance(other, Sketch):
        raise InputError(f"A sketch without periods was expected; got {type(other).__name__}.")
    if other.map_id != first.map_id:
        raise InputError(
            f"The sketches have different feature maps, {first.map_id} and {other.map_id}. "
            "Make the second again from its data, with `like=` (or --like) set to the first."
        )
    if other.features is first.features:
        return first, other
    features = first.features.shared_with(other.features)
    return first._with_map(features), other._with_map(features)


def by_key(first: Mapping[Any, Any], second: Mapping[Any, Any], join: Any) -> dict[Any, Any]:
    """Return the entries of both, with those of one key joined."""
    return {**first, **{k: join(first[k], v) if k in first else v for k, v in second.items()}}
