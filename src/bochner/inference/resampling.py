"""Resampling sums in random groups: what permutations and the wild bootstrap share.

A statistic is a contrast between a sample and the rest of its stratum, added up over the strata.
To first order that is Σ (1[group is in the sample] − the sample's share) × the group's influence
value. `Permutations` moves those between groups, which suits the null of one distribution.
`SignFlips` gives each a random sign, which lets the samples differ in other ways, as noise does.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from bochner._arrays import Codes, Floats, add_by, narrow, spans
from bochner._compute.signs import BAND, encode, signed_sums
from bochner._compute.threads import stop_if_abandoned
from bochner.embeddings.feature_map import FeatureMap
from bochner.embeddings.summary import Summary, ratio
from bochner.inference.estimate import Estimate
from bochner.inference.heavy_rows import FEATURES_OF_HEAVY_ROWS, HeavyRows
from bochner.inference.random_groups import RandomGroups, Resamples

Contrast = Callable[[Estimate, Estimate], Estimate]

ALL = slice(None)
_CHUNK = 2**17  # values in a temporary, so that it stays in the cache
_ROUNDING = 2e-6  # of a mean of float32 features: no direction is trusted more finely
_TERM_ERROR = 1e-5  # of one such feature. Two ways to sum a constant may differ by as much


@dataclass(frozen=True, eq=False)
class FeatureSums:
    """Sums of some features: a part for each of two samples, or one for the random groups of many.

    If the rows are few, `exact_mmd` can use them in place of random features. Sketches have a
    `totals_rng` to resample their totals, which say more than their groups of many rows. Blocks of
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

    def heavy_rows(self, groups: RandomGroups) -> HeavyRows | None:
        if groups.unit_weights is None:
            return None
        weight = np.concatenate([part.weight for part in self.parts])
        return HeavyRows(groups.unit_weights, weight, groups.sample, groups.stratum)

    def max_weights(self, random_groups: RandomGroups) -> Floats:
        """Return a weight for each of two sketches that none of its rows exceeds.

        Its totals, divided by that, vary no more than counts of rows do, whatever the weights.
        """
        assert random_groups.unit_weights is not None
        shares = np.split(random_groups.unit_weights.heaviest, [len(self.parts[0].counts)])
        return np.array([(p.weight * s).max() for p, s in zip(self.parts, shares, strict=True)])

    def total(self, name: str) -> Floats:
        return np.sum([part.totals[name] for part in self.parts], axis=0)

    def moments(self, j: int) -> tuple[Floats, Floats]:
        """Return each part's mean of an encoded column, and its variance."""
        if j < (d := self.parts[0].sums["moments"].shape[1]):
            means, squares = np.array([part.mean("moments", [j])[0] for part in self.parts]).T
        else:
            means = squares = np.array([part.mean("levels")[0, j - d] for part in self.parts])
        return means, np.maximum(squares - means**2, 0.0)

    def read(self, name: str, blocks: Any, some: slice = ALL) -> tuple[NDArray[Any], Floats]:
        """Return every group's sums of `some` features of blocks, and the weight behind them."""
        present = [part.present(name, blocks) for part in self.parts]
        present = [each[..., some] if each.shape[2] > 1 else each for each in present]
        shape = np.broadcast_shapes(*(each.shape[1:] for each in present))
        sums = [part.sums[name][:, blocks, some] for part in self.parts]
        return (
            np.concatenate(sums, dtype=complex if np.iscomplexobj(sums[0]) else None),
            np.concatenate([np.broadcast_to(each, (len(each), *shape)) for each in present]),
        )


class Contingency(NamedTuple):
    """A sample's counts of some cells and those of the rest, and the rows that both are out of."""

    x: NDArray[Any]
    y: NDArray[Any]
    n: Any
    k: Any


