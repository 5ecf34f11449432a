"""Whether x and y are still related once z is known."""

import warnings
from itertools import product
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from bochner._compute.threads import count_threads, serial_blas
from bochner._errors import DataWarning, InputError
from bochner.data.table import spread_rows
from bochner.dependence.centering import Floats, spans
from bochner.dependence.confounding import fit_smoother
from bochner.dependence.residuals import (
    Residuals,
    compress_tails,
    kernel_components,
    leading,
    residuals,
)
from bochner.dependence.variables import Variable, choose_method, line_up
from bochner.inference.combine import Seed, check_resamples, fuse, normal_scores, permutation_pvalue
from bochner.inference.inputs import fit_encoding
from bochner.inference.result import TestResult

MIN_ROWS = 20
_EXACT_ROWS = 600
_MAX_EXACT_ROWS = 2_000
_MAX_WIDTH = 1_200


def conditional_independence_test(
    x: Any,
    y: Any,
    z: Any,
    *,
    method: str = "auto",
    n_resamples: int = 999,
    nan_policy: str = "raise",
    n_jobs: int | None = None,
    rng: Seed = None,
) -> TestResult:
    """Test whether x and y are independent given z.

    Kernel features of x and of y are regressed on z. Under the null the two sets of residuals are
    uncorrelated, overall and in each region of z, and the statistic measures how far they are not.

    No such test is valid for every distribution (Shah and Peters, 2020). This one assumes
    independent rows, and that z affects x or y smoothly enough to be learned from this many rows.
    What the regression misses in *both* looks like dependence. If rows with neighbouring z show
    that this has happened, the test gives a `DataWarning`; but its silence is no proof.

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
        The number of draws from the statistic's large-sample null distribution.
    nan_policy
        "raise", or "omit" to leave out each row with a missing cell in any variable.

    Returns
    -------
    TestResult
        `statistic` is a soft maximum of standardised squared covariances. `details` has the
        regression's "degrees_of_freedom", and "suspect", which is true if the warning was given.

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
    n_jobs, rng = count_threads(n_jobs), np.random.default_rng(rng)
    study = line_up({"x": x, "y": y, "z": z}, nan_policy=nan_policy, least=MIN_ROWS)
    x, y, z = (
        compress_tails(fit_encoding([table]).transform(table), 8) for table in study.tables.values()
    )
    method = choose_method(method, [Variable(z, [])], exact_rows=_EXACT_ROWS, most=_MAX_EXACT_ROWS)
    _check_widths(x, y, z)
    with serial_blas():
        smoother = fit_smoother(z, np.hstack([leading(x, 4), leading(y, 4)]), method, rng, n_jobs)
        left = residuals(x, y, smoother)
        statistics = _statistics(left, kernel_components(z, 8), n_resamples, rng)
        suspect = permutation_pvalue(statistics) <= 0.1 and _neighbours_agree(left, z, rng)
    if suspect:
        warnings.warn(
            "Rows with similar values of the conditioning variables have similar residuals, so "
            "their effect was not fully removed. The p-value may be far too small.",
            DataWarning,
            stacklevel=2,
        )
    return study.result(statistics, method, degrees_of_freedom=left.freedom, suspect=suspect)


def _check_widths(x: Floats, y: Floats, z: Floats) -> None:
    limits = _MAX_WIDTH, _MAX_WIDTH, min(_MAX_WIDTH, len(z) // 2)
    for name, rows, most in zip("xyz", (x, y, z), limits, strict=True):
        if rows.shape[1] > most:
            raise InputError(
                f"`{name}` has {rows.shape[1]:,} columns, counting each level of a category; with "
                f"{len(z):,} rows the limit is {most:,}. Use fewer columns, or merge rare levels."
            )


def _statistics(
    left: Residuals, regions: Floats, n_resamples: int, rng: np.random.Generator
) -> Floats:
    """Return the observed statistic, and draws of it from a normal model of its sums.

    Each sum is over the rows, of a feature of x times one of y times a weight that depends on z.
    """
    a, b = (np.hstack(pair) for pair in zip(left.linear, left.curved, strict=True))
    c = np.column_stack([np.ones(len(regions)), regions])
    p, q = (bank.shape[1] for bank in left.linear)
    banks = [
        list(product(range(p), range(q), [0])),
        list(product(range(p, a.shape[1]), range(q, b.shape[1]), [0])),
        list(product(range(min(p, 3)), range(min(q, 3)), range(1, c.shape[1]))),
    ]
    i, j, k = np.concatenate(banks).T
    member = np.repeat(np.eye(len(banks)), list(map(len, banks)), axis=0)
    sums, sandwich = np.zeros(len(i)), np.zeros((len(i), len(i)))
    for rows in spans(len(a), 2_048):
        terms = a[rows, i] * b[rows, j] * c[rows, k]
        sums += terms.sum(axis=0)
        sandwich += terms.T @ terms
    shuffled = np.prod([(f.T @ f)[np.ix_(at, at)] for f, at in ((a, i), (b, j), (c, k))], axis=0)
    noise = rng.standard_normal((n_resamples, len(sums)))

    def against(covariance: Floats) -> Floats:
        values, vectors = np.linalg.eigh(left.inflation * covariance)
        root = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
        return fuse(normal_scores(np.vstack([sums, noise @ root]) ** 2 @ member))

    # The sandwich allows for noise whose size depends on z, but fails when rare events never
    # coincide. The covariance of shuffled residuals does the opposite. So both must reject.
    return max(against(sandwich), against(shuffled / len(a) ** 2), key=permutation_pvalue)


def _neighbours_agree(left: Residuals, z: Floats, rng: np.random.Generator) -> bool:
    """Say whether x's residual goes with y's in the *nearest other* rows, as it does in its own.

    Dependence that is real stays within a row. An effect of z that was missed is shared.
    """
    a, b = (np.hstack(pair) for pair in zip(left.linear, left.curved, strict=True))
    places = leading(z, 6)
    places += rng.normal(scale=1e-6, size=places.shape)  # so that ties fall at random
    rows = spread_rows(len(z), 10_000)
    others = KDTree(places).query(places[rows], k=range(2, 10), eps=0.2)[1]
    terms = np.sum(a[rows] @ (a.T @ b) * b[others].mean(axis=1), axis=1)
    return bool(terms.sum() > 3 * np.linalg.norm(terms))
