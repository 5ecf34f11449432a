"""From what users have, a long table or a list of arrays, to checked groups of rows."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bochner._errors import InputError, check_choice, listing, warn
from bochner.data.cells import detached
from bochner.data.columns import Column, Labels, factorize, is_missing, kind_of
from bochner.data.kinds import as_kind_of, spelt_like
from bochner.data.matching import describe_left_out, match_columns, warn_left_out
from bochner.data.table import Names, Table, as_names, as_table, fold, pick, stack


@dataclass(frozen=True, eq=False)
class Groups:
    """A table of features in which row i belongs to the bag `ids[codes[i]]`. −1 means none."""

    table: Table
    codes: NDArray[np.intp]
    ids: NDArray[Any]
    labels: NDArray[Any] | None
    weights: NDArray[np.float64] | None
    roles: Mapping[str, Any] = field(default_factory=dict)

    def usable_rows(self, nan_policy: str) -> NDArray[np.intp]:
        """Return the positions of the rows that count, bag by bag. No bag may end up empty."""
        check_choice("nan_policy", nan_policy, ("raise", "omit"))
        complete, placed = self.table.complete(), self.codes >= 0
        usable = complete & placed
        if nan_policy == "raise" and not usable.all():
            raise InputError(
                f"{self._describe_missing()} To leave out the {(~usable).sum():,} row(s) with a "
                f'gap, {1 - usable.mean():.0%} of all, pass nan_policy="omit" (in a shell, '
                "--nan-policy omit)."
            )
        if self.weights is not None:
            if (bad := placed & ~(np.isfinite(self.weights) & (self.weights >= 0))).any():
                raise InputError(
                    f"Bag {self._bag_at(bad.argmax())} has a row of weight "
                    f"{self.weights[bad][0]}. Weights must be finite and not negative."
                )
            usable &= self.weights > 0
        rows = np.flatnonzero(usable)
        if (empty := np.bincount(self.codes[rows], minlength=len(self.ids)) == 0).any():
            cause = "" if complete.all() else f" {self._describe_missing()}"
            raise InputError(
                f"Bag {name_bags(self.ids, empty)} is empty: it has no complete row with a "
                f"weight above 0. Leave it out.{cause}"
            )
        return rows[np.argsort(self.codes[rows], kind="stable")]

    def _describe_missing(self) -> str:
        name = max(self.table.names, key=self.table.n_missing.__getitem__)
        if not (lost := is_missing(self.table[name]) & (self.codes >= 0)).any():
            return (
                f"Column {self.roles['by']!r} is blank in {np.sum(self.codes < 0):,} row(s), first "
                f"in row {self.codes.argmin() + 1:,}. Every row must name its bag."
            )
        advice = " Consider excluding the column." if lost.mean() > 0.2 else ""
        return (
            f"Column {name!r} has a missing or infinite cell in bag {self._bag_at(lost.argmax())}, "
            f"and {lost.sum():,} in all.{advice}"
        )

    def _bag_at(self, row: Any) -> str:
        return name_bags(self.ids, [self.codes[row]])


def name_bags(ids: NDArray[Any], which: Any) -> str:
    """Name the first of the chosen bags in a message, and count the rest."""
    first, *rest = ids[which].tolist()
    return f"{first!r} (like {len(rest):,} more)" if rest else repr(first)


def check_labels(labels: ArrayLike, ids: NDArray[Any]) -> NDArray[Any]:
    """Return one label or row of labels for each bag, with none missing."""
    array = np.asarray(detached(labels))
    if array.ndim not in (1, 2) or len(array) != len(ids):
        raise InputError(f"There are {len(ids):,} bags, but the labels have shape {array.shape}.")
    columns = {str(j): cells for j, cells in enumerate(array.reshape(len(ids), -1).T)}
    for column in as_table(columns, "y", text=columns).columns.values():
        if (missing := is_missing(column)).any():
            raise InputError(f"Bag {name_bags(ids, missing)} has no label. Give one, or drop it.")
    return np.array(array.tolist()) if array.dtype == object else array


def from_list(
    data: Any, labels: ArrayLike | None, ids: ArrayLike | None, weights: Sequence[ArrayLike] | None
) -> Groups:
    """Stack one array or table for each bag."""
    is_flat = len(getattr(data, "shape", ())) == 2 or hasattr(data, "columns")
    if is_flat or isinstance(data, str | Mapping) or not isinstance(data, Iterable):
        raise InputError(
            "Bags must be a list with a table for each bag, or a 3-D array; got one "
            f"{type(data).__name__}. For a long table, use Bags.from_frame(table, by=...)."
        )
    parts = list(data := detached(data))
    names = np.arange(len(parts)) if ids is None else np.asarray(detached(ids))
    if not parts or names.shape != (len(parts),):
        raise InputError(f"There are {len(parts)} bags and {names.size} ids; at least 1 is needed.")
    if isinstance(data, np.ndarray) and data.ndim == 3 and data.size and _is_plain(data):
        table, sizes = as_table(data.reshape(-1, data.shape[2]), "bags"), list(map(len, parts))
    else:
        table, sizes = _stack(parts, names.tolist())
    row_weights = None
    if weights is not None:
        if [np.shape(part) for part in weights] != [(size,) for size in sizes]:
            raise InputError("`weights` must hold an array for each bag, with one weight a row.")
        row_weights = np.concatenate([np.asarray(detached(w), np.float64) for w in weights])
    matched = match_columns({"Each bag": table}, columns=None if table.named else table.names)
    warn_left_out(matched.left_out)
    return Groups(
        matched.tables["Each bag"],
        np.repeat(np.arange(len(parts)), sizes),
        names,
        None if labels is None else check_labels(labels, names),
        row_weights,
        {"left_out": matched.left_out},
    )


def from_frame(
    data: Any,
    by: Names,
    columns: Names,
    exclude: Names,
    categorical: Names,
    label: Names,
    label_table: Any,
    weight: str | None,
    covariates: Names,
) -> Groups:
    """Give each column of a long table its role."""
    keys, label_names, asked, of_bags = map(as_names, (by, label, columns, covariates))
    if not keys or len(as_names(weight)) > 1:
        raise InputError("`by` names one column or more, and `weights` one at most.")
    if label_table is not None and not label_names + of_bags:
        raise InputError("Say with `label` or `covariates` what to take from the table `labels`.")
    own_labels = label_names if label_table is None else []
    roles = [*keys, *own_labels, *as_names(weight)]
    if twice := [name for name in asked + of_bags if fold(name) in map(fold, roles)]:
        raise InputError(f"Column {twice[0]!r} names, labels or weighs bags, so it is no feature.")
    second, text = Table({}, 0), [*keys, *label_names]
    if label_table is not None:
        second = as_table(label_table, "labels", columns=[*text, *of_bags], text=text)
    joined = pick(second.names, of_bags)
    second = as_table(second, "labels", categorical=pick(joined, categorical))
    table = as_table(
        data,
        "table",
        columns=[*asked, *roles, *of_bags] if asked else None,
        exclude=[name for name in as_names(exclude) if name not in roles + of_bags],
        text=[*keys, *own_labels],
        categorical=[name for name in as_names(categorical) if not pick(joined, name)],
    )
    if not len(table):
        raise InputError("`table` has no rows; at least 1 is needed.")
    roles = [table.find(name) for name in roles]
    codes, ids = _number_bags(table, keys := roles[: len(keys)])
    described = table, codes
    if label_table is not None:
        described = second, _look_up(second, keys, ids)
        table = _with_covariates(table, codes, second.select(joined), described[1], ids)
    labels = _one_a_bag(*described, label_names, ids) if label_names else None
    if lacking := [name for name in of_bags if not pick(table.names, name)]:
        raise InputError(
            f"The covariate {lacking[0]!r} is neither among the rows nor in a table of labels "
            "(`labels`; in a shell, --labels)."
        )
    of_bags = [table.find(name) for name in of_bags]
    asked = [name for name in asked if not pick(of_bags, name)]
    weights = None
    if weight is not None:
        if kind_of(table[weight := roles[-1]]) != "numbers":
            raise InputError(f"Column {weight!r} must hold numbers to serve as weights.")
        weights = np.asarray(table[weight], np.float64)
    # A label must not become a feature because it was looked up in the other table.
    unwanted = [*as_names(exclude), *roles, *of_bags, *pick(table.names, label_names)]
    matched = match_columns({"`table`": table}, columns=asked, exclude=unwanted)
    features, left_out = matched.tables["`table`"], matched.left_out
    if not asked and len(features.names) > 1:
        left_out |= _bookkeeping(features, codes)
        features = features.select(name for name in features.names if name not in left_out)
        if not features.names:
            raise InputError(f"No column is left to use. {describe_left_out(left_out)}")
    warn_left_out(left_out)
    if of_bags:
        _one_a_bag(table, codes, of_bags, ids, role="covariate")
        names = [*features.names, *of_bags]
        features = match_columns({"`table`": table}, columns=names).tables["`table`"]
    found: dict[str, Any] = {"left_out": left_out, "label": tuple(label_names), "weight": weight}
    found |= {"by": keys[0] if len(keys) == 1 else tuple(keys), "covariates": tuple(of_bags)}
    return Groups(features, codes, ids, labels, weights, found)


def _bookkeeping(table: Table, codes: NDArray[np.intp]) -> dict[str, str]:
    """Find the columns that name bags once more, or number the rows within each."""
    order = np.argsort(codes, kind="stable")
    inside, n_bags, found = np.diff(codes[order]) == 0, codes.max() + 1, {}
    for name, column in table.columns.items():
        values = column.codes if isinstance(column, Labels) else column
        with np.errstate(invalid="ignore"):  # infinite cells are reported later
            steps = np.diff(values[order])[inside]
        if isinstance(column, Labels):
            if n_bags >= 10 and not steps.any() and len(np.unique(values)) > 0.9 * n_bags:
                found[name] = "text with a level for nearly every bag"
        elif len(steps) >= 10 and np.all(steps == 1):
            found[name] = "a row number within each bag"
    return found


def _is_plain(array: Any) -> bool:
    return type(array) is np.ndarray and array.dtype.kind in "iuf"


def _stack(parts: list[Any], ids: list[Any]) -> tuple[Table, list[int]]:
    if all(_is_plain(p) and p.ndim in (1, 2) and p.shape[1:] == parts[0].shape[1:] for p in parts):
        return as_table(np.concatenate(parts), "bags"), list(map(len, parts))
    tables = {f"bag {i!r}": as_table(p, f"bag {i!r}") for i, p in zip(ids, parts, strict=True)}
    if len(tables) < len(parts):
        raise InputError("Two bags have the same id.")
    first, model = next(iter(tables.items()))
    for source, table in tables.items():
        if not len(table):
            raise InputError(f"B{source[1:]} is empty. Leave it out.")
        if odd := set(table.names) ^ set(model.names):
            raise InputError(
                f"The columns differ: {source} has {len(table.names)} and {first} has "
                f"{len(model.names)}, and only one of them has {listing(sorted(odd))}."
            )
    matched = match_columns(tables, columns=model.names).tables.values()
    return stack(list(matched)), list(map(len, matched))


def _number_bags(table: Table, keys: list[str]) -> tuple[NDArray[np.intp], NDArray[Any]]:
    """Number bags in order of appearance. Several keys give names such as "Ames / 2016"."""
    numbered = [_number_by(table, key) for key in keys]
    if len(keys) == 1:
        return numbered[0]
    parts = np.column_stack([codes for codes, _ in numbered])
    found, own = np.unique(parts, axis=0, return_inverse=True)
    codes, order = factorize(np.where((parts >= 0).all(axis=1), own.ravel(), np.nan))
    found = found[np.array(order, np.intp)]
    names = (ids[j].tolist() for (_, ids), j in zip(numbered, found.T, strict=True))
    return codes, np.array([_key(*each) for each in zip(*names, strict=True)])


def _number_by(table: Table, by: str) -> tuple[NDArray[np.intp], NDArray[Any]]:
    codes, ids = factorize(table[by])
    if not ids:
        raise InputError(f"Column {by!r} is blank throughout, so it names no bag.")
    spellings: dict[str, Any] = {}
    for name in ids:
        if (first := spellings.setdefault(" ".join(fold(str(name)).split()), name)) != name:
            warn(f"Column {by!r} has both {first!r} and {name!r}. They count as two bags.")
            break
    return codes, np.array([*map(str, ids)] if kind_of(table[by]) == "times" else ids)


def _one_a_bag(
    table: Table, codes: NDArray[np.intp], names: list[str], ids: NDArray[Any], role: str = "label"
) -> NDArray[Any]:
    """Return the value that all rows of each bag agree on."""
    found, placed = [], codes >= 0
    codes = codes[placed]
    for name in names:
        column: Column = table[table.find(name)][placed]
        kinds, values = factorize(column)
        own = np.full(len(ids), -1)
        own[codes[::-1]] = kinds[::-1]
        missing = own < 0
        missing[codes[kinds < 0]] = True
        if missing.any():
            raise InputError(
                f"The {role} {name!r} is missing for bag {name_bags(ids, missing)}. "
                "Fill it in, or leave the bag out."
            )
        if (odd := np.flatnonzero(kinds != own[codes])).size:
            bag = codes[odd[0]]
            raise InputError(
                f"The {role} {name!r} varies in bag {name_bags(ids, [bag])}: it is both "
                f"{values[own[bag]]!r} and {values[kinds[odd[0]]]!r}. A bag has one value."
            )
        found.append(np.array(values)[own])
    return found[0] if len(found) == 1 else np.column_stack(found)


def _look_up(table: Table, keys: list[str], ids: NDArray[Any]) -> NDArray[np.intp]:
    """Return the bag that each row of a table of labels is about, or −1 if it is none of ours."""
    rows = zip(*(table[table.find(key, "`labels`")].tolist() for key in keys), strict=True)
    ours, theirs = [*map(_key, ids.tolist())], [_key(*row) for row in rows]
    position = {spelt(name): i for spelt in (without_point, str) for i, name in enumerate(ours)}
    found = (position.get(name, position.get(without_point(name), -1)) for name in theirs)
    codes = np.fromiter(found, np.intp)
    if (absent := ~np.isin(np.arange(len(ids)), codes)).any():
        others = listing([theirs[i] for i in np.flatnonzero(codes < 0)], 3)
        raise InputError(
            f"A row of the table of labels is missing for bag {name_bags(ids, absent)}. Add one, "
            "or leave the bag out." + f" Its rows for {others} match no bag." * bool(others)
        )
    return codes


def without_point(name: str) -> str:
    """Undo what a column of floats does to whole numbers in a file: 7.0 is bag 7."""
    return re.sub(r"(?<=\d)\.0(?= / |$)", "", name)


def _with_covariates(
    table: Table, codes: NDArray[np.intp], facts: Table, about: NDArray[np.intp], ids: NDArray[Any]
) -> Table:
    """Repeat `facts` on the rows of the bags they are `about`. What the rows say must agree."""
    row_of = np.zeros(len(ids), np.intp)
    row_of[about[about >= 0]] = np.flatnonzero(about >= 0)
    columns, details = dict(table.columns), dict(table.details)
    for name in facts.names:
        _one_a_bag(facts, about, [name], ids, role="covariate")
        column = facts[name][row_of[codes]]
        for own in map(columns.pop, pick(table.names, name)):
            if (odd := _differ(column, own) & ~is_missing(own) & (codes >= 0)).any():
                raise InputError(
                    f"The covariate {name!r} of bag {name_bags(ids, np.unique(codes[odd]))} is "
                    f"{own[odd].tolist()[0]!r} in its rows, but {column[odd].tolist()[0]!r} in the "
                    "table of labels. Mend or rename one of them."
                )
        columns[name], details[name] = column, facts.about(name)
    return replace(table, columns=columns, details=details)


def _differ(model: Column, column: Column) -> NDArray[np.bool_]:
    """Say which cells differ by more than spelling, or the rounding of single precision."""
    if (alike := as_kind_of(model, column, codes=True)) is None:
        return np.ones(len(model), bool)
    if kind_of(model) == "numbers":
        return ~np.isclose(np.asarray(model), np.asarray(alike), rtol=1e-7, atol=0)
    return np.array(model.tolist(), object) != np.array(spelt_like(model, alike).tolist(), object)


def _key(*parts: Any) -> str:
    """Let 7, 7.0 and "7" name the same bag."""
    return " / ".join(str(int(p) if isinstance(p, float) and p.is_integer() else p) for p in parts)
