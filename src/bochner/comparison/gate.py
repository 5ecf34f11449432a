"""Turning a comparison into a pass or a failure, for tests and pipelines."""

from collections.abc import Iterable
from typing import Any

from bochner._errors import check_choice
from bochner.comparison.compare import compare
from bochner.comparison.comparisons import Comparisons
from bochner.comparison.group_results import GroupComparisons
from bochner.comparison.result import Comparison

_FAILING = {"signal": {"signal_differs"}, "any": {"signal_differs", "noise_like"}, "checks": set()}


def assert_same(
    x: Any, y: Any, *, fail_on: str | Iterable[str] = ("signal", "checks"), **options: Any
) -> Comparison:
    """Raise an AssertionError, whose text is the summary, if two data sets differ.

    Parameters
    ----------
    fail_on
        One or more of "signal" (the signal differs), "any" (so does noise, or rounding) and
        "checks" (an exact check failed).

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
    words = check_fail_on(fail_on)
    result = compare(x, y, **{"rng": 0, **options})
    if fails(result, words):
        raise AssertionError(str(result))
    return result


def check_fail_on(fail_on: str | Iterable[str]) -> list[str]:
    words = [fail_on] if isinstance(fail_on, str) else list(fail_on)
    for word in words:
        check_choice("fail_on", word, tuple(_FAILING))
    return words


def fails(result: Comparison | Comparisons, words: list[str]) -> bool:
    """Say whether a result meets any of the conditions. Groups are judged by their one test."""
    verdicts = (
        [result.verdict] if isinstance(result, Comparison | GroupComparisons) else result.verdicts
    )
    differs = any(_FAILING[word].intersection(verdicts) for word in words)
    return differs or ("checks" in words and bool(result.checks))
