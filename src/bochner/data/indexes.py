"""Matching pandas objects by their labels, as pandas itself does."""

from collections.abc import Mapping
from typing import Any

from bochner._errors import InputError
from bochner.data.cells import is_a


def by_label(values: Any, table: Any, option: str) -> Any:
    """Put a pandas object in the order of a table's index, if both have labels that say so."""
    own, index = index_of(values), index_of(table)
    if own is None or index is None or own.equals(index):
        return values
    if own.is_unique and index.isin(own).all():
        return values.reindex(index)
    if any(each.tolist() == [*range(len(each))] for each in (own, index)):
        return values  # 0, 1, 2, ... are positions
    raise InputError(
        f"The index of `{option}` repeats labels or lacks some of the data's, so its rows cannot "
        "be matched. Align it, or pass `.to_numpy()` to match by position."
    )


def index_of(data: Any) -> Any:
    return data.index if is_a(data, "pandas", "Series", "DataFrame") else None


def in_one_order(variables: Mapping[str, Any]) -> dict[str, Any]:
    """Put pandas objects that have the same labels in the order of the first, and refuse others."""
    indexed = {name: each for name, each in variables.items() if index_of(each) is not None}
    for name, each in indexed.items():
        first = next(iter(indexed))
        if len(each) == len(index := indexed[first].index) and not each.index.equals(index):
            if not same_labels(each.index, index):
                raise InputError(
                    f"The indexes of `{first}` and `{name}` disagree, so their rows may not belong "
                    "together. Align them, or pass `.to_numpy()` to pair the rows by position."
                )
            indexed[name] = each.reindex(index)
    return {**variables, **indexed}


def same_labels(first: Any, second: Any) -> bool:
    unique = first.is_unique and second.is_unique
    return bool(unique and len(first) == len(second) and first.isin(second).all())
