"""Which columns say whom the rows belong to: by their names, or else by how the rows resemble."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtrc

from bochner._arrays import Codes, Floats, Indices, Mask, add_by, mid_ranks
from bochner._errors import InputError
from bochner.data.columns import (
    Column,
    Labels,
    as_written,
    concatenate,
    is_missing,
    is_whole,
    kind_of,
)
from bochner.data.roles import Identifier, identifier
from bochner.data.serial import (
    MAX_ROWS,
    Persistence,
    as_numbers,
    persistence,
    some_columns,
    sorted_runs,
    standardised,
)
from bochner.data.table import Table, spread_rows, take_pooled
from bochner.design.design import Design, joint, renumber
from bochner.sketches.parts import hash_rows

# How often chance may pass for evidence, where a column's name says as much and where it does not.
_NAMED, _UNNAMED = 0.05, 0.001
_FEWEST_PAIRS = 6  # fewer could never reach p = 0.05
_FEWEST_GROUPS = 5  # in each sample, if their name says nothing
_FEW, _MANY = 8, 50  # groups, below which resampling them costs much power, and above which none
_MOST_TRIED = 20  # columns. With more of whole numbers, it is a table of counts
_MOST_STRATA = 5_000
_SERIAL_PART = re.compile(r"[0-9a-f-]{8,}|\d+", re.IGNORECASE)


class _Squares(NamedTuple):
    """Each column's mean square in an analysis of variance, and their degrees of freedom."""

    mean: Floats
    freedom: int

    @classmethod
    def of(cls, deviations: Floats, freedom: int) -> "_Squares":
        return cls((deviations**2).sum(axis=0) / max(freedom, 1) + 1e-12, freedom)

    def exceed(self, other: "_Squares") -> Floats:
        """Return the p-value of the F-test in each column, with Bonferroni's adjustment."""
        if min(self.freedom, other.freedom) < 1:
            return np.ones_like(self.mean)
        pvalues = fdtrc(self.freedom, other.freedom, self.mean / other.mean)
        return np.where(self.mean > 1e-9, len(self.mean) * pvalues, 1.0)


