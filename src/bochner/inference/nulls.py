"""Null distributions of statistics, from sums in buckets and one draw of resamples.

A statistic is a contrast between a sample and the rest of its stratum, added up over the strata.
To first order that is Σ (1[bucket is in the sample] − the sample's share) × the bucket's term.
`Permutations` moves the terms between buckets, which suits the null of one distribution.
`SignFlips` gives each a random sign, which lets the samples differ in other ways, as noise does.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from bochner._compute.threads import stop_if_abandoned
from bochner.embeddings.feature_map import FeatureMap
from bochner.embeddings.summary import Summary, ratio
from bochner.inference.buckets import Buckets, Resamples
from bochner.inference.combine import Floats
from bochner.inference.estimate import Estimate, narrow
from bochner.inference.multipliers import EachAgainstRest, Signs, add_by

Contrast = Callable[[Estimate, Estimate], Estimate]

_MISSED_ROWS = 4.5  # c = z²/2, as in the score interval of a share, at the z = 3 of a fused test
_CHUNK = 2**17  # terms in a temporary, so that it stays in the cache
_ROUNDING = 2e-6  # of a mean of float32 features: no direction is trusted more finely


@dataclass(frozen=True, eq=False)
class Summaries:
    """Sums of some features: a part for each of two samples, or one for the buckets of many.

    If the rows are few, `exact_mmd` can use them in place of random features. Sketches have a
    `totals_rng` to resample their totals, which say more than their buckets of many rows. Blocks of
    features that some rows chose, and the others `refuted`, are no evidence.
    """

    features: FeatureMap
    parts: Sequence[Summary]
    exact_mmd: Callable[[Any], Floats] | None = None
    totals_rng: np.random.Generator | None = None
    refuted: Mapping[str, NDArray[np.bool_]] = field(default_factory=dict)

    def has(self, name: str) -> bool:
        from_totals = name in ("ranks", "repeats") and self.totals_rng is not None
        return from_totals or name in self.parts[0].sums or name in self.parts[0].totals

    @property
    def counts_rows(self) -> bool:
        """Whether the totals are counts of independent rows, which can be drawn anew."""
        return self.totals_rng is not None and all(part.weights is None for part in self.parts)

    def total(self, name: str) -> Floats:
        return np.sum([part.totals[name] for part in self.parts], axis=0)

    def read(self, name: str, blocks: Any) -> tuple[NDArray[Any], Floats]:
        """Return every bucket's sums of some blocks of features, and the weight behind them."""
        present = [part.present(name, blocks) for part in self.parts]
        shape = np.broadcast_shapes(*(each.shape[1:] for each in present))
        return (
            np.concatenate([part.sums[name][:, blocks] for part in self.parts]),
            np.concatenate([np.broadcast_to(each, (len(each), *shape)) for each in present]),
        )


class Tally(NamedTuple):
    """A sample's counts of some cells and those of the rest, and the rows that both are out of."""

    x: NDArray[Any]
    y: NDArray[Any]
    n: Any
    k: Any


