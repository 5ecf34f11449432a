"""One way in which two data sets differ: a finding of the tests, or an exact check."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

Segment: TypeAlias = Mapping[str, Any]
"""Conditions on columns: a level, None for a missing cell, or a range (above, at most)."""


@dataclass(frozen=True)
class Finding:
    """One way in which the second data set, B, differs from the first, A.

    Attributes
    ----------
    columns
        One column or vector, two for a dependence, or the few that a learned frequency involves.
    kind, size
        "shift": B's mean less A's. "shape": the largest gap between the two distribution functions,
        once the shift is taken out. "spread": the sd of the noise that B would have to have more
        than A (negative if A has more). "dependence": B's correlation less A's. "category_shares":
        the change in share of the level that stands out most.
        "missingness": the change in the share missing. "outliers": the change in the share of
        values far out on one side. "unit": the factor from A's values to B's. "rounding": the
        step (negative if A is the rounded one). "pile_up": the change in the share of one value.
        "distinct_values": the change in their number, in equally many rows. "share": the change
        in the share of rows that the `segment` has, whose columns are then the `columns`.
        "interaction": the change in the mean product of three standard scores. "combination": the
        shift of a weighted sum of columns, in its sds. For a vector, "new_kind": the share of B
        that is of a kind that A lacks; "lost_kind": the reverse; and otherwise "vector": how far
        its centre has moved, as a share of A's root-mean-square radius.
    description
        The same in a sentence.
    signal
        Whether noise of the assumed kind is ruled out as the cause.
    interval
        For a shift or a vector's share, a 95% interval of the size, unadjusted for the search.
    pvalue
        Adjusted over all candidate findings, and never below the p-value of the verdict.
    strength
        How much it matters, as the shift in standard deviations that would be as plain to see.
    echoes
        Findings that this one accounts for, such as what a change of unit does to pairs.
    segment
        The rows that its size is of, such as {"site": "north"}, or {"age": (60, inf)} for those
        above 60. A range includes its upper end, and None is a missing cell. It is {} for all rows.
    """

    columns: tuple[str, ...]
    kind: str
    size: float
    description: str
    signal: bool = True
    interval: tuple[float, float] | None = None
    pvalue: float = 1.0
    strength: float = 0.0
    echoes: tuple["Finding", ...] = field(default=(), repr=False)
    segment: Segment = field(default_factory=dict, hash=False)

    def __str__(self) -> str:
        return self.description


@dataclass(frozen=True)
class Check:
    """An exact fault. It plays no part in the verdict.

    Attributes
    ----------
    kind
        "lost_column" or "gained_column": B lacks one of A's, or has one more. "type": a column
        holds another kind of value. "repeated_rows": a sample has copies of its own rows.
        "shared_rows": B has copies of A's. "spelling": levels differ only in case or spaces.
        "stuck": a column varies in one sample and not in the other. "constant": it has one value
        in A and another in B. "repeated_keys": an identifier is unique in A alone.
        "too_few_units": no difference could reach `alpha`.
    columns
        The columns at fault. It is empty for faults of whole rows.
    description
        The same in a sentence.
    """

    kind: str
    columns: tuple[str, ...]
    description: str


def too_few_units(checks: Iterable[Check]) -> bool:
    """Say whether a test could not have found anything, so that "no_difference" tells nothing."""
    return any(each.kind == "too_few_units" for each in checks)
