"""A sheet of an Excel or OpenDocument workbook."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from bochner._errors import InputError
from bochner.data.columns import spell
from bochner.data.files.blocks import Block
from bochner.data.files.layout import count_footer, find_layout, name_columns
from bochner.data.files.options import Choice, ReadOptions, choose_part
from bochner.data.text import marks_in_use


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
        sheet = get_sheet(choose_part(names, options.sheet, "sheet"))
        return sheet.to_python(skip_empty_area=False)


def _is_used(cells: Sequence[Any]) -> bool:
    return any(not isinstance(cell, str) or cell.strip() for cell in cells)


def _typed(cells: list[Any], verbatim: bool, mark: str | None) -> list[Any]:
    """Blank the empty cells, and write fractions that stand among text as the text does."""
    cells = [None if cell == "" else cell for cell in cells]
    if verbatim or str not in map(type, cells):
        return cells

    def write(number: float) -> str:
        # A fourth decimal keeps 1.234 from looking like thousands.
        return re.sub(r"\.\d{3}$", r"\g<0>0", repr(number)).replace(".", mark or ".")

    return [write(c) if type(c) is float and not c.is_integer() else c for c in cells]
