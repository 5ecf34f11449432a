"""HSIC as a number: from Gram matrices, from random features, or by sorting."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from bochner._arrays import Floats, spans
from bochner._compute.distance_sums import distance_products, mean_distances
from bochner._compute.fourier import fourier_sums
from bochner._compute.threads import ordered_map
from bochner.dependence.centering import (
    centered_features,
    centered_tiles,
    draw_frequencies,
    row_means,
)
from bochner.dependence.variables import Variable
from bochner.kernels import Brownian

_JOINT_FREQUENCIES = 2_048


class Moments(NamedTuple):
    """All that HSIC needs of two centred Gram matrices: their inner products and diagonals."""

    products: Floats  # (2, 2)
    diagonals: Floats  # (2, n)

    def hsic(self, *, unbiased: bool, normalize: bool) -> float:
        n, products = self.diagonals.shape[1], self.products
        if unbiased:  # Song et al. (2012), for matrices whose rows add up to zero
            traces = self.diagonals.sum(axis=1)
            products = products - self.diagonals @ self.diagonals.T * n / (n - 2)
            products = (products + np.outer(traces, traces) / ((n - 1) * (n - 2))) / (n * (n - 3))
        else:
            products = np.maximum(products, 0) / n**2
        if not normalize:
            return float(products[0, 1])
        if np.any(products.diagonal() <= 1e-12 * self.products.diagonal() / n**2):
            return 0.0  # a variable has no spread, as far as this estimate can tell
        return float(np.clip(products[0, 1] / np.sqrt(products.diagonal()).prod(), -1, 1))


def exact_moments(x: Variable, y: Variable, n_jobs: int | None) -> Moments:
    tiles = [centered_tiles(variable, np.float64, n_jobs) for variable in (x, y)]
    cuts = spans(len(x.rows))

    def work(last: int) -> Moments:
        """Do one column of tiles, down to the diagonal."""
        products = np.zeros((2, 2))
        for rows in cuts[: last + 1]:
            pair = np.array([each(rows, cuts[last])[0] for each in tiles])
            flat = pair.reshape(2, -1)
            products += (1 if rows == cuts[last] else 2) * (flat @ flat.T)
        return Moments(products, pair.diagonal(axis1=1, axis2=2).copy())

    products, diagonals = zip(*ordered_map(work, range(len(cuts)), n_jobs), strict=True)
    return Moments(np.sum(products, axis=0), np.hstack(diagonals))


def feature_moments(
    x: Variable, y: Variable, rng: np.random.Generator, n_jobs: int | None
) -> Moments:
    sizes = [64 if variable.rows.shape[1] == 1 else 256 for variable in (x, y)]
    a, b = (
        centered_features(variable, m, np.float64, rng, n_jobs)
        for variable, m in zip((x, y), sizes, strict=True)
    )
    member = np.repeat(np.eye(2) / sizes, 2 * np.array(sizes), axis=0)
    covariance, diagonals = np.zeros((len(member), len(member))), []

    def work(rows: slice) -> tuple[Floats, Floats]:
        both = np.hstack([a.of(rows), b.of(rows)])
        return both.T @ both, both**2 @ member

    for part, lengths in ordered_map(work, spans(len(x.rows), 2_048), n_jobs):
        covariance += part
        diagonals.append(lengths)
    return Moments(member.T @ covariance**2 @ member, np.vstack(diagonals).T)


def can_sort(variables: Sequence[Variable]) -> bool:
    """Say whether `sorted_moments` applies."""
    return all(v.rows.shape[1] == 1 and v.kernels == [Brownian()] for v in variables)


def sorted_moments(x: Variable, y: Variable) -> Moments:
    """For one column each and the Brownian kernel, which centring makes equal to −|x − x'| / 2."""
    a, b = values = np.array([variable.rows[:, 0] - variable.rows.mean() for variable in (x, y)])
    n, across = len(a), distance_products(a, b)
    sums = np.array([[2 * n * np.sum(a * a), across], [across, 2 * n * np.sum(b * b)]])
    means = np.array([mean_distances(each) for each in values])
    grand = means.mean(axis=1)
    products = sums - 2 * n * means @ means.T + n**2 * np.outer(grand, grand)
    return Moments(products / 4, means - grand[:, None] / 2)


def exact_joint(variables: Sequence[Variable], n_jobs: int | None) -> float:
    """Return the squared MMD between the joint distribution and the product of its margins."""
    together = row_means(Variable.joined(variables), np.float64, n_jobs).mean()
    means = np.vstack([row_means(variable, np.float64, n_jobs) for variable in variables])
    return max(0.0, float(together - 2 * means.prod(axis=0).mean() + means.mean(axis=1).prod()))


def feature_joint(
    variables: Sequence[Variable], rng: np.random.Generator, n_jobs: int | None
) -> float:
    """Return the same, as the mean squared gap between their characteristic functions."""

    def characteristic(rows: Floats, frequencies: Floats) -> np.ndarray:
        return fourier_sums(rows, frequencies, dtype=np.float64, n_jobs=n_jobs)[0] / len(rows)

    rows = [variable.rows for variable in variables]
    frequencies = [
        draw_frequencies(v.kernels[0], _JOINT_FREQUENCIES, v.rows.shape[1], rng) for v in variables
    ]
    together = characteristic(np.hstack(rows), np.hstack(frequencies))
    return float(np.mean(np.abs(together - prod(map(characteristic, rows, frequencies))) ** 2))
