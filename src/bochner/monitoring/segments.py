"""Scoring the cells of periods, and saying to which rows an unusual period's change is confined."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from bochner._arrays import Floats, Mask
from bochner.findings.columns import missingness
from bochner.findings.kind import Draft
from bochner.findings.segments import share
from bochner.findings.waves import OF_VALUES
from bochner.monitoring.cell_changes import CellRows, Told
from bochner.monitoring.contrasts import CellMeasure, PeriodContrasts
from bochner.monitoring.limits import Ranks
from bochner.monitoring.measures import Measure, Shown
from bochner.monitoring.scores import PeriodScores, Windows
from bochner.sketches.periods import PeriodSketch
from bochner.sketches.segments import COUNT, Aspect

_MEDIAN = 0.674  # of |z| for a standard normal
_PADDING = 8  # cells that are taken to be at that median, beside the real ones
_LIGHT = 3.5  # the mean of the highest tenth of the largest of some 300 normal scores, roughly
# These choose what to say of a period that is already unusual, and move no p-value.
_MOST = 0.8  # of the rows: more are no segment
_BREVITY = 0.9  # what is left of a segment's merit for each of its conditions
_AS_LARGE = 0.6  # of the change in the segment with the highest score, that a wider one must have
_RIVALS = 6  # segments, of those with the highest scores, that are examined


class _Found(NamedTuple):
    """A finding in some `rows`. Unless it is confined to them, its change has no segment."""

    draft: Draft
    rows: CellRows
    told: Told


@dataclass(frozen=True, eq=False)
class CellScores:
    """Scores measures, and keeps the new periods' scores of each cell in order to describe them."""

    reference: PeriodSketch
    new: PeriodSketch
    windows: Windows
    _scores: dict[Aspect, Floats] = field(default_factory=dict)

    @cached_property
    def _contrasts(self) -> PeriodContrasts:
        return PeriodContrasts(self.reference, self.new)

    @cached_property
    def _noisy(self) -> Mask:
        return self._contrasts.noisy_cells()

    def scored(self, measure: Measure) -> Iterator[tuple[Measure, PeriodScores]]:
        """Noise moves rows between a column's ranges, so beside it those cells show no signal."""
        if not isinstance(measure, CellMeasure) or measure.family == "joint":
            yield measure, self.windows.score(measure)
            return
        new, baseline = self._z_scores(measure)
        self._scores[measure.aspect] = np.pad(new.astype(np.float32), ((0, 0), (1, 0)))
        new, baseline, m = np.abs(new), np.abs(baseline), self._contrasts.m
        largest = partial(self._largest, of_values=measure.aspect.name in OF_VALUES)
        yield replace(measure, invariant_to=()), largest(new, baseline)
        if measure.invariant_to:
            yield measure, largest(new * ~self._noisy[m:], baseline * ~self._noisy[:m])

    def _largest(self, new: Floats, baseline: Floats, of_values: bool) -> PeriodScores:
        """Scale down values with a heavy tail, as delays have, or they would drown the others.

        The tail is the mean of the highest tenth of the *other* periods' scores.
        """
        own, usual = new.max(axis=1), baseline.max(axis=2)
        if (k := usual.shape[1] // 10) > 1 and of_values:
            highest = -np.sort(-usual)[:, : k + 1]
            tail = highest[:, :k].mean(axis=1)
            others = tail[:, None] - (usual - highest[:, k:]).clip(0) / k
            own = own / (tail[self.windows.window] / _LIGHT).clip(1)
            usual = usual / (others / _LIGHT).clip(1)
        return PeriodScores(own, new.argmax(axis=1), usual)

    def _z_scores(self, measure: CellMeasure) -> tuple[Floats, Floats]:
        """Rows come and go in ranges whenever a column moves, so levels are counted apart."""
        ranges = self._contrasts.map.has_ranges[1:] & (measure.aspect == COUNT)
        parts = [own for own in map(np.flatnonzero, (ranges, ~ranges)) if len(own)]
        each = (
            replace(measure, value=measure.value[:, p], variance=measure.variance[:, p])
            for p in parts
        )
        order = np.argsort(np.concatenate(parts))
        new, baseline = (
            np.concatenate([*map(_deflated, own)], axis=-1)[..., order]
            for own in zip(*map(self.windows.z_scores, each), strict=True)
        )
        return new, baseline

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
        unexplained = ranks.signal & (not any(each.signal for each in drafts))
        unusual = (i for i in own if ranks.scores[i] > ranks.limit or unexplained[i])
        confined, diffuse = list[_Found](), dict[tuple[str, bool], _Found]()
        for i in sorted(unusual, key=ranks.scores.item, reverse=True):
            said = any((own[i].family, each) in diffuse for each in {True, ranks.signal.item(i)})
            if said or any(self._accounts_for(each, own[i], period) for each in confined):
                continue
            rows, told = self._describe(own[i], period)
            is_signal = told.may_be_signal and (ranks.signal.item(i) or told.column in signal)
            pvalue, score = ranks.pvalues.item(i), ranks.scores.item(i)
            blank = partial(Draft, *told[:2], signal=is_signal, pvalue=pvalue, strength=score)
            found = _Found(draft := quoted(told.shown, blank), rows, told)
            if not draft.change.segment or any(self._causes(each, found) for each in drafts):
                diffuse.setdefault((own[i].family, is_signal), found)
            elif not any(_overlap(draft, each.draft) for each in confined):
                confined.append(found)
                drafts = _folded_under(draft, drafts)
        for each in sorted(diffuse.values(), key=lambda each: not each.draft.signal):
            drafts += [each.draft] * (not any(self._tells_of(d, each) for d in drafts))
        return drafts

    def _describe(self, measure: CellMeasure, period: int) -> tuple[CellRows, Told]:
        """A residual may point to another column, whose own scores then show the rows better."""
        aspect = measure.aspect
        if measure.family == "joint":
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
        weight = contrasts.map.read(contrasts.sums[contrasts.m + period]).weight[:, 0]
        now = segments.members @ weight / weight[0]
        # Stouffer's rule joins the cells' scores.
        joined = segments.members @ (self._scores[aspect][period] * contrasts.shares**0.5)
        squares = np.nan_to_num(joined**2 / shares) * (np.maximum(shares, now) < _MOST)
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

    def _accounts_for(self, found: _Found, measure: CellMeasure, period: int) -> bool:
        """Say whether a measure stands out in rows that have been told of."""
        if measure.family == "joint":
            return False
        scores = np.abs(self._scores[measure.aspect][period])
        cells = self._contrasts.map.segments.members[found.rows.which]
        return bool(2 * scores[cells].max() >= scores.max())

    def _causes(self, draft: Draft, found: _Found) -> bool:
        """A change in all of a column moves rows between its cells, and others' residuals."""
        confined, _, told = found
        if draft.change.segment:
            return False
        if confined.kind is share:  # its coming or going shows about as much in its keys
            return _is_echo(draft, confined) and draft.strength > 1.5 * confined.strength
        segment, own = confined.change.segment or {}, self._contrasts.map
        moved = [name for name, held in segment.items() if isinstance(held, tuple)]
        moved += own.predictors(told.column) if told.cause and not told.cause.plain else []
        moved += [*segment] * (draft.strength > confined.strength)
        return not _is_echo(draft, confined) and not {*moved}.isdisjoint(draft.columns)

    def _tells_of(self, draft: Draft, found: _Found) -> bool:
        involved = {*found.draft.columns, *found.rows.segment}
        involved.update(
            self._contrasts.map.predictors(found.told.column) if found.told.cause else ()
        )
        related = draft.strength > found.draft.strength or not involved.isdisjoint(draft.columns)
        return related and draft.signal >= found.draft.signal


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
