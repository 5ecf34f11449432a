"""Witness functions: where one sample has more rows than another, or two variables go together."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from bochner._arrays import Floats, spans
from bochner._errors import InputError
from bochner.data.encoding import Encoding
from bochner.data.fitted import encode_points
from bochner.data.table import Table
from bochner.kernels import Kernel, gram_row_sums

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
        near_x, near_y = (gram_row_sums([self.kernel], rows, s, n_jobs) for s in (self.x, self.y))
        return near_x[0] / len(self.x) - near_y[0] / len(self.y)


@dataclass(frozen=True, eq=False)
class Margin:
    """One variable of a witness."""

    name: str
    table: Table
    encoding: Encoding
    rows: Floats
    kernel: Kernel

    def encode(self, points: Any) -> Floats:
        return encode_points(points, self.name, self.table.take(slice(1)), self.encoding)


@dataclass(frozen=True, eq=False)
class DependenceWitness:
    """The function (s, t) ↦ mean k(s, x)·l(t, y) − mean k(s, x) · mean l(t, y)."""

    x: Margin = field(repr=False)
    y: Margin = field(repr=False)

    @property
    def kernels(self) -> tuple[Kernel, Kernel]:
        return self.x.kernel, self.y.kernel

    def __call__(self, x: Any, y: Any) -> Floats:
        """Return the value at each pair of a row of `x` and the same row of `y`."""
        s, t = self.x.encode(x), self.y.encode(y)
        if len(s) != len(t):
            raise InputError(f"The numbers of rows differ: `x` has {len(s)} and `y` has {len(t)}.")
        parts = [self._covariance(s[some], t[some], "in,in->i") for some in spans(len(s))]
        return np.concatenate([np.empty(0), *parts])

    def grid(self, x: Any, y: Any) -> Floats:
        """Return the value at each row of `x` with each row of `y`: shape (len(x), len(y))."""
        return self._covariance(self.x.encode(x), self.y.encode(y), "in,jn->ij")

    def plot(self, x: str | int | None = None, y: str | int | None = None) -> "Figure":
        """Draw the witness with the data.

        For one column each, it fills the plane. Otherwise it colours the rows, which are placed by
        the columns that `x` and `y` name: by default, the first of each.
        """
        from bochner.report.dependence import plot_witness

        return plot_witness(self, x, y)

    def _covariance(self, s: Floats, t: Floats, pairing: str) -> Floats:
        n = len(self.x.rows)
        together: Any = 0.0
        near_s, near_t = np.zeros((len(s), 1)), np.zeros((len(t), 1))
        for rows in spans(n, 1_024):
            a = self.x.kernel.gram(s, self.x.rows[rows])
            b = self.y.kernel.gram(t, self.y.rows[rows])
            together += np.einsum(pairing, a, b, optimize=True)
            near_s += a.sum(axis=1, keepdims=True)
            near_t += b.sum(axis=1, keepdims=True)
        return together / n - np.einsum(pairing, near_s, near_t) / n**2
