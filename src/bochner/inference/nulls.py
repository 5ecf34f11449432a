"""Null distributions from two summaries, under each of our two null hypotheses.

`Permutations` and `Rescaled` serve "one distribution". `SignFlips` serves nulls under which the
samples may differ in other ways, such as "one signal, with different noise". All give the samples'
means as `Estimate`s, and turn a contrast between them into one statistic for each resample.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bochner.embeddings.feature_map import FeatureMap
from bochner.embeddings.summary import Summary
from bochner.inference.combine import Floats, random_signs
from bochner.inference.estimate import Estimate, narrow

Contrast = Callable[[Estimate, Estimate], Estimate]

_CHUNK = 2**17  # terms in a temporary, so that it stays in the cache
_ROUNDING = 2e-6  # of a mean of float32 features: no direction is trusted more finely
_BORROWED_ROWS = 14
_BORROWED_BUCKETS = 1.5  # the least; it is what counts when the buckets are a few large groups
_FEW_BUCKETS = 400
_LENDERS = 128


@dataclass(frozen=True, eq=False)
class Summaries:
    """Two samples' sums of some features. If the rows are few, `exact_mmd` can use them."""

    features: FeatureMap
    x: Summary
    y: Summary
    exact_mmd: Callable[[Any], Floats] | None = None


class Tally(NamedTuple):
    """Each sample's counts of some cells in each resample, and the samples' sizes."""

    x: NDArray[Any]
    y: NDArray[Any]
    n: Any
    k: Any


class Null(ABC):
    multipliers: NDArray[np.float32]  # (1 + resamples, terms); row 0 gives the observed contrast
    for_counts: "Null"

    def __init__(self, sources: Sequence[Summaries], rng: np.random.Generator) -> None:
        self.sources, self.rng, self.for_counts = sources, rng, self
        self.x, self.y, self.results = sources[0].x, sources[0].y, dict[Any, Floats]()

    @abstractmethod
    def means(self, name: str, blocks: Any, beside: str = "") -> tuple[Estimate, Estimate]:
        """Return each sample's mean of some blocks of features."""

    def terms(self, contrast: Estimate) -> Floats:
        """Return the terms that `multipliers` combine, scaled to add up to its covariance."""
        return contrast.terms

    def has(self, name: str) -> bool:
        return any(name in each.x.sums or name in each.x.totals for each in self.sources)

    def source(self, name: str) -> Summaries:
        return next(each for each in self.sources if name in {**each.x.sums, **each.x.totals})

    def once(self, compute: Callable[["Null"], Floats]) -> Floats:
        if compute not in self.results:
            self.results[compute] = compute(self)
        return self.results[compute]

    def chunks(self, name: str, n_blocks: int | None = None) -> Iterator[slice]:
        """Cut a feature's blocks into runs that are small enough to resample at once."""
        _, all_blocks, m = self.source(name).x.sums[name].shape
        n_blocks = all_blocks if n_blocks is None else n_blocks
        step = max(
            1, min(_CHUNK // self.multipliers.shape[1], 32 * _CHUNK // len(self.multipliers)) // m
        )
        return (slice(start, min(start + step, n_blocks)) for start in range(0, n_blocks, step))

    def draws(self, terms: Floats) -> NDArray[np.float32]:
        """Return the contrast in each resample: (1 + resamples, blocks, m)."""
        flat = self.multipliers @ narrow(terms).reshape(len(terms), -1)
        return flat.reshape(len(flat), *terms.shape[1:])

    def squared_lengths(self, terms: Floats) -> NDArray[np.float32]:
        draws = self.draws(terms)
        return np.einsum("rbm,rbm->rb", draws, draws)

    def whitened(self, terms: Floats, ridge: float | None = None) -> NDArray[np.float32]:
        """Return gᵀ(Σ + λ)⁻¹g for each resample and block, where Σ is the block's covariance.

        Neighbouring frequencies are strongly correlated, and whitening lets the small directions
        in which shapes differ count as much as the large ones. The ridge λ hides those directions
        that the smaller sample has too few buckets to measure; `ridge` sets it instead, as a share
        of Σ's largest eigenvalue.
        """
        terms = terms.transpose(1, 0, 2)
        variances, directions = np.linalg.eigh(terms.mT @ terms)
        share = ridge or max(1e-3, 2 / min(len(self.x.counts), len(self.y.counts)))
        scales = (np.abs(variances) + share * variances[:, -1:] + _ROUNDING**2) ** -0.5
        return self.squared_lengths((terms @ (directions * scales[:, None, :])).transpose(1, 0, 2))

    def statistics(
        self, name: str, contrast: Contrast, n_blocks: int | None = None, ridge: float | None = None
    ) -> Floats:
        """Return a whitened contrast for each resample and each block of a feature."""
        contrasts = (contrast(*self.means(name, run)) for run in self.chunks(name, n_blocks))
        parts = [self.whitened(self.terms(each), ridge) for each in contrasts]
        return np.hstack([self.multipliers[:, :0], *parts])

    def tally(
        self, name: str, block: int, cells: Any, totals: Floats, nested: bool = False
    ) -> Tally:
        """Return resampled counts of cells, of which each sample has `totals`."""
        n, k = self.source(name).x.n_rows, self.source(name).y.n_rows
        p, q = self.means(name, [block])
        difference, share = self.draws(self.terms(p - q)[..., cells])[:, 0], p.value[0, 0, cells]
        x = (n * (share + difference * k / (n + k))).clip(0).round(2)
        return Tally(x, ((n + k) * share - x).clip(0).round(2), n, k)


class Pooled(Null):
    """Nulls of "one distribution". They see a contrast's linear part about the pooled means."""

    scale: Floats  # a bucket's term is its residual times this

    def means(self, name: str, blocks: Any, beside: str = "") -> tuple[Estimate, Estimate]:
        x, y = self.source(beside or name).x, self.source(beside or name).y
        sums = np.concatenate([x.sums[name][:, blocks], y.sums[name][:, blocks]])
        mean, residuals = _center(sums, np.append(x.counts, y.counts))
        residuals *= narrow(self.scale)[:, None, None]
        return Estimate(mean, residuals), Estimate(mean, np.zeros_like(residuals[:1]))


class Permutations(Pooled):
    """Deal the buckets out anew between the samples. This is exact."""

    def __init__(self, sources: Sequence[Summaries], signs: Any, rng: np.random.Generator) -> None:
        super().__init__(sources, rng)
        counts, in_x, self.signs = np.append(self.x.counts, self.y.counts), signs > 0, signs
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
        self, sources: Sequence[Summaries], n_resamples: int, rng: np.random.Generator, flip: bool
    ) -> None:
        super().__init__(sources, rng)
        x, y = self.x, self.y
        slots = np.append(np.sqrt(x.counts) / x.n_rows, -np.sqrt(y.counts) / y.n_rows)
        size = np.sqrt(np.mean(slots**2))
        self.scale = size / np.sqrt(np.append(x.counts, y.counts))
        self.multipliers = np.tile((slots / size).astype(np.float32), (1 + n_resamples, 1))
        if flip:
            self.multipliers *= random_signs(len(slots), n_resamples, rng)
        else:
            rng.permuted(self.multipliers[1:], axis=1, out=self.multipliers[1:])

    def tally(
        self, name: str, block: int, cells: Any, totals: Floats, nested: bool = False
    ) -> Tally:
        """A sketch's totals say more than its buckets, so draw both samples from their mixture."""
        sizes = self.source(name).x.n_rows, self.source(name).y.n_rows
        rings = -np.diff(totals, append=0) if nested else totals
        common = np.append(rings.sum(axis=0) / sum(sizes), 0).clip(0) * (1 - 1e-12)
        counts = []
        for own, size in zip(rings, sizes, strict=True):
            drawn = self.rng.multinomial(size, common, len(self.multipliers) - 1)[:, :-1]
            drawn = np.vstack([own[None], drawn.reshape(-1, *own.shape)])
            drawn = drawn[..., ::-1].cumsum(axis=-1)[..., ::-1] if nested else drawn
            counts.append(drawn.reshape(len(drawn), -1))
        return Tally(counts[0], counts[1], *sizes)


