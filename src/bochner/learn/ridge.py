"""Ridge regression on bags' features, with the penalty chosen by closed-form leave-one-out.

Features come as an array of shape (copies, bags, width). All copies of a bag are left out together.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations_with_replacement, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular

from bochner._arrays import Floats, spans
from bochner._compute.threads import ordered_map
from bochner.regression.least_squares import HeldOut, spectrum

PENALTIES = np.logspace(-8, 1, 19)  # as shares of the features' total variance
_BLOCK = 1024  # rows
_spectrum = partial(spectrum, least=1e-14, share=1e-13)  # what is more than rounding error


@dataclass(frozen=True, eq=False)
class Ridge:
    """A fitted function of features: linear, or a sum of Gaussian bumps on `landmarks`."""

    origin: Floats
    coefficients: Floats
    intercept: Floats
    penalty: Floats
    landmarks: NDArray[np.float32] | None = None
    bandwidth: float | None = None

    def __call__(self, features: Floats) -> Floats:
        """Return shape (bags, outputs)."""
        return self._basis(features - self.origin) @ self.coefficients + self.intercept

    def slopes(self, features: Floats, output: int) -> Floats:
        """Return the gradient of one output at each bag's features."""
        coefficients, z = self.coefficients[:, output], features - self.origin
        if self.landmarks is None or self.bandwidth is None:
            return np.broadcast_to(coefficients, z.shape)
        bumps = self._basis(z) * coefficients
        return (bumps @ self.landmarks - bumps.sum(axis=1, keepdims=True) * z) / self.bandwidth**2

    def _basis(self, z: Floats) -> Floats:
        if self.landmarks is None or self.bandwidth is None:
            return z
        return _gram(z, self.landmarks.astype(np.float64), self.bandwidth)


