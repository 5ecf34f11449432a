"""The last stages of a comparison that is repeated as its rows arrive: `sequential=True`.

    Problem -> e-values -> findings -> text

The usual `Sums` only describe what the e-values have found.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bochner._errors import InputError
from bochner._random import fixed_generator
from bochner.comparison.effect import effect_size
from bochner.comparison.plot_data import plot_data_of
from bochner.comparison.tolerance import judge_closeness
from bochner.data.serial import persistence
from bochner.design.design import Design
from bochner.design.problem import Problem
from bochner.findings.columns import has_two_values
from bochner.findings.folding import fold_echoes
from bochner.findings.kind import Draft, Rejection
from bochner.findings.notes import notes_on, notes_on_artefacts
from bochner.findings.selection import measured, ranked
from bochner.findings.vectors import with_vectors
from bochner.inference.e_values import critical_z, nominal_tail, precision_of
from bochner.inference.wild_bootstrap import SignFlips
from bochner.results.adjustment import Adjustment
from bochner.results.comparison import Comparison, verdict_of
from bochner.results.finding import Check
from bochner.results.methods import Procedure
from bochner.results.plain import Note
from bochner.two_sample.question import Question
from bochner.two_sample.sequential import (
    MOST_PAIRED_COLUMNS,
    Evidence,
    contrast_of,
    families_of,
    measure_rows,
    pvalues_of,
    weigh,
)
from bochner.two_sample.sums import Sums

_SUSPECTS = 3  # columns to name where none stands out
_MOOT_NOTES = ("few_rows", "few_units", "allow")  # about tests and options that are not used here


class _Claim(NamedTuple):
    """One kind of change in some columns: its tests' `e_value`, and the clearest one's `z`."""

    about: str
    signal: bool
    columns: tuple[str, ...]
    e_value: float
    z: float
    levels: tuple[str, ...]


def conclude_sequentially(
    problem: Problem, sums: Sums, question: Question, seed: int, adjustment: Adjustment | None
) -> Comparison:
    """Test the rows of a problem in their order of arrival, and describe them by their `sums`."""
    alpha, precision = question.alpha, precision_of(*problem.n_rows)
    notes = [*_on_pairs(problem, question)]
    contrast = contrast_of(problem)
    measure = partial(measure_rows, contrast, sum(problem.n_rows))
    evidence = [*weigh(families_of(problem.whole_pairs(), question.noise), measure, precision)]
    pvalue, signal_pvalue = map(float, pvalues_of(evidence))
    pvalues, verdict = (pvalue, signal_pvalue), verdict_of(pvalue, signal_pvalue, alpha)

    groups, fixed = sums.random_groups, fixed_generator()
    null = SignFlips(sums.sources, groups, groups.draw(1, fixed))  # for its standard errors alone
    found, suspects = _find(evidence, sums, null, pvalues, alpha)
    # Without rows, a vector gets no share of new rows, whose interval is for a single look.
    found, _ = with_vectors(replace(sums, rows=None), found, pvalues, alpha, fixed)
    findings = tuple(each.finding() for each in found)
    tail = float(nominal_tail(alpha, precision))
    closeness = judge_closeness(sums, {}, question, fixed, findings, tail)
    notes += _on_neighbours(problem) if pvalue <= alpha else []
    notes[:0] = notes_on(sums, alpha, verdict, findings, suspects)
    notes += notes_on_artefacts(sums, findings, suspects, []) if signal_pvalue <= alpha else []
    # A squared length forgets its past twice as fast as a mean, so it gets half of the tail.
    size = effect_size(sums, null, found, float(nominal_tail(0.05, precision)) / 2)
    too_few = _check_units(problem.design, contrast.n_clusters, alpha, precision)
    a, b = sums.sources[0].parts
    weighted = problem.design.weight is not None
    return Comparison(
        verdict=verdict,
        pvalue=pvalue,
        signal_pvalue=signal_pvalue,
        findings=findings,
        checks=(*(too_few if pvalue > alpha else ()), *sums.checks),
        effect_size=size if pvalue <= 0.05 else replace(size, interval=(0.0, size.interval[1])),
        names=sums.names,
        n_rows=(a.n_rows, b.n_rows),
        n_dropped=sums.n_dropped,
        columns=sums.features.encoding.names,
        left_out=sums.left_out,
        notes=tuple(each for each in notes if each.kind not in _MOOT_NOTES),
        settings={"noise": question.noise, "alpha": float(alpha)}
        | {**sums.settings, **question.settings},
        seed=seed,
        within_tolerance=closeness.within,
        distances=closeness.distances,
        adjustment=adjustment,
        estimates=sums.estimates,
        _procedure=Procedure(frozenset(e.family.finding for e in evidence), (), weighted),
        _closeness=closeness.description,
        _plot_data=plot_data_of(sums, findings, suspects, {}),
    )


def _find(
    evidence: Sequence[Evidence],
    sums: Sums,
    null: SignFlips,
    overall: tuple[float, float],
    alpha: float,
) -> tuple[list[Draft], tuple[str, ...]]:
    """Measure each change whose tests reach 1/alpha by themselves, and name the likeliest columns.

    All weights add up to 1, so the chance that any change is ever found falsely is at most alpha.
    """
    if overall[0] > alpha:
        return [], ()
    claims = sorted(_claims(evidence, sums), key=lambda each: -each.e_value)
    drafts: dict[object, Draft] = {}
    for about, signal, names, e_value, z, levels in claims:
        if (pvalue := max(1 / max(e_value, 1), overall[signal])) <= alpha:
            rejection = Rejection(sums, about, names, null, levels=levels)
            for draft in measured(rejection, signal, pvalue, z / null.precision[0] ** 0.5):
                earlier = drafts.get(same := (draft.columns, draft.kind))
                drafts[same] = draft if earlier is None or signal > earlier.signal else earlier
    likeliest = (n for each in claims if each.signal >= (overall[1] <= alpha) for n in each.columns)
    found = sorted(drafts.values(), key=lambda each: (len(each.columns), each.place))
    return ranked(fold_echoes(found)), tuple(dict.fromkeys(likeliest))[:_SUSPECTS]


def _claims(evidence: Sequence[Evidence], sums: Sums) -> Iterator[_Claim]:
    tests, varying = defaultdict(list), {*sums.features.encoding.names}
    for each in evidence:
        for test, z, e_value in zip(each.family.tests, each.z, each.alone, strict=True):
            names, levels, _ = zip(*test.variables, strict=True)
            about, signal = each.family.finding, each.family.signal
            if about != "missingness" and not varying.issuperset(names):
                continue
            if about in ("shape", "spread") and has_two_values(sums, names[0]):
                about, signal = "shift", True  # all that can change is the share of each
            tests[about, signal, names].append((float(e_value), float(z), levels))
    for key, own in tests.items():
        yield _Claim(*key, sum(e_value for e_value, *_ in own), *max(own)[1:])


def _on_pairs(problem: Problem, question: Question) -> Iterator[Note]:
    if len(problem.columns) > MOST_PAIRED_COLUMNS:
        limit = f"With `sequential`, pairs are tested among up to {MOST_PAIRED_COLUMNS} columns"
        if question.noise == "independent":
            raise InputError(f'{limit}, and noise="independent" is about those. Choose fewer.')
        yield Note(f"{limit}, so here a change only in how they vary together is missed.", "pairs")


def _on_neighbours(problem: Problem) -> Iterator[Note]:
    design = problem.design
    if design.resampled != "rows" or design.stratum is not None:
        return
    if (found := persistence([*problem.tables.values()])).length:
        yield Note(
            f"Neighbouring rows resemble each other in {found.column!r}. That does no harm if rows "
            "went to A and B at random, in shares that never changed. If the shares changed, name "
            "the day in `strata`. If each table is a series of its own, give a `block_length`.",
            "serial",
        )


def _check_units(design: Design, n_clusters: int, alpha: float, precision: float) -> list[Check]:
    """No statistic of n clusters is more than √n standard errors."""
    if n_clusters >= (needed := critical_z(alpha, precision) ** 2):
        return []
    text = (
        f"There are {n_clusters} {design.units} so far. With `sequential`, no difference can reach "
        f"{alpha:g} with fewer than {np.ceil(needed):.0f}, however large it is."
    )
    return [Check("too_few_units", (), text)]
