"""A posterior as weighted draws."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from bochner._errors import InputError
from bochner.applications.simulation import Floats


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
        if not 0 < level < 1:
            raise InputError(f"`level` must be between 0 and 1, such as 0.9; got {level!r}.")
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    def __repr__(self) -> str:
        mean, sd = (np.array2string(np.asarray(v), precision=3) for v in (self.mean, self.sd))
        return (
            f"Posterior(mean={mean}, sd={sd}, "
            f"effective_sample_size={self.effective_sample_size:.0f}, n_failed={self.n_failed})"
        )
