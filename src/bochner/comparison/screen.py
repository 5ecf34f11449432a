"""Which of many groups differ from a control, by how much, and in which columns?"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from operator import add
from typing import Any, Self, TypeAlias

import numpy as np

from bochner._arrays import Codes
from bochner._compute.threads import serial_blas
from bochner._errors import InputError, listing
from bochner._progress import track
from bochner._random import seeded
from bochner.comparison.grouped import Grouped, unpaired
from bochner.comparison.measured import amounts_of
from bochner.comparison.pipeline import MIN_SAMPLE_ROWS, compare_rows
from bochner.comparison.reading import (
    Roles,
    check_width,
    is_big,
    is_stream,
    may_be_big,
    open_repeatable,
)
from bochner.data.columns import Labels, as_written, spell
from bochner.data.samples import match_samples
from bochner.data.table import Table, as_names, find_all, pick, with_columns
from bochner.design.copies import EqualRows
from bochner.design.design import joint, renumber
from bochner.design.notes import INDEPENDENT
from bochner.design.options import DesignOptions, keys_in
from bochner.design.problem import Problem
from bochner.results.comparison import Comparison
from bochner.results.estimates import benjamini_hochberg
from bochner.results.plain import Note
from bochner.results.screen import GroupEffect, Screen, Shifts
from bochner.screening.effects import Effects
from bochner.screening.plates import find_plates, may_be_layout
from bochner.screening.rows import Rows
from bochner.screening.thinning import Thinned
from bochner.screening.tolerance import within_tolerance
from bochner.sketches.sketching import Source, name_of
from bochner.two_sample.question import Question

Control: TypeAlias = str | float | Iterable[str | float]
"""The name of the control group, or the names of several that are one control."""

_SIDES = "the control", "the group"
_THINNED = (
    "Measurements are of all rows. Categories, columns of few values, missing cells, relations "
    "between columns and each group's own comparison are of {:,} rows, drawn from all units."
)
PSEUDO_GROUPS = 2_000  # of each size, unless `n_resamples` says otherwise


def screen(
    data: Any,
    roles: Roles,
    question: Question,
    control: Control,
    fdr: float,
    seed: int,
    progress: bool,
) -> Screen:
    if not isinstance(fdr, Real) or not 0 < fdr < 1:
        raise InputError(f"`fdr` must lie between 0 and 1; got {fdr!r}.")
    if question.sequential:
        raise InputError(
            "A screen fits its null to all the rows, so it holds for one look. With `sequential`, "
            "leave out `control`: every two groups are then compared."
        )
    if question.effort > 1:
        raise InputError(
            'search="more" looks at two samples at a time. Screen without it, and then pass it to '
            "`compare` for the groups that matter."
        )
    found = _TestedGroups.read(data, roles, question, control, seed, progress)
    problem, names = found.problem, found.names
    with serial_blas():
        segment_by = find_all(problem.columns, question.segment_by, "What is compared")
        question = replace(question, segments=segment_by or question.segments)
        rows = Rows.of(problem, tuple(segment_by), question.regressor, found.size)
        tested = rows.test(question.n_resamples or PSEUDO_GROUPS, seeded(seed)[1])
        effects = Effects(rows, tested, question)
        groups = [*_effects(effects, names, fdr)]
    if question.allow:
        hits = track([g for g in groups if g.hit], "Comparing hits", show=progress)
        groups = [*map(found.beyond_allowed, hits), *(g for g in groups if not g.hit)]
    groups.sort(key=lambda g: (not g.hit, -g.size if g.hit else g.pvalue, g.pvalue))
    layout, design = rows.layout, found.roles.design
    used = {*(n for each in rows.columns for n in each.names), *(s.column for s in rows.shares)}
    settings = {
        "noise": question.noise,
        "unit": "rows" if len(layout.units) == len(layout.group) else problem.design.units,
        "groups": design.groups,
        "n_control": [round(layout.size[layout.control].sum()), int(layout.n_units[0])],
        "n_strata": int(layout.stratum.max()) + 1,
        "paired": layout.is_paired,
        "weighted": layout.sampling_weight is not None,
        "n_resamples": question.n_resamples or PSEUDO_GROUPS,
        **question.settings,
    }
    return Screen(
        names[0],
        float(fdr),
        float(question.alpha),
        tuple(groups),
        tuple(name for name in problem.columns if name in used),
        found.untested,
        problem.left_out | {name: "constant" for name in problem.columns if name not in used},
        settings,
        seed,
        (*problem.notes, *_cautions(groups, rows, design)),
        _shifts(effects, names),
        found.compare,
    )


def _effects(effects: Effects, names: Sequence[str], fdr: float) -> Iterator[GroupEffect]:
    layout, question, pvalues = effects.rows.layout, effects.question, effects.tested.pvalues
    qvalues, sizes = np.append(1, benjamini_hochberg(pvalues[1:])), effects.sizes()
    within: Sequence[bool | None] = [None] * len(names)
    if given := question.tolerance:
        compared = [n for each in effects.rows.columns[:1] for n in each.names]
        amounts = amounts_of(given, (*compared, *(s.column for s in effects.rows.shares)))
        within = within_tolerance(effects, amounts, isinstance(given, Mapping))
    for g in range(1, len(names)):
        counts = round(layout.size[layout.rows_of(g)].sum()), int(layout.n_units[g])
        numbers = float(sizes[g]), float(pvalues[g]), float(qvalues[g])
        found = GroupEffect(names[g], *counts, *numbers, within_tolerance=within[g])
        if qvalues[g] <= fdr:
            drafts, columns, p = effects.describe(g)
            found = replace(
                found,
                size=max(found.size, drafts[0].strength if drafts else 0.0),
                verdict="signal_differs" if p <= question.alpha else "noise_like",
                signal_pvalue=p,
                columns=columns,
                findings=tuple(each.finding(_SIDES) for each in drafts),
            )
        yield found


def _shifts(effects: Effects, names: tuple[str, ...]) -> Shifts:
    if not effects.of_columns:
        return Shifts(names[1:], (), np.empty((len(names) - 1, 0)))
    return Shifts(names[1:], effects.rows.columns[0].names, effects.of_columns[0].shifts[1:])


def _cautions(groups: Sequence[GroupEffect], rows: Rows, design: DesignOptions) -> Iterator[Note]:
    hits, n_control = [each for each in groups if each.hit], rows.layout.n_units[0]
    if single := sum(each.n_units == 1 for each in hits):
        yield Note(
            f"{single:,} hit(s) rest on a single unit. A fault that none of the control's "
            f"{n_control:,} units has would look the same, so repeat them elsewhere.",
            "single_units",
        )
    if design.groups is None and 2 * len(hits) > len(groups) >= 20:
        yield Note(
            "Most groups are hits, with their rows taken as independent. If a group's rows share a "
            "well, a position or a plate, name that column in `groups` or `strata`.",
            "many_hits",
        )
    if not hits and rows.layout.freedom < MIN_SAMPLE_ROWS and not rows.layout.is_paired:
        yield Note(
            f"With only {n_control} units in the control, little could have been found.",
            "few_units",
        )


@dataclass(frozen=True, eq=False)
class _TestedGroups:
    """The groups that can be tested, as one `problem`. The first of the `names` is the control."""

    whole: Table
    names: tuple[str, ...]
    codes: Codes
    problem: Problem
    untested: dict[str, str]
    roles: Roles
    question: Question
    seed: int
    size: Any

    @classmethod
    def read(
        cls,
        data: Any,
        roles: Roles,
        question: Question,
        control: Control,
        seed: int,
        progress: bool,
    ) -> Self:
        source = name_of(data, "the table")
        size: Any = 1.0
        data, big = _thinned(data, source, roles, question, progress)
        table = roles.table(data, source, may_be_layout)
        table, name = _with_one_control(table, table.find(str(roles.by), source), control)
        keys = {
            n: c
            for n, c in table.keys_aside.items()
            if not pick([n], [*roles.design.names, str(roles.by)])
        }
        aside, table = [*keys], with_columns(table, keys)
        grouped = Grouped.of(data, table, source, roles, question, is_screen=True)
        if name not in grouped.names:
            raise InputError(f"The control {name!r} has one row; at least 2 are needed.")
        names = (name, *sorted({*grouped.names} - {name}))
        whole = grouped.whole
        codes = Labels(grouped.codes.astype(np.int32), grouped.names).positions(names)
        design, problem = _problem(grouped._replace(codes=codes), roles, question, aside)
        problem, tested = _with_a_control(problem, names)
        if question.given:
            found = match_samples({source: whole}, roles.given, (), lenient=False, compared=False)
            check_width(z := found.tables[source].take(problem.positions))
            problem = replace(problem, covariates=z)
        if big:
            label = f"Counting {source}" * progress
            problem, size = big[0].standing_for_all(problem, whole, big[1], question.engine, label)
            problem = replace(
                problem, notes=(*problem.notes, Note(_THINNED.format(len(whole)), "sketched"))
            )
        why = "No row has both a weight above 0 and the control in its stratum."
        untested = dict.fromkeys(sorted({*names} - {*tested}), why)
        if question.allow:
            _check_enough_to_fit(problem, tested)
        of_two = Roles(design, problem.columns, given=roles.given, show=roles.show)
        codes = Labels(codes, names).positions(tested)
        return cls(whole, tested, codes, problem, untested, of_two, question, seed, size)

    def compare(self, name: str) -> Comparison:
        samples = {
            n: self.whole.take(self.codes == self.names.index(n)) for n in (self.names[0], name)
        }
        with serial_blas():
            return compare_rows(self.roles.problem(samples), self.question, *seeded(self.seed))

    def beyond_allowed(self, hit: GroupEffect) -> GroupEffect:
        """Each hit has effects of its own to allow for, which `compare` fits."""
        found = self.compare(hit.name)
        signal = found.verdict == "signal_differs"
        findings = found.findings or tuple(replace(f, signal=False) for f in hit.findings)
        return replace(
            hit,
            verdict="signal_differs" if signal else "noise_like",
            signal_pvalue=max(hit.pvalue, found.signal_pvalue),
            findings=findings,
            within_tolerance=found.within_tolerance,
        )


def _thinned(
    data: Any, name: str, roles: Roles, question: Question, progress: bool
) -> tuple[Any, tuple[Thinned, Source] | None]:
    """Return the data to read. If that is a few rows from each cell, return what they stand for."""
    design, engine = roles.design, question.engine
    in_cells = keys_in(design.groups) and (design.strata is None or keys_in(design.strata))
    plain = design.weights is None and design.paired is False
    needs_all = question.allow or question.segment_by or question.tolerance
    if needs_all or not (in_cells and plain and may_be_big(data)):
        return data, None
    source, by = open_repeatable(data, name, roles), [*as_names(roles.by), *design.keys]
    found = source.fold(partial(Thinned.of, by), add, 0, engine, f"Sampling {name}" * progress)
    if found and found.cells.are_listed and is_big(found.cells.weights.sum(), found.rows):
        unread = filter(may_be_layout, roles.passed_over(found.rows))
        if design.strata is not None or not any(unread):  # which might have been plates
            return found.rows, (found, source)
    return source.load(engine) if is_stream(data) else data, None


def _with_one_control(table: Table, by: str, control: Control) -> tuple[Table, str]:
    """Give the control's groups one name."""
    listed = isinstance(control, Iterable) and not isinstance(control, str | bytes)
    given: Any = control if listed else [control]
    asked = [spell(each.item() if isinstance(each, np.generic) else each).strip() for each in given]
    labels = as_written(table[by]).compact()
    found = [level for name in asked for level in pick(labels.levels, name)]
    if not asked or not all(pick(labels.levels, name) for name in asked):
        commonest = [labels.levels[i] for i in np.argsort(-labels.counts(), kind="stable")[:5]]
        raise InputError(
            f"`control` must name a group in {by!r}, such as one of the largest: "
            f"{listing(commonest) or 'it has none'}. Got {listing(asked) or 'none'}."
        )
    name = " + ".join(found[:3]) + f" + {len(found) - 3:,} more" * (len(found) > 3)
    pooled = set(found)
    labels = labels.rename(name if level in pooled else level for level in labels.levels)
    return with_columns(table, {by: labels}), name


