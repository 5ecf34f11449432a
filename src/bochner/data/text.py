"""What a column of text really holds. Numbers must never pass silently as categories."""

import logging
import re
import unicodedata
import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np

from bochner._errors import DataWarning, InputError, listing
from bochner.data import dates, numerals
from bochner.data.columns import EXACT, Column, Labels, concatenate, is_missing

MISSING_WORDS = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "-nan", "nat", "null", "(null)", "<na>", r"\n", "?", ".", "--"}
    | {"#n/a", "#na", "#nv", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"}
)
# These are gaps among numbers, but may be categories among words.
_GAPS = MISSING_WORDS | {"none", "missing", "nil", "unknown", "undefined", "-", "–", "—", "---"}
_ENDLESS = ("infinity", "-infinity")  # as PostgreSQL and DuckDB write an open end of time
TRUTH = {"true": 1.0, "false": 0.0}
_CLASS = re.compile(r"[<>≤≥]=? ?\d+|\d+ ?(\+|or \w+|and \w+|[-–] ?\d+)|(more|less) than \d+", re.I)
MOST_NUMBERED_LEVELS = 30  # chromosomes, grades and the like
_MOST_LEVELS_JUDGED = 5000
_log = logging.getLogger("bochner")


@dataclass(frozen=True)
class Spelling:
    """How a column writes its values, found once so that all of its parts are read alike."""

    kind: str  # "numbers", "truth", "times" or "labels"
    mark: str | None = None  # the decimal mark, if known
    symbol: str = ""
    unit: str = ""
    notation: str = ""  # of times; see `dates.notation_of`
    examples: frozenset[str] = frozenset()  # of labels
    settled: bool = True  # more rows could not show that it is another


def interpret(name: str, text: Labels) -> Column:
    """Return a column of text as the numbers, times or tidied labels that it holds.

    >>> interpret("x", Labels.from_values(["1,5", " 2", "n/a"]))
    array([1.5, 2. , nan])
    """
    text = tidy(text)
    return convert(name, text, recognise(name, text))


def tidy(text: Labels, missing: Collection[str] = ()) -> Labels:
    """Strip padding, give accents one form, and blank the cells that say they are missing."""
    markers = MISSING_WORDS | {marker.lower() for marker in missing}
    if "+" not in text.levels:
        markers |= {"-"}
    spared = {"Na", "Nan", "Nat"} - set(missing)  # sodium, and names
    words = (*map(partial(unicodedata.normalize, "NFC"), map(str.strip, text.levels)),)
    if words == text.levels and markers.isdisjoint(map(str.lower, words)):
        return Labels(text.codes, words)
    return text.rename(None if w.lower() in markers and w not in spared else w for w in words)


def is_gap(cell: str) -> bool:
    """Say whether a cell among numbers stands for a missing one."""
    return cell.lower() in _GAPS


def is_value(cell: str) -> bool:
    """Say whether a cell is a number, a time or a truth value, which a name seldom is."""
    if (numeral := numerals.parse(cell)) and not numeral.unit:
        return True
    return cell.lower() in TRUTH or dates.is_time(cell) or numerals.is_nearly_a_number(cell)


def marks_in_use(columns: Iterable[Iterable[str]]) -> set[str]:
    """Return the decimal marks of those columns of numbers that can only be read one way."""
    found = set()
    for column in columns:
        # One plain number with a point, and one without, speak for all of their like.
        unlike = {"." in cell if numerals.is_plain(cell) else cell: cell for cell in column}
        cells = [numerals.parse(cell) for cell in unlike.values() if not is_gap(cell)]
        if all(cells) and len(marks := numerals.possible_marks(filter(None, cells))) == 1:
            found.add(marks[0])
    return found


