"""Sums of exp(i ω(a ± b)) for pairs of columns, as products of each column's own features.

That takes a sine and a cosine for each column, and only four multiply-adds for each pair.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from bochner._arrays import Complex, Floats, Indices
from bochner._compute.angles import SERIES32, SERIES64, half_angle
from bochner._compute.jit import compiled
from bochner._compute.simd import BYTES, aligned, load, splat, store, total

_RUN = 192  # rows


def pair_sums(
    x: Floats,
    pairs: Indices,
    omegas: Floats,
    offsets: Indices,
    weights: Floats | None,
    dtype: DTypeLike,
) -> Complex:
    """Return weighted sums in each segment of rows, passing over NaN.

    The shape is (segments, pairs, 2 × omegas), with a + b before a − b.
    """
    used, places = np.unique(pairs, return_inverse=True)
    sums, roots = np.zeros((len(offsets) - 1, len(pairs), len(omegas), 4)), np.ones(len(x) + BYTES)
    if weights is not None:
        np.sqrt(weights, out=roots[: len(x)])  # a root for each factor
    rows, shape = (np.require(x, np.float64, ["C", "W"]), roots, offsets, used), (len(used), _RUN)
    work = aligned(shape, np.float64), aligned(shape, dtype), aligned((len(used), 2, _RUN), dtype)
    series = SERIES32 if np.dtype(dtype) == np.float32 else SERIES64
    _add_pairs(sums, rows, places.reshape(-1, 2), omegas / (2 * np.pi), work, series)
    return sums.view(np.complex128).reshape(len(sums), len(pairs), -1)


@compiled
def _add_pairs(sums: Any, rows: Any, pairs: Any, turns: Any, work: Any, series: Any) -> None:
    """One frequency at a time, so that the features of all columns fit in the first-level cache."""
    (x, roots, offsets, used), (values, factors, features) = rows, work
    lanes = BYTES // features.itemsize
    for segment in range(len(sums)):
        for start in range(offsets[segment], offsets[segment + 1], _RUN):
            n = min(_RUN, offsets[segment + 1] - start)
            padded = n + -n % lanes
            for j in range(len(used)):
                own, factor = values[j], factors[j]
                for i in range(np.uintp(n)):
                    own[i] = x[np.uintp(start) + i, np.uintp(used[j])]
                for i in range(np.uintp(padded)):
                    present = (i < n) & (own[i] == own[i])
                    own[i] = own[i] if present else 0.0
                    factor[i] = roots[np.uintp(start) + i] * present
            for k in range(len(turns)):
                for j in range(len(used)):
                    own, feature, at = values[j], features[j, 0], 2 * _RUN * j
                    for i in range(np.uintp(padded)):
                        angle = own[i] * turns[k]
                        feature[i] = angle - np.rint(angle)
                    for i in range(0, padded, lanes):
                        s, c = half_angle(load(features, at + i), series)
                        f = load(factors, j * _RUN + i)
                        store(features, at + i, f - splat(series.ss, s) * (f * s) * s)
                        store(features, at + _RUN + i, splat(series.sc, s) * (f * s) * c)
                for p in range(len(pairs)):
                    u, v = 2 * _RUN * pairs[p, 0], 2 * _RUN * pairs[p, 1]
                    cc = ss = sc = cs = splat(0.0, features)
                    for i in range(0, padded, lanes):
                        cos_a, sin_a = load(features, u + i), load(features, u + _RUN + i)
                        cos_b, sin_b = load(features, v + i), load(features, v + _RUN + i)
                        cc, ss = cc + cos_a * cos_b, ss + sin_a * sin_b
                        sc, cs = sc + sin_a * cos_b, cs + cos_a * sin_b
                    sums[segment, p, k, 0] += total(cc - ss)
                    sums[segment, p, k, 1] += total(sc + cs)
                    sums[segment, p, k, 2] += total(cc + ss)
                    sums[segment, p, k, 3] += total(sc - cs)
