"""Changes among like rows that differ from place to place, and so may cancel in an average.

The samples are contrasted within each cell of a `Partition`, and the contrasts are squared before
they are added up. With strata, that is the sum of their own statistics. With covariates it is a
generalised covariance measure (Shah and Peters, 2020), weighted by the indicators of segments. The
mean square sees many small changes, and the largest square sees one.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import comb
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import log_ndtr

from bochner._arrays import Codes, Floats, add_by, narrow, spans
from bochner._compute.engine import Engine
from bochner.data.encoding import Encoding
from bochner.design.design import joint
from bochner.design.partitions import Partition
from bochner.design.problem import Problem
from bochner.embeddings.feature_map import FeatureMap, all_pairs
from bochner.embeddings.summary import ratio
from bochner.inference.estimate import Estimate, amplitude_contrast, phase_contrast
from bochner.inference.null_distribution import NullDistribution
from bochner.inference.random_groups import RandomGroups, split_by
from bochner.inference.resampling import Contrast, FeatureSums, Scheme
from bochner.inference.wild_bootstrap import SignFlips

FREQUENCIES = [0, 3]  # of the axes: the best at a shift, and one that is good at all else
_LEVELS = 16  # the commonest of a category; a bound on time
_MOST_PAIRS = 45  # those of ten columns; a bound on time too
_ROUNDING = 1e-5  # of a mean of float32 features
_AT_ONCE = 2**23  # contrasts
_MOST_CELLS = 32  # that are kept apart among more than two samples; a bound on time


class LocalContrast(NamedTuple):
    """A `contrast` of the sums that are called `name`, with a block for each column.

    It is linearised about the pooled means of a cell, which has no bias however small the cell is.
    A phase needs each sample's `own_means`, since noise shortens one of them.
    """

    name: str
    contrast: Contrast
    own_means: bool = False


LOCATION = LocalContrast("axes", lambda p, q: phase_contrast(p[:1], q[:1]), own_means=True)
SHAPE = LocalContrast("axes", lambda p, q: phase_contrast(p[1:], q[1:]), own_means=True)
SPREAD = LocalContrast("axes", lambda p, q: amplitude_contrast(p[1:], q[1:]))
PAIRS = LocalContrast("pairs", lambda p, q: amplitude_contrast(p, q).map(np.diff))
LEVELS = LocalContrast("levels", lambda p, q: p - q)
MISSING = LocalContrast("missing", lambda p, q: p - q)


@dataclass(frozen=True, eq=False)
class KeyedSums:
    """Sums of features over pieces: the rows that share a random `group` and a `cell`.

    Attributes
    ----------
    sums
        By name, their sums as (pieces, columns, m), and the weight behind those.
    weights
        Σw and Σw² of each piece.
    controls
        Orthonormal columns: the pieces' sums of functions of the covariates, centred in the cells.
    """

    partition: Partition
    group: Codes
    cell: Codes
    sample: Codes
    sums: dict[str, tuple[Any, Floats]]
    weights: Floats
    n_rows: Floats
    controls: Floats | None = None

    @classmethod
    def of(
        cls,
        partition: Partition,
        sources: Sequence[FeatureSums],
        pieces: RandomGroups,
        group: Codes,
    ) -> Self:
        """Keep what is needed of sums over `pieces`, whose strata are the cells."""
        values, sums = sources[0], {}
        if d := len(values.features.encoding.numeric):
            axes, present = values.read("axes", slice(d))
            sums["axes"] = narrow(axes[..., FREQUENCIES]), present
            sums["moments"] = values.read("moments", slice(None))
        if values.features.encoding.levels:
            counts, present = np.broadcast_arrays(*values.read("levels", [0]))
            places = commonest(values)
            sums["levels"] = counts[:, 0, places] * (places >= 0), present[:, 0, places[:, :1]]
        if 0 < len(values.features.pairs) <= _MOST_PAIRS:
            pairs, present = values.read("pairs", slice(None))
            sums["pairs"] = narrow(pairs[..., :2]), present
        for each in sources:
            if each.has("missing"):
                sums["missing"] = each.read("missing", slice(None))
        weights = np.vstack([np.c_[part.weight, part.squared_weight] for part in values.parts])
        n_rows = np.concatenate([part.counts for part in values.parts])
        return cls(partition, group, pieces.stratum, pieces.sample, sums, weights, n_rows)

    @cached_property
    def balance(self) -> Any:
        """A factor for each piece's weight, in an average over several cells."""
        return 1.0

    @cached_property
    def own_cell(self) -> Codes:
        """Numbers the sets of pieces that share a sample and a cell."""
        return joint(self.sample, self.cell)

    @cached_property
    def _adders(self) -> list[csr_array]:
        pieces = np.arange(len(self.cell))
        return [
            csr_array((np.ones(len(pieces), np.float32), (by, pieces)))
            for by in (self.cell, self.own_cell)
        ]

    def total(self, values: NDArray[Any], *, by_sample: bool = False) -> NDArray[Any]:
        """Add up the pieces of each cell, or of each `own_cell`."""
        sums = self._adders[by_sample] @ values.reshape(len(values), -1)
        return sums.reshape(len(sums), *values.shape[1:])

    @cached_property
    def members(self) -> list[Codes]:
        return split_by(np.arange(len(self.cell)), self.cell)

    def terms(self, aspect: LocalContrast, scheme: Scheme, columns: Any = slice(None)) -> Floats:
        """Return each piece's influence value, with the null imposed, as the scheme has them.

        What the `controls` predict of those is taken out. So a bias needs both that fit and the
        weights to fail within a cell.
        """
        sums, present = self.sums[aspect.name]
        present = narrow(np.broadcast_to(present, (*sums.shape[:2], 1))[:, columns])
        sums = narrow(sums[:, columns])
        pooled = [self.total(each)[self.cell] for each in (sums, present)]
        p = q = narrow(ratio(*pooled))
        others: Any = 0.0
        if aspect.own_means and isinstance(scheme, SignFlips):
            own = [self.total(each, by_sample=True)[self.own_cell] for each in (sums, present)]
            others = ratio(pooled[1] - own[1], pooled[1])
            p = ratio(*own)
            q = np.where(others > 1e-9, ratio(pooled[0] - own[0], pooled[1] - own[1]), p)
        contrast = aspect.contrast(Estimate(p, sums - present * p), Estimate(q, 0 * q))
        terms = contrast.influence + present * others * contrast.value
        return self.controlled(narrow(terms * (np.abs(terms) > _ROUNDING * present)))

    def controlled(self, terms: Floats) -> Floats:
        if self.controls is None:
            return terms
        return terms - np.tensordot(self.controls, np.tensordot(self.controls.T, terms, 1), 1)

    def contrasts(self, terms: Floats, scheme: Scheme) -> tuple[Floats, Floats]:
        """Return the contrasts as (cells, draws, ...), and their variances under permutations."""
        groups, members = scheme.random_groups, self.members
        unlike = 1 - np.sum(scheme.shares**2, axis=0)[groups.stratum[self.group]]
        variances = self.total(terms**2 * narrow(unlike)[:, None, None])
        if groups.n_samples == 2:
            by_group, flat = scheme.once(_coefficients), terms.reshape(len(terms), -1)
            draws = np.stack([by_group[self.group[own]].T @ flat[own] for own in members])
            draws = draws.reshape(*draws.shape[:2], *terms.shape[1:])
            if isinstance(scheme, SignFlips):
                self._widen(draws[:, 1:], terms, scheme)
            return draws, variances[:, None]
        merged = np.arange(len(members)) % _MOST_CELLS  # here the pieces are the random groups
        influence, cell = terms * scheme.scale[:, None, None], merged[self.cell, None, None]
        draws = np.stack([scheme.draws(influence * (cell == i)) for i in np.unique(merged)])
        return draws, add_by(variances, merged)[:, None]

    def _widen(self, draws: Floats, terms: Floats, scheme: SignFlips) -> None:
        """Give sign flips the variance that a cell's terms lack, which would add up over cells.

        Terms about an estimated mean are too small, and a small cell may have missed heavy rows.
        """
        draws *= scheme.once(self._inflation)[:, None, None, None]
        if scheme.heavy_rows:
            influence = terms * scheme.scale[self.group, None, None]
            missed = scheme.heavy_rows.in_cells(influence, self.group, self.cell)
            rng = np.random.default_rng(scheme.draw.signs[1:9].view(np.uint8).ravel()[:256])
            draws += missed[:, None] ** 0.5 * rng.standard_normal(draws.shape, np.float32)

    def _inflation(self, scheme: Scheme) -> Floats:
        """Return each cell's sd over that of its flips, for rows of one variance. Pairs give 1."""
        factor, weight = scheme.once(_coefficients)[self.group, 0], self.weights[:, 0]
        cluster = joint(scheme.random_groups.bootstrap_cluster[self.group], self.cell)
        leads = np.bincount(cluster, factor * weight)[cluster]
        whole = self.total(factor**2 * weight) * self.total(weight)
        observed = whole - self.total(factor * weight) ** 2
        flipped = whole - self.total(factor * weight * leads)
        return narrow(ratio(observed, flipped).clip(1, 2) ** 0.5)

    def squares(self, draws: Floats, variances: Floats) -> Floats:
        """Return the squared z-scores of the segments: (segments, draws, columns)."""
        draws, total = self.partition.add_up(draws), self.partition.add_up(variances).sum(axis=-1)
        return np.einsum("srcm,srcm->src", draws, draws) * narrow(ratio(np.ones(1), total))


