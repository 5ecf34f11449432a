"""Changes within a level of one of the table's own categories, such as a cell type.

Each unit's mean within the level is one observation, as in a pseudobulk analysis, and the samples
are compared by a t statistic of those. A change in how common the level is does not move it. The
units are resampled as for every other statistic, which pays for the search and holds with as few
as four of them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bochner._arrays import Codes, Floats, Mask, add_by, narrow, spans
from bochner.embeddings.summary import ratio
from bochner.inference.estimate import Estimate
from bochner.inference.permutation import Permutations
from bochner.inference.resampling import Scheme
from bochner.two_sample.level_sums import WITHIN, LevelSums
from bochner.two_sample.local import LocalContrast, cells_of

_AT_ONCE = 2**20  # numbers
# Units that agree exactly, as counts may, would have an infinite t. This caps it near 10·√df.
_MOST_EXPLAINED = 0.99


def _variance(moments: Estimate) -> Estimate:
    return moments[1:] - moments[:1] * moments[:1]


MEAN = LocalContrast("moments", lambda p, q: p[:1] - q[:1])
VARIANCE = LocalContrast("moments", lambda p, q: _variance(p) - _variance(q))


class Contrasts(NamedTuple):
    """The `observed` squared z-scores as (levels, columns, m), and what gives those of resamples.

    `terms` has a unit vector for each, along a first axis. Its squared product with a draw's
    `multipliers` is the argument of `squared_z`, with the draws along the last axis.
    """

    observed: Floats
    terms: Floats
    multipliers: Floats
    squared_z: Callable[[Floats], Floats] = np.asarray

    @classmethod
    def exact(
        cls, terms: Floats, multipliers: Floats, factors: Floats, freedom: Floats
    ) -> "Contrasts":
        """The data is the first draw. A level's `factors` turn each draw's square into r²."""
        factors, freedom = narrow(factors)[:, None], freedom[:, None, None]
        terms = _unit_vectors(terms * (freedom > 0))
        explained = np.tensordot(multipliers[0], terms, 1) ** 2 * factors[..., :1]
        observed = _squared_z(explained, freedom)
        return cls(observed, terms, multipliers, lambda each: _squared_z(each * factors, freedom))

    @property
    def n_tests(self) -> Codes:
        """For each column."""
        return np.sum(self.terms.any(axis=0), axis=(0, 2))

    def largest(self) -> Floats:
        """Return the largest squared z-score of all levels and features: (columns, draws)."""
        products = np.tensordot(self.terms.transpose(3, 1, 2, 0), self.multipliers, (3, 1))
        squares: Floats = self.squared_z(np.square(products, out=products).max(axis=0)).max(axis=0)
        squares[:, 0] = self.observed.max(axis=(0, 2))
        return squares


def _squared_z(explained: Floats, freedom: Floats) -> Floats:
    """The likelihood ratio of a t-test, from r² = t² / (t² + df), as Wallace (1959) corrects it."""
    return np.log(1 - _MOST_EXPLAINED * np.minimum(explained, 1)) * narrow(0.5 - freedom.clip(0.5))


def in_any_level(aspect: LocalContrast, scheme: Scheme) -> Floats:
    """−2 log p of the level that differs most, for each column."""

    def largest(pieces: LevelSums, columns: slice) -> Floats:
        contrasts = contrasts_in(pieces, aspect, scheme, columns)
        return adjusted(contrasts.largest(), contrasts.n_tests / pieces.prior).T

    partitions = levels_in(scheme, aspect)
    _, n_columns, m = partitions[0].sums[aspect.name][0].shape
    n_levels = max(len(each.partition.cells) for each in partitions)
    runs = spans(n_columns, max(1, _AT_ONCE // (scheme.n_draws * n_levels * m)))
    return np.hstack([np.max([largest(each, run) for each in partitions], axis=0) for run in runs])


def levels_in(scheme: Scheme, aspect: LocalContrast) -> list[LevelSums]:
    found = cells_of(scheme.sources, WITHIN)
    return [each for each in found if isinstance(each, LevelSums) and aspect.name in each.sums]


def adjusted(squares: Floats, n_tests: Floats) -> Floats:
    """Turn each row of squared z-scores into −2 log p, with Bonferroni's correction.

    The normal tail is taken as exp(−z²/2) / √(1 + πz²/2), which is up to a fifth too large.
    """
    penalty = narrow(2 * np.log(np.where(n_tests > 0, n_tests, 1)))
    return (squares + np.log1p(np.pi / 2 * squares) - penalty[:, None]).clip(0)


def contrasts_in(
    pieces: LevelSums, aspect: LocalContrast, scheme: Scheme, columns: slice
) -> Contrasts:
    """Compare the samples within each level of one partition, in some columns."""
    groups, terms = scheme.random_groups, pieces.terms(aspect, scheme, columns)
    if isinstance(scheme, Permutations) and not groups.paired:
        return _students(pieces, terms, scheme)
    centred = (pieces.sample - pieces.share_of_b)[:, None, None]
    sums, present = (each[:, columns] for each in pieces.sums[aspect.name])
    by_group, precisions = pieces.by_level(centred * terms), pieces.by_level(centred**2 * present)
    if aspect is MEAN and pieces.mapped[columns].any():
        means = ratio(add_by(sums[..., :1], pieces.level), add_by(present, pieces.level))
        by_group = _beyond(by_group, precisions.sum(axis=0), means, pieces.mapped[columns])
    if not groups.paired:
        return _welchs(pieces, terms, by_group, precisions, scheme)
    by_pair = add_by(by_group, groups.bootstrap_cluster)
    n = np.count_nonzero(precisions.any(axis=(2, 3)), axis=0) / 2
    return Contrasts.exact(by_pair, scheme.once(_signs), ratio(np.ones(1), n)[:, None], n - 1)


def _students(pieces: LevelSums, terms: Floats, scheme: Permutations) -> Contrasts:
    """For units of equal weight, this is Student's test under each relabelling."""
    in_a, ones = scheme.in_first().astype(np.float32), np.ones(len(terms))
    present = pieces.by_level(ones) > 0
    strata = pieces.by_level(ones, scheme.random_groups.stratum[pieces.group]) > 0
    n, n_a = 1.0 * present.sum(axis=0), narrow(1.0 * present.T) @ in_a.T
    factors = ratio(n[:, None], n_a * (n[:, None] - n_a))
    return Contrasts.exact(pieces.by_level(terms), in_a, factors, n - strata.sum(axis=0) - 1)


