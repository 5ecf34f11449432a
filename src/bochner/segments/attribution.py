"""Which change a candidate is a symptom of.

One change shows in many ways. Values that move also leave one range for another, rows that vanish
move the values of those that stay, and a column's change is in the residuals of all its relatives.
"""

import numpy as np

from bochner._arrays import Mask
from bochner.data.columns import Column
from bochner.segments.conditions import MOST_CONDITIONS, Conjunction
from bochner.segments.contrast import SegmentContrast
from bochner.segments.rivals import CLEARLY, has_other_rows
from bochner.segments.scan import COUNT, Candidate, Search

# Shares of a candidate's score, which its cause must have. They are conventions. Rows that vanish
# leave about half of their score in the values of their columns.
_OF_A_SYMPTOM, _OF_LOST_ROWS = 0.3, 0.7


def likeliest_cause(search: Search, best: Candidate) -> Candidate:
    """Return the candidate, or one that accounts for it."""
    outcome = search.scan.outcomes[best.outcome]
    for condition in best.conjunction:
        attribute = search.scan.attributes[condition.attribute]
        parent = tuple(each for each in best.conjunction if each != condition)
        if search.scan.can_be_noisy(attribute.name):
            cause = _best_of(search, attribute.name, parent)
            if cause and _has_moved(search, attribute.read(), parent, best, cause):
                return cause
    if outcome.aspect == "level":
        return _as_lost_rows(search, best) or best
    return best if outcome.is_plain else _of_likeliest_column(search, best)


def _has_moved(
    search: Search, column: Column, parent: Conjunction, best: Candidate, cause: Candidate
) -> bool:
    """Say whether it is a condition's own column that has changed, under the other conditions."""
    others = search.scan.inside(parent, search.among)
    ratio = search.plain(cause) / search.plain(best)
    if best.outcome == COUNT:
        a, b = search.scan.totals(search.rows_of(best)) / search.totals
        return (b > a or ratio > _OF_LOST_ROWS) and _came_or_went(
            search, others, best
        ) < CLEARLY / 3
    if not _OF_A_SYMPTOM < ratio <= 1:
        return ratio > 1
    return has_other_rows(search, best) or _marginal_change(search, column, others) > 0


def _marginal_change(search: Search, column: Column, rows: Mask) -> float:
    """Return the χ² of a column's location or spread in some rows, or 0 unless it is clear."""
    values = np.asarray(column)
    if not (contrast := SegmentContrast.within(search.scan.design, rows & np.isfinite(values))):
        return 0.0
    square = max(contrast.z_of(each, values[contrast.rows]) ** 2 for each in ("location", "spread"))
    return square * (square > CLEARLY)


def _came_or_went(search: Search, parent: Mask, counted: Candidate) -> float:
    """Return twice the log odds of that. Rows that only moved leave their `parent` as large."""
    whole, others = (
        search.scan.totals(rows) / search.totals
        for rows in (parent, parent & ~search.rows_of(counted))
    )
    return float((np.ptp(whole) ** 2 - np.ptp(others) ** 2) / np.sum(whole / search.totals))


def _best_of(search: Search, name: str, parent: Conjunction) -> Candidate | None:
    """Return the best candidate for a column's values, starting from a conjunction."""
    own = [k for k, each in enumerate(search.scan.outcomes) if each.column == name]
    starts = search.only(*own).children(parent[: MOST_CONDITIONS - 1], search.scan.coarse)
    starts += [search.measured(parent, k) for k in own if parent]
    best = search.refined(max(starts)) if starts else None
    return best if best and best.score > 0 else None


def _as_lost_rows(search: Search, best: Candidate) -> Candidate | None:
    """The shares of a category's levels also change if the rows of one of them come or go."""
    if len(best.conjunction) == MOST_CONDITIONS or COUNT in search.closed:
        return None
    names = [each.name for each in search.scan.attributes]
    own = search.only(COUNT)
    own.attributes = [names.index(search.scan.outcomes[best.outcome].column)]
    for counted in own.children(best.conjunction, search.scan.coarse):
        if counted.score > 0 and _came_or_went(search, search.rows_of(best), counted) > -1:
            return search.refined(counted)
    return None


def _of_likeliest_column(search: Search, best: Candidate) -> Candidate:
    """Take the column whose own values differ. If none do, take the largest change in a residual.

    A change in one column moves another's residual less, by their partial correlation.
    """
    scan, inside = search.scan, search.rows_of(best)
    own, used = scan.outcomes[best.outcome], [each.attribute for each in best.conjunction]
    marginal = {each.column: each.read for each in reversed(scan.outcomes)}

    def evidence(k: int) -> tuple[float, float]:
        outcome = scan.outcomes[k]
        usual = outcome.values[outcome.present & ~inside].astype(np.float64)
        if (
            not (rows := SegmentContrast.within(scan.design, inside & outcome.present))
            or not usual.any()
        ):
            return 0.0, 0.0
        values = outcome.values[rows.rows] / (usual.std() or 1)
        means = rows.means(values if own.aspect == "location" else rows.squared_deviations(values))
        return _marginal_change(search, marginal[outcome.column](), inside), abs(means.b - means.a)

    suspects = [
        k
        for k, each in enumerate(scan.outcomes)
        if each.aspect == own.aspect and each.predictors and scan.separate[used, k].all()
        if each.column in own.predictors or own.column in each.predictors
    ]
    likeliest = max([best.outcome, *suspects], key=evidence) if suspects else best.outcome
    name = scan.outcomes[likeliest].column
    return (name != own.column and _best_of(search, name, best.conjunction)) or best
