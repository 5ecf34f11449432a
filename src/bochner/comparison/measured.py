"""Each column of a comparison as two `Sides`, beside its tolerance: from rows or from sketches."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bochner._arrays import Floats
from bochner._errors import InputError
from bochner.data.columns import Labels, concatenate, is_missing
from bochner.data.table import find_all
from bochner.inference.estimate import Estimate
from bochner.instruments.maps import Allowance, ColumnMap, Maps
from bochner.instruments.sides import Pooled, Side, Sides
from bochner.two_sample.question import Question
from bochner.two_sample.sums import Sums


class Measured(NamedTuple):
    """A column's two samples, and how far a fitted map may `error`, or a sketch's cells `blur`."""

    kind: str
    sides: Sides
    error: float = 0.0
    blur: float = 0.0


def measure(
    sums: Sums, maps: Maps, question: Question, rng: np.random.Generator
) -> Iterator[tuple[str, Measured, Estimate]]:
    """Yield each column's values, and its gaps if it has any, with their tolerances."""
    reader = _Rows(sums, maps, question, rng) if sums.rows else _Sketched(sums, maps, question)
    given: Any = question.tolerance
    in_units = isinstance(given, Mapping)
    for name, amount in _amounts(given, reader.names).items():
        values, share = reader.values(name), amount
        tolerance = Estimate.with_error(amount, 0.0)
        if values.kind == "values" and len(values.sides.a.values):
            sd = _sd_of_a(reader.reference(name), values.sides)
            if in_units:
                share = amount / (sd.value or 1)
            else:
                tolerance = amount * sd
        if values.sides.n_random_groups:
            yield name, values, tolerance
        if gaps := reader.gaps(name):
            yield name, Measured("missing", gaps), Estimate.with_error(share, 0.0)


def _amounts(tolerance: Any, names: tuple[str, ...]) -> dict[str, float]:
    if not isinstance(tolerance, Mapping):
        return dict.fromkeys(names, tolerance)
    return {
        n: size for key, size in tolerance.items() for n in find_all(names, key, "What is compared")
    }


def _sd_of_a(as_given: Side, sides: Sides) -> Estimate:
    return sides.of_a(as_given.moments()[1].exp() * bool(np.ptp(as_given.values)))


class _Rows:
    def __init__(
        self, sums: Sums, maps: Maps, question: Question, rng: np.random.Generator
    ) -> None:
        assert sums.rows is not None
        self.tables, self.names = [*sums.rows.tables.values()], sums.rows.columns
        self.pooled = Pooled.of(sums.rows.design, sums.random_groups, question.engine)
        self.maps, self.rng = maps, rng

    def values(self, name: str) -> Measured:
        x, y = (table[name] for table in self.tables)
        if isinstance(pooled := concatenate([x, y]), Labels):
            codes = np.where(pooled.codes < 0, np.nan, pooled.codes)
            return Measured("levels", self.pooled.sides(*np.split(codes, [len(x)])))
        if not isinstance(own := self.maps.get(name), ColumnMap):
            return Measured("values", self.pooled.sides(*np.split(pooled, [len(x)])))
        pair, error = own.left(self.pooled, self.rng)
        return Measured("values", self.pooled.sides(*pair), error)

    def reference(self, name: str) -> Side:
        return self.pooled.sides(*(np.asarray(table[name]) for table in self.tables)).a

    def gaps(self, name: str) -> Sides | None:
        x, y = (1.0 * is_missing(table[name]) for table in self.tables)
        return self.pooled.sides(x, y) if x.any() or y.any() else None


class _Sketched:
    """A sketch's cells stand in for its rows, as weighted points."""

    def __init__(self, sums: Sums, maps: Maps, question: Question) -> None:
        self.sums, self.maps, self.engine = sums, maps, question.engine
        self.names = sums.features.encoding.names
        totals = [part.weight.sum() for part in sums.values.parts]
        self.n_rows = totals / sums.values.max_weights(sums.random_groups)

    def values(self, name: str) -> Measured:
        n_rows = self.n_rows * (1 - self.sums.missing_shares(name))
        if name in self.sums.features.encoding.levels:
            shares = self.sums.level_shares(name)[1]
            return Measured("levels", self._sides(np.indices(shares.shape)[1], shares, n_rows))
        if np.isnan((profile := self.sums.profile(name)).rounded).any():
            raise InputError("This sketch is too coarse for `tolerance`. Sketch the data again.")
        points = np.hstack([profile.means - profile.sds, profile.means + profile.sds])
        own = self.maps.get(name, Allowance(frozenset()))
        assert isinstance(own, Allowance)
        points[1] -= own.shift
        sides = self._sides(points, np.tile(profile.shares / 2, 2), n_rows)
        return Measured("values", sides, own.error, float(np.sum(profile.shares * profile.sds)))

    def reference(self, name: str) -> Side:
        return self.values(name).sides.a

    def gaps(self, name: str) -> Sides | None:
        shares = np.c_[1 - (missing := self.sums.missing_shares(name)), missing]
        return self._sides(np.indices((2, 2))[1], shares, self.n_rows) if missing.any() else None

    def _sides(self, points: Floats, shares: Floats, n_rows: Floats) -> Sides:
        a, b = (
            Side.of(own[w > 0], np.arange(np.sum(w > 0)), int(np.sum(w > 0)), w[w > 0], self.engine)
            for own, w in zip(points, shares, strict=True)
        )
        counts = np.append(a.weight * n_rows[0], b.weight * n_rows[1])
        return replace(Sides(a, b), counts=counts)
