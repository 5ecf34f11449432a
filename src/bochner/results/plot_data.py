"""The little that a comparison keeps of its data, in order to draw it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bochner.data.table import Table

N_EXAMPLES = 5


@dataclass(frozen=True)
class Histograms:
    """Axis 0 of the counts is the sample."""

    edges: NDArray[np.floating]
    counts: NDArray[np.floating]


@dataclass(frozen=True)
class NumericView(Histograms):
    """A column's histograms and characteristic functions."""

    frequencies: NDArray[np.floating]
    phi: NDArray[np.complex128]
    radial_margin: NDArray[np.floating]  # half-widths of 95% intervals, along φ and across it
    tangential_margin: NDArray[np.floating]


@dataclass(frozen=True)
class CategoryView:
    levels: list[str]
    shares: NDArray[np.floating]


class VectorView(NamedTuple):
    """Some rows' `places` in a vector's components, their `sample`, and each sample's examples."""

    name: str
    places: NDArray[np.floating]
    sample: NDArray[np.integer]
    examples: tuple[NDArray[np.integer], ...]


class UnitView(NamedTuple):
    """A `quantity` in the rows of a `segment`. Its `values` are (samples, units), or NaN."""

    segment: str
    quantity: str
    names: list[str]
    values: NDArray[np.floating]


@dataclass(frozen=True, eq=False)
class PlotData:
    """Views of the leading columns and, unless the data was sketched, some of its rows.

    `witness` fits the witness function of two tables. If a `vector` leads the findings, it chooses
    the example rows, and `by_parts` draws its parts as columns for a user who asks for that.
    `beside` has the columns to show with the example rows. `sds` are the columns' scales.
    `in_segments` has views of findings' columns in their own rows, by column and segment.
    """

    views: Mapping[str, NumericView | CategoryView] = field(default_factory=dict)
    leading_pair: tuple[str, ...] = ()
    tables: tuple[Table, ...] = ()
    positions: tuple[NDArray[np.integer], ...] = ()
    witness: Callable[[Table, Table], Callable[[Table], NDArray[np.floating]]] | None = None
    vector: VectorView | None = None
    beside: tuple[Table, ...] = ()
    by_parts: "PlotData | None" = None
    units: tuple[UnitView, ...] = ()
    sds: Mapping[str, float] = field(default_factory=dict)
    in_segments: Mapping[tuple[str, str], Histograms | CategoryView] = field(default_factory=dict)

    @cached_property
    def overrepresented(self) -> tuple[NDArray[np.integer], ...]:
        """For each sample, the kept rows where the witness favours it most."""
        if self.vector:
            return self.vector.examples
        if self.witness is None:
            return ()
        x, y = self.tables
        f = self.witness(x, y)
        return np.argsort(-f(x))[:N_EXAMPLES], np.argsort(f(y))[:N_EXAMPLES]
