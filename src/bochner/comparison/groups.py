"""Do the groups of one table differ, how much, and which?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import comb
from typing import Any

import numpy as np

from bochner._compute.engine import Engine
from bochner._compute.threads import serial_blas
from bochner._errors import InputError, listing
from bochner.comparison.adjusted import adjusted, resamples_needed
from bochner.comparison.compare import Named, check_options, compare, load_table
from bochner.comparison.conclude import conclude
from bochner.comparison.examples import set_aside
from bochner.comparison.from_rows import MIN_ROWS, evidence_from_rows
from bochner.comparison.given.reading import with_covariates
from bochner.comparison.group_results import GroupComparisons, OnDemand, Standing
from bochner.comparison.omnibus import explained, omnibus
from bochner.comparison.question import Question, verdict_of
from bochner.comparison.result import Comparison
from bochner.data.columns import as_written
from bochner.data.table import Names, Table, as_names, as_table, pick, spread_rows
from bochner.data.text import MISSING_WORDS
from bochner.data.vectors import Vectors
from bochner.embeddings.sketching import name_of, with_kinds
from bochner.inference.buckets import Codes, split_by
from bochner.inference.combine import Seed, seeded
from bochner.inference.notes import Note, note_on_resolution
from bochner.inference.options import DesignOptions, PerRow, is_name, keys_in, per_row, positions_in
from bochner.two_sample.samples import Samples

MAX_GROUPS = 5_000
MAX_PAIRWISE = 30
_REST = 5_000  # rows of the other groups that a group is described against


def compare_groups(
    table: Any,
    by: str,
    *,
    columns: Names = None,
    exclude: Names = None,
    categorical: Names = None,
    vectors: Vectors = None,
    show: Names = None,
    alpha: float = 0.05,
    groups: PerRow = None,
    strata: PerRow = None,
    weights: PerRow = None,
    read_options: Mapping[str, Any] | None = None,
    progress: bool = False,
    rng: Seed = None,
    **options: Any,
) -> GroupComparisons:
    """Test whether the groups that the column `by` names differ, and say which do.

    The result has one `pvalue` and `signal_pvalue` for all groups, and the share of variation that
    they explain. Up to 30 groups of at least 8 rows, it compares every two. Otherwise it sets each
    of up to 5,000 against the rest. Those comparisons are made when they are first looked at.

    `groups` is something else: the donor or site whose rows are resampled together. It, `strata`
    and `weights` name a column or give a value for each row. `paired` names the key of a subject
    that is in several groups. The other options are those of `compare`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> lab = np.repeat(["a", "b", "c"], 100)
    >>> table = {"lab": lab, "weight": rng.normal(size=300) + (lab == "c")}
    >>> result = compare_groups(table, "lab", rng=0)
    >>> result.signal_pvalue, result.verdicts
    (0.001, ['no_difference', 'signal_differs', 'signal_differs'])
    """
    check_options("compare_groups", options)
    question, (seed, generator) = _question(alpha, **options), seeded(rng)
    given = DesignOptions(
        groups, options.get("block_length"), options.get("paired"), strata, weights
    )
    source = name_of(table, "the table")
    needed = [by, *given.names, *as_names(question.given), *as_names(columns)]
    only_shown = [name for name in as_names(show) if not pick(needed, name)]
    chosen = with_covariates(question.given, columns, exclude)
    reading = given.reading(*chosen.values(), by, *only_shown)
    loaded = load_table(table, source, with_kinds(read_options, categorical, vectors), **reading)
    whole = as_table(loaded, source, **reading)
    names, codes, notes = _name_groups(whole, by, source)
    if given.paired is True:  # the i-th rows of all groups go together
        if len(sizes := set(np.bincount(codes[codes >= 0]).tolist())) > 1:
            raise InputError(
                f"Rows are paired by position, but the groups have {listing(sorted(sizes))} rows. "
                "To match them by a key, name its column in `paired`."
            )
        given = replace(given, paired=positions_in(codes + 1))
    whole, design = _with_design_columns(whole, given, source)
    whole, codes = whole.take(codes >= 0), codes[codes >= 0]

    # Columns are chosen once, on the whole table, where a row number still looks like one.
    choice: dict[str, Any] = {
        "columns": columns,
        "exclude": [*as_names(exclude), by, *design.names, *as_names(question.given), *only_shown],
    }
    # Two groups are tested as a pair, so their subjects need not be within the limit on strata.
    pooled = _unpaired(design) if len(names) > 2 else replace(design, paired=False)
    samples = Samples.of_samples({source: whole}, pooled, sample=codes, **choice)
    question.check_size(len(samples.columns))
    _check_comparable(samples, names)
    rows = split_by(np.arange(len(codes)), codes)
    seeds = generator.integers(2**53, size=max(len(names), comb(MAX_PAIRWISE, 2))).tolist()
    parts = _Parts(whole, names, rows, samples, design, question, seeds, show)

    with serial_blas():
        pairwise = len(names) <= MAX_PAIRWISE and (
            min(map(len, rows)) >= MIN_ROWS or len(names) == 2
        )
        if not pairwise and (question.given or question.allow or question.tolerance):
            raise InputError(
                "`given`, `allow` and `tolerance` are about two groups at a time, so they take up "
                f"to {MAX_PAIRWISE} groups of at least {MIN_ROWS} rows."
            )
        if not pairwise and question.effort > 1:
            raise InputError(
                'search="more" looks at two groups at a time, so it takes up to '
                f"{MAX_PAIRWISE} groups of at least {MIN_ROWS} rows."
            )
        tested = (
            omnibus(samples, question, generator) if len(names) > 2 and not question.given else None
        )
    if tested:
        notes += [*samples.notes, *note_on_resolution(samples.design, alpha)]
    standings: tuple[Standing, ...] = ()
    if pairwise or tested is None:
        resamples_needed(alpha, n_planned := comb(len(names), 2))
        comparisons = OnDemand(n_planned, parts.pair, progress)
    else:
        found = zip(
            names,
            samples.n_rows,
            tested.of_groups.tolist(),
            tested.scores,
            tested.leads,
            strict=True,
        )
        standings = tuple(
            Standing(name, n, verdict_of(p, q, alpha), p, q, float(score), lead * (p <= alpha))
            for name, n, (p, q), score, lead in found
        )
        comparisons = OnDemand(
            len(names), replace(parts, standings=standings).against_rest, progress
        )
    pvalues = tested.pvalues if tested else _least_pvalues(comparisons)
    if question.allow:  # each two groups have a map of their own
        pvalues = pvalues[0], max(pvalues[0], _least_pvalues(comparisons)[1])
    shares = explained(samples)
    return GroupComparisons(
        comparisons,
        alpha,
        len(comparisons),
        names,
        pvalue=pvalues[0],
        signal_pvalue=pvalues[1],
        seed=seed,
        explained=float(np.mean([*shares.values()])),
        explained_by_column=shares,
        standings=standings,
        left_out=samples.left_out,
        _notes=tuple(notes),
    )


def _least_pvalues(adjusted: Sequence[Comparison]) -> tuple[float, float]:
    return min(each.pvalue for each in adjusted), min(each.signal_pvalue for each in adjusted)


@dataclass(frozen=True, eq=False)
class _Parts:
    """The groups of a table, from which to make any one comparison."""

    whole: Table
    names: tuple[str, ...]
    rows: list[Codes]
    samples: Samples
    design: DesignOptions
    question: Question
    seeds: list[int]
    show: Names
    standings: tuple[Standing, ...] = ()

    def pair(self, index: int) -> Comparison:
        pairs, question = [*combinations(range(len(self.names)), 2)], self.question
        a, b = (Named(self.names[i], self.whole.take(self.rows[i])) for i in pairs[index])
        options = {k: v for k, v in vars(question).items() if k not in ("alpha", "engine")}
        options |= vars(self.design) | vars(question.engine) | {"show": self.show}

        def run(**settings: Any) -> Comparison:
            return compare(a, b, self.samples.columns, rng=self.seeds[index], **settings)

        return self._with_left_out(adjusted(run, question.alpha, len(pairs), options))

    def against_rest(self, index: int) -> Comparison:
        """Describe a group beside some of the other rows, under the p-values that it has."""
        others = np.delete(np.arange(len(self.whole)), self.rows[index])
        sides = others[spread_rows(len(others), _REST)], self.rows[index]
        names = "the rest" + " of the table" * (self.names[index] == "the rest"), self.names[index]
        tables = dict(zip(names, map(self.whole.take, sides), strict=True))
        samples = Samples.of_samples(tables, _unpaired(self.design), columns=self.samples.columns)
        (seed, rng), standing = seeded(self.seeds[index]), self.standings[index]
        with serial_blas():
            evidence = evidence_from_rows(samples, self.question.engine, rng)
            evidence = replace(evidence, beside=set_aside(tables, self.show, (), {})[1])
            pvalues = standing.pvalue, standing.signal_pvalue
            return self._with_left_out(conclude(evidence, self.question, seed, rng, pvalues))

    def _with_left_out(self, result: Comparison) -> Comparison:
        return replace(result, left_out={**self.samples.left_out, **result.left_out})


def _question(
    alpha: float,
    *,
    noise: str = "symmetric",
    n_resamples: int = 999,
    dtype: Any = "float32",
    device: Any = None,
    n_jobs: int | None = None,
    allow: Any = None,
    tolerance: Any = None,
    given: Names = None,
    regressor: Any = None,
    search: str = "auto",
    block_length: Any = None,
    paired: Any = None,
) -> Question:
    """Check the options of `compare`, of which the last two belong to the design."""
    engine = Engine(dtype, n_jobs, device)
    return Question(noise, alpha, n_resamples, engine, allow, tolerance, given, regressor, search)


def _with_design_columns(
    table: Table, given: DesignOptions, source: str
) -> tuple[Table, DesignOptions]:
    """Make columns of the options that were given as arrays, so that they follow their rows."""
    columns, names = dict(table.columns), dict[str, Any]()
    for option in ("groups", "paired", "strata", "weights"):
        value = vars(given)[option]
        named = is_name(value) if option == "weights" else keys_in(value)
        if not (value is None or isinstance(value, bool) or named):
            (columns[f"({option})"],) = per_row(option, value, {source: table})
            names[option] = f"({option})"
    return replace(table, columns=columns), replace(given, **names)


def _unpaired(design: DesignOptions) -> DesignOptions:
    """Among many groups, the subjects that they share are strata."""
    if design.paired is False:
        return design
    shared = design.paired if design.groups is None else design.groups
    return replace(design, paired=False, strata=shared)


def _name_groups(table: Table, by: str, source: str) -> tuple[tuple[str, ...], Codes, list[Note]]:
    """Return the groups' names and each row's group, which is −1 for a row that has none."""
    labels = as_written(table[table.find(by, source)]).compact()
    counts, notes = np.bincount(labels.codes + 1, minlength=1), []
    if counts[0]:
        notes.append(Note(f"{counts[0]:,} row(s) with no {by!r} were left out.", "no_group"))
    if single := [name for name, n in zip(labels.levels, counts[1:], strict=True) if n == 1]:
        text = f"{len(single):,} group(s) of one row were left out: {listing(single, 5)}."
        notes.append(Note(text, "single_rows"))
        names = [name if n > 1 else None for name, n in zip(labels.levels, counts[1:], strict=True)]
        labels = labels.rename(names)
    if doubtful := [name for name in labels.levels if name.lower() in MISSING_WORDS]:
        text = (
            f"Names of groups are taken as written, so {listing(doubtful, 3)} in {by!r} counts as "
            "one. If it means missing, empty those cells, and their rows will be left out."
        )
        notes.append(Note(text, "group_like_missing"))
    if not 2 <= len(labels.levels) <= MAX_GROUPS:
        which = f", {listing(named, 3)}" if (named := labels.levels or single) else ""
        raise InputError(
            f"Column {by!r} names {len(labels.levels):,} group(s) of two rows or more{which}; "
            f"from 2 to {MAX_GROUPS:,} can be compared."
        )
    return labels.levels, labels.codes, notes


def _check_comparable(samples: Samples, names: tuple[str, ...]) -> None:
    design = samples.design
    if len(names) > 2 and not design.is_nested:
        raise InputError(
            f"Among more than two groups, the {design.units} that are resampled must each lie in "
            "one stratum, or with `paired` in one subject. Compare two groups at a time."
        )
    if lost := [name for name, n in zip(names, samples.n_rows, strict=True) if not n]:
        raise InputError(
            f"No row of {listing(lost, 5)} has both a weight above 0 and another group in its "
            "stratum, so there is nothing to compare it with. Leave it out."
        )
    if len(names) > 2 and (few := [g for g, n in zip(names, design.n_units, strict=True) if n < 2]):
        raise InputError(
            f"{listing(few, 5)} must have at least 2 {design.units}, since those are resampled."
        )
