"""Whether x and y are still related once z is known."""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from bochner._compute.threads import count_threads, serial_blas
from bochner._errors import InputError
from bochner.data.columns import Labels
from bochner.data.serial import NOTICEABLE, autocorrelation_time
from bochner.data.table import Table, as_table, spread_rows
from bochner.dependence.centering import Floats, spans
from bochner.dependence.confounding import fit_smoother
from bochner.dependence.notes import warn
from bochner.dependence.residuals import (
    Residuals,
    compress_tails,
    kernel_components,
    leading,
    residuals,
)
from bochner.dependence.variables import Variable, choose_method, line_up
from bochner.dependence.weighting import Weighting
from bochner.inference.combine import (
    Seed,
    check_resamples,
    fuse,
    normal_scores,
    permutation_pvalue,
    seeded,
)
from bochner.inference.inputs import Study, fit_encoding
from bochner.inference.notes import Note, neighbours_resemble
from bochner.inference.options import DesignOptions, PerRow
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
    strata: PerRow = None,
    weights: PerRow = None,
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
        regression's "degrees_of_freedom", and "suspect", which is true if it warned of a bias.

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
    n_jobs, (seed, rng) = count_threads(n_jobs), seeded(rng)
    options = DesignOptions(strata=strata, weights=weights)
    study = line_up({"x": x, "y": y, "z": z}, options, nan_policy=nan_policy, least=MIN_ROWS)
    x, y, z = (compress_tails(fit_encoding([t]).transform(t), 8) for t in _tables(study))
    weighting = Weighting(replace(study.design, stratum=None))
    weight = weighting.weight
    method = choose_method(method, [Variable(z, [])], exact_rows=_EXACT_ROWS, most=_MAX_EXACT_ROWS)
    _check_widths(x, y, z)
    with serial_blas():
        targets = np.hstack([leading(x, 4), leading(y, 4)])
        smoother = fit_smoother(z, targets, weight, method, rng, n_jobs)
        left = residuals(x, y, smoother)
        statistics = _statistics(left, kernel_components(z, 8), weighting, n_resamples, rng)
        doubts = []
        if permutation_pvalue(statistics) <= 0.1:
            doubts += _note_on_neighbours(left, z, weight, rng)
            doubts += _note_on_width(z.shape[1], smoother.n_rows) if np.ptp(weight) else []
    study, suspect = warn(study, doubts + _note_on_series(left)), bool(doubts)
    return study.result(statistics, method, seed, degrees_of_freedom=left.freedom, suspect=suspect)


def _tables(study: Study) -> list[Table]:
    """Return x, y and z, with the strata as a category of z."""
    (x, y, z), stratum = study.tables.values(), study.design.stratum
    if stratum is not None:
        labels = Labels(stratum.astype(np.int32), tuple(map(str, range(stratum.max() + 1))))
        z = replace(z, columns={**z.columns, "(strata)": labels})
    return [x, y, z]


def _note_on_series(left: Residuals) -> list[Note]:
    """Say so if what z leaves of x, and of y, is alike in neighbouring rows."""
    if min(autocorrelation_time(as_table(bank, "x"))[0] for bank in left.linear) < NOTICEABLE:
        return []
    cure = "add earlier values to z, or test rows that are far apart"
    return [neighbours_resemble("what z leaves of x and of y", cure)]


def _check_widths(x: Floats, y: Floats, z: Floats) -> None:
    limits = _MAX_WIDTH, _MAX_WIDTH, min(_MAX_WIDTH, len(z) // 2)
    for name, rows, most in zip("xyz", (x, y, z), limits, strict=True):
        if rows.shape[1] > most:
            raise InputError(
                f"`{name}` has {rows.shape[1]:,} columns, counting each level or stratum; with "
                f"{len(z):,} rows the limit is {most:,}. Use fewer columns, or merge rare levels."
            )


def _statistics(
    left: Residuals,
    regions: Floats,
    weighting: Weighting,
    n_resamples: int,
    rng: np.random.Generator,
) -> Floats:
    """Return the observed statistic, and draws of it from a normal model of its sums.

    Each sum is over the rows, of a feature of x times one of y times a function of z.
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
    weight = weighting.weight
    sums, sandwich = np.zeros(len(i)), np.zeros((len(i), len(i)))
    for rows in spans(len(a), 2_048):
        terms = a[rows, i] * b[rows, j] * (weight[rows, None] * c[rows])[:, k]
        sums += terms.sum(axis=0)
        sandwich += terms.T @ terms
    carried = weighting.when_permuted(np.sum(a**2, axis=1), np.sum(b**2, axis=1)) ** 2
    factors = (a, i, carried), (b, j, carried), (c, k, weight**2 / np.mean(weight**2))
    shuffled = np.prod([(f.T * w @ f)[np.ix_(at, at)] for f, at, w in factors], axis=0)
    noise = rng.standard_normal((n_resamples, len(sums)))

    def against(covariance: Floats) -> Floats:
        values, vectors = np.linalg.eigh(left.inflation * covariance)
        root = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
        return fuse(normal_scores(np.vstack([sums, noise @ root]) ** 2 @ member))

    # The sandwich allows for noise whose size depends on z, but fails when rare events never
    # coincide. The covariance of shuffled residuals does the opposite. So both must reject.
    return max(against(sandwich), against(shuffled / len(a) ** 2), key=permutation_pvalue)


def _note_on_neighbours(
    left: Residuals, z: Floats, weight: Floats, rng: np.random.Generator
) -> list[Note]:
    """Say so if x's residual goes with y's in the *nearest other* rows, as it does in its own.

    Dependence that is real stays within a row. An effect of z that was missed is shared.
    """
    a, b = (np.hstack(pair) for pair in zip(left.linear, left.curved, strict=True))
    places = leading(z, 6)
    places += rng.normal(scale=1e-6, size=places.shape)  # so that ties fall at random
    rows = spread_rows(len(z), 10_000)
    others = KDTree(places).query(places[rows], k=range(2, 10), eps=0.2)[1]
    weighted = weight[:, None] * b
    terms = weight[rows] * np.sum(
        a[rows] @ (a.T @ weighted) * weighted[others].mean(axis=1), axis=1
    )
    text = (
        "Rows with similar values of the conditioning variables have similar residuals, so their "
        "effect was not fully removed. The p-value may be far too small."
    )
    return [Note(text, "rough_effect")] if terms.sum() > 3 * np.linalg.norm(terms) else []


def _note_on_width(width: int, effective_rows: float) -> list[Note]:
    """Say so if a weighted fit can bring back the dependence that selection made.

    It follows the noise of the heavy rows, which leaves a bias for each column of z, while the
    sum's error grows as √rows.
    """
    text = (
        f"z has {width} columns, counting each level or stratum, and the weighted rows count as "
        f"only {effective_rows:.0f}. The regression then undoes part of the weighting, and the "
        "p-value may be far too small: use fewer columns, or merge levels."
    )
    return [Note(text, "few_effective_rows")] if width**2 > effective_rows else []
