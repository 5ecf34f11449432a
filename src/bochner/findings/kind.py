"""What a kind of finding declares, and a finding on its way from a test to a sentence.

A statistic gives a `Rejection`. A `FindingKind` measures it as a `Change`, which with its p-value
is a `Draft`. Drafts are folded under their causes, and only then put in words.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf
from typing import NamedTuple, TypeAlias

import numpy as np

from bochner._arrays import Floats
from bochner.inference.wild_bootstrap import SignFlips
from bochner.results.finding import Finding, Segment
from bochner.results.sizes import cohens_h
from bochner.results.units import percent
from bochner.two_sample.sums import Sums

NOISE_COULD = "Noise could explain it."
_ALLOWED_COULD = "What was allowed could explain it."

Clause: TypeAlias = Callable[[Sequence[str]], str]
"""From the names of the two samples to a sentence, without its capital and its full stop."""


class Rejection(NamedTuple):
    """One column or pair in which a statistic stands out.

    Attributes
    ----------
    about, position
        The `Statistic.finding`, and the place among the statistic's own columns.
    null
        Gives the errors of means, if rows were resampled.
    frequencies
        Those at which a learned statistic rejects.
    levels
        For a pair that has no `position`, the level of each column, or "" for a number.
    variation, cell
        If A is made of periods: the Kolmogorov distance that they show among themselves, and the
        cell of the column's grid whose share is unusual.
    """

    sums: Sums
    about: str
    columns: tuple[str, ...]
    null: SignFlips | None = None
    position: int = 0
    within_pairs: bool = False
    frequencies: Floats = np.empty(0)
    variation: float = 0.0
    cell: int | None = None
    levels: tuple[str, ...] = ()

    @property
    def of_differences(self) -> bool:
        """Whether it is about changes that pairs of rows have. Paired groups have none to quote."""
        return self.within_pairs and self.sums.pairs_rows


class Change(NamedTuple):
    """A finding's numbers, as `Finding` defines them, and the `clause` that will say them.

    With no `strength` of its own it gets the statistic's, and with no `columns` the rejection's.
    One in a `segment` has a `heterogeneity`: its variance over the cells of like rows, in squared
    standard deviations of the column, and the degrees of freedom of that.
    """

    size: float
    clause: Clause
    strength: float = 0.0
    interval: tuple[float, float] | None = None
    columns: tuple[str, ...] = ()
    segment: Segment | None = None
    heterogeneity: tuple[float, int] | None = None


Measurer: TypeAlias = Callable[[Rejection], Change | None]
Rule: TypeAlias = Callable[["Draft", "Draft"], bool]


def symptoms(*always: str, if_stronger: Sequence[str] = ()) -> Rule:
    """A change in the signal explains these kinds in its column, and weaker changes in pairs."""

    def explains(cause: "Draft", other: "Draft") -> bool:
        lesser = other.kind.name in (*if_stronger, "dependence") and cause.outweighs(other)
        return cause.signal and (other.kind.name in always or lesser)

    return explains


@dataclass(frozen=True, eq=False)
class FindingKind:
    """All that `compare` and `monitor` know about one kind of finding.

    Attributes
    ----------
    name
        Its `Finding.kind`. Statistics whose `finding` has this name test it.
    measure
        Gives its size and sentence, or None if the data shows no such change.
    diagnosed_after
        If no statistic tests it: the rejections after which the column is examined for it.
    caveat
        What follows the sentence when noise is not ruled out.
    explains
        Whether one of this kind, the first argument, accounts for another finding in its columns.
    precedence
        Among the findings in the same columns, the lowest comes first.
    omnibus
        Whether any change in its columns gives it, so that it is dropped for a more specific one.
    adjustable
        Whether an instrument's effects, and so `allow`, bear on it.
    """

    name: str
    measure: Measurer = lambda _: None
    diagnosed_after: tuple[str, ...] = ()
    caveat: str = ""
    explains: Rule = symptoms()  # noqa: RUF009
    precedence: int = 3
    omnibus: bool = False
    adjustable: bool = True


def declare(name: str, **traits: object) -> Callable[[Measurer], FindingKind]:
    """Turn the function that measures a kind into that kind."""
    return lambda measure: FindingKind(name, measure, **traits)  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Draft:
    """A finding that is not yet in words. Its first fields are those of a `Finding`.

    Attributes
    ----------
    parts
        For a vector, the columns that it speaks for.
    yields_above
        Any finding in one of its columns accounts for it, if stronger than this.
    allowed
        Whether it would be signal but for `allow`.
    lead, context
        What the sentence has before the clause, and after it.
    """

    kind: FindingKind
    columns: tuple[str, ...]
    change: Change
    signal: bool
    pvalue: float
    strength: float
    echoes: tuple["Draft", ...] = ()
    parts: frozenset[str] = frozenset()
    yields_above: float = inf
    allowed: bool = False
    lead: str = ""
    context: str = ""

    @property
    def place(self) -> tuple[int, bool, float, float]:
        """Sorts the findings of one column: causes, then signal, then the strongest."""
        return self.kind.precedence, not self.signal, -self.strength, -self.change.strength

    def outweighs(self, other: "Draft") -> bool:
        return (self.strength, self.change.strength) > (other.strength, other.change.strength)

    def finding(self, sides: Sequence[str] = "AB") -> Finding:
        """Put it in words. Nothing else writes a finding's description."""
        clause = f"{self.lead}{self.change.clause(sides)}{self.context}"
        caveat = _ALLOWED_COULD if self.allowed else "" if self.signal else self.kind.caveat
        return Finding(
            self.columns,
            self.kind.name,
            float(self.change.size),
            f"{capitalised(clause)}. {caveat}".rstrip(),
            self.signal,
            self.change.interval,
            self.pvalue,
            self.strength,
            tuple(each.finding(sides) for each in self.echoes),
            dict(self.change.segment or {}),
        )


def capitalised(clause: str) -> str:
    return clause[:1].upper() + clause[1:]


def change_in_share(event: str, shares: Floats) -> Change:
    """The change in the share of rows of which something is true, such as "'x' is missing"."""
    x, y = map(percent, shares)
    return Change(
        shares[1] - shares[0],
        lambda sides: f"{event} in {x} of {sides[0]} and {y} of {sides[1]}",
        float(cohens_h(shares)),
    )