def _problem(
    grouped: Grouped, roles: Roles, question: Question, aside: list[str]
) -> tuple[DesignOptions, Problem]:
    """Find the plates and positions among the columns that have no role, and compare the rest.

    Those that were kept `aside` may place the rows, but were not chosen.
    """
    source, whole, _, codes, design, notes = grouped
    asked = [*as_names(roles.columns), *question.segment_by] if as_names(roles.columns) else []
    stated = [*design.names, *as_names(roles.given), *question.segment_by, *asked, str(roles.by)]
    free = set(whole.names) - {*pick(whole.names, stated)}
    unwanted = free if asked else {*pick(whole.names, roles.not_compared), *aside} & free
    looked_at = [n for n in whole.names if n in free and (n not in unwanted or n in aside)]
    design, left_out, found = find_plates(whole, looked_at, codes, design)
    exclude = [*roles.not_compared, *design.names, *left_out, *unwanted]
    problem = Problem.of_samples(
        {source: whole},
        _pooled(design, question),
        columns=asked or None,
        exclude=exclude,
        sample=codes,
    )
    left_out = {name: why for name, why in left_out.items() if name not in unwanted}
    notes = [*found, *notes, *problem.notes]
    equal = EqualRows.of([*problem.tables.values()]) if design.detected else None
    if equal and (unit := equal.copies(sample := problem.design.sample)) is not None:
        problem = replace(problem, design=replace(problem.design, unit=joint(sample, unit)))
        notes.append(Note(f"A row and its copies were taken as one unit. {INDEPENDENT}", "design"))
    return design, replace(problem, left_out=left_out | problem.left_out, notes=tuple(notes))


