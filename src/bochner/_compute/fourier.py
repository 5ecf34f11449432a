"""Sums of exp(i ω·x) over rows, and the same terms row by row, without a rows × m temporary."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bochner._compute.angles import (
    FLOAT32_TURNS,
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
    pack,
    project,
)
from bochner._compute.jit import compiled, inlined
from bochner._compute.octaves import OCTAVES, runs_of
from bochner._compute.simd import aligned, fraction, lanes, load, splat, store
from bochner._compute.threads import ordered_map

# Multiply-adds in one block of work: a few milliseconds, long enough to hide handing it out.
_BLOCK_WORK = 240_000_000
# From this many columns on, a tile outgrows the caches and the sines no longer count, so BLAS wins.
_WIDE = 256


def fourier_sums(
    x: NDArray[np.floating],
    frequencies: NDArray[np.floating],
    *,
    offsets: NDArray[np.integer] | None = None,
    weights: NDArray[np.floating] | None = None,
    center: NDArray[np.floating] | None = None,
    scale: NDArray[np.floating] | None = None,
    doubling: bool = False,
    dtype: DTypeLike = np.float32,
    n_jobs: int | None = None,
) -> NDArray[np.complex128]:
    """Return Σ weight · exp(i ω·(x − center) / scale) in each segment of rows: (segments, m).

    Segment s is rows offsets[s]:offsets[s + 1]; by default there is one, of all rows. Its sums
    do not depend on `n_jobs`, nor on the other segments but for BLAS's rounding of wide rows. In
    float32 a term is within 1e-5, because tiles whose angles are too large for that are done in
    float64. `x` must be finite. With `doubling`, frequencies that are twice others cost less, and
    their terms are within 1e-4.
    """
    runs = runs_of(frequencies, OCTAVES if doubling else 1)
    firsts = np.isin(np.arange(len(frequencies)) // PANEL, runs[:, 0])
    multiples = 2.0 ** (runs[:, 1:] >= 0).sum(axis=1)
    panels, limit = pack_arguments(x, frequencies[firsts], dtype, multiples)
    d, units = x.shape[1], (0.0 if center is None else center, 1.0 if scale is None else scale)
    offsets = np.array([0, len(x)]) if offsets is None else np.asarray(offsets, np.intp)
    m, block_rows = len(frequencies), rows_per_block(panels)

    # Long segments are cut into pieces, and short pieces are gathered into blocks.
    n_pieces = np.maximum(-(-np.diff(offsets) // block_rows), 1)
    segment = np.repeat(np.arange(len(n_pieces)), n_pieces)
    rank = np.arange(len(segment)) - np.repeat(np.cumsum(n_pieces) - n_pieces, n_pieces)
    cuts = np.append(offsets[segment] + rank * block_rows, offsets[-1])
    starts = np.flatnonzero(np.diff(cuts[:-1] // block_rows, prepend=-1))
    blocks = list(pairwise([*starts, len(segment)]))

    turns = _as_matrix(panels, d) if limit > 0 else None
    sums = np.zeros((len(n_pieces), m + -m % PANEL), np.complex128)
    uncut = len(segment) == len(sums)

    def work(block: tuple[int, int]) -> NDArray[np.complex128]:
        bounds = cuts[block[0] : block[1] + 1]
        rows = slice(bounds[0], bounds[-1])
        w = None if weights is None else np.array(weights[rows], np.float64)
        out = sums[slice(*block)] if uncut else np.zeros((len(bounds) - 1, sums.shape[1]), complex)
        if turns is not None and (narrow := _narrowed(x[rows], *units, panels)) is not None:
            _add_turns(out, runs, narrow @ turns, w, bounds - bounds[0], _room(0)[1])
        else:
            own, room = (Strided.of(x[rows], *units), bounds - bounds[0], limit), _room(d)
            precision = (room[1], SERIES32) if limit > 0 else (room[3], SERIES64)
            _add_segments(out, runs, own, w, panels, room, *precision)
        return out

    for (first, last), part in zip(blocks, ordered_map(work, blocks, n_jobs), strict=True):
        if not uncut:
            sums[segment[first:last]] += part  # a block holds one piece of a segment at most
    return sums[:, :m]


def fourier_rows(
    x: NDArray[np.floating],
    frequencies: NDArray[np.floating],
    *,
    center: NDArray[np.floating] | None = None,
    dtype: DTypeLike = np.float32,
    n_jobs: int | None = None,
) -> NDArray[np.floating]:
    """Return cos ω·(x − center) in the first m columns and the sines in the last m: (n, 2m)."""
    panels, limit = pack_arguments(x, frequencies, dtype)
    out = np.empty((len(x), 2 * len(frequencies)), dtype)
    step = rows_per_block(panels)

    def work(start: int) -> None:
        rows = slice(start, start + step)
        own = Strided.of(x[rows], 0.0 if center is None else center)
        _write_rows(out[rows], own, panels, limit, _room(x.shape[1]))

    list(ordered_map(work, range(0, len(x), step), n_jobs))
    return out


def pack_arguments(
    x: NDArray[np.floating], frequencies: NDArray[np.floating], dtype: DTypeLike, multiples: Any = 1
) -> tuple[Panels, float]:
    if x.shape[1] != frequencies.shape[1]:  # the loops check no bounds
        raise ValueError(f"Rows {x.shape} and frequencies {frequencies.shape} differ in width.")
    return pack(frequencies, multiples), FLOAT32_TURNS if np.dtype(dtype) == np.float32 else -1.0


def rows_per_block(panels: Panels) -> int:
    work_per_row = panels.turns32.size + PANEL * (12 * len(panels.reach) + 1)
    return TILE * int(np.clip(_BLOCK_WORK // (work_per_row * TILE), 1, 168))


def _as_matrix(panels: Panels, d: int) -> NDArray[np.float32] | None:
    """Return wide and dense frequencies as a matrix, of shape (d, whole panels)."""
    if d < _WIDE or not 0 < len(panels.columns) == d * (n_bands := len(panels.starts) - 1):
        return None
    return np.hstack(np.split(panels.turns32, n_bands))


def _narrowed(x: Any, center: Any, scale: Any, panels: Panels) -> NDArray[np.float32] | None:
    """Return standardised rows in float32, if that is precise enough for every frequency."""
    with np.errstate(over="ignore"):
        rows = x - center if np.any(center) else x
        if np.ndim(scale):
            rows = np.divide(rows, scale, out=np.empty_like(rows, np.float32))
        rows = rows.astype(np.float32, copy=False)
        radius = float(np.einsum("ij,ij->i", rows, rows).max(initial=0)) ** 0.5
    return rows if fits_float32.py_func(radius, panels.reach.max(), FLOAT32_TURNS) else None


def _room(d: int) -> tuple[NDArray[np.floating], ...]:
    """Return a tile and the `work` of `_add_run`, in single and then in double precision."""
    shapes = (d, TILE), (2 * (TILE + OCTAVES) + SPARE, PANEL)
    return tuple(aligned(shape, dtype) for dtype in (np.float32, np.float64) for shape in shapes)


@inlined
def _weighted(term: Any, weights: Any, row: int) -> Any:
    """Numba keeps only the branch that the type of `weights` leaves open."""
    if weights is None:
        return term
    return term * splat(weights[np.uintp(row)], term)


@inlined
def _add_run(
    sums: Any, run: Any, work: Any, n_rows: int, weights: Any, start: int, series: Any
) -> None:
    """Add a tile's terms for a run of panels to `sums`. `work` comes with the first one's angles.

    Each term is held as p ∝ sin θ and q ∝ 1 − cos θ. The p take the place of the angles, and below
    them come the q and then each panel's totals, of 2 sin θ and 2 − 2 cos θ.
    """
    weight = float(n_rows)
    if weights is not None:
        weight = 0.0
        for i in range(start, start + n_rows):
            weight += weights[i]
    for lane in range(0, PANEL, lanes(work)):
        p0 = q0 = splat(0.0, work)
        for i in range(n_rows):
            s, c = half_angle(load(work, i * PANEL + lane), series)
            p, q = s * c, s * s
            store(work, i * PANEL + lane, p)
            store(work, (TILE + i) * PANEL + lane, q)
            p0, q0 = p0 + _weighted(p, weights, start + i), q0 + _weighted(q, weights, start + i)
        store(work, 2 * TILE * PANEL + lane, splat(2 * series.sc, p0) * p0)
        store(work, (2 * TILE + 1) * PANEL + lane, splat(2 * series.ss, q0) * q0)
        if len(run) > 1 and run[1] >= 0:
            _total_octaves(work, lane, n_rows, weights, start, series)
    for step in range(len(run)):
        for k in range(PANEL if run[step] >= 0 else 0):
            sine, versine = work[2 * (TILE + step), k] / 2, work[2 * (TILE + step) + 1, k] / 2
            sums[np.uintp(run[step] * PANEL + k)] += complex(weight - versine, sine)


@inlined
def _total_octaves(
    work: Any, lane: int, n_rows: int, weights: Any, start: int, series: Any
) -> None:
    """Double each angle three times: p = 2 sin θ and c = 2 cos θ become p·c and 2 − p²."""
    p1 = q1 = p2 = q2 = p3 = q3 = splat(0.0, work)
    two = splat(2.0, work)
    for i in range(n_rows):
        p = splat(2 * series.sc, two) * load(work, i * PANEL + lane)
        c = two - splat(2 * series.ss, two) * load(work, (TILE + i) * PANEL + lane)
        w = _weighted(p, weights, start + i)
        q1, w, p, c = q1 + w * p, w * c, p * c, two - p * p
        p1, q2, w, p, c = p1 + w, q2 + w * p, w * c, p * c, two - p * p
        p2, q3, p3 = p2 + w, q3 + w * p, p3 + w * c
    totals = p1, q1, p2, q2, p3, q3
    for k in range(len(totals)):
        store(work, (2 * TILE + 2 + k) * PANEL + lane, totals[k])


@compiled
def _add_segments(
    sums: Any, runs: Any, rows: Any, weights: Any, panels: Panels, room: Any, work: Any, series: Any
) -> None:
    """Only the projection needs double precision where angles are large: whole turns then go."""
    (x, offsets, limit), (tile32, angles32, tile64, angles64) = rows, room
    for segment in range(len(sums)):
        for start in range(offsets[segment], offsets[segment + 1], TILE):
            n = min(TILE, offsets[segment + 1] - start)
            radius, widened = fill_tile(tile32, x, start, n), False
            for p in range(len(runs)):
                if fits_float32(radius, panels.reach[p], limit):
                    project(angles32, tile32, n, panels, panels.turns32, p)
                else:
                    if not widened:
                        fill_tile(tile64, x, start, n)
                        widened = True
                    project(angles64, tile64, n, panels, panels.turns64, p)
                    for i in range(n):
                        for k in range(PANEL):
                            work[i, k] = angles64[i, k]
                _add_run(sums[segment], runs[p], work, n, weights, start, series)


@compiled
def _add_turns(sums: Any, runs: Any, turns: Any, weights: Any, offsets: Any, work: Any) -> None:
    for segment in range(len(sums)):
        for start in range(offsets[segment], offsets[segment + 1], TILE):
            n = min(TILE, offsets[segment + 1] - start)
            for p in range(len(runs)):
                for i in range(n):
                    at = (start + i) * turns.shape[1] + p * PANEL
                    store(work, i * PANEL, fraction(load(turns, at)))
                _add_run(sums[segment], runs[p], work, n, weights, start, SERIES32)


@inlined
def _write_panel(out: Any, first: int, angles: Any, sines: Any, series: Any) -> None:
    for at in range(0, len(out) * PANEL, lanes(angles)):
        s, c = half_angle(load(angles, at), series)
        store(angles, at, splat(1.0, s) - splat(series.ss, s) * s * s)
        store(sines, at, splat(series.sc, s) * s * c)
    m = out.shape[1] // 2
    for i in range(len(out)):
        for k in range(min(PANEL, m - first)):
            out[i, np.uintp(first + k)] = angles[i, k]
            out[i, np.uintp(m + first + k)] = sines[i, k]


@compiled
def _write_rows(out: Any, x: Strided, panels: Panels, limit: float, room: Any) -> None:
    tile32, angles32, tile64, angles64 = room
    sines32, sines64 = angles32[TILE:], angles64[TILE:]
    for start in range(0, len(out), TILE):
        n = min(TILE, len(out) - start)
        radius = fill_tile(tile32, x, start, n)
        fill_tile(tile64, x, start, n)
        for p in range(len(panels.reach)):
            if fits_float32(radius, panels.reach[p], limit):
                project(angles32, tile32, n, panels, panels.turns32, p)
                _write_panel(out[start : start + n], p * PANEL, angles32, sines32, SERIES32)
            else:
                project(angles64, tile64, n, panels, panels.turns64, p)
                _write_panel(out[start : start + n], p * PANEL, angles64, sines64, SERIES64)
