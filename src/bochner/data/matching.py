"""Lining up the columns of tables, and deciding which columns and rows take part."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._errors import DataWarning, InputError, check_choice, listing
from bochner.data.columns import Column, Labels, as_written, is_missing, is_whole, kind_of
from bochner.data.dates import GUESSED, MONTH_FIRST, swap_day_and_month
from bochner.data.encoding import MAX_LEVELS
from bochner.data.kinds import of_one_kind, ranks_in, shared_order, spelt_like
from bochner.data.roles import as_clock, why_not_a_measurement
from bochner.data.table import (
    About,
    Names,
    Table,
    as_category,
    as_names,
    find_all,
    fold,
    renamed,
    shown_order,
    vector_of,
)

MAX_COLUMNS = 20_000
ONLY_IN = "only in "


@dataclass(frozen=True)
class Matched:
    """Tables with the same columns in the same order, and why each other column is not there."""

    tables: dict[str, Table]
    left_out: dict[str, str]


def warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=5)


def match_columns(
    tables: Mapping[str, Table],
    *,
    columns: Names = None,
    exclude: Names = None,
    keep: Callable[[str, Sequence[Column]], bool] | None = None,
    times: bool = False,
    compared: bool = False,
    ranks: bool = False,
    fixed: bool = False,
    note: Callable[[str], None] = warn,
) -> Matched:
    """Keep the measurements that all tables share, under the first table's names.

    Named columns are matched by name, others by position. The keys of `tables` name them in
    messages. A column that is listed in `columns` is kept even if it looks like an identifier, as
    is one that `keep` accepts, given the reason against it. A clock would make any two tables
    differ, so it is left out under any name if there are several or the one will be `compared`.

    Times become seconds, and whole numbers held as text categories, unless `times` asks for the
    kinds as they were read. With `ranks`, ordered categories become their places in the order.
    With `fixed`, the first table shows the kinds that were fitted, which cannot change. `note`
    takes what the user should know; by default it warns.
    """
    for source, table in tables.items():
        if not table.columns:
            raise InputError(f"{source} has no columns; at least 1 is needed.")
    tables = respell(tables)
    everything = Table({k: c for table in tables.values() for k, c in table.columns.items()}, 0)
    unread = {fold(name) for table in tables.values() for name in table.unread}
    held = {fold(each) for name in everything.names for each in (name, vector_of(name))}
    dropped = [name for name in as_names(exclude) if fold(name) not in unread or fold(name) in held]
    unwanted = set(find_all(everything, dropped, "The data"))
    asked = find_all(everything, columns, "The data")
    names = [name for name in dict.fromkeys(asked or everything.names) if name not in unwanted]
    if len(names) > MAX_COLUMNS:
        raise InputError(f"There are {len(names):,} columns, above the limit of {MAX_COLUMNS:,}.")

    left_out: dict[str, str] = {}
    kept: dict[str, list[Column]] = {}
    details: dict[str, About] = {}
    for name in names:
        holders = [source for source, table in tables.items() if name in table.columns]
        if not asked and len(names) > 1 and any(t.about(name).index for t in tables.values()):
            left_out[name] = "an index"
            continue
        if len(holders) < len(tables):
            if asked:
                raise InputError(f"Column {name!r} is only in {', '.join(holders)}.")
            left_out[name] = ONLY_IN + ", ".join(holders)
            continue
        parts = [table[name] for table in tables.values()]
        reasons = (why_not_a_measurement(name, part) for part in parts)
        reason = None if asked else next(filter(None, reasons), None)
        reason = None if reason and keep and keep(reason, parts) else reason
        if not (asked or reason) and (compared or len(parts) > 1):
            reason = as_clock(parts)
        if reason and (len(names) > 1 or kind_of(parts[0]) != "numbers"):
            left_out[name] = reason
        elif times:
            kept[name] = _alike(of_one_kind(name, tables, fixed=fixed, pooled=True))
        else:
            kept[name], details[name] = _settle(name, tables, ranks, fixed, note)
    if not kept:
        raise InputError(f"No column is left to use. {describe_left_out(left_out)}".strip())
    matched = {
        source: replace(
            table,
            columns={name: parts[i] for name, parts in kept.items()},
            details=table.details if times else details,
        )
        for i, (source, table) in enumerate(tables.items())
    }
    return Matched(matched, left_out)


def _check_scales(name: str, abouts: Sequence[About]) -> None:
    if any(each.gain is not None for each in abouts) and any(each.rescaled for each in abouts):
        raise InputError(
            f"The sketch holds channel {name!r} as its files stored it, but FCS files are read as "
            "scale values ($PnE, $PnG). Make the sketch again from its data."
        )


def usable_rows(table: Table, source: str, *, nan_policy: str, least: int) -> NDArray[np.bool_]:
    """Say which rows are complete. Refuse too few, and any gap if `nan_policy` is "raise"."""
    check_choice("nan_policy", nan_policy, ("raise", "omit"))
    complete = table.complete()
    n_complete = int(complete.sum())
    if n_complete >= least and (nan_policy == "omit" or n_complete == len(table)):
        return complete
    gaps = {name: int(is_missing(column).sum()) for name, column in table.columns.items()}
    worst = max(gaps, key=gaps.__getitem__)
    cause = f"Column {worst!r} of {source} has {gaps[worst]:,} missing or infinite cell(s)."
    if gaps[worst] and nan_policy == "raise":
        raise InputError(f'{cause} Pass nan_policy="omit" to leave those rows out.')
    shortage = f"{source} has {n_complete} usable row(s); at least {least} are needed."
    raise InputError(f"{shortage} {cause}" if gaps[worst] else shortage)


def mostly_missing(tables: Sequence[Table]) -> dict[str, str]:
    """Name the columns that would cost a table most of its rows, unless that is all of them."""
    names = [
        name
        for name in tables[0].names
        if any(2 * is_missing(table[name]).sum() > len(table) for table in tables)
    ]
    reason = "mostly missing, so only its gaps are compared"
    return dict.fromkeys(names, reason) if len(names) < len(tables[0].names) else {}


def describe_left_out(left_out: Mapping[str, str]) -> str:
    """Say in a sentence which columns were left out, and why."""
    by_reason: dict[str, list[str]] = {}
    for name, reason in left_out.items():
        by_reason.setdefault(reason, []).append(name)
    parts = [f"{listing(names)} ({reason})" for reason, names in by_reason.items()]
    return f"Left out: {'; '.join(parts)}." if parts else ""


def warn_left_out(left_out: Mapping[str, str]) -> None:
    if left_out:
        warn(describe_left_out(left_out))


def respell(tables: Mapping[str, Table]) -> dict[str, Table]:
    """Give each table the first one's spelling of the names that they share."""
    if not all(table.named for table in tables.values()):
        if len({len(table.names) for table in tables.values()}) > 1:
            widths = " and ".join(f"{s} has {len(table.names)}" for s, table in tables.items())
            raise InputError(f"The numbers of columns differ: {widths}.")
        if len({table.names for table in tables.values() if table.named}) <= 1:
            model = max(tables.values(), key=lambda table: table.named)
            return {source: renamed(table, model.names) for source, table in tables.items()}
    first = next(iter(tables.values()))
    return {source: named_like(first, table) for source, table in tables.items()}


def named_like(model: Table, table: Table) -> Table:
    """Respell a table's names as `model` has them. A detector's stands for its stain's."""
    free = [name for name in model.names if name not in table.columns]
    spelling = {
        fold(key): name for name in free for key in (model.about(name).detector, name) if key
    }
    names: dict[str, None] = {}
    for name in table.names:
        detector = table.about(name).detector
        found = spelling.get(fold(name), detector if detector in free else name)
        names[name if name in model.columns or found in names else found] = None
    return renamed(table, [*names])


def _settle(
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
    parts = _alike(of_one_kind(name, tables, fixed=fixed))
    arrays = [part for part in parts if not isinstance(part, Labels)]
    if not arrays:
        order = shared_order([each.order for each in abouts], [*map(as_category, parts)])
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


def _alike(columns: list[Column]) -> list[Column]:
    """Give columns of one kind one precision, and one spelling of each level."""
    dtypes = {column.dtype for column in columns if not isinstance(column, Labels)}
    if dtypes == {np.dtype("float32"), np.dtype("float64")}:  # or 0.1 would differ from 0.1
        with np.errstate(over="ignore"):
            columns = [np.asarray(column, np.float32) for column in columns]
    return [spelt_like(columns[0], column) for column in columns]
