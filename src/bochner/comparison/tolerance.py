"""Whether two samples are shown to be close, which "no difference found" does not say."""

from collections.abc import Callable, Sequence
from math import ceil
from typing import NamedTuple

import numpy as np

from bochner._errors import listing
from bochner.comparison.measured import Measured, measure
from bochner.embeddings.summary import ratio
from bochner.inference.estimate import Estimate
from bochner.instruments.distance import BiasedDistance, between_levels, between_numbers
from bochner.instruments.maps import Maps
from bochner.results.finding import Finding
from bochner.results.segments import in_words
from bochner.results.sizes import Distance
from bochner.results.units import Units, number, percent
from bochner.two_sample.question import Question
from bochner.two_sample.sums import Sums

_FOUR_IN_FIVE = 0.84  # Φ⁻¹(0.8), so that the rows that are asked for settle it that often
_FEW_UNITS = 6  # in a sample's part of a cell, below which its variance is too unsure
_MOST_TIMES = 1000  # as many rows; beyond it, the distance is as good as equal to the tolerance


class Closeness(NamedTuple):
    """The answer, each column's part in it with the gravest first, and a few sentences."""

    within: bool | None
    distances: tuple[Distance, ...]
    description: str


class _Judged(NamedTuple):
    """How many `times` the rows would settle a distance, and whether it `seems_within`."""

    distance: Distance
    times: float
    seems_within: bool


def judge_closeness(
    sums: Sums,
    maps: Maps,
    question: Question,
    rng: np.random.Generator,
    findings: Sequence[Finding] = (),
    alpha: float | None = None,
) -> Closeness:
    """All distances must be shown inside, each at alpha; or one outside, at its share of alpha."""
    if not (question.tolerance and sums.values.parts[1].n_rows):  # a period may be only a count
        return Closeness(None, (), "")
    found = [
        [(name, each._replace(cells=()), _distance(each), tolerance) for each in ways]
        for name, ways, tolerance in measure(sums, maps, question, findings, rng)
    ]
    n_tests = sum(map(len, found))
    judged = [
        max((_judge(*each, alpha or question.alpha, n_tests) for each in ways), key=_gravity)
        for ways in found
    ]
    judged.sort(key=_gravity, reverse=True)
    distances = tuple(each.distance for each in judged)
    if distances[0].within and (pair := _changed_relation(sums, findings, distances)):
        text = (
            f"It is not shown that they are within the tolerance. Each column alone is, but the "
            f"relation of {pair[0]!r} and {pair[1]!r} has changed by more than it allows."
        )
        return Closeness(None, distances, text)
    return Closeness(distances[0].within, distances, _describe(judged, sums))


def _changed_relation(
    sums: Sums, findings: Sequence[Finding], distances: Sequence[Distance]
) -> tuple[str, ...]:
    """Name two columns whose correlation has changed by more than their tolerances allow.

    Moves of t and u standard deviations change it by about t + u at most (Cauchy and Schwarz).
    Changing the level of a share t of the rows takes away up to 2t.
    """
    numeric, room = sums.features.encoding.numeric, {}
    for each in distances:
        if each.kind == "levels":
            room[each.column] = 2 * each.tolerance
        elif each.kind == "values" and each.column in numeric:
            j = numeric.index(each.column)
            sd = sums.features.encoding.scale[j] * sums.values.moments(j)[1][0] ** 0.5
            room[each.column] = each.tolerance / max(sd, 1e-300)
    for found in (each for top in findings for each in (top, *top.echoes)):
        if found.kind != "dependence" or not room.keys() >= {*found.columns}:
            continue
        size = found.size
        if sums.rows and sums.differences:  # its size may be that of a change within pairs
            if not {*found.columns}.issubset(numeric):
                continue
            c = sums.covariances({n: np.asarray(sums.rows.column(n)) for n in found.columns})
            size = np.ptp(ratio(c[:, 0, 1], np.sqrt(c[:, 0, 0] * c[:, 1, 1])))
        if abs(size) > sum(room[name] for name in found.columns):
            return found.columns
    return ()


