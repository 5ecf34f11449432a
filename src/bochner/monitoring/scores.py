"""How far each period lies from the others.

A number varies by sampling error, which shrinks with a period's rows, and by what periods have of
their own, which does not. A score is its distance from the baseline's mean over the root of both.
The baseline's periods are scored in the same way, each against the others.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import rel_entr

from bochner._arrays import Floats
from bochner.monitoring.measures import Measure
from bochner.results.sizes import arcsine
from bochner.sketches.clock import Keys

# Set by hand. If periods are exchangeable, these bear on the power and not on the level.
_REPEATS = 3  # of a cycle, for its pattern to be learned
_FEWEST_PERIODS = 3  # that a number needs to be known in
_BORROWED = 4  # degrees of freedom that a number's variance between periods takes from its measure
_NOTABLE = 4.0  # from here a cell adds to the others of its table; a new timetable gives many of 3


class PeriodScores(NamedTuple):
    """A measure's largest score in each new period, which number has it, and the baseline's own.

    Those have a row for each kind of window. Where numbers add up, `alone` is the part of a new
    period's score that its largest makes by itself.
    """

    new: Floats
    which: NDArray[np.intp]
    baseline: Floats
    alone: Floats | None = None


@dataclass(frozen=True, eq=False)
class Windows:
    """Where the new periods lie among those of the baseline.

    Neighbours resemble each other, so a baseline period would look too ordinary beside its own. It
    is scored without as many of them, before and after, as the new period lacks: its `window`.
    Each of `starts` and `stops` has a row for each kind of window, and a column for each period.
    """

    keys: Keys
    new_keys: Keys
    cycle: int
    window: NDArray[np.intp]
    starts: NDArray[np.intp]
    stops: NDArray[np.intp]

    @classmethod
    def of(cls, keys: Keys, new_keys: Keys, cycles: tuple[int, ...]) -> "Windows":
        longest = max(1, int(np.median(np.diff(keys))) * len(keys) // 4)
        padded = np.r_[-np.inf, keys, np.inf]
        before = new_keys - padded[np.searchsorted(keys, new_keys)]
        after = padded[1 + np.searchsorted(keys, new_keys, "right")] - new_keys
        gaps = np.minimum(2 ** np.floor(np.log2([before, after])), longest)
        (back, ahead), window = np.unique(gaps, axis=1, return_inverse=True)
        own, most = np.arange(len(keys)), max(1, len(keys) // 4)  # where periods crowd
        starts = np.searchsorted(keys, keys - back[:, None], "right").clip(own - most + 1)
        stops = np.searchsorted(keys, keys + ahead[:, None]).clip(max=own + most)
        return cls(keys, new_keys, learned_cycle(keys, cycles), window.ravel(), starts, stops)

    def score(self, measure: Measure) -> PeriodScores:
        """A change in a pair's relation spreads over its table, so there the cells add up."""
        new, baseline = map(np.abs, self.z_scores(measure))
        largest = _thresholded_norm if measure.columns[1:] else partial(np.max, axis=-1)
        near = new >= 0.95 * new.max(axis=1, keepdims=True)  # the last is the coarsest rounding
        which = (near * np.arange(new.shape[1])).max(axis=1)
        scores = largest(new)
        return PeriodScores(scores, which, largest(baseline), new.max(axis=1) / scores.clip(1e-300))

    def z_scores(self, measure: Measure) -> tuple[Floats, Floats]:
        """Return the new periods' as (periods, numbers), and the baseline's for each window."""
        m = len(self.keys)
        known = np.isfinite(measure.value) & np.isfinite(measure.variance)
        value, variance = np.where(known, measure.value, 0), np.where(known, measure.variance, 1)
        counts = known[:m].sum(axis=0).clip(1)
        value = (value - value[:m].sum(axis=0) / counts) * known
        weight = known[:m] / (np.sum(value[:m] ** 2, axis=0) / counts + variance[:m])
        value = value - self._seasonal(value[:m], weight)

        parts = [known[:m], weight, *(weight * each[:m] for each in (value, value**2, variance))]
        if measure.rows is not None and measure.shown is not None:
            rows, shares = (
                np.nan_to_num(each) * known for each in (measure.rows, measure.shown.values)
            )
            parts += [rows[:m], (rows * shares)[:m]]
        totals = np.cumsum(np.pad(parts, ((0, 0), (1, 0), (0, 0))), axis=1)

        def against_others(own: slice, starts: NDArray[np.intp], stops: NDArray[np.intp]) -> Floats:
            count, total, *sums = totals[:, starts] + (totals[:, -1:] - totals[:, stops])
            mean, square, sampling = (each / total for each in sums[:3])
            between = _between((square - mean**2) * count / (count - 1), sampling, count, measure)
            error = variance[own]
            if measure.rows is not None:
                error = error * _rarity(shares[own], (sums[4] + 0.5) / (sums[3] + 1))
            z = (value[own] - mean) / np.sqrt(between + error + (between + sampling) / count)
            return np.nan_to_num(z * known[own] * (count >= _FEWEST_PERIODS), posinf=0, neginf=0)

        itself = (np.searchsorted(self.keys, self.new_keys, side) for side in ("left", "right"))
        new = against_others(slice(m, None), *itself)
        baseline = [
            against_others(slice(m), *ends) for ends in zip(self.starts, self.stops, strict=True)
        ]
        return new, np.array(baseline)

    def _seasonal(self, value: Floats, weight: Floats) -> Floats:
        """Return what each period's place in the cycle adds, going by the other periods.

        It is shrunk by 1 − 1/F, so a number that has no such pattern loses nothing (James–Stein).
        """
        m, slots = len(self.keys), np.append(self.keys, self.new_keys) % self.cycle
        member = np.eye(self.cycle)[slots[:m]].T
        if (n_slots := np.count_nonzero(member.any(axis=1))) < 2:
            return np.zeros(1)
        sums, totals = member @ (weight * value), member @ weight
        explained = np.nansum(sums**2 / totals, axis=0)
        left = np.sum(weight * value**2, axis=0) - explained
        explained -= sums.sum(axis=0) ** 2 / totals.sum(axis=0)
        ratio = explained / (n_slots - 1) / (left.clip(1e-300) / (m - n_slots))
        own = [np.pad(each, ((0, len(self.new_keys)), (0, 0))) for each in (weight * value, weight)]
        others = np.where((rest := totals[slots] - own[1]) > 1e-9 * totals[slots], rest, np.nan)
        overall = (sums.sum(axis=0) - own[0]) / (totals.sum(axis=0) - own[1])
        return np.nan_to_num(
            ((sums[slots] - own[0]) / others - overall) * (1 - 1 / ratio.clip(1)),
            posinf=0,
            neginf=0,
        )


