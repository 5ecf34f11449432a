"""The options by which a user says how the rows were collected, and the `Design` that they give."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Codes
from bochner._errors import InputError, check_count, listing
from bochner.data.columns import Column, Labels, as_written, concatenate
from bochner.data.indexes import by_label, index_of, same_labels
from bochner.data.roles import identifier
from bochner.data.serial import LENGTHS_IN_A_BLOCK, persistence
from bochner.data.table import Names, Table, as_names, as_table, index_type, pick
from bochner.design.design import MIN_UNITS, Design, positions_in
from bochner.embeddings.weights import check_weights
from bochner.inference.random_groups import split_by

PerRow: TypeAlias = Any
"""The name of a column; or a value for each row, as one array for each table.

Groups, pairs and strata may also be the combinations of several columns.
"""
BlockLength: TypeAlias = int | Literal["auto"] | None

MAX_STRATA = 5_000
_MOST_KEYS = 8
_ENOUGH_BLOCKS = 12  # whose 2¹¹ patterns of signs allow p-values below 1 in 1,000


@dataclass(frozen=True, eq=False)
class DesignOptions:
    """With `groups=False` the rows are independent. With no unit stated, it is `detected`.

    Detection may find `pairs` and `blocks`, and passes over the columns that are `given`. It
    makes the `fewest_blocks` that a fit needs, though longer ones would be better.
    """

    groups: PerRow = None
    block_length: BlockLength = None
    paired: PerRow = False
    strata: PerRow = None
    weights: PerRow = None
    detected: bool = True
    pairs: bool = True
    blocks: bool = True
    given: Sequence[str] = ()
    fewest_blocks: int = 1

    def __post_init__(self) -> None:
        if self.groups is True:
            raise InputError("`groups` must name a column, or be False for independent rows.")
        if self.groups is not None and self.block_length is not None:
            raise InputError("Give `groups` or `block_length`, not both.")
        if self.paired is None or isinstance(self.paired, np.bool_):
            object.__setattr__(self, "paired", bool(self.paired))
        if self.groups is not None or self.block_length is not None or self.paired is not False:
            object.__setattr__(self, "detected", False)
        if self.groups is False:
            object.__setattr__(self, "groups", None)
        if self.paired is not False and self.strata is not None:
            raise InputError(
                "Give `paired` or `strata`, not both: each pair is already a stratum of its own, "
                "which allows for all that its two rows share."
            )

    @property
    def keys(self) -> list[str]:
        """The columns that name groups, pairs or strata."""
        return [name for each in (self.groups, self.paired, self.strata) for name in keys_in(each)]

    @property
    def names(self) -> list[str]:
        """All columns that describe the design, and so are no measurements."""
        return self.keys + ([str(self.weights)] if is_name(self.weights) else [])

    def reading(self, columns: Names, exclude: Names, *more_keys: str) -> dict[str, Any]:
        """Return the options with which to read a table, so that it has those columns too."""
        weights, keys = self.names[len(self.keys) :], [*self.keys, *more_keys]
        return {
            "columns": [*as_names(columns), *weights] if as_names(columns) else None,
            "exclude": [name for name in [*as_names(exclude), *keys] if name not in weights],
            "text": keys,
        }

    def by_label(self, data: Sequence[Any]) -> "DesignOptions":
        """Match pandas objects to the rows of each sample by their labels, and so too the pairs."""
        found = {}
        for option in ("groups", "paired", "strata", "weights"):
            value = vars(self)[option]
            if len(data) == 1:
                found[option] = by_label(value, data[0], option)
            elif isinstance(value, tuple | list) and len(value) == len(data):
                found[option] = [by_label(*each, option) for each in zip(value, data, strict=True)]
        x, y = index_of(data[0]), index_of(data[-1])
        if self.paired is True and x is not None and y is not None and not x.equals(y):
            if same_labels(x, y):
                found["paired"] = np.arange(len(x)), x.get_indexer(y)
            elif self.groups is None and set(x) == set(y):
                raise InputError(
                    "The two indexes repeat the same labels in another order, so rows cannot be "
                    "matched by them. Align them, or name a key column in `paired`."
                )
        return replace(self, **found)

    def design(
        self, whole: Mapping[str, Table], measured: Sequence[Table], sample: Codes | None = None
    ) -> tuple[Design, Labels | None]:
        """Return the design of the rows of `whole`, and the name of each row's pair or stratum.

        Each table is a sample, unless `sample` says otherwise. `measured` has the measurements.
        """
        sizes = [len(table) for table in whole.values()]
        if sample is None:
            sample = np.repeat(np.arange(len(sizes), dtype=index_type(2 * sum(sizes))), sizes)
        groups, strata = (_labels(name, vars(self)[name], whole) for name in ("groups", "strata"))
        unit = _units(sample, None if groups is None else groups.codes, None)
        design = Design(sample, unit, weight=self._weights(whole))
        if groups is not None:
            named = identifier(keys[0]) if len(keys := keys_in(self.groups)) == 1 else None
            design = replace(design, resampled="groups", noun=named.noun if named else "")
        elif self.block_length is not None:
            design = _in_blocks(design, self.block_length, measured)
        if self.paired is not False:
            return self._pair(design, whole, groups)
        if strata is not None and len(strata.levels) > MAX_STRATA:
            raise InputError(
                f"There are {len(strata.levels):,} strata, above the limit of {MAX_STRATA:,}. If "
                "each is one row of each sample, use `paired`; otherwise merge some."
            )
        return replace(design, stratum=None if strata is None else strata.codes), strata

    def _weights(self, whole: Mapping[str, Table]) -> NDArray[np.float64] | None:
        if self.weights is None:
            return None
        columns = per_row("weights", self.weights, whole, optional=True)
        parts = zip(columns, whole.items(), strict=True)
        return np.concatenate(
            [np.ones(len(t)) if c is None else check_weights(c, source) for c, (source, t) in parts]
        )

    def _pair(
        self, design: Design, whole: Mapping[str, Table], groups: Labels | None
    ) -> tuple[Design, Labels | None]:
        """Pair rows by position or by key; or pair whole groups, if their rows are not."""
        sample, sizes = design.sample, np.bincount(design.sample).tolist()
        keys = (
            None
            if self.paired is True
            else _labels("paired", self.paired, whole, allow_missing=True)
        )
        partner = positions_in(sample) if keys is None else keys.codes.astype(np.intp)
        partner = np.where(partner < 0, len(sample) + np.arange(len(sample)), partner)
        repeats = np.unique(partner * len(sizes) + sample, return_inverse=True, return_counts=True)
        repeated = repeats[2][repeats[1]] > 1
        nested = groups is not None and _nested(partner, groups.codes, keys, sizes)
        if groups is not None and (repeated.any() or not nested):
            if keys is not None and not nested:
                raise InputError("The rows of a pair must be in one of the `groups`, or name it.")
            return replace(design, stratum=groups.codes, paired=True), groups
        if keys is not None and repeated.any():
            source = [*whole][min(int(sample[repeated][0]), len(whole) - 1)]
            raise InputError(
                f"A key of `paired` must name one row of a sample, but {source} repeats "
                f"{listing(dict.fromkeys(keys[repeated].tolist()), 5)}. If each key is a donor "
                "with many rows, name it in `groups` too."
            )
        if keys is None and len(set(sizes)) > 1:
            raise InputError(
                f"Rows are paired by position, but the samples have {listing(sizes)} rows. To "
                "match them by a key, name its column in `paired`."
            )
        stratum = partner if groups is None else groups.codes
        if design.block_length:  # blocks run along the first sample's rows
            of_partner = np.zeros(partner.max() + 1, np.intp)
            of_partner[partner[sample == 0]] = design.unit[sample == 0]
            stratum = of_partner[partner]
        unit = _units(sample, stratum, None)
        return replace(design, unit=unit, stratum=stratum, partner=partner, paired=True), keys


def is_name(option: PerRow) -> bool:
    return isinstance(option, str | int) and not isinstance(option, bool)


def keys_in(option: PerRow) -> list[str]:
    """Return the columns that an option names. A list of labels has repeats, or is long.

    >>> keys_in(["site", "sex"]), keys_in(["a", "a", "b", "b"])
    (['site', 'sex'], [])
    """
    names = option if isinstance(option, list | tuple) else [option]
    listed = len(names) <= _MOST_KEYS and all(map(is_name, names)) and len({*names}) == len(names)
    return as_names(names) if listed else []


def per_row(
    option: str, value: PerRow, tables: Mapping[str, Table], *, optional: bool = False
) -> list[Any]:
    """Return an option's column for each table. If `optional`, it is weights: some may be None."""
    if not optional and (keys := keys_in(value)):
        return [_combined([t[t.find(key, s)] for key in keys]) for s, t in tables.items()]
    if is_name(value):
        lacking = [not pick(table.names, value) for table in tables.values()]
        parts = zip(tables.items(), lacking, strict=True)
        return [None if no and not all(lacking) else t[t.find(value, s)] for (s, t), no in parts]
    arrays = [value] if len(tables) == 1 else value
    if not isinstance(arrays, tuple | list) or len(arrays) != len(tables):
        raise InputError(f"`{option}` must name a column, or be a pair: those of x, those of y.")
    columns: list[Column | None] = []
    for array, (source, table) in zip(arrays, tables.items(), strict=True):
        if optional and array is None:
            columns.append(None)
            continue
        given = as_table(array, option, text=() if optional else "0")
        if not given.names or (optional and len(given.names) > 1):
            raise InputError(f"`{option}` must be one column, with a value for each row.")
        if len(given) != len(table):
            raise InputError(f"{source} has {len(table)} rows, but `{option}` has {len(given)}.")
        if len(given.names) > 1:
            given = as_table(array, option, text=given.names)
        columns.append(_combined([*given.columns.values()]))
    return columns


