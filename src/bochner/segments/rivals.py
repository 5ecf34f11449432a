"""Whether a change is a segment's own, or a change in all rows that shows best there.

These tests only discard candidates, so none of them can raise the rate of false alarms.
"""

from collections.abc import Collection

import numpy as np

from bochner._arrays import Floats, Mask
from bochner.design.design import Design
from bochner.inference.two_means import Means
from bochner.segments.conditions import cost_of
from bochner.segments.contrast import Contrast
from bochner.segments.outcomes import Outcome
from bochner.segments.scan import COUNT, Candidate, Scan, Search, chi_squares

_CLEAR = 8.0  # a χ² that chance exceeds one time in 200
# Shares of a segment's χ² that the other rows may show, since its cuts are never quite right: as
# one set, and in their best range. They are conventions; benchmarks/segments.py measures them.
_IN_ALL, _IN_A_RANGE = 0.1, 0.25


def overall(scan: Scan, rows: Mask) -> Floats:
    """Return each outcome's χ² in some rows as one set."""
    squares = chi_squares(scan.whole(rows, np.arange(len(scan.outcomes))), scan.totals(rows))[0]
    squares[COUNT] = 0
    return squares


def by_column(scan: Scan, squares: Floats) -> dict[str, float]:
    found: dict[str, float] = {}
    for outcome, square in zip(scan.outcomes, squares.tolist(), strict=True):
        found[outcome.column] = max(found.get(outcome.column, 0.0), square)
    return found


def has_changed(scan: Scan, squares: Floats, names: Collection[str], best: Candidate) -> bool:
    """Say whether some columns' χ² in the other rows is more than the candidate would leave."""
    own = [square for o, square in zip(scan.outcomes, squares, strict=True) if o.column in names]
    limit = _CLEAR + 2 * np.log(max(len(own), 1))
    return bool(max(own, default=0) > max(limit, _IN_ALL * best.chi_square))


def is_part_of_a_pattern(search: Search, design: Design, best: Candidate, rest: Mask) -> bool:
    """Say whether the outcome also differs along the `rest` of the segment's columns.

    Another slope, or noise in a column that makes a condition, shows at both ends of its range.
    """
    scan, places = search.scan, [each.attribute for each in best.conjunction]
    if best.outcome != COUNT and not (
        places := [j for j in places if scan.attributes[j].is_numeric]
    ):
        return False
    own, squares = Search(scan, rest, np.union1d([COUNT], [best.outcome]), places).extended(
        (), scan.fine
    )
    costs = scan.fine.cost[own] - np.log(len(scan.attributes) / len(places))
    if np.max(squares.max(axis=1) - 2 * costs, initial=0) > _IN_A_RANGE * best.chi_square:
        return True
    if best.outcome == COUNT or not (contrast := Contrast.within(design, rest)):
        return False
    y = _centred(scan.scores[contrast.rows, best.outcome])
    products = (y * _centred(scan.attributes[j].codes[contrast.rows]) for j in places)
    limit = max(_CLEAR + 2 * np.log(len(places)), _IN_ALL * best.chi_square)
    return any(_chi_square(contrast.means(each)) > limit for each in products)


def differs_from_the_rest(
    outcome: Outcome, values: Floats, here: Contrast, there: Contrast, best: Candidate
) -> bool:
    """Say whether no offset, factor or both, as the other rows have them, would give the change."""
    x, y = (values[each.rows].astype(np.float64).clip(-1e50, 1e50) for each in (here, there))
    if outcome.aspect == "spread":
        x, y = here.squared_deviations(x), there.squared_deviations(y)
    own, rest, variances = here.means(x), there.means(y), there.means(there.squared_deviations(y))
    with np.errstate(all="ignore"):
        gains = [1.0, np.sqrt(variances.b / variances.a), rest.b / rest.a if y.min() >= 0 else 1]

    def beyond(gain: float) -> float:
        gap = own.b - rest.b - gain * (own.a - rest.a)
        lever = max(1.0, abs(own.a - rest.a) / max(variances.a, 1e-300) ** 0.5) if gain != 1 else 1
        variance = max(gain, 1) ** 2 * (own.variance + lever**2 * rest.variance)
        return _chi_square(Means(0, gap, variance, 0, 0, 0)) * np.sign(gap * (own.b - own.a))

    least = min(beyond(gain) for gain in gains if np.isfinite(gain))
    return outcome.aspect != "shape" and least > _CLEAR + 2 * cost_of(best.conjunction)


def _centred(values: np.ndarray) -> Floats:
    return values - values.mean()


def _chi_square(means: Means) -> float:
    return float(np.nan_to_num((means.b - means.a) ** 2 / np.maximum(means.variance, 1e-300)))
