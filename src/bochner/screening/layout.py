"""The rows of a screen by group, unit and stratum, and the error of each group's mean."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack, vstack

from bochner._arrays import Codes, Floats, Indices
from bochner.design.design import joint

_TINY = 1e-12


class Sets:
    """Items in numbered sets. A value that is NaN takes no part, and a set of none gives NaN."""

    def __init__(self, codes: Codes, weight: Floats | None = None, n_sets: int = 0) -> None:
        n = len(codes)
        weights = np.ones(n, np.float32) if weight is None else weight.astype(np.float32)
        shape = n, max(n_sets, int(codes.max()) + 1)
        self.codes, self.matrix = codes, csr_array((weights, codes, np.arange(n + 1)), shape).T

    def __len__(self) -> int:
        return int(self.matrix.shape[0])

    def total(self, values: Floats) -> Floats:
        return np.asarray(self.matrix @ filled(values))

    def weight(self, values: Floats) -> Floats:
        """Return the weight of the values in each set: one column, if none is missing."""
        missing = np.isnan(values)
        return np.asarray(self.matrix @ ~(missing if missing.any() else missing[:, :1]))

    def mean(self, values: Floats) -> Floats:
        return quotient(self.total(values), self.weight(values))

    @cached_property
    def first(self) -> Indices:
        """An item of each set."""
        return np.unique(self.codes, return_index=True)[1]


def filled(values: Floats) -> Floats:
    missing = np.isnan(values)
    return np.where(missing, 0, values) if missing.any() else values


def quotient(a: Any, b: Any) -> Floats:
    """Divide, with NaN where `b` is not above 0."""
    return np.asarray(a / np.where(b > 0, b, np.nan))


def column_means(values: Floats) -> Floats:
    """Pass over NaN. A column that has nothing else gives 0."""
    return np.asarray(filled(values).sum(axis=0) / (~np.isnan(values)).sum(axis=0).clip(1))


class Variances(NamedTuple):
    """Of each unit's mean, of each group's, and of the control's mean that it is set against."""

    unit: Floats
    group: Floats
    control: Floats


class Difference(NamedTuple):
    """Each group's mean less the control's.

    Attributes
    ----------
    variance, control_share
        That of the `value` if the group's rows vary as the control's do, and the control's part.
    of_rows, excess
        The variance of each group's rows, and what it adds to the `variance` if larger (Welch).
    """

    value: Floats
    variance: Floats
    control_share: Floats
    of_rows: Floats
    excess: Floats

    @property
    def error(self) -> Floats:
        return np.sqrt(self.variance + self.excess)


