"""New data, in any of its forms, as the periods that are to be ranked."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from bochner._compute.engine import Engine
from bochner._errors import DataWarning, InputError
from bochner.data.columns import spell
from bochner.data.files.formats import locate
from bochner.data.frames import are_records
from bochner.data.sources import is_path, is_table, table_part
from bochner.monitoring.rows import NO_ROWS, HeldRows, rows_of
from bochner.sketches.clock import UNDATED
from bochner.sketches.period_embeddings import without_embeddings
from bochner.sketches.periods import PeriodSketch
from bochner.sketches.sketch import Sketch
from bochner.sketches.sketching import Source, name_of, open_weighted, with_time


class New(NamedTuple):
    """`names` has those that batches were given, by key. Periods that are not `dated` come next."""

    periods: PeriodSketch
    names: dict[int, str]
    dated: bool
    untested: dict[str, str]


def named_batches(batches: Any) -> Any:
    """Return a pandas or Polars group-by as a dict, and anything else as it is."""
    if "GroupBy" not in type(batches).__name__:
        return batches
    keys_and_rows = ((key if isinstance(key, tuple) else (key,), rows) for key, rows in batches)
    return {", ".join(map(spell, key)): rows for key, rows in keys_and_rows}


def sketch_new(
    reference: PeriodSketch,
    batches: Any,
    skip: bool,
    engine: Engine,
    progress: bool,
    held: HeldRows | None,
    **reading: Any,
) -> New:
    """Cut batches by their times. One that has no column of times is one period.

    Their rows are `held` too, if they are to be adjusted.
    """
    total, untested, labels = reference.empty(), dict[str, str](), list[tuple[int, str, bool]]()
    kinds: dict[bool, str] = {}  # a batch with times, and one without
    for name, role, batch in _each(batches):
        try:
            own = _sketch(reference, batch, name, engine, progress, held, reading)
        except InputError as error:
            if not skip:
                raise
            untested[name] = str(error)
            warnings.warn(f"Not tested: {name}. {error}", DataWarning, stacklevel=4)
            continue
        latest = [
            *reference.keys[-1:].tolist(),
            *total.keys[-1:].tolist(),
            *(k for k, *_ in labels[-1:]),
        ]
        if not len(own.keys):
            labels += [(max(latest) + 1, name, False)] * (role != "file" or False in kinds)
            continue
        kinds[dated := UNDATED not in own.keys] = name
        if len(kinds) > 1:
            raise InputError(
                f"{kinds[True]} has {reference.clock.time!r}, but {kinds[False]} has not."
            )
        if not dated or reference.clock.counts_rows:
            own = own.starting_at(max(latest) + 1)
        if len(own.keys) == 1 and (role == "named" or not dated):
            labels.append((int(own.keys[0]), name, True))
        if held:
            held.place(own.keys)
        total += own
    if not len(total.keys) and not labels:
        raise InputError(" ".join(["There is no batch to test.", *untested.values()]))
    return New(total, _names(labels, total.keys.tolist()), False not in kinds, untested)


def _names(labels: list[tuple[int, str, bool]], keys: list[int]) -> dict[int, str]:
    """A period of several batches has all their names. An empty one goes last if it has no room."""
    names: dict[int, str] = {}
    for key, name, filled in sorted(labels, key=lambda each: not each[2]):
        if not filled and (key in keys or key in names):
            key = max(*keys, *names, key) + 1
        names[key] = f"{names[key]}, {name}" if key in names else name
    return names


def _each(batches: Any) -> Iterator[tuple[str, str, Any]]:
    """Yield each batch with its name, and whether it is "named", "given" or a folder's "file"."""
    if isinstance(batches, Mapping) and all(map(_is_batch, batches.values())):
        yield from ((spell(key), "named", batches[key]) for key in batches)
    elif isinstance(batches, list | tuple | Iterator) and not are_records(batches):
        for i, batch in enumerate(batches, 1):
            yield from _files(batch, f"batch {i}")
    else:
        yield from _files(batches, "the new data")


def _files(batch: Any, default: str) -> Iterator[tuple[str, str, Any]]:
    """Take each file of a folder for a batch, unless the folder's names hold columns."""
    files = locate(batch) if is_path(batch) else {}
    if len(files) > 1 and not any(files.values()):
        yield from ((str(file), "file", file) for file in files)
    else:
        yield name_of(batch, default), "given", batch


def _is_batch(value: Any) -> bool:
    """Tell a dict of batches from a dict of columns."""
    return (
        isinstance(value, Sketch | PeriodSketch | Source)
        or is_path(value)
        or is_table(value)
        or len(getattr(value, "shape", ())) == 2
    )


def _sketch(
    reference: PeriodSketch,
    batch: Any,
    name: str,
    engine: Engine,
    progress: bool,
    held: HeldRows | None,
    reading: Mapping[str, Any],
) -> PeriodSketch:
    if isinstance(batch, Sketch | PeriodSketch):
        if held:
            raise InputError(f"{name} is a sketch. {NO_ROWS}")
        reference.check_like(batch)
        assert isinstance(batch, PeriodSketch)
        return without_embeddings(batch)
    source, weights = open_weighted(
        batch, name, like=reference.plan, **with_time(reading, reference.clock.time)
    )
    like = replace(reference, plan=replace(reference.plan, weight_column=weights))
    if not held:
        return source.sketch(like, 0, engine, progress)
    table = rows_of(source, name, read_options=None)
    own = Source(name, [table_part(table, name)]).sketch(like, 0, engine, False)
    if len(own.keys):
        held.add(table, own, name)
    return own
