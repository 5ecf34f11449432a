"""Exact squared MMDs under many relabellings of the rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import combinations_with_replacement, product

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from bochner._arrays import Codes, Floats, add_by, spans
from bochner._compute.engine import Engine
from bochner._compute.gram import Tiles
from bochner._compute.threads import ordered_map
from bochner._errors import InputError
from bochner.data.table import spread_rows, stack
from bochner.design.problem import Problem
from bochner.embeddings.summing import GroupedRows
from bochner.inference.heavy_rows import FEATURES_OF_HEAVY_ROWS
from bochner.inference.null_distribution import merge_ties
from bochner.inference.permutation import Permutations
from bochner.inference.random_groups import RandomGroups
from bochner.inference.resampling import FeatureSums, Scheme, centered
from bochner.kernels import Gaussian, Kernel, grams

_EXACT_ROWS = 4_000  # in both samples together; about where the exact test takes half a second
MAX_EXACT_CELLS = 2_000_000_000  # rows × resamples; each takes a byte or two
_TILE = 672  # rows
_SMALL_GROUP = 4  # rows; larger ones are groups, whose sizes vary too much to be padded


def suits_exact(problem: Problem) -> bool:
    """Say whether the rows are few and plain enough for the exact MMD to be the quicker."""
    complete = not any(table.has_missing for table in problem.tables.values())
    return sum(problem.n_rows) <= _EXACT_ROWS and problem.design.is_plain and complete


def check_exact_size(n_rows: int, n_resamples: int) -> None:
    if n_rows * n_resamples > MAX_EXACT_CELLS:
        raise InputError(
            f"An exact test of {n_rows:,} rows with {n_resamples:,} resamples is above the limit "
            f'of {MAX_EXACT_CELLS:,} rows × resamples. Use method="features".'
        )


def with_exact_mmd(
    sums: FeatureSums,
    problem: Problem,
    kernels: Sequence[Kernel],
    random_groups: RandomGroups,
    engine: Engine,
) -> FeatureSums:
    """Let the MMD of these sums come from the rows themselves."""
    tiles = cache(lambda: device_tiles(problem, kernels, engine))

    def exact_mmd(scheme: Scheme) -> Floats:
        assert random_groups.of_row is not None
        if (
            isinstance(scheme, Permutations)
            and problem.design.is_plain
            and random_groups.exchangeable
        ):
            signs, of_row = 2 * scheme.in_first().view(np.int8) - 1, random_groups.of_row
            sizes, n = np.bincount(of_row), len(of_row)
            if sizes.max() > _SMALL_GROUP and engine.device is None:
                factors = 2 * signs / (n - (signs @ sizes)[:, None] ** 2 / n)
                # A user's kernel may be too wide for single precision; the ladder's never are.
                single = np.dtype(engine.dtype) == np.float32 and not problem.kernels
                mmd2 = weighted_mmd2(problem, kernels, factors, random_groups, engine, single)
                return merge_ties(mmd2.clip(0), relative=1e-9)
            rows = problem.pooled()
            mmd2, rounding = relabelled_mmd2(rows, kernels, signs, of_row, engine, tiles())
            return merge_ties(mmd2, absolute=rounding)
        mmd2 = weighted_mmd2(problem, kernels, scheme.coefficients(), random_groups, engine)
        if scheme.heavy_rows:
            rows, weights = problem.pooled(), _weights(problem)
            mmd2 += np.column_stack([_of_heavy_rows(scheme, rows, weights, k) for k in kernels])
        return merge_ties(mmd2.clip(0), relative=1e-4)

    return replace(sums, exact_mmd=exact_mmd)


def gaussian_widths(kernels: Sequence[Kernel | None]) -> list[float]:
    """Return the bandwidths if all kernels are Gaussians with one each, and otherwise none."""
    widths = [k.bandwidth for k in kernels if type(k) is Gaussian and type(k.bandwidth) is float]
    return widths if len(widths) == len(kernels) else []


def device_tiles(problem: Problem, kernels: Sequence[Kernel], engine: Engine) -> Tiles | None:
    """Return the pooled rows' Gram tiles, if there is a device and it can build them."""
    if engine.device is None or not (widths := gaussian_widths(kernels)):
        return None
    table = stack(list(problem.tables.values()))
    rows = GroupedRows.of(table, np.zeros(len(table), int), 1, None, problem.encoding, engine)
    return engine.gaussian_tiles([rows.columns.T], widths, rows.center, rows.scale)


def _weights(problem: Problem) -> Floats:
    weights = problem.design.summing_weights()
    return np.ones(sum(problem.n_rows)) if weights is None else weights


def _of_heavy_rows(scheme: Scheme, rows: Floats, weights: Floats, kernel: Kernel) -> Floats:
    """Return what missed rows add to each resample's MMD², in the kernel's Nyström features."""
    groups, landmarks = scheme.random_groups, rows[spread_rows(len(rows), FEATURES_OF_HEAVY_ROWS)]
    assert groups.of_row is not None
    values, vectors = np.linalg.eigh(kernel.gram(landmarks, landmarks))
    kept = values > 1e-9 * values[-1]
    root = vectors[:, kept] / values[kept] ** 0.5 @ vectors[:, kept].T
    sums = add_by(weights[:, None] * kernel.gram(rows, landmarks), groups.of_row) @ root
    influence = centered(sums, scheme.weight[:, None], groups) * scheme.scale[:, None]
    without = np.sum((scheme.coefficients() / scheme.scale @ influence) ** 2, axis=1)
    return scheme.squared_lengths(influence[:, None])[:, 0] - without


