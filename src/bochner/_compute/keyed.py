"""Sums of the rows' features, keyed by the cells of several partitions at once."""

from typing import Any

import numpy as np

from bochner._compute.jit import compiled


@compiled
def add_keyed(sums: Any, groups: Any, cells: Any, features: Any) -> None:
    """Add each row of `features` to `sums` (groups, cells, features), once for each partition.

    `cells` (partitions, rows) is −1 where a partition has no cell for the row.
    """
    for i in range(len(features)):
        row, of_group = features[i], sums[np.uintp(groups[i])]
        for partition in range(len(cells)):
            if cells[partition, i] >= 0:
                own = of_group[np.uintp(cells[partition, i])]
                for k in range(len(row)):
                    own[k] += row[k]
