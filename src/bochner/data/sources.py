"""Data that may not fit in memory, as something that can be sampled and read in batches."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from bochner._errors import InputError
from bochner.data.columns import Labels, concatenate
from bochner.data.files import Choice, ReadOptions, batches_of
from bochner.data.files.formats import locate
from bochner.data.files.tables import Conventions
from bochner.data.frames import (
    BATCH_ROWS,
    BLOCK_CELLS,
    Spool,
    can_restart,
    fetch,
    in_frames,
    is_lazy,
    is_record,
)
from bochner.data.matching import stack_shared
from bochner.data.table import (
    Names,
    Table,
    interpreted,
    raw_table,
    spread_rows,
    stack,
    text_of,
)
from bochner.data.text import Spelling, recognise, tidy
from bochner.data.vectors import declare

SAMPLE_ROWS = 20_000  # as many as `Encoding` takes its scales from
_JUDGED_ROWS = SAMPLE_ROWS  # at a time. A source with no more is read exactly as one table is


@dataclass(frozen=True)
class Part:
    """A file, a table or a stream. `sample` gives rows from all over it, and how many it has."""

    name: str
    sample: Callable[[], tuple[Table, int]]
    batches: Callable[[], Iterable[Table]]


def is_path(data: Any) -> bool:
    """Say whether `data` is a path or a pattern, or a list of paths."""
    if isinstance(data, list | tuple) and data:
        named = isinstance(data[0], os.PathLike) or (
            isinstance(data[0], str) and (os.path.exists(data[0]) or "*" in data[0])
        )
        return named and all(isinstance(each, str | os.PathLike) for each in data)
    return isinstance(data, str | os.PathLike)


def is_dask(data: Any) -> bool:
    return hasattr(data, "to_delayed")


def parts_of(
    data: Any,
    name: str,
    reading: ReadOptions | None = None,
    *,
    columns: Names = None,
    exclude: Names = None,
    time: str | None = None,
    text: Names = (),
    spellings: Mapping[str, Spelling] | None = None,
) -> list[Part]:
    """Return the parts of paths, of a table or a lazy one, or of a list or an iterator of them.

    All read a column of text alike. A part of a larger source is given its `spellings`.
    """
    reading = reading or ReadOptions()
    if is_path(data):
        files, choice = locate(data), Choice(columns, exclude, text, integers=True)
        how = reading, choice, BATCH_ROWS, Conventions(files, reading)
        room = BLOCK_CELLS // len(files)
        return [_reread(str(f), partial(batches_of, {f: files[f]}, *how), room) for f in files]
    options: dict[str, Any] = {"columns": columns, "exclude": exclude, "time": time, "text": text}

    def raw(frame: Any) -> Table:
        return raw_table(frame, name, categorical=reading.categorical, **options)

    def tables() -> Iterator[Table]:
        frames = fetch(data, BATCH_ROWS) if is_lazy(data) else in_frames(data)
        return (declare(table, reading.vectors) for table in _read_alike(map(raw, frames)))

    if can_restart(data):
        return [_reread(name, tables)]
    if is_lazy(data) or isinstance(data, Iterator):
        return [_read_once(name, tables())]
    several = isinstance(data, list | tuple) and data and (is_table(data[0]) or _is_2d(data[0]))
    if several and any(is_lazy(each) or isinstance(each, Iterator) for each in data):
        return [part for each in data for part in parts_of(each, name, reading, **options)]
    held = [*map(raw, data)] if several else [raw(data)]
    if spellings is None:
        spellings = find_spellings(map(TextSample.of, held)) if several else {}
    return [table_part(declare(interpreted(t, spellings), reading.vectors), name) for t in held]


def joined_batches(parts: Iterable[Part]) -> Iterator[tuple[str, Table]]:
    """Give each batch with its part's name, joining small ones: a batch has a fixed cost."""

    def form(table: Table) -> object:
        kinds = (str(getattr(column, "dtype", "labels")) for column in table.columns.values())
        return [(n, kind, table.about(n)) for n, kind in zip(table.names, kinds, strict=True)]

    name, held = "", list[Table]()
    for part in parts:
        for batch in part.batches():
            full = sum(map(len, held)) + len(batch) > SAMPLE_ROWS
            if held and (full or form(batch) != form(held[0])):
                yield name, stack(held)
                held = []
            name, held = name if held else part.name, [*held, batch]
    if held:
        yield name, stack(held)


def table_part(table: Table, name: str) -> Part:
    starts = range(0, len(table), BATCH_ROWS)
    return Part(
        name,
        lambda: (table.take(spread_rows(len(table), SAMPLE_ROWS)), len(table)),
        lambda: (table.take(slice(start, start + BATCH_ROWS)) for start in starts),
    )


