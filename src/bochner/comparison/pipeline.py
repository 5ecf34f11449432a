"""The stages of a comparison, each a function of the value before it.

    Problem -> adjustments -> Sums -> null distributions -> findings -> text

Rows enter at `compare_rows`, and sketches at `compare_sums`. Big sources have `passing`.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bochner._arrays import keep_freed_memory
from bochner._compute.threads import run_beside, run_together
from bochner._errors import InputError
from bochner._random import fixed_generator
from bochner.adjust.allowances import InstrumentEffect, adjust_for_instrument
from bochner.adjust.covariates import CovariateFit, adjust_for_covariates
from bochner.adjust.offsets import OffsetEffect, adjust_for_offsets
from bochner.comparison.breakdown import plan_breakdown
from bochner.comparison.effect import effect_size
from bochner.comparison.from_rows import sum_rows
from bochner.comparison.plot_data import plot_data_of
from bochner.comparison.sequential import conclude_sequentially
from bochner.comparison.tolerance import judge_closeness
from bochner.design.notes import check_resolution
from bochner.design.problem import Problem
from bochner.findings.columns import unit
from bochner.findings.folding import with_allowances
from bochner.findings.notes import notes_on, notes_on_artefacts
from bochner.findings.segments import beyond_maps, drafts_of
from bochner.findings.selection import find
from bochner.findings.vectors import with_vectors
from bochner.results.adjustment import Adjustment, MeanGap
from bochner.results.comparison import Comparison, verdict_of
from bochner.results.methods import Procedure
from bochner.segments.discovery import discover
from bochner.segments.verification import Discovery
from bochner.two_sample.hypotheses import Hypotheses
from bochner.two_sample.question import Question
from bochner.two_sample.scoring import ComponentTest
from bochner.two_sample.sums import Sums

MIN_SAMPLE_ROWS = 8  # with fewer, the exact test of the signal could hardly ever reject


def compare_rows(
    problem: Problem, question: Question, seed: int, rng: np.random.Generator
) -> Comparison:
    """Adjust a problem, sum it and test it. With `allow`, do so once more for the signal."""
    keep_freed_memory(2**24)
    engine, fixed = question.engine, fixed_generator()
    if question.sequential:
        sums = replace(sum_rows(adjust(problem, question, fixed), engine, fixed), sequential=True)
        return conclude_sequentially(problem, sums, question, seed, _adjustment(sums))
    problem = adjust(problem.in_canonical_order(), question, fixed)
    if not question.allow:
        sums, found = _sum_and_search(problem, question, fixed, _effort(problem, question))
        return compare_sums(_with(sums, problem, found), question, seed, rng)
    problem, own = replace(problem, random_groups=problem.assign(fixed)), fixed_generator(1)
    mapped = adjust_for_instrument(problem, question.allow, engine, own)
    effort, effect = _effort(mapped, question), mapped.nuisances[-1]
    sums, found = _sum_and_search(problem, question, fixed, effort, effect.fitted_columns)
    tested = Hypotheses.tested(_with(sums, problem, found), question, rng)
    sums = sum_rows(mapped, engine, own, effort=effort, only_signal=True)
    found = found and [beyond_maps(mapped, each, effect.fitted_columns) for each in found]
    beyond = Hypotheses.tested(_with(sums, mapped, found), question, rng, tested.pvalues[0])
    return conclude(tested, question, seed, beyond)


def _sum_and_search(
    problem: Problem,
    question: Question,
    rng: np.random.Generator,
    effort: int,
    allowed: Collection[str] = (),
) -> tuple[Sums, list[Discovery] | None]:
    """Return the sums, and what the search for segments finds beside them."""
    return run_beside(
        lambda: sum_rows(problem, question.engine, rng, effort=effort),
        lambda: discover(problem, allowed) if question.segments else None,
        question.engine.n_jobs,
    )


def _with(sums: Sums, problem: Problem, found: list[Discovery] | None) -> Sums:
    return sums if found is None else replace(sums, segments=drafts_of(problem, found))


def compare_sums(sums: Sums, question: Question, seed: int, rng: np.random.Generator) -> Comparison:
    """Test both nulls on sums from any source. Of the allowances, they can have only offsets."""
    tested = Hypotheses.tested(sums, question, rng)
    if not question.allow:
        return conclude(tested, question, seed)
    moved = adjust_for_offsets(sums, tested.schemes.flipped, question.allow)
    beyond = Hypotheses.tested(moved, question, rng, tested.pvalues[0])
    return conclude(tested, question, seed, beyond)


def adjust(problem: Problem, question: Question, rng: np.random.Generator) -> Problem:
    """Make the adjustments that both nulls share: for covariates, or else for strata."""
    _check_enough(problem)
    question.check_size(len(problem.columns))
    problem = problem.segmented_by(question.segment_by) if question.segments else problem
    if problem.covariates is None:
        return problem.whole_pairs().within_strata()
    problem = adjust_for_covariates(problem, question.regressor, question.engine.n_jobs, rng)
    _check_enough(problem)
    return problem


def _check_enough(problem: Problem) -> None:
    for source, n_rows in zip(problem.tables, problem.n_rows, strict=True):
        if n_rows < (least := 2 if problem.design.paired else MIN_SAMPLE_ROWS):
            raise InputError(f"{source} has {n_rows} usable row(s); at least {least} are needed.")
    problem.check_units(2)


def _effort(problem: Problem, question: Question) -> int:
    """Search unless fits have left under three columns, in which pairs show all there is."""
    return question.effort * (len(problem.searchable) >= min(3, len(problem.columns)))


def conclude(
    tested: Hypotheses,
    question: Question,
    seed: int,
    beyond: Hypotheses | None = None,
) -> Comparison:
    """Find what differs, measure it, and put it in words.

    With `allow`, the signal is judged by the test `beyond` what was allowed.
    """
    sums, null, pvalues = tested.sums, tested.schemes.flipped, (beyond or tested).pvalues
    verdict = verdict_of(*pvalues, question.alpha)
    instrument = beyond.sums.nuisance(InstrumentEffect) if beyond else None
    effect = instrument or (beyond.sums.nuisance(OffsetEffect) if beyond else None)
    maps = effect.maps if effect else {}
    found, suspects = find(tested, question)
    factors = {each.columns[0]: each.change.size for each in found if each.kind is unit}
    if beyond:
        signal, likeliest = find(beyond, question) if verdict == "signal_differs" else ([], ())
        found = with_allowances(maps, signal, found, sums, null)
        suspects = likeliest or suspects
    procedure = _procedure(sums, [*tested.one_distribution, *(beyond or tested).one_signal])
    tested.forget_scores()
    steps: list[Callable[[], Any]] = [
        partial(with_vectors, sums, found, pvalues, question.alpha, fixed_generator()),
        partial(effect_size, sums, null, found),
        lambda: sums.estimates,
        partial(plan_breakdown, sums, null, factors, question.engine, seed),
        lambda: sums.piled_at_an_end,  # for the notes
    ]
    (found, novelties), size, estimates, breakdown, _ = run_together(steps, question.engine.n_jobs)
    findings = tuple(each.finding() for each in found)
    folded = {name for each in findings for echo in each.echoes for name in echo.columns}
    suspects = tuple(name for name in suspects if not (novelties and name in folded))

    closeness = judge_closeness(sums, maps, question, fixed_generator(), findings)
    notes = [*notes_on(sums, question.alpha, verdict, findings, suspects)]
    notes += instrument.notes if instrument else []
    if verdict == "signal_differs":
        notes += notes_on_artefacts(sums, findings, suspects, [*maps])
    too_few = check_resolution(sums.design, question.alpha) if sums.design else []
    a, b = sums.sources[0].parts
    return Comparison(
        verdict=verdict,
        pvalue=pvalues[0],
        signal_pvalue=pvalues[1],
        findings=findings,
        checks=(*too_few, *sums.checks),
        effect_size=size,
        names=sums.names,
        n_rows=(a.n_rows, b.n_rows),
        n_dropped=sums.n_dropped,
        columns=sums.features.encoding.names,
        left_out=sums.left_out,
        notes=tuple(notes),
        settings=_settings(tested, question),
        seed=seed,
        within_tolerance=closeness.within,
        distances=closeness.distances,
        adjustment=_adjustment(sums),
        estimates=estimates,
        _procedure=procedure,
        _closeness=closeness.description,
        _breakdown=breakdown,
        _plot_data=plot_data_of(sums, findings, suspects, novelties),
    )


def _settings(tested: Hypotheses, question: Question) -> dict[str, Any]:
    sums = tested.sums
    return {
        "noise": question.noise,
        "alpha": float(question.alpha),
        **tested.schemes.flipped.draw.settings,
        **sums.settings,
        "difference_test": "exact" if sums.sources[0].exact_mmd else "features",
        "signal_test": "sign_flip" if sums.differences or sums.has_few_rows else "all_pairs",
        **question.settings,
    }


def _procedure(sums: Sums, tests: Sequence[ComponentTest]) -> Procedure:
    used = [each for each in tests if each.statistic.role != "none"]
    used = [each for each in used if each.z_scores().observed.size]
    schemes = {scheme.name for each in used for scheme in each.schemes}
    needs = frozenset(each.statistic.needs.partition(" ")[0] for each in used)
    needs |= set() if sums.segments is None else {"segments"}
    weighted = sums.rows.design.weight is not None if sums.rows else sums.weighted_sketch
    effect = sums.nuisance(CovariateFit)
    weights = (effect.sampling_weights, effect.overlap_weights) if effect else (weighted, False)
    return Procedure(needs, tuple(sorted(schemes)), *weights)


def _adjustment(sums: Sums) -> Adjustment | None:
    if (effect := sums.nuisance(CovariateFit)) is None:
        return None
    balance, means = effect.balance, {}
    for name in sums.features.encoding.numeric:
        gap = sums.estimates_by_column[name][None]
        if gap.difference is not None and gap.interval:
            means[name] = MeanGap(balance.plain_gaps[name], gap.difference, gap.interval)
    return Adjustment(
        balance.covariates, balance.explained, balance.n_set_aside, means, balance.overlap
    )
