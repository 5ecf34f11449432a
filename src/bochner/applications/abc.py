"""Approximate Bayesian computation: a posterior for a model that can only be simulated."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from scipy import special

from bochner._arrays import Floats
from bochner._compute.threads import count_threads, serial_blas
from bochner._errors import DataWarning, InputError, check_choice, check_count
from bochner._progress import track
from bochner._random import Seed
from bochner.applications.described import Described
from bochner.applications.region import Likelihood, Region
from bochner.applications.simulation import Prior, Simulator
from bochner.data.matching import usable_rows
from bochner.data.table import as_table
from bochner.results.posterior import Posterior

MAX_CELLS = 200_000_000  # all simulations are held at once
_ROUNDS = 5
_LEAST_ROUND = 100
_LEAST_RUNS = 20
_DRAWS = 10_000
_MOST_DRAWS = 500_000
_LEAST_EFFECTIVE = 200
_AT_RIM = 0.1  # of the posterior


def approximate_posterior(
    prior: Any,
    simulator: Callable[[Any, np.random.Generator], Any],
    observed: Any,
    *,
    method: str = "regression",
    features: str = "fourier",
    n_simulations: int = 2000,
    nan_policy: str = "raise",
    n_jobs: int | None = 1,
    progress: bool = False,
    rng: Seed = None,
) -> Posterior:
    """Infer the parameters of a simulator from observed rows, without a likelihood.

    Each round simulates from the part of the prior that earlier ones left possible, reduces each
    simulation to a few statistics, and fits their likelihood. The last fit weighs draws of the
    prior. Time and memory are linear in the simulated cells.

    Parameters
    ----------
    prior
        A SciPy distribution; a function `(size, rng)` that returns shape (size,) or (size,
        parameters); or a dict of these, one for each independent parameter.
    simulator
        A function `(parameters, rng)` that returns as many rows as were observed. It gets a
        number, an array or a dict, according to the prior, and must draw only from `rng`. If it
        raises an error or returns a missing cell, that draw is counted and left out.
    observed
        Numeric rows, from one up. Their order is ignored. A flat list is one column, so write a
        single row as `[[a, b]]`.
    method
        "regression" learns the statistics, by predicting the parameters from each simulation's
        moments and mean embedding. "discrepancy" takes the leading components of those, in
        which simulations differ most, so it suits few columns.
    features
        "fourier" takes the simulator at its word. "phase" allows the observed rows extra symmetric
        noise, and so learns nothing from their spread.
    n_jobs
        Processes that simulate; None means one for each core. The result does not depend on it.

    References
    ----------
    Fearnhead and Prangle, "Constructing summary statistics for approximate Bayesian computation",
    JRSS B 2012. Deistler, Gonçalves and Macke, "Truncated proposals for scalable and hassle-free
    simulation-based inference", NeurIPS 2022.

    Examples
    --------
    >>> from scipy import stats
    >>> observed = np.random.default_rng(0).normal(3.0, 1.0, 100)
    >>> simulator = lambda mean, rng: rng.normal(mean, 1.0, 100)
    >>> posterior = approximate_posterior(
    ...     stats.norm(0, 5), simulator, observed, n_simulations=800, rng=0
    ... )
    >>> print(f"{posterior.mean:.1f} ± {posterior.sd:.1f}")
    3.1 ± 0.1
    """
    check_choice("method", method, ("regression", "discrepancy"))
    check_choice("features", features, ("fourier", "phase"))
    check_count("n_simulations", n_simulations, least=200)
    table = as_table(observed, "observed")
    if not table.names:
        raise InputError("`observed` has no columns; at least 1 is needed.")
    table = table.take(usable_rows(table, "`observed`", nan_policy=nan_policy, least=1))
    if (cells := n_simulations * len(table) * len(table.names)) > MAX_CELLS:
        raise InputError(
            f"The simulations would hold {cells:,} cells, above the limit of {MAX_CELLS:,}. "
            "Lower `n_simulations`, or observe and simulate fewer rows."
        )
    if features == "phase" and len(table) < 2:
        raise InputError('One row cannot show its noise, so features="phase" needs at least 2.')
    generator, source = np.random.default_rng(rng), Prior(prior)
    model = Simulator.like(simulator, table, add_noise=features == "phase")
    rows, region = model.encoding.transform(table), Region.whole(source, generator)
    rounds = _Rounds(source, model, rows, method, features, count_threads(n_jobs), progress)
    region, likelihood, described, runs, failures = rounds.run(region, n_simulations, generator)
    with serial_blas():
        found, weights = _weigh(region, likelihood, generator)
    pvalue = described.fit_pvalue()
    problems = [*_misfits(runs, len(rows), pvalue, features)]
    if not problems and weights @ region.at_rim(found) > _AT_RIM:
        problems.append(
            "Early rounds may have cut off part of the posterior, so do not trust it. Raise "
            "`n_simulations`, or choose a prior in whose tail the data does not lie."
        )
    if failures:
        problems.append(
            f"{_describe(failures, n_simulations)} The posterior leaves those draws out."
        )
    for problem in problems:
        warnings.warn(problem, DataWarning, stacklevel=2)
    names = tuple(prior) if isinstance(prior, Mapping) else ()
    found = found[:, 0] if source.is_scalar else found
    return Posterior(found, weights, names, pvalue, n_simulations, dict(failures))


@dataclass(frozen=True, eq=False)
class _Rounds:
    prior: Prior
    model: Simulator
    observed: Floats
    method: str
    features: str
    n_jobs: int
    progress: bool

    def run(
        self, region: Region, total: int, rng: np.random.Generator
    ) -> tuple[Region, Likelihood, Described, list[Floats], Counter[str]]:
        """Narrow the region in rounds. Return the last fit and its runs, and all failures."""
        n_rounds, failures = min(_ROUNDS, total // _LEAST_ROUND), Counter[str]()
        draws, runs, n_run = region.draws[:0], list[Any](), 0
        for size in map(len, np.array_split(range(total), n_rounds)):
            new, n_run = rng.choice(region.draws, size), n_run + size
            outputs = self.model.run([*map(self.prior.argument, new)], rng, self.n_jobs)
            results = list(track(outputs, "Simulating", show=self.progress, total=size))
            failures.update(each for each in results if isinstance(each, str))
            worked = [not isinstance(each, str) for each in results]
            draws, runs = np.vstack([draws, new[worked]]), [*runs, *compress(results, worked)]
            if len(runs) < _LEAST_RUNS:
                raise InputError(_describe(failures, n_run))
            with serial_blas():
                described = Described.of([self.observed, *runs], self.features, rng)
                learn, p = self.method == "regression", draws.shape[1]
                statistics = described.learned(draws) if learn else described.components(2 * p + 1)
                likelihood = Likelihood.fit(draws, statistics, rng)
                if n_run < total:
                    region = region.cut(likelihood).filled(_DRAWS, rng)
                    kept = region.holds(draws)
                    draws, runs = draws[kept], list(compress(runs, kept))
        return region, likelihood, described, runs, failures


def _weigh(
    region: Region, likelihood: Likelihood, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Weigh the prior's draws, or draw from the fitted posterior if it falls between them."""
    effective = 1 / np.sum(special.softmax(likelihood.log(region.draws)) ** 2)
    wanted = min(len(region.draws) * _DRAWS / effective, _MOST_DRAWS)
    draws = region.filled(int(wanted), rng).draws
    weights = special.softmax(likelihood.log(draws))
    if _LEAST_EFFECTIVE * (weights @ weights) <= 1:
        # A light draw is kept with a chance of its weight, and then stands for those that were not.
        kept = rng.random(len(draws)) < weights * _DRAWS
        weights = weights[kept].clip(1 / _DRAWS)
        return draws[kept], weights / weights.sum()
    values = likelihood.sample(_DRAWS, rng)
    return np.column_stack([*map(_snap, values.T, draws.T)]), np.full(_DRAWS, 1 / _DRAWS)


