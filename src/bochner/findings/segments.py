"""The findings in segments that the search has found, and their place among those of all rows."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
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
from bochner.results.sizes import Interval
from bochner.results.units import Units, number, percent
from bochner.segments.verification import Discovery
from bochner.two_sample.profiles import Profile
from bochner.two_sample.ranks import EDGES_OF_ROWS

share = FindingKind("share", caveat=NOISE_COULD, adjustable=False)
"""The change in the share of rows that a segment has."""

_ARTEFACTS = columns.pile_up, columns.rounding, columns.distinct_values

Measured = tuple[FindingKind, Change]


def drafts_of(problem: Problem, discoveries: Iterable[Discovery]) -> list[Draft]:
    """Measure each discovery, and keep the best evidence for each kind, column and segment."""
    details = {**problem.details, **(problem.covariates.details if problem.covariates else {})}
    order = [*(problem.covariates.names if problem.covariates else ()), *problem.columns]
    drafts: dict[tuple[object, ...], Draft] = {}
    for found in sorted(discoveries, key=lambda each: -abs(each.z)):
        in_order = sorted(found.segment, key=[*order, *found.segment].index)
        found = replace(found, segment={name: found.segment[name] for name in in_order})
        name, aspect = found.outcome.column, found.outcome.aspect
        arguments = found, problem, Units(details.get(name, About()))
        kind, change = _artefact(*arguments) or _MEASURES[aspect](*arguments)
        names = (name,) if name else tuple(found.segment)
        n_rows = int(found.inside[problem.n_rows[0] :].sum())
        change = placed(change, found.segment, details, n_rows) if name else change
        strength = abs(found.z) * float(np.sum(1 / np.array(problem.n_rows))) ** 0.5
        values = change._replace(segment=found.segment), found.signal, found.pvalue, strength
        draft = Draft(kind, names, *values, parts=found.confined)
        drafts.setdefault((names, kind.name, found.signal, *found.segment.items()), draft)
    return [*drafts.values()]


def beyond_maps(mapped: Problem, found: Discovery, maps: Collection[str]) -> Discovery:
    """Measure a column's change on what is left of it, where an instrument's effects are fitted."""
    if found.outcome.column not in maps or found.outcome.is_event:
        return found
    values = np.asarray(mapped.adjusted.column(found.outcome.column))
    if not np.isfinite(values[found.contrast.rows]).all():
        return found
    return replace(found, outcome=replace(found.outcome, read=values.view, predictors=()))


def placed(change: Change, segment: Segment, details: Mapping[str, About], n_rows: int) -> Change:
    """Say in which rows a change is, and how many of them B has."""
    return change._replace(
        clause=lambda sides: (
            f"{in_words(segment, details, n_rows, sides[1])}, {change.clause(sides)}"
        )
    )


def change_in_rows_of(
    segment: Segment,
    details: Mapping[str, About],
    shares: Floats,
    counts: Sequence[int] = (),
    interval: Interval | None = None,
) -> Change:
    """The change in the share of rows that a segment has."""
    where, numbers = in_words(segment, details), [f" ({n:,} rows)" for n in counts] or ["", ""]
    ends = " to ".join(number(100 * each) for each in interval or ())
    within = f", a change of {ends} points (95% interval)" if interval else ""

    def clause(sides: Sequence[str]) -> str:
        a, b = (f"{percent(shares[j])} of {sides[j]}{numbers[j]}" for j in (0, 1))
        return f"the rows {where} are {a} and {b}{within}"

    return change_in_share("", shares)._replace(clause=clause, interval=interval)


def _values(found: Discovery) -> Floats:
    return found.outcome.values[found.contrast.rows].astype(np.float64).clip(-1e100, 1e100)


def _beside(found: Discovery) -> str:
    """Say what a residual is of."""
    others = [name for name in found.outcome.predictors if name and name not in found.segment]
    return f", given {listing(others, 3)}," if others else ""


def _artefact(found: Discovery, problem: Problem, units: Units) -> Measured | None:
    """Say so if the change is one of unit, or if most rows have come to hold one value."""
    name, rows, sample = found.outcome.column, found.contrast.rows, found.contrast.design.sample
    if found.outcome.values.dtype == bool:
        return None
    values, weight = np.asarray(problem.column(name))[rows], found.contrast.weight
    grid = Grid.fit(values, EDGES_OF_ROWS)
    sums = [grid.count(values[sample == j], weight[sample == j]) for j in (0, 1)]
    profile = Profile.of(grid, sums, np.bincount(sample).astype(float))
    gains = (profile.shares - profile.shares[::-1]) * profile.exact
    side, cell = map(int, np.unravel_index(gains.argmax(), gains.shape))
    if gains[side, cell] > 0.5 > gains[1 - side].max() * 2:
        value = units.value(profile.value_in(side, cell), 6)
        return columns.pile_up, columns.change_in_pile(name, value, profile.shares[:, cell])
    if factor := profile.factor():
        return columns.unit, columns.change_in_unit(name, factor)
    return None


def _location(found: Discovery, problem: Problem, units: Units) -> Measured:
    name, values = found.outcome.column, _values(found)
    if np.isin(raw := np.asarray(problem.column(name))[found.contrast.rows], (0, 1)).all():
        return columns.shift, _in_share(found, f"{name!r} is 1", raw.astype(np.float64))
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


def _in_share(found: Discovery, event: str, values: Floats | None = None) -> Change:
    with np.errstate(all="ignore"):
        shares = found.contrast.shares(_values(found) if values is None else values)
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
    interval, (name, *others) = _in_share(found, "").interval, found.segment
    kind = columns.category_shares if not others and name in problem.encoding.levels else share
    return kind, change_in_rows_of(found.segment, problem.details, shares, counts, interval)


_MEASURES: dict[str, Callable[[Discovery, Problem, Units], Measured]] = {
    "location": _location,
    "spread": _spread,
    "shape": _shape,
    "missing": _missing,
    "level": _level,
    "count": _count,
}


def with_segments(leaders: Sequence[Draft], searched: Sequence[Draft]) -> list[Draft]:
    """Put the `searched` findings among the others, with those that they account for as echoes."""
    leaders = [_with_its_level(each, searched) for each in leaders]
    searched = [each for each in searched if not any(_restates(each, d) for d in leaders)]
    twins = {_subject(each): each for each in leaders if each.change.segment}
    echoes: dict[Draft, list[Draft]] = {}
    for each in sorted(searched, key=lambda each: (not each.signal, -each.strength)):
        if twin := twins.get(_subject(each)):  # which says more of the same rows
            each = replace(each, change=twin.change, context=twin.context, echoes=twin.echoes)
        rows = each.columns, each.change.segment
        cause = next((c for c in echoes if (c.columns, c.change.segment) == rows), None)
        if cause is None:
            echoes[each] = [*each.echoes]
        elif cause.kind.name != each.kind.name:
            echoes[cause].append(each)
    kept, told = [], {*map(_subject, searched)}
    for each in (each for each in leaders if _subject(each) not in told):
        if cause := next((cause for cause in echoes if _accounts_for(cause, each)), None):
            echoes[cause] += replace(each, echoes=()), *each.echoes
        else:
            kept.append(each)
    return [*(replace(cause, echoes=tuple(own)) for cause, own in echoes.items()), *kept]


def _with_its_level(leader: Draft, searched: Sequence[Draft]) -> Draft:
    """A level that came or went is a segment, and its category's finding tells of it."""
    for each in searched if leader.kind is columns.category_shares else ():
        segment = each.change.segment or {}
        if (*segment,) == leader.columns and repr(*segment.values()) in str(leader.finding()):
            return replace(leader, change=leader.change._replace(segment=segment))
    return leader


