"""A problem whose rows are not held, but passed over in batches as often as need be.

Whatever has to be chosen or fitted is so on a sample, which is a `Problem` like any other. Each
adjustment then adds a step that maps a `Batch`, and each pass adds up a function of the batches.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from bochner._arrays import Codes, Floats, Mask, spans
from bochner._compute.engine import Engine
from bochner.data.columns import Column, Labels
from bochner.data.fitted import match_fitted
from bochner.data.samples import HASHED, hash_of
from bochner.data.table import Table, stack, with_columns
from bochner.design.census import Census, Keys, unit_keys, weighted_rows
from bochner.design.design import Design, are_alike, mantel_haenszel
from bochner.design.options import DesignOptions
from bochner.design.problem import Numbers, Problem
from bochner.inference.random_groups import RandomGroups
from bochner.results.plain import Note
from bochner.sketches.sketching import Source

FEWEST_ROWS = 640  # of a sample, for 32 random groups
_ROWS_IN_A_GROUP = 20  # so that chance leaves one in 500 million empty
_RANDOM_GROUPS = 128  # of each sample
_AT_ONCE = 2**18  # cells; a bound on each thread's memory
OWN_GROUPS = 256  # up to so many units have a random group each


class Batch(NamedTuple):
    """Some rows of the sample `side`, with the fields of a `Problem`.

    `whole` has the columns whose gaps are counted, and `group` each row's random group in its
    sample. `balance` is the factor by which a pair's two sides get one weight.
    """

    side: int
    table: Table
    covariates: Table
    whole: Table
    group: Codes
    weight: Floats
    balance: Floats
    residuals: Numbers

    def take(self, keep: Mask) -> "Batch":
        if keep.all():
            return self
        tables = (each.take(keep) for each in (self.table, self.covariates, self.whole))
        arrays = (each[keep] for each in (self.group, self.weight, self.balance))
        residuals = {name: column[keep] for name, column in self.residuals.items()}
        return Batch._make([self.side, *tables, *arrays, residuals])


@dataclass(frozen=True, eq=False)
class Buckets(Design):
    """A design whose "rows" are random groups, which hold so many units in each sample."""

    counts: Sequence[int] = ()

    @property
    def n_units(self) -> list[int]:
        return [*self.counts]

    @property
    def hold_one_unit(self) -> bool:
        return sum(self.counts) == len(self.sample)

    @property
    def settings(self) -> dict[str, Any]:
        buckets = {} if self.hold_one_unit else {"n_buckets": np.bincount(self.sample).tolist()}
        return super().settings | buckets


@dataclass(frozen=True, eq=False)
class Reader:
    """Makes one sample's rows a `Batch`, in a way that needs no other batch.

    Attributes
    ----------
    table, covariates
        The problem's own, which show each column's kind and levels.
    keys, balance
        The units, which are dealt to `n_groups` in turn, and for pairs each one's factor.
    """

    side: int
    options: DesignOptions
    table: Table
    covariates: Table
    counted: Sequence[str]
    n_groups: int
    keys: Keys
    balance: Floats | None
    mean_weight: float

    def __call__(self, rows: Table, source: str, rng: np.random.Generator) -> Batch:
        rows, weight = weighted_rows(rows, self.options, source)
        balance = np.ones(len(rows))
        if (keys := unit_keys(rows, self.options, source)) is None:
            group = rng.integers(self.n_groups, size=len(rows))
        else:
            place = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
            listed = self.keys[place] == keys
            group = np.where(listed, place, (keys >> np.uint64(32)).astype(int)) % self.n_groups
            balance = balance if self.balance is None else self.balance[place] * listed
        table, z = (columns_like(each, rows, source) for each in (self.table, self.covariates))
        own = {name: rows[rows.find(name, source)] for name in self.counted}
        whole = Table(own, len(rows))
        batch = Batch(self.side, table, z, whole, group, weight / self.mean_weight, balance, {})
        return batch.take(balance > 0)


def columns_like(model: Table, rows: Table, source: str) -> Table:
    """Return the columns of a model. Levels beyond its own join its sets of rarer ones."""
    if not model.names:
        return Table({}, len(rows))
    table = match_fitted(rows, model, source, "the rows that were drawn")
    labels = ((name, own) for name, own in model.columns.items() if isinstance(own, Labels))
    return with_columns(table, {name: _in_levels(table[name], own.levels) for name, own in labels})


def _in_levels(column: Column, levels: tuple[str, ...]) -> Labels:
    if not isinstance(column, Labels):  # the ranks of an ordered category that gives `segments`
        return Labels(np.nan_to_num(column, nan=-1).astype(np.int32), levels)
    known, sets = {*levels}, [v for v in levels if v.startswith(HASHED.partition("{")[0])]
    return column.rename(
        sets[hash_of(v) % len(sets)] if sets and v not in known else v for v in column.levels
    )


Step = Callable[[Batch], Batch]


@dataclass(frozen=True, eq=False)
class Passes:
    """Two `sources`, the `problem` of a sample of them, and the `steps` that adjust each batch.

    Attributes
    ----------
    drawn
        For each source, which rows of its sample are there by chance, and not by being unusual.
    design
        That of all rows.
    """

    sources: Mapping[str, Source]
    problem: Problem
    drawn: Sequence[Mask]
    design: Buckets
    n_rows: Sequence[int]
    readers: Sequence[Reader]
    engine: Engine
    progress: bool
    steps: Sequence[Step] = ()

    @classmethod
    def of(
        cls,
        sources: Mapping[str, Source],
        censuses: Sequence[Census],
        problem: Problem,
        options: DesignOptions,
        engine: Engine,
        progress: bool,
    ) -> Self:
        keys, balance = [each.units.keys for each in censuses], [None, None]
        counts = [each.units.number or each.n_used for each in censuses]
        if paired := options.paired is not False:
            shared, *places = np.intersect1d(keys[0], keys[1], True, return_indices=True)
            totals = [
                c.units.weights[own] * c.n_used / c.weight
                for c, own in zip(censuses, places, strict=True)
            ]
            units = problem.design.units
            lone = [
                f"{n - len(shared):,} {units} of {s}" for s, n in zip(sources, counts, strict=True)
            ]
            text = f"{' and '.join(lone)} have no partner, and were left out."
            notes = [each for each in problem.notes if each.kind != "unpaired"]
            notes += [Note(text, "unpaired")] * (max(counts) > len(shared))
            problem, keys, counts = (
                replace(problem, notes=tuple(notes)),
                [shared] * 2,
                [len(shared)] * 2,
            )
            balance = [*mantel_haenszel(np.transpose(totals)).T]
        if options.groups is None:
            sizes = [min(n // _ROWS_IN_A_GROUP, _RANDOM_GROUPS) for n in counts]
        else:
            sizes = [n if n <= OWN_GROUPS else _RANDOM_GROUPS for n in counts]
        sample = np.repeat([0, 1], sizes)
        design = Buckets(
            sample,
            np.arange(len(sample)),
            np.tile(np.arange(sizes[0]), 2) if paired else None,
            paired=paired,
            resampled=problem.design.resampled,
            noun=problem.design.noun,
            counts=counts,
        )
        table, z = stack([*problem.tables.values()]), problem.covariates or Table({}, 0)
        gaps = [n for n in problem.shared_columns if _has_gaps(problem, n)]
        readers = [
            Reader(j, options, table, z, gaps, sizes[j], keys[j], balance[j], c.weight / c.n_used)
            for j, c in enumerate(censuses)
        ]
        drawn, n_rows = [each.drawn for each in censuses], [each.n_rows for each in censuses]
        return cls(sources, problem, drawn, design, n_rows, readers, engine, progress)

    def then(self, step: Step, problem: Problem) -> Self:
        """Add an adjustment, which has made this of the sample."""
        return replace(self, problem=problem, steps=(*self.steps, step))

    def add_up(self, work: Callable[[Batch], Any], doing: str) -> list[Any]:
        """Make a pass. Return each sample's sum of what `work` gives: arrays, or lists of them."""
        return [
            source.fold(
                partial(_work, reader, self.steps, work),
                _add,
                reader.side,
                self.engine,
                f"{doing} {source.name}" * self.progress,
            )
            for source, reader in zip(self.sources.values(), self.readers, strict=True)
        ]

    @property
    def is_drawn(self) -> Mask:
        """Which of the problem's rows are a simple random sample."""
        places = self.problem.by_table(self.problem.positions)
        return np.concatenate([*map(np.take, self.drawn, places)])

    @property
    def random_groups(self) -> RandomGroups:
        """Groups of many units differ in size, as a sketch's do, and so cannot change places."""
        design = self.design
        groups = Design(
            design.sample, design.unit, design.stratum, paired=design.paired
        ).each_unit()
        sizes = np.divide(self.n_rows, design.counts)
        alike = (
            design.hold_one_unit and are_alike(sizes) and self.readers[0].options.weights is None
        )
        return replace(groups, of_row=design.unit, exchangeable=design.paired or alike)


def _has_gaps(problem: Problem, name: str) -> bool:
    return any(table.n_missing[name] for table in problem.whole.values())


def _work(
    reader: Reader, steps: Sequence[Step], work: Callable[[Batch], Any], rows: Table, *more: Any
) -> Any:
    total = None
    for run in spans(len(rows), max(_AT_ONCE // len(rows.names), 1024)):
        batch = reader(rows.take(run), *more)
        for step in steps:
            batch = step(batch) if len(batch.table) else batch
        total = _add(total, work(batch)) if len(batch.table) else total
    return total


def _add(a: Any, b: Any) -> Any:
    if a is None or b is None:
        return b if a is None else a
    return [*map(_add, a, b)] if isinstance(a, list) else a + b
