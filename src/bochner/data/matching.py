"""Lining up the columns of tables, and deciding which columns and rows take part."""

import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bochner._errors import DataWarning, InputError, check_choice, listing
from bochner.data.columns import Column, Labels, blank_like, is_missing, kind_of
from bochner.data.roles import why_not_a_measurement
from bochner.data.table import Names, Table, as_names, fold

MAX_COLUMNS = 20_000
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
    times: bool = False,
) -> Matched:
    """Keep the measurements that all tables share, under the first table's names.

    Named columns are matched by name, others by position. The keys of `tables` name them in
    messages. A column that is listed in `columns` is kept even if it looks like an identifier, as
    is one that `keep` accepts, given the reason against it.
    Times become seconds, unless `times`.
    """
    for source, table in tables.items():
        if not table.columns:
            raise InputError(f"{source} has no columns; at least 1 is needed.")
    tables = respell(tables)
    everything = Table({k: c for table in tables.values() for k, c in table.columns.items()}, 0)
    unread = {fold(name) for table in tables.values() for name in table.unread}
    held = set(map(fold, everything.names))
    dropped = [name for name in as_names(exclude) if fold(name) not in unread or fold(name) in held]
    unwanted = {everything.find(name, "The data") for name in dropped}
    asked = [everything.find(name, "The data") for name in as_names(columns)]
    names = [name for name in dict.fromkeys(asked or everything.names) if name not in unwanted]
    if len(names) > MAX_COLUMNS:
        raise InputError(f"There are {len(names):,} columns, above the limit of {MAX_COLUMNS:,}.")

    left_out: dict[str, str] = {}
    kept: dict[str, list[Column]] = {}
    for name in names:
        holders = [source for source, table in tables.items() if name in table.columns]
        if len(holders) < len(tables):
            if asked:
                raise InputError(f"Column {name!r} is only in {', '.join(holders)}.")
            left_out[name] = ONLY_IN + ", ".join(holders)
            continue
        parts = [table[name] for table in tables.values()]
        reasons = [] if asked else [why_not_a_measurement(name, part) for part in parts]
        reason = next(filter(None, reasons), None)
        reason = None if reason and keep and keep(reason, parts) else reason
        if reason and (len(names) > 1 or kind_of(parts[0]) != "numbers"):
            left_out[name] = reason
        else:
            alike = _of_one_kind(name, dict(zip(tables, parts, strict=True)))
            kept[name] = alike if times else [_seconds(column) for column in alike]
    if not kept:
        raise InputError(f"No column is left to use. {describe_left_out(left_out)}".strip())
    matched = {
        source: replace(table, columns={name: parts[i] for name, parts in kept.items()})
        for i, (source, table) in enumerate(tables.items())
    }
    return Matched(matched, left_out)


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
        warnings.warn(describe_left_out(left_out), DataWarning, stacklevel=4)


def respell(tables: Mapping[str, Table]) -> dict[str, Table]:
    """Give each table the first one's spelling of the names that they share."""
    if not all(table.named for table in tables.values()):
        if len({len(table.names) for table in tables.values()}) > 1:
            widths = " and ".join(f"{s} has {len(table.names)}" for s, table in tables.items())
            raise InputError(f"The numbers of columns differ: {widths}.")
        if len({table.names for table in tables.values() if table.named}) <= 1:
            model = max(tables.values(), key=lambda table: table.named)
            return {source: _rename(table, model.names) for source, table in tables.items()}
    first = next(iter(tables.values()))
    respelt = {}
    for source, table in tables.items():
        spelling = {fold(name): name for name in first.names if name not in table.columns}
        names = [n if n in first.columns else spelling.pop(fold(n), n) for n in table.names]
        respelt[source] = _rename(table, names)
    return respelt


def _rename(table: Table, names: Sequence[str]) -> Table:
    return replace(table, columns=dict(zip(names, table.columns.values(), strict=True)))


def _of_one_kind(name: str, parts: Mapping[str, Column]) -> list[Column]:
    """Check that a column holds one kind of thing everywhere."""
    columns = list(parts.values())
    if len(set(map(kind_of, columns))) > 1:
        filled = {source: part for source, part in parts.items() if not is_missing(part).all()}
        if len(set(map(kind_of, filled.values()))) > 1:
            found = [
                f"{kind_of(part)} in {source}, such as {part[~is_missing(part)][:1].tolist()[0]!r}"
                for source, part in filled.items()
            ]
            raise InputError(
                f"Column {name!r} holds {', but '.join(found[:4])}. Exclude or mend it."
            )
        model = next(iter(filled.values()), columns[0])
        columns = [
            part if s in filled else blank_like(model, len(part)) for s, part in parts.items()
        ]
    dtypes = {column.dtype for column in columns if not isinstance(column, Labels)}
    if dtypes == {np.dtype("float32"), np.dtype("float64")}:  # or 0.1 would differ from 0.1
        with np.errstate(over="ignore"):
            columns = [np.asarray(column, np.float32) for column in columns]
    return [_spelt_like(columns[0], column) for column in columns]


def _spelt_like(model: Column, column: Column) -> Column:
    """Take `Male` in one table and `MALE` in another for one level, unless either has both."""
    if not (isinstance(model, Labels) and isinstance(column, Labels)):
        return column
    clashes = {k for c in (model, column) for k, n in Counter(map(fold, c.levels)).items() if n > 1}
    spelling = {fold(level): level for level in model.levels if fold(level) not in clashes}
    return Labels(column.codes, tuple(spelling.get(fold(level), level) for level in column.levels))


def _seconds(column: Column) -> Column:
    if isinstance(column, Labels) or column.dtype.kind != "M":
        return column
    return (column - np.datetime64(0, "s")) / np.timedelta64(1, "s")
