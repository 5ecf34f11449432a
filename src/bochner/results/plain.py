"""What all results share: their notes, and their form in JSON."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from math import isfinite
from typing import Any


class Note(str):
    """A sentence to read before acting on a result. Its `kind` is for programs to choose by."""

    kind: str

    def __new__(cls, text: str, kind: str = "") -> "Note":
        note = super().__new__(cls, text)
        note.kind = kind
        return note


def plain(value: Any) -> Any:
    """Return records, mappings and tuples as the dicts and lists that JSON holds."""
    if is_dataclass(value):
        value = {f.name: getattr(value, f.name) for f in fields(value) if f.name[0] != "_"}
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, float) and not isfinite(value):  # as the open end of a range
        return None
    return [*map(plain, value)] if isinstance(value, tuple | list) else value
