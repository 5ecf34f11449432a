"""From the table of statistics to one p-value.

Permutations are exact for one distribution if the random groups are exchangeable. Where they are
not, as with weights or sketches, permutations are too bold if the smaller sample varies more, and
sign flips if it has missed the rare rows of the larger. So each statistic then counts for the
lesser of its two z-scores, and the larger of the two p-values stands.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from bochner._arrays import Floats, Mask
from bochner._compute.threads import run_together
from bochner.data.vectors import WIDE
from bochner.inference.null_distribution import NullDistribution, largest_of, sidak, varying
from bochner.inference.permutation import Permutations
from bochner.inference.random_groups import RandomGroups, Resamples
from bochner.inference.resampling import FeatureSums, Scheme
from bochner.inference.welch import WelchFlips
from bochner.inference.wild_bootstrap import SignFlips
from bochner.two_sample.statistics import Statistic

# Most differences show in only one or two statistics, so the best should lead their soft maximum.
# This amount is a convention. It affects power and not the level.
INVERSE_TEMPERATURE = 4.0
# Few rows can show little but a shift. So up to 100 units a sample, other differences have the most
# prior probability that lets us keep up with the textbook's tests in benchmarks/small_studies.py.
_SMALL, _LARGE = 100, 200
_OTHERS = 0.11, 0.55
# The prior of a searched segment, as a share of that. It costs other changes 0.02 of their power.
_IN_A_SEGMENT = 0.18


class Scores(NamedTuple):
    """A statistic under one scheme. All z-scores of a wide table would fill the memory.

    So `z` has rows for the resamples only if a soft maximum reads them. Otherwise it is enough to
    have the `largest` of each, among the columns that vary.
    """

    z: Floats
    excess: Floats
    largest: Floats
    varies: Mask


class ComponentTest(NamedTuple):
    """A statistic, and the schemes under all of which it must stand out."""

    statistic: Statistic
    schemes: Sequence[Scheme]

    def distribution(self) -> NullDistribution:
        """Return the statistic's values: (1 + resamples, [samples if over two,] columns)."""
        return NullDistribution({each.name: self._values(each) for each in self.schemes})

    def z_scores(self) -> NullDistribution:
        return NullDistribution({s.name: self.scored(s).z for s in self.schemes}).least_observed()

    def maximum(self) -> NullDistribution:
        """Return the largest z-score, if there is any. That of a constant column is 0."""
        return self._largest(lambda z, varies: z[..., : len(varies)] if varies.all() else z.clip(0))

    def contribution(self) -> NullDistribution:
        """As the function of this name, from what is kept."""
        counted = self.z_scores() if self.statistic.role == "all" else self._largest(sidak)
        return counted + self.statistic.log_prior_weight

    def _largest(self, adjust: Callable[[Floats, Mask], Floats]) -> NullDistribution:
        least, found = np.min([self.scored(each).z[:1] for each in self.schemes], axis=0), {}
        for scheme in self.schemes:
            *_, largest, varies = self.scored(scheme)
            found[scheme.name] = adjust(np.vstack([largest_of(least, varies), largest]), varies)
        return NullDistribution(found)

    def excess(self) -> Floats:
        """Return how far each observed value lies above its mean by chance, at the least."""
        return np.min([self.scored(each).excess for each in self.schemes], axis=0)

    def scored(self, scheme: Scheme) -> Scores:
        """Keep one scheme's z-scores and excess. The values, which take as much room, can go."""
        if (statistic := self.statistic) not in scheme.results:
            null = NullDistribution({scheme.name: (values := self._values(scheme))})
            z = np.broadcast_to(np.float32(0), values.shape)  # as for repeats where none repeats
            if values.any():
                # A count's own p-value knows nothing of pairs, so there only the swaps judge it.
                log_p = statistic.counted and not scheme.random_groups.paired
                z = standardized(null, log_p=log_p).by_scheme[scheme.name]
            kept = z if statistic.role == "all" or statistic.shift_in else z[:1].copy()
            largest = largest_of(z[1:], varies := varying(z))
            scheme.results[statistic] = Scores(kept, null.excess, largest, varies)
            if statistic.role != "own":
                scheme.results.pop(statistic.compute, None)
        return scheme.results[statistic]

    def over_prior(self) -> NullDistribution:
        """Return −log (p / prior) of a statistic that is −2 log p, whose columns share the prior.

        Resamples of few units are too few to put a strong result on any scale but its own.
        """
        null = self.distribution().with_ties(relative=1e-4).least_observed()
        log_prior = self.statistic.log_prior_weight - np.log(len(null.observed))
        return null.map(lambda values: values / 2 + log_prior)

    def _values(self, scheme: Scheme) -> Floats:
        values, needs = scheme.once(self.statistic.compute), self.statistic.needs
        if (refuted := scheme.source(needs).refuted.get(needs)) is not None:
            values = np.vstack([values[0] * ~refuted, values[1:]])
        n_samples = scheme.random_groups.n_samples
        return values if n_samples == 2 else values.reshape(len(values) // n_samples, n_samples, -1)


@dataclass(frozen=True, eq=False)
class Schemes:
    """The two ways of resampling some sums, which share one draw."""

    permuted: Permutations
    flipped: SignFlips

    @classmethod
    def of(
        cls, sources: Sequence[FeatureSums], random_groups: RandomGroups, draw: Resamples
    ) -> "Schemes":
        return cls(
            Permutations(sources, random_groups, draw), SignFlips(sources, random_groups, draw)
        )

    def one_distribution(self, statistics: Iterable[Statistic]) -> list[ComponentTest]:
        """Shifts in weighted rows are left to the flips, which hold under the wider null too.

        Permutations would let rows that were oversampled vary as if they had the usual weight.
        """
        tests, flipped = self._tests(statistics, self.of_distribution), self.flipped
        if not (flipped.heavy_rows and flipped.in_clusters):
            return tests
        return [
            ComponentTest(t.statistic, [flipped])
            if t.statistic.shift_in and not t.statistic.counted
            else t
            for t in tests
        ]

    def one_signal(self, statistics: Iterable[Statistic]) -> list[ComponentTest]:
        many = self.flipped.random_groups.n_samples > 2
        tests = self._tests(statistics, [self.permuted, self.flipped] if many else [self.flipped])
        if many:
            return tests
        if self._welch:
            shifts = (t for t in tests if t.statistic.shift_in and not t.statistic.counted)
            own = {t.statistic: ComponentTest(t.statistic, [self._welch]) for t in shifts}
            return [own.get(t.statistic, t) for t in tests]
        # With single signs and no correction, Hotelling's test would take noise for a shift.
        return [t for t in tests if self.flipped.in_clusters or t.statistic.shift_in != "all"]

    @cached_property
    def _welch(self) -> WelchFlips | None:
        """The scheme for shifts between small samples of rows. Others lose little in pairs."""
        flipped, groups = self.flipped, self.flipped.random_groups
        plain = groups.cell.max() == 1 and groups.clusters is None and groups.of_row is not None
        small = np.bincount(groups.sample).min() < _LARGE and groups.unit_weights is None
        if plain and (small or not flipped.in_clusters):
            return WelchFlips(flipped.sources, groups, flipped.draw)
        return None

    @property
    def of_distribution(self) -> list[Scheme]:
        exact = self.permuted.random_groups.exchangeable or self.permuted.random_groups.matched
        return [self.permuted] if exact else [self.permuted, self.flipped]

    def _tests(self, statistics: Iterable[Statistic], schemes: list[Scheme]) -> list[ComponentTest]:
        """Noise leaves counts alone, so they have the null of one distribution in either case."""
        redrawn = self.permuted.sources[0].counts_rows
        for_counts = [self.permuted] if redrawn else self.of_distribution
        return [
            ComponentTest(each, for_counts if each.counted else schemes)
            for each in statistics
            if self.permuted.has(each.needs)
        ]


def component_tests(statistics: Iterable[Statistic], scheme: Scheme) -> list[ComponentTest]:
    """Test under one scheme those statistics whose features were summed."""
    return [ComponentTest(each, [scheme]) for each in statistics if scheme.has(each.needs)]


def compute_ahead(tests: Iterable[ComponentTest], n_jobs: int | None) -> None:
    """Let the schemes work out and keep what these tests will ask of them, on several threads.

    Statistics of the same sums, but for the axes, share their steps, so they stay together. Those
    of a sketch share a random generator, so their order matters, and they are left.
    """
    tasks: dict[tuple[Scheme, object], list[ComponentTest]] = {}
    for test in tests:
        for scheme in [] if test.schemes[0].sources[0].totals_rng else test.schemes:
            key = test.statistic if test.statistic.needs == "axes" else test.statistic.needs
            tasks.setdefault((scheme, key), []).append(test)

    def work(scheme: Scheme, own: list[ComponentTest]) -> None:
        for test in own:
            test.scored(scheme)

    run_together([partial(work, scheme, own) for (scheme, _), own in tasks.items()], n_jobs)


def standardized(null: NullDistribution, *, log_p: bool = False) -> NullDistribution:
    """Return z-scores of statistics that were computed in single precision."""
    null = null.map(lambda v: v if v.shape[-1] > WIDE else np.asfortranarray(v))  # for long loops
    return null.with_ties(relative=1e-4, absolute=1e-12).z_scores(log_p=log_p).least_observed()


def contribution(statistic: Statistic, z_scores: NullDistribution) -> NullDistribution:
    """Return those of a statistic's z-scores that go into a p-value, with their prior weight."""
    counted = z_scores if statistic.role == "all" else z_scores.sidak_maximum()
    return counted + statistic.log_prior_weight


def component_z_scores(tests: Iterable[ComponentTest]) -> NullDistribution:
    """Return the contributions of some tests side by side, for a soft maximum to combine."""
    used = (each for each in tests if each.statistic.role not in ("none", "own"))
    return NullDistribution.joined(each.contribution() for each in used)


def prior_of_others(n_units: float) -> float:
    """Return the prior probability that a difference is no shift."""
    return float(np.interp(n_units, (_SMALL, _LARGE), _OTHERS))


def of_a_search(pvalues: Sequence[float], draw: Resamples, n_units: float) -> NullDistribution:
    """Return the −log (p / prior) of segments, which resamples were not searched for.

    The least of their p-values is no smaller than a uniform one, so uniform ones stand in for it.
    """
    n = len(draw.signs) - 1
    uniform = draw.generator().permutation((np.arange(n) + 0.5) / n)
    null = NullDistribution.of(-np.log(pvalues), np.tile(-np.log(uniform)[:, None], len(pvalues)))
    return null + float(np.log(_IN_A_SEGMENT * prior_of_others(n_units)))


def led_by_shifts(
    tests: Sequence[ComponentTest],
    n_units: float,
    others: NullDistribution,
    searched: Iterable[NullDistribution] = (),
) -> NullDistribution:
    """Combine the tests of shifts with one score for all `others`, by a harmonic mean p-value.

    Each of the three then has about its prior probability as its share of alpha (Wilson, PNAS 116,
    2019). Without that, a shift would have no more than any one of some twenty statistics.
    What was `searched` has its prior already.
    """
    shifts = [[t.z_scores() for t in tests if t.statistic.shift_in == k] for k in ("one", "all")]
    scores = [NullDistribution.joined(own).soft_maximum() if own else None for own in shifts]
    # Of d columns, the largest score is the better test for shifts in up to √d (Ingster, 1997),
    # and Hotelling's test weakens as d nears the number of units.
    d, rest = max([1, *(len(each.observed) for each in shifts[0])]), prior_of_others(n_units)
    dense = np.clip(1 - d**-0.5, 0.5, 0.7) * max(1 - d / (2 * n_units), 0.5)
    priors = (1 - rest) * (1 - dense), (1 - rest) * dense, rest
    weighted = zip([*scores, others], np.log(priors).tolist(), strict=True)
    parts = (each.minus_log_p() + log_prior for each, log_prior in weighted if each)
    own = (each.over_prior() for each in tests if each.statistic.role == "own")
    return NullDistribution.joined([*parts, *own, *searched]).soft_maximum(1.0)


def max_t_by_prior(
    tests: Sequence[ComponentTest], n_units: float, searched: Sequence[NullDistribution]
) -> tuple[Floats, Floats]:
    """Return each observed −log (p / prior), and max-T p-values that share out alpha as above.

    What was `searched` comes last. Of the resamples, only each test's largest score is needed.
    """
    others, join = prior_of_others(n_units), NullDistribution.joined
    observed, largest = list[NullDistribution](), list[NullDistribution]()
    roles = groupby(tests, lambda t: (bool(t.statistic.shift_in), t.statistic.role == "own"))
    for (is_shift, has_prior), [*own] in roles:
        nulls = [each.over_prior() if has_prior else each.z_scores() for each in own]
        seen = join(each.map(lambda v: v[:1]) for each in nulls)
        top = join(each.maximum() for each in (nulls if has_prior else own))
        log_prior = float(np.log(1 - others if is_shift else others))
        observed.append(seen if has_prior else seen.minus_log_p(top) + log_prior)
        largest.append(top if has_prior else top.minus_log_p() + log_prior)
    scores = join([*observed, *(each.map(lambda v: v[:1]) for each in searched)])
    return scores.observed, scores.max_t_among(join([*largest, *searched]))
