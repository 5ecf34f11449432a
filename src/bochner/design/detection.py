"""Finding the resampling unit in the data, where no option states it.

Rows that share an identifier are one unit, and so are a row and its copies. Units that two samples
share are pairs. Units that resemble their neighbours are joined in blocks. Each of these is valid
if the rows turn out to be independent, and costs only power. Nothing here draws a random number.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bochner._arrays import Codes
from bochner.data.columns import Column, Labels, concatenate, is_missing, kind_of
from bochner.data.roles import ROW_NUMBER, TIMES, as_clock, is_grid, is_key, why_not_a_measurement
from bochner.data.serial import (
    LENGTHS_IN_A_BLOCK,
    MAX_ROWS,
    Persistence,
    Timeline,
    persistence,
    some_columns,
    sorted_runs,
)
from bochner.data.table import Table, with_columns
from bochner.design.copies import EqualRows
from bochner.design.design import MIN_UNITS, Design, joint, positions_in, renumber
from bochner.design.identifiers import CandidateKey, candidates
from bochner.design.options import DesignOptions
from bochner.sketches.parts import hash_rows

_MOST_BLOCKS = 100  # more would add no power
_FEWEST_BLOCKS = 5  # in each of two samples, so that p-values go down to 1/126
_FEWEST_BLOCKS_ALONE = 8  # of pairs, or in a test of dependence, whose signs then allow as much
_DISTINCT = "distinct rows"
_SERIES = 24  # units, on average in a sample; fewer cannot show a correlation


@dataclass(frozen=True, eq=False)
class Detection:
    """Tables, one under another, in which to look for the unit of a `design` of single rows.

    Attributes
    ----------
    measured
        The columns that are tested.
    columns
        All that the tables share, also those that were not chosen, with a part for each table.
    stated
        Those to which the user gave a role, so that they identify nothing.
    variables
        In a test of dependence, the variable that each measured column is part of.
    """

    design: Design
    measured: Sequence[Table]
    columns: Mapping[str, Sequence[Column]]
    stated: Collection[str]
    variables: Mapping[str, str]

    def find(self, options: DesignOptions) -> tuple[Design, str | None]:
        """Return the design, and the column that named its units if one did."""
        found = [*self._candidates]
        groups = sorted((c for c in found if c.names_groups), key=lambda c: c.precedence)[:1]
        pairs = options.pairs and not options.given and self.design.stratum is None
        pairs &= bool(self.design.sample.any())
        for each in groups or found:
            if pairs and each.names_pairs:
                return _paired(each, _grouped(each, self.design), options.fewest_blocks), each.name
        design = _grouped(groups[0], self.design) if groups else self._of_copies()
        design = self._in_blocks(design, options.fewest_blocks) if options.blocks else design
        return design, groups[0].name if groups else None

    @property
    def _candidates(self) -> Iterator[CandidateKey]:
        free = {name: parts for name, parts in self.columns.items() if name not in self.stated}
        return candidates(free, self.measured, self.design.sample, self.variables)

    def _of_copies(self) -> Design:
        equal = EqualRows.of(self.measured)
        if equal is None or (unit := equal.copies(self.design.sample)) is None:
            return self.design
        unit, evidence = joint(self.design.sample, unit), "each with its copies"
        found = replace(self.design, unit=unit, resampled="groups")
        found = replace(found, noun=_DISTINCT, evidence=evidence)
        return found if min(found.n_units) >= MIN_UNITS else self.design

    def _in_blocks(self, design: Design, fewest: int) -> Design:
        """Try the order of the rows, and that of the clock. The longer correlation counts."""
        if np.mean(design.n_units) < _SERIES or not self._series:
            return design
        in_order = not self._clock or all(map(_rises, self.columns[self._clock]))
        clocks = [None] if in_order else [None, self._clock]
        tried = {each: self._persistence(design, each, bool(each) or in_order) for each in clocks}
        clock = max(tried, key=lambda each: self._length(tried[each]))
        if not (length := self._length(found := tried[clock])):
            return design
        order = np.concatenate([self._in_order(j, clock) for j in range(len(self.measured))])
        evidence = f"as neighbours resemble each other in {found.column!r}"
        evidence = f"in order of {clock!r}, {evidence}" if clock else evidence
        shown = np.resize(found.shown, len(design.n_units))
        evidence += f", with whole {design.units}" * (design.noun not in ("", _DISTINCT))
        return replace(_blocked(design, order, length, shown, fewest), noun="", evidence=evidence)

    def _length(self, found: Persistence) -> float:
        """One dependent variable is harmless, since the rows of the others can be permuted."""
        if self.design.sample.any():
            return found.length
        rising = sorted(found.lengths, key=found.lengths.__getitem__)
        longest = {self.variables[name]: found.lengths[name] for name in rising}
        return sorted([0.0, 0.0, *longest.values()])[-2]

    def _persistence(self, design: Design, clock: str | None, timed: bool) -> Persistence:
        """Look at the first row of each unit, less what sorting explains.

        Unless the rows are `timed` by the clock, the samples are set side by side by position.
        """
        tables, runs, samples, times = [], [], [], []
        for j, table in enumerate(self.measured):
            rows = self._in_order(j, clock, MAX_ROWS)
            rows = rows[np.sort(np.unique(design.unit[rows], return_index=True)[1])]
            own, sample = rows - self._starts[j], design.sample[rows]
            tables.append(table.select(self._series).take(own))
            keys = {name: self.columns[name][j][own] for name in self._sort_keys}
            if design.stratum is not None:
                keys["(strata)"] = Labels.numbered(design.stratum[rows])
            runs.append(sorted_runs(with_columns(tables[-1], keys), renumber(sample)))
            samples.append(sample)
            if timed and self._clock:
                times.append(np.asarray(self.columns[self._clock][j])[own])
            else:
                times.append(positions_in(sample) / np.bincount(sample)[sample])
        sample = np.concatenate(samples)
        among_ties = positions_in(cell := joint(sample, tick := _ticks(times)))
        order = np.lexsort(((among_ties + 0.5) / np.bincount(cell)[cell], tick))
        return persistence(tables, runs, detrend=True, timeline=Timeline(order, sample[order]))

    def _in_order(self, j: int, clock: str | None, most: int | None = None) -> Codes:
        """Return a table's first rows by the clock, one sample after another."""
        table, start = self.measured[j], self._starts[j]
        rows = np.arange(len(table))
        if clock and not _rises(times := np.asarray(self.columns[clock][j])):
            if most and len(table) > most:
                rows = np.sort(np.argpartition(times, most)[:most])
            ties = hash_rows(table.take(rows).columns.values(), len(rows))
            rows = rows[np.lexsort((ties, times[rows]))]
        rows = start + rows[:most]
        return rows[np.argsort(self.design.sample[rows], kind="stable")]

    @cached_property
    def _starts(self) -> list[int]:
        return np.cumsum([0, *map(len, self.measured)]).tolist()

    @cached_property
    def _series(self) -> list[str]:
        """The measured columns but those that are even steps, which only count the rows."""
        heads = [table.take(slice(MAX_ROWS)) for table in self.measured]
        return [n for n in some_columns(heads[0].names) if not all(is_grid(t[n]) for t in heads)]

    @cached_property
    def _reasons(self) -> dict[str, str | None]:
        """Why each column that is not tested would be no measurement."""
        others = [name for name in self.columns if name not in self.measured[0].columns]
        return {n: why_not_a_measurement(n, self.columns[n][0]) for n in some_columns(others)}

    @cached_property
    def _sort_keys(self) -> list[str]:
        """Other measurements, such as covariates, by which the rows may be sorted."""
        others = (name for name, reason in self._reasons.items() if reason is None)
        return [name for name in others if not (is_key(name) or as_clock(self.columns[name]))]

    @cached_property
    def _clock(self) -> str | None:
        """The first column of times, or else of row numbers. A date of birth is a covariate."""
        names = (
            n for kinds in (TIMES, [ROW_NUMBER]) for n, r in self._reasons.items() if r in kinds
        )
        return next(
            (n for n in names if "birth" not in n.lower() and _ticks_on(self.columns[n])), None
        )


