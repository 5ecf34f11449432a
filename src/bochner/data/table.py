"""One form for every kind of input: named columns of equal length."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bochner._errors import InputError, listing
from bochner.data.cells import from_cells
from bochner.data.columns import (
    EXACT,
    Column,
    Labels,
    Ordered,
    Text,
    as_written,
    concatenate,
    is_missing,
    joint_order,
)
from bochner.data.dates import GUESSED, ORDERS, doubt_about, order_read, written_offsets
from bochner.data.frames import split, two_dimensional
from bochner.data.text import Spelling, check_still_labels, convert, is_digits, recognise, tidy
from bochner.data.zones import OFFSETS, Spans, spans_of, zone_of

Names: TypeAlias = str | int | Iterable[str | int] | None


@dataclass(frozen=True)
class About:
    """What a column's source says of it, beyond its cells."""

    unit: str = ""  # "duration" or "time", both in seconds; or "level", for places in `order`
    order: tuple[str, ...] = ()  # of categories, from the least to the greatest
    digits: bool = False  # whole numbers that were held as text, as codes are
    index: bool = False  # saved from the index of a pandas frame
    detector: str = ""  # of a cytometer's channel, which is named by its stain if it has one
    gain: float | None = None  # of a channel that a saved sketch holds as stored, and not rescaled
    dates: str = ""  # in which order dates such as 01/02/2024 were read; see `order_read`
    vector: str = ""  # that the user declared it a part of
    doubt: str = ""  # why its times may not be those meant, which matters only if they are used
    rescaled: bool = False  # a channel whose scale values are not the stored ones
    zone: str = ""  # of times, which are held in UTC: its name, or `OFFSETS`
    offsets: Spans = field(default=(), compare=False, repr=False)

    def check_times(self, name: str, source: str) -> None:
        if self.doubt:
            raise InputError(f"The times in {name!r} of {source} cannot be used: {self.doubt}")