def _welchs(
    pieces: LevelSums, terms: Floats, by_group: Floats, precisions: Floats, scheme: Scheme
) -> Contrasts:
    """Flips of single units are too bold if a sample of few varies more, so this is Welch's test.

    Normal multipliers give the joint null of its scores. Student's test must agree, for a sample
    may lack the rare rows that would show its spread.
    """
    groups, share = scheme.random_groups, pieces.share_of_b[:, None, None]
    square = by_group.sum(axis=0) ** 2
    variance, freedom = _variance_of_sum(by_group, precisions, groups.sample)
    if scheme.heavy_rows:
        influence = terms * (pieces.sample[:, None, None] - share)
        variance += scheme.heavy_rows.in_cells(influence, pieces.group, pieces.level)
    pooled = np.sum(pieces.by_level(terms * (share * (1 - share)) ** 0.5) ** 2, axis=0)
    n = np.count_nonzero(precisions, axis=0).astype(float)
    welch = _squared_z(ratio(square, square + freedom * variance), freedom)
    student = _squared_z(ratio(square, n * pooled), n - 2)
    directions = _unit_vectors(add_by(by_group, groups.bootstrap_cluster) * (freedom > 0))
    return Contrasts(np.minimum(welch, student), directions, scheme.once(_normals))


def _signs(scheme: Scheme) -> Floats:
    """Return each draw's sign for each bootstrap cluster."""
    first = np.unique(scheme.random_groups.bootstrap_cluster, return_index=True)[1]
    return scheme.draw.signs[:, first].astype(np.float32)


def _normals(scheme: Scheme) -> Floats:
    """They have the signs that all other statistics see."""
    signs: Floats = scheme.once(_signs)
    return signs * np.abs(scheme.draw.generator().standard_normal(signs.shape, np.float32))


def _unit_vectors(terms: Floats) -> Floats:
    return narrow(ratio(terms, np.linalg.norm(terms, axis=0)))


def _variance_of_sum(terms: Floats, precisions: Floats, sample: Codes) -> tuple[Floats, Floats]:
    """Return the variance of a sum of groups' terms, and its degrees of freedom.

    Satterthwaite's are too many just when a small sample's variance is low by chance. So they are
    at most those that units of one variance would have (Bell and McCaffrey, 2002).
    """
    residuals = terms - precisions * ratio(terms.sum(axis=0), precisions.sum(axis=0))
    totals = add_by(precisions, sample)
    freedom = (ratio(totals**2, add_by(precisions**2, sample)) - 1).round(9).clip(0)
    variances = ratio(add_by(residuals**2, sample) * (1 + freedom), freedom)
    own, equal = (ratio(v.sum(0) ** 2, ratio(v**2, freedom).sum(0)) for v in (variances, totals))
    least = freedom.min(axis=0)
    return variances.sum(axis=0), np.minimum(np.maximum(own, least), equal) * (least > 0)


def _beyond(terms: Floats, precision: Floats, means: Floats, mapped: Mask) -> Floats:
    """Regress the levels' terms on what an offset, or a gain too, would add to them.

    The error of the instrument's fitted map then cancels, whatever its size.
    """
    means = means - ratio(np.sum(precision * means, axis=0), precision.sum(axis=0))
    left, (offset, gain) = terms, mapped.T[..., None]
    for x in (offset * np.ones_like(means), gain * means):
        slopes = ratio(np.sum(x * left, axis=1, keepdims=True), np.sum(precision * x**2, axis=0))
        left = left - precision * x * slopes
    return left * (np.abs(left) > 1e-4 * np.abs(terms).max(axis=1, keepdims=True))
