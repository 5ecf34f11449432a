"""How many resamples a p-value gets: few where its verdict is plain, and many where it is in doubt.

This is a sequential Monte Carlo test, as in Gandy, JASA 104, 2009, in three stages.
"""

from collections.abc import Callable, Iterable
from math import ceil
from typing import Any, TypeVar

from scipy.special import bdtr, bdtrc

from bochner._errors import check_count

Outcome = TypeVar("Outcome")

MAX_RESAMPLES = 100_000
STAGES = 999, 4_999, 29_999  # the last gives a p-value of 0.05 a standard error of 0.0013
SCORES_AFFORDABLE = 1_000_000  # resamples × columns; a bound on memory, of about 700 MB
_BORDERLINE = 0.5, 1.5  # p-values between these multiples of alpha get the last stage
_RISK = 0.01  # of taking one that is just inside for one that is outside
_RESOLUTION = 4  # resamples that may reach alpha by chance


def check_resamples(n_resamples: int | None) -> None:
    if n_resamples is not None:
        check_count("n_resamples", n_resamples, most=MAX_RESAMPLES)


def resamples_to_reach(alpha: float) -> int:
    return ceil(_RESOLUTION / alpha) - 1


def until_decided(
    test: Callable[[int], Outcome],
    n_resamples: int | None,
    alpha: float = 0.05,
    *,
    affordable: float = MAX_RESAMPLES,
    pvalues: Callable[[Any], Iterable[float]] = lambda outcome: [outcome.pvalue],
) -> Outcome:
    """Run a `test` with `n_resamples`, or if that is None with more until its `pvalues` are clear.

    Beyond the first stage, it takes what is `affordable`, or what it needs to reach alpha.
    """
    if n_resamples is not None:
        return test(n_resamples)
    last = min(max(min(STAGES[-1], int(affordable)), resamples_to_reach(alpha)), MAX_RESAMPLES)
    first, *later = STAGES[:-1]
    for n in (first, *(each for each in later if 2 * each <= last)):
        outcome = test(n)
        if last <= n or not any(is_in_doubt(p, n, alpha) for p in pvalues(outcome)):
            return outcome
    return test(last)


def is_in_doubt(pvalue: float, n_resamples: int, alpha: float) -> bool:
    """Say whether a p-value that is borderline could well have given this estimate.

    >>> [is_in_doubt(p, 999, 0.05) for p in (0.01, 0.02, 0.09, 0.1)]
    [False, True, True, False]
    """
    count = max(round(pvalue * (1 + n_resamples)) - 1, 0)
    low, high = (min(each * alpha, 1) for each in _BORDERLINE)
    return bool(min(bdtr(count, n_resamples, low), bdtrc(count - 1, n_resamples, high)) > _RISK)
