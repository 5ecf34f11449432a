"""Statistical disclosure control: what a sketch gives up in order to be saved.

The threshold rule is that no sum, text or exact number rests on fewer than `THRESHOLD` rows. Small
random groups are pooled, and small cells suppressed. Counts stay. For the terms, see Hundepool et
al., *Statistical Disclosure Control* (2012). The map is safe from the start: see `planning`.
"""

import warnings
from collections import Counter
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats, Mask
from bochner._errors import DataWarning, listing
from bochner.embeddings.feature_map import FeatureMap
from bochner.embeddings.grid import Grid, rounded_up
from bochner.embeddings.levels import pseudonym
from bochner.embeddings.summary import Summary, added_at, ratio
from bochner.sketches.parts import THRESHOLD, shortened
from bochner.sketches.period_embeddings import ABSENT, PLAIN
from bochner.sketches.period_sums import product_slices
from bochner.sketches.periods import Arrays, PeriodSketch, cell_units
from bochner.sketches.segments import SegmentMap
from bochner.sketches.sketch import Sketch
from bochner.sketches.strata import StratifiedSketch

NUDGE = 2.0**-13  # of a scale: a shift that takes a billion rows to show
_GOLDEN = (5**0.5 - 1) / 2  # whose multiples, modulo 1, are spread most evenly
_ENOUGH = THRESHOLD - 1e-6  # rows, as a weight over the largest weight


def protected(sketch: Sketch | PeriodSketch) -> Sketch | PeriodSketch:
    """Return the sketch as it may be saved. One that keeps the rule already is unchanged."""
    if isinstance(sketch, StratifiedSketch):
        sketch = replace(sketch, strata={key: _protect(own) for key, own in sketch.strata.items()})
    if isinstance(sketch, Sketch):
        return _protect(sketch)
    return replace(_protect_periods(sketch), profile=_protect_profile(sketch))


def _protect_profile(sketch: PeriodSketch) -> Arrays:
    if not sketch.profile:
        return {}
    slots = replace(sketch.empty(), keys=np.arange(sketch.clock.n_slots), sums=sketch.profile)
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # nights are often thin
        return _protect_periods(replace(slots, max_weight=sketch.max_weight)).sums


def _protect(sketch: Sketch) -> Sketch:
    if 0 < (n_rows := sketch.values.n_rows) < THRESHOLD:
        _warn_withheld(f"The sketch, or one of its strata, has {n_rows} row(s)")
        kept = {"n_withheld": sketch.n_rows, "n_weightless": sketch.n_dropped}
        sketch = replace(sketch.empty(), parts=sketch.parts, **kept)  # type: ignore[arg-type]
    unit, values, gaps = sketch.max_weight or 1.0, sketch.values, sketch.gaps
    if values.n_rows:
        places = _common_pooling(values, unit)
        values, gaps = _pool_sparse(values.pooled(places), unit), gaps.pooled(places)
        rounded = {"levels": _round_weights(values.sums["levels"], unit)}
        few = _few_vary(sketch.features, values.totals, values.counts)
        rounded["moments"] = _round_deviations(values.sums["moments"], 0, few)
        rounded["axes"] = _round_deviations(values.sums["axes"], values.present("axes"), few)
        values = replace(
            values,
            sums={**values.sums, **rounded},
            totals=_safe_totals(values, sketch.features, unit),
        )
        gaps = replace(gaps, sums={"missing": _round_weights(gaps.sums["missing"], unit)})
        if sketch.segment_map is not None:
            own = sketch.segment_map
            enough = own.read(sketch.cells[:1]).present >= _ENOUGH * unit
            units = unit ** np.arange(1.0, 1 + len(sketch.cells))[:, None, None]
            sketch = replace(sketch, cells=_safe_segments(own, sketch.cells, enough, units))
    return replace(
        sketch,
        features=_safe_map(sketch.features, values.totals, values.sums["moments"], unit),
        values=values,
        gaps=gaps,
        unseen={
            name: {level: n for level, n in own.items() if n >= THRESHOLD}
            for name, own in sketch.unseen.items()
        },
        parts=shortened(sketch.parts),
    )


def pooling(rows: Floats) -> NDArray[np.intp]:
    """Join runs of random groups until each has enough rows, and return where each group goes.

    `rows` has shape (groups, poolings, features): a run needs enough in every feature of its
    pooling. What is left over joins the last run, or goes to −1 if there is none. Only counts
    decide, so the runs are as independent as the groups were.

    >>> pooling(np.array([4, 7, 0, 10, 3]).reshape(5, 1, 1)).ravel().tolist()
    [1, 1, 3, 3, 3]
    """
    ends, held = np.zeros(rows.shape[:2], bool), np.zeros(rows.shape[1:])
    for group, own in enumerate(rows):
        held += own
        ends[group] = held.min(axis=1) >= _ENOUGH
        held[ends[group]] = 0
    random_groups = np.arange(len(rows))[:, None]
    following = np.minimum.accumulate(np.where(ends, random_groups, len(rows))[::-1])[::-1]
    return np.minimum(following, np.where(ends, random_groups, -1).max(axis=0))


