"""How much of a difference offsets, gains and extra noise account for.

The difference is the squared MMD at some wide bandwidths. Offsets are taken out first, and then
gains and noise together. Each step's share is what it removes, if that is more than chance gives.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bochner._arrays import Floats
from bochner._compute.engine import Engine
from bochner._compute.threads import serial_blas
from bochner._random import random_signs
from bochner.adjust.offsets import attribute_sums
from bochner.data.table import Table, with_columns
from bochner.design.problem import Problem
from bochner.embeddings.feature_map import FeatureMap, phase_bank
from bochner.inference.resampling import FeatureSums
from bochner.inference.wild_bootstrap import SignFlips
from bochner.instruments.effects import attribute
from bochner.instruments.maps import is_measured
from bochner.instruments.sides import Pooled
from bochner.results.sizes import Breakdown, ColumnEffects
from bochner.two_sample.sums import Sums

_BANKS = [0, 1]  # frequencies of typical length 0.5 and 1
_MOST_COLUMNS = 128  # whose gains are fitted; this and the next are bounds on time
_MOST_ROWS, _MOST_CELLS = 20_000, 500_000  # of each sample
_DRAWS = 200  # for a 95% quantile, whose level then errs by √(0.05 · 0.95 / 200) = 0.015


def plan_breakdown(
    sums: Sums, null: SignFlips, units: Mapping[str, float], engine: Engine, seed: int
) -> Breakdown | Callable[[], Breakdown] | None:
    """Fitting gains takes about as long as a comparison, so it waits until it is asked for."""
    numeric = sums.features.encoding.numeric
    if not (names := [name for name in numeric if sums.units(name).about.unit != "level"]):
        return None
    if (rows := sums.rows) is None or len(names) > _MOST_COLUMNS:
        return _from_sums(sums, null, names, units, np.random.default_rng(seed))
    most = min(_MOST_ROWS, max(_MOST_CELLS // len(rows.columns), 500))
    return partial(_from_rows, rows.copy_of(most), replace(engine, device=None), seed)


def _from_rows(rows: Problem, engine: Engine, seed: int) -> Breakdown:
    rng, encoding, (a, b) = np.random.default_rng(seed), rows.encoding, rows.tables.values()
    pooled = Pooled.of(rows.design, rows.design.assign(rng, most=512), engine)
    features = FeatureMap(encoding, {"phase": phase_bank(encoding, rng)[_BANKS]})
    features = features.for_missing_in([a, b], rng)

    def summed(second: Table) -> FeatureSums:
        both = replace(rows, tables=dict(zip(rows.tables, (a, second), strict=True)))
        return both.summarize(features, pooled.random_groups, engine, balanced=True)

    with serial_blas():
        columns = {n: (np.asarray(a[n]), np.asarray(b[n])) for n in encoding.numeric}
        found = {
            name: attribute(pooled.sides(x, y))
            for name, (x, y) in columns.items()
            if is_measured(a, name) and _can_be_mapped(x, y)
        }
        mapped = {
            name: each.affine.undo(y) if each.affine else y - each.shift
            for name, each in found.items()
            for y in [columns[name][1].astype(np.float64)]
        }
        raw, gained = summed(b), summed(with_columns(b, mapped))
    shifted = _difference_left(raw, {name: each.shift for name, each in found.items()}, {})
    stages = [_difference_left(raw, {}, {}), shifted, _difference_left(gained, {}, {})]
    stages.append(
        _difference_left(gained, {}, {name: each.variance for name, each in found.items()})
    )
    null = SignFlips(
        [raw], pooled.random_groups, replace(pooled.random_groups, paired=False).draw(1, rng)
    )
    return Breakdown(
        _shares(stages, null, rng),
        {name: each.effects for name, each in found.items()},
        tuple(n for n, each in found.items() if each.spread_differs and not each.effects.separable),
    )


def _can_be_mapped(x: Floats, y: Floats) -> bool:
    """A change in the share of two values is no offset."""
    x, y = x[np.isfinite(x)], y[np.isfinite(y)]
    return min(len(x), len(y)) > 1 and len(np.union1d(x, y)) > 2


def _from_sums(
    sums: Sums,
    null: SignFlips,
    names: Sequence[str],
    units: Mapping[str, float],
    rng: np.random.Generator,
) -> Breakdown:
    """Sums can be shifted and blurred, but not stretched. A gain shows only as a change of unit."""
    found = attribute_sums(sums, null, names)
    shifts = {name: each.shift for name, each in found.items()}
    variances = {name: each.variance for name, each in found.items()}
    effects = {
        name: ColumnEffects(0.0, units[name], 0.0, None) if name in units else each.effects
        for name, each in found.items()
    }
    ambiguous = [n for n, each in found.items() if each.spread_differs and n not in units]
    offsets = {name: shift for name, shift in shifts.items() if name not in units}
    of_units = {name: variances[name] for name in units if name in variances}
    steps = [({}, {}), (offsets, {}), (shifts, of_units), (shifts, variances)]
    stages = [_difference_left(sums.values, *step) for step in steps]
    return Breakdown(_shares(stages, null, rng), effects, tuple(ambiguous))


def _difference_left(
    source: FeatureSums, shifts: Mapping[str, float], variances: Mapping[str, float]
) -> Any:
    """Return φ_B − φ_A once B is moved back, and the cleaner sample is given the other's noise."""
    encoding, bank = source.features.encoding, source.features.banks["phase"][_BANKS]
    omega = bank[..., : len(encoding.numeric)] / encoding.scale
    shift, more = (
        np.array([each.get(n, 0.0) for n in encoding.numeric]) for each in (shifts, variances)
    )
    p, q = (part.mean("phase", _BANKS) for part in source.parts)
    blurs = (np.exp(-(omega**2) @ each.clip(0) / 2) for each in (more, -more))
    return -p * next(blurs) + q * next(blurs) * np.exp(-1j * omega @ shift)


def _shares(stages: Sequence[Any], null: SignFlips, rng: np.random.Generator) -> dict[str, float]:
    """The stages are: as given, and without offsets, gains and noise in turn."""

    def size(differences: Any) -> Any:
        return np.sum(np.abs(differences) ** 2)

    errors = np.hstack([null.difference("phase", bank).errors for bank in _BANKS])
    by_chance = np.sum(np.abs(random_signs(len(errors), _DRAWS, rng)[1:] @ errors) ** 2, axis=1)
    whole, shifted, _, last = map(size, stages)
    last = min(last, shifted)
    offset, spread = (
        drop * (drop > np.quantile(by_chance, 0.95)) for drop in (whole - shifted, shifted - last)
    )
    # A gain and noise can hide each other, so they share their step by how much each changes.
    moves = np.array([size(stages[2] - stages[1]), size(stages[3] - stages[2])]) + 1e-300
    rest = max(last - by_chance.mean(), 0) if offset or spread else 1
    parts = np.array([offset, *(spread * moves / moves.sum()), rest], np.float64)
    return dict(
        zip(
            ("offset", "gain", "noise", "rest"),
            (parts / parts.sum()).round(15).tolist(),
            strict=True,
        )
    )
