"""The kinds of finding in a part of the like rows: a stratum, or a range or level of a covariate.

Each is told only if the change is not the same everywhere. One that is has a finding of all rows.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bochner._arrays import Floats, Mask, add_by
from bochner.embeddings.feature_map import PAIR_FREQUENCIES
from bochner.embeddings.summary import ratio
from bochner.findings.columns import change_in_location, has_two_values, in_sds
from bochner.findings.kind import NOISE_COULD, Change, Draft, FindingKind, Rejection, Rule, symptoms
from bochner.inference.two_means import Jackknife, Means
from bochner.results.finding import Segment
from bochner.results.segments import as_label, in_words
from bochner.results.sizes import cohens_h
from bochner.results.units import percent
from bochner.two_sample import local
from bochner.two_sample.local import KeyedSums, LocalContrast

_CLEAR = 2.58  # Φ⁻¹(0.995). It chooses among words for a change that a test has found.
_ROUNDING = 1e-12  # of a variance


class Place(NamedTuple):
    """One `segment` of a partition, and which of its `pieces` are `inside` and `outside` that.

    It may be known that it `stands_out`: that the change in it is not the one outside.
    """

    found: Rejection
    pieces: KeyedSums
    segment: Segment
    inside: Mask
    outside: Mask
    stands_out: bool = False

    @property
    def scale(self) -> float:
        return self.found.sums.features.encoding.scale[self.found.position]

    def read(self, name: str, column: int | None = None) -> tuple[Any, Floats]:
        """Return each piece's means of a column's features, and the weight behind them."""
        sums, present = self.pieces.sums[name]
        j = self.found.position if column is None else column
        weight = np.broadcast_to(present, (*sums.shape[:2], 1))[:, j]
        return ratio(sums[:, j], weight), weight[:, 0]

    def means(self, values: Floats, weight: Floats) -> tuple[Means, Means]:
        """Average the pieces' values in the segment, and in the rest, over one mix of cells."""
        with np.errstate(all="ignore"):  # too few rows give no variance
            here, there = (
                self.jackknife(weight * own).means(values) for own in (self.inside, self.outside)
            )
        return here, there

    def jackknife(self, weight: Floats) -> Jackknife:
        pieces, groups = self.pieces, self.found.sums.random_groups
        cluster = groups.bootstrap_cluster[pieces.group] if groups.paired else pieces.group
        return Jackknife(pieces.sample, weight * pieces.balance, pieces.cell, cluster)

    def own_means(self, values: Floats, weight: Floats) -> Floats:
        """Return for each piece the mean of its sample and cell."""
        sums = (self.pieces.total(each, by_sample=True) for each in (weight * values, weight))
        return ratio(*sums)[self.pieces.own_cell]

    def squared_deviations(self, column: int | None = None) -> tuple[Floats, Floats]:
        """Return each piece's mean square about that mean, and its weight."""
        moments, weight = self.read("moments", column)
        mean = self.own_means(moments[:, 0], weight)
        return (moments[:, 1] - mean * (2 * moments[:, 0] - mean)).clip(0), weight

    def heterogeneity(self, values: Floats, weight: Floats, variance: Any) -> tuple[float, int]:
        """Return how the cells' differences vary, over the `variance` of a row's value."""
        pieces, sides = self.pieces, np.c_[1 - self.pieces.sample, self.pieces.sample]
        totals = pieces.total(sides * weight[:, None])
        gaps = np.diff(ratio(pieces.total(sides * (weight * values)[:, None]), totals))[:, 0]
        precisions = ratio(totals.prod(axis=1), totals.sum(axis=1))
        between = np.cov(gaps, aweights=precisions, ddof=0)
        return float(between / max(variance, _ROUNDING)), int(np.count_nonzero(precisions)) - 1

    def told(self, change: Change, elsewhere: str = "") -> Change:
        """Say where a change is, and what is true `elsewhere`."""
        where = partial(in_words, self.segment, self.found.sums.details_of_segments)
        n_rows = int(self.pieces.n_rows @ (self.inside * self.pieces.sample))
        rest = elsewhere and f"; on average over the other rows, {elsewhere}"
        return change._replace(
            # The effect size has a term for a column's relation to one of the table's categories.
            heterogeneity=None if self.stands_out else change.heterogeneity,
            clause=lambda sides: f"{where(n_rows, sides[1])}, {change.clause(sides)}{rest}",
            segment=self.segment,
        )


def locate(found: Rejection, aspect: LocalContrast) -> Place | None:
    """Return the segment that stands out most, from no change and from one common change."""
    scheme, column, best = found.null, [found.position], list[tuple[float, Place]]()
    assert scheme is not None
    for each in local.cells_of(scheme.sources):
        terms = each.terms(aspect, scheme, column)
        draws, variances = each.contrasts(terms, scheme)
        left = [each.squares(r, variances) for r in _residuals(each, terms, draws, variances)]
        if min(local.z_scores(iter([own]), scheme)[0, 0] for own in left) > _CLEAR:
            scores = (each.squares(draws[:, :1], variances) + left[0][:, :1])[:, 0, 0]
            inside = each.partition.members(top := int(scores.argmax()))[each.cell]
            best.append(
                (scores[top], Place(found, each, each.partition.segment(top), inside, ~inside))
            )
    return max(best, key=lambda each: each[0])[1] if best else None


