"""Whether x and y are still related once z is known."""

import math
import warnings
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from bochner._arrays import Floats, add_by, spans
from bochner._compute.threads import count_threads, serial_blas
from bochner._errors import DataWarning, InputError
from bochner._random import Seed, fixed_generator, seeded
from bochner.data.columns import Labels
from bochner.data.serial import persistence
from bochner.data.table import Table, as_table, spread_rows, with_columns
from bochner.dependence.diagnostics import diagnose
from bochner.dependence.variables import Variable, choose_method, leading_eigenpairs, line_up
from bochner.design.options import BlockLength, DesignOptions, PerRow
from bochner.design.study import Study, fit_encoding
from bochner.design.weighting import Flips, Weighting
from bochner.embeddings.summary import ratio
from bochner.inference.monte_carlo import check_resamples, until_decided
from bochner.inference.null_distribution import NullDistribution
from bochner.inference.parametric import normal_draws
from bochner.kernels import Gaussian, grams, median_distance
from bochner.regression.covariates import (
    Covariates,
    compress_tails,
    leading,
    takes_many_values,
)
from bochner.regression.crossfit import Regression, check_regressor, regress
from bochner.results.hypothesis_test import TestResult

# These sizes, and the numbers of components below, are conventions that trade power for time.
# benchmarks/conditional.py measures the level and the power that they give.
_MIN_ROWS = 20
_EXACT_ROWS = 600
_MAX_EXACT_ROWS = 2_000
_MAX_WIDTH = 1_200
_DETERMINED = 1e-6  # share of a variance below which what is left is only the fit's own error
_LANDMARKS = 100


def conditional_independence_test(
    x: Any,
    y: Any,
    z: Any,
    *,
    method: str = "auto",
    n_resamples: int | None = None,
    regressor: Any = None,
    groups: PerRow = None,
    block_length: BlockLength = None,
    strata: PerRow = None,
    weights: PerRow = None,
    nan_policy: str = "raise",
    n_jobs: int | None = None,
    rng: Seed = None,
) -> TestResult:
    """Test whether x and y are independent given z.

    Kernel features of x and of y are regressed on z, out of fold. Under the null their residuals
    are uncorrelated, overall and in each region of z. The statistic measures how far they are not.

    No such test is valid for every distribution (Shah and Peters, 2020). This one assumes that the
    effect of z on x or on y can be learned from this many rows: what the regression misses in
    *both* looks like dependence. If the residuals show signs of that, the result is
    inconclusive: it prints as such, sets `details["suspect"]`, and gives a `DataWarning`.

    Parameters
    ----------
    x, y, z
        Arrays or tables with the same rows, at least 20, of numbers or categories. Of a wide x or
        y, the test sees the 8 leading linear components and the 12 leading kernel components. The
        first 30 numeric columns of z are modelled in the most detail.
    method
        How z enters. "exact" uses its whole Gram matrix, in O(n³) time, for up to 2,000 rows.
        "features" uses random Fourier features, in O(n) time. "auto" is exact up to 600 rows.
    n_resamples
        The number of draws from the statistic's null distribution, as in `hsic_test`.
    regressor
        A scikit-learn regressor to use in place of ours. It is cross-fitted over five folds.
    groups, block_length
        For rows that are not independent, as in `hsic_test`. Groups and blocks are left out of the
        regression whole, and resampled whole.
    strata
        A column's name, or a label for each row. It is one more category in z.
    weights
        Sampling weights, likewise: the question is then about the population that the rows stand
        for. The regressions and the covariances are weighted.
    nan_policy
        "raise", or "omit" to leave out each row with a missing cell in any variable.

    Returns
    -------
    TestResult
        `statistic` is a soft maximum of standardised squared covariances. `details` has the
        "size", on the scale of a partial correlation, "suspect", and the default regression's
        "degrees_of_freedom".

    References
    ----------
    Zhang, Peters, Janzing and Schölkopf (2011), "Kernel-based conditional independence test and
    application in causal discovery". Strobl, Zhang and Visweswaran (2019), "Approximate
    kernel-based conditional independence tests for fast non-parametric causal discovery".

    Examples
    --------
    >>> z, e, f = np.random.default_rng(0).normal(size=(3, 300))
    >>> x, y = z**2 + e, np.abs(z) + f
    >>> conditional_independence_test(x, y, z, rng=0).pvalue > 0.05
    True
    >>> conditional_independence_test(x, y + e, z, rng=0).pvalue
    0.001
    """
    check_resamples(n_resamples)
    check_regressor(regressor)
    n_jobs, (seed, rng) = count_threads(n_jobs), seeded(rng)
    data = {"x": x, "y": y, "z": z}
    options = DesignOptions(groups, block_length, strata=strata, weights=weights, blocks=False)
    study = line_up(data, options, nan_policy=nan_policy, least=_MIN_ROWS)
    result, length = _test(study, method, regressor, n_resamples, n_jobs, seed, rng)
    if options.detected and length and study.design.resampled == "rows":
        # Series are harmless if z accounts for them, so only the residuals can call for blocks.
        options = replace(options, block_length=math.ceil(length))
        study = line_up(data, options, nan_policy=nan_policy, least=_MIN_ROWS)
        evidence = "as neighbours resemble each other in what z leaves of x and of y"
        study = replace(study, design=replace(study.design, evidence=evidence))
        result, _ = _test(study, method, regressor, n_resamples, n_jobs, seed, rng)
    for note in result.details.get("notes", [])[len(study.notes) :]:
        warnings.warn(note, DataWarning, stacklevel=2)
    return result


