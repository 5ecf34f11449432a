"""What a user asks of a comparison, checked before any work is done."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from bochner._compute.engine import Engine
from bochner._errors import InputError, check_choice
from bochner.data.table import Names, as_names
from bochner.design.options import keys_in
from bochner.inference.monte_carlo import MAX_RESAMPLES, STAGES, check_resamples, resamples_to_reach
from bochner.regression.crossfit import check_regressor
from bochner.two_sample.search import effort_of

Allow: TypeAlias = str | Iterable[str] | Mapping[Any, str | Iterable[str]] | None
"""One word or several for every numeric column, or words by column."""
Tolerance: TypeAlias = float | Mapping[Any, Any] | None
"""In A's standard deviations for every column, or an amount in its own units by column."""
Segments: TypeAlias = bool | Names
"""Whether to search for segments, or the columns whose levels are wanted as well."""

ALLOWANCES = ("offset", "gain", "proportional", "counts", "rounding")
_MAX_SCORES = 100_000_000  # a bound on memory: 400 MB in single precision


@dataclass(frozen=True)
class Question:
    """The options of `compare` that say what is tested, and how.

    Columns that are passed as `segments` go to `segment_by`. That leaves a boolean: to search.
    """

    noise: str = "symmetric"
    alpha: float = 0.05
    n_resamples: int | None = None
    engine: Engine = field(default_factory=Engine)
    allow: Allow = None
    tolerance: Tolerance = None
    given: Names = None
    regressor: Any = None
    search: str = "auto"
    segments: Segments = True
    segment_by: Sequence[str] = ()
    sequential: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.segments, bool | np.bool_):
            object.__setattr__(self, "segment_by", _check_segments(self.segments))
        object.__setattr__(
            self, "segments", self.segments is not False and self.segments is not np.False_
        )
        object.__setattr__(self, "allow", _check_allow(self.allow))
        object.__setattr__(self, "tolerance", _check_tolerance(self.tolerance))
        object.__setattr__(self, "given", as_names(self.given))
        if self.regressor is not None and not self.given:
            raise InputError("`regressor` predicts columns from those in `given`, which is empty.")
        check_regressor(self.regressor)
        if effort_of(self.search) > 1 and (self.allow or self.given):
            raise InputError(
                'search="more" cannot go with `allow` or `given`: those fit a model, and a search '
                "would take the errors of that fit for a difference."
            )
        check_choice("noise", self.noise, ("symmetric", "independent"))
        check_resamples(self.n_resamples)
        check_alpha(self.alpha)
        check_choice("sequential", self.sequential, (False, True))
        if self.sequential:
            self._check_sequential()
        elif 1 / (1 + (most := self.n_resamples or MAX_RESAMPLES)) > self.alpha:
            raise InputError(
                f"With {most} resamples no p-value can reach alpha = {self.alpha:g}. "
                f"Use at least {np.ceil(1 / self.alpha) - 1:.0f}."
            )

    def _check_sequential(self) -> None:
        fitted = {"`allow`": self.allow, "`regressor`": self.regressor is not None}
        for option, is_asked in (fitted | {'search="more"': self.effort > 1}).items():
            if is_asked:
                raise InputError(
                    f"{option} cannot go with `sequential`: it fits a model to all rows, so each "
                    "look would be a new test, with a new chance of a false alarm."
                )

    @property
    def effort(self) -> int:
        """How widely to search."""
        return effort_of(self.search)

    @property
    def allowances(self) -> set[str]:
        """The words of `allow`, for any column."""
        lists = self.allow.values() if isinstance(self.allow, Mapping) else [self.allow or ()]
        return {word for words in lists for word in words}

    @property
    def settings(self) -> dict[str, Any]:
        """What a result records of the options that may be left out."""
        asked = {"given": self.given, "allow": self.allow, "tolerance": self.tolerance}
        asked["search"] = self.search if self.search != "auto" else None
        asked |= {"segments": self.segment_by, "sequential": bool(self.sequential)}
        off = {} if self.segments else {"segments": False}
        return {name: value for name, value in asked.items() if value} | off

    def check_size(self, n_columns: int) -> None:
        needed = self.n_resamples or max(STAGES[0], resamples_to_reach(self.alpha))
        if 3 * n_columns * needed > _MAX_SCORES and not self.sequential:
            raise InputError(
                f"With {n_columns:,} columns, the limit is {_MAX_SCORES // (3 * n_columns):,} "
                f"resamples; {needed:,} are needed here."
            )


def _check_allow(allow: Allow) -> tuple[str, ...] | dict[Any, tuple[str, ...]]:
    """Return the words in their usual order: for all columns, or by column."""

    def words(given: Any) -> tuple[str, ...]:
        listed = (
            list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        )
        for word in listed:
            check_choice("allow", word, ALLOWANCES)
        return tuple(word for word in ALLOWANCES if word in listed)

    if isinstance(allow, Mapping):
        return {name: own for name, given in allow.items() if (own := words(given))}
    return () if allow is None else words(allow)


def _check_segments(segments: Any) -> list[str]:
    names = [] if segments is None else keys_in(segments)
    if not names and not (
        segments is None or (isinstance(segments, list | tuple) and not segments)
    ):
        raise InputError(
            "`segments` must be True, False, or the names of up to 8 columns. To use a label "
            "for each row, add the labels to both tables as a column."
        )
    return names


def _check_tolerance(tolerance: Tolerance) -> Tolerance:
    def amount(size: Any, subject: str) -> float:
        if isinstance(size, timedelta | np.timedelta64) and subject:
            size = np.timedelta64(size) / np.timedelta64(1, "s")
        if isinstance(size, bool) or not isinstance(size, Real) or not 0 < float(size) < np.inf:
            raise InputError(f"`tolerance`{subject} must be a number above 0; got {size!r}.")
        return float(size)

    if isinstance(tolerance, Mapping) and tolerance:
        return {name: amount(size, f" for {name!r}") for name, size in tolerance.items()}
    return None if tolerance is None else amount(tolerance, "")


def check_alpha(alpha: float) -> None:
    if not isinstance(alpha, Real) or not 0 < alpha < 1:
        raise InputError(f"`alpha` must lie between 0 and 1; got {alpha!r}.")
