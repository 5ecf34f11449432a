"""Matching the columns of samples, so that as many as possible take part."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from bochner._errors import InputError
from bochner.data.columns import Column, Labels, concatenate, kind_of
from bochner.data.encoding import MAX_LEVELS
from bochner.data.matching import match_columns, respell
from bochner.data.roles import MANY_LEVELS, NEARLY_UNIQUE
from bochner.data.table import Names, Table, as_names, pick

RETYPED = "of another type in each"
HASHED = "(rarer levels, set {})"
_SETS = 32  # that a category's rarer levels share. One with no more levels keeps them all


@dataclass(frozen=True)
class MatchedSamples:
    """The columns that take part, why each other does not, and all that were not excluded."""

    tables: dict[str, Table]
    left_out: dict[str, str]
    whole: dict[str, Table]
    notes: list[str]


def match_samples(
    tables: Mapping[str, Table], columns: Names, exclude: Names, *, lenient: bool, compared: bool
) -> MatchedSamples:
    """Match columns. Text takes part however many levels it has, unless it only names rows.

    If `lenient`, a column whose type differs is left out rather than refused.
    """
    whole, retyped = respell(tables), []
    first, *others = whole.values()
    shared = [name for name in first.names if all(name in table.columns for table in others)]
    if lenient and not as_names(columns):
        unwanted = pick(shared, exclude)
        retyped = [name for name in shared if name not in unwanted and _clashes(whole, name)]
        retyped *= len(retyped) + len(unwanted) < len(shared)
    exclude = [*as_names(exclude), *retyped]
    notes: list[str] = []
    matched = match_columns(
        whole,
        columns=columns,
        exclude=exclude,
        keep=_is_category,
        compared=compared,
        ranks=True,
        note=notes.append,
    )
    left_out = {**matched.left_out, **dict.fromkeys(retyped, RETYPED)}
    known = {*left_out, *next(iter(matched.tables.values())).names}
    kept = {source: t.select(n for n in t.names if n in known) for source, t in whole.items()}
    return MatchedSamples(matched.tables, left_out, kept, notes)


def with_hashed_levels(tables: Mapping[str, Table]) -> dict[str, Table]:
    """Merge the rarer levels of categories that have too many, by a hash of their names."""
    changed = {source: dict(table.columns) for source, table in tables.items()}
    for name, commonest in commonest_of_many(list(tables.values())).items():
        named, n_sets = set(commonest), min(len(commonest), _SETS)
        for columns in changed.values():
            part = cast(Labels, columns[name])
            columns[name] = part.rename(
                level if level in named else HASHED.format(hash_of(level) % n_sets)
                for level in part.levels
            )
    return {source: replace(table, columns=changed[source]) for source, table in tables.items()}


def commonest_of_many(tables: Sequence[Table]) -> dict[str, list[str]]:
    """Return the commonest levels of each category that has too many to encode.

    Memory grows with the levels of all categories together, so the widest are halved until
    they fit. Which table a row is in plays no part, so permutations stay exact.
    """
    parts = {
        name: [cast(Labels, table[name]) for table in tables]
        for name, column in tables[0].columns.items()
        if isinstance(column, Labels)
    }
    if sum(len(part.levels) for own in parts.values() for part in own) <= MAX_LEVELS:
        return {}
    ranked = {name: _commonest_first(own) for name, own in parts.items()}
    widths = np.array([len(levels) for levels in ranked.values()])
    widths[widths > MAX_LEVELS] = 2 * _SETS
    cut = MAX_LEVELS
    while cut > _SETS and widths.clip(max=cut).sum() > MAX_LEVELS:
        cut = max(cut // 2, _SETS)
    return {
        name: levels[: width - min(width // 2, _SETS)]
        for (name, levels), width in zip(ranked.items(), widths.clip(max=cut), strict=True)
        if len(levels) > width
    }


def _commonest_first(parts: Sequence[Labels]) -> list[str]:
    pooled = cast(Labels, concatenate(parts))
    counts = np.bincount(pooled.codes + 1, minlength=len(pooled.levels) + 1)[1:]
    order = np.lexsort([np.array([*map(hash_of, pooled.levels)]), -counts])
    return [pooled.levels[i] for i in order[: np.count_nonzero(counts)]]


def hash_of(level: str) -> int:
    return zlib.crc32(level.encode(errors="replace"))


def _is_category(reason: str, parts: Sequence[Column]) -> bool:
    """Say whether text that has many levels in one table repeats them enough in any."""
    labels = [part for part in parts if isinstance(part, Labels)]
    if reason not in (MANY_LEVELS, NEARLY_UNIQUE) or len(labels) < len(parts):
        return False
    counts = [np.bincount(part.codes + 1)[1:] for part in labels]
    return reason == MANY_LEVELS or any(2 * np.count_nonzero(n) < n.sum() for n in counts)


def _clashes(tables: Mapping[str, Table], name: str) -> bool:
    if len({kind_of(table[name]) for table in tables.values()}) == 1:
        return False
    try:
        match_columns({source: t.select([name]) for source, t in tables.items()}, columns=[name])
    except InputError:
        return True
    return False