@dataclass(frozen=True, eq=False)
class ScreenLayout:
    """Rows in the order of their groups and units. Group 0 is the control.

    Attributes
    ----------
    group, unit, stratum
        Each row's. A unit lies in one group, and may reach over strata, as a position does over
        plates. Its rows in one stratum are a cell, such as a well.
    sampling_weight
        The user's weights, if any.
    covariates
        Functions of the covariates, in which the control's means are taken to be linear.
    size
        How many rows each stands for, in a mean that is as precise as that of them all.
    """

    group: Codes
    unit: Codes
    stratum: Codes
    sampling_weight: Floats | None
    covariates: Floats
    size: Floats

    @cached_property
    def control(self) -> slice:
        return slice(int(np.count_nonzero(self.group == 0)))

    @cached_property
    def cell(self) -> Codes:
        return joint(self.unit, self.stratum)

    @cached_property
    def weight(self) -> Floats:
        """Units count alike, and so do the cells of a unit. A group's weights add up to 1."""
        given = 1 if self.sampling_weight is None else self.sampling_weight
        in_cell = 1 / np.bincount(self.cell)[self.cell]
        weight = given * in_cell / np.bincount(self.unit, in_cell)[self.unit]
        return np.asarray(weight / np.bincount(self.group, weight)[self.group])

    @cached_property
    def groups(self) -> Sets:
        return Sets(self.group, self.weight)

    @cached_property
    def units(self) -> Sets:
        return Sets(self.unit, self.weight)

    @cached_property
    def cells(self) -> Sets:
        return Sets(self.cell, self.weight)

    @cached_property
    def group_of_unit(self) -> Codes:
        return self.group[self.units.first]

    @cached_property
    def unit_weight(self) -> Floats:
        return np.asarray(np.bincount(self.unit, self.weight), float)

    @cached_property
    def n_units(self) -> Indices:
        return np.bincount(self.group_of_unit)

    @cached_property
    def n_rows(self) -> Indices:
        return np.bincount(self.group)

    @cached_property
    def group_size(self) -> Floats:
        """The mean `size` of each group's rows, by what they add to its variance."""
        squares = self.weight**2
        return np.bincount(self.group, squares) / np.bincount(self.group, squares / self.size)

    def rows_of(self, group: int) -> slice:
        return slice(start := self.groups.first[group], start + self.n_rows[group])

    @cached_property
    def block(self) -> Codes:
        """Each unit's stratum, if all units lie in one. Otherwise 0."""
        return self.stratum[self.units.first] * (len(self.cells) == len(self.units))

    @cached_property
    def freedom(self) -> int:
        """The degrees of freedom with which the control's units show how much they vary."""
        return int(self.n_units[0] - self.block.max() - 1 - self._basis.shape[1])

    @property
    def is_paired(self) -> bool:
        """Whether most strata have one control unit, so that it takes the groups to show that."""
        return bool(self.freedom < (self.block.max() + 1) / 2)

    @cached_property
    def freedoms(self) -> Floats:
        """The degrees of freedom of each group's `Difference`, as a column."""
        own = self.n_units - 1 if self.is_paired else np.full(len(self.n_units), self.freedom)
        return own.clip(1)[:, None].astype(float)

    def residuals(self, values: Floats) -> Floats:
        """Subtract what the control has in each row's stratum, and at its covariates."""
        left = self.within_strata(values)
        if not self._basis.size:
            return left
        own = left[self.control]
        weighted = self._basis[self.control].T * self.weight[self.control]
        slopes = filled(quotient(weighted @ filled(own), self.groups.weight(left)[0]))
        return np.asarray(left - (self._basis @ slopes).astype(left.dtype))

    def variances(self, residuals: Floats) -> Variances:
        """Take each row for the sum of its own effect, its cell's and its unit's.

        The control gives their variances, by a nested analysis of variance.
        """
        weights = [level.weight(residuals) for level in self._levels]
        components = [*self._components(residuals, weights)]
        unit, group = (
            self._of_means(sets, residuals, weights, components)
            for sets in (self.units, self.groups)
        )
        control = sum(map(np.outer, self._leverages, components))
        return Variances(unit, group, quotient(control, self.groups.weight(residuals)[0]))

    def difference(self, residuals: Floats) -> Difference:
        mean, weight = self.groups.mean(residuals), self.groups.weight(residuals)
        share = quotient(Sets(self.group, self.weight**2).weight(residuals), weight**2)
        squares = (residuals - mean[self.group]) ** 2
        of_rows = quotient(self.groups.mean(squares), (1 - share).round(5))
        if self.is_paired:
            units = self.units.mean(residuals) - mean[self.group_of_unit]
            each = Sets(self.group_of_unit)
            of_rows[0] = column_means(of_rows[1:]) / 2
            variance = quotient(each.mean(units**2), each.weight(units) - 1)
            return Difference(mean, variance, 0 * mean, of_rows, 0 * mean)
        of_rows[0] /= 1 - (self.stratum.max() + self._basis.shape[1]) / self.control.stop
        _, group, control = self.variances(residuals)
        excess = filled(of_rows - of_rows[0]).clip(0) * share / self.group_size[:, None]
        return Difference(mean, group + control, control / (group + control), of_rows, excess)

    @cached_property
    def _strata(self) -> Sets:
        return Sets(self.stratum[self.control], self.weight[self.control])

    def within_strata(self, values: Floats) -> Floats:
        return np.asarray(values - self._strata.mean(values[self.control])[self.stratum])

    @cached_property
    def _basis(self) -> Floats:
        """The covariates within strata, made orthonormal in the control."""
        if not self.covariates.size:
            return self.covariates
        centred = self.within_strata(self.covariates)
        own = centred[self.control]
        variances, axes = np.linalg.eigh(own.T * self.weight[self.control] @ own)
        return np.asarray(centred @ axes[:, variances > 1e-8] / variances[variances > 1e-8] ** 0.5)

    @cached_property
    def _levels(self) -> list[Sets]:
        """Rows, cells and units, as far as those are not the same."""
        rows = Sets(np.arange(len(self.group)), self.weight)
        return [*{len(level): level for level in (rows, self.cells, self.units)}.values()]

    @cached_property
    def _leverages(self) -> list[Floats]:
        """For each level, the squared weights of its control items in each group's contrast."""
        weight, stratum = self.weight[self.control], self.stratum[self.control]
        in_stratum = Sets(stratum, weight / np.bincount(stratum, weight)[stratum]).matrix
        fit = vstack([in_stratum, csr_array(self._basis[self.control].T * weight)])
        mix = self.groups.matrix @ hstack([Sets(self.stratum).matrix.T, csr_array(self._basis)])
        by_item = [fit @ Sets(level.codes[self.control]).matrix.T for level in self._levels]
        by_item[0] = by_item[0].multiply(self.size[self.control] ** -0.5).tocsr()
        return [(mix @ (each @ each.T) * mix).sum(axis=1).astype(np.float32) for each in by_item]

    def _components(self, residuals: Floats, weights: list[Floats]) -> Iterator[Floats]:
        found: list[Floats] = []
        own, weight = residuals[self.control], self.weight[self.control]
        parents = [*(level.codes for level in self._levels[1:]), self.block[self.unit]]
        for level, parent in zip(self._levels, parents, strict=True):
            items, above = (Sets(codes[self.control], weight) for codes in (level.codes, parent))
            means, centres = items.mean(own), above.mean(own)
            squares = filled(means - centres[parent[items.first]]) ** 2
            freedom = np.isfinite(means).sum(axis=0) - np.isfinite(centres).sum(axis=0)
            finer = self._of_means(level, residuals, weights, found)[: len(items)]
            found.append((squares.sum(axis=0) / freedom.clip(1) - column_means(finer)).clip(_TINY))
            yield found[-1].astype(np.float32)

    def _of_means(
        self, sets: Sets, values: Floats, weights: list[Floats], components: list[Floats]
    ) -> Floats:
        """Return the variance that the first levels' components give the mean of each set."""
        total: Floats = np.zeros((len(sets), 1), np.float32)
        for level, weight, component in zip(self._levels, weights, components, strict=False):
            shares = 1 / self.size if len(level) == len(self.size) else None
            total = total + Sets(sets.codes[level.first], shares).total(weight**2) * component
        return quotient(total, sets.weight(values) ** 2)
