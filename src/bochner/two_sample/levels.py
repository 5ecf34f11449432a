"""Changes within a level of one of the table's own categories, such as a cell type.

Each unit's mean within the level is one observation, as in a pseudobulk analysis, and the samples
are compared by a t statistic of those. A change in how common the level is does not move it. The
units are resampled as for every other statistic, which pays for the search and holds with as few
as four of them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from bochner._arrays import Codes, Floats, Mask, add_by, narrow, spans
from bochner.data.columns import Column, Labels, is_missing
from bochner.data.table import with_columns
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
# Bounds on the time of what is searched unasked.
_MOST_PARTITIONS, _MOST_LEVELS, _MOST_TESTS, _MOST_VALUES = 24, 256, 8_192, 16
_NAMED = 8.0  # times the prior weight of the search, for the levels that the user asks about
_AT_ONCE = 2**20  # numbers
# Units that agree exactly, as counts may, would have an infinite t. This caps it near 10·√df.
_MOST_EXPLAINED = 0.99


def _variance(moments: Estimate) -> Estimate:
    return moments[1:] - moments[:1] * moments[:1]


MEAN = Aspect("moments", lambda p, q: p[:1] - q[:1])
VARIANCE = Aspect("moments", lambda p, q: _variance(p) - _variance(q))


class Contrasts(NamedTuple):
    """The `observed` squared z-scores as (levels, columns, m), and what gives those of resamples.

    `terms` has a unit vector for each, along a first axis. Its squared product with a draw's
    `multipliers` is the argument of `squared_z`, with the draws along the last axis.
    """

    observed: Floats
    terms: Floats
    multipliers: Floats
    squared_z: Callable[[Floats], Floats] = np.asarray

    @classmethod
    def exact(
        cls, terms: Floats, multipliers: Floats, factors: Floats, freedom: Floats
    ) -> "Contrasts":
        """The data is the first draw. A level's `factors` turn each draw's square into r²."""
        factors, freedom = narrow(factors)[:, None], freedom[:, None, None]
        terms = _unit_vectors(terms * (freedom > 0))
        observed = _squared_z(
            np.tensordot(multipliers[0], terms, 1) ** 2 * factors[..., :1], freedom
        )
        return cls(observed, terms, multipliers, lambda each: _squared_z(each * factors, freedom))

    @property
    def n_tests(self) -> Codes:
        """For each column."""
        return np.sum(self.terms.any(axis=0), axis=(0, 2))

    def largest(self) -> Floats:
        """Return the largest squared z-score of all levels and features: (columns, draws)."""
        products = np.tensordot(self.terms.transpose(3, 1, 2, 0), self.multipliers, (3, 1))
        squares: Floats = self.squared_z(np.square(products, out=products).max(axis=0)).max(axis=0)
        squares[:, 0] = self.observed.max(axis=(0, 2))
        return squares


def _squared_z(explained: Floats, freedom: Floats) -> Floats:
    """The likelihood ratio of a t-test, from r² = t² / (t² + df), as Wallace (1959) corrects it."""
    return np.log(1 - _MOST_EXPLAINED * np.minimum(explained, 1)) * narrow(0.5 - freedom.clip(0.5))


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

    def in_levels(self, aspect: Aspect, scheme: Scheme, columns: slice) -> Contrasts:
        if isinstance(scheme, Permutations) and not scheme.random_groups.paired:
            return self._permuted(self.terms(aspect, scheme, columns), scheme)
        return self._flipped(aspect, scheme, columns)

    def adjusted(self, squares: Floats, n_tests: Any) -> Floats:
        """Turn squared z-scores into −2 log p, with Bonferroni's correction by prior weights.

        The normal tail is taken as exp(−z²/2) / √(1 + πz²/2), which is up to a fifth too large.
        """
        penalty = narrow(2 * np.log(np.maximum(n_tests, 1) / np.array([self.prior])))
        return (squares + np.log1p(np.pi / 2 * squares) - penalty[:, None]).clip(0)

    def _permuted(self, terms: Floats, scheme: Permutations) -> Contrasts:
        """For units of equal weight, this is Student's test under each relabelling."""
        terms, in_a = self._by(self.group, terms), scheme.in_first().astype(np.float32)
        present = self._by(self.group, np.ones(len(self.group))) > 0
        strata = self._by(scheme.random_groups.stratum[self.group], np.ones(len(self.group))) > 0
        n, n_a = present.sum(axis=0)[:, None], narrow(1.0 * present.T) @ in_a.T
        factors = ratio(1.0 * n, n_a * (n - n_a))
        return Contrasts.exact(terms, in_a, factors, n[:, 0] - strata.sum(axis=0) - 1.0)

    def _flipped(self, aspect: Aspect, scheme: Scheme, columns: slice) -> Contrasts:
        """For pairs, this is the paired t-test under each flip of their signs.

        Flips of single units are too bold if a sample of few varies more. So there the score is
        Welch's, and normal multipliers give the joint null of such scores. Student's test must
        agree, for a sample may lack the rare rows that would show its spread.
        """
        groups, terms = scheme.random_groups, self.terms(aspect, scheme, columns)
        share = self._share_of_b[:, None, None]
        centred = self.sample[:, None, None] - share
        sums, present = self.sums[aspect.name]
        by_group = self._by(self.group, centred * terms)
        precisions = self._by(self.group, centred**2 * present[:, columns])
        if aspect is MEAN and self.mapped[columns].any():
            means = (
                add_by(sums[:, columns, :1], self.level),
                add_by(present[:, columns], self.level),
            )
            by_group = _beyond(by_group, precisions.sum(0), ratio(*means), self.mapped[columns])
        by_cluster = add_by(by_group, groups.bootstrap_cluster)
        n = np.count_nonzero(precisions.any(axis=(2, 3)), axis=0).astype(float)
        if groups.paired:
            return Contrasts.exact(
                by_cluster, scheme.once(_signs), ratio(np.array(2.0), n)[:, None], n / 2 - 1
            )
        square, (variance, freedom) = (
            by_group.sum(axis=0) ** 2,
            _welch(by_group, precisions, groups.sample),
        )
        if scheme.heavy_rows:
            variance += scheme.heavy_rows.in_cells(centred * terms, self.group, self.level)
        pooled = np.sum(self._by(self.group, terms * (share * (1 - share)) ** 0.5) ** 2, axis=0)
        welch = _squared_z(ratio(square, square + freedom * variance), freedom)
        student = _squared_z(ratio(square, n[:, None, None] * pooled), n[:, None, None] - 2)
        terms = _unit_vectors(by_cluster * (freedom > 0))
        return Contrasts(np.minimum(welch, student), terms, scheme.once(_normals))

    @cached_property
    def _share_of_b(self) -> Floats:
        weight = self.weights[:, 0]
        return ratio(*(np.bincount(self.cell, w) for w in (weight * self.sample, weight)))[
            self.cell
        ]

    def _by(self, codes: Codes, values: Floats) -> Floats:
        """Add up the pieces that share one of the `codes` and a level: (codes, levels, ...)."""
        shape, m = (int(codes.max()) + 1, len(self.partition.cells)), values[0].size
        places = (codes * np.int64(shape[1]) + self.level)[:, None] * m + np.arange(m)
        sums = np.bincount(places.ravel(), values.ravel(), shape[0] * shape[1] * m)
        return sums.reshape(*shape, *values.shape[1:]).astype(np.float64)


