"""What is measured of a model on bags: its held-out scores, and the moduli of its embeddings."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LEVEL = 0.95  # of the intervals of scores and of leads


def power_of(metric: str) -> int:
    """Return the power of a metric that is a mean over bags: an RMSE is averaged as its square."""
    return 2 if metric.startswith("rmse") else 1


@dataclass(frozen=True)
class Lead:
    """By how much one model's score is better than another's, with a two-sided paired test."""

    lead: float
    low: float
    high: float
    pvalue: float

    @property
    def verdict(self) -> str:
        return "ahead" if self.low > 0 else "behind" if self.high < 0 else "within chance"


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """Held-out scores, by model and then by metric. Arrays have a column for each of `noises`.

    Their rows are the splits in `by_split`, the held-out bags in `by_bag` and `labels`, and the
    two ends in `intervals`. `leads` are those of the first model over each of the others.
    """

    noises: tuple[float, ...]
    by_split: Mapping[str, Mapping[str, Floats]]
    by_bag: Mapping[str, Mapping[str, Floats]] = field(default_factory=dict)
    labels: NDArray[Any] = field(default_factory=lambda: np.empty(0))
    intervals: Mapping[str, Mapping[str, Floats]] = field(default_factory=dict)
    leads: Mapping[str, Mapping[str, list[Lead]]] = field(default_factory=dict)

    @property
    def metrics(self) -> list[str]:
        """The metrics' names, the main one first."""
        return list(next(iter(self.by_split.values())))

    def to_dict(self) -> dict[str, Any]:
        """Return scores, intervals and leads without noise and, if any was added, at each ratio."""
        means = {m: {k: self.mean(m, k).tolist() for k in self.metrics} for m in self.by_split}
        curves = {
            "scores": means,
            "intervals": _each(self.intervals, lambda ends: ends.T.tolist()),
            "leads": _each(self.leads, lambda own: [vars(v) | {"verdict": v.verdict} for v in own]),
        }
        clean = {name: _each(curve, lambda values: values[0]) for name, curve in curves.items()}
        noisy = {"noise_curve": {"noise": list(self.noises), **curves}}
        return {**clean, "level": LEVEL, **(noisy if len(self.noises) > 1 else {})}

    def differs(self, model: str, metric: str) -> list[bool]:
        """Say at each level of noise whether a model differs from the first one beyond chance."""
        if model not in self.leads:
            return [False] * len(self.noises)
        return [lead.pvalue < 1 - LEVEL for lead in self.leads[model][metric]]

    def mean(self, model: str, metric: str) -> Floats:
        """Average over the splits."""
        power = power_of(metric)
        return np.mean(self.by_split[model][metric] ** power, axis=0) ** (1 / power)


def _each(table: Mapping[str, Mapping[str, Any]], change: Callable[[Any], Any]) -> dict[str, Any]:
    return {model: {key: change(v) for key, v in own.items()} for model, own in table.items()}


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