def fit_ridges(
    features: Floats,
    targets: Floats,
    weights: Floats,
    outer_widths: Sequence[float | None],
    *,
    n_landmarks: int,
    n_jobs: int | None = 1,
) -> Iterator[tuple[Ridge, Floats]]:
    """Fit a model for each outer kernel. Yield it with its leave-one-out predictions.

    A width is a Gaussian kernel's bandwidth, in median distances between bags; None is the linear
    kernel. With more than `n_landmarks` rows of features, the kernel is Nyström's approximation
    on that many of them, so that time is O(rows · landmarks²). `features` is used up.
    """
    n_copies, n_bags, width = features.shape
    origin = features.mean(axis=(0, 1))
    z = features.reshape(-1, width)
    z -= origin
    exact = len(z) <= n_landmarks
    if exact:
        landmarks = z = z.astype(np.float32).astype(np.float64)  # as they will be stored
    else:
        # Different bags come before copies of the same one.
        turn = np.arange(n_landmarks)
        bag = np.random.default_rng(0).permutation(n_bags)[turn % n_bags]
        landmarks = z[(turn % n_bags + turn // n_bags) % n_copies * n_bags + bag]
        landmarks = landmarks.astype(np.float32).astype(np.float64)
    problem = _LeastSquares(targets, weights, n_copies, n_jobs)

    among = cache(lambda: _distances(landmarks, landmarks))
    for outer in outer_widths:
        if outer is None and width <= len(landmarks):
            fit = problem.primal(z.copy())
            yield Ridge(origin, fit.coefficients, fit.intercept, fit.penalty), fit.held_out
            continue
        bandwidth = None if outer is None else outer * median_apart(among())
        gram = (
            landmarks @ landmarks.T if bandwidth is None else np.exp(among() / (-2 * bandwidth**2))
        )
        fit = problem.dual(gram) if exact else problem.nystrom(z, landmarks, gram, bandwidth)
        stored = None if bandwidth is None else landmarks.astype(np.float32)
        slopes = landmarks.T @ fit.coefficients if bandwidth is None else fit.coefficients
        yield Ridge(origin, slopes, fit.intercept, fit.penalty, stored, bandwidth), fit.held_out


class _Fit(NamedTuple):
    coefficients: Floats
    intercept: Floats
    penalty: Floats
    held_out: Floats


class _LeastSquares:
    """Weighted least squares with a free intercept. Rows are scaled by the roots of their weights.

    Each way of solving it finds the eigenvectors U and eigenvalues s of the centred kernel matrix.
    The hat matrix of every penalty λ is then U·diag(s/(s + λ))·Uᵀ, plus the intercept's share.
    """

    def __init__(self, targets: Floats, weights: Floats, n_copies: int, n_jobs: int | None) -> None:
        self.targets, self.n_copies, self.n_jobs = targets, n_copies, n_jobs
        self.shares = np.tile(weights / weights.sum() / n_copies, n_copies)
        self.root = np.sqrt(self.shares)[:, None]
        self.mean = np.average(targets, axis=0, weights=weights)
        self.y = self.root * np.tile(targets - self.mean, (n_copies, 1))
        self.blocks = spans(len(self.y), _BLOCK)

    def dual(self, gram: Floats) -> _Fit:
        middle = gram @ self.shares
        centred = gram - middle - (middle - middle @ self.shares)[:, None]
        centred *= self.root
        centred *= self.root.T
        s, u = _spectrum(centred)
        along, penalty, held_out = self._solve(u, s)
        coefficients = self.root * (u @ along)
        coefficients -= self.shares[:, None] * coefficients.sum(axis=0)
        return _Fit(coefficients, self.mean - middle @ coefficients, penalty, held_out)

    def primal(self, design: Floats) -> _Fit:
        """Solve for a design of shape (rows, width), which is used up."""
        middle = self.shares @ design
        design -= middle
        design *= self.root
        products = ordered_map(lambda b: design[b].T @ design[b], self.blocks, self.n_jobs)
        s, v = _spectrum(sum(products, np.zeros((len(middle), len(middle)))))
        u, whiten = design[:, : len(s)], v / np.sqrt(s)
        rotated = ordered_map(lambda b: design[b] @ whiten, self.blocks, self.n_jobs)
        for block, part in zip(self.blocks, rotated, strict=True):
            u[block] = part
        along, penalty, held_out = self._solve(u, s)
        coefficients = (v * np.sqrt(s)) @ along
        return _Fit(coefficients, self.mean - middle @ coefficients, penalty, held_out)

    def nystrom(self, z: Floats, landmarks: Floats, gram: Floats, bandwidth: float | None) -> _Fit:
        jitter = 1e-9 * (gram.diagonal().mean() or 1.0)
        factor = np.linalg.cholesky(gram + jitter * np.eye(len(gram)))
        design = np.empty((len(z), len(gram)))

        def fill(block: slice) -> None:
            cross = _gram(z[block], landmarks, bandwidth)
            design[block] = solve_triangular(factor, cross.T, lower=True, check_finite=False).T

        list(ordered_map(fill, self.blocks, self.n_jobs))
        fit = self.primal(design)
        return fit._replace(coefficients=solve_triangular(factor.T, fit.coefficients))

    def _solve(self, u: Floats, s: Floats) -> tuple[Floats, Floats, Floats]:
        """Return Uᵀy/(s + λ), λ and the held-out predictions, at each output's best λ."""
        c, n = self.n_copies, len(self.targets)
        penalties = PENALTIES * (s.sum() or 1.0)
        kept = s[:, None] / (s[:, None] + penalties)
        copies, root = u.reshape(c, n, len(s)), self.root[:n]

        hat = np.empty((n, len(penalties), c, c))  # a bag's copies are a fold
        for (a, b), bags in product(combinations_with_replacement(range(c), 2), spans(n, _BLOCK)):
            leverage = (copies[a, bags] * copies[b, bags]) @ kept + root[bags] ** 2
            hat[bags, :, a, b] = hat[bags, :, b, a] = leverage
        folds = HeldOut.of_hat(hat, 1e-14)

        projected = u.T @ self.y
        chosen, held_out = np.empty(self.y.shape[1]), np.empty((c, n, self.y.shape[1]))
        for k in range(self.y.shape[1]):
            residuals = self.y[:, [k]] - u @ (kept * projected[:, [k]])
            errors = folds.errors(residuals.reshape(c, n, -1, 1).transpose(1, 2, 0, 3))[..., 0]
            losses = (errors**2).sum(axis=2)
            chosen[k] = penalties[losses.sum(axis=0).argmin()]
            own = (losses.sum(axis=0) - losses).argmin(axis=1)  # nor may a bag choose its own λ
            held_out[..., k] = self.targets[:, k] - (errors[np.arange(n), own] / root).T
        return projected / (s[:, None] + chosen), chosen, held_out


def _gram(x: Floats, y: Floats, bandwidth: float | None) -> Floats:
    return x @ y.T if bandwidth is None else np.exp(_distances(x, y) / (-2 * bandwidth**2))


def _distances(x: Floats, y: Floats) -> Floats:
    """Return squared distances by a matrix product, which is accurate for centred features."""
    out = x @ y.T
    out *= -2
    out += np.vecdot(x, x)[:, None]
    out += np.vecdot(y, y)
    return np.maximum(out, 0, out=out)


def median_apart(squared: Floats) -> float:
    apart = squared[:256, :256]
    apart = apart[apart > 1e-12]
    return float(np.sqrt(np.median(apart))) if len(apart) else 1.0
