"""Do two samples come from one distribution?"""

from collections.abc import Sequence
from dataclasses import replace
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
    merge_ties,
    normal_scores,
)
from bochner.inference.design import Buckets
from bochner.inference.nulls import Permutations, Summaries
from bochner.inference.options import BlockLength, DesignOptions, PerRow
from bochner.inference.result import TestResult
from bochner.kernels import Kernel, has_spectrum
from bochner.two_sample.exact import check_exact_size, relabelled_mmd2
from bochner.two_sample.joint import WHITENED, mmd
from bochner.two_sample.samples import Samples, complete_samples
from bochner.two_sample.statistics import MMD, SHARPNESS, votes

EXACT_ROWS = 4_000  # in both samples together; about where the exact test takes half a second
_FREQUENCIES = 1024  # shared among the kernels


def mmd_test(
    x: Any,
    y: Any,
    kernel: Kernel | Sequence[Kernel] | None = None,
    method: str = "auto",
    *,
    groups: PerRow = None,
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
    options = DesignOptions(groups, block_length)
    samples = complete_samples(x, y, options, kernel=kernel, nan_policy=nan_policy)
    kernels = samples.fitted_kernels()
    spectral = all(has_spectrum(each) for each in kernels)
    n_rows = sum(samples.n_rows)
    if method == "auto":
        method = "features" if spectral and n_rows > EXACT_ROWS else "exact"
    if method == "features" and not spectral:
        raise InputError(f'{kernel} has no random features. Use method="exact".')

    exact = method == "exact"
    if exact:
        check_exact_size(n_rows, n_resamples)
    with serial_blas():
        if exact and samples.kernels:
            buckets = samples.design.each_unit()
            mmd2 = exact_mmd(samples, kernels, buckets, engine, buckets.relabel(n_resamples, rng))
            scores: Floats = normal_scores(mmd2)
        else:
            buckets = samples.design.deal(rng)
            features = FeatureMap(samples.encoding, {"mmd": mmd_bank(samples, kernels, exact, rng)})
            sums = samples.summarize(features, buckets, engine)
            sums = with_exact_mmd(sums, samples, kernels, buckets, engine) if exact else sums
            null = Permutations([sums], buckets.relabel(n_resamples, rng), rng)
            mmd2, scores = null.once(mmd), votes(MMD[:1] if samples.kernels else MMD, null)

    details = {"kernels": [repr(each) for each in kernels], "mmd2": mmd2[0].tolist()}
    fused = mmd2[:, 0] if len(samples.kernels) == 1 else fuse(scores, sharpness=SHARPNESS)
    return samples.result(fused, method, **details)


def mmd_bank(
    samples: Samples, kernels: Sequence[Any], exact: bool, rng: np.random.Generator
) -> NDArray[np.float64]:
    """Draw frequencies for each kernel: only those for whitening, if the MMD will be exact."""
    m = WHITENED if exact else max(64, _FREQUENCIES // len(kernels))
    return kernel_bank(kernels, m, samples.encoding.width, rng)


def with_exact_mmd(
    sums: Summaries, samples: Samples, kernels: Sequence[Kernel], buckets: Buckets, engine: Engine
) -> Summaries:
    return replace(sums, exact_mmd=lambda n: exact_mmd(samples, kernels, buckets, engine, n.signs))


def exact_mmd(
    samples: Samples, kernels: Sequence[Kernel], buckets: Buckets, engine: Engine, signs: Any
) -> Floats:
    """Return each kernel's MMD² when the buckets take the sides `signs`."""
    of_rows = signs.take(buckets.of_row, axis=1)
    return merge_ties(*relabelled_mmd2(samples.pooled(), kernels, of_rows, engine))
