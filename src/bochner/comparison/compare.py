"""Do two data sets differ, where, and is it more than noise?"""

import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from bochner._compute.engine import Engine
from bochner._compute.threads import serial_blas
from bochner._errors import InputError
from bochner.comparison.conclude import Question, conclude
from bochner.comparison.evidence import Evidence
from bochner.comparison.from_rows import evidence_from_rows
from bochner.comparison.from_sketches import evidence_from_sketches, lacks_pairs
from bochner.comparison.result import Comparison
from bochner.data.files import ReadOptions, expand, read
from bochner.data.sources import is_dask, is_path
from bochner.data.table import Names, as_names
from bochner.embeddings.batches import check_columns
from bochner.embeddings.planning import plan_sketch
from bochner.embeddings.sketch import Sketch
from bochner.embeddings.sketching import Source, name_of, open_source
from bochner.inference.combine import Seed
from bochner.inference.notes import Note
from bochner.inference.options import BlockLength, DesignOptions, PerRow
from bochner.two_sample.samples import Samples

STREAM_CELLS = 10_000_000  # a file with more bytes than this, and more cells, is not loaded


class Named(NamedTuple):
    """Data, with what to call it in results and messages."""

    name: str
    data: Any


def compare(
    x: Any,
    y: Any,
    columns: Names = None,
    exclude: Names = None,
    noise: str = "symmetric",
    alpha: float = 0.05,
    rng: Seed = None,
    *,
    groups: PerRow = None,
    block_length: BlockLength = None,
    n_resamples: int = 999,
    read_options: Mapping[str, Any] | None = None,
    progress: bool = False,
    dtype: DTypeLike = "float32",
    device: Any = None,
    n_jobs: int | None = None,
) -> Comparison:
    """Say whether two data sets differ in their signal, only in noise, or not detectably.

    With one distribution, the verdict is other than "no_difference" at most `alpha` of the time.
    With one signal plus additive noise, it is "signal_differs" at most `alpha` of the time. A
    change in a category or in which cells are missing counts as signal, since noise cannot cause
    it. A change that is itself symmetric cannot be told from noise.

    Columns are matched by name. Identifiers, times and rows with a missing cell are left out, and
    the result says so. Time and memory are linear in the rows.

    Parameters
    ----------
    x, y
        Arrays, tables, paths, sketches, iterators of batches, or Dask collections. The last three,
        and files of over ten million cells, are compared through sketches, in bounded memory.
    columns, exclude
        The columns to use, or to leave out. One that is named in `columns` is always used.
    noise
        "symmetric" allows noise that is correlated across columns. "independent" says that each
        column has its own, so that a change in dependence counts as signal.
    alpha
        The false-alarm rate that you accept.
    read_options
        For files, the options of `read_table`.

    The other arguments are those of `mmd_test`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x, y = rng.exponential(size=(2, 500, 3))
    >>> compare(x, y, rng=0).verdict
    'no_difference'
    >>> compare(x, y + rng.normal(size=y.shape), rng=0).verdict
    'noise_like'
    >>> finding = compare(x, y + [0, 0, 0.5], rng=0).findings[0]
    >>> finding.columns, finding.kind
    (('2',), 'shift')
    """
    question = Question(noise, alpha, n_resamples, Engine(dtype, n_jobs, device))
    generator = np.random.default_rng(rng)
    first, x = x if isinstance(x, Named) else (name_of(x, "x"), x)
    second, y = y if isinstance(y, Named) else (name_of(y, "y"), y)
    names = first, second if second != first else f"{second} again"
    choice = {"columns": as_names(columns) or None, "exclude": as_names(exclude) or None}
    by_rows = groups is None and block_length is None
    streamed = any(map(_is_stream, (x, y)))
    if streamed and not by_rows:
        raise InputError("`groups` and `block_length` need rows, which sketches do not keep.")
    if streamed or (by_rows and any(map(_is_big_on_disk, (x, y)))):
        sides = [
            data if isinstance(data, Sketch) else open_source(data, name, read_options, **choice)
            for data, name in zip((x, y), names, strict=True)
        ]
        streamed = streamed or any(map(_is_big_in_memory, sides))
    with serial_blas():
        if streamed:
            evidence = _sketched(sides, names, choice, question, progress, generator)
        else:
            options = DesignOptions(groups, block_length)
            data = (load_table(each, read_options, text=options.keys, **choice) for each in (x, y))
            samples = Samples.of_samples(dict(zip(names, data, strict=True)), options, **choice)
            question.check_size(len(samples.tables[first].names))
            evidence = evidence_from_rows(samples, question.engine, generator)
            if block_length not in ("auto", samples.design.block_length):
                text = (
                    f"Blocks of {block_length} rows would resemble their neighbours, which gives "
                    f"false alarms, so blocks of {samples.design.block_length} were used."
                )
                evidence.notes.append(Note(text, "longer_blocks"))
        return conclude(evidence, question, generator)


def load_table(data: Any, read_options: Mapping[str, Any] | None, **choice: Any) -> Any:
    """Read `data` if it is a path."""
    return read(data, ReadOptions(**read_options or {}), **choice) if is_path(data) else data


def _is_stream(data: Any) -> bool:
    several_files = is_path(data) and not isinstance(data, str | os.PathLike)
    return isinstance(data, Sketch | Source | Iterator) or is_dask(data) or several_files


def _is_big_on_disk(data: Any) -> bool:
    return is_path(data) and sum(file.stat().st_size for file in expand(data)) > STREAM_CELLS


def _is_big_in_memory(source: Any) -> bool:
    sample, n_rows = source.sample
    return bool(n_rows * len(sample.names) > STREAM_CELLS)


def _sketched(
    sides: list[Sketch | Source],
    names: tuple[str, str],
    choice: dict[str, Any],
    question: Question,
    progress: bool,
    rng: np.random.Generator,
) -> Evidence:
    """Sketch whichever side is not a sketch yet, under one feature map."""
    if sketches := [side for side in sides if isinstance(side, Sketch)]:
        like = sketches[0]
        check_columns(like, **choice)
    else:
        samples = [side.sample for side in sides if isinstance(side, Source)]
        like = plan_sketch(dict(zip(names, samples, strict=True)), rng, **choice)
    question.check_size(len(like.columns))
    if question.noise == "independent" and lacks_pairs(like):
        raise InputError(
            'noise="independent" tests pairs of columns, which a sketch keeps only for up to 21 '
            "numeric columns. Choose fewer columns, or compare fewer rows in memory."
        )
    a, b = (
        side.sketch(like, int(rng.integers(2**63)), question.engine, progress)
        if isinstance(side, Source)
        else side
        for side in sides
    )
    return evidence_from_sketches(a, b, names)