@dataclass(frozen=True, eq=False)
class Table:
    """Columns by name. Those of a plain array are not `named`: they are called "0", "1", ...

    `unread` lists the columns of a file that the user's choice left out. `keys_aside` has those of
    them, and of an index, that may tell which rows go together, if they were asked for.
    """

    columns: Mapping[str, Column]
    n_rows: int
    named: bool = True
    unread: tuple[str, ...] = ()
    details: Mapping[str, About] = field(default_factory=dict, repr=False)
    keys_aside: Mapping[str, Column] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return self.n_rows

    def __getitem__(self, name: str) -> Column:
        return self.columns[name]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.columns)

    def about(self, name: str) -> About:
        return self.details.get(name, About())

    def find(self, name: object, source: str = "the table") -> str:
        """Return this table's spelling of a column's name, which may differ in case or padding."""
        return find(self.columns, name, source)

    def select(self, names: Iterable[str]) -> "Table":
        return self._part({name: self.columns[name] for name in names}, self.n_rows)

    def bare(self, names: Iterable[str]) -> "Table":
        """Return some columns without any `details`, which take a wide table long to stack."""
        return Table({name: self.columns[name] for name in names}, self.n_rows)

    def take(self, rows: slice | NDArray[Any]) -> "Table":
        """Return the rows picked by a slice, positions or a mask."""
        if not isinstance(rows, slice) and rows.dtype == bool:
            rows = np.flatnonzero(rows)
        n_rows = len(range(self.n_rows)[rows] if isinstance(rows, slice) else rows)
        columns, keys = (
            {n: c[rows] for n, c in d.items()} for d in (self.columns, self.keys_aside)
        )
        return self._part(columns, n_rows, keys)

    def _part(
        self, columns: dict[str, Column], n_rows: int, keys: dict[str, Column] | None = None
    ) -> "Table":
        """Columns that are known to have no missing cell need not be searched for one again."""
        part = replace(self, columns=columns, n_rows=n_rows, keys_aside=keys or {})
        known = vars(self).get("n_missing")
        if known and not any(map(known.get, columns)):
            vars(part)["n_missing"] = dict.fromkeys(columns, 0)
        return part

    def runs(self) -> list[slice]:
        """Cut the rows into runs that stay in the cache. Columns of a matrix share its memory."""
        apart = all(isinstance(c, Labels) or c.flags.contiguous for c in self.columns.values())
        step = 2**17 if apart else max(4096, 2**17 // len(self.columns))
        return [slice(start, start + step) for start in range(0, self.n_rows, step)]

    def compact(self) -> "Table":
        """Forget the levels that no row uses."""
        columns = {k: c.compact() if isinstance(c, Labels) else c for k, c in self.columns.items()}
        return replace(self, columns=columns)

    @cached_property
    def n_missing(self) -> dict[str, int]:
        """Each column's missing cells."""
        counts = dict.fromkeys(self.columns, 0)
        for rows in self.runs():
            for name, column in self.columns.items():
                counts[name] += int(np.count_nonzero(is_missing(column[rows])))
        return counts

    @property
    def has_missing(self) -> bool:
        return any(self.n_missing.values())

    def complete(self) -> NDArray[np.bool_]:
        """Say which rows have no missing cell."""
        missing = np.zeros(self.n_rows, bool)
        for name in filter(self.n_missing.get, self.columns):
            missing |= is_missing(self[name])
        return ~missing


def fold(name: str) -> str:
    """Return the form in which two spellings of one column's name are equal."""
    return "_".join(unicodedata.normalize("NFKC", name).casefold().split())


def stack(tables: Sequence[Table]) -> Table:
    """Put tables with the same columns one under another."""
    if len(tables) == 1:
        return tables[0]
    columns = {name: concatenate([table[name] for table in tables]) for name in tables[0].names}
    details = {
        name: _joined([table.details[name] for table in tables if name in table.details])
        for name in dict.fromkeys(name for table in tables for name in table.details)
    }
    return replace(tables[0]._part({}, sum(map(len, tables))), columns=columns, details=details)


def _joined(parts: Sequence[About]) -> About:
    """Return what holds for a column, given what holds for each run of its rows."""
    if parts.count(parts[0]) == len(parts) and not parts[0].offsets:
        return parts[0]
    return replace(
        parts[0],
        zone=min((part.zone for part in parts), key=lambda zone: (not zone, zone == OFFSETS)),
        offsets=tuple({span for part in parts for span in part.offsets}),
        order=joint_order(part.order for part in parts),
        dates=shown_order(parts) or GUESSED * any(part.dates for part in parts),
        doubt=max(part.doubt for part in parts),
    )


def shown_order(parts: Iterable[About]) -> str:
    """Return the order of day and month that some columns show, unless they show both."""
    shown = {part.dates for part in parts}.intersection(ORDERS)
    return shown.pop() if len(shown) == 1 else ""


def take_pooled(tables: Sequence[Table], rows: NDArray[np.intp]) -> Table:
    """Return `stack(tables).take(rows)` for sorted positions, without copying the other rows."""
    starts = np.cumsum([0, *map(len, tables)])[:-1]
    parts = zip(tables, np.split(rows, np.searchsorted(rows, starts[1:])), starts, strict=True)
    return stack([table.take(own - start) for table, own, start in parts])


def slice_pooled(tables: Sequence[Table], start: int, stop: int) -> Table:
    """Return `stack(tables).take(slice(start, stop))`, without copying the other rows."""
    firsts = np.cumsum([0, *map(len, tables)])
    ends = (np.array([start, stop]) - firsts[:-1, None]).clip(0).tolist()
    return stack([table.take(slice(*own)) for table, own in zip(tables, ends, strict=True)])


def with_columns(table: Table, columns: Mapping[str, Column]) -> Table:
    """Replace some columns of a table, or add them at its end."""
    return replace(table, columns={**table.columns, **columns})


def renamed(table: Table, names: Sequence[str]) -> Table:
    old = dict(zip(names, table.names, strict=True))
    details = {new: table.details[name] for new, name in old.items() if name in table.details}
    return replace(table, columns={new: table[name] for new, name in old.items()}, details=details)


def index_type(count: int) -> type[np.signedinteger]:
    """Return a type for numbering so many things: 32 bits, where those will do."""
    return np.int32 if count < 2**31 else np.int64


def spread_rows(n_rows: int, most: int) -> NDArray[np.intp]:
    """Return up to `most` positions from all over a table, sorted, and the same on every call."""
    if n_rows <= most:
        return np.arange(n_rows)
    return _drawn_rows(int(n_rows), int(most)).copy()


@lru_cache(8)  # since each column of a table asks for the same
def _drawn_rows(n_rows: int, most: int) -> NDArray[np.intp]:
    return np.sort(np.random.default_rng(n_rows).choice(n_rows, most, replace=False))


def as_table(data: Any, source: str, **choice: Any) -> Table:
    """Read data in memory, with the options of `raw_table`, and interpret its text."""
    return interpreted(raw_table(data, source, **choice), {})


def raw_table(
    data: Any,
    source: str,
    *,
    columns: Names = None,
    exclude: Names = None,
    text: Names = (),
    categorical: Names = (),
    time: str | None = None,
    is_key: Callable[[str], bool] | None = None,
) -> Table:
    """Read an array, a list of rows, a dict of columns, a data frame, a query or a cursor.

    `source` names the argument in messages. Numeric columns are not copied, and never written to.
    Columns that `columns` and `exclude` rule out are not looked at, so they cannot cause an error:
    they are left blank, for `match_columns` to drop. Words in `text` columns stay as written, and
    whole numbers there stay exact. `categorical` columns become labels, whatever they hold. A
    pandas index is read only if `columns`, `text` or `time` names it. Other words stay `Text`.
    What is not read, but `is_key` accepts by its name, is kept aside.
    """
    if not isinstance(table := data, Table):
        frame = split(data, source)
        named = [n for n, _ in frame.columns] != [*range(len(frame.columns))] or not frame.columns
        raw = [(str(name), cells) for name, cells in frame.columns]
        asked = {*map(fold, [*as_names(columns), *as_names(text), *as_names(time)])}
        asked -= {fold(name) for name, _ in raw}
        raw += [(name, cells) for name, cells in frame.index if fold(name) in asked]
        names = [name for name, _ in raw]
        # Names that are not here may belong to a table that is matched with this one by position.
        used = set(pick(names, with_vectors(columns, names)) or names)
        used = used.difference(pick(names, exclude)).union(verbatim := pick(names, text))
        if repeated := [name for name, n in Counter(names).items() if n > 1 and name in used]:
            raise InputError(f"`{source}` has more than one column named {listing(repeated)}.")
        blank = np.broadcast_to(np.nan, frame.n_rows)
        table = build({name: cells if name in used else blank for name, cells in raw})
        kept = {n: as_written(c) for n, c in text_of(table).items() if n in verbatim}
        table = replace(table, columns={**table.columns, **kept}, n_rows=frame.n_rows, named=named)
        others = ((n, cells) for n, cells in [*raw, *frame.index] if n not in used)
        keys = _readable({name: cells for name, cells in others if is_key and is_key(name)})
        table = replace(table, keys_aside=keys)
    found = [table.find(name, f"`{source}`") for name in as_names(categorical)]
    labels = {n: tidy(c) if isinstance(c := table[n], Text) else as_category(c) for n in found}
    return with_columns(table, labels) if found else table


def _readable(raw: Mapping[str, Any]) -> dict[str, Column]:
    """Read the columns that can be read. The user did not ask for them, so none is an error."""
    columns: dict[str, Column] = {}
    for name, cells in raw.items():
        with suppress(InputError):
            columns |= interpreted(build({name: cells}), {}).columns
    return columns


def text_of(table: Table) -> dict[str, Text]:
    return {name: column for name, column in table.columns.items() if isinstance(column, Text)}


def interpreted(table: Table, spellings: Mapping[str, Spelling]) -> Table:
    """Read each column of `Text` in the spelling of its source, or else in the one it shows."""
    columns, details = dict(table.columns), dict(table.details)
    for name, raw in text_of(table).items():
        text = tidy(raw)
        spelling = spellings.get(name) or recognise(name, text)
        if name in spellings:
            check_still_labels(name, text, spelling)
        columns[name] = convert(name, text, spelling)
        if about := about_text(text, spelling, columns[name], typed=True):
            details[name] = about
    return replace(table, columns=columns, details=details) if text_of(table) else table


def about_text(text: Labels, spelling: Spelling, column: Column, *, typed: bool) -> About | None:
    """Note what the text of a `column` said of it. In a `typed` source, text was chosen as such."""
    if spelling.kind == "times":
        return about_times(text, spelling.notation, np.asarray(column))
    if isinstance(column, Labels) or not typed:
        return None
    exact = column.dtype.kind == "i" or not (abs(column) >= EXACT).any()
    return About(digits=exact and is_digits(text))


def about_times(text: Labels, notation: str, times: NDArray[Any]) -> About:
    if notation == "mm:ss":
        return About(unit="duration")
    cells = text.levels
    about = About(dates=order_read(cells, notation), doubt=doubt_about(cells, notation))
    if (offsets := written_offsets(cells)) is None:
        return about
    return replace(about, zone=OFFSETS, offsets=spans_of(times, offsets[text.codes]))


def build(raw: Mapping[str, Any]) -> Table:
    """Convert each column's cells, and note what their type said of it.

    A column of vectors becomes name[0], name[1], ...
    """
    columns: dict[str, Column] = {}
    details = {}
    for name, cells in raw.items():
        column = from_cells(name, cells)
        if isinstance(column, Ordered):
            details[name] = About(order=column.levels)
        elif not isinstance(column, Labels) and column.ndim == 2:
            columns |= {f"{name}[{j}]": part for j, part in enumerate(column.T)}
            continue
        elif not isinstance(column, Labels) and column.dtype.kind == "m":
            column, details[name] = column / np.timedelta64(1, "s"), About(unit="duration")
        elif not isinstance(column, Labels) and column.dtype.kind == "M":
            zone, offsets = zone_of(cells, column)
            details |= {name: About(zone=zone, offsets=offsets)} if zone else {}
        columns[name] = column
    if len(lengths := sorted({*map(len, columns.values())})) > 1:
        raise InputError(f"Its columns differ in length: {listing(lengths)}.")
    return Table(columns, max(lengths, default=0), details=details)


def as_category(column: Column) -> Labels:
    return column if isinstance(column, Labels) else as_written(column)


def as_names(names: Names) -> list[str]:
    """Return an option that names one column or several as a list."""
    if names is None:
        return []
    return [str(names)] if isinstance(names, str | Integral) else [*map(str, names)]  # type: ignore[arg-type]


def pick(names: Sequence[str], asked: Names) -> list[str]:
    """Return those of `names` that are asked for, in any letter case if not in the exact one.

    A vector's name stands for all of its parts.
    """
    wanted = set(as_names(asked))
    loosely = set(map(fold, wanted.difference(names)))
    return [
        n for n in names if n in wanted or (loosely and loosely & {fold(n), fold(vector_of(n))})
    ]


def vector_of(name: str) -> str:
    """Return the vector that a column is a part of, or else its own name.

    >>> vector_of("embedding[12]"), vector_of("mass [g]")
    ('embedding', 'mass [g]')
    """
    return re.sub(r"(?<=\S)\[\d+\]$", "", name)


def with_vectors(asked: Names, names: Sequence[str]) -> list[str]:
    """Ask a source with the columns `names` for whole vectors in place of their parts."""
    own = set(names)
    return [n if n in own or vector_of(n) not in own else vector_of(n) for n in as_names(asked)]


def find(names: Collection[str], name: object, source: str) -> str:
    if str(name) in names:
        return str(name)
    alike = [own for own in names if fold(own) == fold(str(name))]
    if len(alike) != 1:
        raise InputError(f"{source} has no column {name!r}. It has {listing(names, 12)}.")
    return alike[0]


def find_all(table: Table | Iterable[str], asked: Names, source: str = "the table") -> list[str]:
    """As `Table.find`, for several names, of which any may be a vector's."""
    found, names = [], dict.fromkeys(table.columns if isinstance(table, Table) else table)
    for name in as_names(asked):
        parts = [] if name in names else pick([*names], name)
        found += [part for part in parts if fold(part) != fold(name)] or [find(names, name, source)]
    return found


def as_matrix(data: ArrayLike, source: str) -> NDArray[np.floating]:
    """Return finite numbers of shape (n, d). A 1-D input is one column; float32 stays float32."""
    if not (isinstance(data, np.ndarray) and type(data) is np.ndarray and data.dtype.kind == "f"):
        table = as_table(data, source)
        for name, column in table.columns.items():
            if isinstance(column, Labels) or column.dtype.kind == "M":
                raise InputError(f"Column {name!r} of `{source}` does not hold numbers.")
        columns = [np.asarray(column, np.float64) for column in table.columns.values()]
        data = np.column_stack(columns) if columns else np.empty((len(table), 0))
    matrix = two_dimensional(data, source)
    if matrix.size and not (np.isfinite(matrix.min()) and np.isfinite(matrix.max())):
        raise InputError(
            f"Column {np.isfinite(matrix).all(axis=0).argmin()} of `{source}` has missing or "
            "infinite cells. Leave those rows out first."
        )
    return matrix
