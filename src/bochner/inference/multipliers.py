"""Sums over sets of buckets: those of one code, or those of each sample in each resample."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._compute.signs import encode, signed_sums
from bochner.inference.buckets import Codes
from bochner.inference.combine import Floats


def add_by(values: NDArray[Any], codes: Codes) -> NDArray[Any]:
    """Add up the rows of `values` that share each code. Every code up to the largest must occur."""
    if not codes.any():
        return values.sum(axis=0, keepdims=True)
    if (codes[1:] < codes[:-1]).any():
        order = np.argsort(codes, kind="stable")
        values, codes = values[order], codes[order]
    starts = np.flatnonzero(np.diff(codes, prepend=-1))
    if len(starts) ** 2 < len(codes) < values.size:  # `reduceat` goes down one column at a time
        return np.array([part.sum(axis=0) for part in np.split(values, starts[1:])])
    return np.add.reduceat(values, starts)


class Signs:
    """The matrix of factor × (±1 + a bucket's offset), with a row for each resample."""

    def __init__(self, plus: NDArray[np.bool_], factor: float = 1.0, offsets: Any = None) -> None:
        self.shape, self.factor, self.offsets = plus.shape, np.float32(factor), offsets
        self.codes = encode(plus)

    def __matmul__(self, terms: NDArray[np.float32]) -> NDArray[np.float32]:
        terms = terms if self.factor == 1 else terms * self.factor
        sums = signed_sums(self.codes, terms)
        if self.offsets is not None:
            sums += self.offsets @ terms
        return sums


class EachAgainstRest:
    """The matrix of factor × (1[label = sample] − the sample's share of the stratum) / precision.

    It has a row for each resample and sample, and a column for each bucket. It is never stored, so
    a product with it takes a time that does not grow with the number of samples.
    """

    def __init__(
        self, labels: Any, factors: Floats, stratum: Codes, shares: Floats, precision: Floats
    ) -> None:
        labels, factors = np.broadcast_arrays(labels, factors)
        self.shares, self.precision = shares.astype(np.float32), precision.astype(np.float32)
        self.by_sample = _sums_by(labels, factors, len(shares))
        self.by_stratum = _sums_by(np.broadcast_to(stratum, labels.shape), factors, shares.shape[1])
        self.shape = self.by_sample.shape

    def __matmul__(self, terms: Floats) -> Floats:
        n_samples, n_strata = self.shares.shape
        sums = (self.by_sample @ terms).reshape(-1, n_samples, terms.shape[1])
        sums -= self.shares @ (self.by_stratum @ terms).reshape(len(sums), n_strata, -1)
        sums /= self.precision[:, None]
        return sums.reshape(self.shape[0], -1)


def _sums_by(codes: Any, factors: Floats, n_codes: int) -> Any:
    """Return the matrix whose row (resample, code) holds the factors of that code's buckets."""
    from scipy.sparse import csr_array

    n_resamples, n_buckets = codes.shape
    if n_codes == 1:
        return np.ascontiguousarray(factors)
    order = np.argsort(codes, axis=1, kind="stable")
    counts = np.tile(np.bincount(codes[0], minlength=n_codes), n_resamples)
    entries = np.take_along_axis(factors, order, 1).ravel(), order.ravel().astype(np.int32)
    offsets = np.append(0, np.cumsum(counts)).astype(np.int32)
    return csr_array((*entries, offsets), shape=(n_resamples * n_codes, n_buckets))
