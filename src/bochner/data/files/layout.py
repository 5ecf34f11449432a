"""Where the table is in a grid of text: under titles, a header and units, and above totals."""

import logging
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import TypeAlias

import numpy as np

from bochner._errors import DataWarning, InputError
from bochner.data import numerals
from bochner.data.text import is_gap, is_value

Row: TypeAlias = Sequence[str]

_TOTAL = re.compile(
    r"(grand |sub-?)?(totals?|totale|totaal|sum|summe|somme|suma|gesamt|mean|average|avg|median|"
    r"mittelwert|moyenne|sd|std|stdev|合计|合計|итого)( ?\(.*\))?:?",
    re.IGNORECASE,
)
_log = logging.getLogger("bochner")


@dataclass(frozen=True)
class Layout:
    """The header, if there is one, the first row of data, and the columns that hold values."""

    header: Row | None
    start: int
    valued: Sequence[int]


def find_layout(rows: Sequence[Row], lines: Sequence[int], source: str, *, told: bool) -> Layout:
    """Find the header among a file's first rows, whose cells are stripped and not all empty.

    `lines` gives the number of lines above each row. If the user has `told` us how many lines to
    skip, the first row is the header unless it is plainly data.
    """
    grid = _Grid(rows)
    first = 0 if told else next((i for i, row in enumerate(rows) if grid.is_full(row)), 0)
    if not told:
        first = _past_details(grid, lines, first)
    named = grid.is_names(rows[first]) or _is_header_of_numbers(grid, first, lines[first], told)
    if not named and first and lines[first] == lines[first - 1] + 1:
        named = _is_partial_header(grid, rows[first - 1], lines[first - 1])
        first -= named
    if not named and any(not row[0].startswith("#") for row in rows[:first]):
        message = f"{source}: left out {_show([*chain(*rows[:first])])} above the data, as a title."
        warnings.warn(message, DataWarning, stacklevel=2)
    elif first:
        _log.info("%s: skipped %s, above the table.", source, _show([*chain(*rows[:first])]))
    if not named:
        _log.info("%s has no header: its columns are called 0, 1, ...", source)
        return Layout(None, first, grid.valued)

    row = rows[first]
    start = first + 1
    if start < len(rows) - 1 and grid.valued:
        if grid.is_units(below := rows[start]):
            message = f"{source}: left out {_show(below)} under the header, as a row of units."
            warnings.warn(message, DataWarning, stacklevel=2)
            start += 1
        elif not told and grid.is_names(below) and grid.is_full(below) and _all_differ(below):
            if _all_differ(row):
                raise InputError(
                    f"Both {_show(row)} and {_show(below)} could be the header. Say which, with "
                    f"--skip-rows {lines[first]} or --skip-rows {lines[start]}."
                )
            row, start = below, start + 1  # the upper row names groups of columns
    return Layout(row, start, grid.valued)


def name_columns(header: Row, source: str) -> list[str]:
    """Give every column a name of its own."""
    names, seen = [], Counter[str]()
    for j, cell in enumerate(header):
        name = " ".join(cell.splitlines()) or f"Unnamed: {j}"
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
        if seen[name] == 2:
            message = f"{source} has more than one column {name!r}; the second is {names[-1]!r}."
            warnings.warn(message, DataWarning, stacklevel=2)
    if not _all_differ(names):
        raise InputError("Some columns have the same name. Rename them.")
    return names


def count_footer(tail: Sequence[Row], layout: Layout, width: int, source: str) -> int:
    """Count the rows of totals and notes at the end of the data. Empty rows count with them."""
    n_rows = 0
    for i in range(len(tail) - 1, 0, -1):
        filled = [(j, cell) for j, cell in enumerate(tail[i]) if cell]
        if filled:
            j, word = filled[0]
            alone = len(filled) == 1 and width > 1 and not is_value(word) and not is_gap(word)
            apart = len(tail[i]) == 1 or not any(tail[i - 1]) or (width > 2 and " " in word)
            usual = any(row[j : j + 1] == [word] for row in tail[:i])
            if usual or not ((alone and apart) or (layout.valued and _TOTAL.fullmatch(word))):
                break
            message = f"{source}: left out {_show(tail[i])} under the data, as a total or a note."
            warnings.warn(message, DataWarning, stacklevel=2)
            n_rows = len(tail) - i
    return n_rows


