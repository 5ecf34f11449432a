"""A z-score for every group in every feature, and the same for controls that stand in for groups.

It is a moderated t-test (Smyth, 2004) on the means of units, after their tails are made normal.
"""

from dataclasses import dataclass
from math import comb
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import log_ndtr, ndtri_exp

from bochner._arrays import Codes, Floats, Indices, spans
from bochner.data.table import spread_rows
from bochner.screening.layout import ScreenLayout, Sets, column_means, filled, quotient
from bochner.screening.tails import Student, deviance_score, quantiles, t_to_normal

_CELLS = 4_000_000  # of the features that are worked on at a time; a bound on memory
_SIZES = np.array([1, 2, 3, 4, 8, 16, 32])  # of pseudo-groups; larger ones add nothing to normality
_ENOUGH = 50  # degrees of freedom, up to which the control's variance borrows from the groups
_REPLICATES = 2_000  # pairs; a bound on time
_RAREST = 1 / 500  # the quantile of the controls up to which one unit is taken at its word


class Scores(NamedTuple):
    """The `z` of the groups and then of the pseudo-groups, and the standardised `null` units."""

    z: Floats
    null: Floats


@dataclass(frozen=True, eq=False)
class Scorer:
    """Scores features of the rows of a `layout`.

    Attributes
    ----------
    members
        For each pseudo-group, the `null` units that it averages.
    size_class
        For each group and then each pseudo-group, how many units its pseudo-groups have.
    """

    layout: ScreenLayout
    null: "_Null"
    members: Any
    size_class: Codes

    @classmethod
    def of(cls, layout: ScreenLayout, n_resamples: int, rng: np.random.Generator) -> Self:
        """Draw `n_resamples` pseudo-groups of each size, or as many as there are such groups."""
        n = len((null := _Null.of(layout)).units)
        sizes = _SIZES[np.searchsorted(_SIZES, layout.n_units.clip(1, max(n // 2, 1)), "right") - 1]
        drawn = []
        for k in np.unique(sizes[1:]).tolist():
            wanted = min(max(n_resamples, int(np.sum(sizes == k))), comb(n, k))
            # The units are in a random order already, so single ones need no seed.
            rounds = np.arange(n), *(rng.permutation(n) for _ in range((wanted - 1) // (n // k)))
            drawn.append(np.array(rounds)[:, : n // k * k].reshape(-1, k)[:wanted])
        own = np.concatenate([np.full(*each.shape) for each in drawn])
        places = np.concatenate([each.ravel() for each in drawn]), np.append(0, own.cumsum())
        members = csr_array((np.repeat(1 / own, own).astype(np.float32), *places), (len(own), n))
        return cls(layout, null, members, np.append(sizes, own))

    def __call__(self, features: Floats) -> Scores:
        runs = spans(features.shape[1], max(_CELLS // len(features), 8))
        parts = [self._scores(features[:, run]) for run in runs]
        return Scores(*map(np.hstack, zip(*parts, strict=True)))

    def _scores(self, features: Floats) -> Scores:
        units = _Units.of(self.layout, self.null, features)
        z = self._of_groups(units), self._of_pseudo_groups(units)
        return Scores(np.vstack(z, dtype=np.float32), filled(units.null))

    def _of_groups(self, units: "_Units") -> Floats:
        layout, group, groups = (
            self.layout,
            self.layout.group_of_unit,
            Sets(self.layout.group_of_unit),
        )
        shares = quotient(units.weight, groups.total(units.weight)[group])
        y = winsorised(units.values, group, *quantiles(units.null, [_RAREST, 1 - _RAREST]))
        mean, sd = groups.total(shares * units.sd * y), groups.total(shares * units.sd)
        own, control, skewness = units.group, units.control, units.skewness
        if layout.sampling_weight is None:
            mean = _farther(mean, sd * _agreement(units.values, layout.n_units, units.null))
        else:
            weight, skewed = _heavy_rows(layout, y)
            own, skewness = (
                np.fmax(own, weight * sd**2 / layout.n_units[:, None]),
                _farther(skewness, skewed),
            )
        if layout.sampling_weight is not None or layout.covariates.size:
            # Rows then need not vary as the control's do, which the sandwich estimate allows for.
            sandwich = groups.total((shares * (units.sd * y - mean[group])) ** 2)
            own, control = np.fmax(own, sandwich), np.fmax(control, sandwich[0])
        t, share = (
            filled(quotient(*each))
            for each in ((mean, (own + control) ** 0.5), (control, own + control))
        )
        return t_to_normal(
            deviance_score(t, filled(quotient(mean, sd)) * skewness, share), units.freedom
        )

    def _of_pseudo_groups(self, units: "_Units") -> Floats:
        """Each is set against the other null units, and their variance without it."""
        k, n = self.size_class[len(self.layout.n_units) :, None], len(units.null)
        present, freedom = self.members @ np.isfinite(units.null), units.total_freedom
        gap = _agreement(units.null[self.members.indices], k[:, 0], units.null)
        gap = _farther(filled(quotient(self.members @ filled(units.null), present)), gap)
        t = gap * np.sqrt(k * present * (n - 1) / (n - k), dtype=np.float32)
        t *= np.sqrt(max(freedom - 1, 1) / (freedom - t**2).clip(1))
        return t_to_normal(deviance_score(t, gap * units.skewness, k / n), freedom)


class _Null(NamedTuple):
    """The `units` that show how much a unit varies, and every unit's `block` of like ones.

    They are the control's, by stratum. If a stratum has only one, they are those of each group.
    """

    units: Indices
    block: Codes
    blocks: Sets
    freedom: int

    @classmethod
    def of(cls, layout: ScreenLayout) -> Self:
        units, block, most = np.arange(layout.n_units[0]), layout.block, layout.freedom
        if layout.is_paired:
            block = layout.group_of_unit
            # Half of the variance is that of the same few controls (Satterthwaite).
            units, most = np.flatnonzero((block > 0) & (layout.n_units[block] > 1)), 4 * len(units)
        blocks = Sets(block[units], layout.unit_weight[units], block.max() + 1)
        return cls(units, block, blocks, min(len(units) - len(np.unique(block[units])), most))

    def counts(self, values: Floats) -> Floats:
        return Sets(self.blocks.codes, n_sets=len(self.blocks)).weight(values[self.units])

    def residuals(self, values: Floats) -> Floats:
        """Return the null units less their block's mean, with the variance that they had."""
        own, counts, block = values[self.units], self.counts(values), self.blocks.codes
        return (own - self.blocks.mean(own)[block]) * quotient(counts, counts - 1)[block] ** 0.5


class _Units(NamedTuple):
    """The means of units, as standard `values` with normal tails, and how those vary.

    `sd` is each one's scale, and `group` and `control` are the two parts of a contrast's variance.
    """

    values: Floats
    null: Floats
    weight: Floats
    sd: Floats
    group: Floats
    control: Floats
    skewness: Floats
    freedom: Floats
    total_freedom: float

    @classmethod
    def of(cls, layout: ScreenLayout, like: _Null, features: Floats) -> Self:
        weight, sd, group, control = _scales(layout, layout.residuals(features))
        y = layout.units.mean(layout.residuals(_drawn_in(layout, like, features, sd))) / sd
        null, rare = like.residuals(y), _rare_value(layout, features, y)
        n = np.isfinite(null).sum(axis=0)

        variances, freedoms = _moderated(null, like.blocks.codes, like.counts(y))
        gain, lent = _borrowed(null, like.freedom, y, layout)
        variances = (gain * variances + rare**2 / (n + 1)).clip(1e-10).astype(np.float32)
        y, null = y / variances[like.block] ** 0.5, null / variances[like.blocks.codes] ** 0.5
        rare = rare / column_means(variances) ** 0.5
        skewness = _shrunk((filled(null) ** 3).sum(axis=0) / (n + 1), n) + rare**3 / (n + 1)

        # Satterthwaite's degrees of freedom, of a variance that a group has from several blocks.
        mix = Sets(layout.group_of_unit, layout.unit_weight).matrix @ Sets(like.block).matrix.T
        freedom = np.minimum(1 / (mix**2 @ (1 / freedoms)), like.freedom * n / len(null) + lent)
        return cls(
            y, null, weight, sd, group, control, skewness, freedom.clip(1), like.freedom + lent
        )


def _scales(layout: ScreenLayout, residuals: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the units' weights and sds, and a contrast's variances, if a typical unit has 1."""
    weight, groups = layout.units.weight(residuals), Sets(layout.group_of_unit)
    if layout.is_paired:  # the residuals are differences, which hold the control's error
        one = np.ones((1, 1), np.float32)
        return weight, one, quotient(groups.total(weight**2), groups.total(weight) ** 2), 0 * one
    unit, group, control = layout.variances(residuals)
    typical = column_means(unit[: layout.n_units[0]]).clip(1e-30).astype(np.float32)
    return weight, (unit / typical) ** 0.5, group / typical, control / typical


def _drawn_in(layout: ScreenLayout, like: _Null, features: Floats, sd: Floats) -> Floats:
    """Move the rows of each unit together, so that the units' means have normal tails."""
    y, later = (
        layout.units.mean(layout.within_strata(features)) / sd,
        replicates(layout.group_of_unit),
    )
    tails = Student.fit(like.residuals(y), y[later] - y[later - 1])
    if layout.is_paired:  # differences are symmetric about 0
        tails = tails._replace(centre=0 * tails.centre)
    return features + ((tails.scale * tails.normal_scores(y) - y) * sd)[layout.unit]


def replicates(group: Codes) -> Indices:
    """Return some items that follow another of their group, which is not the control."""
    later = np.flatnonzero((group[1:] == group[:-1]) & (group[1:] > 0)) + 1
    return later[spread_rows(len(later), _REPLICATES)]


def winsorised(values: Floats, group: Codes, low: Any, high: Any) -> Floats:
    """Let no unit lie farther out than a limit, unless another of its group does too.

    So one failed well makes no hit. A group of one unit stays as it is.
    """
    starts = np.flatnonzero(np.diff(group, prepend=-1))
    for sign, limit in ((1, high), (-1, -np.asarray(low))):
        own = sign * values
        is_top = own == np.fmax.reduceat(own, starts)[group]
        second = np.fmax.reduceat(np.where(is_top, np.nan, own), starts)
        second[np.add.reduceat(is_top, starts, dtype=np.int32) > 1] = np.nan
        values = sign * np.where(own > (cap := np.maximum(second, limit)[group]), cap, own)
    return values


def _agreement(values: Floats, sizes: Codes, null: Floats) -> Floats:
    """Return the normal mean that is as unlikely as all of a set's units lying so far on one side.

    Under heavy tails that says more than their mean does (Wilkinson, 1951). The sets follow each
    other, and have these `sizes`.
    """
    starts, null = np.cumsum(sizes) - sizes, np.sort(null, axis=0)
    low, high = (f.reduceat(values, starts) for f in (np.fmin, np.fmax))
    nearest = filled(low.clip(0) + high.clip(max=0))
    k, found = np.add.reduceat(np.isfinite(values), starts, dtype=np.int32), np.zeros_like(nearest)
    for j, n in enumerate(np.isfinite(null).sum(axis=0)):
        far = np.flatnonzero(np.abs(x := nearest[:, j]) > 1)
        x, own = x[far], null[:n, j]
        beyond = np.where(x > 0, n - own.searchsorted(x - 1e-3), own.searchsorted(x + 1e-3))
        log_p = np.maximum(log_ndtr(-np.abs(x)), np.log((beyond / max(n, 1)).clip(1e-300)))
        # Twice the chance, since it is a second look beside the mean.
        z = -ndtri_exp((k[far, j] * log_p + np.log(2)).clip(max=-1))
        found[far, j] = np.copysign(z, x) / k[far, j] ** 0.5
    return found


def _farther(a: Floats, b: Floats) -> Floats:
    return np.where(np.abs(b) > np.abs(a), b, a)


def _heavy_rows(layout: ScreenLayout, values: Floats) -> tuple[Floats, Floats]:
    """Return the mean weight of the units that make each feature vary, and the skewness they give.

    All groups show those together, since one may by chance lack the heavy units.
    """
    weight = (layout.unit_weight * layout.n_units[layout.group_of_unit])[layout.n_units[0] :, None]
    y = values[layout.n_units[0] :].clip(-4, 4)  # so that hits do not decide it
    plain, second, third = (
        column_means(each) for each in (weight * y**2, (weight * y) ** 2, (weight * y) ** 3)
    )
    heavy = filled(quotient(second, plain))
    return heavy, filled(quotient(third, second * heavy))


def _rare_value(layout: ScreenLayout, features: Floats, scores: Floats) -> Floats:
    """Where most control units have one value, return the typical score of those that differ.

    The control is given one such unit more, since it may have none by chance. Elsewhere it is 0.
    """
    means, rare = layout.units.mean(features), np.zeros(features.shape[1], np.float32)
    own = means[: layout.n_units[0]]
    mode = quantiles(own, [0.5])[0]
    if (tied := column_means(np.abs(own - mode) < 1e-6) > 0.5).any() and not layout.is_paired:
        differ = np.abs(means[:, tied] - mode[tied]) >= 1e-6
        rare[tied] = quantiles(np.where(differ, scores[:, tied], np.nan), [0.5])[0]
    return rare


def _moderated(null: Floats, block: Codes, counts: Floats) -> tuple[Floats, Floats]:
    """Shrink each block's variance towards that of all, and give its degrees of freedom.

    The prior has the weight that explains how much the blocks' variances differ beyond chance.
    """
    pooled, freedom = column_means(null**2), (counts - 1).clip(0)
    standard = filled(quotient(null**2, pooled))
    ratios = filled(quotient(Sets(block, n_sets=len(counts)).total(standard), counts))
    kurtosis = column_means(np.where(np.isnan(null), np.nan, standard**2))
    misfit = (freedom * (ratios - 1) ** 2).sum(axis=0) - (kurtosis - 1).clip(2) * (
        np.count_nonzero(freedom, axis=0) - 1
    )
    excess = float(np.median(misfit / freedom.sum(axis=0).clip(1)))
    prior = 2 / max(excess, 1e-6)
    return pooled * (prior + freedom * ratios) / (prior + freedom), prior + freedom


def _borrowed(
    null: Floats, freedom: float, values: Floats, layout: ScreenLayout
) -> tuple[Any, float]:
    """Shrink the control's variance towards that of the groups' replicates, unless it is larger.

    Return the factor by which it changes, and the degrees of freedom that it gains.
    """
    if layout.is_paired or not len(later := replicates(layout.group_of_unit)):
        return 1, 0
    a, b = layout.block[later], layout.block[later - 1]
    of_centre = 1 / np.bincount(layout.block[: layout.n_units[0]])
    expected = 2 + (a != b) * (of_centre[a] + of_centre[b])
    others = column_means((values[later] - values[later - 1]) ** 2 / expected[:, None])
    ratios = np.nan_to_num(quotient(column_means(null**2), others), nan=1).clip(1e-6)
    excess = 2 * np.mean((ratios - 1).clip(0) ** 2) - 2 / freedom
    prior = min(2 / max(excess, 1e-6), len(later) / 2, max(_ENOUGH - freedom, 0))
    return (prior / ratios + freedom) / (prior + freedom), prior


def _shrunk(skewness: Floats, n: Floats) -> Floats:
    """Draw the features' skewness together, as far as chance explains its spread (James–Stein)."""
    chance = 6 / n.clip(1)
    spread = max(skewness.var() - chance.mean(), 0)
    return np.asarray(skewness.mean() + (skewness - skewness.mean()) * spread / (spread + chance))
