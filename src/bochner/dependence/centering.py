"""A variable as its centred Gram matrices or its centred features, a few rows at a time."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bochner._arrays import Floats, spans
from bochner._compute.fourier import fourier_rows, fourier_sums
from bochner._compute.threads import ordered_map
from bochner.dependence.variables import Variable
from bochner.dependence.weighting import Weighting
from bochner.kernels import grams

T = TypeVar("T")
Rows: TypeAlias = slice | NDArray[np.integer]

Tiles: TypeAlias = Callable[[Rows, Rows], list[Floats]]
"""Gives the block K[rows, columns] for each of a variable's kernels."""

_ROWS_AT_ONCE = 4_096
_PRODUCTS = 48  # features that stand for one product of two kernels


class Features(NamedTuple):
    """Features Φ of any rows, with kernel k's Gram matrix equal to Φ · diag(weights[:, k]) · Φᵀ."""

    of: Callable[[Rows], Floats]
    weights: Floats


def row_means(variable: Variable, dtype: DTypeLike, n_jobs: int | None) -> Floats:
    """Return the mean of each row of each Gram matrix: shape (kernels, n)."""
    x, cuts = variable.rows, spans(len(variable.rows))

    def work(rows: slice) -> Floats:
        tiles = (grams(variable.kernels, x[rows], x[columns], dtype) for columns in cuts)
        return np.sum([[k.sum(axis=1, dtype=np.float64) for k in each] for each in tiles], axis=0)

    return np.hstack(list(ordered_map(work, cuts, n_jobs))) / len(x)


def centered_tiles(variable: Variable, dtype: DTypeLike, n_jobs: int | None) -> Tiles:
    """Return the tiles of HKH, the Gram matrix whose rows and columns all add up to zero."""
    means = row_means(variable, dtype, n_jobs)
    offsets = (means - means.mean(axis=1, keepdims=True) / 2).astype(dtype)

    def tiles(rows: Rows, columns: Rows) -> list[Floats]:
        raw = grams(variable.kernels, variable.rows[rows], variable.rows[columns], dtype)
        return [k - (at[rows, None] + at[columns]) for k, at in zip(raw, offsets, strict=True)]

    return tiles


def centered_features(
    variable: Variable,
    n_frequencies: int,
    dtype: DTypeLike,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> Features:
    """Return random Fourier features less their means. The kernels share out the frequencies."""
    x, kernels = variable.rows, variable.kernels
    each = n_frequencies // len(kernels)
    frequencies = np.vstack([draw_frequencies(k, each, x.shape[1], rng) for k in kernels])
    (mean,) = fourier_sums(x, frequencies, dtype=dtype, n_jobs=n_jobs) / len(x)
    center = np.concatenate([mean.real, mean.imag]).astype(dtype)
    weights = np.tile(np.repeat(np.eye(len(kernels)), each, axis=0), (2, 1)) / each
    return Features(
        lambda rows: fourier_rows(x[rows], frequencies, dtype=dtype, n_jobs=1) - center, weights
    )


def within_strata(
    side: Tiles | Features, weighting: Weighting, n_jobs: int | None
) -> Tiles | Features:
    """Centre on the weighted mean of each stratum. Tiles are then cut from stored matrices."""
    if not isinstance(side, Features):
        stored = []
        for gram in side(slice(None), slice(None)):
            centered = weighting.center(weighting.center(gram).T)
            rounding = 8 * np.finfo(gram.dtype).eps * np.abs(gram).max()
            # A variable that the strata determine leaves only rounding errors, which are no data.
            stored.append(centered.astype(gram.dtype) * (np.abs(centered).max() > rounding))
        return lambda rows, columns: [gram[rows][:, columns] for gram in stored]

    stratum, averaging = weighting.stratum, weighting.averaging
    runs = spans(len(stratum), _ROWS_AT_ONCE)
    sums: Any = sum(ordered_map(lambda rows: averaging[:, rows] @ side.of(rows), runs, n_jobs))
    means = sums.astype(side.of(slice(1)).dtype)
    return Features(lambda rows: side.of(rows) - means[stratum[rows]], side.weights)


def squared_lengths(side: Tiles | Features, n_rows: int) -> Floats:
    """Return the diagonal of the last kernel's Gram matrix."""
    if isinstance(side, Features):
        runs = spans(n_rows, _ROWS_AT_ONCE)
        return np.concatenate([np.square(side.of(rows)) @ side.weights[:, -1] for rows in runs])
    return np.concatenate([side(rows, rows)[-1].diagonal() for rows in spans(n_rows)])


def scaled(side: Tiles | Features, factor: Floats) -> Tiles | Features:
    """Multiply each row's features by its factor."""
    if isinstance(side, Features):
        return Features(lambda rows: side.of(rows) * factor[rows, None], side.weights)
    return lambda rows, columns: [
        tile * factor[rows, None] * factor[columns] for tile in side(rows, columns)
    ]


def draw_frequencies(kernel: Any, m: int, d: int, rng: np.random.Generator) -> Floats:
    """Draw from a kernel that `choose_method` has found to have a spectral measure."""
    return kernel.frequencies(m, d, rng=rng)


def multiply_tiles(a: Tiles, b: Tiles) -> Tiles:
    """Return the tiles of the products of two variables' Gram matrices, rung by rung."""
    return lambda rows, columns: [p * q for p, q in _rungs(a(rows, columns), b(rows, columns))]


def multiply_features(a: Features, b: Features, rng: np.random.Generator) -> Features:
    """Return features for those products: a random few of the products of two features."""
    rungs = _rungs(list(a.weights.T), list(b.weights.T))
    i, j = np.hstack([[rng.choice(len(w), _PRODUCTS, p=w / w.sum()) for w in r] for r in rungs])
    weights = np.repeat(np.diag([p.sum() * q.sum() for p, q in rungs]), _PRODUCTS, axis=0)
    return Features(lambda rows: a.of(rows)[:, i] * b.of(rows)[:, j], weights / _PRODUCTS)


def _rungs(a: Sequence[T], b: Sequence[T]) -> list[tuple[T, T]]:
    """Pair two ladders from narrow to wide, repeating rungs of the shorter."""
    count = max(len(a), len(b))
    return [(a[i * len(a) // count], b[i * len(b) // count]) for i in range(count)]
