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
_CONDITION = 4.0  # what one more condition must add to a squared score
_MOST = 0.8  # of the rows: more are no segment
_RIVALS = 3  # segments that are tried: one of two levels scores as the other does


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
            rows, told = self._locate(aspect, scores, period)
            about = "" if aspect == COUNT else told.columns[0]
            like_noise = told.cause is not None and told.cause.aspect.name == "spread"
            is_signal = (about in signal or bool(ranks.signal[i])) and not like_noise
            pvalue, score = ranks.pvalues.item(i), ranks.scores.item(i)
            blank = partial(Draft, *told[:2], signal=is_signal, pvalue=pvalue, strength=score)
            found = _Found(draft := quoted(told.shown, blank), rows)
            if not draft.change.segment or any(_has_moved_rows(each, draft) for each in drafts):
                diffuse.setdefault((family, is_signal), found)
            elif not any(_overlap(draft, each.draft) for each in confined):
                confined.append(found)
                drafts = _folded_under(draft, drafts)
        for each in diffuse.values():
            drafts += [each.draft] * (not any(self._tells_of(d, each) for d in drafts))
        return drafts

    def _locate(self, aspect: Aspect, scores: Floats | None, period: int) -> tuple[CellRows, Told]:
        """Find the shortest description of the rows without which the period is much as usual."""
        contrasts, tried = self._contrasts, list[tuple[CellRows, Told]]()
        if scores is None:
            return (rows := CellRows(contrasts, contrasts.m + period)), rows.told(aspect)
        members, shares = contrasts.map.segments.members, contrasts.shares
        # Stouffer's rule joins the cells' scores.
        joined = np.nan_to_num((members @ (scores * shares**0.5)) ** 2 / (members @ shares))
        merit = (
            joined * (members @ shares < _MOST) - _CONDITION * contrasts.map.segments.n_conditions
        )
        for i in np.argsort(-merit, kind="stable")[:_RIVALS].tolist():
            if tried and 2 * joined[i] < joined.max():
                break
            rows = CellRows(contrasts, contrasts.m + period, i)
            tried.append((rows, told := rows.told(aspect)))
            if rows.is_confined(aspect, told, joined[i] ** 0.5):
                return rows, rows.located(told, confined=True)
            if aspect == COUNT and len(rows.segment) == 1:  # its parts would only repeat it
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


def _has_moved_rows(draft: Draft, confined: Draft) -> bool:
    """A stronger change in a column, or in its relations, changes which rows a cell of it has."""
    keyed = not {*(confined.change.segment or ())}.isdisjoint(draft.columns)
    apart = len(draft.columns) == 1 or not _is_echo(draft, confined)
    # A segment that comes or goes shows about as much in the pair of its keys.
    times = 1 if apart else 1.5 if confined.kind is share else inf
    return keyed and not draft.change.segment and draft.strength > times * confined.strength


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