def _combined(columns: Sequence[Column]) -> Column:
    """Return one column that names each row's combination. It is missing where any part is."""
    if len(columns) == 1:
        return columns[0]
    rows = zip(*(as_written(column).tolist() for column in columns), strict=True)
    return Labels.from_values(None if None in row else str(row) for row in rows)


def _labels(
    option: str, value: PerRow, tables: Mapping[str, Table], *, allow_missing: bool = False
) -> Labels | None:
    if value is None:
        return None
    parts = [*map(as_written, per_row(option, value, tables))]
    for part, source in zip(parts, tables, strict=True):
        if (part.codes < 0).any() and not allow_missing:
            raise InputError(
                f"{np.sum(part.codes < 0):,} row(s) of {source} have no entry in `{option}`, such "
                f"as row {part.codes.argmin()} (from 0). Fill it in, or leave those rows out."
            )
    labels = concatenate(parts)
    assert isinstance(labels, Labels)
    return labels.compact()


def _nested(partner: Codes, groups: Codes, keys: Labels | None, sizes: list[int]) -> bool:
    """Say whether all rows have a place in a pair, and the rows of each pair share a group."""
    of_partner = np.zeros(partner.max() + 1, groups.dtype)
    of_partner[partner] = groups
    return (keys is not None or len(set(sizes)) == 1) and np.array_equal(
        of_partner[partner], groups
    )


