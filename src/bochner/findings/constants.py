"""Columns that hold one value in a sample: stuck ones, and constants that have changed."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bochner._arrays import Codes, Floats, Mask
from bochner.data.columns import Column, Labels, factorize, is_missing
from bochner.data.table import About, spread_rows, take_pooled
from bochner.data.vectors import vectors_among
from bochner.design.problem import Problem
from bochner.embeddings.levels import bins_of
from bochner.embeddings.summary import ratio
from bochner.results.finding import Check
from bochner.results.units import Units, percent
from bochner.two_sample.counts import level_counts
from bochner.two_sample.sums import Sums

CHECK_LEVEL = 1e-3  # the chance that a check fails on two samples of one source
LABEL = "one value in each sample, which only tells them apart"

# A column is stuck where it has no other value, or in B if those are this much rarer than in A.
# They must hold a tenth of the other sample: a rare event that ceases is a finding, and no fault.
_RARER, _VARYING = 0.05, 0.1
_FEWEST_VALUES = 7  # in each sample: 2 / C(14, 7) is below the level
_GLANCE = 100  # rows that are looked at first, to save time


class Mode(NamedTuple):
    """The commonest `value` of a column in the sample `side`, and its `shares` in both samples.

    `counts` has, for each sample, the independent observations of that value and of any other.
    """

    name: str
    side: int
    value: str
    shares: Floats
    counts: Floats


def without_labels(problem: Problem) -> Problem:
    """Leave out each column that has one value in every sample, but not the same in all.

    It would decide the verdict alone. If there is no other column, it is what was to be compared.
    """
    sample, tables = problem.design.sample, [*problem.tables.values()]
    some = spread_rows(len(sample), _GLANCE + 2 * len(problem.n_rows))
    checks = []
    for name, glance in take_pooled(tables, some).columns.items():
        few = len(_counted(glance)) <= len(problem.n_rows)
        if not few or len({*_constants(glance, sample[some])}) < 2:
            continue
        filled = np.bincount(sample, ~is_missing(column := problem.column(name)))
        enough = np.all(filled >= np.minimum(problem.n_rows, _FEWEST_VALUES))
        values = _constants(column, sample)
        if enough and values and not all(_equal(np.array(values), values[0])):
            checks.append(_changed(name, [_spell(problem.details, name, each) for each in values]))
    labels = {check.columns[0]: LABEL for check in checks}
    if not 0 < len(labels) < len(problem.columns):
        return problem
    rest = [name for name in problem.columns if name not in labels]
    return replace(
        problem,
        tables={source: table.select(rest) for source, table in problem.tables.items()},
        left_out=problem.left_out | labels,
        checks=(*problem.checks, *checks),
    )


def _counted(column: Column) -> Counter[Any]:
    return Counter(column[~is_missing(column)].tolist())


def _constants(column: Column, sample: Codes) -> list[Any]:
    """Return the value of each sample that has any, or nothing if one has several."""
    codes, values = factorize(column)
    own, present = np.full(sample.max(initial=0) + 1, -1), codes >= 0
    own[sample[present]] = codes[present]
    return [values[i] for i in own if i >= 0] if (own[sample] == codes)[present].all() else []


def modes_of_rows(problem: Problem) -> Iterator[Mode]:
    """Yield the values that nearly all of one sample has, and not nearly all of the other."""
    tables, units = [*problem.tables.values()], problem.by_table(problem.design.unit)
    for side, table in enumerate(tables):
        for name, glance in table.take(spread_rows(len(table), _GLANCE)).columns.items():
            seen = _counted(glance)
            if 2 * max(seen.values(), default=0) <= seen.total():
                continue
            value = seen.most_common(1)[0][0]
            held = [_equal(each[name], value) for each in tables]
            filled = np.array([len(each) - each.n_missing[name] for each in tables])
            shares = ratio(np.array([*map(np.count_nonzero, held)], float), filled)
            if shares[side] < 1 - _RARER or shares[1 - side] > 1 - _VARYING:
                continue
            counts = np.c_[shares, 1 - shares] * filled[:, None]
            if problem.design.resampled != "rows":
                counts = np.array([*map(_by_unit, (each[name] for each in tables), held, units)])
            yield Mode(name, side, _spell(problem.details, name, value), shares, counts)


def _by_unit(column: Column, held: Mask, unit: Codes) -> list[int]:
    """Count the rows that are `held` and the others, but those of a unit that agree only once."""
    codes = factorize(column)[0]
    cells = codes * (1 + int(unit.max())) + unit
    return [len(np.unique(cells[rows])) for rows in (held, ~held & (codes >= 0))]


def modes_of_sketches(sums: Sums, names: Collection[str]) -> Iterator[Mode]:
    """Yield the values that most rows have, where counts of levels or of cells tell them."""
    encoding, n_rows = sums.features.encoding, [p.effective_rows for p in sums.values.parts]

    def mode(name: str, side: int, value: str, shares: Floats) -> Mode:
        filled = n_rows * (1 - sums.missing_shares(name))
        return Mode(name, side, value, shares, np.c_[shares, 1 - shares] * filled[:, None])

    for name in filter({*names}.__contains__, encoding.numeric):
        profile = sums.profile(name)
        for side, cell in np.argwhere(profile.single & (profile.shares > 0.5)).tolist():
            value = _spell(sums.details, name, profile.value_in(side, cell))
            yield mode(name, side, value, profile.share_of(profile.means[side, cell]))
    for name in filter({*names}.__contains__, encoding.levels):
        known, counts = encoding.levels[name], level_counts(sums.values, name)
        shares = ratio(counts, counts.sum(axis=1, keepdims=True))
        levels = {i: repr(level) for i, level in enumerate(known)}
        for new in sums.new_shares(name):
            levels[int(bins_of([new], known, counts.shape[1])[0])] = repr(new)
        for side, cell in np.argwhere(shares > 0.5).tolist():
            yield mode(name, side, levels.get(cell, "one level"), shares[:, cell])


def check_modes(
    modes: Iterator[Mode], columns: Sequence[str], details: Mapping[str, About]
) -> Iterator[Check]:
    """Set each mode against a random split of the pooled rows, by Fisher's exact test."""
    parts = {name for each in vectors_among(columns, details) for name in each.parts}
    stuck: dict[str, list[Mode]] = {}
    for each in modes:
        own, other = 1 - each.shares[[each.side, 1 - each.side]]
        # Pixels and counts of genes lie at their floor in whole kinds of row, and nothing is wrong.
        least = 1 - _RARER if each.name in parts else _VARYING
        most = _RARER * other if each.side else 1e-9  # a sparse A with noise added is no fault
        if own <= most and other >= least and _chance(each) * len(columns) < CHECK_LEVEL:
            stuck.setdefault(each.name, []).append(each)
    for name, found in stuck.items():
        if len(found) > 1 and all(each.shares[each.side] > 1 - 1e-9 for each in found):
            yield _changed(name, [each.value for each in found])
            continue
        *_, (_, side, value, shares, _) = found
        own, other = (
            {0: "none", 1: "all"}.get(round(share, 9), percent(min(share, 0.999)))
            for share in shares[[side, 1 - side]]
        )
        text = f"{name!r} is stuck at {value} in {'AB'[side]}: {own} of its values are that"
        yield Check("stuck", (name,), f"{text}, against {other} in {'BA'[side]}.")


