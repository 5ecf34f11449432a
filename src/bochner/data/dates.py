"""Dates and times of day in any common spelling."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta

import numpy as np
from numpy.typing import NDArray

_MONTHS = (
    "jan|ene|gen feb|f[eé]v m[aä]r|mrz apr|a[vb]r ma[yig] jun|juin|giu jul|juil|lug aug|a[og][uûo] "
    "se[pt] o[ckt]t nov d[eé][cz]|dic"
).split()
_MONTH = rf"(?:{'|'.join(_MONTHS)})[^\W\d_]{{0,7}}\.?"
_NTH = r"(?:st|nd|rd|th)?"
_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))? ?(?P<half>[ap]\.?m\.?)?"
    r" ?(?:z|[a-z]{2,3}t|utc)?(?P<zone>[-+]\d\d(?::?\d\d)?)?"
)
_DAYS = (
    r"(?P<y>\d{4})(?P<gap>[-/.])(?P<m>\d\d?)(?P=gap)(?P<d>\d\d?)",
    r"(?P<a>\d\d?)(?P<gap>[-/.]) ?(?P<b>\d\d?)(?P=gap) ?(?P<y>\d{4}|\d\d)",
    rf"(?P<d>\d\d?){_NTH}\.?[-/ ]?(?P<name>{_MONTH})[-/ ,]*(?P<y>\d{{4}}|\d\d)",
    rf"(?P<name>{_MONTH})[-/ ](?P<d>\d\d?){_NTH}[-/ ,]+(?P<y>\d{{4}}|\d\d)",
    rf"(?P<y>\d{{4}})[-/ ](?P<name>{_MONTH})(?:[-/ ](?P<d>\d\d?))?",
    rf"(?P<name>{_MONTH})[-/ ,]+(?P<y>\d{{4}})",
    r"(?P<y>(?:19|20)\d\d)[-/](?P<m>\d\d)",
    r"(?P<m>\d\d?)/(?P<y>(?:19|20)\d\d)",
    r"(?P<y>\d{4})年(?P<m>\d\d?)月(?P<d>\d\d?)日",
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        *(rf"{_WEEKDAY}{day}(?:(?:[t_:]|,? +){_CLOCK})?" for day in _DAYS),
        rf"{_WEEKDAY}(?P<name>{_MONTH}) +(?P<d>\d\d?) {_CLOCK} (?P<y>\d{{4}})",
        r"(?P<y>\d{4})(?P<m>\d\d)(?P<d>\d\d)t(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d)z?",
        _CLOCK,
    )
]
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?)?Z?")


def is_time(cell: str) -> bool:
    """Say whether a cell is a date, a time of day or both."""
    return _moment(cell, day_first=True) is not None


def comes_day_first(cells: Sequence[str]) -> bool:
    """Say whether dates such as 01/02/2024 put the day first, which they do unless one cannot."""
    matches = filter(None, map(_PATTERNS[1].fullmatch, cells))
    return not any(int(match["b"]) > 12 for match in matches)


def to_times(cells: Sequence[str], *, day_first: bool) -> NDArray[np.datetime64]:
    """Convert cells to UTC. One that is no time becomes NaT; a time of day falls on 1970-01-01.

    >>> to_times(["31 Jan 2024", "1/31/24 2:30 PM", "soon"], day_first=False).astype("M8[m]")
    array(['2024-01-31T00:00', '2024-01-31T14:30',              'NaT'],
          dtype='datetime64[m]')
    """
    if all(map(_ISO.fullmatch, cells)):
        try:
            return np.array([cell.removesuffix("Z") for cell in cells], "datetime64[us]")
        except ValueError:  # a day that does not exist; the slow way finds which
            pass
    return np.array([_moment(cell, day_first=day_first) for cell in cells], "datetime64[us]")


def _moment(cell: str, *, day_first: bool) -> datetime | None:
    match = next(filter(None, (pattern.fullmatch(cell) for pattern in _PATTERNS)), None)
    if match is None:
        return None
    part = {key: value.lower() for key, value in match.groupdict().items() if value}
    year, month, day = int(part.get("y", 1970)), int(part.get("m", 1)), int(part.get("d", 1))
    if len(part.get("y", "")) == 2:
        year += 2000 if year < 69 else 1900
    if "name" in part:
        month = next(i for i, name in enumerate(_MONTHS, 1) if re.match(name, part["name"]))
    if "a" in part:
        a, b = int(part["a"]), int(part["b"])
        day, month = (a, b) if a > 12 or (day_first and b <= 12) else (b, a)
    hour = int(part.get("hour", 0))
    if "half" in part:
        hour = hour % 12 + 12 * part["half"].startswith("p")
    zone = part.get("zone", "+00").replace(":", "").ljust(5, "0")
    minutes = int(part.get("minute", 0)) - int(zone[:3]) * 60 - int(zone[0] + zone[3:])
    seconds = float(part.get("second", "0").replace(",", "."))
    try:
        return datetime(year, month, day) + timedelta(hours=hour, minutes=minutes, seconds=seconds)
    except (ValueError, OverflowError):
        return None
