"""Statistics of what is counted: levels, missing cells, and values far from the bulk.

Every kernel feature is bounded, so a few rows hardly move it however far out they lie, as with
−999 for "missing" or a price in the wrong unit. Each statistic here is −2 log p for each column.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy.special import chdtrc, ndtr, rel_entr

from bochner._compute.moments import FAR
from bochner.embeddings.summary import ratio
from bochner.inference.combine import Floats
from bochner.inference.nulls import Null, Summaries, Tally

_FEWEST = 5  # far values in both samples together
_LARGEST_SHARE = 0.2  # more are no outliers, and the other statistics see them well


def level_shares(null: Null) -> Floats:
    """Pearson's chi-square of each category."""
    return surprise(null, null.once(_levels)[:, 0])


def single_levels(null: Null) -> Floats:
    """The level of each category that stands out most."""
    return surprise(null, null.once(_levels)[:, 1])


def new_levels(null: Null) -> Floats:
    """Levels that one sample lacks."""
    return surprise(null, null.once(_levels)[:, 2])


def missingness(null: Null) -> Floats:
    source = null.source("missing")
    totals = np.stack([part.sums["missing"].sum(axis=0) for part in source.parts], axis=1)
    pvalues = np.ones((len(totals), null.n_draws))
    for j in np.flatnonzero(totals.any(axis=(1, 2))):
        sizes = [part.n_rows for part in source.parts]
        x, y, n, k = (
            _redrawn(null, totals[j], sizes)
            if source.counts_rows
            else null.tally("missing", int(j))
        )
        rarer = (x, y) if 2 * (x[0] + y[0]) < np.mean(n + k) else ((n - x).clip(0), (k - y).clip(0))
        pvalues[j] = _either_way(Tally(rarer[0], rarer[1], n, k))[:, 0]
    return surprise(null, pvalues)


def outliers(null: Null) -> Floats:
    return null.once(_tails)[0]


def one_sided_outliers(null: Null) -> Floats:
    return null.once(_tails)[1]


def level_counts(source: Summaries, name: str) -> Floats:
    """Return each sample's counts of the known levels and, in sketches, of the unseen ones."""
    if source.has(f"levels of {name}"):
        return np.array([part.totals[f"levels of {name}"] for part in source.parts])
    return np.array(
        [part.sums["levels"][:, 0, _cells(source, name)].sum(axis=0) for part in source.parts]
    )


def telling_tail(source: Summaries, j: int) -> tuple[float, Floats]:
    """Return the limit beyond which the samples differ most surely, and their shares beyond it."""
    far = np.array([part.totals["tails"][j, :, 1:].ravel() for part in source.parts])
    sizes = _filled(source, j).clip(1e-9)
    pvalues = _either_way(Tally(far[:1], far[1:], *sizes))[0]
    pvalues[(far.T / sizes).max(axis=1) > _LARGEST_SHARE] = 1
    best = np.flatnonzero(pvalues == pvalues.min())[-1]
    return float(np.append(-FAR[1:], FAR[1:])[best]), far[:, best] / sizes


def rarest_cell(tally: Tally) -> Floats:
    """Return the least p-value of any cell, times the number that could give a small one."""
    x, y, n, k = tally
    tested = (x[0] + y[0]) * np.log(np.mean((n + k) / np.minimum(n, k))) > np.log(100)
    some = Tally(x[:, tested], y[:, tested], n, k)
    return max(tested.sum(), 1) * _either_way(some).min(axis=1, initial=1)


def _one_sided_level(tally: Tally) -> Floats:
    """Return the chance that any level falls wholly in one sample as improbably as one has.

    All m rows of a level do so with chance at most pᵐ, where p is that sample's share of the rows.
    """
    x, y, n, k = tally
    chances = np.hstack([(size / (n + k)) ** (x + y) for size in (n, k)])
    least = np.where(np.hstack([y, x]) < 0.5, chances, 1).min(axis=1, initial=1, keepdims=True)
    return (chances * (chances <= least)).sum(axis=1) + (least[:, 0] == 1)


