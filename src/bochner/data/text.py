"""What a column of text really holds. Numbers must never pass silently as categories."""

import re

import numpy as np

from bochner._errors import InputError
from bochner.data.columns import Column, Labels

MISSING_WORDS = frozenset({"", "na", "n/a", "nan", "null", "#n/a", "<na>"})
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?inf(inity)?", re.IGNORECASE)


def interpret(name: str, text: Labels) -> Column:
    """Return the column as numbers if it holds numbers, and as tidied labels if it holds none."""
    words = [level.strip() for level in text.levels]
    tidy = Labels.from_values(None if word.lower() in MISSING_WORDS else word for word in words)
    column = Labels(np.append(tidy.codes, np.int32(-1))[text.codes], tidy.levels)
    odd = [level for level in column.levels if not _NUMBER.fullmatch(level)]
    if not odd:
        return np.array([*map(float, column.levels), np.nan])[column.codes]
    if len(odd) <= len(column.levels) / 2:
        raise InputError(f"Column {name!r} holds numbers, but also {odd[0]!r}.")
    return column
