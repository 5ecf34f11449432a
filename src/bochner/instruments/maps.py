"""The map that takes the allowed effects of an instrument out of one column of two samples."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from math import isclose
from typing import Any, TypeAlias

import numpy as np

from bochner._arrays import Floats
from bochner._errors import InputError, listing
from bochner.data.columns import Labels, is_whole
from bochner.data.table import Table, find_all
from bochner.instruments.coarsening import depth_ratio, lattice_of, round_alike, thinned
from bochner.instruments.effects import by_spreads, fit_affine
from bochner.instruments.phases import IDENTITY, PhaseFit, fit_phases, gains, logarithms
from bochner.instruments.sides import Pooled, Sides
from bochner.two_sample.question import Allow

BothSides: TypeAlias = tuple[Floats, Floats]

FITTED = frozenset(("offset", "gain", "proportional"))
FEWEST_UNITS = 12  # for the covariance of five phases, and for p-values below 1 in 1,000
FEWEST_ROWS = 20  # below which the signal test does not use phases either: see MIN_ALL_PAIRS


def by_column(allow: Allow, table: Table) -> dict[str, frozenset[str]]:
    numeric = [name for name in table.names if is_measured(table, name)]
    if not isinstance(allow, Mapping):
        if not numeric:
            raise InputError("`allow` is about numeric columns, and there are none to compare.")
        return dict.fromkeys(numeric, frozenset(allow or ()))
    found: dict[str, frozenset[str]] = {}
    for key, words in allow.items():
        for name in find_all(table, key, "What is compared"):
            if name not in numeric:
                raise InputError(f"`allow` names {name!r}, which holds categories, not numbers.")
            found[name] = found.get(name, frozenset()).union(words)
    return found


def is_measured(table: Table, name: str) -> bool:
    return not isinstance(table[name], Labels) and table.about(name).unit != "level"


@dataclass(frozen=True)
class Allowance:
    """A map without rows: the `shift` that B's cells still have, and its fit's `error`."""

    words: frozenset[str]
    shift: float = 0.0
    error: float = 0.0


@dataclass(frozen=True, eq=False)
class ColumnMap:
    """A column of both samples, once it is coarsened, and as the signal test sees it.

    `fit` maps B's `unmapped` values onto A's `tested` ones. With "proportional" those are
    logarithms, and a zero is a missing cell.
    """

    words: frozenset[str]
    coarse: BothSides
    tested: BothSides
    unmapped: Floats
    fit: PhaseFit | None = None

    @property
    def has_gain(self) -> bool:
        """Whether more than a shift was fitted: a gain, or an offset inside a logarithm."""
        return bool(self.fit and self.fit.family.half_width)

    @property
    def unexplained_shift(self) -> float:
        """Proportional noise alone explains a shift in logarithms only up to half its variance."""
        if self.fit is None or self.words & {"offset", "gain"}:
            return 0.0
        shift = self.fit.shift.value
        return float(shift - np.median([0, shift, -self.fit.noise.value / 2]))

    def refitted(self, x: Floats, y: Floats, pooled: Pooled) -> tuple["ColumnMap", float]:
        """Fit what is left of a shift on residuals of the `tested` values, which show it better.

        Also return that rest.
        """
        assert self.fit is not None
        fit = fit_phases(pooled.sides(x, y))
        rest = fit.shift.value
        fit = replace(fit, shift=fit.shift + self.fit.shift.value, scale=self.fit.scale)
        return replace(self, tested=(self.tested[0], self.tested[1] - rest), fit=fit), rest

    def left(self, pooled: Pooled, rng: np.random.Generator) -> tuple[BothSides, float]:
        """Return what is left in A's units, and the standard error that the fit adds to it."""
        if (fit := self.fit) is None:
            return self.coarse, 0.0
        x, y = self.tested
        slopes, parameter = fit.slopes(self.unmapped), fit.parameter
        if "proportional" in self.words:
            x, y = _equally_noisy(self, fit, rng)
            slopes = slopes * y
        elif self.words >= {"offset", "gain"} and not fit.is_good:
            affine = by_spreads(pooled.sides(x, self.unmapped))
            y, parameter = affine.undo(self.unmapped), affine.log_gain
            slopes = y - np.nanmean(y)
        return (x, y), float(parameter.standard_error * np.nanmean(np.abs(slopes)))


