"""From a problem to the segments in which it has changed, each with a p-value for the whole search.

The best candidate is tested under the design, and set beside other accounts. If it stands, its
rows are put aside and the others are searched again (sequential covering).
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from bochner._arrays import Codes
from bochner.data.columns import Column, Labels, concatenate
from bochner.data.vectors import vectors_among
from bochner.design.design import Design, joint
from bochner.design.problem import Problem
from bochner.segments.attribution import likeliest_cause
from bochner.segments.conditions import FINEST, Attribute
from bochner.segments.contrast import effective_weights
from bochner.segments.outcomes import outcomes_of
from bochner.segments.rivals import beyond_common_changes
from bochner.segments.scan import COUNT, Candidate, Scan, Search
from bochner.segments.verification import Discovery, verify

FEWEST_UNITS = 50  # of each sample; with fewer, hardly any segment could pay for the search
# Bounds on time. The budget is in `Search.work`, and is about a quarter of a whole comparison.
_MOST_ATTRIBUTES = 32
_BUDGET_FOR_A_CELL, _BUDGET_FOR_A_COLUMN, _BUDGET_FOR_A_LEVEL = 24, 4e6, 5e5
_MOST_TRIALS = 6
_REFINED = 3  # candidates in each trial
_WORTH_REFINING = -4.0  # of a candidate's score
_ROWS_IN_A_CELL = 16  # of like rows under `given`, on average


def discover(problem: Problem, allowed: Collection[str] = ()) -> list[Discovery] | None:
    """Return what the search finds, or None if there is nothing to search.

    The `allowed` columns may differ in all rows by an instrument's effects.
    """
    if min(problem.design.n_units) < FEWEST_UNITS or not (scan := scan_of(problem, allowed)):
        return None
    n_columns = len({each.name for each in scan.attributes} | {*problem.columns})
    budget = n_columns * (_BUDGET_FOR_A_COLUMN + _BUDGET_FOR_A_CELL * len(scan.scores))
    budget += _BUDGET_FOR_A_LEVEL * problem.encoding.width
    everything = np.ones(len(scan.scores), bool), np.arange(len(scan.outcomes))
    closed = [COUNT] * (problem.covariates is not None)  # the mix of rows is not in question
    search = Search(scan, *everything, range(len(scan.attributes)), closed)
    return [*_covering(beyond_common_changes(search), budget, allowed)]


def scan_of(problem: Problem, allowed: Collection[str] = ()) -> Scan | None:
    if not (attributes := _attributes(problem, allowed)):
        return None
    outcomes, scores = outcomes_of(problem, attributes, allowed)
    if all({each.name for each in attributes} == {own.column} for own in outcomes[1:]):
        return None
    design = _within_cells(problem, attributes)
    balanced = design.balanced()
    weights = np.empty(0) if balanced is None else effective_weights(balanced, design.sample)
    return Scan(attributes, outcomes, scores, design, weights.astype(np.float32))


def _covering(search: Search, budget: float, allowed: Collection[str]) -> Iterator[Discovery]:
    candidates, refined = search.run(budget), dict[Candidate, Candidate]()
    for _ in range(_MOST_TRIALS):
        if not (candidates := [each for each in candidates if each.score > _WORTH_REFINING]):
            return
        leading = [c for i, c in enumerate(candidates) if i < _REFINED or c.outcome == COUNT]
        refined |= {each: search.refined(each) for each in leading if each not in refined}
        first = max(leading, key=lambda each: search.plain(refined[each]))
        best = likeliest_cause(search, refined[first]) if refined[first].score > 0 else None
        if not (found := verify(search, best, allowed) if best else []):
            candidates.remove(first)
            continue
        yield from found
        still_open = {each.outcome for each in candidates}
        search = replace(
            search,
            among=search.among & ~found[0].inside,
            closed={*range(len(search.scan.outcomes))} - still_open,
        )
        candidates, refined = search.only(*still_open).run(budget / 4), {}


def _attributes(problem: Problem, allowed: Collection[str]) -> list[Attribute]:
    """Take strata, covariates and categories, and then numbers that are no part of a vector."""
    design, columns = problem.design, dict[str, Column]()
    if design.stratum is not None and not design.paired:
        rows = problem.positions[np.unique(design.stratum, return_index=True)[1]]
        columns |= {name: own[rows][design.stratum] for name, own in problem.strata.items()}
    columns |= problem.covariates.columns if problem.covariates else {}
    for name in problem.encoding.levels:  # as they were before any were hashed
        kept = zip(problem.whole.values(), problem.by_table(problem.positions), strict=True)
        own = [table[name][rows] for table, rows in kept]
        is_text = all(isinstance(each, Labels) for each in own)
        columns[name] = concatenate(own) if is_text else problem.column(name)
    parts = {n for each in vectors_among(problem.columns, problem.details) for n in each.parts}
    numeric = [name for name in problem.encoding.numeric if name not in {*parts, *allowed}]
    found = [Attribute.of(name, column) for name, column in [*columns.items()][:_MOST_ATTRIBUTES]]
    numeric = numeric[: _MOST_ATTRIBUTES - len(found)]
    found += Attribute.of_numbers([t.bare(numeric) for t in problem.tables.values()]).values()
    found = [each for each in found if len(each.ranges) > 1]
    return sorted(found, key=lambda each: np.inf if each.is_numeric else len(each.ranges))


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
