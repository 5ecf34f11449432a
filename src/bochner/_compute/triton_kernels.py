"""Fourier sums and their gradients as Triton kernels, which keep no rows × m temporary on a GPU.

As in the compiled loops, angles are in turns, and are made in float64 if float32 would round them
too much. Everything after their reduction is float32. No kernel uses atomics or TF32.
"""

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.typing import NDArray
from torch import Tensor

from bochner._compute.angles import FLOAT32_TURNS

BLOCK = {"ROWS": 32, "FREQS": 64}  # of the tile of angles that a program holds in registers
COLUMNS = 32  # of a gradient, in one program
_OPTIONS = {**BLOCK, "enable_fp_fusion": True}
_PIECE = 512  # rows that one program sums
_RUNS = 256  # parts of the frequencies' gradient, at most


def sums(
    x: Tensor, frequencies: Tensor, offsets: NDArray[np.intp], weights: Tensor | None = None
) -> Tensor:
    """Return each segment's Σ weight · cos ω·x and then Σ weight · sin ω·x, in float64."""
    (m, d), n_pieces = frequencies.shape, -(-np.diff(offsets) // _PIECE)
    segment = np.repeat(np.arange(len(n_pieces)), n_pieces)
    rank = np.arange(len(segment)) - (np.cumsum(n_pieces) - n_pieces)[segment]
    cuts = torch.tensor(np.append(offsets[segment] + rank * _PIECE, offsets[-1]), device=x.device)
    parts = x.new_empty((len(segment), 2 * m), dtype=torch.float32)
    if len(segment):
        weights = x.new_ones(len(x)) if weights is None else weights
        arguments = parts, *_operands(x, frequencies), weights.float().contiguous(), cuts, m, d
        with torch.cuda.device_of(x):
            sum_pieces[len(segment), triton.cdiv(m, BLOCK["FREQS"])](*arguments, **_OPTIONS)
    total = parts.new_zeros((len(n_pieces), 2 * m), dtype=torch.float64)
    return total.index_add_(0, torch.tensor(segment, device=x.device), parts.double())


def gradients(
    x: Tensor,
    frequencies: Tensor,
    offsets: NDArray[np.intp],
    slopes: Tensor,
    *,
    of_rows: bool = True,
    of_frequencies: bool = True,
) -> tuple[Tensor | None, Tensor | None]:
    """As `pooling.fourier_gradients`, in float32."""
    n, (m, d) = len(x), frequencies.shape
    owner = torch.tensor(np.repeat(np.arange(len(offsets) - 1), np.diff(offsets)), device=x.device)
    shared = *_operands(x, frequencies), owner, slopes.float().contiguous(), n, m, d
    run, depth = _PIECE * max(1, triton.cdiv(n, _PIECE * _RUNS)), triton.cdiv(d, COLUMNS)
    at_rows = x.new_empty((n * of_rows, d), dtype=torch.float32)
    by_run = at_rows.new_empty((triton.cdiv(n, run) * of_frequencies, m, d))
    with torch.cuda.device_of(x):
        if len(at_rows):
            grid = triton.cdiv(n, BLOCK["ROWS"]), depth
            pull_rows[grid](at_rows, *shared, COLUMNS=COLUMNS, **_OPTIONS)
        if len(by_run):
            cube = len(by_run), triton.cdiv(m, BLOCK["FREQS"]), depth
            pull_frequencies[cube](by_run, *shared, run, COLUMNS=COLUMNS, **_OPTIONS)
    return at_rows if of_rows else None, by_run.sum(0) if of_frequencies else None


def _operands(x: Tensor, frequencies: Tensor) -> tuple[Tensor, Tensor]:
    """Return the rows (n, d) and the turns (d, m), in the precision that their angles need."""
    turns = frequencies.detach().double().T / (2 * np.pi)
    radius = x.detach().norm(dim=1).amax().item() if len(x) else 0.0
    reach = turns.norm(dim=0).amax().item()
    fits = radius * reach <= FLOAT32_TURNS and radius + reach < 1e30
    dtype = torch.float32 if fits else torch.float64
    return x.detach().to(dtype).contiguous(), turns.to(dtype).contiguous()


@triton.jit
def _cos_sin(x, turns, rows, used, freqs, m, d):
    """Return the cosines and sines of a tile. Rows that are not `used` have angles of 0."""
    angles = tl.zeros((rows.shape[0], freqs.shape[0]), turns.dtype.element_ty)
    for j in range(d):
        column = tl.load(x + rows * d + j, used, 0.0)
        angles += column[:, None] * tl.load(turns + j * m + freqs, freqs < m, 0.0)[None, :]
    radians = (angles - tl.floor(angles + 0.5)).to(tl.float32) * 6.283185307179586
    return tl.cos(radians), tl.sin(radians)


@triton.jit
def _pulls(x, turns, owner, slopes, rows, used, freqs, m, d):
    cosines, sines = _cos_sin(x, turns, rows, used, freqs, m, d)
    own = slopes + tl.load(owner + rows, used, 0)[:, None] * (2 * m) + freqs[None, :]
    inside = used[:, None] & (freqs < m)[None, :]
    return tl.load(own + m, inside, 0.0) * cosines - tl.load(own, inside, 0.0) * sines


@triton.jit
def sum_pieces(out, x, turns, weights, cuts, m, d, ROWS: tl.constexpr, FREQS: tl.constexpr):
    piece, freqs = tl.program_id(0).to(tl.int64), tl.program_id(1) * FREQS + tl.arange(0, FREQS)
    stop = tl.load(cuts + piece + 1)
    real, imaginary = tl.zeros((ROWS, FREQS), tl.float32), tl.zeros((ROWS, FREQS), tl.float32)
    for start in range(tl.load(cuts + piece), stop, ROWS):
        rows = tl.arange(0, ROWS).to(tl.int64) + start
        cosines, sines = _cos_sin(x, turns, rows, rows < stop, freqs, m, d)
        weight = tl.load(weights + rows, rows < stop, 0.0)[:, None]
        real += weight * cosines
        imaginary += weight * sines
    tl.store(out + piece * 2 * m + freqs, tl.sum(real, 0), freqs < m)
    tl.store(out + (piece * 2 + 1) * m + freqs, tl.sum(imaginary, 0), freqs < m)


@triton.jit
def pull_rows(
    out, x, turns, owner, slopes, n, m, d,
    COLUMNS: tl.constexpr, ROWS: tl.constexpr, FREQS: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    columns = (tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for first in range(0, m, FREQS):
        freqs = first + tl.arange(0, FREQS)
        pulls = _pulls(x, turns, owner, slopes, rows, rows < n, freqs, m, d)
        inside = (freqs < m)[:, None] & (columns < d)
        omega = tl.load(turns + columns * m + freqs[:, None], inside, 0.0) * 6.283185307179586
        total += tl.dot(pulls, omega.to(tl.float32), input_precision="ieee")
    tl.store(out + rows[:, None] * d + columns, total, (rows < n)[:, None] & (columns < d))


@triton.jit
def pull_frequencies(
    out, x, turns, owner, slopes, n, m, d, run,
    COLUMNS: tl.constexpr, ROWS: tl.constexpr, FREQS: tl.constexpr,
):  # fmt: skip
    part, freqs = tl.program_id(0).to(tl.int64), tl.program_id(1) * FREQS + tl.arange(0, FREQS)
    columns = (tl.program_id(2) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    total = tl.zeros((FREQS, COLUMNS), tl.float32)
    for start in range(part * run, tl.minimum(part * run + run, n), ROWS):
        rows = tl.arange(0, ROWS).to(tl.int64) + start
        pulls = _pulls(x, turns, owner, slopes, rows, rows < n, freqs, m, d)
        values = tl.load(x + rows[:, None] * d + columns, (rows < n)[:, None] & (columns < d), 0.0)
        total += tl.dot(tl.trans(pulls), values.to(tl.float32), input_precision="ieee")
    places = (part * m + freqs[:, None]) * d + columns
    tl.store(out + places, total, (freqs < m)[:, None] & (columns < d))
