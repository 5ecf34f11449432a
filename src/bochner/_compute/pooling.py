"""Gradients of the sums of exp(i ω·x), without a rows × m temporary.

The angles are computed afresh, a tile at a time, which is faster than reading stored ones. With a
loss whose slopes at a segment's sum are a (real part) and b (imaginary part), each row and
frequency has the *pull* b·cos(ω·x) − a·sin(ω·x). A frequency's gradient is the sum of pull × row,
and a row's is the sum of pull × frequency.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats
from bochner._compute.angles import (
    PANEL,
    SERIES32,
    SERIES64,
    SPARE,
    TILE,
    Panels,
    Strided,
    fill_tile,
    fits_float32,
    half_angle,
    project,
)
from bochner._compute.fourier import pack_arguments, rows_per_block
from bochner._compute.jit import compiled, inlined
from bochner._compute.simd import aligned, lanes, load, splat, store
from bochner._compute.threads import ordered_map


def fourier_gradients(
    x: Floats,
    frequencies: Floats,
    offsets: NDArray[np.integer],
    slopes: Floats,
    *,
    of_rows: bool = True,
    of_frequencies: bool = True,
    n_jobs: int | None = None,
) -> tuple[Floats | None, Floats | None]:
    """Return a loss's gradients at `x` and at `frequencies`, or None for one that is not wanted.

    `slopes` (segments, 2m) is its gradient at the real and then the imaginary parts of
    `fourier_sums`. `offsets` runs from 0 to len(x). The precision is that of `x`, and the result
    does not depend on `n_jobs`.
    """
    panels, limit = pack_arguments(x, frequencies, x.dtype)
    m, d = frequencies.shape
    padded = np.zeros((len(panels.reach), PANEL, -(-d // PANEL) * PANEL))
    padded.reshape(-1, padded.shape[2])[:m, :d] = frequencies
    with np.errstate(over="ignore"):  # as in `pack`
        omega = padded.astype(np.float32), padded
    at_rows = np.empty((len(x) * of_rows, d), x.dtype)
    nothing = np.zeros((len(padded) * of_frequencies, d, PANEL))
    step = TILE * -(-rows_per_block(panels) // (2 * TILE))  # a row costs about twice its sum

    def work(start: int) -> Floats:
        stop = min(start + step, len(x))
        first, last = np.searchsorted(offsets, [start, stop - 1], side="right") - 1
        bounds = np.clip(offsets[first : last + 2], start, stop).astype(np.intp) - start
        own = np.zeros((last + 1 - first, 2, len(padded) * PANEL))
        own[..., :m] = slopes[first : last + 1].reshape(-1, 2, m)
        by_panel = np.zeros_like(nothing)
        rows = Strided.of(x[start:stop])
        room = tuple(_workspace(d, each) for each in omega)
        _pull(at_rows[start:stop], by_panel, rows, bounds, own, panels, omega, limit, room)
        return by_panel

    by_panel = sum(ordered_map(work, range(0, len(x), step), n_jobs), nothing)
    at_frequencies = by_panel.mT.reshape(-1, d)[:m].astype(x.dtype)
    return at_rows if of_rows else None, at_frequencies if of_frequencies else None


def plain_gradients(
    x: Floats, frequencies: Floats, offsets: NDArray[np.integer], slopes: Floats
) -> tuple[Floats, Floats]:
    """The slow and obvious twin of `fourier_gradients`."""
    angles = x.astype(np.float64) @ frequencies.T
    a, b = np.hsplit(np.repeat(slopes, np.diff(offsets), axis=0), 2)
    pulls = b * np.cos(angles) - a * np.sin(angles)
    return pulls @ frequencies, pulls.T @ x


@inlined
def _add_product(out: Any, left: Any, right: Any, n_rows: int, n_terms: int) -> None:
    """Add left[:n_rows, :n_terms] @ right[:n_terms] to `out`, in whole sets of four rows."""
    width = out.shape[1]
    for lane in range(0, width, lanes(out)):
        for i in range(0, n_rows, 4):
            at = i * width + lane
            a, b = load(out, at), load(out, at + width)
            c, d = load(out, at + 2 * width), load(out, at + 3 * width)
            for t in range(n_terms):
                v, k = load(right, t * width + lane), np.uintp(t)
                a += v * splat(left[np.uintp(i), k], v)
                b += v * splat(left[np.uintp(i + 1), k], v)
                c += v * splat(left[np.uintp(i + 2), k], v)
                d += v * splat(left[np.uintp(i + 3), k], v)
            store(out, at, a)
            store(out, at + width, b)
            store(out, at + 2 * width, c)
            store(out, at + 3 * width, d)


def _workspace(d: int, omega: Floats) -> tuple[Floats, ...]:
    """Return room for a tile, its pulls, a panel's slopes, and the gradients at panel and rows."""
    padded = -(-d // 4) * 4
    gradients = (padded, PANEL), (TILE, omega.shape[2])
    shapes = (padded, TILE), (TILE + SPARE, PANEL), (2, PANEL), *gradients
    return tuple(aligned(shape, omega.dtype) for shape in shapes)


@inlined
def _pull_panel(
    by_panel: Any, of_rows: bool, room: Any, n: int, slopes: Any, omega: Any, p: int, series: Any
) -> None:
    """Turn the angles in `room` into pulls, and add panel p's share to both gradients."""
    tile, pulls, ab, at_panel, at_tile = room
    for k in range(PANEL):
        ab[0, k], ab[1, k] = slopes[0, p * PANEL + k], slopes[1, p * PANEL + k]
    for lane in range(0, PANEL, lanes(pulls)):
        a, b = load(ab, lane), load(ab, PANEL + lane)
        of_sc, of_ss = a * splat(series.sc, a), b * splat(series.ss, b)
        for i in range(n):
            s, c = half_angle(load(pulls, i * PANEL + lane), series)
            store(pulls, i * PANEL + lane, b - s * (of_ss * s + of_sc * c))
    if of_rows:
        _add_product(at_tile, pulls, omega[p], n, PANEL)
    if len(by_panel):
        _add_product(at_panel, tile, pulls, len(tile), n)
        _move(by_panel[p], at_panel)


@inlined
def _move(total: Any, part: Any) -> None:
    for j in range(len(total)):
        for k in range(PANEL):
            total[j, k] += part[j, k]
            part[j, k] = 0


@compiled
def _pull(
    by_row: Any,
    by_panel: Any,
    x: Strided,
    offsets: Any,
    slopes: Any,
    panels: Panels,
    omega: Any,
    limit: float,
    room: Any,
) -> None:
    (narrow, wide), d, of_rows = room, len(x.center), len(by_row) > 0
    for segment in range(len(slopes)):
        own = slopes[segment]
        for start in range(offsets[segment], offsets[segment + 1], TILE):
            n = min(TILE, offsets[segment + 1] - start)
            radius = fill_tile(narrow[0], x, start, n)
            widened = False
            for p in range(len(panels.reach)):
                if fits_float32(radius, panels.reach[p], limit):
                    project(narrow[1], narrow[0], n, panels, panels.turns32, p)
                    _pull_panel(by_panel, of_rows, narrow, n, own, omega[0], p, SERIES32)
                    continue
                if not widened:
                    fill_tile(wide[0], x, start, n)
                    widened = True
                project(wide[1], wide[0], n, panels, panels.turns64, p)
                _pull_panel(by_panel, of_rows, wide, n, own, omega[1], p, SERIES64)
            if of_rows:
                at32, at64 = narrow[4], wide[4]
                for i in range(n):
                    for j in range(d):
                        by_row[np.uintp(start + i), j] = at32[i, j] + at64[i, j]
                at32[:] = 0
                if widened:
                    at64[:] = 0
