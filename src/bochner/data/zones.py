"""What the clocks showed at times that are held in UTC. An offset is in minutes east of it."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
from numpy.typing import NDArray

from bochner._errors import InputError
from bochner.data.cells import is_a

Times = NDArray[np.datetime64]
Minutes = NDArray[np.int64]
Spans = tuple[tuple[int, int, int], ...]
"""For each day and offset: the first and the last time that had it, in µs, and the offset."""

OFFSETS = "offsets"  # the zone of times that give their offsets, and no name
_FIXED = re.compile(r"([-+])([01]\d):?([0-5]\d)?")
_MINUTE = timedelta(minutes=1)


def zone_named(name: str) -> tzinfo:
    if fixed := _FIXED.fullmatch(name):
        sign, hours, minutes = fixed.groups("0")
        return timezone(timedelta(hours=int(sign + hours), minutes=int(sign + minutes)))
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(
            f"`zone` must be a name such as 'Europe/Berlin' or 'UTC', or an offset such as "
            f"'+05:30'; got {name!r}."
        ) from None


def zone_of(cells: Any, times: Times) -> tuple[str, Spans]:
    """Return the zone of typed cells that were read as `times`, or "" if they have none."""
    kind = getattr(cells, "type", getattr(cells, "dtype", None))
    if is_a(kind, "pandas", "DatetimeTZDtype", "ArrowDtype"):
        import pyarrow

        kind = pyarrow.array(cells.array[:0]).type
    if name := getattr(kind, "tz", None) or getattr(kind, "time_zone", None):
        fixed = _FIXED.fullmatch(name)
        return (OFFSETS, spans_of(times, offsets_in(name, times))) if fixed else (name, ())
    if not (isinstance(cells, list | tuple) or getattr(kind, "kind", "") == "O"):
        return "", ()
    own = [c.utcoffset() if isinstance(c, datetime) and c.tzinfo else None for c in cells]
    if all(each is None for each in own):
        return "", ()
    return OFFSETS, spans_of(times, np.array([each // _MINUTE if each else 0 for each in own]))


def spans_of(times: Times, offsets: Minutes) -> Spans:
    known = ~np.isnat(times)
    moments = times[known].astype("M8[us]")
    keys = moments.astype(np.int64), offsets[known], moments.astype("M8[D]").astype(np.int64)
    rows = np.transpose(keys)[np.lexsort(keys)]
    runs = np.split(rows, 1 + np.flatnonzero(np.diff(rows[:, 1:], axis=0).any(axis=1)))
    return tuple((int(run[0, 0]), int(run[-1, 0]), int(run[0, 1])) for run in runs if len(run))


def offsets_from(spans: Spans, times: Times) -> Minutes | None:
    """Return the offset that each time was written with, unless they are of several zones."""
    first, last, offsets = np.array(sorted(spans), np.int64).reshape(-1, 3).T
    overlap = first[1:] <= np.maximum.accumulate(last)[:-1]
    if not spans or np.ptp(offsets) > 60 or (overlap & (np.diff(offsets) != 0)).any():
        return None
    return offsets[first.searchsorted(times.astype("M8[us]").astype(np.int64), "right") - 1]


def offsets_in(name: str, times: Times, *, local: bool = False) -> Minutes:
    """Return a zone's offsets at times in UTC, or at `local` ones.

    Of the local times in an hour that comes twice, every other one is put in the second.

    >>> offsets_in("Europe/Berlin", np.array(["2024-03-31T00:59", "2024-03-31T01:00"], "M8[m]"))
    array([ 60, 120])
    """
    zone, years = zone_named(name), np.array(["0002", "9998"], "M8[15m]").astype(np.int64)
    # Clocks change on a quarter of an hour.
    quarters = times.astype("M8[15m]").astype(np.int64).clip(*years)
    distinct, places = np.unique(quarters, return_inverse=True)

    def offset(moment: datetime, fold: int) -> int:
        own = moment.replace(tzinfo=zone if local else UTC, fold=fold)
        return (own.astimezone(zone).utcoffset() or timedelta()) // _MINUTE

    moments = distinct.astype("M8[15m]").astype("M8[m]").tolist()
    found = np.array([[offset(each, fold) for each in moments] for fold in range(1 + local)], int)
    return found[np.arange(len(times)) % len(found), places]
