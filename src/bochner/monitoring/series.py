"""A series of batches against one reference, under one false-alarm rate."""

import os
import warnings
from collections.abc import Mapping, Sized
from dataclasses import replace
from functools import partial
from typing import Any

from bochner._compute.engine import Engine
from bochner._errors import DataWarning, InputError, check_choice, check_count
from bochner._progress import track
from bochner._random import Seed, seeded
from bochner.comparison.compare import Named, check_options, compare
from bochner.comparison.from_sketches import check_rows
from bochner.comparison.multiplicity import with_bonferroni
from bochner.comparison.reading import needs_rows
from bochner.data.files.formats import PathLike, locate
from bochner.data.table import Names, pick
from bochner.data.vectors import Vectors
from bochner.inference.null_distribution import MAX_RESAMPLES
from bochner.monitoring.batches import named_batches, sketch_new
from bochner.monitoring.ranking import check_reference, rank_periods
from bochner.results.comparison import Comparison
from bochner.results.comparisons import Comparisons
from bochner.sketches.clock import time_name
from bochner.sketches.periods import PeriodSketch, n_before_strays
from bochner.sketches.sketch import Sketch, under_one_map
from bochner.sketches.sketching import (
    Source,
    check_like,
    name_of,
    open_weighted,
    sketch,
    with_kinds,
)
from bochner.two_sample.question import Question, Tolerance


def monitor(
    reference: Any,
    batches: Any,
    *,
    time: str | None = None,
    every: str | int | None = None,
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

    The other options are those of `compare` that need no rows; with periods, only `noise` and
    `tolerance`.

    Examples
    --------
    >>> import numpy as np
    >>> old, *new = np.random.default_rng(0).exponential(size=(4, 500, 2))
    >>> monitor(old, [new[0], new[1], new[2] + 0.5], rng=0).verdicts
    ['no_difference', 'no_difference', 'signal_differs']
    """
    check_options("monitor", options)
    if names := needs_rows(options):
        raise InputError(
            f"`monitor` works on sketches, and `{names[0]}` needs rows. Use `compare`."
        )
    seed, generator = seeded(rng)
    check_choice("on_error", on_error, ("raise", "skip"))
    read_options = with_kinds(read_options, categorical, vectors)
    shared: dict[str, Any] = {"read_options": read_options, "columns": columns, "exclude": exclude}
    if isinstance(reference, Sketch | PeriodSketch):
        check_like(reference, time_name(time, batches), every, columns, exclude, read_options)
    else:
        running: dict[str, Any] = {
            "weights": weights,
            "progress": progress,
            "n_jobs": n_jobs,
            "rng": generator,
        }
        reference = sketch(reference, time=time, every=every, **running, **shared)
    batches = named_batches(batches)
    if isinstance(reference, PeriodSketch):
        question = _about_periods(alpha, horizon, n_jobs, **options)
        reference = reference.take(slice(n_before_strays(reference)))
        check_reference(reference, alpha)
        new = sketch_new(
            reference,
            batches,
            on_error == "skip",
            question.engine,
            progress,
            weights=weights,
            **shared,
        )
        ranked = rank_periods(reference, new.periods, new.names, new.dated, question, seed)
        return replace(ranked, untested=new.untested)

    if isinstance(batches, str | os.PathLike):
        batches = batches_in(batches, reference, **shared)
    if horizon is None and not isinstance(batches, Sized):
        raise InputError("Say how many batches the series will have, with `horizon`.")
    planned = len(batches) if horizon is None and isinstance(batches, Sized) else horizon
    check_count("horizon (the number of batches)", planned)
    assert planned is not None

    items = batches.items() if isinstance(batches, Mapping) else enumerate(batches, 1)
    results: list[Comparison] = []
    untested: dict[str, str] = {}
    for key, batch in track(items, "Comparing batches", show=progress, total=planned):
        if len(results) + len(untested) == planned:
            raise InputError(f"There are more batches than the `horizon` of {planned}.")
        name = str(key) if isinstance(batches, Mapping) else name_of(batch, f"batch {key}")
        try:
            if not isinstance(batch, Sketch | PeriodSketch):
                source, _ = open_weighted(batch, name, weights=weights, like=reference, **shared)
                batch = sketch(
                    source, like=reference, weights=weights, n_jobs=n_jobs, rng=generator
                )
            under_one_map(reference, batch)
            check_rows(batch, name)
        except InputError as error:
            if on_error == "raise":
                raise
            untested[name] = str(error)
            warnings.warn(f"Not tested: {name}. {error}", DataWarning, stacklevel=2)
            continue
        pair = Named("the reference", reference), Named(name, batch)
        results.append(
            with_bonferroni(partial(compare, *pair, rng=generator), alpha, planned, options)
        )
    least = (
        min((getattr(c, p) for c in results), default=1.0) for p in ("pvalue", "signal_pvalue")
    )
    return Comparisons(tuple(results), alpha, planned, (), untested, next(least), next(least), seed)


def _about_periods(
    alpha: float,
    horizon: int | None,
    n_jobs: int | None,
    noise: str = "symmetric",
    tolerance: Tolerance = None,
    **others: Any,
) -> Question:
    if horizon is not None:
        raise InputError("With periods, `alpha` is the rate for each one, so leave out `horizon`.")
    if unused := [name for name, value in others.items() if value is not None]:
        raise InputError(f"Periods are ranked, not resampled, so `{unused[0]}` does not apply.")
    return Question(noise, alpha, MAX_RESAMPLES, Engine(n_jobs=n_jobs), tolerance=tolerance)


def batches_in(path: PathLike, reference: Sketch, **reading: Any) -> dict[str, Any]:
    """Take each file for a batch, unless they are partitioned by a column that is compared."""
    keys = {key for own in locate(path).values() for key in own}
    if pick(reference.columns, keys):
        return {str(path): path}
    if not keys:
        return {str(file): str(file) for file in locate(path)}
    whole, _ = open_weighted(path, str(path), weights=None, like=reference, **reading)
    return {part.name: Source(part.name, [part]) for part in whole.parts}
