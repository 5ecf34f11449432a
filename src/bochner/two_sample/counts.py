"""Statistics of what is counted: levels, missing cells, and values far from the bulk.

Every kernel feature is bounded, so a few rows hardly move it however far out they lie, as with
−999 for "missing" or a price in the wrong unit. Each statistic here is −2 log p for each column.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy.special import chdtrc, ndtr, rel_entr

from bochner._compute.moments import FAR
from bochner.inference.combine import Floats
from bochner.inference.nulls import Null, Summaries, Tally

_FEWEST = 5  # far values in both samples together
_LARGEST_SHARE = 0.2  # more are no outliers, and the other statistics see them well


def level_shares(null: Null) -> Floats:
    """Pearson's chi-square of each category."""
    source, pvalues = null.source("levels"), []
    owners = np.array(source.features.encoding.owners[source.x.sums["moments"].shape[1] :])
    for name in source.features.encoding.levels:
        tally = null.tally("levels", 0, owners == name, level_counts(source, name))
        pvalues.append(_chi_square(tally))
    return _surprise(null, pvalues)


def missingness(null: Null) -> Floats:
    source = null.source("missing")
    totals = np.stack([each.sums["missing"].sum(axis=0) for each in (source.x, source.y)], axis=1)
    tallies = (null.tally("missing", j, slice(None), each) for j, each in enumerate(totals))
    return _surprise(null, [_either_way(tally).min(axis=1) for tally in tallies])


def outliers(null: Null) -> Floats:
    return null.once(_tails)[0]


def one_sided_outliers(null: Null) -> Floats:
    return null.once(_tails)[1]


def level_counts(source: Summaries, name: str) -> Floats:
    """Return each sample's counts of the known levels and, in sketches, of the unseen ones."""
    encoding, summaries = source.features.encoding, (source.x, source.y)
    if f"levels of {name}" in source.x.totals:
        return np.array([each.totals[f"levels of {name}"] for each in summaries])
    own = np.array(encoding.owners[len(encoding.numeric) :]) == name
    return np.array([each.sums["levels"][:, 0, own].sum(axis=0) for each in summaries])


def telling_tail(source: Summaries, j: int) -> tuple[float, Floats]:
    """Return the limit beyond which the samples differ most surely, and their shares beyond it."""
    far = np.array([each.totals["tails"][j, :, 1:].ravel() for each in (source.x, source.y)])
    sizes = np.array([source.x.n_rows, source.y.n_rows])
    pvalues = _either_way(Tally(far[:1], far[1:], *sizes))[0]
    pvalues[(far.T / sizes).max(axis=1) > _LARGEST_SHARE] = 1
    best = np.flatnonzero(pvalues == pvalues.min())[-1]
    return float(np.append(-FAR[1:], FAR[1:])[best]), far[:, best] / sizes


def _tails(null: Null) -> Floats:
    """Test each column for any excess of far values, and for one that noise cannot give."""
    source = null.source("tails")
    totals = np.stack([each.totals["tails"] for each in (source.x, source.y)], axis=1)
    pvalues = np.ones((2, len(totals), null.multipliers.shape[0]))
    for j, own in enumerate(totals):
        if (tested := own[..., 1:].sum(axis=0) >= _FEWEST).any():
            x, y, n, k = null.tally("tails", j, slice(None), own, nested=True)
            x, y = (each.reshape(len(each), 2, -1) for each in (x, y))
            rare = tested & (np.maximum(x / n, y / k)[..., 1:] <= _LARGEST_SHARE)
            plain = _either_way(Tally(x[..., 1:], y[..., 1:], n, k))
            beyond = 2 * np.minimum(
                _beyond_noise(Tally(x, y, n, k)), _beyond_noise(Tally(y, x, k, n))
            )
            pvalues[:, j] = tested.sum() * np.where(rare, [plain, beyond], 1).min(axis=(2, 3))
    return np.array([*map(partial(_surprise, null), pvalues)])


def _beyond_noise(tails: Tally) -> Floats:
    """Test a bound that holds for any signal S and any symmetric noises, X = S + M and Y = S + N.

    Y > 3t needs S > t or N > 2t. The first gives X > t at least half of the time. The second is as
    likely as N < −2t, which gives Y < −t whenever S ≤ t. So
    P(Y > 3t) ≤ 2·P(X > t) + P(Y < −t) / P(S ≤ t), which fails if P(Y > 3t) is above three times
    both P(X > t) and the last term.
    """
    x, y, n, k = tails
    inside = (1 - 2 * np.minimum(x / n, y / k)[..., :-1]).clip(1e-9)  # at most P(S ≤ t)
    far = y[..., 1:]
    return np.maximum(
        _exceeds(far, x[..., :-1], 3 * k / n), _exceeds(far, y[:, ::-1, :-1], 3 / inside)
    )


def _chi_square(tally: Tally) -> Floats:
    x, y, n, k = tally
    common = (x[0] + y[0]) / (n + k)
    used = common > 0
    squares = ((x / n - y / k)[:, used] ** 2 / common[used]).sum(axis=1) / (1 / n + 1 / k)
    return chdtrc(max(used.sum() - 1, 1), squares)


def _either_way(tally: Tally) -> Floats:
    x, y, n, k = tally
    return 2 * np.minimum(_exceeds(x, y, n / k), _exceeds(y, x, k / n))


def _exceeds(count: Floats, rival: Floats, ratio: Any) -> Floats:
    """Return the p-value of E count ≤ ratio × E rival, given their sum.

    It is the binomial tail, by its deviance with a correction for continuity.
    """
    total = count + rival
    expected = total * ratio / (1 + ratio) + 1e-12
    seen, rest = np.maximum(count - 0.5, expected), total - expected + 2e-12
    deviance = rel_entr(seen, expected) + rel_entr((total - seen).clip(0), rest)
    return ndtr(-np.sqrt(2 * deviance.clip(0)))


def _surprise(null: Null, pvalues: Any) -> Floats:
    columns = np.reshape(pvalues, (-1, null.multipliers.shape[0])).T
    return -2 * np.log(columns.clip(1e-300, 1))
