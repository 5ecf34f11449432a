"""The two null hypotheses of a comparison, and their p-values.

"One distribution" is tested with every statistic, and "one signal" with those that noise spares.
The first implies the second, so the second is rejected only together with the first (closed
testing). Each wrong verdict then has probability at most alpha, with no correction.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np

from bochner.inference.monte_carlo import SCORES_AFFORDABLE, STAGES, until_decided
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
    of_a_search,
)
from bochner.two_sample.statistics import TABLE, Statistic
from bochner.two_sample.sums import Sums

_NOT_SUBTRACTED = ("levels", "missing", "within moments", "within levels", "within missing")


@dataclass(frozen=True, eq=False)
class Hypotheses:
    """The component tests of each null on some `sums` and, once they are `tested`, the `pvalues`.

    For paired rows, `swaps` resamples their differences.
    """

    sums: Sums
    schemes: Schemes
    one_distribution: list[ComponentTest]
    one_signal: list[ComponentTest]
    table: Sequence[Statistic]
    rng: np.random.Generator
    swaps: Permutations | None = None
    pvalues: tuple[float, float] = (1.0, 1.0)

    @classmethod
    def of(
        cls, sums: Sums, question: Question, rng: np.random.Generator, n_resamples: int = 0
    ) -> Self:
        """Draw the resamples that all tests share."""
        draw = sums.random_groups.draw(n_resamples or question.n_resamples or STAGES[0], rng)
        table = sums.restrict(TABLE)
        schemes = Schemes.of(sums.sources, sums.random_groups, draw)
        invariant = [each for each in table if question.noise in each.invariant_to]
        everything = schemes.one_distribution(table)
        if sums.differences is None:
            return cls(sums, schemes, everything, schemes.one_signal(invariant), table, rng)
        # X − Y is symmetric if the signal is one, so swapping its sign is exact. Correlations are
        # beyond it: with noise in each column alone, they are judged as for separate samples.
        swaps = Permutations(sums.differences[1], sums.random_groups, draw)
        exact = [each for each in invariant if "symmetric" in each.invariant_to]
        within = component_tests((s for s in exact if s.needs not in _NOT_SUBTRACTED), swaps)
        counted = schemes.one_distribution(s for s in exact if s.needs in _NOT_SUBTRACTED)
        # So are subjects who have no partner, whom the differences pass over.
        partly = sums.rows is not None and sums.rows.design.subject is not None
        exact = [each for each in exact if not partly or each.needs in _NOT_SUBTRACTED]
        exact = [each for each in exact if each.needs != "learned"]  # which differences blur
        others = schemes.one_signal(each for each in invariant if each not in exact)
        of_signal = within + counted + others
        return cls(sums, schemes, everything + within, of_signal, table, rng, swaps)

    @property
    def candidates(self) -> list[ComponentTest]:
        """The tests that can be findings. Each must hold its level whatever the others show."""
        signal = {test.statistic for test in self.one_signal}
        others = self.schemes.one_signal(each for each in self.table if each not in signal)
        return [test for test in (*self.one_signal, *others) if test.statistic.finding]

    @classmethod
    def tested(
        cls, sums: Sums, question: Question, rng: np.random.Generator, pvalue: float | None = None
    ) -> Self:
        """Test both nulls, or only the second if the `pvalue` of the first is known."""
        return until_decided(
            lambda n: cls.of(sums, question, rng, n)._tested(question, pvalue),
            question.n_resamples,
            question.alpha,
            affordable=SCORES_AFFORDABLE / sums.features.encoding.width,
            pvalues=lambda each: each.pvalues[pvalue is not None :],
        )

    def _tested(self, question: Question, pvalue: float | None) -> Self:
        tests = [*self.one_distribution * (pvalue is None), *self.one_signal]
        compute_ahead((t for t in tests if t.statistic.role != "none"), question.engine.n_jobs)
        if pvalue is None:
            scores = component_z_scores(self.one_distribution).soft_maximum(INVERSE_TEMPERATURE)
            pvalue = max(
                design.smallest_pvalue if (design := self.sums.design) else 0,
                self._pvalue(self.one_distribution, scores),
            )
        z = self._signal_z_scores(question)
        scores = z.soft_maximum(INVERSE_TEMPERATURE) if self.swaps else z.soft_maximum()
        of_signal = self._pvalue(self.one_signal, scores)
        return replace(self, pvalues=(pvalue, max(pvalue, of_signal)))

    def _signal_z_scores(self, question: Question) -> NullDistribution:
        if not (self.sums.rows and self.sums.has_few_rows):
            return component_z_scores(self.one_signal)
        counts = [t for t in self.one_signal if t.statistic.counted or t.statistic.needs == "ranks"]
        n_resamples = self.schemes.flipped.n_draws - 1
        scores = asymmetry_scores(self.sums.rows, n_resamples, question.engine, self.rng)
        return NullDistribution.joined([scores, component_z_scores(counts)])

    def _pvalue(self, tests: list[ComponentTest], scores: NullDistribution) -> float:
        found = (d for d in self.sums.segments or () if d.signal or tests is self.one_distribution)
        searched = self.searched([min((each.pvalue for each in found), default=1.0)])
        return led_by_shifts(tests, self.sums.n_units, scores, searched).pvalue

    def forget_scores(self) -> None:
        """Free the room that a wide table's scores take. They can be worked out again."""
        for scheme, statistic in product((self.schemes.permuted, self.schemes.flipped), self.table):
            scheme.results.pop(statistic, None)

    def searched(self, pvalues: Sequence[float]) -> list[NullDistribution]:
        """Put some segments' p-values beside the resamples, if segments were searched."""
        if self.sums.segments is None:
            return []
        return [of_a_search(pvalues, self.schemes.flipped.draw, self.sums.n_units)]
