"""Sums of exp(i ω(a ± b)) for pairs of columns, as products of each column's own waves.

That takes a sine and a cosine for each column, and only four multiply-adds for each pair.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bochner._compute.angles import SERIES32, SERIES64, half_angle
from bochner._compute.jit import compiled
from bochner._compute.simd import BYTES, aligned, load, splat, store, total

_RUN = 192  # rows


def pair_sums(
    x: NDArray[np.floating],
    pairs: NDArray[np.intp],
    omegas: NDArray[np.float64],
    offsets: NDArray[np.intp],
    weights: NDArray[np.float64] | None,
    dtype: DTypeLike,
) -> tuple[NDArray[np.complex128], NDArray[np.float64]]:
    """Return weighted sums in each segment of rows, and Σ weight·a·b over all. Both pass over NaN.

    The shapes are (segments, pairs, 2 × omegas), with a + b before a − b, and (pairs,).
    """
    used, places = np.unique(pairs, return_inverse=True)
    sums, products = np.zeros((len(offsets) - 1, len(pairs), len(omegas), 4)), np.zeros(len(pairs))
    roots = np.ones(len(x)) if weights is None else np.sqrt(weights)  # a root for each factor
    rows = np.require(x, np.float64, ["C", "W"]), roots, offsets, used
    waves = aligned((len(used), len(omegas), 2, _RUN), dtype)
    work = aligned((len(used), _RUN), np.float64), aligned((_RUN,), dtype), waves
    series = SERIES32 if waves.dtype == np.float32 else SERIES64
    _add_pairs(sums, products, rows, places.reshape(-1, 2), omegas / (2 * np.pi), work, series)
    return sums.view(np.complex128).reshape(len(sums), len(pairs), -1), products


@compiled
def _add_pairs(
    sums: Any, products: Any, rows: Any, pairs: Any, turns: Any, work: Any, series: Any
) -> None:
    (x, roots, offsets, used), (values, factors, waves) = rows, work
    lanes = BYTES // waves.itemsize
    for segment in range(len(sums)):
        for start in range(offsets[segment], offsets[segment + 1], _RUN):
            n = min(_RUN, offsets[segment + 1] - start)
            padded = n + -n % lanes
            for j in range(len(used)):
                for i in range(np.uintp(padded)):
                    value = x[np.uintp(start) + i, np.uintp(used[j])] if i < n else np.nan
                    values[j, i] = value if value == value else 0.0
                    factors[i] = roots[np.uintp(start) + i] if value == value else 0.0
                for k in range(len(turns)):
                    for i in range(np.uintp(padded)):
                        angle = values[j, i] * turns[k]
                        waves[j, k, 0, i] = angle - np.rint(angle)
                    at = 2 * _RUN * (j * len(turns) + k)
                    for i in range(0, padded, lanes):
                        (s, c), f = half_angle(load(waves, at + i), series), load(factors, i)
                        store(waves, at + i, f - splat(series.ss, s) * f * s * s)
                        store(waves, at + _RUN + i, splat(series.sc, s) * f * s * c)
                for i in range(np.uintp(n)):
                    values[j, i] *= roots[np.uintp(start) + i]
            for p in range(len(pairs)):
                a, b, product = pairs[p, 0], pairs[p, 1], splat(0.0, values)
                for i in range(0, padded, BYTES // 8):
                    product += load(values, a * _RUN + i) * load(values, b * _RUN + i)
                products[p] += total(product)
                for k in range(len(turns)):
                    u, v = 2 * _RUN * (a * len(turns) + k), 2 * _RUN * (b * len(turns) + k)
                    cc = ss = sc = cs = splat(0.0, waves)
                    for i in range(0, padded, lanes):
                        cos_a, sin_a = load(waves, u + i), load(waves, u + _RUN + i)
                        cos_b, sin_b = load(waves, v + i), load(waves, v + _RUN + i)
                        cc, ss = cc + cos_a * cos_b, ss + sin_a * sin_b
                        sc, cs = sc + sin_a * cos_b, cs + cos_a * sin_b
                    sums[segment, p, k, 0] += total(cc - ss)
                    sums[segment, p, k, 1] += total(sc + cs)
                    sums[segment, p, k, 2] += total(cc + ss)
                    sums[segment, p, k, 3] += total(sc - cs)