def _residuals(
    pieces: KeyedSums, terms: Floats, draws: Floats, variances: Floats
) -> Iterator[Floats]:
    """Yield the cells' contrasts less one common change, as in Cochran's Q, on two scales.

    That change is of one size, or in proportion to the variance, as that of a share is under one
    odds ratio (Breslow and Day, 1980).
    """
    weight, squared_weight = add_by(pieces.weights, pieces.cell).T
    in_b = np.bincount(pieces.cell, pieces.weights[:, 0] * pieces.sample)
    precision = (in_b * (1 - in_b / weight))[:, None, None, None]
    of_a_row = (add_by(terms**2, pieces.cell) / squared_weight[:, None, None])[:, None]
    for expected in (precision, precision * of_a_row):
        trust = ratio(expected * np.ones_like(variances), variances)
        yield draws - expected * ratio(np.sum(trust * draws, 0), np.sum(trust * expected, 0))


def _differ(here: Means, there: Means) -> bool:
    """Whether two differences are clearly not the same."""
    gap, variance = (here.b - here.a) - (there.b - there.a), here.variance + there.variance
    return bool(abs(gap) > _CLEAR * max(variance, _ROUNDING) ** 0.5)


def _relative(means: Means) -> Means:
    """Return B's mean as a multiple of A's, with its variance by the delta method."""
    change = (means.b - means.a) / (a := max(means.a, _ROUNDING))
    variance = means.variance - 2 * change * means.covariance + change**2 * means.variance_of_a
    return means._replace(a=1.0, b=1 + change, variance=variance / a**2)


def _interval(means: Means, scale: float = 1.0) -> tuple[float, float]:
    with np.errstate(all="ignore"):  # the relative change, which is not used, may have no limits
        limits = means.limits()
    return float(scale * limits.low), float(scale * limits.high)


def _elsewhere(means: Means, amount: Callable[[float], str]) -> str:
    low, high = _interval(means)
    if not (low > 0 or high < 0):
        return "no change is clear"
    return f"it is {amount(abs(means.b - means.a))} {'higher' if low > 0 else 'lower'}"


def _of_part(
    name: str,
    statistic: str,
    aspect: LocalContrast,
    measure: Callable[[Place], Change | None],
    **traits: Any,
) -> FindingKind:
    """Declare the kind that has the `name` of a finding of all rows, and follows a `statistic`."""

    def located(found: Rejection) -> Change | None:
        return measure(place) if (place := locate(found, aspect)) else None

    return FindingKind(name, located, (f"local {statistic}",), **traits)


def _nearby(rule: Rule) -> Rule:
    """A change in one level explains nothing in another."""

    def explains(cause: Draft, other: Draft) -> bool:
        here, there = cause.change.segment or {}, other.change.segment or {}
        shared = (n for n in here.keys() & there.keys() if not isinstance(here[n], tuple))
        return all(here[name] == there[name] for name in shared) and rule(cause, other)

    return explains


def _weaker(kind: str) -> Rule:
    return _nearby(lambda cause, other: other.kind.name == kind and cause.outweighs(other))


def shift_in(place: Place) -> Change:
    """B's mean less A's inside. A level that the user named quotes its estimate."""
    sums, (name,), (moments, weight) = place.found.sums, place.found.columns, place.read("moments")
    here, scale = place.means(moments[:, 0], weight)[0], place.scale
    squares = place.squared_deviations()[0]
    sd = scale * float(np.mean(place.means(squares, weight)[0][:2])) ** 0.5
    size, interval = scale * float(here.b - here.a), _interval(here, scale)
    row = sums.estimates_by_segment.get((as_label(place.segment), name))
    if row and row.interval and row.difference:
        size, interval = row.difference, row.interval
    change = change_in_location(f"the mean of {name!r} is", sums.units(name), size, sd, interval)
    within = np.average(squares, weights=weight)
    return change._replace(heterogeneity=place.heterogeneity(moments[:, 0], weight, within))


def measure_shift(place: Place, more: str = "") -> Change | None:
    """The same, with `more` words and the shift outside, unless that is alike."""
    moments, weight = place.read("moments")
    here, there = place.means(moments[:, 0], weight)
    if not (place.stands_out or _differ(here, there)):
        return None
    change, units = shift_in(place), place.found.sums.units(*place.found.columns)
    fuller = change._replace(clause=lambda sides: change.clause(sides) + more)
    return place.told(fuller, _elsewhere(there, lambda gap: units.amount(place.scale * gap)))


