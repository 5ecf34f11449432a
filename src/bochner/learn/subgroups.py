"""Predictions for the subgroups of each bag."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._errors import InputError
from bochner.data.bags import Bags, as_bags, as_long_table, bag_of_row, regroup
from bochner.data.columns import Column, factorize
from bochner.data.table import as_table


class SubgroupsMixin:
    """Adds `predict_subgroups` to an estimator on bags."""

    predict: Any

    def predict_subgroups(self, X: Any, *, by: Any) -> dict[str, NDArray[Any]]:
        """Predict for each subgroup of each bag, as if it were a bag (ecological regression).

        No training bag was a pure subgroup, so this extrapolates, and errors are several times
        those for whole bags. It assumes that rows with equal features act alike in every bag.

        Parameters
        ----------
        by
            One of the bags' columns, or a value for each row in the order of `X.values`. Rows
            whose value is missing are in no subgroup.

        Returns
        -------
        The columns "bag", "group", "rows" and "prediction", with an entry for each subgroup.

        References
        ----------
        Flaxman, Wang and Smola, "Who supported Obama in 2012?", KDD 2015.
        """
        bags = as_bags(X)
        codes, groups = factorize(_column(bags, by))
        known = np.flatnonzero(codes >= 0)
        keys = bag_of_row(bags)[known] * len(groups) + codes[known]
        found, sizes = np.unique(keys, return_counts=True)
        parents, group = np.divmod(found, max(len(groups), 1))
        parts = regroup(bags, known[np.argsort(keys, kind="stable")], sizes, parents)
        names = np.array(groups)[group]
        return {"bag": parts.ids, "group": names, "rows": sizes, "prediction": self.predict(parts)}


def _column(bags: Bags, by: Any) -> Column:
    if isinstance(by, str | int):
        table = as_long_table(bags)
        return table[table.find(by, "A bag")]
    table = as_table(by, "by", text="0")
    if (len(table), len(table.names)) != (len(bags.values), 1):
        raise InputError(
            f"`by` must name a column, or hold one value for each of {len(bags.values):,} rows; "
            f"got {len(table):,}. Take them from the table at the positions `bags.rows`."
        )
    return table[table.names[0]]