def fewest_rows(held: Floats, n: Floats, total: Floats, squares: Floats, unit: float) -> Floats:
    """Return how many at least of n rows it takes to hold some of their `total` weight.

    No weight exceeds `unit`, and by Cauchy and Schwarz k rows can hold W only if
    W² / k + (total − W)² / (n − k) ≤ `squares`. That bound is far better where a few are heavy.

    >>> fewest_rows(np.array([0, 60, 100, 120]), 100, 120, 160, 8).round().tolist()
    [0.0, 34.0, 68.0, 100.0]
    """
    b = n * squares + held**2 - (total - held) ** 2
    root = np.sqrt(np.maximum(b**2 - 4 * n * squares * held**2, 0))
    bound = np.where(held >= total * (1 - 1e-6), n * (held > 0), ratio(2 * n * held**2, b + root))
    return np.maximum(bound, held / unit)


def _rows_behind(summary: Summary, name: str, unit: float) -> Floats:
    """Return how many rows at least are behind each random group's sums: (groups, features)."""
    present = summary.present(name).reshape(len(summary.counts), -1)
    n, total, squares = summary.counts, summary.weight, summary.squared_weight
    return fewest_rows(present.T, n, total, squares, unit).T


def _common_pooling(values: Summary, unit: float) -> NDArray[np.intp]:
    """Pool alike for the features that most rows have, since contrasts set them side by side."""
    rows: list[Floats] = [values.counts[:, None]]
    for name in values.absent:
        own = _rows_behind(values, name, unit)
        rows.append(own[:, own.sum(axis=0) >= max(values.n_rows / 2, THRESHOLD)])
    return pooling(np.hstack(rows)[:, None])[:, 0]


def _pool_sparse(values: Summary, unit: float) -> Summary:
    """Pool further, on its own, each feature that too few of a random group's rows have."""
    sums, absent, weight = dict(values.sums), {}, values.weight[:, None, None]
    for name, own in values.absent.items():
        places = pooling(_rows_behind(values, name, unit)[..., None]).reshape(own.shape)
        sums[name], present = (
            added_at(each, places) for each in (sums[name], values.present(name))
        )
        absent[name] = np.where(present > 0, _round_weights(weight - present, unit), weight)
    return replace(values, sums=sums, absent=absent)


def _safe_totals(values: Summary, features: FeatureMap, unit: float) -> dict[str, Floats]:
    """A column or a pair whose sums were dropped for want of rows loses its totals too."""
    totals = {name: _round_weights(each, unit) for name, each in values.totals.items()}

    def has_rows(name: str) -> Any:
        shape = values.sums[name].shape[:2]
        return np.broadcast_to(values.present(name)[..., 0], shape).any(axis=0)

    if "products" in totals:
        # A product with an indicator is a sum over one level's rows.
        rows = np.maximum((own := values.sums["levels"]) / unit, own > 0).sum(axis=(0, 1))
        common = np.r_[[True] * len(features.grids), rows >= _ENOUGH]
        kept = has_rows("pairs") & common[features.pairs].all(axis=1)
        totals["products"] = values.totals["products"] * kept
    filled = has_rows("moments")
    totals["histograms"] *= filled[:, None]
    totals["tails"] *= filled[:, None, None]
    for (name, grid), kept in zip(features.grids.items(), filled, strict=True):
        key = f"values of {name}"
        totals[key] = _safe_cells(grid, values.totals[key] * kept, unit)
    return totals


def _safe_cells(grid: Grid, sums: Floats, unit: float) -> Floats:
    """Keep the count of a small cell, but not where in it the values lie."""
    weights, rounded = sums[..., : grid.n_cells], sums[..., 3 * grid.n_cells :]
    between = weights * (np.arange(grid.n_cells) % 2 == 0)  # at an edge, the value is known anyway
    hidden = suppressed(between / unit) | (weights < _ENOUGH * unit)
    weights, rounded = (_round_weights(each, unit) for each in (weights, rounded))
    moments = sums[..., grid.n_cells : 3 * grid.n_cells]
    moments = np.where(np.tile(hidden, 2), grid.even_moments(weights), moments)
    return np.concatenate([weights, moments, rounded], axis=-1)


