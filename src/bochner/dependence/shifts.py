"""HSIC under a thousand permutations, for the price of a few.

Put the rows in a random order, and slide y along x, wrapping round at the end. These cyclic shifts
are permutations that form a group, so a test that ranks the observed statistic among them is exact.
And a sum of products at every shift is a cross-correlation, which one FFT gives. Where there are
too few shifts, further random orders of y supply more: each is a coset, and the test stays exact.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray
from scipy import fft

from bochner._arrays import Floats, spans
from bochner._compute.threads import ordered_map
from bochner.dependence.centering import Features, Tiles
from bochner.inference.buckets import Codes

Order = NDArray[np.intp]

_BAND_CELLS = 2**19  # of one kernel's diagonals at a time
_LONGEST_CYCLE = 1_000  # or up to twice that, to leave few rows over
_ROWS_AT_ONCE = 2**15
_COSETS_AT_ONCE = 16


@dataclass(frozen=True, eq=False)
class Shifts:
    """Orders of the rows, shape (cosets, cycles, length), and the shifts that were picked.

    x keeps the first order. Entry c·length + s of `picked` pairs position i of each of its cycles
    with position i + s of the same cycle in order c. The first entry is 0: the observed pairing.
    `shorter` has the orders of any further rows, in cycles whose lengths divide that length.
    """

    orders: Order
    picked: Order
    shorter: tuple[Order, ...] = ()

    @classmethod
    def in_one_cycle(cls, units: Order, n_resamples: int, rng: np.random.Generator) -> "Shifts":
        """Put `units`, of shape (count, rows in each), end to end, and shift by whole units."""
        orders, picked = _draw(len(units), len(units), n_resamples, rng)
        return cls(units[orders].reshape(len(orders), 1, -1), picked * units.shape[1])

    @classmethod
    def in_short_cycles(cls, units: Order, n_resamples: int, rng: np.random.Generator) -> "Shifts":
        """Deal `units` into cycles, with a unit's rows at one place in cycles of their own."""
        length = _cycle_length(len(units), n_resamples)
        orders, picked = _draw(len(units), length, n_resamples, rng)
        return cls(units[orders].mT.reshape(len(orders), -1, length), picked)

    @classmethod
    def in_strata(
        cls, units: Order, stratum: Codes, n_resamples: int, rng: np.random.Generator
    ) -> "Shifts":
        """Cut each stratum into cycles whose lengths are powers of two, so that none is left over.

        The longest fits into the strata of all but 1 unit in 200: shorter cycles come back to the
        observed pairing sooner, which would hide their dependence.
        """
        strata = np.sort(stratum[units[:, 0]])
        sizes = np.bincount(strata)[strata]
        fits = min(np.sort(sizes)[len(sizes) // 200], 2 * n_resamples, _LONGEST_CYCLE)
        length = 2 ** int(np.log2(fits))
        place = np.arange(len(strata)) - np.searchsorted(strata, strata)
        # A stratum of 13 = 8 + 4 + 1: the highest bit in which a place differs from the size.
        lengths = np.minimum(2 ** np.log2(sizes ^ place).astype(int), length)
        orders = orders_in_strata(units, stratum, 1 + n_resamples // length, rng)
        longest, *shorter = (
            orders[:, lengths == m].reshape(len(orders), -1, m, units.shape[1]).mT
            for m in np.unique(lengths)[::-1]
        )
        return cls(
            longest.reshape(len(orders), -1, length),
            _pick(len(orders) * length, n_resamples, rng),
            tuple(each.reshape(len(orders), -1, each.shape[-1]) for each in shorter),
        )


def orders_in_strata(units: Order, stratum: Codes, count: int, rng: np.random.Generator) -> Order:
    """Return `count` copies of `units`, sorted by stratum and in random order within each."""
    of_unit = stratum[units[:, 0]]
    return units[[np.argsort(of_unit + rng.random(len(units))) for _ in range(count)]]


def _draw(n: int, length: int, n_resamples: int, rng: np.random.Generator) -> tuple[Order, Order]:
    """Deal n things into cycles of `length`. The few that are left over take no part."""
    used = rng.permutation(n)[: n - n % length]
    others = [rng.permutation(used) for _ in range(n_resamples // length)]
    orders = np.reshape([used, *others], (1 + len(others), -1, length))
    return orders, _pick(len(orders) * length, n_resamples, rng)


def _pick(n_shifts: int, n_resamples: int, rng: np.random.Generator) -> Order:
    return np.append(0, np.sort(1 + rng.choice(n_shifts - 1, n_resamples, replace=False)))


def _cycle_length(n: int, n_resamples: int) -> int:
    """Return a length that leaves at most 1 in 200 over, and suits the FFT if one does."""
    least = min(n, n_resamples + 1, _LONGEST_CYCLE)
    lengths = np.arange(least, min(n, 2 * least) + 1)
    left_over = np.maximum(n % lengths, n // 200)
    good = lengths[left_over == left_over.min()].tolist()
    return next((m for m in good if fft.next_fast_len(m) == m), good[0])


def exact_hsic(x: Tiles, y: Tiles, shifts: Shifts, n_jobs: int | None) -> Floats:
    """Return mean(K ∘ L) at each shift of one cycle of all rows: (shifts, x kernels, y kernels).

    A shift moves each wrapped diagonal of L along itself, so we correlate the diagonals of K with
    those of L, a band of them at a time. Time is O(n² log n) for each coset, and memory O(n).
    """
    orders = shifts.orders[:, 0]
    n = orders.shape[1]
    size = n if fft.next_fast_len(n) == n else fft.next_fast_len(2 * n, real=True)

    bands = spans(n // 2 + 1, int(np.clip(_BAND_CELLS // n, 64, 256)))

    def work(some: slice, band: slice) -> NDArray[np.complex128]:
        left = _diagonals(x, orders[0], band)
        left *= 1 + (2 * np.arange(band.start, band.stop) % n > 0)  # each stands for its mirror too
        spectrum = fft.rfft(left, size, axis=0).conj()
        rights = (fft.rfft(_diagonals(y, order, band), size, axis=0) for order in orders[some])
        return np.array([spectrum @ right.mT for right in rights], np.complex128)

    def correlate(some: slice) -> Floats:
        sums = fft.irfft(sum(ordered_map(partial(work, some), bands, n_jobs)), size, axis=1)
        if size > n:  # padding kept the lags s and s − n apart
            sums = sums[:, :n] + sums[:, -n:]
        here = (shifts.picked >= some.start * n) & (shifts.picked < some.stop * n)
        return sums.reshape(-1, *sums.shape[2:])[shifts.picked[here] - some.start * n]

    return np.concatenate([correlate(some) for some in spans(len(orders), _COSETS_AT_ONCE)]) / n**2


def reordered_hsic(x: Tiles, y: Tiles, orders: Order, n_jobs: int | None) -> Floats:
    """Return the same for each order of y beside the first order of x, one order at a time."""
    first = np.stack(x(orders[0], orders[0]), dtype=np.float64).reshape(-1, orders[0].size ** 2)

    def work(some: slice) -> Floats:
        return np.array([first @ np.reshape(y(o, o), (-1, o.size**2)).T for o in orders[some]])

    return np.concatenate(list(ordered_map(work, spans(len(orders), 32), n_jobs))) / first.shape[1]


def feature_hsic(x: Features, y: Features, shifts: Shifts, n_jobs: int | None) -> Floats:
    """Return the same from features, as squared cross-covariances. Time is linear in the rows."""
    n = sum(orders[0].size for orders in (shifts.orders, *shifts.shorter))
    length = shifts.orders.shape[2]

    def transform(coset: int) -> NDArray[np.complexfloating]:
        total = _cross_spectrum(x, y, shifts.orders[0], shifts.orders[coset], n_jobs)
        for orders in shifts.shorter:  # a cycle that goes round k times has every kth frequency
            k = length // orders.shape[2]
            total[::k] += k * _cross_spectrum(x, y, orders[0], orders[coset], n_jobs)
        return total

    def reduce(spectrum: NDArray[np.complexfloating]) -> Iterator[Floats]:
        for some in spans(len(x.weights), 16):
            sums = fft.irfft(spectrum[:, some], length, axis=0)
            yield x.weights[some].T @ (np.square(sums, dtype=np.float64) @ y.weights)

    each = [sum(reduce(transform(coset))) for coset in range(len(shifts.orders))]
    return np.concatenate(each)[shifts.picked] / n**2


def _diagonals(tiles: Tiles, order: Order, band: slice) -> Floats:
    """Return K[order[i], order[i + d]] for each row i, kernel and d in the band, in that order."""
    n, width = len(order), band.stop - band.start
    pieces = []
    for rows in spans(n, 128):
        columns = np.arange(rows.start + band.start, rows.stop + band.stop - 1) % n
        skewed = [
            as_strided(k, (len(k), width), (sum(k.strides), k.strides[1]), writeable=False)
            for k in tiles(order[rows], order[columns])
        ]
        pieces.append(np.stack(skewed, axis=1))
    return np.concatenate(pieces)


def _cross_spectrum(
    x: Features, y: Features, x_cycles: Order, y_cycles: Order, n_jobs: int | None
) -> NDArray[np.complexfloating]:
    """Transform Σ φ(x_i) ψ(y_{i+s})ᵀ over s, to shape (frequencies, x features, y features)."""

    def transform(job: tuple[Features, Order]) -> NDArray[np.complexfloating]:
        features, cycles = job
        return fft.rfft(features.of(cycles.T.ravel()).reshape(*cycles.T.shape, -1), axis=0)

    def add(some: slice) -> None:
        total[some] += left[some].conj().mT @ right[some]

    for group in spans(len(x_cycles), _ROWS_AT_ONCE // x_cycles.shape[1]):
        left, right = ordered_map(transform, [(x, x_cycles[group]), (y, y_cycles[group])], n_jobs)
        if group.start == 0:
            total = np.zeros((len(left), left.shape[2], right.shape[2]), left.dtype)
        list(ordered_map(add, spans(len(total), max(1, 2**17 // total[0].size)), n_jobs))
    return total