class Null(ABC):
    """A row of `multipliers` turns terms into the contrast of one resample; row 0 is observed.

    With more than two samples, each resample has a row for every sample.
    """

    multipliers: Any
    scale: NDArray[np.float32]  # of each bucket's term

    def __init__(self, sources: Sequence[Summaries], buckets: Buckets, draw: Resamples) -> None:
        self.sources, self.buckets, self.draw = sources, buckets, draw
        self.results: dict[Any, Any] = {}
        parts, sample, stratum = sources[0].parts, buckets.sample, buckets.stratum
        self.weight = np.concatenate([part.weight for part in parts])
        self.squared_weight = np.concatenate([part.squared_weight for part in parts])
        cells = np.zeros((buckets.n_samples, stratum.max() + 1))
        np.add.at(cells, (sample, stratum), self.weight)
        self.shares = ratio(cells, cells.sum(axis=0))  # of each sample in each stratum
        self.precision = (cells * (1 - self.shares)).sum(axis=1)  # n·k / (n + k), over the strata

    @abstractmethod
    def means(
        self, name: str, blocks: Any, *, mixed: bool = False, beside: str = ""
    ) -> tuple[Estimate, Estimate]:
        """Return a sample's mean of some blocks of features, and that of the rest.

        A contrast that multiplies a sample's own means together has a bias in small strata, which
        would add up over them. It asks for means that are `mixed` over the strata instead.
        """

    @abstractmethod
    def coefficients(self) -> Floats:
        """Return the weight of each bucket's rows in each resample's contrast of two samples."""

    def terms(self, contrast: Estimate) -> Floats:
        """Return the terms that `multipliers` combine, scaled to add up to its covariance."""
        return contrast.terms * self.scale[:, None, None]

    def has(self, name: str) -> bool:
        return any(each.has(name) for each in self.sources)

    def source(self, name: str) -> Summaries:
        return next(each for each in self.sources if each.has(name))

    def once(self, compute: Callable[["Null"], Any]) -> Any:
        if compute not in self.results:
            self.results[compute] = compute(self)
        return self.results[compute]

    @property
    def n_draws(self) -> int:
        return int(self.multipliers.shape[0])

    @cached_property
    def sizes(self) -> tuple[Floats, Floats]:
        """The effective rows of the sample and of the rest in each draw, as two columns."""
        sums, squares = (
            np.bincount(self.buckets.sample, w) for w in (self.weight, self.squared_weight)
        )
        own, rest = sums**2 / squares, (sums.sum() - sums) ** 2 / (squares.sum() - squares)
        kept = self.precision / (sums * (1 - sums / sums.sum()))  # what unbalanced strata leave
        tested = slice(1 if len(sums) == 2 else None)
        n, k = (np.resize((each * kept)[tested], (self.n_draws, 1)) for each in (own, rest))
        return n, k

    def chunks(self, name: str, n_blocks: int | None = None) -> Iterator[slice]:
        """Cut a feature's blocks into runs that are small enough to resample at once."""
        _, all_blocks, m = self.source(name).parts[0].sums[name].shape
        n_blocks = all_blocks if n_blocks is None else n_blocks
        step = max(1, min(_CHUNK // len(self.weight), 32 * _CHUNK // self.n_draws) // m)
        return (slice(start, min(start + step, n_blocks)) for start in range(0, n_blocks, step))

    def draws(self, terms: Floats) -> NDArray[np.float32]:
        """Return the contrast in each draw: (draws, blocks, m)."""
        return self._resampled(self._independent(narrow(terms)))

    def _resampled(self, terms: Floats) -> NDArray[np.float32]:
        stop_if_abandoned()
        flat = self.multipliers @ narrow(terms).reshape(len(terms), -1)
        return flat.reshape(len(flat), *terms.shape[1:])

    def squared_lengths(self, terms: Floats) -> NDArray[np.float32]:
        draws = self.draws(terms)
        return np.einsum("rbm,rbm->rb", draws, draws)

    def whitened(
        self, terms: Floats, ridge: float | None = None, rows: Any = np.inf
    ) -> NDArray[np.float32]:
        """Return gᵀ(Σ + λ)⁻¹g for each draw and block, where Σ is the block's covariance.

        Neighbouring frequencies are strongly correlated, and whitening lets the small directions
        in which shapes differ count as much as the large ones. The ridge λ hides those directions
        that the smaller sample has too few buckets, or a block too few `rows`, to measure. `ridge`
        sets it instead, as a share of Σ's largest eigenvalue.
        """
        terms = terms * (np.abs(terms).sum(axis=0) > _ROUNDING)
        independent, missed = self._independent(terms).transpose(1, 0, 2), self._missed(terms)
        covariances = independent.mT @ independent + missed @ missed.mT
        variances, directions = np.linalg.eigh(covariances)
        few = np.minimum(np.bincount(self.buckets.sample).min(), np.reshape(rows, (-1, 1)))
        share = ridge or np.maximum(1e-3, 2 / few)
        scales = (np.abs(variances) + share * variances[:, -1:] + _ROUNDING**2) ** -0.5
        directions *= scales[:, None, :]
        draws = self._resampled((independent @ directions).transpose(1, 0, 2))
        if m := missed.shape[2]:
            draws[1:] += (self._normals(m) @ (missed.mT @ directions)).transpose(1, 0, 2)
        return np.einsum("rbm,rbm->rb", draws, draws)

    def _independent(self, terms: Floats) -> Floats:
        """Return the sums of the terms that are resampled as one."""
        return terms

    def _missed(self, terms: Floats) -> Floats:
        """Return a square root of any covariance that the resamples lack: (blocks, m, rank)."""
        return np.zeros((*terms.shape[1:], 0), np.float32)

    def _normals(self, m: int) -> Floats:
        if (key := ("normals", m)) not in self.results:
            rng = np.random.default_rng(self.draw.signs[1:9].view(np.uint8).ravel()[:256])
            self.results[key] = rng.standard_normal((self.n_draws - 1, m), np.float32)
        return self.results[key]

    def statistics(
        self,
        name: str,
        contrast: Contrast,
        n_blocks: int | None = None,
        *,
        mixed: bool = False,
    ) -> Floats:
        """Return a whitened contrast for each draw and each block of a feature."""
        parts = [np.empty((self.n_draws, 0), np.float32)]
        for run in self.chunks(name, n_blocks):
            terms = self.terms(contrast(*self.means(name, run, mixed=mixed)))
            parts.append(self.whitened(terms))
        return np.hstack(parts)

    def tally(self, name: str, block: int, cells: Any = slice(None)) -> Tally:
        """Return each draw's counts of some cells of a block, in effective rows."""
        sums, present = self.source(name).read(name, [block])
        sums, present = sums[..., cells], np.broadcast_to(present, sums.shape)[..., cells][..., :1]
        (n, k), share = self.sizes, ratio(sums.sum(axis=0), present.sum(axis=0))
        filled, weight = present.sum() / self.weight.sum(), self.weight[:, None, None]
        # Both the cells, and which rows have a value at all, are resampled.
        parts = _centered(sums, present, self.buckets), _centered(present, weight, self.buckets)
        excess = self.draws(np.dstack(parts) * self.scale[:, None, None])[:, 0] * (n * k / (n + k))
        own = (n * filled + excess[:, -1:]).clip(1e-9)
        rest = ((n + k) * filled - own).clip(1e-9)
        x = (own * share + excess[:, :-1]).clip(0)
        return Tally(x.round(2), ((own + rest) * share - x).clip(0).round(2), own, rest)

    def _against_rest(self, labels: Any, factors: Floats) -> EachAgainstRest:
        return EachAgainstRest(labels, factors, self.buckets.stratum, self.shares, self.precision)


class Permutations(Null):
    """Deal the buckets out anew between the samples, within their strata.

    A contrast is seen by its linear part about the pooled means, which does not depend on which
    sample a bucket came from. So this is exact for exchangeable buckets. Others, as in a sketch,
    are scaled to one variance first, and then it holds as the rows grow.
    """

    def __init__(self, sources: Sequence[Summaries], buckets: Buckets, draw: Resamples) -> None:
        super().__init__(sources, buckets, draw)
        spread = np.ones_like(self.weight) if buckets.exchangeable else self.squared_weight**0.5
        own = 1 - self.shares[buckets.sample, buckets.stratum]
        size = np.sqrt(np.mean((own * spread) ** 2)) / self.precision.mean()
        self.scale, self._factors = narrow(size / spread), narrow(spread / size)
        self._share = narrow(self.shares[0, buckets.stratum])
        if buckets.n_samples > 2:
            labels = buckets.sample.astype(np.int16)[draw.places]
            self.multipliers = self._against_rest(labels, self._moved_factors())
        elif buckets.exchangeable:
            offsets = 1 - 2 * self._share if (self._share != 0.5).any() else None
            self.multipliers = Signs(self.in_first(), 0.5 / size / self.precision[0], offsets)
        else:
            self.multipliers = self._matrix()

    def in_first(self) -> NDArray[np.bool_]:
        """Say which buckets are in the first sample in each resample."""
        return self.draw.places < np.count_nonzero(self.buckets.sample == 0)

    def coefficients(self) -> Floats:
        return self._matrix() * self.scale

    def _moved_factors(self) -> Floats:
        return self._factors[0 if self.buckets.exchangeable else self.draw.places]

    def _matrix(self) -> Floats:
        """Return factor × (1[bucket is in the sample] − its share) / precision."""
        return narrow(self._moved_factors() / self.precision[0]) * (self.in_first() - self._share)

    def means(
        self, name: str, blocks: Any, *, mixed: bool = False, beside: str = ""
    ) -> tuple[Estimate, Estimate]:
        sums, present = self.source(beside or name).read(name, blocks)
        filled = present.sum(axis=0, keepdims=True)
        mean = narrow(ratio(sums.sum(axis=0, keepdims=True), filled))
        residuals = _centered(sums, present, self.buckets)
        residuals = _scaled(narrow(residuals), narrow(ratio(self.weight.sum(), filled)))
        return Estimate(mean, residuals), Estimate(mean, np.zeros_like(mean))


class SignFlips(Null):
    """Give each bucket's influence term a random sign: a wild bootstrap.

    The null is imposed on the terms, so that the observed contrast is itself one of the sign
    patterns, and whitening treats it like the rest.
    """

    def __init__(self, sources: Sequence[Summaries], buckets: Buckets, draw: Resamples) -> None:
        super().__init__(sources, buckets, draw)
        self.others = 1 - self.shares[buckets.sample, buckets.stratum]
        self.scale = narrow(self.others / self.precision.mean())
        self._in_sets = buckets.flipped_with.max() < len(buckets.sample) / 2
        if buckets.n_samples > 2:
            factors = draw.signs * narrow(ratio(np.ones(1), self.scale))
            self.multipliers = self._against_rest(buckets.sample.astype(np.int16), factors)
            return
        self._sides, sets = narrow(1.0 - 2 * buckets.sample), buckets.flipped_with
        self._sets = csr_array((self._sides, (sets, np.arange(len(sets)))))
        self.multipliers = Signs(draw.signs.take(np.unique(sets, return_index=True)[1], 1) > 0)

    def coefficients(self) -> Floats:
        return self.draw.signs * (self._sides * self.scale)

    def means(
        self, name: str, blocks: Any, *, mixed: bool = False, beside: str = ""
    ) -> tuple[Estimate, Estimate]:
        sums, present = self.source(beside or name).read(name, blocks)
        cell, stratum = self.buckets.cell, self.buckets.stratum
        first = np.unique(cell, return_index=True)[1]  # a bucket of each cell
        own = [add_by(each, cell) for each in (sums, present)]
        pooled = [add_by(each, stratum[first])[stratum[first]] for each in own]
        rest = [whole - part for whole, part in zip(pooled, own, strict=True)]
        # Where one side has no value, the other stands in for it, and so there is no contrast.
        both = (own[1] > 0) & (rest[1] > 1e-9 * pooled[1])
        p, q = (np.where(both, ratio(*each), ratio(*pooled)) for each in (own, rest))
        weight = np.bincount(cell, self.weight)
        gain = both * ratio(weight[:, None, None], own[1])
        if mixed:
            mix = (weight * self.others[first])[:, None, None] * (pooled[1] > 0)
            owner = self.buckets.sample[first]
            p, q = (ratio(add_by(mix * each, owner), add_by(mix, owner))[owner] for each in (p, q))
        elif not self._in_sets:  # residuals about a cell's own mean are too small
            count = np.bincount(cell)
            gain *= np.sqrt((count - self.others[first]) / np.maximum(count - 1, 1))[:, None, None]
        sums -= _scaled(p[cell], present)
        residuals = _scaled(narrow(sums), narrow(gain)[cell])
        return Estimate(narrow(p)[cell], residuals), Estimate(narrow(q)[cell], 0 * residuals[:1])

    def terms(self, contrast: Estimate) -> Floats:
        imposed = narrow(self.weight * self.others)[:, None, None] * narrow(contrast.value)
        return (contrast.terms + imposed) * self.scale[:, None, None]

    def _independent(self, terms: Floats) -> Floats:
        if self.buckets.n_samples > 2:
            return terms
        sums = self._sets @ terms.reshape(len(terms), -1)
        return sums.reshape(len(sums), *terms.shape[1:])

    def _missed(self, terms: Floats) -> Floats:
        """Allow for rare rows that the larger sample shows and the smaller happens to lack.

        Were the smaller sample's n rows like the larger's, the covariance would be higher by D.
        Part of D may be the larger's own noise, which no sample misses. Rows that can be missed
        have a share of about c/n at most, so by Cauchy and Schwarz their variance is at most
        √(κ·c/n), where κ is the fourth cumulant. Each direction gets the lesser of that and D.
        Either sample can show κ: buckets of many rows blur the larger's, so the higher one counts.
        """
        odds = narrow(ratio(1 - self.others, self.others))  # own rows for each of the other's
        if self.buckets.n_samples > 2 or np.abs(odds - 1).max() < 0.05:
            return super()._missed(terms)
        terms = terms.transpose(1, 0, 2)
        variances, directions = np.linalg.eigh((terms * (odds - 1)[:, None]).mT @ terms)
        along = (terms * odds.clip(1)[:, None] ** 0.75) @ directions  # so both give κ/n³
        cumulants = np.maximum(*(_fourth_cumulant(along[:, own]) for own in (odds > 1, odds < 1)))
        rare = np.sqrt(_MISSED_ROWS * cumulants.clip(0))
        roots = narrow(variances.clip(0, rare) ** 0.5)[:, None, :]
        return (directions * roots) @ directions.mT  # which no eigenvector's sign can change

    def difference(self, name: str, block: int | slice) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the second sample's means less the first's, and independent terms of the error.

        The features of several blocks come one after another.
        """
        p, q = self.means(name, block if isinstance(block, slice) else [block])
        terms = self.terms(q - p).reshape(len(self.weight), -1)
        terms = terms * np.where(self.buckets.sample, -1, 1)[:, None]
        value, shares = terms.sum(axis=0), self.weight * self.others * self.scale
        errors = add_by(terms - np.outer(shares, value), self.buckets.flipped_with)
        lost = len(errors) < len(terms)  # strata that are flipped whole share one estimated mean
        return value, errors * np.sqrt(len(errors) / max(len(errors) - lost, 1))


def _fourth_cumulant(terms: Floats) -> Floats:
    """Estimate that of the sum of independent terms, which lie along the second axis."""
    squares = terms.astype(np.float64) ** 2
    return (squares**2).sum(axis=1) - 3 * squares.sum(axis=1) ** 2 / max(terms.shape[1], 1)


def _centered(sums: NDArray[Any], present: Floats, buckets: Buckets) -> NDArray[Any]:
    """Return what each bucket's sums are above the means of its stratum."""
    stratum = buckets.stratum
    means = ratio(add_by(sums, stratum), add_by(present, stratum)).astype(sums.dtype)
    expected = _scaled(means[stratum], present)
    return np.subtract(sums, expected, out=expected)


def _scaled(values: NDArray[Any], factors: Floats) -> NDArray[Any]:
    """Multiply in place. NumPy would take real factors for complex ones, at four times the cost."""
    parts = values[..., None].view(values.real.dtype)
    parts *= factors[..., None].astype(parts.dtype, copy=False)
    return values
