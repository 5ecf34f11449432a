"""Columns that are the parts of one vector, such as an embedding, an image or a spectrum."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import NamedTuple, TypeAlias

from bochner._errors import InputError, listing
from bochner.data.columns import kind_of
from bochner.data.table import About, Names, Table, as_names, fold, vector_of

Vectors: TypeAlias = Mapping[str, Names] | str | Iterable[str] | None
"""A pattern such as "nm*" for each vector, or a dict of each one's columns or patterns."""

WIDE = 32  # columns, beyond which few users would read each
FEW_PARTS = 3  # of a vector, that are still worth naming


class VectorColumns(NamedTuple):
    """One that is not `declared` is only presumed, from many names that differ by a number."""

    name: str
    parts: tuple[str, ...]
    declared: bool


def by_name(vectors: Vectors) -> dict[str, list[str]]:
    if isinstance(vectors, Mapping):
        return {str(name): as_names(parts) for name, parts in vectors.items()}
    return {pattern: [pattern] for pattern in as_names(vectors)}


def declare(table: Table, vectors: Vectors) -> Table:
    """Note which vector some columns belong to. They keep their names."""
    details = dict(table.details)
    for name, patterns in by_name(vectors).items():
        for pattern in patterns:
            parts = [pattern] if pattern in table.columns else matching(table.names, pattern)
            if not parts and not matching(table.unread, pattern):
                raise InputError(
                    f"No column matches {pattern!r} of `vectors`. There are {listing(table.names)}."
                )
            if words := [each for each in parts if kind_of(table[each]) != "numbers"]:
                raise InputError(f"The vector {name!r} cannot hold {listing(words)}: no numbers.")
            details |= {each: replace(table.about(each), vector=name) for each in parts}
    return replace(table, details=details) if vectors else table


def vectors_among(numeric: Iterable[str], details: Mapping[str, About]) -> list[VectorColumns]:
    """Return the vectors among some numeric columns.

    >>> names = ["age", "v[0]", "v[1]", *(f"pixel{j}" for j in range(49))]
    >>> [(each.name, each.declared) for each in vectors_among(names, {})]
    [('v', True), ('pixel0 to pixel48', False)]
    """
    families: dict[tuple[str, bool], list[str]] = {}
    for name in numeric:
        whole = details.get(name, About()).vector or vector_of(name)
        key = (whole, True) if whole != name else (re.sub(r"[\d.]+", "#", name), False)
        families.setdefault(key, []).append(name)
    return [
        VectorColumns(name if declared else f"{parts[0]} to {parts[-1]}", tuple(parts), declared)
        for (name, declared), parts in families.items()
        if len(parts) >= (2 if declared else WIDE)
    ]


def matching(names: Iterable[str], pattern: str) -> list[str]:
    return [name for name in names if fnmatchcase(fold(name), fold(pattern))]
