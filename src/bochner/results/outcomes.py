"""What `bochner check` found: a pass or a failure, and the reason, for each table."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from textwrap import fill
from typing import Any

from bochner._text import one_line
from bochner.results.plain import plain

PASS, FAIL, ERROR = STATUSES = "pass", "fail", "error"


def worst(statuses: Iterable[str]) -> str:
    return max(statuses, key=STATUSES.index, default=PASS)


@dataclass(frozen=True)
class Outcome:
    """One period, or one comparison, in values that JSON holds. `findings` are `Finding`s' fields.

    `columns` are those that it failed for. What was not tested has no `verdict`. A table that a
    model scores has the fields of its `impact`.
    """

    name: str
    status: str
    reason: str
    n_rows: int = 0
    verdict: str | None = None
    pvalue: float | None = None
    score: float | None = None
    limit: float | None = None
    accepted: bool = False
    columns: Sequence[Sequence[str]] = ()
    findings: Sequence[Mapping[str, Any]] = ()
    checks: Sequence[str] = ()
    impact: Mapping[str, Any] | None = None
    _trace: Mapping[str, Any] | None = field(default=None, repr=False)

    @property
    def is_alarm(self) -> bool:
        return self.verdict not in (None, "no_difference")


@dataclass(frozen=True)
class TableOutcome:
    """A table's `outcomes` in this run. One that is monitored has the `_history` of its periods."""

    name: str
    outcomes: Sequence[Outcome]
    reference: str = ""
    notes: Sequence[str] = ()
    _history: Sequence[Outcome] = field(default=(), repr=False)

    @property
    def status(self) -> str:
        return worst(each.status for each in self.outcomes)

    @property
    def reason(self) -> str:
        """That of the latest outcome that has the table's status."""
        *others, last = (each for each in self.outcomes if each.status == self.status)
        word = "failure" if self.status == FAIL else self.status
        more = f" That is one of {1 + len(others):,} {word}s in this run."
        lead = f"{last.name}: " * bool(last.name)
        return lead + last.reason + more * bool(others and self.status != PASS)

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, "status": self.status, "reason": self.reason} | plain(self)


@dataclass(frozen=True)
class Outcomes:
    """All the tables of one run."""

    tables: Sequence[TableOutcome]

    @property
    def status(self) -> str:
        return worst(each.status for each in self.tables)

    @property
    def headline(self) -> str:
        statuses, n = [each.status for each in self.tables], len(self.tables)
        if self.status == PASS:
            return "The table passes." if n == 1 else f"All {n:,} tables pass."
        words = {FAIL: "failed", ERROR: "could not be checked"}
        parts = [f"{statuses.count(k):,} {text}" for k, text in words.items() if k in statuses]
        return f"Of {n:,} table{'s' * (n > 1)}, {' and '.join(parts)}."

    @property
    def worst_first(self) -> list[TableOutcome]:
        return sorted(self.tables, key=lambda each: -STATUSES.index(each.status))

    def to_dict(self) -> dict[str, Any]:
        tables = [each.to_dict() for each in self.tables]
        return {"status": self.status, "reason": self.headline, "tables": tables}

    def __str__(self) -> str:
        lines = (f"{t.status:<6} {one_line(t.name)}: {one_line(t.reason)}" for t in self.tables)
        wrapped = (
            fill(line, 100, subsequent_indent=" " * 7, break_on_hyphens=False) for line in lines
        )
        return "\n".join([*wrapped, "", self.headline])
