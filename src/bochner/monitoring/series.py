"""A series of batches against one reference, under one false-alarm rate."""

import os
import warnings
from collections.abc import Mapping, Sized
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bochner._compute.engine import Engine
from bochner._compute.threads import serial_blas
from bochner._errors import DataWarning, InputError, check_choice, check_count, listing
from bochner._progress import track
from bochner._random import Seed, seeded
from bochner.comparison.compare import Named, check_options, compare
from bochner.comparison.multiplicity import least_pvalues, resamples_needed, with_bonferroni
from bochner.comparison.reading import beyond_sketches, is_stream, needs_rows, with_covariates
from bochner.data.files.formats import PathLike, locate
from bochner.data.sources import table_part
from bochner.data.table import Names, Table, as_names, find_all, pick
from bochner.data.vectors import Vectors
from bochner.design.options import keys_in
from bochner.inference.monte_carlo import MAX_RESAMPLES
from bochner.instruments.maps import FITTED
from bochner.monitoring.baseline import folds
from bochner.monitoring.batches import New, named_batches, sketch_new
from bochner.monitoring.coverage import with_coverage
from bochner.monitoring.ranking import FEWEST_PERIODS, MOST_RANKED, check_reference, rank_periods
from bochner.monitoring.rows import NO_ROWS, Adjusted, HeldRows, History, rows_of
from bochner.results.comparison import Comparison
from bochner.results.comparisons import Comparisons
from bochner.results.periods import PeriodComparison, PeriodComparisons
from bochner.results.plain import Note
from bochner.sketches.clock import time_name
from bochner.sketches.period_embeddings import without_embeddings
from bochner.sketches.periods import (
    PeriodSketch,
    between_strays,
    periods_under_one_map,
    without_segments,
)
from bochner.sketches.segment_plan import check_named, named_in, with_named
from bochner.sketches.sketch import Sketch
from bochner.sketches.sketching import (
    Source,
    check_like,
    check_zone,
    name_of,
    open_weighted,
    sketch,
    strata_of,
    with_kinds,
    with_strata,
    with_time,
    with_weights,
)
from bochner.two_sample.question import Question

Options = Mapping[str, Any]

_OF_PERIODS = ("noise", "tolerance", "given", "regressor", "allow", "segments")


