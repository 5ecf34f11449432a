"""Statistics of what is counted rather than measured: categories and missing cells."""

from itertools import pairwise
from operator import sub

import numpy as np

from bochner.comparison.evidence import Evidence
from bochner.inference.combine import Floats
from bochner.inference.nulls import Pooled


def count_statistics(
    evidence: Evidence, pooled: Pooled, n_resamples: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return chi-squares in each resample: of each category's shares, and each column's gaps."""
    levels, gaps = evidence.features.encoding.levels, evidence.gaps
    nothing: Floats = np.empty((1 + n_resamples, 0))
    by_category, by_column = [nothing], [nothing]
    if evidence.values.buckets is None:  # sketches, whose counts say more than their buckets
        sizes = [pooled.x.n_rows, pooled.y.n_rows]
        for name in levels:
            by_category.append(_simulated(all_shares(evidence, name), sizes, n_resamples, rng))
        if gaps is not None:
            sizes = [gaps.x.n_rows, gaps.y.n_rows]
            for missing in np.hstack([gaps.x.mean("missing"), gaps.y.mean("missing")]):
                by_column.append(_simulated(np.c_[missing, 1 - missing], sizes, n_resamples, rng))
        return np.hstack(by_category), np.hstack(by_column)

    shares_x, shares_y = pooled.means("levels")
    terms = pooled.terms(shares_x - shares_y)
    for start, stop in pairwise(np.cumsum([0, *map(len, levels.values())])):
        own = terms[..., start:stop]
        errors = np.sqrt((own**2).sum(axis=0)) + 1e-12
        by_category.append((pooled.draws(own / errors) ** 2).sum(axis=2))
    if gaps is not None:
        by_column.append(gaps.pooled(n_resamples, rng)[0].statistics("missing", sub))
    return np.hstack(by_category), np.hstack(by_column)


def level_shares(evidence: Evidence, name: str) -> tuple[list[str], Floats]:
    """Return a category's levels, and their shares in each sample. The last is "all others"."""
    known, shares = evidence.features.encoding.levels[name], all_shares(evidence, name)
    others = shares[:, len(known) :].sum(axis=1)
    return [*known, "(other)"], np.column_stack([shares[:, : len(known)], others])


def all_shares(evidence: Evidence, name: str) -> Floats:
    """Return each sample's shares of the known levels and, in sketches, of the unseen ones."""
    encoding, summaries = evidence.features.encoding, (evidence.values.x, evidence.values.y)
    if evidence.values.buckets is None:
        return np.array([s.totals[f"levels of {name}"] / s.n_rows for s in summaries])
    own = np.array(encoding.owners[len(encoding.numeric) :]) == name
    return np.array([s.mean("levels")[0, own] for s in summaries])


def _simulated(
    shares: Floats, sizes: list[int], n_resamples: int, rng: np.random.Generator
) -> Floats:
    """Return Pearson's chi-square of two rows of shares, then of samples from their mixture."""
    common = np.average(shares, axis=0, weights=sizes)
    shares, common = shares[:, common > 0], common[common > 0] / common.sum()
    x, y = (rng.multinomial(n, common, n_resamples) / n for n in sizes)
    gaps = np.vstack([shares[0] - shares[1], x - y])
    return (gaps**2 / common).sum(axis=1, keepdims=True) / (1 / sizes[0] + 1 / sizes[1])
