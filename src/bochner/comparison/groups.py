"""Do the groups of one table differ, how much, and which?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from math import comb
from typing import Any, Self, overload

import numpy as np

from bochner._arrays import Codes
from bochner._compute.engine import Engine
from bochner._compute.threads import serial_blas
from bochner._errors import InputError, listing
from bochner._random import Seed, fixed_generator, seeded
from bochner.comparison.compare import check_options
from bochner.comparison.from_rows import sum_rows
from bochner.comparison.grouped import Grouped, unpaired
from bochner.comparison.multiplicity import least_pvalues, resamples_needed, with_bonferroni
from bochner.comparison.omnibus import Omnibus, explained, omnibus
from bochner.comparison.pipeline import MIN_SAMPLE_ROWS, compare_rows, conclude
from bochner.comparison.reading import Roles
from bochner.comparison.screen import Control, screen
from bochner.data.table import Names, Table, spread_rows
from bochner.data.vectors import Vectors
from bochner.design.notes import check_resolution, note_on_blocks, note_on_unit
from bochner.design.options import DesignOptions, PerRow
from bochner.design.problem import Problem
from bochner.findings.constants import without_labels
from bochner.inference.random_groups import split_by
from bochner.results.comparison import Comparison, verdict_of
from bochner.results.groups import REST, GroupComparisons, OnDemand, Standing
from bochner.results.plain import Note
from bochner.results.screen import Screen
from bochner.screening.majority import against_the_majority
from bochner.sketches.sketching import name_of, with_kinds
from bochner.two_sample.hypotheses import Hypotheses
from bochner.two_sample.question import Question

MAX_PAIRWISE = 30


@overload
def compare_groups(
    table: Any, by: str, *, control: None = None, **options: Any
) -> GroupComparisons: ...
@overload
def compare_groups(table: Any, by: str, *, control: Control, **options: Any) -> Screen: ...
def compare_groups(
    table: Any,
    by: str,
    *,
    control: Control | None = None,
    fdr: float | None = None,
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
) -> GroupComparisons | Screen:
    """Test whether the groups that the column `by` names differ, and say which do.

    The result has one `pvalue` and `signal_pvalue` for all groups, and the share of variation that
    they explain. Up to 30 groups of at least 8 rows, it compares every two. Otherwise it sets each
    of up to 5,000 against the rest. Those comparisons are made when they are first looked at.

    With a `control`, which is the name of a group or a list of them, it is a screen. Each of up to
    20,000 groups is set against the control, and the `Screen` lists the hits at the false discovery
    rate `fdr`, which is 0.05 by default. `alpha` is then the level of each hit's findings.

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
    engine = Engine(**{name: options.pop(name) for name in vars(Engine()) if name in options})
    in_order = options.pop("block_length", None), options.pop("paired", None)
    design = DesignOptions(groups, *in_order, strata, weights)
    question, (seed, generator) = Question(alpha=alpha, engine=engine, **options), seeded(rng)
    read_options = with_kinds(read_options, categorical, vectors)
    roles = Roles(design, columns, exclude, question.given, show, read_options, by)
    if control is not None:
        rate = 0.05 if fdr is None else fdr
        return screen(table, roles, question, control, rate, seed, progress)
    if fdr is not None:
        raise InputError("`fdr` is the rate of false hits against a `control`, so name that too.")
    found = _Groups.read(table, roles, question, generator)
    names, problem, notes = found.names, found.problem, found.notes

    pairwise, tested, checks = found.are_pairwise, None, [*problem.checks]
    if len(names) > 2 and not (question.given or question.sequential) and problem.design.is_nested:
        with serial_blas():
            tested = omnibus(problem, question, generator)
        notes += problem.notes
        checks[:0] = check_resolution(problem.design, alpha)
    if len(names) > 2:
        notes += [*note_on_unit(problem.design), *note_on_blocks(problem.design)]
    standings = () if pairwise or tested is None else _standings(names, problem, tested, alpha)
    if standings:
        comparisons = OnDemand(len(names), partial(found.against_rest, standings), progress)
    else:
        resamples_needed(alpha, n_planned := comb(len(names), 2))
        comparisons = OnDemand(n_planned, found.pair, progress)
    pvalues = tested.pvalues if tested else least_pvalues(comparisons)
    if question.allow:  # each two groups have a map of their own
        pvalues = pvalues[0], max(pvalues[0], least_pvalues(comparisons)[1])
    shares = explained(problem)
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
        left_out=problem.left_out,
        _notes=tuple(notes),
        _checks=tuple(checks),
        _n_resamples=tested.n_resamples if tested else 0,
    )


def _standings(
    names: Sequence[str], problem: Problem, tested: Omnibus, alpha: float
) -> tuple[Standing, ...]:
    pvalues = tested.of_groups
    if pvalues.min() <= alpha:
        with serial_blas():
            pvalues = np.maximum(pvalues, against_the_majority(problem, pvalues[:, 0])[:, None])
    columns = names, problem.n_rows, pvalues.tolist(), tested.scores, tested.leads
    return tuple(
        Standing(name, n, verdict_of(p, q, alpha), p, q, float(score), lead * (p <= alpha))
        for name, n, (p, q), score, lead in zip(*columns, strict=True)
    )


