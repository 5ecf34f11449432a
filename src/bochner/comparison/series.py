"""Many comparisons under one false-alarm rate: groups in a table, or a series of batches."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sized
from dataclasses import replace
from functools import partial
from itertools import combinations
from math import ceil, comb
from typing import Any

import numpy as np

from bochner._errors import DataWarning, InputError, check_choice, check_count, listing
from bochner._progress import track
from bochner.comparison.compare import Named, compare, load_table
from bochner.comparison.comparisons import Comparisons
from bochner.comparison.conclude import check_alpha
from bochner.comparison.from_sketches import check_rows
from bochner.comparison.result import Comparison
from bochner.data.columns import factorize
from bochner.data.files import expand
from bochner.data.matching import match_columns
from bochner.data.table import Names, as_names, as_table
from bochner.embeddings.batches import check_columns
from bochner.embeddings.sketch import Sketch, check_same_map
from bochner.embeddings.sketching import name_of, open_source, sketch
from bochner.inference.combine import MAX_RESAMPLES, Seed
from bochner.inference.notes import Note

MAX_GROUPS = 30
_RESOLUTION = 4  # resamples that may reach a batch's threshold by chance
_FIRST_LOOK = 999


def compare_groups(
    table: Any,
    by: str,
    *,
    columns: Names = None,
    exclude: Names = None,
    alpha: float = 0.05,
    groups: str | None = None,
    read_options: Mapping[str, Any] | None = None,
    progress: bool = False,
    rng: Seed = None,
    **options: Any,
) -> Comparisons:
    """Compare every two of the groups that the column `by` names, of 30 at most.

    `groups` is something else: the donor or site whose rows are resampled together. It and the
    other options are those of `compare`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> lab = np.repeat(["a", "b", "c"], 100)
    >>> table = {"lab": lab, "weight": rng.normal(size=300) + (lab == "c")}
    >>> compare_groups(table, "lab", rng=0).verdicts
    ['no_difference', 'signal_differs', 'signal_differs']
    """
    keys = [by] if groups is None else [by, groups]
    choice: dict[str, Any] = {"columns": columns, "exclude": exclude, "text": keys}
    source = name_of(table, "the table")
    whole = as_table(load_table(table, read_options, **choice), source, **choice)
    codes, values = factorize(whole[whole.find(by, source)])
    names = tuple(str(int(v)) if isinstance(v, float) and v % 1 == 0 else str(v) for v in values)
    if not 2 <= len(names) <= MAX_GROUPS:
        raise InputError(
            f"Column {by!r} names {len(names):,} group(s), {listing(names, 3)}; from 2 to "
            f"{MAX_GROUPS} can be compared."
        )
    # Columns are chosen once, on the whole table, where a row number still looks like one.
    matched = match_columns({source: whole}, columns=columns, exclude=[*as_names(exclude), *keys])
    kept = matched.tables[source].names
    parts = {name: whole.take(codes == code) for code, name in enumerate(names)}
    generator, n_pairs = np.random.default_rng(rng), comb(len(names), 2)
    results = []
    for a, b in track(list(combinations(names, 2)), "Comparing groups", show=progress):
        pair = Named(a, parts[a]), Named(b, parts[b])
        result = _adjusted(
            partial(compare, *pair, columns=kept, groups=groups, rng=generator),
            alpha,
            n_pairs,
            options,
        )
        results.append(replace(result, left_out={**matched.left_out, **result.left_out}))
    n_unnamed = int(np.sum(codes < 0))
    note = (Note(f"{n_unnamed:,} row(s) with no {by!r} were left out.", "no_group"),) * (
        n_unnamed > 0
    )
    return Comparisons(tuple(results), alpha, n_pairs, names, _unnamed=note)


def monitor(
    reference: Any,
    batches: Iterable[Any] | Mapping[str, Any],
    *,
    alpha: float = 0.05,
    horizon: int | None = None,
    on_error: str = "raise",
    columns: Names = None,
    exclude: Names = None,
    read_options: Mapping[str, Any] | None = None,
    progress: bool = False,
    n_jobs: int | None = None,
    rng: Seed = None,
    **options: Any,
) -> Comparisons:
    """Compare each of a series of batches with one reference.

    Parameters
    ----------
    reference
        A sketch, or anything that `sketch` takes.
    batches
        Tables, paths or sketches: in a list, an iterator, or a dict that names them. A pattern or a
        folder gives its files in sorted order.
    alpha
        The chance of any false alarm in the whole series.
    horizon
        How many batches the whole series will have; by default, those given. To check batches as
        they arrive, pass each with the same `horizon`, such as 365.
    on_error
        What to do with a batch that cannot be read, lacks a column or has too few complete rows:
        "raise" an error, or "skip" it with a warning and give the reason in `untested`.

    The other options are those of `compare`.

    Examples
    --------
    >>> old, *new = np.random.default_rng(0).exponential(size=(4, 500, 2))
    >>> monitor(old, [new[0], new[1], new[2] + 0.5], rng=0).verdicts
    ['no_difference', 'no_difference', 'signal_differs']
    """
    if isinstance(batches, str | os.PathLike):
        batches = expand(batches)
    if horizon is None and not isinstance(batches, Sized):
        raise InputError("Say how many batches the series will have, with `horizon`.")
    planned = len(batches) if horizon is None and isinstance(batches, Sized) else horizon
    check_count("horizon (the number of batches)", planned)
    assert planned is not None
    generator = np.random.default_rng(rng)
    check_choice("on_error", on_error, ("raise", "skip"))
    shared: dict[str, Any] = {"read_options": read_options, "columns": columns, "exclude": exclude}
    if isinstance(reference, Sketch):
        check_columns(reference, columns, exclude)
    else:
        reference = sketch(reference, progress=progress, n_jobs=n_jobs, rng=generator, **shared)

    items = batches.items() if isinstance(batches, Mapping) else enumerate(batches, 1)
    results: list[Comparison] = []
    untested: dict[str, str] = {}
    for key, batch in track(items, "Comparing batches", show=progress, total=planned):
        if len(results) + len(untested) == planned:
            raise InputError(f"There are more batches than the `horizon` of {planned}.")
        name = str(key) if isinstance(batches, Mapping) else name_of(batch, f"batch {key}")
        try:
            if not isinstance(batch, Sketch):
                source = open_source(batch, name, **shared)
                batch = sketch(source, like=reference, n_jobs=n_jobs, rng=generator)
            check_same_map(reference, batch)
            check_rows(batch, name)
        except InputError as error:
            if on_error == "raise":
                raise
            untested[name] = str(error)
            warnings.warn(f"Not tested: {name}. {error}", DataWarning, stacklevel=2)
            continue
        pair = Named("the reference", reference), Named(name, batch)
        results.append(_adjusted(partial(compare, *pair, rng=generator), alpha, planned, options))
    return Comparisons(tuple(results), alpha, planned, untested=untested)


def _adjusted(
    run: Callable[..., Comparison], alpha: float, n_planned: int, options: Mapping[str, Any]
) -> Comparison:
    """Run one comparison of many at alpha / n_planned, and scale its p-values back up.

    So small a level needs many resamples, but only when a first look finds a small p-value.
    """
    check_alpha(alpha)
    level, asked = alpha / n_planned, options.get("n_resamples", _FIRST_LOOK)
    needed = ceil(_RESOLUTION / level) - 1
    if needed > MAX_RESAMPLES:
        raise InputError(
            f"{n_planned:,} comparisons at alpha = {alpha:g} need {needed:,} resamples each, above "
            f"the limit of {MAX_RESAMPLES:,}. Plan fewer, or raise alpha."
        )
    floor = 5 / (1 + asked)
    result = run(**options, alpha=level if needed <= asked else min(0.5, max(level, floor)))
    if needed > asked and result.verdict != "no_difference":
        result = run(**{**options, "n_resamples": needed}, alpha=level)

    def scaled(pvalue: float) -> float:
        return min(1.0, round(pvalue * n_planned, 12))

    return replace(
        result,
        pvalue=scaled(result.pvalue),
        signal_pvalue=scaled(result.signal_pvalue),
        findings=tuple(replace(f, pvalue=scaled(f.pvalue)) for f in result.findings),
        settings={**result.settings, "alpha": alpha, "adjusted_for": n_planned},
    )
