"""An unusual period's findings: the kinds of `compare`, beside the range of the baseline."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats, add_by
from bochner.data.table import About
from bochner.data.vectors import FEW_PARTS
from bochner.embeddings.summary import Summary
from bochner.findings.columns import missingness, shape, some_change_in_shape
from bochner.findings.folding import fold_echoes
from bochner.findings.kind import Change, Draft, FindingKind, Rejection, capitalised
from bochner.findings.relations import change_in_relation, dependence
from bochner.findings.selection import KINDS
from bochner.inference.two_means import Means
from bochner.monitoring.baseline import comparable
from bochner.monitoring.contrasts import TELLING, CellMeasure
from bochner.monitoring.drift import is_followed
from bochner.monitoring.limits import Ranks, calibration_of
from bochner.monitoring.measures import SLICES, Measure, Reading, Shown
from bochner.monitoring.pooled import pooled, sum_period
from bochner.monitoring.scores import PeriodScores, Windows
from bochner.monitoring.segments import CellScores
from bochner.results.episodes import ROWS
from bochner.results.estimates import Estimates
from bochner.results.periods import Trace
from bochner.sketches.periods import PeriodSketch
from bochner.two_sample.estimates import OTHER, Entry, tabulate
from bochner.two_sample.question import Question
from bochner.two_sample.sums import Sums

# This chooses what to say of a period that is already unusual, and moves no p-value.
_ECHO = 0.5  # of a pair's score: one of its columns that scores more accounts for it


class _Traced(NamedTuple):
    """A finding, the number behind it, and whether any change in its column would give it."""

    draft: Draft
    trace: Trace | None
    omnibus: bool = False


@dataclass(frozen=True, eq=False)
class Alarms:
    """Describes the `new` periods by the `measures` that stand out in them."""

    reference: PeriodSketch
    new: PeriodSketch
    measures: Sequence[Measure]
    scores: Sequence[PeriodScores]
    windows: Windows
    followed: Sequence[Measure]  # by the search for drift
    cells: CellScores
    _pooled: dict[bytes, Summary] = field(default_factory=dict)  # by the baseline's periods in it
    _sums: dict[bytes, Sums] = field(default_factory=dict)  # the same, beside the period in hand

    @classmethod
    def of(
        cls,
        reference: PeriodSketch,
        new: PeriodSketch,
        dated: bool,
        watched: Callable[[Measure], bool] | None = None,
    ) -> "Alarms":
        """Score the periods in all measures, or in those that are `watched`."""
        windows = Windows.of(reference.keys, new.keys, reference.clock.cycles * dated)
        measures, scores, followed, cells = [], [], [], CellScores(reference, new, windows)
        with np.errstate(all="ignore"):  # what has too few rows becomes NaN, and is not scored
            for measure in filter(watched, comparable(reference, new) if len(new.keys) else ()):
                followed += [measure] * is_followed(measure)
                for each, own in cells.scored(measure) if measure.family != SLICES else ():
                    scores.append(own)
                    empty = each.value[:0]
                    measures.append(replace(each, value=empty, variance=empty, rows=None))
        return cls(reference, new, measures, scores, windows, followed, cells)

    def ranks(self, period: int, question: Question) -> Ranks:
        own = np.array([each.new[period] for each in self.scores])
        baseline = [each.baseline[self.windows.window[period]] for each in self.scores]
        calibration = calibration_of(self.reference, question.alpha)
        return Ranks.of(self.measures, own, np.transpose(baseline), question.noise, calibration)

    def findings(self, period: int, ranks: Ranks) -> tuple[list[Draft], Trace | None]:
        """Return the findings, the highest score first, and the number behind the first."""
        self._sums.clear()
        by_columns: dict[tuple[tuple[str, ...], bool], list[int]] = {}
        for i in np.argsort(-ranks.scores).tolist():
            if not isinstance(measure := self.measures[i], CellMeasure):
                by_columns.setdefault((measure.columns, measure.kind is missingness), []).append(i)
        unusual = (own for own in by_columns.values() if ranks.scores[own[0]] > ranks.limit)
        found = [each for own in unusual for each in _specific(self._drafts(own, period, ranks))]
        drafts = sorted((each.draft for each in found), key=lambda each: each.place)
        drafts = [_without_stronger_parts(d, drafts) if d.parts else d for d in drafts]

        def quoted(shown: Shown, draft: Callable[..., Draft]) -> Draft:
            change, context, trace = self._quoted(shown, 0, period)
            found.append(_Traced(draft(change=change, context=context), trace))
            return found[-1].draft

        with np.errstate(all="ignore"):
            drafts = self.cells.findings(period, self.measures, ranks, fold_echoes(drafts), quoted)
        leaders = sorted(drafts, key=lambda d: -max(f.strength for f in (d, *d.echoes)))
        first = (each.trace for each in found if each.draft.change is leaders[0].change)
        return leaders, next(first, None)

    def estimates(self, period: int) -> Estimates:
        """Set each mean and share beside those of the baseline's periods: a prediction interval."""
        features, entries = self.reference.plan.features, list[Entry]()
        for measure in self.measures:
            if measure.shown is None or measure.shown.variances is None:
                continue
            with np.errstate(all="ignore"):
                means, n_periods = self._beside_baseline(measure.shown, period)
            (name,), rows = measure.columns, [*map(Means._make, np.array(means).T)]
            if (known := features.encoding.levels.get(name)) is None:
                about = self.reference.plan.details.get(name, About())
                zero = features.grids[name].cells(np.zeros(1))[0]
                from_zero = not self.reference.sums[f"values of {name}"][:, :zero].any()
                entries.append(Entry(name, None, rows[0], (n_periods, 1), from_zero, about=about))
                continue
            levels = sorted(zip(known, rows, strict=False))
            levels += [(OTHER, rows[-1])] * bool(rows[-1].a or rows[-1].b)
            entries += [Entry(name, level, own, (n_periods, 1)) for level, own in levels]
        return tabulate(entries)

    def _beside_baseline(self, shown: Shown, period: int) -> tuple[Means, int]:
        """A period may vary as the baseline's do, and more if it has fewer rows."""
        assert shown.variances is not None
        m = len(self.reference.keys)
        values, known = shown.values[:m], np.isfinite(shown.values[:m, 0])
        base = self._base(shown, known, period)
        slots = self.reference.keys[known] % (1 if base is known else self.windows.cycle)
        _, slot, counts = np.unique(slots, return_inverse=True, return_counts=True)
        errors = values[known] - (add_by(values[known], slot) / counts[:, None])[slot]
        freedom = np.full(values.shape[1], len(slot) - len(counts))
        between, own = np.sum(errors**2, axis=0) / freedom, shown.variances[m + period]
        usual = np.nan_to_num(shown.variances[:m]).sum(axis=0) / len(slot)
        of_a = between / base.sum()
        variance = of_a + own + (between - usual).clip(0)
        a, b = values[base].sum(axis=0) / base.sum(), shown.values[m + period]
        return Means(a, b, variance, of_a, -of_a, freedom), int(base.sum())

    def _base(self, shown: Shown, known: NDArray[np.bool_], period: int) -> NDArray[np.bool_]:
        """Choose the baseline's periods that a number is set beside."""
        alike = known & self._in_season(period)
        return alike if shown.relative and alike.any() else known

    def by_column(self, period: int, ranks: Ranks, found: Sequence[Draft]) -> dict[str, float]:
        """A pair's score counts for both its columns, unless it echoes one of them.

        That of a cell or a residual counts for the columns that it was `found` to be about.
        """
        own: dict[str, float] = {}
        pairs: dict[str, float] = {}
        for i, measure in enumerate(self.measures):
            if isinstance(measure, CellMeasure):
                continue
            names, score = measure.columns or (ROWS,), ranks.scores.item(i)
            if len(names) == 1:
                own[names[0]] = max(own.get(names[0], 0.0), score)
            elif all(
                own[name] <= self._echo(i, period) * score for name in names
            ):  # pairs come last
                pairs |= {name: max(pairs.get(name, 0.0), score) for name in names}
        for each in found:
            pairs |= {name: max(pairs.get(name, 0.0), each.strength) for name in each.columns}
        return {name: max(score, pairs.get(name, 0.0)) for name, score in own.items()}

    def _echo(self, i: int, period: int) -> float:
        """A change in one column moves all cells of a pair, so it is set against the largest.

        A broken order says more than either column, unless that column stands out further.
        """
        if self.measures[i].family == "joint":
            return 1.0
        return _ECHO * (1.0 if (alone := self.scores[i].alone) is None else float(alone[period]))

    def _drafts(self, own: list[int], period: int, ranks: Ranks) -> Iterator[_Traced]:
        """Yield what these measures of one column or pair show, with the highest one's score.

        A measure that users cannot read is told by another of its kind, if that one is telling.
        """
        scores, measures, first = ranks.scores, self.measures, self.measures[own[0]]
        draft = partial(
            Draft,
            columns=first.columns,
            pvalue=float(ranks.pvalues[own[0]]),
            strength=float(scores[own[0]]),
            parts=frozenset(first.parts),
            yields_above=self._echo(own[0], period) * scores[own[0]] if first.columns[1:] else inf,
        )
        flagged = [i for i in own if scores[i] > ranks.limit or ranks.signal[i]]
        for kind in dict.fromkeys(measures[i].kind for i in flagged):
            alike = [i for i in own if measures[i].kind is kind]
            shown = [
                i for i in alike if measures[i].shown and (i in flagged or scores[i] > TELLING)
            ]
            signal = bool(ranks.signal[alike].any())
            for i in shown or alike[:1]:
                yield from self._described(i, period, partial(draft, signal=signal))

    def _described(self, i: int, period: int, draft: Callable[..., Draft]) -> Iterator[_Traced]:
        """Yield what a measure shows, and then any cause that the column's values show."""
        measure, m = self.measures[i], len(self.reference.keys)
        if (shown := measure.shown) is None:
            vague = change_in_relation if measure.columns[1:] else some_change_in_shape
            kind = dependence if measure.columns[1:] else shape
            yield _Traced(draft(kind, change=vague(measure.columns)), None, omnibus=True)
            return
        which = int(self.scores[i].which[period])
        change, context, trace = self._quoted(shown, which, period)
        omnibus = bool(trace.values[m + period] >= shown.omnibus_from)
        yield _Traced(draft(measure.kind, change=change, context=context), trace, omnibus)
        base = self._base(shown, np.isfinite(trace.values[:m]), period)
        for kind, cause in self._causes(measure, period, which, base):
            yield _Traced(draft(kind, change=cause, context=context * shown.relative), trace)

    def _quoted(self, shown: Shown, which: int, period: int) -> tuple[Change, str, Trace]:
        """Return the change in one number, what it usually is in words, and all its values."""
        m, numbers = len(self.reference.keys), shown.values[:, which].copy()
        value, known = numbers[m + period], np.isfinite(numbers[:m])
        alike, base = known & self._in_season(period), self._base(shown, known, period)
        change = shown.change(Reading(which, period, np.array([numbers[:m][base].mean(), value])))
        trace = Trace(
            capitalised(change.clause(sides_of(self.reference))), shown.quantity, numbers, m, period
        )
        ranges = [*self._ranges(numbers[:m], known, alike, period)]
        when, own = next((r for r in ranges if not r[1].min() <= value <= r[1].max()), ranges[-1])
        ends = " to ".join(dict.fromkeys(map(shown.words, (own.min(), own.max()))))
        context = f". The {shown.quantity} is {shown.words(value)}" * shown.relative
        return change, f"{context}; {when} it was {ends}", trace

    def _causes(
        self, measure: Measure, period: int, which: int, base: NDArray[np.bool_]
    ) -> Iterator[tuple[FindingKind, Change]]:
        """Examine a column as `compare` does, against the pooled rows of some `base` periods."""
        (about, *_) = measure.kind.diagnosed_after or [measure.kind.name]
        if kinds := [kind for kind in KINDS if about in kind.diagnosed_after]:
            sums, variation = self._sums_of(period, base), self._variation(*measure.columns)
            rejection = Rejection(sums, about, measure.columns, variation=variation, cell=which)
            yield from ((kind, change) for kind in kinds if (change := kind.measure(rejection)))

    def _sums_of(self, period: int, base: NDArray[np.bool_]) -> Sums:
        if (key := base.tobytes()) not in self._pooled:
            self._pooled[key] = pooled(self.reference.take(base))
        if key not in self._sums:
            new = self.new.take([period])
            self._sums[key] = sum_period(self.reference, self._pooled[key], new)
        return self._sums[key]

    def _variation(self, name: str) -> float:
        """Return the Kolmogorov distance from the baseline that 19 in 20 of its periods keep."""
        if (grid := self.reference.plan.features.grids.get(name)) is None:
            return 0.0
        below = self.reference.sums[f"values of {name}"][:, : grid.n_cells].cumsum(1, dtype=float)
        below = below[below[:, -1] > 0]
        distances = np.abs(below / below[:, -1:] - below.sum(axis=0) / below[:, -1].sum())
        return float(np.quantile(distances.max(axis=1), 0.95))

    def _in_season(self, period: int) -> NDArray[np.bool_]:
        """Say which of the baseline's periods have this one's place in the cycle."""
        return (self.reference.keys - self.new.keys[period]) % self.windows.cycle == 0

    def _ranges(
        self, numbers: Floats, known: NDArray[np.bool_], alike: NDArray[np.bool_], period: int
    ) -> Iterator[tuple[str, Floats]]:
        """Yield ever narrower sets of the baseline's numbers, with what to call them."""
        clock, cycle = self.reference.clock, self.windows.cycle
        on = "on" if clock.word == "day" else "in"
        yield f"{on} reference {clock.word}s", numbers[known]
        if cycle > 1 and alike.any():
            yield f"{on} reference {clock.like(int(self.new.keys[period]), cycle)}", numbers[alike]
        yield f"{on} 9 in 10 reference {clock.word}s", np.quantile(numbers[known], [0.05, 0.95])


