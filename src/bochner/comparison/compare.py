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
from bochner.comparison.from_sketches import evidence_from_sketches
from bochner.comparison.result import Comparison
from bochner.data.files import ReadOptions, expand, read
from bochner.data.sources import is_dask, is_path
from bochner.data.table import Names, Table, as_names, fold
from bochner.embeddings.sketch import Sketch
from bochner.embeddings.sketching import Source, name_of, open_source
from bochner.stats.resampling import Seed
from bochner.stats.samples import BlockLength, Groups, Samples

STREAM_BYTES = 50_000_000  # files this large on disk are sketched rather than loaded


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
    groups: Groups = None,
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
        and files over 50 MB, are compared through sketches, in bounded memory.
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
    with serial_blas():
        if any(_is_stream(data) or (by_rows and _is_big(data)) for data in (x, y)):
            if not by_rows:
                raise InputError(
                    "`groups` and `block_length` need rows, which sketches do not keep."
                )
            evidence = _sketched((x, y), names, choice, read_options, question, progress, generator)
        else:
            key = [groups] if isinstance(groups, str) else []
            a, b = (load_table(data, read_options, text=key, **choice) for data in (x, y))
            samples = Samples.match(
                a, b, sources=names, groups=groups, block_length=block_length, **choice
            )
            question.check_size(len(samples.x.table.names))
            evidence = evidence_from_rows(samples, question.engine, generator)
        return conclude(evidence, question, generator)


def load_table(data: Any, read_options: Mapping[str, Any] | None, **choice: Any) -> Any:
    """Read `data` if it is a path."""
    return read(data, ReadOptions(**read_options or {}), **choice) if is_path(data) else data


def _is_stream(data: Any) -> bool:
    several_files = is_path(data) and not isinstance(data, str | os.PathLike)
    return isinstance(data, Sketch | Source | Iterator) or is_dask(data) or several_files


def _is_big(data: Any) -> bool:
    return is_path(data) and sum(file.stat().st_size for file in expand(data)) > STREAM_BYTES


def _sketched(
    pair: tuple[Any, Any],
    names: tuple[str, str],
    choice: dict[str, Any],
    read_options: Mapping[str, Any] | None,
    question: Question,
    progress: bool,
    rng: np.random.Generator,
) -> Evidence:
    """Sketch whichever side is not a sketch yet, under one feature map."""
    like = next((data for data in pair if isinstance(data, Sketch)), None)
    if like is not None and _narrows(like, **choice):
        raise InputError("A sketch's columns are fixed. Choose them when you make the sketch.")
    sources = {
        name: open_source(data, name, read_options, **choice)
        for data, name in zip(pair, names, strict=True)
        if not isinstance(data, Sketch)
    }
    if like is None:
        samples: dict[str, Table] = {name: source.sample()[0] for name, source in sources.items()}
        like = Sketch.design(samples, rng, **choice)
    question.check_size(len(like.columns))
    a, b = (
        sources[name].sketch(like, int(rng.integers(2**63)), question.engine, progress)
        if name in sources
        else data
        for data, name in zip(pair, names, strict=True)
    )
    return evidence_from_sketches(a, b, names)


def _narrows(sketch: Sketch, columns: Names, exclude: Names) -> bool:
    own = set(map(fold, sketch.columns))
    asked, unwanted = (set(map(fold, as_names(names))) for names in (columns, exclude))
    return bool(own & unwanted or (asked and asked != own))
