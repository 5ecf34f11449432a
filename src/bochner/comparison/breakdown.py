"""How much of a difference offsets, gains and extra noise account for.

The difference is the squared MMD at some wide bandwidths. Offsets are taken out first, and then
gains and noise together. Each step's share is what it removes, if that is more than chance gives.

So wide a kernel sees little but means, and an offset can match any mean. Whether the account fits
is therefore judged in each column's own characteristic function too, which shows if only some of
the rows have moved.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bochner._arrays import Floats, real_pairs
from bochner._compute.engine import Engine
from bochner._compute.moments import AXIS_FREQUENCIES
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

_BANKS = slice(2)  # frequencies of typical length 0.5 and 1
_MOST_COLUMNS = 128  # whose gains are fitted; this and the next are bounds on time
_MOST_ROWS, _MOST_CELLS = 20_000, 500_000  # of each sample
_MISFIT = 0.02  # of the difference, that an account which fits may leave: a convention
_DRAWS = 200  # for a 95% quantile, whose level then errs by √(0.05 · 0.95 / 200) = 0.015

Step = tuple[FeatureSums, Mapping[str, float], Mapping[str, float]]
"""Sums, and the shifts and variances that are to be taken out of them."""


def plan_breakdown(
    sums: Sums, null: SignFlips, units: Mapping[str, float], engine: Engine, seed: int
) -> Breakdown | Callable[[], Breakdown] | None:
    """Fitting gains takes about as long as a comparison, so it waits until it is asked for."""
    numeric = sums.features.encoding.numeric
    if not (names := [name for name in numeric if sums.units(name).about.unit != "level"]):
        return None
    if (rows := sums.some_rows) is None or len(names) > _MOST_COLUMNS:
        return _from_sums(sums, null, names, units, np.random.default_rng(seed))
    most = min(_MOST_ROWS, max(_MOST_CELLS // len(rows.columns), 500))
    return partial(_from_rows, rows.copy_of(most), replace(engine, device=None), seed)


def _from_rows(rows: Problem, engine: Engine, seed: int) -> Breakdown:
    rng, encoding, (a, b) = np.random.default_rng(seed), rows.encoding, rows.tables.values()
    pooled = Pooled.of(rows.design, rows.design.assign(rng, most=512), engine)
    features = FeatureMap(encoding, {"phase": phase_bank(encoding, rng)[_BANKS]}, columns=True)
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
    shifts = {name: each.shift for name, each in found.items()}
    variances = {name: each.variance for name, each in found.items()}
    steps = [(raw, {}, {}), (raw, shifts, {}), (gained, {}, {}), (gained, {}, variances)]
    null = SignFlips(
        [raw], pooled.random_groups, replace(pooled.random_groups, paired=False).draw(1, rng)
    )
    return Breakdown(
        *_account(steps, null, rng),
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
    account = _account([(sums.values, *step) for step in steps], null, rng)
    return Breakdown(*account, effects, tuple(ambiguous))


def _account(
    steps: Sequence[Step], null: SignFlips, rng: np.random.Generator
) -> tuple[dict[str, float], bool]:
    """Return the shares, and whether what is left is small or could be chance."""
    shares, fits = {}, True
    for name, blocks in (
        ("axes", slice(len(steps[0][0].features.encoding.numeric))),
        ("phase", _BANKS),
    ):
        stages = [_difference_left(name, blocks, *step) for step in steps]
        runs = (null.difference(name, run).errors for run in null.chunks(name, blocks.stop))
        gram: Any = sum(errors @ errors.T for errors in map(real_pairs, runs))
        signs = random_signs(len(gram), _DRAWS, rng)[1:]
        by_chance = np.vecdot(signs @ gram, signs)
        shares = _shares(stages, by_chance)
        left = min(_size(stages[1]), _size(stages[3]))
        fits &= bool(shares["rest"] <= _MISFIT or left <= np.quantile(by_chance, 0.95))
    return shares, fits and shares["rest"] < 0.5


def _difference_left(
    name: str,
    blocks: slice,
    source: FeatureSums,
    shifts: Mapping[str, float],
    variances: Mapping[str, float],
) -> Any:
    """Return φ_B − φ_A once B is moved back, and the cleaner sample is given the other's noise."""
    encoding = source.features.encoding
    shift, more = (
        np.array([each.get(n, 0.0) for n in encoding.numeric]) / np.power(encoding.scale, k)
        for k, each in ((1, shifts), (2, variances))
    )

    def along(power: int, amounts: Floats) -> Any:
        if name == "axes":
            return np.outer(amounts, AXIS_FREQUENCIES**power)
        return source.features.banks[name][blocks, :, : len(amounts)] ** power @ amounts

    p, q = (part.mean(name, blocks) for part in source.parts)
    blurs = (np.exp(-along(2, each.clip(0)) / 2) for each in (more, -more))
    return -p * next(blurs) + q * next(blurs) * np.exp(-1j * along(1, shift))


def _size(differences: Any) -> Any:
    return np.sum(np.abs(differences) ** 2)


def _shares(stages: Sequence[Any], by_chance: Floats) -> dict[str, float]:
    """The stages are: as given, and without offsets, gains and noise in turn."""
    whole, shifted, _, last = map(_size, stages)
    last = min(last, shifted)
    offset, spread = (
        drop * (drop > np.quantile(by_chance, 0.95)) for drop in (whole - shifted, shifted - last)
    )
    # A gain and noise can hide each other, so they share their step by how much each changes.
    moves = np.array([_size(stages[2] - stages[1]), _size(stages[3] - stages[2])]) + 1e-300
    rest = max(last - by_chance.mean(), 0) if offset or spread else 1
    parts = np.array([offset, *(spread * moves / moves.sum()), rest], np.float64)
    return dict(
        zip(
            ("offset", "gain", "noise", "rest"),
            (parts / parts.sum()).round(15).tolist(),
            strict=True,
        )
    )