class Scheme(ABC):
    """A row of `multipliers` turns influence values into a resample's contrast.

    Row 0 is observed. With more than two samples, each resample has a row for every sample.
    """

    name: ClassVar[str]
    multipliers: Any
    scale: NDArray[np.float32]  # of each random group's influence value
    heavy_rows: HeavyRows | None = None  # those that a sample lacks, and the resamples allow for

    def __init__(
        self, sources: Sequence[FeatureSums], random_groups: RandomGroups, draw: Resamples
    ) -> None:
        self.sources, self.random_groups, self.draw = sources, random_groups, draw
        self.results: dict[Any, Any] = {}
        parts, sample, stratum = sources[0].parts, random_groups.sample, random_groups.stratum
        self.weight = np.concatenate([part.weight for part in parts])
        self.squared_weight = np.concatenate([part.squared_weight for part in parts])
        cells = np.zeros((random_groups.n_samples, stratum.max() + 1))
        np.add.at(cells, (sample, stratum), self.weight)
        self.shares = ratio(cells, cells.sum(axis=0))  # of each sample in each stratum
        self.precision = (cells * (1 - self.shares)).sum(axis=1)  # n·k / (n + k), over the strata

    @abstractmethod
    def means(
        self, name: str, blocks: Any, some: slice = ALL, *, mixed: bool = False, beside: str = ""
    ) -> tuple[Estimate, Estimate]:
        """Return a sample's mean of `some` features of blocks, and that of the rest.

        A contrast that multiplies a sample's own means together has a bias in small strata, which
        would add up over them. It asks for means that are `mixed` over the strata instead.
        """

    @abstractmethod
    def coefficients(self) -> Floats:
        """Return the weight of each group's rows in each resample's contrast of two samples."""

    def influence(self, contrast: Estimate) -> Floats:
        """Return the influence values, scaled so that their products add up to the covariance."""
        return contrast.influence * self.scale[:, None, None]

    def has(self, name: str) -> bool:
        return any(each.has(name) for each in self.sources)

    def source(self, name: str) -> FeatureSums:
        return next(each for each in self.sources if each.has(name))

    def once(self, compute: Callable[["Scheme"], Any]) -> Any:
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
            np.bincount(self.random_groups.sample, w) for w in (self.weight, self.squared_weight)
        )
        own, rest = sums**2 / squares, (sums.sum() - sums) ** 2 / (squares.sum() - squares)
        kept = self.precision / (sums * (1 - sums / sums.sum()))  # what unbalanced strata leave
        tested = slice(1 if len(sums) == 2 else None)
        n, k = (np.resize((each * kept)[tested], (self.n_draws, 1)) for each in (own, rest))
        return n, k

    def chunks(self, name: str, n_blocks: int | None = None, some: slice = ALL) -> list[slice]:
        """Cut a feature's blocks into runs that are small enough to resample at once."""
        _, all_blocks, m = self.source(name).parts[0].sums[name][..., some].shape
        n_blocks = all_blocks if n_blocks is None else n_blocks
        step = max(1, min(_CHUNK // len(self.weight), 32 * _CHUNK // self.n_draws) // m)
        return spans(n_blocks, step)

    def draws(self, influence: Floats) -> NDArray[np.float32]:
        """Return the contrast in each draw: (draws, blocks, m)."""
        influence = narrow(influence)
        draws = self._resampled(self._independent(influence))
        if self.heavy_rows and draws.size:
            self._add_errors(draws, self.heavy_rows.roots(influence))
        return draws

    def _resampled(self, influence: Floats) -> NDArray[np.float32]:
        stop_if_abandoned()
        flat = self.multipliers @ narrow(influence).reshape(len(influence), -1)
        return flat.reshape(len(flat), *influence.shape[1:])

    def squared_lengths(self, influence: Floats) -> NDArray[np.float32]:
        """Return the squared length of each draw of random features, which are all alike."""
        draws = self._resampled(self._independent(influence := narrow(influence)))
        lengths = np.einsum("rbm,rbm->rb", draws, draws)
        if self.heavy_rows and (m := influence.shape[2]):
            some = np.s_[..., :: -(-m // FEATURES_OF_HEAVY_ROWS)]
            errors = np.zeros_like(draws[some])
            self._add_errors(errors, self.heavy_rows.roots(influence[some]))
            lengths += np.vecdot(errors, errors + 2 * draws[some]) * (m / errors.shape[2])
        return lengths

    def whitened(
        self, influence: Floats, ridge: float | None = None, rows: Any = np.inf
    ) -> NDArray[np.float32]:
        """Return gᵀ(Σ + λ)⁻¹g for each draw and block, where Σ is the block's covariance.

        Neighbouring frequencies are strongly correlated, and whitening lets the small directions
        in which shapes differ count as much as the large ones. The ridge λ hides those directions
        that the smaller sample has too few random groups, or a block too few `rows`, to measure.
        `ridge` sets it instead, as a share of Σ's largest eigenvalue. The default share, 2 / groups
        and at least 1/1000, is a convention; benchmarks/nulls.py measures the level that it gives.
        """
        influence = influence * (np.abs(influence).sum(axis=0) > _TERM_ERROR)
        independent = self._independent(influence).transpose(1, 0, 2)
        missed = self._missed(influence)
        covariances = independent.mT @ independent + missed @ missed.mT
        if self.heavy_rows:
            heavy = self.heavy_rows.roots(influence)
            covariances += (heavy @ heavy).sum(axis=0)
        variances, directions = np.linalg.eigh(covariances)
        few = np.minimum(np.bincount(self.random_groups.sample).min(), np.reshape(rows, (-1, 1)))
        share = ridge or np.maximum(1e-3, 2 / few)
        scales = (np.abs(variances) + share * variances[:, -1:] + _ROUNDING**2) ** -0.5
        directions *= scales[:, None, :]
        draws = self._resampled((terms := independent @ directions).transpose(1, 0, 2))
        if m := missed.shape[2]:
            draws[1:] += (self._normals(m) @ (missed.mT @ directions)).transpose(1, 0, 2)
        if self.heavy_rows:
            self._add_errors(draws, heavy @ directions)
        return self._squares(draws, terms)

    def _squares(self, draws: Floats, terms: Floats) -> NDArray[np.float32]:
        """Return the squared lengths of the draws of some whitened terms."""
        return np.einsum("rbm,rbm->rb", draws, draws)

    def _independent(self, influence: Floats) -> Floats:
        """Return the sums of the influence values that are resampled as one."""
        return influence

    def _missed(self, influence: Floats) -> Floats:
        """Return a square root of any covariance that the resamples lack: (blocks, m, rank)."""
        return np.zeros((*influence.shape[1:], 0), np.float32)

    def _add_errors(self, draws: NDArray[np.float32], roots: Floats) -> None:
        """Give each sample's resampled sums a normal error, which the others' contrasts share."""
        k, n_blocks, m, _ = roots.shape
        normals = self._normals(k * m).reshape(-1, k, m).swapaxes(0, 1)
        errors = normals @ roots.swapaxes(1, 2).reshape(k, m, -1)
        shares = np.bincount(self.random_groups.sample, self.weight) / self.weight.sum()
        mixing = (np.eye(k) - shares[:, None]) / (1 - shares)
        mixing = narrow(mixing * (self.precision.mean() / self.precision)[:, None])
        mixing = mixing[: 1 if k == 2 else k]
        draws[len(mixing) :] += (mixing @ errors.swapaxes(0, 1)).reshape(-1, n_blocks, m)

    def _normals(self, m: int) -> Floats:
        if (key := ("normals", m)) not in self.results:
            rng = self.draw.generator()
            self.results[key] = rng.standard_normal((len(self.draw.signs) - 1, m), np.float32)
        return self.results[key]

    def statistics(
        self,
        name: str,
        contrast: Contrast,
        n_blocks: int | None = None,
        some: slice = ALL,
        *,
        mixed: bool = False,
    ) -> Floats:
        """Return a whitened contrast for each draw and each block of a feature."""
        parts = [np.empty((self.n_draws, 0), np.float32)]
        for run in self.chunks(name, n_blocks, some):
            influence = self.influence(contrast(*self.means(name, run, some, mixed=mixed)))
            parts.append(self.whitened(influence))
        return np.hstack(parts)

    def contingency(self, name: str, block: int, cells: Any = slice(None)) -> Contingency:
        """Return each draw's counts of some cells of a block, in effective rows."""
        sums, present = self.source(name).read(name, [block])
        sums, present = sums[..., cells], np.broadcast_to(present, sums.shape)[..., cells][..., :1]
        (n, k), share = self.sizes, ratio(sums.sum(axis=0), present.sum(axis=0))
        filled, weight = present.sum() / self.weight.sum(), self.weight[:, None, None]
        # Both the cells, and which rows have a value at all, are resampled.
        parts = (
            centered(sums, present, self.random_groups),
            centered(present, weight, self.random_groups),
        )
        excess = self.draws(np.dstack(parts) * self.scale[:, None, None])[:, 0] * (n * k / (n + k))
        own = (n * filled + excess[:, -1:]).clip(1e-9)
        rest = ((n + k) * filled - own).clip(1e-9)
        x = (own * share + excess[:, :-1]).clip(0)
        return Contingency(x.round(2), ((own + rest) * share - x).clip(0).round(2), own, rest)

    def _against_rest(self, labels: Any, factors: Floats) -> "EachAgainstRest":
        return EachAgainstRest(
            labels, factors, self.random_groups.stratum, self.shares, self.precision
        )


def centered(sums: NDArray[Any], present: Floats, random_groups: RandomGroups) -> NDArray[Any]:
    """Return what each random group's sums are above the means of its stratum."""
    stratum = random_groups.stratum
    means = ratio(add_by(sums, stratum), add_by(present, stratum)).astype(sums.dtype)
    expected = scale_in_place(means[stratum], present)
    return np.subtract(sums, expected, out=expected)


def scale_in_place(values: NDArray[Any], factors: Floats) -> NDArray[Any]:
    """Multiply in place. NumPy would take real factors for complex ones, at four times the cost."""
    parts = values[..., None].view(values.real.dtype)
    parts *= factors[..., None].astype(parts.dtype, copy=False)
    return values


class Signs:
    """The matrix of factor × (±1 + a random group's offset), with a row for each resample."""

    def __init__(self, plus: NDArray[np.bool_], factor: float = 1.0, offsets: Any = None) -> None:
        self.shape, self.factor, self.offsets = plus.shape, np.float32(factor), offsets
        self.times: Callable[[Any], Any] = (  # few groups would leave the tables mostly empty
            partial(signed_sums, encode(plus))
            if plus.shape[1] > BAND // 2
            else narrow(2.0 * plus - 1).__matmul__
        )

    def __matmul__(self, influence: NDArray[np.float32]) -> NDArray[np.float32]:
        influence = influence if self.factor == 1 else influence * self.factor
        sums = self.times(influence)
        if self.offsets is not None:
            sums += self.offsets @ influence
        return sums


class EachAgainstRest:
    """The matrix of factor × (1[label = sample] − the sample's share of the stratum) / precision.

    It has a row for each resample and sample, and a column for each random group. It is never
    stored, so a product with it takes a time that does not grow with the number of samples.
    """

    def __init__(
        self, labels: Any, factors: Floats, stratum: Codes, shares: Floats, precision: Floats
    ) -> None:
        labels, factors = np.broadcast_arrays(labels, factors)
        self.shares, self.precision = shares.astype(np.float32), precision.astype(np.float32)
        self.by_sample = _sums_by(labels, factors, len(shares))
        self.by_stratum = _sums_by(np.broadcast_to(stratum, labels.shape), factors, shares.shape[1])
        self.shape = self.by_sample.shape

    def __matmul__(self, influence: Floats) -> Floats:
        n_samples, n_strata = self.shares.shape
        sums = (self.by_sample @ influence).reshape(-1, n_samples, influence.shape[1])
        sums -= self.shares @ (self.by_stratum @ influence).reshape(len(sums), n_strata, -1)
        sums /= self.precision[:, None]
        return sums.reshape(self.shape[0], -1)


def _sums_by(codes: Any, factors: Floats, n_codes: int) -> Any:
    """Return the matrix whose row (resample, code) holds the factors of that code's groups."""
    n_resamples, n_random_groups = codes.shape
    if n_codes == 1:
        return np.ascontiguousarray(factors)
    order = np.argsort(codes, axis=1, kind="stable")
    counts = np.tile(np.bincount(codes[0], minlength=n_codes), n_resamples)
    entries = np.take_along_axis(factors, order, 1).ravel(), order.ravel().astype(np.int32)
    offsets = np.append(0, np.cumsum(counts)).astype(np.int32)
    return csr_array((*entries, offsets), shape=(n_resamples * n_codes, n_random_groups))
