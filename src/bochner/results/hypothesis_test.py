"""What a hypothesis test returns, and what a test of every pair of columns does."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from bochner._errors import check_choice
from bochner._text import as_printed, format_table
from bochner.results.plain import plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class TestResult:
    """The outcome of a hypothesis test.

    Attributes
    ----------
    statistic
        The observed statistic. Each test says what it is; larger is more extreme.
    pvalue
        The share of resamples at least as extreme, the observed data included. It is never 0.
    method
        The method that was used, also where the test chose it.
    null_distribution
        The statistic of each resample.
    n_rows, n_dropped
        For each sample, the rows used and the rows left out: for a missing cell, a weight of 0,
        or want of a partner.
    left_out
        Each column that took no part, with the reason.
    details
        Whatever else the test chose, such as bandwidths; the design, such as the
        "effective_rows" of weights; and any "notes".
    seed
        Give it as `rng` to repeat the result.
    """

    __test__ = False  # not a class of tests, whatever pytest makes of its name

    statistic: float
    pvalue: float
    method: str
    null_distribution: NDArray[np.float64] = field(repr=False)
    n_rows: tuple[int, ...] = field(default=(), repr=False)
    n_dropped: tuple[int, ...] = field(default=(), repr=False)
    left_out: Mapping[str, str] = field(default_factory=dict, repr=False)
    details: Mapping[str, Any] = field(default_factory=dict, repr=False)
    seed: int | None = field(default=None, repr=False)

    def __str__(self) -> str:
        notes = self.details["notes"] if self.details.get("suspect") else ()
        return " ".join([repr(self), *notes])

    def __repr__(self) -> str:
        shown = ", ".join(f"{f.name}={getattr(self, f.name)!r}" for f in fields(self) if f.repr)
        return f"{type(self).__name__}({shown}){': inconclusive.' * self.details.get('suspect', 0)}"

    def to_dict(self) -> dict[str, Any]:
        """Return everything but the null distribution, in types that JSON can hold."""
        sizes = {"n_resamples": len(self.null_distribution)}
        return plain({k: v for k, v in vars(self).items() if k != "null_distribution"} | sizes)


@dataclass(frozen=True)
class Pair:
    """Two columns, and the evidence that they are related.

    `pvalue` is adjusted for the number of pairs, and `unadjusted_pvalue` is not. `strength` runs
    from 0 to 1, and is close to the bias-corrected distance correlation of the columns' ranks.
    """

    columns: tuple[str, str]
    strength: float
    pvalue: float
    unadjusted_pvalue: float
    n_rows: int


@dataclass(frozen=True, eq=False)
class PairwiseDependence:
    """The `pairs` of the `columns`, by adjusted p-value and then by strength.

    `left_out` has the reason for each column that was not tested. `details` has the design and any
    "notes", as in a `TestResult`. Give `seed` as `rng` to repeat the result.
    """

    columns: tuple[str, ...]
    pairs: tuple[Pair, ...] = field(repr=False)
    left_out: Mapping[str, str] = field(repr=False)
    details: Mapping[str, Any] = field(default_factory=dict, repr=False)
    seed: int | None = field(default=None, repr=False)

    _repr_pretty_ = as_printed

    def __str__(self) -> str:
        return self._table(20)

    def _table(self, most: int) -> str:
        header = "column", "column", "strength", "adjusted p", "rows"
        rows = [
            (*p.columns, f"{p.strength:.2f}", f"{p.pvalue:.3g}", f"{p.n_rows:,}")
            for p in self.pairs
        ]
        return format_table(header, rows, most)

    def matrix(self, quantity: str = "pvalue") -> NDArray[np.float64]:
        """Return a field of the pairs as a square array, in the order of `columns`."""
        check_choice("quantity", quantity, ("pvalue", "unadjusted_pvalue", "strength", "n_rows"))
        place = {name: i for i, name in enumerate(self.columns)}
        values = np.full((len(place), len(place)), np.nan)
        for pair in self.pairs:
            i, j = (place[name] for name in pair.columns)
            values[i, j] = values[j, i] = getattr(pair, quantity)
        return values

    def to_dict(self) -> dict[str, Any]:
        """Return everything, in types that JSON can hold."""
        return plain(self)

    def plot(self, *, alpha: float = 0.05) -> "Figure":
        """Draw the strengths as a heat map, with a dot where the adjusted p-value is ≤ `alpha`."""
        from bochner.report.dependence import plot_pairs

        return plot_pairs(self, alpha)
