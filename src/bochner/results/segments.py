"""The rows of a segment, in a sentence and in a table's cell."""

from collections.abc import Mapping
from math import floor, isfinite
from numbers import Real
from typing import Any

from bochner.data.table import About
from bochner.results.finding import Segment
from bochner.results.units import Units

_DIGITS = 12  # a cut is given in full, so that the user can select the same rows


def in_words(
    segment: Segment,
    details: Mapping[str, About] | None = None,
    n_rows: int | None = None,
    side: str = "B",
) -> str:
    """Name the rows of a segment, and say how many of them a `side` has.

    The `details` of a table give its columns' units.

    >>> in_words({"carrier": "UA", "origin": "LGA"}, n_rows=346)
    "where 'carrier' is 'UA' and 'origin' is 'LGA' (346 rows in B)"
    >>> in_words({"age": (30, 60), "site": None})
    "where 'age' is above 30 and at most 60, and 'site' is missing"
    """
    conditions = [
        f"{name!r} is {_condition(held, (details or {}).get(name, About()))}"
        for name, held in segment.items()
    ]
    *others, last = conditions
    needs_comma = len(others) > 1 or any(" and " in each for each in others)
    listed = f"{', '.join(others)}{',' * needs_comma} and {last}" if others else last
    count = "" if n_rows is None else f" ({n_rows:,} row{'s' * (n_rows != 1)} in {side})"
    return f"where {listed}{count}"


def as_label(segment: Segment, details: Mapping[str, About] | None = None) -> str:
    """Name the rows of a segment as `ColumnEstimate.segment` does. All rows are "".

    >>> as_label({"cell_type": "NK"}), as_label({"age": (30, 60), "site": None})
    ('cell_type=NK', '30<age<=60 & site=(missing)')
    """
    labels = []
    for name, held in segment.items():
        about = (details or {}).get(name, About())
        if not isinstance(held, tuple):
            labels.append(f"{name}={'(missing)' if held is None else _value(held, about, str)}")
            continue
        low, high = (_value(end, about, str) if isfinite(end) else "" for end in held)
        if high:
            labels.append(f"{low}{'<' * bool(low)}{name}<={high}")
        else:
            labels.append(f"{name}>{low}" if low else f"{name}=(filled)")
    return " & ".join(labels)


def _condition(held: Any, about: About) -> str:
    if not isinstance(held, tuple):
        return "missing" if held is None else _value(held, about, repr)
    words = ("after", "no later than") if about.unit == "time" else ("above", "at most")
    ends = zip(words, held, strict=True)
    said = (f"{word} {_value(end, about, repr)}" for word, end in ends if isfinite(end))
    return " and ".join(said) or "filled"


def _value(value: Any, about: About, spell: Any) -> str:
    """Write a level, or a number in its units. A cut between ordered levels is the lower one."""
    if not isinstance(value, Real):
        return str(spell(str(value)))
    if about.unit == "level":
        return str(spell(about.order[min(max(floor(float(value)), 0), len(about.order) - 1)]))
    return Units(about).value(float(value), _DIGITS)
