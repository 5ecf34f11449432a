"""Matching the columns of samples, so that as many as possible take part."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bochner._errors import InputError
from bochner.data.columns import Column, Labels, concatenate, kind_of
from bochner.data.encoding import MAX_LEVELS
from bochner.data.matching import match_columns, respell
from bochner.data.roles import MANY_LEVELS, NEARLY_UNIQUE
from bochner.data.table import Names, Table, as_names, pick

RETYPED = "of another type in each"
HASHED = "(rarer levels, set {})"
_NAMED = 32  # of very many levels, those that keep their names; the others share as many sets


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
    """Merge the rarer levels of a category that has too many, by a hash of their names."""
    changed = {source: dict(table.columns) for source, table in tables.items()}
    for name in next(iter(tables.values())).names:
        parts = [part for table in tables.values() if isinstance(part := table[name], Labels)]
        if named := commonest_of_many(parts):
            for columns, part in zip(changed.values(), parts, strict=True):
                columns[name] = part.rename(
                    level if level in named else HASHED.format(hash_of(level) % _NAMED)
                    for level in part.levels
                )
    return {source: replace(table, columns=changed[source]) for source, table in tables.items()}


def commonest_of_many(parts: Sequence[Labels]) -> list[str]:
    """Return the commonest levels if there are too many to encode, whichever sample has them."""
    if sum(len(part.levels) for part in parts) <= MAX_LEVELS:
        return []
    pooled = concatenate(parts)
    assert isinstance(pooled, Labels)
    counts = np.bincount(pooled.codes + 1, minlength=len(pooled.levels) + 1)[1:]
    if np.count_nonzero(counts) <= MAX_LEVELS:
        return []
    order = np.lexsort([np.array([*map(hash_of, pooled.levels)]), -counts])
    return [pooled.levels[i] for i in order[:_NAMED]]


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
