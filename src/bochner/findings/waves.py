"""Reading a change in some rows off a sketch's waves: which column's it is, and how large.

A change in one column moves the other columns' residuals too, but only its own values.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from bochner._arrays import Floats
from bochner._errors import listing
from bochner.findings import columns
from bochner.findings.kind import Change, FindingKind
from bochner.instruments.effects import signed_root
from bochner.results.units import Units
from bochner.sketches.segments import FAR, FREQUENCY, Aspect, CellSums, SegmentMap

Reader = Callable[[Aspect], Floats]
"""Gives an aspect's value in B, its value in A, and the standard error of their difference."""

OF_VALUES = "location", "spread"
# These choose among words for a change that a test has found, and move no p-value.
_CLEAR = 12.0  # a χ² that chance exceeds one time in 2,000
_ALIKE = 0.8  # a partial correlation from which on two columns' changes look the same
_LEEWAY = 0.1  # of a size: the error of reading a shift that differs among the rows off a phase


class Cause(NamedTuple):
    """A column's shift or extra spread, as one `aspect` measures it, and its χ² as `evidence`.

    One that is only `given` the other columns is in a residual, and in no column's own values.
    Unless it is `plain` to see in those, it may have `rivals`: columns that would give the same.
    """

    aspect: Aspect
    size: float
    error: float
    evidence: float
    plain: bool
    given: bool = False
    rivals: tuple[str, ...] = ()

    def told(
        self, segments: SegmentMap, units: Units, sums: CellSums
    ) -> tuple[FindingKind, Change]:
        """Put it in words. The `sums` are those of the rows in B."""
        kind, change = self._measured(segments, units, sums)
        lead = "given the other columns, " * self.given
        doubt = f", unless the change is in {listing(self.rivals, 3)}" if self.rivals else ""
        return kind, change._replace(clause=lambda sides: lead + change.clause(sides) + doubt)

    def _measured(
        self, segments: SegmentMap, units: Units, sums: CellSums
    ) -> tuple[FindingKind, Change]:
        name, size = self.aspect.column, self.size
        j = segments.waves_of(name)[0]
        center, scale = segments.numbers.center[j], segments.scales[j]
        if self.aspect.name == "spread":
            return columns.spread, columns.extra_spread(name, units, size)
        phase = np.arctan2(sums.sin[j], sums.cos[j])
        if abs(phase) < 0.95 * FAR * FREQUENCY or self.given:
            subject, reach = f"typical values of {name!r} are", 1.96 * self.error
            interval = (size - reach, size + reach) if reach > 0 else None
            return columns.shift, columns.change_in_location(subject, units, size, scale, interval)
        # Values are cut off there, so how far they have gone is unknown.
        edge = units.value(center + np.sign(phase) * 0.9 * FAR * scale, 2, scale)
        text = f"{name!r} is far from its usual values, {'above' if phase > 0 else 'below'} {edge}"
        return columns.outliers, Change(1.0, lambda sides: f"{text}, in {sides[1]}")


def cause_of(aspect: Aspect, read: Reader, segments: SegmentMap, keys: Collection[str]) -> Cause:
    """Choose among the aspect's column and its predictors, but for the `keys` of the rows."""
    alone = _estimate([aspect], read, segments, 0.0)
    causes = [
        _estimate(
            [Aspect(how, name, w) for w in segments.waves_of(name)], read, segments, alone.evidence
        )
        for name in (aspect.column, *segments.predictors(aspect.column))
        if name not in keys
        for how in OF_VALUES
    ]
    # A shift that differs among the rows widens them too, so it counts double.
    best = max(causes, key=lambda each: each.evidence * (1 + (each.aspect.name == "location")))
    if 4 * best.evidence < alone.evidence:
        return alone._replace(plain=False, given=True)

    def standardised(cause: Cause) -> float:
        """A change moves another column's residual less, by their partial correlation."""
        return abs(cause.size) / segments.scales[segments.waves_of(cause.aspect.column)[-1]]

    strong = (each for each in causes if 2 * each.evidence > best.evidence)
    near = (c.aspect.column for c in strong if standardised(c) > _ALIKE * standardised(best))
    rivals = (name for name in dict.fromkeys(near) if name != best.aspect.column)
    return best if best.plain else best._replace(rivals=tuple(rivals))


def _estimate(aspects: list[Aspect], read: Reader, segments: SegmentMap, found: float) -> Cause:
    """A residual gives the more precise size, if the column's own values agree with it.

    A shift that sends its phase round the circle scrambles all residuals, and so explains whatever
    evidence was `found` in one.
    """
    new, old, sds = np.transpose([*map(read, aspects)])
    unit = segments.scales[[each.wave for each in aspects]] / FREQUENCY
    scores, sizes, errors = np.nan_to_num((new - old) / sds), (new - old) * unit, sds * unit
    if of_spread := aspects[0].name == "spread":  # normal noise multiplies |φ| by exp(−σ²ω²/2)
        new, old = np.maximum([new, old], sds)
        sizes, errors = 2 * np.log(old / new) * unit**2, 2 * errors * unit / np.minimum(new, old)
    conflict = np.nan_to_num(np.ptp(sizes) / np.linalg.norm([*errors, _LEEWAY * sizes[-1]])) ** 2
    agree = conflict < _CLEAR
    plain = bool(scores[0] ** 2 > _CLEAR)
    evidence = np.sum(scores**2) - conflict if agree else scores[0] ** 2
    if plain and not of_spread and abs(sizes[0]) > np.pi * unit[-1]:
        agree, evidence = False, scores[0] ** 2 + found
    i = -1 if agree and scores[-1] and not errors[0] < errors[-1] else 0
    size = signed_root(sizes[i]) if of_spread else sizes[i]
    return Cause(aspects[i], float(size), float(errors[i]), float(evidence), plain)