class _Grid:
    """The first rows of a file, judged against those of them that are surely data."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = rows
        self.is_value = cache(is_value)
        sizes = [sum(map(bool, row)) for row in rows]
        wide = [row for row, size in zip(rows, sizes, strict=True) if 2 * size > max(sizes)]
        self.body = body = wide[len(wide) // 2 :] if len(wide) > 1 else rows[len(rows) // 2 :]
        width = max(map(len, body))
        columns = [[c for c in self.column(j, body[-20:]) if not is_gap(c)] for j in range(width)]
        self.used = [j for j in range(width) if any(self.column(j, body))]
        self.valued = [
            j
            for j, cells in enumerate(columns)
            if 0 < len(cells) <= 2 * sum(map(self.is_value, cells))
        ]
        self.usual_length = Counter(map(len, body)).most_common(1)[0][0]

    @staticmethod
    def column(j: int, rows: Sequence[Row]) -> list[str]:
        return [row[j] for row in rows if j < len(row)]

    def tally(self, row: Row) -> tuple[int, int]:
        """Count a row's words, and its values, in the columns that hold values."""
        cells = [row[j] for j in self.valued if j < len(row) and not is_gap(row[j])]
        n_values = sum(map(self.is_value, cells))
        return len(cells) - n_values, n_values

    def is_full(self, row: Row) -> bool:
        """Say whether a row spans the table, as a header or data do and a title does not."""
        n_words, n_values = self.tally(row)
        if row[0].startswith("#") and len(row) != self.usual_length:
            return False
        if n_values and not n_words and not (row[0] and 0 not in self.valued and _is_key(row)):
            return len(row) >= min(self.usual_length, self.used[-1] + 1)
        # The first column may have no name: it is an index. Without its separator, it is R's.
        wanted = self.used[1:] if not row[0] or len(row) == self.usual_length - 1 > 1 else self.used
        n_filled = sum(map(bool, row))
        return n_filled >= len(wanted) or (n_filled > 2 and 3 * n_filled > 2 * len(wanted))

    def is_names(self, row: Row) -> bool:
        if self.valued:
            n_words, n_values = self.tally(row)
            return n_words > n_values
        # Among words alone, a name is a word that its column does not use.
        others = [other for other in self.rows if other is not row]
        recurs = [cell in self.column(j, others) for j, cell in enumerate(row) if cell]
        return 2 * sum(recurs) <= len(recurs)

    def is_units(self, row: Row) -> bool:
        if not "".join(row).strip("-–="):
            return True  # a rule, or "no unit" here and there
        cells = [row[j] for j in self.valued if j < len(row) and not is_gap(row[j])]
        units = sum(map(numerals.is_unit, cells))
        # A row with a label that recurs is data, whatever stands in its other cells.
        labels = [(j, c) for j, c in enumerate(row) if j not in self.valued and not is_gap(c)]
        recurs = any(cell in self.column(j, self.body) for j, cell in labels)
        sparse = len(cells) > 1 and units > 0 and not (all(row) and _all_differ(row))
        return not recurs and not self.tally(row)[1] and (sparse or 2 * units > len(cells))


def _past_details(grid: _Grid, lines: Sequence[int], first: int) -> int:
    """Skip lines such as "Operator,Kim", which in a narrow table look like a header or data."""
    for i in range(first + 1, min(len(grid.rows) - 1, 50)):
        above = grid.rows[i - 1]
        if not _is_key(above) or grid.is_value(above[0]):
            break
        apart = lines[i] > lines[i - 1] + 1 or above[0].startswith("#") or above[0].endswith(":")
        row = grid.rows[i]
        apart |= grid.tally(row)[0] > 1 and not grid.is_names(above)
        if apart and grid.valued and grid.is_full(row) and grid.is_names(row):
            return i
    return first