def _chance(mode: Mode) -> float:
    from scipy.stats import hypergeom

    table = mode.counts.round().astype(int)
    own, held = table[mode.side], table[:, 0].sum()
    return float(hypergeom.sf(own[0] - 1, table.sum(), held, own.sum()))


def _changed(name: str, values: Sequence[str]) -> Check:
    how = "has one value in each group, but not the same in all"
    if len(values) == 2:
        how = "is {} in all of A, and {} in all of B".format(*values)
    return Check("constant", (name,), f"{name!r} {how}.")


def _equal(column: Column, value: Any) -> Any:
    """A number is the same as its copy in single precision, or one that is off by a last bit."""
    if isinstance(column, Labels):
        return column.positions([value]) == 0
    if column.dtype.kind != "f" or float(value).is_integer():
        return column == value
    wide = column.astype(np.float64)
    with np.errstate(over="ignore"):
        narrowed = (wide.astype(np.float32) == np.float64(value)) | (wide == np.float32(value))
    return narrowed | (np.abs(wide - value) <= 4 * np.spacing(abs(value)))


def _spell(details: Mapping[str, About], name: str, value: Any) -> str:
    if isinstance(value, str):
        return repr(value)
    digits = 15 if float(value).is_integer() else 7
    return Units(details.get(name, About())).value(value, digits)
