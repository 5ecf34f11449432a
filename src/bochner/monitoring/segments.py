"""Scoring the cells of periods, and saying to which rows an unusual period's change is confined."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from math import inf
from typing import NamedTuple

import numpy as np

from bochner._arrays import Floats, Mask
from bochner.findings.columns import missingness
from bochner.findings.kind import Draft
from bochner.findings.segments import share
from bochner.monitoring.cell_changes import CellRows, Told
from bochner.monitoring.contrasts import CellMeasure, Contrasts
from bochner.monitoring.limits import Ranks
from bochner.monitoring.measures import Measure, Shown
from bochner.monitoring.scores import PeriodScores, Windows
from bochner.sketches.periods import PeriodSketch
from bochner.sketches.segments import COUNT, Aspect

_MEDIAN = 0.674  # of |z| for a standard normal
_PADDING = 8  # cells that are taken to be at that median, beside the real ones
# These choose what to say of a period that is already unusual, and move no p-value.
_MOST = 0.8  # of the rows: more are no segment
_BREVITY = 0.9  # what is left of a segment's merit for each of its conditions
_AS_LARGE = 0.6  # of the change in the segment with the highest score, that a wider one must have
_RIVALS = 6  # segments, of those with the highest scores, that are examined


class _Found(NamedTuple):
    """A finding in some `rows`. Unless it is confined to them, its change has no segment."""

    draft: Draft
    rows: CellRows


@dataclass(frozen=True, eq=False)
class CellScores:
    """Scores measures, and keeps the new periods' scores of each cell in order to describe them."""

    reference: PeriodSketch
    new: PeriodSketch
    windows: Windows
    _scores: dict[Aspect, Floats] = field(default_factory=dict)

    @cached_property
    def _contrasts(self) -> Contrasts:
        return Contrasts(self.reference, self.new)

    @cached_property
    def _noisy(self) -> Mask:
        return self._contrasts.noisy_cells()

    def scored(self, measure: Measure) -> Iterator[tuple[Measure, PeriodScores]]:
        """Noise moves rows between a column's ranges, so beside it those cells show no signal."""
        if not isinstance(measure, CellMeasure) or measure.family == "joint":
            yield measure, self.windows.score(measure)
            return
        new, baseline = map(_deflated, self.windows.z_scores(measure))
        self._scores[measure.aspect] = np.pad(new.astype(np.float32), ((0, 0), (1, 0)))
        new, baseline, m = np.abs(new), np.abs(baseline), self._contrasts.m
        which = new.argmax(axis=1)
        yield replace(measure, invariant_to=()), PeriodScores(new.max(1), which, baseline.max(2))
        if measure.invariant_to:
            new, baseline = new * ~self._noisy[m:], baseline * ~self._noisy[:m]
            yield measure, PeriodScores(new.max(1), which, baseline.max(2))

    def findings(
        self,
        period: int,
        measures: Sequence[Measure],
        ranks: Ranks,
        drafts: list[Draft],
        quoted: Callable[[Shown, Callable[..., Draft]], Draft],
    ) -> list[Draft]:
        """Add to the `drafts` of columns and pairs, and fold those that a segment accounts for.

        A change that is not confined to a segment is told only if nothing else tells of it.
        """
        own = {i: each for i, each in enumerate(measures) if isinstance(each, CellMeasure)}
        signal = {own[i].aspect.column for i in own if ranks.signal[i]}
        unusual = (i for i in own if ranks.scores[i] > ranks.limit or ranks.signal[i])
        confined, diffuse = list[_Found](), dict[tuple[str, bool], _Found]()
        for i in sorted(unusual, key=ranks.scores.item, reverse=True):
            family, aspect = own[i].family, own[i].aspect
            scores = None if family == "joint" else self._scores[aspect][period]
            said = any((family, each) in diffuse for each in {True, bool(ranks.signal[i])})
            if said or any(self._accounts_for(each, scores) for each in confined):
                continue
            rows, told = self._describe(aspect, period, family == "joint")
            about = "" if aspect == COUNT else told.columns[0]
            like_noise = told.cause is not None and told.cause.aspect.name == "spread"
            is_signal = (about in signal or bool(ranks.signal[i])) and not like_noise
            pvalue, score = ranks.pvalues.item(i), ranks.scores.item(i)
            blank = partial(Draft, *told[:2], signal=is_signal, pvalue=pvalue, strength=score)
            found = _Found(draft := quoted(told.shown, blank), rows)
            hidden = told.cause is not None and not told.cause.plain
            if not draft.change.segment or any(_causes(each, draft, hidden) for each in drafts):
                diffuse.setdefault((family, is_signal), found)
            elif not any(_overlap(draft, each.draft) for each in confined):
                confined.append(found)
                drafts = _folded_under(draft, drafts)
        for each in sorted(diffuse.values(), key=lambda each: not each.draft.signal):
            drafts += [each.draft] * (not any(self._tells_of(d, each) for d in drafts))
        return drafts

    def _describe(self, aspect: Aspect, period: int, joint: bool) -> tuple[CellRows, Told]:
        """A residual may point to another column, whose own scores then show the rows better."""
        if joint:
            rows = CellRows(self._contrasts, self._contrasts.m + period)
            return rows, rows.told(aspect)
        rows, told = self._locate(aspect, period)
        if told.cause and told.cause.plain and told.cause.aspect in self._scores.keys() - {aspect}:
            return self._locate(told.cause.aspect, period)
        return rows, told

    def _locate(self, aspect: Aspect, period: int) -> tuple[CellRows, Told]:
        """Find the rows without which the period is much as usual.

        A steady part of a segment may score higher than the whole, but explains less of the change.
        """
        contrasts, segments = self._contrasts, self._contrasts.map.segments
        shares, lengths = segments.members @ contrasts.shares, segments.n_conditions
        # Stouffer's rule joins the cells' scores.
        joined = segments.members @ (self._scores[aspect][period] * contrasts.shares**0.5)
        squares = np.nan_to_num(joined**2 / shares) * (shares < _MOST)
        best = np.argsort(-squares * _BREVITY**lengths, kind="stable")[:_RIVALS]
        best = best[4 * squares[best] >= squares[best[0]]]
        rivals = [CellRows(contrasts, contrasts.m + period, i) for i in best.tolist()]
        gaps, tried = np.array([each.gap(aspect) for each in rivals]), list[tuple[CellRows, Told]]()
        explained = gaps**2 * (shares * (1 - shares) * _BREVITY**lengths)[best]
        explained *= (gaps / gaps[0] > _AS_LARGE) & (aspect != COUNT)
        for place in np.argsort(-np.nan_to_num(explained), kind="stable")[:2].tolist():
            i, rows = best[place], rivals[place]
            tried.append((rows, told := rows.told(aspect)))
            if rows.is_confined(aspect, told, squares[i] ** 0.5):
                return rows, rows.located(told, confined=True)
            if aspect == COUNT and lengths[i] == 1:  # its parts would only repeat it
                break
        rows, told = tried[0]
        return rows, rows.located(told, confined=False)

    def _accounts_for(self, found: _Found, scores: Floats | None) -> bool:
        if scores is None:
            return False
        cells = self._contrasts.map.segments.members[found.rows.which]
        return bool(2 * np.abs(scores[cells]).max() >= np.abs(scores).max())

    def _tells_of(self, draft: Draft, found: _Found) -> bool:
        own, name = self._contrasts.map, found.draft.columns[0]
        of_values = name in own.numbers.numeric and found.draft.kind is not missingness
        involved = {
            *found.draft.columns,
            *found.rows.segment,
            *(own.predictors(name) if of_values else ()),
        }
        related = draft.strength > found.draft.strength or not involved.isdisjoint(draft.columns)
        return related and draft.signal >= found.draft.signal


