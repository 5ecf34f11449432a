"""The delta method as arithmetic.

To first order, the error of a smooth function of sample means is a sum of independent terms, one
for each bucket of rows. An `Estimate` carries those terms through products and differences, so a
statistic is written as its formula, and its null distribution follows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Estimate:
    """A `value`, and its influence `terms`. Both have shape (buckets, blocks, m).

    The buckets are those of all samples, however many. Each holds the value for its own sample and
    stratum. An array that is the same for every bucket has just one row.
    """

    value: NDArray[Any]
    terms: NDArray[Any]

    def map(self, linear: Callable[[NDArray[Any]], NDArray[Any]]) -> "Estimate":
        """Apply a function that is linear over the reals and works on the last two axes."""
        return Estimate(linear(self.value), linear(self.terms))

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.terms - other.terms)

    def __mul__(self, other: "Estimate") -> "Estimate":
        terms = self.terms * other.value + other.terms * self.value
        return Estimate(self.value * other.value, terms)

    def __getitem__(self, frequencies: slice) -> "Estimate":
        return self.map(lambda each: each[..., frequencies])

    def conj(self) -> "Estimate":
        return self.map(np.conj)

    @property
    def real(self) -> "Estimate":
        return self.map(np.real)

    @property
    def imag(self) -> "Estimate":
        return self.map(np.imag)


def phase_contrast(p: Estimate, q: Estimate) -> Estimate:
    """Im(p · conj q), which is zero if p and q differ by a real factor, as with symmetric noise."""
    return (p * q.conj()).imag


def amplitude_contrast(p: Estimate, q: Estimate) -> Estimate:
    """|p|² − |q|², which noise changes and a shift does not."""
    return (p * p.conj()).real - (q * q.conj()).real
