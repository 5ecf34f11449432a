"""The delta method as arithmetic, and the confidence intervals that follow from it.

To first order, the error of a smooth function of sample means is a sum of influence values, one for
each random group of rows. An `Estimate` carries those through its arithmetic. So a quantity is
written as its formula, and its standard error, its interval and its null distribution follow.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from bochner._arrays import add_by


@dataclass(frozen=True, eq=False)
class ClusterVariance:
    """How influence values make a cluster-robust variance. By default they are independent.

    Attributes
    ----------
    codes
        Numbers the sets of values that are correlated, such as the two sides of a pair.
    factor
        Multiplies all values, or each one: a correction for small samples.
    degrees_of_freedom
        Of the Student distribution that intervals use.
    """

    codes: NDArray[np.integer] | None = None
    factor: Any = 1.0
    degrees_of_freedom: float = np.inf

    def quantile(self, level: float) -> float:
        """Return how many standard errors an estimate's error stays below, with this chance."""
        return float(stdtrit(self.degrees_of_freedom, level))


@dataclass(frozen=True, eq=False)
class Estimate:
    """A `value`, and its `influence` values, which have one more axis in front: the random groups.

    In a test, the value may have that axis too: each group then holds the value for its own sample
    and stratum. Estimates that are combined must come from the same groups.

    >>> x = np.array([1.0, 2.0, 3.0, 6.0])
    >>> mean = Estimate(x.mean(), (x - x.mean()) / len(x))
    >>> np.round(mean.interval(), 2).tolist(), np.round((2 * mean.log()).interval(), 2).tolist()
    ([1.17, 4.83], [0.97, 3.42])
    """

    value: Any
    influence: NDArray[Any]
    clusters: ClusterVariance = ClusterVariance()

    __array_ufunc__ = None  # so that array × estimate comes here
    __iter__ = None

    @classmethod
    def with_error(
        cls, value: Any, standard_error: Any, degrees_of_freedom: float = np.inf
    ) -> "Estimate":
        """Return an estimate whose standard error is known from a formula."""
        clusters = ClusterVariance(degrees_of_freedom=degrees_of_freedom)
        return cls(value, np.asarray(standard_error, float)[None], clusters)

    @classmethod
    def joined(cls, parts: Sequence["Estimate"]) -> "Estimate":
        """Put estimates side by side, along the last axis."""
        values, influence = zip(*((each.value, each.influence) for each in parts), strict=True)
        return parts[0]._with(np.concatenate(values, -1), np.concatenate(influence, -1))

    @property
    def errors(self) -> NDArray[Any]:
        """Independent terms of the error, whose products add up to the covariance."""
        scaled = (self.influence.T * self.clusters.factor).T
        return scaled if self.clusters.codes is None else add_by(scaled, self.clusters.codes)

    @cached_property
    def standard_error(self) -> Any:
        return np.linalg.norm(np.abs(self.errors).astype(float, copy=False), axis=0)

    def half_width(self, level: float = 0.95) -> Any:
        return self.clusters.quantile((1 + level) / 2) * self.standard_error

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """Return the ends of a confidence interval: floats, or arrays if the value is one."""
        ends = self.value + np.multiply.outer([-1, 1], self.half_width(level))
        low, high = ends.tolist() if ends.ndim == 1 else ends
        return low, high

    def excludes_zero(self, level: float = 0.95) -> Any:
        return np.abs(self.value) > self.half_width(level)

    def map(self, linear: Callable[[NDArray[Any]], NDArray[Any]]) -> "Estimate":
        """Apply a function that is linear over the reals, and leaves the groups' axis alone."""
        return self._with(linear(self.value), linear(self.influence))

    def __add__(self, other: Any) -> "Estimate":
        if not isinstance(other, Estimate):
            return self._with(self.value + other, self.influence)
        return self._with(self.value + other.value, self.influence + other.influence)

    def __sub__(self, other: Any) -> "Estimate":
        if not isinstance(other, Estimate):
            return self + -other
        return self._with(self.value - other.value, self.influence - other.influence)

    def __rsub__(self, other: Any) -> "Estimate":
        return self * -1 + other

    def __mul__(self, other: Any) -> "Estimate":
        if not isinstance(other, Estimate):
            return self.map(lambda each: each * other)
        influence = self.influence * other.value + other.influence * self.value
        return self._with(self.value * other.value, influence)

    def __truediv__(self, other: Any) -> "Estimate":
        if not isinstance(other, Estimate):
            return self.map(lambda each: each / other)
        value = self.value / other.value
        return self._with(value, (self.influence - value * other.influence) / other.value)

    __radd__, __rmul__ = __add__, __mul__

    def __getitem__(self, index: Any) -> "Estimate":
        """Index the last axis."""
        return self.map(lambda each: each[..., index])

    def exp(self) -> "Estimate":
        return self._with(value := np.exp(self.value), self.influence * value)

    def log(self) -> "Estimate":
        return self._with(np.log(self.value), self.influence / self.value)

    def squared_modulus(self) -> "Estimate":
        slope = 2 * np.conj(self.value)
        return self._with((self.value * slope).real / 2, (self.influence * slope).real)

    def conj(self) -> "Estimate":
        return self.map(np.conj)

    @property
    def real(self) -> "Estimate":
        return self.map(np.real)

    @property
    def imag(self) -> "Estimate":
        return self.map(np.imag)

    def _with(self, value: Any, influence: NDArray[Any]) -> "Estimate":
        return Estimate(value, influence, self.clusters)


def phase_contrast(p: Estimate, q: Estimate) -> Estimate:
    """Im(p · conj q), which is zero if p and q differ by a real factor, as with symmetric noise."""
    return (p * q.conj()).imag


def amplitude_contrast(p: Estimate, q: Estimate) -> Estimate:
    """|p|² − |q|², which noise changes and a shift does not."""
    return p.squared_modulus() - q.squared_modulus()
