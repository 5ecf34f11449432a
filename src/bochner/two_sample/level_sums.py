"""Which categories of a table are tested level by level, and each unit's sums in those levels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from bochner._arrays import Codes, Floats, Mask, spans
from bochner.data.columns import Column, Labels, is_missing
from bochner.data.table import with_columns
from bochner.design.design import joint
from bochner.design.partitions import Partition, partitions_by
from bochner.design.problem import Problem
from bochner.embeddings.summary import ratio
from bochner.inference.estimate import Estimate
from bochner.inference.random_groups import RandomGroups
from bochner.inference.resampling import FeatureSums, Scheme
from bochner.two_sample.local import KeyedSums, LocalContrast, LocalSums, commonest, controls_in

FEW_UNITS = 100  # in the smaller sample. With more, a bound over far more segments has power.
WITHIN = "within"
# Bounds on the time of what is searched unasked.
_MOST_PARTITIONS, _MOST_LEVELS, _MOST_TESTS, _MOST_VALUES = 24, 256, 8_192, 16
_NAMED = 8.0  # times the prior weight of the search, for the levels that the user asks about
_ROUNDING = 1e-11  # of a sum of up to a hundred thousand doubles
_AT_ONCE = 2**20  # cells


@dataclass(frozen=True, eq=False, kw_only=True)
class LevelSums(KeyedSums):
    """Sums over pieces whose `cell` is a `level` of the partition in one stratum or pair.

    Attributes
    ----------
    of_row
        Each row's piece, if the rows are held.
    prior
        The partition's weight, among all of them.
    mapped
        For each numeric column, whether an instrument's offset is allowed, and whether its gain is.
    """

    level: Codes
    of_row: Codes | None
    prior: float
    mapped: Mask

    @cached_property
    def balance(self) -> Floats:
        """Levels count by their rows, though their units count once."""
        factors = np.bincount(self.level, self.n_rows) / np.bincount(self.level, self.weights[:, 0])
        return factors[self.level]

    @cached_property
    def share_of_b(self) -> Floats:
        """For each piece, B's share of the weight in its cell."""
        weight = self.weights[:, 0]
        shares = np.bincount(self.cell, weight * self.sample) / np.bincount(self.cell, weight)
        return shares[self.cell]

    def terms(self, aspect: LocalContrast, scheme: Scheme, columns: Any = slice(None)) -> Floats:
        """Return each piece's influence value about the means of its cell, in double precision.

        A t statistic has no scale, and would take rounding for a difference. So the terms of a
        cell in which a column does not vary are all 0, and any others add up to 0.
        """
        sums, present = (each[:, columns] for each in self.sums[aspect.name])
        mean = ratio(self.total(sums), self.total(present))[self.cell]
        pooled = Estimate(mean, sums - present * mean)
        terms = aspect.contrast(pooled, Estimate(mean, 0 * mean)).influence
        sizes = self.total(np.abs(sums)).max(axis=2, keepdims=True)
        varies = self.total(np.abs(terms)) > _ROUNDING * sizes
        return self.controlled(terms) * varies[self.cell]

    def by_level(self, values: Floats, codes: Codes | None = None) -> Floats:
        """Add up the pieces of each random group, or of other `codes`: (codes, levels, ...)."""
        codes = self.group if codes is None else codes
        shape, m = (int(codes.max()) + 1, len(self.partition.cells)), values[0].size
        places = (codes * np.int64(shape[1]) + self.level)[:, None] * m + np.arange(m)
        sums = np.bincount(places.ravel(), values.ravel(), shape[0] * shape[1] * m)
        return sums.reshape(*shape, *values.shape[1:]).astype(np.float64)


