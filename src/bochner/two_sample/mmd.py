"""Do two samples come from one distribution?"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bochner._compute.engine import Engine
from bochner._compute.threads import serial_blas
from bochner._errors import InputError, check_choice
from bochner.embeddings.feature_map import FeatureMap, kernel_bank
from bochner.inference.combine import (
    Floats,
    Seed,
    check_resamples,
    fuse,
    normal_scores,
    permutation_pvalue,
)
from bochner.inference.design import Buckets
from bochner.inference.estimate import Estimate
from bochner.inference.inputs import BlockLength, Groups, Samples, complete_samples
from bochner.inference.nulls import Permutations, Pooled, scores_of, shuffle_buckets
from bochner.inference.result import TestResult
from bochner.kernels import Kernel, has_spectrum
from bochner.two_sample.exact import check_exact_size, relabelled_mmd2

EXACT_ROWS = 4_000  # in both samples together; about where the exact test takes half a second
_FREQUENCIES = 1024  # shared among the kernels
_WHITENED = 32
SHARPNESS = 4.0  # most differences show at only one or two scales, so the best score should lead


def mmd_test(
    x: Any,
    y: Any,
    kernel: Kernel | Sequence[Kernel] | None = None,
    method: str = "auto",
    *,
    groups: Groups = None,
    block_length: BlockLength = None,
    n_resamples: int = 999,
    nan_policy: str = "raise",
    dtype: DTypeLike = "float32",
    device: Any = None,
    n_jobs: int | None = None,
    rng: Seed = None,
) -> TestResult:
    """Test whether two samples come from one distribution, by permuting their rows.

    Any difference counts, also one in noise alone; `phase_test` ignores those.

    Parameters
    ----------
    x, y
        Arrays or tables, of n and k rows, with the same columns.
    kernel
        By default, Gaussian kernels on standardised columns, with bandwidths from the distance
        between neighbours to the width of the data, each in a plain and a whitened form. Several
        kernels share their permutations and give one p-value.
        A kernel that has a bandwidth works in the data's own units.
    method
        "exact" takes time O((n + k)²) and never stores a Gram matrix. "features" takes time
        O(n + k), with 1,024 random frequencies. "auto" is exact up to 4,000 rows in all.
    groups
        For rows that share a donor or a site: the column that names it, or a pair of arrays.
        Whole groups are then resampled.
    block_length
        For time series: resample stretches of at least this many rows, or "auto". They are
        lengthened if the autocorrelation calls for it.
    n_resamples
        The smallest p-value is 1 / (1 + n_resamples).
    nan_policy
        "raise", or "omit" to leave out and count the rows with a missing or infinite cell.
    dtype
        The precision of kernel values and features. Sums are always float64.
    device
        A PyTorch device, such as "cuda", to run on in place of the compiled loops.
    n_jobs
        Threads; by default one for each core. It never changes the result.
    rng
        A seed or a NumPy generator.

    Returns
    -------
    TestResult
        With one kernel the statistic is the biased MMD². With several it is a soft maximum of their
        standardised MMD²s, and ``details["mmd2"]`` has each.

    References
    ----------
    Gretton et al., "A Kernel Two-Sample Test", JMLR 13, 2012. Biggs, Schrab and Gretton,
    "MMD-FUSE", NeurIPS 2023.

    Examples
    --------
    >>> x, y = np.random.default_rng(0).normal(size=(2, 200, 3))
    >>> mmd_test(x, y + 0.5, rng=0).pvalue
    0.001
    """
    check_choice("method", method, ("auto", "exact", "features"))
    check_resamples(n_resamples)
    engine, rng = Engine(dtype, n_jobs, device), np.random.default_rng(rng)
    samples = complete_samples(
        x, y, kernel=kernel, nan_policy=nan_policy, groups=groups, block_length=block_length
    )
    kernels = samples.fitted_kernels()
    spectral = all(has_spectrum(each) for each in kernels)
    n_rows = len(samples.x) + len(samples.y)
    if method == "auto":
        method = "features" if spectral and n_rows > EXACT_ROWS else "exact"
    if method == "features" and not spectral:
        raise InputError(f'{kernel} has no random features. Use method="exact".')

    exact, units = method == "exact", (samples.x.units, samples.y.units)
    if exact:
        check_exact_size(n_rows, n_resamples)
    with serial_blas():
        if exact and samples.kernels:
            buckets = Buckets.of(*units)
            signs = shuffle_buckets(buckets, n_resamples, rng)
            mmd2, slack = exact_statistics(samples, kernels, buckets, signs, engine)
        else:
            buckets = Buckets.deal(*units, rng)
            features = FeatureMap(samples.encoding, {"mmd": mmd_bank(samples, kernels, exact, rng)})
            summaries = samples.summarize(features, buckets, engine)
            permutations = Permutations(*summaries, buckets, n_resamples, rng)
            mmd2, slack = (
                exact_statistics(samples, kernels, buckets, permutations.signs, engine)
                if exact
                else feature_statistics(permutations)
            )
        scores = normal_scores(mmd2, slack=slack)
        if not samples.kernels:
            scores = np.hstack([scores, whitened_scores(permutations)])

    details = {"kernels": [repr(each) for each in kernels], "mmd2": mmd2[0].tolist()}
    if len(samples.kernels) == 1:
        pvalue = permutation_pvalue(mmd2[:, 0], slack=float(slack[0]))
        return samples.result(mmd2[:, 0], pvalue, method, **details)
    fused = fuse(scores, sharpness=SHARPNESS)
    return samples.result(fused, permutation_pvalue(fused), method, **details)


def whitened_scores(permutations: Pooled) -> Floats:
    """Score each bandwidth again, with its features whitened.

    Plain MMD is led by the directions in which features vary most, such as how many rows fall in
    each cluster. Whitening lets a change inside one cluster count as much.
    """
    m = int(np.clip(permutations.multipliers.shape[1] // 16, 1, _WHITENED))

    def gap(phi_x: Estimate, phi_y: Estimate) -> Estimate:
        return (phi_x[:m] - phi_y[:m]).map(_real_pairs)

    return scores_of(permutations.statistics("mmd", gap, ridge=1e-5))


def mmd_bank(
    samples: Samples, kernels: Sequence[Any], exact: bool, rng: np.random.Generator
) -> NDArray[np.float64]:
    """Draw frequencies for each kernel: only those for whitening, if the MMD will be exact."""
    m = _WHITENED if exact else max(64, _FREQUENCIES // len(kernels))
    return kernel_bank(kernels, m, samples.encoding.width, rng)


def exact_statistics(
    samples: Samples, kernels: Sequence[Kernel], buckets: Buckets, signs: Any, engine: Engine
) -> tuple[Floats, Floats]:
    """Return each kernel's MMD² when the buckets take the sides `signs`, and its rounding error."""
    owner = np.append(buckets.codes[0], buckets.codes[1] + buckets.counts[0])
    if not np.array_equal(owner, np.arange(signs.shape[1])):
        signs = signs.take(owner, axis=1)
    return relabelled_mmd2(samples.pooled(), kernels, signs, engine)


def feature_statistics(permutations: Pooled) -> tuple[Floats, Floats]:
    """Return mean |φ_X − φ_Y|² over each block of the "mmd" bank, and its rounding error."""
    parts = []
    for blocks in permutations.chunks("mmd"):
        phi_x, phi_y = permutations.means("mmd", blocks)
        terms = permutations.terms(phi_x - phi_y)
        draws = permutations.draws(_real_pairs(terms))
        parts.append(np.einsum("rbm,rbm->rb", draws, draws) / terms.shape[2])
    mmd2 = np.hstack(parts).astype(np.float64)
    return mmd2, 1e-4 * mmd2[1:].mean(axis=0) + 1e-13


def _real_pairs(values: NDArray[Any]) -> Floats:
    return np.concatenate([values.real, values.imag], axis=-1)