def relabelled_mmd2(
    rows: Floats,
    kernels: Sequence[Kernel],
    signs: NDArray[np.int8],
    of_row: Codes,
    engine: Engine,
    tiles: Tiles | None = None,
) -> tuple[Floats, Floats]:
    """Return the biased MMD² between the + rows and the − rows, and its rounding error.

    A row has the sign of its random group, `of_row`. The shapes are (resamples, kernels) and
    (kernels,). With s̄ the rows' mean sign, the weights 1/n and −1/k are proportional to s − s̄, so
    everything follows from sᵀKs and K's row sums.
    """
    total, sizes = len(rows), np.bincount(of_row)
    mean = np.einsum("rb,b->r", signs, sizes)[:, None] / total
    if 1 < sizes.max() <= _SMALL_GROUP and engine.device is None:
        forms, row_sums = engine.quadratic_forms(_group_tiles(rows, kernels, of_row, engine), signs)
    else:
        signs, of_row = signs.take(of_row, axis=1), np.arange(total)
        forms, row_sums = engine.quadratic_forms(
            tiles or (lambda i, j: grams(kernels, rows[i], rows[j], engine.dtype)), signs
        )
    if mean.any():
        cross = np.vstack(
            [part @ row_sums for part in np.array_split(signs, 1 + signs.size // 2**20)]
        )
        forms += mean * (mean * row_sums.sum(axis=0) - 2 * cross)
    factor = (2 / (total * (1 - mean**2))) ** 2
    statistics = np.maximum(factor * forms, 0.0)

    some = rows[spread_rows(total, 64)]
    heights = np.array([np.abs(gram).max() for gram in grams(kernels, some, some)])
    rounding = 256 * float(np.spacing(np.ones((), engine.dtype))) * total * heights * factor[0]
    blurred = ~(statistics.mean(axis=0) > 100 * rounding)
    if blurred.any() and np.dtype(engine.dtype) == np.float32:  # such as a very wide kernel
        engine = replace(engine, dtype="float64")
        return relabelled_mmd2(rows, kernels, signs, of_row, engine, tiles)
    return statistics, rounding


def _group_tiles(rows: Floats, kernels: Sequence[Kernel], of_row: Codes, engine: Engine) -> Tiles:
    """Return the Gram matrices of whole groups. Those of two rows take a quarter of the time."""
    sizes = np.bincount(of_row)
    filled = np.arange(sizes.max())[:, None] < sizes
    members = np.zeros(filled.shape, np.intp)
    members.T[filled.T] = np.argsort(of_row, kind="stable")

    def tiles(i: slice, j: slice) -> Floats:
        sums = np.zeros((len(kernels), len(sizes[i]), len(sizes[j])), engine.dtype)
        for a, b in product(range(len(members)), repeat=2):
            both = filled[a, i, None] & filled[b, j]
            pair = rows[members[a, i]], rows[members[b, j]]
            for own, gram in zip(sums, grams(kernels, *pair, engine.dtype), strict=True):
                own += gram if both.all() else gram * both
        return sums

    return tiles


def weighted_mmd2(
    problem: Problem,
    kernels: Sequence[Kernel],
    factors: Floats,
    groups: RandomGroups,
    engine: Engine,
    single: bool = False,
) -> Floats:
    """Return |Σ factor × weight × (a row's embedding less its stratum's)|² for each kernel.

    The rows of a group share a factor, so the resamples meet only the groups' Gram matrix.
    """
    assert groups.of_row is not None
    order, strata = groups.of_row.argsort(), groups.stratum
    rows, group = problem.encoded(order, single=single), groups.of_row[order]
    totals = np.bincount(group, weights := _weights(problem)[order])
    means = add_by(factors.T * totals[:, None], strata) / np.bincount(strata, totals)[:, None]
    signed, weights = factors - means[strata].T, weights.astype(rows.dtype)

    def members(span: slice) -> tuple[Floats, csr_array]:
        """Return the factors of the groups in some rows, and the weights of their rows."""
        own, places = np.unique(group[span], return_inverse=True)
        return signed[:, own], csr_array((weights[span], (places, np.arange(len(places)))))

    def work(tile: tuple[slice, slice]) -> Floats:
        (left, across), (right, down) = map(members, tile)
        x = rows[tile[0]]
        of_rows = grams(kernels, x, x if tile[0] == tile[1] else rows[tile[1]], rows.dtype)
        forms = [np.vecdot(left @ (across @ gram @ down.T), right) for gram in of_rows]
        return np.column_stack(forms) * (1 + (tile[0] != tile[1]))  # for its mirror image too

    tiles = [*combinations_with_replacement(spans(len(rows), _TILE), 2)]
    return np.sum([*ordered_map(work, tiles, engine.n_jobs)], axis=0)
