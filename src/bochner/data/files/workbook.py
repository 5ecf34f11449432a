"""A sheet of an Excel or OpenDocument workbook."""

import re
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeAlias

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from bochner._errors import InputError
from bochner.data.columns import spell
from bochner.data.files.blocks import Block
from bochner.data.files.layout import count_footer, find_layout, name_columns
from bochner.data.files.options import Choice, ReadOptions, choose_part
from bochner.data.text import is_gap, marks_in_use

Range: TypeAlias = tuple[tuple[int, int], tuple[int, int]]  # the first and last (row, column)


def read_workbook(
    path: Path, options: ReadOptions, choice: Choice, _: int | None
) -> Iterator[Block]:
    cells = _cells(path, options)
    lines = [i for i, row in enumerate(cells) if i >= (options.skip_rows or 0) and _is_used(row)]
    if not lines:
        raise InputError("There is nothing in the sheet.")
    left = min(next(j for j, cell in enumerate(cells[i]) if _is_used([cell])) for i in lines)

    def words(i: int) -> list[str]:
        return [spell(cell).strip() for cell in cells[i][left:]]

    head = lines[: max(10, min(400, 20_000 // len(cells[0])))]
    layout = find_layout([*map(words, head)], head, str(path), told=options.skip_rows is not None)
    lines = lines[layout.start :]
    width = len(cells[0]) - left
    if lines:
        tail = [*map(words, range(max(lines[0], len(cells) - 60), len(cells)))]
        end = len(cells) - count_footer(tail, layout, width, str(path))
        lines = [i for i in lines if i < end]

    names = name_columns(layout.header or [*map(str, range(width))], str(path))
    columns = {name: [cells[i][j] for i in lines] for j, name in enumerate(names, left)}
    given = layout.header or [""] * width
    names = [n for n, cell in zip(names, given, strict=True) if cell or _is_used(columns[n])]
    # Only text that looks like numbers has a decimal mark: true numbers are stored without one.
    marks = marks_in_use([c.strip() for c in v[:100] if type(c) is str] for v in columns.values())

    mark = options.decimal or (marks.pop() if len(marks) == 1 else None)
    named = names != [*map(str, range(len(names)))] and layout.header is not None
    verbatim = choice.among(names, named=named)[1]
    yield Block(
        {n: _typed(columns[n], n in verbatim, mark) for n in names}, named, mark, handmade=True
    )


def _cells(path: Path, options: ReadOptions) -> list[list[Any]]:
    with CalamineWorkbook.from_path(str(path)) as book:
        get_sheet = partial(book.get_sheet_by_name, load_merged_cells=False)
        sheets = [s for s in book.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
        names = [sheet.name for sheet in sheets]
        if options.sheet is None and len(names) > 1:
            visible = [s.name for s in sheets if s.visible == SheetVisibleEnum.Visible]
            names = [name for name in visible if get_sheet(name).height] or names[:1]
        name = choose_part(names, options.sheet, "sheet")
        if path.suffix.lower() == ".ods":  # calamine cannot tell which of its cells are merged
            return get_sheet(name).to_python(skip_empty_area=False)
        sheet = get_sheet(name, load_merged_cells=True)
        cells: list[list[Any]] = sheet.to_python(skip_empty_area=False)
        _unmerge(cells, sheet.merged_cell_ranges, options.skip_rows or 0)
        return cells


def _unmerge(cells: list[list[Any]], ranges: Sequence[Range], first: int) -> None:
    """Repeat each merged cell over its range, and make one row of a header that has tiers.

    A cell that is alone in its row is a title or a note, and a row that only lies under merged
    cells is no row of its own.
    """
    n_used = [sum(_is_used([cell]) for cell in row) for row in cells] if ranges else []
    tiers = set()
    for (top, left), (bottom, right) in ranges:
        if top >= len(cells) or left >= len(cells[top]):
            continue
        if right > left and n_used[top] == 1:
            continue
        for i in filter(n_used.__getitem__, range(top, min(bottom + 1, len(cells)))):
            span = range(left, min(right + 1, len(cells[i])))
            cells[i][span.start : span.stop] = [cells[top][left]] * len(span)
        if right > left and top >= first:
            tiers.add(bottom)
    for i in sorted(tiers):
        if i + 2 >= len(cells) or any(map(_holds_values, cells[first : i + 2])):
            break
        _join_tiers(cells, i)


def _holds_values(row: Sequence[Any]) -> bool:
    """Say whether a row is data. One value may be a detail above the table, such as its date."""
    n_values = sum(not isinstance(cell, str) for cell in row)
    return n_values > 1 or (n_values == 1 and all(cell != "" for cell in row))


def _join_tiers(cells: list[list[Any]], i: int) -> None:
    """Move row `i` of a header into the next. It tells apart the names that repeat there."""
    upper, lower = ([spell(cell).strip() for cell in row] for row in cells[i : i + 2])
    if not any(lower):
        return
    names = [
        f"{above} {name}".strip() if above != name and (not name or lower.count(name) > 1) else name
        for above, name in zip(upper, lower, strict=True)
    ]
    cells[i : i + 2] = [[""] * len(names), names]
    # Under such a header, pandas gives the names of the index a row of their own.
    index = [*takewhile(lambda cell: cell and isinstance(cell, str), cells[i + 2])]
    if index and not _is_used(cells[i + 2][len(index) :]) and not any(lower[: len(index) - 1]):
        names[: len(index)], cells[i + 2] = index, [""] * len(names)


def _is_used(cells: Sequence[Any]) -> bool:
    return any(not isinstance(cell, str) or cell.strip() for cell in cells)


def _with_durations(cells: list[Any]) -> list[Any]:
    """Calamine gives the format mm:ss as a time of day, which then stays in the first hour."""
    clocks = [cell for cell in cells if type(cell) is time]
    others = {
        type(c) for c in cells if c is not None and not (type(c) is str and is_gap(c.strip()))
    }
    if others != {time, timedelta} and (others != {time} or any(clock.hour for clock in clocks)):
        return cells
    return [datetime.combine(date.min, c) - datetime.min if type(c) is time else c for c in cells]


def _typed(cells: list[Any], verbatim: bool, mark: str | None) -> list[Any]:
    """Blank the empty cells, and write fractions that stand among text as the text does."""
    cells = [None if cell == "" else cell for cell in cells]
    cells = cells if verbatim else _with_durations(cells)
    if verbatim or str not in map(type, cells):
        return cells

    def write(number: float) -> str:
        # A fourth decimal keeps 1.234 from looking like thousands.
        return re.sub(r"\.\d{3}$", r"\g<0>0", repr(number)).replace(".", mark or ".")

    return [write(c) if type(c) is float and not c.is_integer() else c for c in cells]
