"""What a comparison is judged on. Rows and sketches both come down to this."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner.comparison.checks import Check
from bochner.comparison.given.account import Mix
from bochner.comparison.profiles import Profile
from bochner.comparison.units import Units
from bochner.data.table import About, Table
from bochner.embeddings.components import View, views_of
from bochner.embeddings.feature_map import FeatureMap
from bochner.embeddings.grid import Grid
from bochner.embeddings.summary import Summary, ratio
from bochner.inference.buckets import Buckets
from bochner.inference.combine import Floats
from bochner.inference.notes import Note
from bochner.inference.nulls import Summaries
from bochner.two_sample.counts import level_counts
from bochner.two_sample.ranks import EDGES_OF_ROWS
from bochner.two_sample.samples import Samples


@dataclass(frozen=True, eq=False)
class Evidence:
    """Sums of features in `buckets`, with what is needed to describe them.

    Attributes
    ----------
    sources
        What is tested: the values first, then any pairs, ranks and missing cells.
    shown
        The same for descriptions, with both samples weighted to one mix of strata.
    rows
        The rows, unless they were sketched.
    differences
        For paired rows, the differences within pairs, and their sums.
    new_levels
        For a sketch's categories, a level outside its map that differs much, and its shares.
    mix
        With covariates, how they differ. The sums are then of what they leave unexplained.
    beside
        Each sample's columns to show beside example rows.
    """

    names: tuple[str, ...]
    buckets: Buckets
    sources: list[Summaries]
    shown: list[Summaries]
    gap_columns: tuple[str, ...]
    left_out: dict[str, str]
    n_dropped: tuple[int, ...]
    checks: list[Check]
    notes: list[Note]
    details: Mapping[str, About]
    rows: Samples | None = None
    differences: tuple[Samples, list[Summaries]] | None = None
    new_levels: dict[str, tuple[str, Floats]] = field(default_factory=dict)
    mix: Mix | None = None
    beside: tuple[Table, ...] = ()
    _profiles: dict[str, Profile] = field(default_factory=dict)

    @property
    def values(self) -> Summaries:
        return self.shown[0]

    @property
    def features(self) -> FeatureMap:
        return self.values.features

    @cached_property
    def views(self) -> list[View]:
        return views_of(self.features.encoding, self.details)

    def source(self, name: str) -> Summaries:
        return next(each for each in self.shown if each.has(name))

    def units(self, name: str) -> Units:
        return Units(self.details.get(name, About()))

    def phi(self, j: int) -> Any:
        """Return each sample's characteristic function of an encoded column."""
        return np.array([part.mean("axes", [j])[0] for part in self.values.parts])

    def level_shares(self, name: str) -> tuple[list[str], Floats]:
        """Return a category's levels, and their shares in each sample. The last is "all others"."""
        known, counts = self.features.encoding.levels[name], level_counts(self.values, name)
        counts = np.column_stack([counts[:, : len(known)], counts[:, len(known) :].sum(axis=1)])
        used = np.append(counts[:, :-1].any(axis=0), True)
        shares = ratio(counts[:, used], counts.sum(axis=1, keepdims=True))
        return [*compress(known, used), "(other)"], shares

    @cached_property
    def piled_at_an_end(self) -> set[str]:
        """The numeric columns whose least or greatest value may repeat, and so need a `profile`."""
        names = self.features.encoding.numeric
        if self.rows is None or not names:
            return set(names)
        found = (_repeats_an_end(table.select(names)) for table in self.rows.tables.values())
        return set(compress(names, np.any([*found], axis=0)))

    def profile(self, name: str) -> Profile:
        """Return a numeric column's values in both samples, in the user's units."""
        if name not in self._profiles:
            self._profiles[name] = self._profile(name)
        return self._profiles[name]

    def _profile(self, name: str) -> Profile:
        parts, encoding = self.values.parts, self.features.encoding
        j = encoding.numeric.index(name)
        filled = [part.present("moments", [j]).sum() / part.weight.sum() for part in parts]
        n_rows = np.array([part.effective_rows for part in parts]) * filled
        if rows := self.rows:
            columns = [np.asarray(table[name]) for table in rows.tables.values()]
            grid = Grid.of_pooled(rows.tables.values(), name, EDGES_OF_ROWS)
            weights = rows.design.balanced()
            own = [None, None] if weights is None else rows.by_table(weights)
            return Profile.of(grid, [*map(grid.count, columns, own)], n_rows)
        totals = [part.totals[f"values of {name}"] for part in parts]
        return Profile.of(self.features.grids[name], totals, n_rows)


def _repeats_an_end(table: Table) -> NDArray[np.bool_]:
    """Say for each column whether its least or its greatest finite value occurs twice."""
    ends, counts = [], []
    for rows in table.runs():
        part = np.array([column[rows] for column in table.columns.values()], np.float64)
        if table.has_gaps:
            part[np.isinf(part)] = np.nan
        ends.append([np.fmax.reduce(part, axis=1), -np.fmin.reduce(part, axis=1)])
        counts.append([(part == each[:, None]).sum(axis=1) for each in ends[-1] * np.c_[[1, -1]]])
    return (np.sum(counts, axis=0, where=ends == np.fmax.reduce(ends)) > 1).any(axis=0)


def moments_of(summary: Summary, j: int) -> tuple[float, float]:
    """Return the mean and variance of an encoded column."""
    if j < (d := summary.sums["moments"].shape[1]):
        mean, square = summary.mean("moments", [j])[0]
    else:
        mean = square = summary.mean("levels")[0, j - d]
    return float(mean), max(float(square - mean**2), 0.0)
