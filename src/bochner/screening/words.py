"""The findings in the numeric columns of one hit, with the kinds and sentences of `compare`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from bochner._arrays import Floats, Indices
from bochner._errors import listing
from bochner.data.table import About
from bochner.data.vectors import FEW_PARTS, WIDE, VectorColumns
from bochner.findings import columns as kinds
from bochner.findings import relations, vectors
from bochner.findings.kind import NOISE_COULD, Change, Draft
from bochner.instruments.effects import signed_root
from bochner.results.segments import in_words
from bochner.results.units import Units, number
from bochner.screening.changes import CLEAR, Changes, Stands
from bochner.screening.layout import filled
from bochner.screening.tails import quantiles

_MOST = 20  # findings of one kind; a bound on time
# In few rows, noise can pass for any of these.
_SHIFT, _SHAPE, _COMBINATION = (
    replace(kind, caveat=NOISE_COULD) for kind in (kinds.shift, kinds.shape, relations.combination)
)


@dataclass(frozen=True, eq=False)
class Hit:
    """One `group` among some `changes`. No finding is signal unless the group is."""

    changes: Changes
    group: int
    signal: bool
    details: Mapping[str, About]

    def drafts(self) -> Iterator[Draft]:
        changes, columns = self.changes, self.changes.columns
        lead = f"{in_words(columns.segment, self.details)}, " if columns.segment else ""
        measures = (_SHIFT, self._shift), (kinds.spread, self._spread), (_SHAPE, self._shape)
        for kind, measure in measures:
            for j, pvalue, size in self._largest(changes.by_kind[kind.name]):
                invariant = np.abs(changes.invariants.by_column[self.group, :, j]).max() > CLEAR
                signal = bool(self.signal and invariant and kind is not kinds.spread)
                change = measure(j)._replace(segment=columns.segment)
                yield Draft(kind, (columns.names[j],), change, signal, pvalue, size, lead=lead)
        for k, pvalue, size in self._largest(changes.of_pairs):
            names = tuple(columns.names[j] for j in columns.pairs[k])
            r = np.array([_correlation(*filled(x).T) for x in self._samples(columns.pairs[k])])
            signal = self.signal and changes.question.noise == "independent"
            change = relations.change_in_correlation(names, r)
            yield Draft(relations.dependence, names, change, signal, pvalue, size)

    def of_all_columns(self) -> Draft:
        """Describe a hit in which no column stands out."""
        changes, widening = self.changes, float(self.changes.widening[self.group])
        is_wider = widening != 1 and not self.signal
        z = changes.z["spread" if is_wider else "location"][self.group]
        top = np.argsort(-np.abs(z))[:FEW_PARTS]
        names = tuple(changes.columns.names[j] for j in top)
        if is_wider:
            text = f"over all columns, the sd is {number(widening, 2)} times as large in"
            extra = self._spread(top[0]).size
            change = Change(extra, lambda sides: f"{text} {sides[1]}, most in {listing(names)}")
            return Draft(kinds.spread, names, change, False, 0, abs(widening - 1))
        ways = (
            f"{n!r} ({'higher' if up else 'lower'})"
            for n, up in zip(names, z[top] > 0, strict=True)
        )
        text, size = ", ".join(ways), float(np.linalg.norm(changes.shifts[self.group, top]))
        change = Change(
            size,
            lambda sides: f"no one column stands out in {sides[1]}, but these moved most: {text}",
        )
        return Draft(_COMBINATION, names, change, self.signal, 0, size)

    def with_vectors(self, drafts: list[Draft], wholes: Sequence[VectorColumns]) -> list[Draft]:
        """Give a vector one finding, unless a few parts are the whole difference."""
        moved = set(self.changes.moved(self.group))
        for whole in wholes:
            parts = [each for each in drafts if {*whole.parts} >= {*each.columns}]
            many = len(moved & {*whole.parts}) > (FEW_PARTS if whole.declared else WIDE)
            if parts and (many or (whole.declared and not moved)):
                first, change = parts[0], self._of_vector(whole)
                cause = Draft(
                    vectors.vector,
                    (whole.name,),
                    change,
                    first.signal,
                    first.pvalue,
                    first.strength,
                    tuple(parts),
                )
                drafts = [
                    cause if each is first else each for each in drafts if each not in parts[1:]
                ]
        return drafts

    def _largest(self, kind: Stands) -> Iterator[tuple[int, float, float]]:
        pvalues, told, sizes = (each[self.group] for each in kind)
        for j in np.argsort(-sizes * told - told)[: min(int(told.sum()), _MOST)]:
            yield j, float(pvalues[j]), float(sizes[j])

    def _samples(self, columns: int | Indices) -> list[Floats]:
        """Return the control's residuals in some columns, and the group's."""
        rows = map(self.changes.columns.layout.rows_of, (0, self.group))
        return [self.changes.residuals[each, columns] for each in rows]

    def _about(self, j: int) -> tuple[str, Units, float]:
        name, scale = self.changes.columns.names[j], self.changes.columns.scale[j]
        return name, Units(self.details.get(name, About())), float(scale)

    def _shift(self, j: int) -> Change:
        (name, units, scale), found = self._about(j), self.changes.difference
        size, sd = scale * float(found.value[self.group, j]), scale * self.changes.sds[0, j]
        error = scale * np.sqrt(found.variance[self.group, j] + found.excess[self.group, j])
        half = float(stdtrit(self.changes.columns.layout.freedoms[self.group, 0], 0.975) * error)
        if abs(size) > half:
            interval = size - half, size + half
            return kinds.change_in_location(f"the mean of {name!r} is", units, size, sd, interval)
        a, b = map(np.nanmedian, self._samples(j))
        subject = f"typical values of {name!r}, if not the mean, are"
        return kinds.change_in_location(subject, units, scale * float(b - a), sd)

    def _spread(self, j: int) -> Change:
        (name, units, scale), variances = self._about(j), self.changes.difference.of_rows[:, j]
        extra = signed_root(filled(variances[[self.group]] - variances[0]))
        return kinds.extra_spread(name, units, scale * float(extra[0]))

    def _shape(self, j: int) -> Change:
        """Give the decile of the control below which the two have the most different shares."""
        (name, units, scale), samples, columns = (
            self._about(j),
            self._samples(j),
            self.changes.columns,
        )
        cuts = quantiles(samples[0][:, None], np.arange(1, 10) / 10)
        shares = np.array([(x <= cuts).sum(axis=1) / np.isfinite(x).sum() for x in samples])
        top = np.ptp(shares, axis=0).argmax()
        cut = float(np.nanmean(columns.values[columns.layout.control, j]) + cuts[top, 0])
        where = f"at most {units.value(columns.centre[j] + scale * cut, 3, scale)}"
        return kinds.change_in_shape(name, where, shares[:, top])

    def _of_vector(self, whole: VectorColumns) -> Change:
        columns, found, g = self.changes.columns, self.changes.difference, self.group
        squares = columns.scale**2 * np.isin(columns.names, whole.parts)
        a, b = np.sqrt(filled(found.of_rows[[0, g]]) @ squares).clip(1e-300)
        gap = float(filled(found.value[g] ** 2 - found.variance[g] - found.excess[g]) @ squares)
        return vectors.change_in_vector(whole, max(gap, 0.0) ** 0.5 / a, b / a)


def _correlation(x: Floats, y: Floats) -> float:
    x, y = x - x.mean(), y - y.mean()
    return float(x @ y / max(np.linalg.norm(x) * np.linalg.norm(y), 1e-12))
