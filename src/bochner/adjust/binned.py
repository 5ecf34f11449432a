"""`allow` in passes. A map acts on one column, so it can be fitted to all rows by their histogram.

Each random group has a histogram of its own, and each bin stands for its rows by their mean. That
takes a little from the variance and nothing from the phases, which are what a map is fitted to.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from bochner._arrays import Codes, Floats
from bochner._random import fixed_generator
from bochner.adjust.allowances import InstrumentEffect
from bochner.data.encoding import center_and_scale
from bochner.data.table import Table, with_columns
from bochner.design.passes import Batch, Passes
from bochner.instruments.maps import ColumnMap, by_column, fit_maps
from bochner.instruments.phases import PhaseFit
from bochner.instruments.sides import Pooled
from bochner.two_sample.question import Allow

ALLOWED = frozenset(("offset", "gain"))
_QUANTILES = np.linspace(0, 1, 257)
_STEPS = np.linspace(-16, 16, 257)  # in spreads, for the tails. The highest frequency is about 2


def map_in_passes(passes: Passes, allow: Allow) -> Passes:
    """Return the passes in which B is mapped onto A. Mapped columns keep only `given`'s weights."""
    problem, (a, b) = passes.problem, passes.problem.tables.values()
    words = {name: w for name, w in by_column(allow, a).items() if name in problem.encoding.numeric}
    edges = [{name: _edges(np.asarray(table[name])) for name in words} for table in (a, b)]
    n_groups = np.bincount(passes.design.sample)
    counted = passes.add_up(partial(_histograms, edges, n_groups), "Fitting")
    pooled = Pooled.of(passes.design, passes.random_groups, passes.engine)
    maps: dict[str, ColumnMap] = {}
    for name, *both in zip(words, *counted, strict=True):
        weights, sums = np.concatenate(both, axis=1)
        group, weight = np.nonzero(weights)[0], weights[weights > 0]
        means = np.split(sums[weights > 0] / weight, [np.searchsorted(group, n_groups[0])])
        groups = replace(pooled.random_groups, of_row=group)
        bins = replace(pooled, random_groups=groups, weights=weight / weight.mean())
        x, y = (Table({name: each}, len(each)) for each in means)
        for each in fit_maps(x, y, {name: words[name]}, bins, fixed_generator()).values():
            assert each.fit is not None
            own = np.asarray(a[name], np.float64), np.asarray(b[name], np.float64)
            maps[name] = ColumnMap(each.words, own, (own[0], each.fit(own[1])), own[1], each.fit)
    positions = problem.by_table(problem.positions)[1]
    effect = InstrumentEffect(maps, {}, positions, min(passes.n_rows), len(problem.columns))
    mapped = replace(
        problem.with_columns({name: np.append(*each.tested) for name, each in maps.items()}),
        residuals={name: each for name, each in problem.residuals.items() if name not in maps},
        nuisances=(*problem.nuisances, effect),
        random_groups=pooled.random_groups,
    )
    return passes.then(partial(_mapped, {name: m.fit for name, m in maps.items() if m.fit}), mapped)


def _edges(column: Floats) -> Floats:
    center, spread = center_and_scale(column)
    values = np.append(column[np.isfinite(column)], center)
    return np.sort(np.append(np.quantile(values, _QUANTILES), center + spread * _STEPS))


def _histograms(edges: list[dict[str, Floats]], n_groups: Codes, batch: Batch) -> list[Floats]:
    """Return for each column the weight and the sum in each bin: (2, random groups, bins)."""
    found = []
    for name, own in edges[batch.side].items():
        present = np.isfinite(values := np.asarray(batch.table[name], np.float64))
        values, weight = (
            values[present].clip(-1e100, 1e100),
            (batch.weight * batch.balance)[present],
        )
        shape = n_groups[batch.side], len(own) + 1
        place = batch.group[present] * shape[1] + np.searchsorted(own, values)
        sums = [np.bincount(place, each, np.prod(shape)) for each in (weight, weight * values)]
        found.append(np.reshape(sums, (2, *shape)))
    return found


def _mapped(fits: Mapping[str, PhaseFit], batch: Batch) -> Batch:
    own = fits.items() if batch.side else ()
    mapped = {name: fit(np.asarray(batch.table[name], np.float64)) for name, fit in own}
    residuals = {name: each for name, each in batch.residuals.items() if name not in fits}
    return batch._replace(table=with_columns(batch.table, mapped), residuals=residuals)
