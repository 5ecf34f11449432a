"""One kind for a column that tables hold in different ways: codes, orders, times, precision."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._errors import InputError, listing
from bochner.data.columns import (
    Column,
    Labels,
    as_written,
    blank_like,
    concatenate,
    is_missing,
    is_whole,
    joint_order,
    kind_of,
)
from bochner.data.dates import GUESSED, MONTH_FIRST, swap_day_and_month
from bochner.data.encoding import MAX_LEVELS
from bochner.data.table import About, Table, as_category, fold, shown_order, spread_rows
from bochner.data.text import MOST_NUMBERED_LEVELS, TRUTH, interpret, means_missing

_SAMPLE = 1_000  # rows of each table that show its precision


def of_one_kind(
    name: str, tables: Mapping[str, Table], *, fixed: bool = False, pooled: bool = False
) -> list[Column]:
    """Return a column of each table, all of one kind. With `fixed`, it is the first table's.

    Tables that are `pooled` are parts of one source, whose numbers and words are judged as one.
    """
    parts = {source: table[name] for source, table in tables.items()}
    if len(set(map(kind_of, parts.values()))) == 1:
        return list(parts.values())
    filled = {source: part for source, part in parts.items() if not is_missing(part).all()}
    models = [*filled.values()][: 1 if fixed else None] or [*parts.values()]
    levels = [level for part in models if isinstance(part, Labels) for level in part.levels]
    others = {kind_of(part): part for part in models if not isinstance(part, Labels)}
    for model in [Labels.from_values(levels)] * bool(levels or not others) + [*others.values()]:
        tried = [
            as_kind_of(model, table[name], codes=table.about(name).digits)
            for table in tables.values()
        ]
        if all(column is not None for column in tried):
            return [column for column in tried if column is not None]
    if pooled and "times" not in others:
        written = concatenate([*map(as_category, parts.values())])
        with suppress(InputError):  # the message below says where each kind is
            whole = interpret(name, written)
            ends = accumulate(map(len, parts.values()))
            return [whole[start:stop] for start, stop in pairwise([0, *ends])]
    examples = {kind_of(part): (source, part[~is_missing(part)]) for source, part in filled.items()}
    found = [f"{k} in {s}, such as {part[:1].tolist()[0]!r}" for k, (s, part) in examples.items()]
    raise InputError(
        f"Column {name!r} holds {', but '.join(found)}. Exclude or mend it, or if those are all "
        "categories, say so (--categorical)."
    )


def as_kind_of(model: Column, column: Column, *, codes: bool = False) -> Column | None:
    """Return a column in the kind of another, or None if that would change its meaning.

    Numbers are the `codes` of categories if they could be, and some level is a number too.
    """
    if kind_of(model) == kind_of(column):
        return column
    if (missing := is_missing(column)).all():
        return blank_like(model, len(column))
    if isinstance(column, Labels):
        values = [
            Decimal("NaN") if means_missing(level) else _meaning(level) for level in column.levels
        ]
        fits = kind_of(model) == "numbers" and all(isinstance(v, Decimal) for v in values)
        return np.array([*values, None], np.float64)[column.codes] if fits else None
    if not isinstance(model, Labels) or kind_of(column) != "numbers":
        return None
    few = is_whole(column[~missing]) or len(np.unique(column)) <= MOST_NUMBERED_LEVELS
    numbered = any(isinstance(_meaning(level), Decimal) for level in model.levels)
    return spelt_like(model, as_written(column)) if codes or (few and numbered) else None


def spelt_like(model: Column, column: Any) -> Any:
    """Take `Male` and `MALE`, or `01` and `1`, for one level, unless either column has both."""
    if not (isinstance(model, Labels) and isinstance(column, Labels)) or model is column:
        return column
    theirs, own = ([*map(_meaning, each.levels)] for each in (model, column))
    clashes = {key for keys in (theirs, own) for key, n in Counter(keys).items() if n > 1}
    spelling = {k: level for k, level in zip(theirs, model.levels, strict=True) if k not in clashes}
    return Labels(column.codes, tuple(map(spelling.get, own, column.levels)))


def _shared_order(orders: Sequence[Sequence[str]], columns: Sequence[Labels]) -> tuple[str, ...]:
    """Return an order of three or more levels that all `orders` and cells fit, if there is one."""
    order = joint_order(orders)
    fits = len(order) > 2 and all(_places(order, c).max(initial=0) < len(order) for c in columns)
    return order if fits else ()


def ranks_in(name: str, order: Sequence[str], column: Column) -> Column:
    """Return each cell's place in an order, from 0."""
    places = _places(order, as_category(column))
    if (odd := places == len(order)).any():
        found = column[odd].tolist()[0]
        raise InputError(f"Column {name!r} holds {found!r}, which is not among {listing(order)}.")
    return np.where(places < 0, np.nan, places)


