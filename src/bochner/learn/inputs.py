"""What every estimator on bags does with its input: columns, sample weights and noisy copies."""

import warnings
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bochner._arrays import Floats, spans
from bochner._errors import DataWarning, InputError, listing
from bochner.data.bags import Bags, Layout, as_bags, as_long_table, replaced
from bochner.data.cells import detached
from bochner.data.columns import Labels
from bochner.data.encoding import Encoding
from bochner.data.fitted import fitted_names
from bochner.data.grouping import check_labels, name_bags
from bochner.data.kinds import as_kind_of, ranks_in, spelt_like
from bochner.data.matching import describe_left_out
from bochner.data.synthetic import add_noise, within_variance
from bochner.data.table import Table, as_category, renamed
from bochner.embeddings.grid import rounded_up

MIN_BAGS = 3
MAX_CELLS = 1_000_000_000  # 8 GB once encoded


class UnfamiliarBagWarning(DataWarning):
    """A bag is so unlike the training bags that its prediction cannot be trusted."""


@dataclass(frozen=True)
class Inputs:
    """The columns that an estimator was fitted on, and how they become numbers on one scale."""

    layout: Layout
    encoding: Encoding
    extremes: tuple[tuple[float, float], ...] = ()  # of each numeric column, once encoded
    small_size: float = 0.0  # nineteen training bags in twenty had this many rows, or more

    @classmethod
    def fit(cls, bags: Bags, *, standardize: bool = True) -> "Inputs":
        """Without `standardize`, columns keep their units, and constant ones their places."""
        table = _like(bags.layout, as_long_table(bags))
        encoding = Encoding.fit([table], standardize=standardize, keep_constant=not standardize)
        if not encoding.width:
            raise InputError(f"Every column is constant: {listing(bags.columns)}.")
        extremes = []
        for j, name in enumerate(encoding.numeric):
            column, center, scale = np.asarray(table[name]), encoding.center[j], encoding.scale[j]
            reach = np.array([center - column.min(), column.max() - center]) / scale
            below, above = rounded_up(reach, reach.max() / 16 or 1).tolist()  # to hide their rows
            extremes.append((-below, above))
        return cls(bags.layout, encoding, tuple(extremes), float(np.quantile(bags.sizes, 0.05)))

    def warn_if_far(self, encoded: Bags) -> None:
        """Warn of bags with many rows that lie outside the training range by half of its width."""
        for j, (low, high) in enumerate(self.extremes):
            outside = np.abs(encoded.values[:, j] - (low + high) / 2) > high - low
            far = np.add.reduceat(outside, encoded.offsets[:-1], dtype=int) > encoded.sizes / 4
            if far.any():
                warnings.warn(
                    f"Bag {name_bags(encoded.ids, far)} has many values of {encoded.columns[j]!r} "
                    "far outside those seen in training. Are the units the same? The model does "
                    "not extrapolate, so such predictions are unreliable.",
                    UnfamiliarBagWarning,
                    stacklevel=4,
                )
                return

    def warn_if_small(self, bags: Bags) -> None:
        if (small := bags.sizes < self.small_size / 2).any():
            warnings.warn(
                f"Bag {name_bags(bags.ids, small)} has far fewer rows than the training bags, of "
                f"which 95% had {self.small_size:.0f} or more. Expect overconfidence.",
                UnfamiliarBagWarning,
                stacklevel=4,
            )

    def encode(self, bags: Bags) -> Bags:
        """Return numeric bags, or say how their columns differ from the fitted ones.

        Indicators of levels are marked as categorical in the result, so that they get no noise.
        """
        table, encoding = self._align(bags), self.encoding
        n_rows = len(bags.values)
        if n_rows * encoding.width > MAX_CELLS:
            raise InputError(
                f"{n_rows:,} rows of {encoding.width:,} columns (one for each level of a category) "
                f"are above the limit of {MAX_CELLS:,} cells. Use fewer rows, columns or levels."
            )
        values = np.empty((n_rows, encoding.width))
        for rows in spans(n_rows, 8192):
            values[rows] = encoding.transform(table.take(rows))
        indicators = [
            f"{name}={level}" for name in encoding.levels for level in encoding.levels[name]
        ]
        levels = dict.fromkeys(indicators, ("no", "yes"))
        names = (*encoding.numeric, *indicators)
        of_bags = tuple(compress(names, np.isin(encoding.owners, self.layout.covariates)))
        return replaced(bags, values=values, layout=Layout(names, True, levels, covariates=of_bags))

    def _align(self, bags: Bags) -> Table:
        """Give the bags' columns the fitted names: by name if both have names, else by position."""
        fitted, given = self.layout, bags.layout
        by_name = fitted.named and given.named
        try:
            names = fitted_names(
                given.columns, fitted.columns, "each bag", "the model", by_name=by_name
            )
        except InputError as error:
            raise InputError(f"{error} {describe_left_out(given.left_out)}".strip()) from None
        known = {*fitted.columns, *fitted.left_out, *fitted.label}
        if extra := [name for name in names if name not in known]:
            raise InputError(f"The model was not fitted on column {listing(extra)}. Exclude it.")
        table = _like(fitted, renamed(as_long_table(bags), names))
        for name, seen in self.encoding.levels.items():
            if new := [level for level in _used(as_category(table[name])) if level not in seen]:
                message = f"Column {name!r} has levels not seen in training: {listing(new)}."
                warnings.warn(message, DataWarning, stacklevel=2)
        return table


