"""Choosing which pairs of columns to test, when there are too many to test all."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from bochner._compute.engine import Engine
from bochner.data.table import spread_rows
from bochner.embeddings.feature_map import FeatureMap
from bochner.inference.combine import (
    Floats,
)
from bochner.inference.design import Buckets
from bochner.inference.nulls import Summaries
from bochner.two_sample.samples import Samples

_PAIRS = 64
_ROWS = 2_000  # of each sample; enough to rank correlations
_STRIP = 256


def screen_pairs(
    samples: Samples, buckets: Buckets, engine: Engine, rng: np.random.Generator
) -> Summaries:
    """Pick the pairs whose correlation differs most in a third of the buckets; sum the rest.

    Testing on rows that took no part in the choice means that the choice needs no adjustment.
    """
    encoding = samples.encoding
    choosing = (rng.permutation(len(buckets.sample)) % 3 == 0)[buckets.of_row]
    some = (t.take(spread_rows(len(t), _ROWS)) for t in samples.take(choosing).tables.values())
    parts = [_unit_columns(encoding.transform(table)) for table in some]

    owners = np.array(encoding.owners)
    pairs = _largest_gaps(parts[0], parts[1], np.unique(owners, return_inverse=True)[1])
    names = set(owners[pairs].ravel())
    positions = np.cumsum(np.isin(owners, list(names))) - 1
    features = FeatureMap(encoding.select(names), columns=True, pairs=positions[pairs])
    assert buckets.of_row is not None
    rest = replace(buckets, of_row=buckets.of_row[~choosing])
    return samples.take(~choosing).summarize(features, rest, engine)


def _unit_columns(x: Floats) -> Floats:
    """Centre and scale columns so that their products are correlations, with outliers pulled in."""
    x = np.clip(x, -4, 4).astype(np.float32)
    x -= x.mean(axis=0)
    return x / np.maximum(np.linalg.norm(x, axis=0), 1e-3)


def _largest_gaps(a: Floats, b: Floats, owners: NDArray[np.intp]) -> NDArray[np.intp]:
    """Find the largest differences in Fisher's z, a strip of the correlation matrix at a time."""
    gaps, pairs = [], []
    for start in range(0, len(owners), _STRIP):
        rows, columns = slice(start, start + _STRIP), slice(start, None)
        z_a, z_b = (np.arctanh(0.99 * (each[:, rows].T @ each[:, columns])) for each in (a, b))
        gap = np.triu(np.abs(z_a - z_b) * (owners[rows, None] != owners[columns]))
        best = np.argpartition(-gap.ravel(), min(_PAIRS, gap.size - 1))[:_PAIRS]
        gaps.append(gap.ravel()[best])
        pairs.append(start + np.column_stack(np.unravel_index(best, gap.shape)))
    sizes = np.concatenate(gaps)
    return np.vstack(pairs)[np.argsort(-sizes)[: min(_PAIRS, np.count_nonzero(sizes))]]
