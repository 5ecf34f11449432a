"""Changes within a level of one of the table's own categories, such as a cell type.

Each unit's mean within the level is one observation, as in a pseudobulk analysis, and the samples
are compared by a t statistic of those. A change in how common the level is does not move it. The
units are resampled as for every other statistic, which pays for the search and holds with as few
as four of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import log_ndtr

from bochner._arrays import Codes, Floats, Mask, add_by, narrow, spans
from bochner.data.columns import Labels, is_missing
from bochner.design.design import joint
from bochner.design.partitions import Partition, partitions_by
from bochner.design.problem import Problem
from bochner.embeddings.summary import ratio
from bochner.inference.estimate import Estimate
from bochner.inference.permutation import Permutations
from bochner.inference.random_groups import RandomGroups
from bochner.inference.resampling import FeatureSums, Scheme
from bochner.two_sample.local import Aspect, CellSums, LocalSums, cells_of, commonest, controls_in

FEW_UNITS = 100  # in the smaller sample. With more, a bound over far more segments has power.
WITHIN = "within"
_MOST_PARTITIONS, _MOST_SEGMENTS = 24, 256  # that are searched unasked; bounds on time
_NAMED = 8.0  # times the prior weight of the search, for the levels that the user asks about
_AT_ONCE = 2**20  # numbers
# Units that agree exactly, as counts may, would have an infinite t. This caps it near 10·√df.
_MOST_EXPLAINED = 0.99


def _variance(moments: Estimate) -> Estimate:
    return moments[1:] - moments[:1] * moments[:1]


MEAN = Aspect("moments", lambda p, q: p[:1] - q[:1])
VARIANCE = Aspect("moments", lambda p, q: _variance(p) - _variance(q))


class Scores(NamedTuple):
    """Squared z-scores as (draws, levels, columns, m), and which of them are tests at all."""

    squares: Floats
    tested: Mask


@dataclass(frozen=True, eq=False, kw_only=True)
class LevelSums(CellSums):
    """Sums over pieces whose `cell` is a `level` of the partition in one stratum or pair.

    Attributes
    ----------
    of_row
        Each row's piece.
    prior
        The partition's weight, among all of them.
    mapped
        For each numeric column, whether an instrument's offset is allowed, and whether its gain is.
    """

    level: Codes
    of_row: Codes
    prior: float
    mapped: Mask

    @cached_property
    def balance(self) -> Floats:
        """Levels count by their rows, though their units count once."""
        return (np.bincount(self.level, self.n_rows) / np.bincount(self.level, self.weights[:, 0]))[
            self.level
        ]

    def scores(self, aspect: Aspect, scheme: Scheme, columns: slice) -> Scores:
        """Return the likelihood ratios of a t-test in each level, as Wallace (1959) corrects it.

        Each is a function of r², the share of the units' sum of squares that their labels explain.
        """
        terms = self.terms(aspect, scheme, columns)
        if isinstance(scheme, Permutations) and not scheme.random_groups.paired:
            explained, n, tested = self._permuted(terms, scheme)
        else:
            explained, n, tested = self._flipped(terms, scheme, columns if aspect is MEAN else None)
        explained = np.minimum(explained, 1, out=explained)
        squares = np.log(1 - _MOST_EXPLAINED * explained)
        squares *= narrow(1.5 - n.clip(2))[:, None, None]
        return Scores(squares, tested & (n > 1)[:, None, None])

    def adjusted(self, squares: Floats, n_tests: Any) -> Floats:
        """Turn squared z-scores into −2 log p, with Bonferroni's correction by prior weights."""
        log_p = np.log(2) + log_ndtr(-np.sqrt(np.abs(squares), dtype=np.float64))
        return 2 * (np.log(self.prior / np.maximum(n_tests, 1)) - log_p).clip(0)

    def _permuted(self, terms: Floats, scheme: Permutations) -> tuple[Floats, Floats, Mask]:
        """Return r² for each relabelling, each level's degrees of freedom + 1, and the tests."""
        groups = scheme.random_groups
        terms, in_a = self._by(self.group, terms), narrow(1.0 * scheme.in_first())
        present = self._by(self.group, np.ones(len(self.group), np.float32)) > 0
        n, n_a = present.sum(axis=0), in_a @ present
        total = np.sum(terms**2, axis=0)
        explained = np.tensordot(in_a, terms * narrow(ratio(np.ones(1), total**0.5)), 1) ** 2
        explained *= narrow(ratio(1.0 * n, n_a * (n - n_a)))[..., None, None]
        strata = self._by(groups.stratum[self.group], np.ones(len(self.group))) > 0
        return explained, 1.0 * n - strata.sum(axis=0), total > 0

    def _flipped(
        self, terms: Floats, scheme: Scheme, means_of: slice | None
    ) -> tuple[Floats, Floats, Mask]:
        """The same for a wild cluster bootstrap with the null imposed, which is exact for pairs.

        A smaller sample may lack rare or heavy rows, and so show too little spread. The observed
        contrast therefore has at least the variance that one distribution would give it.
        """
        codes = scheme.random_groups.bootstrap_cluster
        share = narrow(self._share_of_b)[:, None, None]
        influence = terms * (narrow(1.0 * self.sample)[:, None, None] - share)
        by_cluster = self._by(codes[self.group], influence)
        if means_of and self.mapped[means_of].any():
            by_cluster = self._beyond_maps(by_cluster, means_of)
        n = np.sum(self._by(codes[self.group], np.abs(self.sample - self._share_of_b)) > 0, axis=0)
        total = np.sum(by_cluster**2, axis=0)
        pooled = np.sum(self._by(self.group, terms * (share * (1 - share)) ** 0.5) ** 2, axis=0)
        observed = np.maximum(total, pooled)
        if scheme.heavy_rows:
            observed += scheme.heavy_rows.in_cells(influence, self.group, self.level)
        signs = scheme.draw.signs[:, np.unique(codes, return_index=True)[1]].astype(np.float32)
        scale = narrow(ratio(np.ones(1), (n[:, None, None] * total) ** 0.5))
        explained = np.tensordot(signs, by_cluster * scale, 1) ** 2
        explained[0] *= ratio(total, observed)
        return explained, 1.0 * n, total > 0

    @cached_property
    def _share_of_b(self) -> Floats:
        weight = self.weights[:, 0]
        return ratio(*(np.bincount(self.cell, w) for w in (weight * self.sample, weight)))[
            self.cell
        ]

    def _by(self, codes: Codes, values: Floats) -> Floats:
        """Add up the pieces that share one of the `codes` and a level: (codes, levels, ...)."""
        n, k = int(codes.max()) + 1, len(self.partition.cells)
        places = codes * np.int64(k) + self.level, np.arange(len(codes))
        adder = csr_array((np.ones(len(codes), values.dtype), places), (n * k, len(codes)))
        sums: Floats = adder @ values.reshape(len(codes), -1)
        return sums.reshape(n, k, *values.shape[1:])

    def _beyond_maps(self, by_cluster: Floats, columns: slice) -> Floats:
        """Regress the levels' contrasts on what an offset, or a gain too, would add to them.

        The error of the instrument's fitted map then cancels, whatever its size.
        """
        sums, present = (each[:, columns, :1] for each in self.sums["moments"])
        precisions = present * (self._share_of_b * (1 - self._share_of_b))[:, None, None]
        precision = add_by(precisions, self.level)
        means = ratio(add_by(precisions * ratio(sums, present), self.level), precision)
        means -= ratio(np.sum(precision * means, axis=0), precision.sum(axis=0))
        left, (offset, gain) = by_cluster, self.mapped[columns].T[..., None]
        for x in (offset * np.ones_like(means), gain * means):
            slopes = ratio(np.sum(x * left, 1, keepdims=True), np.sum(precision * x**2, axis=0))
            left = left - precision * x * slopes
        return narrow(left * (np.abs(left) > 1e-4 * np.abs(by_cluster).max(axis=1, keepdims=True)))