def _units(sample: Codes, groups: Codes | None, block_length: int | None) -> Codes:
    """Number each sample's groups, or as many equal blocks as there is room for, or its rows."""
    if block_length:
        sizes = np.bincount(sample)[sample]
        groups = positions_in(sample) * np.maximum(1, sizes // block_length) // sizes
    if groups is None or not len(sample):
        return np.arange(len(sample), dtype=index_type(len(sample)))
    return np.unique(sample.astype(np.intp) * (groups.max() + 1) + groups, return_inverse=True)[1]


def _block_length(asked: BlockLength, length: float, name: str, n_rows: int) -> int:
    """Lengthen blocks to suit the correlation `length` of the column `name`."""
    enough = max(round(LENGTHS_IN_A_BLOCK * length), LENGTHS_IN_A_BLOCK)
    if asked == "auto":
        if 3 * length > n_rows // MIN_UNITS:
            raise InputError(
                f"Column {name!r} stays correlated over about {length:.0f} rows, which leaves "
                "too few independent stretches to test. Is it a trend, or is the table sorted?"
            )
        return min(n_rows // MIN_UNITS, enough)
    check_count("block_length", asked)
    assert asked is not None
    # Short blocks resemble their neighbours, which gives false alarms.
    return max(asked, min(n_rows // _ENOUGH_BLOCKS, enough)) if length else asked


def _in_blocks(design: Design, asked: BlockLength, tables: Sequence[Table]) -> Design:
    sample = design.sample
    if len(tables) == 1 and sample.any():
        tables = [tables[0].take(rows) for rows in split_by(np.arange(len(sample)), sample)]
    found = persistence(tables)
    length = _block_length(asked, found.length, found.column, min(map(len, tables)))
    design = replace(design, unit=_units(sample, None, length), resampled="blocks")
    return replace(design, block_length=length, persistence=found.length)
