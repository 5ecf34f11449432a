"""From a problem to the segments in which it has changed, each with a p-value for the whole search.

The best candidate is tested under the design, and set beside simpler accounts. If it stands, its
rows are put aside and the others are searched again (sequential covering).
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import log_ndtr

from bochner._arrays import Codes, Floats, Mask
from bochner.data.columns import Column, Labels, concatenate, is_missing
from bochner.data.vectors import vectors_among
from bochner.design.design import Design, joint
from bochner.design.problem import Problem
from bochner.results.finding import Segment
from bochner.segments import rivals
from bochner.segments.conditions import FINEST, Attribute, cost_of
from bochner.segments.contrast import Contrast, effective_weights
from bochner.segments.description import describe, shortest
from bochner.segments.outcomes import Outcome, outcomes_of
from bochner.segments.scan import COUNT, Candidate, Scan, Search

FEWEST_UNITS = 50  # of each sample; with fewer, hardly any segment could pay for the search
# Bounds on time. The budget is in `Search.work`, and is about a quarter of a whole comparison.
_MOST_ATTRIBUTES = 32
_BUDGET, _BUDGET_FOR_A_CELL, _BUDGET_FOR_A_LEVEL = 25e6, 30, 5e5
_MOST_TRIALS = 6
_WORTH_REFINING = -6.0  # of a candidate's score
_ROWS_IN_A_CELL = 16  # of like rows under `given`, on average
_DRASTIC = 2.0  # times as common, from which on one level or range is a segment that came or went


@dataclass(frozen=True, eq=False)
class Discovery:
    """A change of an `outcome` in a `segment`, which has the rows `inside`.

    Attributes
    ----------
    pvalue, z
        Adjusted for all segments and outcomes; and the z-score that it comes from.
    contrast
        Of the rows that the outcome is measured on.
    signal
        Whether noise is ruled out.
    confined
        The columns that it accounts for: those that it can move, and the other rows leave alone.
    """

    outcome: Outcome
    segment: Segment
    inside: Mask
    contrast: Contrast
    pvalue: float
    z: float
    signal: bool
    confined: frozenset[str]


def discover(problem: Problem, allowed: Collection[str] = ()) -> list[Discovery] | None:
    """Return what the search finds, or None if there is nothing to search.

    The `allowed` columns may differ in all rows by an instrument's effects.
    """
    if min(problem.design.n_units) < FEWEST_UNITS:
        return None
    if not (attributes := _attributes(problem, allowed)):
        return None
    outcomes, scores = outcomes_of(problem, attributes, allowed)
    design = _within_cells(problem, attributes)
    weights = (
        np.empty(0) if (w := design.balanced()) is None else effective_weights(w, design.sample)
    )
    scan = Scan(attributes, outcomes, scores, problem.n_rows[0], weights.astype(np.float32))
    if not scan.separate[:, 1:].any():
        return None
    budget = _BUDGET + _BUDGET_FOR_A_CELL * len(scores) * len(problem.columns)
    budget += _BUDGET_FOR_A_LEVEL * problem.encoding.width
    return [*_Covering(problem, design, scan, allowed).run(budget)]


def _attributes(problem: Problem, allowed: Collection[str]) -> list[Attribute]:
    """Take strata, covariates and categories, and then numbers that are no part of a vector."""
    parts = {
        name for each in vectors_among(problem.columns, problem.details) for name in each.parts
    }
    columns: dict[str, Column] = {}
    if not problem.design.paired and problem.design.stratum is not None:
        rows = problem.positions[np.unique(problem.design.stratum, return_index=True)[1]]
        columns |= {n: c[rows][problem.design.stratum] for n, c in problem.strata.items()}
    columns |= problem.covariates.columns if problem.covariates else {}
    for name in problem.encoding.levels:  # as they were before any were hashed
        kept = zip(problem.whole.values(), problem.by_table(problem.positions), strict=True)
        own = [table[name][rows] for table, rows in kept]
        is_text = all(isinstance(each, Labels) for each in own)
        columns[name] = concatenate(own) if is_text else problem.column(name)
    numeric = [name for name in problem.encoding.numeric if name not in {*parts, *allowed}]
    columns |= {name: problem.column(name) for name in numeric[:_MOST_ATTRIBUTES]}
    found = [Attribute.of(name, column) for name, column in [*columns.items()][:_MOST_ATTRIBUTES]]
    found = [each for each in found if len(each.ranges) > 1]
    return sorted(
        found, key=lambda each: (each.is_numeric, not each.is_numeric and len(each.ranges))
    )


def _within_cells(problem: Problem, attributes: list[Attribute]) -> Design:
    """Under `given`, make strata of like rows, as fine as the rows allow.

    Weights and residuals balance the samples as wholes. Within a segment, a bias then needs the
    strata to fail as well.
    """
    design = problem.design
    if problem.covariates is None or design.paired:
        return design
    cell: Codes = 0 * design.sample if design.stratum is None else design.stratum
    covariates = [each for each in attributes if each.name in problem.covariates.columns]
    for r in range(1, FINEST + 1):
        for each in covariates:
            if r == 1 or each.resolution.max() >= r:
                cuts = np.unique(each.ranges[each.resolution <= r])
                bins = np.searchsorted(cuts, np.arange(each.codes.max() + 1), "right")
                finer = joint(cell, bins[each.codes])
                cell = finer if _ROWS_IN_A_CELL * finer.max() < len(cell) else cell
    return replace(design, stratum=cell)


@dataclass(frozen=True, eq=False)
class _Covering:
    problem: Problem
    design: Design
    scan: Scan
    allowed: Collection[str]

    @cached_property
    def everywhere(self) -> Floats:
        return rivals.overall(self.scan, np.ones(len(self.scan.scores), bool))

    def run(self, budget: float) -> Iterator[Discovery]:
        search = self._first_search()
        candidates = search.run(budget)
        for _ in range(_MOST_TRIALS):
            if not (candidates := [each for each in candidates if each.score > _WORTH_REFINING]):
                return
            best = max(map(search.refined, candidates[:3]), key=self._preference(search))
            if not (found := self._verified(search, best)):
                candidates = [each for each in candidates if each.outcome != best.outcome]
                continue
            yield from found
            open_ = {each.outcome for each in candidates}
            search = replace(
                search,
                among=search.among & ~found[0].inside,
                outcomes=np.union1d([COUNT], [*open_]),
                closed={COUNT} - open_,
            )
            candidates = search.run(budget / 4) if search.totals.all() else []

    def _first_search(self) -> Search:
        """Look beyond the changes that no single condition accounts for better than none does."""
        scan, every = self.scan, np.arange(len(self.scan.outcomes))
        closed = [COUNT] * (self.problem.covariates is not None)
        search = Search(scan, np.ones(len(scan.scores), bool), every, range(len(scan.attributes)))
        search.closed, overall = closed, rivals.by_column(scan, self.everywhere)
        if not (clear := {n for n, square in overall.items() if square > 25 + np.log(len(every))}):
            return search
        own, squares = search.extended((), scan.coarse)
        squares -= 2 * scan.coarse.cost[own, None]
        in_parts = rivals.by_column(scan, squares.max(axis=0, initial=0))
        for j, each in enumerate(scan.attributes):
            counts = squares[scan.coarse.attribute[own] == j, COUNT]
            in_parts[each.name] = counts.max(initial=in_parts.get(each.name, 0))
        changed = {name for name in clear if overall[name] > in_parts[name]}
        (a, _), (b, _) = scan.whole(search.among, every)[0]
        offsets = (b / b[COUNT] - a / a[COUNT]) * [each.column in changed for each in scan.outcomes]
        kept = [
            j for j, a in enumerate(scan.attributes) if not (a.is_numeric and a.name in changed)
        ]
        return replace(search, attributes=kept, offsets=offsets.astype(np.float32))

    def _preference(self, search: Search) -> Any:
        """Rank by score, less what the outcome shows in all rows if that has not been taken out."""
        return lambda each: each.score

    def _verified(self, search: Search, best: Candidate) -> list[Discovery]:
        """Return a candidate's changes if it stands: its own, and any others in the same rows."""
        scan = self.scan
        if best.score < 0 or self._has_a_simpler_rival(search, best):
            return []
        tested, cost = scan.inside(best.conjunction, search.among), cost_of(best.conjunction)
        if self._test(scan.outcomes[best.outcome], tested, search.among, cost)[0] >= 1:
            return []
        best = shortest(search, best)
        segment, inside = describe(search, best)
        rest = search.among & ~inside
        if not scan.totals(rest).all() or rivals.is_part_of_a_pattern(
            search, self.design, best, rest
        ):
            return []
        elsewhere = rivals.overall(scan, rest)
        ranges = [name for name in segment if self._is_numeric(name)]
        if rivals.has_changed(scan, elsewhere, ranges, best):
            return []
        found = []
        for outcome in self._outcomes_to_test(search, best, inside):
            pvalue, z = self._test(outcome, tested, search.among, cost)
            contrast = self._contrast(outcome, inside, search.among)
            if (
                pvalue >= 1
                or not contrast
                or not self._is_own(outcome, best, contrast, rest, ranges)
            ):
                continue
            signal = outcome.aspect not in ("spread", "shape")
            if outcome.aspect == "count":
                outcome, signal = replace(outcome, values=inside), not ranges
            confined = self._confined(outcome, elsewhere)
            found.append(Discovery(outcome, segment, inside, contrast, pvalue, z, signal, confined))
        return found

    def _is_numeric(self, name: str) -> bool:
        """Say whether a condition's column could carry noise. Covariates are taken to have none."""
        return name in self.problem.encoding.numeric

    def _has_a_simpler_rival(self, search: Search, best: Candidate) -> bool:
        """Say whether one of its columns shows as much in all rows, which need no description."""
        names = {self.scan.attributes[each.attribute].name for each in best.conjunction}
        overall = rivals.by_column(self.scan, rivals.overall(self.scan, search.among))
        rival = max((overall.get(name, 0.0) for name in filter(self._is_numeric, names)), default=0)
        if search.offsets is None or not search.offsets[best.outcome]:
            rival = max(rival, overall[self.scan.outcomes[best.outcome].column])
        return rival > best.chi_square - 2 * cost_of(best.conjunction)

    def _outcomes_to_test(self, search: Search, best: Candidate, inside: Mask) -> list[Outcome]:
        """Return all that stand out in its rows. Of residuals, only the likeliest cause's."""
        scan, own = self.scan, self.scan.outcomes[best.outcome]
        squares = rivals.overall(scan, inside)
        used = [each.attribute for each in best.conjunction]
        free = [
            o for o, ok in zip(scan.outcomes, scan.separate[used].min(axis=0), strict=True) if ok
        ]
        if own.predictors:
            suspects = [o for o in free if o.column in own.predictors and o.aspect == own.aspect]
            suspects = [own, *(each for each in suspects if own.column in each.predictors)]
            own = max(suspects, key=lambda each: self._standardised_change(each, inside))
        threshold = 2 * (cost_of(best.conjunction) + scan.costs)
        clear = [o for o, ok in zip(scan.outcomes, squares > threshold, strict=True) if ok]
        others = [o for o in clear if o in free and (o.column == own.column or not o.predictors)]
        return [*dict.fromkeys([own, *others])]

    def _standardised_change(self, outcome: Outcome, inside: Mask) -> float:
        """A change in one column moves another's residual less, by their partial correlation."""
        present = ~is_missing(outcome.values)
        if not (contrast := Contrast.within(self.design, inside & present)):
            return 0.0
        usual = outcome.values[present & ~inside & (self.design.sample == 0)]
        values = outcome.values[contrast.rows] / max(float(usual.std()) if len(usual) else 1, 1e-30)
        values = values.astype(np.float64)
        means = contrast.means(
            values if outcome.aspect == "location" else contrast.squared_deviations(values)
        )
        return float(abs(means.b - means.a))

    def _contrast(self, outcome: Outcome, inside: Mask, among: Mask) -> Contrast | None:
        return Contrast.within(
            self.design, among if outcome.aspect == "count" else inside & self._present(outcome)
        )

    def _present(self, outcome: Outcome) -> Any:
        if outcome.aspect == "level":
            return ~is_missing(self.problem.column(outcome.column))
        return ~is_missing(outcome.values)

    def _test(
        self, outcome: Outcome, inside: Mask, among: Mask, cost: float
    ) -> tuple[float, float]:
        """Return the p-value over its priors, and the z-score."""
        if not (contrast := self._contrast(outcome, inside, among)):
            return 1.0, 0.0
        values = inside if outcome.aspect == "count" else outcome.values
        z = contrast.z_of(outcome.aspect, values[contrast.rows])
        log_p = np.log(2 / outcome.prior) + log_ndtr(-abs(z)) + cost
        return float(np.exp(np.clip(log_p, -690, 0))), z

    def _is_own(
        self, outcome: Outcome, best: Candidate, here: Contrast, rest: Mask, ranges: list[str]
    ) -> bool:
        """Where the other rows changed too, the segment must be of levels, and differ from them."""
        scan = self.scan
        if outcome.aspect == "count":
            shares = scan.totals(~rest) / scan.totals(rest | ~rest)
            return len(best.conjunction) > 1 or (_DRASTIC * shares.min() < shares.max() < 0.5)
        changed = rivals.has_changed(scan, rivals.overall(scan, rest), [outcome.column], best)
        if not (changed or outcome.column in self.allowed):
            return True
        plain = next(o for o in scan.outcomes if o.column == outcome.column)
        values = outcome.values if outcome.values.dtype == bool else plain.values
        there = Contrast.within(self.design, rest & self._present(outcome))
        return bool(
            there
            and not ranges
            and rivals.differs_from_the_rest(outcome, values, here, there, best)
        )

    def _confined(self, outcome: Outcome, elsewhere: Floats) -> frozenset[str]:
        overall, left = (rivals.by_column(self.scan, each) for each in (self.everywhere, elsewhere))
        names = self.problem.columns if outcome.aspect == "count" else [outcome.column]
        return frozenset(n for n in names if left.get(n, 0) < max(14, overall.get(n, 0) / 10))
