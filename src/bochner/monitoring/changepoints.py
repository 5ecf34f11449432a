"""Evidence that a series has left its level, by a step or a ramp that goes on to its last value.

Each start and shape has a Bayes factor against no change, in a Gaussian regression with unknown
level and scale. Their sum over the starts is the Shiryaev–Roberts statistic. Without a change it
grows by 1 a period on average, so it takes at least A periods on average to reach A. Its terms are
the posterior of the start.

Real periods wander without any change. So both sides of each factor average over several kinds of
noise, and a series whose past shows that it wanders needs more to count as changed.
"""

from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.linalg import solve_triangular
from scipy.special import logsumexp, ndtri, softmax

from bochner._arrays import Floats, mid_ranks

# Kinds of noise, and their prior odds: this share of the variance is AR(1), with this correlation.
# A slower wander cannot be told from a drift in a few months of days, and so counts as one.
_NOISES = {(0.0, 0.0): 12} | dict.fromkeys(product((0.6, 0.98), (0.5, 0.85)), 1)
_SLOPE = 0.1  # the prior sd of a ramp's slope, and 1 is that of a step, in sds of the noise
_STARTS = 24  # that are tried for the evidence, in geometric steps back from the last period
_SMOOTHED = 9  # periods in a running median, which what lasts for under half of them cannot move
FEWEST = 10  # periods
_LIKELY = 0.02  # a posterior probability from which the interval allows for a ramp in full


class Onset(NamedTuple):
    """Where a change began, as a place in its series, and an interval for that.

    `step` is the probability that it came at once, `course` the fitted change in each period as a
    share of that in the last, and `which` the series that shows it.

    The interval holds 95% of the posterior. It is stated as 90%, since a change tends to be found
    just after a run of luck, which makes it look more recent than it is.
    """

    start: int
    interval: tuple[int, int]
    step: float
    course: Floats
    which: int


def log_evidence(times: NDArray[np.int64], series: Floats, floors: Floats) -> Floats:
    """Return the log of the Shiryaev–Roberts statistic of each column of `series`.

    It takes their normal scores, so no few periods can decide. A column that varies by less than
    its floor is treated as if white noise made up for the rest.
    """
    n = len(times)
    scores = ndtri(np.apply_along_axis(mid_ranks, 0, series) / n)
    scores *= (np.ptp(np.quantile(series, [0.16, 0.84], axis=0), axis=0) / 2 / floors).clip(max=1)
    lengths = np.unique(np.geomspace(2, n - 2, _STARTS).round().astype(int))
    added = (1 - scores.var(axis=0)).clip(0)
    factors = _log_factors(_regressions(*_key(times, lengths)), scores, added)
    return logsumexp(factors, axis=0, b=np.tile(np.gradient(lengths), 2)[:, None] / 2)


def onset(times: NDArray[np.int64], series: Floats, floors: Floats) -> Onset:
    """Date the change in the column of `series` that shows it best.

    Ranks would bend a ramp, so this takes the values, with brief excursions cut to 3 sd (Hampel).
    """
    n, half = len(times), _SMOOTHED // 2
    medians = np.median(sliding_window_view(series, _SMOOTHED, axis=0), axis=-1)
    medians = np.pad(medians, ((half, half), (0, 0)), "edge")
    sds = np.median(np.abs(np.diff(series, axis=0)), axis=0) / (2**0.5 * ndtri(0.75))
    reach = 3 * np.maximum(sds, floors)
    values = series.clip(medians - reach, medians + reach)
    lengths = np.arange(n - 1, 0, -1)
    regressions = _regressions(*_key(times, lengths), any_size=True)
    factors = _log_factors(regressions, values, (floors**2 - sds**2).clip(0))
    which = int(logsumexp(factors, axis=0).argmax())
    ramp, step = softmax(factors[:, which]).reshape(2, -1)
    plausible = [ramp + step, *[ramp] * bool(ramp.sum() > _LIKELY)]
    ends = [_quantile(each, level) for each in plausible for level in (0.025, 0.975)]
    start = _quantile(ramp + step, 0.5)
    course = _shapes(times, np.array([n - start]))[int(step.sum() >= 0.5)]
    return Onset(start, (min(ends), max(ends)), float(step.sum()), course / course[-1], which)


def _quantile(posterior: Floats, level: float) -> int:
    """The first start that is tried is the second period."""
    return 1 + int(np.searchsorted(np.cumsum(posterior), level * posterior.sum()))


class _Regressions(NamedTuple):
    """For each kind of noise: its `precision` with the level taken out, and what follows from it.

    A shape's `filter` gives its product with a series, and `information` that with itself.
    """

    precision: Floats
    log_weight: Floats
    filters: Floats
    information: Floats


def _key(times: NDArray[np.int64], lengths: NDArray[np.int64]) -> tuple[tuple[int, ...], ...]:
    return tuple((times - times[0]).tolist()), tuple(lengths.tolist())


@lru_cache(4)
def _regressions(
    moments: tuple[int, ...], lengths: tuple[int, ...], any_size: bool = False
) -> _Regressions:
    """With `any_size`, a change is expected to be as large as one period could show (Zellner)."""
    times, n = np.array(moments), len(moments)
    times = times / np.median(np.diff(times))
    lags, precisions, weights = np.abs(times - times[:, None]), [], []
    for share, correlation in _NOISES:
        root = np.linalg.cholesky((1 - share) * np.eye(n) + share * correlation**lags)
        inverse = solve_triangular(root, np.eye(n), lower=True)
        precision = inverse.T @ inverse
        level = precision.sum(axis=0)
        precisions.append(precision - np.outer(level, level) / level.sum())
        weights.append(-np.log(root.diagonal()).sum() - np.log(level.sum()) / 2)
    shapes = _shapes(times, np.array(lengths))
    if any_size:
        shapes /= shapes.std(axis=1, keepdims=True)
    filters = shapes @ np.array(precisions)
    information = np.sum(filters * shapes, axis=-1, keepdims=True)
    log_weight = (np.log([*_NOISES.values()]) + weights)[:, None, None]
    return _Regressions(np.array(precisions), log_weight, filters, information)


def _shapes(times: NDArray[np.number], lengths: NDArray[np.int64]) -> Floats:
    """Return ramps, and then steps, over so many of the last periods."""
    elapsed = (times - times[-1 - lengths, None]).clip(0)
    return np.vstack([_SLOPE * elapsed, elapsed > 0])


def _log_factors(fits: _Regressions, series: Floats, added: Floats) -> Floats:
    """Return (shapes, series) log Bayes factors, with white noise of the variance `added`."""
    series = series - series.mean(axis=0)
    total = np.sum(fits.precision @ series * series, axis=1, keepdims=True)
    total += added * np.trace(fits.precision, axis1=1, axis2=2)[:, None, None]
    explained = (fits.filters @ series) ** 2 / (1 + fits.information)
    half = (len(series) - 1) / 2
    of_noises = fits.log_weight - half * np.log(total)
    of_noises -= logsumexp(of_noises, axis=0)
    factors = -np.log1p(fits.information) / 2 - half * np.log1p(-explained / total)
    return np.logaddexp.reduce(of_noises + factors, axis=0)
