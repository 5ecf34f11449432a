"""The test of a candidate under the design, and the changes that it comes to."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from scipy.special import log_ndtr

from bochner._arrays import Floats, Mask
from bochner.results.finding import Segment
from bochner.segments import rivals
from bochner.segments.conditions import cost_of
from bochner.segments.contrast import SegmentContrast
from bochner.segments.description import describe, shortest
from bochner.segments.outcomes import OutcomeVariable
from bochner.segments.scan import COUNT, Candidate, Scan, Search

_DRASTIC = 2.0  # times as common, from which on one level or range is a segment that came or went


@dataclass(frozen=True, eq=False)
class Discovery:
    """A change of an `outcome` in a `segment`, which has the rows `inside`.

    Attributes
    ----------
    contrast
        Of the rows that the outcome is measured on.
    pvalue, z
        Adjusted for all segments and outcomes; and the z-score that it comes from.
    signal
        Whether noise is ruled out.
    confined
        The columns that it accounts for: those that it can move, and the other rows leave alone.
    """

    outcome: OutcomeVariable
    segment: Segment
    inside: Mask
    contrast: SegmentContrast
    pvalue: float
    z: float
    signal: bool
    confined: frozenset[str]


def verify(search: Search, best: Candidate, allowed: Collection[str]) -> list[Discovery]:
    """Return a candidate's changes if it stands: its own, and any others in the same rows.

    The p-values are of the candidate as the search met it, and not of its description.
    """
    scan, tested, cost = search.scan, search.rows_of(best), cost_of(best.conjunction)
    best = shortest(search, best)
    names = [scan.attributes[each.attribute].name for each in best.conjunction]
    ranges = [*filter(scan.can_be_noisy, names)]
    if ranges and not _is_of_like_rows(search, best, ranges):
        return []
    segment, inside = describe(search, best)
    if not scan.totals(rest := search.among & ~inside).all():
        return []
    elsewhere, shares = rivals.left_over(search, best, rest), scan.totals(inside) / search.totals
    plain = best._replace(chi_square=best.chi_square - best.score + search.plain(best))
    if rivals.has_changed(scan, elsewhere, ranges, plain):
        return []

    def is_its_own(outcome: OutcomeVariable, contrast: SegmentContrast) -> bool:
        """If the other rows may have changed too, it must be of levels, and differ from them."""
        if outcome.aspect == "count":
            is_new_range = ranges and shares[0] < shares[1] / 20  # as outliers and noise give
            drastic = _DRASTIC * shares.min() < shares.max() and not is_new_range
            return shares.max() < 0.5 and (len(segment) > 1 or drastic)
        column = [outcome.column]
        in_doubt = outcome.column in allowed or shares.min() > 0.5
        in_doubt |= rivals.shows_as_well_in_all_rows(search, best, column)
        if not (in_doubt or rivals.has_changed(scan, elsewhere, column, plain)):
            return True
        of_levels = {*ranges}.isdisjoint(each.name for each in rivals.graded(scan, best))
        return of_levels and rivals.differs_from_the_rest(
            scan, outcome, contrast, rest, best, allowed=outcome.column in allowed
        )

    found = []
    for outcome in _standing_out(scan, best, inside):
        if not (contrast := _contrast(search, outcome, inside)) or not is_its_own(
            outcome, contrast
        ):
            continue
        pvalue, z = _test(search, outcome, tested, cost)
        if outcome.is_event:  # all of its rows may be in the segment, which then needs no test
            pvalue = min(pvalue, _test(search, outcome, search.among, cost_of(()))[0])
        signal = outcome.aspect not in ("spread", "shape")
        if outcome.aspect == "count":
            outcome, signal = replace(outcome, read=inside.view), not ranges
        if pvalue < 1:
            confined = _confined(search, outcome, elsewhere)
            found.append(Discovery(outcome, segment, inside, contrast, pvalue, z, signal, confined))
    return [] if found and rivals.recurs_in_other_ranges(search, plain, rest) else found


def _is_of_like_rows(search: Search, best: Candidate, ranges: list[str]) -> bool:
    """A range holds like rows in both samples only if its own column has not changed."""
    return not (
        rivals.shows_as_well_in_all_rows(search, best, ranges)
        or (best.outcome != COUNT and rivals.has_other_rows(search, best))
        or rivals.is_a_change_of_slope(search, best)
        or rivals.is_a_shift(search, best)
    )


def _standing_out(scan: Scan, best: Candidate, inside: Mask) -> list[OutcomeVariable]:
    """Return the outcomes that are worth a test. Other columns' residuals would only echo it.

    Scores of ranks among all rows can mistake one aspect for another, so its column's all are.
    """
    own, used = scan.outcomes[best.outcome], [each.attribute for each in best.conjunction]
    clear = scan.overall(inside) > 2 * (cost_of(best.conjunction) + scan.costs)
    clear &= np.all([*scan.separate[used], [each.is_plain for each in scan.outcomes]], axis=0)
    clear |= [
        each.column == own.column and not (each.is_event or own.is_event) for each in scan.outcomes
    ]
    return [own, *(each for each in compress(scan.outcomes, clear) if each is not own)]


def _contrast(search: Search, outcome: OutcomeVariable, inside: Mask) -> SegmentContrast | None:
    rows = search.among if outcome.aspect == "count" else inside & outcome.present
    return SegmentContrast.within(search.scan.design, rows)


def _test(
    search: Search, outcome: OutcomeVariable, inside: Mask, cost: float
) -> tuple[float, float]:
    """Return the p-value over the segment's and the outcome's priors, and the z-score."""
    if not (contrast := _contrast(search, outcome, inside)):
        return 1.0, 0.0
    values = inside if outcome.aspect == "count" else outcome.values
    z = contrast.z_of(outcome.aspect, values[contrast.rows])
    log_p = np.log(2 / outcome.prior) + log_ndtr(-abs(z)) + cost
    return float(np.exp(np.clip(log_p, -690, 0))), z


def _confined(search: Search, outcome: OutcomeVariable, elsewhere: Floats) -> frozenset[str]:
    scan = search.scan
    overall, left = (rivals.by_column(scan, each) for each in (search.overall, elsewhere))
    names = left if outcome.aspect == "count" else [outcome.column]
    return frozenset(name for name in names if left[name] < max(14, overall[name] / 10))
