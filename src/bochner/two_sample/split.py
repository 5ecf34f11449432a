"""Choosing where to look on some rows, and testing on the others.

Rows that took no part in a choice can test it as if it had been fixed in advance, however hard the
search was.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Codes, Floats
from bochner.data.table import spread_rows
from bochner.design.problem import Problem
from bochner.embeddings.summary import Summary, ratio
from bochner.inference.buckets import Buckets
from bochner.inference.resampling import Summaries


def spend(units: Codes, one_in: int, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Say which items are spent on choosing. Those of one unit stay together."""
    return (rng.permutation(units.max() + 1) % one_in == 0)[units]


@dataclass(frozen=True, eq=False)
class Split:
    """The buckets that are `spent` on choosing, and encoded rows of each sample from them."""

    spent: NDArray[np.bool_]
    a: Floats
    b: Floats

    @classmethod
    def of(cls, samples: Problem, buckets: Buckets, most: int, rng: np.random.Generator) -> Self:
        """Spend a third of the buckets, and take up to `most` rows of each sample from them."""
        spent, parts = spend(buckets.bootstrap_cluster, 3, rng), []
        chosen = samples.by_table(spent[buckets.of_row])
        for table, rows in zip(samples.tables.values(), map(np.flatnonzero, chosen), strict=True):
            encoded = samples.encoding.transform(table.take(rows[spread_rows(len(rows), most)]))
            parts.append(np.nan_to_num(encoded).clip(-4, 4).astype(np.float32))
        return cls(spent, *parts)

    def held_out(self, sums: Summaries, *names: str) -> Summaries:
        """Let tests of some features pass over the spent buckets, as over missing cells."""
        spent = np.split(self.spent, [len(sums.parts[0].counts)])
        pairs = zip(sums.parts, spent, strict=True)
        rest = [_without(part, own, names) for part, own in pairs]
        refuted = {name: _reversed(sums.parts, rest, name) for name in names}
        return replace(sums, parts=rest, refuted=refuted)


def _reversed(whole: Sequence[Summary], rest: Sequence[Summary], name: str) -> NDArray[np.bool_]:
    """Say in which blocks the held-out rows differ the other way from the spent ones.

    Where two tables share rows, whatever one spent and the other held out makes such a mirror
    image, which a test of the gap's size would take for a difference.
    """
    totals = [
        [(each.sums[name].sum(axis=0), each.present(name).sum(axis=0)) for each in pair]
        for pair in zip(whole, rest, strict=True)
    ]
    spent = [ratio(sums - kept, n - k) for (sums, n), (kept, k) in totals]
    tested = [ratio(*kept) for _, kept in totals]
    return np.vecdot(spent[0] - spent[1], tested[0] - tested[1]).real <= 0


def _without(summary: Summary, spent: NDArray[np.bool_], names: tuple[str, ...]) -> Summary:
    used, weight = ~spent[:, None, None], summary.weight[:, None, None]
    sums = {name: summary.sums[name] * used for name in names}
    absent = {name: weight - summary.present(name) * used for name in names}
    absent = {
        name: np.broadcast_to(each, (*sums[name].shape[:2], each.shape[2]))
        for name, each in absent.items()
    }
    return replace(summary, sums={**summary.sums, **sums}, absent={**summary.absent, **absent})