@dataclass(frozen=True, eq=False)
class LocalSums(FeatureSums):
    """The sums in the cells of some `partitions`. Those of "axes" are called "local axes"."""

    partitions: Sequence[KeyedSums] = ()
    prefix: str = "local"

    def has(self, name: str) -> bool:
        return any(name == f"{self.prefix} {own}" for each in self.partitions for own in each.sums)


def commonest(values: FeatureSums) -> Codes:
    """Return for each category the places of its commonest levels, and then −1 if it has few."""
    levels = values.features.encoding.levels.values()
    totals, ends = values.read("levels", [0])[0].sum(axis=(0, 1)), np.cumsum([*map(len, levels)])
    places = np.full((len(ends), min(_LEVELS, max(map(len, levels)))), -1)
    for row, own in zip(places, np.split(np.arange(ends[-1]), ends[:-1]), strict=True):
        row[: len(own)] = own[np.argsort(-totals[own].round(2), kind="stable")[: len(row)]]
    return places


def sum_in_cells(
    problem: Problem,
    encoding: Encoding,
    random_groups: RandomGroups,
    engine: Engine,
    more: Callable[[FeatureMap, RandomGroups], list[FeatureSums]] = lambda *_: [],
) -> list[FeatureSums]:
    """Sum each column's features, and some `more`, in the cells of a problem's like rows."""
    assert random_groups.of_row is not None
    features, found = FeatureMap(encoding, columns=True), []
    if random_groups.n_samples == 2 and comb(encoding.width, 2) <= _MOST_PAIRS:
        features = replace(features, pairs=all_pairs(encoding))
    for partition, cell in problem.partitions():
        n_cells = len(partition.cells)
        keys, of_row = np.unique(random_groups.of_row * np.int64(n_cells) + cell, False, True)
        group, cell = np.divmod(keys, n_cells)
        pieces = RandomGroups(random_groups.sample[group], cell, group >= 0, False, of_row)
        if pieces.cell.max() + 1 == len(keys):  # no sample has two pieces in a cell to agree
            continue
        sources = [problem.adjusted.summarize(features, pieces, engine), *more(features, pieces)]
        sums = KeyedSums.of(partition, sources, pieces, group)
        controls = controls_in(problem, problem.design.summing_weights(), of_row, sums)
        found.append(replace(sums, controls=controls))
    return [LocalSums(features, (), partitions=found)] if found else []