def _distance(column: Measured) -> BiasedDistance:
    """Average the cells' distances. That is the distance if rows can move only within their cell.

    Chance alone gives a cell a distance, and that does not average out. So each has its bias taken
    at the most, which is a standard error, and at the whole distance if its units are few.
    """
    found = [*map(between_numbers if column.kind == "values" else between_levels, column.cells)]
    if len(found) == 1:
        return found[0]
    values, errors, biases, one_row, freedom = np.transpose(
        [
            (d.value, d.standard_error, bias, row, d.clusters.degrees_of_freedom)
            for d, bias, row in found
        ]
    )
    biases = np.where(freedom + 1 < _FEW_UNITS, values, biases * np.sqrt(np.pi / 2))
    errors = column.shares * errors
    error, freedom = (
        (np.linalg.norm(errors), freedom.sum())
        if column.independent
        else (errors.sum(), column.shares @ freedom)
    )
    estimate = Estimate.with_error(float(column.shares @ values), error, freedom)
    return BiasedDistance(
        estimate, float(column.shares @ biases), float(max(column.shares * one_row))
    )


def _judge(
    name: str,
    column: Measured,
    found: BiasedDistance,
    tolerance: Estimate,
    alpha: float,
    n_tests: int,
) -> _Judged:
    limit, clusters, n_tests = (
        float(tolerance.value),
        found.estimate.clusters,
        n_tests * column.n_segments,
    )
    # Standard errors are added, which is safe however the two are correlated.
    value = found.estimate.value
    error = float(found.estimate.standard_error + tolerance.standard_error)
    estimate = Estimate.with_error(value, error, clusters.degrees_of_freedom)
    bias = found.bias + clusters.quantile(1 - alpha / n_tests) * column.error
    low, high = found._replace(estimate=estimate, bias=bias).limits(alpha / n_tests, alpha)
    low, high = max(low - column.blur, 0.0), high + column.blur
    within = True if high <= limit else False if low > limit else None

    likeliest = max(value - found.bias, 0)
    margin = (high - likeliest if likeliest < limit else likeliest - low) + _FOUR_IN_FIVE * error
    times = np.clip(margin / (abs(limit - likeliest) or 1e-100), 1.1, _MOST_TIMES) ** 2
    interval = (low, high) if column.kind == "values" else (min(low, 1.0), min(high, 1.0))
    distance = Distance(
        name, column.kind, value, interval, limit, within, dict(column.segment or {})
    )
    return _Judged(distance, float(times), likeliest < limit)


def _gravity(judged: _Judged) -> tuple[int, float]:
    each = judged.distance
    relative = each.interval[each.within is not False] / (each.tolerance or 1e-300)
    return [True, None, False].index(each.within), relative


def _describe(judged: Sequence[_Judged], sums: Sums) -> str:
    first, *others = (each.distance for each in judged)
    amount = _in_words(first, sums.units(first.column))
    subject = "the gaps in " * (first.kind == "missing") + repr(first.column)
    subject += f", {in_words(first.segment, sums.details_of_segments)}," if first.segment else ""
    limits = f"{amount(*first.interval)}, against a tolerance of {amount(first.tolerance)}"
    if first.within is False:
        outside = {d.column: d for d in others if d.within is False and d.column != first.column}
        also = f" Also outside: {listing(outside, 3)}." if outside else ""
        return f"They are not within the tolerance. In {subject} the distance is {limits}.{also}"
    if first.within:
        text = (
            f"They are within the tolerance. Nearest to it is {subject.rstrip(',')}, at {limits}."
        )
    else:
        text = (
            f"It is not settled whether they are within the tolerance. In {subject} the distance "
            f"is {limits}. {_rows_needed(judged, sums)}"
        )
    if len(sums.features.encoding.names) == 1:
        return text
    covered = len({each.distance.column for each in judged})
    return f"{text} This covers {covered:,} column(s), each alone, and not how they vary together."


def _rows_needed(judged: Sequence[_Judged], sums: Sums) -> str:
    """One column that is outside settles it; otherwise all must be shown inside."""
    unsettled = [each for each in judged if each.distance.within is None]
    outside = (each.times for each in unsettled if not each.seems_within)
    times = min(outside, default=max(each.times for each in unsettled))
    if times >= _MOST_TIMES:
        return "It lies too near the tolerance to be settled."
    n, k = (number(ceil(times * part.n_rows), 2) for part in sums.sources[0].parts)
    if sums.random_groups.paired and n == k:
        return f"About {n} pairs would settle it."
    return f"About {n} and {k} rows would settle it."


def _in_words(each: Distance, units: Units) -> Callable[..., str]:
    if each.kind == "values":
        return units.amount
    return lambda *shares: f"{' to '.join(map(percent, shares))} of rows"
