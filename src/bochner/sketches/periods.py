"""A data set as a few sums for each of its periods, which give its usual variation."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._errors import DataWarning, InputError, check_count, listing
from bochner.embeddings.feature_map import FeatureMap
from bochner.embeddings.grid import Grid
from bochner.embeddings.levels import Unseen, add_unseen
from bochner.sketches.clock import Clock, Keys
from bochner.sketches.parts import THRESHOLD, Parts, as_one, each_once, holds, warn_repeated
from bochner.sketches.sketch import Sketch, by_key

MAX_PERIODS = 10_000
NAMES_IN_A_PERIOD = 8
# A stray period is thinner than any weekend, or further from all others than a week of days.
_THIN, _APART = 0.1, 7

Arrays = Mapping[str, NDArray[Any]]


@dataclass(frozen=True, eq=False)
class PeriodSketch:
    """Sums for each period of a data set: what `sketch` returns for `time` or `every`.

    It is a reference for `monitor`. `save` keeps only the count of a period of fewer than 10 rows;
    see `Sketch` for the rest.

    Attributes
    ----------
    periods
        The names of the periods that have rows, in order.
    columns, left_out
        The columns that it describes, and the reason for each that it does not.
    n_rows, n_dropped
        The rows that it holds, and those left out for having no time, or a weight of 0.
    """

    clock: Clock
    plan: Sketch = field(repr=False)  # of no rows: the columns, their scales and their cells
    keys: Keys = field(repr=False)
    sums: Mapping[str, NDArray[Any]] = field(repr=False)  # with a row for each period
    unseen: Mapping[str, Mapping[int, Unseen]] = field(repr=False)
    odd: Mapping[int, Mapping[str, str]] = field(repr=False)  # columns that came or went
    n_dropped: int = 0
    span: tuple[float, ...] = field(default=(), repr=False)  # see `Clock.span`
    parts: Mapping[int, Parts] = field(default_factory=dict, repr=False)
    max_weight: float = field(default=0.0, repr=False)
    profile: Arrays = field(default_factory=dict, repr=False)  # as `sums`, by slot: see `profiles`
    # The columns, or pairs of them, that changed in a period. () stands for the number of rows.
    accepted: Mapping[int, tuple[tuple[str, ...], ...]] = field(default_factory=dict, repr=False)

    @property
    def periods(self) -> list[str]:
        return [*map(self.clock.name, self.keys.tolist())]

    @property
    def columns(self) -> tuple[str, ...]:
        return self.plan.columns

    @property
    def left_out(self) -> Mapping[str, str]:
        return self.plan.left_out

    @property
    def n_rows(self) -> int:
        return int(self.sums["rows"][:, 0].sum())

    def merge(self, *others: "PeriodSketch") -> "PeriodSketch":
        """Return the sketch of all these periods. Different parts of one period add up.

        A part that is there already, by its content, is counted once, with a warning. Periods that
        are counted in rows are put after those that came before.
        """
        total = self
        for other in others:
            total.check_like(other)
            both, names = total.n_rows + other.n_rows, np.array(other.periods, str)
            total, other, repeated = _without_repeats(total, other)
            if repeated.any():
                warn_repeated(both - total.n_rows - other.n_rows, names[repeated].tolist())
            if self.clock.counts_rows:
                other = other.starting_at(int(total.keys.max(initial=-1)) + 1)
            total = replace(total + other, parts=by_key(total.parts, other.parts, tuple.__add__))
        return total

    def accept(self, new: Any, *, alpha: float = 0.05) -> "PeriodSketch":
        """Return the sketch with new periods merged in, and their change as the usual state.

        In the columns that are unusual at `alpha`, the earlier state is an alarm from now on. What
        is known of the other columns stays. `new` is anything that `sketch` takes, or a sketch made
        `like` this one. Of several periods, a change counts if it lasts to the latest.
        """
        from bochner.monitoring.accepting import accept

        return accept(self, new, alpha)

    def last(self, n_periods: int) -> "PeriodSketch":
        """Return the sketch of the latest periods alone, and forget what only the others held.

        Stray dates after them are kept, with a warning, but take no real period's place.
        """
        check_count("n_periods", n_periods)
        end = between_strays(self).stop
        if strays := self.periods[end:]:
            warnings.warn(
                f"{listing(strays, 5)} came after a gap or with few rows, as mistyped dates do, "
                f"and so did not count among the latest {n_periods:,} {self.clock.word}s.",
                DataWarning,
                stacklevel=2,
            )
        kept, grids = self.take(slice(max(end - n_periods, 0), None)), {}
        for name, grid in self.plan.features.grids.items():
            before, after = (
                grid.at_edges(each.sums[f"values of {name}"]).sum(axis=0) for each in (self, kept)
            )
            grids[name] = grid.perturbed((after < before) & (after < THRESHOLD * self.max_weight))
        return kept._with_map(replace(self.plan.features, grids=grids))

    def take(self, periods: Any) -> "PeriodSketch":
        """Return the sketch of the periods that a slice, positions or a mask picks."""
        keys = self.keys[periods]
        sums = {name: each[periods] for name, each in self.sums.items()}
        # The profile cannot be taken apart, so it fades.
        share = float(sums["rows"][:, 0].sum() / max(self.n_rows, 1)) if self.profile else 0
        profile = {name: each * share for name, each in self.profile.items() if share}
        kept = replace(self, keys=keys, sums=sums, profile=profile)
        return kept._rekeyed({key: key for key in keys.tolist()})

    def empty(self) -> "PeriodSketch":
        return replace(self.take(slice(0)), n_dropped=0, span=(), max_weight=0.0, accepted={})

    def starting_at(self, key: int) -> "PeriodSketch":
        """Renumber the periods."""
        keys = key + np.arange(len(self.keys))
        new = dict(zip(self.keys.tolist(), keys.tolist(), strict=True))
        accepted = {new[key]: own for key, own in self.accepted.items() if key in new}
        return replace(self, keys=keys, accepted=accepted)._rekeyed(new)

    def check_like(self, other: object) -> None:
        own = self.clock, self.plan.map_id
        if not isinstance(other, PeriodSketch) or (other.clock, other.plan.map_id) != own:
            raise InputError(
                "The sketches differ in their periods or their feature maps. Make the second again "
                "from its data, with `like=` (or --like) set to the first."
            )

    def __add__(self, other: "PeriodSketch") -> "PeriodSketch":
        """Join two batches of one data set. Equal ones add up too."""
        if self.span and other.span and other.span[0] < self.span[1]:
            raise self.clock.unsorted("data of several files, batches or sketches")
        a, b = periods_under_one_map(self, other)
        keys, sums = np.union1d(a.keys, b.keys), {}
        check_periods(len(keys), a.clock)
        for name, own in a.sums.items():
            sums[name] = np.zeros((len(keys), *own.shape[1:]), own.dtype)
            for each in (a, b):
                sums[name][np.searchsorted(keys, each.keys)] += each.sums[name]
        times = a.span + b.span
        return replace(
            a,
            keys=keys,
            sums=sums,
            unseen={
                name: by_key(own, b.unseen[name], lambda *both: add_unseen(both, NAMES_IN_A_PERIOD))
                for name, own in a.unseen.items()
            },
            odd=by_key(a.odd, b.odd, lambda x, y: {**x, **y}),
            n_dropped=a.n_dropped + b.n_dropped,
            span=times[:1] + times[-1:],
            parts=by_key(a.parts, b.parts, lambda x, y: as_one(x + y)),
            max_weight=max(a.max_weight, b.max_weight),
            profile=by_key(a.profile, b.profile, np.add),
            accepted=by_key(a.accepted, b.accepted, lambda x, y: tuple(sorted({*x, *y}))),
        )

    def _with_map(self, features: FeatureMap) -> "PeriodSketch":
        """Return the sketch under another copy of its map: see `FeatureMap.shared_with`."""
        sums, profile, grids = dict(self.sums), dict(self.profile), self.plan.features.grids
        for (name, grid), scale in zip(grids.items(), features.encoding.scale, strict=True):
            if not np.array_equal(grid.edges, features.grids[name].edges):
                key, units = f"values of {name}", cell_units(grid, scale)
                for own in filter(None, (sums, profile)):
                    moved = grid.recounted(own[key] * units, features.grids[name])
                    own[key] = (moved / units).astype(np.float32)
        return replace(self, plan=replace(self.plan, features=features), sums=sums, profile=profile)

    def _rekeyed(self, new: Mapping[int, int]) -> "PeriodSketch":
        def kept(entries: Mapping[int, Any]) -> dict[int, Any]:
            return {new[key]: each for key, each in entries.items() if key in new}

        unseen = {name: kept(own) for name, own in self.unseen.items()}
        return replace(self, unseen=unseen, odd=kept(self.odd), parts=kept(self.parts))

    def __repr__(self) -> str:
        span = f" from {self.periods[0]} to {self.periods[-1]}" if len(self.keys) else ""
        return f"PeriodSketch({len(self.keys):,} {self.clock.word}s{span}, {self.n_rows:,} rows)"


def periods_under_one_map(a: PeriodSketch, b: PeriodSketch) -> tuple[PeriodSketch, PeriodSketch]:
    """Return two sketches that are alike with the same cells and names of levels."""
    if a.plan.features is b.plan.features:
        return a, b
    features = a.plan.features.shared_with(b.plan.features)
    return a._with_map(features), b._with_map(features)


def without_segments(sketch: PeriodSketch) -> PeriodSketch:
    """Keep only the cell of all rows."""
    if (own := sketch.plan.segment_map) is None:
        return sketch
    plan = replace(sketch.plan, segment_map=replace(own, named=None, cells=own.cells[:1]))
    sums, profile = (
        {name: v[:, :1] if name == "segments" else v for name, v in each.items()}
        for each in (sketch.sums, sketch.profile)
    )
    return replace(sketch, plan=plan, sums=sums, profile=profile)


def between_strays(sketch: PeriodSketch) -> slice:
    """Return the periods up to the last that is neither thin nor far from all others.

    They start with the first such, or a thin one just before it.
    """
    keys, rows = sketch.keys, sketch.sums["rows"][:, 0]
    if sketch.clock.counts_rows or len(keys) < 2:
        return slice(0, len(keys))
    gaps = np.diff(keys, prepend=-np.inf, append=np.inf)
    apart = np.minimum(gaps[:-1], gaps[1:])
    far = _APART * _typical(apart, rows)
    # Once a change in the number of rows is accepted, thin periods are meant to be.
    since = min((key for key, own in sketch.accepted.items() if () in own), default=np.inf)
    near = (~_are_thin(rows) | (keys >= since)) & (apart <= far)
    real = np.flatnonzero(near | np.isin(keys, [*sketch.accepted]))
    real = real if len(real) else np.zeros(1, int)
    return slice(int(keys.searchsorted(keys[real[0]] - far)), 1 + int(real[-1]))


def covered(sketch: PeriodSketch) -> range:
    """Return the keys from the first period to the last, but for thin ones far beyond the rest."""
    keys, full = sketch.keys, sketch.keys[~_are_thin(sketch.sums["rows"][:, 0])]
    near = keys[(keys >= full[0] - _APART) & (keys <= full[-1] + _APART)]
    return range(near[0], near[-1] + 1)


def alike_periods(keys: Keys, key: int, cycles: tuple[int, ...], least: int) -> NDArray[np.bool_]:
    """Say which other periods have one's place in the longest cycle that has enough of them."""
    places = (((keys - key) % cycle == 0) & (keys != key) for cycle in cycles or (1,))
    return next((own for own in places if own.sum() >= least), np.zeros(len(keys), bool))