Maps: TypeAlias = Mapping[str, ColumnMap | Allowance]


def fit_maps(
    a: Table,
    b: Table,
    allowed: Mapping[str, frozenset[str]],
    pooled: Pooled,
    rng: np.random.Generator,
) -> dict[str, ColumnMap]:
    """Round, thin, take logarithms and fit a map, as far as each column's words ask for it."""
    pairs = {name: (_finite(a[name]), _finite(b[name])) for name in allowed}
    pairs = {name: pair for name, pair in pairs.items() if not any(np.isnan(c).all() for c in pair)}
    for name, (x, y) in pairs.items():
        _check_signs(name, x, y, allowed[name])
        if "rounding" in allowed[name]:
            pairs[name] = round_alike(x, y, *_rough_map(x, y, allowed[name], pooled), rng)
    counted = {name: pair for name, pair in pairs.items() if "counts" in allowed[name]}
    pairs |= _equally_deep(counted, allowed, pooled, rng)
    return {name: _mapped(name, *pair, allowed[name], pooled) for name, pair in pairs.items()}


def _finite(column: Any) -> Floats:
    return np.where(np.isfinite(column), column, np.nan)


def _check_signs(name: str, x: Floats, y: Floats, words: Collection[str]) -> None:
    for side, column in [("A", x), ("B", y)][: 1 if "offset" in words else 2]:
        for word in {"proportional", "counts"}.intersection(words):
            if (lowest := np.nanmin(column)) < 0:
                raise InputError(
                    f"Column {name!r} is as low as {lowest:.4g} in {side}, but allow={word!r} "
                    f"needs 0 or more. Name the columns that it is for: {{column: {word!r}}}."
                )


def _rough_map(x: Floats, y: Floats, words: Collection[str], pooled: Pooled) -> tuple[float, float]:
    """Return the offset and gain under which the two samples' roundings can be matched."""
    if "gain" in words or "counts" in words:
        affine = fit_affine(pooled.sides(x, y))
        return float(affine.offset.value), affine.gain
    return fit_phases(pooled.sides(x, y)).shift.value if "offset" in words else 0.0, 1.0


def _equally_deep(
    pairs: Mapping[str, BothSides],
    allowed: Mapping[str, frozenset[str]],
    pooled: Pooled,
    rng: np.random.Generator,
) -> dict[str, BothSides]:
    """Thin the deeper sample's counts, and return both in A's units.

    All columns share one depth, unless they may have a gain. Counts that were divided by their
    depth show it in their steps.
    """
    found = {name: _as_counts(name, *pair, allowed[name]) for name, pair in pairs.items()}
    own = {name for name in found if allowed[name] & FITTED}
    raw = [name for name, (_, steps) in found.items() if steps[0] == steps[1] and name not in own]
    shared, thin = depth_ratio([pooled.sides(*found[name][0]) for name in raw]), {}
    for name, ((x, y), steps) in found.items():
        ratio = shared if name in raw else steps[0] / steps[1]
        ratio = depth_ratio([pooled.sides(x, y)]) if name in own else ratio
        unit = steps[0] / min(ratio, 1)
        thin[name] = unit * thinned(x, ratio, rng), unit * thinned(y, 1 / ratio, rng)
    return thin


