"""What is measured in each row of a screen, in families of like features."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bochner._arrays import Codes, Floats, Indices
from bochner.data.table import spread_rows
from bochner.results.finding import Segment
from bochner.screening.layout import ScreenLayout, Sets, column_means, filled, quotient
from bochner.screening.scores import replicates
from bochner.screening.tails import Student, quantiles

_FREQUENCY = 2.2  # at which two peaks and skewness both show well, in a column of sd 1
_SHAPE_ROWS = 8  # in a group; fewer show no shape and no correlation
_PAIRED_COLUMNS = 24  # a bound on time: 276 pairs
_UNKNOWN = 0.25  # the variance that missing cells may leave in a whitened value
_WHITENED_ROWS = 4_000  # a bound on time too


@dataclass(frozen=True, eq=False)
class StandardizedColumns:
    """Numeric columns, as (value − centre) / scale. Outside the `segment` they are NaN.

    Whatever is fitted for a row is fitted on the control's rows in the other folds, for the control
    and the groups alike. So an inert group's features have the control's distribution.
    """

    layout: ScreenLayout
    fold: Codes
    names: tuple[str, ...]
    centre: Floats
    scale: Floats
    values: Floats
    segment: Segment

    @property
    def _at_one_gain(self) -> Floats:
        """Divide by how much wider the control is in each stratum, as far as that is no chance."""
        layout = self.layout
        if not layout.stratum.any() or layout.is_paired:
            return self.values
        strata = Sets(stratum := layout.stratum[layout.control])
        own, counts = self.values[layout.control], np.bincount(stratum)[:, None]
        sizes = column_means(np.abs(own - strata.mean(own)[stratum]).T)[:, None]
        logs = np.log(sizes + 0.1 * sizes.mean() + 1e-9)
        means = strata.mean(logs := logs - logs.mean())
        chance = np.sum((logs - means[stratum]) ** 2) / max(len(logs) - len(means), 1) / counts
        between = max(float(np.mean(means**2 - chance)), 0)
        gains = np.exp(filled(quotient(means * between, between + chance)))
        return np.asarray(self.values / gains.astype(np.float32)[layout.stratum])

    @cached_property
    def joint(self) -> Indices:
        """The columns that are also looked at together: those whose values are not mostly tied."""
        low, high = quantiles(self.values[self.layout.control], [0.25, 0.75])
        varying = np.flatnonzero(low < high)
        return varying if len(varying) > 1 and not self.segment else varying[:0]

    @cached_property
    def pairs(self) -> Indices:
        few = len(self.joint) <= _PAIRED_COLUMNS and self._show_shapes
        return self.joint[np.transpose(np.triu_indices(len(self.joint) * few, 1))]

    @property
    def _show_shapes(self) -> bool:
        return bool(self.layout.n_rows[1:].max() >= _SHAPE_ROWS)

    def families(self) -> Iterator[tuple[str, Floats]]:
        x, later = self._at_one_gain, replicates(self.layout.group)
        z = Student.fit(x[self.layout.control], x[later] - x[later - 1]).normal_scores(x)
        yield "location", z
        z = z - np.vstack([quantiles(z[fitted], [0.5]) for _, fitted in self._folds()])[self.fold]
        yield "spread", np.abs(z)
        if self._show_shapes:
            yield "shape", np.hstack([np.sin(_FREQUENCY * z), np.cos(_FREQUENCY * z)])
        if len(self.pairs):
            bounded = np.tanh(z / 2)
            yield "pairs", bounded[:, self.pairs[:, 0]] * bounded[:, self.pairs[:, 1]]
        if len(self.joint):
            yield from self._of_whole_rows(z[:, self.joint])

    def _of_whole_rows(self, z: Floats) -> Iterator[tuple[str, Floats]]:
        white, cells = np.empty_like(z), self.layout.cells
        for own, fitted in self._folds():
            white[own] = _whitened(z[own], filled(z[fitted]))
        lengths = (column_means(each.T**2) ** 0.5 for each in (z, white))
        yield "whole", np.column_stack([column_means(z.T), *lengths])
        yield "whitened", white
        if np.median(self.layout.n_units[1:]) == 1:
            return
        # A cell's direction shows whether replicates agree, however far out a failed one lies.
        means = cells.mean(filled(white))
        directions = filled(quotient(means, np.linalg.norm(means, axis=1, keepdims=True)))
        yield "direction", directions[cells.codes]

    def _folds(self) -> Iterator[tuple[Indices, Indices]]:
        for fold in range(self.fold.max() + 1):
            others = np.flatnonzero(self.fold[self.layout.control] != fold)
            yield (
                np.flatnonzero(self.fold == fold),
                others[spread_rows(len(others), _WHITENED_ROWS)],
            )


def _whitened(rows: Floats, control: Floats) -> Floats:
    """Multiply by the inverse root of the control's covariance.

    Eigenvalues beyond Marchenko and Pastur's edge are kept. The others are shrunk to their mean,
    as far as chance explains their spread (Chen et al., 2010). What hangs on a missing cell is NaN.
    """
    (n, d), centre = control.shape, control.mean(axis=0)
    _, singular, axes = np.linalg.svd(control - centre, full_matrices=False)
    variances = singular**2 / n + 1e-6
    is_spike = variances > (1 + (d / n) ** 0.5) ** 2 * variances.sum() / d
    bulk, d = variances[~is_spike], d - is_spike.sum()
    mean, square = bulk.sum() / d, np.sum(bulk**2) / d**2
    shrinkage = min((square + mean**2) / ((n + 1) * max(square - mean**2 / d, 1e-12)), 1)
    shrunk = np.where(is_spike, variances, (1 - shrinkage) * variances + shrinkage * mean)
    elsewhere = (shrinkage * mean) ** -0.5

    def times_root(x: Floats) -> Floats:
        return np.asarray(x * elsewhere + (x @ axes.T * (shrunk**-0.5 - elsewhere)) @ axes)

    lacking = np.flatnonzero((gaps := np.isnan(rows)).any(axis=0))
    unknown = gaps[:, lacking] @ times_root(np.arange(len(centre)) == lacking[:, None]) ** 2
    return np.where(unknown > _UNKNOWN, np.nan, times_root(filled(rows - centre)))
