"""Whether two samples are shown to be close, which "no difference found" does not say."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from bochner._errors import InputError, listing
from bochner.comparison.allowed import Allowed
from bochner.comparison.evidence import Evidence
from bochner.comparison.question import Question
from bochner.comparison.units import Units, number, percent
from bochner.data.columns import Labels, concatenate, is_missing
from bochner.data.table import Table, find_all
from bochner.inference.combine import Floats
from bochner.instruments.distance import between_levels, between_numbers
from bochner.instruments.sides import Mean, Pooled, Side, Sides

_MOST_TIMES = 1000  # as many rows; beyond it, the distance is as good as equal to the tolerance


@dataclass(frozen=True)
class Distance:
    """How far apart the samples are in one column.

    Attributes
    ----------
    kind
        "values": Wasserstein's distance in the column's units, which is how far a value has to move
        on average, and so bounds the shift of the mean. "levels" or "missing": the share of rows
        that would have to change their level, or whether they have a value.
    distance, interval, tolerance
        The estimate, which chance makes too high; its confidence limits; and what is tolerated.
    within
        True or False if the limits settle it, and otherwise None.
    """

    column: str
    kind: str
    distance: float
    interval: tuple[float, float]
    tolerance: float
    within: bool | None


class Closeness(NamedTuple):
    """The answer, each column's part in it with the gravest first, and a few sentences."""

    within: bool | None
    distances: tuple[Distance, ...]
    description: str


class _Measured(NamedTuple):
    """A column's two samples, the tolerance with its terms, and how far a fit or a grid may err."""

    name: str
    kind: str
    sides: Sides
    tolerance: Mean
    error: float = 0.0
    blur: float = 0.0


def judge_closeness(
    evidence: Evidence, allowed: Allowed | None, question: Question, rng: np.random.Generator
) -> Closeness:
    """All columns must be shown inside, each at alpha; or one outside, at its share of alpha."""
    measured = [*_measure(evidence, allowed, question, rng)]
    judged = [_judge(each, question.alpha, len(measured)) for each in measured]
    judged.sort(key=lambda pair: _gravity(pair[0]), reverse=True)
    distances = tuple(distance for distance, _ in judged)
    within, first = distances[0].within, distances[0]
    amount = _wording(first, evidence.units(first.column))
    subject = {"missing": f"the gaps in {first.column!r}"}.get(first.kind, repr(first.column))
    limits = f"{amount(*first.interval)}, against a tolerance of {amount(first.tolerance)}"
    if within is None:
        open_ones = [(d, times) for d, times in judged if d.within is None]
        outside = [times for d, times in open_ones if times < 0]
        times = -max(outside) if outside else max(times for _, times in open_ones)
        n, k = (number(ceil(times * part.n_rows), 2) for part in evidence.sources[0].parts)
        cure = f"About {n} and {k} rows would settle it"
        cure = cure if times < _MOST_TIMES else "It lies too near the tolerance to be settled"
        text = f"It is not settled whether they are within the tolerance: the distance in {subject} is {limits}. {cure}."
    elif within:
        text = (
            f"They are within the tolerance. Nearest to it is the distance in {subject}: {limits}."
        )
    else:
        others = [d.column for d in distances[1:] if d.within is False and d.column != first.column]
        also = f" So is that in {listing(dict.fromkeys(others), 3)}." if others else ""
        text = f"They are not within the tolerance. The distance in {subject} is outside it: {limits}.{also}"
    covered = len({distance.column for distance in distances})
    if within is not False and len(evidence.features.encoding.names) > 1:
        text += f" This covers {covered:,} column(s), each alone, and not how they vary together."
    return Closeness(within, distances, text)


def _gravity(each: Distance) -> tuple[int, float]:
    relative = each.interval[each.within is not False] / (each.tolerance or 1e-300)
    return [True, None, False].index(each.within), relative


def _wording(each: Distance, units: Units) -> Callable[..., str]:
    if each.kind == "values":
        return units.amount
    return lambda *shares: f"{' to '.join(percent(min(s, 1)) for s in shares)} of rows"


def _judge(each: _Measured, alpha: float, n_tests: int) -> tuple[Distance, float]:
    """Also return how many times the rows would settle it: negative if it seems to be outside."""
    sides, tolerance = each.sides, float(each.tolerance.value)
    between = between_numbers if each.kind == "values" else between_levels
    found = between(sides)
    unsure = float(np.linalg.norm(sides.errors(each.tolerance.terms)))
    found = found._replace(error=found.error + unsure)
    above, below = sides.quantile(1 - alpha), sides.quantile(1 - alpha / n_tests)
    low, high = found._replace(bias=found.bias + below * each.error).bounds(above, below)
    low, high = max(low - each.blur, 0.0), high + each.blur
    within = True if high <= tolerance else False if low > tolerance else None
    likeliest = max(found.distance - found.bias, 0)
    margin = (high - likeliest if likeliest < tolerance else likeliest - low) + ndtri(
        0.8
    ) * found.error
    times = min(max(margin / (abs(tolerance - likeliest) or 1e-100), 1.1), _MOST_TIMES) ** 2
    distance = Distance(each.name, each.kind, found.distance, (low, high), tolerance, within)
    return distance, float(times if likeliest < tolerance else -times)


