"""What to tell the user about rows that a test of dependence cannot take as they are."""

import warnings
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bochner._errors import DataWarning, InputError
from bochner.data.columns import Labels, is_missing
from bochner.data.table import Table
from bochner.dependence.weighting import Weighting
from bochner.design.design import Design
from bochner.design.notes import note_on_order
from bochner.design.study import Study
from bochner.results.plain import Note


def without_lone_rows(study: Study, least: int) -> tuple[Study, list[Note]]:
    """Leave out the rows that are a stratum of their own, and so can show no dependence."""
    stratum = study.design.stratum
    if stratum is None or not (alone := np.bincount(stratum)[stratum] == 1).any():
        return study, []
    text = (
        f"{alone.sum():,} row(s) are alone in their stratum, such as row "
        f"{study.positions[alone.argmax()]} (from 0), and were left out."
    )
    if np.sum(~alone) < least:
        raise InputError(f"{text} At least {least} others are needed: merge some of the `strata`.")
    return study.take(~alone), [Note(text, "lone_strata")]


def note_on_series(variables: Mapping[str, Table], design: Design) -> list[Note]:
    """Say so if neighbouring rows resemble each other in two variables.

    One such variable is harmless, since the rows of the other can still be permuted. So is a
    resemblance that the strata explain.
    """
    if design.resampled == "groups":
        return []
    tables = (_named(table, name) for name, table in variables.items())
    if design.stratum is not None:
        tables = (_less_strata(table, design) for table in tables)
    notes = [note for table in tables for note in note_on_order([table], design)]
    return notes[:1] if len(notes) > 1 else []


def warn(study: Study, notes: list[Note], *, stacklevel: int = 3) -> Study:
    """Give notes as warnings, and keep them for the result."""
    for note in notes:
        warnings.warn(note, DataWarning, stacklevel=stacklevel)
    return replace(study, notes=(*study.notes, *notes))


def _named(table: Table, variable: str) -> Table:
    """Call the columns of an array after their variable."""
    if table.named:
        return table
    names = [variable] if len(table.names) == 1 else [f"{variable}[:, {j}]" for j in table.names]
    return replace(table, columns=dict(zip(names, table.columns.values(), strict=True)))


def _less_strata(table: Table, design: Design) -> Table:
    columns = {}
    for name, column in table.columns.items():
        present, centered = ~is_missing(column), np.full(len(table), np.nan)
        values = (column.codes if isinstance(column, Labels) else column)[present].astype(float)
        if len(values):
            rest = Weighting(replace(design, weight=None).take(present)).center(values)
            centered[present] = rest * (np.abs(rest) > 1e-12 * np.abs(values))  # not rounding
        columns[name] = centered
    return replace(table, columns=columns)
