"""What the permutation tests share: a choice of method, and HSIC under shifts by that method."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bochner._compute.engine import Engine
from bochner.dependence import centering
from bochner.dependence.centering import Features, Floats, Tiles
from bochner.dependence.shifts import Order, Shifts, exact_hsic, feature_hsic
from bochner.dependence.variables import Kernels, Variable, choose_method, variables_of
from bochner.inference.combine import Seed, check_resamples
from bochner.inference.inputs import Study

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


def plan_permutations(
    study: Study, kernel: Kernels, method: str, n_resamples: int, engine: Engine, seed: Seed
) -> tuple[list[Variable], Permuter]:
    """Check a test's options, give each variable its kernels, and choose the method."""
    check_resamples(n_resamples)
    variables, rng = variables_of(study, kernel), np.random.default_rng(seed)
    units = study.design.equal_units(rng)
    exact_rows = _EXACT_ROWS if units.shape[1] == 1 else _EXACT_ROWS_IN_UNITS
    method = choose_method(method, variables, exact_rows=exact_rows)
    return variables, Permuter(method, units, n_resamples, engine, rng)
