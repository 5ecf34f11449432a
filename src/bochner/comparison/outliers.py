"""Values far from the bulk, such as −999 for "missing" or a price in the wrong unit.

Every kernel feature is bounded, so a few such rows hardly move it however far out they lie. They
are counted instead.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

from bochner._compute.moments import FAR
from bochner.comparison.evidence import Evidence
from bochner.inference.combine import Floats

_FEWEST = 5  # far values in both samples together
_LARGEST_SHARE = 0.2  # more are no outliers, and the other statistics see them well


class Tail(NamedTuple):
    """The values of an encoded column beyond `limit`, and their share of each sample."""

    limit: float
    shares: tuple[float, float]


def outlier_statistics(
    evidence: Evidence, n_resamples: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return −2 log p for each column, for any excess of far values and for one beyond noise.

    The resamples are draws from χ²(2), the law of that statistic for a uniform p. Counting takes
    rows to be independent, so with groups or blocks nothing is tested.
    """
    counts, sizes = _counts(evidence)
    tested = _worth_testing(counts, sizes)
    n_tests = 2 * tested.sum(axis=(1, 2)) * (evidence.rows is None or evidence.rows.unit == "rows")
    used, found = n_tests > 0, []
    for pvalues in (_more_than_the_other(counts, sizes), _more_than_noise(counts, sizes)):
        least = np.where(tested, pvalues, 1.0).min(axis=(0, 2, 3))
        statistics = np.zeros((1 + n_resamples, len(used)))
        statistics[0, used] = -2 * np.log((least * n_tests)[used].clip(1e-300, 1))
        statistics[1:, used] = rng.chisquare(2, (n_resamples, used.sum()))
        found.append(statistics)
    return found[0], found[1]


def telling_tail(evidence: Evidence, j: int) -> Tail:
    """Return the column's tail in which the samples differ most surely; of equals, the last."""
    counts, sizes = _counts(evidence)
    own = counts[:, [j]]
    pvalues = np.where(_worth_testing(own, sizes), _more_than_the_other(own, sizes), 1)
    pvalues = pvalues.min(axis=(0, 1))
    side, step = np.argwhere(pvalues == pvalues.min())[-1]
    in_x, in_y = counts[:, j, side, step + 1] / sizes.ravel()
    return Tail(float((2 * side - 1) * FAR[step + 1]), (float(in_x), float(in_y)))


def _counts(evidence: Evidence) -> tuple[NDArray[np.int64], Floats]:
    """Return counts of shape (samples, columns, sides, limits), and the samples' sizes."""
    summaries = evidence.values.x, evidence.values.y
    sizes = np.array([each.n_rows for each in summaries], float)
    counts = np.array([each.totals["tails"] for each in summaries], np.int64)
    return counts, sizes[:, None, None, None]


def _worth_testing(counts: NDArray[np.int64], sizes: Floats) -> NDArray[np.bool_]:
    far = counts[..., 1:]
    return (far.sum(axis=0) >= _FEWEST) & ((far / sizes).max(axis=0) <= _LARGEST_SHARE)


def _more_than_the_other(counts: NDArray[np.int64], sizes: Floats) -> Floats:
    far = counts[..., 1:]
    return _exceeds(far, far[::-1], sizes / sizes[::-1])


def _more_than_noise(counts: NDArray[np.int64], sizes: Floats) -> Floats:
    """Test a bound that holds for any signal S and any symmetric noises, X = S + M and Y = S + N.

    Y > 3t needs S > t or N > 2t. The first gives X > t at least half of the time. The second is as
    likely as N < −2t, which gives Y < −t whenever S ≤ t. So
    P(Y > 3t) ≤ 2·P(X > t) + P(Y < −t) / P(S ≤ t), which fails if P(Y > 3t) is above three times
    both P(X > t) and the last term.
    """
    far, near = counts[..., 1:], counts[..., :-1]
    inside = (1 - 2 * (near / sizes).min(axis=0)).clip(1e-9)  # a lower bound of P(S ≤ t)
    return np.maximum(
        _exceeds(far, near[::-1], 3 * sizes / sizes[::-1]),
        _exceeds(far, near[:, :, ::-1], 3 / inside),
    )


def _exceeds(count: NDArray[np.int64], rival: NDArray[np.int64], ratio: Floats) -> Floats:
    """Return the p-value of E count ≤ ratio × E rival, for rare events, given their sum."""
    return bdtrc(count - 1, count + rival, ratio / (1 + ratio))
