"""How far apart two samples are, and where."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from bochner._compute.engine import Engine
from bochner._compute.gram import Tiles
from bochner._errors import InputError, check_count
from bochner._random import Seed
from bochner.data.cells import detached, is_a
from bochner.data.table import as_matrix, as_table, spread_rows
from bochner.design.problem import Problem, complete_problem
from bochner.embeddings.feature_map import FeatureMap
from bochner.kernels import Brownian, Gaussian, Kernel, RadialKernel, gram_row_sums
from bochner.results.witness import Witness
from bochner.two_sample.exact import device_tiles, gaussian_widths


def characteristic_function(
    x: ArrayLike,
    frequencies: ArrayLike,
    *,
    dtype: DTypeLike = "float32",
    device: Any = None,
    n_jobs: int | None = None,
) -> NDArray[np.complex128]:
    """Return the empirical characteristic function: the mean of exp(i ω·x) over the rows.

    Time is O(n·m·d), and memory beyond the arguments O(m·d).

    Parameters
    ----------
    x
        Finite numbers of shape (n, d). A CUDA tensor is summed where it is.
    frequencies
        Shape (m, d), in radians for each unit of `x`.
    dtype
        "float32" has an error under 1e-5, whatever the offset or outliers of `x`. "float64" is
        exact up to rounding, and takes two or three times as long.
    device, n_jobs
        As in `mmd_test`.

    Examples
    --------
    >>> characteristic_function([-1.0, 1.0], [0.0, np.pi]).real.round(4)
    array([ 1., -1.])
    """
    if (rows := _staying(x, device)) is not None:
        device = rows.device if device is None else device
    elif not (
        type(rows := detached(x)) is np.ndarray and rows.dtype.kind == "f" and rows.ndim == 2
    ):
        rows = as_matrix(rows, "x")
    engine = Engine(dtype, n_jobs, device)
    omega = as_matrix(frequencies, "frequencies")
    if 0 in (shape := tuple(rows.shape)):
        raise InputError(f"`x` has shape {shape}; at least 1 row and 1 column are needed.")
    if rows.shape[1] != omega.shape[1]:
        raise InputError(f"`x` has {rows.shape[1]} columns and `frequencies` has {omega.shape[1]}.")
    if not len(omega):
        return np.empty(0, np.complex128)
    center = np.sort(detached(rows[spread_rows(len(rows), 63)]), axis=0)[min(len(rows), 63) // 2]
    with np.errstate(invalid="ignore"):
        sums = engine.fourier_sums(rows, omega, center=center)[0]
    # A gap shows in the sums if any frequency uses its column, which saves a pass over the data.
    if not (np.isfinite(sums).all() and omega.any(axis=0).all()):
        as_matrix(rows, "x")
    return sums / len(rows) * np.exp(1j * (omega @ center.astype(np.float64)))


def _staying(x: Any, device: Any) -> Any:
    """Return a tensor of floats as (n, d), if it is on a GPU or bound for a device. Else None."""
    on_device = is_a(x, "torch", "Tensor") and (x.is_cuda or device is not None)
    if not (on_device and x.is_floating_point() and x.ndim in (1, 2)):
        return None
    return x if x.ndim == 2 else x[:, None]


def mmd2(
    x: Any,
    y: Any,
    kernel: Kernel | None = None,
    unbiased: bool = True,
    *,
    nan_policy: str = "raise",
    device: Any = None,
    n_jobs: int | None = None,
) -> float:
    """Estimate the squared maximum mean discrepancy, E k(X, X′) + E k(Y, Y′) − 2·E k(X, Y).

    The unbiased estimate is signed: it is often below zero for samples of one distribution. The
    biased one is the squared distance between the samples' embeddings. Time is O((n + k)²), in
    float64, and no Gram matrix is stored.

    Parameters
    ----------
    kernel
        By default a Gaussian on standardised columns, with the median distance as its bandwidth.
        A kernel that has a bandwidth works in the data's own units.
    device
        A PyTorch device to sum a Gaussian kernel on; by default that of CUDA tensors. If the kernel
        has a bandwidth, their rows stay there. Other kernels run on the processor.

    Examples
    --------
    >>> from bochner.kernels import Linear
    >>> mmd2([0, 2], [3, 5], Linear(), unbiased=False)
    9.0
    """
    a, b, least = _staying(x, device), _staying(y, device), 1 + unbiased
    engine = Engine("float64", n_jobs, getattr(a, "device", None) if device is None else device)
    if (widths := gaussian_widths([kernel])) and nan_policy == "raise" and _complete(a, b, least):
        return _gaussian_mmd2(
            engine.gaussian_tiles([a, b], widths), len(a), len(b), unbiased, engine
        )
    problem, kernel = _with_one_kernel(x, y, kernel, nan_policy, least=least)
    if tiles := device_tiles(problem, [kernel], engine):
        return _gaussian_mmd2(tiles, problem.n_rows[0], problem.n_rows[1], unbiased, engine)
    a, b = np.split(problem.pooled(), problem.n_rows[:1])
    within = 0.0
    for rows in (a, b):
        n, total = len(rows), gram_row_sums([kernel], rows, rows, n_jobs).sum()
        if unbiased:
            parts = np.array_split(rows, 1 + n // 64)
            total -= sum(np.trace(kernel.gram(part, part)) for part in parts)
        within += total / (n * (n - unbiased))
    estimate = float(within - 2 * gram_row_sums([kernel], a, b, n_jobs).mean() / len(b))
    return estimate if unbiased else max(estimate, 0.0)


def _complete(a: Any, b: Any, least: int) -> bool:
    """Say whether both are tensors that the checks on the host would have nothing to say about."""
    fit = (t is not None and len(t) >= least and t.isfinite().all() for t in (a, b))
    return all(fit) and a.shape[1] == b.shape[1] > 0


def _gaussian_mmd2(tiles: Tiles, n: int, k: int, unbiased: bool, engine: Engine) -> float:
    """With s = ±1 for the samples, the sum of K less sᵀKs is four times the sum across them."""
    form, sums = engine.quadratic_forms(
        tiles, np.repeat(np.array([[1, -1]], np.int8), [n, k], axis=1)
    )
    across, sizes = (sums.sum() - form.item()) / 4, np.array([n, k])
    within = np.add.reduceat(sums[:, 0], [0, n]) - across - unbiased * sizes
    estimate = float(within @ (1 / (sizes * (sizes - unbiased))) - 2 * across / (n * k))
    return estimate if unbiased else max(estimate, 0.0)


def energy_distance(
    x: Any, y: Any, *, unbiased: bool = False, nan_policy: str = "raise", n_jobs: int | None = None
) -> float:
    """Return 2·E|X − Y| − E|X − X′| − E|Y − Y′|, in the data's own units.

    This is twice `mmd2` with the Brownian kernel. With `unbiased` it is a signed estimate.

    Examples
    --------
    >>> energy_distance([0, 1], [2, 3])
    3.0
    """
    return 2 * mmd2(x, y, Brownian(), unbiased, nan_policy=nan_policy, n_jobs=n_jobs)


def phase_discrepancy(
    x: Any,
    y: Any,
    kernel: RadialKernel | None = None,
    *,
    n_frequencies: int = 1024,
    nan_policy: str = "raise",
    dtype: DTypeLike = "float32",
    device: Any = None,
    n_jobs: int | None = None,
    rng: Seed = None,
) -> float:
    """Return the mean of |phase_X − phase_Y|² over the kernel's frequencies, from 0 to 4.

    The phase is φ/|φ|. Adding noise whose characteristic function is positive (Gaussian, Laplace,
    Cauchy; not uniform) leaves it unchanged. This is no metric: distributions that differ only
    symmetrically can have one phase. Where |φ| is near 1/√n the phase is mostly sampling error, so
    wide kernels suit it. Time is O((n + k)·m·d).

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x, y = rng.exponential(size=(2, 20_000))
    >>> phase_discrepancy(x, y + 0.5 * rng.normal(size=y.shape), Gaussian(2.0), rng=0) < 0.001
    True
    """
    check_count("n_frequencies", n_frequencies)
    engine = Engine(dtype, n_jobs, device)
    problem, fitted = _with_one_kernel(x, y, kernel, nan_policy)
    if not isinstance(fitted, RadialKernel):
        raise InputError(f"{fitted} has no frequencies. Use a kernel such as Gaussian().")
    frequencies = fitted.frequencies(n_frequencies, problem.encoding.width, rng=rng)
    features = FeatureMap(problem.encoding, {"phase": frequencies[None]})
    parts = (
        features.summarize(t, np.zeros(len(t), int), 1, engine) for t in problem.tables.values()
    )
    phase_x, phase_y = (np.exp(1j * np.angle(each.sums["phase"])) for each in parts)
    return float(np.mean(np.abs(phase_x - phase_y) ** 2))


def witness(x: Any, y: Any, kernel: Kernel | None = None, *, nan_policy: str = "raise") -> Witness:
    """Return a function that is positive where `x` is denser than `y`, and negative where sparser.

    It is the difference between the two embeddings, so its mean over `x` less its mean over `y` is
    the biased MMD². Each new point takes time O(n + k). `kernel` is as in `mmd2`.

    Examples
    --------
    >>> f = witness([0.0, 0.1, 0.2], [2.0, 2.1, 2.2])
    >>> (f([0.0, 2.0]) > 0).tolist()
    [True, False]
    """
    problem, fitted = _with_one_kernel(x, y, kernel, nan_policy)
    rows, n = problem.pooled(), problem.n_rows[0]
    return Witness(
        fitted, problem.encoding, problem.tables["`x`"].take(slice(1)), rows[:n], rows[n:]
    )


def _with_one_kernel(
    x: Any, y: Any, kernel: Kernel | None, nan_policy: str, *, least: int = 1
) -> tuple[Problem, Kernel]:
    """Validate the arguments of a formula. It takes every column of a plain array as it is."""
    kernel = Gaussian() if kernel is None else kernel
    x, y = as_table(x, "x"), as_table(y, "y")
    columns = None if x.named or y.named else x.names
    problem = complete_problem(
        x, y, kernel=[kernel], nan_policy=nan_policy, least=least, columns=columns
    )
    return problem, problem.fitted_kernels[0]
