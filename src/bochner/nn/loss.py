"""A differentiable distance between two samples."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from bochner._arrays import Floats
from bochner._errors import InputError, check_choice, check_count
from bochner._random import Seed
from bochner.kernels import Gaussian, bandwidth_ladder, median_distance
from bochner.nn.functional import exact_product, mean_features, phases, squared_moduli
from bochner.nn.pools import torch_seeded

MAX_EXACT_ROWS = 8192  # of both samples together; each bandwidth then keeps 200 MB for gradients
_AUTO_EXACT_ROWS = 512


class MMDLoss(torch.nn.Module):
    """The unbiased MMD² between two samples, averaged over Gaussian kernels of many bandwidths.

    Call it as `loss(x, y)`, with the model's rows first and the data's second. The estimate is
    signed: it is often below zero once the two agree.

    Parameters
    ----------
    bandwidths
        One or several, in the data's units. By default they are set from the first `y`, and kept:
        from its neighbours' distances to its width, or with `noise`, around its median distance.
    method
        "exact" takes time and memory O((n + k)²) for each bandwidth. "features" takes time
        O((n + k) · frequencies), and has the same expectation. "auto" is exact up to 512 rows.
    noise
        "symmetric" gives the mean over frequencies of |φ_y|² · |phase_x − phase_y|², by features.
        It is near 0 whenever the samples are one signal plus Gaussian, Laplace or Student noise,
        so it does not pull a model towards the noise in `y`. It cannot tell a symmetric widening
        of the signal from noise either.
    n_frequencies
        For each bandwidth. In training mode every call draws new ones; after `eval()` they stay.
    rng
        The seed of the frequencies. By default one is drawn from PyTorch's generator.

    References
    ----------
    Li, Swersky and Zemel, "Generative moment matching networks", ICML 2015. Delaigle and Hall,
    "Methodology for non-parametric deconvolution when the error distribution is unknown", Journal
    of the Royal Statistical Society B, 2016.

    Examples
    --------
    >>> y = torch.linspace(0, 1, 50)
    >>> shift = torch.tensor(0.5, requires_grad=True)
    >>> MMDLoss()(y + shift, y).backward()
    >>> bool(shift.grad > 0)
    True
    """

    def __init__(
        self,
        bandwidths: float | Sequence[float] | None = None,
        *,
        method: str = "auto",
        noise: str = "none",
        n_frequencies: int = 64,
        rng: Seed = None,
    ) -> None:
        super().__init__()
        check_choice("method", method, ("auto", "exact", "features"))
        check_choice("noise", noise, ("none", "symmetric"))
        check_count("n_frequencies", n_frequencies)
        if noise == "symmetric" and method == "exact":
            raise InputError('noise="symmetric" has no exact form. Leave `method` out.')
        self.bandwidths: list[float] | None = None
        if bandwidths is not None:
            checked = Gaussian(cast(float, bandwidths)).bandwidth
            self.bandwidths = np.array(checked, ndmin=1).tolist()
        self.method, self.noise, self.n_frequencies = method, noise, n_frequencies
        self._rng, self._normals = torch_seeded(rng), np.empty((0, 0))

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the loss between samples of shapes (n, d) and (k, d). 1-D is one column."""
        x, y = _sample(x, "x"), _sample(y, "y")
        if x.shape[1] != y.shape[1]:
            raise InputError(f"`x` has {x.shape[1]} columns and `y` has {y.shape[1]}.")
        if self.bandwidths is None:
            self.bandwidths = self._choose_bandwidths(y.numpy(force=True).astype(np.float64))
        origin = y.detach().mean(0)  # no shift changes the loss, and small numbers round less
        x, y = x - origin, y - origin
        is_small = self.method == "auto" and len(x) + len(y) <= _AUTO_EXACT_ROWS
        if self.noise == "none" and (self.method == "exact" or is_small):
            return _exact(x, y.to(x.dtype), self.bandwidths)

        frequencies = y.new_tensor(self._draw(self.bandwidths, y.shape[1]))
        of_x, of_y = (mean_features(z, frequencies, np.array([0, len(z)])) for z in (x, y))
        if self.noise == "symmetric":
            apart = phases(of_x, 1 / len(x)) - phases(of_y, 1 / len(y))
            return (squared_moduli(of_y) * squared_moduli(apart)).mean()
        # |φ|² includes each row paired with itself, which adds (1 − |φ|²)/(n − 1).
        own = sum((1 - squared_moduli(of)) / (len(z) - 1) for of, z in ((of_x, x), (of_y, y)))
        return (squared_moduli(of_x - of_y) - own).mean()

    def _choose_bandwidths(self, y: Floats) -> list[float]:
        if not np.isfinite(y).all():
            raise InputError("`y` has missing or infinite cells. Leave those rows out first.")
        if self.noise == "symmetric":  # noise leaves no phase at high frequencies
            return [median_distance(y) * factor for factor in (0.25, 0.5, 1.0, 2.0)]
        return bandwidth_ladder(y)

    def _draw(self, bandwidths: list[float], d: int) -> Floats:
        shape = len(bandwidths) * self.n_frequencies, d
        if self.training or self._normals.shape != shape:
            self._normals = self._rng.standard_normal(shape)
        return self._normals / np.repeat(bandwidths, self.n_frequencies)[:, None]

    def get_extra_state(self) -> Any:
        """Put the bandwidths in `state_dict`, so that resumed training has the same loss."""
        return self.bandwidths

    def set_extra_state(self, state: Any) -> None:
        self.bandwidths = state


def _sample(rows: Tensor, name: str) -> Tensor:
    if not isinstance(rows, Tensor) or rows.ndim not in (1, 2) or len(rows) < 2 or not rows.numel():
        got = f"shape {tuple(rows.shape)}" if isinstance(rows, Tensor) else type(rows).__name__
        raise InputError(
            f"`{name}` must be a tensor of shape (rows, columns) with at least 2 rows; got {got}."
        )
    return rows.reshape(len(rows), -1).to(torch.promote_types(rows.dtype, torch.float32))


def _exact(x: Tensor, y: Tensor, bandwidths: list[float]) -> Tensor:
    if len(x) + len(y) > MAX_EXACT_ROWS:
        raise InputError(
            f'method="exact" takes {MAX_EXACT_ROWS:,} rows in all; got {len(x) + len(y):,}. '
            'Use method="features", or smaller batches.'
        )

    def mean_kernel(squares: Tensor) -> Tensor:
        # Below e⁻⁶⁰ a term is nothing, and computing it is slow: it is a subnormal number.
        means = [(squares / (-2 * b**2)).clamp(min=-60).exp().mean() for b in bandwidths]
        return torch.stack(means).mean()

    def within(z: Tensor) -> Tensor:
        pairs = z.new_ones((len(z), len(z)), dtype=torch.bool).triu(1)
        return mean_kernel(_squared_distances(z, z).masked_select(pairs))

    return within(x) + within(y) - 2 * mean_kernel(_squared_distances(x, y))


def _squared_distances(x: Tensor, y: Tensor) -> Tensor:
    """Values come from differences, which do not cancel. Gradients come from |x|² + |y|² − 2x·y,
    which keeps nothing of size n·k·d."""
    expanded = x.square().sum(1)[:, None] + y.square().sum(1) - 2 * exact_product(x, y.T)
    distances = torch.cdist(x.detach(), y.detach(), compute_mode="donot_use_mm_for_euclid_dist")
    return distances.square() + (expanded - expanded.detach())