@dataclass(frozen=True, eq=False)
class CandidateKey:
    """A column, in `parts`, that may identify units. A cell is a sample's rows with one value."""

    name: str
    parts: Sequence[Column]
    measured: Sequence[Table]
    sample: Codes
    variables: Mapping[str, str]

    @cached_property
    def named(self) -> Identifier | None:
        first = self.parts[0]
        return identifier(self.name, first.levels[:_MANY] if isinstance(first, Labels) else ())

    @property
    def is_subject(self) -> bool:
        return bool(self.named and self.named.subject)

    @property
    def noun(self) -> str:
        return self.named.noun if self.named else ""

    @cached_property
    def codes(self) -> Codes:
        """The values as serial numbers sort. A row that has none is known by its contents."""
        codes = _in_serial_order(self.parts)
        if (blank := np.flatnonzero(codes < 0)).size:
            hashes = hash_rows(take_pooled(self.measured, blank).columns.values(), len(blank))
            codes[blank[np.argsort(hashes)]] = codes.max() + 1 + np.arange(len(blank))
        return codes

    @cached_property
    def cell(self) -> Codes:
        return joint(self.sample, self.codes)

    @cached_property
    def _cells(self) -> tuple[Codes, Codes]:
        """Each cell's sample and value."""
        row = np.empty(self.cell.max() + 1, np.intp)
        row[self.cell] = np.arange(len(self.cell))
        return self.sample[row], self.codes[row]

    @cached_property
    def _counts(self) -> Codes:
        return np.bincount(self._cells[0])

    @cached_property
    def _is_shared(self) -> Mask:
        """Whether another sample has each cell's value too."""
        return np.bincount(self._cells[1])[self._cells[1]] > 1

    @property
    def repeats(self) -> bool:
        return bool(self._counts.sum() < len(self.cell))

    @property
    def is_mostly_shared(self) -> bool:
        return bool(np.max(np.bincount(self._cells[0], self._is_shared) / self._counts) > 0.5)

    @property
    def precedence(self) -> tuple[bool, bool, int]:
        """Subjects come first, and of named groups the coarsest. Of the rest, the finest does."""
        return not self.is_subject, not self.named, self._counts.sum() * (1 if self.named else -1)

    @property
    def is_category(self) -> bool:
        """Whether some rows already show that values repeat and name no groups, to save time."""
        rows = spread_rows(len(self.sample), MAX_ROWS)
        if len(rows) < len(self.sample):
            own = take_pooled([Table({"": part}, len(part)) for part in self.parts], rows)[""]
            some = [self._table(rows)]
            return replace(self, parts=[own], measured=some, sample=self.sample[rows]).is_category
        return self.repeats and not self.names_groups

    @cached_property
    def names_groups(self) -> bool:
        """Whether rows that share a value are one unit, rather than one level of a category."""
        counts = self._counts
        fewest = counts.min() if len(counts) < 3 else np.median(counts)
        if not self.repeats or fewest < 2 or self.codes.max() < 2:
            return False
        if len(counts) == 1:  # a test of dependence needs the groups only if two variables do
            alike = {self.variables[n] for n in np.array(self._names)[self._resemblance < _NAMED]}
            return bool(self.named and len(alike) > 1 and (self.named.subject or fewest >= _FEW))
        if self.named and (self.named.subject or fewest > _MANY):
            return True
        if self.named and self._resemblance.min() < _NAMED:
            return bool(
                fewest >= _FEW or not self.is_mostly_shared or self._has_own_effects(_NAMED)
            )
        if fewest < _FEWEST_GROUPS or not all(map(_are_serial_numbers, self.parts)):
            return False
        if isinstance(self.parts[0], Labels):
            return not self._is_shared.any() or self._has_own_effects(_UNNAMED)
        return self._is_numbering and self._has_own_effects(_UNNAMED)

    @property
    def _is_numbering(self) -> bool:
        """Whether whole numbers run on or start again, and lack the smooth histogram of a count."""
        sample, value = self._cells
        starts = value[np.searchsorted(sample, np.arange(len(self._counts)))]
        again = not starts.any() and self._counts.min() >= _FEW
        roots = np.sqrt(np.bincount(self.cell))  # whose variance is 1/4, if only chance varies them
        roots -= _means(roots[:, None], sample)[sample, 0]
        smooth = roots.var() > 1 and 2 * roots[1:] @ roots[:-1] > roots @ roots
        return bool((again or not self._is_shared.any()) and not smooth)

    @cached_property
    def names_pairs(self) -> bool:
        """Whether a value means the same subject in each sample, as their resemblance shows."""
        shared = np.bincount(self._cells[0], self._is_shared)
        if shared.min() < max(_FEWEST_PAIRS, self._counts.min() / 4):
            return False
        if (self.repeats and not self.names_groups) or not self._suits_strata:
            return False
        subject, sample, means, contents = self._shared_cells
        if len(np.unique(contents + subject.astype(np.uint64))) == subject.max() + 1:
            return False  # they are copies, and nothing was measured again
        between, within = _two_way(means, subject, len(self._counts))
        few = self.is_subject and subject.max() < _MANY  # among many, a faint likeness gains little
        if between.exceed(within).min() > (_NAMED if few else _UNNAMED):
            return False
        # Two series resemble each other by chance, and then their differences are a series too.
        changes = means - _means(means, subject)[subject]
        return not all(
            self._along(each[sample == 0], detrend=False).lengths for each in (means, changes)
        )

    @cached_property
    def changes(self) -> Persistence:
        """How long the changes within pairs stay alike, from one serial number to the next."""
        subject, sample, means, _ = self._shared_cells
        return self._along((means - _means(means, subject)[subject])[sample == 0], detrend=True)

    def _along(self, values: Floats, *, detrend: bool) -> Persistence:
        table = Table(dict(zip(self._names, values.T, strict=True)), len(values))
        return persistence([table], detrend=detrend)

    @cached_property
    def _shared_cells(self) -> tuple[Codes, Codes, Floats, NDArray[np.uint64]]:
        """The value, sample, mean ranks and hash of some cells whose value is shared.

        Rows that were sorted before they were numbered resemble each other, which is taken out.
        """
        rows = self._first_rows(self._is_shared[self.cell])
        table, cell = self._table(rows), renumber(self.cell[rows])
        first = np.unique(cell, return_index=True)[1]
        sample, subject = self.sample[rows][first], renumber(self.codes[rows][first])
        means = standardised(_means(_ranks(table), cell), sorted_runs(table.take(first), sample))
        return subject, sample, means, add_by(hash_rows(table.columns.values(), len(rows)), cell)

    @property
    def _suits_strata(self) -> bool:
        """Among many samples, a subject that only one has would be left out."""
        few = self.codes.max() < _MOST_STRATA
        return bool(len(self._counts) == 2 or (few and self._is_shared.mean() > 0.9))

    def _has_own_effects(self, level: float) -> bool:
        """Say whether groups differ in each sample, but not as they do in the others.

        A category's levels have the same effects in all samples, and a measurement's vary smoothly.
        Groups whose numbers start again, or run on, have neither. The latter are lined up by rank.
        """
        rows, values = self._glance
        cell = renumber(self.cell[rows])
        first = np.unique(cell, return_index=True)[1]
        sample, place = self.sample[rows][first], renumber(self.codes[rows][first])
        if not self.is_mostly_shared:
            place = np.arange(len(first)) - np.searchsorted(sample, sample)
        means, sizes = _means(values, cell), np.bincount(cell)[:, None]
        noise = _Squares.of(values - means[cell], len(rows) - len(first))
        scores = means * np.sqrt(sizes)  # which vary as the noise does, if groups have no effect
        shared, own = _two_way(scores, place, len(self._counts))
        halves = (scores[sample % 2 == j] for j in (0, 1))
        in_each = np.max([_Squares.of(h, len(h) - 1).exceed(noise) for h in halves], axis=0)
        rough = (np.diff(scores, axis=0) ** 2).sum(axis=0) > (scores**2).sum(axis=0)  # ρ < 1/2
        related = min(shared.exceed(own).min(), own.exceed(shared).min()) < 0.01
        found = np.maximum(own.exceed(noise) / level, in_each / _NAMED) < 1
        return bool((found & rough).any() and not related)

    @cached_property
    def _resemblance(self) -> Floats:
        """Each column's p-value for the null that rows of one cell are no more alike than any."""
        rows, values = self._glance
        cell = renumber(self.cell[rows])
        means, n_cells = _means(values, cell)[cell], int(cell.max()) + 1
        between = _Squares.of(means, n_cells - len(self._counts))
        pvalues = between.exceed(_Squares.of(values - means, len(rows) - n_cells))
        return pvalues if self.sample.any() else pvalues / len(pvalues)

    @cached_property
    def _glance(self) -> tuple[Indices, Floats]:
        """Some rows, and their ranks, standardised within the samples."""
        rows = spread_rows(len(self.cell), MAX_ROWS)
        return rows, standardised(_ranks(self._table(rows)), renumber(self.sample[rows]))

    def _first_rows(self, among: Mask) -> Indices:
        """Return the rows of the lowest values, or of all that have many rows, as time allows."""
        rows = np.flatnonzero(among)
        sizes = np.bincount(self.codes[rows])
        last = max(np.searchsorted(sizes.cumsum(), MAX_ROWS), np.flatnonzero(sizes)[:_MANY][-1])
        rows = rows[self.codes[rows] <= last]
        return rows[spread_rows(len(rows), 5 * MAX_ROWS)]

    @cached_property
    def _names(self) -> list[str]:
        return some_columns([name for name in self.measured[0].names if name != self.name])

    def _table(self, rows: Indices) -> Table:
        return take_pooled([table.select(self._names) for table in self.measured], rows)