def _pooled(design: DesignOptions, question: Question) -> DesignOptions:
    """A subject that is `paired` is a stratum, with one unit of each group."""
    if design.paired is False:
        return replace(design, detected=False)
    if question.given:
        raise InputError(
            "Give `paired` or `given`, not both: a pair already allows for all that its rows share."
        )
    return replace(design := unpaired(design), groups=design.strata, block_length=None)


def _with_a_control(problem: Problem, names: tuple[str, ...]) -> tuple[Problem, tuple[str, ...]]:
    """Keep the strata that the control is in, and number the groups that are left."""
    design = problem.design
    if design.stratum is not None:
        keep = np.isin(design.stratum, design.stratum[design.sample == 0])
        if not keep.any():
            raise InputError(f"The control {names[0]!r} is in no stratum that another group is in.")
        if not keep.all():
            text = f"{np.sum(~keep):,} row(s) are in strata without the control, and were left out."
            problem = replace(problem.take(keep), notes=(*problem.notes, Note(text, "lone_strata")))
    tested = tuple(name for name, n in zip(names, problem.n_rows, strict=True) if n)
    if tested[:1] != names[:1] or len(tested) < 2:
        raise InputError(
            f"Only {listing(tested, 3)} can be compared: the others' weights are all 0."
        )
    design = replace(problem.design, sample=renumber(problem.design.sample))
    return replace(problem, design=design, n_dropped=(0,) * len(tested)), tested


def _check_enough_to_fit(problem: Problem, names: Sequence[str]) -> None:
    counts = zip(names, problem.n_rows, problem.design.n_units, strict=True)
    if few := [name for name, rows, units in counts if rows < MIN_SAMPLE_ROWS or units < 2]:
        raise InputError(
            f"`allow` fits the effects of each group, which takes {MIN_SAMPLE_ROWS} rows in at "
            f"least 2 units, or they would explain anything. {listing(few, 3)} have fewer."
        )
