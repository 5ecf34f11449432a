"""Groups of rows that each carry one label."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bochner._errors import InputError
from bochner.data import grouping
from bochner.data.columns import Column, Labels
from bochner.data.table import Names, Table


@dataclass(frozen=True)
class Layout:
    """What the columns of a block of bags hold, and what became of the table's other columns."""

    columns: tuple[str, ...]
    named: bool = False
    levels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    left_out: Mapping[str, str] = field(default_factory=dict)
    by: str | tuple[str, ...] | None = None
    label: tuple[str, ...] = ()
    weight: str | None = None
    orders: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # of ordered categories
    covariates: tuple[str, ...] = ()  # the columns that have one value in each bag


class Bags:
    """Groups of rows of any sizes, held in one block. scikit-learn takes each bag as one sample.

    `bags[3]` is the rows of one bag. A slice, positions or a mask gives `Bags`.

    Parameters
    ----------
    data
        A list with an array or table for each bag, or an array of shape (bags, rows, columns).
        For one long table, use `Bags.from_frame`.
    labels, ids
        One label (or row of labels) and one name for each bag. Names default to 0, 1, ...
    weights
        For each bag, a weight for each of its rows.
    nan_policy
        "raise" refuses a missing or infinite cell. "omit" leaves its row out.

    Attributes
    ----------
    values, offsets
        Bag i is `values[offsets[i]:offsets[i + 1]]`. A categorical column holds positions in
        `layout.levels[name]`.
    rows
        Where each row of `values` stood in the input.
    labels, ids, weights
        As given, but with the weights of all bags end to end. Labels and weights may be None.

    Examples
    --------
    >>> bags = Bags([[[1, 2], [3, 4]], [[5, 6]]], labels=[0.5, 1.5])
    >>> bags, bags.sizes, bags[1]
    (Bags(2 bags, 3 rows, 2 columns), array([2, 1]), array([[5., 6.]]))
    """

    values: NDArray[np.float64]
    offsets: NDArray[np.intp]
    rows: NDArray[np.intp]
    weights: NDArray[np.float64] | None
    labels: NDArray[Any] | None
    ids: NDArray[Any]
    layout: Layout

    def __init__(
        self,
        data: Any,
        *,
        labels: ArrayLike | None = None,
        ids: ArrayLike | None = None,
        weights: Sequence[ArrayLike] | None = None,
        nan_policy: str = "raise",
    ) -> None:
        self._fill(grouping.from_list(data, labels, ids, weights), nan_policy)

    @classmethod
    def from_frame(
        cls,
        table: Any,
        *,
        by: Names,
        columns: Names = None,
        exclude: Names = None,
        categorical: Names = None,
        label: Names = None,
        labels: Any = None,
        weights: str | None = None,
        covariates: Names = None,
        nan_policy: str = "raise",
    ) -> "Bags":
        """Group the rows of a long table. Bags come in order of first appearance.

        Parameters
        ----------
        table
            A pandas, Polars or Arrow table, or a dict of columns.
        by
            The column that says which bag a row belongs to, or several, as county and year.
        columns, exclude
            The features, numeric or categorical. By default, every column that has no other role
            and does not look like an identifier or a time.
        categorical
            Features that hold categories, though they look like numbers.
        label
            The column of labels, or a list of them. A label must be the same throughout a bag.
        labels
            A second table in which to look up `label` and `covariates`, by its own column `by`.
        weights
            The column of row weights, such as survey weights.
        covariates
            Columns that describe the whole bag, with one value in each. Models take them as they
            are, beside the embedding of the other columns. Each may be in either table; if it is in
            both, they must agree.
        nan_policy
            "raise" refuses a missing or infinite feature, or a row without a bag.
            "omit" leaves its row out.

        Examples
        --------
        >>> table = {"who": ["a", "b", "a"], "size": [1.0, 2.0, 3.0], "ill": [1, 0, 1]}
        >>> bags = Bags.from_frame(table, by="who", label="ill")
        >>> bags.ids.tolist(), bags.labels.tolist(), bags[0].tolist()
        (['a', 'b'], [1, 0], [[1.0], [3.0]])
        """
        bags = cls.__new__(cls)
        groups = grouping.from_frame(
            table, by, columns, exclude, categorical, label, labels, weights, covariates
        )
        bags._fill(groups, nan_policy)
        return bags

    def _fill(self, groups: grouping.Groups, nan_policy: str) -> None:
        table, self.ids, self.labels = groups.table, groups.ids, groups.labels
        self.rows = groups.usable_rows(nan_policy)
        self.offsets = _offsets(np.bincount(groups.codes[self.rows], minlength=len(self.ids)))
        self.weights = None if groups.weights is None else groups.weights[self.rows]
        self.values = np.empty((len(self.rows), len(table.names)))
        for start in range(0, len(self.rows), 8192):  # a piece whose columns stay in the cache
            piece = slice(start, start + 8192)
            for j, column in enumerate(table.take(self.rows[piece]).columns.values()):
                self.values[piece, j] = column.codes if isinstance(column, Labels) else column
        levels = {name: c.levels for name, c in table.columns.items() if isinstance(c, Labels)}
        orders = {name: order for name in levels if (order := table.about(name).order)}
        self.layout = Layout(table.names, table.named, levels, **groups.roles, orders=orders)

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.layout.columns

    @property
    def sizes(self) -> NDArray[np.intp]:
        """The number of rows in each bag."""
        return np.diff(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[NDArray[np.float64]]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        return f"Bags({len(self):,} bags, {len(self.values):,} rows, {len(self.columns)} columns)"

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple) and key[1:] == (...,):  # how scikit-learn slices
            key = key[0]
        if isinstance(key, int | np.integer):
            return self.values[self.offsets[:-1][key] : self.offsets[1:][key]]
        picked = np.arange(len(self))[key]
        sizes = self.sizes[picked]
        if isinstance(key, slice) and key.step is None and len(picked):  # a view will do
            rows = slice(self.offsets[picked[0]], self.offsets[picked[-1] + 1])
            return regroup(self, rows, sizes, picked)
        shifts = np.repeat(self.offsets[picked] - _offsets(sizes)[:-1], sizes)
        return regroup(self, np.arange(len(shifts)) + shifts, sizes, picked)


