"""Making periods comparable that are not: partial ones, and those from before an accepted change.

Both work on a measure's values and variances, whatever it measures.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bochner._arrays import Floats, Mask
from bochner.findings.columns import row_count
from bochner.monitoring.contrasts import all_measures
from bochner.monitoring.coverage import partial_periods, thin_periods
from bochner.monitoring.measures import Measure
from bochner.sketches.periods import PeriodSketch

_PRIOR_PERIODS = 4  # of a new state, that a guess at its variation counts for
_STAYS = 2.0  # standard errors, within which a number is taken not to have changed


def comparable(reference: PeriodSketch, new: PeriodSketch) -> Iterator[Measure]:
    """Yield the measures of the reference's periods and then the new ones."""
    partial = np.append(partial_periods(reference), partial_periods(new))
    m, more = len(reference.keys), new
    coverage = np.tile([1.0, 0.0], (len(partial), 1))
    if partial.any():
        coverage, slots = (np.r_[reference.sums[k], new.sums[k]] for k in ("coverage", "slots"))
        more = _with_usual_parts(reference, new, slots[partial])
    for measure in all_measures(reference, more):
        if measure.kind is row_count:
            states = np.split(np.arange(m), accepted_changes(reference, ()))
            thin = np.concatenate([thin_periods(reference.take(own)) for own in states])
            measure = _per_period(_first(measure, len(partial)), coverage, thin)
        elif partial.any():
            measure = _as_if_whole(measure, partial, coverage[partial, :1], m)
        if changes := accepted_changes(reference, measure.columns, measure.parts):
            measure = _in_new_state(measure, changes, m)
        yield measure


def _with_usual_parts(reference: PeriodSketch, new: PeriodSketch, slots: Floats) -> PeriodSketch:
    """Add periods made of the reference's slots: these, those that they fill, and all."""
    weights = np.vstack([slots, np.floor(slots), np.ones(slots.shape[1])])

    def usual(name: str, own: Any) -> Any:
        profile = reference.profile.get(name, np.zeros((slots.shape[1], *own.shape[1:])))
        return np.tensordot(weights, profile, 1).astype(own.dtype)

    sums = {name: np.concatenate([own, usual(name, own)]) for name, own in new.sums.items()}
    return replace(new, keys=np.append(new.keys, new.keys[-1] + 1 + range(len(weights))), sums=sums)


def _first(measure: Measure, n: int) -> Measure:
    if shown := measure.shown:
        variances = None if shown.variances is None else shown.variances[:n]
        shown = shown._replace(values=shown.values[:n], variances=variances)
    rows = None if measure.rows is None else measure.rows[:n]
    return replace(
        measure, value=measure.value[:n], variance=measure.variance[:n], rows=rows, shown=shown
    )


def _per_period(count: Measure, coverage: Floats, thin: Mask) -> Measure:
    """Scale the number of rows up to a whole period."""
    value = count.value - np.log(coverage[:, :1])
    value[: len(thin)][thin] = np.nan
    count = replace(count, value=value, variance=count.variance + coverage[:, 1:])
    return _hidden(count, np.flatnonzero(thin | (coverage[: len(thin), 0] != 1)))


def _as_if_whole(measure: Measure, partial: Mask, shares: Floats, m: int) -> Measure:
    """Take away what such a part usually has over the whole.

    If the hours of a period varied independently, a share s of it would vary 1 / s times as much as
    the whole. That much is added, which also covers a weekday whose hours have a mix of their own.
    """
    n, own = len(partial), _first(measure, len(partial))
    value, variance = own.value.copy(), own.variance.copy()
    part, filled = np.split(measure.value[n:-1], 2)
    spread = _moments(own.value[:m][~partial[:m]])[1] / np.minimum(shares, 1)
    value[partial] -= part - measure.value[-1]
    variance[partial] += spread + (part - filled) ** 2 + np.split(measure.variance[n:-1], 2)[0]
    if (shown := measure.shown) and own.shown and own.shown.variances is not None:
        variances = own.shown.variances.copy()
        variances[partial] += (np.split(shown.values[n:-1], 2)[0] - shown.values[-1]) ** 2
        own = replace(own, shown=own.shown._replace(variances=variances))
    return replace(own, value=value, variance=variance)