def _safe_segments(segments: SegmentMap, sums: Floats, enough: Mask, unit: Any) -> Floats:
    """Drop the sums that have not `enough` rows, and round the others to whole rows' weights.

    Cells overlap, so some differences between them are single rows, whatever is suppressed. Every
    feature lies within ±1, so such a difference then has an error as large as the row's own value.
    The counts dither the rounding, so that it has no bias to add up over merged files.
    """
    own = segments.read(sums := sums.copy())
    own.present[:] *= enough
    kept = np.tile(own.present[..., segments.owners] > 0, segments.harmonics)
    counts = (own.weight + 2**0.5 * own.weight[:, :1]).astype(float) / unit
    moved = np.zeros(own.blur.shape, bool)
    for i, each in enumerate((own.cos, own.sin)):
        rows = each * kept / unit
        rounded = np.floor(rows + _GOLDEN * (counts + i + 2 * np.arange(kept.shape[-1])) % 1)
        moved |= np.any(rounded != rows, axis=-1, keepdims=True)
        each[:] = rounded * unit
    own.blur[:] += moved * unit**2 / 6
    for each in (own.weight, own.missing):
        each[:] = _round_weights(each, unit)
    return sums


def suppressed(rows: Floats) -> NDArray[np.bool_]:
    """Mark the small cells along the last axis, and more until those marked have enough rows.

    Without that secondary suppression, the total less the other cells would give them away.

    >>> suppressed(np.array([[50, 3, 20, 0], [50, 3, 20, 8]])).astype(int).tolist()
    [[0, 1, 1, 1], [0, 1, 0, 1]]
    """
    order = np.argsort(rows, axis=-1, kind="stable")
    ordered = np.take_along_axis(rows, order, axis=-1)
    smaller = ordered.cumsum(axis=-1) - ordered
    marked = (ordered < _ENOUGH) | ((smaller > 0) & (smaller < _ENOUGH))
    return np.take_along_axis(marked, order.argsort(axis=-1), axis=-1)


def _round_weights(counts: Floats, unit: float) -> Floats:
    """A weighted count of few rows keeps 8 bits. Those leave a plain count as it is."""
    return np.where(np.abs(counts) < _ENOUGH * unit, _to_8_bits(counts), counts)


def _to_8_bits(values: Floats) -> Floats:
    fraction, exponent = np.frexp(values)
    return np.ldexp(np.round(fraction * 256) / 256, exponent)


def _few_vary(features: FeatureMap, totals: Any, n_rows: Floats) -> NDArray[np.bool_]:
    """Say where a column is mostly its centre, and one row alone may differ: (groups, columns).

    With three times `THRESHOLD` such rows expected, fewer than `THRESHOLD` is a chance of 1e-5.
    """
    varying = np.zeros(len(features.grids))
    for j, (name, grid) in enumerate(features.grids.items()):
        cells = totals[f"values of {name}"][: grid.n_cells]
        (own,) = grid.cells(np.array(features.encoding.center[j : j + 1]))
        varying[j] = 1 - ratio(cells[own], cells.sum())
    return (varying > 0) & (varying < 0.5) & (np.outer(n_rows, varying) < 3 * THRESHOLD)


def _round_deviations(sums: NDArray[Any], at_center: Any, few: NDArray[np.bool_]) -> NDArray[Any]:
    """Keep 8 bits of how far those sums are from what they would be if all rows were the centre."""
    gaps = sums - at_center
    coarse = _to_8_bits(gaps.real) + (1j * _to_8_bits(gaps.imag) if np.iscomplexobj(gaps) else 0)
    few = np.pad(few, ((0, 0), (0, sums.shape[1] - few.shape[1])))  # indicators come last
    return np.where(few[..., None], at_center + coarse, sums).astype(sums.dtype)


def _safe_map(features: FeatureMap, totals: Any, moments: Floats, unit: float) -> FeatureMap:
    levels = {
        name: tuple(
            level if weight >= _ENOUGH * unit else pseudonym(level)
            for level, weight in zip(known, totals[f"levels of {name}"], strict=False)
        )
        for name, known in features.encoding.levels.items()
    }
    encoding = replace(features.encoding, levels=levels)
    if features.on_rows:  # downwards, so that a value at the centre stays in its histogram's bin
        center, scale = own = np.array([encoding.center, encoding.scale])
        moved = -rounded_up(-center, NUDGE * scale), rounded_up(scale, NUDGE * scale)
        center, scale = np.where(_are_constant(features, totals, moments), own, moved).tolist()
        encoding = replace(encoding, center=tuple(center), scale=tuple(scale))
    return replace(features, encoding=encoding, on_rows=False)


