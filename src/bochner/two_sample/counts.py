"""Statistics of what is counted: levels, missing cells, and values far from the bulk.

Every kernel feature is bounded, so a few rows hardly move it however far out they lie, as with
−999 for "missing" or a price in the wrong unit. Each statistic here is −2 log p for each column.
"""

from typing import Any

import numpy as np
from scipy.special import chdtrc, ndtr, rel_entr

from bochner._arrays import Floats, narrow
from bochner._compute.moments import FAR
from bochner.embeddings.summary import ratio
from bochner.inference.parametric import split_counts
from bochner.inference.resampling import Contingency, FeatureSums, Scheme

_FEWEST = 5  # far values in both samples together
LARGEST_TAIL = 0.2  # more are no outliers, and the other statistics see them well


def level_shares(scheme: Scheme) -> Floats:
    """Pearson's chi-square of each category."""
    return minus_two_log_p(scheme, scheme.once(_levels)[:, 0])


def single_levels(scheme: Scheme) -> Floats:
    """The level of each category that stands out most."""
    return minus_two_log_p(scheme, scheme.once(_levels)[:, 1])


def new_levels(scheme: Scheme) -> Floats:
    """Levels that one sample lacks."""
    return minus_two_log_p(scheme, scheme.once(_levels)[:, 2])


def missingness(scheme: Scheme) -> Floats:
    source = scheme.source("missing")
    totals = np.stack([part.sums["missing"].sum(axis=0) for part in source.parts], axis=1)
    pvalues = np.ones((len(totals), scheme.n_draws))
    for j in np.flatnonzero(totals.any(axis=(1, 2))):
        sizes = [part.n_rows for part in source.parts]
        x, y, n, k = (
            split_counts(scheme, totals[j], sizes)
            if source.counts_rows
            else scheme.contingency("missing", int(j))
        )
        rarer = (x, y) if 2 * (x[0] + y[0]) < np.mean(n + k) else ((n - x).clip(0), (k - y).clip(0))
        pvalues[j] = _either_way(Contingency(rarer[0], rarer[1], n, k))[:, 0]
    return minus_two_log_p(scheme, pvalues)


def outliers(scheme: Scheme) -> Floats:
    return scheme.once(_tails)[0]


def one_sided_outliers(scheme: Scheme) -> Floats:
    return scheme.once(_tails)[1]


def level_counts(source: FeatureSums, name: str) -> Floats:
    """Return each sample's counts of the known levels and, in sketches, of the unseen ones."""
    if source.has(f"levels of {name}"):
        return np.array([part.totals[f"levels of {name}"] for part in source.parts])
    return np.array(
        [part.sums["levels"][:, 0, _cells(source, name)].sum(axis=0) for part in source.parts]
    )


def telling_tail(source: FeatureSums, j: int) -> tuple[float, Floats]:
    """Return the limit beyond which the samples differ most surely, and their shares beyond it."""
    far = np.array([part.totals["tails"][j, :, 1:].ravel() for part in source.parts])
    sizes = _filled(source, j).clip(1e-9)
    pvalues = _either_way(Contingency(far[:1], far[1:], *sizes))[0]
    pvalues[(far.T / sizes).max(axis=1) > LARGEST_TAIL] = 1
    best = np.flatnonzero(pvalues == pvalues.min())[-1]
    return float(np.append(-FAR[1:], FAR[1:])[best]), far[:, best] / sizes


def rarest_cell(table: Contingency) -> Floats:
    """Return the least p-value of any cell, times the number that could give a small one."""
    x, y, n, k = table
    tested = (x[0] + y[0]) * np.log(np.mean((n + k) / np.minimum(n, k))) > np.log(100)
    some = Contingency(x[:, tested], y[:, tested], n, k)
    return max(tested.sum(), 1) * _either_way(some).min(axis=1, initial=1)


def _one_sided_level(table: Contingency) -> Floats:
    """Return the chance that any level falls wholly in one sample as improbably as one has.

    All m rows of a level do so with chance at most pᵐ, where p is that sample's share of the rows.
    """
    x, y, n, k = table
    chances = np.hstack([(size / (n + k)) ** (x + y) for size in (n, k)])
    least = np.where(np.hstack([y, x]) < 0.5, chances, 1).min(axis=1, initial=1, keepdims=True)
    return (chances * (chances <= least)).sum(axis=1) + (least[:, 0] == 1)


def _cells(source: FeatureSums, name: str) -> np.ndarray:
    encoding = source.features.encoding
    return np.array(encoding.owners[len(encoding.numeric) :]) == name