def _grouped(found: CandidateKey, design: Design) -> Design:
    resampled = "groups" if found.repeats else "rows"
    design = replace(design, unit=found.cell, resampled=resampled)
    return replace(design, noun=found.noun, evidence=f"by {found.name!r}")


def _paired(found: CandidateKey, design: Design, fewest_blocks: int) -> Design:
    """Swap the two sides of each subject. Among more samples, the subjects are strata.

    A subject that only one sample has goes with one that only the other has, and those that are
    left over are dealt out to all. The differences within pairs are of whole pairs alone.
    """
    sample, subject = design.sample, renumber(found.codes)
    if len(design.n_units) > 2:
        return replace(design, stratum=subject, resampled="groups")
    present = np.zeros((2, subject.max() + 1), bool)
    present[sample, subject] = True
    whole = present.all(axis=0)
    alone = present & ~whole
    places = np.where(whole, whole.cumsum(), whole.sum() + (alone.cumsum(axis=1) * alone).sum(0))
    stratum = ((places - 1) % (whole.sum() + alone.sum(axis=1).min()))[subject]
    if alone.any():
        design = replace(design, subject=subject, resampled="groups", noun=design.noun or "units")
    elif not found.repeats and design.weight is None:
        design = replace(design, partner=subject)
    design = replace(design, unit=joint(sample, stratum), stratum=stratum, paired=True)
    if not found.changes.length:
        return design
    return _pairs_in_blocks(design, subject, found.changes, fewest_blocks)