def candidates(
    columns: Mapping[str, Sequence[Column]],
    measured: Sequence[Table],
    sample: Codes,
    variables: Mapping[str, str],
) -> Iterator[CandidateKey]:
    """Yield the columns of text or whole numbers, those with a telling name first."""
    names = [n for n, parts in columns.items() if _may_identify(parts)]
    names = [name for name in names if (name,) != measured[0].names]
    telling = [name for name in names if identifier(name)]
    others = [n for n in names if n not in telling and len({*map(kind_of, columns[n])}) == 1]
    others *= bool(sample.any())
    if len(others) > _MOST_TRIED:
        others = [name for name in others if isinstance(columns[name][0], Labels)]
    for name in [*telling, *others][:_MOST_TRIED]:
        found = CandidateKey(name, columns[name], measured, sample, variables)
        if name in telling or not found.is_category:
            yield found


def check_positions(design: Design, columns: Mapping[str, Sequence[Column]]) -> None:
    """Refuse to pair by position rows that an identifier shows to be of different subjects."""
    for name, parts in columns.items() if design.partner is not None else ():
        named, text = identifier(name), all(isinstance(part, Labels) for part in parts)
        if not ((named or text) and _may_identify(parts)):
            continue
        a, b = np.split(_in_serial_order(parts), 2)
        a, b = a[known := (a >= 0) & (b >= 0)], b[known]
        unique = len(np.unique(a)) == len(np.unique(b)) == len(a) >= _FEWEST_PAIRS
        counters = not (named and named.noun) and all((np.diff(c) == 1).all() for c in (a, b))
        identifies = (unique or (named and named.subject)) and not counters
        if identifies and (n := np.count_nonzero(a != b)) and np.isin(a, b).mean() > 0.5:
            raise InputError(
                f"In {n:,} of {len(a):,} pairs the two rows differ in {name!r}, though the samples "
                f"share its values. Match the rows by it: paired={name!r} (--paired), with the "
                "same in `groups` if it repeats. If it names no subject, drop or rename it."
            )


