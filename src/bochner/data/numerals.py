"""Numbers as people write them: 1.5, 1,5, 1 234,5, $1,234.50, (12.5), 45%, 3.2 kg."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

MARKS = (".", ",")

_SYMBOL = r"(?:[A-Z]{0,2}[$€£¥₹₩₽]|CHF|EUR|USD|GBP|%|‰)"
_UNIT = r"(?:°|[^\W\d_])(?:[^\W\d_]|[°/·.]){0,11}[23]?"
_CELL = re.compile(
    rf"(?P<sign>[-+]?) ?(?P<before>{_SYMBOL})? ?(?P<inner>[-+]?)"
    r"(?P<digits>\d(?:[\d.,' ]*[\d.])?|[.,]\d+)(?:[eE](?P<power>[-+]?\d+)|D(?P<d>[-+]\d+))?"
    rf"(?P<minus>-?) ?(?:(?P<after>{_SYMBOL})|(?P<unit>{_UNIT}))?",
)
# Digits in threes, or as in India (12,34,567), before the decimal mark.
_WHOLE = r"\d*|[1-9]\d{{0,2}}(?P<gap>[{0}' ])(?:\d{{3}}(?P=gap))*\d{{3}}|[1-9]\d?(?:,\d\d)+,\d{{3}}"
_DIGITS = {
    ".": re.compile(rf"(?P<whole>{_WHOLE.format(',')})(?:\.(?P<part>\d*))?"),
    ",": re.compile(rf"(?P<whole>{_WHOLE.format('.')})(?:,(?P<part>\d+))?"),
}
is_plain = re.compile(r"(?i)[-+]?(?:0?\.\d+|\d+(?:\.(?:\d\d?|\d{4,}))?|inf|infinity)").fullmatch
_NEARLY = re.compile(
    r"(?:[<>≤≥~≈=]+|ca\.?|approx\.?|about)? ?(?P<number>[-+]?\d*[.,]?\d+(?:e[-+]?\d+)?)"
    r"(?P<rest> ?(?:±|\+/?-) ?[\d.,]+| ?\([\d.,]+\)| ?[^\d\s]{0,12})",
    re.IGNORECASE,
)
_KNOWN_UNIT = re.compile(
    r"[(\[].*[)\]]|.*[/%°µμ²³^$€£].*|[kcdmnpu]?(?:m|g|l|s|mol|hz|pa|bar|v|w|j|wh|ev|cal|b)[23]?|"
    r"[kmg](?:hz|pa|w|ev|b)|(?:unit|count|year|yr|month|week|day|hour|hr|min|minute|sec|second|"
    r"gram|meter|metre|degree|deg|inche?|pound|lb|mile|cell)s?|h|ph|ppm|ppb|rpm|psi|ft|in|oz|ha|"
    r"k|c|f|ma|rad|mmhg|bpm|a\.?u\.?|percent|eur|usd|gbp|chf|yyyy.*|.*yyyy",
    re.IGNORECASE,
)
_TYPOGRAPHY = str.maketrans("−–’", "--'")


class Numeral(NamedTuple):
    """A cell's value with a decimal point and with a decimal comma; None where it has none."""

    point: float | None
    comma: float | None
    symbol: str = ""  # a currency or percent sign
    unit: str = ""

    def value(self, mark: str) -> float | None:
        return self.point if mark == "." else self.comma


def parse(cell: str) -> Numeral | None:
    """Read a cell as a number, if it is one under either decimal mark.

    >>> parse("1.234")[:2], parse("(1 234,5 €)")[:3], parse("3+")
    ((1.234, 1234.0), (None, -1234.5, '€'), None)
    """
    if is_plain(cell):
        return Numeral(float(cell), None if "." in cell else float(cell))
    cell = unicodedata.normalize("NFKC", cell).translate(_TYPOGRAPHY)
    cell = cell.removeprefix("=").strip("'\"")  # how spreadsheets are told to keep a cell as text
    if cell[:1] == "(" and cell[-1:] == ")":
        cell = "-" + cell[1:-1]
    match = _CELL.fullmatch(cell)
    if not match or len(sign := match["sign"] + match["inner"] + match["minus"]) > 1:
        return None

    def value(mark: str) -> float | None:
        if not (digits := _DIGITS[mark].fullmatch(match["digits"])):
            return None
        whole = "".join(filter(str.isdigit, digits["whole"]))
        return float(f"{sign}{whole}.{digits['part'] or 0}e{match['power'] or match['d'] or 0}")

    point, comma = map(value, MARKS)
    if point is None and comma is None:
        return None
    return Numeral(point, comma, match["before"] or match["after"] or "", match["unit"] or "")


def is_nearly_a_number(cell: str) -> bool:
    """Say whether a cell is a measured value with a remark, such as <0.1, 2.5* or 3 ± 1."""
    match = _NEARLY.fullmatch(cell)
    if not match:
        return False
    rest = match["rest"]
    return not match["number"].isdigit() or "±" in rest or (rest[:1] == " " and is_unit(rest[1:]))


def is_unit(word: str) -> bool:
    """Say whether a word is a common unit, or is in brackets as units often are."""
    return bool(_KNOWN_UNIT.fullmatch(word))


def possible_marks(numerals: Iterable[Numeral]) -> list[str]:
    """Return the decimal marks under which all of the cells are numbers."""
    numerals = list(numerals)
    return [mark for mark in MARKS if all(n.value(mark) is not None for n in numerals)]