def _causes(draft: Draft, confined: Draft, only_in_residuals: bool) -> bool:
    """A stronger change in a column or a relation moves rows between its cells, and residuals."""
    keyed = not {*(confined.change.segment or ())}.isdisjoint(draft.columns)
    if not _is_echo(draft, confined):
        times = 1 if keyed else 2 if only_in_residuals and draft.columns else inf
    else:  # a segment that comes or goes shows about as much in the pair of its keys
        times = 1.5 if confined.kind is share else inf
    return not draft.change.segment and draft.strength > times * confined.strength


def _overlap(draft: Draft, earlier: Draft) -> bool:
    own, theirs = (dict(each.change.segment or {}) for each in (draft, earlier))
    shared = [isinstance(own[k], tuple) or own[k] == theirs[k] for k in own.keys() & theirs.keys()]
    return any(shared) or not {*earlier.columns}.isdisjoint([*draft.columns, *own])


def _is_echo(draft: Draft, cause: Draft) -> bool:
    if not draft.columns:  # the number of rows
        return cause.kind is share and draft.change.size * cause.change.size > 0
    alike = len(draft.columns) > 1 or (draft.kind is missingness) == (cause.kind is missingness)
    return alike and not draft.change.segment and not {*cause.columns}.isdisjoint(draft.columns)


def _folded_under(cause: Draft, drafts: Sequence[Draft]) -> list[Draft]:
    echoes = [each for each in drafts if _is_echo(each, cause)]
    flat = (own for each in echoes for own in (replace(each, echoes=()), *each.echoes))
    return [*(each for each in drafts if each not in echoes), replace(cause, echoes=(*flat,))]


def _deflated(scores: Floats) -> Floats:
    """Divide by how much a period's cells vary at large: genomic control (Devlin and Roeder, 1999).

    A storm, or a fault in all rows, makes every cell differ from the rest, and none stands out.
    """
    sizes = np.where(scores == 0, _MEDIAN, np.abs(scores))
    sizes = np.pad(sizes, [(0, 0)] * (scores.ndim - 1) + [(0, _PADDING)], constant_values=_MEDIAN)
    return scores / (np.median(sizes, axis=-1, keepdims=True) / _MEDIAN).clip(1)