def measure_spread(place: Place) -> Change | None:
    """The sd of the noise that B would have to have more than A; negative if A has more."""
    found = place.found
    if has_two_values(found.sums, *found.columns):
        return None
    here, there = place.means(*(squares := place.squared_deviations()))
    if not (
        (place.stands_out or _differ(here, there)) and _differ(_relative(here), _relative(there))
    ):
        return None
    (name,), scale = found.columns, place.scale
    amount, (x, y) = found.sums.units(name).amount, scale * np.sqrt([here[:2], there[:2]])
    subject = f"the sd of {name!r}" + " among like rows" * found.sums.has_covariates
    size = scale * np.sign(here.b - here.a) * abs(here.b - here.a) ** 0.5
    change = Change(
        float(size),
        lambda sides: f"{subject} is {amount(x[0])} in {sides[0]} and {amount(x[1])} in {sides[1]}",
        in_sds(2**0.5 * np.ptp(x), x.mean()),
        heterogeneity=place.heterogeneity(*squares, 2 * np.average(squares[0], 0, squares[1]) ** 2),
    )
    return place.told(change, f"it is {amount(y[0])} and {amount(y[1])}")


def measure_shares(place: Place) -> Change | None:
    """The change in share of the level that stands out most."""
    found = place.found
    (name,), (shares, weight) = found.columns, place.read("levels")
    levels = found.sums.features.encoding.levels
    places = local.commonest(found.sums.sources[0])[found.position]
    gaps = [place.means(each, weight)[0] for each in shares.T[places >= 0]]
    sizes = [(cohens_h(np.clip(each[:2], 0, 1)).round(6), each.b > each.a) for each in gaps]
    top = sizes.index(max(sizes))  # of two levels, the one that gains
    level = [level for own in levels.values() for level in own][places[top]]
    return _in_share(place, f"{name!r} is {level!r}", shares[:, top], weight)


def measure_missingness(place: Place) -> Change | None:
    """The change in the share of cells that are missing."""
    shares, weight = place.read("missing")
    return _in_share(place, f"{place.found.columns[0]!r} is missing", shares[:, 0], weight)


def _in_share(place: Place, event: str, shares: Floats, weight: Floats) -> Change | None:
    here, there = place.means(shares, weight)
    if not (place.stands_out or _differ(here, there)):
        return None
    (x, y), (low, high) = np.clip([here[:2], there[:2]], 0, 1), np.clip(_interval(here), -1, 1)
    own = place.own_means(shares, weight)
    change = Change(
        float(x[1] - x[0]),
        lambda sides: f"{event} in {percent(x[0])} of {sides[0]} and {percent(x[1])} of {sides[1]}",
        float(cohens_h(x)),
        (float(low), float(high)),
        heterogeneity=place.heterogeneity(shares, weight, np.average(own * (1 - own), 0, weight)),
    )
    return place.told(change, f"it is so in {percent(y[0])} and {percent(y[1])}")


def _measure_shape(place: Place) -> Change | None:
    """Half the gap between the characteristic functions: a share of rows that must have moved."""
    found = place.found
    if has_two_values(found.sums, *found.columns):
        return None
    phi, weight = place.read("axes")
    parts = (place.means(each, weight)[0] for each in (phi[:, 1].real, phi[:, 1].imag))
    size = float(np.hypot(*(each.b - each.a for each in parts))) / 2
    name = found.columns[0]
    return place.told(Change(size, lambda sides: f"{name!r} has another shape in {sides[1]}"))


def _measure_dependence(place: Place) -> Change | None:
    """B's correlation less A's, as normal columns with these characteristic functions have it."""
    found = place.found
    pair, encoding = found.sums.features.pairs[found.position], found.sums.features.encoding
    phi, weight = place.read("pairs")
    real, imag = (
        np.array([place.means(each, weight)[0][:2] for each in part.T])
        for part in (phi.real, phi.imag)
    )
    summed, subtracted = np.log(np.hypot(real, imag).clip(1e-9))
    covariances = (subtracted - summed) / (2 * PAIR_FREQUENCIES[0, 0] ** 2)
    first, second = found.columns
    if pair.max() < len(encoding.numeric):
        variances = [place.means(*place.squared_deviations(j))[0][:2] for j in pair]
        covariances = ratio(covariances, np.prod(variances, axis=0) ** 0.5).clip(-1, 1)
    text = f"{first!r} and {second!r} are related in another way"
    return place.told(Change(float(np.diff(covariances)[0]), lambda sides: f"{text} in {sides[1]}"))


shift = _of_part(
    "shift",
    "shift",
    local.LOCATION,
    measure_shift,
    explains=_nearby(symptoms("spread", "shape", if_stronger=["shift"])),
)
spread = _of_part(
    "spread", "spread", local.SPREAD, measure_spread, caveat=NOISE_COULD, explains=_weaker("spread")
)
category_shares = _of_part(
    "category_shares",
    "shares",
    local.LEVELS,
    measure_shares,
    explains=_nearby(symptoms(if_stronger=["category_shares"])),
    adjustable=False,
)
missingness = _of_part(
    "missingness",
    "missingness",
    local.MISSING,
    measure_missingness,
    explains=_weaker("missingness"),
    adjustable=False,
)
shape = _of_part("shape", "shape", local.SHAPE, _measure_shape, omnibus=True)
dependence = _of_part(
    "dependence", "dependence", local.PAIRS, _measure_dependence, caveat=NOISE_COULD, omnibus=True
)
KINDS: tuple[FindingKind, ...] = shift, spread, category_shares, missingness, shape, dependence
