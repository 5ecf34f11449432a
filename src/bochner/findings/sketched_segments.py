"""The segments in which two sketches differ, with p-values that allow for all that were tried.

The p-value is a weighted Bonferroni bound, as it is for rows. The other steps only discard.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice

import numpy as np
from scipy.special import log_ndtr

from bochner._arrays import Floats, Mask
from bochner.data.encoding import Encoding
from bochner.data.table import About
from bochner.findings.columns import category_shares, change_in_missing, missingness
from bochner.findings.kind import Change, Draft, FindingKind
from bochner.findings.segments import change_in_rows_of, placed, share
from bochner.findings.waves import OF_VALUES, cause_of
from bochner.results.finding import Segment
from bochner.results.units import Units
from bochner.segments.sketched import SketchedSegments
from bochner.sketches.segments import COUNT, Aspect, SegmentMap

# Conventions, which decide what is a segment's own change. They cannot raise the level.
_MOST_FINDINGS = 5
_MOST = 0.8  # of the rows: more are no segment
_CLEAR = 12.0  # a χ² that chance exceeds one time in 2,000
_IN_THE_REST = 0.2  # of the segment's change, that the others may have, as no cut is quite right
_PATTERN = 0.25  # of the segment's χ², and of the other rows, that other cells need to make one
_DRASTIC = 2.0  # times as common, from which on one level is a segment that came or went


def drafts_of_sketches(both: SketchedSegments, encoding: Encoding, offsets: bool) -> list[Draft]:
    """The `encoding` names the levels. With `offsets`, the other rows may have shifted too."""
    with np.errstate(all="ignore"):  # what has too few rows becomes NaN, and is not tested
        return [*islice(_Search(both, both.map, encoding, offsets).run(), _MOST_FINDINGS)]


@dataclass(frozen=True, eq=False)
class _Search:
    """Segments are numbered by i, and aspects by k."""

    both: SketchedSegments
    map: SegmentMap
    encoding: Encoding
    offsets: bool

    def run(self) -> Iterator[Draft]:
        """Try the best segment of each aspect, and after a find, those that lie apart from it."""
        lengths = self.map.segments.n_conditions
        counts = np.bincount(lengths)  # each length has the same prior, and so has each aspect
        n_tried = counts[lengths] * np.count_nonzero(counts) * self.both.cells.varies.sum()
        log_p = log_ndtr(-self._z) + np.log(2 * n_tried[:, None])
        while log_p.min() < 0:
            i, k = map(int, np.unravel_index(log_p.argmin(), log_p.shape))
            if not (draft := self._verified(i, k, float(np.exp(max(log_p[i, k], -690))))):
                log_p[:, k] = 0
                continue
            yield draft
            own = self.map.aspects[k]
            moved = np.array([self._may_move(own, each) for each in self.map.aspects])
            log_p[np.outer(~self.map.segments.apart_from(i), moved)] = 0
            log_p[self._keyed_by("" if own == COUNT else draft.columns[0])] = 0

    @cached_property
    def _z(self) -> Floats:
        """A segment must differ between the samples, and do so beyond what the other rows do."""
        inside, outside = self.both.inside, self.both.outside
        t = inside.gap / inside.error
        beyond = (inside.gap - outside.gap) / np.hypot(inside.error, outside.error)
        t[:, 1:] = np.minimum(np.abs(t), beyond * np.sign(t))[:, 1:].clip(0)
        shares = np.minimum(inside.a, inside.b)[:, :1] / self.both.precision
        separate = np.transpose([~self._keyed_by(each.column) for each in self.map.aspects])
        return inside.normal_scores(t) * separate * (shares < _MOST)

    def _keyed_by(self, name: str) -> Mask:
        return self.map.segments.members[:, self.map.keyed_by(name)].sum(axis=1) > 0

    def _verified(self, i: int, k: int, pvalue: float) -> Draft | None:
        aspect, segment = self.map.aspects[k], self.map.conditions(i, self.encoding)
        ranges = [name for name in segment if name in self.map.numbers.numeric]
        if self._is_part_of_a_pattern(i, k, bool(ranges)) or self._has_a_simpler_rival(i, k):
            return None
        if not (found := self._measured(i, aspect, segment)):
            return None
        kind, change, aspect = found
        if self._has_changed_elsewhere(i, k, aspect, ranges):
            return None
        counted = aspect == COUNT
        names = tuple(segment) if counted else (aspect.column,)
        signal = not ranges if counted else aspect.name != "spread"
        strength = float(self._z[i, k] / self.both.precision**0.5)
        confined = filter(partial(self._accounts_for, i), self.map.columns if counted else names)
        change = change._replace(segment=segment)
        return Draft(kind, names, change, signal, pvalue, strength, parts=frozenset(confined))

    def _means(self, i: int, aspect: Aspect) -> Floats:
        """Return B's mean, A's, and the standard error of their difference."""
        inside, k = self.both.inside, self.map.aspects.index(aspect)
        weight = self.both.precision if aspect == COUNT else inside.precision[i, k]
        return np.array([inside.b[i, k], inside.a[i, k], inside.variance[i, k] ** 0.5]) / weight

    def _measured(
        self, i: int, aspect: Aspect, segment: Segment
    ) -> tuple[FindingKind, Change, Aspect] | None:
        """Return too the aspect that has changed, which may be of another column."""
        details, counts = self.both.pairs[0][0].details, self.both.n_rows(i)
        if aspect.name in OF_VALUES:
            cause = cause_of(aspect, partial(self._means, i), self.map, segment)
            units = Units(details.get(cause.aspect.column, About()))
            kind, change = cause.told(self.map, units, self.both.sums(i, 1))
            return (
                None
                if cause.given
                else (kind, placed(change, segment, details, counts[1]), cause.aspect)
            )
        b, a, error = self._means(i, aspect)
        shares, interval = np.clip([a, b], 0, 1), (b - a - 1.96 * error, b - a + 1.96 * error)
        if aspect != COUNT:
            change = change_in_missing(aspect.column, shares)._replace(interval=interval)
            return missingness, placed(change, segment, details, counts[1]), aspect
        if len(segment) == 1 and not _DRASTIC * min(a, b) < max(a, b) < 0.5:
            return None
        change = change_in_rows_of(segment, details, shares, counts)
        is_level = len(segment) == 1 and next(iter(segment)) in self.encoding.levels
        return category_shares if is_level else share, change._replace(interval=interval), aspect

    def _has_a_simpler_rival(self, i: int, k: int) -> bool:
        """Say whether the shares of one of its columns alone show half as much as its count."""
        boxes, lengths = self.map.segments.boxes, self.map.segments.n_conditions
        alone = (lengths == 1) & np.isin(boxes[:, 0, 0], boxes[i, :, 0])
        is_crossing = self.map.aspects[k] == COUNT and lengths[i] > 1
        return bool(is_crossing and 2 * self._z[alone, k].max(initial=0) ** 2 > self._z[i, k] ** 2)

    def _is_part_of_a_pattern(self, i: int, k: int, has_ranges: bool) -> bool:
        """Say whether the other cells of the segment's keys differ among themselves.

        A few levels that do are faults of their own, unless it is their rows that have moved.
        """
        cells, others = self.both.cells, self.map.beside(i)
        if is_count := self.map.aspects[k] == COUNT:
            (b, a, _), precision = self._means(i, COUNT), self.both.precision
            left = (cells.b - cells.a * (1 - b) / (1 - a))[others, k] / precision
        else:
            left = cells.gap[others, k] - self.both.outside.gap[i, k]
        excess = (np.nan_to_num(left / cells.error[others, k]) ** 2 - _CLEAR).clip(0)
        rows = cells.a[others, 0] @ (excess > 0) / (self.both.precision - self.both.inside.a[i, 0])
        widespread = is_count or has_ranges or rows > _PATTERN
        return bool(widespread and excess.sum() > _PATTERN * self._z[i, k] ** 2)

    def _has_changed_elsewhere(self, i: int, k: int, own: Aspect, ranges: list[str]) -> bool:
        """Say whether its column has changed in the other rows, or one of its ranges' in all."""
        inside, outside, square = self.both.inside, self.both.outside, self._z[i, k] ** 2
        large = np.abs(outside.gap[i]) > _IN_THE_REST * abs(inside.gap[i, k])
        in_rest = large & (outside.chi_squares[i] > _CLEAR)
        # A segment that comes or goes changes its own columns, but less clearly than its count.
        limit = max(_CLEAR, square * (_PATTERN if own == COUNT else _IN_THE_REST**2))
        in_all = self.both.cells.chi_squares[0] > limit
        for each, rest, whole in zip(self.map.aspects, in_rest, in_all, strict=True):
            allowed = self.offsets and each.name == "location"
            alike = (each.name in OF_VALUES) == (own.name in OF_VALUES) and each != COUNT
            if rest and each.column == own.column and alike and not allowed:
                return True
            if whole and each.column in ranges and not self.map.is_residual(each):
                return True
        return False

    def _accounts_for(self, i: int, name: str) -> bool:
        """Say whether a column's change in all rows is gone without the segment's."""
        own = [a.column == name and not self.map.is_residual(a) for a in self.map.aspects]
        whole, left = self.both.cells.chi_squares[0, own], self.both.outside.chi_squares[i, own]
        return bool(left.max() < max(_CLEAR, _IN_THE_REST**2 * whole.max()))

    def _may_move(self, change: Aspect, other: Aspect) -> bool:
        """Any change moves the residuals, and one in the rows themselves moves everything."""
        of_values = change.name in OF_VALUES and other.name in OF_VALUES
        return change in (COUNT, other) or of_values or self.map.is_residual(other)
