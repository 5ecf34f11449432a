"""What the permutation tests share: a choice of method, and HSIC under shifts by that method."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bochner._compute.engine import Engine
from bochner._errors import InputError
from bochner.data.columns import factorize
from bochner.dependence import centering
from bochner.dependence.centering import Features, Floats, Tiles
from bochner.dependence.shifts import Order, Shifts, exact_hsic, feature_hsic
from bochner.dependence.variables import Sample, Variable, choose_method
from bochner.inference.combine import check_resamples
from bochner.inference.inputs import MIN_UNITS, BlockLength, choose_block_length

_EXACT_ROWS = 3_000
_EXACT_ROWS_IN_UNITS = 500  # few units make few shifts, so the exact method has to start over often


@dataclass(frozen=True, eq=False)
class Permuter:
    """Computes HSIC under permutations. A *side* is a variable in the form its method needs."""

    method: str
    units: Order  # each row lists rows of the data that move together
    n_resamples: int
    engine: Engine
    rng: np.random.Generator

    @classmethod
    def plan(
        cls,
        variables: list[Variable],
        units: Order,
        method: str,
        n_resamples: int,
        engine: Engine,
        rng: np.random.Generator,
    ) -> "Permuter":
        """Check a test's options, and choose its method."""
        check_resamples(n_resamples)
        exact_rows = _EXACT_ROWS if units.shape[1] == 1 else _EXACT_ROWS_IN_UNITS
        method = choose_method(method, variables, exact_rows=exact_rows)
        return cls(method, units, n_resamples, engine, rng)

    def side(self, variable: Variable) -> Tiles | Features:
        dtype, n_jobs = self.engine.dtype, self.engine.n_jobs
        if self.method == "exact":
            return centering.centered_tiles(variable, dtype, n_jobs)
        m = 60 if variable.rows.shape[1] == 1 else 96
        return centering.centered_features(variable, m, dtype, self.rng, n_jobs)

    def product(self, a: Any, b: Any) -> Tiles | Features:
        if self.method == "exact":
            return centering.multiply_tiles(a, b)
        return centering.multiply_features(a, b, self.rng)

    def hsic(self, a: Any, b: Any) -> Floats:
        """Return biased HSIC, observed and then permuted: (1 + resamples, a kernels, b kernels)."""
        if self.method == "exact":
            shifts = Shifts.in_one_cycle(self.units, self.n_resamples, self.rng)
            return exact_hsic(a, b, shifts, self.engine.n_jobs)
        shifts = Shifts.in_short_cycles(self.units, self.n_resamples, self.rng)
        return feature_hsic(a, b, shifts, self.engine.n_jobs)


def find_units(sample: Sample, block_length: BlockLength, rng: np.random.Generator) -> Order:
    """Return single rows, blocks of rows or groups. To change places, they must be of one size."""
    if sample.groups is None:
        size = choose_block_length(block_length, list(sample.tables.values())) or 1
        units = np.arange(sample.n_rows - sample.n_rows % size).reshape(-1, size)
    elif block_length is not None:
        raise InputError("Give `groups` or `block_length`, not both.")
    else:
        codes = factorize(sample.groups)[0]
        sizes = np.bincount(codes)
        # The size that keeps most rows, when larger groups are thinned and smaller ones left out.
        largest = np.sort(sizes)[::-1]
        skipped = min(MIN_UNITS, len(sizes)) - 1
        size = largest[skipped + np.argmax((largest * np.arange(1, len(sizes) + 1))[skipped:])]
        rows = np.lexsort([rng.random(len(codes)), codes])
        units = rows[(np.cumsum(sizes) - sizes)[sizes >= size, None] + np.arange(size)]
    if len(units) < MIN_UNITS:
        kind = "blocks" if sample.groups is None else "groups"
        raise InputError(f"There are {len(units)} {kind}; at least {MIN_UNITS} are needed.")
    return units