def _cells(source: Summaries, name: str) -> np.ndarray:
    encoding = source.features.encoding
    return np.array(encoding.owners[len(encoding.numeric) :]) == name


def _filled(source: Summaries, j: int) -> Floats:
    return np.array([part.totals["histograms"][j].sum() for part in source.parts])


def _levels(null: Null) -> Floats:
    """Test one category at a time, since its counts in all resamples can be large."""
    source = null.source("levels")
    names = source.features.encoding.levels
    if source.counts_rows:
        totals = (level_counts(source, name) for name in names)
        tallies = (_redrawn(null, each[:, each.any(axis=0)], each.sum(axis=1)) for each in totals)
    else:
        tallies = (null.tally("levels", 0, _cells(source, name)) for name in names)
    pvalues = [(_chi_square(t), rarest_cell(t), _one_sided_level(t)) for t in tallies]
    return np.reshape(pvalues, (len(names), 3, null.n_draws))


def _redrawn(null: Null, totals: Floats, sizes: Any) -> Tally:
    """Draw both samples' counts of disjoint cells from their mixture, after the observed ones."""
    rng, (n, k) = null.sources[0].totals_rng, np.rint(sizes).astype(np.int64)
    assert rng is not None
    common = np.append(totals.sum(axis=0) / max(n + k, 1) * (1 - 1e-9), 0)
    x, y = (rng.multinomial(size, common, null.n_draws - 1)[:, :-1] for size in (n, k))
    return Tally(np.vstack([totals[0], x]), np.vstack([totals[1], y]), max(n, 1e-9), max(k, 1e-9))


def _tails(null: Null) -> Floats:
    """Test each column for any excess of far values, and for one that noise cannot give."""
    source = null.source("tails")
    totals = np.stack([part.totals["tails"] for part in source.parts], axis=1)
    pvalues = np.ones((2, len(totals), null.n_draws))
    for j, own in enumerate(totals):
        if not (tested := own[..., 1:].sum(axis=0) >= _FEWEST).any():
            continue
        if source.counts_rows:  # the counts are nested, so draw those between the limits
            *rings, n, k = _redrawn(
                null, -np.diff(own, append=0).reshape(2, -1).round(), _filled(source, j)
            )
            x, y = (
                each.reshape(-1, 2, len(FAR))[..., ::-1].cumsum(axis=2)[..., ::-1] for each in rings
            )
        elif "tails" in source.parts[0].sums:
            *cells, n, k = null.tally("tails", j)
            (x, y), n, k = (each.reshape(-1, 2, len(FAR)) for each in cells), n[:, None], k[:, None]
        else:
            continue
        rare = tested & (np.maximum(x / n, y / k)[..., 1:] <= _LARGEST_SHARE)
        plain = _either_way(Tally(x[..., 1:], y[..., 1:], n, k))
        beyond = np.minimum(_beyond_noise(Tally(x, y, n, k)), _beyond_noise(Tally(y, x, k, n)))
        pvalues[:, j] = tested.sum() * np.where(rare, [plain, 2 * beyond], 1).min(axis=(2, 3))
    return np.array([*map(partial(surprise, null), pvalues)])


def _beyond_noise(tails: Tally) -> Floats:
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


def _chi_square(tally: Tally) -> Floats:
    x, y, n, k = tally
    common = (x + y) / (n + k)
    squares = ratio((x / n - y / k) ** 2 / (1 / n + 1 / k), common).sum(axis=1)
    return chdtrc(max(np.count_nonzero(common[0]) - 1, 1), squares)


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


def surprise(null: Null, pvalues: Any) -> Floats:
    columns = np.reshape(pvalues, (-1, null.n_draws)).T
    return -2 * np.log(columns.clip(1e-300, 1))
