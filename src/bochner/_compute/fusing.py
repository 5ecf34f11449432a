"""Whether a device gets the fused kernels: only once they have agreed with plain PyTorch on it."""

import warnings
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np
import torch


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