def _places(order: Sequence[str], column: Labels) -> NDArray[np.int32]:
    return spelt_like(Labels.from_values(order), column).positions(order)


def _meaning(level: str) -> str | Decimal:
    if re.fullmatch(r"[-+]?\d+(\.\d+)?(e[-+]\d\d)?", level):
        return Decimal(level)
    return Decimal(TRUTH[word]) if (word := fold(level)) in TRUTH else word


def settle(
    name: str, tables: Mapping[str, Table], ranks: bool, fixed: bool, note: Callable[[str], None]
) -> tuple[list[Column], About]:
    """Return a column of each table in the form in which it is analysed, and what that means."""
    abouts = [table.about(name) for table in tables.values()]
    about = replace(next((each for each in abouts if each.unit), abouts[0]), digits=False)
    parts = [table[name] for table in tables.values()]
    _check_scales(name, abouts)
    if about.unit == "level":  # a fit on ranks
        pairs = zip(parts, abouts, strict=True)
        return [p if own.unit else ranks_in(name, about.order, p) for p, own in pairs], about
    if about.unit == "time":  # a fit on seconds
        seconds = dict(zip(tables, _in_seconds(name, tables, parts), strict=True))
        tables = {s: replace(table, columns={name: seconds[s]}) for s, table in tables.items()}
    parts = alike(of_one_kind(name, tables, fixed=fixed))
    arrays = [part for part in parts if not isinstance(part, Labels)]
    if not arrays:
        order = _shared_order([each.order for each in abouts], [*map(as_category, parts)])
        if ranks and order:
            return [ranks_in(name, order, part) for part in parts], About("level", order)
        about = replace(about, order=order)
    elif kind_of(arrays[0]) == "times":
        return _in_seconds(name, tables, arrays), About("time", dates=shown_order(abouts))
    elif not fixed and all(each.digits for each in abouts) and _repeat_like_codes(arrays):
        note(
            f"Column {name!r} holds whole numbers as text, so it is taken as categories. If it is "
            "a measurement, convert it to numbers."
        )
        return [*map(as_written, arrays)], about
    return parts, about


def _in_seconds(name: str, tables: Mapping[str, Table], parts: Sequence[Any]) -> list[Column]:
    """Count times from 1970. Dates that could be in either order follow the other tables'."""
    month_first = shown_order(table.about(name) for table in tables.values()) == MONTH_FIRST
    seconds = []
    for (source, table), part in zip(tables.items(), parts, strict=True):
        if kind_of(part) == "times":
            table.about(name).check_times(name, source)
            swapped = month_first and table.about(name).dates == GUESSED
            part = (swap_day_and_month(part) if swapped else part) - np.datetime64(0, "s")
            part = part / np.timedelta64(1, "s")
        seconds.append(part)
    return seconds


def _repeat_like_codes(parts: Sequence[NDArray[Any]]) -> bool:
    present = np.concatenate([part[~is_missing(part)] for part in parts])
    return is_whole(present) and 0 < len(np.unique(present)) <= min(len(present) / 2, MAX_LEVELS)


def alike(columns: list[Column]) -> list[Column]:
    """Give columns of one kind one precision, and one spelling of each level."""
    floats = [c for c in columns if not isinstance(c, Labels) and c.dtype.kind == "f"]
    with np.errstate(over="ignore", invalid="ignore"):
        if len(floats) == len(columns) and _mix_precisions(floats):  # or 0.1 would differ from 0.1
            columns = [np.asarray(column, np.float32) for column in columns]
    return [spelt_like(columns[0], column) for column in columns]


def _mix_precisions(columns: Sequence[NDArray[Any]]) -> bool:
    """Say whether doubles stand beside singles, which may have been widened by a join or an export.

    A widened value fills the 24 bits of a single, with more decimals than anyone would write.
    """
    if (sizes := {column.itemsize for column in columns}) != {8}:
        return sizes == {4, 8}
    some: Any = np.concatenate([column[spread_rows(len(column), _SAMPLE)] for column in columns])
    if not (exact := (singles := some.astype(np.float32)) == some).any():
        return False
    full = some[exact & (singles.view(np.uint32) & 15 > 0)]
    return bool((full * 64 % 1 > 0).any() and (np.abs(singles - some) > 0).any())


def _check_scales(name: str, abouts: Sequence[About]) -> None:
    if any(each.gain is not None for each in abouts) and any(each.rescaled for each in abouts):
        raise InputError(
            f"The sketch holds channel {name!r} as its files stored it, but FCS files are read as "
            "scale values ($PnE, $PnG). Make the sketch again from its data."
        )
