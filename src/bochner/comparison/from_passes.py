"""The `Sums` of all rows of two big sources, in one pass. A sample has chosen their features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack, vstack

from bochner._arrays import Floats, narrow
from bochner._compute.engine import Engine
from bochner._compute.moments import AXIS_FREQUENCIES
from bochner.adjust.covariates import CovariateFit
from bochner.comparison.from_rows import column_features, unused
from bochner.data.columns import is_missing
from bochner.data.table import Table, with_columns
from bochner.design.design import joint
from bochner.design.partitions import Partition
from bochner.design.passes import Batch, Passes
from bochner.embeddings.feature_map import FeatureMap, count_missing
from bochner.embeddings.grid import Grid
from bochner.inference.heavy_rows import UnitWeights
from bochner.inference.resampling import FeatureSums
from bochner.results.plain import Note
from bochner.two_sample.level_sums import WITHIN, LevelSums, is_tested, mapped_in, partitions_of
from bochner.two_sample.local import FREQUENCIES, KeyedSums, LocalSums, commonest
from bochner.two_sample.mmd import mmd_bank
from bochner.two_sample.ranks import EDGES_OF_ROWS
from bochner.two_sample.sums import Sums


def sum_passes(passes: Passes, rng: np.random.Generator, *, only_signal: bool = False) -> Sums:
    """Sum the features by random group, and a few of them by each cell of some partitions too."""
    problem, design, adjusted = passes.problem, passes.design, passes.problem.adjusted
    kernels, encoding = adjusted.fitted_kernels, adjusted.encoding
    banks = {} if only_signal else {"mmd": mmd_bank(adjusted, kernels, False, rng)}
    grids = {n: Grid.of_pooled(problem.tables.values(), n, EDGES_OF_ROWS) for n in encoding.numeric}
    features = replace(column_features(adjusted, rng, **banks), grids=grids)
    like_rows = [each for each, _ in problem.partitions()]
    levels = [(each, prior) for each, _, prior in partitions_of(problem, always=True)]
    partitions = [Partition([{}]), *(each for each, _ in levels), *like_rows]
    n_groups, engine = np.bincount(design.sample), replace(passes.engine, n_jobs=1)
    work = _Summing(features, partitions, bool(like_rows), design.hold_one_unit, n_groups, engine)
    parts, gaps, keyed, largest = zip(*passes.add_up(work, "Summing"), strict=True)

    weighted, of_rows = problem.design.weight is not None, design.resampled == "rows"
    groups = problem.random_groups or passes.random_groups
    if (weighted or of_rows) and not design.paired:
        heavy = [*map(UnitWeights.of_sketch, parts, map(max, largest))]
        groups = replace(groups, unit_weights=UnitWeights.joined(heavy))
    # Totals can be resampled as counts only if they are of independent rows, as those came.
    totals_rng = rng if of_rows and not problem.nuisances else None
    values = FeatureSums(features, parts, totals_rng=totals_rng)
    counted = passes.readers[0].counted
    shown = [values, *[replace(values, parts=gaps)] * bool(counted)]
    whole, *pieces = (
        _pieces(each, both, passes, values) for each, *both in zip(partitions, *keyed, strict=True)
    )
    within = [_in_levels(p, prior, passes) for p, (_, prior) in zip(pieces, levels, strict=False)]
    local = [_tested(each, values, counted) for each in pieces[len(levels) :]]
    tested = [_tested(each, values, counted) for each in within]
    more = [LocalSums(features, (), partitions=tested, prefix=WITHIN)] * bool(within)
    more += [LocalSums(features, (), partitions=local)] * bool(local)

    n_dropped = tuple(n - each.n_rows for n, each in zip(passes.n_rows, parts, strict=True))
    nuisances = [
        replace(each, balance=replace(each.balance, n_set_aside=n_dropped))
        if isinstance(each, CovariateFit)
        else each
        for each in problem.nuisances
    ]
    unseen = "repeated or shared rows" + "; nor rounding or pile-ups" * (not values.totals_rng)
    text = f"The rows were summed in batches, which cannot show {unseen}."
    return Sums(
        names=tuple(problem.tables),
        random_groups=groups,
        sources=[*problem.correct(shown), *more],
        shown=shown,
        missing_columns=tuple(counted),
        left_out={**problem.left_out, **unused(problem)},
        n_dropped=n_dropped,
        checks=[*problem.checks],
        notes=[*problem.notes, Note(text, "sketched")],
        details=problem.details,
        weighted_sketch=weighted,
        nuisances=tuple(nuisances),
        drawn=problem.take(passes.is_drawn),
        buckets=design,
        estimated=[whole, *within[: len(problem.segment_by or ())]],
    )


@dataclass(frozen=True, eq=False)
class _Summing:
    """What is summed of each batch. Only cells of like rows need Fourier features: `waves`."""

    features: FeatureMap
    partitions: Sequence[Partition]
    waves: bool
    by_unit: bool
    n_groups: Any
    engine: Engine

    def __call__(self, batch: Batch) -> list[Any]:
        table, n_groups = with_columns(batch.table, batch.residuals), self.n_groups[batch.side]
        balanced = batch.weight * batch.balance
        weight = None if (balanced == 1).all() else balanced
        values = self.features.summarize(table, batch.group, n_groups, self.engine, weight)
        totals, gaps, keyed = dict(values.totals), None, []
        for name, grid in self.features.grids.items():
            totals[f"values of {name}"] = grid.count(np.asarray(batch.table[name]), weight)
        if batch.whole.names:
            gaps = count_missing(batch.whole, batch.group, n_groups, weight)
        own = batch.weight if self.by_unit else balanced
        features, rows = self._of_rows(table, batch.whole, own), np.arange(len(table) + 1)
        known = with_columns(batch.table, batch.covariates.columns)
        for partition in self.partitions:
            piece = partition.cell_of(known) * n_groups + batch.group
            shape = len(piece), len(partition.cells) * n_groups
            adder = csr_array((own * (piece >= 0), piece.clip(0), rows), shape).T
            keyed.append([adder @ each for each in features])
        largest = (float(balanced.max(initial=0)),)  # so adding up lists each batch's
        return [replace(values, totals=totals), gaps, keyed, largest]

    def _of_rows(self, table: Table, whole: Table, weight: Floats) -> list[Any]:
        """Return 1, w and 1/w; which cells have a value; moments, waves, gaps and sparse levels."""
        encoding, n = self.features.encoding, len(table)
        x = encoding.select(encoding.numeric).transform(table)
        present = np.column_stack([~is_missing(table[name]) for name in encoding.names])
        x = np.where(filled := present[:, : x.shape[1]], x, 0).clip(-1e6, 1e6)
        angles = narrow(x[..., None] * AXIS_FREQUENCIES[FREQUENCIES if self.waves else []])
        waves = np.stack([np.cos(angles), np.sin(angles)], -1) * filled[..., None, None]
        gaps = np.array([*map(is_missing, whole.columns.values())]).reshape(-1, n).T
        dense = np.c_[weight**0, weight, 1 / weight], present, np.dstack([x, x**2]), waves, gaps
        levels = [_indicators(table[name], own) for name, own in encoding.levels.items()]
        sparse = hstack([csr_array((n, 0)), *levels], "csr")
        return [*(np.ascontiguousarray(each.reshape(n, -1), np.float64) for each in dense), sparse]


def _indicators(column: Any, levels: Sequence[str]) -> csr_array:
    codes = column.positions(levels)
    known, rows = (codes >= 0) & (codes < len(levels)), np.arange(len(codes) + 1)
    return csr_array((1.0 * known, codes * known, rows), (len(codes), len(levels)))


def _pieces(
    partition: Partition, both: Sequence[Any], passes: Passes, values: FeatureSums
) -> KeyedSums:
    """Join the two samples' sums, and keep the pieces that have rows."""
    n_a, n_b = np.bincount(passes.design.sample)
    places = [np.divmod(np.arange(len(partition.cells) * n), n) for n in (n_a, n_b)]
    cell, group = np.hstack([places[0], np.add(places[1], [[0], [n_a]])])
    *dense, sparse = zip(*both, strict=True)
    totals, *features = *map(np.vstack, dense), vstack(sparse, "csr")
    used, d = totals[:, 0] > 0, len(values.features.encoding.numeric)
    present, moments, waves, gaps, levels = (each[used] for each in features)
    numbers, shape = present[:, :d, None], (len(present), d, -1)
    sums: dict[str, Any] = {"levels": (levels, present[:, d:, None])} if levels.shape[1] else {}
    sums |= {"moments": (moments.reshape(shape), numbers)} if d else {}
    sums |= {"axes": (narrow(waves.view(complex).reshape(shape)), numbers)} if waves.size else {}
    whole = np.broadcast_to(totals[used, :1, None], (*gaps.shape, 1))
    sums |= {"missing": (gaps[..., None], whole)} if gaps.size else {}
    kept, cell = np.unique(cell[used], return_inverse=True)
    ordered = int(np.sum(kept < partition.ordered))
    partition = Partition([partition.cells[i] for i in kept], ordered)
    sample, n_rows = passes.design.sample[group[used]], totals[used, 2].round()
    return KeyedSums(partition, group[used], cell, sample, sums, totals[used, :2], n_rows)


