"""The `Sums` of a `Problem`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats, narrow
from bochner._compute.engine import Engine
from bochner._compute.threads import run_together
from bochner.data.encoding import Encoding
from bochner.data.table import Table
from bochner.design.design import MIN_UNITS
from bochner.design.notes import note_on_blocks
from bochner.design.problem import Problem
from bochner.embeddings.feature_map import FeatureMap, all_pairs, count_missing, phase_bank
from bochner.embeddings.summary import Summary, ratio
from bochner.findings.checks import check_rows
from bochner.inference.random_groups import RandomGroups
from bochner.inference.resampling import FeatureSums
from bochner.sketches.planning import EMPTY
from bochner.two_sample.differences import differences_in
from bochner.two_sample.exact import suits_exact, with_exact_mmd
from bochner.two_sample.level_sums import sum_in_levels
from bochner.two_sample.local import sum_in_cells
from bochner.two_sample.mmd import mmd_bank
from bochner.two_sample.ranks import rank_sums
from bochner.two_sample.search import FeatureSearch, Split
from bochner.two_sample.sums import Sums

_ALL_PAIRS_WIDTH = 24  # a bound on time: 276 pairs of encoded columns
_SCREENED = 64  # pairs that are tested in a wider table; a bound on time too
_STRIP = 256  # rows of the correlation matrix at a time, which bounds the memory
_SHORT, _FEW_ROWS = 2**19, 2**13  # cells and rows; they change only how the threads share the work


def sum_rows(
    problem: Problem,
    engine: Engine,
    rng: np.random.Generator,
    *,
    effort: int = 0,
    only_signal: bool = False,
) -> Sums:
    """Sum a problem's features, and search with some `effort` for more of them.

    A test of `only_signal` needs no MMD, notes or checks.
    """
    design, adjusted, random_groups = problem.design, problem.adjusted, problem.assign(rng)
    encoding, kernels = adjusted.encoding, [] if only_signal else adjusted.fitted_kernels
    exact = suits_exact(problem) and not only_signal
    banks = {} if only_signal else {"mmd": mmd_bank(adjusted, kernels, exact, rng)}
    features = column_features(adjusted, rng, **banks)

    # A long table keeps every thread busy in each step. A short one takes the steps side by side.
    is_short = len(design.sample) <= max(_SHORT // max(encoding.width, 1), _FEW_ROWS)
    own = replace(engine, n_jobs=1) if is_short else engine
    search = FeatureSearch(adjusted, random_groups, effort, own, rng)
    screened = _screen_pairs(features, search)

    def sum_values(balanced: bool = False) -> FeatureSums:
        sums = adjusted.summarize(features, random_groups, own, balanced=balanced)
        # These fill most of a wide table's memory. They are added up further in double precision.
        parts = [replace(p, sums={**p.sums, "axes": narrow(p.sums["axes"])}) for p in sums.parts]
        return replace(sums, parts=parts)

    def sum_others(balanced: bool = False) -> list[FeatureSums]:
        pairs = screened.sums(adjusted, random_groups, own, balanced=balanced) if screened else []
        return pairs + missing_sums(problem, features, random_groups, balanced=balanced)

    steps: list[Callable[[], Any]] = [
        search.sums,
        partial(rank_sums, problem, encoding, random_groups, own),
        sum_values,
        sum_others,
        lambda: [] if only_signal else list(check_rows(problem)),
    ]
    found, ranks, values, others, checks = run_together(steps, engine.n_jobs if is_short else 1)
    tested = with_exact_mmd(values, adjusted, kernels, random_groups, engine) if exact else values
    more = [each for fit in problem.nuisances for each in fit.more_sums(problem, random_groups)]
    more += local_sums(problem, features, random_groups, engine)
    more += sum_in_levels(problem, values, random_groups)
    stratified = random_groups.stratum.any() and not design.paired
    return Sums(
        names=tuple(problem.tables),
        random_groups=random_groups,
        sources=[*problem.correct([tested, *others, ranks, *found]), *more],
        shown=[sum_values(True), *sum_others(True)] if stratified else [values, *others],
        missing_columns=problem.shared_columns,
        left_out={**problem.left_out, **unused(problem)},
        n_dropped=problem.n_dropped,
        checks=checks,
        notes=[*problem.notes, *note_on_blocks(design)],
        details=problem.details,
        nuisances=problem.nuisances,
        rows=problem,
        differences=_differences(problem, random_groups, effort, engine, rng)
        if design.paired
        else None,
    )


def column_features(problem: Problem, rng: np.random.Generator, **banks: np.ndarray) -> FeatureMap:
    """Return features of each column, of whole rows, and of all pairs if those are few."""
    encoding = problem.encoding
    features = FeatureMap(encoding, {"phase": phase_bank(encoding, rng), **banks}, True, tails=True)
    if encoding.width <= _ALL_PAIRS_WIDTH:
        features = replace(features, pairs=all_pairs(encoding))
    return features.for_missing_in(list(problem.tables.values()), rng)


def unused(problem: Problem) -> dict[str, str]:
    """Give the reason for each column that has no feature."""
    tables, used = problem.tables.values(), {*problem.adjusted.encoding.names}
    return {
        name: EMPTY if all(t.n_missing[name] == len(t) for t in tables) else "constant"
        for name in problem.columns
        if name not in used
    }


def missing_sums(
    problem: Problem, features: FeatureMap, random_groups: RandomGroups, *, balanced: bool = False
) -> list[FeatureSums]:
    """Count the missing cells, if there are any."""
    shared = problem.shared_columns
    if not any(table.n_missing[name] for table in problem.whole.values() for name in shared):
        return []
    tables = [table.select(shared) for table in problem.whole.values()]
    kept = map(Table.take, tables, problem.by_table(problem.positions))
    parts = zip(kept, problem.grouped(random_groups, balanced=balanced), strict=True)
    return [FeatureSums(features, [count_missing(table, *places) for table, places in parts])]


def local_sums(
    problem: Problem, features: FeatureMap, random_groups: RandomGroups, engine: Engine
) -> list[FeatureSums]:
    """Sum values and missing cells within the cells of like rows, if there are any."""
    missing = partial(missing_sums, problem)
    return sum_in_cells(problem, features.encoding, random_groups, engine, missing)


def _differences(
    problem: Problem,
    random_groups: RandomGroups,
    effort: int,
    engine: Engine,
    rng: np.random.Generator,
) -> tuple[Problem, list[FeatureSums]]:
    differences, pairs = differences_in(problem, random_groups, rng)
    values = differences.summarize(column_features(differences, rng), pairs, engine)
    ranks = rank_sums(differences, differences.encoding, pairs, engine)
    found = FeatureSearch(differences, pairs, effort, engine, rng).sums(only_signal=True)
    return differences, differences.correct([values, ranks, *found])


@dataclass(frozen=True, eq=False)
class _Screened:
    """The pairs of columns whose correlation differs most in the selection set of a `split`."""

    encoding: Encoding
    split: Split

    @cached_property
    def features(self) -> FeatureMap:
        owners = np.array(self.encoding.owners)
        a, b = _unit_columns(self.split.a), _unit_columns(self.split.b)
        pairs = _largest_changes(a, b, np.unique(owners, return_inverse=True)[1])
        names = set(owners[pairs].ravel())
        positions = np.cumsum(np.isin(owners, list(names))) - 1
        return FeatureMap(self.encoding.select(names), columns=True, pairs=positions[pairs])

    def sums(
        self, problem: Problem, random_groups: RandomGroups, engine: Engine, *, balanced: bool
    ) -> list[FeatureSums]:
        if not len(self.features.pairs):
            return []
        whole = problem.summarize(self.features, random_groups, engine, balanced=balanced)
        tested = self.split.held_out(whole, "axes", "pairs")
        return [replace(tested, parts=[*map(_with_products, tested.parts, whole.parts)])]


def _screen_pairs(features: FeatureMap, search: FeatureSearch) -> _Screened | None:
    """Unless the `features` have all pairs, have some rows pick a few, to be tested on the rest."""
    encoding, n_units = features.encoding, min(search.problem.design.n_units)
    if len(features.pairs) or len(encoding.names) < 2 or n_units < 2 * MIN_UNITS:
        return None
    split = search.split
    return _Screened(encoding, split) if min(len(split.a), len(split.b)) > 1 else None


def _with_products(tested: Summary, whole: Summary) -> Summary:
    """The products still come from all rows, and so shrink with the weight they are divided by."""
    kept = ratio(*(each.present("pairs").sum(axis=(0, 2)) for each in (tested, whole)))
    return replace(tested, totals={**whole.totals, "products": whole.totals["products"] * kept})


def _unit_columns(x: Floats) -> Floats:
    """Centre and scale columns so that their products are correlations."""
    x = x - x.mean(axis=0)
    return x / np.maximum(np.linalg.norm(x, axis=0), 1e-3)


def _largest_changes(a: Floats, b: Floats, owners: NDArray[np.intp]) -> NDArray[np.intp]:
    """Find the largest differences in Fisher's z, a strip of the correlation matrix at a time."""
    changes, pairs = [], []
    for start in range(0, len(owners), _STRIP):
        rows, columns = slice(start, start + _STRIP), slice(start, None)
        z_a, z_b = (np.arctanh(0.99 * (each[:, rows].T @ each[:, columns])) for each in (a, b))
        change = np.triu(np.abs(z_a - z_b) * (owners[rows, None] != owners[columns]))
        best = np.argpartition(-change.ravel(), min(_SCREENED, change.size - 1))[:_SCREENED]
        changes.append(change.ravel()[best])
        pairs.append(start + np.column_stack(np.unravel_index(best, change.shape)))
    sizes = np.concatenate(changes)
    return np.vstack(pairs)[np.argsort(-sizes)[: min(_SCREENED, np.count_nonzero(sizes))]]
