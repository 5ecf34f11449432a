"""A best-first search for the conjunctions in which an outcome's scores differ most.

It takes rows for independent, and its χ² only guides it. What it finds is then tested under the
design. One step serves throughout: a pass over a conjunction's rows scores every further condition.
"""

import heapq
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Codes, Floats, Mask
from bochner._compute.scan import binned_sums, span_chi_squares
from bochner._compute.threads import stop_if_abandoned
from bochner.design.design import Design
from bochner.segments.conditions import (
    FEWEST_ROWS,
    FINEST,
    MOST_CONDITIONS,
    Attribute,
    Conditions,
    Conjunction,
    cost_of,
)
from bochner.segments.outcomes import OutcomeVariable

COUNT = 0  # the place of that outcome
_COARSE = 4  # the resolution at which a second or third condition is first looked for
_FEWEST_OF_A_SAMPLE = 3
_KEPT = 6  # candidates from each pass
_FOR_ALL_PAIRS = 0.6  # of the budget; the rest follows the best candidates


class Candidate(NamedTuple):
    """`score` is the `chi_square` less twice the cost of the conjunction and of the outcome."""

    score: float
    chi_square: float
    outcome: int
    conjunction: Conjunction


def chi_squares(
    sums: Floats, totals: Floats, spans: Any = ((0, 1),), usual: Any = np.inf, offsets: Any = 0.0
) -> Floats:
    """Compare two samples' mean scores in some `spans` of bins, given as by `binned_sums`.

    Column 0 counts the rows, and is compared with the samples' `totals`. Each variance is the
    greater of the pooled one and Welch's, since either alone makes too much of rare values.

    Events that only one sample has give the same χ² in any set that holds them all. So it counts
    for more by as much as the change has raised the sd above the `usual` variance's. With
    `offsets`, a set of rows must differ both from no change and from those.
    """
    return span_chi_squares(sums, spans, totals, usual, offsets, _FEWEST_OF_A_SAMPLE, FEWEST_ROWS)


@dataclass(frozen=True, eq=False)
class Scan:
    """The rows' `scores` for some `outcomes`, and their bins in some `attributes`.

    Attributes
    ----------
    weights
        Under which each sample counts for its effective number of rows. It is empty if all are 1.
    """

    attributes: Sequence[Attribute]
    outcomes: Sequence[OutcomeVariable]
    scores: NDArray[np.int8]
    design: Design
    weights: NDArray[np.float32]

    @cached_property
    def n_first(self) -> int:
        return int(np.count_nonzero(self.design.sample == 0))

    @cached_property
    def _of_all_rows(self) -> Floats:
        every = np.arange(len(self.scores)), np.arange(len(self.outcomes))
        return self.sums(*every, [0], 0 * self.coarse.bins)

    @cached_property
    def variances(self) -> Floats:
        """Those of blanks, levels and what hardly varies in one sample; infinite for the others."""
        first, second = self._of_all_rows[0].swapaxes(0, 1)
        own = second / first[:, :1] - (first / first[:, :1]) ** 2
        of_events = (own.min(axis=0) < own.max(axis=0) / 20) | [o.is_event for o in self.outcomes]
        return np.where(of_events, own.mean(axis=0).clip(1e-6), np.inf).astype(np.float32)

    @cached_property
    def codes(self) -> NDArray[np.uint16]:
        return np.array([each.codes for each in self.attributes])

    @cached_property
    def fine(self) -> Conditions:
        return Conditions.of(self.attributes, FINEST)

    @cached_property
    def coarse(self) -> Conditions:
        return Conditions.of(self.attributes, _COARSE)

    @cached_property
    def costs(self) -> Floats:
        return -np.log([each.prior for each in self.outcomes]).astype(np.float32)

    @cached_property
    def separate(self) -> Mask:
        """Which attributes can make a segment for which outcomes: any but the column itself."""
        return np.array([[a.name != o.column for o in self.outcomes] for a in self.attributes])

    def can_be_noisy(self, name: str) -> bool:
        """Categories carry no noise, and covariates are taken to have none."""
        return any(each.column == name and each.aspect == "location" for each in self.outcomes)

    def overall(self, rows: Mask) -> Floats:
        """Return each outcome's χ² in some rows as one set."""
        squares = chi_squares(self.whole(rows, np.arange(len(self.outcomes))), self.totals(rows))[0]
        squares[COUNT] = 0
        return squares

    def inside(self, conjunction: Conjunction, among: Mask) -> Mask:
        found = among.copy()
        for each in conjunction:
            found &= self.attributes[each.attribute].holds(each)
        return found

    def sums(self, rows: Codes, outcomes: Codes, attributes: Any, bins: Any) -> Floats:
        """Sum some outcomes' scores by bin. The count must be the first."""
        arrays = self.n_first, self.weights, self.codes, attributes, bins
        return binned_sums(self.scores, outcomes, rows, *arrays)

    def whole(self, rows: Mask, outcomes: Codes) -> Floats:
        """The same over some rows as one set."""
        if rows.all():
            return self._of_all_rows[..., outcomes]
        return self.sums(np.flatnonzero(rows), outcomes, [0], 0 * self.coarse.bins)

    def totals(self, rows: Mask) -> Floats:
        if len(self.weights):
            return np.add.reduceat(rows * self.weights, [0, self.n_first], dtype=float)
        return np.array([np.count_nonzero(each) for each in np.split(rows, [self.n_first])], float)