def monitor(
    reference: Any,
    batches: Any,
    *,
    time: str | None = None,
    every: str | int | None = None,
    zone: str | None = None,
    complete: bool = False,
    alpha: float = 0.05,
    horizon: int | None = None,
    on_error: str = "raise",
    columns: Names = None,
    exclude: Names = None,
    categorical: Names = None,
    vectors: Vectors = None,
    weights: str | None = None,
    read_options: Mapping[str, Any] | None = None,
    progress: bool = False,
    n_jobs: int | None = None,
    rng: Seed = None,
    **options: Any,
) -> Comparisons:
    """Say which new batches differ from a reference.

    With `time` or `every`, the data is cut into periods, and a new one is unusual if it differs by
    more than the reference's own periods do. Without, any difference from the reference counts.

    Parameters
    ----------
    reference
        A sketch, or anything that `sketch` takes.
    batches
        Tables, paths or sketches: in a list, an iterator, a dict that names them, or a group-by. A
        pattern or a folder gives its files in sorted order, unless it is partitioned by a compared
        column. With periods, anything that `sketch` takes will do too.
    time, every
        The column of dates, and "hour", "day" (the default), "week", "month" or a number of rows.
        A reference that was sketched with them needs neither.
    zone
        The time zone whose clocks cut the periods, as in `sketch`.
    complete
        Whether the new periods are all over. By default the latest may still be filling up, and is
        judged on what has come so far.
    alpha
        With periods, the rate of false alarms for each one. Without, the chance of any in the
        whole series.
    horizon
        Without periods: how many batches the whole series will have; by default, those given. To
        check batches as they arrive, pass each with the same `horizon`, such as 365.
    on_error
        What to do with a batch that cannot be read, lacks a column or has too few rows:
        "raise" an error, or "skip" it with a warning and give the reason in `untested`.
    weights
        The column of sampling weights. By default, the one that the reference was sketched with.

    Without periods, the other options are those of `compare`. With them, they are `noise`,
    `tolerance`, `strata`, `given`, `regressor`, `allow` and `segments`. Options that need rows hold
    the reference's in memory, and with periods the new ones too.

    Examples
    --------
    >>> import numpy as np
    >>> old, *new = np.random.default_rng(0).exponential(size=(4, 500, 2))
    >>> monitor(old, [new[0], new[1], new[2] + 0.5], rng=0).verdicts
    ['no_difference', 'no_difference', 'signal_differs']
    """
    check_options("monitor", options)
    check_choice("on_error", on_error, ("raise", "skip"))
    seed, generator = seeded(rng)
    named = named_in(options.get("segments", True))
    categorical, columns = with_named(named, categorical, columns)
    read_options, skip = with_kinds(read_options, categorical, vectors), on_error == "skip"
    shared: dict[str, Any] = {"read_options": read_options, "columns": columns, "exclude": exclude}
    running: dict[str, Any] = {"weights": weights, "n_jobs": n_jobs, "rng": generator}
    if isinstance(reference, Sketch | PeriodSketch):
        check_named(reference, named)
        check_like(reference, time_name(time, batches), every, zone, columns, exclude, read_options)
    batches = named_batches(batches)
    if isinstance(reference, PeriodSketch) or time is not None or every is not None:
        question, held = _about_periods(alpha, horizon, n_jobs, **options)
        cut: dict[str, Any] = {"time": time_name(time, reference), "every": every, "zone": zone}
        cut["segments"] = options.get("segments", True)
        reference = _reference_periods(reference, held, shared, cut | running, progress)
        check_reference(reference, alpha)
        reading = with_roles(shared, options, weights)
        new = sketch_new(
            reference, batches, skip, question.engine, progress, held, weights=weights, **reading
        )
        plain = periods_under_one_map(reference.take(slice(-MOST_RANKED, None)), new.periods)
        if not question.segments:
            plain = without_segments(plain[0]), without_segments(plain[1])
        plain = with_coverage(*plain, complete)
        with serial_blas():
            adjusted = held.adjusted(plain, question, generator) if held else Adjusted(plain)
        return _rank_apart(adjusted, new, question, seed)

    check_zone(zone, None)
    if complete:
        raise InputError("`complete` is about periods, so name the times in `time`.")
    reference = open_reference(reference, options, shared, running, progress)
    if isinstance(batches, str | os.PathLike):
        batches = batches_in(batches, reference, options, shared, weights)
    elif hasattr(batches, "columns"):  # one table or sketch, as with periods
        batches = [batches]
    if horizon is None and not isinstance(batches, Sized):
        raise InputError("Say how many batches the series will have, with `horizon`.")
    planned = len(batches) if horizon is None and isinstance(batches, Sized) else horizon
    check_count("horizon (the number of batches)", planned)
    assert planned is not None

    def compared(name: str, batch: Any) -> Comparison:
        own: dict[str, Any] = {"rng": generator}
        if isinstance(reference, Table):
            own |= shared | running
            if not isinstance(batch, Sketch | PeriodSketch):
                batch = rows_of(batch, name, **with_roles(shared, options, weights))
        elif not isinstance(batch, Sketch | PeriodSketch):
            source, _ = open_weighted(batch, name, weights=weights, like=reference, **shared)
            batch = sketch(source, like=reference, **running)
        run = partial(compare, Named("the reference", reference), Named(name, batch), **own)
        return with_bonferroni(run, alpha, planned, options)

    resamples_needed(alpha, planned)
    items = batches.items() if isinstance(batches, Mapping) else enumerate(batches, 1)
    results: list[Comparison] = []
    untested: dict[str, str] = {}
    for key, batch in track(items, "Comparing batches", show=progress, total=planned):
        if len(results) + len(untested) == planned:
            raise InputError(f"There are more batches than the `horizon` of {planned}.")
        name = str(key) if isinstance(batches, Mapping) else name_of(batch, f"batch {key}")
        try:
            results.append(compared(name, batch))
        except InputError as error:
            if not skip:
                raise
            untested[name] = str(error)
            warnings.warn(f"Not tested: {name}. {error}", DataWarning, stacklevel=2)
    return Comparisons(tuple(results), alpha, planned, (), untested, *least_pvalues(results), seed)


def _rank_apart(adjusted: Adjusted, new: New, question: Question, seed: int) -> PeriodComparisons:
    """Rank each new period among the reference's others."""
    reference, clock = adjusted.tested[0], new.periods.clock
    names = np.array([new.names.get(key) or clock.name(key) for key in new.periods.keys.tolist()])
    shared = np.intersect1d(reference.keys, new.periods.keys)
    results: dict[str, PeriodComparison] = {}
    for own, baseline in folds(*adjusted.tested):
        ranked = rank_periods(adjusted.against(baseline), new.names, new.dated, question, seed)
        results |= {c.names[1]: c for c in ranked.comparisons if c.names[1] in names[own]}
    text = f"{len(shared):,} {clock.word}(s) are in the reference too, and were set against others."
    found = tuple(results.get(each.names[1], each) for each in ranked.comparisons)
    return replace(
        ranked,
        comparisons=found,
        pvalue=found[-1].pvalue,
        signal_pvalue=found[-1].signal_pvalue,
        untested=new.untested,
        _notes=(*ranked._notes, *[Note(text, "in_reference")] * bool(len(shared))),
    )


