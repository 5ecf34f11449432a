"""Null distributions from two summaries, under each of our two null hypotheses.

`Permutations` and `Rescaled` serve "one distribution". `SignFlips` serves nulls under which the
samples may differ in other ways, such as "one signal, with different noise". All give the samples'
means as `Estimate`s, and turn a contrast between them into one statistic for each resample.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner.embeddings.summary import Summary
from bochner.inference.combine import Floats, normal_scores, random_signs, random_splits, strongest
from bochner.inference.design import Buckets
from bochner.inference.estimate import Estimate, narrow

Contrast = Callable[[Estimate, Estimate], Estimate]

_CHUNK = 2**17  # terms in a temporary, so that it stays in the cache
_ROUNDING = 2e-6  # of a mean of float32 features: no direction is trusted more finely
_BORROWED_ROWS = 14
_BORROWED_BUCKETS = 1.5  # the least; it is what counts when the buckets are a few large groups
_FEW_BUCKETS = 400
_LENDERS = 128


class Null(ABC):
    x: Summary
    y: Summary
    multipliers: NDArray[np.float32]  # (1 + resamples, terms); row 0 gives the observed contrast

    @abstractmethod
    def means(self, name: str, blocks: Any = slice(None)) -> tuple[Estimate, Estimate]:
        """Return each sample's mean of some blocks of features."""

    @abstractmethod
    def terms(self, contrast: Estimate) -> Floats:
        """Return the terms that `multipliers` combine, scaled to add up to its covariance."""

    def chunks(self, name: str) -> Iterator[slice]:
        """Cut a feature's blocks into runs that are small enough to resample at once."""
        _, n_blocks, m = self.x.sums[name].shape
        step = max(1, _CHUNK // (m * self.multipliers.shape[1]))
        step = min(step, max(1, 32 * _CHUNK // (m * len(self.multipliers))))
        return (slice(start, min(start + step, n_blocks)) for start in range(0, n_blocks, step))

    def draws(self, terms: Floats) -> NDArray[np.float32]:
        """Return the contrast in each resample: (1 + resamples, blocks, m)."""
        flat = self.multipliers @ narrow(terms).reshape(len(terms), -1)
        return flat.reshape(len(flat), *terms.shape[1:])

    def whitened(self, contrast: Estimate, ridge: float | None = None) -> NDArray[np.float32]:
        """Return gᵀ(Σ + λ)⁻¹g for each resample and block, where Σ is the block's covariance.

        Neighbouring frequencies are strongly correlated, and whitening lets the small directions
        in which shapes differ count as much as the large ones. The ridge λ hides those directions
        that the smaller sample has too few buckets to measure; `ridge` sets it instead, as a share
        of Σ's largest eigenvalue.
        """
        terms = self.terms(contrast).transpose(1, 0, 2)
        variances, directions = np.linalg.eigh(terms.mT @ terms)
        share = ridge or max(1e-3, 2 / min(len(self.x.counts), len(self.y.counts)))
        scales = (np.abs(variances) + share * variances[:, -1:] + _ROUNDING**2) ** -0.5
        draws = self.draws((terms @ (directions * scales[:, None, :])).transpose(1, 0, 2))
        return np.einsum("rbm,rbm->rb", draws, draws)

    def statistics(self, name: str, contrast: Contrast, ridge: float | None = None) -> Floats:
        """Return a whitened contrast for each resample and each block of a feature."""
        parts = [
            self.whitened(contrast(*self.means(name, run)), ridge) for run in self.chunks(name)
        ]
        return np.hstack([self.multipliers[:, :0], *parts])


class Pooled(Null):
    """Calibrations of "one distribution", which see a contrast by its linear part.

    That part is taken about the pooled means, so it does not depend on which sample a bucket came
    from. A bucket's term is its residual times its `scale`.
    """

    scale: Floats

    def means(self, name: str, blocks: Any = slice(None)) -> tuple[Estimate, Estimate]:
        sums = np.concatenate([self.x.sums[name][:, blocks], self.y.sums[name][:, blocks]])
        mean, residuals = _center(sums, np.append(self.x.counts, self.y.counts))
        residuals *= narrow(self.scale)[:, None, None]
        nothing = np.zeros_like(residuals[:1])
        return Estimate(mean, residuals, nothing), Estimate(mean, nothing, nothing)

    def terms(self, contrast: Estimate) -> Floats:
        return contrast.from_x


class Permutations(Pooled):
    """Deal the buckets out anew between the samples. This is exact."""

    def __init__(
        self, x: Summary, y: Summary, buckets: Buckets, n_resamples: int, rng: np.random.Generator
    ) -> None:
        self.x, self.y, self.signs = x, y, shuffle_buckets(buckets, n_resamples, rng)
        counts, in_x = np.append(x.counts, y.counts), self.signs > 0
        n = (in_x @ counts)[:, None]
        weights = np.where(in_x, 1 / n, -1 / (counts.sum() - n))
        self.scale = np.full(len(counts), np.sqrt(np.average(weights[0] ** 2, weights=counts)))
        self.multipliers = (weights / self.scale).astype(np.float32)


class Rescaled(Pooled):
    """For buckets of different sizes, as in sketches: scale them to one variance, and resample.

    They are then permuted or, with `flip`, given random signs. Both hold as the rows grow. When one
    sample is small, permuting is too bold if that sample has drawn a rare row, and flipping if it
    has missed one, so a test of lopsided samples takes the larger of the two p-values.
    """

    def __init__(
        self, x: Summary, y: Summary, n_resamples: int, rng: np.random.Generator, *, flip: bool
    ) -> None:
        self.x, self.y = x, y
        slots = np.append(np.sqrt(x.counts) / x.n_rows, -np.sqrt(y.counts) / y.n_rows)
        size = np.sqrt(np.mean(slots**2))
        self.scale = size / np.sqrt(np.append(x.counts, y.counts))
        self.multipliers = np.tile((slots / size).astype(np.float32), (1 + n_resamples, 1))
        if flip:
            self.multipliers *= random_signs(len(slots), n_resamples, rng)
        else:
            rng.permuted(self.multipliers[1:], axis=1, out=self.multipliers[1:])


class SignFlips(Null):
    """Give each bucket's influence term a random sign: a wild bootstrap.

    Two things make it hold in small samples. The null is imposed on the terms, so that the observed
    contrast is itself one of the sign patterns, and whitening treats it like the rest. And a small
    skewed sample tends to miss its own tail, so each sample's spread gets a prior of a
    few rows from the other, which fades as the sample grows.
    """

    def __init__(self, x: Summary, y: Summary, n_resamples: int, rng: np.random.Generator) -> None:
        self.x, self.y = x, y
        n, k = x.n_rows, y.n_rows
        lent_by_x, lent_by_y = (np.zeros(min(_LENDERS, len(s.counts))) for s in (x, y))
        self.shares = np.concatenate([x.counts * k / n, lent_by_y, y.counts * n / k, lent_by_x])
        self.shares /= n + k
        self.multipliers = random_signs(len(self.shares), n_resamples, rng).astype(np.float32)
        self.multipliers[0] = self.shares > 0

    def means(self, name: str, blocks: Any = slice(None)) -> tuple[Estimate, Estimate]:
        x, y = self.x, self.y
        x_mean, x_residuals = _center(x.sums[name][:, blocks], x.counts)
        y_mean, y_residuals = _center(y.sums[name][:, blocks], y.counts)
        from_x = np.concatenate([x_residuals, _lend(y_residuals, y, x)]) * (1 / x.n_rows)
        from_y = np.concatenate([y_residuals, _lend(x_residuals, x, y)]) * (1 / y.n_rows)
        nothing = np.zeros_like(from_x[:1])
        return Estimate(x_mean, from_x, nothing), Estimate(y_mean, nothing, from_y)

    def terms(self, contrast: Estimate) -> Floats:
        terms = np.concatenate([contrast.from_x, contrast.from_y])
        return terms + narrow(self.shares)[:, None, None] * narrow(contrast.value)


def shuffle_buckets(
    buckets: Buckets, n_resamples: int, rng: np.random.Generator
) -> NDArray[np.int8]:
    """Return the side of each bucket in each resample: +1 for x and −1 for y."""
    (n, k), (pin_x, pin_y) = buckets.counts, buckets.pinned
    signs = random_splits(n - pin_x, k - pin_y, n_resamples, rng)
    places = np.repeat([n - pin_x, signs.shape[1]], [pin_x, pin_y])
    return np.insert(signs, places, np.repeat([1, -1], [pin_x, pin_y]), axis=1)


def scores_of(statistics: Floats) -> NDArray[np.float64]:
    """Standardise statistics that came from `draws`, one column each, allowing for rounding."""
    return normal_scores(statistics, slack=1e-4 * statistics.mean(axis=0) + 1e-12)


def best_score(statistics: Floats) -> Floats:
    """Return one column of scores for the claim that any one of these columns stands out."""
    return strongest(scores_of(statistics))


def _center(sums: NDArray[Any], counts: Floats) -> tuple[NDArray[Any], NDArray[Any]]:
    mean = sums.sum(axis=0) / counts.sum()
    return mean, narrow(sums - counts[:, None, None] * mean)


def _lend(residuals: NDArray[Any], lender: Summary, borrower: Summary) -> NDArray[Any]:
    """Return terms with the spread of a few of the lender's rows: more, the larger its share."""
    rows = _BORROWED_ROWS * lender.n_rows / (lender.n_rows + borrower.n_rows)
    n_buckets, size = len(borrower.counts), borrower.counts.mean()
    least = _BORROWED_BUCKETS
    if size >= 2 and n_buckets <= _FEW_BUCKETS:
        # As in a sketch: the rows are many, but the covariance rests on few terms, and whitening
        # then flatters the observed contrast.
        least = float(np.clip(n_buckets / 16, least, 10))
    rows = max(rows, least * size)
    return residuals[:_LENDERS] * float(rows / lender.counts[:_LENDERS].sum()) ** 0.5
