"""Least squares on the covariates, for samples that they do not tell apart."""

import numpy as np
import scipy  # which loads scipy.linalg when it is first used

from bochner._arrays import Floats, add_by
from bochner.inference.random_groups import RandomGroups
from bochner.regression.covariates import leading
from bochner.regression.crossfit import Regression


class Ancova(Regression):
    """Lines that are fitted to all rows, after the curves of another regression where those help.

    The fit never sees the samples, so in a randomised trial its residuals may be permuted exactly
    (Rosenbaum, 2002). Their means differ by 1 − R² times the coefficient in an analysis of
    covariance, where R² is that of the `label` on the lines. The errors are divided by that.
    """

    def __init__(self, curves: Regression, label: Floats) -> None:
        super().__init__(curves.z, curves.design, curves.rng)
        self.curves, self.root = curves, np.sqrt(self.weight)[:, None]
        lines = self.root * self.centered(self.z.rows[:, self.z.common])
        most = sum(self.design.n_units) // 2  # so that as many degrees of freedom are left
        self.lines = leading(lines, most)
        self.basis = scipy.linalg.orth(np.c_[self.root, self.lines], 1e-7)
        self.leverage = np.sum(self.basis**2, axis=1)
        self.label_errors = self.of_noise(label[:, None])[:, 0]
        self.unexplained = np.average(self.label_errors**2, weights=self.weight) / np.average(
            self.centered(label) ** 2, weights=self.weight
        )

    def errors(self, targets: Floats) -> Floats:
        """Curves are used where they predict a held-out row better than the lines do."""
        of_lines, of_curves = self.of_noise(targets), targets - self.curves.predict(targets)
        held_out = of_lines / (1 - self.leverage[:, None]).clip(0.1)
        gains = self.weight[:, None] * (held_out**2 - of_curves**2)
        clear = gains.sum(axis=0) > 2 * len(gains) ** 0.5 * gains.std(axis=0)
        return np.where(clear, self.of_noise(of_curves), of_lines) / self.unexplained

    def of_noise(self, noise: Floats) -> Floats:
        return noise - self.basis @ (self.basis.T @ (self.root * noise)) / self.root

    def basis_in(self, random_groups: RandomGroups) -> Floats:
        """Return orthonormal columns that span the groups' sums of the centred covariates."""
        assert random_groups.of_row is not None
        return scipy.linalg.orth(add_by(self.root * self.lines, random_groups.of_row), 1e-7)

    def predict(self, targets: Floats) -> Floats:
        return targets - self.errors(targets)
