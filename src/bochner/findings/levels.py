"""Findings within the levels of a category. A change that all levels share is one of all rows.

The thresholds choose among words for a change that a test has found. They move no p-value.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import stdtrit

from bochner._arrays import Floats, Mask, medians_by
from bochner.embeddings.summary import ratio
from bochner.findings import columns, local
from bochner.findings.kind import Change, Draft, FindingKind, Rejection
from bochner.findings.local import Place
from bochner.two_sample import levels
from bochner.two_sample.levels import LevelSums
from bochner.two_sample.local import LEVELS, MISSING, Aspect
from bochner.two_sample.scoring import ComponentTest

_RISK = 0.02  # that some level stands out from the others, where all have changed alike
_LESS = 0.5  # of a level's change, that the others may have at most


def measured(
    found: Rejection, test: ComponentTest, signal: bool, pvalue: float, alpha: float
) -> Iterator[Draft]:
    """Yield a column's change in each level that stands out, or else the shift that all share."""
    aspect, kind, measure = KINDS[found.about]
    scheme, column = test.schemes[0], slice(found.position, found.position + 1)
    largest, candidates = scheme.once(test.statistic.compute), []
    for pieces in levels.levels_in(scheme, aspect):
        contrasts = pieces.in_levels(aspect, scheme, column)
        observed = pieces.adjusted(contrasts.observed[:, 0], contrasts.n_tests)
        scores = observed.max(axis=1) * (1 + 1e-3)  # despite rounding
        pvalues = np.mean(largest.max(axis=1, keepdims=True) >= scores, axis=0).clip(pvalue)
        pvalues[scores >= largest[0, found.position]] = pvalue  # the one that was tested
        if (pvalues <= alpha).any() and not pieces.partition.cells[0]:
            mix = columns.category_shares.measure(found)
            assert mix is not None
            yield Draft(
                columns.category_shares, found.columns, mix, signal, float(*pvalues), mix.strength
            )
        elif (pvalues <= alpha).any():
            gaps = _Gaps(found, pieces, aspect, scheme, int(observed.max(axis=0).argmax()))
            n_tests = contrasts.n_tests.item() / min(pieces.prior, 1)
            chosen = gaps.standing_out(np.flatnonzero(pvalues <= alpha), n_tests)
            candidates.append((bool(chosen), scores.max(), gaps, chosen, pvalues))
    if not candidates:
        return
    *_, gaps, chosen, pvalues = max(candidates, key=lambda each: each[:2])
    for level in chosen:
        if change := measure(gaps.place([level], ~np.isin(gaps.pieces.level, chosen))):
            yield Draft(kind, found.columns, change, signal, float(pvalues[level]), change.strength)
    # Were a numeric column to move, all that depend on it would differ within its values.
    numeric = gaps.cells[0].keys() & {*found.sums.features.encoding.numeric}
    if not chosen and aspect is levels.MEAN and not numeric:
        change = shift_within(gaps.place(range(len(pvalues)), gaps.pieces.level < 0))
        yield Draft(shift_in_all, found.columns, change, signal, pvalue, change.strength)


class _Gaps:
    """The difference between the samples in each level, of what an aspect measures."""

    def __init__(
        self, found: Rejection, pieces: LevelSums, aspect: Aspect, scheme: Any, feature: int
    ) -> None:
        self.found, self.pieces, self.cells = found, pieces, pieces.partition.cells
        self.weight = self.place([], pieces.level < 0).read(aspect.name)[1]
        terms = pieces.terms(aspect, scheme, [found.position])[:, 0, feature]
        self.values = ratio(terms.astype(np.float64), self.weight)

    def place(self, some: Any, outside: Mask) -> Place:
        segment = self.cells[some[0]] if len(some) == 1 else dict.fromkeys(self.cells[0])
        inside = np.isin(self.pieces.level, some)
        return Place(self.found, self.pieces, segment, inside, outside, stands_out=True)

    def standing_out(self, significant: Any, n_tests: float) -> list[int]:
        """Return the most levels, up to half, of which even the least differs from the rest.

        A level of two categories must differ from the rest of each, or a shorter name would do.
        """
        sizes = {i: self._gap(self.pieces.level == i)[0] for i in significant.tolist()}
        order = sorted((i for i in sizes if np.isfinite(sizes[i])), key=lambda i: -abs(sizes[i]))
        for n in range(min(len(order), (len(self.cells) + 1) // 2), 0, -1):
            rests = (np.setdiff1d(each, order[:n]) for each in self._parents(order[n - 1]))
            if all(self._differs(order[n - 1], rest, n_tests) for rest in rests):
                return order[:n]
        return []

    def _parents(self, level: int) -> Iterator[list[int]]:
        """Yield the levels that are left by dropping each of a level's conditions."""
        for dropped in (own := self.cells[level]):
            kept = {name: held for name, held in own.items() if name != dropped}
            yield [i for i, cell in enumerate(self.cells) if kept.items() <= cell.items()]

    def _differs(self, level: int, rest: Any, n_tests: float) -> bool:
        """The level was the largest of many, so it needs more, unless the rest show no change."""
        here, errors, freedom = self._gap(self.pieces.level == level)
        there, of_rest, _ = self._gap(np.isin(self.pieces.level, rest))
        unchanged = abs(there) < stdtrit(freedom, 0.9) * np.linalg.norm(of_rest)
        t = stdtrit(freedom, 1 - _RISK / 2 / (1 if unchanged else n_tests))
        clear = abs(here - there) > t * np.linalg.norm(errors - of_rest)
        return bool(clear and there * here < _LESS * here**2)

    def _gap(self, inside: Mask) -> tuple[float, Floats, float]:
        """Return B less A in some pieces, each unit's error in it, and its degrees of freedom."""
        with np.errstate(all="ignore"):  # too few units give no variance
            jackknife = self.place([], inside).jackknife(self.weight * inside)
            means = jackknife.means(self.values)
            return means.b - means.a, jackknife.errors(self.values), means.degrees_of_freedom


def shift_within(place: Place) -> Change:
    """B's mean less A's, on average over the levels."""
    change = local.shift_in(place)[0]
    among = f"within the levels of {' and '.join(map(repr, place.segment))}"
    return change._replace(clause=lambda sides: f"{among}, {change.clause(sides)}")


shift_in_all = replace(local.shift, omnibus=True)


def _shift(place: Place) -> Change | None:
    """Where donors are the units, add the mean of their medians, which is what studies quote."""
    rows, pieces = place.found.sums.rows, place.pieces
    assert rows is not None
    assert isinstance(pieces, LevelSums)
    if rows.design.resampled != "groups":
        return local.measure_shift(place)
    (name,), of_row = place.found.columns, pieces.of_row
    values = place.found.sums.residuals(name)
    own = place.inside[of_row] & np.isfinite(values)
    medians = medians_by(values[own], of_row[own], len(place.inside))
    means = place.means(medians, place.read("moments")[1])[0]
    gap, units = means.b - means.a, place.found.sums.units(name)
    how = f"{units.amount(abs(gap))} {'higher' if gap > 0 else 'lower'}" if gap else "the same"
    return local.measure_shift(place, f", and the median is {how}")


KINDS: dict[str, tuple[Aspect, FindingKind, Callable[[Place], Change | None]]] = {
    "within shift": (levels.MEAN, local.shift, _shift),
    "within spread": (levels.VARIANCE, local.spread, local.measure_spread),
    "within shares": (LEVELS, local.category_shares, local.measure_shares),
    "within missingness": (MISSING, local.missingness, local.measure_missingness),
}