def _as_counts(
    name: str, x: Floats, y: Floats, words: frozenset[str]
) -> tuple[BothSides, list[float]]:
    """Return the counts behind a column's values, and what one count is worth in each sample."""
    if "offset" in words:
        y = y - min(np.nanmin(y), np.nanmin(y) % (lattice_of(y) or (0, 1))[1])
    if "rounding" in words:
        x, y = np.rint(x).clip(0), np.rint(y).clip(0)
    whole = [is_whole(each) and np.nanmax(each) < 2**53 for each in (x, y)]
    lattices = [lattice_of(np.append(each, each.dtype.type(0))) for each in (x, y)]
    steps = [
        1.0 if w else each.step if each else 0.0 for w, each in zip(whole, lattices, strict=True)
    ]
    if not all(whole) and (not all(steps) or isclose(*steps, rel_tol=1e-3)):
        side, column = ("B", y) if whole[0] or (steps[0] and not steps[1]) else ("A", x)
        raise InputError(
            f"Column {name!r} holds {column[np.nanargmax(column % 1)]:.6g} in {side}, but "
            "allow='counts' needs whole numbers, or those divided by each sample's own depth. Name "
            "the columns that it is for: {column: 'counts'}."
        )
    return (np.rint(x / steps[0]), np.rint(y / steps[1])), steps


def _mapped(name: str, x: Floats, y: Floats, words: frozenset[str], pooled: Pooled) -> ColumnMap:
    if "counts" in words:  # thinning undoes a gain, unless an offset misled it
        words = words | {"gain"} if "offset" in words else words - {"gain"}
        words |= {"gain"} if "proportional" in words else set()
    if not words & FITTED:
        return ColumnMap(words, (x, y), (x, y), y)
    tested: Floats = x.astype(np.float64)
    unmapped: Floats = y.astype(np.float64)
    if "proportional" in words:
        if words & {"offset", "counts"} and (
            np.nanmin(x) == 0 or ("offset" not in words and np.nanmin(y) == 0)
        ):
            raise InputError(
                f"Column {name!r} has zeros, which have no logarithm. allow='proportional' can set "
                "them aside, but not together with 'offset' or 'counts', which move them."
            )
        tested, unmapped = _logarithms(x), unmapped if "offset" in words else _logarithms(y)
    sides = _with_enough(name, pooled.sides(tested, unmapped), words)
    if "proportional" in words:  # noise that keeps the mean moves the mean logarithm
        fit = fit_phases(sides, logarithms(sides, x) if "offset" in words else IDENTITY)
    elif "gain" in words:
        origin = sides.b.center_and_spread[0] if "offset" in words else 0.0
        fit = fit_phases(sides, gains(sides, origin), shifted="offset" in words)
    else:
        fit = fit_phases(sides)
    return ColumnMap(words, (x, y), (tested, fit(unmapped)), unmapped, fit)


def _logarithms(column: Floats) -> Floats:
    return np.log(np.where(column > 0, column, np.nan), dtype=np.float64)


def _with_enough(name: str, sides: Sides, words: frozenset[str]) -> Sides:
    n_rows = min(len(sides.a.values), len(sides.b.values))
    if n_rows < FEWEST_ROWS or sides.n_random_groups < FEWEST_UNITS:
        raise InputError(
            f"To allow for {listing(sorted(words & FITTED))}, each sample needs {FEWEST_ROWS} "
            f"values of {name!r} from {FEWEST_UNITS} independent rows, groups or blocks. One has "
            f"{n_rows:,} from {sides.n_random_groups:,}."
        )
    return sides


def _equally_noisy(column: ColumnMap, fit: PhaseFit, rng: np.random.Generator) -> BothSides:
    """Undo the logarithms, with as much proportional noise in one sample as in the other."""
    (x, y), variance = column.tested, fit.noise.value
    y = y + column.unexplained_shift
    x, y = (
        np.exp(logs + rng.normal(size=len(logs)) * max(more, 0) ** 0.5)
        for logs, more in ((x, variance), (y, -variance))
    )
    zeros = column.coarse if "offset" not in column.words else (x, y)
    return np.where(zeros[0] == 0, 0, x), np.where(zeros[1] == 0, 0, y)
