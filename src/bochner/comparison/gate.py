"""Turning a comparison into a pass or a failure, for tests and pipelines."""

from collections.abc import Iterable
from typing import Any

from bochner._errors import InputError, check_choice
from bochner.comparison.compare import compare
from bochner.results.comparison import Comparison
from bochner.results.comparisons import Comparisons
from bochner.results.finding import too_few_units
from bochner.results.groups import GroupComparisons
from bochner.results.periods import PeriodComparisons
from bochner.results.screen import Screen

_FAILING = {"signal": {"signal_differs"}, "any": {"signal_differs", "noise_like"}}
_WORDS = (*_FAILING, "checks", "tolerance", "drift")


def assert_same(
    x: Any, y: Any, *, fail_on: str | Iterable[str] | None = None, **options: Any
) -> Comparison:
    """Raise an AssertionError, whose text is the summary, if two data sets differ.

    Parameters
    ----------
    fail_on
        One or more of "signal" (the signal differs), "any" (so does noise, or rounding),
        "checks" (an exact check failed) and "tolerance" (they are not shown to be within it). The
        default is "checks" with "signal" or, if a `tolerance` is given, with that. Too few units
        to show any difference fail "signal" and "any" as well.

    The other options are those of `compare`, whose result is returned. The seed is 0 unless `rng`
    is given, so the same data always passes or always fails. Fresh samples of one source still fail
    up to `alpha` of the time.

    Examples
    --------
    >>> import numpy as np
    >>> x, y = np.random.default_rng(0).normal(size=(2, 300, 2))
    >>> assert_same(x, y).verdict
    'no_difference'
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    close = options.get("tolerance") is not None
    words = check_fail_on(usual_fail_on(close) if fail_on is None else fail_on, close)
    result = compare(x, y, **{"rng": 0, **options})
    if fails(result, words):
        raise AssertionError(str(result))
    return result


def usual_fail_on(has_tolerance: bool) -> list[str]:
    return ["tolerance" if has_tolerance else "signal", "checks"]


def check_fail_on(fail_on: str | Iterable[str], has_tolerance: bool) -> list[str]:
    words = [fail_on] if isinstance(fail_on, str) else list(fail_on)
    for word in words:
        check_choice("fail_on", word, _WORDS)
    if "tolerance" in words and not has_tolerance:
        raise InputError("To fail on 'tolerance', give one: `tolerance`, or --tolerance.")
    return words


def fails(result: Comparison | Comparisons | Screen, words: list[str]) -> bool:
    """Say whether a result meets any of the conditions. Groups are judged by their one test."""
    if "drift" in words and not isinstance(result, PeriodComparisons):
        raise InputError("Only periods can 'drift': use `monitor` with `time`, or --time.")
    verdicts = (
        [result.verdict] if isinstance(result, Comparison | GroupComparisons) else result.verdicts
    )
    if "no_difference" in verdicts and too_few_units(result.checks):
        verdicts = [*verdicts, "signal_differs"]  # which nothing has ruled out
    return (
        any(_FAILING.get(word, set()).intersection(verdicts) for word in words)
        or ("drift" in words and isinstance(result, PeriodComparisons) and bool(result.drifts))
        or ("checks" in words and bool(result.checks))
        or ("tolerance" in words and not result.within_tolerance)
    )
