"""Bringing what was saved in formats 1 and 2 up to today's. No other module knows of them."""

import hashlib
from dataclasses import replace
from typing import Any

import numpy as np

from bochner._compute.moments import EDGES
from bochner.embeddings.grid import Grid, rounded_up
from bochner.embeddings.weights import weight_bound
from bochner.sketches.disclosure import NUDGE
from bochner.sketches.parts import THRESHOLD, Parts
from bochner.sketches.periods import PeriodSketch
from bochner.sketches.planning import fingerprint
from bochner.sketches.sketch import Sketch


def migrate_sketch(**fields: Any) -> Sketch:
    """Build a sketch from its old fields. Its names of levels come without counts."""
    complete = fields.setdefault("only_complete_rows", True)
    features, values = fields["features"], fields["values"]
    aside = None if complete else fields["aside"]
    unseen = {name: dict.fromkeys(own, 0) for name, own in fields.pop("unseen", {}).items()}
    sketch = Sketch(**fields, unseen=unseen, map_id=fingerprint(fields["columns"], features, aside))
    if not values.totals:  # the plan of a sketch with periods, which has the counts
        return sketch
    sketch = replace(
        sketch,
        parts=_one_part(values.n_rows, *values.totals.values()),
        max_weight=_max_weight(values.counts, values.weight, values.squared_weight),
    )
    if complete:
        sketch = _with_grids(sketch)
    return sketch._with_map(_without_exact_values(sketch, sketch.values.totals, sketch.max_weight))


def migrate_periods(**fields: Any) -> PeriodSketch:
    sketch = PeriodSketch(**fields)
    rows = sketch.sums["rows"]
    sketch = replace(
        sketch,
        sums={**sketch.sums, "withheld": np.zeros(len(rows))},
        unseen={
            name: {key: dict.fromkeys(own, 0) for key, own in by_key.items()}
            for name, by_key in sketch.unseen.items()
        },
        parts={
            key: _one_part(int(rows[i, 0]), *(each[i] for each in sketch.sums.values()))
            for i, key in enumerate(sketch.keys.tolist())
        },
        max_weight=_max_weight(*rows.T),
    )
    totals = {name: each.sum(axis=0) for name, each in sketch.sums.items()}
    return sketch._with_map(_without_exact_values(sketch.plan, totals, sketch.max_weight))


MIGRATIONS = {"Sketch": migrate_sketch, "PeriodSketch": migrate_periods}


def _one_part(n_rows: int, *sums: Any) -> Parts:
    """The rows are gone, but the same file is known again by its sums."""
    digest = hashlib.sha256(b"".join(each.tobytes() for each in sums)).digest()
    return ((n_rows, int.from_bytes(digest[:8])),) if n_rows else ()


def _max_weight(counts: Any, weights: Any, squares: Any) -> float:
    plain = np.array_equal(counts, weights) and np.array_equal(counts, squares)
    return 1.0 if plain else weight_bound(squares**0.5)


def _with_grids(sketch: Sketch) -> Sketch:
    """Format 1 has only even histograms. Those become cells, with rounding unknown."""
    encoding, totals, grids = sketch.features.encoding, dict(sketch.values.totals), {}
    for j, name in enumerate(encoding.numeric):
        center, scale = encoding.center[j], encoding.scale[j]
        grid = Grid(center + scale * EDGES[1:-1], scale, scale)
        # A value on the edge of a bin was counted above it.
        grids[name] = grid = replace(grid, edges=grid.edges - 4 * grid.tie_tolerance(grid.edges))
        weights = np.kron(totals["histograms"][j], [1, 0])[:-1]
        unknown = np.full(len(grid.steps), np.nan)
        totals[f"values of {name}"] = np.r_[weights, grid.even_moments(weights), unknown]
    features, values = replace(sketch.features, grids=grids), replace(sketch.values, totals=totals)
    return replace(sketch, features=features, values=values)


def _without_exact_values(plan: Sketch, totals: Any, max_weight: float) -> Any:
    """An old map is made of single rows' values. Move its edges a little; `save` does the rest."""
    encoding, grids = plan.features.encoding, {}
    for (name, grid), scale in zip(plan.features.grids.items(), encoding.scale, strict=True):
        if plan.only_complete_rows:  # its edges are no values, but they would show the centre
            grid = replace(grid, edges=-rounded_up(-grid.edges, NUDGE * scale))
        else:
            grid = grid.perturbed(
                grid.at_edges(totals[f"values of {name}"]) < THRESHOLD * max_weight
            )
        size, spread = (float(rounded_up(v, NUDGE * v)) for v in (grid.size, grid.spread))
        grids[name] = replace(grid, size=size, spread=spread)
    return replace(plan.features, grids=grids, on_rows=True)
