"""Do two data sets differ, where, and is it more than noise?"""

import inspect
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from bochner._compute.engine import Engine
from bochner._compute.threads import serial_blas
from bochner._errors import InputError
from bochner._random import Seed, seeded
from bochner.comparison.conclude import conclude
from bochner.comparison.evidence import Evidence
from bochner.comparison.examples import set_aside
from bochner.comparison.from_rows import check_enough, evidence_from_alike, evidence_from_rows
from bochner.comparison.from_sketches import evidence_from_sketches, lacks_pairs
from bochner.comparison.given.adjust import make_alike
from bochner.comparison.given.reading import split_off, with_covariates
from bochner.comparison.question import Question, Tolerance
from bochner.data.cells import is_a
from bochner.data.files import ReadOptions, expand, read
from bochner.data.frames import fetched_if_small
from bochner.data.sources import is_dask, is_path
from bochner.data.table import Names, as_names, pick
from bochner.data.vectors import Vectors
from bochner.embeddings.batches import check_columns
from bochner.embeddings.periods import PeriodSketch
from bochner.embeddings.planning import plan_sketch
from bochner.embeddings.sketch import Sketch
from bochner.embeddings.sketching import (
    Source,
    check_kinds,
    check_weighted,
    name_of,
    open_weighted,
    with_kinds,
)
from bochner.inference.options import BlockLength, DesignOptions, PerRow, is_name
from bochner.instruments.allowances import Allow
from bochner.results.comparison import Comparison
from bochner.results.plain import Note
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
    categorical: Names = None,
    vectors: Vectors = None,
    show: Names = None,
    groups: PerRow = None,
    block_length: BlockLength = None,
    paired: PerRow = False,
    strata: PerRow = None,
    weights: PerRow = None,
    given: Names = None,
    regressor: Any = None,
    allow: Allow = None,
    tolerance: Tolerance = None,
    search: str = "auto",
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

    Columns are matched by name. Identifiers and times are left out, and the result says so. A
    missing cell costs only the statistics that need it.
    Time and memory are linear in the rows.

    Parameters
    ----------
    x, y
        Arrays, tables, paths, queries, sketches, iterators of batches, or Dask collections. The
        last three, and files or queries of many million cells, are compared through sketches, in
        bounded memory.
    columns, exclude
        The columns to use, or to leave out. One that is named in `columns` is always used.
    noise
        "symmetric" allows noise that is correlated across columns. "independent" says that each
        column has its own, so that a change in dependence counts as signal.
    alpha
        The false-alarm rate that you accept.
    categorical
        Further columns to take as categories, though they look like numbers.
    vectors
        Columns that are one vector, and so share a unit and a finding: a pattern such as "nm*" for
        each, or a dict of their names. A column of lists or arrays is one already.
    show
        Columns such as a text or an identifier, to show beside example rows. They are not compared.
    given
        Covariates, such as age and sex. The other columns are then compared among rows that are
        alike in these, and rows with no counterpart are set aside; see `Comparison.adjustment`.
    regressor
        A scikit-learn regressor with which to learn the covariates' effect, in place of ours.
    allow
        Effects of the instrument that are no signal: any of "offset", "gain", "proportional"
        (noise that grows with the value), "counts" (taken at different depths) and "rounding".
        Give one word or a list for all numeric columns, or a dict of them by column.
    tolerance
        How far apart the samples may be and count as close; see `Comparison.within_tolerance`.
        One number is in A's standard deviations, and for a category is a share of the rows. A dict
        gives an amount for each column that it names, in its own units.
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
    engine = Engine(dtype, n_jobs, device)
    question = Question(
        noise, alpha, n_resamples, engine, allow, tolerance, given, regressor, search
    )
    options = DesignOptions(groups, block_length, paired, strata, weights)
    seed, generator = seeded(rng)
    read_options = with_kinds(read_options, categorical, vectors)
    need_rows, columns = needing_rows(options, **vars(question), show=show), as_names(columns)
    by_column = [each for each in (allow, tolerance) if isinstance(each, Mapping)]
    if "0" not in chain(*map(as_names, [columns, read_options["categorical"], *by_column])):
        x, y, columns = _with_series_named(x, y, columns)
    data = {
        name: fetched_if_small(each, always=not _suit_sketches(options, need_rows))
        for name, each in _by_name(x, y).items()
    }
    choice = {"columns": as_names(columns) or None, "exclude": as_names(exclude) or None}
    with serial_blas():
        if streams := _as_streams(data, options, need_rows, read_options, choice):
            evidence = _from_streams(streams, choice, question, progress, generator)
        else:
            evidence = _from_tables(data, options, read_options, choice, show, question, generator)
        return conclude(evidence, question, seed, generator)