def partitions_of(
    problem: Problem, *, always: bool = False
) -> list[tuple[Partition, Codes, float]]:
    """Return the levels that the user named and, if units are few, all others and their pairs.

    Each partition comes with every row's level, and with its prior weight. The last has all
    rows, in which few units need a t-test of the shares too. Where no other search can be made,
    the levels are `always` searched.
    """
    named, design = problem.segment_by, problem.design
    searches = always or (design.resampled != "rows" and min(design.n_units) < FEW_UNITS)
    if named is None or not (named or searches):
        return []
    z, others = problem.categories(), []
    room = np.clip(_MOST_TESTS // len(problem.columns), _MOST_VALUES, _MOST_LEVELS)
    searched = partitions_by(with_columns(z, dict(_discrete(problem))), 2) if searches else ()
    for partition, level in islice(searched, _MOST_PARTITIONS):
        is_named = [*partition.cells[0]] in ([name] for name in named)
        if not is_named and len(partition.cells) <= room:
            room -= len(partition.cells)
            others.append((partition, level))
    asked = [(*Partition.by(z.select([name]), 2), _NAMED / len(named)) for name in named]
    found = asked + [(*each, 1 / len(others)) for each in others]
    if searches and z.names:
        found.append((Partition([{}]), np.zeros(len(z), int), _NAMED if named else 1.0))
    return found


def _discrete(problem: Problem) -> Iterator[tuple[str, Column]]:
    """Yield the numeric columns that have the same few values in both samples, such as flags.

    Noise would have added values. In other columns it moves rows between ranges, and so the means.
    """
    numeric = problem.encoding.numeric
    for name in numeric if len(numeric) <= _MOST_PARTITIONS else ():
        parts = [np.asarray(table[name]) for table in problem.tables.values()]
        if len(np.unique(parts[0][: 8 * _MOST_VALUES])) <= _MOST_VALUES:
            x, y = (np.unique(each[~is_missing(each)]) for each in parts)
            if len(x) <= _MOST_VALUES and np.array_equal(x, y):
                yield name, problem.column(name)


def sum_in_levels(
    problem: Problem, values: FeatureSums, random_groups: RandomGroups
) -> list[FeatureSums]:
    """Sum the columns that `values` has, and the missing cells, within each partition's levels."""
    if not (partitions := partitions_of(problem)):
        return []
    pieces = [_Pieces.of(problem, random_groups, *each) for each in partitions]
    for name, names, blocks in _features(problem, values):
        useful = [each for each in pieces if is_tested(each.names, name, names)]
        parts = [[each.add(*block) for each in useful] for block in (blocks if useful else ())]
        for each, runs in zip(useful, zip(*parts, strict=True), strict=True):
            totals, present = map(np.hstack, zip(*runs, strict=True))
            totals[:, np.isin(names, each.names)] = 0  # no column is tested within itself
            each.sums.sums[name] = totals, present
    found = [each.sums for each in pieces]
    return [LocalSums(values.features, (), partitions=found, prefix=WITHIN)]


def is_tested(conditions: Sequence[str], name: str, columns: Sequence[str]) -> bool:
    """All rows are for shares alone. Pairs of categories are for all else, to save time."""
    n_conditions = (0, 1) if name == "levels" else (1, 2)
    return len(conditions) in n_conditions and not {*columns} <= {*conditions}


def mapped_in(problem: Problem) -> Mask:
    allowed = {k: v for each in problem.nuisances for k, v in each.allowed.items()}
    words = [allowed.get(name, ()) for name in problem.adjusted.encoding.numeric]
    return np.array([[word in own for word in ("offset", "gain")] for own in words])


class _Pieces(NamedTuple):
    """Sums that have no features yet, and the matrix that adds weighted rows up to their pieces."""

    sums: LevelSums
    adder: csr_array

    @classmethod
    def of(
        cls,
        problem: Problem,
        groups: RandomGroups,
        partition: Partition,
        level: Codes,
        prior: float,
    ) -> "_Pieces":
        design, group = problem.design, groups.of_row
        assert group is not None
        stratum = groups.bootstrap_cluster[group] if design.paired else design.stratum
        cell = level if stratum is None else joint(level, stratum)
        weight, of_row = design.by_unit(cell), joint(group, cell)
        adder = csr_array((weight, (of_row, np.arange(len(of_row)))))
        first = adder.indices[adder.indptr[:-1]]
        sums = LevelSums(
            partition,
            group[first],
            cell[first],
            design.sample[first],
            {},
            np.c_[adder.sum(axis=1), adder @ weight],
            np.diff(adder.indptr),
            level=level[first],
            of_row=of_row,
            prior=prior,
            mapped=mapped_in(problem),
        )
        return cls(replace(sums, controls=controls_in(problem, weight, of_row, sums)), adder)

    @property
    def names(self) -> list[str]:
        return [*self.sums.partition.cells[0]]

    def add(self, features: Floats, present: Mask | None) -> tuple[Floats, Floats]:
        sums = self.adder @ features.reshape(len(features), -1)
        whole = np.repeat(self.sums.weights[:, :1], features.shape[1], axis=1)
        filled = whole if present is None else self.adder @ present
        return sums.reshape(*filled.shape, -1), filled[..., None]


Block = tuple[Floats, Mask | None]
"""Features of some columns as (rows, columns, m), and which cells have a value, unless all do."""


def _features(
    problem: Problem, values: FeatureSums
) -> Iterator[tuple[str, tuple[str, ...], Iterator[Block]]]:
    """Yield the name of each kind of sum, its columns, and their features for a few at a time."""
    encoding, adjusted = values.features.encoding, problem.adjusted

    def moments(run: slice) -> Block:
        x = np.array([adjusted.column(name) for name in encoding.numeric[run]], np.float64).T
        present = np.isfinite(x)
        x = np.where(present, (x - encoding.center[run]) / encoding.scale[run], 0).clip(-1e6, 1e6)
        return np.stack([x, x**2], axis=2), None if present.all() else present

    def indicators() -> Iterator[Block]:
        start = 0
        for (name, levels), places in zip(encoding.levels.items(), commonest(values), strict=True):
            column = adjusted.column(name)
            assert isinstance(column, Labels)
            codes = column.positions(levels)[:, None]
            yield ((start + codes == places) & (codes >= 0))[:, None], codes >= 0
            start += len(levels)

    def gaps(name: str) -> Block:
        kept = zip(problem.whole.values(), problem.by_table(problem.positions), strict=True)
        return np.hstack([is_missing(t[name])[rows] for t, rows in kept])[:, None, None], None

    if encoding.numeric:
        runs = spans(len(encoding.numeric), max(1, _AT_ONCE // len(problem.positions)))
        yield "moments", encoding.numeric, map(moments, runs)
    if encoding.levels:
        yield "levels", tuple(encoding.levels), indicators()
    shared = problem.shared_columns
    if any(table.n_missing[name] for table in problem.whole.values() for name in shared):
        yield "missing", shared, map(gaps, shared)
