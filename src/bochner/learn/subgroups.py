"""Estimates for the subgroups of each bag: ecological regression.

A model of bags cannot tell whether a subgroup acts differently, or only lives in bags that do.
Whatever else differs between bags is about as large as the model's held-out error, and may go
together with the subgroup's share. So a subgroup's contrast with its bag is known only to within
that error over the spread of its share, and it is shrunk by as much.

That ecological bias is the same in every bag, so more bags do not average it out, and it can hide a
contrast as well as invent one. The error of a shrunk contrast therefore rests on how far rows
differ. How far bags differ is no guide: random samples hardly differ at all, whatever their
subgroups do.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats, Indices, add_by
from bochner._errors import InputError
from bochner.data.bags import (
    Bags,
    as_long_table,
    bag_means,
    bag_of_row,
    bag_totals,
    effective_sizes,
    is_covariate,
    regroup,
    replaced,
)
from bochner.data.columns import Column, factorize
from bochner.data.table import as_table
from bochner.learn.intervals import Intervals

MemberOutputs = list[tuple[Floats, Floats]]  # each model in an average: its shares, and its outputs


@dataclass(frozen=True, eq=False)
class Subgroups:
    """Each subgroup as one of `parts`, with its bag's position, its group and its share.

    Rows that are in no subgroup make up a last group, which has no name. `order` says where each
    row of `parts` is among the bags' rows.
    """

    parts: Bags
    parent: Indices
    group: Indices
    names: NDArray[Any]
    shares: Floats
    order: Indices

    @classmethod
    def of(cls, bags: Bags, by: Any) -> Self:
        codes, names = factorize(_column(bags, by))
        keys = bag_of_row(bags) * (len(names) + 1) + codes % (len(names) + 1)
        found, sizes = np.unique(keys, return_counts=True)
        parent, group = np.divmod(found, len(names) + 1)
        parts = regroup(bags, order := np.argsort(keys, kind="stable"), sizes, parent)
        weights = bag_totals(parts, np.ones((len(keys), 1)))
        shares = weights / add_by(weights, parent)[parent]
        return cls(parts, parent, group, np.array(names), shares, order)

    def means(self, of_rows: Floats) -> Floats:
        """Average values of the bags' rows within each subgroup."""
        return bag_means(replaced(self.parts, values=of_rows[self.order]))

    def table(self, **columns: NDArray[Any]) -> dict[str, NDArray[Any]]:
        named = self.group < len(self.names)
        return {
            "bag": self.parts.ids[named],
            "group": self.names[self.group[named]],
            "rows": self.parts.sizes[named],
            **{name: values[named] for name, values in columns.items()},
        }

    def contrasts(
        self, members: MemberOutputs, linear: Floats, errors: Intervals
    ) -> tuple[Floats, Floats]:
        """Return how far each subgroup lies from its bag, and the mean squared error of that.

        `members` are for the parts. Models that agree on whole bags may disagree on a subgroup,
        which is unlike any, and that adds to the error. They may also level off so far from their
        training bags, so `linear` has what their slope at each whole bag gives for the parts.
        """
        s, rest = self.shares, (1 - self.shares).clip(1e-12)
        n_bags = self.parent.max() + 1
        mean, square = (add_by(s**k, self.group)[self.group] / n_bags for k in (1, 2))
        # We shrink the contrast with the rest of the bag. Both of its sides have sampling error.
        shares, each = np.array([v[0] for v in members])[:, None], [v[1] for v in members]
        own_contrasts = np.array([*map(self._centred, each)]) / rest
        contrasts = np.sum(shares * own_contrasts, axis=0)
        disagreement = np.sum(shares * (own_contrasts - contrasts) ** 2, axis=0)
        sizes = effective_sizes(self.parts)
        sampling = errors.variance(sizes) - errors.floor
        of_rest = (add_by(s**2 * sampling, self.parent)[self.parent] - s**2 * sampling) / rest**2
        error_variance = errors.floor / (square - mean**2).clip(1e-12) + sampling + of_rest
        seen = self._group_means(contrasts**2)
        kept = seen / (seen + error_variance + 1e-300)

        # A bag's sampling variance is its rows' variance over their number.
        whole = add_by(sizes, self.parent)
        of_rows = np.mean((errors.variance(whole) - errors.floor) * whole[:, None], axis=0)
        # A contrast d makes up s(1 − s)d² of that. One that the model missed may make up an average
        # column's part, as in Zellner's g-prior; the 1 keeps a rare group within the rows' own sd.
        unseen = of_rows / (1 + np.sum(~is_covariate(self.parts)) * mean * (1 - mean))
        from_slope = self._group_means((kept * contrasts - self._centred(linear) / rest) ** 2)
        lost = np.maximum((1 - kept) ** 2 * seen, from_slope) + (1 - kept) ** 2 * unseen
        shared = lost + kept**2 * error_variance + kept * disagreement
        # Rows may stand for the label's population only roughly, as a survey does for the voters.
        # So the held-out error remains, even for a subgroup that is nearly all of its bag.
        own = errors.floor + of_rows * rest / sizes[:, None]
        return self._centred(rest * kept * contrasts), rest**2 * shared + own

    def _group_means(self, values: Floats) -> Floats:
        return add_by(values, self.group)[self.group] / np.bincount(self.group)[self.group, None]

    def _centred(self, values: Floats) -> Floats:
        return values - add_by(self.shares * values, self.parent)[self.parent]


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