class SignFlips(Null):
    """Give each bucket's influence term a random sign: a wild bootstrap.

    Two things make it hold in small samples. The null is imposed on the terms, so that the observed
    contrast is itself one of the sign patterns, and whitening treats it like the rest. And a small
    skewed sample tends to miss its own tail, so each sample's spread gets a prior of a
    few rows from the other, which fades as the sample grows.
    """

    def __init__(
        self, sources: Sequence[Summaries], n_resamples: int, rng: np.random.Generator
    ) -> None:
        super().__init__(sources, rng)
        x, y = self.x, self.y
        n, k = x.n_rows, y.n_rows
        lent_by_x, lent_by_y = (np.zeros(min(_LENDERS, len(s.counts))) for s in (x, y))
        self.shares = np.concatenate([x.counts * k / n, lent_by_y, y.counts * n / k, lent_by_x])
        self.shares /= n + k
        self.multipliers = random_signs(len(self.shares), n_resamples, rng).astype(np.float32)
        self.multipliers[0] = self.shares > 0

    def means(self, name: str, blocks: Any, beside: str = "") -> tuple[Estimate, Estimate]:
        x, y = self.source(beside or name).x, self.source(beside or name).y
        x_mean, x_residuals = _center(x.sums[name][:, blocks], x.counts)
        y_mean, y_residuals = _center(y.sums[name][:, blocks], y.counts)
        from_x = np.concatenate([x_residuals, _lend(y_residuals, y, x)]) * (1 / x.n_rows)
        from_y = np.concatenate([y_residuals, _lend(x_residuals, x, y)]) * (1 / y.n_rows)
        return (
            Estimate(x_mean, np.concatenate([from_x, 0 * from_y])),
            Estimate(y_mean, np.concatenate([0 * from_x, from_y])),
        )

    def terms(self, contrast: Estimate) -> Floats:
        return contrast.terms + narrow(self.shares)[:, None, None] * narrow(contrast.value)


def _center(sums: NDArray[Any], counts: Floats) -> tuple[NDArray[Any], NDArray[Any]]:
    mean = sums.sum(axis=0, keepdims=True) / counts.sum()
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
