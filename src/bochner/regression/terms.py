"""The terms of an additive model. Each is a set of features that stands for one kind of effect."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats
from bochner._compute.fourier import fourier_rows
from bochner.kernels import Gaussian


@dataclass(frozen=True, eq=False)
class Term(ABC):
    """Features of the inputs. `least` is the least variance that their effect is given."""

    least: float = field(default=1.0, kw_only=True)

    @abstractmethod
    def features(self, inputs: Floats) -> Floats: ...

    def gram(self, x: Floats, y: Floats) -> Floats:
        return self.features(x).astype(np.float64) @ self.features(y).T


@dataclass(frozen=True, eq=False)
class Lines(Term):
    """A slope for each of some `columns`. For indicators, that is a mean for each level."""

    columns: NDArray[np.intp]
    scale: float = 1.0

    def features(self, inputs: Floats) -> Floats:
        return np.c_[self.scale * inputs[:, self.columns], np.ones(len(inputs))].astype(np.float32)


class Scale(NamedTuple):
    bandwidth: float
    n_frequencies: int
    least_variance: float


@dataclass(frozen=True, eq=False)
class Curves(Term):
    """The mean of Gaussian kernels on `inputs @ view` over the views, by Fourier features."""

    views: Sequence[Floats]
    kernel: Gaussian
    frequencies: Floats

    @classmethod
    def draw(cls, views: Sequence[Floats], scale: Scale, rng: np.random.Generator) -> "Curves":
        kernel, m = Gaussian(scale.bandwidth), scale.n_frequencies
        drawn = np.vstack([kernel.frequencies(m, v.shape[1], rng=rng) @ v.T for v in views])
        return cls(views, kernel, drawn, least=scale.least_variance)

    def features(self, inputs: Floats) -> Floats:
        return _fourier(inputs, self.frequencies) * np.float32(len(self.frequencies) ** -0.5)

    def gram(self, x: Floats, y: Floats) -> Floats:
        return np.mean([self.kernel.gram(x @ view, y @ view) for view in self.views], axis=0)


@dataclass(frozen=True, eq=False)
class Steps(Term):
    """Indicators of boxes, whose corners `low` and `high` have shape (boxes, inputs)."""

    low: Floats
    high: Floats

    @classmethod
    def of_tree(cls, tree: Any) -> "Steps":
        """Return the nodes of a fitted scikit-learn tree, and their last one and two cuts alone.

        Without the cuts above them, those can stand for effects that add up.
        """
        high = np.full((3, tree.node_count, tree.n_features), np.inf)
        low = -high
        for node in np.flatnonzero(tree.children_left >= 0):  # parents come before their children
            left, right, j = tree.children_left[node], tree.children_right[node], tree.feature[node]
            for corner in (low, high):
                corner[:2, left] = corner[:2, right] = corner[[0, 2], node]
            high[:, left, j] = low[:, right, j] = tree.threshold[node]
        return cls(*(corner[:, 1:].reshape(-1, tree.n_features) for corner in (low, high)))

    @classmethod
    def joined(cls, parts: Sequence["Steps"]) -> "Steps":
        corners = np.vstack([np.hstack([each.low, each.high]) for each in parts])
        return cls(*np.hsplit(np.unique(corners, axis=0), 2))

    def take(self, boxes: NDArray[Any]) -> "Steps":
        return Steps(self.low[boxes], self.high[boxes])

    def features(self, inputs: Floats) -> Floats:
        inside = np.ones((len(self.low), len(inputs)), bool)
        for box, j in np.argwhere(np.isfinite(self.low) | np.isfinite(self.high)):
            inside[box] &= (inputs[:, j] > self.low[box, j]) & (inputs[:, j] <= self.high[box, j])
        return inside.T.astype(np.float32)


@dataclass(frozen=True, eq=False)
class Border(Term):
    """An indicator of one side of a slanted or curved border, in `inputs @ axes`."""

    axes: Floats
    normal: Floats
    offset: float

    @staticmethod
    def lift(z: Floats) -> Floats:
        """Return coordinates of like spread, in which planes and upright ellipses are both flat."""
        return np.c_[z, (z.clip(-3, 3) ** 2 - 1) / 2**0.5]

    def features(self, inputs: Floats) -> Floats:
        inside = self.lift(inputs @ self.axes) @ self.normal > self.offset
        return inside[:, None].astype(np.float32)


class ModelMatrix:
    """The features of several terms side by side, unscaled. All sines come from one pass.

    `member` has a row for each feature, with its squared scale in the column of its term.
    """

    def __init__(self, terms: Sequence[Term], inputs: Floats) -> None:
        curves = {i: b.frequencies for i, b in enumerate(terms) if isinstance(b, Curves)}
        self.others = [term for i, term in enumerate(terms) if i not in curves]
        self.frequencies = np.vstack([inputs[:0], *curves.values()])
        own = np.eye(len(terms))
        fourier = [np.tile(own[i] / len(each), (len(each), 1)) for i, each in curves.items()]
        rest = [
            np.tile(own[i], (term.features(inputs[:1]).shape[1], 1))
            for i, term in enumerate(terms)
            if i not in curves
        ]
        self.member = np.vstack([*fourier, *fourier, *rest])

    def __call__(self, inputs: Floats) -> Floats:
        fourier = [_fourier(inputs, self.frequencies)] if len(self.frequencies) else []
        return np.hstack([*fourier, *(term.features(inputs) for term in self.others)])


def _fourier(inputs: Floats, frequencies: Floats) -> Floats:
    used = np.union1d(0, np.flatnonzero(frequencies.any(axis=0)))
    return fourier_rows(inputs[:, used], frequencies[:, used], n_jobs=1)
