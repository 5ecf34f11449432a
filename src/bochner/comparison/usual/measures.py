"""What is measured of each period: its count of rows, each column and vector, and each pair."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations
from typing import Any

import numpy as np
from scipy.special import rel_entr

from bochner.comparison.units import Units, number, percent
from bochner.data.samples import hash_of
from bochner.data.table import About
from bochner.embeddings.components import View, views_of
from bochner.embeddings.period_sums import FREQUENCIES, SETS, product_slices
from bochner.embeddings.periods import PeriodSketch
from bochner.inference.combine import Floats
from bochner.two_sample.statistics import ANY

_FEWEST = 10  # rows, for a mean's error to be near enough normal
_FINEST = 0.01  # standard deviations: what is steadier than this is not trusted to stay so
_FINEST_IN_PAIRS = 0.05  # whose many small cells come and go, as routes do in a timetable
_FAR = 9


@dataclass(frozen=True, eq=False)
class Measure:
    """Some numbers for each period, as (periods, numbers), with NaN where there are too few rows.

    `value` is on a scale where its sampling `variance` hardly depends on it. A share also has the
    `rows` that it is out of. A measure with `subjects` can be `shown` to users, in `words`.
    However steady the reference is, periods are taken to differ by `finest`. A vector's measure
    names its `parts`.
    """

    columns: tuple[str, ...]
    kind: str
    blind_to: tuple[str, ...]
    value: Floats
    variance: Floats
    subjects: Callable[[int, int], str] | None = None  # of a number, in a period with some key
    shown: Floats | None = None
    words: Callable[[float], str] = number
    rows: Floats | None = None
    finest: float = _FINEST
    parts: tuple[str, ...] = ()


class Measuring:
    """Measures the periods of a reference and then those of new data, as one list."""

    def __init__(self, reference: PeriodSketch, new: PeriodSketch) -> None:
        self.reference, self.new, self.plan = reference, new, reference.plan
        self.encoding = self.plan.features.encoding
        self.n_rows, self.weight, squares = self._sums("rows").T[..., None]
        self.worth = self.weight / squares  # the effective rows in a unit of weight
        self.views = [each for each in views_of(self.encoding, self.plan.details) if each.vector]
        declared = [each.vector for each in self.views if each.vector and each.vector.declared]
        self.whole_of = {part: vector.name for vector in declared for part in vector.parts}

    def __iter__(self) -> Iterator[Measure]:
        if not self.reference.clock.counts_rows:
            n = self.n_rows
            yield Measure((), "rows", ANY, np.log(n), 1 / n, _is("The number of rows"), n, _count)
        counted = (self.whole_of.get(name, name) for name in (*self.plan.columns, *self.plan.aside))
        gaps: dict[str, Floats] = {}
        for name, own in zip(counted, self._sums("missing").T[..., None], strict=True):
            gaps[name] = np.maximum(gaps.get(name, 0), own)
        for name, own in gaps.items():
            subject = _is(f"The share of {name!r} that is missing")
            yield self._shares((name,), "missingness", ANY, own, self.weight, subject)
        for view in self.views:
            yield from self._centre_and_radius(view)
        for j, name in enumerate(self.encoding.numeric):
            yield from self._moments_and_waves(j, name)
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

    def _usual(self, sums: Floats, weight: Floats) -> Floats:
        """Return a mean over all the reference's rows."""
        m = len(self.reference.keys)
        return sums[:m].sum(axis=0) / weight[:m].sum(axis=0)

    def _enough(self, weight: Floats) -> Floats:
        return np.where((rows := weight * self.worth) >= _FEWEST, rows, np.nan)

    def _units(self, name: str) -> Units:
        return Units(self.plan.details.get(name, About()))

    def _shares(
        self,
        columns: tuple[str, ...],
        kind: str,
        blind_to: tuple[str, ...],
        counts: Floats,
        totals: Floats,
        subjects: Callable[[int, int], str],
    ) -> Measure:
        shares = (counts / totals).clip(0, 1).round(7)
        rows = np.broadcast_to(totals * self.worth, shares.shape)
        angles = 2 * np.arcsin(shares**0.5)
        return Measure(columns, kind, blind_to, angles, 1 / rows, subjects, shares, percent, rows)

    def _centre_and_radius(self, view: View) -> Iterator[Measure]:
        """A reference period's centre is set against that of the others, as a new one's is."""
        assert view.vector is not None
        name, parts, m = view.vector.name, view.vector.parts, len(self.reference.keys)
        weight, moments = (
            np.hstack([*map(self._present, parts)]),
            self._sums("moments", view.columns),
        )
        sums, squares = moments[..., 0] * view.units, moments[..., 1] * view.units**2
        own, rows = np.arange(len(weight))[:, None] < m, self._enough(weight)
        others = (sums[:m].sum(axis=0) - own * sums) / (weight[:m].sum(axis=0) - own * weight)
        unit = np.sum(self._usual(squares, weight) - self._usual(sums, weight) ** 2)
        variances = (squares / weight - (sums / weight) ** 2).clip(0) / unit
        total = partial(np.sum, axis=1, keepdims=True)
        moved = total((sums / weight - others) ** 2 / unit - variances / rows)
        subject = _is(f"In {name!r}, the centre's move as a share of the usual radius")
        error, shown = 2 * total((variances / rows) ** 2), moved.clip(0) ** 0.5
        centre = Measure((name,), "vector", ANY, moved, error, subject, shown, percent, parts=parts)
        yield replace(centre, finest=_FINEST**2)
        subject = _is(f"In {name!r}, the radius as a share of the usual one")
        radius, error = total(variances) ** 0.5, total(variances**2 / rows) / 2
        yield Measure((name,), "vector", (), radius, error, subject, radius, percent, parts=parts)

    def _moments_and_waves(self, j: int, name: str) -> Iterator[Measure]:
        weight = self._present(name)
        rows, units = self._enough(weight), self._units(name)
        center, scale = self.encoding.center[j], self.encoding.scale[j]
        mean, square = np.hsplit(self._sums("moments", j) / weight, 2)
        variance = (square - mean**2).clip(0)
        m = len(self.reference.keys)
        wider = np.fmax(variance, np.median(np.nan_to_num(variance[:m]))) / rows
        subject = _is(f"The mean of {name!r}")
        yield Measure(
            (name,), "shift", ANY, mean, wider, subject, center + scale * mean, units.value
        )
        subject, shown = _is(f"The sd of {name!r}"), scale * variance**0.5
        error = self._kurtosis(j, name) / (4 * rows)
        logs = np.log(variance + _FINEST**2) / 2
        yield Measure((name,), "spread", (), logs, error, subject, shown, units.amount)

        sums = self._sums("axes", j)
        phi, usual = sums / weight, self._usual(sums, weight)[:-1]
        phi, doubled = phi[:, :-1], phi[:, 1:]
        bend = (doubled * np.exp(-2j * np.angle(phi))).real
        across, along = (1 - bend) / (2 * rows), ((1 + bend) / 2 - np.abs(phi) ** 2).clip(0) / rows
        yield Measure((name,), "shape", ANY, *_phases(phi, usual, across, rows))
        yield Measure((name,), "spread", (), np.abs(phi), along + 1 / rows**2, finest=_FINEST / 4)

    def _kurtosis(self, j: int, name: str) -> float:
        """Return the variance of a standardised square, in the reference's cells."""
        grid, sums = self.plan.features.grids[name], self.reference.sums[f"values of {name}"]
        weight, above = np.split(sums.sum(axis=0, dtype=float), grid.n_cells * np.arange(1, 3))[:2]
        x = np.nan_to_num(grid.origins / self.encoding.scale[j] + above / weight)
        squares = (x - weight @ x / weight.sum()) ** 2
        return float(np.fmax(weight @ squares**2 * weight.sum() / (weight @ squares) ** 2 - 1, 1))

    def _cells(self, j: int, name: str) -> Iterator[Measure]:
        grid, value = self.plan.features.grids[name], self._units(name).value
        sums, edges = self._sums(f"values of {name}"), grid.edges
        counts, rounded = sums[:, : grid.n_cells], sums[:, 3 * grid.n_cells :]
        total = counts.sum(axis=1, keepdims=True)

        def share(where: Callable[[int], str]) -> Callable[[int, int], str]:
            return lambda i, _: f"The share of {name!r} that is {where(i)}"

        def in_cell(i: int) -> str:
            if i % 2 or i in (0, 2 * len(edges)):
                side = "exactly" if i % 2 else "above" if i else "below"
                return f"{side} {value(edges[min(i // 2, len(edges) - 1)], 6)}"
            return f"between {value(edges[i // 2 - 1])} and {value(edges[i // 2])}"

        steps = share(lambda i: f"a multiple of {self._units(name).amount(grid.steps[i])}")
        yield self._shares((name,), "rounding", (), rounded, total, steps)
        yield self._shares((name,), "pile_up", (), counts, total, share(in_cell))
        places = (edges - self.encoding.center[j]) / self.encoding.scale[j]
        below, above = counts.cumsum(axis=1)[:, :-1:2], counts[:, ::-1].cumsum(axis=1)[:, -3::-2]
        beyond = np.where(places < 0, below, above)
        far = np.abs(places) > _FAR * 0.99
        low, high = (np.abs(places - end).argmin() for end in (-3 * _FAR, 3 * _FAR))
        yield self._lopsided(name, below[:, [low]], above[:, [high]], total)
        for kind, own in (("outliers", np.flatnonzero(far)), ("shape", np.flatnonzero(~far))):
            ends = [f"{'below' if places[i] < 0 else 'above'} {value(edges[i])}" for i in own]
            if len(own):
                yield self._shares(
                    (name,), kind, (), beyond[:, own], total, share(ends.__getitem__)
                )

    def _lopsided(self, name: str, low: Floats, high: Floats, total: Floats) -> Measure:
        """Noise throws rows far out on both sides alike. Its score is the root of that deviance."""
        half, rows = (low + high) / 2, total * self.worth
        deviance = 2 * self.worth * (rel_entr(low, half) + rel_entr(high, half))
        gap = (high - low) / total
        variance = np.where(
            deviance > 1e-9, gap**2 / deviance, (2 * half / total + 1 / rows) / rows
        )
        return Measure((name,), "outliers", ANY, gap, variance, finest=0.0)

    def _levels(self, name: str) -> Measure:
        known, counts = self.encoding.levels[name], self._sums(f"levels of {name}")
        total, others = counts.sum(axis=1, keepdims=True), counts[:, len(known) :].sum(axis=1)

        def subject(i: int, key: int) -> str:
            if i < len(known):
                return f"The share of {name!r} that is {known[i]!r}"
            seen = self.new.unseen[name].get(key, ())
            some = [v for v in seen if i - len(known) in (SETS, hash_of(v) % SETS)]
            such = f", such as {some[0]!r}," if some else ""
            which = "some " * (i - len(known) < SETS)
            return f"The share of {name!r} in {which}new or rare levels{such}"

        return self._shares((name,), "category_shares", ANY, np.c_[counts, others], total, subject)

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
        weight, wave, one = block[:, :1, 0], np.array([0, 1, 1j]), np.array([1, 0, 0])
        a, b, same, opposed = (
            (p @ block @ q)[:, None] / weight
            for p, q in ((wave, one), (one, wave), (wave, wave), (wave, wave.conj()))
        )
        rows, gap = self._enough(weight), np.log(np.abs(opposed) / np.abs(same))
        errors = [
            (1 - np.abs(phi) ** 2).clip(0) / (rows * np.abs(phi) ** 2) for phi in (same, opposed)
        ]
        r = gap / (
            4 * np.sqrt(np.log(np.abs(a)).clip(None, -1e-4) * np.log(np.abs(b)).clip(None, -1e-4))
        )
        subject, r = _is(f"The robust correlation of {pair[0]!r} and {pair[1]!r}"), r.clip(-1, 1)
        fisher = np.arctanh(0.99 * r)
        yield Measure(pair, "dependence", (), fisher, 2 / rows, subject, r, "{:+.2f}".format)
        error = np.where((total := errors[0] + errors[1]) < 0.1, total, np.nan)
        yield Measure(pair, "dependence", ("independent",), gap, error)
        bends = np.angle(np.hstack([same * opposed / a**2, same / opposed / b**2]))
        yield Measure(pair, "dependence", ANY, bends, np.tile(error, 2))

    def _within_levels(self, pair: tuple[str, str], block: Floats) -> Measure:
        j, weight = self.encoding.numeric.index(pair[0]), block[:, 0]
        sums, rows = block[:, 1] + 1j * block[:, 2], self._enough(weight)
        phi, usual = sums / weight, self._usual(sums, weight)
        spread = 1 - np.fmin(np.abs(phi), np.abs(usual)) ** 2
        turns, variance = _phases(phi, usual, spread.clip(0) / rows, rows)
        typical = (np.angle(usual) + turns) / FREQUENCIES[0]
        levels = self._level_names(pair[1], weight.shape[1])
        return Measure(
            pair,
            "dependence",
            ANY,
            turns,
            variance,
            lambda i, _: f"Where {pair[1]!r} is {levels[i]}, the typical {pair[0]!r}",
            self.encoding.center[j] + self.encoding.scale[j] * typical,
            self._units(pair[0]).value,
            finest=FREQUENCIES[0] * _FINEST_IN_PAIRS,
        )

    def _two_categories(self, pair: tuple[str, str], block: Floats) -> Measure:
        first, second = map(self._level_names, pair, block.shape[1:])

        def subject(index: int, _: int) -> str:
            i, j = divmod(index, len(second))
            return f"Where {pair[1]!r} is {second[j]}, the share of {pair[0]!r} that is {first[i]}"

        totals = np.tile(block.sum(axis=1), len(first))
        cells = self._shares(
            pair, "dependence", ANY, block.reshape(len(block), -1), totals, subject
        )
        return replace(cells, finest=_FINEST_IN_PAIRS)

    def _level_names(self, name: str, n: int) -> Sequence[str]:
        return [*map(repr, self.encoding.levels[name][: n - 1]), "a rarer level"]


def _phases(phi: Floats, usual: Floats, across: Floats, rows: Floats) -> tuple[Floats, Floats]:
    """Return how far φ is turned from the usual one, if it has a phase, and the turn's variance."""
    power = np.abs(phi) ** 2
    clear = (power * rows > 9) & (np.abs(usual) > 0.1)
    return np.where(clear, np.angle(phi / usual), np.nan), across / power


def _is(subject: str) -> Callable[[int, int], str]:
    return lambda *_: subject


def _count(n: float) -> str:
    return f"{n:,.0f}"
