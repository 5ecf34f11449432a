"""What is measured of each period: its count of rows, each column and vector, and each pair."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations
from math import inf
from typing import Any, NamedTuple

import numpy as np
from scipy.special import rel_entr

from bochner._arrays import Floats
from bochner._compute.moments import FAR
from bochner.data.samples import hash_of
from bochner.data.table import About
from bochner.embeddings.components import View, views_of
from bochner.findings.columns import (
    category_shares,
    change_in_level,
    change_in_mean,
    change_in_missing,
    change_in_multiples,
    change_in_pile,
    change_in_range,
    change_in_rows,
    change_in_sd,
    change_in_shape,
    change_in_tail,
    missingness,
    other_level,
    outliers,
    pile_up,
    rounding,
    row_count,
    shape,
    shift,
    spread,
)
from bochner.findings.kind import Change, FindingKind, change_in_share
from bochner.findings.relations import (
    change_in_cell,
    change_in_correlation,
    change_within_level,
    dependence,
    spell_correlation,
)
from bochner.findings.vectors import change_in_vector, vector
from bochner.results.sizes import arcsine
from bochner.results.units import Units, number, percent, to_precision
from bochner.sketches.period_sums import FREQUENCIES, SETS, product_slices
from bochner.sketches.periods import PeriodSketch
from bochner.two_sample.counts import LARGEST_TAIL
from bochner.two_sample.statistics import ANY

# These were set by hand, with the flights of benchmarks/monitoring.py as a guide. Baseline periods
# are measured as new ones are, so they bear on the power and not on the level.
_FEWEST = 10  # rows, for a mean's error to be near enough normal
_FINEST = 0.01  # standard deviations: what is steadier than this is not trusted to stay so
_FINEST_IN_PAIRS = 0.05  # whose many small cells come and go, as routes do in a timetable
_FAR = FAR[1]  # robust standard deviations: where the outliers of `compare` begin
SLICES, _N_SLICES = "slices", 8  # the family of measures that only the search for drift reads


class Reading(NamedTuple):
    """The `values` of one of a measure's numbers: in the baseline, and in a new `period`."""

    which: int
    period: int
    values: Floats


class Shown(NamedTuple):
    """A measure's numbers as users see them: their `values` in `words`, and a reading's `change`.

    A `relative` one is told as a difference from like periods. From the value `omnibus_from` on,
    any change in the column could have made the number unusual. Means and shares of levels have
    their sampling `variances`.
    """

    quantity: str
    values: Floats
    words: Callable[[float], str]
    change: Callable[[Reading], Change]
    relative: bool = False
    omnibus_from: float = inf
    variances: Floats | None = None


@dataclass(frozen=True, eq=False)
class Measure:
    """Some numbers for each period, as (periods, numbers), with NaN where there are too few rows.

    `value` is on a scale where its sampling `variance` hardly depends on it. A share also has the
    `rows` that it is out of. However steady the baseline is, periods are taken to differ by
    `finest`. A vector's measure names its `parts`. Each `family` has its share of alpha.
    """

    columns: tuple[str, ...]
    kind: FindingKind
    invariant_to: tuple[str, ...]
    value: Floats
    variance: Floats
    shown: Shown | None = None
    rows: Floats | None = None
    finest: float = _FINEST
    parts: tuple[str, ...] = ()
    family: str = "columns"