@dataclass(eq=False)
class Search:
    """The state of a search `among` some rows, for some outcomes and on some attributes.

    Attributes
    ----------
    closed
        The outcomes that are summed but not looked at.
    offsets
        How much higher the second sample's scores are, for an outcome that differs in all rows.
    work
        The operations done so far. They are counted and not timed, so that the result is the same
        on every machine.
    """

    scan: Scan
    among: Mask
    outcomes: Codes
    attributes: Collection[int]
    closed: Collection[int] = ()
    offsets: Floats | None = None
    work: float = field(default=0.0, init=False)

    @cached_property
    def totals(self) -> Floats:
        return self.scan.totals(self.among)

    @cached_property
    def overall(self) -> Floats:
        return self.scan.overall(self.among)

    @cached_property
    def _open(self) -> Mask:
        return self.scan.separate[:, self.outcomes] & ~np.isin(self.outcomes, [*self.closed])

    def rows_of(self, candidate: Candidate) -> Mask:
        return self.scan.inside(candidate.conjunction, self.among)

    def chi_squares(self, sums: Floats, spans: Any = ((0, 1),)) -> Floats:
        offsets = 0.0 if self.offsets is None else self.offsets[self.outcomes]
        return chi_squares(sums, self.totals, spans, self.scan.variances[self.outcomes], offsets)

    def measured(self, conjunction: Conjunction, outcome: int) -> Candidate:
        own = self.only(outcome)
        sums = self.scan.whole(self.scan.inside(conjunction, self.among), own.outcomes)
        square = float(own.chi_squares(sums)[0, -1])
        cost = cost_of(conjunction) + self.scan.costs[outcome]
        return Candidate(square - 2 * float(cost), square, outcome, conjunction)

    def plain(self, candidate: Candidate) -> float:
        """Return its score by the plain χ², by which unlike outcomes can be compared."""
        sums = self.scan.whole(self.rows_of(candidate), self.only(candidate.outcome).outcomes)
        square = min(float(chi_squares(sums, self.totals)[0, -1]), candidate.chi_square)
        return max(candidate.score - candidate.chi_square + square, 1e-3 * candidate.score)

    def extended(
        self, parent: Conjunction, table: Conditions, after: int = -1
    ) -> tuple[Codes, Floats]:
        """Return conditions on the attributes `after` one, and their χ² within the `parent`."""
        stop_if_abandoned()
        used = [each.attribute for each in parent]
        free = np.array([j for j in self.attributes if j > after and j not in used], np.intp)
        rows = np.flatnonzero(self.scan.inside(parent, self.among))
        sums = self.scan.sums(rows, self.outcomes, free, table.bins)
        below = np.append(0, sums[:, 0, 0, COUNT].cumsum(dtype=float))[table.spans]
        own = np.flatnonzero(below[:, 1] - below[:, 0] >= _FEWEST_OF_A_SAMPLE)
        squares = self.chi_squares(sums, table.spans.take(own, axis=0))
        allowed = self._open & self._open[used].all(axis=0)
        m = len(self.outcomes)
        self.work += len(rows) * (m + len(free) * (2 + m / 4)) + len(self.among)
        self.work += (
            (25 if self.offsets is None else 40) * squares.size + 2 * len(table.cost) * m + 400_000
        )
        return own, np.where(allowed.take(table.attribute[own], axis=0), squares, -np.inf)

    def children(self, parent: Conjunction, table: Conditions, after: int = -1) -> list[Candidate]:
        return [*self._best(parent, table, *self.extended(parent, table, after))]

    def _best(
        self, parent: Conjunction, table: Conditions, own: Codes, squares: Floats
    ) -> Iterator[Candidate]:
        """Yield the best condition of the best few pairs of attribute and outcome."""
        if not len(own):
            return
        scores = squares - 2 * table.cost[own, None].astype(np.float32)
        starts = np.append(np.unique(table.attribute[own], return_index=True)[1], len(own))
        tops = np.maximum.reduceat(scores, starts[:-1]) - 2 * self.scan.costs[self.outcomes]
        for place in np.argsort(-tops, axis=None, kind="stable")[:_KEPT]:
            j, k = divmod(int(place), tops.shape[1])
            if np.isfinite(tops[j, k]):
                i = starts[j] + scores[starts[j] : starts[j + 1], k].argmax()
                conjunction = tuple(sorted((*parent, table[own[i]])))
                outcome, square = int(self.outcomes[k]), float(squares[i, k])
                cost = cost_of(conjunction) + float(self.scan.costs[outcome])
                yield Candidate(square - 2 * cost, square, outcome, conjunction)

    def run(self, budget: float) -> list[Candidate]:
        """Return the best candidate that was met for each outcome, the best first.

        Every level and quartile gets a second condition, as far as the budget goes. Then the best
        candidates get a third, and each of their conditions is chosen anew.
        """
        table, seen = self.scan.coarse, set[Conjunction]()
        affordable = 100 * len(self.scan.fine.cost) * len(self.outcomes) < budget
        first = self.scan.fine if affordable else table
        own, squares = self.extended((), first)
        found = [*self._best((), first, own, squares)]
        promise = dict(zip(own.tolist(), squares.max(axis=1).tolist(), strict=True))
        for i in sorted(_quarters(first, own), key=promise.__getitem__, reverse=True):
            condition = first[i]
            if self.work < _FOR_ALL_PAIRS * budget and condition.attribute < max(self.attributes):
                found += self.children((condition,), table, condition.attribute)
        queue = [(-each.score, each) for each in found]
        heapq.heapify(queue)
        while queue and self.work < budget:
            for parent in _neighbours(heapq.heappop(queue)[1].conjunction):
                if parent and parent not in seen:
                    seen.add(parent)
                    found += (new := self.children(parent, table))
                    for each in new:
                        heapq.heappush(queue, (-each.score, each))
        return sorted({each.outcome: each for each in sorted(found)}.values(), reverse=True)

    def refined(self, best: Candidate) -> Candidate:
        """Climb to a local maximum for one outcome, among the finest conditions."""
        own = self.only(best.outcome)
        seen = set[Conjunction]()
        while parents := [each for each in _neighbours(best.conjunction) if each not in seen]:
            seen.add(parent := parents[0])
            shorter = [own.measured(parent, best.outcome)] if parent else []
            best = max([best, *shorter, *own.children(parent, self.scan.fine)])
        return best

    def only(self, *outcomes: int) -> "Search":
        return replace(self, outcomes=np.union1d([COUNT], outcomes), closed={COUNT} - {*outcomes})


def _neighbours(conjunction: Conjunction) -> list[Conjunction]:
    """Return it without each condition in turn, and itself if it has room for another."""
    shorter = [*combinations(conjunction, len(conjunction) - 1)]
    return shorter + [conjunction] * (len(conjunction) < MOST_CONDITIONS)


def _quarters(table: Conditions, own: Codes) -> list[int]:
    """Return those of some conditions that are a level, or a single quarter of a number."""
    own = own[table.resolution[own] <= 2]
    attribute, (first, stop) = table.attribute[own], table.ranges[own].T
    wide = np.flatnonzero(table.resolution[own] > 0)
    holds_another = (attribute[wide, None] == attribute[wide]) & (first[wide, None] <= first[wide])
    holds_another &= stop[wide] <= stop[wide, None]
    return np.delete(own, wide[holds_another.sum(axis=1) > 1]).tolist()
