"""The two null hypotheses of a comparison, and their p-values.

"One distribution" is tested with every statistic, and "one signal" with those that noise spares.
The first implies the second, so the second is rejected only together with the first (closed
testing). Each wrong verdict then has probability at most alpha, with no correction.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bochner.inference.null_distribution import NullDistribution
from bochner.inference.permutation import Permutations
from bochner.two_sample.differences import asymmetry_scores
from bochner.two_sample.question import Question
from bochner.two_sample.scoring import (
    INVERSE_TEMPERATURE,
    ComponentTest,
    Schemes,
    component_tests,
    component_z_scores,
    compute_ahead,
    led_by_shifts,
)
from bochner.two_sample.statistics import LOCATION, RANKS, TABLE, Statistic
from bochner.two_sample.sums import Sums

_NOT_SUBTRACTED = ("levels", "missing")


@dataclass(frozen=True, eq=False)
class Hypotheses:
    """The component tests of each null. For paired rows, `swaps` resamples their differences."""

    nulls: Schemes
    one_distribution: list[ComponentTest]
    one_signal: list[ComponentTest]
    table: Sequence[Statistic]
    swaps: Permutations | None = None

    @classmethod
    def of(cls, evidence: Sums, question: Question, rng: np.random.Generator) -> "Hypotheses":
        draw, table = evidence.buckets.draw(question.n_resamples, rng), evidence.restrict(TABLE)
        nulls = Schemes.of(evidence.sources, evidence.buckets, draw)
        blind = [each for each in table if question.noise in each.invariant_to]
        everything = nulls.one_distribution(table)
        if evidence.differences is None:
            return cls(nulls, everything, nulls.one_signal(blind), table)
        # X − Y is symmetric if the signal is one, so swapping its sign is exact. Correlations are
        # beyond it: with noise in each column alone, they are judged as for separate samples.
        swaps = Permutations(evidence.differences[1], evidence.buckets, draw)
        exact = [each for each in blind if "symmetric" in each.invariant_to]
        within = component_tests(
            (each for each in exact if each.needs not in _NOT_SUBTRACTED), swaps
        )
        counted = nulls.one_distribution(each for each in exact if each.needs in _NOT_SUBTRACTED)
        others = nulls.one_signal(each for each in blind if each not in exact)
        return cls(nulls, everything + within, within + counted + others, table, swaps)

    @property
    def candidates(self) -> list[ComponentTest]:
        """The tests that can be findings. Each must hold its level whatever the others show."""
        signal = {test.statistic for test in self.one_signal}
        others = self.nulls.one_signal(each for each in self.table if each not in signal)
        return [test for test in (*self.one_signal, *others) if test.statistic.finding]

    def pvalues(
        self, evidence: Sums, question: Question, rng: np.random.Generator
    ) -> tuple[float, float]:
        used = (p for p in (*self.one_distribution, *self.one_signal) if p.statistic.role != "none")
        compute_ahead(used, question.engine.n_jobs)
        z_scores = component_z_scores(self.one_distribution)
        first = max(evidence.smallest_pvalue, self._pvalue(evidence, z_scores, INVERSE_TEMPERATURE))
        return first, max(first, self.signal_pvalue(evidence, question, rng))

    def signal_pvalue(self, evidence: Sums, question: Question, rng: np.random.Generator) -> float:
        rows, signal = evidence.rows, self.one_signal
        if rows and evidence.has_few_rows:
            counts = [each for each in signal if each.statistic.counted or each.statistic is RANKS]
            scores = asymmetry_scores(rows, question.n_resamples, question.engine, rng)
            z_scores = NullDistribution.joined([scores, component_z_scores(counts)])
        else:
            z_scores = component_z_scores(signal)
        return self._pvalue(evidence, z_scores, 2.0)

    def _pvalue(
        self, evidence: Sums, z_scores: NullDistribution, inverse_temperature: float
    ) -> float:
        if self.swaps is None:
            return z_scores.soft_maximum(inverse_temperature).pvalue
        return led_by_shifts(z_scores, self.swaps, *evidence.restrict([LOCATION])).pvalue
