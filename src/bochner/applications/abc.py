"""Approximate Bayesian computation: a posterior for a model that can only be simulated."""

import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from scipy import special
from sklearn.neighbors import NearestNeighbors

from bochner._compute.threads import count_threads
from bochner._errors import DataWarning, InputError, check_choice, check_count
from bochner._progress import track
from bochner.applications.posterior import Posterior
from bochner.applications.simulation import Floats, Prior, Simulator, inside
from bochner.data.bags import Bags
from bochner.data.matching import usable_rows
from bochner.data.table import as_table
from bochner.kernels import Gaussian, median_distance
from bochner.learn.estimators import BagRegressor
from bochner.learn.features import FourierFeatures, PhaseFeatures

MAX_CELLS = 200_000_000  # all simulations are held at once
_PILOTS = 4  # at most; each takes an eighth of the simulations
_REFERENCE = 100_000  # draws that measure a box's share of the prior
_LEAST_RUNS = 20
_FREQUENCIES = 128
_NARROW, _WIDE = 0.7, 0.85  # n simulations keep an effective size of n to these powers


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
    rng: np.random.Generator | int | None = None,
) -> Posterior:
    """Infer the parameters of a simulator from observed rows, without a likelihood.

    Draws from the prior are weighted by how much their simulated rows resemble the observed ones.
    Pilot rounds first cut the prior down to a box around the posterior, so that few simulations
    are wasted. A local linear regression then corrects each draw for the gap that is left. Time and
    memory are linear in the simulated cells.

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
        Numeric rows. Their order is ignored.
    method
        "regression" compares the predictions of a `BagRegressor` that is trained on the
        simulations (semi-automatic ABC). "discrepancy" weighs by exp(−D/ε), where D is MMD² or
        the phase discrepancy (K2-ABC). It is quicker and less precise, and can show several modes.
    features
        "fourier" takes the simulator at its word. "phase" allows the observed rows extra symmetric
        noise, and so learns nothing from their spread.
    n_jobs
        Processes that simulate; None means one for each core. The result does not depend on it.

    References
    ----------
    Park, Jitkrittum and Sejdinovic, "K2-ABC", AISTATS 2016. Fearnhead and Prangle, "Constructing
    summary statistics for approximate Bayesian computation", JRSS B 2012. Beaumont, Zhang and
    Balding, "Approximate Bayesian computation in population genetics", Genetics 2002.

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
    table = table.take(usable_rows(table, "`observed`", nan_policy=nan_policy, least=2))
    if (cells := n_simulations * len(table) * len(table.names)) > MAX_CELLS:
        raise InputError(
            f"The simulations would hold {cells:,} cells, above the limit of {MAX_CELLS:,}. "
            "Lower `n_simulations`, or observe and simulate fewer rows."
        )
    generator, source, n_workers = np.random.default_rng(rng), Prior(prior), count_threads(n_jobs)
    model = Simulator.like(simulator, table, add_noise=features == "phase")
    judge = _Judge(model.encoding.transform(table), method, features, n_workers, generator)

    box, draws, runs, failures = _simulate(source, model, judge, n_simulations, progress)
    found, pvalue = judge.weigh(draws, runs), judge.fit_pvalue(runs)
    if failures:
        message = f"{_describe(failures, n_simulations)} The posterior leaves those draws out."
        warnings.warn(message, DataWarning, stacklevel=2)
    judge.warn(runs, pvalue)
    ends = found.quantile([0.01, 0.99]).reshape(2, -1)
    if np.any(np.abs(box - ends) < 0.03 * (ends[1] - ends[0])):
        message = (
            "The pilot rounds may have cut off part of the posterior, so do not trust it. Raise "
            "`n_simulations`, or choose a prior in whose tail the data does not lie."
        )
        warnings.warn(message, DataWarning, stacklevel=2)
    names = tuple(prior) if isinstance(prior, Mapping) else ()
    return Posterior(found.draws, found.weights, names, pvalue, n_simulations, dict(failures))


@dataclass(frozen=True)
class _Judge:
    """Compares simulations with the observed rows. All are on the observed rows' scales."""

    observed: Floats
    method: str
    features: str
    n_jobs: int
    rng: np.random.Generator

    def weigh(self, draws: Floats, runs: list[Any]) -> Posterior:
        table = draws.reshape(len(draws), -1)
        if self.method == "regression":
            gaps, power = self._learned_gaps(table, runs), _WIDE
        else:
            embedded = self._embed(runs)
            gaps, power = embedded[1:] - embedded[0], _NARROW
        distances = (gaps**2).sum(axis=1)
        adjusted = _adjust(table, gaps, _soft_weights(distances, len(runs) ** _WIDE))
        weights = _soft_weights(distances, len(runs) ** power)
        return Posterior(adjusted.reshape(draws.shape), weights)

    def _learned_gaps(self, draws: Floats, runs: list[Any]) -> Floats:
        """Return the parameters predicted from each simulation, less those from the observed."""
        model = BagRegressor(
            features=self.features,
            center=False,
            n_frequencies=_FREQUENCIES,
            random_state=self.rng,
            n_jobs=self.n_jobs,
        ).fit(Bags(runs), draws)
        # Held-out predictions, because the observed rows were not in the training set either.
        gaps = model.loo_predictions_ - model.predict([self.observed])
        return gaps / np.where(np.ptp(draws, axis=0) > 0, draws.std(axis=0), np.inf)

    def fit_pvalue(self, runs: list[Any]) -> float:
        nearest = NearestNeighbors(n_neighbors=1).fit(self._embed(runs)).kneighbors()[0]
        return float(np.mean(nearest >= nearest[0] - 1e-6))

    def warn(self, runs: list[Any], pvalue: float) -> None:
        size, wanted = np.median([len(rows) for rows in runs]), len(self.observed)
        if not 0.8 < size / wanted < 1.25:
            message = (
                f"The simulations have about {size:,.0f} rows and `observed` has {wanted:,}, so "
                "the posterior has the wrong width. Simulate as many rows as were observed."
            )
            warnings.warn(message, DataWarning, stacklevel=3)
        elif pvalue <= max(0.005, 1 / (len(runs) + 1)):
            message = (
                f"No simulation resembles `observed` (p = {pvalue:.1g}), so do not trust the "
                "posterior. Check the prior and the simulator."
            )
            hint = ' If the data are only noisier, pass features="phase".'
            warnings.warn(message + hint * (self.features != "phase"), DataWarning, stacklevel=3)

    def _embed(self, runs: list[Any]) -> Floats:
        """Return the features of the observed rows, and then those of each simulation."""
        phase = self.features == "phase"
        transformer = (PhaseFeatures if phase else FourierFeatures)(
            kernel=Gaussian((2 if phase else 1) * median_distance(self.observed)),
            n_frequencies=_FREQUENCIES,
            random_state=self.rng,
            n_jobs=self.n_jobs,
        )
        return transformer.fit([self.observed]).transform(Bags([self.observed, *runs]))


