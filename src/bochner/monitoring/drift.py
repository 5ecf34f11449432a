"""Changes too slow or too small for one period to show, found by evidence that adds up.

The evidence at a period comes from that period and those before it, whether they are the
reference's or new. So a job that merges each day into its reference needs no other memory.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bochner._arrays import Floats, Mask, add_by
from bochner.findings.columns import category_shares, missingness, row_count, shift, spread
from bochner.findings.vectors import vector
from bochner.monitoring.changepoints import FEWEST, log_evidence, onset
from bochner.monitoring.limits import periods_in_unit
from bochner.monitoring.measures import SLICES, Measure, Reading
from bochner.monitoring.scores import learned_cycle
from bochner.results.episodes import ROWS, Drift, drift_run_length, runs
from bochner.sketches.clock import Keys
from bochner.sketches.periods import PeriodSketch

_WINDOW = 120  # periods that the evidence looks back over
_PAUSE = 7  # periods in a row below the limit that end a drift
_CLEAR = 100  # a Bayes factor, averaged over the starts, that is decisive (Jeffreys)
_LATEST = 5  # periods, whose median says where a series stands now
# With time, evidence would grow for any trifle, such as each new timetable. So a drift must have
# reached this size: for a mean in sds of its column, for a share as a difference, and else as a log
# ratio. They were set by hand, with the flights of benchmarks/monitoring.py as a guide.
_LEAST = {shift: 0.05, missingness: 0.02, category_shares: 0.02}
_LEAST |= dict.fromkeys([spread, row_count, vector], 0.1)


def is_followed(measure: Measure) -> bool:
    """Say whether drift is sought in a measure: a count, share, mean or sd of one column."""
    if measure.kind is vector:  # its centre's move is from the reference's, so its parts tell that
        return not measure.invariant_to
    return measure.family in ("columns", SLICES) and measure.kind in _LEAST and bool(measure.shown)


def find_drifts(
    reference: PeriodSketch,
    new: PeriodSketch,
    measures: Sequence[Measure],
    dated: bool,
    alpha: float,
) -> Iterator[Drift]:
    """Look at each new period that comes after the reference's last."""
    if not len(later := new.keys[new.keys > reference.keys[-1]]):
        return
    history = _History.of(reference, new, measures, dated)
    first = int(history.times.searchsorted(later[0] // periods_in_unit(reference)))
    looks = range(max(first, FEWEST - 1), len(history.times))
    limit = 2 * drift_run_length(alpha)  # which leaves room for noise that is not as modelled
    evidence = [history.evidence(look) for look in looks]
    for column in dict.fromkeys(name for each in evidence for name in each):
        own = {look: each[column] for look, each in zip(looks, evidence, strict=True)}
        for run in runs((look for look in looks if own[look] > limit), _PAUSE):
            # It is dated where the evidence is strongest, while the window still holds its start.
            best = max((look for look in run if look < run[0] + _WINDOW // 2), key=own.__getitem__)
            drift, surely_a_step = history.drift(column, run, best)
            shown_before = run[0] == first and history.evidence(first - 1)[column] > limit
            if not (surely_a_step and shown_before):  # the reference has taken that one in
                yield drift


class _Series(NamedTuple):
    """One of a measure's numbers, with its prior `weight`.

    It is taken to have an sd of at least `floor`, and a change in it counts from `least` on.
    """

    column: str
    measure: Measure
    number: int
    floor: float
    least: float
    weight: float


@dataclass(frozen=True, eq=False)
class _History:
    """The reference's periods and the new ones, in order of time. Hours are averaged by day.

    `plain` has a column for each of the first `series`. Each of the `slices` gives two more.
    """

    reference: PeriodSketch
    keys: Keys
    times: Keys
    cycles: tuple[int, ...]
    series: Sequence[_Series]
    plain: Floats
    slices: Sequence[Floats]

    @classmethod
    def of(
        cls, reference: PeriodSketch, new: PeriodSketch, measures: Sequence[Measure], dated: bool
    ) -> "_History":
        keys, size = np.append(reference.keys, new.keys), periods_in_unit(reference)
        times, series = np.unique(keys // size), list[_Series]()
        plain, slices = list[Floats](), list[Floats]()
        cycles = tuple(each // size for each in reference.clock.cycles * dated)
        whole_of = {part: each.columns[0] for each in measures for part in each.parts}
        for each in sorted(measures, key=lambda each: each.family == SLICES):
            values, own = _series_of(each, reference, keys // size)
            (slices if each.family == SLICES else plain).append(values)
            series += [one._replace(column=whole_of.get(one.column, one.column)) for one in own]
        return cls(reference, keys, times, cycles, series, np.hstack(plain), slices)

    def window(self, look: int) -> tuple[Keys, Floats, Floats]:
        """Return the times up to a look, and each series' values and floor.

        A gap gets the median, and the pattern of a cycle is taken out.
        """
        span = slice(max(look + 1 - _WINDOW, 0), look + 1)
        times, blocks = self.times[span], [each[span] for each in (self.plain, *self.slices)]
        slots = np.unique(times % learned_cycle(times, self.cycles), return_inverse=True)[1]

        def cleaned(values: Floats) -> Floats:
            values = np.where(np.isfinite(values), values, _medians(values))
            pattern = add_by(values, slots) / np.bincount(slots)[:, None]
            return values - pattern[slots] + values.mean(axis=0)

        plain, *slices = map(cleaned, blocks)
        floors = np.array([each.floor for each in self.series])
        return times, np.hstack([plain, *map(_offset_and_gain, slices)]), floors

    def evidence(self, look: int) -> dict[str, float]:
        """Return each column's part of a weighted mean of Shiryaev–Roberts statistics.

        A series that never moves has no weight.
        """
        times, values, floors = self.window(look)
        weights = np.array([each.weight for each in self.series])
        weights *= np.ptp(values, axis=0) > 1e-3 * floors
        parts = np.zeros(len(weights))
        if (moved := self._moved(values)).any():
            logs = log_evidence(times, values[:, moved], floors[moved])
            parts[moved] = np.exp(logs.clip(max=700)) * weights[moved] / weights.sum()
        found = dict.fromkeys((each.column for each in self.series), 0.0)
        for each, part in zip(self.series, parts.tolist(), strict=True):
            found[each.column] += part
        return found

    def drift(self, column: str, run: list[int], look: int) -> tuple[Drift, bool]:
        """Describe a change as of one look in its `run`. Say too if it is surely a step."""
        times, values, floors = self.window(look)
        own = np.flatnonzero(self._moved(values) & [each.column == column for each in self.series])
        # Slices follow a change only as finely as their cells, so they date it as a last resort.
        clear = log_evidence(times, values[:, own], floors[own]) > np.log(_CLEAR * len(times))
        own = own[exact] if (exact := clear & (own < self.plain.shape[1])).any() else own
        began = onset(times, values[:, own], floors[own])
        place, offset = int(own[began.which]), look + 1 - len(times)
        trend = self._trend(self.series[place], times, values[:, place], began.course)
        drift = Drift(
            column,
            low=min(self._keys_at(offset + began.interval[0])),
            start=min(self._keys_at(offset + began.start)),
            high=max(self._keys_at(offset + began.interval[1])),
            found=max(self._keys_at(min(each for each in run if each >= offset + began.start))),
            end=max(self._keys_at(run[-1])),
            gradual=began.step < 0.5,
            older=began.interval[0] == 1,
            detail=f"By {self.reference.clock.name(max(self._keys_at(look)))}, {trend}.",
        )
        return drift, began.step > 0.99

    def _moved(self, values: Floats) -> Mask:
        changes = _medians(values[-_LATEST:]) - _medians(values[: len(values) // 3])
        return np.abs(changes) > np.array([each.least for each in self.series])

    def _keys_at(self, look: int) -> list[int]:
        units = self.keys // periods_in_unit(self.reference)
        return [*map(int, self.keys[units == self.times[look]])]

    def _trend(self, series: _Series, times: Keys, values: Floats, course: Floats) -> str:
        """Say what a number was before its change and what it has come to, by least squares."""
        shown = series.measure.shown
        assert shown is not None
        units = self.keys // periods_in_unit(self.reference)
        seen = _averaged(shown.values[:, [series.number]], units)[self.times.searchsorted(times), 0]
        seen = np.where(np.isfinite(seen), seen, _medians(seen[:, None]))
        fitted = seen
        if series.measure.family == SLICES:  # it tells the change in the mean with less error
            encoding = self.reference.plan.features.encoding
            fitted = values * encoding.scale[encoding.numeric.index(series.column)]
        ends = seen[course == 0].mean() + np.array([0, np.polyfit(course, fitted, 1)[0]])
        if series.measure.rows is not None:
            reading = Reading(series.number, 0, ends.clip(0, 1))
            return shown.change(reading).clause(("the rows before", "the latest"))
        of = "".join(f" of {name!r}" for name in series.measure.columns)
        return f"the {shown.quantity}{of} had gone from {' to '.join(map(shown.words, ends))}"


def _series_of(
    measure: Measure, reference: PeriodSketch, units: Keys
) -> tuple[Floats, list[_Series]]:
    """Return a measure's values in each unit of time. What users are not shown is left out too.

    So are rare levels: the common ones were chosen on the reference, so the rest rise after it.
    """
    assert measure.shown is not None
    (name,), m = measure.columns or (ROWS,), len(reference.keys)
    known = np.isfinite(measure.variance + measure.shown.values)
    values = _averaged(np.where(known, measure.value, np.nan), units)
    sampling = _medians(measure.variance[:m]) * len(np.unique(units[:m])) / m
    floors = np.sqrt(sampling + measure.finest**2)
    least = np.full(len(floors), _LEAST[measure.kind])
    if measure.family == SLICES:  # a best estimate may beat the sampling error of the mean
        return values, [_Series(name, measure, 0, floors[0] / 2, least[0], 1.0)] * 2
    if measure.rows is not None:  # its values are angles
        shares = _medians(measure.shown.values[:m])
        least /= np.sqrt(shares * (1 - shares) + least / 4)
    n = len(reference.plan.features.encoding.levels[name]) if measure.kind is category_shares else 1
    return values[:, :n], [_Series(name, measure, i, floors[i], least[i], 1 / n) for i in range(n)]


def _offset_and_gain(slices: Floats) -> Floats:
    """Return each period's best linear estimates of an offset and of a gain.

    They weigh the slices by their covariance between periods (Lloyd, 1952), and so discount the
    ways in which periods usually differ. A drift adds variance only along its own direction, which
    leaves the weights as they were. A column of both signs gets the offset twice.
    """
    (n, k), means, covariance = slices.shape, slices.mean(axis=0), np.cov(slices.T)
    ridge = np.trace(covariance) / k / (2 * n) or 1.0
    one_sign = means.min() * means.max() >= 0 and means.any()
    directions = np.c_[np.ones(k), means / means.mean() if one_sign else np.ones(k)]
    weights = np.linalg.solve(covariance + ridge * np.eye(k), directions)
    return (slices - means) @ weights / np.sum(weights * directions, axis=0)


def _averaged(values: Floats, units: Keys) -> Floats:
    """Return the mean of the finite values in each unit, and NaN if it has none."""
    codes, known = np.unique(units, return_inverse=True)[1], np.isfinite(values)
    counts = add_by(known.astype(float), codes)
    return add_by(np.where(known, values, 0), codes) / np.where(counts, counts, np.nan)


def _medians(values: Floats) -> Floats:
    """Return the median of the finite values in each column, and 0 if it has none."""
    known = np.isfinite(values)
    ordered, count = np.sort(np.where(known, values, np.inf), axis=0), known.sum(axis=0)
    return np.where(count, ordered[(count - 1) // 2, np.arange(len(count))], 0)
