"""Features of bags whose rows are spread over the partitions of a Dask DataFrame."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats, add_by
from bochner._errors import InputError
from bochner.data.bags import Bags
from bochner.data.sources import is_dask
from bochner.embeddings.bags import BagEmbedding, BagSums
from bochner.learn.inputs import Inputs
from bochner.sketches.distributed import dask, partitions, tree_reduce

Partial = list[tuple[NDArray[Any], BagSums]]  # bags' names and their sums, or nothing


def embed_partitions(
    frame: Any, inputs: Inputs, embedding: BagEmbedding, by: str, weights: str | None
) -> tuple[NDArray[Any], Floats]:
    """Sum within each partition and add the sums by bag, so that no row has to move."""
    if not is_dask(frame):
        raise InputError(f"`frame` must be a Dask DataFrame; got {type(frame).__name__}.")
    fitted = dask.delayed((inputs, embedding.frequencies), traverse=False)
    tasks = [dask.delayed(_sum)(part, fitted, by, weights) for part in partitions(frame)]
    if not (total := tree_reduce(_add, tasks)):
        raise InputError("`frame` has no rows.")
    ids, sums = total[0]
    return ids, embedding.read(sums)


def _sum(part: Any, fitted: tuple[Inputs, Any], by: str, weights: str | None) -> Partial:
    inputs, frequencies = fitted
    if not len(part):
        return []
    columns = inputs.layout.columns if inputs.layout.named else None
    bags = Bags.from_frame(part, by=by, columns=columns, weights=weights)
    return [(bags.ids, BagSums.of(inputs.encode(bags), frequencies, n_jobs=1))]


def _add(partials: list[Partial]) -> Partial:
    parts = [part for partial in partials for part in partial]
    if not parts:
        return []
    ids = np.concatenate([names for names, _ in parts])
    _, first, owner = np.unique(ids, return_index=True, return_inverse=True)
    order = np.argsort(first)
    stacked = map(np.concatenate, zip(*(vars(sums).values() for _, sums in parts), strict=True))
    return [(ids[first[order]], BagSums(*(add_by(each, owner)[order] for each in stacked)))]
