"""Evidence from two tables in memory."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bochner._compute.engine import Engine
from bochner._compute.threads import run_together
from bochner._errors import InputError
from bochner.comparison.evidence import Evidence
from bochner.comparison.given.adjust import Alike
from bochner.comparison.screening import screen_pairs
from bochner.data.table import Table
from bochner.embeddings.feature_map import FeatureMap, all_pairs, phase_bank, summarize_gaps
from bochner.embeddings.planning import EMPTY
from bochner.findings.checks import check_rows
from bochner.inference.buckets import Buckets
from bochner.inference.design import MIN_UNITS
from bochner.inference.notes import note_on_order
from bochner.inference.resampling import Summaries
from bochner.results.plain import Note
from bochner.two_sample.level_residuals import residual_sums
from bochner.two_sample.mmd import mmd_bank, suits_exact, with_exact_mmd
from bochner.two_sample.paired import differences_in
from bochner.two_sample.ranks import rank_sums
from bochner.two_sample.samples import Samples
from bochner.two_sample.search import Search

MIN_ROWS = 8  # with fewer, the exact test of the signal could hardly ever reject
_ALL_PAIRS_WIDTH = 24
_SHORT = 2**19  # cells


def check_enough(samples: Samples) -> None:
    for source, n_rows in zip(samples.tables, samples.n_rows, strict=True):
        if n_rows < (least := 2 if samples.design.paired else MIN_ROWS):
            raise InputError(f"{source} has {n_rows} usable row(s); at least {least} are needed.")
    samples.check_units(2)


def evidence_from_rows(
    samples: Samples,
    engine: Engine,
    rng: np.random.Generator,
    *,
    effort: int = 0,
    only_signal: bool = False,
    buckets: Buckets | None = None,
    moved: Samples | None = None,
) -> Evidence:
    """A test of `only_signal` needs no MMD or checks.

    Features see the rows as `moved`, by default to one median in each stratum. Ranks, counts of
    values and checks see them as they are.
    """
    design, moved = samples.design, moved or samples.within_strata()
    encoding, kernels = moved.encoding, [] if only_signal else moved.fitted_kernels
    buckets = buckets or design.deal(rng, width=encoding.width)
    exact = suits_exact(samples) and not only_signal
    banks = {} if only_signal else {"mmd": mmd_bank(moved, kernels, exact, rng)}
    features = column_features(moved, rng, **banks)

    # A long table keeps every thread busy in each step. A short one takes the steps side by side.
    is_short = len(design.sample) * encoding.width <= _SHORT
    own = replace(engine, n_jobs=1) if is_short else engine

    def sums(balanced: bool) -> list[Summaries]:
        found = [moved.summarize(features, buckets, own, balanced=balanced)]
        found += [screened.sums(moved, buckets, own, balanced=balanced)] if screened else []
        return found + gap_sums(samples, features, buckets, balanced=balanced)

    wide = len(encoding.names) > 1 and not len(features.pairs)
    screened, search = None, Search(moved, buckets, effort, own, rng)
    if wide and min(design.n_units) >= 2 * MIN_UNITS:
        screened = screen_pairs(encoding, search.split)
    steps: list[Callable[[], Any]] = [
        search.sums,
        partial(rank_sums, samples, encoding, buckets, own),
        partial(sums, balanced=False),
        partial(note_on_order, [t.select(encoding.names) for t in samples.tables.values()], design),
        lambda: [] if only_signal else list(check_rows(samples, own.n_jobs)),
    ]
    found, ranks, shown, on_order, checks = run_together(steps, engine.n_jobs if is_short else 1)
    notes = [*samples.notes, *on_order]
    if screened:
        text = f"A third of the rows chose {len(screened.features.pairs)} pairs of columns to test."
        notes.append(Note(text, "screened_pairs"))
    values = with_exact_mmd(shown[0], moved, kernels, buckets, engine) if exact else shown[0]
    sources = [values, *shown[1:], ranks, *found]
    if design.stratum is not None and not design.paired:
        shown = sums(balanced=True)

    unused = {
        name: EMPTY
        if all(t.n_missing[name] == len(t) for t in samples.tables.values())
        else "constant"
        for name in samples.columns
        if name not in encoding.names
    }
    return Evidence(
        names=tuple(samples.tables),
        buckets=buckets,
        sources=sources,
        shown=shown,
        gap_columns=shared_columns(samples),
        left_out={**samples.left_out, **unused},
        n_dropped=samples.n_dropped,
        checks=checks,
        notes=notes,
        details=samples.details,
        rows=samples,
        differences=_differences(samples, buckets, effort, engine, rng) if design.paired else None,
    )


def evidence_from_alike(alike: Alike, engine: Engine, rng: np.random.Generator) -> Evidence:
    found = evidence_from_rows(alike.samples, engine, rng, moved=alike.moved)
    more = residual_sums(alike.levels, alike.samples, found.buckets, found.values)
    return replace(found, sources=[*found.sources, *more], mix=alike.mix)


def column_features(samples: Samples, rng: np.random.Generator, **banks: np.ndarray) -> FeatureMap:
    """Return features of each column, of whole rows, and of all pairs if those are few."""
    encoding = samples.encoding
    features = FeatureMap(encoding, {"phase": phase_bank(encoding, rng), **banks}, True, tails=True)
    if encoding.width <= _ALL_PAIRS_WIDTH:
        features = replace(features, pairs=all_pairs(encoding))
    return features.for_gaps_in(list(samples.tables.values()), rng)


def shared_columns(samples: Samples) -> tuple[str, ...]:
    """The columns that every table has, also those whose values are left out."""
    first, *others = samples.whole.values()
    return tuple(name for name in first.names if all(name in table.columns for table in others))


def gap_sums(
    samples: Samples, features: FeatureMap, buckets: Buckets, *, balanced: bool = False
) -> list[Summaries]:
    """Count the missing cells, if there are any."""
    shared = shared_columns(samples)
    if not any(table.n_missing[name] for table in samples.whole.values() for name in shared):
        return []
    tables = [table.select(shared) for table in samples.whole.values()]
    kept = map(Table.take, tables, samples.by_table(samples.positions))
    parts = zip(kept, samples.bucketed(buckets, balanced=balanced), strict=True)
    return [Summaries(features, [summarize_gaps(table, *places) for table, places in parts])]


def _differences(
    samples: Samples, buckets: Buckets, effort: int, engine: Engine, rng: np.random.Generator
) -> tuple[Samples, list[Summaries]]:
    differences, pairs = differences_in(samples, buckets, rng)
    values = differences.summarize(column_features(differences, rng), pairs, engine)
    ranks = rank_sums(differences, differences.encoding, pairs, engine)
    found = Search(differences, pairs, effort, engine, rng).sums(only_signal=True)
    return differences, [values, ranks, *found]
