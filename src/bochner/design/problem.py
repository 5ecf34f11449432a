"""Samples, their design, and their values before and after adjustment."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Codes, Floats, Mask, add_by, narrow, spans
from bochner._compute.engine import Engine
from bochner._errors import InputError
from bochner._text import naturally
from bochner.data.columns import Column, Labels, concatenate, in_range, is_missing, with_missing
from bochner.data.encoding import Encoding
from bochner.data.table import (
    About,
    Names,
    Table,
    find_all,
    pick,
    spread_rows,
    stack,
    take_pooled,
    with_columns,
)
from bochner.design.options import DesignOptions
from bochner.design.partitions import Partition, partitions_by
from bochner.design.study import Study, fit_encoding
from bochner.embeddings.feature_map import FeatureMap, fill_from_column
from bochner.embeddings.summary import Summary
from bochner.inference.random_groups import RandomGroups
from bochner.inference.resampling import FeatureSums
from bochner.kernels import Gaussian, Kernel, octave_ladder
from bochner.results.finding import Check, Segment

if TYPE_CHECKING:
    from bochner.two_sample.statistics import Statistic

Numbers = Mapping[str, NDArray[Any]]
"""Numeric columns by name, each with the rows of all samples."""


class Nuisance:
    """An effect of no interest, as an adjustment has fitted it.

    The later stages know an adjustment only through these methods. Each does nothing by default.
    """

    @property
    def fitted_columns(self) -> Collection[str]:
        """The columns that carry the errors of this fit, which a search would find."""
        return ()

    @property
    def allowed(self) -> Mapping[str, Collection[str]]:
        """For each column that was mapped onto A's, whether by an "offset", a "gain" or both."""
        return {}

    @property
    def controls(self) -> Floats | None:
        """Standardised functions of the covariates that any feature's mean may follow."""
        return None

    def residualise(self, columns: Numbers) -> Numbers:
        """Return columns less this effect. A later adjustment asks this for those it changes."""
        return columns

    def scale(self, name: str, own: float) -> float:
        """Return the scale at which features may see a column whose spread is `own`."""
        return own

    def correct(self, sums: Sequence[FeatureSums], problem: "Problem") -> Sequence[FeatureSums]:
        """Return the sums of a problem's features with the errors of this fit put into them."""
        return sums

    def more_sums(self, problem: "Problem", random_groups: RandomGroups) -> list[FeatureSums]:
        """Return the sums of any features that this fit adds."""
        return []

    def restrict(self, statistics: Sequence["Statistic"]) -> Sequence["Statistic"]:
        """Return the statistics in a form that holds its level after this fit."""
        return statistics


