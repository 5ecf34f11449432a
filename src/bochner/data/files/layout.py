"""Where the table is in a grid of text: under titles, a header and units, and above totals."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from bochner._errors import InputError, warn
from bochner.data import numerals
from bochner.data.text import is_value, means_missing

Row: TypeAlias = Sequence[str]

_TOTAL = re.compile(
    r"(grand |sub-?)?(totals?|totale|totaal|sum|summe|somme|suma|gesamt|mean|average|avg|median|"
    r"mittelwert|moyenne|sd|std|stdev|合计|合計|итого)( ?\(.*\))?:?",
    re.IGNORECASE,
)
# The later half of the head is taken for data, so it must be twice an instrument's preamble.
HEAD_ROWS, HEAD_CELLS = 400, 20_000
TAIL_ROWS = 60  # that are searched for totals and notes: a printed page
_MOST_COLUMNS = 0.6  # two of three, or all of two: one outlying cell does not make a header
_LONG_AXIS = 5  # columns. So many unrelated values are in order by chance once in 60 times
_FIRST_YEAR = 1800  # even steps from above it are years, however few
_log = logging.getLogger("bochner")


@dataclass(frozen=True)
class Placement:
    """The header, if there is one, the first row of data, and the columns that hold values."""

    header: Row | None
    start: int
    valued: Sequence[int]


def find_layout(rows: Sequence[Row], lines: Sequence[int], source: str, *, told: bool) -> Placement:
    """Find the header among a file's first rows, whose cells are stripped and not all empty.

    `lines` gives the number of lines above each row. If the user has `told` us how many lines to
    skip, the first row is the header unless it is plainly data.
    """
    head = _Head(rows)
    first = 0 if told else next((i for i, row in enumerate(rows) if head.is_full(row)), 0)
    if not told:
        first = _past_details(head, lines, first)
    named = head.is_names(rows[first]) or _is_header_of_numbers(head, first, lines[first], told)
    if not named and first and lines[first] == lines[first - 1] + 1:
        named = _is_partial_header(head, rows[first - 1], lines[first - 1])
        first -= named
    if not named and any(not row[0].startswith("#") for row in rows[:first]):
        warn(f"{source}: left out {_show([*chain(*rows[:first])])} above the data, as a title.")
    elif first:
        _log.info("%s: skipped %s, above the table.", source, _show([*chain(*rows[:first])]))
    if not named:
        _log.info("%s has no header: its columns are called 0, 1, ...", source)
        return Placement(None, first, head.valued)

    row = rows[first]
    start = first + 1
    if start < len(rows) - 1 and head.valued:
        if head.is_units(below := rows[start]):
            warn(f"{source}: left out {_show(below)} under the header, as a row of units.")
            start += 1
        elif not told and head.is_names(below) and head.is_full(below) and _all_differ(below):
            if _all_differ(row):
                raise InputError(
                    f"Both {_show(row)} and {_show(below)} could be the header. Say which, with "
                    f"--skip-rows {lines[first]} or --skip-rows {lines[start]}."
                )
            row, start = below, start + 1  # the upper row names groups of columns
    return Placement(row, start, head.valued)


def name_columns(header: Row, source: str) -> list[str]:
    """Give every column a name of its own."""
    names, seen = [], Counter[str]()
    for j, cell in enumerate(header):
        name = " ".join(cell.splitlines()) or f"Unnamed: {j}"
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
        if seen[name] == 2:
            warn(f"{source} has more than one column {name!r}; the second is {names[-1]!r}.")
    if not _all_differ(names):
        raise InputError("Some columns have the same name. Rename them.")
    return names


def count_footer(tail: Sequence[Row], layout: Placement, width: int, source: str) -> int:
    """Count the rows of totals and notes at the end of the data. Empty rows count with them."""
    n_rows = 0
    for i in range(len(tail) - 1, 0, -1):
        filled = [(j, cell) for j, cell in enumerate(tail[i]) if cell]
        if filled:
            j, word = filled[0]
            alone = (
                len(filled) == 1 and width > 1 and not is_value(word) and not means_missing(word)
            )
            apart = len(tail[i]) == 1 or not any(tail[i - 1]) or (width > 2 and " " in word)
            recurs = any(row[j : j + 1] == [word] for row in tail[:i])
            if recurs or not ((alone and apart) or (layout.valued and _TOTAL.fullmatch(word))):
                break
            warn(f"{source}: left out {_show(tail[i])} under the data, as a total or a note.")
            n_rows = len(tail) - i
    return n_rows


class _Head:
    """The first rows of a file, judged against those of them that are surely data."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = rows
        self.is_value = cache(is_value)
        sizes = [sum(map(bool, row)) for row in rows]
        wide = [row for row, size in zip(rows, sizes, strict=True) if 2 * size > max(sizes)]
        self.body = body = wide[len(wide) // 2 :] if len(wide) > 1 else rows[len(rows) // 2 :]
        width = max(map(len, body))
        columns = [
            [c for c in self.column(j, body[-20:]) if not means_missing(c)] for j in range(width)
        ]
        self.used = [j for j in range(width) if any(self.column(j, body))]
        self.valued = [
            j
            for j, cells in enumerate(columns)
            if 0 < len(cells) <= 2 * sum(map(self.is_value, cells))
        ]
        self.modal_length = Counter(map(len, body)).most_common(1)[0][0]

    @staticmethod
    def column(j: int, rows: Sequence[Row]) -> list[str]:
        return [row[j] for row in rows if j < len(row)]

    def tally(self, row: Row) -> tuple[int, int]:
        """Count a row's words, and its values, in the columns that hold values."""
        cells = [row[j] for j in self.valued if j < len(row) and not means_missing(row[j])]
        n_values = sum(map(self.is_value, cells))
        return len(cells) - n_values, n_values

    def is_full(self, row: Row) -> bool:
        """Say whether a row spans the table, as a header or data do and a title does not."""
        n_words, n_values = self.tally(row)
        if row[0].startswith("#") and len(row) != self.modal_length:
            return False
        if n_values and not n_words and not (row[0] and 0 not in self.valued and _is_key(row)):
            return len(row) >= min(self.modal_length, self.used[-1] + 1)
        # The first column may have no name: it is an index. Without its separator, it is R's.
        wanted = self.used[1:] if not row[0] or len(row) == self.modal_length - 1 > 1 else self.used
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
        cells = [row[j] for j in self.valued if j < len(row) and not means_missing(row[j])]
        units = sum(map(numerals.is_unit, cells))
        # A row with a label that recurs is data, whatever stands in its other cells.
        labels = [
            (j, c) for j, c in enumerate(row) if j not in self.valued and not means_missing(c)
        ]
        recurs = any(cell in self.column(j, self.body) for j, cell in labels)
        sparse = len(cells) > 1 and units > 0 and not (all(row) and _all_differ(row))
        return not recurs and not self.tally(row)[1] and (sparse or 2 * units > len(cells))


def _past_details(head: _Head, lines: Sequence[int], first: int) -> int:
    """Skip lines such as "Operator,Kim", which in a narrow table look like a header or data."""
    for i in range(first + 1, min(len(head.rows) - 1, 50)):
        above = head.rows[i - 1]
        if not _is_key(above) or head.is_value(above[0]):
            break
        apart = lines[i] > lines[i - 1] + 1 or above[0].startswith("#") or above[0].endswith(":")
        row = head.rows[i]
        apart |= head.tally(row)[0] > 1 and not head.is_names(above)
        if apart and head.valued and head.is_full(row) and head.is_names(row):
            return i
    return first


def _is_partial_header(head: _Head, row: Row, line: int) -> bool:
    """Judge a row that stands right above the data, but has too few names for it."""
    words = [cell for cell in row if cell and not head.is_value(cell)]
    if len(words) < 2 or row[0].startswith("#"):
        return False
    if len(row) < head.modal_length:
        raise InputError(
            f"{_show(row)} has {len(row)} cells, but the rows under it have {head.modal_length}. "
            f"Quote cells that hold the separator, or if it is no header, --skip-rows {line + 1}."
        )
    return True


def _is_key(row: Row) -> bool:
    return bool(row[0]) and not any(row[2:])


def _is_header_of_numbers(head: _Head, first: int, line: int, told: bool) -> bool:
    """Tell years, wavelengths or 0, 1, 2, ... above the data from a first row of data."""
    row, below = head.rows[first], head.rows[first + 1 :]
    has_word = head.tally(row)[0] > 0
    if told and has_word:
        return True
    if len(below) < 2 or not _all_differ(row):
        return False
    columns = [j for j in head.valued if np.isfinite(_number(row, j))]
    if not columns:  # dates above numbers are names, too
        dates = (j for j in head.valued if j < len(row) and head.is_value(row[j]))
        return has_word or any(np.isfinite(_number(below[0], j)) for j in dates)

    numbers = np.array([[_number(each, j) for j in columns] for each in (row, *below)])
    top, rest = numbers[0], numbers[1:]
    unlike = _is_unlike(top, rest, np.array([row[j].isdigit() for j in columns]))
    stands_out = bool(unlike.mean() > _MOST_COLUMNS or _counts_columns(top, rest))
    heads_an_index = not row[0] and all(head.column(0, below))
    if stands_out and (told or list(row) == [*map(str, range(len(row)))]):
        return True
    if _is_axis(top, rest, stands_out, labelled=has_word or heads_an_index):
        return True
    if stands_out and (_is_monotone(top) or unlike.all()):
        raise InputError(
            f"{_show(row)} could be the header or the first row of data. If it is the header, "
            f"pass --skip-rows {line}; if not, put a header above it."
        )
    return False


def _is_unlike(top: NDArray[Any], rest: NDArray[Any], in_digits: NDArray[Any]) -> NDArray[Any]:
    """Say which numbers lie far outside their columns, or are whole above fractions."""
    low, high = np.fmin.reduce(rest), np.fmax.reduce(rest)
    margin = (high - low) * (1 + 100 / len(rest) ** 2)  # under ten rows say little of the range
    fractional = (np.nan_to_num(rest % 1) > 0).mean(axis=0) > 0.8  # 0.9 are, at one decimal
    return (top < low - margin) | (top > high + margin) | (in_digits & fractional)


def _counts_columns(top: NDArray[Any], rest: NDArray[Any]) -> bool:
    """Say whether a row is 0, 1, 2, ... or 1, 2, 3, ..., above mostly far larger values."""
    counts = len(top) > 1 and top[0] in (0, 1) and (np.diff(top) == 1).all()
    return bool(counts and np.mean(rest > 3 * len(top)) > 0.5)


def _is_axis(top: NDArray[Any], rest: NDArray[Any], stands_out: bool, *, labelled: bool) -> bool:
    """Say whether a row runs along an axis: in order, and with a second sign that it is no data."""
    if not _is_monotone(top):
        return False
    steps, rest_steps = np.diff(top), np.diff(rest)
    even_below = np.isclose(rest_steps, rest_steps[:, :1]).all(axis=1).any()
    even = len(top) > 2 and np.allclose(steps, steps[0]) and not even_below
    signs = [even, stands_out, labelled or len(top) >= _LONG_AXIS]
    return sum(signs) > 1 or bool(even and top[0] > _FIRST_YEAR)


def _is_monotone(values: NDArray[Any]) -> bool:
    return len(values) > 1 and bool((np.diff(values) > 0).all() or (np.diff(values) < 0).all())


def _number(row: Row, j: int) -> float:
    numeral = numerals.parse(row[j]) if j < len(row) else None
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
