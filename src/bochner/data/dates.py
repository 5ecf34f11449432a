"""Dates and times of day in any common spelling."""

import re
from collections.abc import Sequence
from datetime import date
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

DAY_FIRST, MONTH_FIRST, GUESSED = "day first", "month first", "guessed"
ORDERS = (DAY_FIRST, MONTH_FIRST)

_MONTHS = (
    *("jan|ene|gen", "feb|f[eé]v", "m[aä]r|mrz", "apr|a[vb]r", "ma[yig]", "jun|juin|giu"),
    *("jul|juil|lug", "aug|a[og][uûo]", "se[pt]", "o[ckt]t", "nov", "d[eé][cz]|dic"),
)
_MONTH = rf"(?:{'|'.join(_MONTHS)})[^\W\d_]{{0,7}}\.?"
_NTH = r"(?:st|nd|rd|th)?"
_CLOCK = re.compile(
    r"(?:^|(?<=[\d ])[t_]|,? +)(\d\d?):(\d\d?(?=:)|\d\d)(?::(\d\d(?:[.,]\d+)?))?"
    r"(?: ?([ap])\.?m\.?)?"
    r"(?: ?(?P<zone>z|[a-z]{2,3}t|utc|mes?z|msk))?(?: ?(?P<sign>[-+])(\d\d?):?(\d\d)?)?",
    re.IGNORECASE,
)
# Hours east of UTC. CST, IST and AST are absent: each is in wide use for two zones or more.
_ZONES = {
    **{"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2, "mez": 1},
    **{"mesz": 2, "eet": 2, "eest": 3, "msk": 3, "sast": 2, "hkt": 8, "sgt": 8, "jst": 9, "kst": 9},
    **{"awst": 8, "acst": 9.5, "acdt": 10.5, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13},
    **{"brt": -3, "est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7},
    **{"akst": -9, "akdt": -8, "hst": -10},
}
_DOTTED = r"([01]?\d|2[0-4])\.([0-5]\d)"
_DOTTED_AFTER_DATE = re.compile(rf"(?<=\d\d)(?:,? +|T){_DOTTED}(?:\.([0-5]\d))?(?!\d)")
# Notations that only a whole column can show, and how each cell is then written plainly.
_REWRITTEN = {
    "hh.mm.ss": (re.compile(rf"{_DOTTED}\.([0-5]\d(?:[.,]\d+)?)"), r"\1:\2:\3"),
    "mm:ss": (re.compile(r"(\d\d?):([0-5]\d(?:[.,]\d+)?)"), r"0:\1:\2"),
    "weeks": (re.compile(r"((?:19|20)\d\d)[-/]([0-4]?\d|5[0-3])"), r"\1-W\2"),
}
_WEEK_NAME = re.compile(r"week|woche|semaine|semana|settimana|(?<![a-z])(wk|kw|cw)(?![a-z])", re.I)
_DAYS = (
    r"(?P<y>\d{4})(?P<gap>[-/.])(?P<m>\d\d?)(?P=gap)(?P<d>\d\d?)",
    r"(?!\d\.\d\d?\.\d\d$)(?P<a>\d\d?)(?P<gap>[-/.]) ?(?P<b>\d\d?)(?P=gap) ?(?P<y>\d{4}|\d\d)",
    rf"(?P<d>\d\d?){_NTH}\.?[-/ ]?(?P<name>{_MONTH})[-/ ,]*(?P<y>\d{{4}}|\d\d)",
    rf"(?P<name>{_MONTH})[-/ ](?P<d>\d\d?){_NTH}[-/ ,]+(?P<y>\d{{4}}|\d\d)",
    rf"(?P<y>\d{{4}})[-/ ](?P<name>{_MONTH})(?:[-/ ](?P<d>\d\d?))?",
    rf"(?P<name>{_MONTH})[-/ ,]+(?P<y>\d{{4}})",
    r"(?P<y>(?:19|20)\d\d)[-/](?P<m>\d\d)",
    r"(?P<m>\d\d?)/(?P<y>(?:19|20)\d\d)",
    r"(?P<y>\d{4})-?W(?P<week>[0-4]?\d|5[0-3])(?:-?(?P<d>[1-7]))?",
    r"(?P<y>\d{4})年(?P<m>\d\d?)月(?P<d>\d\d?)日",
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_PATTERNS = [re.compile(_WEEKDAY + day, re.IGNORECASE) for day in _DAYS]
_DAY_OR_MONTH_FIRST = _PATTERNS[1]
is_iso = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?)?Z?").fullmatch


def is_time(cell: str, notation: str = "") -> bool:
    """Say whether a cell is a date, a time of day or both."""
    return _microseconds(cell, notation) is not None


def notation_of(name: str, cells: Sequence[str]) -> str:
    """Say how a column writes times, where one cell alone could be read in two ways.

    >>> [notation_of("at", [cell, "10.11.12"]) for cell in ("18.00.00", "31.01.24", "01.02.24")]
    ['hh.mm.ss', 'day first', 'guessed']
    >>> notation_of("week", ["2024-10"]), notation_of("lap", ["05:30", "45:10"])
    ('weeks', 'mm:ss')
    """

    def fields(notation: str) -> list[re.Match[str]]:
        pattern = _REWRITTEN[notation][0]
        fits = all(map(pattern.fullmatch, cells))
        return [*filter(None, map(pattern.fullmatch, cells))] if fits else []

    # With one digit first throughout, they are versions. 00.00.00 may stand for no date.
    if any(len(m[1]) == 2 and m[0] != "00.00.00" and not is_time(m[0]) for m in fields("hh.mm.ss")):
        return "hh.mm.ss"
    if any(int(m[1]) > 24 or not m[2].isdigit() for m in fields("mm:ss")):
        return "mm:ss"
    weeks = [(int(m[1]), int(m[2])) for m in fields("weeks")]
    no_month = any(12 < week != (year + 1) % 100 for year, week in weeks)  # 2012-13 is a season
    if no_month or (weeks and _WEEK_NAME.search(name)):
        return "weeks"
    pairs = _days_and_months(cells)
    if any(b > 12 for _, b in pairs):
        return MONTH_FIRST
    return DAY_FIRST if any(a > 12 for a, _ in pairs) else GUESSED if pairs else ""


def order_read(cells: Sequence[str], notation: str) -> str:
    """Return one of `ORDERS`; `GUESSED` if the other order would give other dates; or else ""."""
    if notation == GUESSED and any(a != b for a, b in _days_and_months(cells)):
        return GUESSED
    return notation if notation in ORDERS else ""


def doubt_about(cells: Sequence[str], notation: str) -> str:
    """Say why cells, though plainly times, may not have been read as the times that they mean."""
    named = [cell for cell in cells if cell[-1:].isalpha() and cell[-1] not in "MmZz"]
    for clock in filter(None, map(_CLOCK.search, named)):
        if clock["zone"] and clock["zone"].lower() not in _ZONES:
            return (
                f"{clock['zone']!r} does not name one time zone. Write its offset, such as +05:30, "
                "or remove it to use local times."
            )
    pairs = _days_and_months(cells) if notation else ()
    if any((a if notation == MONTH_FIRST else b) > 12 for a, b in pairs):
        return "some have the day first and some the month. Write them year first."
    if order_read(cells, notation) == GUESSED:
        # Beside another spelling, or across an offset, no later swap can mend a wrong guess.
        swapped = swap_day_and_month(to_times(cells, DAY_FIRST))
        if not np.array_equal(swapped, to_times(cells, MONTH_FIRST), equal_nan=True):
            return "they could have the day or the month first. Write them year first."
    return ""


def _days_and_months(cells: Sequence[str]) -> set[tuple[int, int]]:
    matches = filter(None, map(_DAY_OR_MONTH_FIRST.match, {cell[:24] for cell in cells}))
    return {(int(match["a"]), int(match["b"])) for match in matches}


def swap_day_and_month(times: NDArray[np.datetime64]) -> NDArray[np.datetime64]:
    """Return what dates would have been with the month first. No day may be above 12.

    >>> swap_day_and_month(np.array(["2024-04-03T10"], "M8[h]"))
    array(['2024-03-04T10'], dtype='datetime64[h]')
    """
    years, months, days = (times.astype(f"M8[{unit}]") for unit in "YMD")
    day, month = (days - months).astype(int), (months - years).astype(int)
    return years + day.astype("m8[M]") + month.astype("m8[D]") + (times - days)


def to_times(cells: Sequence[str], notation: str) -> NDArray[np.datetime64]:
    """Convert cells to UTC. One that is no time becomes NaT; a time of day falls on 1970-01-01.

    >>> to_times(["31 Jan 2024", "1/31/24 2:30 PM", "soon"], MONTH_FIRST).astype("M8[m]")
    array(['2024-01-31T00:00', '2024-01-31T14:30',              'NaT'],
          dtype='datetime64[m]')
    """
    if all(map(is_iso, cells)):
        try:
            return np.array([cell.removesuffix("Z") for cell in cells], "datetime64[us]")
        except ValueError:  # a day that does not exist; the slow way finds which
            pass
    return np.array([_microseconds(cell, notation) for cell in cells], "datetime64[us]")


def written_offsets(cells: Sequence[str]) -> NDArray[np.int64] | None:
    """Return each cell's minutes east of UTC, if the cells give zones.

    >>> written_offsets(["2024-01-31 14:30-05:00", "31.1.2024 14:30 CET"])
    array([-300,   60])
    """
    some = filter(None, map(_CLOCK.search, cells[:: len(cells) // 200 + 1]))
    if not any(clock["zone"] or clock["sign"] for clock in some):
        return None
    return np.array([_offset(clock) if clock else 0 for clock in map(_CLOCK.search, cells)])


def _offset(clock: re.Match[str]) -> int:
    *_, name, sign, hours, minutes = clock.groups("0")
    if clock["sign"]:
        return int(sign + hours) * 60 + int(sign + minutes)
    return round(60 * _ZONES.get(name.lower(), 0))


def _microseconds(cell: str, notation: str) -> int | None:
    if notation in _REWRITTEN:
        pattern, plainly = _REWRITTEN[notation]
        cell = match.expand(plainly) if (match := pattern.fullmatch(cell)) else cell
    if ":" not in cell and (dotted := _DOTTED_AFTER_DATE.search(cell)):
        cell = f"{cell[: dotted.start()]} {':'.join(dotted.groups('00'))}{cell[dotted.end() :]}"
    seconds = 0.0
    if clock := _CLOCK.search(cell):
        hour, minute, second, half, *_ = clock.groups("0")
        hours = int(hour) if half == "0" else int(hour) % 12 + 12 * (half in "pP")
        seconds = 60 * (60 * hours + int(minute) - _offset(clock)) + float(second.replace(",", "."))
        cell = cell[: clock.start()] + cell[clock.end() :] or "1970-01-01"
    days = _days(cell, notation != MONTH_FIRST)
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
    if "week" in part:  # as in ISO 8601, but with the weeks 0 and 53 that strftime gives
        monday = date.fromisocalendar(max(year, 1), 1, 1) - date(1970, 1, 1)
        return monday.days + 7 * (int(part["week"]) - 1) + day - 1
    if "name" in part:
        month = next(i for i, name in enumerate(_MONTHS, 1) if re.match(name, part["name"], re.I))
    if "a" in part:
        a, b = int(part["a"]), int(part["b"])
        day, month = (a, b) if a > 12 or (day_first and b <= 12) else (b, a)
    try:
        return (date(year, month, day) - date(1970, 1, 1)).days
    except ValueError:
        return None