class Measuring:
    """Measures the periods of a reference and then those of new data, as one list."""

    def __init__(self, reference: PeriodSketch, new: PeriodSketch) -> None:
        self.reference, self.new, self.plan = reference, new, reference.plan
        self.encoding = self.plan.features.encoding
        self.n_rows, self.weight, squares = self._sums("rows").T[..., None]
        self.effective = self.weight / squares  # the effective sample size of a unit of weight
        self.views = [each for each in views_of(self.encoding, self.plan.details) if each.vector]
        declared = [each.vector for each in self.views if each.vector and each.vector.declared]
        self.whole_of = {part: vector.name for vector in declared for part in vector.parts}

    def __iter__(self) -> Iterator[Measure]:
        if not self.reference.clock.counts_rows:
            n = self.n_rows
            shown = Shown("number of rows", n, "{:,.0f}".format, lambda r: change_in_rows(r.values))
            yield Measure((), row_count, ANY, np.log(n), 1 / n, shown)
        counted = (self.whole_of.get(name, name) for name in (*self.plan.columns, *self.plan.aside))
        missing: dict[str, Floats] = {}
        for name, own in zip(counted, self._sums("missing").T[..., None], strict=True):
            missing[name] = np.maximum(missing.get(name, 0), own)
        yield from map(self._missing, missing, missing.values())
        for view in self.views:
            yield from self._centre_and_radius(view)
        for j, name in enumerate(self.encoding.numeric):
            yield from self._moments_and_features(j, name)
            if name not in self.whole_of:  # cells know no unit, and would count a dead dimension
                yield from self._cells(j, name)
        for name in self.encoding.levels:
            yield self._levels(name)
        if self._products.size:
            yield from self._pairs()

    def _sums(self, name: str, columns: Any = slice(None)) -> Floats:
        both = np.concatenate([each.sums[name][:, columns] for each in (self.reference, self.new)])
        return both.astype(np.result_type(both, np.float64))

    def _present(self, name: str) -> Floats:
        cells = slice(self.plan.features.grids[name].n_cells)
        return self._sums(f"values of {name}", cells).sum(axis=1, keepdims=True)

    def _in_baseline(self, sums: Floats, weight: Floats) -> Floats:
        """Return a mean over all the reference's rows."""
        m = len(self.reference.keys)
        return sums[:m].sum(axis=0) / weight[:m].sum(axis=0)

    def _enough(self, weight: Floats) -> Floats:
        return np.where((rows := weight * self.effective) >= _FEWEST, rows, np.nan)

    def _units(self, name: str) -> Units:
        return Units(self.plan.details.get(name, About()))

    def _shares(
        self,
        columns: tuple[str, ...],
        kind: FindingKind,
        invariant_to: tuple[str, ...],
        counts: Floats,
        totals: Floats,
        change: Callable[[Reading], Change],
        omnibus_from: float = inf,
    ) -> Measure:
        shares = (counts / totals).clip(0, 1).round(7)
        rows = np.broadcast_to(totals * self.effective, shares.shape)
        shown = Shown("share", shares, percent, change, omnibus_from=omnibus_from)
        if kind is category_shares:  # one more row leaves a share of 0 some doubt
            shown = shown._replace(variances=(shares * (1 - shares) + 1 / rows) / rows)
        return Measure(columns, kind, invariant_to, arcsine(shares), 1 / rows, shown, rows)

    def _missing(self, name: str, counts: Floats) -> Measure:
        def change(reading: Reading) -> Change:
            return change_in_missing(name, reading.values)

        return self._shares((name,), missingness, ANY, counts, self.weight, change)

    def _centre_and_radius(self, view: View) -> Iterator[Measure]:
        """A reference period's centre is set against that of the others, as a new one's is."""
        assert view.vector is not None
        whole, parts, m = view.vector, view.vector.parts, len(self.reference.keys)
        weight = np.hstack([*map(self._present, parts)])
        moments = self._sums("moments", view.columns)
        sums, squares = moments[..., 0] * view.units, moments[..., 1] * view.units**2
        own, rows = np.arange(len(weight))[:, None] < m, self._enough(weight)
        others = (sums[:m].sum(axis=0) - own * sums) / (weight[:m].sum(axis=0) - own * weight)
        unit = np.sum(self._in_baseline(squares, weight) - self._in_baseline(sums, weight) ** 2)
        variances = (squares / weight - (sums / weight) ** 2).clip(0) / unit
        total = partial(np.sum, axis=1, keepdims=True)
        moved = total((sums / weight - others) ** 2 / unit - variances / rows)
        distance, radius = moved.clip(0) ** 0.5, total(variances) ** 0.5

        def change(r: Reading) -> Change:
            return change_in_vector(whole, distance[m + r.period, 0], radius[m + r.period, 0])

        measure = partial(Measure, (whole.name,), vector, parts=parts)
        shown = Shown("move", distance, percent, change, relative=True)
        yield measure(ANY, moved, 2 * total((variances / rows) ** 2), shown, finest=_FINEST**2)
        shown = Shown("ratio of radii", radius, number, change, relative=True)
        yield measure((), radius, total(variances**2 / rows) / 2, shown)

    def _moments_and_features(self, j: int, name: str) -> Iterator[Measure]:
        weight = self._present(name)
        rows, units = self._enough(weight), self._units(name)
        center, scale = self.encoding.center[j], self.encoding.scale[j]
        mean, square = np.hsplit(self._sums("moments", j) / weight, 2)
        variance = (square - mean**2).clip(0)
        m = len(self.reference.keys)
        wider = np.fmax(variance, np.median(np.nan_to_num(variance[:m]))) / rows
        # In the column's units, without what rounding leaves of a 0. A root halves the digits.
        means = to_precision(center + scale * mean, max(abs(center), scale), 12)
        sds = to_precision(scale * variance**0.5, scale, 7)
        sums = self._sums("axes", j)
        phi, baseline = sums / weight, self._in_baseline(sums, weight)[:-1]
        phi, doubled = phi[:, :-1], phi[:, 1:]

        def shifted(r: Reading) -> Change:
            pooled_sd = np.hypot(scale, sds[m + r.period, 0]) / 2**0.5
            return change_in_mean(name, units, r.values, pooled_sd)

        def widened(r: Reading) -> Change:
            return change_in_sd(name, units, r.values, np.abs([baseline[1], phi[m + r.period, 1]]))

        shown = Shown("mean", means, units.value, shifted, True, variances=scale**2 * wider)
        yield Measure((name,), shift, ANY, mean, wider, shown)
        if name not in self.whole_of:
            slices, error = self._slices(j, name), np.tile(wider, _N_SLICES)
            yield Measure((name,), shift, ANY, slices, error, shown, family=SLICES)
        shown = Shown("sd", sds, units.amount, widened, relative=True)
        logs, error = np.log(variance + _FINEST**2) / 2, self._kurtosis(j, name) / (4 * rows)
        yield Measure((name,), spread, (), logs, error, shown)
        bend = (doubled * np.exp(-2j * np.angle(phi))).real
        across, along = (1 - bend) / (2 * rows), ((1 + bend) / 2 - np.abs(phi) ** 2).clip(0) / rows
        yield Measure((name,), shape, ANY, *_phases(phi, baseline, across, rows))
        yield Measure((name,), spread, (), np.abs(phi), along + 1 / rows**2, finest=_FINEST / 4)

    def _slices(self, j: int, name: str) -> Floats:
        """Return the means, in sds, of a period's lowest eighth of values, the next, and so on.

        A value counts as its cell's middle, since a saved sketch keeps no more of a small cell.
        """
        grid, scale = self.plan.features.grids[name], self.encoding.scale[j]
        bounds = np.r_[grid.edges[0], np.repeat(grid.edges, 2), grid.edges[-1]]
        inner = np.clip(self.encoding.center[j], bounds[:-1], bounds[1:])
        middles = np.clip((bounds[:-1] + bounds[1:]) / 2, inner - scale, inner + scale) / scale
        below = np.pad(self._sums(f"values of {name}", slice(grid.n_cells)), ((0, 0), (1, 0)))
        below = below.cumsum(axis=1) * _N_SLICES / self._present(name)
        return np.transpose([np.diff(below.clip(i, i + 1)) @ middles for i in range(_N_SLICES)])

    def _kurtosis(self, j: int, name: str) -> float:
        """Return the variance of a standardised square, in the reference's cells."""
        grid, sums = self.plan.features.grids[name], self.reference.sums[f"values of {name}"]
        weight, above = np.split(sums.sum(axis=0, dtype=float), grid.n_cells * np.arange(1, 3))[:2]
        x = np.nan_to_num(grid.origins / self.encoding.scale[j] + above / weight)
        squares = (x - weight @ x / weight.sum()) ** 2
        return float(np.fmax(weight @ squares**2 * weight.sum() / (weight @ squares) ** 2 - 1, 1))

    def _cells(self, j: int, name: str) -> Iterator[Measure]:
        grid, units = self.plan.features.grids[name], self._units(name)
        sums, edges, value = self._sums(f"values of {name}"), grid.edges, units.value
        counts, rounded = sums[:, : grid.n_cells], sums[:, 3 * grid.n_cells :]
        total = counts.sum(axis=1, keepdims=True)
        places = (edges - self.encoding.center[j]) / self.encoding.scale[j]
        is_far = np.abs(places) > _FAR * 0.99
        far, near = np.flatnonzero(is_far), np.flatnonzero(~is_far)

        def past(i: int, digits: int = 4) -> str:
            return f"{'below' if places[i] < 0 else 'above'} {value(edges[i], digits)}"

        def multiples(r: Reading) -> Change:
            return change_in_multiples(name, units, grid.steps[r.which], r.values)

        def at_round_value(r: Reading) -> Change:
            """The coarsest step is so wide that its multiples are mostly one value, such as 0."""
            step, row = grid.steps[-1], len(self.reference.keys) + r.period
            nearest = step * round(self.encoding.center[j] / step)
            close = np.abs(np.r_[-inf, np.repeat(edges, 2), inf] - nearest) < step
            elsewhere = counts[row, ~(close[:-1] & close[1:])].sum() / total[row, 0]
            if elsewhere > np.ptp(r.values) / 4:
                return change_in_multiples(name, units, step, r.values)
            return change_in_pile(name, value(nearest, 6), r.values)

        def in_cell(r: Reading) -> Change:
            i, exact = divmod(r.which, 2)
            if exact:
                return change_in_share(f"{name!r} is exactly {value(edges[i], 6)}", r.values)
            if not 0 < i < len(edges):
                return change_in_range(f"{name!r} is {past(min(i, len(edges) - 1), 6)}", r.values)
            where = f"between {value(edges[i - 1])} and {value(edges[i])}"
            return change_in_range(f"{name!r} is {where}", r.values)

        def in_tail(r: Reading) -> Change:
            return change_in_tail(name, past(far[r.which]), r.values)

        def in_bulk(r: Reading) -> Change:
            return change_in_shape(name, past(near[r.which]), r.values)

        yield self._shares((name,), rounding, (), rounded[:, :-1], total, multiples, 0.0)
        yield self._shares((name,), pile_up, (), rounded[:, -1:], total, at_round_value, 0.0)
        yield self._shares((name,), pile_up, (), counts, total, in_cell, 0.0)
        below, above = counts.cumsum(axis=1)[:, :-1:2], counts[:, ::-1].cumsum(axis=1)[:, -3::-2]
        beyond = np.where(places < 0, below, above)
        low, high = (np.abs(places - end).argmin() for end in (-3 * _FAR, 3 * _FAR))
        yield self._lopsided(name, below[:, [low]], above[:, [high]], total)
        if len(far):
            yield self._shares((name,), outliers, (), beyond[:, far], total, in_tail, LARGEST_TAIL)
        if len(near):
            yield self._shares((name,), shape, (), beyond[:, near], total, in_bulk, 0.0)

    def _lopsided(self, name: str, low: Floats, high: Floats, total: Floats) -> Measure:
        """Noise throws rows far out on both sides alike. Its score is the root of that deviance."""
        half, rows = (low + high) / 2, total * self.effective
        deviance = 2 * self.effective * (rel_entr(low, half) + rel_entr(high, half))
        gap = (high - low) / total
        variance = np.where(
            deviance > 1e-9, gap**2 / deviance, (2 * half / total + 1 / rows) / rows
        )
        return Measure((name,), outliers, ANY, gap, variance, finest=0.0)

    def _levels(self, name: str) -> Measure:
        known, counts = self.encoding.levels[name], self._sums(f"levels of {name}")
        total, others = counts.sum(axis=1, keepdims=True), counts[:, len(known) :].sum(axis=1)

        def change(r: Reading) -> Change:
            if (i := r.which) < len(known):
                return change_in_level(name, repr(known[i]), r.values)
            seen = self.new.unseen[name].get(int(self.new.keys[r.period]), ())
            some = (v for v in seen if i - len(known) in (SETS, hash_of(v) % SETS))
            return change_in_level(name, other_level(next(some, None)), r.values)

        shares = self._shares((name,), category_shares, ANY, np.c_[counts, others], total, change)
        return self._after_selection(
            shares, counts[:, : len(known)], others, slice(len(known), None)
        )

    def _after_selection(
        self, shares: Measure, chosen: Floats, rest: Floats, cells: slice
    ) -> Measure:
        """Take a bias out of the new periods' shares, in the `cells` of levels not `chosen`.

        The chosen were the commonest in the reference, so new periods have more of the `rest`: the
        winner's curse. By Good and Turing's formula it comes from the levels near the cut. Each one
        within two standard errors of the cut is taken to owe one standard error to luck.
        """
        m = len(self.reference.keys)
        counts, others = (np.nansum(c[:m].T * self.effective[:m, 0], -1) for c in (chosen, rest))
        error = counts.min() ** 0.5
        luck = min(error * np.sum(counts < error**2 + 2 * error), others)
        usual = np.nansum(shares.value[:m, cells], axis=0) / m
        bias = arcsine(np.sin(usual / 2) ** 2 * (1 + luck / max(others, 1))) - usual
        shares.value[m:, cells] -= bias
        shares.variance[m:, cells] += bias**2  # so rough an estimate may err by as much
        return shares

    @cached_property
    def _products(self) -> Floats:
        return np.concatenate([self.reference.sums["products"], self.new.sums["products"]])

    def _pairs(self) -> Iterator[Measure]:
        slices = product_slices(self.encoding)
        widths = {name: each.stop - each.start for name, each in slices.items()}
        for pair in combinations((name for name in widths if name not in self.whole_of), 2):
            if pair[0] in self.encoding.levels and widths[pair[0]] < widths[pair[1]]:
                pair = pair[::-1]  # it reads best given the column with fewer levels
            block = self._products[:, slices[pair[0]], slices[pair[1]]].astype(np.float64)
            if pair[1] in self.encoding.numeric:
                yield from self._two_numbers(pair, block)
            elif pair[0] in self.encoding.numeric:
                yield self._within_levels(pair, block)
            else:
                yield self._two_categories(pair, block)

    def _two_numbers(self, pair: tuple[str, str], block: Floats) -> Iterator[Measure]:
        """For normal columns, log |φ(a, −b) / φ(a, b)| is 2ω² times their covariance."""
        weight, fourier, one = block[:, :1, 0], np.array([0, 1, 1j]), np.array([1, 0, 0])
        a, b, same, opposed = (
            (p @ block @ q)[:, None] / weight
            for p, q in (
                (fourier, one),
                (one, fourier),
                (fourier, fourier),
                (fourier, fourier.conj()),
            )
        )
        rows, gap = self._enough(weight), np.log(np.abs(opposed) / np.abs(same))
        errors = [
            (1 - np.abs(phi) ** 2).clip(0) / (rows * np.abs(phi) ** 2) for phi in (same, opposed)
        ]
        r = gap / (
            4 * np.sqrt(np.log(np.abs(a)).clip(None, -1e-4) * np.log(np.abs(b)).clip(None, -1e-4))
        )
        clear = np.fmin(np.abs(a), np.abs(b)) ** 2 * rows > 9  # not so in a far smaller unit
        r = np.where(clear, r.clip(-1, 1), np.nan)
        shown = Shown(
            "correlation",
            r,
            spell_correlation,
            lambda r: change_in_correlation(pair, r.values, True),
        )
        yield Measure(pair, dependence, (), np.arctanh(0.99 * r), 2 / rows, shown)
        error = np.where((total := errors[0] + errors[1]) < 0.1, total, np.nan)
        yield Measure(pair, dependence, ("independent",), gap, error)
        bends = np.angle(np.hstack([same * opposed / a**2, same / opposed / b**2]))
        yield Measure(pair, dependence, ANY, bends, np.tile(error, 2))

    def _within_levels(self, pair: tuple[str, str], block: Floats) -> Measure:
        j, weight = self.encoding.numeric.index(pair[0]), block[:, 0]
        sums, rows = block[:, 1] + 1j * block[:, 2], self._enough(weight)
        phi, baseline = sums / weight, self._in_baseline(sums, weight)
        scatter = 1 - np.fmin(np.abs(phi), np.abs(baseline)) ** 2
        turns, variance = _phases(phi, baseline, scatter.clip(0) / rows, rows)
        typical = (np.angle(baseline) + turns) / FREQUENCIES[0]
        levels, words = self._level_names(pair[1], weight.shape[1]), self._units(pair[0]).value

        def change(r: Reading) -> Change:
            return change_within_level(pair, levels[r.which], "the typical", r.values, words)

        scale = self.encoding.scale[j]
        values = to_precision(self.encoding.center[j] + scale * typical, scale, 5)
        shown = Shown("typical value", values, words, change)
        finest = FREQUENCIES[0] * _FINEST_IN_PAIRS
        return Measure(pair, dependence, ANY, turns, variance, shown, finest=finest)

    def _two_categories(self, pair: tuple[str, str], block: Floats) -> Measure:
        first, second = map(self._level_names, pair, block.shape[1:])

        def change(r: Reading) -> Change:
            i, j = divmod(r.which, len(second))
            return change_in_cell(pair, (first[i], second[j]), r.values)

        counts, totals = block.reshape(len(block), -1), np.tile(block.sum(axis=1), len(first))
        cells = self._shares(pair, dependence, ANY, counts, totals, change)
        levels, rarer = block.sum(axis=2), slice(-len(second), None)
        cells = self._after_selection(cells, levels[:, :-1], levels[:, -1], rarer)
        return replace(cells, finest=_FINEST_IN_PAIRS)

    def _level_names(self, name: str, n: int) -> Sequence[str]:
        return [*map(repr, self.encoding.levels[name][: n - 1]), "a rarer level"]


def _phases(phi: Floats, baseline: Floats, across: Floats, rows: Floats) -> tuple[Floats, Floats]:
    """Return how far φ is turned from the baseline's, if it has a phase, with the variance."""
    power = np.abs(phi) ** 2
    clear = (power * rows > 9) & (np.abs(baseline) > 0.1)
    return np.where(clear, np.angle(phi / baseline), np.nan), across / power
