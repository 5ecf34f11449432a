"""The steps that every comparison takes once it has its evidence."""

import numpy as np

from bochner.comparison.allowed import Allowed
from bochner.comparison.breakdown import plan_breakdown
from bochner.comparison.effect import effect_size, or_by_finding
from bochner.comparison.evidence import Evidence
from bochner.comparison.hypotheses import Hypotheses, has_few_rows
from bochner.comparison.plot_data import plot_data_of
from bochner.comparison.question import Question
from bochner.comparison.tolerance import judge_closeness
from bochner.findings.artefacts import notes_on_marks
from bochner.findings.columns import mean_difference, unit
from bochner.findings.notes import notes_on
from bochner.findings.selection import find
from bochner.findings.vectors import with_vectors
from bochner.inference.wild_bootstrap import SignFlips
from bochner.results.adjustment import Adjustment, MeanGap
from bochner.results.comparison import Comparison, verdict_of


def conclude(
    evidence: Evidence,
    question: Question,
    seed: int,
    rng: np.random.Generator,
    pvalues: tuple[float, float] | None = None,
) -> Comparison:
    """Draw resamples, test both nulls unless their `pvalues` are known, and describe the result."""
    draw = evidence.buckets.draw(question.n_resamples, rng)
    hypotheses = Hypotheses.of(evidence, draw, question.noise)
    pvalues = pvalues or hypotheses.pvalues(evidence, question, rng)
    found, suspects = find(evidence, hypotheses, pvalues, question)
    size = effect_size(evidence, hypotheses.nulls.flipped, rng)
    factors = {each.columns[0]: each.change.size for each in found if each.kind is unit}
    breakdown = plan_breakdown(evidence, hypotheses.nulls.flipped, factors, question.engine, seed)
    own = np.random.default_rng([seed, 1])
    if allowed := Allowed.of(evidence, question, own) if question.allow else None:
        signal_pvalue, beyond, likeliest = allowed.test(
            pvalues[0], evidence, hypotheses.nulls.flipped, question, own
        )
        pvalues, found = (pvalues[0], signal_pvalue), allowed.beside(beyond, found)
        suspects = likeliest or suspects
    found, novelties = with_vectors(evidence, found, pvalues, question.alpha, own)
    findings = tuple(each.finding() for each in found)
    folded = {name for each in findings for echo in each.echoes for name in echo.columns}
    suspects = tuple(name for name in suspects if not (novelties and name in folded))
    verdict = verdict_of(*pvalues, question.alpha)
    closeness = judge_closeness(evidence, allowed, question, rng) if question.tolerance else None
    notes = [*notes_on(evidence, question.alpha, verdict, findings, suspects)]
    notes += allowed.notes if allowed else []
    if verdict == "signal_differs":
        notes += notes_on_marks(evidence, findings, suspects, [*allowed.columns] if allowed else [])
    if verdict != "no_difference":
        strength = max((each.strength for each in findings), default=0.0)
        size = or_by_finding(size, strength, float(hypotheses.nulls.flipped.precision[0] ** -0.5))

    a, b = evidence.sources[0].parts
    exact = bool(evidence.differences) or has_few_rows(evidence)
    settings = {
        "noise": question.noise,
        "alpha": float(question.alpha),
        "n_resamples": int(question.n_resamples),
        **(
            evidence.rows.design.settings if evidence.rows else {"resampled": "buckets of a sketch"}
        ),
        "difference_test": "exact" if evidence.sources[0].exact_mmd else "features",
        "signal_test": "sign_flip" if exact else "all_pairs",
    }
    settings |= {
        name: given for name in ("given", "allow", "tolerance") if (given := vars(question)[name])
    }
    settings |= {"search": question.search} if question.search != "auto" else {}
    if not evidence.rows and not evidence.values.counts_rows:
        settings["effective_rows"] = [round(part.effective_rows, 1) for part in (a, b)]
    return Comparison(
        verdict=verdict,
        pvalue=pvalues[0],
        signal_pvalue=pvalues[1],
        findings=findings,
        checks=tuple(evidence.checks),
        effect_size=size,
        names=evidence.names,
        n_rows=(a.n_rows, b.n_rows),
        n_dropped=evidence.n_dropped,
        columns=evidence.features.encoding.names,
        left_out=evidence.left_out,
        notes=tuple(notes),
        settings=settings,
        seed=seed,
        within_tolerance=closeness.within if closeness else None,
        distances=closeness.distances if closeness else (),
        adjustment=_adjustment(evidence, hypotheses.nulls.flipped),
        _closeness=closeness.description if closeness else "",
        _breakdown=breakdown,
        _plot_data=plot_data_of(evidence, findings, suspects, novelties),
    )


def _adjustment(evidence: Evidence, null: SignFlips) -> Adjustment | None:
    if (mix := evidence.mix) is None:
        return None
    means = {}
    for name in evidence.features.encoding.numeric:
        gap, _ = mean_difference(evidence, null, name)
        means[name] = MeanGap(mix.plain_gaps[name], gap.value, gap.interval())
    return Adjustment(mix.covariates, mix.explained, mix.n_set_aside, means, mix.overlap)
