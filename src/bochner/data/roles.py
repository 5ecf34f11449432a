"""Which columns identify or order rows, rather than measure them.

Values alone seldom prove it: a file may be sorted by a measurement, and counts may all differ. So
only row counters and clocks are known by their values, and the rest need a telling name as well.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bochner.data.columns import Column, Labels, is_missing, is_whole, kind_of
from bochner.data.encoding import MAX_LEVELS

NEARLY_UNIQUE = "text with a level for nearly every row"
ROW_NUMBER = "a row number"
TIMES = "a date or time", "a timestamp"
MANY_LEVELS = f"text with over {MAX_LEVELS:,} levels"

_MIN_ROWS = 10  # with fewer, a measurement looks like an identifier too easily
INDEX_NAME = re.compile(r"unnamed: 0(\.\d+)?|__index_level_\d+__|\.\.\.1|level_0|#|")
_ID_WORDS = frozenset({"id", "uid", "uuid", "guid", "idx", "key", "serial", "barcode", "rowid"})
_COUNTER = re.compile(
    r"(row|line|record|obs|observation|sample|subject|patient|participant|case|event|item|order|"
    r"invoice|ticket|account|customer|user|respondent|serial|seq|)(id|no|nr|num|number|index|name|)"
)
_ALSO_KINDS = "subject|animal|customer|client|member|player|sample|specimen"
_SUBJECTS = (
    "patient|donor|participant|user|person|individual|respondent|volunteer|mouse|rat|subj|pupil|"
    f"student|employee|{_ALSO_KINDS}"
)
_SUBJECT = re.compile(
    rf"(?P<bare>{_SUBJECTS})|"
    rf"(.* |u)?(?P<keyed>{_SUBJECTS}) ?(u?id|uuid|guid|key|no|nr|num|number|code|name|identifier)"
)
_CATEGORY = re.compile(
    "site|category|class|type|kind|group|label|status|region|country|state|treatment|arm|condition|"
    "carrier|species|cluster|level|segment|gender|race|channel|variant|version"
)
_PLURALS = {"person": "people", "mouse": "mice", "subj": "subjects"}
_AMOUNT_WORDS = frozenset({"count", "counts", "total", "amount", "score", "rank", "age", "size"})
_DATE_WORDS = frozenset({"date", "datetime", "timestamp", "when"})
_TIME_WORDS = _DATE_WORDS | {"time", "ts", "epoch", "unix", "utc", "created", "updated"}
_CLOCK_NAME = re.compile(
    r"(hdr |acq\w* |elapsed |run |wall |system |up)?(t|time|time ?stamp|clock|elapsed|ticks?|zeit|"
    r"uhrzeit|temps|tiempo|tempo|tijd|sec|secs|seconds|minutes|hours|millis)"
    r"( in)?( (s|sec|seconds|ms|[uµμ]s|ns|min|h|elapsed))?"
)
_EPOCH = (6.3e8, 2.6e9)  # 1990 to 2052, in seconds
_PER_SECOND = (1, 1e3, 1e6, 1e9)
_SERIAL_DAYS = (25_569, 55_000)  # 1970 to 2050, in a spreadsheet
_GLANCE = 100  # rows that are looked at first, to save time; no answer depends on it
_LOG_CHANCE = -14  # one in a million, so that thousands of columns of counts lose none
_NEARLY_ALL = 0.9  # of rows with a level of their own: then hardly two rows can be compared
_CLOCK_ROWS = 500  # with no telling name. Fewer sorted measurements often rise evenly enough


def why_not_a_measurement(name: str, column: Column) -> str | None:
    """Return the reason to leave out a column that the user did not ask for, if there is one.

    >>> why_not_a_measurement("x", np.random.default_rng(0).permutation(50))
    'a row number'
    >>> why_not_a_measurement("reads", np.arange(50) ** 2) is None
    True
    """
    if kind_of(column) == "times":
        return TIMES[0]
    words = _words(name)
    clock = _CLOCK_NAME.fullmatch(" ".join(words))  # whose rows may be shuffled
    if not (clock or isinstance(column, Labels)) and _plainly_measured(column[:_GLANCE]):
        return None
    missing = is_missing(column)
    present = column[~missing] if missing.any() else column
    if not len(present):
        return None
    if isinstance(present, Labels):
        return _about_labels(words, present)
    if _is_timestamp(words, present):
        return TIMES[1]
    if not is_whole(present):
        return None
    if INDEX_NAME.fullmatch(name.strip().lower()):
        return ROW_NUMBER
    if words and words[-1] in _ID_WORDS - {"key", "idx"}:
        return "an identifier"  # also when it repeats: its size means nothing
    counter = bool(words) and (_COUNTER.fullmatch("".join(words)) or words[-1] in _ID_WORDS)
    if (counter or _AMOUNT_WORDS.isdisjoint(words)) and _counts_rows(present, bool(counter)):
        return ROW_NUMBER
    if not counter or len(present) < _MIN_ROWS:
        return None
    if np.mean(np.diff(present) == 1) > 0.8:
        return ROW_NUMBER  # that starts again in each of several files
    return "an identifier" if _n_distinct(present) == len(present) else None


class Identifier(NamedTuple):
    """The plural `noun` of what a column names, and whether that is surely a `subject`.

    Others, such as `store_id`, may as well be the codes of a category.
    """

    noun: str
    subject: bool


def identifier(name: str, levels: Sequence[str] = ()) -> Identifier | None:
    """Read a column's name. Its `levels` tell subjects 1, 2, 3 from the subjects of a timetable.

    >>> identifier("PatientID"), identifier("pharmacy_id")
    (Identifier(noun='patients', subject=True), Identifier(noun='pharmacies', subject=False))
    >>> identifier("site_id"), identifier("patient_age"), identifier("subject", ["art", "law"])
    (None, None, Identifier(noun='subjects', subject=False))
    """
    words = _words(name)
    if match := _SUBJECT.fullmatch(" ".join(words)):
        worded = any(len(level) > 2 and not re.search(r"\d", level) for level in levels)
        kinds = worded and match["bare"] in _ALSO_KINDS.split("|")
        return Identifier(_plural(match["bare"] or match["keyed"]), not kinds)
    if words in (["id"], ["uid"], ["uuid"], ["guid"], ["pid"], ["ptid"]):
        return Identifier("", True)
    if len(words) > 1 and words[-1] in _ID_WORDS and not _CATEGORY.fullmatch(words[-2]):
        return Identifier(_plural(words[-2]) * (len(words[-2]) > 2), False)
    return None


def _plural(word: str) -> str:
    stem = re.sub(r"(?<=[^aeiou])y$", "ie", re.sub(r"(?<![su])s$", "", word))
    return _PLURALS.get(word) or stem + ("es" if stem.endswith(("s", "x", "ch", "sh")) else "s")


def is_key(name: str) -> bool:
    """Say whether a column may tell which rows go together, and so is read even if not chosen."""
    return identifier(name) is not None or names_a_time(name)


def _plainly_measured(start: NDArray[Any]) -> bool:
    """Fractions that sometimes fall, and are too small for a date, settle it for all the rows."""
    start = start[np.isfinite(start)]
    small = (start > np.floor(start)) & (start < _SERIAL_DAYS[0])
    return bool(small.any() and (start[1:] < start[:-1]).any())


def _about_labels(words: list[str], labels: Labels) -> str | None:
    n_levels = np.count_nonzero(labels.counts())
    if len(labels) >= _MIN_ROWS and n_levels > _NEARLY_ALL * len(labels):
        return NEARLY_UNIQUE
    if words and words[-1] in _ID_WORDS and n_levels > min(50, len(labels) / 2):
        return "an identifier"
    return MANY_LEVELS if n_levels > MAX_LEVELS else None


def _n_distinct(values: NDArray[Any]) -> int:
    return 1 + int(np.count_nonzero(np.diff(np.sort(values))))


def _counts_rows(values: NDArray[Any], named_so: bool) -> bool:
    """Say whether whole numbers fill their range too well for chance, with no value twice.

    n draws from a range of r values all differ with a chance of at most about exp(−n² / 2r), and
    less if they are not uniform. Real counts that pass this bound do not exist in practice.
    """
    n, span = len(values), float(values.max()) - float(values.min()) + 1
    if n < (3 if named_so else _MIN_ROWS) or not n <= span <= 4 * n:
        return False
    if span == n and (named_so or np.all(values[1:] > values[:-1])):
        return _n_distinct(values) == n
    if np.log1p(-np.arange(n) / span).sum() > _LOG_CHANCE:
        return False
    # Evenly spaced settings, such as doses of 0, 5, 10, ..., were chosen and not drawn.
    steps = np.diff(np.sort(values))
    return bool(steps.min() == 1)


def names_a_time(name: str) -> bool:
    """Say whether a column's name, such as `created_at` or `day`, is one that times have."""
    return _tells_time(words := _words(name)) or words[-1:] == ["day"]


