"""Findings within the levels of a category. A change that all levels share is one of all rows.

The thresholds choose among words for a change that a test has found. They move no p-value.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import stdtrit

from bochner._arrays import Floats, medians_by
from bochner.embeddings.summary import ratio
from bochner.findings import local
from bochner.findings.columns import category_shares
from bochner.findings.kind import Change, Draft, FindingKind, Rejection
from bochner.findings.local import Place
from bochner.two_sample import levels
from bochner.two_sample.level_sums import LevelSums
from bochner.two_sample.local import LEVELS, MISSING, LocalContrast
from bochner.two_sample.scoring import ComponentTest

_RISK = 0.02  # that some level stands out from the others, where all have changed alike
_LESS = 0.5  # of a level's change, that the others may have at most


def measured(
    found: Rejection, test: ComponentTest, signal: bool, pvalue: float, alpha: float
) -> Iterator[Draft]:
    """Yield a column's change in each level that stands out, or else the change of all rows."""
    aspect, kind, measure = KINDS[found.about]

    def drafted(kind: FindingKind, change: Change | None, pvalue: float) -> Iterator[Draft]:
        if change:
            yield Draft(kind, found.columns, change, signal, float(pvalue), change.strength)

    partitions = []
    for pieces in levels.levels_in(test.schemes[0], aspect):
        if not len((gaps := _Gaps(found, test, pieces, pvalue, alpha)).significant):
            continue
        if gaps.cells[0]:
            partitions.append(gaps)
        else:
            yield from drafted(category_shares, category_shares.measure(found), gaps.pvalues[0])
    if not partitions:
        return
    gaps = max(partitions, key=lambda each: (bool(each.standing_out), each.scores.max()))
    chosen = gaps.standing_out
    # Were a numeric column to move, all that depend on it would differ within its values.
    numeric = gaps.cells[0].keys() & {*found.sums.features.encoding.numeric}
    if not chosen and aspect is levels.MEAN and not numeric:
        shared = _shared_shift(gaps.place(range(len(gaps.cells)), ()))
        yield from drafted(shift_in_all, shared, pvalue)
        top = int(gaps.scores.argmax())
        alone = not shared and not gaps.by_a_gain(top, np.setdiff1d(range(len(gaps.cells)), top))
        chosen = [top] * alone
    for level in chosen:
        others = np.setdiff1d(range(len(gaps.cells)), chosen)
        yield from drafted(kind, measure(gaps.place([level], others)), gaps.pvalues[level])