def _signs(scheme: Scheme) -> Floats:
    """Return each draw's sign for each bootstrap cluster."""
    first = np.unique(scheme.random_groups.bootstrap_cluster, return_index=True)[1]
    return scheme.draw.signs[:, first].astype(np.float32)


def _normals(scheme: Scheme) -> Floats:
    """They have the signs that all other statistics see."""
    signs: Floats = scheme.once(_signs)
    return signs * np.abs(scheme.draw.generator().standard_normal(signs.shape, np.float32))


def _unit_vectors(terms: Floats) -> Floats:
    return narrow(ratio(terms, np.linalg.norm(terms, axis=0)))


def _welch(terms: Floats, precisions: Floats, sample: Codes) -> tuple[Floats, Floats]:
    """Return the variance of a sum of groups' terms, and its degrees of freedom.

    Satterthwaite's are too many just when a small sample's variance is low by chance. So they are
    at most those that units of one variance would have (Bell and McCaffrey, 2002).
    """
    residuals = terms - precisions * ratio(terms.sum(axis=0), precisions.sum(axis=0))
    totals = add_by(precisions, sample)
    freedom = (ratio(totals**2, add_by(precisions**2, sample)) - 1).round(9).clip(0)
    variances = ratio(add_by(residuals**2, sample) * (1 + freedom), freedom)
    own, equal = (ratio(v.sum(0) ** 2, ratio(v**2, freedom).sum(0)) for v in (variances, totals))
    least = freedom.min(axis=0)
    return variances.sum(axis=0), np.minimum(np.maximum(own, least), equal) * (least > 0)


