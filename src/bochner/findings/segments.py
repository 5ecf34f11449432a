"""The findings in segments that the search has found, and their place among those of all rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from bochner._arrays import Floats
from bochner._errors import listing
from bochner.data.table import About
from bochner.design.problem import Problem
from bochner.embeddings.grid import Grid
from bochner.findings import columns
from bochner.findings.kind import NOISE_COULD, Change, Draft, FindingKind, change_in_share
from bochner.results.finding import Segment
from bochner.results.segments import in_words
from bochner.results.units import Units, percent
from bochner.segments.verification import Discovery
from bochner.two_sample.profiles import Profile
from bochner.two_sample.ranks import EDGES_OF_ROWS

share = FindingKind("share", caveat=NOISE_COULD, adjustable=False)
"""The change in the share of rows that a segment has."""

Measured = tuple[FindingKind, Change]


def drafts_of(problem: Problem, discoveries: Iterable[Discovery]) -> list[Draft]:
    """Measure each discovery, and keep the best evidence for each kind, column and segment."""
    details = {**problem.details, **(problem.covariates.details if problem.covariates else {})}
    n, k = problem.design.n_units
    drafts: dict[tuple[object, ...], Draft] = {}
    for found in sorted(discoveries, key=lambda each: -abs(each.z)):
        outcome = found.outcome
        kind, change = _MEASURES[outcome.aspect](
            found, problem, Units(details.get(outcome.column, About()))
        )
        if kind is not share:
            n_rows = int(found.inside[problem.n_rows[0] :].sum())
            change = placed(change, found.segment, details, n_rows)
        names = tuple(found.segment) if kind is share else (outcome.column,)
        change = change._replace(segment=found.segment)
        strength = abs(found.z) * (1 / n + 1 / k) ** 0.5
        draft = Draft(
            kind, names, change, found.signal, found.pvalue, strength, parts=found.confined
        )
        drafts.setdefault((names, kind, *found.segment.items()), draft)
    return [*drafts.values()]


def placed(change: Change, segment: Segment, details: Mapping[str, About], n_rows: int) -> Change:
    """Say in which rows a change is, and how many of them B has."""
    return change._replace(
        clause=lambda sides: (
            f"{in_words(segment, details, n_rows, sides[1])}, {change.clause(sides)}"
        )
    )


def change_in_rows_of(
    segment: Segment, details: Mapping[str, About], shares: Floats, counts: Sequence[int] = ()
) -> Change:
    """The change in the share of rows that a segment has."""
    where, numbers = in_words(segment, details), [f" ({n:,})" for n in counts] or ["", ""]

    def clause(sides: Sequence[str]) -> str:
        a, b = (f"{percent(shares[j])} of {sides[j]}{numbers[j]}" for j in (0, 1))
        return f"the rows {where} are {a} and {b}"

    return change_in_share("", shares)._replace(clause=clause)


def _values(found: Discovery) -> Floats:
    return found.outcome.values[found.contrast.rows].astype(np.float64).clip(-1e100, 1e100)


def _beside(found: Discovery) -> str:
    """Say what a residual is of."""
    others = [name for name in found.outcome.predictors if name and name not in found.segment]
    return f", given {listing(others, 3)}," if others else ""


def _profile(found: Discovery, problem: Problem) -> Profile:
    rows, sample = found.contrast.rows, found.contrast.design.sample
    values, weight = np.asarray(problem.column(found.outcome.column))[rows], found.contrast.weight
    grid = Grid.fit(values, EDGES_OF_ROWS)
    sums = [grid.count(values[sample == j], weight[sample == j]) for j in (0, 1)]
    return Profile.of(grid, sums, np.bincount(sample).astype(float))


def _location(found: Discovery, problem: Problem, units: Units) -> Measured:
    name, values = found.outcome.column, _values(found)
    if factor := _profile(found, problem).factor():
        return columns.unit, columns.change_in_unit(name, factor)
    with np.errstate(all="ignore"):
        limits = found.contrast.means(values).limits()
    sd = np.mean(found.contrast.means(found.contrast.squared_deviations(values))[:2]) ** 0.5
    size, interval = float(limits.difference), (float(limits.low), float(limits.high))
    subject = f"the mean of {name!r}{_beside(found)} is"
    if size * found.z <= 0 or interval[0] < 0 < interval[1]:  # a few far values hide it
        sides = (values[found.contrast.design.sample == j] for j in (0, 1))
        typical = np.diff([np.quantile(each, np.linspace(0.25, 0.75, 51)).mean() for each in sides])
        subject = f"typical values of {name!r}{_beside(found)}, if not the mean, are"
        return columns.shift, columns.change_in_location(subject, units, typical.item() or size, sd)
    return columns.shift, columns.change_in_location(subject, units, size, sd, interval)


def _spread(found: Discovery, problem: Problem, units: Units) -> Measured:
    variances = np.array(
        found.contrast.means(found.contrast.squared_deviations(_values(found)))[:2]
    )
    (x, y), extra = map(units.amount, variances**0.5), float(variances[1] - variances[0])
    subject = f"the sd of {found.outcome.column!r}{_beside(found)}"
    return columns.spread, Change(
        np.sign(extra) * abs(extra) ** 0.5,
        lambda sides: f"{subject} is {x} in {sides[0]} and {y} in {sides[1]}",
    )


def _shape(found: Discovery, problem: Problem, units: Units) -> Measured:
    values, contrast = _values(found), found.contrast
    values -= np.array(contrast.means(values)[:2])[sample := contrast.design.sample]
    sides = [each[sample == j] for j in (0, 1) for each in (values, contrast.weight)]
    change = columns.some_change_in_shape((found.outcome.column,))
    return replace(columns.shape, caveat=NOISE_COULD), change._replace(
        size=columns.kolmogorov(*sides)
    )


def _in_share(found: Discovery, event: str) -> Change:
    with np.errstate(all="ignore"):
        shares = found.contrast.shares(_values(found))
        limits = shares.limits()
    change = change_in_share(event, np.array(shares[:2]))
    return change._replace(interval=(float(limits.low), float(limits.high)))


def _missing(found: Discovery, problem: Problem, units: Units) -> Measured:
    return columns.missingness, _in_share(found, f"{found.outcome.column!r} is missing")


def _level(found: Discovery, problem: Problem, units: Units) -> Measured:
    event = f"{found.outcome.column!r} is {found.outcome.level!r}"
    return columns.category_shares, _in_share(found, event)


def _count(found: Discovery, problem: Problem, units: Units) -> Measured:
    shares = np.array(found.contrast.shares(_values(found))[:2])
    counts = np.bincount(problem.design.sample[found.inside], minlength=2).tolist()
    change = change_in_rows_of(found.segment, problem.details, shares, counts)
    return share, change._replace(interval=_in_share(found, "").interval)


_MEASURES: dict[str, Callable[[Discovery, Problem, Units], Measured]] = {
    "location": _location,
    "spread": _spread,
    "shape": _shape,
    "missing": _missing,
    "level": _level,
    "count": _count,
}


def with_segments(leaders: Sequence[Draft], in_segments: Sequence[Draft]) -> list[Draft]:
    """Put the findings in segments among the others, with those that they account for as echoes."""
    echoes: dict[Draft, list[Draft]] = {}
    kept = []
    for each in [*sorted(in_segments, key=lambda d: (not d.signal, -d.strength)), *leaders]:
        if cause := next((cause for cause in echoes if _accounts_for(cause, each)), None):
            echoes[cause] += _flattened(each)
        elif each in in_segments:
            echoes[each] = []
        else:
            kept.append(each)
    return [*(replace(cause, echoes=tuple(own)) for cause, own in echoes.items()), *kept]


def _flattened(draft: Draft) -> Iterator[Draft]:
    yield from (replace(draft, echoes=()), *draft.echoes)


def _accounts_for(cause: Draft, other: Draft) -> bool:
    if other.change.segment and other.columns == cause.columns:
        same = other.change.segment == cause.change.segment
        return (same or not other.parts) and (other.kind.name == cause.kind.name or cause.signal)
    if other.change.segment and other.parts:
        return False
    return (all if cause.kind is share else any)(name in cause.parts for name in other.columns)
