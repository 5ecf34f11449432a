"""A series of batches against one reference, under one false-alarm rate."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sized
from functools import partial
from typing import Any

from bochner._errors import DataWarning, InputError, check_choice, check_count
from bochner._progress import track
from bochner.comparison.adjusted import adjusted
from bochner.comparison.compare import Named, compare
from bochner.comparison.comparisons import Comparisons
from bochner.comparison.from_sketches import check_rows
from bochner.comparison.result import Comparison
from bochner.data.files.formats import PathLike, locate
from bochner.data.table import Names, pick
from bochner.embeddings.batches import check_columns
from bochner.embeddings.sketch import Sketch, check_same_map
from bochner.embeddings.sketching import Source, name_of, open_weighted, sketch, with_categories
from bochner.inference.combine import Seed, seeded


def monitor(
    reference: Any,
    batches: Iterable[Any] | Mapping[str, Any],
    *,
    alpha: float = 0.05,
    horizon: int | None = None,
    on_error: str = "raise",
    columns: Names = None,
    exclude: Names = None,
    categorical: Names = None,
    weights: str | None = None,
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
        folder gives its files in sorted order, unless it is partitioned by a compared column.
    alpha
        The chance of any false alarm in the whole series.
    horizon
        How many batches the whole series will have; by default, those given. To check batches as
        they arrive, pass each with the same `horizon`, such as 365.
    on_error
        What to do with a batch that cannot be read, lacks a column or has too few rows:
        "raise" an error, or "skip" it with a warning and give the reason in `untested`.
    weights
        The column of sampling weights. By default, the one that the reference was sketched with.

    The other options are those of `compare`.

    Examples
    --------
    >>> import numpy as np
    >>> old, *new = np.random.default_rng(0).exponential(size=(4, 500, 2))
    >>> monitor(old, [new[0], new[1], new[2] + 0.5], rng=0).verdicts
    ['no_difference', 'no_difference', 'signal_differs']
    """
    if options.get("allow"):
        raise InputError("`monitor` works on sketches, and `allow` needs rows. Use `compare`.")
    seed, generator = seeded(rng)
    check_choice("on_error", on_error, ("raise", "skip"))
    read_options = with_categories(read_options, categorical)
    shared: dict[str, Any] = {"read_options": read_options, "columns": columns, "exclude": exclude}
    if isinstance(reference, Sketch):
        check_columns(reference, columns, exclude)
    else:
        reference = sketch(
            reference, weights=weights, progress=progress, n_jobs=n_jobs, rng=generator, **shared
        )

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
            if not isinstance(batch, Sketch):
                source, _ = open_weighted(batch, name, weights=weights, like=reference, **shared)
                batch = sketch(
                    source, like=reference, weights=weights, n_jobs=n_jobs, rng=generator
                )
            check_same_map(reference, batch)
            check_rows(batch, name)
        except InputError as error:
            if on_error == "raise":
                raise
            untested[name] = str(error)
            warnings.warn(f"Not tested: {name}. {error}", DataWarning, stacklevel=2)
            continue
        pair = Named("the reference", reference), Named(name, batch)
        results.append(adjusted(partial(compare, *pair, rng=generator), alpha, planned, options))
    least = (
        min((getattr(c, p) for c in results), default=1.0) for p in ("pvalue", "signal_pvalue")
    )
    return Comparisons(tuple(results), alpha, planned, (), untested, next(least), next(least), seed)


def batches_in(path: PathLike, reference: Sketch, **reading: Any) -> dict[str, Any]:
    """Take each file for a batch, unless they are partitioned by a column that is compared."""
    keys = {key for own in locate(path).values() for key in own}
    if pick(reference.columns, keys):
        return {str(path): path}
    if not keys:
        return {str(file): str(file) for file in locate(path)}
    whole, _ = open_weighted(path, str(path), weights=None, like=reference, **reading)
    return {part.name: Source(part.name, [part]) for part in whole.parts}
