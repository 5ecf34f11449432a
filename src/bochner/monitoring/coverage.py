"""How much of its period a period's rows cover, where the data begins or ends or the clocks change.

Two entries are added to the sums. "coverage" has the share of a whole period's rows that is to be
expected, and the variance of its log. "slots" says how many times over each slot is covered.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bochner._arrays import Floats, Mask
from bochner.results.plain import Note
from bochner.sketches.clock import Keys
from bochner.sketches.parts import THRESHOLD
from bochner.sketches.periods import PeriodSketch, alike_periods, covered

_ALIKE = 3  # periods at one place in the cycle, for their own hours to be known
# Set by hand. Where periods start and stop at will, one is partial only if it falls short by so
# many times what the typical one does.
_RAGGED = 8


def with_coverage(
    reference: PeriodSketch, new: PeriodSketch, complete: bool
) -> tuple[PeriodSketch, PeriodSketch]:
    """The reference is not on trial, so its periods may start late or stop early.

    New data that is not `complete` may end within its latest period. It may begin within its
    first, if the reference has the rest of that or if it is a window that ends likewise.
    """
    if "times" not in reference.sums or not len(new.keys):
        return reference, new
    m, keys = len(reference.keys), np.append(reference.keys, new.keys)
    n_slots = reference.clock.n_slots
    counts = np.concatenate([reference.sums["times"], new.sums["times"]]).astype(float)
    counts = counts.reshape(len(keys), 2, -1)
    totals = counts[:m].sum(axis=(1, 2))
    shares = counts[:m].sum(axis=1) / totals.clip(1)[:, None]
    least = _RAGGED * _usual_shortfall(shares[totals > 0])

    def coverage(i: int, begun: bool, ended: bool) -> Floats:
        others = (keys[:m] != keys[i]) & (totals > 0)
        alike = alike_periods(reference.keys, keys[i], reference.clock.cycles, _ALIKE) & others
        if not alike.any() and 0 < i < m - 1:  # it may be a weekday with hours of its own
            begun = ended = False
        usual = shares[alike if alike.any() else others]
        own = _coverage(counts[i], usual, begun, ended, n_slots)
        plain = abs(1 - own[0]) <= least or counts[i].sum() * abs(1 - 1 / own[0]) < THRESHOLD
        return np.r_[1.0, 0.0, np.ones(n_slots)] if plain else own

    span, spanning = covered(new), len(new.keys) > 1
    ended = not complete and span[-1] >= reference.keys[-1]
    found = [coverage(i, i < m, i < m or (ended and key == span[-1])) for i, key in enumerate(keys)]
    first, last = m + new.keys.searchsorted([span[0], span[-1]])
    if not complete and (span[0] == reference.keys[-1] or (spanning and found[last][0] < 1)):
        found[first] = coverage(first, True, ended and first == last)
    parts = zip((reference, new), np.split(np.array(found), [m]), strict=True)
    old, own = (
        replace(each, sums={**each.sums, "coverage": rows[:, :2], "slots": rows[:, 2:]})
        for each, rows in parts
    )
    return old, own


def _usual_shortfall(shares: Floats) -> float:
    """Return the share of all rows that lie outside a typical period's first and last tick."""
    started, unfinished = (shares[:, ::step].cumsum(axis=1)[:, ::step] > 0 for step in (1, -1))
    return float(np.median(~(started & unfinished) @ shares.mean(axis=0))) if len(shares) else 0.0


def _coverage(counts: Floats, usual: Floats, begun: bool, ended: bool, n_slots: int) -> Floats:
    """Return both entries for a period, which may have `begun` late or `ended` early.

    `usual` has other periods' share of rows in each tick.
    """
    ticks = np.arange(counts.shape[1])
    spans = np.array([np.flatnonzero(own)[[0, -1]] for own in counts if own.any()])
    if not (len(spans) and len(usual)):
        return np.ones(1)
    edges = spans[0, [begun, ended]] if len(spans) == 1 else spans.flatten()
    if not begun:
        spans[spans[:, 0].argmin(), 0] = 0
    if not ended:
        spans[spans[:, 1].argmax(), 1] = ticks[-1]
    times_over = ((spans[:, :1] <= ticks) & (ticks <= spans[:, 1:])).sum(axis=0)
    shares = usual @ times_over
    if not (share := np.median(shares)):
        return np.ones(1)
    in_doubt = usual[:, edges].sum(axis=1).mean()  # the tick of a last row is not over
    variance = (shares.var() + in_doubt**2 / 3) / share**2
    weights = usual.mean(axis=0).reshape(n_slots, -1) + 1e-15
    slots = np.average(times_over.reshape(n_slots, -1), axis=1, weights=weights)
    return np.r_[share, variance, slots.round(6)]


def partial_periods(sketch: PeriodSketch) -> Mask:
    """Say which periods hold less or more than a whole one's time."""
    if "slots" not in sketch.sums:
        return np.zeros(len(sketch.keys), bool)
    return (sketch.sums["slots"] != 1).any(axis=1)


def thin_periods(reference: PeriodSketch) -> Mask:
    """Say which periods have under half the rows of those like them, and by far more than chance.

    One of these would make the number of rows seem to vary so much that no count is unusual.
    """
    keys, rows = reference.keys, reference.sums["rows"][:, 0]
    rows = rows / reference.sums["coverage"][:, 0] if "coverage" in reference.sums else rows
    alike = [alike_periods(keys, key, reference.clock.cycles, _ALIKE) for key in keys.tolist()]
    usual = np.array([np.median(rows[own] if own.any() else rows) for own in alike])
    ratios = np.log(rows / usual)
    error = np.hypot(1.4826 * np.median(np.abs(ratios)), usual**-0.5)
    # Without others like it, a thin period may be a weekend.
    known = np.any(alike, axis=1) | (rows < THRESHOLD)
    return known & (ratios < -np.maximum(np.log(2), 5 * error))


def skipped(new: PeriodSketch) -> Keys:
    """Return the hours that never were, since the clocks went forward."""
    if new.clock.word != "hour" or "times" not in new.sums:
        return new.keys[:0]
    odd = new.sums["times"].reshape(len(new.keys), 2, -1).sum(axis=2).argmax(axis=1)
    return new.keys[:-1][(np.diff(new.keys) == 2) & (np.diff(odd) != 0)] + 1


def coverage_notes(new: PeriodSketch) -> Iterator[Note]:
    clock, partial = new.clock, partial_periods(new)
    for key, counts in zip(new.keys[partial], new.sums.get("times", partial)[partial], strict=True):
        ticks = np.flatnonzero(counts.reshape(2, -1).any(axis=0))
        start, end = (clock.time_of(key, tick) for tick in (ticks[0], ticks[-1] + 1))
        changed = ", while the clocks changed" * bool(counts.reshape(2, -1).any(axis=1).all())
        yield Note(
            f"{clock.name(key)} has rows from {start} to {end}{changed}, and was judged by what "
            f"that stretch of other {clock.word}s holds.",
            "partial",
        )
