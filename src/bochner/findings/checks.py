"""Faults that need no p-value: columns lost or retyped, copied rows or keys, respelt levels."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from bochner._errors import listing
from bochner.data.columns import Column, Labels, factorize, is_missing, kind_of, spell
from bochner.data.matching import ONLY_IN
from bochner.data.roles import INDEX_NAME, NEARLY_UNIQUE, why_not_a_measurement
from bochner.data.samples import RETYPED
from bochner.data.table import Table, fold
from bochner.design.copies import EqualRows
from bochner.design.problem import Problem
from bochner.findings.constants import CHECK_LEVEL, check_modes, modes_of_rows
from bochner.results.finding import Check
from bochner.sketches.batches import NOT_IN_SKETCH

_KEYS = ("a row number", "an identifier", NEARLY_UNIQUE)
_KINDS = {"labels": "text", "times": "dates or times"}


def check_rows(problem: Problem) -> Iterator[Check]:
    a, b = problem.whole.values()
    for name, reason in problem.left_out.items():
        if reason.startswith(ONLY_IN):
            yield _odd_column(name, lost=name in a.columns)
        elif name in a.columns and name in b.columns:
            yield from _retyped(name, a, b)
    yield from problem.checks
    yield from check_modes(modes_of_rows(problem), problem.columns, problem.details)
    yield from check_keys(a, b)
    for name in problem.columns:
        if isinstance(x := a[name], Labels) and isinstance(y := b[name], Labels):
            yield from respelt(name, _used(x), _used(y))
    if not problem.design.paired:  # a pair's rows may well be equal
        yield from _copies(problem)


def check_sketched(left_out: Sequence[Mapping[str, str]], first: str) -> Iterator[Check]:
    """Report the columns that two sketches had to leave out, for being odd."""
    a, b = left_out
    for name, reason in {**a, **b}.items():
        if a.get(name) != b.get(name) and NOT_IN_SKETCH in (a.get(name), b.get(name)):
            yield _odd_column(name, lost=a.get(name) == NOT_IN_SKETCH)
        elif a.get(name) != b.get(name) and reason.startswith(ONLY_IN):
            yield _odd_column(name, lost=True)
        elif reason.startswith(ONLY_IN):
            yield _odd_column(name, lost=reason == ONLY_IN + first)
        elif reason == RETYPED:
            yield Check("type", (name,), f"{name!r} holds another kind of value in B than in A.")


def check_keys(a: Table, b: Table) -> Iterator[Check]:
    """Find the identifiers that are unique in A, and repeat in B."""
    for name in filter(b.columns.__contains__, a.names):
        if INDEX_NAME.fullmatch(name.lower()) or why_not_a_measurement(name, a[name]) not in _KEYS:
            continue
        x, y = (table[name][~is_missing(table[name])] for table in (a, b))
        if not (n := len(y) - _n_distinct(y)) or _n_distinct(x) < len(x):
            continue
        # Were keys drawn at random, some of A's pairs of rows would agree too: at B's rate, and at
        # least once in the range of their values.
        pairs = np.array([len(x) * (len(x) - 1), len(y) * (len(y) - 1)]) / 2
        if min((pairs[1] / pairs.sum()) ** n, np.exp(-pairs[0] / _span(x))) < CHECK_LEVEL:
            codes, values = factorize(y)
            text = (
                f"{name!r} is unique in {len(x):,} rows of A, but {n:,} of {len(y):,} rows of B "
                f"repeat an earlier value, such as {spell(values[np.bincount(codes).argmax()])!r}."
            )
            yield Check("repeated_keys", (name,), text)


def _n_distinct(keys: Column) -> int:
    return (
        int(np.count_nonzero(keys.counts())) if isinstance(keys, Labels) else len(np.unique(keys))
    )


def _span(keys: Column) -> float:
    """Return the range of serial numbers, bare or as in "K017". Other text has no bound."""
    if not isinstance(keys, Labels):
        return float(keys.max()) - float(keys.min()) + 1
    if len({re.sub(r"\d+", "0", level, count=1) for level in _used(keys)}) > 1:
        return np.inf
    return float(np.ptp([float(re.findall(r"\d+", level)[0]) for level in _used(keys)])) + 1


def respelt(name: str, in_a: Sequence[str], in_b: Sequence[str]) -> Iterator[Check]:
    """Find a spelling that only one sample has. Levels such as Aa and aa in both are meant."""
    spellings: dict[str, list[str]] = {}
    for level in dict.fromkeys([*in_a, *in_b]):
        spellings.setdefault(fold(level), []).append(level)
    both = set(in_a).intersection(in_b)
    if odd := [each for each in spellings.values() if len(each) > 1 and not both.issuperset(each)]:
        more = f", and so do {len(odd) - 1:,} other(s)" if odd[1:] else ""
        text = f"Levels of {name!r} differ only in case or spaces: {listing(odd[0])}{more}."
        yield Check("spelling", (name,), text)


def _odd_column(name: str, *, lost: bool) -> Check:
    kind, text = ("lost", "is in A but not in B") if lost else ("gained", "is in B but not in A")
    return Check(f"{kind}_column", (name,), f"Column {name!r} {text}.")


def _retyped(name: str, *tables: Table) -> Iterator[Check]:
    present = [table[name][~is_missing(table[name])] for table in tables]
    kinds = [_KINDS.get(kind_of(each), "numbers") for each in present if len(each)]
    if len(set(kinds)) > 1:
        a, b = (str(each[:1].tolist()[0]) for each in present)
        text = f"{name!r} holds {kinds[0]} in A, such as {a!r}, but {kinds[1]} in B, such as {b!r}."
        yield Check("type", (name,), text)


def _used(column: Labels) -> list[str]:
    return [column.levels[i] for i in np.flatnonzero(column.counts())]


def _copies(problem: Problem) -> Iterator[Check]:
    """Set the places of equal rows against a random split of the pooled rows.

    Such a split puts all m copies of a row in one sample with chance p^m, however discrete the data
    is. So rows that a table repeats of itself fail nothing.
    """
    if (equal := EqualRows.of([*problem.tables.values()])) is None:
        return
    design, counts = problem.design, np.bincount(equal.kind)
    in_b = np.bincount(equal.kind, design.sample).astype(int)
    own, repeated = (counts - in_b, in_b), counts > 1
    alone = [(n / len(equal.kind)) ** counts[repeated] for n in problem.n_rows]
    if _beyond_chance((np.minimum(*own) > 0)[repeated], 1 - alone[0] - alone[1]):
        n = in_b[own[0] > 0].sum()
        text = (
            f"{n:,} of B's {problem.n_rows[1]:,} rows are also in A, far more than chance gives. "
            "Copies hide a difference. If the rows are the same subjects twice, use `paired`."
        )
        yield Check("shared_rows", (), text)
    for i, side in enumerate("AB" if design.resampled == "rows" or design.evidence else ""):
        kept_apart = _beyond_chance(own[1 - i][repeated] == 0, alone[i])
        if kept_apart and equal.look_copied(np.flatnonzero(design.sample == i)):
            n = problem.n_rows[i] - np.count_nonzero(own[i])
            text = (
                f"{n:,} of {side}'s {problem.n_rows[i]:,} rows repeat an earlier row, far more "
                "than chance gives."
                + " Copies make the p-values too small."
                * (not design.evidence)
            )
            yield Check("repeated_rows", (), text)


def _beyond_chance(seen: NDArray[np.bool_], chances: NDArray[np.floating]) -> bool:
    """Apply Bernstein's inequality to a count of independent events."""
    excess, variance = seen.sum() - chances.sum(), chances @ (1 - chances)
    return bool(excess > 0 and excess**2 > -2 * np.log(CHECK_LEVEL) * (variance + excess / 3))
