"""Making a sketch in one pass, here or on a Dask cluster."""

import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, TypeVar

import numpy as np

from bochner._arrays import keep_freed_memory
from bochner._compute.engine import Engine
from bochner._compute.threads import ordered_map
from bochner._errors import InputError, listing
from bochner._progress import track
from bochner.data.files import ReadOptions
from bochner.data.matching import stack_shared, warn_left_out
from bochner.data.sources import Part, is_dask, is_path, joined_batches, parts_of, pool_samples
from bochner.data.table import Names, Table, as_names, fold, pick, stack
from bochner.data.vectors import Vectors, by_name, matching, vectors_among
from bochner.embeddings.weights import attach_weights
from bochner.sketches.batches import check_columns, match_batch, sketch_batch
from bochner.sketches.clock import UNDATED, Clock, check_every, time_name
from bochner.sketches.period_sums import plan_periods
from bochner.sketches.periods import PeriodSketch
from bochner.sketches.planning import plan_sketch
from bochner.sketches.profiles import sum_with_profile
from bochner.sketches.segment_plan import (
    Budget,
    Named,
    check_named,
    named_in,
    with_named,
    with_segments,
)
from bochner.sketches.sketch import Sketch
from bochner.sketches.strata import StratifiedSketch, by_stratum, plan_strata, sketch_strata

AnySketch = TypeVar("AnySketch", Sketch, PeriodSketch)


def sketch(
    data: Any,
    *,
    like: Sketch | PeriodSketch | None = None,
    time: str | None = None,
    every: str | int | None = None,
    zone: str | None = None,
    columns: Names = None,
    exclude: Names = None,
    categorical: Names = None,
    vectors: Vectors = None,
    weights: Any = None,
    strata: Names = None,
    segments: bool | Names = True,
    read_options: Mapping[str, Any] | None = None,
    progress: bool = False,
    n_jobs: int | None = None,
    rng: np.random.Generator | int | None = None,
) -> Any:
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
    time, every
        The column of dates, and "hour", "day" (the default), "week", "month" or a number of rows.
        With either, the result is a `PeriodSketch`, which is a reference for `monitor`. One made
        `like` it has the same periods.
    zone
        The time zone whose clocks cut the periods, such as "Europe/Berlin". By default, the zone or
        the offsets that the times have. Times that have none are taken as local already.
    columns, exclude
        The columns to use, or to leave out.
    categorical
        Further columns to take as categories, though they look like numbers.
    vectors
        Columns that are one vector, as in `compare`. The sketch remembers them.
    weights
        Sampling weights: the name of a column or, for one table, an array. Sketches that are to be
        merged need them on one scale. One made `like` this uses the same column, if it has it.
    strata
        Columns such as a site, within whose combinations `compare` is to compare. There may be up
        to 250. One made `like` this has the same.
    segments
        Whether to keep sums for levels, ranges and their crossings, so that a change in a part of
        the rows can be found. Or some columns, whose levels then come first in the budget of size.
        One made `like` this has the same.
    read_options
        For files, the options of `read_table`.

    Examples
    --------
    >>> x, y = np.random.default_rng(0).normal(size=(2, 1000, 3))
    >>> a = sketch(x, rng=0)
    >>> a.merge(sketch(y, like=a, rng=0)).n_rows
    2000
    """
    if like is not None and not isinstance(like, Sketch | PeriodSketch):
        raise InputError(f"`like` must be a sketch; got {type(like).__name__}.")
    categorical, columns = with_named(named := named_in(segments), categorical, columns)
    time, read_options = time_name(time, data), with_kinds(read_options, categorical, vectors)
    if like is not None:
        check_named(like, named)
        check_like(like, time, every, zone, columns, exclude, read_options)
    plan = like.plan if isinstance(like, PeriodSketch) else like
    time = like.clock.time if isinstance(like, PeriodSketch) else time
    generator, asked = np.random.default_rng(rng), weights is not None
    strata = strata_of(like, strata)
    if strata and (time is not None or every is not None):
        raise InputError(
            "A sketch has periods or `strata`, not both. `monitor` takes both on rows."
        )
    check_zone(zone, time)
    choice = with_time(with_strata({"columns": columns, "exclude": exclude}, strata), time)
    source, weights = open_weighted(data, "`data`", read_options, weights, plan, **choice)
    if plan is None:
        sample, cut = source.sample[0], time is not None or every is not None
        clock = Clock.of(time, every, zone, sample, source.name) if cut else None
        times = [clock.time] if clock and clock.time else []
        columns = [name for name in as_names(columns) if not pick(times, name)] or None
        samples, exclude = {source.name: source.sample}, [*as_names(exclude), *times]
        plan = plan_for(
            samples, strata, generator, weights, columns, exclude, None if cut else named
        )
        like = plan_periods(plan, clock, *source.sample, named) if clock else plan
        warn_left_out(plan.left_out)
    seed, engine = int(generator.integers(2**63)), Engine(n_jobs=n_jobs)
    if isinstance(like, PeriodSketch):
        if asked and not pick(source.sample[0].names, weights):
            raise no_weights(weights, source.name)
        like = replace(like, plan=replace(like.plan, weight_column=weights))
        if UNDATED in (periods := source.sketch(like, seed, engine, progress)).keys:
            raise InputError(f"{source.name} has no column {like.clock.time!r} to cut it by.")
        return periods
    made = source.sketch(replace(plan, weight_column=weights), seed, engine, progress)
    if asked:
        check_weighted([made], weights, source.name)
    return made


def strata_of(like: Sketch | PeriodSketch | None, strata: Any) -> list[str]:
    """Return the columns of strata: those of a sketch, which cannot change, or else those asked."""
    names = [] if strata is None else strata if isinstance(strata, list | tuple) else [strata]
    if not all(isinstance(each, str | int) for each in names) or len({*names}) < len(names):
        raise InputError("For sketches and streams, `strata` must name columns.")
    asked = as_names(names)
    own = [*like.by] if isinstance(like, StratifiedSketch) else []
    if like is not None and asked and {*map(fold, asked)} != {*map(fold, own)}:
        raise InputError(
            f"A sketch's `strata` are fixed, and this one has {listing(own) or 'none'}. To choose "
            "others, make it again from its data, with `strata`."
        )
    return own or asked


def plan_for(
    samples: Mapping[str, tuple[Table, int]],
    strata: Sequence[str],
    rng: np.random.Generator,
    weights: str | None,
    columns: Names,
    exclude: Names,
    segments: Named,
) -> Sketch:
    """Return an empty sketch for some samples, with their strata and segments if there are any."""
    columns = [name for name in as_names(columns) if not pick(strata, name)] or None
    exclude = [*as_names(exclude), *strata]
    plan = plan_sketch(samples, rng, columns=columns, exclude=exclude, weights=weights)
    tables = {name: table for name, (table, _) in samples.items()}
    plan = plan_strata(plan, strata, tables) if strata else plan
    if segments is None:
        return plan
    matched = (match_batch(plan, table, name).table for name, table in tables.items())
    sample = stack([each.select(plan.columns) for each in matched])
    budget = Budget.of_sketch(len(plan.centers) if isinstance(plan, StratifiedSketch) else 1)
    return with_segments(plan, sample, segments, budget)


def check_like(
    like: Sketch | PeriodSketch,
    time: Any,
    every: Any,
    zone: Any,
    columns: Names,
    exclude: Names,
    read_options: Mapping[str, Any],
) -> None:
    """Refuse options that would change a sketch's periods or columns."""
    check_kinds(like if isinstance(like, Sketch) else like.plan, read_options)
    if isinstance(like, Sketch):
        if time is not None or every is not None:
            raise InputError(
                "This sketch has no periods. Make it again from its data, with `time` or `every`."
            )
        return check_columns(like, columns, exclude)
    clock = like.clock
    if check_every(every) not in (None, clock.every) or (
        time and fold(str(time)) != fold(clock.time or "")
    ):
        raise InputError(
            f"A sketch's periods are fixed, and this one has time={clock.time!r} and "
            f"every={clock.every!r}. To choose others, make it again from its data."
        )
    if zone is not None and str(zone) != clock.zone:
        raise InputError(
            f"A sketch's periods are fixed, and these were not cut in {zone}. To choose that, make "
            "it again from its data, with `zone`."
        )
    return check_columns(
        like.plan, [n for n in as_names(columns) if not pick([n], clock.time)], exclude
    )


