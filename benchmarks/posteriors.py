"""Posteriors, against exact ones and the reference draws of two standard problems."""

import time
import warnings

import numpy as np
from scipy import stats

import bochner as bo
from benchmarks.common import DATA, generators, header, main, row
from benchmarks.posterior_problems import PROBLEMS, c2st


def normal_mean(rng):
    """Return a prior, a simulator, observed rows, and the exact posterior's mean and sd."""
    prior, simulator = stats.norm(0, 3), lambda mean, rng: rng.normal(mean, 1, 100)
    x, variance = simulator(prior.rvs(random_state=rng), rng), 1 / (100 + 1 / 9)
    return prior, simulator, x, variance * x.sum(), variance**0.5


def poisson_rate(rng):
    prior, simulator = stats.gamma(2, scale=2), lambda rate, rng: rng.poisson(rate, 100)
    x = simulator(prior.rvs(random_state=rng), rng)
    exact = stats.gamma(2 + x.sum(), scale=1 / 100.5)
    return prior, simulator, x, exact.mean(), exact.std()


def mean_at_the_priors_edge(rng):
    prior, simulator = stats.uniform(0, 5), lambda mean, rng: rng.normal(mean, 1, 100)
    x = simulator(0, rng)
    exact = stats.truncnorm(-10 * x.mean(), np.inf, x.mean(), 0.1)
    return prior, simulator, x, exact.mean(), exact.std()


def normal_mean_and_variance(rng):
    def prior(size, rng):
        variance = 4 / rng.gamma(5, size=size)
        return np.column_stack([rng.normal(0, np.sqrt(variance)), variance])

    def simulator(theta, rng):
        return rng.normal(theta[0], theta[1] ** 0.5, 100)

    x = simulator(prior(1, rng)[0], rng)
    variance = stats.invgamma(55, scale=4 + (x @ x - x.sum() ** 2 / 101) / 2)
    means, sds = [x.sum() / 101, variance.mean()], [(variance.mean() / 101) ** 0.5, variance.std()]
    return prior, simulator, x, np.array(means), np.array(sds)


MODELS = normal_mean_and_variance, normal_mean, poisson_rate, mean_at_the_priors_edge


def conjugate(options):
    """Error of the posterior mean, in exact sds, and the ratio of sds. 100 rows, defaults."""
    header("model", "method", "mean: median", "worst", "sd: least", "most", "both met", "ESS")
    for model in MODELS:
        for method in ("regression", "discrepancy"):
            errors, ratios, sizes = [], [], []
            for rng in generators(options, model.__name__, 20):
                *problem, mean, sd = model(rng)
                found = bo.approximate_posterior(*problem, method=method, rng=rng)
                errors.append(np.max(np.abs(found.mean - mean) / sd))
                ratios.append(np.atleast_1d(found.sd / sd))
                sizes.append(found.effective_sample_size)
            met = (np.array(errors) <= 0.25) & (np.abs(np.array(ratios) - 1).max(axis=1) <= 0.3)
            figures = np.median(errors), max(errors), np.min(ratios), np.max(ratios)
            row(model.__name__, method, *figures, f"{met.sum()}/{len(met)}", round(np.mean(sizes)))


def noisy_gamma(options):
    """The Gamma task, 500 rows of 5 columns; observed noise has a variance from U(0, 3)."""
    prior = stats.gamma(7)

    def simulator(theta, rng):
        return rng.chisquare(theta, (500, 5)) / np.sqrt(2 * theta)

    def problems(repeats):
        for rng in generators(options, "gamma", repeats):
            theta = prior.rvs(random_state=rng)
            noise = rng.normal(0, np.sqrt(rng.uniform(0, 3, 5)), (500, 5))
            yield theta, simulator(theta, rng) + noise, rng

    def report(name, results):
        theta, low, high, warned = np.array(results).T
        covered = np.mean((low <= theta) & (theta <= high))
        row(name, len(theta), covered, np.mean(high - low), warned.mean())

    header("method", "repeats", "coverage of 90% intervals", "mean width", "warned")
    for method, features, repeats in [
        ("regression", "phase", 100),
        ("regression", "fourier", 30),
    ]:
        results = []
        for theta, x, rng in problems(repeats):
            with warnings.catch_warnings(record=True, action="always") as caught:
                found = bo.approximate_posterior(
                    prior,
                    simulator,
                    x,
                    method=method,
                    features=features,
                    n_simulations=400,
                    rng=rng,
                )
            results.append([theta, *found.interval(0.9), bool(caught)])
        report(f"{method}, {features}", results)
    results = []
    for theta, x, rng in problems(100):
        draws = prior.rvs(100_000, random_state=rng)  # the mean of the cells is chi-squared too
        means = rng.chisquare(2500 * draws) / np.sqrt(2 * draws) / 2500
        kept = draws[np.argsort(np.abs(means - x.mean()))[:500]]
        results.append([theta, *np.quantile(kept, [0.05, 0.95]), False])
    report("rejection on the mean, 100,000 simulations", results)


def coverage(options):
    """`check_posterior` on the normal's mean and variance, over 200 data sets."""
    (rng,) = generators(options, "coverage", 1)[:1]
    prior, simulator, *_ = normal_mean_and_variance(rng)
    print(bo.check_posterior(prior, simulator, n_checks=20 if options.quick else 200, rng=rng))


def standard(options):
    """C2ST against the reference draws of three observations. 0.5 is perfect."""
    header("problem", "simulations", "C2ST", "each observation", "CPU seconds")
    for name, n in [("two_moons", 1000), ("two_moons", 10_000), ("slcp", 10_000)]:
        known, scores, seconds = np.load(DATA / "posteriors" / f"{name}.npz"), [], []
        rngs = generators(options, (name, n), 3)
        for x, reference, rng in zip(known["observation"], known["reference"], rngs, strict=False):
            start = time.process_time()
            found = bo.approximate_posterior(
                *PROBLEMS[name], x.reshape(-1, 2), n_simulations=n, rng=rng
            )
            seconds.append(time.process_time() - start)
            scores.append(c2st(found.sample(10_000, rng), reference))
        each = ", ".join(f"{score:.3f}" for score in scores)
        row(name, f"{n:,}", np.mean(scores), each, np.mean(seconds))


if __name__ == "__main__":
    warnings.simplefilter("ignore", bo.DataWarning)
    main(standard, conjugate, coverage, noisy_gamma)