def as_bags(data: Any) -> Bags:
    """Accept what every estimator accepts: `Bags`, a list of arrays or a 3-D array."""
    bags = data if isinstance(data, Bags) else Bags(data)
    if not len(bags):
        raise InputError("There are no bags; at least 1 is needed.")
    return bags


def replaced(bags: Bags, **changes: Any) -> Bags:
    """Return bags that share all their arrays with `bags`, but for the changes."""
    new = Bags.__new__(Bags)
    vars(new).update(vars(bags), **changes)
    return new


def regroup(
    bags: Bags, rows: slice | NDArray[np.intp], sizes: NDArray[np.intp], parents: NDArray[np.intp]
) -> Bags:
    """Cut the given rows into bags of `sizes`, with the names and labels of their `parents`."""
    return replaced(
        bags,
        values=bags.values[rows],
        offsets=_offsets(sizes),
        rows=bags.rows[rows],
        weights=None if bags.weights is None else bags.weights[rows],
        labels=None if bags.labels is None else bags.labels[parents],
        ids=bags.ids[parents],
    )


def thinned(bags: Bags, most: int, rng: np.random.Generator) -> Bags:
    """Keep up to `most` random rows of each bag, with their weights."""
    sizes = bags.sizes.clip(max=most)
    rows = [rng.choice(n, k, replace=False) for n, k in zip(bags.sizes, sizes, strict=True)]
    starts = bags.offsets[:-1].repeat(sizes)
    return regroup(bags, starts + np.concatenate(rows), sizes, np.arange(len(bags)))


def batches(bags: Bags, n_bags: int) -> Iterator[Bags]:
    """Yield the bags in order, `n_bags` at a time."""
    return (bags[start : start + n_bags] for start in range(0, len(bags), n_bags))


def as_long_table(bags: Bags) -> Table:
    """Return the block as a table. Numeric columns are not copied."""
    values, levels = bags.values, bags.layout.levels
    columns: dict[str, Column] = {
        name: Labels(column.astype(np.int32), levels[name]) if name in levels else column
        for name, column in zip(bags.columns, values.T, strict=True)
    }
    return Table(columns, len(values), bags.layout.named)


def bag_of_row(bags: Bags) -> NDArray[np.intp]:
    """Return the position of the bag that each row belongs to."""
    return np.repeat(np.arange(len(bags)), bags.sizes)


def is_covariate(bags: Bags) -> NDArray[np.bool_]:
    return np.isin(bags.columns, bags.layout.covariates)


def row_weights(bags: Bags) -> NDArray[np.float64]:
    return np.ones(len(bags.values)) if bags.weights is None else bags.weights


def bag_totals(bags: Bags, values: NDArray[np.floating]) -> NDArray[np.float64]:
    """Add up weight × value within each bag, for `values` of shape (rows,) or (rows, k)."""
    from scipy.sparse import csr_array

    n_rows = len(bags.values)
    members = (row_weights(bags), np.arange(n_rows), bags.offsets)
    return csr_array(members, shape=(len(bags), n_rows)) @ values


def row_shares(bags: Bags) -> NDArray[np.float64]:
    """Return each row's share of its bag's weight."""
    return row_weights(bags) / bag_totals(bags, np.ones(len(bags.values))).repeat(bags.sizes)


def bag_means(bags: Bags) -> NDArray[np.float64]:
    """Return the weighted mean of each bag: shape (bags, columns)."""
    return bag_totals(bags, bags.values) / bag_totals(bags, np.ones((len(bags.values), 1)))


def effective_sizes(bags: Bags) -> NDArray[np.float64]:
    """Return how many rows of equal weight would give means as precise as each bag's (Kish)."""
    weights = row_weights(bags)
    return bag_totals(bags, np.ones_like(weights)) ** 2 / bag_totals(bags, weights)


def _offsets(sizes: NDArray[np.intp]) -> NDArray[np.intp]:
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.intp)
