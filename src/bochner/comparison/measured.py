"""Each column of a comparison as two `Sides`, beside its tolerance: from rows or from sketches."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from bochner._arrays import Codes, Floats
from bochner._errors import InputError
from bochner.data.columns import Labels, is_missing
from bochner.data.table import find_all
from bochner.design.partitions import Partition
from bochner.inference.estimate import Estimate
from bochner.inference.random_groups import split_by
from bochner.instruments.maps import Allowance, ColumnMap, Maps
from bochner.instruments.sides import Pooled, Side, Sides
from bochner.results.finding import Finding, Segment
from bochner.two_sample.level_sums import partitions_of
from bochner.two_sample.local import cells_of
from bochner.two_sample.question import Question
from bochner.two_sample.sums import Sums

_SCANNED = 10**6  # segments, which a search among conjunctions is taken to have chosen from
_ROWS_PER_CUBE = 24  # bins grow as the cube root of the rows, as a histogram's do: 4 at 1,500 rows
_CLUSTERS = 256  # in a cell; a bound on time


class Measured(NamedTuple):
    """A column's two samples in some `cells` of like rows, which count by their `shares`.

    Attributes
    ----------
    error, blur
        How far a fitted map may err, and a sketch's cells.
    independent
        Whether no unit has rows in two cells.
    segment, n_segments
        The rows, unless they are all, and from how many sets they were chosen.
    """

    kind: str
    cells: Sequence[Sides]
    shares: Floats = np.ones(1)
    error: float = 0.0
    blur: float = 0.0
    independent: bool = True
    segment: Segment | None = None
    n_segments: int = 1


def measure(
    sums: Sums,
    maps: Maps,
    question: Question,
    findings: Sequence[Finding],
    rng: np.random.Generator,
) -> Iterator[tuple[str, Iterable[Measured], Estimate]]:
    """Yield each column's values, and its gaps if it has any, with their tolerances.

    Each is measured in all rows, among like rows, and in any segment that has a finding.
    """
    reader = _Rows(sums, maps, question, rng) if sums.rows else _Sketched(sums, maps, question)
    given: Any = question.tolerance
    in_units = isinstance(given, Mapping)
    local = [each for top in findings for each in (top, *top.echoes) if each.segment]
    for name, amount in amounts_of(given, reader.names).items():
        segments = [each.segment for each in local if each.columns == (name,)]
        whole, share = next(values := reader.values(name, segments)), amount
        (sides,), tolerance = whole.cells, Estimate.with_error(amount, 0.0)
        if whole.kind == "values" and len(sides.a.values):
            sd = _sd_of_a(reader.reference(name), sides)
            if in_units:
                share = amount / (sd.value or 1)
            else:
                tolerance = amount * sd
        if sides.n_random_groups:
            yield name, [whole, *values], tolerance
        if gaps := [*reader.gaps(name, segments)]:
            yield name, gaps, Estimate.with_error(share, 0.0)


def amounts_of(tolerance: Any, names: tuple[str, ...]) -> dict[str, float]:
    if not isinstance(tolerance, Mapping):
        return dict.fromkeys(names, tolerance)
    return {
        n: size for key, size in tolerance.items() for n in find_all(names, key, "What is compared")
    }


def _sd_of_a(as_given: Side, sides: Sides) -> Estimate:
    return sides.of_a(as_given.moments()[1].exp() * bool(np.ptp(as_given.values)))


def _of_cells(whole: Measured, cells: Sequence[Sides], totals: Floats) -> Iterator[Measured]:
    """Give cells Mantel and Haenszel's weights, from their two samples' `totals`."""
    shares = totals.prod(axis=1) / totals.sum(axis=1).clip(1e-300)
    shares = shares * [each.n_random_groups > 0 for each in cells]
    if (used := shares > 0).any():
        yield whole._replace(cells=[*compress(cells, used)], shares=shares[used] / shares.sum())


class _Rows:
    def __init__(
        self, sums: Sums, maps: Maps, question: Question, rng: np.random.Generator
    ) -> None:
        assert sums.rows is not None
        self.rows, self.names, self.maps, self.rng = sums.rows, sums.rows.columns, maps, rng
        self.pooled = Pooled.of(sums.rows.design, sums.random_groups, question.engine)
        self.searched = self.averaged = [*sums.rows.partitions()]
        self.searched = self.searched + [each[:2] for each in partitions_of(sums.rows)]
        if (z := sums.rows.covariates) is not None:  # small cells could never be shown to be close
            n_bins = max(2, round((min(sums.rows.n_rows) / _ROWS_PER_CUBE) ** (1 / 3)))
            self.averaged = [Partition.by(z.select([name]), n_bins) for name in z.names]

    def values(self, name: str, segments: Sequence[Segment]) -> Iterator[Measured]:
        if isinstance(column := self.rows.column(name), Labels):
            codes = np.where(column.codes < 0, np.nan, column.codes)
            return self._measured(Measured("levels", ()), codes, codes, segments)
        if not isinstance(own := self.maps.get(name), ColumnMap):
            residuals = self.rows.residuals.get(name, column)
            return self._measured(Measured("values", ()), column, residuals, segments)
        pair, error = own.left(self.pooled, self.rng)
        left = np.append(*pair)
        return self._measured(Measured("values", (), error=error), left, left, segments)

    def reference(self, name: str) -> Side:
        return self.pooled.sides(*(np.asarray(t[name]) for t in self.rows.tables.values())).a

    def gaps(self, name: str, segments: Sequence[Segment]) -> Iterator[Measured]:
        if (gaps := 1.0 * is_missing(self.rows.column(name))).any():
            yield from self._measured(Measured("missing", ()), gaps, gaps, segments)

    def _measured(
        self, whole: Measured, values: Floats, residuals: Floats, segments: Sequence[Segment]
    ) -> Iterator[Measured]:
        """Among like rows, `residuals` are as far apart as the values, and vary less."""
        yield whole._replace(cells=[self.pooled.sides(*self.rows.by_table(values))])
        for _, cell in self.averaged:
            yield from self._within(whole, residuals, split_by(np.arange(len(cell)), cell))
        n_segments = sum(len(partition.runs) for partition, _ in self.searched)
        for segment in segments:
            listed = any(each.cells_of(segment) is not None for each, _ in self.searched)
            chosen = whole._replace(segment=segment, n_segments=n_segments if listed else _SCANNED)
            yield from self._within(chosen, residuals, [np.flatnonzero(self.rows.rows_in(segment))])

    def _within(self, whole: Measured, values: Floats, cells: list[Codes]) -> Iterator[Measured]:
        design, found, n_units = self.rows.design, [], 0
        for rows in cells:
            sides = []
            for own in (rows[design.sample[rows] == j] for j in (0, 1)):
                units, unit = np.unique(design.unit[own], return_inverse=True)
                weight = None if design.weight is None else design.weight[own]
                n, n_units = min(len(units), _CLUSTERS), n_units + len(units)
                sides.append(Side.of(values[own], unit % _CLUSTERS, n, weight, self.pooled.engine))
            found.append(Sides(sides[0], sides[1]))
        totals = np.array([[each.a.weight.sum(), each.b.weight.sum()] for each in found])
        return _of_cells(whole._replace(independent=n_units <= sum(design.n_units)), found, totals)


class _Sketched:
    """A sketch's cells stand in for its rows, as weighted points."""

    def __init__(self, sums: Sums, maps: Maps, question: Question) -> None:
        self.sums, self.maps, self.engine = sums, maps, question.engine
        self.names = sums.features.encoding.names
        totals = [part.weight.sum() for part in sums.values.parts]
        self.n_rows = np.array([part.effective_rows for part in sums.values.parts])
        if sums.random_groups.unit_weights is not None:  # which periods lack
            self.n_rows = totals / sums.values.max_weights(sums.random_groups)
        self.strata = [_Sketched(each, maps, question) for each in sums.strata]

    def values(self, name: str, segments: Sequence[Segment]) -> Iterator[Measured]:
        return self._measured(lambda reader: reader._values(name), segments)

    def reference(self, name: str) -> Side:
        return self._values(name).cells[0].a

    def gaps(self, name: str, segments: Sequence[Segment]) -> Iterator[Measured]:
        if self.sums.missing_shares(name).any():
            yield from self._measured(lambda reader: reader._gaps(name), segments)

    def _measured(
        self, read: Callable[["_Sketched"], Measured], segments: Sequence[Segment]
    ) -> Iterator[Measured]:
        yield (whole := read(self))
        if not self.strata:
            return
        each = [*map(read, self.strata)]
        totals = np.array([[p.weight.sum() for p in s.sums.values.parts] for s in self.strata])
        yield from _of_cells(whole, [own.cells[0] for own in each], totals)
        for segment, own in zip(cells_of(self.sums.sources)[0].partition.cells, each, strict=True):
            if segment in segments:
                yield own._replace(segment=segment, n_segments=len(each))

    def _values(self, name: str) -> Measured:
        n_rows = self.n_rows * (1 - self.sums.missing_shares(name))
        if name in self.sums.features.encoding.levels:
            shares = self.sums.level_shares(name)[1]
            return Measured("levels", [self._sides(np.indices(shares.shape)[1], shares, n_rows)])
        if np.isnan((profile := self.sums.profile(name)).rounded).any():
            raise InputError("This sketch is too coarse for `tolerance`. Sketch the data again.")
        points = np.hstack([profile.means - profile.sds, profile.means + profile.sds])
        own = self.maps.get(name, Allowance(frozenset()))
        assert isinstance(own, Allowance)
        points[1] -= own.shift
        sides = self._sides(points, np.tile(profile.shares / 2, 2), n_rows)
        blur = float(np.sum(profile.shares * profile.sds))
        return Measured("values", [sides], error=own.error, blur=blur)

    def _gaps(self, name: str) -> Measured:
        shares = np.c_[1 - (missing := self.sums.missing_shares(name)), missing]
        return Measured("missing", [self._sides(np.indices((2, 2))[1], shares, self.n_rows)])

    def _sides(self, points: Floats, shares: Floats, n_rows: Floats) -> Sides:
        a, b = (
            Side.of(own[w > 0], np.arange(np.sum(w > 0)), int(np.sum(w > 0)), w[w > 0], self.engine)
            for own, w in zip(points, shares, strict=True)
        )
        counts = np.append(a.weight * n_rows[0], b.weight * n_rows[1])
        return replace(Sides(a, b), counts=counts)
