"""Many comparisons under one false-alarm rate: groups in a table, or a series of batches."""

import os
from collections.abc import Callable, Iterable, Mapping, Sized
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations
from math import ceil, comb
from typing import TYPE_CHECKING, Any

import numpy as np

from bochner._errors import InputError, check_count, listing
from bochner._progress import track
from bochner.comparison.compare import Named, compare, load_table
from bochner.comparison.conclude import check_alpha
from bochner.comparison.result import Comparison
from bochner.data.columns import factorize
from bochner.data.files import expand
from bochner.data.matching import describe_left_out, match_columns
from bochner.data.table import Names, as_names, as_table
from bochner.embeddings.sketch import Sketch
from bochner.embeddings.sketching import name_of, open_source, sketch
from bochner.stats.resampling import MAX_RESAMPLES, Seed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_GROUPS = 30
_RESOLUTION = 4  # resamples that may reach a batch's threshold by chance
_FIRST_LOOK = 999


@dataclass(frozen=True, eq=False)
class Comparisons:
    """Several comparisons whose p-values are adjusted together (Bonferroni). Iterate over them.

    If nothing differs, the chance that *any* verdict is not "no_difference" is at most `alpha`. If
    only noise differs, the same holds for "signal_differs".
    """

    comparisons: tuple[Comparison, ...] = field(repr=False)
    alpha: float
    n_planned: int
    groups: tuple[str, ...] = ()  # empty for a series of batches
    notes: tuple[str, ...] = field(default=(), repr=False)

    def __len__(self) -> int:
        return len(self.comparisons)

    def __getitem__(self, index: int) -> Comparison:
        return self.comparisons[index]

    @property
    def verdicts(self) -> list[str]:
        return [each.verdict for each in self.comparisons]

    @property
    def guarantee(self) -> str:
        return (
            f"The p-values are adjusted for {self.n_planned:,} comparison(s): the chance of any "
            f"false alarm among them is at most {self.alpha:g}."
        )

    @property
    def remarks(self) -> list[str]:
        """What was left out of any comparison, and the distinct notes of all."""
        left_out = {name: why for c in self.comparisons for name, why in c.left_out.items()}
        dropped = {
            n: k for c in self.comparisons for n, k in zip(c.names, c.n_dropped, strict=True)
        }
        gaps = f"{sum(dropped.values()):,} row(s) with a missing cell were left out."
        notes = [note for c in self.comparisons for note in c.notes if "stands out" not in note]
        remarks = [describe_left_out(left_out), gaps * any(dropped.values()), *self.notes, *notes]
        return list(dict.fromkeys(filter(None, remarks)))

    def table(self) -> tuple[list[str], list[list[str]]]:
        """Return a header and a row of text for each comparison."""
        header = ["A", "B", "rows of B", "verdict", "p", "signal p", "size (sd)", "first finding"]
        rows = [
            [
                *c.names,
                f"{c.n_rows[1]:,}",
                c.verdict,
                f"{c.pvalue:.2g}",
                f"{c.signal_pvalue:.2g}",
                f"{c.effect_size.size:.2f}",
                *[f"{f.kind}: {', '.join(f.columns)}" for f in c.findings[:1]],
                *[""] * (not c.findings),
            ]
            for c in self.comparisons
        ]
        skip = 0 if self.groups else 1
        return header[skip:], [row[skip:] for row in rows]

    def to_dict(self) -> dict[str, Any]:
        return {
            "alpha": self.alpha,
            "n_planned": self.n_planned,
            "groups": list(self.groups),
            "notes": list(self.notes),
            "comparisons": [each.to_dict() for each in self.comparisons],
        }

    def plot(self) -> "Figure":
        """Draw a heat map of the groups, or a timeline of the batches."""
        from bochner.report.series import plot_series

        return plot_series(self)

    def to_html(self, path: Any = None) -> str:
        """Return a self-contained page, and write it to `path` if one is given."""
        from bochner.report.page import series_page, written

        return written(series_page(self), path)

    def _repr_html_(self) -> str:
        from bochner.report.page import notebook_frame

        return notebook_frame(self.to_html())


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
    notes = (f"{n_unnamed:,} row(s) with no {by!r} were left out.",) * (n_unnamed > 0)
    return Comparisons(tuple(results), alpha, n_pairs, names, notes)


def monitor(
    reference: Any,
    batches: Iterable[Any] | Mapping[str, Any],
    *,
    alpha: float = 0.05,
    horizon: int | None = None,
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
    shared: dict[str, Any] = {"exclude": exclude, "read_options": read_options, "n_jobs": n_jobs}
    if not isinstance(reference, Sketch):
        reference = sketch(reference, progress=progress, rng=generator, **shared)

    items = batches.items() if isinstance(batches, Mapping) else enumerate(batches, 1)
    results: list[Comparison] = []
    for key, batch in track(items, "Comparing batches", show=progress, total=planned):
        if len(results) == planned:
            raise InputError(f"There are more batches than the `horizon` of {planned}.")
        name = str(key) if isinstance(batches, Mapping) else name_of(batch, f"batch {key}")
        if not isinstance(batch, Sketch):
            source = open_source(batch, name, read_options, exclude=exclude)
            batch = sketch(source, like=reference, n_jobs=n_jobs, rng=generator)
        pair = Named("the reference", reference), Named(name, batch)
        results.append(_adjusted(partial(compare, *pair, rng=generator), alpha, planned, options))
    return Comparisons(tuple(results), alpha, planned)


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
