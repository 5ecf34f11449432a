"""How strongly, and where, variables depend on each other: HSIC and what is built on it."""

from collections.abc import Sequence
from math import prod, sqrt
from typing import Any, NamedTuple

import numpy as np

from bochner._arrays import Floats, spans
from bochner._compute.distance_sums import distance_products, mean_distances
from bochner._compute.engine import Engine
from bochner._compute.threads import ordered_map
from bochner._errors import InputError
from bochner._random import Seed
from bochner.data.table import spread_rows
from bochner.dependence.features import CenteredFeatures
from bochner.dependence.grams import CenteredGrams
from bochner.dependence.resampling import HsicResampler
from bochner.dependence.variables import (
    MIN_ROWS,
    Kernels,
    Variable,
    by_name,
    choose_method,
    line_up,
    variables_of,
)
from bochner.design.design import Design
from bochner.design.weighting import Weighting
from bochner.kernels import Brownian, Gaussian, Kernel, gram_row_sums
from bochner.results.witness import DependenceWitness, Margin

# Conventions that trade precision for time.
_EXACT_ROWS = 10_000
_JOINT_FREQUENCIES = 2_048
_CHOICE_ROWS = 1_500  # that choose a witness's bandwidths


def hsic(
    x: Any,
    y: Any,
    *more: Any,
    kernel: Kernels = None,
    unbiased: bool = False,
    normalize: bool = False,
    method: str = "auto",
    nan_policy: str = "raise",
    n_jobs: int | None = None,
    rng: Seed = None,
) -> float:
    """Measure how far variables are from independent.

    HSIC is the squared MMD between the joint distribution and the product of its margins. For Gram
    matrices K and L and the centring matrix H, the biased estimate is trace(HKH · HLH) / n².

    Parameters
    ----------
    x, y, *more
        Arrays or tables with the same rows, of numbers or categories. With more than two, the
        result is the joint criterion of Pfister et al. (2018), which takes radial kernels.
    kernel
        One kernel, or one for each variable. The default is `Gaussian()`. A kernel without a
        bandwidth gets its variable's median distance, on standardised columns. Any other works in
        the data's own units.
    unbiased
        Return the signed estimate of Song et al. (2012), which averages 0 under independence.
    normalize
        Divide by √(HSIC(x, x) · HSIC(y, y)), so that 1 is the most. A constant variable gives 0.
    method
        "exact" takes O(n²) time and O(n) memory; O(n log n) time for two single columns and the
        Brownian kernel. "features" approximates radial kernels in O(n) time, drawing from `rng`.
        "auto" is exact up to 10,000 rows.
    nan_policy
        "raise", or "omit" to leave out each row with a missing cell in any variable.

    References
    ----------
    Gretton, Bousquet, Smola and Schölkopf (2005), "Measuring statistical dependence with
    Hilbert-Schmidt norms".

    Examples
    --------
    >>> x = np.linspace(-1, 1, 101)
    >>> round(hsic(x, x, normalize=True), 2), round(hsic(x, x**2, normalize=True), 2)
    (1.0, 0.32)
    """
    if more and (unbiased or normalize):
        raise InputError("`unbiased` and `normalize` are defined for two variables only.")
    study = line_up(by_name(x, y, *more), nan_policy=nan_policy, least=4 if unbiased else 2)
    variables = variables_of(study, kernel, default=Gaussian())
    if not more and method in ("auto", "exact") and _can_sort(variables):
        return _sorted_moments(*variables).hsic(unbiased=unbiased, normalize=normalize)
    exact = choose_method(method, variables, exact_rows=_EXACT_ROWS) == "exact"
    engine, rng = Engine("float64", n_jobs), np.random.default_rng(rng)
    if more:
        return _exact_joint(variables, n_jobs) if exact else _feature_joint(variables, engine, rng)
    moments = (_exact_moments if exact else _feature_moments)(variables, engine, rng)
    return moments.hsic(unbiased=unbiased, normalize=normalize)