def _used(column: Labels) -> list[str]:
    return [column.levels[i] for i in np.flatnonzero(np.bincount(column.codes))]


def _like(fitted: Layout, table: Table) -> Table:
    """Give columns the kinds that they had in training. Ordered categories become their ranks."""
    columns = {}
    for name in fitted.columns:
        model = Labels.from_values(fitted.levels[name]) if name in fitted.levels else np.empty(0)
        if (column := as_kind_of(model, table[name])) is None:
            now, then = ("numbers", "text") if name in fitted.levels else ("text", "numbers")
            raise InputError(f"Column {name!r} holds {now}, but held {then} in training.")
        order = fitted.orders.get(name)
        columns[name] = ranks_in(name, order, column) if order else spelt_like(model, column)
    return Table(columns, len(table))


def labels_of(bags: Bags, y: ArrayLike | None) -> NDArray[Any]:
    y = bags.labels if y is None else y
    if y is None:
        raise InputError("The bags have no labels. Pass `y`, or make the bags with their labels.")
    return check_labels(y, bags.ids)


def training_set(
    data: Any, y: ArrayLike | None, sample_weight: ArrayLike | None
) -> tuple[Bags, NDArray[Any], Floats]:
    """Return bags, labels and weights, without the bags of weight 0. `y` defaults to their own."""
    bags = as_bags(data)
    labels = labels_of(bags, y)
    weights = np.asarray(
        [1] * len(bags) if sample_weight is None else detached(sample_weight), float
    )
    if weights.shape != bags.shape or not np.all(np.isfinite(weights) & (weights >= 0)):
        raise InputError(
            f"`sample_weight` needs a finite weight of 0 or more for each of {len(bags):,} bags."
        )
    used = weights > 0
    if used.sum() < MIN_BAGS:
        raise InputError(f"There are {used.sum()} bag(s) to learn from; {MIN_BAGS} are needed.")
    return (bags if used.all() else bags[used]), labels[used], weights[used] / weights.max()


def noisy_copies(
    bags: Bags, noise: float | str, count: int, rng: np.random.Generator
) -> list[Bags]:
    """Return the bags as they are and, unless `noise` is 0, `count` noisy copies of them.

    The copies of one bag share its label, so they must be held out together.
    """
    if noise == 0:
        return [bags]
    variance = within_variance(bags)
    return [bags, *(with_noise(bags, noise, variance, rng) for _ in range(count))]


def with_noise(bags: Bags, noise: float | str, variance: Floats, rng: np.random.Generator) -> Bags:
    """As `add_noise`. For "auto", ratios run from 1 to 10, and some bags have clean columns."""
    if not isinstance(noise, str):
        return add_noise(bags, noise, variance=variance, rng=rng)
    ratios = 10 ** rng.random((len(bags), 1))
    chances = rng.choice([0.5, 1, 1], (len(bags), 1))
    is_hit = rng.random((len(bags), len(bags.columns))) < chances
    return add_noise(bags, 1, variance=is_hit * ratios * variance, rng=rng)