def _test(
    study: Study,
    method: str,
    regressor: Any,
    n_resamples: int | None,
    n_jobs: int,
    seed: int,
    rng: np.random.Generator,
) -> tuple[TestResult, float]:
    """Return the result, and the correlation length that the residuals of x and of y both have."""
    study, fixed = study.in_canonical_order(), fixed_generator()
    *tested, given = _tables(study)
    x, y = (compress_tails(fit_encoding([t]).transform(t), 8) for t in tested)
    z, weighting = Covariates.of(given), Weighting(replace(study.design, stratum=None))
    method = _choose(method, z, regressor)
    _check_widths(x, y, z.rows)
    with serial_blas():
        targets = leading(x, 4), leading(y, 4)
        fit = {"regressor": regressor, "exact": method == "exact", "n_jobs": n_jobs}
        regression = regress(z, np.hstack(targets), weighting.design, fixed, **fit)
        residuals = _residuals(x, y, regression)
        regions = _kernel_components(z.rows, 8)
        null, size = until_decided(
            lambda n: _statistics(residuals, regions, weighting, n, rng),
            n_resamples,
            pvalues=lambda each: [each[0].pvalue],
        )
        found = diagnose(residuals.whole, targets, regression, null, fixed)
    details = {"size": size, "degrees_of_freedom": regression.freedom, "suspect": bool(found)}
    result = replace(study, notes=(*study.notes, *found)).result(null, method, seed, **details)
    series = (as_table(block[np.argsort(study.positions)], "x") for block in residuals.linear)
    return result, min(persistence([each]).length for each in series)


def _choose(method: str, z: Covariates, regressor: Any) -> str:
    if regressor is None:
        rows = [Variable(z.rows, [])]
        return choose_method(method, rows, exact_rows=_EXACT_ROWS, most=_MAX_EXACT_ROWS)
    if method != "auto":
        raise InputError("`method` is about the default regression. Leave it out with `regressor`.")
    return "regressor"


def _tables(study: Study) -> list[Table]:
    """Return x, y and z, with the strata as a category of z."""
    (x, y, z), stratum = study.tables.values(), study.design.stratum
    if stratum is not None:
        z = with_columns(z, {"(strata)": Labels.numbered(stratum)})
    return [x, y, z]


class Residuals(NamedTuple):
    """For x and then y: residuals of linear features and of a Gaussian kernel's features."""

    linear: list[Floats]
    curved: list[Floats]
    inflation: float  # the variance of a sum of products, over that of independent terms

    @property
    def whole(self) -> tuple[Floats, Floats]:
        x, y = map(np.hstack, zip(self.linear, self.curved, strict=True))
        return x, y


def _residuals(x: Floats, y: Floats, regression: Regression) -> Residuals:
    """Regress twice: x and y themselves, and then features of what is left of them.

    Taking a function of z from x or y leaves the null as it was. But it lets the kernel see the
    noise on its own scale, and leaves features that are far easier to predict from z. That is no
    gain where z explains nothing, or where it would only blur a value that most rows share.
    """
    both = regression.centered(np.hstack([x, y]))
    spread = np.sqrt(1 + regression.leverage)[:, None]
    errors = _errors(both, regression)
    gain = takes_many_values(both) & (errors.var(axis=0) < both.var(axis=0))
    gain &= np.mean(both == np.median(both, axis=0), axis=0) < 0.5
    both = np.where(gain, errors / spread, both)
    parts = np.hsplit(compress_tails(both / np.maximum(both.std(axis=0), 1e-12), 3), [x.shape[1]])

    blocks = [leading(part, 8) for part in parts]
    blocks += [_kernel_components(part, min(4 + 2 * part.shape[1], 12)) for part in parts]
    weight = regression.trimming_weight[:, None] ** 0.5 / spread**2
    features = weight * _errors(np.hstack(blocks), regression)
    blocks = np.hsplit(features, np.cumsum([block.shape[1] for block in blocks[:-1]]))
    noise = regression.probes()
    noise = weight * regression.of_noise(
        regression.of_noise(noise) / spread if gain.any() else noise
    )
    return Residuals(blocks[:2], blocks[2:], _inflation(noise, regression))


def _errors(targets: Floats, regression: Regression) -> Floats:
    errors = regression.errors(targets)
    varies = np.ptp(targets, axis=0) > 1e-9
    return errors * (varies & (errors.var(axis=0) > _DETERMINED * targets.var(axis=0)))