def _in_levels(pieces: KeyedSums, prior: float, passes: Passes) -> LevelSums:
    """A unit counts once in each level, if it has a random group to itself."""
    design = passes.design
    n = (pieces.n_rows if design.hold_one_unit else np.ones(len(pieces.cell)))[:, None]
    sums = {
        name: ((own.T * (1 / n.T)).T, of / n[..., None]) for name, (own, of) in pieces.sums.items()
    }
    cell = (
        pieces.cell if design.stratum is None else joint(pieces.cell, design.stratum[pieces.group])
    )
    own: Any = vars(pieces) | {"cell": cell, "sums": sums, "weights": pieces.weights / n ** [1, 2]}
    return LevelSums(
        **own, level=pieces.cell, of_row=None, prior=prior, mapped=mapped_in(passes.problem)
    )


def _tested(pieces: KeyedSums, values: FeatureSums, counted: Sequence[str]) -> KeyedSums:
    """Keep a category's commonest levels. No column is tested within its own."""
    sums, encoding = dict(pieces.sums), values.features.encoding
    if "levels" in sums:
        (counts, present), places = sums["levels"], commonest(values)
        counts = counts.tocsc()[:, places.ravel()].toarray().reshape(-1, *places.shape)
        sums["levels"] = counts * (places >= 0), present
    if isinstance(pieces, LevelSums):
        conditions = [*pieces.partition.cells[0]]
        columns = {"moments": encoding.numeric, "levels": [*encoding.levels], "missing": counted}
        sums = {
            name: (sums[name][0] * ~np.isin(own, conditions)[:, None], sums[name][1])
            for name, own in columns.items()
            if name in sums and is_tested(conditions, name, own)
        }
    return replace(pieces, sums=sums)