def recognise(
    name: str,
    text: Labels,
    *,
    decimal: str | None = None,
    likely: str | None = None,
    numeric: bool = False,
    elsewhere: Callable[[str], str | None] = lambda _: None,
) -> Spelling:
    """Find what tidied text holds, or refuse a mixture that looks like a damaged measurement.

    `decimal` is the user's decimal mark, and `likely` the one that the rest of the file uses.
    `numeric` says that earlier rows of the column were plain numbers. Where the text leaves its
    decimal mark or order of dates open, `elsewhere` gives what the column's other rows show.
    """
    words = [level for level in text.levels if level.lower() not in _GAPS]
    examples = frozenset(words[:: len(words) // _MOST_LEVELS_JUDGED + 1])
    labels = Spelling("labels", examples=examples, settled=bool(words))
    if words and all(word.lower() in TRUTH for word in words):
        return Spelling("truth", settled=False)
    if not numeric and all(map(str.isdecimal, words)) and (code := _padded(words)):
        _log.info("Column %r is read as categories: %r has a leading zero.", name, code)
        return labels
    if not numeric and _would_merge(text, words):
        return labels
    finite = [] if numeric else [word for word in words if word not in _ENDLESS]
    some, notation = finite[:: len(finite) // 200 + 1], dates.notation_of(name, finite)
    if sum(dates.is_time(cell, notation) for cell in some) > 0.8 * len(some):
        if notation == dates.GUESSED and (shown := elsewhere(name)) in (*dates.ORDERS, "hh.mm.ss"):
            notation = str(shown)
        return Spelling("times", notation=notation, settled=notation != dates.GUESSED)
    if some and len(words) > _MOST_LEVELS_JUDGED and not any(map(is_value, some)):
        return labels

    cells = [numeral for numeral in map(numerals.parse, words) if numeral]
    units = {numeral.unit for numeral in cells}
    # "3month" and "6month" name visits, but many values or fractions in one unit are measured.
    measured = units <= {""} or len(cells) > 12 or any(n.point != n.comma for n in cells)
    fits = len(cells) == len(words) and len(units) <= 1 and measured and (words or not text.levels)
    if fits or numeric:
        symbol = next((numeral.symbol for numeral in cells if numeral.symbol), "")
        mark = decimal or _mark(words, cells, likely, partial(elsewhere, name))
        # A few numbers may yet turn out to be categories, as doses beside "control" are.
        settled = len(words) > MOST_NUMBERED_LEVELS and len(numerals.possible_marks(cells)) == 1
        unit = "" if numeric else next(iter(units), "")
        return Spelling("numbers", mark, symbol, unit, settled=settled)
    if doubt := _doubt_about_labels(name, text) or _doubt_about_spelling(name, words):
        warnings.warn(doubt, DataWarning, stacklevel=2)
    return labels


def convention_of(name: str, words: Sequence[str]) -> str | None:
    """Return the decimal mark or the notation of times that some cells of a column prove."""
    notation = dates.notation_of(name, words)
    return next(iter(marks_in_use([words])), None if notation in ("", dates.GUESSED) else notation)


def convert(name: str, text: Labels, spelling: Spelling) -> Column:
    """Read tidied text in a given spelling, or say which cell does not fit."""
    if spelling.kind == "labels":
        return text
    if any(map(is_gap, text.levels)):
        text = text.rename(None if is_gap(level) else level for level in text.levels)
    if spelling.kind == "times":
        values: Any = dates.to_times([*text.levels], spelling.notation)
        gaps = np.flatnonzero(is_missing(values)).tolist()
        odd = [i for i in gaps if text.levels[i] not in _ENDLESS]
        values = np.append(values, np.datetime64("NaT", "us"))
        if spelling.notation == "mm:ss":
            values = (values - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    else:
        found = [*map(_reader(name, spelling), text.levels)]
        odd = [i for i, value in enumerate(found) if value is None]
        values = np.array([*found, None], np.float64)
    if odd:
        what = {"times": "dates", "truth": "true and false"}.get(spelling.kind, "numbers")
        if spelling.mark and numerals.parse(text.levels[odd[0]]):
            sign = spelling.unit or spelling.symbol
            what += f" with the decimal mark {spelling.mark!r}" + (f" in {sign!r}" if sign else "")
        raise _mixture(name, what, [text.levels[i] for i in odd])
    if spelling.kind == "numbers" and (np.fabs(values) >= EXACT).any() and is_digits(text):
        with suppress(OverflowError, TypeError):  # too large, or with gaps: floats must do
            return np.array([*map(int, text.levels), None], object)[text.codes].astype(np.int64)
    return values[text.codes]


def is_digits(text: Labels) -> bool:
    """Say whether text holds only whole numbers in plain digits, as codes do."""
    words = (word for word in map(str.strip, text.levels) if not is_gap(word))
    return all(word.removeprefix("-").isdecimal() for word in words)


def _would_merge(text: Labels, words: Sequence[str]) -> bool:
    """Say whether whole numbers are names that neither an integer nor a float can keep apart."""
    if not is_digits(text) or max(map(len, words), default=0) < 16:
        return False
    fit = len(words) == len(text.levels) and text.codes.min() >= 0
    fit = fit and all(abs(Decimal(word)) < 2**63 for word in words)
    return not fit and len({*map(float, words)}) < len(words)


def _padded(words: Sequence[str]) -> str | None:
    return next((word for word in words if word[0] == "0" and len(word) > 1), None)


def check_still_labels(name: str, text: Labels, spelling: Spelling) -> None:
    """Refuse a later part of a column of labels if it turns out to hold measurements."""
    new = [level for level in text.levels if level not in spelling.examples]
    if spelling.kind != "labels" or not any(map(is_value, new[:: len(new) // 200 + 1])):
        return
    both = concatenate([Labels.from_values(sorted(spelling.examples)), text])
    assert isinstance(both, Labels)
    _doubt_about_labels(name, both, strays_count=False)


def _mark(
    words: Sequence[str],
    cells: list[numerals.Numeral],
    likely: str | None,
    elsewhere: Callable[[], str | None],
) -> str | None:
    """Choose the decimal mark, or None if 1.234 and 1,234 could each mean two things."""
    marks = numerals.possible_marks(cells)
    if len(marks) == 1:
        return marks[0]
    if not marks:  # the column uses both; `convert` will name a cell of the rarer kind
        return max(numerals.MARKS, key=lambda mark: sum(n.value(mark) is not None for n in cells))
    ambiguous = any(numeral.point != numeral.comma for numeral in cells)
    if ambiguous and likely not in numerals.MARKS and (shown := elsewhere()) in numerals.MARKS:
        return shown
    if likely is None and words and all(word.count(".") == 1 for word in words):
        return "."  # as thousands, some would have no mark: this is three decimals throughout
    return likely if likely in numerals.MARKS else None


def _reader(name: str, spelling: Spelling) -> Callable[[str], float | None]:
    def number(cell: str) -> float | None:
        numeral = numerals.parse(cell)
        if not numeral or numeral.unit != spelling.unit or numeral.symbol not in spelling.symbol:
            return None
        if spelling.mark is None and None not in numeral[:2] and numeral.point != numeral.comma:
            raise InputError(
                f"In column {name!r}, {cell!r} could be {numeral.point:g} or {numeral.comma:g}. "
                "Give the decimal mark of the file (--decimal), or convert the column to numbers."
            )
        return numeral.value(spelling.mark or ".")

    return number if spelling.kind == "numbers" else lambda cell: TRUTH.get(cell.lower())


def _doubt_about_labels(name: str, text: Labels, *, strays_count: bool = True) -> str | None:
    """Judge words with numbers among them: raise if they are a measurement, or say if they may be.

    Fractions, or many values, make a measurement. A few small whole numbers beside 3+ or X are
    categories, unless the words are so rare that they look like slips.
    """
    counts = np.bincount(text.codes + 1, minlength=len(text.levels) + 1)[1:]
    cells = {level: n for level, n in zip(text.levels, counts, strict=True) if not is_gap(level)}
    values = {level: n for level in cells if (n := numerals.parse(level)) and not n.unit}
    odd = [level for level in cells if level not in values]
    nearly = [level for level in odd if numerals.is_nearly_a_number(level)]
    n_odd, n_cells = sum(cells[level] for level in odd), sum(cells.values())
    fractions = sum(numeral.point != numeral.comma for numeral in values.values())
    if not odd:
        return None
    if 2 * len(nearly) > len(cells) and len(nearly) > max(2, min(12, n_cells / 2)):
        raise _mixture(name, "numbers with units or remarks", nearly, joint="such as")
    if not values or (2 * len(values) < len(cells) and 2 * n_odd > n_cells and fractions < 3):
        return None
    small = not fractions and all(0 <= (numeral.point or 0) <= 12 for numeral in values.values())
    if small and all(map(_CLASS.fullmatch, odd)):
        return None
    slips = strays_count and n_odd < 2 + n_cells // 200
    numbered = not fractions and len(values) <= MOST_NUMBERED_LEVELS
    doses = len(values) <= 6 and n_cells >= 10 * len(cells) and not nearly  # beside "control"
    codes = len(odd) >= max(10, len(cells) / 10)  # ticket numbers, postcodes, diagnoses
    if ((numbered or doses) and not slips) or (codes and 2 * len(nearly) < len(odd)):
        return (
            f"Column {name!r} is read as categories, because it holds {listing(odd, 3)} beside "
            "numbers. If that means a missing cell, say so (--missing)."
        )
    raise _mixture(name, "numbers", odd)


def _doubt_about_spelling(name: str, words: Sequence[str]) -> str | None:
    """Point out levels such as Male and MALE. They are not merged: Aa and aa are two genotypes."""
    seen: dict[str, str] = {}
    for word in words[:200]:
        key = unicodedata.normalize("NFKC", word).casefold().rstrip(".")
        if len(key) > 2 and seen.setdefault(key, word) != word:
            return f"Column {name!r} has both {seen[key]!r} and {word!r}, which count as different."
    return None


def _mixture(name: str, what: str, odd: Sequence[str], joint: str = "but also") -> InputError:
    return InputError(
        f"Column {name!r} holds {what}, {joint} {listing([cell[:60] for cell in odd], 3)}. Mend "
        "those cells, declare them missing (--missing), or exclude the column. If it holds "
        "categories, say so (--categorical)."
    )
