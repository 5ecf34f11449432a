"""Whether a change is a segment's own, or a change in all rows that shows best there.

These tests only discard candidates, so none of them can raise the rate of false alarms.
"""

from collections.abc import Collection
from dataclasses import replace
from itertools import compress

import numpy as np

from bochner._arrays import Floats, Mask
from bochner.inference.two_means import Means
from bochner.segments.conditions import Attribute, cost_of
from bochner.segments.contrast import SegmentContrast
from bochner.segments.outcomes import OutcomeVariable
from bochner.segments.scan import COUNT, Candidate, Scan, Search

_CLEAR = 8.0  # a χ² that chance exceeds one time in 200
CLEARLY = 12.0  # the same for the largest of ten
# Shares of a segment's χ² that the other rows may show, since its cuts are never quite right: as
# one set, and in their best range. They are conventions; benchmarks/segments.py measures them.
_IN_ALL, _IN_A_RANGE = 0.1, 0.25
_QUANTILES = np.linspace(0.02, 0.98, 25)
_OF_A_FLAG = 0.8  # of the variance of a column's ranks. Without ties, no cut explains over 3/4


def by_column(scan: Scan, squares: Floats) -> dict[str, float]:
    found: dict[str, float] = {}
    for outcome, square in zip(scan.outcomes, squares.tolist(), strict=True):
        found[outcome.column] = max(found.get(outcome.column, 0.0), square)
    return found


def beyond_common_changes(search: Search) -> Search:
    """Take out the changes that no condition accounts for better than none does.

    Such a column makes no segments, since every related column would differ in its ranges.
    """
    scan = search.scan
    if not (clear := search.overall > 3 * _CLEAR + np.log(len(scan.outcomes))).any():
        return search
    own, squares = search.extended((), scan.coarse)
    squares -= 2 * scan.coarse.cost[own, None]
    in_parts = by_column(scan, squares.max(axis=0, initial=0))
    for j, each in enumerate(scan.attributes):
        counts = squares[scan.coarse.attribute[own] == j, COUNT]
        in_parts[each.name] = counts.max(initial=in_parts.get(each.name, 0))
    common = clear & (search.overall > [in_parts[each.column] for each in scan.outcomes])
    a, b = scan.whole(search.among, search.outcomes)[0, :, 0]
    moved = {o.column for o in compress(scan.outcomes, common) if o.is_plain and not o.is_event}
    return replace(
        search,
        attributes=[j for j, each in enumerate(scan.attributes) if each.name not in moved],
        offsets=(b / b[COUNT] - a / a[COUNT]) * common if common.any() else None,
    )


def shows_as_well_in_all_rows(search: Search, best: Candidate, names: Collection[str]) -> bool:
    """Say whether one of some columns shows as much in all rows, which need no description."""
    overall = by_column(search.scan, search.overall)
    return any(overall[name] > _beyond_its_cost(best) for name in names)


def _beyond_its_cost(best: Candidate) -> float:
    return best.chi_square - 2 * (cost_of(best.conjunction) - cost_of(())) - _CLEAR / 2


def has_other_rows(search: Search, best: Candidate) -> bool:
    """Say whether the samples have different shares of their rows in a candidate."""
    return search.measured(best.conjunction, COUNT).chi_square > CLEARLY


def left_over(search: Search, best: Candidate, rest: Mask) -> Floats:
    """Return each outcome's χ² in the other rows.

    A limit or rounding can leave their scores alone, so its own column's counts are looked at too.
    """
    scan, name = search.scan, search.scan.outcomes[best.outcome].column
    squares = scan.overall(rest)
    if own := [j for j, each in enumerate(scan.attributes) if each.name == name]:
        counts = _best_range(Search(scan, rest, np.array([COUNT]), own))
        squares[best.outcome] = max(squares[best.outcome], counts + _CLEAR / 2)
    return squares


def _best_range(search: Search) -> float:
    """Return the best χ² of one condition, less its cost among the search's own attributes."""
    table, (own, squares) = search.scan.fine, search.extended((), search.scan.fine)
    costs = table.cost[own] - np.log(len(search.scan.attributes) / len(search.attributes))
    return float(np.max(squares.max(axis=1) - 2 * costs, initial=0))


def has_changed(scan: Scan, squares: Floats, names: Collection[str], best: Candidate) -> bool:
    """Say whether some columns' χ² in the other rows is more than the candidate would leave."""
    own = [square for o, square in zip(scan.outcomes, squares, strict=True) if o.column in names]
    limit = _CLEAR + 2 * np.log(max(len(own), 1))
    return bool(max(own, default=0) > max(limit, _IN_ALL * best.chi_square))