def open_reference(
    data: Any, options: Options, shared: Options, running: Options, progress: bool
) -> Sketch | Table:
    """Return a reference without periods as rows, if the options gain by them, or as a sketch.

    The options are checked here, so that their faults are not taken for those of a batch.
    """
    Question(**{name: options[name] for name in options.keys() & Question.__match_args__})
    why = beyond_sketches(options)
    if isinstance(data, Sketch):
        if why:
            raise InputError(why)
        strata_of(data, options.get("strata"))
        return data
    if why or (needs_rows(options) and not is_stream(data)):
        reading = with_roles(shared, options, running["weights"])
        return rows_of(data, name_of(data, "the reference"), **reading)
    keyed = {name: options[name] for name in options.keys() & {"strata", "segments"}}
    return sketch(data, progress=progress, **keyed, **shared, **running)


def batches_in(
    path: PathLike, reference: Sketch | Table, options: Options, shared: Options, weights: Any
) -> dict[str, Any]:
    """Take each file for a batch, unless they are partitioned by a column that is compared."""
    keys = {key for own in locate(path).values() for key in own}
    if pick([*reference.columns], keys):
        return {str(path): path}
    if not keys:
        return {str(file): str(file) for file in locate(path)}
    like = reference if isinstance(reference, Sketch) else None
    reading = with_roles(shared, options, weights)
    whole, _ = open_weighted(path, str(path), weights=None, like=like, **reading)
    return {part.name: Source(part.name, [part]) for part in whole.parts}


def with_roles(shared: Options, options: Options, weights: Any) -> dict[str, Any]:
    """Return a choice of columns that also reads those which the options name."""
    keys = (name for each in ("groups", "paired", "strata") for name in keys_in(options.get(each)))
    named = [*keys, *as_names(options.get("given")), *as_names(options.get("show"))]
    with_covariates(options.get("given"), None, shared["exclude"])
    return with_weights(with_strata(shared, named), weights)


def _about_periods(
    alpha: float, horizon: int | None, n_jobs: int | None, strata: Any = None, **options: Any
) -> tuple[Question, HeldRows | None]:
    """Return the question, and a place for the rows if it needs them."""
    if horizon is not None:
        raise InputError("With periods, `alpha` is the rate for each one, so leave out `horizon`.")
    asked = {name: value for name, value in options.items() if value is not None}
    if unused := [name for name in asked if name not in _OF_PERIODS]:
        raise InputError(f"Periods are ranked, not resampled, so `{unused[0]}` does not apply.")
    question = Question(
        alpha=alpha, n_resamples=MAX_RESAMPLES, engine=Engine(n_jobs=n_jobs), **asked
    )
    if words := question.allowances - FITTED:
        raise InputError(
            f"With periods, `allow` cannot have {listing(sorted(words))}: the reference would be "
            "coarsened for each new period in another way. Compare the batches without `time`."
        )
    if strata is not None and not keys_in(strata):
        raise InputError("With periods, `strata` must name columns.")
    if both := pick(keys_in(strata), question.given):
        raise InputError(f"{both[0]!r} is in `strata`, so leave it out of `given`.")
    held = HeldRows(as_names(question.given), keys_in(strata))
    return question, held if held.given or held.strata or question.allow else None


def _reference_periods(
    data: Any, held: HeldRows | None, shared: Options, running: Options, progress: bool
) -> PeriodSketch:
    """Sketch a reference by periods, without its covariates. Stray dates are left out."""
    if isinstance(data, History):
        whole = _reference_periods(data.rows, held, shared, running, progress)
        return replace(whole, accepted=data.accepted)
    if isinstance(data, PeriodSketch):
        if held:
            raise InputError(f"The reference is a sketch. {NO_ROWS}")
        whole = data
    elif not held:
        whole = sketch(data, progress=progress, **shared, **running)
    else:
        name, covariates = name_of(data, "the reference"), [*held.given, *held.strata]
        reading = with_roles(shared, {"given": covariates}, running["weights"])
        table = rows_of(data, name, **with_time(reading, running["time"]))
        columns = [each for each in as_names(shared["columns"]) if not pick(covariates, each)]
        exclude = [*as_names(shared["exclude"]), *find_all(table, covariates, name)]
        source = Source(name, [table_part(table, name)])
        whole = sketch(source, columns=columns or None, exclude=exclude, **running)
        held.add(table, whole, name)
        held.place(whole.keys)
    whole, real = without_embeddings(whole), between_strays(whole)
    # Among a handful of periods, no step is usual enough to make one of them a stray.
    return whole.take(real) if len(whole.keys[real]) >= FEWEST_PERIODS else whole
