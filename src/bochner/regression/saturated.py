"""The saturated model: a mean for each combination of covariates, where all have many rows."""

from typing import Self

import numpy as np
from scipy.sparse import csr_array

from bochner._arrays import Codes, Floats
from bochner._random import fixed_generator
from bochner.design.design import Design
from bochner.regression.covariates import Covariates
from bochner.regression.crossfit import Regression

_FEWEST_ROWS = 10_000  # below which a ridge regression takes no time, and can pool small cells
_IN_A_CELL, _COVERED = 20, 0.95  # this share of the rows must be in cells of so many


class CellMeans(Regression):
    """Each row is predicted by the others of its `cell`, and one more at the mean of all."""

    def __init__(
        self, z: Covariates, design: Design, rng: np.random.Generator, cell: Codes
    ) -> None:
        super().__init__(z, design, rng)
        self.cell, self.adder = cell, csr_array((self.weight, (cell, np.arange(len(cell)))))
        self.totals = 1 + np.bincount(cell, self.weight)[:, None]
        self.leverage = 1 / (self.totals[cell, 0] - self.weight)

    @classmethod
    def if_suited(cls, z: Covariates, design: Design, rng: np.random.Generator) -> Self | None:
        if len(z.rows) < _FEWEST_ROWS or sum(design.n_units) < len(z.rows):
            return None
        keys = np.vecdot(z.rows, fixed_generator().normal(size=z.rows.shape[1]))
        _, cell, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        suited = sizes[sizes >= _IN_A_CELL].sum() >= _COVERED * len(cell)
        return cls(z, design, rng, cell) if suited else None

    def errors(self, targets: Floats) -> Floats:
        left = self.centered(targets) - self.fitted(targets)
        return left * (1 + self.weight * self.leverage)[:, None]

    def of_noise(self, noise: Floats) -> Floats:
        return self.errors(noise)

    def fitted(self, targets: Floats) -> Floats:
        return (self.adder @ self.centered(targets) / self.totals)[self.cell]
