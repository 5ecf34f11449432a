"""The columns that users ask to see beside example rows, such as a text or an identifier."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bochner.data.table import Names, Table, as_names, as_table, find_all, pick


def set_aside(
    data: Mapping[str, Any], show: Names, only_shown: Names, reading: Mapping[str, Any]
) -> tuple[dict[str, Any], tuple[Table, ...]]:
    """Return the data without the columns that are `only_shown`, and all those to `show`."""
    if not as_names(show):
        return dict(data), ()
    rest, shown = {}, []
    for name, each in data.items():
        table = as_table(each, name.strip("`"), **reading)
        shown.append(table.select(find_all(table, show, name)))
        gone = pick(table.names, only_shown)
        left = table.select(each for each in table.names if each not in gone)
        rest[name] = replace(left, unread=(*table.unread, *gone))
    return rest, tuple(shown)
