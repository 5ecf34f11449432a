"""Which columns identify or order rows, rather than measure them."""

import numpy as np

from bochner.data.columns import Column, Labels, is_missing, kind_of

_MIN_ROWS = 10  # with fewer, a measurement looks like an identifier too easily


def why_not_a_measurement(name: str, column: Column) -> str | None:
    """Return the reason to leave out a column that the user did not ask for, if there is one."""
    if kind_of(column) == "times":
        return "a date or time"
    present = column[~is_missing(column)]
    if len(present) < _MIN_ROWS:
        return None
    if isinstance(present, Labels):
        n_levels = len(np.unique(present.codes))
        return "text with a level for nearly every row" if n_levels > 0.9 * len(present) else None
    if np.all(np.diff(present) == 1):
        return "a row number"
    return None