def counted_times(values: NDArray[Any]) -> NDArray[np.datetime64] | None:
    """Read numbers as Unix time in s, ms, µs or ns, or as a spreadsheet's days, by their size.

    >>> [str(counted_times(np.array([n]))[0]) for n in (45_322.5, 1_706_702_400_000)]
    ['2024-01-31T12:00:00.000', '2024-01-31T12:00:00.000']
    """
    middle = np.median(values) if len(values) else 0
    if _SERIAL_DAYS[0] <= middle <= _SERIAL_DAYS[1]:
        return np.round((values.astype(float) - _SERIAL_DAYS[0]) * 86_400_000).astype("M8[ms]")
    for unit in _PER_SECOND:
        if _EPOCH[0] * unit < middle < _EPOCH[1] * unit:
            return np.floor(values.astype(float) / unit * 1000).astype("M8[ms]")
    return None


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _tells_time(words: list[str]) -> bool:
    return bool(_TIME_WORDS.intersection(words)) or words[-1:] == ["at"] or words == ["t"]


def _is_timestamp(words: list[str], values: NDArray[Any]) -> bool:
    low, high = float(values.min()), float(values.max())
    epoch = any(_EPOCH[0] * unit < low and high < _EPOCH[1] * unit for unit in _PER_SECOND)
    if _CLOCK_NAME.fullmatch(" ".join(words)) and (_is_clock(values) or is_grid(np.sort(values))):
        return True
    if not _tells_time(words):
        # Unnamed, it must tick in order through a narrow range, and at a steady rate.
        return epoch and high < 1.1 * low and _is_clock(values)
    # Dates as 20240131, or as a spreadsheet's days since 1900.
    days = any(a <= low and high <= b for a, b in ((19_000_101, 21_001_231), _SERIAL_DAYS))
    return epoch or (days and not _DATE_WORDS.isdisjoint(words))


