"""Whether a group that differs from the rest is the odd one, or the rest has odd ones in it."""

from dataclasses import replace

import numpy as np

from bochner._arrays import Floats
from bochner._random import fixed_generator
from bochner.data.table import spread_rows
from bochner.design.design import Design, joint
from bochner.design.problem import Problem
from bochner.screening.pvalues import simes, two_sided
from bochner.screening.rows import Rows
from bochner.screening.scores import Scorer

_REFERENCE = 5_000  # rows; a bound on time
_STEPS = 20


def against_the_majority(problem: Problem, pvalues: Floats) -> Floats:
    """Raise each group's p-value as far as its evidence comes from the other groups' changes.

    Those move the mean of a feature over the groups, but not its mode. So each group is scored
    against both, and its p-value grows by the ratio, up to what the mode alone would give.
    """
    rows = Rows.of(_with_all_as_control(problem))
    scorer, n = Scorer.of(rows.layout, 1, fixed_generator()), len(pvalues)
    features = (x for each in rows.columns for _, x in each.families())
    z = np.hstack([scorer(x).z[1 : 1 + n] for x in (*features, rows.indicators) if x.size])
    errors = rows.layout.n_units[1:, None] ** -0.5
    of_mean, of_mode = (
        simes(two_sided(each)).clip(1e-300) for each in (z, z - _mode(z * errors, errors) / errors)
    )
    return np.maximum(pvalues, np.minimum(pvalues * of_mode / of_mean, n * of_mode)).clip(max=1)


def _mode(means: Floats, errors: Floats) -> Floats:
    """Climb from the median of each column, by mean shift with each group's own error."""
    mode = np.median(means, axis=0)
    for _ in range(_STEPS):
        squares = ((means - mode) / errors) ** 2
        weights = np.exp((squares.min(axis=0) - squares) / 2) / errors**2
        mode = np.sum(weights * means, axis=0) / weights.sum(axis=0)
    return np.asarray(mode)


def _with_all_as_control(problem: Problem) -> Problem:
    """Put a copy of rows from all over, and from every stratum, before the groups."""
    design, ((source, table),) = problem.design, problem.tables.items()
    stratum = 0 * design.sample if design.stratum is None else design.stratum
    firsts = np.unique(stratum, return_index=True)[1]
    copied = np.union1d(spread_rows(len(table), _REFERENCE), firsts)
    rows, sample = (
        np.append(copied, np.arange(len(table))),
        np.append(0 * copied, design.sample + 1),
    )
    design = design.take(rows)
    design = Design(sample, joint(sample, design.unit), design.stratum, design.weight)
    n_dropped = (0, *problem.n_dropped)
    return replace(
        problem,
        tables={source: table.take(rows)},
        design=design,
        positions=rows,
        n_dropped=n_dropped,
    )
