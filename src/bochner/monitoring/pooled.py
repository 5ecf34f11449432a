"""A period beside all the reference's rows: its exact checks, its distances and its plain size."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from bochner._arrays import Floats, Mask
from bochner.embeddings.grid import Grid
from bochner.embeddings.summary import Summary
from bochner.findings.checks import check_sketched, respelt
from bochner.findings.constants import check_modes, modes_of_sketches
from bochner.inference.estimate import Estimate
from bochner.inference.random_groups import RandomGroups
from bochner.inference.resampling import FeatureSums
from bochner.monitoring.coverage import partial_periods
from bochner.results.finding import Check
from bochner.results.sizes import EffectSize, cohens_h
from bochner.sketches.periods import PeriodSketch, cell_units
from bochner.two_sample.sums import Sums


def pooled(sketch: PeriodSketch) -> Summary:
    """Return all periods as one random group."""
    sums = {
        k: v.sum(axis=0, dtype=np.float64)
        for k, v in sketch.sums.items()
        if k not in ("axes", "products", "segments")
    }
    features, (n_rows, *weights) = sketch.plan.features, sums["rows"]
    n_rows -= sums["withheld"]
    absent = np.zeros((1, len(features.encoding.numeric), 1))
    for j, (name, grid) in enumerate(features.grids.items()):
        absent[0, j] = weights[0] - sums[f"values of {name}"][: grid.n_cells].sum()
        sums[f"values of {name}"] *= cell_units(grid, features.encoding.scale[j])
        place = features.encoding.center[j], features.encoding.scale[j]
        _refine_lone_cell(sums[f"values of {name}"], grid, sums["moments"][j], *place)
    own = {"moments": sums["moments"][None], "missing": sums["missing"][None, :, None]}
    plain = n_rows == weights[0] == weights[1]
    return Summary(
        np.array([n_rows]), own, sums, {"moments": absent}, None if plain else np.array([weights])
    )


def _refine_lone_cell(
    sums: Floats, grid: Grid, moments: Floats, center: float, scale: float
) -> None:
    """If one cell has all the rows, take its mean and variance from the column's `moments`.

    Cells are kept in single precision, which cannot tell one value from several that are close.
    """
    weights, first, second = sums[: 3 * grid.n_cells].reshape(3, -1)
    if np.count_nonzero(weights) == 1 and not weights[1::2].any():  # an edge is exact already
        weight = weights[cell := weights.argmax()]
        mean, square = moments / weight
        variance = max(square * (1 - 1e-12) - mean**2, 0)
        offset = center + scale * mean - grid.origins[cell]
        first[cell], second[cell] = weight * offset, weight * (offset**2 + scale**2 * variance)


def sum_period(reference: PeriodSketch, whole: Summary, period: PeriodSketch) -> Sums:
    plan = reference.plan
    sources = [FeatureSums(plan.features, [whole, pooled(period)])]
    return Sums(
        names=("the reference", "the period"),
        random_groups=RandomGroups.of_sketches(1, 1),
        sources=sources,
        shown=sources,
        missing_columns=(*plan.columns, *plan.aside),
        left_out={**plan.left_out, **next(iter(period.odd.values()), {})},
        n_dropped=(reference.n_dropped, 0),
        checks=[*_checks(reference, period)],
        notes=[],
        details=plan.details,
        new_levels={k: {*chain(*own.values())} for k, own in period.unseen.items()},
    )


def _checks(reference: PeriodSketch, period: PeriodSketch) -> Iterator[Check]:
    usual = reference.odd.get(int(reference.keys[-1]), {}) if reference.accepted else {}
    both = usual, next(iter(period.odd.values()), {})
    differing = [{k: v for k, v in own.items() if both[0].get(k) != both[1].get(k)} for own in both]
    yield from check_sketched(differing, "the reference")
    for name, known in reference.plan.features.encoding.levels.items():
        if new := [level for own in period.unseen[name].values() for level in own]:
            old = [*known, *(level for own in reference.unseen[name].values() for level in own)]
            yield from respelt(name, old, [*old, *new])


def check_stuck(reference: PeriodSketch, period: PeriodSketch, sums: Sums) -> Iterator[Check]:
    """A column that earlier periods held at one value, such as the weekday, is not stuck."""
    features, names = reference.plan.features, []
    for name in features.encoding.names:
        key = f"{'values' if name in features.grids else 'levels'} of {name}"
        cells = slice(features.grids[name].n_cells if name in features.grids else None)
        if _lie_in_one_cell(period.sums[key][:, cells]).any():
            usual = reference.sums[key][:, cells]
            constant = np.count_nonzero(usual.any(axis=0)) == 1
            if partial_periods(period).any() and reference.profile:  # such as the hour, in one hour
                usual = np.vstack([usual, period.sums["slots"] @ reference.profile[key][:, cells]])
            names += [name] * bool(constant or not _lie_in_one_cell(usual).any())
    return check_modes(modes_of_sketches(sums, names), features.encoding.names, sums.details)


def _lie_in_one_cell(counts: Floats) -> Mask:
    return counts.max(axis=1) > 0.9 * counts.sum(axis=1)


def largest_change(sums: Sums) -> EffectSize:
    """Return the largest change in a mean, or in a share by Cohen's h, in standard deviations."""
    encoding, parts, sizes = sums.features.encoding, sums.values.parts, [0.0]
    for j in range(len(encoding.numeric)):
        if parts[1].present("moments", [j]).any():
            means, variances = sums.values.moments(j)
            sizes.append(np.ptp(means) / (variances[0] ** 0.5 + 1e-9))
    sizes += [cohens_h(sums.level_shares(name)[1]).max() for name in encoding.levels]
    largest = Estimate.with_error(max(sizes), max(parts[1].effective_rows, 1) ** -0.5)
    return EffectSize.within_range(largest.value, largest.interval())
