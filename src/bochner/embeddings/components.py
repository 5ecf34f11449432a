"""Principal components of wide data, and frequencies along them.

Scaling each pixel or dimension on its own turns the dead ones into noise. Components of the pooled
rows, in their shared unit, keep what varies together. They use no labels, so tests stay exact.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats, Mask, narrow, spans
from bochner.data.encoding import Encoding
from bochner.data.table import About
from bochner.data.vectors import WIDE, VectorColumns, vectors_among

MOST = 64
_RUN = 64  # rows or columns at a time, whose copies stay in the cache
_FEWEST_PARTS = 8  # a shorter vector is seen well enough by its parts
_FREQUENCY = 0.5  # for each sd, at which a phase is nearly the mean


@dataclass(frozen=True, eq=False)
class View:
    """Encoded `columns` that are looked at together: a vector's, or those of no declared vector.

    `units` puts a presumed vector back on its own scale.
    """

    vector: VectorColumns | None
    columns: NDArray[np.intp]
    units: Floats

    @property
    def is_wide(self) -> bool:
        return self.vector is not None or len(self.columns) >= WIDE

    def components(self, rows: Floats, rng: np.random.Generator) -> "Components":
        """Fit to encoded rows, passing over those that lack a cell."""
        runs = (rows[run].take(self.columns, axis=1) * self.units for run in spans(len(rows), _RUN))
        found = principal_components(np.vstack([narrow(x[complete(x)]) for x in runs]), MOST, rng)
        axes = np.zeros((rows.shape[1], len(found.sds)))
        axes[self.columns] = found.axes * self.units[:, None]
        return Components(axes, found.sds)


@dataclass(frozen=True, eq=False)
class Components:
    """The `axes` turn rows into scores with an sd of 1. Before that, they had the `sds`."""

    axes: Floats
    sds: Floats

    def places(self, rows: Floats) -> Floats:
        """Return coordinates for distances: halfway between the data's own and whitened ones.

        In the former a few components drown the rest, and in the latter noise counts as much.
        All get a length of 1, since rows near the centre would be everyone's neighbours.
        """
        axes, runs = self.axes * self.sds**0.5, (rows[run] for run in spans(len(rows)))
        scores = np.vstack([np.where(np.isnan(each), 0, each) @ axes for each in runs])
        scores -= np.median(scores, axis=0)
        return scores / np.linalg.norm(scores, axis=1, keepdims=True).clip(1e-12)


def complete(rows: Floats) -> Mask:
    """Say which encoded rows lack no cell. Encoding clips infinite ones."""
    return np.maximum(rows.max(axis=1), -rows.min(axis=1)) < np.float64(1e90)


def views_of(encoding: Encoding, details: Mapping[str, About]) -> list[View]:
    """Return the vectors' views, and then that of the other columns if there are any."""
    place, scale = {name: j for j, name in enumerate(encoding.numeric)}, np.array(encoding.scale)
    views, others = [], np.ones(encoding.width, bool)
    for vector in vectors_among(encoding.numeric, details):
        if len(vector.parts) >= _FEWEST_PARTS:
            columns = np.array([place[name] for name in vector.parts])
            views.append(View(vector, columns, scale[columns] / scale[columns].max()))
            others[columns] = not vector.declared
    return views + [View(None, np.flatnonzero(others), np.ones(others.sum()))] * bool(others.any())


def principal_components(rows: Floats, most: int, rng: np.random.Generator) -> Components:
    """Return up to `most` components that are more than rounding. Outliers are pulled in first."""
    if len(rows) < 2:
        return Components(np.zeros((rows.shape[1], 0)), np.zeros(0))
    tame = narrow(rows)
    places = [len(rows) // 200, -1 - len(rows) // 200]
    ends = [np.sort(tame[:, run].T.copy())[:, places] for run in spans(rows.shape[1], _RUN)]
    tame = tame.clip(*np.vstack(ends).T.clip(-1e6, 1e6))
    tame -= tame.mean(axis=0)
    lengths, axes = _leading_axes(tame, min(most, *tame.shape), rng)
    kept = lengths > 1e-3 * lengths[0]
    sds = lengths[kept] / len(rows) ** 0.5
    return Components(axes[kept].T / sds, sds)


def _leading_axes(rows: Floats, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return singular values and axes, by subspace iteration (Halko, Martinsson and Tropp, 2011).

    scikit-learn has this too, but importing it takes longer than most comparisons do.
    """
    axes = rng.standard_normal((rows.shape[1], min(count + 10, *rows.shape)), np.float32)
    for _ in range(3):
        axes = np.linalg.qr(rows.T @ (rows @ axes)).Q
    scores = (rows @ axes).astype(np.float64)
    squares, turns = np.linalg.eigh(scores.T @ scores)
    return np.sqrt(squares.clip(0))[::-1][:count], (axes @ turns).T[::-1][:count]


def component_bank(fitted: Sequence[Components]) -> dict[str, NDArray[np.float64]]:
    """Return a block of frequencies for each wide view, with one along each of its components."""
    blocks = [np.pad(each.axes.T, [(0, MOST - len(each.sds)), (0, 0)]) for each in fitted]
    return {"components": _FREQUENCY * np.array(blocks)} if blocks else {}
