"""The stages of a comparison, each a function of the value before it.

    Problem -> adjustments -> Sums -> null distributions -> findings -> text

Rows enter at `compare_rows`, and sketches at `compare_sums`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bochner._errors import InputError
from bochner.adjust.allowances import InstrumentEffect, adjust_for_instrument
from bochner.adjust.covariates import CovariateEffect, adjust_for_covariates
from bochner.comparison.breakdown import plan_breakdown
from bochner.comparison.effect import effect_size, or_by_finding
from bochner.comparison.from_rows import sum_rows
from bochner.comparison.plot_data import plot_data_of
from bochner.comparison.tolerance import judge_closeness
from bochner.design.problem import Problem
from bochner.findings.columns import mean_difference, unit
from bochner.findings.folding import Allowed
from bochner.findings.kind import Draft
from bochner.findings.notes import notes_on, notes_on_artefacts
from bochner.findings.selection import find
from bochner.findings.vectors import with_vectors
from bochner.inference.wild_bootstrap import SignFlips
from bochner.instruments.maps import ColumnMap
from bochner.results.adjustment import Adjustment, MeanGap
from bochner.results.comparison import Comparison, verdict_of
from bochner.results.finding import Finding
from bochner.results.plain import Note
from bochner.two_sample.hypotheses import Hypotheses
from bochner.two_sample.question import Question
from bochner.two_sample.sums import Sums

MIN_ROWS = 8  # with fewer, the exact test of the signal could hardly ever reject


@dataclass(frozen=True, eq=False)
class Tested:
    """The p-values of one distribution and of one signal, with the sums and nulls behind them.

    With `allow`, the second comes from the test `beyond` what was allowed.
    """

    sums: Sums
    hypotheses: Hypotheses
    pvalues: tuple[float, float]
    beyond: "Tested | None" = None

    @property
    def instrument(self) -> InstrumentEffect | None:
        return self.beyond.sums.nuisance(InstrumentEffect) if self.beyond else None

    @property
    def maps(self) -> Mapping[str, ColumnMap]:
        return self.instrument.maps if self.instrument else {}

    @property
    def bootstrap(self) -> SignFlips:
        """The scheme that gives the standard errors of descriptions."""
        return self.hypotheses.nulls.flipped


def compare_rows(
    problem: Problem, question: Question, seed: int, rng: np.random.Generator
) -> Comparison:
    """Adjust a problem, sum it and test it. With `allow`, do so once more for the signal."""
    problem, engine, own = adjust(problem, question, rng), question.engine, _own_generator(seed)
    if not question.allow:
        sums = sum_rows(problem, engine, rng, effort=_effort(problem, question))
        return compare_sums(sums, question, seed, rng)
    problem = replace(problem, buckets=problem.deal(rng))
    mapped = adjust_for_instrument(problem, question.allow, engine, own)
    effort = _effort(mapped, question)
    tested = _test(sum_rows(problem, engine, rng, effort=effort), question, rng)
    beyond = sum_rows(mapped, engine, own, effort=effort, only_signal=True)
    return conclude(_test_beyond(tested, beyond, question, own), question, seed, rng)


def compare_sums(sums: Sums, question: Question, seed: int, rng: np.random.Generator) -> Comparison:
    return conclude(_test(sums, question, rng), question, seed, rng)


def adjust(problem: Problem, question: Question, rng: np.random.Generator) -> Problem:
    """Make the adjustments that both nulls share: for covariates, or else for strata."""
    _check_enough(problem)
    question.check_size(len(problem.columns))
    if problem.covariates is None:
        return problem.within_strata()
    problem = adjust_for_covariates(problem, question.regressor, question.engine.n_jobs, rng)
    _check_enough(problem)
    return problem


def _check_enough(problem: Problem) -> None:
    for source, n_rows in zip(problem.tables, problem.n_rows, strict=True):
        if n_rows < (least := 2 if problem.design.paired else MIN_ROWS):
            raise InputError(f"{source} has {n_rows} usable row(s); at least {least} are needed.")
    problem.check_units(2)


def _effort(problem: Problem, question: Question) -> int:
    """Search unless fits have left under three columns, in which pairs show all there is."""
    return question.effort * (len(problem.searchable) >= min(3, len(problem.columns)))


def _own_generator(seed: int) -> np.random.Generator:
    """Return a second stream, so that optional steps leave the first test's draws as they are."""
    return np.random.default_rng([seed, 1])


def _test(sums: Sums, question: Question, rng: np.random.Generator) -> Tested:
    hypotheses = Hypotheses.of(sums, question, rng)
    return Tested(sums, hypotheses, hypotheses.pvalues(sums, question, rng))