def pool_samples(
    samples: Iterable[tuple[Table, int]], name: str, most: int = SAMPLE_ROWS
) -> tuple[Table, int]:
    """Merge samples of parts into one sample of the whole, in bounded memory and in row order."""
    rng = np.random.default_rng(0)
    pooled, total = None, 0
    for table, n_rows in samples:
        if pooled is not None and total and n_rows:
            size = min(most, total + n_rows)
            old = int(np.clip(rng.binomial(size, total / (total + n_rows)), size - n_rows, total))
            table = _thin(table, size - old, rng)
            table = stack_shared({name: _thin(pooled, old, rng), f"a later part of {name}": table})
        if n_rows or pooled is None:
            pooled = table if len(table) <= most else table.take(spread_rows(len(table), most))
            total += n_rows
    if pooled is None:
        raise InputError(f"{name} has no batches, so its columns are unknown.")
    return pooled, total


def _thin(table: Table, size: int, rng: np.random.Generator) -> Table:
    chosen, rest = np.zeros(len(table), bool), len(table) - size
    chosen[rng.choice(len(table), min(size, rest), replace=False)] = True  # the fewer are quicker
    return table.take(chosen if size < rest else ~chosen).compact()


def is_table(item: Any) -> bool:
    if isinstance(item, dict):
        return not is_record(item)
    return isinstance(item, Table) or is_lazy(item) or hasattr(item, "schema")


def _is_2d(item: Any) -> bool:
    return not is_record(item) and np.ndim(item) == 2


def _reread(name: str, batches: Callable[[], Iterator[Table]], room: int = BLOCK_CELLS) -> Part:
    """A part that is all in its sample, and has at most `room` cells, is read only once."""
    kept: list[Table] = []

    def sample() -> tuple[Table, int]:
        table, n_rows = sampled(batches(), name)
        kept[:] = [table] if len(table) == n_rows and n_rows * len(table.names) <= room else []
        return table, n_rows

    return Part(name, sample, lambda: kept or batches())


def sampled(tables: Iterable[Table], name: str) -> tuple[Table, int]:
    return pool_samples(((table, len(table)) for table in tables), name)


def _read_once(name: str, tables: Iterator[Table]) -> Part:
    """Batches that can be read only once. Sampling keeps them in a spool."""
    spool = Spool()

    def batches() -> Iterator[Table]:
        return (b for t in chain(spool.replay(), tables) for b in table_part(t, name).batches())

    return Part(name, lambda: sampled(map(spool.add, tables), name), batches)


class TextSample(NamedTuple):
    """Cells from each column of text in some batches, and how many rows those have."""

    columns: dict[str, Labels]
    n_rows: int

    @classmethod
    def of(cls, table: Table) -> "TextSample":
        return cls({name: _thinned(text) for name, text in text_of(table).items()}, len(table))

    @classmethod
    def pool(cls, samples: Sequence["TextSample"]) -> "TextSample":
        names = dict.fromkeys(name for each in samples for name in each.columns)
        parts = {n: [each.columns[n] for each in samples if n in each.columns] for n in names}
        columns = {name: _thinned(concatenate(own)) for name, own in parts.items()}
        return cls(columns, sum(each.n_rows for each in samples))


def find_spellings(samples: Iterable[TextSample]) -> dict[str, Spelling]:
    """Judge a source's text, and look only as far as some column's spelling is open.

    >>> pages = [TextSample({"on": Labels.from_values([d])}, 1) for d in ("2/3/24", "1/25/24")]
    >>> find_spellings(pages)["on"].notation
    'month first'
    """
    found: dict[str, Spelling] = {}
    undecided: dict[str, Labels] = {}
    for run in _runs(samples):
        seen = TextSample.pool([TextSample(undecided, 0), *run]).columns
        for name in [name for name in seen if name not in found]:
            with suppress(InputError):  # a word that is a stray so far may yet be a category
                if (spelling := recognise(name, tidy(seen[name]))).settled:
                    found[name] = spelling
        if not (undecided := {name: text for name, text in seen.items() if name not in found}):
            break
    return found | {name: recognise(name, tidy(text)) for name, text in undecided.items()}


def _read_alike(raw: Iterator[Table]) -> Iterator[Table]:
    """Interpret the batches of one source. Those that are looked at ahead wait in a spool."""
    spool = Spool()
    spellings = find_spellings(TextSample.of(spool.add(table)) for table in raw)
    for table in chain(spool.replay(), raw):
        yield interpreted(table, spellings)


def _runs(samples: Iterable[TextSample]) -> Iterator[list[TextSample]]:
    run, n_rows = list[TextSample](), 0
    for sample in samples:
        run.append(sample)
        if (n_rows := n_rows + sample.n_rows) >= _JUDGED_ROWS:
            yield run
            run, n_rows = [], 0
    if run:
        yield run


def _thinned(text: Labels) -> Labels:
    """Keep rows from all over a column, and one of each level, since a rare one may be telling."""
    if len(text) <= _JUDGED_ROWS:
        return text
    firsts = np.unique(text.codes, return_index=True)[1]
    firsts = firsts[spread_rows(len(firsts), _JUDGED_ROWS)]
    return text[np.union1d(firsts, spread_rows(len(text), _JUDGED_ROWS))].compact()
