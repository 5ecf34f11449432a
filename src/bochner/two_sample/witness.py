"""Where one sample has more rows than the other."""

from dataclasses import dataclass, field
from typing import Any

from bochner._arrays import Floats
from bochner.data.encoding import Encoding
from bochner.data.fitted import encode_points
from bochner.data.table import Table
from bochner.kernels import Kernel
from bochner.two_sample.distances import gram_row_sums, with_one_kernel


@dataclass(frozen=True, eq=False)
class Witness:
    """The function t ↦ mean k(t, x) − mean k(t, y), where k is the fitted `kernel`.

    Call it on points with the samples' columns.
    """

    kernel: Kernel
    encoding: Encoding = field(repr=False)
    layout: Table = field(repr=False)  # one row, which shows the samples' columns
    x: Floats = field(repr=False)
    y: Floats = field(repr=False)

    def __call__(self, points: Any, *, n_jobs: int | None = None) -> Floats:
        rows = encode_points(points, "points", self.layout, self.encoding)
        near_x, near_y = (gram_row_sums(self.kernel, rows, s, n_jobs) for s in (self.x, self.y))
        return near_x / len(self.x) - near_y / len(self.y)


def witness(x: Any, y: Any, kernel: Kernel | None = None, *, nan_policy: str = "raise") -> Witness:
    """Return a function that is positive where `x` is denser than `y`, and negative where sparser.

    It is the difference between the two embeddings, so its mean over `x` less its mean over `y` is
    the biased MMD². Each new point takes time O(n + k). `kernel` is as in `mmd2`.

    Examples
    --------
    >>> f = witness([0.0, 0.1, 0.2], [2.0, 2.1, 2.2])
    >>> (f([0.0, 2.0]) > 0).tolist()
    [True, False]
    """
    samples, fitted = with_one_kernel(x, y, kernel, nan_policy)
    rows, n = samples.pooled(), samples.n_rows[0]
    return Witness(
        fitted, samples.encoding, samples.tables["`x`"].take(slice(1)), rows[:n], rows[n:]
    )
