"""Each bag's mean of cos ω·x and sin ω·x, with gradients: by our loops, or by PyTorch in chunks."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from bochner._compute import device, fusing
from bochner._compute.fourier import fourier_sums
from bochner._compute.pooling import fourier_gradients

Offsets = NDArray[np.intp]


def mean_waves(
    x: Tensor,
    frequencies: Tensor,
    offsets: Offsets,
    *,
    fused: bool = True,
    n_jobs: int | None = None,
) -> Tensor:
    """Return the real parts and then the imaginary parts of φ(ω): shape (bags, 2m).

    Bag i is rows offsets[i]:offsets[i + 1], and they cover `x`. An empty bag gives 0.
    """
    dtype = torch.promote_types(torch.promote_types(x.dtype, frequencies.dtype), torch.float32)
    x, frequencies = x.to(dtype), frequencies.to(dtype)
    fused = fused and x.device == frequencies.device
    kernels = fusing.kernels_for(x.device) if fused and dtype == torch.float32 else None
    if kernels or (fused and x.is_cpu):
        loops = kernels or _CompiledLoops(n_jobs or torch.get_num_threads())
        sums = _FusedSums.apply(x, frequencies, offsets, loops)
    else:
        sums = _chunked_sums(x, frequencies, offsets)
    return sums / x.new_tensor(np.maximum(np.diff(offsets), 1))[:, None]


def exact_product(a: Tensor, b: Tensor) -> Tensor:
    """Return a @ b in full precision, whatever autocast and TF32 are set to.

    Neither touches float64. Apple's GPUs lack it, and have no TF32.
    """
    wide = a.dtype if a.is_mps else torch.float64
    with fusing.without_autocast(a.device):
        return (a.to(wide) @ b.to(wide)).to(a.dtype)


def phases(waves: Tensor, floor: Tensor | float) -> Tensor:
    """Divide each (cos, sin) pair by √(|φ|² + floor·(1 − |φ|²)), as `BagEmbedding` does."""
    # Unlike `rsqrt`, this power does not wake PyTorch's threads for a small tensor. They would spin
    # for some milliseconds, and take cores from the backward loop.
    scales = ((1 - floor) * squared_moduli(waves) + floor) ** torch.tensor(-0.5)
    return waves * scales.tile(2)


def squared_moduli(waves: Tensor) -> Tensor:
    """Return |φ|²: shape (bags, m)."""
    return waves.square().unflatten(1, (2, -1)).sum(1)


class _CompiledLoops(NamedTuple):
    """The processor's loops, called as `triton_kernels` is."""

    n_jobs: int

    def sums(self, x: Tensor, frequencies: Tensor, offsets: Offsets) -> Tensor:
        rows, omega = x.numpy(force=True), frequencies.numpy(force=True)
        sums = fourier_sums(rows, omega, offsets=offsets, dtype=rows.dtype, n_jobs=self.n_jobs)
        return torch.from_numpy(np.hstack([sums.real, sums.imag], dtype=rows.dtype))

    def gradients(
        self, x: Tensor, frequencies: Tensor, offsets: Offsets, slopes: Tensor, **wanted: bool
    ) -> list[Tensor | None]:
        rows, omega, own = (each.numpy(force=True) for each in (x, frequencies, slopes))
        found = fourier_gradients(rows, omega, offsets, own, n_jobs=self.n_jobs, **wanted)
        return [None if each is None else torch.from_numpy(each) for each in found]


class _FusedSums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, frequencies: Tensor, offsets: Offsets, loops: Any) -> Tensor:
        ctx.save_for_backward(x, frequencies)
        ctx.offsets, ctx.loops = offsets, loops
        return loops.sums(x, frequencies, offsets).to(x.dtype)

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():  # these gradients are to have gradients, which our loops lack
            return *_traced_gradients(ctx, slopes), None, None
        wanted = dict(zip(("of_rows", "of_frequencies"), ctx.needs_input_grad, strict=False))
        return *ctx.loops.gradients(*ctx.saved_tensors, ctx.offsets, slopes, **wanted), None, None


def _traced_gradients(ctx: Any, slopes: Tensor) -> list[Tensor | None]:
    # Views, so that a gradient does not also flow from one input to the other that it was made of.
    x, frequencies = (saved.view_as(saved) for saved in ctx.saved_tensors)
    sums = _chunked_sums(x, frequencies, ctx.offsets)
    wanted = [each for each in (x, frequencies) if each.requires_grad]
    found = iter(torch.autograd.grad(sums, wanted, slopes, create_graph=True))
    return [next(found) if each.requires_grad else None for each in (x, frequencies)]


def _chunked_sums(x: Tensor, frequencies: Tensor, offsets: Offsets) -> Tensor:
    """Each chunk's angles are dropped after use, and computed again for the gradients."""
    sums = x.new_zeros((len(offsets) - 1, 2 * len(frequencies)))
    owner = torch.from_numpy(np.repeat(np.arange(len(sums)), np.diff(offsets)))
    step = max(1, device.CHUNK // sums.shape[1])
    bags, parts = [], []
    for rows, owners in zip(x.split(step), owner.split(step), strict=True):
        present, index = owners.unique_consecutive(return_inverse=True)
        arguments = rows, frequencies, index.to(x.device), len(present)
        parts.append(checkpoint(_sum_chunk, *arguments, use_reentrant=False))
        bags.append(present)
    return sums.index_add(0, torch.cat(bags).to(x.device), torch.cat(parts))


def _sum_chunk(rows: Tensor, frequencies: Tensor, index: Tensor, n_bags: int) -> Tensor:
    angles = exact_product(rows, frequencies.T)
    waves = torch.cat([angles.cos(), angles.sin()], dim=1)
    return waves.new_zeros((n_bags, waves.shape[1])).index_add(0, index, waves)