def distance_covariance(
    x: Any, y: Any, *, nan_policy: str = "raise", n_jobs: int | None = None
) -> float:
    """Return the distance covariance of two variables, in their own units.

    Its square is mean(A ∘ B), where A and B are the doubly centred matrices of Euclidean distances
    between rows. That is 4 times the biased HSIC with the Brownian kernel; for the signed, unbiased
    estimate of the square, use `4 * hsic(x, y, kernel=Brownian(), unbiased=True)`.

    `x` and `y` are arrays or tables with the same rows. Two levels of a category are √2 apart. Time
    is O(n log n) for two single numeric columns and O(n²) otherwise; memory is O(n).

    References
    ----------
    Székely, Rizzo and Bakirov (2007), "Measuring and testing dependence by correlation of
    distances".

    Examples
    --------
    >>> distance_covariance([0, 2], [0, 2])
    1.0
    """
    return 2 * sqrt(hsic(x, y, kernel=Brownian(), nan_policy=nan_policy, n_jobs=n_jobs))


def distance_correlation(
    x: Any, y: Any, *, nan_policy: str = "raise", n_jobs: int | None = None
) -> float:
    """Return the distance correlation of two variables, from 0 (independent) to 1 (a line).

    It is dCov(x, y) / √(dCov(x, x) · dCov(y, y)), or 0 if a variable is constant. Arguments and
    cost are those of `distance_covariance`. Independent samples give a value above 0, most of all
    with few rows or many columns. For the signed, bias-corrected estimate of the square, use
    `hsic(x, y, kernel=Brownian(), unbiased=True, normalize=True)`.

    Examples
    --------
    >>> x = [-2, -1, 0, 1, 2]
    >>> round(distance_correlation(x, [4, 1, 0, 1, 4]), 3)  # Pearson's correlation is 0
    0.516
    """
    return sqrt(hsic(x, y, kernel=Brownian(), normalize=True, nan_policy=nan_policy, n_jobs=n_jobs))


def dependence_witness(
    x: Any, y: Any, *, kernel: Kernels = None, nan_policy: str = "raise"
) -> DependenceWitness:
    """Return a function that shows where the joint distribution departs from independence.

    It is positive where values of x and y occur together more often than their margins imply, and
    negative where less often. It is the difference between the embeddings of the joint distribution
    and of the margins' product, so its mean over the rows, less its mean over all pairings of them,
    is the biased HSIC. Each new point takes O(n) time. Independent data has hills and hollows too:
    use `hsic_test` to learn whether there is anything to see.

    Arguments are as in `hsic`, except that by default the bandwidths are those of `hsic_test` at
    which the dependence is clearest.

    Examples
    --------
    >>> x = np.linspace(-1, 1, 100)
    >>> f = dependence_witness(x, x**2)
    >>> (f([0.0, 0.0], [0.0, 1.0]) > 0).tolist()
    [True, False]
    """
    study = line_up({"x": x, "y": y}, nan_policy=nan_policy, least=MIN_ROWS)
    variables = variables_of(study, kernel)
    margins = [
        Margin(name, table, variable.encoding, variable.rows, chosen)
        for (name, table), variable, chosen in zip(
            study.tables.items(), variables, _clearest(*variables, design=study.design), strict=True
        )
        if variable.encoding
    ]
    return DependenceWitness(*margins)


def _clearest(x: Variable, y: Variable, *, design: Design) -> tuple[Kernel, Kernel]:
    """Return the two kernels whose HSIC is farthest above its null, or wider ones nearly as far."""
    some = spread_rows(len(x.rows), _CHOICE_ROWS)
    few = [Variable(variable.rows[some], variable.kernels) for variable in (x, y)]
    weighting, units = Weighting(design.take(some)), np.arange(len(some))[:, None]
    resampler = HsicResampler("exact", weighting, units, 499, Engine(), np.random.default_rng(0))
    scores = (
        resampler.hsic(*map(resampler.centered, few))
        .z_scores()
        .observed.reshape(len(x.kernels), -1)
    )
    i, j = max(np.argwhere(scores >= scores.max() - 0.05 * abs(scores.max())), key=sum)
    return x.kernels[i], y.kernels[j]


class Moments(NamedTuple):
    """All that HSIC needs of two centred Gram matrices: their inner products and diagonals."""

    products: Floats  # (2, 2)
    diagonals: Floats  # (2, n)

    def hsic(self, *, unbiased: bool, normalize: bool) -> float:
        n, products = self.diagonals.shape[1], self.products
        if unbiased:  # Song et al. (2012), for matrices whose rows add up to zero
            traces = self.diagonals.sum(axis=1)
            products = products - self.diagonals @ self.diagonals.T * n / (n - 2)
            products = (products + np.outer(traces, traces) / ((n - 1) * (n - 2))) / (n * (n - 3))
        else:
            products = np.maximum(products, 0) / n**2
        if not normalize:
            return float(products[0, 1])
        if np.any(products.diagonal() <= 1e-12 * self.products.diagonal() / n**2):
            return 0.0  # a variable has no spread, as far as this estimate can tell
        return float(np.clip(products[0, 1] / np.sqrt(products.diagonal()).prod(), -1, 1))


