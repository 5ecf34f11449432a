"""Which kind of change stands out in each numeric column of each group, and how large it is."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bochner._arrays import Floats, Mask
from bochner.screening.features import StandardizedColumns
from bochner.screening.layout import Difference, Sets, column_means, filled, quotient
from bochner.screening.noise import Invariants
from bochner.screening.pvalues import two_sided
from bochner.screening.scores import winsorised
from bochner.two_sample.question import Question

# These choose among words for a change that a test has found, and move no p-value.
CLEAR = 2.58  # Φ⁻¹(0.995)
_WIDER = np.log(1.2)  # of the sd
_PHASE_ROWS = 20  # from which on the mean of a phase is near enough normal


class Stands(NamedTuple):
    """One kind of change, by group and column. `sizes` are shifts that would be as plain to see."""

    pvalues: Floats
    told: Mask
    sizes: Floats


@dataclass(frozen=True, eq=False)
class Changes:
    """Those in some `columns`, whose `z` are adjusted for `n_tests` by Bonferroni's rule."""

    columns: StandardizedColumns
    z: dict[str, Floats]
    n_tests: int
    question: Question

    @cached_property
    def residuals(self) -> Floats:
        return self.columns.layout.residuals(self.columns.values)

    @cached_property
    def difference(self) -> Difference:
        return self.columns.layout.difference(self.residuals)

    @cached_property
    def invariants(self) -> Invariants:
        return Invariants.of(self.columns, self.residuals, self.question.noise)

    @cached_property
    def sds(self) -> Floats:
        """Of each group's rows. Where the control is constant, it gets the column's scale."""
        sds = np.sqrt(self.difference.of_rows)
        sds[0] = np.where(sds[0] > 1e-5, sds[0], 1)
        return sds

    @cached_property
    def shifts(self) -> Floats:
        """In the control's sds, and safe from one failed unit."""
        layout, groups = self.columns.layout, Sets(self.columns.layout.group_of_unit)
        means, weight = layout.units.mean(self.residuals), layout.units.weight(self.residuals)
        means = winsorised(means / self.sds[0], layout.group_of_unit, -3, 3)
        return filled(quotient(groups.total(means * weight), groups.total(weight)))

    @cached_property
    def by_kind(self) -> dict[str, Stands]:
        """A shift also takes rows away from the centre, and noise also moves a mean.

        So each kind is told only if the others do not explain it.
        """
        z, alpha, n_rows = self.z, self.question.alpha, self.columns.layout.n_rows[:, None]
        shift, spread = self._shift_pvalues(), two_sided(z["spread"]) * self.n_tests
        shifted = np.abs(self.difference.value) > CLEAR * self.difference.error
        shifted |= np.abs(self.invariants.by_column[:, 1]) > CLEAR  # typical values
        logs = np.log((self.sds / self.sds[0]).clip(1e-9)) * np.sign(z["spread"])
        least = np.maximum(_WIDER, 2 / np.sqrt((n_rows - 1).clip(1)))  # three standard errors
        spread[~(logs > least * shifted)] = 1
        shift[(spread <= alpha) & ~shifted] = 1

        of_shape = np.zeros_like(shift)
        if "shape" in z:
            wider = (spread <= alpha) & (logs > _WIDER)
            even_or_odd = np.maximum(*np.hsplit(np.abs(z["shape"]), 2)) * ~wider
            odd = np.abs(self.invariants.by_column[:, -1]) * (n_rows >= _PHASE_ROWS)
            of_shape = np.maximum(even_or_odd, odd) * ~((shift <= alpha) & shifted)
        shape = two_sided(of_shape) * 2 * self.n_tests
        shift[shape <= alpha] = spread[(shape <= alpha) & (logs <= _WIDER)] = 1
        found = {
            "shift": (shift, np.abs(self.shifts)),
            "spread": (spread, filled(np.abs(self.sds / self.sds[0] - 1))),
            "shape": (shape, of_shape * self._errors),
        }
        return {kind: Stands(p, p <= alpha, sizes) for kind, (p, sizes) in found.items()}

    def _shift_pvalues(self) -> Floats:
        """Whitened columns show more, but also echoes. They count where no plain one stands out."""
        pvalues, joint = two_sided(self.z["location"]) * self.n_tests, self.columns.joint
        if (white := self.z.get("whitened")) is not None:
            agree = self.z["location"][:, joint] * np.sign(white) > 2
            agree &= pvalues.min(axis=1, keepdims=True) > self.question.alpha
            pvalues[:, joint] = np.where(agree, two_sided(white) * self.n_tests, pvalues[:, joint])
        return pvalues

    @cached_property
    def of_pairs(self) -> Stands:
        """Changes of correlation, between columns that have no change of their own."""
        pairs, z = self.columns.pairs, self.z.get("pairs", self.shifts[:, :0])
        pvalues = two_sided(z) * (self.n_tests + len(pairs))
        told = (pvalues <= self.question.alpha) & ~self._moved[:, pairs].any(axis=2)
        return Stands(pvalues, told, np.abs(z) * self._errors[:, pairs[:, 0]] / 3**0.5)

    @cached_property
    def widening(self) -> Floats:
        """The ratio of sds over all columns, if the rows lie farther out or in; and otherwise 1."""
        ratios = np.sqrt(column_means((self.sds / self.sds[0]).T ** 2)).clip(1e-9)
        radius = self.z["whole"][:, 1] if "whole" in self.z else 0 * ratios
        return np.where(
            (np.abs(radius) > 3) & (np.log(ratios) * np.sign(radius) > _WIDER), ratios, 1
        )

    @cached_property
    def _errors(self) -> Floats:
        return filled(self.difference.variance**0.5 / self.sds[0])

    @cached_property
    def _moved(self) -> Floats:
        """The largest change that is told of each column, or 0."""
        return np.asarray(np.max([k.sizes * k.told for k in self.by_kind.values()], axis=0))

    def moved(self, group: int) -> list[str]:
        sizes = self._moved[group]
        return [self.columns.names[j] for j in np.argsort(-sizes)[: np.count_nonzero(sizes)]]

    def is_noisier(self, group: int) -> bool:
        return bool(self.by_kind["spread"].told[group].any() or self.widening[group] != 1)

    def squared_sizes(self) -> Floats:
        """Add the changes that stand out, and what the other columns have beyond chance.

        Beside a clear change that remainder is mostly noise, so a standard error is taken off it.
        """
        kinds = *self.by_kind.values(), self.of_pairs
        clear = sum(np.sum(each.sizes**2 * each.told, axis=1) for each in kinds)
        others = ~self.by_kind["shift"].told
        chance = filled(self.difference.error / self.sds[0]) ** 2 * others
        rest = np.sum(self.shifts**2 * others - chance, axis=1)
        rest -= np.sqrt(2 * np.sum(chance**2, axis=1)) * (clear > 0)
        wider = (self.widening - 1) ** 2 * len(self.columns.names) * (clear == 0)
        return np.asarray(clear + rest.clip(0) + wider)