def as_clock(columns: Sequence[Column]) -> str | None:
    """Know a clock under any name: it ticks hundreds of times, at a steady rate, in every table."""
    for column in columns:
        if isinstance(column, Labels) or len(column) < _CLOCK_ROWS or not _is_clock(column):
            return None
        if np.count_nonzero(steps := np.diff(column)) < 100:
            return None
    return ROW_NUMBER if is_whole(steps) and steps.all() else TIMES[1]


def is_grid(column: Column) -> bool:
    """Say whether numbers rise by equal steps."""
    if isinstance(column, Labels) or len(column) < _MIN_ROWS:
        return False
    with np.errstate(invalid="ignore", over="ignore"):
        steps = np.diff(column.astype(np.float64))
        return bool(np.ptp(steps) < 0.05 * steps[0])


def _is_clock(values: NDArray[Any]) -> bool:
    """Say whether values rise by equal steps, or at a steady rate. A sorted measurement bunches."""
    rising = all(np.all(each[1:] >= each[:-1]) for each in (values[:_GLANCE], values))
    if len(values) < _MIN_ROWS or values[-1] == values[0] or not rising:
        return False
    steps = np.diff(values).astype(np.float64)
    typical = np.median(steps)  # a logger jitters by a few percent, and pauses now and then
    if typical > 0 and np.mean(np.abs(steps - typical) <= 0.05 * typical) > 0.8:
        return True
    # Random arrivals are uniform in time. From 200 rows, 0.1 is Kolmogorov's 5% limit or more.
    deciles = values[np.linspace(0, len(values) - 1, 11).astype(int)] - float(values[0])
    return len(values) >= 200 and np.abs(deciles / deciles[-1] - np.linspace(0, 1, 11)).max() < 0.1
