"""From a comparison to a pass or a failure, with its reason."""

from collections.abc import Sequence
from dataclasses import replace

from bochner.comparison.gate import fails
from bochner.results.comparison import Comparison
from bochner.results.episodes import ROWS, Episode
from bochner.results.outcomes import FAIL, PASS, Outcome
from bochner.results.periods import PeriodComparison
from bochner.results.plain import plain

_MOST_FINDINGS = 10


def outcome_of(name: str, result: Comparison, fail_on: Sequence[str]) -> Outcome:
    differs = result.findings[0].description if result.findings else result.headline
    checks = [each.description for each in result.checks]
    reasons = {"checks": " ".join(checks[:2]), "tolerance": result._closeness}
    failed = [reasons.get(word, differs) for word in fail_on if fails(result, [word])]
    if failed:
        reason = " ".join(dict.fromkeys(failed))
    elif "tolerance" in fail_on:
        reason = result._closeness
    elif result.verdict != "no_difference":
        reason = f"It differs, but not in a way that `fail_on` names. {differs}"
    else:
        reason = "It is within the usual variation." if name else result.headline
    return Outcome(
        name,
        FAIL if failed else PASS,
        reason,
        result.n_rows[1],
        result.verdict,
        result.pvalue,
        columns=[each.columns for each in result.findings],
        findings=plain(result.findings[:_MOST_FINDINGS]),
        checks=checks,
    )


def period_outcome(result: PeriodComparison, fail_on: Sequence[str]) -> Outcome:
    outcome = outcome_of(result.names[1], result, [word for word in fail_on if word != "drift"])
    outcome = replace(outcome, score=result.score, limit=result.limit)
    if (trace := result._trace) is None:
        return outcome
    values = {"values": trace.values.tolist(), "periods": [*result._periods]}
    return replace(outcome, _trace=trace._asdict() | values)


def with_drifts(outcome: Outcome, drifts: Sequence[Episode]) -> Outcome:
    """Fail a period for what the evidence of those up to it shows."""
    if not drifts:
        return outcome
    reasons = [outcome.reason] * (outcome.status != PASS) + [*map(str, drifts)]
    columns = [() if each.column == ROWS else (each.column,) for each in drifts]
    return replace(
        outcome, status=FAIL, reason=" ".join(reasons), columns=[*outcome.columns, *columns]
    )


def accepted(outcome: Outcome) -> Outcome:
    return replace(outcome, status=PASS, reason=f"Accepted. {outcome.reason}", accepted=True)
