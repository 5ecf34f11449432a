"""Making a sketch in one pass, here or on a Dask cluster."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
from bochner.data.sources import Part, is_dask, is_path, joined_batches, parts_of, pool_samples
from bochner.data.table import Names, Table, as_names
from bochner.embeddings.batches import check_columns, sketch_batch
from bochner.embeddings.planning import plan_sketch
from bochner.embeddings.sketch import Sketch
from bochner.embeddings.weights import attach_weights


def sketch(
    data: Any,
    *,
    like: Sketch | None = None,
    columns: Names = None,
    exclude: Names = None,
    categorical: Names = None,
    weights: Any = None,
    read_options: Mapping[str, Any] | None = None,
    progress: bool = False,
    n_jobs: int | None = None,
    rng: np.random.Generator | int | None = None,
) -> Sketch:
    """Reduce data of any size to a small summary that can be saved, merged and compared.

    Time is linear in the rows and memory does not grow with them. A missing cell costs only the
    sums that need it.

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
    categorical
        Further columns to take as categories, though they look like numbers.
    weights
        Sampling weights: the name of a column or, for one table, an array. Sketches that are to be
        merged need them on one scale. One made `like` this uses the same column, if it has it.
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
    generator, asked = np.random.default_rng(rng), weights is not None
    read_options = with_categories(read_options, categorical)
    source, weights = open_weighted(
        data, "`data`", read_options, weights, like, columns=columns, exclude=exclude
    )
    if like is None:
        samples = {source.name: source.sample}
        like = plan_sketch(samples, generator, columns=columns, exclude=exclude, weights=weights)
        warn_left_out(like.left_out)
    seed, engine = int(generator.integers(2**63)), Engine(n_jobs=n_jobs)
    made = source.sketch(replace(like, weight_column=weights), seed, engine, progress)
    if asked:
        check_weighted([made], weights, source.name)
    return made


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
    reading = ReadOptions(**read_options or {})
    if is_dask(data):
        from bochner.embeddings.distributed import DaskSource

        return DaskSource.of_collection(data, name, reading, **choice)
    parts = parts_of(data, name.strip("`"), reading, **choice)
    return Source(name_of(data, name), parts)


def open_weighted(
    data: Any,
    name: str,
    read_options: Mapping[str, Any] | None,
    weights: Any,
    like: Sketch | None,
    **choice: Names,
) -> tuple[Source, str | None]:
    """Open data so that it has its weights as a column, and return that column's name too."""
    if weights is not None and not isinstance(weights, str | int):
        if is_path(data) or is_dask(data) or isinstance(data, Source | Iterator):
            raise InputError("For files and streams, `weights` must name a column.")
        data, weights = attach_weights(data, weights, name, **choice)
    weights = (like.weight_column if like else None) if weights is None else str(weights)
    return open_source(data, name, read_options, **with_weights(choice, weights)), weights


def with_categories(read_options: Mapping[str, Any] | None, categorical: Names) -> dict[str, Any]:
    """Return options for reading any source, in which further columns are categories."""
    options = dict(read_options or {})
    return options | {
        "categorical": [*as_names(options.get("categorical")), *as_names(categorical)]
    }


def with_weights(choice: Mapping[str, Names], weights: str | None) -> dict[str, Any]:
    """Return a choice of columns that lets the column of weights be read too."""
    columns = as_names(choice.get("columns"))
    return {**choice, "columns": [*columns, weights]} if columns and weights else dict(choice)


def check_weighted(sketches: Sequence[Sketch], weights: str | None, source: str) -> None:
    """Refuse a column of weights that no sketch found in its data."""
    if all(each.values.weights is None and each.n_rows for each in sketches):
        raise InputError(f"There is no column {weights!r} in {source} to take the `weights` from.")


def name_of(data: Any, default: str) -> str:
    """Return what to call data in messages: its path if it has one."""
    if isinstance(data, Source):
        return data.name
    return os.fspath(data) if isinstance(data, str | os.PathLike) else default


def sketch_parts(
    parts: Iterable[Part], like: Sketch, seed: list[int], engine: Engine, label: str | None = None
) -> Sketch:
    """Sum batches on our threads while this one reads the next."""
    batches = enumerate(joined_batches(parts))

    def work(item: tuple[int, tuple[str, Table]]) -> Sketch:
        index, (name, batch) = item
        return sketch_batch(
            like, batch, name, seed=[*seed, index], engine=replace(engine, n_jobs=1)
        )

    sketches = ordered_map(work, batches, engine.n_jobs)
    shown = track(sketches, f"Sketching {label}", show=label is not None)
    return reduce(Sketch.merge, shown, like.empty())
