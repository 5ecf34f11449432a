"""Sketches as a Dask graph: one task for each partition, and a tree of merges.

Tasks are pure and seeded by their partition's number, so Dask can retry one after losing a worker
and get the same sums.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial, reduce
from itertools import accumulate
from pathlib import Path
from typing import Any

from bochner._compute.engine import Engine
from bochner._errors import require
from bochner.data.files import ReadOptions
from bochner.data.sources import TextSample, find_spellings, parts_of, pool_samples
from bochner.data.table import Table, raw_table
from bochner.sketches.periods import PeriodSketch
from bochner.sketches.sketching import AnySketch, Source, sketch_parts

dask = require("dask", extra="dask")

_FAN_IN = 8


class DaskSource(Source):
    """Parts of one data set, each a delayed list of `Part`s that a worker reads."""

    @classmethod
    def of_collection(
        cls, data: Any, name: str, reading: ReadOptions, **choice: Any
    ) -> "DaskSource":
        parts, read = partitions(data), partial(parts_of, name=name, reading=reading, **choice)
        if _may_hold_text(data):
            raw = partial(raw_table, source=name, categorical=reading.categorical, **choice)
            read = partial(read, spellings=find_spellings(_text_samples(parts, raw)))
        return cls(name, [dask.delayed(read)(part) for part in parts])

    @classmethod
    def of_files(cls, paths: Any, name: str, reading: ReadOptions, **choice: Any) -> "DaskSource":
        """Give each file to a worker, which must see it at the same path."""
        given = [paths] if isinstance(paths, str | Path) else paths
        parts = parts_of([Path(path).absolute() for path in given], name, reading, **choice)
        return cls(name, [dask.delayed([part], traverse=False) for part in parts])

    @cached_property
    def sample(self) -> tuple[Table, int]:
        samples = [dask.delayed(_sample)(self.name, parts) for parts in self.parts]
        return tree_reduce(lambda some: pool_samples(some, self.name), samples)

    def sketch(self, like: AnySketch, seed: int, engine: Engine, progress: bool) -> AnySketch:
        template = dask.delayed(like.empty(), pure=False, traverse=False)
        starts = [0] * len(self.parts)
        if isinstance(like, PeriodSketch) and like.clock.counts_rows:
            sizes: Sequence[int] = dask.compute(
                *(dask.delayed(_sample)(self.name, p)[1] for p in self.parts)
            )
            starts = [0, *accumulate(sizes[:-1])]
        sketches = [
            dask.delayed(_sketch)(parts, template, [seed, index], start)
            for index, (parts, start) in enumerate(zip(self.parts, starts, strict=True))
        ]
        return tree_reduce(lambda some: reduce(operator.add, some), sketches)

    def fold(
        self,
        work: Callable[..., Any],
        add: Callable[..., Any],
        seed: Any,
        engine: Engine,
        label: str,
    ) -> Any:
        shared = dask.delayed(dask.core.literal(work), pure=False, traverse=False)
        tasks = [
            dask.delayed(_fold)(self.name, parts, shared, add, [seed, index])
            for index, parts in enumerate(self.parts)
        ]
        return tree_reduce(lambda some: reduce(add, some), tasks)


def partitions(data: Any) -> list[Any]:
    """Return a Dask DataFrame's or array's blocks of whole rows."""
    if hasattr(data, "rechunk"):
        return list((data.rechunk({1: -1}) if data.ndim > 1 else data).to_delayed().ravel())
    return list(data.to_delayed())


def _may_hold_text(data: Any) -> bool:
    dtypes = data.dtypes if hasattr(data, "columns") else [getattr(data, "dtype", None)]
    return any(getattr(dtype, "kind", "O") in "OSU" for dtype in dtypes)


def _text_samples(parts: Sequence[Any], raw: Callable[[Any], Table]) -> Iterator[TextSample]:
    """The first partition seldom leaves a doubt. If it does, the others are read all at once."""
    first, *rest = (dask.delayed(TextSample.of)(dask.delayed(raw)(part)) for part in parts)
    yield first.compute()
    if rest:
        yield tree_reduce(TextSample.pool, rest)


def tree_reduce(combine: Callable[[list[Any]], Any], tasks: Sequence[Any]) -> Any:
    """Compute `combine` over delayed results in a fixed tree, so that few are held at once."""
    while len(tasks) > 1:
        starts = range(0, len(tasks), _FAN_IN)
        tasks = [dask.delayed(combine)(list(tasks[i : i + _FAN_IN])) for i in starts]
    return tasks[0].compute()


def _sample(name: str, parts: list[Any]) -> tuple[Table, int]:
    return Source(name, parts).sample


def _fold(name: str, parts: list[Any], work: Any, add: Any, seed: list[int]) -> Any:
    return Source(name, parts).fold(work.data, add, seed, Engine(n_jobs=1), "")


def _sketch(parts: list[Any], like: AnySketch, seed: list[int], first_row: int) -> AnySketch:
    engine = Engine(n_jobs=1)  # Dask has the threads
    return sketch_parts(parts, like, seed, engine, None, first_row)
