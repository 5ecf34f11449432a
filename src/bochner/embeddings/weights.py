"""Sampling weights: how many members of the population each row stands for."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._errors import InputError
from bochner.data.columns import Column, Labels, kind_of
from bochner.data.indexes import by_label
from bochner.data.table import Table, as_table, pick, with_columns

Weights = NDArray[np.float64] | None

ATTACHED = "(weights)"


def check_weights(column: Column, source: str) -> NDArray[np.float64]:
    """Return a column as weights, or name its first bad row."""
    if isinstance(column, Labels) or kind_of(column) != "numbers":
        example = column[:1].tolist()
        raise InputError(f"The `weights` of {source} must be numbers; they start with {example}.")
    weights = column.astype(np.float64)
    if (bad := ~(np.isfinite(weights) & (weights >= 0))).any():
        raise InputError(
            f"{bad.sum():,} of the `weights` of {source} are negative, missing or infinite, such "
            f"as {weights[bad][0]:g} in row {bad.argmax()} (from 0). Mend them, or leave those "
            "rows out."
        )
    return weights


def split_weights(table: Table, name: str | None, source: str) -> tuple[Table, Weights]:
    """Take the column of weights out of a table, if it has it."""
    if not (found := pick(table.names, name)):
        return table, None
    weights = check_weights(table[found[0]], source)
    return table.select(n for n in table.names if n != found[0]), weights


def weight_bound(weights: Weights) -> float:
    """Return a power of two that no weight exceeds. The largest itself would be one row's."""
    if weights is None or not len(weights):
        return float(weights is None)
    return float(2.0 ** np.ceil(np.log2(weights.max())))


def attach_weights(data: Any, weights: Any, source: str, **choice: Any) -> tuple[Table, str]:
    """Return a table with an array of weights as one more column, and that column's name."""
    weights = by_label(weights, data, "weights")
    table, given = as_table(data, source, **choice), as_table(weights, "weights")
    if len(given) != len(table) or len(given.names) != 1:
        raise InputError(f"{source} has {len(table):,} rows, but `weights` has {len(given):,}.")
    return with_columns(table, {ATTACHED: given[given.names[0]]}), ATTACHED