def _restates(searched: Draft, leader: Draft) -> bool:
    """Say whether a finding of all rows is the shorter account of one in a segment.

    A default, a limit or rounding also fills some ranges, and moves the values in others. Levels
    that are swapped show most in the ranges where their shares were furthest apart.
    """
    segment = searched.change.segment or {}
    ranges = {name for name, each in segment.items() if isinstance(each, tuple)}
    if ranges and searched.kind is columns.category_shares and leader.kind.name == "dependence":
        return {*leader.columns} == {*searched.columns, *segment} - ranges
    if leader.change.segment or leader.columns != searched.columns:
        return False
    if (*segment,) == searched.columns:
        return leader.kind in (*_ARTEFACTS, columns.category_shares)
    if searched.kind is columns.pile_up:  # a default for the segment would hold all of its rows
        return leader.kind is columns.pile_up and bool(ranges) and abs(searched.change.size) < 0.97
    return leader.kind is columns.pile_up and leader.strength > 2 * searched.strength


def _subject(draft: Draft) -> tuple[object, ...]:
    return draft.columns, draft.kind.name, frozenset((draft.change.segment or {}).items())


def _accounts_for(cause: Draft, other: Draft) -> bool:
    """Rows that came or went account for a finding only if they do for all its columns."""
    if other.change.segment:  # of strata or covariates, which the search has described better
        own = cause.change.segment or {}
        levels = {
            name: each for name, each in other.change.segment.items() if isinstance(each, str)
        }
        return other.columns == cause.columns and all(own.get(n, v) == v for n, v in levels.items())
    counted = cause.columns == tuple(cause.change.segment or ())
    return (all if counted else any)(name in cause.parts for name in other.columns)
