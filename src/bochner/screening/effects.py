"""How large each group's difference is, and in which columns a hit has moved."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bochner._arrays import Floats
from bochner.data.vectors import VectorColumns, vectors_among
from bochner.findings import columns as kinds
from bochner.findings.kind import Draft
from bochner.results.sizes import cohens_h
from bochner.screening.changes import Changes
from bochner.screening.layout import Difference, filled
from bochner.screening.pvalues import simes, two_sided
from bochner.screening.rows import Rows, Tested
from bochner.screening.words import Hit
from bochner.two_sample.question import Question


class HitDescription(NamedTuple):
    """A hit's findings, all columns that moved, and the p-value that noise explains it."""

    drafts: list[Draft]
    columns: tuple[str, ...]
    signal_pvalue: float


@dataclass(frozen=True, eq=False)
class Effects:
    """The differences of all groups from the control."""

    rows: Rows
    tested: Tested
    question: Question

    @cached_property
    def of_columns(self) -> list[Changes]:
        parts = zip(self.rows.columns, self.tested.of_columns, strict=True)
        return [Changes(each, z, self._n_tests, self.question) for each, z in parts]

    @cached_property
    def _vectors(self) -> list[VectorColumns]:
        return vectors_among(self.rows.columns[0].names, self.rows.details)

    @cached_property
    def _n_tests(self) -> int:
        """A column's location and spread each count as one, and each share."""
        return 2 * sum(len(each.names) for each in self.rows.columns) + len(self.rows.shares)

    @cached_property
    def share_differences(self) -> Difference:
        layout = self.rows.layout
        return layout.difference(layout.residuals(self.rows.indicators))

    @cached_property
    def shares(self) -> Floats:
        """What the control has in each group's strata, and what the group has."""
        own = self.rows.layout.groups.mean(self.rows.indicators)
        return filled(np.array([own - self.share_differences.value, own]).round(6).clip(0, 1))

    @cached_property
    def _share_pvalues(self) -> Floats:
        return two_sided(self.tested.of_shares) * self._n_tests

    def sizes(self) -> Floats:
        """Return the root of a sum of squares over the columns, in the control's sds."""
        squares = np.max([each.squared_sizes() for each in self.of_columns], axis=0, initial=0)
        if self.rows.shares:
            h = cohens_h(self.shares) * (self._share_pvalues <= self.question.alpha)
            of_column = np.unique([s.column for s in self.rows.shares], return_inverse=True)[1]
            squares = squares + sum(h[:, of_column == j].max(axis=1) ** 2 for j in {*of_column})
        return np.broadcast_to(np.sqrt(squares), self.tested.pvalues.shape)

    def describe(self, group: int) -> HitDescription:
        pvalue = self.tested.pvalues[group]
        parts = [each.invariants.pvalue(group, each.is_noisier(group)) for each in self.of_columns]
        if self.rows.shares:
            parts.append(simes(two_sided(self.tested.of_shares[[group]]))[0])
        signal_pvalue = max(pvalue, simes(np.array([parts]))[0])
        signal = bool(signal_pvalue <= self.question.alpha)

        of_shares = [*self._of_shares(group)]
        hits = [Hit(each, group, signal, self.rows.details) for each in self.of_columns]
        by_segment = [[*each.drafts()] for each in hits]
        mixed = any(each.columns[0] in self.question.segment_by for each in of_shares)
        drafts = [*of_shares, *_in_segments_or_all(by_segment, mixed)]
        if not any(each.signal >= signal for each in drafts):
            drafts += [hits[0].of_all_columns()] if hits else self._of_shares(group, least=1)
        drafts = [
            replace(each, pvalue=float(max(each.pvalue, signal_pvalue if each.signal else pvalue)))
            for each in sorted(drafts, key=lambda each: (not each.signal, -each.strength))
        ]
        moved = [name for each in drafts for name in each.columns]
        moved += [name for each in self.of_columns[: not mixed] for name in each.moved(group)]
        drafts = hits[0].with_vectors(drafts, self._vectors) if hits else drafts
        return HitDescription(drafts, tuple(dict.fromkeys(moved)), float(signal_pvalue))

    def _of_shares(self, group: int, least: int = 0) -> Iterator[Draft]:
        pvalues, told = self._share_pvalues[group], set()
        for j in np.argsort(pvalues)[: max(int(np.sum(pvalues <= self.question.alpha)), least)]:
            (name, level), shares = self.rows.shares[j], self.shares[:, group, j]
            kind = kinds.missingness if level is None else kinds.category_shares
            if (name, kind) not in told:
                told.add((name, kind))
                change = (
                    kinds.change_in_missing(name, shares)
                    if level is None
                    else kinds.change_in_level(name, repr(level), shares)
                )
                yield Draft(kind, (name,), change, True, min(pvalues[j], 1), change.strength)


def _in_segments_or_all(by_segment: Sequence[list[Draft]], mixed: bool) -> Iterator[Draft]:
    """Tell a change of all rows if every segment has it, or none does and the mix is the same."""
    whole, *local = by_segment or [[]]
    found: dict[tuple[str, ...], list[Draft]] = {}
    for each in (draft for drafts in local for draft in drafts):
        found.setdefault(each.columns, []).append(each)
    everywhere = {c for c, own in found.items() if len({d.lead for d in own}) == len(local)}
    named = {name for (name,) in found}
    for each in whole if not mixed else ():
        if each.columns in everywhere or named.isdisjoint(each.columns):
            yield replace(each, echoes=tuple(found.pop(each.columns, ())))
    yield from (each for own in found.values() for each in own)