def check_zone(zone: Any, time: Any) -> None:
    if zone is not None and time is None:
        raise InputError("`zone` says where periods are cut, so name the times in `time`.")


def check_kinds(like: Sketch, read_options: Mapping[str, Any] | None) -> None:
    """Refuse to take as categories or as a vector what a sketch has summed as plain numbers."""
    reading, numeric = ReadOptions(**read_options or {}), like.features.encoding.numeric
    joined = {
        n for each in vectors_among(numeric, like.details) if each.declared for n in each.parts
    }
    ranked = {name for name, about in like.details.items() if about.unit == "level"}
    unmet = {"categorical": [n for n in pick(numeric, reading.categorical) if n not in ranked]}
    for patterns in by_name(reading.vectors).values():
        parts = {name for pattern in patterns for name in matching(numeric, pattern)}
        if len(parts) > 1:
            unmet.setdefault("vectors", []).extend(sorted(parts - joined))
    if option := next(filter(unmet.get, unmet), None):
        raise InputError(
            f"The sketch holds {listing(unmet[option], 3)} as plain numbers, and that is fixed. "
            f"Make it again from its data, with `{option}`."
        )


@dataclass(frozen=True)
class Source:
    """Parts of one data set, to be read by this process."""

    name: str
    parts: Sequence[Any]

    @cached_property
    def sample(self) -> tuple[Table, int]:
        """Rows from all over the data, and how many it has."""
        return pool_samples((part.sample() for part in self.parts), self.name)

    def sketch(self, like: AnySketch, seed: int, engine: Engine, progress: bool) -> AnySketch:
        return sketch_parts(self.parts, like, [seed], engine, self.name if progress else None)

    def load(self, engine: Engine) -> Table:
        batches = self.fold(lambda batch, *_: [batch], operator.add, 0, engine, "")
        return (
            stack_shared({f"{self.name}, batch {i}": each for i, each in enumerate(batches)})
            if batches
            else self.sample[0]
        )

    def fold(
        self,
        work: Callable[..., Any],
        add: Callable[..., Any],
        seed: Any,
        engine: Engine,
        label: str,
    ) -> Any:
        """Add up `work(batch, its part's name, rng)`. A batch has the same `rng` in every pass."""

        def one(item: tuple[int, tuple[str, Table]]) -> Any:
            index, (name, batch) = item
            return work(batch, name, np.random.default_rng([index, *np.ravel(seed)]))

        results = iter(
            track(
                ordered_map(one, enumerate(joined_batches(self.parts)), engine.n_jobs),
                label,
                show=bool(label),
            )
        )
        return reduce(add, results, next(results, None))


