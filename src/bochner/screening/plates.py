"""The columns of a screen that measure nothing: notes on its groups, plates and positions."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bochner._arrays import Codes
from bochner.data.columns import Column, Labels, as_written, factorize, is_whole, kind_of
from bochner.data.roles import identifier, is_key
from bochner.data.table import Table, spread_rows
from bochner.design.design import MIN_UNITS, joint
from bochner.design.notes import INDEPENDENT
from bochner.design.options import DesignOptions
from bochner.results.plain import Note

_NAMED = r"(?i)(meta(data)?|assay|dest\w*|source)?[\W_]*({})[\W_]*(id|name|no|nr|number|barcode|)"
_BATCH = re.compile(_NAMED.format("plate|batch"))
_PLACE = re.compile(_NAMED.format(r"well|(well[\W_]*)?(position|pos|row|col|column)|replicate|rep"))
_MANY = 10  # groups, from which on a pattern in all of them is no effect of theirs
_NEARLY_ALL = 0.9


def may_be_layout(name: str) -> bool:
    """Say whether a column is read even if it is not chosen, since it may place the rows."""
    return bool(_BATCH.fullmatch(name) or _PLACE.fullmatch(name)) or is_key(name)


class Plates(NamedTuple):
    """The design with what was found of it, and why some columns are not compared."""

    design: DesignOptions
    left_out: dict[str, str]
    notes: list[Note]


def find_plates(table: Table, names: Iterable[str], group: Codes, design: DesignOptions) -> Plates:
    """Look at some columns for the strata and the unit, unless options state them.

    Either is valid if the rows turn out to be independent, and costs only power.
    """
    roles = {name: role for name in names if (role := _role(name, table[name], group))}
    codes = {name: factorize(table[name])[0] for name, role in roles.items() if role != "note"}
    codes = {name: each for name, each in codes.items() if each.min() >= 0}
    notes, look = [], design.detected
    batches = [name for name in codes if roles[name] == "batch"]
    if batches and design.strata is None and design.paired is False:
        design = replace(design, strata=(name := max(batches, key=lambda n: codes[n].max())))
        notes.append(
            Note(f"Groups were compared within each {name!r}, as with `strata`.", "design")
        )
    places = {n: joint(group, each) for n, each in codes.items() if roles[n] == "place"}
    units = {
        name: unit.max()
        for name, unit in places.items()
        if unit.max() < _NEARLY_ALL * len(unit) and unit[group == 0].max() + 1 >= MIN_UNITS
    }
    if look and units:
        design = replace(design, groups=(name := max(units, key=units.__getitem__)))
        text = f"Rows of a group that share a {name!r} were taken as one unit, as with `groups`."
        notes.append(Note(f"{text} {INDEPENDENT}", "design"))
    reasons = {
        "note": "the same within each group",
        "batch": "a batch",
        "place": "a position or identifier",
    }
    left_out = {name: reasons[role] for name, role in roles.items() if name not in design.names}
    return Plates(design, left_out, notes)


def _role(name: str, column: Column, group: Codes) -> str:
    """Say whether a column is a "note" on the groups, names a "batch" or a "place", or is none."""
    may_name = isinstance(column, Labels) or (kind_of(column) == "numbers" and is_whole(column))
    some = spread_rows(len(group), 4 * (group.max() + 1))
    if not may_name and not _is_constant(factorize(column[some])[0], group[some]):
        return ""
    codes = factorize(as_written(column) if isinstance(column, Labels) else column)[0] + 1
    levels, many = np.unique(codes[group == 0]), group.max() >= _MANY
    shared = np.isin(codes[group > 0], levels).mean()
    if codes.min() == codes.max():
        return ""
    if may_name and _BATCH.fullmatch(name):
        return "batch" if shared > 0.5 else "note"
    if may_name and (_PLACE.fullmatch(name) or identifier(name)) and len(levels) > 1:
        return "place"
    if isinstance(column, Labels) and many and len(levels) >= MIN_UNITS and shared < 0.1:
        return "place"
    if not _is_constant(codes, group):
        return ""
    if len(levels) > 1 and shared > _NEARLY_ALL:
        return "batch" if many and np.ptp(codes[group > 0]) else ""
    return "note" if len(levels) == 1 or isinstance(column, Labels) else ""


def _is_constant(codes: Codes, group: Codes) -> bool:
    """Say whether each group but the control has one value."""
    own = group > 0
    return len(np.unique(joint(group[own], codes[own] + 1))) == len(np.unique(group[own]))