def _simulate(
    prior: Prior, model: Simulator, judge: _Judge, count: int, progress: bool
) -> tuple[Floats, Floats, list[Any], Counter[str]]:
    """Run all rounds. Return the final box, the draws in it, their rows, and the failures."""
    rng, pilot_size = judge.rng, max(count // 8, 100)
    pilots, left = min(_PILOTS, count // 2 // pilot_size), count
    reference, box = prior.draw(_REFERENCE, rng), np.array([[-np.inf], [np.inf]])
    draws, failures = reference[:0], Counter[str]()
    runs: list[Any] = []
    while left:
        new = prior.draw_within(box, pilot_size if pilots else left, rng)
        outputs = model.run([prior.argument(draw) for draw in new], rng, judge.n_jobs)
        title = "Simulating a pilot round" if pilots else "Simulating"
        results = list(track(outputs, title, show=progress, total=len(new)))
        failures.update(each for each in results if isinstance(each, str))
        worked = [not isinstance(each, str) for each in results]
        draws, runs = np.concatenate([draws, new[worked]]), [*runs, *compress(results, worked)]
        left -= len(new)
        if len(runs) < (1 if left else _LEAST_RUNS):
            raise InputError(_describe(failures, count - left))
        if pilots and len(runs) >= _LEAST_RUNS:
            pilot = judge.weigh(draws, runs)
            if judge.fit_pvalue(runs) <= 0.02:  # so far out, a correction would be a wild guess
                pilot = Posterior(draws[np.argsort(-pilot.weights)[:10]], np.full(10, 0.1))
            old, box = box, _next_box(box, draws, pilot, reference)
            # Earlier draws in the new box are draws from the prior cut down to it, unless it grew.
            kept = inside(box, draws) & inside(old, box).all()
            draws, runs = draws[kept], list(compress(runs, kept))
            if kept.mean() > 0.8:  # another round would gain little
                pilots = 0
        pilots = max(pilots - 1, 0)
    return box, draws, runs, failures


def _soft_weights(distances: Floats, size: float) -> Floats:
    """Return weights ∝ exp(−distance/ε), with about the least ε that keeps this effective size."""
    excess = distances - distances.min()
    for epsilon in np.geomspace(1e-12, 1e3, 400) * (excess.max() or 1.0):
        weights = special.softmax(-excess / epsilon)
        if size * (weights @ weights) <= 1:
            break
    return weights


def _adjust(draws: Floats, gaps: Floats, weights: Floats) -> Floats:
    """Move each draw to where it would be if its summaries were the observed ones."""
    root = np.sqrt(weights)[:, None]
    u, s, vt = np.linalg.svd(root * (gaps - weights @ gaps), full_matrices=False)
    # Only the leading directions, with a dozen draws for each: the rest would be fitted to chance.
    k = min(np.count_nonzero(s > 0.03 * s[0] + 1e-9), int(1 / (weights @ weights) / 12))
    spread = root * (draws - weights @ draws)
    along = u[:, :k].T @ spread
    # A line that explains little is no use, and would smear a posterior with several modes.
    useful = (along**2).sum(axis=0) > 0.15 * (spread**2).sum(axis=0)
    moved = draws - gaps @ (vt[:k].T / s[:k]) @ along * useful
    return np.column_stack([*map(_snap, moved.T, draws.T)])


def _snap(values: Floats, drawn: Floats) -> Floats:
    """Reflect values into the drawn range, and round each to the nearest that the prior gave.

    So a variance stays positive and a count stays whole.
    """
    allowed = np.unique(drawn)
    edges = (allowed[1:] + allowed[:-1]) / 2
    values = np.maximum(values, 2 * allowed[0] - values)
    return allowed[np.searchsorted(edges, np.minimum(values, 2 * allowed[-1] - values))]


def _next_box(box: Floats, draws: Floats, pilot: Posterior, reference: Floats) -> Floats:
    """Return a box that holds the pilot's posterior, with a wide margin.

    It must also hold some of the prior draws `reference`, or rejection would take too long.
    """
    low, high = pilot.quantile([0.01, 0.99]).reshape(2, -1)
    width = np.where(high > low, high - low, np.inf)
    # A posterior that reaches the outermost draws may go on beyond them, so that side is left open.
    first, last = np.quantile(draws, [0.02, 0.98], axis=0).reshape(2, -1)
    for margin in np.outer(0.5 * 1.5 ** np.arange(12), width):
        lower = np.where(low <= first, -np.inf, np.maximum(box[0], low - margin))
        upper = np.where(high >= last, np.inf, np.minimum(box[1], high + margin))
        if inside(new := np.array([lower, upper]), reference).sum() >= 10:
            return new
    return box


def _describe(failures: Counter[str], n_run: int) -> str:
    reason = failures.most_common(1)[0][0].rstrip(".")
    return f"{failures.total():,} of {n_run:,} simulations failed, for example with {reason}."
