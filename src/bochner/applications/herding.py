"""Choosing and weighting a few rows, so that their embedding is near that of all rows."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize

from bochner._arrays import Floats, Indices
from bochner._progress import track
from bochner.kernels import Gaussian, RadialKernel, gram_row_sums

_SWEEPS = 4
_NUGGET = 1e-6  # keeps the weights near equal where the kernel cannot tell the rows apart


@dataclass(frozen=True, eq=False)
class Herd:
    """Encoded rows `x`, and their embedding at each of them: the mean of k(row, ·) over all."""

    kernel: RadialKernel
    x: Floats
    embedding: Floats

    @classmethod
    def of(cls, kernel: RadialKernel, x: Floats, n_jobs: int | None) -> "Herd":
        return cls(kernel, x, gram_row_sums([kernel], x, x, n_jobs)[0] / len(x))

    def choose(self, count: int, progress: bool = False) -> Indices:
        """Add the row that lowers the MMD most, `count` times. Then try exchanging rows."""
        chosen: list[int] = []
        crowding = np.zeros(len(self.x))  # Σ k(row, prototype) over the prototypes

        def add(size: int) -> None:
            gain = size * self.embedding - crowding
            gain[chosen] = -np.inf
            chosen.append(_first_best(gain))
            crowding[:] += self._near(chosen[-1])

        for size in track(range(1, count + 1), "Choosing rows", show=progress):
            add(size)
        for _ in track(range(_SWEEPS), "Exchanging rows", show=progress):
            before = set(chosen)
            for _ in range(count):
                crowding -= self._near(chosen.pop(0))
                add(count)
            if set(chosen) == before:
                break
        return np.array(chosen, np.intp)

    def quadrature(self, rows: Indices) -> Floats:
        """Return the weights, 0 or more and summing to 1, that make the rows' MMD least."""
        # With weights that sum to 1, MMD² is wᵀCw for the Gram matrix C centred on the data.
        z = self.embedding[rows]
        centred = self._gram(rows) - z - z[:, None] + self.embedding.mean()
        root = linalg.cholesky(centred + _NUGGET * np.eye(len(rows)))
        # Any solution of this problem without the sum's constraint is a multiple of the one with.
        system, target = np.vstack([root, np.ones(len(rows))]), np.append(np.zeros(len(rows)), 1)
        weights = optimize.nnls(system, target, maxiter=100 * len(rows))[0]
        return weights / weights.sum()

    def criticize(self, rows: Indices, count: int) -> tuple[Indices, Floats]:
        """Return up to `count` other rows at separate peaks of the witness, and its values."""
        witness = self.embedding - gram_row_sums([self.kernel], self.x, self.x[rows], 1)[0] / len(
            rows
        )
        found: list[int] = []
        left, bump = witness.copy(), Gaussian(self.kernel.bandwidth)
        left[rows] = 0
        while len(found) < count and left.max() > 1e-9:
            found.append(_first_best(left))
            # Take the peak away, so that its neighbours are not next.
            left -= left[found[-1]] * bump.gram(self.x[found[-1:]], self.x)[0]
        return np.array(found, np.intp), witness[found]

    def mmd2(self, rows: Indices, weights: Floats) -> float:
        """Return the biased MMD² between the weighted rows and all rows."""
        within, across = weights @ self._gram(rows) @ weights, weights @ self.embedding[rows]
        return max(float(within - 2 * across + self.embedding.mean()), 0.0)

    def random_mmd2(self, size: int, total: float) -> float:
        """Return the expected MMD² between `total` rows like these and `size` random ones."""
        return float(1 - self.embedding.mean()) / size * (total - size) / max(total - 1, 1)

    def _near(self, row: int) -> Floats:
        return self.kernel.gram(self.x[[row]], self.x)[0]

    def _gram(self, rows: Indices) -> Floats:
        return self.kernel.gram(self.x[rows], self.x[rows])


def _first_best(values: Floats) -> int:
    """Rounding must not break a tie, or the choice would depend on the units."""
    return int(np.argmax(values >= values.max() - 1e-10))
