"""Averages over the subgroups of each bag."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._errors import InputError
from bochner.data.bags import Bags, as_long_table, bag_means, bag_of_row, regroup, replaced
from bochner.data.columns import factorize
from bochner.data.table import as_table


def average_by_subgroup(
    bags: Bags, by: Any, values: NDArray[np.float64]
) -> dict[str, NDArray[Any]]:
    """Average a value for each row over the rows of a bag that agree in `by`, if it is known."""
    if isinstance(by, str | int):
        table = as_long_table(bags)
        column = table[table.find(by, "A bag")]
    else:
        table = as_table(by, "by")
        if (len(table), len(table.names)) != (len(values), 1):
            raise InputError(
                f"`by` must name a column, or hold one value for each of {len(values):,} rows; "
                f"got {len(table):,}. Take them from the table at the positions `bags.rows`."
            )
        column = table[table.names[0]]
    codes, groups = factorize(column)
    known = np.flatnonzero(codes >= 0)
    keys = bag_of_row(bags)[known] * len(groups) + codes[known]
    found, sizes = np.unique(keys, return_counts=True)
    parents, group = np.divmod(found, max(len(groups), 1))
    scored = replaced(bags, values=values.reshape(len(values), -1))
    parts = regroup(scored, known[np.argsort(keys, kind="stable")], sizes, parents)
    return {
        "bag": parts.ids,
        "group": np.array(groups)[group],
        "rows": sizes,
        "prediction": bag_means(parts).reshape(-1, *values.shape[1:]),
    }
