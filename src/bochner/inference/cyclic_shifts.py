"""A thousand permutations, for the price of a few.

Put the rows in a random order, and slide y along x, wrapping round at the end. These cyclic shifts
are permutations that form a group, so a test that ranks the observed statistic among them is exact.
And a sum of products at every shift is a cross-correlation, which one FFT gives. Where there are
too few shifts, further random orders of y supply more: each is a coset, and the test stays exact.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from bochner._arrays import Codes

Order = NDArray[np.intp]

_LONGEST_CYCLE = 1_000  # as many as the default resamples; or up to twice that, to leave few over


@dataclass(frozen=True, eq=False)
class CyclicShifts:
    """Orders of the rows, shape (cosets, cycles, length), and the shifts that were picked.

    x keeps the first order. Entry c·length + s of `picked` pairs position i of each of its cycles
    with position i + s of the same cycle in order c. The first entry is 0: the observed pairing.
    `shorter` has the orders of any further rows, in cycles whose lengths divide that length.
    """

    orders: Order
    picked: Order
    shorter: tuple[Order, ...] = ()

    @classmethod
    def in_one_cycle(cls, units: Order, n_resamples: int, rng: np.random.Generator) -> Self:
        """Put `units`, of shape (count, rows in each), end to end, and shift by whole units."""
        orders, picked = _draw(len(units), len(units), n_resamples, rng)
        return cls(units[orders].reshape(len(orders), 1, -1), picked * units.shape[1])

    @classmethod
    def in_short_cycles(cls, units: Order, n_resamples: int, rng: np.random.Generator) -> Self:
        """Deal `units` into cycles, with a unit's rows at one place in cycles of their own."""
        length = _cycle_length(len(units), n_resamples)
        orders, picked = _draw(len(units), length, n_resamples, rng)
        return cls(units[orders].mT.reshape(len(orders), -1, length), picked)

    @classmethod
    def in_strata(
        cls, units: Order, stratum: Codes, n_resamples: int, rng: np.random.Generator
    ) -> Self:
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
