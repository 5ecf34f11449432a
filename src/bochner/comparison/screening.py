"""Choosing which pairs of columns to test, when there are too many to test all."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bochner._compute.engine import Engine
from bochner.data.table import spread_rows
from bochner.embeddings.feature_map import FeatureMap
from bochner.embeddings.summary import Summary, ratio
from bochner.inference.buckets import Buckets
from bochner.inference.combine import Floats
from bochner.inference.nulls import Summaries
from bochner.two_sample.samples import Samples

_PAIRS = 64
_ROWS = 2_000  # of each sample; enough to rank correlations
_STRIP = 256


@dataclass(frozen=True, eq=False)
class Screened:
    """Pairs of columns, and the buckets that were `spent` on choosing them.

    Testing on rows that took no part in the choice means that the choice needs no adjustment.
    """

    features: FeatureMap
    spent: NDArray[np.bool_]

    def sums(
        self, samples: Samples, buckets: Buckets, engine: Engine, *, balanced: bool
    ) -> Summaries:
        whole = samples.summarize(self.features, buckets, engine, balanced=balanced)
        spent = np.split(self.spent, [len(whole.parts[0].counts)])
        return replace(whole, parts=[*map(_without, whole.parts, spent)])


def screen_pairs(samples: Samples, buckets: Buckets, rng: np.random.Generator) -> Screened | None:
    """Pick the pairs whose correlation differs most in a third of the buckets."""
    encoding, together = samples.encoding, buckets.flipped_with
    spent = (rng.permutation(together.max() + 1) % 3 == 0)[together]
    parts = []
    for table, chosen in zip(
        samples.tables.values(), samples.by_table(spent[buckets.of_row]), strict=True
    ):
        rows = np.flatnonzero(chosen)
        parts.append(encoding.transform(table.take(rows[spread_rows(len(rows), _ROWS)])))
    if min(map(len, parts)) < 2:
        return None
    owners = np.array(encoding.owners)
    a, b = map(_unit_columns, parts)
    pairs = _largest_changes(a, b, np.unique(owners, return_inverse=True)[1])
    names = set(owners[pairs].ravel())
    positions = np.cumsum(np.isin(owners, list(names))) - 1
    features = FeatureMap(encoding.select(names), columns=True, pairs=positions[pairs])
    return Screened(features, spent) if len(pairs) else None


def _without(summary: Summary, spent: NDArray[np.bool_]) -> Summary:
    """Let the tests of pairs pass over some buckets, as if their cells were missing."""
    used, weight, names = ~spent[:, None, None], summary.weight[:, None, None], ("axes", "pairs")
    sums = {name: summary.sums[name] * used for name in names}
    absent = {
        name: np.broadcast_to(weight - summary.present(name) * used, (*each.shape[:2], 1))
        for name, each in sums.items()
    }
    tested = replace(summary, sums={**summary.sums, **sums}, absent={**summary.absent, **absent})
    # The products still come from all rows, and so shrink with the weight that they are divided by.
    kept = ratio(*(each.present("pairs").sum(axis=(0, 2)) for each in (tested, summary)))
    return replace(tested, totals={**summary.totals, "products": summary.totals["products"] * kept})


def _unit_columns(x: Floats) -> Floats:
    """Centre and scale columns so that their products are correlations, with outliers pulled in."""
    x = np.clip(np.nan_to_num(x), -4, 4).astype(np.float32)
    x -= x.mean(axis=0)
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
