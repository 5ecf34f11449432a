"""What a comparison is judged on. Rows and sketches both come down to sums of features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats, Mask, add_by
from bochner.data.columns import is_missing
from bochner.data.table import About, Table
from bochner.design.design import Design, mantel_haenszel
from bochner.design.problem import Nuisance, Problem
from bochner.embeddings.components import View, views_of
from bochner.embeddings.feature_map import FeatureMap
from bochner.embeddings.grid import Grid
from bochner.embeddings.levels import bins_of
from bochner.embeddings.summary import Summary, ratio
from bochner.inference.heavy_rows import UnitWeights
from bochner.inference.random_groups import RandomGroups
from bochner.inference.resampling import FeatureSums
from bochner.results.estimates import ColumnEstimate, Estimates
from bochner.results.finding import Check
from bochner.results.plain import Note
from bochner.results.units import Units
from bochner.two_sample.counts import level_counts
from bochner.two_sample.differences import MIN_ALL_PAIRS
from bochner.two_sample.estimates import OTHER, estimate_columns
from bochner.two_sample.local import KeyedSums
from bochner.two_sample.profiles import Profile
from bochner.two_sample.ranks import EDGES_OF_ROWS
from bochner.two_sample.statistics import Statistic

if TYPE_CHECKING:
    from bochner.findings.kind import Draft

Fitted = TypeVar("Fitted", bound=Nuisance)


@dataclass(frozen=True, eq=False, kw_only=True)
class Sums:
    """Sums of features in `random_groups`, each of one sample and stratum, and what describes them.

    This is all that sketches give. Where there are `rows`, some questions are answered from those.

    Attributes
    ----------
    sources
        What is tested: the values first, then any pairs, ranks and missing cells.
    shown
        The same for descriptions, with both samples weighted to one mix of strata.
    new_levels
        For a sketch's categories, the levels outside its map whose names it has kept.
    centers
        For sketches in strata, each numeric column's centre in every stratum.
    weighted_sketch
        Whether sketched rows had sampling weights, as distinct from those that balance strata.
    nuisances
        What the adjustments have fitted.
    rows
        The rows, unless they were sketched.
    drawn, buckets, estimated
        For rows that were passed over: a sample of them, the design of their random groups, and
        the sums for `estimates`, in all rows and then by each category that the user named.
    strata
        For sketches with strata, the sums of each.
    differences
        For paired rows, the differences within pairs, and their sums.
    segments
        If segments were searched: the changes found, with p-values that allow for that search.
    sequential
        Whether the estimates must hold over repeated looks.
    """

    names: tuple[str, ...]
    random_groups: RandomGroups
    sources: list[FeatureSums]
    shown: list[FeatureSums]
    missing_columns: tuple[str, ...]
    left_out: dict[str, str]
    n_dropped: tuple[int, ...]
    checks: list[Check]
    notes: list[Note]
    details: Mapping[str, About]
    new_levels: dict[str, set[str]] = field(default_factory=dict)
    centers: Mapping[str, Floats] = field(default_factory=dict)
    weighted_sketch: bool = False
    nuisances: tuple[Nuisance, ...] = ()
    rows: Problem | None = None
    drawn: Problem | None = None
    buckets: Design | None = None
    estimated: Sequence[KeyedSums] = ()
    strata: Sequence["Sums"] = ()
    differences: tuple[Problem, list[FeatureSums]] | None = None
    segments: Sequence["Draft"] | None = None
    sequential: bool = False
    _profiles: dict[str, Profile] = field(default_factory=dict, init=False)

    @classmethod
    def of_strata(cls, strata: Sequence[Self]) -> Self:
        """Join the sums of each stratum's two sketches, which all share one feature map.

        Totals are not keyed by random group, and so both samples are weighted to one mix of strata.
        """
        if len(strata) == 1:
            return strata[0]
        weights = np.array([[part.weight.sum() for part in each.values.parts] for each in strata])
        sizes = np.array([[len(part.counts) for part in each.values.parts] for each in strata])
        sample, stratum = np.divmod(np.repeat(np.arange(sizes.size), sizes.T.ravel()), len(strata))
        fullest, sources = max(strata, key=lambda each: len(each.sources)), []
        for k, source in enumerate(fullest.sources):
            parts = [[each._part(k, j, source) for each in strata] for j in (0, 1)]
            factors = mantel_haenszel(weights).T
            sources.append(replace(source, parts=[*map(_stacked, parts, factors)]))
        groups = [each.random_groups for each in strata]
        order = np.concatenate([each.sample for each in groups]).argsort(kind="stable")
        joined = UnitWeights.joined([each.unit_weights for each in groups if each.unit_weights])
        units = UnitWeights(*(each[order] for each in joined))
        centers = np.array([each.features.encoding.center for each in strata])
        return replace(
            fullest,
            random_groups=RandomGroups(sample, stratum, sample >= 0, False, unit_weights=units),
            sources=sources,
            shown=sources,
            strata=strata,
            centers=dict(zip(fullest.features.encoding.numeric, centers.T, strict=True)),
            left_out={name: why for each in strata for name, why in each.left_out.items()},
            n_dropped=tuple(np.sum([each.n_dropped for each in strata], axis=0).tolist()),
            checks=[*dict.fromkeys(check for each in strata for check in each.checks)],
            notes=[*dict.fromkeys(note for each in strata for note in each.notes)],
            new_levels={
                name: {level for each in strata for level in each.new_levels[name]}
                for name in fullest.new_levels
            },
        )

    def _part(self, k: int, sample: int, like: FeatureSums) -> Summary:
        """Return a sample's part of a source. Counts of missing cells are 0 if there are none."""
        if k < len(self.sources):
            return self.sources[k].parts[sample]
        own, shapes = self.values.parts[sample], like.parts[sample].sums
        sums = {name: np.zeros((len(own.counts), *each.shape[1:])) for name, each in shapes.items()}
        return Summary(own.counts, sums, weights=own.weights)

    @property
    def some_rows(self) -> Problem | None:
        """The rows, or a sample of them, for what need not be precise."""
        return self.rows or self.drawn

    @property
    def design(self) -> Design | None:
        return self.rows.design if self.rows else self.buckets

    @property
    def settings(self) -> dict[str, Any]:
        """What a result records of how the data was resampled."""
        if self.rows:
            return self.rows.design.settings
        found: dict[str, Any] = {"resampled": "buckets of a sketch"}
        if self.buckets and self.drawn:
            found = self.buckets.settings | {"drawn_rows": [*self.drawn.n_rows]}
        elif n_others := int(self.random_groups.stratum.max()):
            found["n_strata"] = 1 + n_others
        if self.weighted_sketch if self.buckets else not self.values.counts_rows:
            found["effective_rows"] = [round(p.effective_rows, 1) for p in self.values.parts]
        return found

    @property
    def n_units(self) -> int:
        """How many independent units the smaller sample has."""
        return min(self.design.n_units if self.design else (p.n_rows for p in self.values.parts))

    @property
    def has_few_rows(self) -> bool:
        """Whether phases are too rough, so that rows are paired instead."""
        rows = self.rows
        return rows is not None and min(rows.n_rows) < MIN_ALL_PAIRS and not rows.design.paired

    @property
    def has_covariates(self) -> bool:
        """Whether the sums are of what covariates leave unexplained."""
        return self.some_rows is not None and self.some_rows.covariates is not None

    def restrict(self, statistics: Sequence[Statistic]) -> Sequence[Statistic]:
        """Return the statistics in a form that holds its level on these sums."""
        for each in self.nuisances:
            statistics = each.restrict(statistics)
        return statistics

    def nuisance(self, kind: type[Fitted]) -> Fitted | None:
        return next((each for each in self.nuisances if isinstance(each, kind)), None)

    @property
    def values(self) -> FeatureSums:
        return self.shown[0]

    @property
    def features(self) -> FeatureMap:
        return self.values.features

    @cached_property
    def views(self) -> list[View]:
        return views_of(self.features.encoding, self.details)

    def source(self, name: str) -> FeatureSums:
        return next(each for each in self.shown if each.has(name))

    @property
    def details_of_segments(self) -> Mapping[str, About]:
        """The `details` of all columns that a segment may name, which include the covariates."""
        z = self.some_rows.covariates if self.some_rows else None
        return self.details if z is None else {**self.details, **z.details}

    def units(self, name: str) -> Units:
        return Units(self.details.get(name, About()))

    @property
    def pairs_rows(self) -> bool:
        """Whether single rows are paired, and not whole groups."""
        if not (self.rows and (design := self.rows.design).paired):
            return False
        return design.partner is not None or sum(design.n_subjects) == len(design.sample)

    @property
    def among(self) -> str:
        """What a sentence starts with if its numbers are of residuals."""
        if self.has_covariates:
            return "among like rows, "
        return "within strata, " * ("n_strata" in self.settings)

    def weights(self, present: Mask) -> Floats | None:
        """Return weights that give some rows one mix of strata in both samples, and others 0."""
        assert self.rows is not None
        return self.rows.design.balanced(None if present.all() else present)

    def samples(self, *columns: Floats) -> list[tuple[Floats, Floats]]:
        """Return each sample's rows that have a value in all of some columns, and their weights."""
        assert self.rows is not None
        values, sample = np.array(columns, np.float64), self.rows.design.sample
        weights = self.weights(np.asarray(np.isfinite(values).all(axis=0)))
        weights = np.ones(len(sample)) if weights is None else weights
        sides = ((sample == j) & (weights > 0) for j in (0, 1))
        return [(values[:, own].clip(-1e100, 1e100), weights[own]) for own in sides]

    def covariances(self, columns: Mapping[str, Floats]) -> Floats:
        """Return each sample's covariance matrix of some columns, `among` like rows.

        It is partial on their strata's means, or on what the covariates predict of them.
        """
        assert self.rows is not None
        design, values = self.rows.design, np.array([*columns.values()], np.float64)
        if self.has_covariates:
            fitted = [x - self.residuals(n) for n, x in columns.items() if n in self.rows.residuals]
            values = np.vstack([values, *fitted])
        elif design.stratum is not None and not design.paired:
            weights = np.asarray(self.weights(np.asarray(np.isfinite(values).all(axis=0))))
            sums = add_by((np.where(weights > 0, values, 0) * weights).T, design.stratum).T
            values -= ratio(sums, np.bincount(design.stratum, weights))[:, design.stratum]
        found, k = [], len(columns)
        for x, weights in self.samples(*values):
            shares = ratio(weights, weights.sum())
            x = ((x - (x @ shares)[:, None]) * shares**0.5).T
            x, z = x[:, :k], x[:, k:]
            z = z[:, np.abs(z).sum(axis=0) > 1e-6 * np.abs(x).sum(axis=0).min()]  # not rounding
            residuals = x - z @ np.linalg.lstsq(z, x, 1e-9)[0]
            found.append(residuals.T @ residuals)
        return np.array(found)

    def residuals(self, name: str) -> Floats:
        """Return the values that a numeric column's features saw, for the rows of both samples."""
        assert self.some_rows is not None
        return np.asarray(self.some_rows.adjusted.column(name), np.float64)

    def phi(self, j: int) -> Any:
        """Return each sample's characteristic function of an encoded column."""
        return np.array([part.mean("axes", [j])[0] for part in self.values.parts])

    def missing_shares(self, name: str) -> Floats:
        """Return the share of a column's cells that each sample lacks."""
        if name not in self.missing_columns or not any(each.has("missing") for each in self.shown):
            return np.zeros(2)
        j = self.missing_columns.index(name)
        return np.array([part.mean("missing", [j])[0, 0] for part in self.source("missing").parts])

    def level_shares(self, name: str) -> tuple[list[str], Floats]:
        """Return a category's levels, and their shares in each sample. The last is "all others"."""
        known, counts = self.features.encoding.levels[name], level_counts(self.values, name)
        counts = np.column_stack([counts[:, : len(known)], counts[:, len(known) :].sum(axis=1)])
        used = np.append(counts[:, :-1].any(axis=0), True)
        shares = ratio(counts[:, used], counts.sum(axis=1, keepdims=True))
        return [*compress(known, used), OTHER], shares

    def new_shares(self, name: str) -> dict[str, Floats]:
        """Return the shares of a category's `new_levels`, the one that differs most first."""
        known, counts = self.features.encoding.levels[name], level_counts(self.values, name)
        levels = sorted(self.new_levels.get(name, set()).difference(known))
        own = counts[:, bins_of(levels, known, counts.shape[1])]
        shares = zip(levels, ratio(own, counts.sum(axis=1, keepdims=True)).T, strict=True)
        return dict(sorted(shares, key=lambda each: -np.ptp(each[1] ** 0.5)))

    @cached_property
    def estimates(self) -> Estimates:
        return estimate_columns(self)

    @cached_property
    def estimates_by_column(self) -> dict[str, dict[str | None, ColumnEstimate]]:
        """Each column's estimates by level, and that of its mean under None."""
        found: dict[str, dict[str | None, ColumnEstimate]] = {}
        for each in self.estimates:
            if not each.segment:
                found.setdefault(each._of[0], {})[each._of[1]] = each
        return found

    @cached_property
    def estimates_by_segment(self) -> dict[tuple[str, str], ColumnEstimate]:
        """The estimates within the levels that the user named, by their segment and column."""
        rows = self.some_rows
        if not (rows and rows.segment_by) or any(n.allowed for n in self.nuisances):
            return {}  # beyond an instrument's map, values are not those that the user has
        return {(each.segment, each.column): each for each in self.estimates if each.segment}

    @cached_property
    def piled_at_an_end(self) -> set[str]:
        """The numeric columns whose least or greatest value may repeat, and so need a `profile`."""
        names = self.features.encoding.numeric
        if not (self.rows and names):
            return set(names)
        found = (_repeats_an_end(table.select(names)) for table in self.rows.tables.values())
        return set(compress(names, np.any([*found], axis=0)))

    def profile(self, name: str) -> Profile:
        """Return a numeric column's values in both samples, in the user's units."""
        if name not in self._profiles:
            self._profiles[name] = Profile.of(*self._cells(name), self._n_filled(name))
        return self._profiles[name]

    def _cells(self, name: str) -> tuple[Grid, list[Floats]]:
        """Return a grid for a column, and each sample's sums in it."""
        if self.rows is None:
            totals = [part.totals[f"values of {name}"] for part in self.values.parts]
            return self.features.grids[name], totals
        tables, design = self.rows.tables.values(), self.rows.design
        weights = None if design.is_plain else self.weights(~is_missing(self.rows.column(name)))
        grid = Grid.of_pooled(tables, name, EDGES_OF_ROWS)
        own = [None, None] if weights is None else self.rows.by_table(weights)
        return grid, [*map(grid.count, (np.asarray(table[name]) for table in tables), own)]

    def _n_filled(self, name: str) -> Floats:
        """Return each sample's effective number of rows that have a value in a column."""
        parts, j = self.values.parts, self.features.encoding.numeric.index(name)
        filled = [part.present("moments", [j]).sum() / part.weight.sum() for part in parts]
        return np.array([part.effective_rows for part in parts]) * filled