def _pairs_in_blocks(design: Design, subject: Codes, changes: Persistence, fewest: int) -> Design:
    """Join pairs with consecutive numbers, whose changes are alike."""
    assert design.stratum is not None
    n = design.n_units[0]
    size = _block_size(changes.length, n, n / max(fewest, _FEWEST_BLOCKS_ALONE))
    stratum = design.stratum * (n_blocks := round(n / size)) // n
    return replace(
        design,
        unit=joint(design.sample, stratum),
        stratum=stratum,
        subject=None if design.partner is not None else subject,
        resampled="blocks",
        block_length=len(stratum) // (2 * n_blocks),
        persistence=changes.length,
        noun="",
        evidence=f"{design.evidence}, as neighbours change alike in {changes.column!r}",
    )


def _block_size(length: float, n_units: float, most: float) -> float:
    return max(min(max(LENGTHS_IN_A_BLOCK * length, n_units / _MOST_BLOCKS), most), 2)


def _blocked(design: Design, order: Codes, length: float, shown: Codes, fewest: int) -> Design:
    """Join units in blocks along an `order` of the rows, in the samples that have `shown` cause."""
    counts = np.array(design.n_units)
    n = counts.min() if len(counts) < 3 else np.median(counts)
    if len(counts) == 1:
        most = n / _FEWEST_BLOCKS_ALONE
    else:  # sooner fewer blocks, than blocks that resemble each other
        most = np.clip(3 * length, n / _FEWEST_BLOCKS, max(n, counts.mean() / 2) / MIN_UNITS)
        most = min(most, n / 2)
    size = _block_size(length, n, min(most, n / fewest))
    n_blocks = np.where(shown, np.maximum(np.rint(counts / size).astype(int), 2), counts)
    first = order[np.sort(np.unique(design.unit[order], return_index=True)[1])]
    place = np.empty(len(first), np.intp)
    place[design.unit[first]] = positions_in(design.sample[first])
    place, sample = place[design.unit], design.sample
    unit = joint(sample, place * n_blocks[sample] // counts[sample])
    rows = int((np.bincount(sample) // n_blocks)[shown].min())
    rank = np.empty(len(order), np.intp)
    rank[order[np.argsort(joint(sample, place)[order], kind="stable")]] = np.arange(len(order))
    return replace(
        design, unit=unit, resampled="blocks", block_length=rows, place=rank, persistence=length
    )


def _rises(column: Column) -> bool:
    return not np.any(np.asarray(column)[1:] < np.asarray(column)[:-1])


def _ticks_on(parts: Sequence[Column]) -> bool:
    if len(kinds := {*map(kind_of, parts)}) > 1 or "labels" in kinds:
        return False
    values = np.asarray(parts[0][~is_missing(parts[0])])
    return bool(len(values) and values.min() < values.max())


def _ticks(times: Sequence[Column]) -> Codes:
    return np.unique(np.asarray(concatenate(times)), return_inverse=True)[1]