def _beyond(terms: Floats, precision: Floats, means: Floats, mapped: Mask) -> Floats:
    """Regress the levels' terms on what an offset, or a gain too, would add to them.

    The error of the instrument's fitted map then cancels, whatever its size.
    """
    means = means - ratio(np.sum(precision * means, axis=0), precision.sum(axis=0))
    left, (offset, gain) = terms, mapped.T[..., None]
    for x in (offset * np.ones_like(means), gain * means):
        slopes = ratio(np.sum(x * left, axis=1, keepdims=True), np.sum(precision * x**2, axis=0))
        left = left - precision * x * slopes
    return left * (np.abs(left) > 1e-4 * np.abs(terms).max(axis=1, keepdims=True))


def in_any_level(aspect: Aspect, scheme: Scheme) -> Floats:
    """−2 log p of the level that differs most, for each column."""

    def largest(pieces: LevelSums, columns: slice) -> Floats:
        contrasts = pieces.in_levels(aspect, scheme, columns)
        return pieces.adjusted(contrasts.largest(), contrasts.n_tests).T

    partitions = levels_in(scheme, aspect)
    _, n_columns, m = partitions[0].sums[aspect.name][0].shape
    n_levels = max(len(each.partition.cells) for each in partitions)
    runs = spans(n_columns, max(1, _AT_ONCE // (scheme.n_draws * n_levels * m)))
    return np.hstack([np.max([largest(each, run) for each in partitions], axis=0) for run in runs])


def levels_in(scheme: Scheme, aspect: Aspect) -> list[LevelSums]:
    found = cells_of(scheme.sources, WITHIN)
    return [each for each in found if isinstance(each, LevelSums) and aspect.name in each.sums]


def partitions_of(problem: Problem) -> list[tuple[Partition, Codes, float]]:
    """Return the levels that the user named and, if units are few, all others and their pairs.

    Each partition comes with every row's level, and with its prior weight. The last has all
    rows, in which few units need a t-test of the shares too.
    """
    named, design = problem.segment_by, problem.design
    searches = design.resampled != "rows" and min(design.n_units) < FEW_UNITS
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
    whole = [(Partition([{}]), np.zeros(len(z), int), _NAMED if named else 1.0)]
    return (
        asked + [(*each, 1 / len(others)) for each in others] + whole * (searches and bool(z.names))
    )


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
        # No column is tested within itself. All rows serve only shares, and pairs do not, for time.
        useful = [
            e
            for e in pieces
            if {*names} - {*e.names} and len(e.names) != (2 if name == "levels" else 0)
        ]
        parts = [[each.add(*block) for each in useful] for block in (blocks if useful else ())]
        for each, runs in zip(useful, zip(*parts, strict=True), strict=True):
            totals, present = map(np.hstack, zip(*runs, strict=True))
            totals[:, np.isin(names, each.names)] = 0
            each.sums.sums[name] = totals, present
    found = [each.sums for each in pieces]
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
        stratum = groups.bootstrap_cluster[group] if design.paired else design.stratum
        cell = level if stratum is None else joint(level, stratum)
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
