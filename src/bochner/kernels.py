"""Kernels: their Gram matrices, their spectral measures, and bandwidths from the data.

Below, r = |x − y| / bandwidth. A bandwidth is a positive number, one number for each column, or
None, which means the median distance between rows of the data.

To add a kernel, subclass `RadialKernel` and write `profile`; write `spectral_scale` too if you want
random features. For a kernel that is no function of distance, subclass `Kernel` and write `gram`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from scipy import special

from bochner._arrays import Floats, spans
from bochner._compute.gram import distances_by_products, squared_distances
from bochner._compute.threads import ordered_map
from bochner._errors import InputError, check_count
from bochner.data.cells import detached
from bochner.data.columns import quantiles
from bochner.data.table import as_matrix, spread_rows

__all__ = [
    "Brownian",
    "Gaussian",
    "InverseMultiquadric",
    "Kernel",
    "Laplace",
    "Linear",
    "Matern",
    "RadialKernel",
]

_TILE = 512


@dataclass(frozen=True)
class Kernel(ABC):
    """A positive semi-definite function of two rows. Kernels are immutable."""

    def __call__(self, x: ArrayLike, y: ArrayLike | None = None) -> Floats:
        """Return the Gram matrix of the rows of `x` against those of `y`, or against themselves."""
        a = as_matrix(x, "x")
        b = a if y is None else as_matrix(y, "y")
        if a.shape[1] != b.shape[1]:
            raise InputError(f"`x` has {a.shape[1]} columns and `y` has {b.shape[1]}.")
        return self.fit(a if y is None else np.vstack([a, b])).gram(a, b)

    @abstractmethod
    def gram(self, x: Floats, y: Floats) -> Floats:
        """Return k(x_i, y_j), shape (n, k), for float arrays of shapes (n, d) and (k, d)."""

    def fit(self, x: Floats) -> Self:
        """Return this kernel with whatever it leaves to the data filled in from the rows `x`."""
        return self


@dataclass(frozen=True)
class RadialKernel(Kernel):
    """A kernel that is a function of r = |x − y| / bandwidth, and is 1 at r = 0.

    Such a kernel, if valid in every dimension, is a mixture of Gaussian kernels (Schoenberg, 1938).
    So its frequencies are ω = s·z / bandwidth, with z standard normal and s a random scale.
    """

    bandwidth: float | tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        if self.bandwidth is not None:
            object.__setattr__(self, "bandwidth", _positive("bandwidth", self.bandwidth, ndim=1))

    @abstractmethod
    def profile(self, r2: Floats) -> Floats:
        """Return the kernel's value at each squared distance r², in units of the bandwidth."""

    def spectral_scale(self, q: Floats) -> Floats:
        """Return the quantiles `q` of the scale s for which k(r) = E exp(−s²r²/2)."""
        raise InputError(
            f"{type(self).__name__} has no `spectral_scale`, so it has no random features. "
            'Write that method, or use method="exact".'
        )

    def fit(self, x: Floats) -> Self:
        if self.bandwidth is None:
            return replace(self, bandwidth=median_distance(detached(x)))
        self._widths(x.shape[1])
        return self

    def gram(self, x: Floats, y: Floats) -> Floats:
        widths = self._widths(x.shape[1])
        origin = x[0] if len(x) else 0.0  # so that a large offset is not rounded by the division
        return self.profile(squared_distances((x - origin) / widths, (y - origin) / widths))

    def frequencies(
        self, n_frequencies: int, n_features: int, *, rng: np.random.Generator | int | None = None
    ) -> NDArray[np.float64]:
        """Draw frequencies of shape (m, d), with k(x, y) = E cos(ω·(x − y)) for each.

        Directions come in orthogonal sets, and lengths are stratified. Each frequency still follows
        the spectral measure, but together they estimate the kernel with less error than
        independent draws.

        >>> w = Gaussian(2.0).frequencies(4096, 1, rng=0)
        >>> round(float(np.cos(3 * w).mean()), 2), round(Gaussian(2.0)([0], [3]).item(), 2)
        (0.32, 0.32)
        """
        check_count("n_frequencies", n_frequencies)
        check_count("n_features", n_features)
        m, d, rng = n_frequencies, n_features, np.random.default_rng(rng)
        q, r = np.linalg.qr(rng.standard_normal((-(-m // d), d, min(m, d))))
        directions = (q * np.sign(np.einsum("bii->bi", r))[:, None]).mT.reshape(-1, d)[:m]
        strata = [(rng.permutation(m) + rng.uniform(1e-9, 1 - 1e-9, m)) / m for _ in range(2)]
        lengths = np.sqrt(2 * special.gammaincinv(d / 2, strata[0]))  # chi, d degrees of freedom
        return directions * (lengths * self.spectral_scale(strata[1]))[:, None] / self._widths(d)

    def _widths(self, n_features: int) -> NDArray[np.float64]:
        if self.bandwidth is None:
            raise InputError(f"{self} has no bandwidth yet. Give one, or call `fit` on some rows.")
        widths = np.array(self.bandwidth)
        if widths.ndim and len(widths) != n_features:
            raise InputError(
                f"The kernel has {len(widths)} bandwidths and the data has {n_features} columns "
                "(a categorical column counts once for each level)."
            )
        return widths


@dataclass(frozen=True)
class Gaussian(RadialKernel):
    """k = exp(−r²/2). Its frequencies are normal.

    >>> Gaussian(bandwidth=1.0)([0.0], [0.0, 1.0]).round(3)
    array([[1.   , 0.607]])
    """

    def profile(self, r2: Floats) -> Floats:
        return np.exp(-0.5 * r2)

    def spectral_scale(self, q: Floats) -> Floats:
        return np.ones_like(q)


@dataclass(frozen=True)
class Laplace(RadialKernel):
    """k = exp(−r), with the Euclidean distance. Its frequencies are multivariate Cauchy."""

    def profile(self, r2: Floats) -> Floats:
        return np.exp(-np.sqrt(r2))

    def spectral_scale(self, q: Floats) -> Floats:
        return Matern(nu=0.5).spectral_scale(q)


@dataclass(frozen=True)
class Matern(RadialKernel):
    """k = 2^(1−ν)/Γ(ν) · z^ν · K_ν(z) with z = √(2ν)·r, for any smoothness ν > 0.

    ν = 1/2 is `Laplace`, and the limit of large ν is `Gaussian`. Its frequencies are Student's t
    with 2ν degrees of freedom.
    """

    nu: float = 1.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nu != np.inf:
            _positive("nu", self.nu)

    def profile(self, r2: Floats) -> Floats:
        nu = self.nu
        if nu > 1e12:
            return Gaussian().profile(r2)
        if nu > 30:  # K_ν overflows, but the mixing distribution is narrow and smooth by now
            nodes, weights = np.polynomial.hermite_e.hermegauss(24)
            scales = self.spectral_scale(np.clip(special.ndtr(nodes), 1e-15, 1 - 1e-15))
            terms = zip(weights / weights.sum(), scales, strict=True)
            return sum((w * np.exp(-0.5 * s * s * r2) for w, s in terms), np.zeros(r2.shape))
        z = np.minimum(np.sqrt(r2) * (2 * nu) ** 0.5, 1e3)
        if nu in (0.5, 1.5, 2.5):
            return (1 + (nu > 1) * z + (nu > 2) * z * z / 3) * np.exp(-z)
        z = z.astype(np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            k = 2 ** (1 - nu) / special.gamma(nu) * z**nu * special.kv(nu, z)
        return np.where(np.isfinite(k), k, 1.0)  # 0 · ∞ at the origin

    def spectral_scale(self, q: Floats) -> Floats:
        if self.nu > 1e12:
            return np.ones_like(q)
        return np.sqrt(self.nu / np.maximum(special.gammainccinv(self.nu, q), 1e-200))


@dataclass(frozen=True)
class InverseMultiquadric(RadialKernel):
    """k = (1 + r²)^(−beta). Its tails are heavy, so distant rows still count."""

    beta: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        _positive("beta", self.beta)

    def profile(self, r2: Floats) -> Floats:
        return (1 + r2) ** -self.beta

    def spectral_scale(self, q: Floats) -> Floats:
        return np.sqrt(2 * special.gammaincinv(self.beta, q))


@dataclass(frozen=True)
class Brownian(Kernel):
    """k = (|x|^a + |y|^a − |x − y|^a) / 2, with the exponent a in (0, 2].

    With a = 1, MMD² is half the energy distance and HSIC a quarter of squared distance covariance.
    """

    exponent: float = 1.0

    def __post_init__(self) -> None:
        if not 0 < self.exponent <= 2:
            raise InputError(f"`exponent` must be above 0 and at most 2; got {self.exponent!r}.")

    def gram(self, x: Floats, y: Floats) -> Floats:
        half = self.exponent / 2
        from_x, from_y = (np.einsum("ij,ij->i", z, z) ** half for z in (x, y))
        return (from_x[:, None] + from_y - squared_distances(x, y) ** half) / 2


@dataclass(frozen=True)
class Linear(Kernel):
    """k = x·y. Its MMD is the distance between the two means."""

    def gram(self, x: Floats, y: Floats) -> Floats:
        return x @ y.T


def grams(
    kernels: Sequence[Kernel], x: Floats, y: Floats, dtype: DTypeLike = np.float64
) -> Iterator[Floats]:
    """Yield the Gram matrix of each fitted kernel. Radial kernels share one set of distances."""
    distances, unit = None, 1.0
    for kernel in kernels:
        if isinstance(kernel, RadialKernel) and isinstance(kernel.bandwidth, float):
            if distances is None:
                unit = kernel.bandwidth
                a = (x - x[0]) / unit  # BLAS takes half the time for a product with itself
                distances = squared_distances(a, a if y is x else (y - x[0]) / unit, dtype)
            with np.errstate(over="ignore"):  # an infinite distance gives the right value, 0
                gram = kernel.profile(distances * (unit / kernel.bandwidth) ** 2)
        else:
            gram = kernel.gram(x, y)
        yield gram.astype(dtype, copy=False)


def gram_row_sums(
    kernels: Sequence[Kernel],
    x: Floats,
    y: Floats,
    n_jobs: int | None,
    dtype: DTypeLike = np.float64,
) -> Floats:
    """Return Σⱼ k(xᵢ, yⱼ) for each kernel and each row of `x`, tile by tile."""
    width = max(_TILE, _TILE**2 // max(len(x), 1))
    strips = list(product(spans(len(x), _TILE), spans(len(y), 16 * width)))

    def work(strip: tuple[slice, slice]) -> Floats:
        rows, others = x[strip[0]], y[strip[1]]
        tiles = (grams(kernels, rows, others[run], dtype) for run in spans(len(others), width))
        return np.sum([[k.sum(axis=1, dtype=np.float64) for k in each] for each in tiles], axis=0)

    sums = np.zeros((len(kernels), len(x)))
    for (rows, _), part in zip(strips, ordered_map(work, strips, n_jobs), strict=True):
        sums[:, rows] += part
    return sums


def has_spectrum(kernel: Kernel) -> bool:
    """Say whether a kernel has random features."""
    sampler = getattr(type(kernel), "spectral_scale", RadialKernel.spectral_scale)
    return sampler is not RadialKernel.spectral_scale


def median_distance(x: Floats) -> float:
    """Return the median distance between unequal rows (of 500 at most), or 1 if all are equal."""
    distances = _distances(x)
    apart = distances[np.isfinite(distances)]
    return float(np.median(apart)) if len(apart) else 1.0


def bandwidth_ladder(x: Floats, *, most: int = 10) -> list[float]:
    """Return bandwidths about an octave apart, from neighbours' distances to the data's width."""
    distances = _distances(x)
    apart = distances[np.isfinite(distances)]
    if not len(apart):
        return [1.0]
    nearest = np.median(distances.min(axis=1))
    low, high = quantiles(apart, [0.005, 0.9])
    low = min(max(low, nearest) / 2, high)
    count = min(most, 1 + round(np.log2(high / low)))
    return np.geomspace(low, high, count).tolist()


def octave_ladder(x: Floats, *, most: int = 10) -> list[float]:
    """As `bandwidth_ladder`, but each is exactly twice the last, unless `most` are too few."""
    ladder = bandwidth_ladder(x, most=most)
    if ladder[-1] > ladder[0] * 2 ** (most - 0.5):
        return ladder
    return [ladder[0] * 2**i for i in range(len(ladder))]


def _distances(x: Floats) -> Floats:
    """Return the distances among some of the rows, with infinity for equal rows."""
    rows = x[spread_rows(len(x), 500)]
    if len(rows) < len(x) and not np.ptp(rows, axis=0).any():  # the few unequal rows were missed
        rows = np.vstack([rows[:1], x[(x != rows[0]).any(axis=1)][:499]])
    distances = np.sqrt(distances_by_products(rows, rows))
    [typical] = quantiles(distances.ravel()[::7], [0.9])
    distances[distances <= 1e-12 * typical] = np.inf  # rows that differ by rounding are equal
    return distances


def _positive(name: str, value: object, *, ndim: int = 0) -> float | tuple[float, ...]:
    numbers = np.asarray(detached(value))
    usable = numbers.dtype.kind in "iuf" and numbers.size and numbers.ndim <= ndim
    if not usable or not np.all(np.isfinite(numbers) & (numbers > 0)):
        raise InputError(f"`{name}` must be positive and finite; got {value!r}.")
    return tuple(map(float, numbers)) if numbers.ndim else float(numbers)
