"""One vector for each bag: its empirical characteristic function, or the phase of that."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats, spans
from bochner._compute.fourier import fourier_rows, fourier_sums
from bochner.data.bags import Bags, bag_of_row, bag_totals, row_weights

_TINY = 1e-12  # a squared modulus below this is rounding error, and has no phase


@dataclass(frozen=True, eq=False)
class BagSums:
    """All that features need to know of each bag. The sums over parts of a bag add up to its own.

    With row weights w: `fourier` is Σ w·exp(i ω·x), `values` is Σ w·x, `weight` is Σ w and
    `weight2` is Σ w². Each has one row for each bag.
    """

    fourier: NDArray[np.complex128]
    values: Floats
    weight: Floats
    weight2: Floats

    @classmethod
    def of(cls, bags: Bags, frequencies: Floats, n_jobs: int | None = None) -> "BagSums":
        """Sum over numeric bags, in time O(rows · frequencies · columns)."""
        weights = row_weights(bags)[:, None]
        return cls(
            fourier_sums(
                bags.values, frequencies, offsets=bags.offsets, weights=bags.weights, n_jobs=n_jobs
            ),
            bag_totals(bags, bags.values),
            bag_totals(bags, np.ones_like(weights)),
            bag_totals(bags, weights),
        )

    @property
    def means(self) -> Floats:
        return self.values / self.weight


@dataclass(frozen=True, eq=False)
class BagEmbedding:
    """The real parts and then the imaginary parts of φ(ω) = mean of exp(i ω·x), over √m.

    Attributes
    ----------
    frequencies
        Shape (m, d).
    phase, shrink
        With `phase`, φ is divided by |φ|. With `shrink` too, it is divided by √(|φ|² + 4s²), where
        s² = (1 − |φ|²)/n is its sampling variance: a phase that is mostly chance fades to 0.
    center
        Whether each bag is first moved so that its mean is 0.
    mean_weights
        If given, the bag's mean times these weights follows as d more features.
    """

    frequencies: Floats
    phase: bool = False
    shrink: bool = False
    center: bool = False
    mean_weights: Floats | None = None

    @property
    def width(self) -> int:
        return 2 * len(self.frequencies) + (
            0 if self.mean_weights is None else len(self.mean_weights)
        )

    def __call__(self, bags: Bags, n_jobs: int | None = None) -> Floats:
        return self.read(BagSums.of(bags, self.frequencies, n_jobs))

    def read(self, sums: BagSums) -> Floats:
        """Turn sums into features, with one row for each bag."""
        phi = self._characteristic(sums)
        if self.phase:
            phi /= self._divisor(phi, sums)[0]
        phi /= np.sqrt(len(self.frequencies))
        means = [] if self.mean_weights is None else [sums.means * self.mean_weights]
        return np.hstack([phi.real, phi.imag, *means])

    def influence(
        self, bags: Bags, sums: BagSums, slopes: Floats, n_jobs: int | None = None
    ) -> Floats:
        """Return how fast a function of a bag's features changes as weight moves to each row.

        `slopes` is the function's gradient at each bag's features. The result has a value for each
        row, and their weighted mean over a bag is 0.
        """
        m = len(self.frequencies)
        phi = self._characteristic(sums)
        by_phi = (slopes[:, :m] + 1j * slopes[:, m : 2 * m]) / np.sqrt(m)
        if self.phase:
            divisor, growth = self._divisor(phi, sums)
            by_phi = (by_phi - growth * phi * (by_phi.conj() * phi).real / divisor**2) / divisor
        by_mean = np.zeros_like(sums.values)
        if self.mean_weights is not None:
            by_mean += slopes[:, 2 * m :] * self.mean_weights
        if self.center:  # a row also drags the mean, which turns every φ
            by_mean += (by_phi.conj() * phi).imag @ self.frequencies
            by_phi *= self._turn(sums)

        by_feature, owner = np.hstack([by_phi.real, by_phi.imag]), bag_of_row(bags)
        pull = np.empty(len(owner))
        for rows in spans(len(owner), max(1, 2**20 // m)):
            x, own = bags.values[rows], owner[rows]
            fourier = fourier_rows(x, self.frequencies, dtype=np.float64, n_jobs=n_jobs)
            pull[rows] = np.vecdot(fourier, by_feature[own]) + np.vecdot(x, by_mean[own])
        return pull - (bag_totals(bags, pull) / sums.weight[:, 0])[owner]

    def _characteristic(self, sums: BagSums) -> NDArray[np.complex128]:
        phi = sums.fourier / sums.weight
        if self.center:
            phi *= self._turn(sums).conj()
        return phi

    def _turn(self, sums: BagSums) -> NDArray[np.complex128]:
        """Return exp(i ω·mean)."""
        fourier = fourier_rows(sums.means, self.frequencies, dtype=np.float64, n_jobs=1)
        return fourier[:, : len(self.frequencies)] + 1j * fourier[:, len(self.frequencies) :]

    def _divisor(self, phi: NDArray[np.complex128], sums: BagSums) -> tuple[Floats, Floats | float]:
        """Return what φ is divided by, and the derivative of its square with respect to |φ|²."""
        floor = 4 * sums.weight2 / sums.weight**2 if self.shrink else _TINY
        return np.sqrt((1 - floor) * (phi.real**2 + phi.imag**2) + floor), 1 - floor
