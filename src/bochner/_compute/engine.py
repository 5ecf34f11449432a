"""The one seam between the statistics and the hardware."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bochner._compute import fourier, gram
from bochner._compute.threads import count_threads
from bochner._errors import InputError, require


@dataclass(frozen=True)
class Engine:
    """In what precision and where the loops run: compiled on our threads, or on a torch device."""

    dtype: DTypeLike = "float32"
    n_jobs: int | None = None
    device: Any = None

    def __post_init__(self) -> None:
        if self.dtype not in ("float32", "float64", np.float32, np.float64):
            raise InputError(f'`dtype` must be "float32" or "float64"; got {self.dtype!r}.')
        count_threads(self.n_jobs)
        if self.device is not None:
            self._torch.resolve(self.device)

    @property
    def _torch(self) -> ModuleType:
        require("torch", extra="torch")
        from bochner._compute import device

        return device

    def fourier_sums(
        self,
        x: NDArray[np.floating],
        frequencies: NDArray[np.floating],
        *,
        doubling: bool = False,
        **options: Any,
    ) -> NDArray[np.complex128]:
        """As `fourier.fourier_sums`, with its `offsets`, `weights`, `center` and `scale`."""
        if self.device is None:
            return fourier.fourier_sums(
                x, frequencies, doubling=doubling, dtype=self.dtype, n_jobs=self.n_jobs, **options
            )
        return self._torch.fourier_sums(
            x, frequencies, dtype=self.dtype, device=self.device, **options
        )

    def gaussian_tiles(
        self, samples: Sequence[Any], widths: Sequence[float], center: Any = None, scale: Any = None
    ) -> gram.Tiles:
        """Send rows to the device, and return the pooled rows' Gram tiles, which never leave it."""
        return self._torch.gaussian_tiles(samples, widths, center, scale, device=self.device)

    def quadratic_forms(
        self, tiles: gram.Tiles, signs: NDArray[np.int8]
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """As `gram.quadratic_forms`."""
        if self.device is None:
            return gram.quadratic_forms(tiles, signs, dtype=self.dtype, n_jobs=self.n_jobs)
        return self._torch.quadratic_forms(tiles, signs, dtype=self.dtype, device=self.device)
