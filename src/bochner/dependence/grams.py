"""The exact method: a variable as its centred Gram matrices, a tile at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray
from scipy import fft

from bochner._arrays import Codes, Floats, Rows, spans
from bochner._compute.engine import Engine
from bochner._compute.threads import ordered_map
from bochner.dependence.variables import Variable, leading_eigenpairs, paired_rungs
from bochner.design.weighting import Flips, Weighting
from bochner.inference.cyclic_shifts import CyclicShifts, Order, orders_in_strata
from bochner.kernels import gram_row_sums, grams

# These bound the memory in use, and change no result.
_BAND_CELLS = 2**19  # of one kernel's diagonals
_COSETS_AT_ONCE = 16
_RESAMPLES_AT_ONCE = 1_024


@dataclass(frozen=True, eq=False)
class CenteredGrams:
    """`tiles` gives the block K[rows, columns] of each kernel's matrix.

    Each form of HSIC below has the shape (1 + resamples, own kernels, the other's kernels).
    """

    tiles: Callable[[Rows, Rows], list[Floats]]
    n_rows: int
    n_jobs: int | None

    @classmethod
    def of(cls, variable: Variable, engine: Engine, rng: np.random.Generator) -> "CenteredGrams":
        """Return HKH, the Gram matrix whose rows and columns all add up to zero."""
        x, kernels = variable.rows, variable.kernels
        means = gram_row_sums(kernels, x, x, engine.n_jobs, engine.dtype) / len(x)
        offsets = (means - means.mean(axis=1, keepdims=True) / 2).astype(engine.dtype)

        def tiles(rows: Rows, columns: Rows) -> list[Floats]:
            raw = grams(kernels, x[rows], x[columns], engine.dtype)
            return [k - (at[rows, None] + at[columns]) for k, at in zip(raw, offsets, strict=True)]

        return cls(tiles, len(x), engine.n_jobs)

    def times(self, other: "CenteredGrams", rng: np.random.Generator) -> "CenteredGrams":
        """Return the products of two variables' kernels."""

        def tiles(rows: Rows, columns: Rows) -> list[Floats]:
            pairs = paired_rungs(self.tiles(rows, columns), other.tiles(rows, columns))
            return [p * q for p, q in pairs]

        return replace(self, tiles=tiles)

    def scaled(self, factor: Floats) -> "CenteredGrams":
        """Multiply each row's embedding by its factor."""

        def tiles(rows: Rows, columns: Rows) -> list[Floats]:
            return [k * factor[rows, None] * factor[columns] for k in self.tiles(rows, columns)]

        return replace(self, tiles=tiles)

    def within_strata(self, weighting: Weighting) -> "CenteredGrams":
        """Centre on the weighted mean of each stratum. The matrices are then stored whole."""
        stored = []
        for gram in self._whole:
            centered = weighting.center(weighting.center(gram).T)
            rounding = 8 * np.finfo(gram.dtype).eps * np.abs(gram).max()
            # A variable that the strata determine leaves only rounding errors, which are no data.
            stored.append(centered.astype(gram.dtype) * (np.abs(centered).max() > rounding))
        return replace(self, tiles=lambda rows, columns: [k[rows][:, columns] for k in stored])

    def squared_lengths(self) -> Floats:
        """Return the diagonal of the last kernel's matrix."""
        return np.concatenate(
            [self.tiles(rows, rows)[-1].diagonal() for rows in spans(self.n_rows)]
        )

    def components(self, weight: Floats, most: int) -> tuple[Floats, Floats]:
        """Return the rows' leading principal components Z, and each kernel's A in K ≈ Z·A·Zᵀ."""
        roots = weight[:, None] ** 0.5
        weighted = np.array(self._whole) * (roots * roots.T)
        values, vectors = leading_eigenpairs(weighted.sum(axis=0), most)
        scaled = vectors / values**0.5
        return scaled * values / roots, scaled.T @ weighted @ scaled

    def permuted_hsic(
        self,
        other: "CenteredGrams",
        units: Order,
        stratum: Codes | None,
        n_resamples: int,
        rng: np.random.Generator,
    ) -> Floats:
        if stratum is None:
            return self.shifted_hsic(other, CyclicShifts.in_one_cycle(units, n_resamples, rng))
        orders = orders_in_strata(units, stratum, 1 + n_resamples, rng)
        return self.reordered_hsic(other, orders.reshape(len(orders), -1))

    def shifted_hsic(self, other: "CenteredGrams", shifts: CyclicShifts) -> Floats:
        """Return mean(K ∘ L) at each shift of one cycle of all rows.

        A shift moves each wrapped diagonal of L along itself, so we correlate the diagonals of K
        with those of L, a band at a time. Time is O(n² log n) for each coset, and memory O(n).
        """
        orders, picked = shifts.orders[:, 0], shifts.picked
        n = orders.shape[1]
        size = n if fft.next_fast_len(n) == n else fft.next_fast_len(2 * n, real=True)
        bands = spans(n // 2 + 1, int(np.clip(_BAND_CELLS // n, 64, 256)))

        def work(some: slice, band: slice) -> NDArray[np.complex128]:
            left = self._diagonals(orders[0], band)
            left *= 1 + (2 * np.arange(band.start, band.stop) % n > 0)  # for its mirror image too
            spectrum = fft.rfft(left, size, axis=0).conj()
            rights = (fft.rfft(other._diagonals(each, band), size, axis=0) for each in orders[some])
            return np.array([spectrum @ right.mT for right in rights], np.complex128)

        def correlate(some: slice) -> Floats:
            spectra = ordered_map(partial(work, some), bands, self.n_jobs)
            sums = fft.irfft(sum(spectra), size, axis=1)
            if size > n:  # padding kept the lags s and s − n apart
                sums = sums[:, :n] + sums[:, -n:]
            here = (picked >= some.start * n) & (picked < some.stop * n)
            return sums.reshape(-1, *sums.shape[2:])[picked[here] - some.start * n]

        return np.concatenate([*map(correlate, spans(len(orders), _COSETS_AT_ONCE))]) / n**2

    def reordered_hsic(self, other: "CenteredGrams", orders: Order) -> Floats:
        """Return the same for each order of the other's rows beside the first order of ours."""
        cells = orders[0].size ** 2
        first = np.stack(self.tiles(orders[0], orders[0]), dtype=np.float64).reshape(-1, cells)

        def work(order: Order) -> Floats:
            return first @ np.reshape(other.tiles(order, order), (-1, cells)).T

        runs = ordered_map(lambda s: [*map(work, orders[s])], spans(len(orders), 32), self.n_jobs)
        return np.concatenate([*runs]) / cells

    def flipped_hsic(self, other: "CenteredGrams", flips: Flips) -> Floats:
        """Return mᵀ(K ∘ L)m / n², with m the weights and then the flipped weights."""
        ks, ls = self._whole, other._whole

        def forms(m: Floats) -> Floats:
            m = m.astype(ks[0].dtype)
            each = [[np.sum(m @ (k * g) * m, axis=1, dtype=np.float64) for g in ls] for k in ks]
            return np.moveaxis(np.array(each), -1, 0)

        def work(some: slice) -> Floats:
            return forms(flips.signs[some][:, flips.group] * flips.weighting.when_flipped)

        draws = ordered_map(work, spans(len(flips.signs), _RESAMPLES_AT_ONCE), self.n_jobs)
        return np.concatenate([forms(flips.weighting.weight[None]), *draws]) / self.n_rows**2

    @property
    def _whole(self) -> list[Floats]:
        return self.tiles(slice(None), slice(None))

    def _diagonals(self, order: Order, band: slice) -> Floats:
        """Return K[order[i], order[i + d]] for each row i, each kernel, and each d in the band."""
        n, width = len(order), band.stop - band.start
        pieces = []
        for rows in spans(n, 128):
            columns = np.arange(rows.start + band.start, rows.stop + band.stop - 1) % n
            skewed = [
                as_strided(k, (len(k), width), (sum(k.strides), k.strides[1]), writeable=False)
                for k in self.tiles(order[rows], order[columns])
            ]
            pieces.append(np.stack(skewed, axis=1))
        return np.concatenate(pieces)