def _measure(
    evidence: Evidence, allowed: Allowed | None, question: Question, rng: np.random.Generator
) -> Iterator[_Measured]:
    reader = (
        _Rows(evidence, allowed, question, rng) if evidence.rows else _Sketched(evidence, question)
    )
    for name, amount in _amounts(question.tolerance, reader.names).items():
        kind, sides, error, blur = reader.values(name)
        share, filled = amount or float(question.tolerance), sides.n_buckets > 0  # type: ignore[arg-type]
        none = np.zeros(len(sides.a.weight) + len(sides.b.weight))
        if kind == "values" and len(sides.a.values):
            log_sd = reader.reference(name).moments()[1]
            sd = float(np.exp(log_sd.value)) * bool(np.ptp(sides.a.values))
            in_sds = Mean(share * sd, share * sd * np.pad(log_sd.terms, (0, len(sides.b.weight))))
            tolerance = in_sds if amount is None else Mean(amount, none)
            share = float(tolerance.value / sd) if sd else share
        else:
            tolerance = Mean(share, none)
        if filled:
            yield _Measured(name, kind, sides, tolerance, error, blur)
        if gaps := reader.gaps(name):
            none = np.zeros(len(gaps.a.weight) + len(gaps.b.weight))
            yield _Measured(name, "missing", gaps, Mean(share, none))


def _amounts(tolerance: Any, names: tuple[str, ...]) -> dict[str, float | None]:
    """Return each column's own amount, or None for the one that all share."""
    if not isinstance(tolerance, Mapping):
        return dict.fromkeys(names)
    known = Table(dict.fromkeys(names, np.empty(0)), 0)
    return {
        n: size for key, size in tolerance.items() for n in find_all(known, key, "What is compared")
    }


class _Rows:
    def __init__(
        self,
        evidence: Evidence,
        allowed: Allowed | None,
        question: Question,
        rng: np.random.Generator,
    ) -> None:
        assert evidence.rows is not None
        self.tables, self.names = [*evidence.rows.tables.values()], evidence.rows.columns
        self.pooled = Pooled.of(evidence.rows.design, evidence.buckets, question.engine)
        self.adjusted, self.rng = allowed.columns if allowed else {}, rng

    def values(self, name: str) -> tuple[str, Sides, float, float]:
        x, y = (table[name] for table in self.tables)
        if isinstance(pooled := concatenate([x, y]), Labels):
            codes = np.where(pooled.codes < 0, np.nan, pooled.codes)
            return "levels", self.pooled.sides(*np.split(codes, [len(x)])), 0.0, 0.0
        pair, error = np.split(pooled, [len(x)]), 0.0
        if name in self.adjusted:
            pair, error = self.adjusted[name].left(self.pooled, self.rng)  # type: ignore[assignment]
        return "values", self.pooled.sides(*pair), error, 0.0

    def reference(self, name: str) -> Side:
        return self.pooled.sides(*(np.asarray(table[name]) for table in self.tables)).a

    def gaps(self, name: str) -> Sides | None:
        x, y = (1.0 * is_missing(table[name]) for table in self.tables)
        return self.pooled.sides(x, y) if x.any() or y.any() else None


class _Sketched:
    """A sketch's cells stand in for its rows, as weighted points."""

    def __init__(self, evidence: Evidence, question: Question) -> None:
        if evidence.features.encoding.numeric and not evidence.features.grids:
            raise InputError(
                "A sketch of format 1 cannot serve `tolerance`. Sketch the data again."
            )
        self.evidence, self.engine = evidence, question.engine
        self.names = evidence.features.encoding.names
        # Nothing bounds how weights go with values here, so weighted rows count for a quarter.
        self.n_rows = np.array(
            [p.effective_rows / (1 if p.weights is None else 4) for p in evidence.values.parts]
        )

    def values(self, name: str) -> tuple[str, Sides, float, float]:
        n_rows = self.n_rows * (1 - self._missing(name))
        if name in self.evidence.features.encoding.levels:
            shares = self.evidence.level_shares(name)[1]
            return "levels", self._sides(np.indices(shares.shape)[1], shares, n_rows), 0.0, 0.0
        profile = self.evidence.profile(name)
        points = np.hstack([profile.means - profile.sds, profile.means + profile.sds])
        sides = self._sides(points, np.tile(profile.shares / 2, 2), n_rows)
        return "values", sides, 0.0, float(np.sum(profile.shares * profile.sds))

    def reference(self, name: str) -> Side:
        return self.values(name)[1].a

    def gaps(self, name: str) -> Sides | None:
        shares = np.c_[1 - (missing := self._missing(name)), missing]
        return self._sides(np.indices((2, 2))[1], shares, self.n_rows) if missing.any() else None

    def _missing(self, name: str) -> Floats:
        evidence = self.evidence
        if not any(source.has("missing") for source in evidence.shown):
            return np.zeros(2)
        j = evidence.gap_columns.index(name)
        return np.array(
            [part.mean("missing", [j])[0, 0] for part in evidence.source("missing").parts]
        )

    def _sides(self, points: Floats, shares: Floats, n_rows: Floats) -> Sides:
        a, b = (
            Side.of(own[w > 0], np.arange(np.sum(w > 0)), int(np.sum(w > 0)), w[w > 0], self.engine)
            for own, w in zip(points, shares, strict=True)
        )
        counts = np.append(a.weight * n_rows[0], b.weight * n_rows[1])
        return replace(Sides(a, b), counts=counts)