def in_any_level(aspect: Aspect, scheme: Scheme) -> Floats:
    """−2 log p of the level that differs most, for each column."""

    def largest(pieces: LevelSums, columns: slice) -> Floats:
        squares, tested = pieces.scores(aspect, scheme, columns)
        return pieces.adjusted(squares.max(axis=(1, 3)), tested.sum(axis=(0, 2)))

    partitions = levels_in(scheme)
    _, n_columns, m = partitions[0].sums[aspect.name][0].shape
    n_levels = max(len(each.partition.cells) for each in partitions)
    runs = spans(n_columns, max(1, _AT_ONCE // (scheme.n_draws * n_levels * m)))
    return np.hstack([np.max([largest(each, run) for each in partitions], axis=0) for run in runs])


def levels_in(scheme: Scheme) -> Any:
    return cells_of(scheme.sources, WITHIN)


def partitions_of(problem: Problem) -> list[tuple[Partition, Codes, float]]:
    """Return the levels that the user named and, if units are few, all others and their pairs.

    Each partition comes with every row's level, and with its prior weight.
    """
    named, design = problem.segment_by, problem.design
    searches = design.resampled != "rows" and min(design.n_units) < FEW_UNITS
    if named is None or not (named or searches):
        return []
    z, others, room = problem.categories(), [], _MOST_SEGMENTS
    for partition, level in islice(partitions_by(z), _MOST_PARTITIONS * searches):
        is_named = [*partition.cells[0]] in ([name] for name in named)
        if not is_named and len(partition.cells) <= room:
            room -= len(partition.cells)
            others.append((partition, level))
    asked = [(*Partition.by(z.select([name]), 2), _NAMED / len(named)) for name in named]
    return asked + [(*each, 1 / len(others)) for each in others]


def sum_in_levels(
    problem: Problem, values: FeatureSums, random_groups: RandomGroups
) -> list[FeatureSums]:
    """Sum the columns that `values` has, and the missing cells, within each partition's levels."""
    if not (partitions := partitions_of(problem)):
        return []
    pieces = [_Pieces.of(problem, random_groups, *each) for each in partitions]
    sums: list[dict[str, Any]] = [{} for _ in pieces]
    for name, names, blocks in _features(problem, values):
        if all({*names} <= each.sums.partition.cells[0].keys() for each in pieces):
            continue
        parts = [[each.add(*block) for each in pieces] for block in blocks]
        for own, each, runs in zip(sums, pieces, zip(*parts, strict=True), strict=True):
            totals, present = map(np.hstack, zip(*runs, strict=True))
            totals[:, np.isin(names, [*each.sums.partition.cells[0]])] = 0  # not within itself
            own[name] = totals, present
    found = [replace(each.sums, sums=own) for each, own in zip(pieces, sums, strict=True)]
    return [LocalSums(values.features, (), partitions=found, prefix=WITHIN)]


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
        stratum = groups.stratum[group] if design.paired or design.is_nested else design.stratum
        assert stratum is not None
        cell = joint(level, stratum)
        weight, of_row = design.by_unit(cell), joint(group, cell)
        adder = csr_array((weight, (of_row, np.arange(len(of_row)))))
        first = adder.indices[adder.indptr[:-1]]
        allowed = {k: v for each in problem.nuisances for k, v in each.allowed.items()}
        words = [allowed.get(name, ()) for name in problem.adjusted.encoding.numeric]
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
            mapped=np.array([[word in own for word in ("offset", "gain")] for own in words]),
        )
        return cls(replace(sums, controls=controls_in(problem, weight, of_row, sums)), adder)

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