def _is_partial_header(grid: _Grid, row: Row, line: int) -> bool:
    """Judge a row that stands right above the data, but has too few names for it."""
    words = [cell for cell in row if cell and not grid.is_value(cell)]
    if len(words) < 2 or row[0].startswith("#"):
        return False
    if len(row) < grid.usual_length:
        raise InputError(
            f"{_show(row)} has {len(row)} cells, but the rows under it have {grid.usual_length}. "
            f"Quote cells that hold the separator, or if it is no header, --skip-rows {line + 1}."
        )
    return True


def _is_key(row: Row) -> bool:
    return bool(row[0]) and not any(row[2:])


def _is_header_of_numbers(grid: _Grid, first: int, line: int, told: bool) -> bool:
    """Tell years, wavelengths or 0, 1, 2, ... above the data from a first row of data."""
    row, below = grid.rows[first], grid.rows[first + 1 :]
    if told and grid.tally(row)[0]:
        return True
    if len(below) < 2 or not _all_differ(row):
        return False
    columns = [j for j in grid.valued if j < len(row) and np.isfinite(_number(row[j]))]
    if not columns:  # dates may be names, too
        return grid.tally(row)[0] > 0 or any(
            grid.is_value(row[j]) and np.isfinite(_number(below[0][j]))
            for j in grid.valued
            if j < min(len(row), len(below[0]))
        )
    top = np.array([_number(row[j]) for j in columns])
    rest = np.array([[_number(r[j]) if j < len(r) else np.nan for j in columns] for r in below])
    low, high = np.fmin.reduce(rest), np.fmax.reduce(rest)
    reach = (high - low) * (1 + 100 / len(below) ** 2)  # few rows say little about the range
    fractional = (np.nan_to_num(rest % 1) > 0).mean(axis=0) > 0.8
    bare = np.array([row[j].isdigit() for j in columns])
    unlike = (top < low - reach) | (top > high + reach) | (bare & fractional)

    steps, rest_steps = np.diff(top), np.diff(rest)
    ordered = len(top) > 1 and ((steps > 0).all() or (steps < 0).all())
    even = len(top) > 2 and ordered and np.allclose(steps, steps[0])
    others_even = len(top) > 2 and np.isclose(rest_steps, rest_steps[:, :1]).all(axis=1).any()
    counting = len(top) > 1 and top[0] in (0, 1) and (steps == 1).all()
    stands_out = unlike.mean() > 0.6 or (counting and np.mean(rest > 3 * len(top)) > 0.5)
    has_word = grid.tally(row)[0] > 0 or (not row[0] and all(grid.column(0, below)))
    if list(row) == [*map(str, range(len(row)))] and stands_out:
        return True
    if even and not others_even and (stands_out or has_word or len(top) > 4 or top[0] > 1800):
        return True
    if ordered and stands_out and (has_word or len(top) > 4):
        return True
    if (stands_out and (ordered or unlike.all())) and not told:
        raise InputError(
            f"{_show(row)} could be the header or the first row of data. If it is the header, "
            f"pass --skip-rows {line}; if not, put a header above it."
        )
    return bool(stands_out and told)


def _number(cell: str) -> float:
    numeral = numerals.parse(cell)
    if numeral is None or numeral.unit:
        return np.nan
    return next(
        (v for v in (numeral.point, numeral.comma) if v is not None and np.isfinite(v)), np.nan
    )


def _all_differ(row: Row) -> bool:
    cells = [cell for cell in row if cell]
    return len(set(cells)) == len(cells)


def _show(row: Row) -> str:
    text = ", ".join(cell for cell in row if cell)
    return repr(text if len(text) <= 50 else f"{text[:47]}...")
