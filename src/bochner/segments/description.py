"""The shortest description of a conjunction's rows, with round numbers for its cuts."""

from itertools import combinations
from typing import Any

import numpy as np

from bochner._arrays import Floats, Mask
from bochner._compute.scan import binned_sums
from bochner.data.columns import in_range, is_missing
from bochner.embeddings.grid import Grid
from bochner.results.finding import Segment
from bochner.segments.conditions import Attribute, Condition
from bochner.segments.rivals import CLEARLY, by_column
from bochner.segments.scan import COUNT, Candidate, Search

# Other rows have changed too if they have this much of a segment's change, and a standard error
# more. It was tuned on the incidents of benchmarks/segments.py.
_ALSO = 0.2
_ANY = -np.inf, np.inf
_CUTS = 64  # that each end of a range is chosen from
_COST_OF_AN_END = 5.0  # in χ²; about the most that chance gains by cutting off some rows
_SHARE_OF_AN_END = 0.05  # or this much of the χ², which some rows that show less would cost
_AS_GOOD = 2.0  # in χ², where a strong change has about 1 for each row


def shortest(search: Search, best: Candidate) -> Candidate:
    """Drop each condition that leaves out rows which have changed too, if by less."""
    scan, inside, outcomes = search.scan, search.rows_of(best), search.only(best.outcome).outcomes

    def effect(rows: Mask) -> float:
        """Return the change in sds of the rows' scores, or for their count in its logarithm."""
        first, second = scan.whole(rows, outcomes)[0].swapaxes(0, 1)
        if best.outcome == COUNT:
            return float(np.diff(np.log((first[:, 0] + 0.5) / search.totals))[0].clip(-2, 2))
        means, squares = (each[:, 1] / first[:, 0].clip(1e-9) for each in (first, second))
        return float(np.diff(means)[0] / np.sqrt(max(np.mean(squares - means**2), 1)))

    def has_changed_too(shorter: Candidate) -> bool:
        others = search.rows_of(shorter) & ~inside
        if effect(others) / (effect(inside) or np.inf) > _ALSO + best.chi_square**-0.5:
            return True
        # Along a number, one change can take many forms: a factor raises and lowers values.
        (dropped,) = {*best.conjunction} - {*shorter.conjunction}
        column, limit = scan.outcomes[best.outcome].column, _ALSO**2 * search.plain(best)
        is_numeric = scan.attributes[dropped.attribute].is_numeric
        return is_numeric and by_column(scan, scan.overall(others))[column] > CLEARLY + limit

    parents = filter(None, combinations(best.conjunction, len(best.conjunction) - 1))
    for shorter in sorted((search.measured(c, best.outcome) for c in parents), reverse=True):
        if shorter.score > 0 and has_changed_too(shorter):
            return shortest(search, shorter)
    return best


def describe(search: Search, best: Candidate) -> tuple[Segment, Mask]:
    """Return the segment and its rows. Each range's ends are set anew, between any two values."""
    own = search.only(best.outcome)
    attributes = {each: search.scan.attributes[each.attribute] for each in best.conjunction}
    masks = {each: attribute.holds(each) for each, attribute in attributes.items()}
    held = {each: attributes[each].read()[[masks[each].argmax()]].tolist()[0] for each in masks}
    numeric = [each for each in masks if attributes[each].is_numeric]
    for condition in numeric + numeric[:-1]:  # the first are set again, beside better others
        others = np.all([search.among, *(masks[c] for c in masks if c != condition)], axis=0)
        column = np.asarray(attributes[condition].read())
        ends = _ends(own, attributes[condition], condition, others)
        masks[condition] = in_range(column, ends) if ends != _ANY else np.ones_like(others)
        values = column[masks[condition]]
        held[condition] = values[0].item() if (values == values[0]).all() else ends
    segment = {attributes[each].name: own for each, own in held.items() if own != _ANY}
    return segment, np.all([search.among, *masks.values()], axis=0)


def _ends(search: Search, attribute: Attribute, condition: Condition, rows: Mask) -> Any:
    """Score all ranges whose ends are near the condition's, and take the roundest of the best."""
    scan, rows = search.scan, rows & ~is_missing(attribute.read())
    values, codes = np.asarray(attribute.read())[rows], attribute.codes[rows].astype(int)
    margin = 1 + (condition.stop - condition.first) // 2
    near = np.minimum(np.abs(codes - condition.first), np.abs(codes - condition.stop)) <= margin
    if not near.any():
        return _ANY
    grid = Grid.fit(values[near], _CUTS)
    bins = np.unique(grid.cells(values) // 2, return_inverse=True)[1]
    lowest, highest = np.full((2, n := int(bins.max()) + 1), [[np.inf], [-np.inf]])
    np.minimum.at(lowest, bins, values)
    np.maximum.at(highest, bins, values)

    weights = scan.weights[rows] if len(scan.weights) else scan.weights
    places = np.arange(len(bins)), int(rows[: scan.n_first].sum()), weights
    keys = bins.astype(np.uint16)[None], np.zeros(1, int), np.arange(n, dtype=np.int32)[None]
    sums = binned_sums(scan.scores[rows], search.outcomes, *places, *keys)
    first, stop = np.triu_indices(n + 1, 1)
    squares = search.chi_squares(sums, np.c_[first, stop])[:, -1]
    squares -= max(_COST_OF_AN_END, _SHARE_OF_AN_END * squares.max()) * (
        (first > 0) * 1 + (stop < n)
    )
    good, top = squares >= squares.max() - _AS_GOOD, squares.argmax()

    def cut(own: Any, other: Any, unbounded: float) -> float:
        if own[top] in (0, n):
            return unbounded
        alike = own[good & (other == other[top]) & (own % n > 0)]
        return roundest(highest[alike.min() - 1], lowest[alike.max()])

    return cut(first, stop, -np.inf), cut(stop, first, np.inf)


def roundest(low: float, high: float) -> float:
    """Return a number with the fewest digits, from `low` to below `high`.

    >>> roundest(58.3, 61.9), roundest(0.231, 0.27), roundest(-3, 8), roundest(2, 3)
    (60.0, 0.25, 0.0, 2.0)
    """
    for digits in range(-int(np.log10(max(abs(low), abs(high))) // 1) - 1, 330):
        unit = 10.0**-digits
        around: Floats = (low / 2 + high / 2) // unit + np.array([0, 1])
        for each in sorted(around, key=lambda k: (k % 5 > 0, abs(k * unit - low / 2 - high / 2))):
            if low <= (value := round(float(each * unit), digits)) < high:
                return value + 0.0
        if unit < np.spacing(abs(low)):
            break
    return float(low)
