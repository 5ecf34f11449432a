"""Two samples within some rows: their means, and a z-score that holds far into its tail."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import ndtri, stdtr

from bochner._arrays import Codes, Floats, Mask
from bochner.design.design import Design
from bochner.embeddings.grid import Grid
from bochner.embeddings.summary import ratio
from bochner.inference.saddlepoint import signed_root
from bochner.inference.two_means import Jackknife, Means, Shares
from bochner.segments.outcomes import score
from bochner.two_sample.ranks import EDGES_OF_ROWS, midranks_and_placements


def effective_weights(weights: Floats, sample: Codes) -> Floats:
    """Scale each sample's weights to add up to its effective number of rows."""
    return weights * ratio(*(np.bincount(sample, weights**power) for power in (1, 2)))[sample]


@dataclass(frozen=True, eq=False)
class SegmentContrast:
    """Some `rows` and their `design`. `heaviest` is a sample's largest weight over their mean."""

    rows: Codes
    design: Design
    weight: Floats
    heaviest: Floats

    @classmethod
    def within(cls, design: Design, inside: Mask) -> Self | None:
        """Return None if a sample has under two of the rows."""
        rows = np.flatnonzero(design.matched(inside))
        if np.bincount(design.sample[rows], minlength=2).min() < 2:
            return None
        own = design.take(rows)
        weight, heaviest = own.summing_weights(), np.zeros(2)
        if (given := design.weight) is not None:
            for j in (0, 1):
                heaviest[j] = given[design.sample == j].max() / given[rows[own.sample == j]].mean()
        return cls(rows, own, np.ones(len(rows)) if weight is None else weight, heaviest)

    @cached_property
    def _stratum(self) -> Codes:
        return 0 * self.design.sample if self.design.stratum is None else self.design.stratum

    @cached_property
    def _jackknife(self) -> Jackknife:
        cluster = self._stratum if self.design.paired else self.design.unit
        with np.errstate(all="ignore"):  # too few units give no variance
            return Jackknife(self.design.sample, self.weight, self._stratum, cluster)

    def means(self, values: Floats) -> Means:
        with np.errstate(all="ignore"):
            return self._jackknife.means(values)

    def shares(self, values: Floats) -> Shares:
        with np.errstate(all="ignore"):
            return self._jackknife.shares(values)

    def squared_deviations(self, values: Floats) -> Floats:
        return (values - np.array(self.means(values)[:2])[self.design.sample]) ** 2

    def z_of(self, aspect: str, values: Any) -> float:
        """Test an aspect of the rows' values. Location is Brunner and Munzel's, for any spreads."""
        if values.dtype == bool:
            return self.z(values.astype(np.float64))
        cells, sample = Grid.fit(values, EDGES_OF_ROWS).cells(values), self.design.sample
        ranks, placements = midranks_and_placements(cells, self.weight, 0 * sample, sample)
        return self.z(ranks, placements) if aspect == "location" else self.z(score(aspect, ranks))

    def z(self, scores: Floats, placements: Floats | None = None) -> float:
        """Return the lesser of the permutation test's z-score and of Welch's, by units.

        The first is too bold if the smaller sample varies more, and the second if it has missed
        rare values.
        """
        permuted = self._permuted(scores)
        studentised = self._studentised(scores if placements is None else placements)
        return min(permuted, studentised, key=abs) if permuted * studentised > 0 else 0.0

    def _permuted(self, scores: Floats) -> float:
        design, stratum = self.design, self._stratum
        weight = effective_weights(self.weight, design.sample)
        means = ratio(np.bincount(stratum, weight * scores), np.bincount(stratum, weight))
        terms: Any = np.bincount(design.unit, weight * (scores - means[stratum]))
        block = design.of_units(stratum) * design.is_nested
        in_b, sizes = design.of_units(design.sample) == 1, np.bincount(design.unit, weight)
        chances = ratio(np.bincount(block, sizes * in_b), np.bincount(block, sizes))[block]
        # Terms about their own mean vary less than the labels that are drawn for them would.
        factors = np.sqrt(1 - 1 / np.bincount(block))[block]
        z = signed_root(terms, in_b, chances.clip(1e-9, 1 - 1e-9))
        return z and z * float(np.linalg.norm(terms) / np.linalg.norm(terms / factors))

    def _studentised(self, scores: Floats) -> float:
        """As in Bernstein's inequality, the variance grows by heavy rows that could be missing."""
        means, sizes = self.means(scores), np.bincount(self.design.sample)
        gap, heavy = means.b - means.a, np.max((self.heaviest - 1).clip(0) / sizes)
        variance = means.variance + abs(gap) * heavy * np.ptp(scores) / 4
        if not (np.isfinite(variance) and abs(gap) > 1e-12):
            return 0.0
        tail = stdtr(means.degrees_of_freedom, -abs(gap) / max(variance**0.5, 1e-150))
        return float(-np.sign(gap) * ndtri(tail))