def check_options(function: str, options: Iterable[str]) -> None:
    """Refuse a name that a function cannot pass on to `compare`, as Python would."""
    for name in options:
        if name not in inspect.signature(compare).parameters:
            raise TypeError(f"{function}() got an unexpected keyword argument {name!r}")


def needing_rows(design: DesignOptions, **options: Any) -> list[str]:
    """Name the options that were given, of those that a sketch cannot serve."""
    asked = [name for name in ("given", "allow", "show") if as_names(options.get(name))]
    return design.need_rows + asked + ["search"] * (options.get("search") == "more")


def _with_series_named(x: Any, y: Any, columns: Names) -> tuple[Any, Any, Names]:
    """Two Series are one column. A name that they share is its name; two names are theirs."""
    series = (is_a(each, "pandas", "Series") or is_a(each, "polars", "Series") for each in (x, y))
    if not all(series) or any(each.name in (None, "") for each in (x, y)):
        return x, y, columns
    first, second = str(x.name), str(y.name)
    if first == second:
        return {first: x}, {first: y}, columns or first  # asked for, whatever its name suggests
    return Named(first, {"value": x}), Named(second, {"value": y}), columns


def _by_name(x: Any, y: Any) -> dict[str, Any]:
    if any(isinstance(e.data if isinstance(e, Named) else e, PeriodSketch) for e in (x, y)):
        raise InputError(
            "A sketch with periods is a reference for `monitor`. To compare, sketch without `time`."
        )
    first, x = x if isinstance(x, Named) else (name_of(x, "x"), x)
    second, y = y if isinstance(y, Named) else (name_of(y, "y"), y)
    return {first: x, second if second != first else f"{second} again": y}


def _from_tables(
    data: dict[str, Any],
    options: DesignOptions,
    read_options: Mapping[str, Any] | None,
    choice: dict[str, Any],
    show: Names,
    question: Question,
    rng: np.random.Generator,
) -> Evidence:
    needed = [*options.names, *as_names(question.given), *as_names(choice["columns"])]
    only_shown = [name for name in as_names(show) if not pick(needed, name)]
    reading = options.reading(*with_covariates(question.given, **choice).values(), *only_shown)
    tables = {name: load_table(each, name, read_options, **reading) for name, each in data.items()}
    tables, beside = set_aside(tables, show, only_shown, reading)
    if question.given:
        samples, z = split_off(tables, question.given, options, **choice)
    else:
        samples, z = Samples.of_samples(tables, options, lenient=True, **choice), None
    check_enough(samples)
    question.check_size(len(samples.columns))
    if z is None:
        evidence = evidence_from_rows(samples, question.engine, rng, effort=question.effort)
    else:
        alike = make_alike(samples, z, question.regressor, question.engine.n_jobs, rng)
        check_enough(alike.samples)
        evidence = evidence_from_alike(alike, question.engine, rng)
    if options.block_length not in ("auto", used := samples.design.block_length):
        text = (
            f"Blocks of {options.block_length} rows would resemble their neighbours, which gives "
            f"false alarms, so blocks of {used} were used."
        )
        evidence.notes.append(Note(text, "longer_blocks"))
    return replace(evidence, beside=beside)


