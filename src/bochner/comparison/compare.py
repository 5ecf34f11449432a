"""Do two data sets differ, where, and is it more than noise?"""

import inspect
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, NamedTuple

from numpy.typing import DTypeLike

from bochner._compute.engine import Engine
from bochner._compute.threads import serial_blas
from bochner._random import Seed, seeded
from bochner.comparison.pipeline import compare_rows, compare_sums
from bochner.comparison.reading import (
    Roles,
    Streams,
    for_question,
    may_take_passes,
    open_samples,
    with_segments,
)
from bochner.data.cells import is_a
from bochner.data.table import Names, as_names
from bochner.data.vectors import Vectors
from bochner.design.options import BlockLength, DesignOptions, PerRow
from bochner.results.comparison import Comparison
from bochner.sketches.period_embeddings import as_plain
from bochner.sketches.periods import PeriodSketch
from bochner.sketches.sketching import (
    name_of,
    with_kinds,
)
from bochner.two_sample.question import Allow, Question, Segments, Tolerance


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
    segments: Segments = True,
    sequential: bool = False,
    search: str = "auto",
    n_resamples: int | None = None,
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
    missing cell costs only the statistics that need it. Subjects, pairs, copies of rows and serial
    dependence are found in the data and allowed for, unless `groups`, `block_length` or `paired`
    states the unit; ``settings["design"]`` says what was resampled.
    Time and memory are linear in the rows.

    Parameters
    ----------
    x, y
        Arrays, tables, paths, queries, sketches, iterators of batches, or Dask collections. The
        last three, and files or queries of many million cells, are compared in bounded memory:
        through sketches or, where an option needs more, in several passes.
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
        Give one word or a list for all numeric columns, or a dict of them by column. Sketches
        take only "offset", and streams "gain" too.
    tolerance
        How far apart the samples may be and count as close; see `Comparison.within_tolerance`.
        One number is in A's standard deviations, and for a category is a share of the rows. A dict
        gives an amount for each column that it names, in its own units.
    segments
        Whether to search for changes in a part of the rows; see `Finding.segment`. Or a column,
        such as a cell type, or several: then each of its levels is also tested in each other
        column, and has its own rows in `Comparison.estimates`.
    sequential
        For an experiment that is looked at again and again. Rows are in order of arrival, and the
        p-values and intervals hold over all calls as the tables grow, so you may stop at any one.
    read_options
        For files, the options of `read_table`.

    The other arguments are those of `mmd_test`.

    Examples
    --------
    >>> import numpy as np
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
        *(noise, alpha, n_resamples, engine, allow, tolerance, given, regressor, search, segments),
        sequential=sequential,
    )
    design = DesignOptions(groups, block_length, paired, strata, weights)
    design = for_question(design.by_label([x, y]), question)
    seed, generator = seeded(rng)
    categorical, columns = with_segments(question, design, categorical, columns, exclude)
    read_options = with_kinds(read_options, categorical, vectors)
    by_column = [each for each in (allow, tolerance) if isinstance(each, Mapping)]
    if "0" not in chain(*map(as_names, [columns, read_options["categorical"], *by_column])):
        x, y, columns = _with_series_named(x, y, columns)
    roles = Roles(design, columns, as_names(exclude), question.given, as_names(show), read_options)
    named, options = _by_name(x, y), vars(design) | vars(question) | vars(roles)
    if may_take_passes(named.values(), options):
        from bochner.comparison.passing import compare_big  # which few calls need to import

        with serial_blas():
            return compare_big(named, roles, question, progress, seed, generator)
    data = open_samples(named, roles, options)
    with serial_blas():
        if isinstance(data, Streams):
            return compare_sums(data.sums(question, progress, generator), question, seed, generator)
        return compare_rows(roles.problem(data), question, seed, generator)


def check_options(function: str, options: Iterable[str]) -> None:
    """Refuse a name that a function cannot pass on to `compare`, as Python would."""
    for name in options:
        if name not in inspect.signature(compare).parameters:
            raise TypeError(f"{function}() got an unexpected keyword argument {name!r}")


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
    first, x = x if isinstance(x, Named) else (name_of(x, "x"), x)
    second, y = y if isinstance(y, Named) else (name_of(y, "y"), y)
    x, y = (as_plain(each) if isinstance(each, PeriodSketch) else each for each in (x, y))
    return {first: x, second if second != first else f"{second} again": y}
