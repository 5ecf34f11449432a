"""One period's p-values and findings: where its largest scores rank among the reference's own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bochner._arrays import Floats
from bochner.data.vectors import FEW_PARTS
from bochner.embeddings.clock import Clock
from bochner.inference.null_distribution import NullDistribution
from bochner.monitoring.measures import Measure
from bochner.monitoring.scores import Scores, Windows
from bochner.results.finding import Finding
from bochner.results.periods import ROWS, Trace

# Of several things that are unusual in a column, these say most about the cause.
_ORDER = ("shift", "outliers")
_TELLING = 3.0  # a score that is worth a sentence, once its column is known to be unusual


class Judged(NamedTuple):
    """A period is unusual if its `score` is above the `limit`. `by_column` has each one's."""

    pvalues: tuple[float, float]
    score: float
    limit: float
    findings: tuple[Finding, ...]
    by_column: dict[str, float]
    trace: Trace | None


@dataclass(frozen=True, eq=False)
class Judge:
    measures: Sequence[Measure]
    scores: Sequence[Scores]
    layout: Windows
    clock: Clock
    noise: str
    alpha: float

    def __call__(self, period: int) -> Judged:
        new = np.array([each.new[period] for each in self.scores])
        usual = np.array([each.usual[self.layout.window[period]] for each in self.scores])
        null = NullDistribution.of(new, usual.T)
        limit, ranks = null.critical_value(self.alpha), null.max_t_pvalues
        pvalue = float(ranks.min())
        signal_pvalue, of_signal = self._signal(new, usual, limit)
        pvalues = pvalue, max(pvalue, signal_pvalue)
        found = self._findings(period, new, ranks, limit, of_signal & (pvalues[1] <= self.alpha))
        trace = self._trace(found[0][1], period) if found else None
        return Judged(
            pvalues,
            float(new.max()),
            limit,
            tuple(f for f, _ in found),
            self._by_column(new),
            trace,
        )

    def _by_column(self, new: Floats) -> dict[str, float]:
        """A pair's score counts for both its columns, unless it echoes one of them."""
        own: dict[str, float] = {}
        pairs: dict[str, float] = {}
        for measure, score in zip(self.measures, new.tolist(), strict=True):  # pairs come last
            names = measure.columns or (ROWS,)
            if len(names) == 1:
                own[names[0]] = max(own.get(names[0], 0.0), score)
            elif not any(_echoes(score, own[name]) for name in names):
                pairs |= {name: max(pairs.get(name, 0.0), score) for name in names}
        return {name: max(score, pairs.get(name, 0.0)) for name, score in own.items()}

    def _signal(self, new: Floats, usual: Floats, limit: float) -> tuple[float, np.ndarray]:
        """Rank the measures that noise spares, and say which of them stand out.

        Those of columns that *other* measures show to be unusual are few, and so get a lower bar.
        """
        blind = np.array([self.noise in each.invariant_to for each in self.measures])
        odd = {self.measures[i].columns for i in np.flatnonzero(~blind & (new > limit)).tolist()}
        near = blind & [each.columns in odd for each in self.measures]
        weights = np.zeros(len(new))
        for some in filter(np.any, (blind, near)):
            weights[some] = 1 / max(np.quantile(usual[some].max(axis=0), 0.9), 1)
        pvalues = NullDistribution.of(new * weights, usual.T * weights).max_t_pvalues
        return float(pvalues.min()), pvalues <= self.alpha

    def _findings(
        self, period: int, new: Floats, ranks: Floats, limit: float, of_signal: np.ndarray
    ) -> list[tuple[Finding, int]]:
        """Give a finding for each column or pair that is unusual. A pair may be a column's echo."""
        groups: dict[tuple[tuple[str, ...], bool], list[int]] = {}
        for i in np.argsort(-new).tolist():
            measure = self.measures[i]
            groups.setdefault((measure.columns, measure.kind == "missingness"), []).append(i)
        found: dict[tuple[tuple[str, ...], bool], tuple[Finding, int]] = {}
        for key, own in groups.items():
            if (top := new[own[0]]) > limit:
                shown = [i for i in own if self.measures[i].subjects]
                telling = [i for i in shown if new[i] > limit or of_signal[i]]
                chosen = sorted(telling, key=lambda i: (new[i] <= limit, self._place(i))) or [
                    i for i in shown[:1] if new[i] > _TELLING
                ]
                common: dict[str, Any] = {
                    "signal": bool(of_signal[own].any()),
                    "pvalue": float(ranks[own[0]]),
                }
                first, *rest = [
                    replace(self._describe(i, period), strength=float(top), **common)
                    for i in chosen or own[:1]
                ]
                found[key] = replace(first, echoes=tuple(rest)), (chosen or own)[0]
        leaders = {key: each for key, each in found.items() if len(key[0]) < 2}
        for key, (pair, i) in (each for each in found.items() if len(each[0][0]) == 2):
            causes = [k for k in leaders if k in [((name,), False) for name in key[0]]]
            if causes and _echoes(pair.strength, leaders[causes[0]][0].strength):
                cause, index = leaders[causes[0]]
                leaders[causes[0]] = replace(cause, echoes=(*cause.echoes, pair)), index
            else:
                leaders[key] = pair, i
        return sorted(
            self._under_vectors([*leaders.values()]),
            key=lambda each: -max(f.strength for f in (each[0], *each[0].echoes)),
        )

    def _under_vectors(self, found: list[tuple[Finding, int]]) -> list[tuple[Finding, int]]:
        """Let an unusual vector account for its parts, but for a few that stand out more."""
        for whole, i in [each for each in found if self.measures[each[1]].parts]:
            own = {*self.measures[i].parts}
            parts = {j: each for each, j in found if each.columns and own.issuperset(each.columns)}
            if len(parts) <= FEW_PARTS:
                parts = {j: each for j, each in parts.items() if each.strength < whole.strength}
            found = [each for each in found if each[1] not in (i, *parts)]
            found.append((replace(whole, echoes=(*whole.echoes, *parts.values())), i))
        return found

    def _place(self, i: int) -> int:
        return (*_ORDER, self.measures[i].kind).index(self.measures[i].kind)

    def _trace(self, i: int, period: int) -> Trace | None:
        measure, which = self.measures[i], int(self.scores[i].which[period])
        if measure.subjects is None or measure.shown is None:
            return None
        subject = measure.subjects(which, int(self.layout.new_keys[period]))
        return Trace(subject, measure.shown[:, which].copy(), len(self.layout.keys), period)

    def _describe(self, i: int, period: int) -> Finding:
        measure, m = self.measures[i], len(self.layout.keys)
        if (trace := self._trace(i, period)) is None:
            subject = " and ".join(map(repr, measure.columns))
            text = (
                "are related in an unusual way" if measure.columns[1:] else "has an unusual shape"
            )
            return Finding(measure.columns, measure.kind, 0.0, f"{subject} {text}.")
        value, usual = float(trace.values[m + period]), trace.values[:m]
        sets = [*self._comparable(usual, period)]
        when, own = next((s for s in sets if not s[1].min() <= value <= s[1].max()), sets[-1])
        ends = " to ".join(dict.fromkeys(map(measure.words, (own.min(), own.max()))))
        text = f"{trace.subject} is {measure.words(value)}; {when} it was {ends}."
        return Finding(measure.columns, measure.kind, value - float(np.nanmedian(usual)), text)

    def _comparable(self, usual: Floats, period: int) -> Iterator[tuple[str, Floats]]:
        """Yield ever narrower sets of the reference's values, with what to call them."""
        known, key, cycle = np.isfinite(usual), int(self.layout.new_keys[period]), self.layout.cycle
        on = "on" if self.clock.word == "day" else "in"
        yield f"{on} reference {self.clock.word}s", usual[known]
        if cycle > 1 and (alike := known & (self.layout.keys % cycle == key % cycle)).any():
            yield f"{on} reference {self.clock.like(key, cycle)}", usual[alike]
        yield f"{on} 9 in 10 reference {self.clock.word}s", np.quantile(usual[known], [0.05, 0.95])


def _echoes(of_pair: float, of_column: float) -> bool:
    return 2 * of_column > of_pair
