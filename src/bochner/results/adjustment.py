"""What `given=` did: how the covariates differ, who was set aside, and what they explain."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from textwrap import fill

import numpy as np
from numpy.typing import NDArray

from bochner._errors import listing
from bochner._text import as_printed, format_table

_NOTICEABLE = 0.1  # standard deviations: the usual mark of an imbalance (Austin, 2009)


@dataclass(frozen=True)
class Covariate:
    """How a covariate differs: in words, and in standard deviations `before` and `after` weighting.

    For a category, those are of the level that differs most.
    """

    column: str
    description: str
    before: float
    after: float
    n_outside: int


@dataclass(frozen=True)
class MeanGap:
    """B's mean of a column less A's: among all rows, and among like ones with a 95% interval."""

    plain: float
    adjusted: float
    interval: tuple[float, float]

    @property
    def _is_reversed(self) -> bool:
        """Whether both are clear, and of opposite signs: Simpson's paradox."""
        low, high = self.interval
        return abs(self.plain) > (high - low) / 2 and max(self.plain * low, self.plain * high) < 0


@dataclass(frozen=True, eq=False)
class Adjustment:
    """What it took to compare like with like, and what that changed.

    Attributes
    ----------
    covariates
        Each with `column`, `description`, its difference `before` and `after` weighting in standard
        deviations, and the rows that it put outside the other sample's range: `n_outside`.
    explained
        The share of the plain difference, as a squared MMD, that went with the covariates. It is
        None if there was no clear plain difference, and below 0 if they were hiding one.
    n_set_aside
        The rows of A and of B that had no counterpart.
    means
        For each numeric column, B's mean less A's: `plain`, `adjusted`, and that one's `interval`.
    """

    covariates: tuple[Covariate, ...]
    explained: float | None
    n_set_aside: tuple[int, ...]
    means: Mapping[str, MeanGap]
    _overlap: NDArray[np.floating] = field(repr=False)

    _repr_pretty_ = as_printed

    def __str__(self) -> str:
        header = ["mean in B less that in A", "plain", "among like rows", "95% interval"]
        rows = [
            [
                name,
                f"{gap.plain:.3g}",
                f"{gap.adjusted:.3g}",
                "{:.3g} to {:.3g}".format(*gap.interval),
            ]
            for name, gap in self.means.items()
        ]
        words = fill(" ".join(self.describe()), 100)
        return f"{words}\n\n{format_table(header, rows, most=20)}" if rows else words

    def describe(self) -> list[str]:
        differing = [each.description for each in self.covariates if each.before > _NOTICEABLE]
        lines = [f"The covariates differ: {'; '.join(differing[:3])}."] * bool(differing)
        if turned := [name for name, gap in self.means.items() if gap._is_reversed]:
            lines.append(
                f"Among like rows, the plain difference in {listing(turned, 3)} is reversed."
            )
        elif self.explained is None:
            lines.append("Without them, the other columns show no clear overall difference.")
        elif self.explained < -0.1:
            lines.append("They hide part of the difference: it is larger among like rows.")
        else:
            lines.append(
                f"They explain about {max(self.explained, 0):.0%} of the plain difference."
            )
        if not differing:
            lines[0] = f"The covariates hardly differ in their means. {lines[0]}"
        if any(self.n_set_aside):
            a, b = self.n_set_aside
            most = max(self.covariates, key=lambda each: each.n_outside)
            leads = len(self.covariates) > 1 and 2 * most.n_outside > a + b
            where = f", mostly in {most.column!r}," * leads
            lines.append(
                f"{a:,} row(s) of A and {b:,} of B have no counterpart{where} and were set aside."
            )
        return lines
