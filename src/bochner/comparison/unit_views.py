"""Each donor's value behind a finding, for a plot."""

from collections.abc import Iterator, Sequence

import numpy as np

from bochner._arrays import Floats
from bochner._text import naturally
from bochner.data.columns import Labels, concatenate, is_missing
from bochner.design.problem import Problem
from bochner.results.finding import Finding
from bochner.results.plot_data import UnitView
from bochner.results.segments import as_label
from bochner.two_sample.sums import Sums

_MOST_UNITS = 1_000


def unit_views(sums: Sums, findings: Sequence[Finding]) -> Iterator[UnitView]:
    """Yield a view of each finding in one column, if rows were resampled in groups or blocks."""
    rows = sums.rows
    if rows is None or rows.design.resampled == "rows" or sum(rows.design.n_units) > _MOST_UNITS:
        return
    design = rows.design
    place = design.stratum if design.paired and design.stratum is not None else design.unit
    for finding in findings:
        if len(finding.columns) > 1 or (name := finding.columns[0]) not in rows.columns:
            continue
        first = np.unique(place, return_index=True)[1]
        weight = rows.rows_in(finding.segment) * (1.0 if design.weight is None else design.weight)
        quantity, values = _quantity(sums, rows, name, finding, weight)
        weight, cell = weight * np.isfinite(values), design.sample * len(first) + place
        values = np.where(weight > 0, values, 0)
        total, *moments = (np.bincount(cell, weight * values**k, 2 * len(first)) for k in range(3))
        means, squares = moments / np.where(total > 0, total, np.nan)
        shown = np.sqrt((squares - means**2).clip(0)) if finding.kind == "spread" else means
        names = [str(i + 1) for i in range(len(first))]
        if rows.groups and design.subject is None:
            own = concatenate([*map(Labels.at, rows.groups, rows.by_table(rows.positions))])
            names = [*map(str, own[first].tolist())]
        keys = np.array([*map(naturally, names)]), design.sample[first] * (not design.paired)
        order = np.lexsort(keys)
        segment = as_label(finding.segment, sums.details_of_segments)
        yield UnitView(segment, quantity, [names[i] for i in order], shown.reshape(2, -1)[:, order])


def _quantity(
    sums: Sums, rows: Problem, name: str, finding: Finding, weight: Floats
) -> tuple[str, Floats]:
    """Say what is averaged in each unit, and return it for each row."""
    column = rows.column(name)
    if finding.kind == "missingness":
        return f"% missing in {name}", 100.0 * is_missing(column)
    if not isinstance(column, Labels):
        values = sums.residuals(name) if sums.has_covariates else np.asarray(column, np.float64)
        values = np.where(np.abs(values) < 1e100, values, np.nan)
        return f"{'sd' if finding.kind == 'spread' else 'mean'} of {name}", values
    n = 1 + len(column.levels)
    counts = np.bincount(rows.design.sample * n + column.codes + 1, weight, 2 * n).reshape(2, n)
    a, b = counts[:, 1:] / counts[:, 1:].sum(axis=1, keepdims=True).clip(1e-300)
    level = int(np.abs(b - a - finding.size).argmin())
    values = np.where(column.codes < 0, np.nan, 100.0 * (column.codes == level))
    return f"% with {name}={column.levels[level]}", values
