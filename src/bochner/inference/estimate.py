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
    """A `value` of shape (blocks, m), and its influence terms from each sample.

    Terms have shape (buckets, blocks, m), or are one row of zeros if that sample plays no part.
    """

    value: NDArray[Any]
    from_x: NDArray[Any]
    from_y: NDArray[Any]

    def map(self, linear: Callable[[NDArray[Any]], NDArray[Any]]) -> "Estimate":
        """Apply a function that is linear over the reals and works on the last two axes."""
        return Estimate(linear(self.value), linear(self.from_x), linear(self.from_y))

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(
            self.value - other.value, self.from_x - other.from_x, self.from_y - other.from_y
        )

    def __mul__(self, other: "Estimate") -> "Estimate":
        a, b = narrow(self.value), narrow(other.value)
        return Estimate(
            self.value * other.value,
            self.from_x * b + other.from_x * a,
            self.from_y * b + other.from_y * a,
        )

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


def narrow(array: NDArray[Any]) -> NDArray[Any]:
    """Return single precision, which is ample for error terms and halves the work on them."""
    return array.astype(np.complex64 if array.dtype.kind == "c" else np.float32, copy=False)


def phase_contrast(p: Estimate, q: Estimate) -> Estimate:
    """Im(p · conj q), which is zero if p and q differ by a real factor, as with symmetric noise."""
    return (p * q.conj()).imag


def amplitude_contrast(p: Estimate, q: Estimate) -> Estimate:
    """|p|² − |q|², which noise changes and a shift does not."""
    return (p * p.conj()).real - (q * q.conj()).real
