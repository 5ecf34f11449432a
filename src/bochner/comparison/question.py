"""What a user asks of a comparison, checked before any work is done."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from bochner._compute.engine import Engine
from bochner._errors import InputError, check_choice
from bochner.inference.combine import check_resamples

_MAX_SCORES = 100_000_000


@dataclass(frozen=True)
class Question:
    """What is asked of the evidence."""

    noise: str
    alpha: float
    n_resamples: int
    engine: Engine

    def __post_init__(self) -> None:
        check_choice("noise", self.noise, ("symmetric", "independent"))
        check_resamples(self.n_resamples)
        check_alpha(self.alpha)
        if 1 / (1 + self.n_resamples) > self.alpha:
            raise InputError(
                f"With {self.n_resamples} resamples no p-value can reach alpha = {self.alpha:g}. "
                f"Use at least {np.ceil(1 / self.alpha) - 1:.0f}."
            )

    def check_size(self, n_columns: int) -> None:
        if 3 * n_columns * self.n_resamples > _MAX_SCORES:
            raise InputError(
                f"With {n_columns:,} columns, the limit is {_MAX_SCORES // (3 * n_columns):,} "
                f"resamples; {self.n_resamples:,} are needed here."
            )


def check_alpha(alpha: float) -> None:
    if not isinstance(alpha, Real) or not 0 < alpha < 1:
        raise InputError(f"`alpha` must lie between 0 and 1; got {alpha!r}.")


def verdict_of(pvalue: float, signal_pvalue: float, alpha: float) -> str:
    if signal_pvalue <= alpha:
        return "signal_differs"
    return "noise_like" if pvalue <= alpha else "no_difference"