def open_source(
    data: Any, name: str, read_options: Mapping[str, Any] | None, **choice: Any
) -> Source:
    if isinstance(data, Source):
        return data
    reading = ReadOptions(**read_options or {})
    if is_dask(data):
        from bochner.sketches.distributed import DaskSource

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
    if like and (compared := pick(like.columns, weights)):
        raise InputError(
            f"The sketch compares {compared[0]!r} as a column, so it cannot be the `weights`. Make "
            "the sketch again from its data, with `weights`."
        )
    weights = (like.weight_column if like else None) if weights is None else str(weights)
    choice = with_strata(choice, strata_of(like, None))
    return open_source(data, name, read_options, **with_weights(choice, weights)), weights


def with_kinds(
    read_options: Mapping[str, Any] | None, categorical: Names, vectors: Vectors
) -> dict[str, Any]:
    """Return options for reading any source, in which further columns are categories or vectors."""
    options = dict(read_options or {})
    return options | {
        "categorical": [*as_names(options.get("categorical")), *as_names(categorical)],
        "vectors": by_name(options.get("vectors")) | by_name(vectors),
    }


def with_weights(choice: Mapping[str, Names], weights: str | None) -> dict[str, Any]:
    """Return a choice of columns that lets the column of weights be read too."""
    columns = as_names(choice.get("columns"))
    return {**choice, "columns": [*columns, weights]} if columns and weights else dict(choice)


def with_strata(choice: Mapping[str, Any], strata: Sequence[str]) -> dict[str, Any]:
    """Return a choice of columns that lets those of strata be read too."""
    columns, exclude = (as_names(choice.get(name)) for name in ("columns", "exclude"))
    exclude = [name for name in exclude if not pick(strata, name)]
    return {
        **choice,
        "columns": [*columns, *strata] if columns else None,
        "exclude": exclude or None,
    }


def with_time(choice: Mapping[str, Any], time: str | None) -> dict[str, Any]:
    """Return a choice of columns that lets the column of times be read too."""
    exclude = [name for name in as_names(choice.get("exclude")) if not pick([name], time)]
    return with_weights(choice, time) | {"exclude": exclude or None, "time": time}


def check_weighted(sketches: Sequence[Sketch], weights: str | None, source: str) -> None:
    """Refuse a column of weights that no sketch found in its data."""
    parts = [part for each in sketches for part in by_stratum(each).values()]
    if parts and all(each.values.weights is None and each.n_rows for each in parts):
        raise no_weights(weights, source)


def no_weights(weights: str | None, source: str) -> InputError:
    return InputError(f"There is no column {weights!r} in {source} to take the `weights` from.")


def name_of(data: Any, default: str) -> str:
    """Return what to call data in messages: its path if it has one."""
    if isinstance(data, Source):
        return data.name
    return os.fspath(data) if isinstance(data, str | os.PathLike) else default


def sketch_parts(
    parts: Iterable[Part],
    like: AnySketch,
    seed: list[int],
    engine: Engine,
    label: str | None = None,
    first_row: int = 0,
) -> AnySketch:
    """Sum batches on our threads while this one reads the next."""

    def numbered() -> Iterator[tuple[int, int, str, Table]]:
        start = first_row
        for index, (name, batch) in enumerate(joined_batches(parts)):
            yield index, start, name, batch
            start += len(batch)

    def work(item: tuple[int, int, str, Table]) -> AnySketch:
        index, start, name, batch = item
        if isinstance(like, PeriodSketch):
            return sum_with_profile(like, batch, name, start)
        summing: Any = sketch_strata if isinstance(like, StratifiedSketch) else sketch_batch
        return summing(like, batch, name, seed=[*seed, index], engine=replace(engine, n_jobs=1))

    keep_freed_memory(30_000_000)
    sketches = ordered_map(work, numbered(), engine.n_jobs)
    shown = track(sketches, f"Sketching {label}", show=label is not None)
    return reduce(operator.add, shown, like.empty())