def _are_constant(features: FeatureMap, totals: Any, moments: Floats) -> NDArray[np.bool_]:
    """In such a column even a nudge would show as a shift, and all rows share its value."""
    weight = np.array(
        [totals[f"values of {name}"][: grid.n_cells].sum() for name, grid in features.grids.items()]
    )
    mean, square = ratio(moments.sum(axis=0).T, weight)
    return (weight > 0) & (square - mean**2 < NUDGE)


def _protect_periods(sketch: PeriodSketch) -> PeriodSketch:
    features, unit = sketch.plan.features, sketch.max_weight or 1.0
    sums = {name: each.copy() for name, each in sketch.sums.items()}
    n_summed = sums["rows"][:, 0] - sums["withheld"]
    if (small := (n_summed > 0) & (n_summed < THRESHOLD)).any():
        _warn_withheld(
            f"{listing(np.array(sketch.periods)[small].tolist(), 3)} had "
            f"{n_summed[small].sum():,.0f} row(s) in all"
        )
        for each in sums.values():
            each[small] = 0
        sums["rows"][small, 0] = sums["withheld"][small] = sketch.sums["rows"][small, 0]

    def rows_behind(weights: Floats) -> Floats:
        return fewest_rows(weights.T.astype(float), n_summed, total, squares, unit).T

    _, total, squares = sums["rows"].T
    for j, (name, grid) in enumerate(features.grids.items()):
        cells, units = sums[f"values of {name}"], cell_units(grid, features.encoding.scale[j])
        present = rows_behind(cells[:, : grid.n_cells].sum(axis=1, dtype=float))
        sparse = present < _ENOUGH
        if np.sum(sparse & (present > 0)) > np.sum(~sparse):
            _warn_withheld(f"{name!r} has few values in most {sketch.clock.word}s")
        cells[sparse] = sums["moments"][sparse, j] = sums["axes"][sparse, j] = 0
        if "histograms" in sums:
            sums["histograms"][sparse, j] = 0
        cells[:] = _safe_cells(grid, cells * units, unit) / units
    slices = product_slices(features.encoding) if sums["products"].size else {}
    for (first, a), (second, b) in product(slices.items(), repeat=2):
        block = sums["products"][:, a, b]
        if first in features.grids:  # its first row counts the rows of each level, or of all
            rows = rows_behind(block[:, 0, :1] if second in features.grids else block[:, 0])
            block *= ~suppressed(rows)[:, None]
            sums["products"][:, b, a] = block.mT
        elif second not in features.grids:
            block[:] = _round_weights(block, unit)
    for name in [name.removeprefix(ABSENT) for name in sums if name.startswith(ABSENT)]:
        whole, absent = total[:, None, None], sums[ABSENT + name]
        kept = rows_behind(whole - absent) >= _ENOUGH
        sums[PLAIN + name] *= kept
        absent[:] = np.where(kept, _round_weights(absent, unit), whole)
        if name == "pairs":
            sums["pair products"] *= kept[..., 0]
    if (segments := sketch.plan.segment_map) is not None:
        enough = segments.read(sums["segments"]).present >= _ENOUGH * unit
        sums["segments"] = _safe_segments(segments, sums["segments"], enough, unit)
    counted = ("missing", "disorder", "levels of ", "stand-ins of ", "histograms", PLAIN + "tails")
    sums |= {k: _round_weights(v, unit) for k, v in sums.items() if k.startswith(counted)}

    unseen = {}
    for name, by_key in sketch.unseen.items():
        counts = Counter[str]()
        by_key = {k: own for k, own in by_key.items() if k not in sketch.keys[small]}
        for own in by_key.values():
            counts.update(own)
        unseen[name] = {
            key: {level: n for level, n in own.items() if counts[level] >= THRESHOLD}
            for key, own in by_key.items()
        }
    totals = {name: each.sum(axis=0) for name, each in sums.items()}
    features = _safe_map(features, totals, sums["moments"], unit)
    few = _few_vary(features, totals, n_summed)
    sums["moments"] = _round_deviations(sums["moments"], 0, few)
    return replace(
        sketch,
        plan=replace(sketch.plan, features=features),
        sums=sums,
        unseen=unseen,
        span=_narrowed(sketch.span),
        parts={key: shortened(own) for key, own in sketch.parts.items()},
    )


def _narrowed(span: tuple[float, ...]) -> tuple[float, ...]:
    """The first and the last time are two rows' own. Moved inwards, they still check an order."""
    if not span or not (step := (span[1] - span[0]) / 1024):
        return span
    return float(rounded_up(span[0], step)), -float(rounded_up(-span[1], step))


def _warn_withheld(subject: str) -> None:
    text = f"{subject}. Of under {THRESHOLD} rows at a time, a saved sketch keeps only the count."
    warnings.warn(text, DataWarning, stacklevel=5)
