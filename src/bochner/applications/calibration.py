"""Checking posteriors on data whose parameters are known."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from bochner._arrays import Floats
from bochner._errors import DataWarning, InputError, check_count, check_level
from bochner._progress import track
from bochner._random import Seed
from bochner.applications.abc import approximate_posterior
from bochner.applications.simulation import Prior
from bochner.results.posterior import parameter_names


@dataclass(frozen=True, eq=False, repr=False)
class PosteriorCheck:
    """Where the true parameters fell in their posteriors.

    Attributes
    ----------
    ranks
        The share of each posterior below the truth: shape (checks, parameters). These are uniform
        if the posteriors are right.
    sharpness
        Each parameter's median posterior sd over the prior's. The prior itself would pass the
        check, and have 1 here.
    """

    names: tuple[str, ...]
    ranks: Floats
    sharpness: Floats

    def coverage(self, level: float = 0.9) -> Floats:
        """Return how often each parameter's central interval held the truth."""
        check_level(level)
        return np.mean(np.abs(2 * self.ranks - 1) <= level, axis=0)

    @property
    def pvalue(self) -> float:
        """Of uniform ranks: Kolmogorov's tests for a bias and for a wrong width, by Bonferroni."""
        both = np.hstack([self.ranks, np.abs(2 * self.ranks - 1)]).T
        return float(min(1, len(both) * min(stats.kstest(u, "uniform").pvalue for u in both)))

    def __repr__(self) -> str:
        verdict = "are not calibrated" if self.pvalue <= 0.05 else "show no sign of miscalibration"
        lines = (
            f"  {name}: 90% intervals cover {covered:.0%}; the sd is {sharp:.2g} of the prior's"
            for name, covered, sharp in zip(
                self.names, self.coverage(), self.sharpness, strict=True
            )
        )
        return "\n".join(
            [f"{len(self.ranks)} posteriors {verdict} (p = {self.pvalue:.2g}).", *lines]
        )


def check_posterior(
    prior: Any,
    simulator: Callable[[Any, np.random.Generator], Any],
    *,
    n_checks: int = 50,
    observe: Callable[[Any, np.random.Generator], Any] | None = None,
    progress: bool = False,
    rng: Seed = None,
    **options: Any,
) -> PosteriorCheck:
    """Find out whether `approximate_posterior` can be trusted on your simulator.

    Each check draws parameters from the prior, simulates data, and infers the parameters back
    (simulation-based calibration; Talts et al., 2018). So it takes `n_checks` times as long.

    Parameters
    ----------
    observe
        Makes the data in the simulator's place, to see what a flaw such as extra noise would do.
    **options
        Those of `approximate_posterior`.

    Examples
    --------
    >>> simulator = lambda mean, rng: rng.normal(mean, 1.0, 20)
    >>> check = check_posterior(stats.norm(), simulator, n_checks=5, n_simulations=200, rng=0)
    >>> check.sharpness.round(1)
    array([0.2])
    """
    check_count("n_checks", n_checks, least=5)
    generator, source = np.random.default_rng(rng), Prior(prior)
    if not callable(observe := observe or simulator):
        raise InputError(f"A simulator must be a function (parameters, rng); got {observe!r}.")
    ranks, sds = [], []
    truths = source.draw(n_checks, generator).reshape(n_checks, -1)
    for truth in track(truths, "Checking", show=progress, total=n_checks):
        data = observe(source.argument(truth), generator)
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            found = approximate_posterior(prior, simulator, data, rng=generator, **options)
        draws = found.draws.reshape(len(found.draws), -1)
        share_of_ties = generator.random(len(truth))
        ranks.append(found.weights @ ((draws < truth) + share_of_ties * (draws == truth)))
        sds.append(np.atleast_1d(found.sd))
    prior_sds = source.draw(10_000, generator).std(axis=0).clip(1e-300)
    return PosteriorCheck(
        parameter_names(found), np.array(ranks), np.median(sds, axis=0) / prior_sds
    )