def sides_of(reference: PeriodSketch) -> tuple[str, str]:
    return "the reference", f"this {reference.clock.word}"


def _specific(found: Iterable[_Traced]) -> list[_Traced]:
    """Keep one finding of each kind in a column, and an omnibus one only if nothing says more.

    A diagnosed cause says more, and so does whatever is stronger, unless it is no signal.
    """

    def says_more(other: Draft, each: Draft) -> bool:
        clearer = other.kind.diagnosed_after or other.change.strength >= each.change.strength
        return bool(clearer) and other.signal >= each.signal

    kept: dict[FindingKind, _Traced] = {}
    for each in sorted(found, key=_merit):
        outdone = each.omnibus and any(says_more(t.draft, each.draft) for t in kept.values())
        if not outdone:
            kept.setdefault(each.draft.kind, each)
    return [*kept.values()]


def _merit(each: _Traced) -> tuple[bool, bool, float]:
    return each.omnibus, not (each.omnibus or each.draft.signal), -each.draft.change.strength


def _without_stronger_parts(whole: Draft, drafts: Sequence[Draft]) -> Draft:
    """A vector speaks for its parts, but for a few that stand out more."""
    parts = {
        each.columns: each.strength
        for each in drafts
        if len(each.columns) == 1 and each.columns[0] in whole.parts
    }
    if len(parts) > FEW_PARTS:
        return whole
    stronger = (name for (name,), strength in parts.items() if strength >= whole.strength)
    return replace(whole, parts=whole.parts.difference(stronger))
