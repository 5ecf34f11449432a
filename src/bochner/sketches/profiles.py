"""How the rows change in the course of a period: sums for each of its slots, over all periods."""

from dataclasses import replace

import numpy as np

from bochner.data.table import Table, with_columns
from bochner.sketches.clock import SLOTS, Keys
from bochner.sketches.period_embeddings import without_embeddings
from bochner.sketches.period_sums import sum_periods
from bochner.sketches.periods import Arrays, PeriodSketch


def sum_with_profile(like: PeriodSketch, table: Table, source: str, first_row: int) -> PeriodSketch:
    own = sum_periods(like, table, source, first_row)
    if not like.clock.divided or (cut := like.clock.cut(table, source, first_row)).ticks is None:
        return own
    slots = like.clock.slot_of(cut.ticks)
    return replace(own, profile=sum_slots(like, table.take(cut.known), slots, like.clock.n_slots))


def sum_slots(like: PeriodSketch, table: Table, slots: Keys, n_slots: int) -> Arrays:
    blank = replace(without_embeddings(like.empty()), clock=SLOTS)
    found = sum_periods(blank, with_columns(table, {str(SLOTS.time): slots}), "", 0)
    profile = {k: np.zeros((n_slots, *v.shape[1:]), v.dtype) for k, v in found.sums.items()}
    for name, sums in found.sums.items():
        profile[name][found.keys] = sums
    return profile
