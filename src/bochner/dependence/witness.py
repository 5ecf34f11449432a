"""Where two variables occur together more often, or less often, than if they were independent."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from bochner._arrays import Floats, spans
from bochner._compute.engine import Engine
from bochner._errors import InputError
from bochner.data.encoding import Encoding
from bochner.data.fitted import encode_points
from bochner.data.table import Table, spread_rows
from bochner.dependence.resampling import Resampler
from bochner.dependence.variables import MIN_ROWS, Kernels, Variable, line_up, variables_of
from bochner.dependence.weighting import Weighting
from bochner.design.design import Design
from bochner.kernels import Kernel

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CHOICE_ROWS = 1_500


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
            a, b = (
                self.x.kernel.gram(s, self.x.rows[rows]),
                self.y.kernel.gram(t, self.y.rows[rows]),
            )
            together += np.einsum(pairing, a, b, optimize=True)
            near_s += a.sum(axis=1, keepdims=True)
            near_t += b.sum(axis=1, keepdims=True)
        return together / n - np.einsum(pairing, near_s, near_t) / n**2


def dependence_witness(
    x: Any, y: Any, *, kernel: Kernels = None, nan_policy: str = "raise"
) -> DependenceWitness:
    """Return a function that shows where the joint distribution departs from independence.

    It is positive where values of x and y occur together more often than their margins imply, and
    negative where less often. It is the difference between the embeddings of the joint distribution
    and of the margins' product, so its mean over the rows, less its mean over all pairings of them,
    is the biased HSIC. Each new point takes O(n) time. Independent data has hills and hollows too:
    use `hsic_test` to learn whether there is anything to see.

    Arguments are as in `hsic`, except that by default the bandwidths are those of `hsic_test` at
    which the dependence is clearest.

    Examples
    --------
    >>> x = np.linspace(-1, 1, 100)
    >>> f = dependence_witness(x, x**2)
    >>> (f([0.0, 0.0], [0.0, 1.0]) > 0).tolist()
    [True, False]
    """
    study = line_up({"x": x, "y": y}, nan_policy=nan_policy, least=MIN_ROWS)
    variables = variables_of(study, kernel)
    margins = [
        Margin(name, table, variable.encoding, variable.rows, chosen)
        for (name, table), variable, chosen in zip(
            study.tables.items(), variables, _clearest(*variables, design=study.design), strict=True
        )
        if variable.encoding
    ]
    return DependenceWitness(*margins)


def _clearest(x: Variable, y: Variable, *, design: Design) -> tuple[Kernel, Kernel]:
    """Return the two kernels whose HSIC is farthest above its null, or wider ones nearly as far."""
    some = spread_rows(len(x.rows), _CHOICE_ROWS)
    few = [Variable(variable.rows[some], variable.kernels) for variable in (x, y)]
    weighting, units = Weighting(design.take(some)), np.arange(len(some))[:, None]
    resampler = Resampler("exact", weighting, units, 499, Engine(), np.random.default_rng(0))
    scores = (
        resampler.hsic(*map(resampler.side, few)).z_scores().observed.reshape(len(x.kernels), -1)
    )
    i, j = max(np.argwhere(scores >= scores.max() - 0.05 * abs(scores.max())), key=sum)
    return x.kernels[i], y.kernels[j]