@dataclass(frozen=True, eq=False)
class Problem(Study):
    """Samples to compare. Ranks, counts and checks see the `tables`; features see them `adjusted`.

    Attributes
    ----------
    kernels
        The user's, if any.
    covariates
        Those that `given` names, with the rows of all samples.
    strata
        The columns that name the user's strata, with all rows that the first table came with.
    beside
        The columns to show beside example rows, with all rows that each table came with.
    groups
        The names of the user's groups, likewise.
    residuals, nuisances
        The columns that adjustments have changed, and what those have fitted, in order.
    checks
        The faults for which columns were left out.
    random_groups
        The resampling groups, once a fit has been made in them.
    segment_by
        The categories whose levels the user asks about, or None if no segments are to be tested.
    """

    kernels: tuple[Kernel, ...] = ()
    covariates: Table | None = None
    strata: Mapping[str, Labels] = field(default_factory=dict)
    beside: tuple[Table, ...] = ()
    groups: tuple[Labels, ...] = ()
    residuals: Numbers = field(default_factory=dict)
    nuisances: tuple[Nuisance, ...] = ()
    random_groups: RandomGroups | None = None
    checks: tuple[Check, ...] = ()
    segment_by: Sequence[str] | None = None

    def partitions(self) -> Iterator[tuple[Partition, Codes]]:
        """Yield each way of dividing the rows into cells of like ones, with every row's cell."""
        stratum = self.design.stratum
        if self.covariates is not None:
            yield from partitions_by(self.covariates)
        elif stratum is not None and stratum.any() and not self.design.paired:
            yield Partition(self.levels_of(stratum)), stratum

    def categories(self) -> Table:
        """Return the categories among the columns, the covariates and the strata."""
        first, stratum = next(iter(self.tables.values())), self.design.stratum
        found = {n: self.column(n) for n, c in first.columns.items() if isinstance(c, Labels)}
        if self.covariates is not None:
            found |= {n: c for n, c in self.covariates.columns.items() if isinstance(c, Labels)}
        elif stratum is not None and not self.design.paired:
            cells = self.levels_of(stratum)
            found |= {n: Labels.from_values(c[n] for c in cells).at(stratum) for n in cells[0]}
        return Table(found, len(self.positions))

    def segmented_by(self, names: Sequence[str]) -> Self:
        """Ask for segments to be tested, among them the levels of some categories.

        Those forget their order, if they had one, so that a change of mix is one of shares.
        """
        ordered = [n for n in pick(self.columns, names) if self.details.get(n, About()).order]
        ranks = {name: np.nan_to_num(np.asarray(self.column(name)), nan=-1) for name in ordered}
        problem = (
            self.with_columns(
                {n: Labels(r.astype(np.int32), self.details[n].order) for n, r in ranks.items()}
            )
            if ordered
            else self
        )
        known = problem.categories().names if names else ()
        for name in names:
            if not pick(known, name):
                why = f": it is {self.left_out[name]}" if name in self.left_out else ""
                raise InputError(
                    f"{name!r} cannot give `segments`{why}. They must be the levels of a category "
                    "that both tables have. Cut a column of numbers into ranges first."
                )
        return replace(problem, segment_by=find_all(known, names))

    def named_levels(self) -> Iterator[tuple[Segment, Mask]]:
        """Yield each level that the user asks about, with its rows."""
        for name in self.segment_by or ():
            partition, level = Partition.by(self.categories().select([name]), 2)
            for i, cell in sorted(enumerate(partition.cells), key=lambda c: naturally(c[1][name])):
                yield cell, level == i

    def rows_in(self, segment: Segment) -> Mask:
        """Say which rows meet all the conditions of a segment."""
        known = {
            **(self.covariates.columns if self.covariates else {}),
            **self.categories().columns,
        }
        inside = np.ones(len(self.positions), bool)
        for name, held in segment.items():
            column = known[name] if name in known else self.column(name)
            if held is None:
                inside &= is_missing(column)
            elif isinstance(column, Labels):
                inside &= column.positions([held]) == 0
            elif not isinstance(held, tuple):
                inside &= column == held
            else:
                inside &= in_range(column, held)
        return inside

    def levels_of(self, stratum: Codes) -> list[dict[str, Any]]:
        """Return the levels that make each stratum, where they are known."""
        first = self.positions[np.unique(stratum, return_index=True)[1]]
        levels = {name: column[first].tolist() for name, column in self.strata.items()}
        return [{name: own[i] for name, own in levels.items()} for i in range(len(first))]

    @property
    def adjusted(self) -> "Problem":
        """The same problem with the residuals in place of their columns."""
        return self._with_residuals if self.residuals else self

    @cached_property
    def _with_residuals(self) -> "Problem":
        return replace(self.with_columns(self.residuals), residuals={})

    def with_columns(self, columns: Mapping[str, Column]) -> Self:
        """Replace or add columns, each given with the rows of all samples."""
        cut = self.n_rows[0]
        parts = [slice(None)] if len(self.tables) == 1 else [slice(cut), slice(cut, None)]
        tables = {
            source: with_columns(t, {n: c[rows] for n, c in columns.items()})
            for (source, t), rows in zip(self.tables.items(), parts, strict=True)
        }
        return replace(self, tables=tables)

    def residualise(self, columns: Numbers) -> Numbers:
        """Return other values of some columns less the effects that have been fitted so far."""
        for nuisance in self.nuisances if columns else ():
            columns = nuisance.residualise(columns)
        return columns

    def correct(self, sums: Sequence[FeatureSums]) -> list[FeatureSums]:
        """Put the errors of all fits into sums of this problem's features."""
        for nuisance in self.nuisances:
            sums = nuisance.correct(sums, self)
        return [*sums]

    def whole_pairs(self) -> Self:
        """Blank the partner of each blank cell. Missing cells are counted in the tables `whole`."""
        if self.design.partner is None:
            return self
        columns: dict[str, Column] = {}
        for name in self.columns:
            if any(table.n_missing[name] for table in self.tables.values()):
                lone = ~self.design.matched(~is_missing(column := self.column(name)))
                columns[name] = (
                    column.at(np.where(lone, -1, np.arange(len(lone))))
                    if isinstance(column, Labels)
                    else with_missing(column, lone)
                )
        return self.with_columns(columns) if columns else self

    def within_strata(self) -> Self:
        """Move every stratum to one median, so that scales are those within the strata."""
        if self.design.stratum is None or self.design.paired:
            return self
        effect = StratumEffect(self.design.stratum)
        numbers = {
            name: c for name in self.columns if not isinstance(c := self.column(name), Labels)
        }
        return replace(self, residuals=effect.residualise(numbers), nuisances=(effect,))

    def take(self, keep: NDArray[np.bool_]) -> Self:
        """Keep some rows with their residuals. What was fitted to all rows no longer applies."""
        return replace(
            super().take(keep),
            covariates=None if self.covariates is None else self.covariates.take(keep),
            residuals={name: column[keep] for name, column in self.residuals.items()},
            nuisances=(),
            random_groups=None,
        )

    def _values(self) -> Iterator[Column]:
        yield from super()._values()
        yield from () if self.covariates is None else self.covariates.columns.values()

    def _reordered(self, order: Codes) -> Self:
        covariates = None if self.covariates is None else self.covariates.take(order)
        return replace(super()._reordered(order), covariates=covariates)

    @property
    def searchable(self) -> list[str]:
        """The columns that carry no errors of a fit."""
        fitted = {name for each in self.nuisances for name in each.fitted_columns}
        return [name for name in self.columns if name not in fitted]

    def assign(self, rng: np.random.Generator) -> RandomGroups:
        return self.random_groups or self.design.assign(rng, width=self.adjusted.encoding.width)

    def column(self, name: str) -> Column:
        """Return a column with the rows of all samples."""
        return concatenate([table[name] for table in self.tables.values()])

    @cached_property
    def encoding(self) -> Encoding:
        own = fit_encoding(list(self.tables.values()), self.kernels)
        for nuisance in self.nuisances:
            own = replace(own, scale=tuple(map(nuisance.scale, own.numeric, own.scale)))
        return own

    @property
    def columns(self) -> tuple[str, ...]:
        return next(iter(self.tables.values())).names

    @property
    def shared_columns(self) -> tuple[str, ...]:
        """The columns that every table has, also those whose values are left out."""
        first, *others = self.whole.values()
        return tuple(name for name in first.names if all(name in t.columns for t in others))

    @property
    def details(self) -> Mapping[str, About]:
        return next(iter(self.tables.values())).details

    def pooled(self, most: int | None = None) -> NDArray[np.float64]:
        """Return the encoded rows of each sample in turn, or `most` of them from all over."""
        return self.encoded(spread_rows(len(self.positions), most or len(self.positions)))

    def encoded(self, rows: NDArray[Any], *, single: bool = False) -> NDArray[Any]:
        """Return some encoded rows by their places in the design, perhaps in `single` precision."""
        encoding, order, start = self.encoding, np.argsort(rows), 0
        found = np.empty((len(rows), encoding.width), np.float32 if single else np.float64)
        for run in spans(len(encoding.names), 128):  # columns, whose copies stay in the cache
            own = encoding.select({*encoding.names[run]})
            some = take_pooled([t.bare(own.names) for t in self.tables.values()], rows[order])
            for places, columns in own.by_columns(some):
                values = narrow(columns) if single else columns
                found[order[places], start : start + own.width] = values.T
            start += own.width
        return found

    @cached_property
    def fitted_kernels(self) -> list[Kernel]:
        """The user's kernels with their bandwidths filled in, or a ladder of Gaussians."""
        some = fill_from_column(self.pooled(500))
        if not np.ptp(some, axis=0).any():  # rare values can escape a subsample
            some = fill_from_column(self.pooled())
        if self.kernels:
            return [kernel.fit(some) for kernel in self.kernels]
        return [Gaussian(bandwidth) for bandwidth in octave_ladder(some)]

    def summarize(
        self,
        features: FeatureMap,
        random_groups: RandomGroups,
        engine: Engine,
        *,
        balanced: bool = False,
    ) -> FeatureSums:
        """Sum the features. For descriptions, weights can be `balanced` over the strata."""
        parts = zip(
            self.tables.values(), self.grouped(random_groups, balanced=balanced), strict=True
        )
        sums = [features.summarize(table, codes, n, engine, w) for table, (codes, n, w) in parts]
        return FeatureSums(features, sums)

    def summarize_values(
        self,
        name: str,
        values: NDArray[np.float64],
        features: FeatureMap,
        random_groups: RandomGroups,
    ) -> FeatureSums:
        """Sum features that are given for each row, as (rows, blocks, m). NaN is no value."""
        assert random_groups.of_row is not None
        of_row, given = random_groups.of_row, self.design.summing_weights()
        weights = np.ones(len(values)) if given is None else given
        missing = np.isnan(values).any(axis=2, keepdims=True)
        sums, absent = (
            {name: add_by(weights[:, None, None] * each, of_row)}
            for each in (np.where(missing, 0, values), missing)
        )
        totals = None if given is None else add_by(np.c_[given, given**2], of_row)
        counts = np.bincount(of_row).astype(float)
        return FeatureSums(features, [Summary(counts, sums, {}, absent, totals)])

    def grouped(
        self, random_groups: RandomGroups, *, balanced: bool = False
    ) -> Iterator[tuple[Codes, int, Any]]:
        """Yield each table's groups, numbered from 0, how many it has, and its rows' weights."""
        assert random_groups.of_row is not None
        weights = self.design.balanced() if balanced else self.design.summing_weights()
        counts = np.bincount(random_groups.sample * (len(self.tables) > 1)).tolist()
        for j, (codes, n) in enumerate(
            zip(self.by_table(random_groups.of_row), counts, strict=True)
        ):
            yield codes - sum(counts[:j]), n, None if weights is None else self.by_table(weights)[j]

    def copy_of(self, most: int) -> "Problem":
        """Return about `most` rows of each sample or fewer, which share nothing with the data."""
        design = self.design
        keep = np.zeros(len(design.sample), bool)
        for start, n_rows in zip((0, self.n_rows[0]), self.n_rows, strict=True):
            keep[start + spread_rows(n_rows, most)] = True
        if design.partner is not None:
            keep = np.isin(design.partner, design.partner[keep & (design.sample == 0)])
        keep = design.matched(keep)
        parts = zip(self.tables.items(), self.by_table(keep), strict=True)
        tables = {name: table.take(own) for (name, table), own in parts}
        design, positions = design.take(keep), self.positions[keep]
        return Problem(tables, design, positions, tables, self.left_out, self.n_dropped)

    def differences(self, rng: np.random.Generator) -> tuple["Problem", Codes]:
        """Return the samples (x − y)/2 and (y − x)/2 of paired rows, and which rows those are.

        If x and y are one signal plus symmetric noise, these two have one distribution. So any
        statistic of them gives an exact test of the signal. Categories stay as they are. It is of
        the raw values: a pair already allows for all that its rows share.
        """
        in_x, in_y, design = self.design.pair_rows(rng)
        rows, whole = np.append(in_x, in_y), stack(list(self.tables.values()))
        columns: dict[str, Column] = {
            name: c[rows] if isinstance(c, Labels) else _halves(c[in_x], c[in_y])
            for name, c in whole.columns.items()
        }
        halves = map(Table(columns, len(rows)).take, np.split(np.arange(len(rows)), 2))
        tables = dict(zip(self.tables, halves, strict=True))
        pairs = replace(self, tables=tables, design=design, positions=self.positions[rows])
        return replace(pairs, residuals={}), rows


