"""One comparison among many that share a false-alarm rate."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from bochner._errors import InputError
from bochner.inference.monte_carlo import MAX_RESAMPLES, resamples_to_reach
from bochner.results.comparison import Comparison
from bochner.results.finding import Finding
from bochner.two_sample.question import check_alpha


def resamples_needed(alpha: float, n_planned: int) -> int:
    check_alpha(alpha)
    needed = resamples_to_reach(alpha / n_planned)
    if needed > MAX_RESAMPLES:
        raise InputError(
            f"{n_planned:,} comparisons at alpha = {alpha:g} need {needed:,} resamples each, above "
            f"the limit of {MAX_RESAMPLES:,}. Plan fewer, or raise alpha."
        )
    return needed


def least_pvalues(adjusted: Sequence[Comparison]) -> tuple[float, float]:
    """Return the p-values that any of the comparisons differs: at all, and in its signal."""
    pvalue = min((each.pvalue for each in adjusted), default=1.0)
    return pvalue, min((each.signal_pvalue for each in adjusted), default=1.0)


def with_bonferroni(
    run: Callable[..., Comparison], alpha: float, n_planned: int, options: Mapping[str, Any]
) -> Comparison:
    """Run one comparison of many at alpha / n_planned, and scale its p-values back up.

    So small a level needs many resamples, but only when a first look finds a small p-value.
    """
    needed = resamples_needed(alpha, n_planned)
    level, asked = alpha / n_planned, options.get("n_resamples")
    if asked is None or needed <= asked:
        result = run(**options, alpha=level)
    else:
        result = run(**options, alpha=min(0.5, max(level, 5 / (1 + asked))))
        if result.verdict != "no_difference":
            result = run(**{**options, "n_resamples": needed}, alpha=level)

    def scaled(pvalue: float) -> float:
        return min(1.0, round(pvalue * n_planned, 12))

    def rescaled(findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
        return tuple(
            replace(f, pvalue=scaled(f.pvalue), echoes=rescaled(f.echoes)) for f in findings
        )

    return replace(
        result,
        pvalue=scaled(result.pvalue),
        signal_pvalue=scaled(result.signal_pvalue),
        findings=rescaled(result.findings),
        settings={**result.settings, "alpha": alpha, "adjusted_for": n_planned},
    )
