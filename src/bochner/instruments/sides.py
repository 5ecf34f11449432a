"""One column of two samples, as means whose errors respect the design of the study."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Codes, Floats
from bochner._compute.engine import Engine
from bochner.data.encoding import center_and_scale
from bochner.design.design import Design
from bochner.embeddings.summing import GroupedRows
from bochner.inference.estimate import ClusterVariance, Estimate
from bochner.inference.random_groups import RandomGroups

_CELLS_AT_ONCE = 2**21


@dataclass(frozen=True, eq=False)
class Side:
    """The values that one sample has, in order of their random groups."""

    values: NDArray[np.float64]
    rows: GroupedRows

    @classmethod
    def of(
        cls,
        column: NDArray[Any],
        random_groups: Codes,
        n_random_groups: int,
        weights: Any,
        engine: Engine,
    ) -> "Side":
        present = np.flatnonzero(np.isfinite(column))
        order = present[np.argsort(random_groups[present], kind="stable")]
        offsets = np.searchsorted(random_groups[order], np.arange(n_random_groups + 1))
        values = column[order].astype(np.float64).clip(-1e100, 1e100)
        own = None if weights is None else weights[order]
        return cls(values, GroupedRows(values[None], offsets, own, order[:0], engine))

    @cached_property
    def weight(self) -> Floats:
        """Of each random group."""
        return self.rows.add_up(np.ones(len(self.values)), np.arange(len(self.values)))

    @cached_property
    def center_and_spread(self) -> tuple[float, float]:
        """The spread is at least one step of rounded values, whose φ repeats itself soon after."""
        center, spread = center_and_scale(self.values)
        return center, max(spread, np.diff(np.unique(self.values)).min(initial=np.ptp(self.values)))

    def mean(self, features: Callable[[Floats], Floats]) -> Estimate:
        """Average a function that gives a row of features for each value."""
        rows, width = np.arange(len(self.values)), features(self.values[:1]).shape[1]
        runs = np.array_split(rows, 1 + len(rows) * width // _CELLS_AT_ONCE)
        return self._of_sums(sum(self.rows.add_up(features(self.values[r]), r) for r in runs))

    def characteristic_function(self, columns: NDArray[Any], frequencies: NDArray[Any]) -> Estimate:
        """Return the characteristic functions of some transforms of the values."""
        each = np.eye(columns.shape[1])[:, None] * frequencies[:, None]
        sums, _ = replace(self.rows, columns=columns.T).sums(each.reshape(-1, columns.shape[1]))
        return self._of_sums(sums.reshape(len(sums), -1, len(frequencies)))

    def moments(self) -> tuple[Estimate, Estimate]:
        """Return the mean, and the logarithm of the standard deviation."""
        center = self.center_and_spread[0]
        means = self.mean(lambda v: np.c_[v - center, (v - center) ** 2])
        variance = means[1] - means[0] * means[0]
        return center + means[0], replace(variance, value=max(variance.value, 1e-300)).log() / 2

    def _of_sums(self, sums: Any) -> Estimate:
        value = sums.sum(axis=0) / self.weight.sum()
        return Estimate(value, (sums - np.multiply.outer(self.weight, value)) / self.weight.sum())


@dataclass(frozen=True, eq=False)
class Sides:
    """A column in A and in B. Estimates have A's random groups and then B's, which may be `paired`.

    If the values are only points that stand for independent rows, `counts` says for how many.
    """

    a: Side
    b: Side
    paired: bool = False
    counts: Floats | None = None

    @cached_property
    def n_random_groups(self) -> int:
        """Those of the smaller sample that have a value."""
        return int(min(np.count_nonzero(side.weight) for side in (self.a, self.b)))

    @property
    def n_rows(self) -> float:
        """The effective size of the smaller sample."""
        if self.counts is not None:
            return float(min(map(np.sum, np.split(self.counts, [len(self.a.values)]))))
        each = (
            np.ones(len(s.values)) if s.rows.weights is None else s.rows.weights
            for s in (self.a, self.b)
        )
        return float(min(weights.sum() ** 2 / np.sum(weights**2) for weights in each))

    @cached_property
    def clusters(self) -> ClusterVariance:
        if self.counts is not None:
            return ClusterVariance(factor=self.counts**-0.5)
        freedom = max(self.n_random_groups - 1, 1)
        pairs = np.tile(np.arange(len(self.a.weight)), 2) if self.paired else None
        return ClusterVariance(pairs, np.sqrt(self.n_random_groups / freedom), freedom)

    def of_a(self, estimate: Estimate) -> Estimate:
        """Give an estimate from A alone the random groups of both samples."""
        return self._padded(estimate, 0, len(self.b.weight))

    def of_b(self, estimate: Estimate) -> Estimate:
        return self._padded(estimate, len(self.a.weight), 0)

    def difference(self, in_a: Estimate, in_b: Estimate) -> Estimate:
        influence = np.concatenate([-in_a.influence, in_b.influence])
        return Estimate(in_b.value - in_a.value, influence, self.clusters)

    def _padded(self, estimate: Estimate, before: int, after: int) -> Estimate:
        widths = [(before, after), *[(0, 0)] * np.ndim(estimate.value)]
        return Estimate(estimate.value, np.pad(estimate.influence, widths), self.clusters)


@dataclass(frozen=True, eq=False)
class Pooled:
    """Random groups without strata, in which `weights` give both samples one mix of those.

    Groups that shared a sign, as those of a pair or a small stratum do, still share it.
    """

    random_groups: RandomGroups
    weights: NDArray[np.float64] | None
    engine: Engine

    @classmethod
    def of(cls, design: Design, random_groups: RandomGroups, engine: Engine) -> "Pooled":
        weights = design.balanced()
        exchangeable = random_groups.exchangeable and (design.paired or design.stratum is None)
        flat = replace(
            random_groups,
            stratum=0 * random_groups.stratum,
            exchangeable=exchangeable,
            clusters=random_groups.bootstrap_cluster,
        )
        return cls(flat, None if weights is None or np.ptp(weights) < 1e-12 else weights, engine)

    def sides(self, x: NDArray[Any], y: NDArray[Any]) -> Sides:
        assert self.random_groups.of_row is not None
        n, k = np.bincount(self.random_groups.sample).tolist()
        in_x, in_y = np.split(self.random_groups.of_row, [len(x)])
        of_x, of_y = (None, None) if self.weights is None else np.split(self.weights, [len(x)])
        a, b = Side.of(x, in_x, n, of_x, self.engine), Side.of(y, in_y - n, k, of_y, self.engine)
        return Sides(a, b, self.random_groups.paired)
