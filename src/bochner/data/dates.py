"""Dates and times of day in any common spelling."""

import re
from collections.abc import Sequence
from datetime import date
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

_MONTHS = (
    *("jan|ene|gen", "feb|f[eé]v", "m[aä]r|mrz", "apr|a[vb]r", "ma[yig]", "jun|juin|giu"),
    *("jul|juil|lug", "aug|a[og][uûo]", "se[pt]", "o[ckt]t", "nov", "d[eé][cz]|dic"),
)
_MONTH = rf"(?:{'|'.join(_MONTHS)})[^\W\d_]{{0,7}}\.?"
_NTH = r"(?:st|nd|rd|th)?"
_CLOCK = re.compile(
    r"(?:^|(?<=[\d ])[t_]|,? +)(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))?(?: ?([ap])\.?m\.?)?"
    r"(?: ?(?:z|[a-z]{2,3}t|utc))?(?: ?([-+])(\d\d):?(\d\d)?)?",
    re.IGNORECASE,
)
_DAYS = (
    r"(?P<y>\d{4})(?P<gap>[-/.])(?P<m>\d\d?)(?P=gap)(?P<d>\d\d?)",
    r"(?!\d\.\d\d?\.\d\d$)(?P<a>\d\d?)(?P<gap>[-/.]) ?(?P<b>\d\d?)(?P=gap) ?(?P<y>\d{4}|\d\d)",
    rf"(?P<d>\d\d?){_NTH}\.?[-/ ]?(?P<name>{_MONTH})[-/ ,]*(?P<y>\d{{4}}|\d\d)",
    rf"(?P<name>{_MONTH})[-/ ](?P<d>\d\d?){_NTH}[-/ ,]+(?P<y>\d{{4}}|\d\d)",
    rf"(?P<y>\d{{4}})[-/ ](?P<name>{_MONTH})(?:[-/ ](?P<d>\d\d?))?",
    rf"(?P<name>{_MONTH})[-/ ,]+(?P<y>\d{{4}})",
    r"(?P<y>(?:19|20)\d\d)[-/](?P<m>\d\d)",
    r"(?P<m>\d\d?)/(?P<y>(?:19|20)\d\d)",
    r"(?P<y>\d{4})年(?P<m>\d\d?)月(?P<d>\d\d?)日",
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_PATTERNS = [re.compile(_WEEKDAY + day, re.IGNORECASE) for day in _DAYS]
is_iso = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?)?Z?").fullmatch


def is_time(cell: str) -> bool:
    """Say whether a cell is a date, a time of day or both."""
    return _microseconds(cell, day_first=True) is not None


def comes_day_first(cells: Sequence[str]) -> bool:
    """Say whether dates such as 01/02/2024 put the day first, which they do unless one cannot."""
    matches = filter(None, map(_PATTERNS[1].match, {cell[:12] for cell in cells}))
    return not any(int(match["b"]) > 12 for match in matches)


def order_of(cells: Sequence[str], times: NDArray[np.datetime64]) -> str:
    """Say how dates such as 01/02/2024 were read: "day first", "month first" or "guessed".

    `times` is what the cells became. It is "" for other spellings, which leave no doubt.
    """
    matches = [(i, m) for i, cell in enumerate(cells) if (m := _PATTERNS[1].match(cell[:12]))]
    if not (pairs := [(i, a, b) for i, m in matches if (a := int(m["a"])) != (b := int(m["b"]))]):
        return ""
    i, first, _ = pairs[0]
    if times[i].astype("M8[M]").astype(int) % 12 + 1 == first:
        return "month first"
    return "day first" if any(a > 12 for _, a, _ in pairs) else "guessed"


def swap_day_and_month(times: NDArray[np.datetime64]) -> NDArray[np.datetime64]:
    """Return what dates would have been with the month first. No day may be above 12.

    >>> swap_day_and_month(np.array(["2024-04-03T10"], "M8[h]"))
    array(['2024-03-04T10'], dtype='datetime64[h]')
    """
    years, months, days = (times.astype(f"M8[{unit}]") for unit in "YMD")
    day, month = (days - months).astype(int), (months - years).astype(int)
    return years + day.astype("m8[M]") + month.astype("m8[D]") + (times - days)


def to_times(cells: Sequence[str], *, day_first: bool) -> NDArray[np.datetime64]:
    """Convert cells to UTC. One that is no time becomes NaT; a time of day falls on 1970-01-01.

    >>> to_times(["31 Jan 2024", "1/31/24 2:30 PM", "soon"], day_first=False).astype("M8[m]")
    array(['2024-01-31T00:00', '2024-01-31T14:30',              'NaT'],
          dtype='datetime64[m]')
    """
    if all(map(is_iso, cells)):
        try:
            return np.array([cell.removesuffix("Z") for cell in cells], "datetime64[us]")
        except ValueError:  # a day that does not exist; the slow way finds which
            pass
    return np.array([_microseconds(cell, day_first=day_first) for cell in cells], "datetime64[us]")


def _microseconds(cell: str, *, day_first: bool) -> int | None:
    seconds = 0.0
    if clock := _CLOCK.search(cell):
        hour, minute, second, half, sign, zone_hours, zone_minutes = clock.groups("0")
        hours = int(hour) if half == "0" else int(hour) % 12 + 12 * (half in "pP")
        zone = int(sign + zone_hours) * 60 + int(sign + zone_minutes)
        seconds = 60 * (60 * hours + int(minute) - zone) + float(second.replace(",", "."))
        cell = cell[: clock.start()] + cell[clock.end() :] or "1970-01-01"
    days = _days(cell, day_first)
    return None if days is None else days * 86_400_000_000 + round(seconds * 1e6)


@lru_cache(1 << 14)
def _days(cell: str, day_first: bool) -> int | None:
    match = next(filter(None, (pattern.fullmatch(cell) for pattern in _PATTERNS)), None)
    if match is None:
        return None
    part = {key: value.lower() for key, value in match.groupdict().items() if value}
    year, month, day = int(part["y"]), int(part.get("m", 1)), int(part.get("d", 1))
    if len(part["y"]) == 2:
        year += 2000 if year < 69 else 1900
    if "name" in part:
        month = next(i for i, name in enumerate(_MONTHS, 1) if re.match(name, part["name"], re.I))
    if "a" in part:
        a, b = int(part["a"]), int(part["b"])
        day, month = (a, b) if a > 12 or (day_first and b <= 12) else (b, a)
    try:
        return (date(year, month, day) - date(1970, 1, 1)).days
    except ValueError:
        return None
