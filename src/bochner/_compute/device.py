"""The two hot loops through PyTorch, in chunks of bounded size, for any device that has float64.

A device gets the fused kernels only once they have agreed with plain PyTorch on it.
"""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray

from bochner._arrays import spans
from bochner._errors import InputError

CHUNK = 2**22  # the most elements in a temporary
_TILE = 2048


def resolve(device: Any) -> torch.device:
    """Return the device, or say why it cannot be used."""
    try:
        torch.zeros(1, dtype=torch.float64, device=device).item()
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0]
        raise InputError(
            f"The device {device!r} cannot be used here ({cause}). "
            "Leave `device` out to run on the processor."
        ) from error
    return torch.device(device)


def fourier_sums(x: Any, frequencies: Any, **options: Any) -> NDArray[np.complex128]:
    """As `fourier.fourier_sums`. Only the sums come back from the device."""
    return torch.complex(*sums_there(x, frequencies, **options).chunk(2, dim=1)).cpu().numpy()


def sums_there(
    x: NDArray[np.floating] | torch.Tensor,
    frequencies: NDArray[np.floating],
    *,
    offsets: NDArray[np.integer] | None = None,
    weights: NDArray[np.floating] | None = None,
    center: NDArray[np.floating] | None = None,
    scale: NDArray[np.floating] | None = None,
    dtype: DTypeLike,
    device: Any,
) -> torch.Tensor:
    """Return real and then imaginary parts: by the fused kernel if there is one, or in chunks."""
    offsets = np.array([0, len(x)]) if offsets is None else np.asarray(offsets)
    (m, d), omega = frequencies.shape, _send(frequencies, device)
    kernels = kernels_for(omega.device) if np.dtype(dtype) == np.float32 else None
    origin = 0.0 if center is None else _send(center, device)
    unit = 1.0 if scale is None else _send(scale, device)
    sums, step = (
        omega.new_zeros((len(offsets) - 1, 2 * m)),
        max(1, CHUNK // max(d, 1 if kernels else m)),
    )
    for start in range(offsets[0], offsets[-1], step):
        stop = min(start + step, offsets[-1])
        first, last = np.searchsorted(offsets, [start, stop - 1], side="right") - 1
        bounds = offsets[first : last + 2].clip(start, stop) - start
        own = None if weights is None else _send(weights[start:stop], device)
        arguments = (_send(x[start:stop], device) - origin) / unit, omega, bounds, own
        sums[first : last + 1] += kernels.sums(*arguments) if kernels else _sums(*arguments, dtype)
    return sums


def _sums(
    x: torch.Tensor, omega: torch.Tensor, offsets: Any, weights: Any, dtype: DTypeLike
) -> torch.Tensor:
    """Angles are reduced in float64, so their size does not matter."""
    angles = (x @ (omega.T / (2 * np.pi))).frac_().mul_(2 * np.pi).to(_precision(dtype))
    terms = torch.hstack([angles.cos(), angles.sin()]).double()
    terms *= 1.0 if weights is None else weights[:, None]
    index = torch.tensor(np.repeat(np.arange(len(offsets) - 1), np.diff(offsets)), device=x.device)
    return terms.new_zeros((len(offsets) - 1, terms.shape[1])).index_add_(0, index, terms)


def gaussian_tiles(
    samples: Sequence[Any], bandwidths: Sequence[float], center: Any, scale: Any, *, device: Any
) -> Callable[[slice, slice], Iterator[torch.Tensor]]:
    points = torch.vstack([_send(each, device) for each in samples])
    if center is not None:
        points.sub_(_send(center, device)).div_(_send(scale, device))

    def tiles(rows: slice, columns: slice) -> Iterator[torch.Tensor]:
        mode = "donot_use_mm_for_euclid_dist"  # equal rows must be exactly 0 apart
        distances = torch.cdist(points[rows], points[columns], compute_mode=mode)
        return (torch.exp(-0.5 * (distances / bandwidth) ** 2) for bandwidth in bandwidths)

    return tiles


def quadratic_forms(
    tiles: Callable[[slice, slice], Iterable[Any]],
    signs: NDArray[np.int8],
    *,
    dtype: DTypeLike,
    device: Any,
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """As `gram.quadratic_forms`, by matrix products."""
    n, precision = signs.shape[1], _precision(dtype)
    flips = torch.tensor(signs, device=device)
    runs = spans(n, _TILE)
    n_matrices = len(list(tiles(slice(0, 1), slice(0, 1))))
    forms = torch.zeros((len(signs), n_matrices), dtype=torch.float64, device=device)
    row_sums = forms.new_zeros((n, n_matrices))
    for last, columns in enumerate(runs):
        for rows in runs[: last + 1]:
            left, right = flips[:, rows].to(precision), flips[:, columns].to(precision)
            mirrored = rows is not columns
            for k, block in enumerate(tiles(rows, columns)):
                tile = torch.as_tensor(block, dtype=precision, device=device)
                with without_autocast(device):
                    products = (left @ tile).mul_(right)
                forms[:, k] += (1 + mirrored) * products.sum(1, dtype=torch.float64)
                row_sums[rows, k] += tile.sum(1, dtype=torch.float64)
                row_sums[columns, k] += mirrored * tile.sum(0, dtype=torch.float64)
    return forms.cpu().numpy(), row_sums.cpu().numpy()


def _send(array: NDArray[np.floating] | torch.Tensor, device: Any) -> torch.Tensor:
    """Numbers cross in the precision and the layout that they have, and are widened over there."""
    if not isinstance(array, torch.Tensor):
        precision = np.float32 if array.dtype == np.float32 else np.float64
        array = torch.from_numpy(np.array(array, precision, order="K"))
    return array.detach().to(device).double()


def _precision(dtype: DTypeLike) -> torch.dtype:
    return getattr(torch, np.dtype(dtype).name)


def without_autocast(device: Any) -> AbstractContextManager[Any]:
    """Undo a caller's autocast. Some devices have none, as Apple's GPUs before PyTorch 2.5."""
    kind = torch.device(device).type
    available = torch.amp.is_autocast_available(kind)
    return torch.autocast(kind, enabled=False) if available else nullcontext()


@cache
def kernels_for(device: torch.device) -> ModuleType | None:
    """Return `triton_kernels` for a GPU that has Triton and passes their check."""
    return checked_kernels(device) if device.type == "cuda" and find_spec("triton") else None


def checked_kernels(device: torch.device) -> ModuleType | None:
    try:
        kernels = import_module("bochner._compute.triton_kernels")
        with without_autocast(device):
            _check(kernels, device)
    except Exception as error:  # a compiler or a driver can fail in any way
        cause = " ".join(str(error).split())[:200]
        warnings.warn(
            f"The fused kernels failed their check on {device} ({type(error).__name__}: {cause}). "
            "Plain PyTorch is used instead, which gives the same results.",
            stacklevel=2,
        )
        return None
    return kernels


def _check(kernels: ModuleType, device: torch.device) -> None:
    """The input has an empty and a long segment, ragged tiles, and angles for each precision."""
    rng, offsets = np.random.default_rng(0), np.array([0, 3, 3, 600])
    members = torch.tensor(np.repeat(np.eye(3), np.diff(offsets), axis=1), device=device)
    for scale in (0.3, 300):
        x, omega, slopes = (
            torch.tensor(rng.normal(size=shape), dtype=torch.float32, device=device)
            for shape in ((600, 3), (70, 3), (3, 140))
        )
        angles = x.double() @ (omega := scale * omega).double().T
        a, b = (members.T @ slopes.double()).chunk(2, dim=1)
        pulls = b * angles.cos() - a * angles.sin()
        sums = members @ torch.hstack([angles.cos(), angles.sin()])
        plain = sums, pulls @ omega.double(), pulls.T @ x.double()
        fused = kernels.sums(x, omega, offsets), *kernels.gradients(x, omega, offsets, slopes)
        for ours, theirs in zip(fused, plain, strict=True):
            if not (gap := ((ours - theirs).abs().max() / theirs.abs().max()).item()) < 1e-4:
                raise ArithmeticError(f"a relative error of {gap:.2g}")
