"""From the table of statistics to one p-value.

Permutations are exact for one distribution if the buckets are exchangeable. Where they are not, as
with weights or sketches, permutations are too bold if the smaller sample varies more, and sign
flips if it has missed the rare rows of the larger. So each statistic then counts for the lesser of
its two scores, and the larger of the two p-values stands.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from bochner._compute.threads import run_together
from bochner.inference.buckets import Buckets, Resamples
from bochner.inference.combine import Floats, fuse, least_significant, normal_scores, strongest
from bochner.inference.nulls import Null, Permutations, SignFlips, Summaries
from bochner.two_sample.statistics import Statistic

SHARPNESS = 4.0  # most differences show in only one or two statistics, so the best should lead


class Probe(NamedTuple):
    """A statistic, and the nulls under which it is scored."""

    statistic: Statistic
    nulls: Sequence[Null]


@dataclass(frozen=True, eq=False)
class Nulls:
    """The two null distributions of some sums, which share one draw."""

    permuted: Permutations
    flipped: SignFlips

    @classmethod
    def of(cls, sources: Sequence[Summaries], buckets: Buckets, draw: Resamples) -> "Nulls":
        return cls(Permutations(sources, buckets, draw), SignFlips(sources, buckets, draw))

    @property
    def of_distribution(self) -> list[Null]:
        both: list[Null] = [self.permuted, self.flipped]
        buckets = self.permuted.buckets
        return both[: 1 if buckets.exchangeable or buckets.matched else 2]

    def one_distribution(self, statistics: Iterable[Statistic]) -> list[Probe]:
        return self._probes(statistics, self.of_distribution)

    def one_signal(self, statistics: Iterable[Statistic]) -> list[Probe]:
        many = self.flipped.buckets.n_samples > 2
        return self._probes(statistics, [self.permuted, self.flipped] if many else [self.flipped])

    def _probes(self, statistics: Iterable[Statistic], nulls: list[Null]) -> list[Probe]:
        """Noise leaves counts alone, so they have the null of one distribution in either case."""
        for_counts = self.of_distribution[: 1 if self.permuted.sources[0].counts_rows else 2]
        return [
            Probe(each, for_counts if each.counted else nulls)
            for each in statistics
            if self.permuted.has(each.needs)
        ]


def probes(statistics: Iterable[Statistic], null: Null) -> list[Probe]:
    """Put to one null those statistics whose features were summed."""
    return [Probe(each, [null]) for each in statistics if null.has(each.needs)]


def compute_ahead(asked: Iterable[Probe], n_jobs: int | None) -> None:
    """Let the nulls work out and keep what these probes will ask of them, on several threads.

    Statistics of the same sums share their steps, so they stay together. Those of a sketch share
    a random generator, so their order matters, and they are left.
    """
    tasks: dict[tuple[Null, str], list[Statistic]] = {}
    free = [probe for probe in asked if not probe.nulls[0].sources[0].totals_rng]
    for statistic, nulls in free:
        for null in nulls:
            tasks.setdefault((null, statistic.needs), []).append(statistic)

    def work(null: Null, own: list[Statistic]) -> None:
        for each in own:
            null.once(each.compute)
            if Probe(each, [null]) in free:
                scores_of(Probe(each, [null]))

    run_together([partial(work, null, own) for (null, _), own in tasks.items()], n_jobs)


def values(statistic: Statistic, nulls: Sequence[Null]) -> list[Floats]:
    """Return a statistic under each null: (resamples, [samples if over two,] columns)."""
    found = [null.once(statistic.compute) for null in nulls]
    if (refuted := nulls[0].source(statistic.needs).refuted.get(statistic.needs)) is not None:
        found = [np.vstack([each[0] * ~refuted, each[1:]]) for each in found]
    if (n_samples := nulls[0].buckets.n_samples) == 2:
        return found
    return [each.reshape(len(each) // n_samples, n_samples, -1) for each in found]


def scores(under_each: Sequence[Floats], *, log_p: bool = False) -> list[Floats]:
    """Put a statistic on the scale that all share. The observed row is the least under any null."""
    found = [normal_scores(v, slack=1e-4 * v.mean(axis=0) + 1e-12, log_p=log_p) for v in under_each]
    observed = np.min([each[0] for each in found], axis=0)
    for each in found:
        each[0] = observed
    return found


def scores_of(probe: Probe) -> list[Floats]:
    known, key = probe.nulls[0].results, (probe.statistic, len(probe.nulls))
    if key not in known:
        # A count's own p-value knows nothing of pairs, so there only the swaps judge it.
        log_p = probe.statistic.counted and not probe.nulls[0].buckets.paired
        known[key] = scores(values(*probe), log_p=log_p)
    return known[key]


def ballot(statistic: Statistic, under_each: Sequence[Floats]) -> list[Floats]:
    """Return those of a statistic's scores that go into a p-value."""
    cast = under_each if statistic.role == "all" else map(strongest, under_each)
    return [each + statistic.head_start for each in cast]


def ballots(asked: Iterable[Probe]) -> list[Floats]:
    voters = (each for each in asked if each.statistic.role != "none")
    return side_by_side([ballot(each.statistic, scores_of(each)) for each in voters])


def side_by_side(scored: Sequence[Sequence[Floats]]) -> list[Floats]:
    """Join scores under each null. Those that one null is exact for stand under both."""
    n_nulls = max(map(len, scored))
    return [np.concatenate([each[i % len(each)] for each in scored], -1) for i in range(n_nulls)]


def fused(under_each: Sequence[Floats], sharpness: float = 2.0) -> Floats:
    """Return the soft maximum of the scores, under the null that gives the largest p-value."""
    return least_significant([fuse(each, sharpness=sharpness) for each in under_each])
