"""Whether each group is shown to be close to the control, by the distances that `compare` uses.

See `instruments/distance.py` for the bounds. Here they are taken for all groups at once.
"""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy.special import stdtrit

from bochner._arrays import Floats
from bochner.screening.effects import Effects
from bochner.screening.layout import Difference, filled
from bochner.screening.tails import quantiles

_KNOTS = [0.01, 0.05, *np.arange(1, 8) / 8, 0.95, 0.99]  # quantiles of the control
_IN_DOUBT = 2.5  # standard errors, within which a cell's sign is unsure


def within_tolerance(
    effects: Effects, amounts: Mapping[str, float], in_units: bool
) -> list[bool | None]:
    """All distances must be shown inside, each at alpha; or one outside, at its share of alpha."""
    layout, alpha = effects.rows.layout, effects.question.alpha
    found = [*_distances(effects, amounts, in_units)]
    freedom = layout.freedoms[:, 0]
    above, below = (stdtrit(freedom, 1 - a) for a in (alpha, alpha / max(len(found), 1)))
    inside, outside = np.ones(len(freedom), bool), np.zeros(len(freedom), bool)
    for sizes, errors, one_row, limit in found:
        distance, error = sizes.sum(axis=1), errors.sum(axis=1)
        bias = np.sqrt(2 / np.pi) * np.sum(errors * (sizes < _IN_DOUBT * errors), axis=1)
        inside &= distance + above * error + above**2 * one_row / layout.n_rows <= limit
        outside |= distance - below * error - bias > limit
    return [False if no else True if yes else None for yes, no in zip(inside, outside, strict=True)]


def _distances(
    effects: Effects, amounts: Mapping[str, float], in_units: bool
) -> Iterator[tuple[Floats, Floats, float, float]]:
    """Yield the terms of a distance, their errors, what one far row would add, and its limit."""
    layout, shares = effects.rows.layout, dict(amounts)
    for each in effects.of_columns:
        for j, name in enumerate(each.columns.names):
            x = each.residuals[:, [j]]
            if name not in amounts or np.isnan(x[layout.control]).all():
                continue
            limit = amounts[name] * (1 / each.columns.scale[j] if in_units else each.sds[0, j])
            shares[name] = limit / each.sds[0, j]
            knots = np.r_[np.nanmin(x), quantiles(x[layout.control], _KNOTS)[:, 0], np.nanmax(x)]
            areas = layout.difference(layout.residuals(x.clip(knots[:-1], knots[1:])))
            yield *_terms(areas), np.abs(knots[1:-1]).max(), limit
    columns: dict[tuple[str, bool], list[int]] = {}
    for j, (name, level) in enumerate(effects.rows.shares):
        columns.setdefault((name, level is None), []).append(j)
    for (name, _), own in columns.items():
        if name in shares:
            sizes, errors = (
                each[:, own] / min(len(own), 2) for each in _terms(effects.share_differences)
            )
            yield sizes, errors, 1.0, shares[name]


def _terms(difference: Difference) -> tuple[Floats, Floats]:
    """A group that has no value in a column is judged by its missing cells."""
    absent = np.isnan(difference.value)
    return np.abs(filled(difference.value)), np.where(absent, 0, difference.error)