def _stacked(strata: Sequence[Summary], factors: Floats) -> Summary:
    """Put the groups of some summaries one after another, each with its weights times a factor."""
    parts = [*map(Summary.scaled, strata, factors)]
    sums = {name: np.concatenate([p.sums[name] for p in parts]) for name in parts[0].sums}
    totals = {name: np.sum([p.totals[name] for p in parts], axis=0) for name in parts[0].totals}
    absent = {
        name: np.concatenate([p.absent.get(name, np.zeros((len(p.counts), *shape))) for p in parts])
        for name, shape in {k: v.shape[1:] for p in parts for k, v in p.absent.items()}.items()
    }
    counts = np.concatenate([p.counts for p in parts])
    weights = np.vstack([np.c_[p.weight, p.squared_weight] for p in parts])
    return Summary(counts, sums, totals, absent, weights)


def _repeats_an_end(table: Table) -> NDArray[np.bool_]:
    """Say for each column whether its least or its greatest finite value occurs twice."""
    ends, counts = [], []
    for rows in table.runs():
        part = np.array([column[rows] for column in table.columns.values()], np.float64)
        if table.has_missing:
            part[np.isinf(part)] = np.nan
        ends.append([np.fmax.reduce(part, axis=1), -np.fmin.reduce(part, axis=1)])
        counts.append([(part == each[:, None]).sum(axis=1) for each in ends[-1] * np.c_[[1, -1]]])
    return (np.sum(counts, axis=0, where=ends == np.fmax.reduce(ends)) > 1).any(axis=0)
