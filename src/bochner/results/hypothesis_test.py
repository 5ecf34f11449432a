"""What every hypothesis test returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner.results.plain import plain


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
        doubts = self.details["notes"] if self.details.get("suspect") else ()
        return " ".join([repr(self), *doubts])

    def __repr__(self) -> str:
        shown = ", ".join(f"{f.name}={getattr(self, f.name)!r}" for f in fields(self) if f.repr)
        return f"{type(self).__name__}({shown}){': inconclusive.' * self.details.get('suspect', 0)}"

    def to_dict(self) -> dict[str, Any]:
        """Return everything but the null distribution, in types that JSON can hold."""
        sizes = {"n_resamples": len(self.null_distribution)}
        return plain({k: v for k, v in vars(self).items() if k != "null_distribution"} | sizes)