def _are_thin(rows: NDArray[Any]) -> NDArray[np.bool_]:
    size = _typical(rows, rows)
    return rows < max(_THIN * size, min(THRESHOLD, size / 2))


def _typical(values: NDArray[Any], rows: NDArray[Any]) -> float:
    """Take the period with the median row, which strays cannot move however many they are."""
    return float(np.quantile(values, 0.5, weights=rows, method="inverted_cdf"))


def cell_units(grid: Grid, scale: float) -> NDArray[np.float64]:
    """Return the unit in which each of a grid's sums is kept."""
    return np.append(np.repeat(scale ** np.arange(3.0), grid.n_cells), np.ones(len(grid.steps)))


def check_periods(n_periods: int, clock: Clock) -> None:
    if n_periods > MAX_PERIODS:
        raise InputError(
            f"There are over {MAX_PERIODS:,} {clock.word}s, which is the limit. Choose a longer "
            "period with `every`, or less of the data."
        )


def _without_repeats(
    a: PeriodSketch, b: PeriodSketch
) -> tuple[PeriodSketch, PeriodSketch, NDArray[np.bool_]]:
    """Drop from each sketch the periods that the other holds too, and say which of b's are."""
    if a.clock.counts_rows:  # such periods have no place of their own, so they may be any of a's
        held = tuple(part for own in a.parts.values() for part in own)
        repeated = np.array([holds(held, b.parts[key]) for key in b.keys.tolist()], bool)
        repeated = np.logical_and.accumulate(repeated)
        return a, replace(b.take(~repeated), span=b.span * (not repeated.any())), repeated
    kept = {
        key: each_once(a.parts.get(key, ()), own, f"In {a.clock.name(key)}, the sketches")
        for key, own in b.parts.items()
    }
    of_a, of_b = (
        np.array([kept.get(key, (True, True))[side] for key in each.keys.tolist()], bool)
        for side, each in enumerate((a, b))
    )
    repeated = np.array([not all(kept[key]) for key in b.keys.tolist()], bool)
    n_dropped = 0 if len(repeated) and repeated.all() else b.n_dropped
    return a.take(of_a), replace(b.take(of_b), n_dropped=n_dropped), repeated
