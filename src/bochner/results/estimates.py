"""How far each column's mean and each level's share has moved, whatever the verdict."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from importlib import import_module
from typing import Any, Self

import numpy as np

from bochner._arrays import Floats
from bochner._text import as_printed, format_table
from bochner.data.table import About
from bochner.results.units import Units, number, percent

_PRINTED = 20
_LEADING = 3


@dataclass(frozen=True)
class ColumnEstimate:
    """A column's mean, or a level's share, in A and in B. What cannot be estimated is None.

    Attributes
    ----------
    segment
        The rows that it is about; "" for all.
    column
        The column's name, or for a level such as "origin=JFK".
    a, b, difference
        The means or shares under the design's weights, and b − a. Times are in seconds.
    low, high, pvalue
        A 95% interval of the difference, and its two-sided p-value. Both are for this row alone.
    qvalue
        The p-value as Benjamini and Hochberg adjust it, over all rows of the table.
    relative, relative_low, relative_high
        b/a − 1 and its 95% interval, for shares and for columns that are never negative.
    n_a, n_b
        The units that have a value: rows, pairs, groups or blocks.
    """

    segment: str
    column: str
    a: float | None = None
    b: float | None = None
    difference: float | None = None
    low: float | None = None
    high: float | None = None
    pvalue: float | None = None
    qvalue: float | None = None
    relative: float | None = None
    relative_low: float | None = None
    relative_high: float | None = None
    n_a: int = 0
    n_b: int = 0
    _of: tuple[str, str | None] = field(default=("", None), repr=False)  # the column, and its level
    _is_share: bool = field(default=False, repr=False)
    _about: About = field(default=About(), repr=False)

    @property
    def interval(self) -> tuple[float, float] | None:
        return None if self.low is None or self.high is None else (self.low, self.high)

    def _cells(self) -> list[str]:
        """Put the numbers in words. Means get the digits that it takes to tell them apart."""
        units, is_share = Units(self._about), self._is_share

        def amount(*sizes: float) -> str:
            points = " to ".join(number(100 * each) for each in sizes) + " points"
            return points if is_share else units.amount(*sizes)

        def value(mean: float) -> str:
            return (
                percent(mean)
                if is_share
                else units.value(mean, 3, max(map(abs, self.interval or [0])))
            )

        def known(words: Any, *numbers: float | None) -> str:
            return "" if None in numbers else words(*numbers)

        return [
            self.column,
            known(value, self.a),
            known(value, self.b),
            known(amount, self.difference),
            known(amount, self.low, self.high),
            known(lambda r: "+" * (r > 0) + percent(r), self.relative),
            known("{:.2g}".format, self.pvalue),
            known("{:.2g}".format, self.qvalue),
        ]


@dataclass(frozen=True, kw_only=True)
class NamedEstimate(ColumnEstimate):
    """A `ColumnEstimate` of one comparison among several, with the names of its A and its B."""

    name_a: str
    name_b: str

    def _cells(self) -> list[str]:
        return [f"{self.name_b} against {self.name_a}", *super()._cells()]


class Estimates(tuple[ColumnEstimate, ...]):
    """A `ColumnEstimate` for each numeric column and each level. `print` them for a table."""

    _repr_pretty_ = as_printed

    @classmethod
    def joined(cls, parts: Iterable[tuple[Sequence[str], "Estimates"]]) -> Self:
        """Join those of several comparisons, each given with the names of its samples."""
        rows: Any = [vars(row) | {"name_a": a, "name_b": b} for (a, b), own in parts for row in own]
        qvalues = benjamini_hochberg(np.array([each["pvalue"] for each in rows], float)).tolist()
        return cls(
            NamedEstimate(**each | {"qvalue": q if q >= 0 else None})
            for each, q in zip(rows, qvalues, strict=True)
        )

    def leading(self, most: int | None = None) -> "Estimates":
        """Return those with the least p-values. Of two levels, one says what the other would."""
        of_column: dict[tuple[str, ...], list[ColumnEstimate]] = {}
        for each in self:
            of_column.setdefault((*_names(each), each.segment, each._of[0]), []).append(each)
        rows = (each for own in of_column.values() for each in own[len(own) == 2 :])
        return Estimates(sorted(rows, key=lambda e: 2 if e.pvalue is None else e.pvalue)[:most])

    def columns(self) -> dict[str, list[Any]]:
        """Return the table as a list for each field."""
        names = [each.name for each in fields(self[0] if self else ColumnEstimate)]
        return {name: [vars(each)[name] for each in self] for name in names if name[0] != "_"}

    def to_pandas(self) -> Any:
        """Return a pandas frame, with NaN for what cannot be estimated."""
        return import_module("pandas").DataFrame(self.columns()).astype(_TYPES)

    def to_polars(self) -> Any:
        """Return a Polars frame, with null for what cannot be estimated."""
        return import_module("polars").DataFrame(self.columns(), schema_overrides=_TYPES)

    def table(self) -> tuple[list[str], list[list[str]]]:
        """Return a header, and a row of text for each estimate."""
        header = ["column", "A", "B", "B − A", "95% interval", "relative", "p", "q"]
        named = any(map(_names, self[:1]))
        header, rows = ["comparison"] * named + header, [each._cells() for each in self]
        if any(each.segment for each in self):
            header.insert(named, "segment")
            for row, each in zip(rows, self, strict=True):
                row.insert(named, each.segment or "(all)")
        return header, rows

    def _in_summary(self) -> list[str]:
        if not self:
            return []
        header, rows = self.leading(_LEADING).table()
        lines = format_table(header[:-3], [row[:-3] for row in rows]).splitlines()
        return [
            "",
            "The leading estimates, each with its own interval:",
            *map("  {}".format, lines),
        ]

    def __str__(self) -> str:
        more = f"\nand {len(self) - _PRINTED:,} more." * (len(self) > _PRINTED)
        return format_table(*Estimates(self[:_PRINTED]).table()) + more


_TYPES: dict[str, type] = {"segment": str, "column": str, "n_a": int, "n_b": int}
_TYPES |= {each.name: float for each in fields(ColumnEstimate) if each.default is None}


def benjamini_hochberg(pvalues: Floats) -> Floats:
    """Return the q-values. A p-value that is NaN is no test, and stays NaN.

    >>> benjamini_hochberg(np.array([0.04, np.nan, 0.01])).tolist()
    [0.04, nan, 0.02]
    """
    order, qvalues = np.argsort(pvalues)[: np.count_nonzero(pvalues >= 0)], pvalues.copy()
    bounds = pvalues[order] * len(order) / np.arange(1, len(order) + 1)
    qvalues[order] = np.minimum.accumulate(bounds[::-1])[::-1]
    return qvalues


def _names(row: ColumnEstimate) -> tuple[str, ...]:
    return (row.name_a, row.name_b) if isinstance(row, NamedEstimate) else ()