def _exact_moments(
    variables: Sequence[Variable], engine: Engine, rng: np.random.Generator
) -> Moments:
    tiles = [CenteredGrams.of(variable, engine, rng).tiles for variable in variables]
    cuts = spans(len(variables[0].rows))

    def work(last: int) -> Moments:
        """Do one column of tiles, down to the diagonal."""
        products = np.zeros((2, 2))
        for rows in cuts[: last + 1]:
            pair = np.array([each(rows, cuts[last])[0] for each in tiles])
            flat = pair.reshape(2, -1)
            products += (1 if rows == cuts[last] else 2) * (flat @ flat.T)
        return Moments(products, pair.diagonal(axis1=1, axis2=2).copy())

    products, diagonals = zip(*ordered_map(work, range(len(cuts)), engine.n_jobs), strict=True)
    return Moments(np.sum(products, axis=0), np.hstack(diagonals))


def _feature_moments(
    variables: Sequence[Variable], engine: Engine, rng: np.random.Generator
) -> Moments:
    sizes = [64 if variable.rows.shape[1] == 1 else 256 for variable in variables]
    a, b = (CenteredFeatures.of(v, engine, rng, m) for v, m in zip(variables, sizes, strict=True))
    member = np.repeat(np.eye(2) / sizes, 2 * np.array(sizes), axis=0)
    covariance, diagonals = np.zeros((len(member), len(member))), []

    def work(rows: slice) -> tuple[Floats, Floats]:
        both = np.hstack([a.values(rows), b.values(rows)])
        return both.T @ both, both**2 @ member

    for part, lengths in ordered_map(work, spans(a.n_rows, 2_048), engine.n_jobs):
        covariance += part
        diagonals.append(lengths)
    return Moments(member.T @ covariance**2 @ member, np.vstack(diagonals).T)


def _can_sort(variables: Sequence[Variable]) -> bool:
    return all(v.rows.shape[1] == 1 and v.kernels == [Brownian()] for v in variables)


def _sorted_moments(x: Variable, y: Variable) -> Moments:
    """For one column each and the Brownian kernel, which centring makes equal to −|x − x'| / 2."""
    a, b = values = np.array([variable.rows[:, 0] - variable.rows.mean() for variable in (x, y)])
    n, across = len(a), distance_products(a, b)
    sums = np.array([[2 * n * np.sum(a * a), across], [across, 2 * n * np.sum(b * b)]])
    means = np.array([mean_distances(each) for each in values])
    grand = means.mean(axis=1)
    products = sums - 2 * n * means @ means.T + n**2 * np.outer(grand, grand)
    return Moments(products / 4, means - grand[:, None] / 2)


def _exact_joint(variables: Sequence[Variable], n_jobs: int | None) -> float:
    """Return the squared MMD between the joint distribution and the product of its margins."""
    each = (Variable.joined(variables), *variables)
    sums = np.vstack([gram_row_sums(v.kernels, v.rows, v.rows, n_jobs) for v in each])
    together, means = np.split(sums / sums.shape[1], [1])
    return max(
        0.0, float(together.mean() - 2 * means.prod(axis=0).mean() + means.mean(axis=1).prod())
    )


def _feature_joint(
    variables: Sequence[Variable], engine: Engine, rng: np.random.Generator
) -> float:
    """Return the same, as the mean squared gap between their characteristic functions."""

    def characteristic(rows: Floats, frequencies: Floats) -> np.ndarray:
        return engine.fourier_sums(rows, frequencies)[0] / len(rows)

    rows = [variable.rows for variable in variables]
    frequencies = [variable.frequencies(_JOINT_FREQUENCIES, rng) for variable in variables]
    together = characteristic(np.hstack(rows), np.hstack(frequencies))
    return float(np.mean(np.abs(together - prod(map(characteristic, rows, frequencies))) ** 2))