def is_a_shift(search: Search, best: Candidate) -> bool:
    """Say whether a range's rows came or went only because its column has moved as a whole.

    A column with a floor, such as 0, shows a shift best in the rows just above it.
    """
    if best.outcome != COUNT or len(best.conjunction) > 1:
        return False
    values = np.asarray(search.scan.attributes[best.conjunction[0].attribute].read(), np.float64)
    sample, present = search.scan.design.sample, search.among & np.isfinite(values)
    a, b = (np.sort(values[present & (sample == j)]) for j in (0, 1))
    if not (len(a) and len(b)):
        return False
    # Try the shift of each quantile, and compare the distribution functions at all of them.
    cuts, moved = (each[(_QUANTILES * len(each)).astype(int)] for each in (a, b))
    moved = cuts + (moved - cuts)[:, None] + 1e-6 * np.ptp(cuts)  # so that tied values stay so
    x, y, n = a.searchsorted(cuts, "right"), b.searchsorted(moved, "right"), len(a) + len(b)
    variance = (x + y) * (n - x - y) / (n * len(a) * len(b))
    return bool(np.all((y / len(b) - x / len(a)) ** 2 <= _CLEAR * variance, axis=1).any())


def graded(scan: Scan, best: Candidate) -> list[Attribute]:
    """Return the numbers that vary within a candidate's ranges or beyond them, as no flag does."""
    pairs = ((scan.attributes[each.attribute], each) for each in best.conjunction)
    return [a for a, each in pairs if a.is_numeric and a.explained_by(each) < _OF_A_FLAG]


def is_a_change_of_slope(search: Search, best: Candidate) -> bool:
    """Say whether the outcome's covariance with a condition's column accounts for it as well."""
    scan, numeric = search.scan, graded(search.scan, best)
    if (
        best.outcome == COUNT
        or not numeric
        or not (every := SegmentContrast.within(scan.design, search.among))
    ):
        return False
    y = _centred(scan.scores[every.rows, best.outcome])
    products = (y * _centred(each.codes[every.rows]) for each in numeric)
    return any(_z(every.means(each)) ** 2 > _beyond_its_cost(best) for each in products)


def recurs_in_other_ranges(search: Search, best: Candidate, rest: Mask) -> bool:
    """Say whether the outcome also differs along the `rest` of the segment's columns.

    Noise in a column that makes a condition shows at both ends of its range, and rows that it
    moves over an edge are missing on the other side.
    """
    scan, counted = search.scan, best.outcome == COUNT
    places = [c.attribute for c in best.conjunction]
    if not (places := [j for j in places if counted or scan.attributes[j].is_numeric]):
        return False
    limit = max(_CLEAR / 2, (_IN_ALL / 4 if counted else _IN_A_RANGE) * best.chi_square)
    return _best_range(Search(scan, rest, np.union1d([COUNT], [best.outcome]), places)) > limit


def differs_from_the_rest(
    scan: Scan,
    outcome: OutcomeVariable,
    here: SegmentContrast,
    rest: Mask,
    best: Candidate,
    *,
    allowed: bool,
) -> bool:
    """Say whether no offset, factor or both, as the other rows have them, would give the change.

    An `allowed` instrument may add noise too, so the ratio of the sds says little of its gain.
    """
    there = SegmentContrast.within(scan.design, rest & outcome.present)
    if there is None or outcome.aspect == "shape":
        return False
    plain = next(each for each in scan.outcomes if each.column == outcome.column)
    values = (plain if outcome.predictors else outcome).values
    x, y = (values[each.rows].astype(np.float64).clip(-1e50, 1e50) for each in (here, there))
    if outcome.aspect == "spread":
        x, y = here.squared_deviations(x), there.squared_deviations(y)
    own, other, variances = here.means(x), there.means(y), there.means(there.squared_deviations(y))
    with np.errstate(all="ignore"):
        # Each gain with the leverage of the other rows' error on what it predicts here.
        gains = [
            (1.0, 1.0),
            (np.sqrt(variances.b / variances.a), 1 + (own.a - other.a) ** 2 / variances.a),
            (other.b / other.a if y.min() >= 0 else np.nan, (own.a / other.a) ** 2),
        ]
    gains += [(factor * gains[1][0], gains[1][1]) for factor in (1 / 3, 3) if allowed]

    def beyond(gain: float, leverage: float) -> float:
        variance = _variance_beyond(own, gain) + leverage * _variance_beyond(other, gain)
        means = own._replace(a=other.b + gain * (own.a - other.a), variance=variance)
        return _z(means) * float(np.sign(own.b - own.a))

    least = min(beyond(*each) for each in gains if np.isfinite(each).all())
    return bool(least > np.sqrt(_CLEAR + 2 * cost_of(best.conjunction)))


def _variance_beyond(means: Means, gain: float) -> float:
    """Return the variance of b − gain × a."""
    more = gain - 1
    return float(means.variance - 2 * more * means.covariance + more**2 * means.variance_of_a)


def _centred(values: np.ndarray) -> Floats:
    return values - values.mean()


def _z(means: Means) -> float:
    return float(np.nan_to_num((means.b - means.a) / np.maximum(means.variance, 1e-300) ** 0.5))
