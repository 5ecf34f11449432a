"""How much a fitted model owes to each column."""

from collections.abc import Callable

import numpy as np

from bochner._arrays import Floats, Indices
from bochner._errors import InputError, check_count
from bochner.data.bags import Bags, bag_of_row, replaced, row_weights


def swapped_losses(
    outputs: Callable[[Bags], Floats],
    bags: Bags,
    targets: Floats,
    names: tuple[str, ...],
    n_repeats: int,
    rng: np.random.Generator,
) -> dict[str, float]:
    """Return the share of the targets' variance that is lost without each column, largest first.

    The `bags` are numeric, and `names` says which column each of theirs came from.
    """
    check_count("n_repeats", n_repeats)
    if not (variance := targets.var(axis=0)).any():
        raise InputError("Importances need at least two bags with different labels.")

    def loss(values: Floats) -> float:
        errors = np.mean((outputs(replaced(bags, values=values)) - targets) ** 2, axis=0)
        return float(np.mean(errors[variance > 0] / variance[variance > 0]))

    found, values = dict.fromkeys(names, -loss(bags.values)), bags.values.copy()
    for rows in (_donated(bags, rng) for _ in range(n_repeats)):
        for name in found:
            own = np.flatnonzero(np.array(names) == name)
            values[:, own] = bags.values[np.ix_(rows, own)]
            found[name] += loss(values) / n_repeats
            values[:, own] = bags.values[:, own]
    return dict(sorted(found.items(), key=lambda item: -item[1]))


def _donated(bags: Bags, rng: np.random.Generator) -> Indices:
    """Return, for each row, one that is drawn by weight from the next bag in a random cycle."""
    order, ladder = rng.permutation(len(bags)), np.append(0, np.cumsum(row_weights(bags)))
    donor = np.roll(order, 1)[order.argsort()][bag_of_row(bags)]
    first, stop = bags.offsets[donor], bags.offsets[donor + 1]
    return (ladder.searchsorted(rng.uniform(ladder[first], ladder[stop])) - 1).clip(first, stop - 1)