def _test_beyond(plain: Tested, sums: Sums, question: Question, rng: np.random.Generator) -> Tested:
    """Test the signal anew, on `sums` without the effects that are allowed."""
    hypotheses, pvalue = Hypotheses.of(sums, question, rng), plain.pvalues[0]
    pvalues = pvalue, max(pvalue, hypotheses.signal_pvalue(sums, question, rng))
    return replace(plain, beyond=Tested(sums, hypotheses, pvalues))


def conclude(tested: Tested, question: Question, seed: int, rng: np.random.Generator) -> Comparison:
    """Find what differs, measure it, and put it in words."""
    sums, null, pvalues = tested.sums, tested.bootstrap, (tested.beyond or tested).pvalues
    verdict = verdict_of(*pvalues, question.alpha)
    found, suspects = find(sums, tested.hypotheses, tested.pvalues, question)
    factors = {each.columns[0]: each.change.size for each in found if each.kind is unit}
    found, suspects = _beyond_allowances(tested, found, suspects, question)
    found, novelties = with_vectors(sums, found, pvalues, question.alpha, _own_generator(seed))
    findings = tuple(each.finding() for each in found)
    folded = {name for each in findings for echo in each.echoes for name in echo.columns}
    suspects = tuple(name for name in suspects if not (novelties and name in folded))

    size = effect_size(sums, null, rng)
    if verdict != "no_difference":
        strength = max((each.strength for each in findings), default=0.0)
        size = or_by_finding(size, strength, float(null.precision[0] ** -0.5))
    closeness = judge_closeness(sums, tested.maps, question, rng)
    a, b = sums.sources[0].parts
    return Comparison(
        verdict=verdict,
        pvalue=pvalues[0],
        signal_pvalue=pvalues[1],
        findings=findings,
        checks=tuple(sums.checks),
        effect_size=size,
        names=sums.names,
        n_rows=(a.n_rows, b.n_rows),
        n_dropped=sums.n_dropped,
        columns=sums.features.encoding.names,
        left_out=sums.left_out,
        notes=_notes(tested, question.alpha, verdict, findings, suspects),
        settings=_settings(sums, question),
        seed=seed,
        within_tolerance=closeness.within,
        distances=closeness.distances,
        adjustment=_adjustment(tested),
        _closeness=closeness.description,
        _breakdown=plan_breakdown(sums, null, factors, question.engine, seed),
        _plot_data=plot_data_of(sums, findings, suspects, novelties),
    )


def _beyond_allowances(
    tested: Tested, findings: list[Draft], suspects: tuple[str, ...], question: Question
) -> tuple[list[Draft], tuple[str, ...]]:
    if (beyond := tested.beyond) is None:
        return findings, suspects
    allowed = Allowed(tested.maps)
    if beyond.pvalues[1] > question.alpha:
        return allowed.beside([], findings), suspects
    found, likeliest = find(beyond.sums, beyond.hypotheses, beyond.pvalues, question)
    return allowed.beside(
        allowed.of_signal(found, tested.sums, tested.bootstrap), findings
    ), likeliest or suspects


def _notes(
    tested: Tested,
    alpha: float,
    verdict: str,
    findings: tuple[Finding, ...],
    suspects: tuple[str, ...],
) -> tuple[Note, ...]:
    notes = [*notes_on(tested.sums, alpha, verdict, findings, suspects)]
    notes += tested.instrument.notes if tested.instrument else []
    if verdict == "signal_differs":
        notes += notes_on_artefacts(tested.sums, findings, suspects, [*tested.maps])
    return tuple(notes)


def _settings(sums: Sums, question: Question) -> dict[str, Any]:
    return {
        "noise": question.noise,
        "alpha": float(question.alpha),
        "n_resamples": int(question.n_resamples),
        **sums.settings,
        "difference_test": "exact" if sums.sources[0].exact_mmd else "features",
        "signal_test": "sign_flip" if sums.differences or sums.has_few_rows else "all_pairs",
        **question.settings,
    }


def _adjustment(tested: Tested) -> Adjustment | None:
    if (effect := tested.sums.nuisance(CovariateEffect)) is None:
        return None
    balance, means = effect.balance, {}
    for name in tested.sums.features.encoding.numeric:
        gap, _ = mean_difference(tested.sums, tested.bootstrap, name)
        means[name] = MeanGap(balance.plain_gaps[name], gap.value, gap.interval())
    return Adjustment(
        balance.covariates, balance.explained, balance.n_set_aside, means, balance.overlap
    )
