"""A posterior as weighted draws."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from bochner._arrays import Floats
from bochner._errors import check_count, check_level
from bochner._random import Seed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LEVELS = 100  # a parameter with fewer values is discrete


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """Weighted draws of the parameters.

    Attributes
    ----------
    draws, weights
        Shape (n,) or (n, parameters), as the prior gives them; and n weights that sum to 1.
    names
        The parameters, if the prior is a dict.
    fit_pvalue
        The share of simulations that lie as far from their nearest neighbour as the observed rows
        do. A small value says that the model cannot produce the data, whatever its parameters.
    n_simulations, failures
        How many simulations ran, and how many failed for each reason.
    """

    draws: Floats
    weights: Floats
    names: tuple[str, ...] = ()
    fit_pvalue: float = 1.0
    n_simulations: int = 0
    failures: Mapping[str, int] = field(default_factory=dict)

    @property
    def n_failed(self) -> int:
        return sum(self.failures.values())

    @property
    def effective_sample_size(self) -> float:
        """1 / Σ weight²: the number of equally weighted draws that would be as precise."""
        return float(1 / (self.weights @ self.weights))

    @property
    def mean(self) -> Floats:
        return self.weights @ self.draws

    @property
    def sd(self) -> Floats:
        return np.sqrt(self.weights @ (self.draws - self.mean) ** 2)

    def quantile(self, q: ArrayLike) -> Floats:
        """Return the quantiles `q` of each parameter."""
        levels = np.asarray(q, np.float64)
        return np.quantile(self.draws, levels, axis=0, weights=self.weights, method="inverted_cdf")

    def interval(self, level: float = 0.9) -> tuple[Floats, Floats]:
        """Return the lower and upper ends of each parameter's central credible interval."""
        check_level(level)
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    def sample(self, n: int, rng: Seed = None) -> Floats:
        """Return n distinct draws of equal weight, of shape (n, parameters).

        Each is a weighted draw, moved part of the way to its nearest neighbour. So it stays among
        the prior's own draws, and a parameter that is a count stays whole.
        """
        check_count("n", n)
        generator, table = np.random.default_rng(rng), self.draws.reshape(len(self.draws), -1)
        distinct, z = np.unique(table, axis=0), generator.choice(table, n, p=self.weights)
        unit = np.where(np.atleast_1d(self.sd) > 0, self.sd, 1.0)
        nearest = KDTree(distinct / unit).query(z / unit, [min(2, len(distinct))])[1][:, 0]
        whole = (distinct % 1 == 0).all(axis=0) | [len(set(c)) < _LEVELS for c in distinct.T]
        return z + ~whole * generator.uniform(0, 0.5, (n, 1)) * (distinct[nearest] - z)

    def plot(self, truth: ArrayLike | None = None) -> "Figure":
        """Draw each parameter and each pair of them, with the `truth` if you know it."""
        from bochner.report.posterior import corner

        return corner(self, truth)

    def __repr__(self) -> str:
        mean, sd = (np.array2string(np.asarray(v), precision=3) for v in (self.mean, self.sd))
        return (
            f"Posterior(mean={mean}, sd={sd}, "
            f"effective_sample_size={self.effective_sample_size:.0f}, n_failed={self.n_failed})"
        )


def parameter_names(posterior: Posterior) -> tuple[str, ...]:
    return posterior.names or tuple(f"parameter {j}" for j in range(np.size(posterior.mean)))
