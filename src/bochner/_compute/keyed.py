"""Sums of the rows' waves, keyed by the cells of many partitions at once.

Partitions are crossed into a few finer ones, and a row is added to one bin of each of those. The
cells' sums then follow from the bins', as a data cube's totals do from its finer ones.
"""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from bochner._arrays import Codes, Floats, Indices
from bochner._compute.angles import FINE32, half_angle
from bochner._compute.jit import compiled
from bochner._compute.simd import LANES, aligned, fraction, load, load_as, or_zero, splat, store

_RUN = 64  # rows, whose features stay in the first-level cache

Partition = tuple[list[int], Codes]
"""Some keys, and the cell or −1 of each combination of their codes, after an axis of length 1."""


class Bins(NamedTuple):
    """In crossing p a row is in `of_place[firsts[p] + steps[p] @ codes]`. No cell has bin 0."""

    firsts: Indices
    steps: Codes
    of_place: Indices
    members: Any  # a sparse matrix of (cells, bins)

    @classmethod
    def of(cls, parts: list[Partition], n_cells: int, sizes: Sequence[int], room: int) -> "Bins":
        """Cross partitions wherever that adds at most `room` bins. The keys have `sizes` codes."""
        from scipy.sparse import csr_array

        def size(keys: Any) -> int:
            return prod(sizes[k] for k in keys)

        crossings = list[tuple[set[int], list[Partition]]]()
        for keys, lookup in sorted(parts, key=lambda each: -len(each[0])):
            added = [size({*keys, *own}) - size(own) for own, _ in crossings]
            if (best := int(np.argmin([*added, room + 0.5]))) == len(crossings):
                crossings.append((set(), []))
            crossings[best][0].update(keys)
            crossings[best][1].append((keys, lookup))
        firsts = np.cumsum([0, *(size(own) for own, _ in crossings)])
        steps, cells, places = np.zeros((len(crossings), len(sizes)), np.int32), [], []
        for first, step, (own, partitions) in zip(firsts, steps, crossings, strict=False):
            step[[*own]] = np.cumprod([1, *(sizes[k] for k in own)])[:-1]
            place = np.arange(size(own))
            for keys, lookup in partitions:
                cell = lookup[0 * place, *(place // step[k] % sizes[k] for k in keys)]
                cells.append(cell[cell >= 0])
                places.append(first + place[cell >= 0])
        used, bins = np.unique(np.concatenate(places), return_inverse=True)
        of_place = np.zeros(firsts[-1], np.intp)
        of_place[used] = 1 + np.arange(len(used))
        entries = np.ones(len(bins)), (np.concatenate(cells), 1 + bins)
        return cls(firsts, steps, of_place, csr_array(entries, (n_cells, 1 + len(used))))


class Waves:
    """Sums of the cosines and then the sines of each harmonic of some x, and of flags.

    Each x is cut off at its own ±`cutoffs`, and adds nothing where it is NaN.
    """

    def __init__(
        self, bins: Bins, n_groups: int, cutoffs: Floats, omega: float, harmonics: int, n_flags: int
    ) -> None:
        self.bins, self.form = bins, (cutoffs.astype(np.float32), omega / (2 * np.pi), harmonics)
        self.ends = np.cumsum([2 * harmonics * len(cutoffs), n_flags])
        m, width = (n + -n % LANES for n in (len(cutoffs), int(self.ends[1])))
        self.sums = aligned((bins.members.shape[1], n_groups, width), np.float64)
        rows = aligned((_RUN, m), np.float32), aligned((_RUN, width + LANES), np.float32)
        self.room = *rows, np.empty(_RUN, np.int32), np.empty((_RUN, len(bins.steps)), np.intp)

    def add(self, x: Floats, flags: Any, codes: Codes, groups: Indices, weights: Any) -> None:
        """The last axis of each argument is that of the rows. Empty `weights` are all 1."""
        keys = *self.bins[:3], np.array(codes, np.int16), np.array(groups, np.intp)
        rows = x, np.array(flags), np.array(weights, float)
        _add_waves(self.sums, keys, rows, self.form, self.room)

    def in_cells(self) -> list[Floats]:
        """Return the sums of the waves and those of the flags, each as (groups, cells, sums)."""
        sums = self.bins.members @ self.sums.reshape(len(self.sums), -1)
        by_group = sums.reshape(len(sums), *self.sums.shape[1:]).swapaxes(0, 1)
        return np.split(by_group, self.ends, axis=2)[:2]


@compiled
def standardise(out: Any, values: Any, center: float, scale: float, farthest: float) -> None:
    """Write (value − center) / scale, cut off at ±`farthest`, or NaN if it is not finite."""
    for i in range(len(values)):
        x = (values[i] - center) * (1 / scale)
        x = farthest if x > farthest else -farthest if x < -farthest else x
        out[i] = x if abs(values[i]) < np.inf else np.nan


@compiled
def _add_waves(sums: Any, keys: Any, rows: Any, form: Any, room: Any) -> None:
    (firsts, steps, bins, codes, groups), (x, flags, weights) = keys, rows
    cutoffs, turn, harmonics = form
    angles, features, places, starts = room
    m, width, stride = len(x), sums.shape[2], features.shape[1]
    for start in range(0, x.shape[1], _RUN):
        first, n = np.uintp(start), np.uintp(min(_RUN, x.shape[1] - start))
        for j in range(np.uintp(m)):
            for i in range(n):
                value, cutoff = x[j, first + i], cutoffs[j]
                angles[i, j] = cutoff if value > cutoff else -cutoff if value < -cutoff else value
        # A vector may run over into the next part of a row, which is therefore written later.
        for lane in range(angles.shape[1] - LANES, -1, -LANES):
            one, half = splat(1.0, angles), splat(0.5, angles)
            for i in range(np.intp(n)):
                t = fraction(load(angles, i * angles.shape[1] + lane) * splat(turn, one))
                s, c = half_angle(t, FINE32)
                cos, sin = one - splat(FINE32.ss, s) * s * s, splat(FINE32.sc, s) * s * c
                # Variances come from the second harmonic, so the modulus must be 1 to the last bit.
                factor, at = one + half - half * (cos * cos + sin * sin), i * stride + lane
                cos, sin = or_zero(factor * cos), or_zero(factor * sin)
                store(features, at, cos)
                if harmonics > 1:
                    store(features, at + m, cos * cos - sin * sin)
                store(features, at + harmonics * m, sin)
                if harmonics > 1:
                    store(features, at + 3 * m, (sin + sin) * cos)
        for j in range(np.uintp(len(flags))):
            for i in range(n):
                features[i, np.uintp(2 * harmonics * m) + j] = flags[j, first + i]
        for p in range(len(steps)):
            for i in range(n):
                places[i] = firsts[p]
            for key in range(len(codes)):
                step = steps[p, key]
                for i in range(n if step else np.uintp(0)):
                    places[i] += step * codes[key, first + i]
            for i in range(n):
                starts[i, p] = (
                    bins[np.uint32(places[i])] * sums.shape[1] + groups[first + i]
                ) * width
        for i in range(n):
            weight = splat(weights[first + i] if len(weights) else 1.0, sums)
            for k in range(0, width, LANES):
                a = weight * load_as(features, np.intp(i) * stride + k, sums)
                b = weight * load_as(features, np.intp(i) * stride + k + LANES // 2, sums)
                for p in range(np.uintp(len(steps))):
                    at = starts[i, p] + k
                    store(sums, at, load(sums, at) + a)
                    store(sums, at + LANES // 2, load(sums, at + LANES // 2) + b)