def _snap(values: Floats, drawn: Floats) -> Floats:
    """Reflect values into the drawn range, and round each to the nearest that the prior gave.

    So a variance stays positive and a count stays whole.
    """
    allowed = np.unique(drawn)
    edges = (allowed[1:] + allowed[:-1]) / 2
    values = np.maximum(values, 2 * allowed[0] - values)
    return allowed[np.searchsorted(edges, np.minimum(values, 2 * allowed[-1] - values))]


def _misfits(runs: list[Floats], wanted: int, pvalue: float, features: str) -> Iterator[str]:
    if not 0.8 < (size := np.median([*map(len, runs)])) / wanted < 1.25:
        yield (
            f"The simulations have about {size:,.0f} rows and `observed` has {wanted:,}, so "
            "the posterior has the wrong width. Simulate as many rows as were observed."
        )
    elif pvalue <= max(0.005, 1 / (len(runs) + 1)):
        hint = ' If the data are only noisier, pass features="phase".' * (features != "phase")
        yield (
            f"No simulation resembles `observed` (p = {pvalue:.1g}), so do not trust the "
            f"posterior. Check the prior and the simulator.{hint * (wanted > 1)}"
        )


def _describe(failures: Counter[str], n_run: int) -> str:
    reason = failures.most_common(1)[0][0].rstrip(".")
    return f"{failures.total():,} of {n_run:,} simulations failed, for example with {reason}."
