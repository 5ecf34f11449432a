"""The wild bootstrap of random groups, for nulls under which the samples may still differ."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from bochner._arrays import Floats, add_by, narrow, real_pairs
from bochner.embeddings.summary import ratio
from bochner.inference.estimate import ClusterVariance, Estimate
from bochner.inference.heavy_rows import MISSED_ROWS
from bochner.inference.random_groups import RandomGroups, Resamples
from bochner.inference.resampling import ALL, FeatureSums, Scheme, Signs, scale_in_place


class SignFlips(Scheme):
    """Give each random group's influence value a random sign: a wild bootstrap.

    The null is imposed on those values, so that the observed contrast is itself one of the sign
    patterns, and whitening treats it like the rest.
    """

    name = "sign flips"

    def __init__(
        self, sources: Sequence[FeatureSums], random_groups: RandomGroups, draw: Resamples
    ) -> None:
        super().__init__(sources, random_groups, draw)
        self.others = 1 - self.shares[random_groups.sample, random_groups.stratum]
        self.scale = narrow(self.others / self.precision.mean())
        self.heavy_rows = sources[0].heavy_rows(random_groups)
        self.in_clusters = random_groups.bootstrap_cluster.max() < len(random_groups.sample) / 2
        if random_groups.n_samples > 2:
            factors = draw.signs * narrow(ratio(np.ones(1), self.scale))
            self.multipliers = self._against_rest(random_groups.sample.astype(np.int16), factors)
            return
        self._sides, codes = narrow(1.0 - 2 * random_groups.sample), random_groups.bootstrap_cluster
        self._by_cluster = csr_array((self._sides, (codes, np.arange(len(codes)))))
        self.multipliers = Signs(draw.signs.take(np.unique(codes, return_index=True)[1], 1) > 0)

    def coefficients(self) -> Floats:
        return self.draw.signs * (self._sides * self.scale)

    def means(
        self, name: str, blocks: Any, some: slice = ALL, *, mixed: bool = False, beside: str = ""
    ) -> tuple[Estimate, Estimate]:
        sums, present = self.source(beside or name).read(name, blocks, some)
        cell, stratum = self.random_groups.cell, self.random_groups.stratum
        first = np.unique(cell, return_index=True)[1]  # a random group of each cell
        own = [add_by(each, cell) for each in (sums, present)]
        pooled = [add_by(each, stratum[first])[stratum[first]] for each in own]
        rest = [whole - part for whole, part in zip(pooled, own, strict=True)]
        # Where one side has no value, the other stands in for it, and so there is no contrast.
        both = (own[1] > 0) & (rest[1] > 1e-9 * pooled[1])
        p, q = (np.where(both, ratio(*each), ratio(*pooled)) for each in (own, rest))
        weight = np.bincount(cell, self.weight)
        gain = both * ratio(weight[:, None, None], own[1])
        if mixed:
            mix = (weight * self.others[first])[:, None, None] * (pooled[1] > 0)
            owner = self.random_groups.sample[first]
            p, q = (ratio(add_by(mix * each, owner), add_by(mix, owner))[owner] for each in (p, q))
        elif not self.in_clusters:  # residuals about a cell's own mean are too small
            count = np.bincount(cell)
            gain *= np.sqrt((count - self.others[first]) / np.maximum(count - 1, 1))[:, None, None]
        sums -= scale_in_place(p[cell], present)
        residuals = scale_in_place(narrow(sums), narrow(gain)[cell])
        return Estimate(narrow(p)[cell], residuals), Estimate(narrow(q)[cell], 0 * residuals[:1])

    def influence(self, contrast: Estimate) -> Floats:
        imposed = narrow(self.weight * self.others)[:, None, None] * narrow(contrast.value)
        return (contrast.influence + imposed) * self.scale[:, None, None]

    def _independent(self, influence: Floats) -> Floats:
        if self.random_groups.n_samples > 2:
            return influence
        sums = self._by_cluster @ influence.reshape(len(influence), -1)
        return sums.reshape(len(sums), *influence.shape[1:])

    def _missed(self, influence: Floats) -> Floats:
        """Allow for rare rows that the larger sample shows and the smaller happens to lack.

        Were the smaller sample's n rows like the larger's, the covariance would be higher by D.
        Part of D may be the larger's own noise, which no sample misses. Rows that can be missed
        have a share of about c/n at most, so by Cauchy and Schwarz their variance is at most
        √(κ·c/n), where κ is the fourth cumulant. Each direction gets the lesser of that and D.
        Groups of many rows blur the larger's κ, so it counts only beyond its standard error. Then
        the smaller's own rare rows tell their size, and it gets 2c more: the score limit at 0.
        """
        odds = narrow(ratio(1 - self.others, self.others))  # own rows for each of the other's
        if self.random_groups.n_samples > 2 or np.abs(odds - 1).max() < 0.05:
            return super()._missed(influence)
        influence = influence.transpose(1, 0, 2)
        variances, directions = np.linalg.eigh((influence * (odds - 1)[:, None]).mT @ influence)
        along = (influence * odds.clip(1)[:, None] ** 0.75) @ directions  # so both give κ/n³
        larger, smaller = (along[:, own].astype(np.float64) ** 2 for own in (odds > 1, odds < 1))
        counts = np.concatenate([part.counts for part in self.sources[0].parts])
        many, few = (_effective_number(counts[own]) for own in (odds > 1, odds < 1))
        error = np.sqrt(24 / many**3) * larger.sum(axis=1) ** 2
        rare = np.maximum(
            np.sqrt(MISSED_ROWS * (_fourth_cumulant(larger, many) - error).clip(0)),
            2 * MISSED_ROWS * ratio(_fourth_cumulant(smaller, few), smaller.sum(axis=1)),
        )
        roots = narrow(variances.clip(0, rare) ** 0.5)[:, None, :]
        return (directions * roots) @ directions.mT  # which no eigenvector's sign can change

    def difference(self, name: str, block: int | slice, some: slice = ALL) -> Estimate:
        """Estimate the second sample's means less the first's, of one block after another."""
        p, q = self.means(name, block if isinstance(block, slice) else [block], some)
        return self.estimate(q - p)

    def estimate(self, contrast: Estimate) -> Estimate:
        """Estimate a contrast of the rest with a sample, which changes its sign with the sample."""
        sample, codes = self.random_groups.sample, self.random_groups.bootstrap_cluster
        shares = self.influence(contrast).reshape(len(sample), -1)
        shares *= narrow(np.where(sample, -1, 1))[:, None]
        value, n = shares.sum(axis=0, dtype=np.result_type(shares, float)), int(codes.max()) + 1
        # Random groups that are flipped together share one estimated mean.
        factor = (n / max(n - 1, 1)) ** 0.5 if n < len(sample) else 1.0
        freedom = max(min(n, np.bincount(sample).min()) - 1, 1)
        clusters = ClusterVariance(codes, factor, freedom)
        influence = shares - np.outer(narrow(self.weight * self.others * self.scale), narrow(value))
        return self._widened(Estimate(value, influence, clusters))

    def _widened(self, estimate: Estimate) -> Estimate:
        """Enlarge each value's influence values by the variance of the heavy rows it may lack."""
        if not self.heavy_rows:
            return estimate
        missed = self.heavy_rows.variances(real_pairs(estimate.influence)).reshape(2, -1)
        factors = np.sqrt(1 + ratio(missed.sum(axis=0), estimate.standard_error**2))
        return replace(estimate, influence=estimate.influence * factors)


def _effective_number(sizes: Floats) -> float:
    """Kish's, of groups. Unequal ones would otherwise pass for heavy tails."""
    return max(float(sizes.sum() ** 2 / max(sizes @ sizes, 1)), 1.0)


def _fourth_cumulant(squares: Floats, n: float) -> Floats:
    """Estimate that of a sum, from the squares of its n independent terms on the second axis."""
    return (squares**2).sum(axis=1) - 3 * squares.sum(axis=1) ** 2 / n