@dataclass(frozen=True, eq=False)
class StratumEffect(Nuisance):
    """How far each stratum's median lies from that of all rows."""

    stratum: Codes

    def residualise(self, columns: Numbers) -> Numbers:
        return {name: self._centred(column) for name, column in columns.items()}

    def _centred(self, column: NDArray[Any]) -> NDArray[Any]:
        if not (present := ~is_missing(column)).any():
            return column
        values, codes = column[present].astype(np.float64), self.stratum[present]
        counts = np.bincount(codes, minlength=self.stratum.max() + 1)
        middles = (np.cumsum(counts) - counts // 2 - 1).clip(0)
        medians = values[np.lexsort((values, codes))][middles]
        return column - medians[self.stratum] + np.median(values)


def complete_problem(
    x: Any,
    y: Any,
    options: DesignOptions | None = None,
    *,
    nan_policy: str,
    least: int = 2,
    kernel: Kernel | Sequence[Kernel] | None = None,
    columns: Names = None,
) -> Problem:
    """Return complete, matched samples, and warn of all that takes no part."""
    problem = Problem.of_samples(
        {"`x`": x, "`y`": y}, options or DesignOptions(groups=False), columns=columns
    )
    problem = problem.complete(nan_policy=nan_policy, least=least)
    kernels: Any = (
        () if kernel is None else kernel if isinstance(kernel, list | tuple) else [kernel]
    )
    if not all(isinstance(each, Kernel) for each in kernels):
        raise InputError(
            f"`kernel` must be one of bochner.kernels, such as Gaussian(); got {kernel!r}."
        )
    return replace(problem, kernels=tuple(kernels)).in_canonical_order()


def _halves(x: NDArray[Any], y: NDArray[Any]) -> NDArray[np.float64]:
    with np.errstate(invalid="ignore"):
        half = x.astype(np.float64) / 2 - y.astype(np.float64) / 2
        half[np.abs(half) < 2 * np.spacing(np.abs(x), dtype=np.float64)] = 0  # as 0.1 + 0.2 − 0.3
    return np.append(half, -half)
