"""What a network trains on: which bags are held out, and a fresh resample of others each step."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bochner._arrays import Floats, Indices, Mask
from bochner._errors import InputError
from bochner.data.bags import Bags, bag_of_row, bag_totals, effective_sizes, replaced
from bochner.data.synthetic import add_noise, within_variance

BATCH_BAGS = 64
BATCH_ROWS = 32_768
_BATCH_CELLS = 2**21
_HELD_SHARE = 0.15
_MOST_HELD = 512
_CLEAN_SHARE = 0.25  # of a batch's bags, when training for noise


def hold_out(strata: Indices, rng: np.random.Generator) -> Mask:
    """Mark a random share of the bags, evenly from each stratum but never the whole of one."""
    order = np.lexsort((rng.random(len(strata)), strata))
    spare = order[1:][np.diff(strata[order]) == 0]
    if not len(spare):
        raise InputError("Every bag is a class of its own. If labels are numbers, use a regressor.")
    count = min(int(np.ceil(_HELD_SHARE * len(spare))), _MOST_HELD)
    held = np.zeros(len(strata), bool)
    held[spare[((np.arange(count) + rng.random()) * len(spare) / count).astype(int)]] = True
    return held


@dataclass(frozen=True, eq=False)
class Batch:
    """Resampled rows of the bags at `picked`, whose own effective sizes are `sizes`."""

    picked: Indices
    values: Floats
    offsets: Indices
    sizes: Floats

    @cached_property
    def means(self) -> Floats:
        return np.add.reduceat(self.values, self.offsets[:-1]) / np.diff(self.offsets)[:, None]


class Resampler:
    """Draws bags, and from each as many rows as it has, with replacement and by their weights.

    A network then never sees one bag twice, so it cannot learn its sampling error by heart. Large
    bags give fewer rows, which bounds the time of a step.
    """

    def __init__(self, bags: Bags, among: Indices, noise: float, rng: np.random.Generator) -> None:
        self.bags, self.among, self.noise, self.rng = bags, among, noise, rng
        self.sizes = effective_sizes(bags)
        self.n_bags = min(BATCH_BAGS, len(among))
        most = max(min(BATCH_ROWS, _BATCH_CELLS // len(bags.columns)) // self.n_bags, 32)
        self.counts = np.minimum(self.sizes.round(), most).astype(np.intp)
        self.variance = within_variance(bags) if noise else None
        self.ladder = None
        if bags.weights is not None:  # the rows of bag i divide (i, i + 1] among them
            totals = bag_totals(bags, np.ones(len(bags.values)))
            self.ladder = np.cumsum(bags.weights / totals[bag_of_row(bags)])

    def draw(self) -> Batch:
        picked = self.rng.choice(self.among, self.n_bags, replace=False)
        counts, cuts = self.counts[picked], self.bags.offsets
        starts, stops = np.repeat(cuts[picked], counts), np.repeat(cuts[picked + 1], counts)
        chance = self.rng.random(len(starts))
        if self.ladder is None:
            rows = starts + (chance * (stops - starts)).astype(np.intp)
        else:
            rows = self.ladder.searchsorted(np.repeat(picked, counts) + chance)
            rows = rows.clip(starts, stops - 1)  # the ladder's sums are rounded
        values, offsets = self.bags.values.take(rows, axis=0), np.append(0, counts.cumsum())
        if self.variance is not None:
            variance = self.variance * (self.rng.random((self.n_bags, 1)) > _CLEAN_SHARE)
            clean = replaced(self.bags, values=values, offsets=offsets)
            values = add_noise(clean, self.noise, variance=variance, rng=self.rng).values
        return Batch(picked, values, offsets, self.sizes[picked])