@dataclass(frozen=True, eq=False)
class _Groups:
    """The groups of a table: as one `problem`, and as the `rows` of which comparisons take two."""

    whole: Table
    names: tuple[str, ...]
    rows: list[Codes]
    problem: Problem
    notes: list[Note]
    roles: Roles
    question: Question
    seeds: list[int]

    @classmethod
    def read(cls, data: Any, roles: Roles, question: Question, rng: np.random.Generator) -> Self:
        whole = roles.table(data, source := name_of(data, "the table"))
        _, whole, names, codes, design, notes = Grouped.of(
            data, whole, source, roles, question, is_screen=False
        )
        # Two groups are tested as a pair, so their subjects need not be within the limit on strata.
        pooled = unpaired(design) if len(names) > 2 else replace(design, paired=False)
        # Columns are chosen once, on the whole table, where a row number still looks like one.
        exclude = [*roles.not_compared, *design.names]
        problem = Problem.of_samples(
            {source: whole}, pooled, columns=roles.columns, exclude=exclude, sample=codes
        )
        problem = problem if roles.choice["columns"] else without_labels(problem)
        question.check_size(len(problem.columns))
        _check_comparable(problem, names)
        rows = split_by(np.arange(len(codes)), codes)
        seeds = rng.integers(2**53, size=max(len(names), comb(MAX_PAIRWISE, 2))).tolist()
        of_two = Roles(design, problem.columns, given=roles.given, show=roles.show)
        return cls(whole, names, rows, problem, notes, of_two, question, seeds)

    @property
    def are_pairwise(self) -> bool:
        """Whether every two are compared. If not, options that take two at a time are refused."""
        n_groups, question = len(self.names), self.question
        if n_groups == 2 or (
            n_groups <= MAX_PAIRWISE and min(map(len, self.rows)) >= MIN_SAMPLE_ROWS
        ):
            return True
        limit = f"up to {MAX_PAIRWISE} groups of at least {MIN_SAMPLE_ROWS} rows."
        if question.given or question.allow or question.tolerance or question.sequential:
            raise InputError(
                "`given`, `allow`, `tolerance` and `sequential` are about two groups at a time, so "
                "they take " + limit
            )
        if question.effort > 1:
            raise InputError(f'search="more" looks at two groups at a time, so it takes {limit}')
        return False

    def pair(self, index: int) -> Comparison:
        pairs, question = [*combinations(range(len(self.names)), 2)], self.question
        tables = {self.names[i]: self.whole.take(self.rows[i]) for i in pairs[index]}
        problem = self.roles.problem(tables)

        def run(**settings: Any) -> Comparison:
            with serial_blas():
                return compare_rows(
                    problem, replace(question, **settings), *seeded(self.seeds[index])
                )

        asked = {"n_resamples": question.n_resamples}
        return self._with_left_out(with_bonferroni(run, question.alpha, len(pairs), asked))

    def against_rest(self, standings: Sequence[Standing], index: int) -> Comparison:
        """Describe a group beside some rows of the usual others, under the p-values that it has."""
        rest = [i for i in range(len(standings)) if i != index]
        usual = [i for i in rest if standings[i].verdict == "no_difference"]
        others = np.sort(
            np.concatenate([self.rows[i] for i in (usual if 2 * len(usual) > len(rest) else rest)])
        )
        sides = others[spread_rows(len(others), REST)], self.rows[index]
        names = "the rest" + " of the table" * (self.names[index] == "the rest"), self.names[index]
        tables = dict(zip(names, map(self.whole.take, sides), strict=True))
        design = replace(unpaired(self.roles.design), pairs=False)
        problem = replace(self.roles, design=design).problem(tables)
        (seed, rng), question = seeded(self.seeds[index]), self.question
        pvalues = standings[index].pvalue, standings[index].signal_pvalue
        with serial_blas():
            sums = sum_rows(problem.within_strata(), question.engine, fixed_generator())
            tested = replace(Hypotheses.of(sums, question, rng), pvalues=pvalues)
            return self._with_left_out(conclude(tested, question, seed))

    def _with_left_out(self, result: Comparison) -> Comparison:
        return replace(result, left_out={**self.problem.left_out, **result.left_out})


def _check_comparable(problem: Problem, names: tuple[str, ...]) -> None:
    design = problem.design
    pairwise = len(names) <= MAX_PAIRWISE and min(problem.n_rows) >= MIN_SAMPLE_ROWS
    if len(names) > 2 and not (design.is_nested or (design.evidence and pairwise)):
        raise InputError(
            f"Among more than two groups, the {design.units} that are resampled must each lie in "
            "one stratum, or with `paired` in one subject. Compare two groups at a time."
        )
    if lost := [name for name, n in zip(names, problem.n_rows, strict=True) if not n]:
        raise InputError(
            f"No row of {listing(lost, 5)} has both a weight above 0 and another group in its "
            "stratum, so there is nothing to compare it with. Leave it out."
        )
    if len(names) > 2 and (few := [g for g, n in zip(names, design.n_units, strict=True) if n < 2]):
        raise InputError(
            f"{listing(few, 5)} must have at least 2 {design.units}, since those are resampled."
        )