def accepted_changes(
    reference: PeriodSketch, columns: tuple[str, ...], parts: tuple[str, ...] = ()
) -> list[int]:
    """Return the places among the periods at which something about these columns was accepted."""
    keys = [
        key
        for key, subjects in reference.accepted.items()
        if any(own == columns or (own and {*own} <= {*columns, *parts}) for own in subjects)
    ]
    return sorted({*reference.keys.searchsorted(keys).tolist()} - {0, len(reference.keys)})


def _in_new_state(measure: Measure, changes: list[int], m: int) -> Measure:
    """Move earlier states to the latest one's level, so that they lend it their variation.

    A number may vary more in its new state, as a cell does that used to be empty. So until that
    state has shown its own variance, it is taken to be as overdispersed as the most that any of the
    measure's numbers was. Once it is most of the reference, it needs no loan.
    """
    start, value, variance = changes[-1], measure.value.copy(), measure.variance.copy()
    level, spread, count = _moments(value[start:m])
    sampling, moved = _moments(variance[start:m])[0], np.zeros(value.shape[1], bool)
    for own, error in zip(*(np.split(a, changes)[:-1] for a in (value, variance)), strict=True):
        (mean, scatter, n), usual_error = _moments(own), _moments(error)[0]
        # In a measure of many columns, most numbers have nothing to do with the change.
        near = (level - mean) ** 2 < _STAYS**2 * np.fmax(scatter, usual_error) * (1 / count + 1 / n)
        moved |= (moves := ~near | (len(measure.columns) <= 2))
        growth = np.fmax(sampling / usual_error, 1)
        np.copyto(own, level + (own - mean) * growth**0.5, where=moves)
        np.copyto(error, error * growth, where=moves)
    if m - start >= max(start, 2 * _PRIOR_PERIODS):
        value[:start, moved] = np.nan
    else:
        lent, sampling = _moments(value[:start])[1], _moments(variance[:start])[0]
        guess = sampling * np.nanmax(np.append(lent / sampling, 1))
        spread = (_PRIOR_PERIODS * guess + count * spread) / (_PRIOR_PERIODS + count - 1)
        variance[start:] += moved * np.fmax(spread * (1 + 1 / count) - lent, 0)
    return _hidden(replace(measure, value=value, variance=variance), np.arange(start))


def _moments(values: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the mean, variance and count of the finite values in each column."""
    count = (known := np.isfinite(values)).sum(axis=0)
    mean = values.sum(axis=0, where=known) / count
    return mean, np.sum((values - mean) ** 2, axis=0, where=known) / count, count


def _hidden(measure: Measure, periods: Any) -> Measure:
    """Keep some periods out of what users are told is usual."""

    def without(values: Any, blank: float = np.nan) -> Any:
        if values is not None:
            values = np.array(values, float)
            values[periods] = blank
        return values

    if shown := measure.shown:
        shown = shown._replace(values=without(shown.values), variances=without(shown.variances))
    return replace(measure, shown=shown, rows=without(measure.rows, 0))


def as_accepted(reference: PeriodSketch) -> PeriodSketch:
    """Return the reference without each column's values from before its latest accepted change."""
    encoding, sums = reference.plan.features.encoding, dict(reference.sums)
    for name in encoding.names:
        for start in accepted_changes(reference, (name,))[-1:]:
            key = f"{'levels' if name in encoding.levels else 'values'} of {name}"
            sums |= {key: sums[key].copy(), "moments": sums["moments"].copy()}
            sums[key][:start] = sums["moments"][:start, [n == name for n in encoding.numeric]] = 0
    return replace(reference, sums=sums)


def folds(reference: PeriodSketch, new: PeriodSketch) -> Iterator[tuple[Mask, Mask]]:
    """Yield new periods, and those of the reference that are their baseline.

    No period is in its own, unless it was accepted. If many are in both, they are left out in turn,
    a quarter of the reference at a time.
    """
    shared = np.setdiff1d(np.intersect1d(reference.keys, new.keys), [*reference.accepted])
    n_folds = max(1, -(-len(shared) // max(1, -(-len(reference.keys) // 4))))
    # Every fold has some of each place in a cycle of 7, 12 or 24.
    fold = (np.arange(len(shared)) + np.arange(len(shared)) // 12) % n_folds
    for i in range(n_folds):
        yield ~np.isin(new.keys, shared[fold != i]), ~np.isin(reference.keys, shared[fold == i])
