"""Whether a hit is more than noise: tests on features whose means symmetric noise leaves alone."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import stdtr

from bochner._arrays import Floats
from bochner.data.table import spread_rows
from bochner.screening.features import StandardizedColumns
from bochner.screening.layout import Difference, ScreenLayout, filled, quotient
from bochner.screening.pvalues import simes, two_sided
from bochner.screening.tails import Student, t_to_normal

_FREQUENCIES = 0.5, 1.5  # one sees a shift under heavy tails, and the other a change of shape
_LEAST_VARIANCE = 0.05  # of the control's, so that replicates which tie by chance prove nothing
_ROWS = 1_000  # of a group, for its principal component; a bound on time


class Invariants(NamedTuple):
    """Values, then phases at each frequency, and any covariances, all less the control's."""

    layout: ScreenLayout
    residuals: Floats
    difference: Difference
    z: Floats
    n_columns: int

    @classmethod
    def of(cls, columns: StandardizedColumns, x: Floats, noise: str) -> Self:
        """`x` has the columns' residuals."""
        layout, features = columns.layout, [x]
        scale = Student.fit(x[layout.control], x[:0]).scale
        for omega in (each / scale for each in _FREQUENCIES):
            own = omega * x[layout.control]
            phase = np.arctan2(
                *(filled(f(own)).T @ layout.weight[layout.control] for f in (np.sin, np.cos))
            )
            features.append(layout.residuals(np.sin(omega * x - phase.astype(np.float32))))
        if noise == "independent" and len(pairs := columns.pairs):
            n = layout.n_rows[layout.group, None]
            own = (x - layout.groups.mean(x)[layout.group]) * np.sqrt(n / (n - 1).clip(1))
            features.append(layout.residuals(own[:, pairs[:, 0]] * own[:, pairs[:, 1]]))
        found = layout.difference(residuals := np.hstack(features, dtype=np.float32))
        z = t_to_normal(filled(quotient(found.value, found.error)), layout.freedoms)
        return cls(layout, residuals, found, z, x.shape[1])

    @property
    def by_column(self) -> Floats:
        """The z-scores in shape (groups, the mean and each phase, columns)."""
        n = 1 + len(_FREQUENCIES)
        return self.z[:, : n * self.n_columns].reshape(len(self.z), n, -1)

    def pvalue(self, group: int, is_noisier: bool) -> float:
        """Rows can show noise but not the effect of their unit, so then the units must agree."""
        pvalue = self._among_rows(group)
        if self.layout.group_size[group] > 1:  # only their means are as precise as all the rows'
            means = simes(two_sided(self.z[[group], : self.n_columns]))[0]
            pvalue = min(2 * pvalue, 2 * float(means), 1)
        if is_noisier and self.layout.n_rows[group] > self.layout.n_units[group]:
            return max(pvalue, float(simes(two_sided(self.z[[group]]))[0]))
        return pvalue

    def _among_rows(self, group: int) -> float:
        """Two t-tests that are exact for normal noise of any covariance, from two rows on.

        One is on the rows' first principal component about 0 (Läuter, 1996). The other weighs each
        feature by its sum of squares (Westfall, Kropf and Finos, 2004). Neither choice can favour
        a large t, since both would be the same if the rows were rotated.
        """
        rows, found = self.layout.rows_of(group), self.difference
        x = quotient(self.residuals[rows], found.of_rows[0] ** 0.5).astype(float)
        used = ~np.isnan(x).all(axis=1)
        if (n := int(used.sum())) < 2:
            return 1.0
        weight = self.layout.weight[rows][used, None]
        x = filled(x[used]) * weight / weight.mean()
        # The control's mean has an error too, which all rows share.
        x -= x.mean(axis=0) * (1 - np.sqrt(1 - filled(found.control_share[group])))
        some = x[spread_rows(n, _ROWS), : self.n_columns]
        x = np.c_[x, x[:, : self.n_columns] @ np.linalg.svd(some, full_matrices=False)[2][0]]
        t = x.mean(axis=0) / np.sqrt(x.var(axis=0, ddof=1).clip(_LEAST_VARIANCE) / n)
        prior = (np.mean(x[:, :-1] ** 2, axis=0) - 1).clip(0) ** 2 + 1 / n
        prior = np.append(prior / prior.sum(), 1)
        return float(simes(2 * stdtr(n - 1, -np.abs(t))[None], prior)[0])