def _inflation(noise: Floats, regression: Regression) -> float:
    """Each residual holds some noise of the rows that predicted it. See what that does to noise."""
    noise, unit = noise * regression.weight[:, None] ** 0.5, regression.design.unit
    sums = (noise.T @ noise)[np.triu_indices(noise.shape[1], 1)]
    terms = add_by(noise[:, 1:] * noise[:, :-1], unit)
    return max(1.0, float(np.mean(sums**2) / np.mean(np.sum(terms**2, axis=0))))


def _kernel_components(rows: Floats, most: int) -> Floats:
    """Return the leading terms of a Gaussian kernel's expansion, by Nyström's method, centred."""
    landmarks = rows[spread_rows(len(rows), _LANDMARKS)]
    kernel = Gaussian(median_distance(landmarks))
    values, vectors = leading_eigenpairs(kernel.gram(landmarks, landmarks), most)
    loadings = vectors / np.sqrt(values)
    blocks = (
        next(grams([kernel], landmarks, rows[s], np.float32)) for s in spans(len(rows), 1_024)
    )
    terms = np.vstack([block.T @ loadings for block in blocks])
    return terms - terms.mean(axis=0)


def _check_widths(x: Floats, y: Floats, z: Floats) -> None:
    limits = _MAX_WIDTH, _MAX_WIDTH, min(_MAX_WIDTH, len(z) // 2)
    for name, rows, most in zip("xyz", (x, y, z), limits, strict=True):
        if rows.shape[1] > most:
            raise InputError(
                f"`{name}` has {rows.shape[1]:,} columns, counting each level or stratum; with "
                f"{len(z):,} rows the limit is {most:,}. Use fewer columns, or merge rare levels."
            )


def _statistics(
    residuals: Residuals,
    regions: Floats,
    weighting: Weighting,
    n_resamples: int,
    rng: np.random.Generator,
) -> tuple[NullDistribution, float]:
    """Return the observed statistic with draws from its null, and the size of the dependence.

    Each sum is over the rows, of a feature of x times one of y times a function of z.
    """
    a, b = residuals.whole
    c = np.column_stack([np.ones(len(regions)), regions])
    p, q = (block.shape[1] for block in residuals.linear)
    blocks = [
        list(product(range(p), range(q), [0])),
        list(product(range(p, a.shape[1]), range(q, b.shape[1]), [0])),
        list(product(range(min(p, 3)), range(min(q, 3)), range(1, c.shape[1]))),
    ]
    i, j, k = np.concatenate(blocks).T
    member = np.repeat(np.eye(len(blocks)), list(map(len, blocks)), axis=0)
    weight, flips = weighting.weight, Flips.draw(weighting, n_resamples, rng)
    terms, seen = np.zeros((flips.signs.shape[1], len(i))), np.zeros((len(i), len(i)))
    for rows in spans(len(a), 2_048):
        own = a[rows, i] * b[rows, j] * (weight[rows, None] * c[rows])[:, k]
        random_groups, places = np.unique(flips.group[rows], return_inverse=True)
        terms[random_groups] += add_by(own, places)
        if weighting.is_selective:
            seen += own.T / weight[rows] @ own
    sums = terms.sum(axis=0)
    carried = weighting.when_permuted(np.sum(a**2, axis=1), np.sum(b**2, axis=1)) ** 2
    factors = (a, i, carried), (b, j, carried), (c, k, weight**2 / np.mean(weight**2))
    shuffled = np.prod([(f.T * w @ f)[np.ix_(at, at)] for f, at, w in factors], axis=0)

    def against(draws: Floats) -> Floats:
        return np.vstack([sums / residuals.inflation**0.5, draws]) ** 2 @ member

    # Flips allow for groups and for noise whose size depends on z, but fail when rare events never
    # coincide. The covariance of shuffled residuals does the opposite. So both must reject.
    normal = normal_draws(shuffled / len(a) ** 2, n_resamples, rng)
    flipped = flips.signs @ terms
    if weighting.is_selective:
        expected = np.prod([(f.T * weight @ f)[np.ix_(at, at)] for f, at, _ in factors], axis=0)
        flipped += weighting.missed_errors(expected / len(a) ** 2, seen, n_resamples, rng)
    null = NullDistribution({"sign flips": flipped, "normal": normal})
    linear, curved = (
        np.prod([np.linalg.norm(f.T * weight @ f) for f in block])
        for block in (residuals.linear, residuals.curved)
    )
    norms = np.array([linear, curved, linear * regions.var(axis=0).max(initial=0)])
    return null.map(against).z_scores().soft_maximum(), _size(sums, terms, norms, member)


def _size(sums: Floats, terms: Floats, norms: Floats, member: Floats) -> float:
    """Return the largest root of Σ covariance² / √(Σ cov(x)² · Σ cov(y)²), less its bias."""
    squares = (sums**2 - np.sum((terms - terms.mean(axis=0)) ** 2, axis=0)) @ member
    return float(np.sqrt(ratio(squares, norms).clip(0, 1).max()))
