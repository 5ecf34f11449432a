"""Which columns carry the difference along a learned direction.

Its weights do not say. It is learned in whitened coordinates, where the largest weights fall on
nearly collinear columns, whose terms cancel, and a small weight on a shifted column may be all that
differs. So a column is judged by how much of the evidence is lost without it.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import chdtri

from bochner._arrays import Floats, Mask
from bochner.data.table import spread_rows
from bochner.data.vectors import WIDE
from bochner.findings.kind import Rejection
from bochner.two_sample.learned import ALONG

_ROWS = 20_000
_KEPT = 0.8  # of the evidence, that must be left for a column to be spared: a convention
_LEVEL = 0.001  # for what remains without some columns; small, since a dozen directions are tried


@dataclass(frozen=True, eq=False)
class _Direction:
    """The `weights` of encoded columns, and rows `x` that did not help to choose them.

    `contrast` turns values of those rows into each independent cluster's part of B's mean less A's.
    """

    weights: Floats
    owners: NDArray[np.str_]
    numeric: Mask
    x: Floats
    contrast: csr_array
    signal: bool

    @cached_property
    def covariance(self) -> Floats:
        return self.x.T @ self.x / len(self.x)

    def within(self, names: Collection[str]) -> Floats:
        """Return the weights of some columns alone. Those stand in for the others where they can.

        Regressing the others' terms on them keeps whatever cancelled in the whole sum cancelling.
        """
        kept = np.isin(self.owners, [*names])
        weights, near = self.weights * kept, kept & self.numeric
        if len(names) <= WIDE and len(weights) <= len(self.x):
            rows = self.covariance[near]
            weights[near] += np.linalg.lstsq(rows[:, near], rows @ (self.weights * ~kept))[0]
        return weights

    def evidence(self, names: Collection[str]) -> float:
        """Return Hotelling's score statistic of the phases, or else of the moduli, on those."""
        angles = np.outer(self.x @ self.within(names), ALONG).astype(np.float32)
        waves = np.cos(angles) + 1j * np.sin(angles)
        middle = np.abs(self.contrast).sum(axis=0) @ waves / 2
        turned = (waves - middle) * middle.conj()
        terms = self.contrast @ (turned.imag if self.signal else turned.real)
        return float(terms.sum(axis=0) @ np.linalg.lstsq(terms, np.ones(len(terms)))[0])


def narrowed(
    found: Rejection, signal: bool, held_out: Mask, known: Collection[str]
) -> Rejection | None:
    """Confine a direction to the columns that it needs, by backward elimination.

    Return None if no difference is left without those that are `known` to have changed. The random
    groups that were `held_out` from the search are what it is judged on.
    """
    if not (direction := _direction(found, signal, held_out)):
        return None
    owners = direction.owners
    names = [name for name in dict.fromkeys(owners[direction.weights != 0]) if name not in known]
    best = direction.evidence(names) if names else 0.0
    clear = best > chdtri(len(ALONG), _LEVEL)
    if not clear and (known or not names):
        return None
    if clear and len(names) <= WIDE:
        left = {name: direction.evidence({*names} - {name}) for name in names}
        for name in sorted(names, key=left.__getitem__, reverse=True):
            others = [each for each in names if each != name]
            if (rest := direction.evidence(others)) >= _KEPT * best:
                names, best = others, max(best, rest)
    weights = direction.within(names)
    order = np.argsort(-(sizes := weights**2 * direction.x.var(axis=0)))
    if len(names) > WIDE:  # its many small terms are left out, up to a tenth of the variance
        weights[order[::-1][sizes[order[::-1]].cumsum() < np.var(direction.x @ weights) / 10]] = 0
    columns = tuple(dict.fromkeys(owners[order][weights[order] != 0].tolist()))
    return found._replace(columns=columns, frequencies=np.outer(ALONG, weights))


def _direction(found: Rejection, signal: bool, held_out: Mask) -> _Direction | None:
    problem, groups = found.sums.rows, found.sums.random_groups
    assert problem is not None
    assert groups.of_row is not None
    rows = np.flatnonzero(held_out[groups.of_row])
    x = problem.adjusted.encoded(rows := rows[spread_rows(len(rows), _ROWS)])
    encoding, weights = problem.adjusted.encoding, found.frequencies[0] / ALONG[0]
    complete = (np.abs(x[:, weights != 0]) < 1e99).all(axis=1)
    x, rows = np.nan_to_num(x[complete]).clip(-10, 10), rows[complete]
    sample, balanced = problem.design.sample[rows], problem.design.balanced()
    shares = np.ones(len(rows)) if balanced is None else balanced[rows]
    if not (totals := np.bincount(sample, shares, 2)).all():
        return None
    owners = np.array(encoding.owners)
    for name in encoding.levels:  # indicators add up to 1, so a weight that all share says nothing
        own = owners == name
        weights[own] -= np.mean(x[:, own] @ weights[own])
    cluster = groups.bootstrap_cluster[groups.of_row[rows]]
    contrast = csr_array(
        ((2.0 * sample - 1) * shares / totals[sample], (cluster, range(len(rows))))
    )
    numeric = np.arange(encoding.width) < len(encoding.numeric)
    return _Direction(weights, owners, numeric, x - x.mean(axis=0), contrast, signal)