def _may_identify(parts: Sequence[Column]) -> bool:
    numbers = [part for part in parts if not isinstance(part, Labels)]
    whole = all(kind_of(part) == "numbers" and is_whole(part) for part in numbers)
    return whole and not any(is_missing(part).all() for part in parts)


def _are_serial_numbers(column: Column) -> bool:
    """Say whether values are whole numbers, one name with a number in it, or hashes."""
    if not isinstance(column, Labels):
        return True
    levels = (column.levels[i] for i in np.flatnonzero(column.counts()))
    forms = {_SERIAL_PART.sub("#", level) for level in levels}
    return len(forms) == 1 and "#" in forms.pop()


def _in_serial_order(parts: Sequence[Column]) -> Codes:
    """Number the values of some columns together, with p9 before p10. A blank cell gets −1."""
    if not any(isinstance(part, Labels) for part in parts):
        values = np.concatenate([*map(np.asarray, parts)])
        known, codes = np.isfinite(values), np.full(len(values), -1)
        exact = 0 <= values[known].min() <= values[known].max() < 2**62
        codes[known] = renumber(values[known].astype(np.int64)) if exact else _dense(values[known])
        return codes
    labels = concatenate([p if isinstance(p, Labels) else as_written(p) for p in parts])
    levels = np.array(labels.levels, np.dtypes.StringDType())
    order = np.argsort(levels, kind="stable")
    order = order[np.argsort(np.strings.str_len(levels)[order], kind="stable")]
    order = order[labels.counts()[order] > 0]
    ranks = np.full(len(levels) + 1, -1)
    ranks[order] = np.arange(len(order))
    return ranks[labels.codes]


def _dense(values: Floats) -> Codes:
    return np.unique(values, return_inverse=True)[1]


def _ranks(table: Table) -> Floats:
    """Return each column's mid-ranks. A blank cell has the middle one."""
    found = np.empty((len(table), len(table.names)))
    for j, values in enumerate(map(as_numbers, table.columns.values())):
        known = ~np.isnan(values)
        found[:, j], found[known, j] = known.sum() / 2, mid_ranks(values[known])
    return found


def _means(values: Floats, sets: Codes) -> Floats:
    return add_by(values, sets) / np.bincount(sets)[:, None]


def _two_way(values: Floats, subject: Codes, n_samples: int) -> tuple[_Squares, _Squares]:
    """Split centred values into the subjects' part and the rest."""
    means, n = _means(values, subject)[subject], int(subject.max()) + 1
    left = values - means
    return _Squares.of(means, n - 1), _Squares.of(left, len(values) - n - n_samples + 1)
