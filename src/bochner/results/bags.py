"""What is measured of a model on bags: its held-out scores, and the moduli of its embeddings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bochner._arrays import Floats

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """`by_split[model][metric]` has a row for each split and a column for each of `noises`."""

    noises: tuple[float, ...]
    by_split: Mapping[str, Mapping[str, Floats]]

    @property
    def metrics(self) -> list[str]:
        """The metrics' names, the main one first."""
        return list(next(iter(self.by_split.values())))

    def to_dict(self) -> dict[str, Any]:
        """Return the mean scores without noise and, if noise was added, at each ratio."""
        curves = {m: {k: self.mean(m, k).tolist() for k in self.metrics} for m in self.by_split}
        clean = {m: {k: values[0] for k, values in curve.items()} for m, curve in curves.items()}
        noisy = {"noise_curve": {"noise": list(self.noises), "scores": curves}}
        return {"scores": clean, **(noisy if len(self.noises) > 1 else {})}

    def mean(self, model: str, metric: str) -> Floats:
        """Average over the splits. An RMSE is averaged as its square."""
        power = 2 if metric.startswith("rmse") else 1
        return np.mean(self.by_split[model][metric] ** power, axis=0) ** (1 / power)


@dataclass(frozen=True, eq=False, repr=False)
class Moduli:
    """|φ(ω)| for each bag and frequency, from 0 to 1. Each array has shape (bags, frequencies).

    Attributes
    ----------
    random, learned
        At the frequencies that the network started from, and at those it ended with.
    random_noisy, learned_noisy
        The same, with noise of ratio up to `noise` on the bags.
    """

    random: Floats
    learned: Floats
    random_noisy: Floats
    learned_noisy: Floats
    noise: float

    def __repr__(self) -> str:
        arrays = (item for item in vars(self).items() if item[0] != "noise")
        return f"Moduli(medians: {', '.join(f'{k}={np.median(v):.2f}' for k, v in arrays)})"

    def plot(self) -> "Figure":
        """Draw histograms of random against learned frequencies, on clean and on noisy bags."""
        from bochner.report.bags import histograms

        return histograms({"": self})