def controls_in(
    problem: Problem, weights: Floats | None, of_row: Codes, pieces: KeyedSums
) -> Floats | None:
    """Return the `KeyedSums.controls` of some pieces, whose rows have these `weights`."""
    if not (parts := [each.controls for each in problem.nuisances if each.controls is not None]):
        return None
    weight = pieces.weights[:, :1]
    sums = add_by(np.hstack(parts) * (1.0 if weights is None else weights[:, None]), of_row)
    means = ratio(add_by(sums, pieces.cell), add_by(weight, pieces.cell))
    basis, lengths, _ = np.linalg.svd(sums - weight * means[pieces.cell], full_matrices=False)
    return narrow(basis[:, lengths > 1e-3 * pieces.weights[:, 1].sum() ** 0.5])


def _coefficients(scheme: Scheme) -> Floats:
    return np.ascontiguousarray(narrow(scheme.coefficients()).T)


def cells_of(sources: Sequence[FeatureSums], prefix: str = "local") -> Sequence[KeyedSums]:
    return next(s.partitions for s in sources if isinstance(s, LocalSums) and s.prefix == prefix)


def anywhere(aspect: LocalContrast, scheme: Scheme) -> Floats:
    """−2 log p of a change in some segments, for each column."""

    def squares(columns: slice) -> Iterator[Floats]:
        for each in cells_of(scheme.sources):
            yield each.squares(*each.contrasts(each.terms(aspect, scheme, columns), scheme))

    _, n_columns, m = cells_of(scheme.sources)[0].sums[aspect.name][0].shape
    n_segments = max(len(each.partition.runs) for each in cells_of(scheme.sources))
    runs = spans(n_columns, max(1, _AT_ONCE // (scheme.n_draws * n_segments * m)))
    return np.hstack([-2 * log_ndtr(-z_scores(squares(run), scheme)) for run in runs])


def z_scores(squares: Iterator[Floats], scheme: Scheme) -> Floats:
    """Return the largest z-score of the partitions' mean and largest squares: (draws, columns)."""
    values = np.stack([of(each, axis=0) for each in squares for of in (np.mean, np.max)], axis=-1)
    n_tested = 1 if (n := scheme.random_groups.n_samples) == 2 else n
    null = NullDistribution({scheme.name: values.reshape(-1, n_tested, *values.shape[1:])})
    scores = null.with_ties(relative=1e-4).z_scores().by_scheme[scheme.name]
    return scores.max(axis=-1).reshape(values.shape[:2]).astype(np.float64)
