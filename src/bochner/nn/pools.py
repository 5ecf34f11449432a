"""Layers that turn each bag of rows into one vector, at frequencies that can be learned."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bochner._arrays import Indices
from bochner._compute.threads import count_threads
from bochner._errors import InputError, check_count
from bochner._random import Seed
from bochner.kernels import Gaussian, RadialKernel
from bochner.nn.functional import mean_features, phases


class FourierPool(torch.nn.Module):
    """Each bag's mean of cos ω·x and then of sin ω·x, over √m, at m learnable frequencies ω.

    Until they are trained, the squared distance between two bags' outputs estimates their biased
    MMD². Time is O(rows · m · columns), and neither pass stores anything of size rows × m.

    Parameters
    ----------
    n_features, n_frequencies
        The number of columns, and m. The output has 2m columns.
    kernel
        The kernel whose frequencies the layer starts from. By default a Gaussian. Without a
        bandwidth it gets √n_features, which suits standardised columns.
    fused
        On the CPU, use compiled loops. With False, and on other devices, PyTorch does the same
        work in chunks, as it does for second derivatives, such as a gradient penalty's.
    n_jobs
        The threads of the compiled loops. By default, `torch.get_num_threads()`.
    rng
        The seed of the frequencies. By default one is drawn from PyTorch's generator.

    Attributes
    ----------
    frequencies
        The parameter, of shape (m, n_features), in radians for each unit of a column.

    References
    ----------
    Law, Yau and Sejdinovic, "Testing and learning on distributions with symmetric noise
    invariance", NeurIPS 2017.

    Examples
    --------
    >>> pool = FourierPool(3, 16)
    >>> pool(torch.randn(25, 3), offsets=[0, 5, 25]).shape
    torch.Size([2, 32])
    >>> pool(torch.randn(2, 20, 3), mask=torch.arange(20) < torch.tensor([[5], [20]])).shape
    torch.Size([2, 32])
    """

    def __init__(
        self,
        n_features: int,
        n_frequencies: int = 64,
        *,
        kernel: RadialKernel | None = None,
        fused: bool = True,
        n_jobs: int | None = None,
        rng: Seed = None,
    ) -> None:
        super().__init__()
        check_count("n_features", n_features)
        count_threads(n_jobs)
        kernel = Gaussian() if kernel is None else kernel
        if not isinstance(kernel, RadialKernel):
            raise InputError(f"`kernel` must have frequencies, as Gaussian() does; got {kernel!r}.")
        kernel = replace(kernel, bandwidth=kernel.bandwidth or n_features**0.5)
        drawn = kernel.frequencies(n_frequencies, n_features, rng=torch_seeded(rng))
        self.frequencies = torch.nn.Parameter(torch.tensor(drawn, dtype=torch.get_default_dtype()))
        self.fused, self.n_jobs = fused, n_jobs

    def forward(self, x: Tensor, offsets: Any = None, *, mask: Tensor | None = None) -> Tensor:
        """Return shape (bags, 2m). A bag with no rows gives zeros.

        Parameters
        ----------
        x
            Shape (rows, columns) with `offsets`, or else (bags, rows, columns).
        offsets
            Bag i is `x[offsets[i]:offsets[i + 1]]`, as in `Bags`. They run from 0 to `len(x)`.
        mask
            Booleans of shape (bags, rows): True for a row, False for padding, which may be NaN.
        """
        m, d = self.frequencies.shape
        rows, offsets = _end_to_end(x, offsets, mask, d)
        features = mean_features(
            rows, self.frequencies, offsets, fused=self.fused, n_jobs=self.n_jobs
        )
        return self._read(features, offsets) / m**0.5

    def _read(self, features: Tensor, offsets: Indices) -> Tensor:
        return features

    def extra_repr(self) -> str:
        return "n_features={1}, n_frequencies={0}".format(*self.frequencies.shape)


class PhasePool(FourierPool):
    """As `FourierPool`, with each (cos, sin) pair scaled to length 1: the phase φ/|φ|, over √m.

    Additive Gaussian, Laplace or Student noise leaves the phase as it is. So does any change to a
    bag that looks like such noise, a wider spread for one.

    For a bag of n rows the divisor is √(|φ|² + 4(1 − |φ|²)/n), as in `PhaseFeatures`. A phase that
    is mostly sampling error then fades to 0, and its slope is at most about √n/2 even at φ = 0.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> bag = rng.exponential(size=(20_000, 1))
    >>> bags = torch.tensor(np.array([bag, bag + rng.normal(size=bag.shape)]))
    >>> clean, noisy = PhasePool(1, kernel=Gaussian(3.0), rng=0)(bags)
    >>> bool((clean - noisy).norm() < 0.02)
    True
    """

    def _read(self, features: Tensor, offsets: Indices) -> Tensor:
        return phases(features, features.new_tensor(4 / np.maximum(np.diff(offsets), 1))[:, None])


def torch_seeded(rng: Seed) -> np.random.Generator:
    """Without a seed, follow `torch.manual_seed`, as PyTorch's own modules do."""
    return np.random.default_rng(int(torch.randint(2**62, ())) if rng is None else rng)


def _end_to_end(x: Tensor, offsets: Any, mask: Tensor | None, d: int) -> tuple[Tensor, Indices]:
    """Return the rows of all bags as one matrix, and offsets that the loops can trust."""
    wanted = f"(bags, rows, {d})" if offsets is None else f"(rows, {d}), as there are `offsets`"
    if not isinstance(x, Tensor) or x.ndim != 2 + (offsets is None) or x.shape[-1] != d:
        got = f"shape {tuple(x.shape)}" if isinstance(x, Tensor) else f"a {type(x).__name__}"
        raise InputError(f"`x` must be a tensor of shape {wanted}; got {got}.")
    if offsets is not None:
        if mask is not None:
            raise InputError("Give `offsets` or `mask`, not both.")
        cuts = np.array(offsets.cpu().numpy() if isinstance(offsets, Tensor) else offsets)
        is_whole = cuts.dtype.kind in "iu" and cuts.ndim == 1 and len(cuts) > 0
        if not is_whole or cuts[0] != 0 or cuts[-1] != len(x) or (cuts[1:] < cuts[:-1]).any():
            raise InputError(
                f"`offsets` must be whole numbers that rise from 0 to the number of rows, "
                f"{len(x):,}; got {np.array2string(cuts, threshold=8)}."
            )
        return x, cuts.astype(np.intp)
    if mask is None:
        return x.flatten(0, 1), np.arange(len(x) + 1) * x.shape[1]
    mask = torch.as_tensor(mask)
    if mask.dtype != torch.bool or mask.shape != x.shape[:2]:
        raise InputError(
            f"`mask` must be booleans of shape {tuple(x.shape[:2])}, True for a row; "
            f"got {mask.dtype} of shape {tuple(mask.shape)}."
        )
    return x[mask], np.append(0, mask.sum(1).cumsum(0).cpu().numpy())
