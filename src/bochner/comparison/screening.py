"""Choosing which pairs of columns to test, when there are too many to test all."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats
from bochner._compute.engine import Engine
from bochner.design.design import MIN_UNITS
from bochner.design.problem import Problem
from bochner.embeddings.feature_map import FeatureMap
from bochner.embeddings.summary import Summary, ratio
from bochner.inference.buckets import Buckets
from bochner.inference.resampling import Summaries
from bochner.results.plain import Note
from bochner.two_sample.search import FeatureSearch, Split

_PAIRS = 64
_STRIP = 256


@dataclass(frozen=True, eq=False)
class Screened:
    """Pairs of columns, and the `split` that chose them."""

    features: FeatureMap
    split: Split

    @property
    def note(self) -> Note:
        text = f"A third of the rows chose {len(self.features.pairs)} pairs of columns to test."
        return Note(text, "screened_pairs")

    def sums(
        self, problem: Problem, buckets: Buckets, engine: Engine, *, balanced: bool
    ) -> Summaries:
        whole = problem.summarize(self.features, buckets, engine, balanced=balanced)
        tested = self.split.held_out(whole, "axes", "pairs")
        return replace(tested, parts=[*map(_with_products, tested.parts, whole.parts)])


def screen_pairs(features: FeatureMap, search: FeatureSearch) -> Screened | None:
    """Unless the `features` have all pairs, pick those whose correlation differs most.

    They are chosen on the selection set, and tested on the other rows.
    """
    encoding, n_units = features.encoding, min(search.samples.design.n_units)
    if len(features.pairs) or len(encoding.names) < 2 or n_units < 2 * MIN_UNITS:
        return None
    if min(len((split := search.split).a), len(split.b)) < 2:
        return None
    owners = np.array(encoding.owners)
    a, b = _unit_columns(split.a), _unit_columns(split.b)
    pairs = _largest_changes(a, b, np.unique(owners, return_inverse=True)[1])
    names = set(owners[pairs].ravel())
    positions = np.cumsum(np.isin(owners, list(names))) - 1
    features = FeatureMap(encoding.select(names), columns=True, pairs=positions[pairs])
    return Screened(features, split) if len(pairs) else None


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
        best = np.argpartition(-change.ravel(), min(_PAIRS, change.size - 1))[:_PAIRS]
        changes.append(change.ravel()[best])
        pairs.append(start + np.column_stack(np.unravel_index(best, change.shape)))
    sizes = np.concatenate(changes)
    return np.vstack(pairs)[np.argsort(-sizes)[: min(_PAIRS, np.count_nonzero(sizes))]]