def learned_cycle(keys: Keys, cycles: tuple[int, ...]) -> int:
    """Return the longest cycle that these periods go through often enough, or else 1."""
    return next((n for n in cycles if len(keys) >= _REPEATS * len(np.unique(keys % n))), 1)


def _between(spread: Floats, sampling: Floats, count: Floats, measure: Measure) -> Floats:
    """Return the variance between periods: what is left of the `spread` beyond `sampling` error.

    Few periods may hide some. So it is raised by the standard error of the sampling variance, and
    by the overdispersion of the measure's numbers at large. Both fade as periods come.
    """
    excess = (spread - sampling).clip(0)
    varies = (spread > 1e-12) & (sampling > 0) & (count >= _FEWEST_PERIODS)
    overdispersion = np.sum(excess / sampling, axis=1, keepdims=True, where=varies)
    overdispersion /= varies.sum(axis=1, keepdims=True).clip(1)
    hidden = np.sqrt(2 / count) + overdispersion * _BORROWED / (count - 1)
    return excess.clip(measure.finest**2) + sampling * hidden


def _thresholded_norm(scores: Floats) -> Floats:
    """Return the largest score, raised by what the other notable ones have beyond chance."""
    largest, beyond = scores.max(axis=-1), (scores**2 - _NOTABLE**2).clip(0)
    return np.sqrt(largest**2 + beyond.sum(axis=-1) - beyond.max(axis=-1))


def _rarity(share: Floats, baseline: Floats) -> Floats:
    """Return the factor on an angle's variance that makes its score the likelihood ratio's root.

    The angle alone would make too little of something that the baseline never had.
    """
    angles = arcsine(share) - arcsine(baseline)
    deviance = 2 * (rel_entr(share, baseline) + rel_entr(1 - share, 1 - baseline))
    return np.where(deviance > 1e-9, angles**2 / deviance, 1)