def load_table(
    data: Any, source: str, read_options: Mapping[str, Any] | None, **choice: Any
) -> Any:
    """Read a path or a table whole."""
    reading = ReadOptions(**read_options or {})
    if is_path(data):
        return read(data, reading, **choice)
    if reading.categorical or reading.vectors:
        return reading.as_table(data, source.strip("`"), **choice)
    return data


def _suit_sketches(options: DesignOptions, need_rows: list[str]) -> bool:
    return not need_rows and (options.weights is None or is_name(options.weights))


def _is_stream(data: Any) -> bool:
    several_files = is_path(data) and not isinstance(data, str | os.PathLike)
    return isinstance(data, Sketch | Source | Iterator) or is_dask(data) or several_files


def _is_big_on_disk(data: Any) -> bool:
    return is_path(data) and sum(file.stat().st_size for file in expand(data)) > STREAM_CELLS


def _is_big_in_memory(source: Any) -> bool:
    sample, n_rows = source.sample
    return bool(n_rows * len(sample.names) > STREAM_CELLS)


class _Streams(NamedTuple):
    """Sketches or sources of batches, by name, and the column of weights that each may have."""

    sides: dict[str, Sketch | Source]
    weights: str | None
    weights_asked: bool


def _as_streams(
    data: dict[str, Any],
    options: DesignOptions,
    need_rows: list[str],
    read_options: Mapping[str, Any] | None,
    choice: dict[str, Any],
) -> _Streams | None:
    """Open both sides for sketching, unless their rows can be held."""
    streamed, weights = any(map(_is_stream, data.values())), options.weights
    if streamed and need_rows:
        raise InputError(
            f"Cannot use `{need_rows[0]}` here: it needs the rows, which sketches do not keep."
        )
    by_name = weights is None or is_name(weights)
    if not streamed and not (
        _suit_sketches(options, need_rows) and any(map(_is_big_on_disk, data.values()))
    ):
        return None
    if not by_name and (not isinstance(weights, tuple | list) or len(weights) != 2):
        raise InputError("`weights` must name a column, or be a pair: those of x, those of y.")
    sketches = [each for each in data.values() if isinstance(each, Sketch)]
    if like := next(iter(sketches), None):
        check_kinds(like, read_options)
    sides: dict[str, Sketch | Source] = {}
    column, weighted_by = None, [each.weight_column for each in sketches if each.weight_column]
    for (name, each), own in zip(data.items(), [weights] * 2 if by_name else weights, strict=True):
        if not isinstance(each, Sketch):
            sides[name], found = open_weighted(each, name, read_options, own, like, **choice)
            column = found if own is not None else column or found
        elif own is None or (by_name and (len(sketches) == 1 or pick(weighted_by, own))):
            sides[name] = each
        else:
            raise InputError(f"{name} is a sketch, so its `weights` were fixed when it was made.")
    if streamed or any(map(_is_big_in_memory, sides.values())):
        return _Streams(sides, column, weights is not None)
    return None


def _from_streams(
    streams: _Streams,
    choice: dict[str, Any],
    question: Question,
    progress: bool,
    rng: np.random.Generator,
) -> Evidence:
    """Sketch whichever side is not a sketch yet, under one feature map."""
    sides, weights, weights_asked = streams
    if sketches := [side for side in sides.values() if isinstance(side, Sketch)]:
        like = replace(sketches[0], weight_column=weights)
        check_columns(like, **choice)
    else:
        samples = {name: side.sample for name, side in sides.items() if isinstance(side, Source)}
        like = plan_sketch(samples, rng, weights=weights, **choice)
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
        for side in sides.values()
    )
    first, second = sides
    if weights_asked:
        check_weighted([a, b], weights, f"{first} or {second}")
    return evidence_from_sketches(a, b, (first, second), rng)
