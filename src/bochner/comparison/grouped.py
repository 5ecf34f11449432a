"""One table whose rows a column divides into groups."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from bochner._arrays import Codes
from bochner._errors import InputError, listing
from bochner.comparison.reading import Roles, for_question
from bochner.data.columns import as_written
from bochner.data.table import Table
from bochner.data.text import MISSING_WORDS
from bochner.design.design import positions_in
from bochner.design.options import DesignOptions, is_name, keys_in, per_row
from bochner.results.plain import Note
from bochner.two_sample.question import Question

MAX_GROUPS = 5_000
MAX_SCREENED = 20_000  # beside the control


class Grouped(NamedTuple):
    """The rows that are in a group, and the `codes` of those. The `design` names only columns."""

    source: str
    whole: Table
    names: tuple[str, ...]
    codes: Codes
    design: DesignOptions
    notes: list[Note]

    @classmethod
    def of(
        cls, data: Any, whole: Table, source: str, roles: Roles, question: Question, is_screen: bool
    ) -> Self:
        """Divide the table that was read from some `data` into its groups."""
        names, codes, notes = _name_groups(whole, str(roles.by), source, is_screen)
        design = _paired_by_key(for_question(roles.design.by_label([data]), question), codes)
        whole, design = _with_design_columns(whole, design, source)
        return cls(source, whole.take(codes >= 0), names, codes[codes >= 0], design, notes)


def _paired_by_key(design: DesignOptions, group: Codes) -> DesignOptions:
    """With `paired=True`, the i-th rows of all groups go together."""
    if design.paired is not True:
        return design
    if len(sizes := set(np.bincount(group[group >= 0]).tolist())) > 1:
        raise InputError(
            f"Rows are paired by position, but the groups have {listing(sorted(sizes))} rows. "
            "To match them by a key, name its column in `paired`."
        )
    return replace(design, paired=positions_in(group + 1))


def _with_design_columns(
    table: Table, given: DesignOptions, source: str
) -> tuple[Table, DesignOptions]:
    """Make columns of the options that were given as arrays, so that they follow their rows."""
    columns, names = dict(table.columns), dict[str, Any]()
    for option in ("groups", "paired", "strata", "weights"):
        value = vars(given)[option]
        named = is_name(value) if option == "weights" else keys_in(value)
        if not (value is None or isinstance(value, bool) or named):
            (columns[f"({option})"],) = per_row(option, value, {source: table})
            names[option] = f"({option})"
    return replace(table, columns=columns), replace(given, **names)


def unpaired(design: DesignOptions) -> DesignOptions:
    """Among many groups, the subjects that they share are strata."""
    if design.paired is False:
        return design
    shared = design.paired if design.groups is None else design.groups
    return replace(design, paired=False, strata=shared)


def _name_groups(
    table: Table, by: str, source: str, is_screen: bool
) -> tuple[tuple[str, ...], Codes, list[Note]]:
    """Return the groups' names and each row's group, which is −1 for a row that has none."""
    labels = as_written(table[table.find(by, source)]).compact()
    counts, notes = np.bincount(labels.codes + 1, minlength=1), []
    if counts[0]:
        notes.append(Note(f"{counts[0]:,} row(s) with no {by!r} were left out.", "no_group"))
    if single := [name for name, n in zip(labels.levels, counts[1:], strict=True) if n == 1]:
        text = f"{len(single):,} group(s) of one row were left out: {listing(single, 5)}."
        notes.append(Note(text, "single_rows"))
        names = [name if n > 1 else None for name, n in zip(labels.levels, counts[1:], strict=True)]
        labels = labels.rename(names)
    if doubtful := [name for name in labels.levels if name.lower() in MISSING_WORDS]:
        text = (
            f"Names of groups are taken as written, so {listing(doubtful, 3)} in {by!r} counts as "
            "one. If it means missing, empty those cells, and their rows will be left out."
        )
        notes.append(Note(text, "group_like_missing"))
    most = MAX_SCREENED if is_screen else MAX_GROUPS
    if not 2 <= len(labels.levels) <= most + is_screen:
        which = f", {listing(named, 3)}" if (named := labels.levels or single) else ""
        raise InputError(
            f"Column {by!r} names {len(labels.levels):,} group(s) of two rows or more{which}; "
            f"from 2 to {MAX_GROUPS:,} can be compared, or {MAX_SCREENED:,} with a `control`."
        )
    return labels.levels, labels.codes, notes