class _Gaps:
    """The difference between the samples in each level of a partition, of what a test measures.

    The `pvalues` are adjusted over all levels and columns, and none is below that of the column.
    """

    def __init__(
        self, found: Rejection, test: ComponentTest, pieces: LevelSums, pvalue: float, alpha: float
    ) -> None:
        self.found, self.pieces, self.cells = found, pieces, pieces.partition.cells
        self.aspect, self.scheme, j = KINDS[found.about][0], test.schemes[0], found.position
        contrasts = levels.contrasts_in(pieces, self.aspect, self.scheme, slice(j, j + 1))
        scores = levels.adjusted(contrasts.observed[:, 0], contrasts.n_tests / pieces.prior)
        self.n_tests = contrasts.n_tests.item() / min(pieces.prior, 1)
        self.feature = scores.max(axis=0).argmax()
        self.scores = scores.max(axis=1) * (1 + 1e-3)  # so that rounding loses no tie
        largest = self.scheme.once(test.statistic.compute)
        self.pvalues = np.mean(largest.max(axis=1)[:, None] >= self.scores, axis=0).clip(pvalue)
        self.pvalues[self.scores >= largest[0, j]] = pvalue
        self.significant = np.flatnonzero(self.pvalues <= alpha)

    def place(self, inside: Any, outside: Any) -> Place:
        """Set some levels beside some others."""
        segment = self.cells[inside[0]] if len(inside) == 1 else dict.fromkeys(self.cells[0])
        here, there = (np.isin(self.pieces.level, each) for each in (inside, outside))
        return Place(self.found, self.pieces, segment, here, there, stands_out=True)

    @cached_property
    def standing_out(self) -> list[int]:
        """The most levels, up to half, of which even the least differs from the rest.

        A level of two categories must differ from the rest of each, or a shorter name would do.
        """
        sizes = {i: abs(self._gap([i])[0]) for i in self.significant.tolist()}
        order = sorted((i for i in sizes if np.isfinite(sizes[i])), key=lambda i: -sizes[i])
        for n in range(min(len(order), (len(self.cells) + 1) // 2), 0, -1):
            rests = (np.setdiff1d(each, order[:n]) for each in self._parents(order[n - 1]))
            if all(self._differs(order[n - 1], rest) for rest in rests):
                return order[:n]
        return []

    def _parents(self, level: int) -> Iterator[list[int]]:
        """Yield the levels that are left by dropping each of a level's conditions."""
        for dropped in (own := self.cells[level]):
            kept = {name: held for name, held in own.items() if name != dropped}
            yield [i for i, cell in enumerate(self.cells) if kept.items() <= cell.items()]

    def _differs(self, level: int, rest: Any) -> bool:
        """The level was the largest of many, so it needs more, unless the rest show no change."""
        here, errors, freedom = self._gap([level])
        there, of_rest, _ = self._gap(rest)
        unchanged = abs(there) < stdtrit(freedom, 0.9) * np.linalg.norm(of_rest)
        t = stdtrit(freedom, 1 - _RISK / 2 / (1 if unchanged else self.n_tests))
        clear = abs(here - there) > t * np.linalg.norm(errors - of_rest)
        return bool(clear and there * here < _LESS * here**2 and not self.by_a_gain(level, rest))

    def by_a_gain(self, level: int, rest: Any) -> bool:
        """Whether the factor that has widened the rest gives most of a level's further shift."""
        if self.aspect is not levels.MEAN:
            return False
        place = self.place([level], rest)
        moments, weight = place.read("moments")
        here, there = place.means(moments[:, 0], weight)
        variances = place.means(*place.squared_deviations())[1]
        gain = ratio(np.array(variances.b), np.array(variances.a)) ** 0.5
        further, expected = (here.b - here.a) - (there.b - there.a), (gain - 1) * (here.a - there.a)
        return bool(abs(further - expected) < _LESS * abs(further))

    def _gap(self, some: Any) -> tuple[float, Floats, float]:
        """Return B less A in some levels, each unit's error in it, and its degrees of freedom."""
        place, (values, weight) = self.place(some, ()), self._of_pieces
        with np.errstate(all="ignore"):  # too few units give no variance
            means = (jackknife := place.jackknife(weight * place.inside)).means(values)
            return means.b - means.a, jackknife.errors(values), means.degrees_of_freedom

    @cached_property
    def _of_pieces(self) -> tuple[Floats, Floats]:
        """Each piece's value, about the mean of its cell, and its weight."""
        weight = self.pieces.sums[self.aspect.name][1][:, self.found.position, 0]
        terms = self.pieces.terms(self.aspect, self.scheme, [self.found.position])
        return ratio(terms[:, 0, self.feature], weight), weight


def _shared_shift(place: Place) -> Change | None:
    """B's mean less A's on average over the levels, if that is clear."""
    change = local.shift_in(place)
    if not (change.interval and np.prod(change.interval) > 0):
        return None
    among = f"within the levels of {' and '.join(map(repr, place.segment))}"
    return change._replace(
        clause=lambda sides: f"{among}, {change.clause(sides)}", heterogeneity=None
    )


shift_in_all = replace(local.shift, omnibus=True)


def _shift(place: Place) -> Change | None:
    """Where donors are the units, add the mean of their medians, which is what studies quote."""
    rows, pieces = place.found.sums.rows, place.pieces
    assert isinstance(pieces, LevelSums)
    if rows is None or pieces.of_row is None or rows.design.resampled != "groups":
        return local.measure_shift(place)
    (name,), of_row = place.found.columns, pieces.of_row
    values = place.found.sums.residuals(name)
    own = place.inside[of_row] & np.isfinite(values)
    medians = medians_by(values[own], of_row[own], len(place.inside))
    means = place.means(medians, place.read("moments")[1])[0]
    gap, units = means.b - means.a, place.found.sums.units(name)
    how = f"{units.amount(abs(gap))} {'higher' if gap > 0 else 'lower'}" if gap else "the same"
    return local.measure_shift(place, f", and the median is {how}")


KINDS: dict[str, tuple[LocalContrast, FindingKind, Callable[[Place], Change | None]]] = {
    "within shift": (levels.MEAN, local.shift, _shift),
    "within spread": (levels.VARIANCE, local.spread, local.measure_spread),
    "within shares": (LEVELS, local.category_shares, local.measure_shares),
    "within missingness": (MISSING, local.missingness, local.measure_missingness),
}
