"""Lining up the columns of tables, and deciding which columns and rows take part."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bochner._errors import InputError, check_choice, listing, warn
from bochner.data.columns import Column, kind_of
from bochner.data.kinds import alike, of_one_kind, settle
from bochner.data.roles import as_clock, why_not_a_measurement
from bochner.data.table import (
    Names,
    Table,
    as_names,
    find_all,
    fold,
    renamed,
    stack,
    vector_of,
)

MAX_COLUMNS = 20_000  # about a genome's genes. A wider table is more likely a transposed one
ONLY_IN = "only in "


@dataclass(frozen=True)
class Matched:
    """Tables with the same columns in the same order, and why each other column is not there."""

    tables: dict[str, Table]
    left_out: dict[str, str]


def match_columns(
    tables: Mapping[str, Table],
    *,
    columns: Names = None,
    exclude: Names = None,
    keep: Callable[[str, Sequence[Column]], bool] | None = None,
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

    Times become seconds, and whole numbers held as text categories. With `ranks`, ordered
    categories become their places in the order. With `fixed`, the first table shows the kinds that
    were fitted, which cannot change. `note` takes what the user should know; by default it warns.
    """
    for source, table in tables.items():
        if not table.columns:
            raise InputError(f"{source} has no columns; at least 1 is needed.")
    tables = respell(tables)
    names, asked = _chosen(tables, columns, exclude), bool(as_names(columns))

    def reason_against(name: str) -> str | None:
        holders = [source for source, table in tables.items() if name in table.columns]
        if not asked and len(names) > 1 and any(t.about(name).index for t in tables.values()):
            return "an index"
        if len(holders) < len(tables):
            if asked:
                raise InputError(f"Column {name!r} is only in {', '.join(holders)}.")
            return ONLY_IN + ", ".join(holders)
        parts = [table[name] for table in tables.values()]
        if asked or (len(names) == 1 and kind_of(parts[0]) == "numbers"):
            return None
        reason = next(filter(None, (why_not_a_measurement(name, part) for part in parts)), None)
        if reason and not (keep and keep(reason, parts)):
            return reason
        return as_clock(parts) if compared or len(parts) > 1 else None

    left_out = {name: reason for name in names if (reason := reason_against(name))}
    kept = {n: settle(n, tables, ranks, fixed, note) for n in names if n not in left_out}
    if not kept:
        raise InputError(f"No column is left to use. {describe_left_out(left_out)}".strip())
    details = {name: about for name, (_, about) in kept.items()}
    matched = with_columns(tables, {name: parts for name, (parts, _) in kept.items()})
    return Matched({source: replace(t, details=details) for source, t in matched.items()}, left_out)


def _chosen(tables: Mapping[str, Table], columns: Names, exclude: Names) -> list[str]:
    """Return the names that are asked for, or else all, but for those that are excluded."""
    names = [name for table in tables.values() for name in table.names]
    # A name that was excluded while reading is in no table, and is no mistake.
    unread = {fold(name) for table in tables.values() for name in table.unread}
    unread -= {fold(each) for name in names for each in (name, vector_of(name))}
    dropped = [name for name in as_names(exclude) if fold(name) not in unread]
    unwanted = set(find_all(names, dropped, "The data"))
    asked = find_all(names, columns, "The data")
    names = [name for name in dict.fromkeys(asked or names) if name not in unwanted]
    if len(names) > MAX_COLUMNS:
        raise InputError(f"There are {len(names):,} columns, above the limit of {MAX_COLUMNS:,}.")
    return names


def with_columns(
    tables: Mapping[str, Table], parts: Mapping[str, Sequence[Column]]
) -> dict[str, Table]:
    """Give each table its own part of each column, and no other column."""
    return {
        source: replace(table, columns={name: own[i] for name, own in parts.items()})
        for i, (source, table) in enumerate(tables.items())
    }


def stack_shared(tables: Mapping[str, Table]) -> Table:
    """Put the parts of one source one under another, with the columns that they all have."""
    first, *others = (tables := respell(tables)).values()
    names = [name for name in first.names if all(name in table.columns for table in others)]
    if not names:
        raise InputError(f"No column is left to use: {' and '.join(tables)} share none.")
    parts = {name: alike(of_one_kind(name, tables, pooled=True)) for name in names}
    return stack([*with_columns(tables, parts).values()])


def usable_rows(table: Table, source: str, *, nan_policy: str, least: int) -> NDArray[np.bool_]:
    """Say which rows are complete. Refuse too few, and any other if `nan_policy` is "raise"."""
    check_choice("nan_policy", nan_policy, ("raise", "omit"))
    complete = table.complete()
    n_complete = int(complete.sum())
    if n_complete >= least and (nan_policy == "omit" or n_complete == len(table)):
        return complete
    worst, n_missing = max(table.n_missing.items(), key=lambda item: item[1])
    cause = f"Column {worst!r} of {source} has {n_missing:,} missing or infinite cell(s)."
    if n_missing and nan_policy == "raise":
        raise InputError(f'{cause} Pass nan_policy="omit" to leave those rows out.')
    shortage = f"{source} has {n_complete} usable row(s); at least {least} are needed."
    raise InputError(f"{shortage} {cause}" if n_missing else shortage)


def mostly_missing(tables: Sequence[Table]) -> dict[str, str]:
    """Name the columns that would cost a table most of its rows, unless that is all of them."""
    names = [n for n in tables[0].names if any(2 * t.n_missing[n] > len(t) for t in tables)]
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
