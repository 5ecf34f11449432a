"""`allow`: samples with the effects of an instrument taken out.

An instrument acts on the raw values, so its map is fitted to those, under the weights that earlier
adjustments have given the rows. The effects that they took out are then taken out of the mapped
values too. That commutes with a shift but not with a gain, whose error would leave a multiple of
the effect behind. So a column with a fitted gain keeps the weights, but is not residualised.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bochner._arrays import Codes, Floats
from bochner._compute.engine import Engine
from bochner._errors import listing
from bochner.data.columns import Column, Labels
from bochner.design.problem import Nuisance, Numbers, Problem
from bochner.embeddings.feature_map import FeatureMap
from bochner.inference.estimate import Estimate
from bochner.inference.random_groups import RandomGroups
from bochner.inference.resampling import FeatureSums, Scheme
from bochner.instruments.correction import MappedRows, with_fit_errors
from bochner.instruments.maps import ColumnMap, by_column, fit_maps
from bochner.instruments.phases import PhaseFit
from bochner.instruments.sides import Pooled
from bochner.results.plain import Note
from bochner.two_sample.question import Allow
from bochner.two_sample.statistics import (
    ALL_PHASES,
    COMMON_SHIFT,
    JOINT_PHASES,
    LOW_PHASES,
    SHAPE,
    Statistic,
)

_LOG = "(log) "
# In standard errors of a shift. One of them then turns the highest frequencies, which are about 4
# for each unit of scale, by a quarter of a radian.
_LEAST_SCALE = 16
_ROUNDING = 1e-4  # of a column's spread: 1,000 times the rounding of a fit in single precision


def adjust_for_instrument(
    problem: Problem, allow: Allow, engine: Engine, rng: np.random.Generator
) -> Problem:
    """Return the problem in which B has been mapped onto A, as far as `allow` lets it be."""
    (a, b), design, random_groups = problem.tables.values(), problem.design, problem.assign(rng)
    words = {name: w for name, w in by_column(allow, a).items() if name in problem.encoding.numeric}
    pooled = Pooled.of(design, random_groups, engine)
    maps, residuals = _with_earlier_effects(problem, fit_maps(a, b, words, pooled, rng), pooled)
    positions = problem.by_table(problem.positions)[1]
    averaged = problem.residualise(dict(_averaged(maps)))
    effect = InstrumentEffect(maps, averaged, positions, min(problem.n_rows), len(problem.columns))
    if any(each.fit for each in maps.values()):
        # The rows are tested as the fit saw them: weights balance the strata.
        design = design if design.paired else replace(design, weight=pooled.weights)
        random_groups = pooled.random_groups
    return replace(
        problem.with_columns(dict(sorted(_tested(maps)))),
        design=design,
        random_groups=random_groups,
        residuals=residuals,
        nuisances=(*problem.nuisances, effect),
    )


@dataclass(frozen=True, eq=False)
class InstrumentEffect(Nuisance):
    """The `maps` of the columns that have allowances.

    Attributes
    ----------
    averaged
        What `_averaged` yields, less the effects of earlier adjustments.
    positions
        Those of B's rows in the user's table.
    n_rows, n_columns
        The size of the smaller sample.
    """

    maps: Mapping[str, ColumnMap]
    averaged: Numbers
    positions: Codes
    n_rows: int
    n_columns: int

    @property
    def fitted_columns(self) -> Collection[str]:
        return self.maps.keys()

    @property
    def allowed(self) -> Mapping[str, Collection[str]]:
        fitted = (item for item in self.maps.items() if item[1].fit)
        return {name: ("offset", "gain")[: 1 + each.has_gain] for name, each in fitted}

    @property
    def gains(self) -> dict[str, PhaseFit]:
        return {name: each.fit for name, each in self.maps.items() if each.fit and each.has_gain}

    @property
    def weakly_identified(self) -> list[str]:
        """The columns whose map is too unsure for their relations with others to be tested.

        Its error δ is allowed for to first order. The next, δ², must stay below sampling error.
        """
        return [
            name
            for name, fit in self.gains.items()
            if not fit.identified or np.sum(fit.parameter.influence**2) ** 2 * self.n_rows > 1
        ]

    @property
    def notes(self) -> list[Note]:
        if not (names := self.weakly_identified):
            return []
        text = (
            f"Gain and noise cannot be told apart in {listing(names, 5)}: that takes a skewed "
            "signal and enough rows."
        )
        alone = " So relations with other columns were not tested." * (self.n_columns > 1)
        return [Note(text + alone, "gain_or_noise")]

    def scale(self, name: str, own: float) -> float:
        """Keep the fit's error small beside the scale, since it is allowed for to first order.

        A gain is tested at the frequencies of its fit: at others, one that is off by chance would
        leave a gap. Residuals and differences may have hardly any spread but for a shift's error.
        """
        if name not in self.maps or (fit := self.maps[name].fit) is None:
            return own
        own = max(own, min(fit.scale, _LEAST_SCALE * float(fit.shift.standard_error)))
        return fit.scale if self.maps[name].has_gain or own < _ROUNDING * fit.scale else own

    def correct(self, sums: Sequence[FeatureSums], problem: Problem) -> Sequence[FeatureSums]:
        if not any(each.fit for each in self.maps.values()):
            return sums
        weights, order = problem.design.summing_weights(), self.positions.argsort()
        b = MappedRows(
            [*problem.adjusted.tables.values()][1],
            None if weights is None else problem.by_table(weights)[1],
            order[np.searchsorted(self.positions[order], problem.by_table(problem.positions)[1])],
        )
        return [with_fit_errors(each, b, self.maps) for each in sums]

    def more_sums(self, problem: Problem, random_groups: RandomGroups) -> list[FeatureSums]:
        if not (names := [name for name in problem.encoding.numeric if name in self.averaged]):
            return []
        values = np.stack([np.c_[self.averaged[n], self.averaged[_LOG + n]] for n in names], 1)
        features = FeatureMap(problem.encoding.select(names))
        return [problem.summarize_values("averages", values, features, random_groups)]

    def restrict(self, statistics: Sequence[Statistic]) -> Sequence[Statistic]:
        """Keep each statistic off the columns whose fit would spoil it."""
        spoilt = {
            "any fit": [name for name, each in self.maps.items() if each.fit],
            "a gain": [*self.gains],
            "an unsure gain": self.weakly_identified,
        }
        residuals, kept = {name: fit.residuals for name, fit in self.gains.items()}, []
        for each in statistics:
            if (each.shift_in == "all" or each is COMMON_SHIFT) and spoilt["any fit"]:
                continue
            if residuals and each in (LOW_PHASES, SHAPE):
                kept.append(_by_misfit(each, residuals))
            elif not (residuals and each in (ALL_PHASES, JOINT_PHASES)):  # J-tests: `_by_misfit`
                kept.append(sparing(each, n) if (n := spoilt.get(each.spoilt_by)) else each)
        return kept


def _with_earlier_effects(
    problem: Problem, maps: Mapping[str, ColumnMap], pooled: Pooled
) -> tuple[dict[str, ColumnMap], Numbers]:
    """Return the maps and all residuals, once those of the mapped columns are taken anew."""
    maps, residuals = dict(maps), {n: c for n, c in problem.residuals.items() if n not in maps}
    shifted = {name: np.append(*each.tested) for name, each in maps.items() if not each.has_gain}
    for name, column in problem.residualise(shifted).items() if problem.residuals else ():
        x, y = problem.by_table(column)
        maps[name], rest = maps[name].refitted(x, y, pooled) if maps[name].fit else (maps[name], 0)
        residuals[name] = np.append(x, y - rest)
    return maps, residuals


def _tested(maps: Mapping[str, ColumnMap]) -> Iterator[tuple[str, Column]]:
    """Yield the mapped columns. Zeros have no logarithm, so they become a category of their own."""
    for name, each in maps.items():
        yield name, np.append(*each.tested)
        values = np.append(*each.coarse)
        if "proportional" in each.words and "offset" not in each.words and (values == 0).any():
            codes = np.where(np.isnan(values), -1, values > 0).astype(np.int32)
            yield f"{name} (0 or not)", Labels(codes, ("0", "above 0"))


def _averaged(maps: Mapping[str, ColumnMap]) -> Iterator[tuple[str, Floats]]:
    """Yield the values and logarithms of the columns whose level only proportional noise moves."""
    for name, each in maps.items():
        if "proportional" in each.words and not each.words & {"offset", "gain"}:
            values = np.append(*each.coarse)
            relative = np.where(values > 0, values / np.median(values[values > 0]), np.nan)
            yield from [(name, relative - 1), (_LOG + name, np.log(relative))]


def sparing(statistic: Statistic, names: Collection[str]) -> Statistic:
    """Return the statistic with 0 for these columns, and for their pairs."""

    def compute(scheme: Scheme) -> Floats:
        features, values = scheme.source(statistic.needs).features, scheme.once(statistic.compute)
        free = ~np.isin(features.encoding.owners, list(names))
        kept = np.all(free[features.pairs], axis=1) if statistic.needs == "pairs" else free
        return values * kept[: values.shape[1]]

    return replace(statistic, compute=compute)


def _by_misfit(statistic: Statistic, residuals: Mapping[str, Estimate]) -> Statistic:
    """Judge the shapes of some columns by the very moment residuals that their fits made least.

    The least misfit is no larger than that at the true gain, so the latter's null distribution is
    safe (Anderson and Rubin, 1949). A J-test is not: it counts most the directions that the fit has
    emptied of variance, where all that remains is the error of treating the fit as linear.
    """

    def compute(scheme: Scheme) -> Floats:
        values = scheme.once(statistic.compute).copy()
        for j, name in enumerate(scheme.source("axes").features.encoding.numeric):
            if own := residuals.get(name):
                draws = scheme.draw.signs @ (own.influence + own.value / len(own.influence))
                values[:, j] = np.sum(draws**2, axis=1)
        return values

    return replace(statistic, compute=compute)
