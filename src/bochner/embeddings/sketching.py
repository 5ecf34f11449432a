"""Making a sketch in one pass, here or on a Dask cluster."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from bochner._compute.engine import Engine
from bochner._compute.threads import ordered_map
from bochner._errors import InputError
from bochner._progress import track
from bochner.data.files import ReadOptions
from bochner.data.matching import warn_left_out
from bochner.data.sources import Part, is_dask, parts_of, pool_samples
from bochner.data.table import Names, Table
from bochner.embeddings.batches import check_columns, sketch_batch
from bochner.embeddings.planning import plan_sketch
from bochner.embeddings.sketch import Sketch


def sketch(
    data: Any,
    *,
    like: Sketch | None = None,
    columns: Names = None,
    exclude: Names = None,
    read_options: Mapping[str, Any] | None = None,
    progress: bool = False,
    n_jobs: int | None = None,
    rng: np.random.Generator | int | None = None,
) -> Sketch:
    """Reduce data of any size to a small summary that can be saved, merged and compared.

    Time is linear in the rows and memory does not grow with them. Rows with a missing cell are left
    out and counted.

    Parameters
    ----------
    data
        An array or a table; a list or an iterator of them; a path, a pattern or a list of paths; or
        a Dask DataFrame or array.
    like
        A sketch whose columns, scales and frequencies to reuse. Only sketches that share them can
        be merged or compared. Without it they come from a sample across all of the data, which
        takes an extra pass; an iterator is kept in a temporary file for that.
    columns, exclude
        The columns to use, or to leave out.
    read_options
        For files, the options of `read_table`.

    Examples
    --------
    >>> x, y = np.random.default_rng(0).normal(size=(2, 1000, 3))
    >>> a = sketch(x, rng=0)
    >>> a.merge(sketch(y, like=a, rng=0)).n_rows
    2000
    """
    if like is not None and not isinstance(like, Sketch):
        raise InputError(f"`like` must be a sketch; got {type(like).__name__}.")
    if like is not None:
        check_columns(like, columns, exclude)
    generator = np.random.default_rng(rng)
    source = open_source(data, "`data`", read_options, columns=columns, exclude=exclude)
    if like is None:
        like = plan_sketch(
            {source.name: source.sample}, generator, columns=columns, exclude=exclude
        )
        warn_left_out(like.left_out)
    return source.sketch(like, int(generator.integers(2**63)), Engine(n_jobs=n_jobs), progress)


@dataclass(frozen=True)
class Source:
    """Parts of one data set, to be read by this process."""

    name: str
    parts: Sequence[Any]

    @cached_property
    def sample(self) -> tuple[Table, int]:
        """Rows from all over the data, and how many it has."""
        return pool_samples((part.sample() for part in self.parts), self.name)

    def sketch(self, like: Sketch, seed: int, engine: Engine, progress: bool) -> Sketch:
        return sketch_parts(self.parts, like, [seed], engine, self.name if progress else None)


def open_source(
    data: Any, name: str, read_options: Mapping[str, Any] | None, **choice: Names
) -> Source:
    if isinstance(data, Source):
        return data
    if is_dask(data):
        from bochner.embeddings.distributed import DaskSource

        return DaskSource.of_collection(data, name, **choice)
    parts = parts_of(data, name.strip("`"), ReadOptions(**read_options or {}), **choice)
    return Source(name_of(data, name), parts)


def name_of(data: Any, default: str) -> str:
    """Return what to call data in messages: its path if it has one."""
    if isinstance(data, Source):
        return data.name
    return os.fspath(data) if isinstance(data, str | os.PathLike) else default


def sketch_parts(
    parts: Iterable[Part], like: Sketch, seed: list[int], engine: Engine, label: str | None = None
) -> Sketch:
    """Sum batches on our threads while this one reads the next."""
    batches = enumerate((part.name, batch) for part in parts for batch in part.batches())

    def work(item: tuple[int, tuple[str, Table]]) -> Sketch:
        index, (name, batch) = item
        return sketch_batch(
            like, batch, name, seed=[*seed, index], engine=replace(engine, n_jobs=1)
        )

    sketches = ordered_map(work, batches, engine.n_jobs)
    shown = track(sketches, f"Sketching {label}", show=label is not None)
    return reduce(Sketch.merge, shown, like.empty())
