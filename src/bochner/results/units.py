"""Numbers in words, in the units of their column."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bochner.data.table import About

_SECONDS_IN = {
    "days": 86_400,
    "hours": 3_600,
    "minutes": 60,
    "seconds": 1,
    "milliseconds": 1e-3,
    "microseconds": 1e-6,
    "nanoseconds": 1e-9,
}


def number(value: float, digits: int = 3) -> str:
    """Write a number to some significant digits, with no exponent unless it is extreme.

    >>> number(1234.5), number(0.01234), number(-9999, 6)
    ('1,230', '0.0123', '-9999')
    """
    rounded = float(f"{value:.{digits}g}")
    separator = "," if digits < 6 else ""  # an exact value should be fit to copy
    return f"{rounded:{separator}.15g}" if 1e-4 <= abs(rounded) < 1e12 else f"{rounded:g}"


def digits_of(value: float, scale: float, digits: int) -> int:
    """Return the digits with which a value ends where some `digits` of a smaller `scale` would."""
    if not 0 < abs(scale) < abs(value) < np.inf:
        return digits
    return min(digits + int(np.ptp(np.log10(np.abs([value, scale])) // 1)), 15)


def to_precision(values: Any, scale: float, digits: int) -> Any:
    """Drop what rounding has left in values that are known to some digits of a `scale`.

    >>> to_precision(np.array([1e-14, 2.5]), 9.0, 12).tolist()
    [0.0, 2.5]
    """
    return np.round(values, digits - 1 - int(np.floor(np.log10(max(scale, 1e-100))))) + 0.0


def percent(share: float) -> str:
    return f"{number(100 * share)}%"


@dataclass(frozen=True)
class Units:
    """Words for a column whose numbers may stand for durations, times or ordered levels.

    >>> Units(About("duration")).amount(150, 600)
    '2.5 to 10 minutes'
    >>> Units(About("time")).value(86_400.0)
    '1970-01-02'
    """

    about: About

    def amount(self, *sizes: float, digits: int = 3) -> str:
        """Write a difference between two values, or the range that one lies in."""
        word, factor = "levels" * (self.about.unit == "level"), 1.0
        if self.about.unit in ("duration", "time"):
            largest = max(map(abs, sizes))
            word = next((w for w, s in _SECONDS_IN.items() if largest >= 2 * s), "nanoseconds")
            word, factor = (word, _SECONDS_IN[word]) if largest else ("seconds", 1)
        return f"{' to '.join(number(size / factor, digits) for size in sizes)} {word}".strip()

    def value(self, value: float, digits: int = 4, scale: float = 0.0) -> str:
        """Write a value. One that is far larger than the `scale` of what matters gets more digits.

        >>> Units(About()).value(100_002.54), Units(About()).value(100_002.54, 3, scale=2)
        ('100,000', '100002.54')
        """
        digits = digits_of(value, scale, digits)
        unit, order = self.about.unit, self.about.order
        if unit == "time" and abs(value) < 1e12:
            moment = np.datetime64(round(value), "s")
            return str(np.datetime_as_string(moment, "auto")).replace("T", " ")
        if unit != "level":
            return self.amount(value, digits=digits)
        nearest = int(np.clip(round(value), 0, len(order) - 1))
        name = repr(order[nearest])
        return name if abs(value - nearest) < 1e-6 else f"level {number(value, 3)} (near {name})"
