"""The method that is linear in the rows: a variable as its centred features."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from bochner._arrays import Codes, Floats, Rows, spans
from bochner._compute.engine import Engine
from bochner._compute.fourier import fourier_rows
from bochner._compute.threads import ordered_map
from bochner.dependence.variables import Variable, leading_eigenpairs, paired_rungs
from bochner.design.weighting import Flips, Weighting
from bochner.inference.cyclic_shifts import CyclicShifts, Order
from bochner.inference.random_groups import split_by

# Conventions that trade power for time, which grows with the product of two variables' features.
# The level holds with any number.
_FREQUENCIES, _FREQUENCIES_OF_ONE_COLUMN = 96, 60
_PRODUCTS = 48  # features that stand for one product of two kernels
# These bound the memory in use, and change no result.
_ROWS_AT_ONCE, _ROWS_IN_A_TRANSFORM = 2**12, 2**15


@dataclass(frozen=True, eq=False)
class CenteredFeatures:
    """`values` gives features Φ of any rows. Kernel k's Gram matrix is Φ·diag(weights[:, k])·Φᵀ.

    HSIC is then a sum of squared cross-covariances. The methods are those of `CenteredGrams`.
    """

    values: Callable[[Rows], Floats]
    weights: Floats
    n_rows: int
    n_jobs: int | None

    @classmethod
    def of(
        cls, variable: Variable, engine: Engine, rng: np.random.Generator, n_frequencies: int = 0
    ) -> "CenteredFeatures":
        """Return random Fourier features less their means. The kernels share the frequencies."""
        x, n_kernels = variable.rows, len(variable.kernels)
        usual = _FREQUENCIES_OF_ONE_COLUMN if x.shape[1] == 1 else _FREQUENCIES
        frequencies = variable.frequencies(each := (n_frequencies or usual) // n_kernels, rng)
        (mean,) = engine.fourier_sums(x, frequencies) / len(x)
        center = np.concatenate([mean.real, mean.imag]).astype(engine.dtype)

        def values(rows: Rows) -> Floats:
            return fourier_rows(x[rows], frequencies, dtype=engine.dtype, n_jobs=1) - center

        weights = np.tile(np.repeat(np.eye(n_kernels), each, axis=0), (2, 1)) / each
        return cls(values, weights, len(x), engine.n_jobs)

    def times(self, other: "CenteredFeatures", rng: np.random.Generator) -> "CenteredFeatures":
        """Return features of the kernels' products: a random few products of two features."""
        rungs = paired_rungs(list(self.weights.T), list(other.weights.T))
        i, j = np.hstack([[rng.choice(len(w), _PRODUCTS, p=w / w.sum()) for w in r] for r in rungs])
        weights = np.repeat(np.diag([p.sum() * q.sum() for p, q in rungs]), _PRODUCTS, axis=0)

        def values(rows: Rows) -> Floats:
            return self.values(rows)[:, i] * other.values(rows)[:, j]

        return replace(self, values=values, weights=weights / _PRODUCTS)

    def scaled(self, factor: Floats) -> "CenteredFeatures":
        return replace(self, values=lambda rows: self.values(rows) * factor[rows, None])

    def within_strata(self, weighting: Weighting) -> "CenteredFeatures":
        stratum, averaging, runs = weighting.stratum, weighting.averaging, self._runs
        sums: Any = sum(ordered_map(lambda r: averaging[:, r] @ self.values(r), runs, self.n_jobs))
        means = sums.astype(self.values(slice(1)).dtype)
        return replace(self, values=lambda rows: self.values(rows) - means[stratum[rows]])

    def squared_lengths(self) -> Floats:
        return np.concatenate([self.values(rows) ** 2 @ self.weights[:, -1] for rows in self._runs])

    def components(self, weight: Floats, most: int) -> tuple[Floats, Floats]:
        parts = ((self.values(rows), weight[rows]) for rows in self._runs)
        moments, total = sum(x.T * w.astype(x.dtype) @ x for x, w in parts), self.weights.sum(1)
        _, vectors = leading_eigenpairs(moments * np.outer(total, total) ** 0.5, most)
        loadings = vectors * total[:, None] ** 0.5
        scores = np.vstack([self.values(rows) @ loadings for rows in self._runs])
        return scores, vectors.T * (self.weights.T / total)[:, None] @ vectors

    def permuted_hsic(
        self,
        other: "CenteredFeatures",
        units: Order,
        stratum: Codes | None,
        n_resamples: int,
        rng: np.random.Generator,
    ) -> Floats:
        if stratum is None:
            return self.shifted_hsic(other, CyclicShifts.in_short_cycles(units, n_resamples, rng))
        return self.shifted_hsic(other, CyclicShifts.in_strata(units, stratum, n_resamples, rng))

    def shifted_hsic(self, other: "CenteredFeatures", shifts: CyclicShifts) -> Floats:
        n = sum(orders[0].size for orders in (shifts.orders, *shifts.shorter))
        length = shifts.orders.shape[2]

        def transform(coset: int) -> NDArray[np.complexfloating]:
            total = self._cross_spectrum(other, shifts.orders[0], shifts.orders[coset])
            for orders in shifts.shorter:  # a cycle that goes round k times has every kth frequency
                k = length // orders.shape[2]
                total[::k] += k * self._cross_spectrum(other, orders[0], orders[coset])
            return total

        def reduce(spectrum: NDArray[np.complexfloating]) -> Iterator[Floats]:
            for some in spans(len(self.weights), 16):
                sums = fft.irfft(spectrum[:, some], length, axis=0)
                yield self.weights[some].T @ (np.square(sums, dtype=np.float64) @ other.weights)

        each = [sum(reduce(transform(coset))) for coset in range(len(shifts.orders))]
        return np.concatenate(each)[shifts.picked] / n**2

    def flipped_hsic(self, other: "CenteredFeatures", flips: Flips) -> Floats:
        factors = np.stack([flips.weighting.weight, flips.weighting.when_flipped])
        members = split_by(np.arange(self.n_rows), flips.group)
        longest = max(map(len, members))

        def add_up(some: slice) -> Floats:
            """Do a few random groups as one stack, filled to one length with rows of weight 0."""
            rows = np.full((some.stop - some.start, longest), -1)
            for row, own in zip(rows, members[some], strict=True):
                row[: len(own)] = own
            total = []
            for run in spans(longest, _ROWS_AT_ONCE):
                part = rows[:, run]
                a, b = (x.values(part.ravel()).reshape(*part.shape, -1) for x in (self, other))
                weights = (factors[:, part] * (part >= 0)).astype(a.dtype)
                total.append((a * weights[..., None]).mT @ b)
            return np.sum(total, axis=0)

        stacks = spans(len(members), max(1, _ROWS_AT_ONCE // longest))
        observed, terms = np.concatenate([*ordered_map(add_up, stacks, self.n_jobs)], axis=1)

        def lengths(sums: Floats) -> Floats:
            squares = np.square(sums, dtype=np.float64).reshape(-1, *terms.shape[1:])
            return self.weights.T @ squares @ other.weights

        def work(some: slice) -> Floats:
            return lengths(flips.signs[some].astype(terms.dtype) @ terms.reshape(len(terms), -1))

        draws = ordered_map(work, spans(len(flips.signs)), self.n_jobs)
        return np.concatenate([lengths(observed.sum(axis=0)), *draws]) / self.n_rows**2

    @property
    def _runs(self) -> list[slice]:
        return spans(self.n_rows, _ROWS_AT_ONCE)

    def _cross_spectrum(
        self, other: "CenteredFeatures", own_cycles: Order, other_cycles: Order
    ) -> NDArray[np.complexfloating]:
        """Transform Σ φ(x_i) ψ(y_{i+s})ᵀ over s, to shape (frequencies, x features, y features)."""

        def transform(job: tuple[CenteredFeatures, Order]) -> NDArray[np.complexfloating]:
            features, cycles = job
            return fft.rfft(features.values(cycles.T.ravel()).reshape(*cycles.T.shape, -1), axis=0)

        def add(some: slice) -> None:
            total[some] += left[some].conj().mT @ right[some]

        for group in spans(len(own_cycles), _ROWS_IN_A_TRANSFORM // own_cycles.shape[1]):
            jobs = [(self, own_cycles[group]), (other, other_cycles[group])]
            left, right = ordered_map(transform, jobs, self.n_jobs)
            if group.start == 0:
                total = np.zeros((len(left), left.shape[2], right.shape[2]), left.dtype)
            list(ordered_map(add, spans(len(total), max(1, 2**17 // total[0].size)), self.n_jobs))
        return total