def _filled(source: FeatureSums, j: int) -> Floats:
    return np.array([part.totals["histograms"][j].sum() for part in source.parts])


def _levels(scheme: Scheme) -> Floats:
    """Test one category at a time, since its counts in all resamples can be large."""
    source = scheme.source("levels")
    names = source.features.encoding.levels
    if source.counts_rows:
        totals = (level_counts(source, name) for name in names)
        tables = (
            split_counts(scheme, each[:, each.any(axis=0)], each.sum(axis=1)) for each in totals
        )
    else:
        tables = (scheme.contingency("levels", 0, _cells(source, name)) for name in names)
    pvalues = [(_chi_square(t), rarest_cell(t), _one_sided_level(t)) for t in tables]
    return np.reshape(pvalues, (len(names), 3, scheme.n_draws))


def _tails(scheme: Scheme) -> Floats:
    """Test each column for any excess of far values, and for one that noise cannot give."""
    source = scheme.source("tails")
    totals = np.stack([part.totals["tails"] for part in source.parts], axis=1)
    found = np.zeros((2, scheme.n_draws, len(totals)), np.float32)
    for j, own in enumerate(totals):
        if not (tested := own[..., 1:].sum(axis=0) >= _FEWEST).any():
            continue
        if source.counts_rows:  # the counts are nested, so draw those between the limits
            *rings, n, k = split_counts(
                scheme, -np.diff(own, append=0).reshape(2, -1).round(), _filled(source, j)
            )
            x, y = (
                each.reshape(-1, 2, len(FAR))[..., ::-1].cumsum(axis=2)[..., ::-1] for each in rings
            )
        elif "tails" in source.parts[0].sums:
            *cells, n, k = scheme.contingency("tails", j)
            x, y = (each.reshape(-1, 2, len(FAR)) for each in cells)
        else:
            continue
        n, k = n[:, None], k[:, None]
        rare = tested & (np.maximum(x / n, y / k)[..., 1:] <= LARGEST_TAIL)
        plain = _either_way(Contingency(x[..., 1:], y[..., 1:], n, k))
        beyond = np.minimum(
            _beyond_noise(Contingency(x, y, n, k)), _beyond_noise(Contingency(y, x, k, n))
        )
        pvalues = tested.sum() * np.where(rare, [plain, 2 * beyond], 1).min(axis=(2, 3))
        found[..., j] = minus_two_log_p(scheme, pvalues).T
    return found


def _beyond_noise(tails: Contingency) -> Floats:
    """Test a bound that holds for any signal S and any symmetric noises, X = S + M and Y = S + N.

    Y > 3t needs S > t or N > 2t. The first gives X > t at least half of the time. The second is as
    likely as N < −2t, which gives Y < −t whenever S ≤ t. So
    P(Y > 3t) ≤ 2·P(X > t) + P(Y < −t) / P(S ≤ t). In counts, the left side is then at most the
    larger of the two factors times the sum of the two on the right.
    """
    x, y, n, k = tails
    inside = (1 - 2 * np.minimum(x / n, y / k)[..., :-1]).clip(1e-9)  # at most P(S ≤ t)
    rivals = x[..., :-1] + y[:, ::-1, :-1]
    return _exceeds(y[..., 1:], rivals, np.maximum(2 * k / n, 1 / inside))


def _chi_square(table: Contingency) -> Floats:
    x, y, n, k = table
    common = (x + y) / (n + k)
    squares = ratio((x / n - y / k) ** 2 / (1 / n + 1 / k), common).sum(axis=1)
    return chdtrc(max(np.count_nonzero(common[0]) - 1, 1), squares)


def _either_way(table: Contingency) -> Floats:
    x, y, n, k = table
    more = x * k > y * n
    return 2 * _exceeds(np.where(more, x, y), np.where(more, y, x), np.where(more, n / k, k / n))


def _exceeds(count: Floats, rival: Floats, ratio: Any) -> Floats:
    """Return the p-value of E count ≤ ratio × E rival, given their sum.

    It is the binomial tail, by its deviance with a correction for continuity.
    """
    total = count + rival
    expected = total * ratio / (1 + ratio) + 1e-12
    seen, rest = np.maximum(count - 0.5, expected), total - expected + 2e-12
    deviance = rel_entr(seen, expected) + rel_entr((total - seen).clip(0), rest)
    return ndtr(-np.sqrt(2 * deviance.clip(0)))


def minus_two_log_p(scheme: Scheme, pvalues: Any) -> Floats:
    columns = np.reshape(pvalues, (-1, scheme.n_draws)).T
    return -2 * narrow(np.log(columns.clip(1e-300, 1)))
