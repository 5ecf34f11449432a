"""The one validation step of every test: from the user's arguments to tables and their design."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Codes
from bochner._errors import DataWarning, InputError
from bochner.data.columns import Column, Labels, concatenate, kind_of
from bochner.data.encoding import Encoding
from bochner.data.indexes import in_one_order, index_of
from bochner.data.matching import describe_left_out, match_columns, respell, usable_rows
from bochner.data.roles import is_key
from bochner.data.samples import match_samples, with_hashed_levels
from bochner.data.table import (
    Names,
    Table,
    as_names,
    as_table,
    index_type,
    pick,
    with_columns,
)
from bochner.design.design import MIN_UNITS, Design
from bochner.design.detection import Detection
from bochner.design.identifiers import check_positions
from bochner.design.notes import INDEPENDENT, check_resolution, note_on_blocks, note_on_unmatched
from bochner.design.options import DesignOptions
from bochner.design.ordering import MAX_ORDERED_ROWS, by_appearance, canonical_order
from bochner.inference.null_distribution import NullDistribution
from bochner.kernels import Brownian, Kernel, Linear, RadialKernel
from bochner.results.hypothesis_test import TestResult
from bochner.results.plain import Note

_UNIT = "the resampling unit"


class Chosen(Table):
    """Columns that the user named one by one, so a date or a row number among them is meant."""


@dataclass(frozen=True, eq=False)
class Study:
    """Tables by their names in messages, and the design of their rows.

    Two samples lie one under another, with the same columns; more share one table. Variables lie
    side by side, as one sample. `positions` has each row's place in the user's table, and `whole`
    those tables as they came, with the columns that were `left_out` too.
    """

    tables: dict[str, Table]
    design: Design
    positions: Codes
    whole: dict[str, Table]
    left_out: dict[str, str]
    n_dropped: tuple[int, ...]
    notes: tuple[Note, ...] = ()

    @classmethod
    def of_samples(
        cls,
        data: Mapping[str, Any],
        options: DesignOptions,
        *,
        columns: Names = None,
        exclude: Names = None,
        sample: Codes | None = None,
        lenient: bool = False,
    ) -> Self:
        """Line up the samples' columns and rows. Rows may still have missing cells."""
        options = options.by_label([*data.values()])
        reading = options.reading(columns, exclude) | {"is_key": is_key}
        whole = {
            source: as_table(each, source.strip("`"), **reading) for source, each in data.items()
        }
        unwanted, compared = [*as_names(exclude), *options.names], sample is not None
        matched = match_samples(whole, columns, unwanted, lenient=lenient, compared=compared)
        tables, left_out, shared = matched.tables, matched.left_out, _shared_columns(whole)
        design, names = options.design(whole, measured := [*tables.values()], sample)
        if options.paired is True:
            check_positions(design, shared)
        if options.detected and all(map(len, whole.values())):
            stated = pick([*shared], [*options.names, *options.given, *as_names(columns)])
            own = {name: name for name in measured[0].names}
            design, key = Detection(design, measured, shared, stated, own).find(options)
            if key and key in own:
                tables = {source: _without(table, key) for source, table in tables.items()}
                left_out = left_out | {key: _UNIT}
        narrow = index_type(len(design.sample))
        positions = np.concatenate([np.arange(len(t), dtype=narrow) for t in whole.values()])
        n_dropped = (0,) * max(len(whole), design.sample.max(initial=0) + 1)
        tables = with_hashed_levels(tables)
        notes = tuple(Note(text, "reading") for text in matched.notes)
        study = cls(tables, design, positions, matched.whole, left_out, n_dropped, notes)
        return study._comparable(names)

    @classmethod
    def of_variables(cls, data: Mapping[str, Any], options: DesignOptions) -> Self:
        """Line up variables that were measured on the same rows."""
        data = in_one_order(data)
        labelled = [each for each in data.values() if index_of(each) is not None]
        options = options.by_label(labelled[:1] or [None])
        tables = {k: as_table(v, k, text=options.keys, is_key=is_key) for k, v in data.items()}
        _check_rows_agree(tables)
        aside = {k: c for table in tables.values() for k, c in table.keys_aside.items()}
        stated = [n for t in tables.values() if isinstance(t, Chosen) for n in t.names]
        cells = {k: c for t in tables.values() if t.named for k, c in t.columns.items()}
        whole, left_out = Table(cells, len(tables["x"])), dict[str, str]()
        for name, table in tables.items():
            one_time = [kind_of(column) for column in table.columns.values()] == ["times"]
            meant = table.names if one_time or isinstance(table, Chosen) else None
            keys = pick(table.names, options.names) if table.named else []
            matched = match_columns({name: table}, columns=meant, exclude=keys, ranks=True)
            tables[name] = matched.tables[name]
            left_out |= matched.left_out
        measured, variables = _side_by_side(tables)
        design, _ = options.design({"the data": whole}, [measured])
        if options.detected and len(whole):
            shared = {name: [column] for name, column in (cells | aside).items()}
            stated += [t.names[0] for t in tables.values() if len(t.names) == 1]
            stated += pick([*shared], options.names)
            design, key = Detection(design, [measured], shared, stated, variables).find(options)
            if key and key in variables:
                tables = {name: _without(table, key) for name, table in tables.items()}
                left_out[key] = _UNIT
        study = cls(tables, design, np.arange(len(whole)), {"the data": whole}, left_out, (0,))
        return study._comparable(None)

    @cached_property
    def n_rows(self) -> tuple[int, ...]:
        return tuple(np.bincount(self.design.sample, minlength=len(self.n_dropped)).tolist())

    def by_table(self, values: NDArray[Any]) -> list[NDArray[Any]]:
        """Cut an array with an entry for each row of the design into each table's part."""
        if len(self.whole) == 1:
            return [values] * len(self.tables)
        return [values[: self.n_rows[0]], values[self.n_rows[0] :]]

    def take(self, keep: NDArray[np.bool_]) -> Self:
        """Keep some rows, and count the others as left out."""
        parts = zip(self.tables.items(), self.by_table(keep), strict=True)
        tables = {
            source: table if rows.all() else table.take(rows) for (source, table), rows in parts
        }
        lost = np.bincount(self.design.sample[~keep], minlength=len(self.n_dropped))
        return replace(
            self,
            tables=tables,
            design=self.design.take(keep),
            positions=self.positions[keep],
            n_dropped=tuple((lost + self.n_dropped).tolist()),
        )

    def in_canonical_order(self) -> Self:
        """Forget the order in which the rows came, unless they are resampled in blocks of it."""
        design = self.design
        if not min(self.n_rows) or sum(self.n_rows) > MAX_ORDERED_ROWS:
            return self
        if design.place is not None:
            order = np.argsort(design.place)
            return replace(self._reordered(order), design=design.take(order))
        if design.block_length and not design.evidence:
            return self
        sets = {name: vars(design)[name] for name in ("stratum", "partner", "subject", "unit")}
        sets = {name: codes for name, codes in sets.items() if codes is not None}
        weights = [] if design.weight is None else [design.weight]
        order = canonical_order(design.sample, chain(self._values(), weights), sets.values())
        numbers: Any = {name: by_appearance(codes[order]) for name, codes in sets.items()}
        weight = None if design.weight is None else design.weight[order]
        design = replace(design, sample=design.sample[order], weight=weight, **numbers)
        return replace(self._reordered(order), design=design)

    def _values(self) -> Iterator[Column]:
        """Give each column with all rows of the design."""
        tables = [*self.tables.values()]
        if len(self.whole) == 1:
            return (column for table in tables for column in table.columns.values())
        return (concatenate([table[name] for table in tables]) for name in tables[0].names)

    def _reordered(self, order: Codes) -> Self:
        parts = zip(self.tables.items(), self.by_table(order), strict=True)
        tables = {source: table.take(rows - rows.min()) for (source, table), rows in parts}
        return replace(self, tables=tables, positions=self.positions[order])

    def complete(self, *, nan_policy: str, least: int) -> Self:
        """Keep the rows without a missing cell, check that enough are left, and give warnings."""
        masks = [
            usable_rows(t, s, nan_policy=nan_policy, least=least) for s, t in self.tables.items()
        ]
        keep = np.concatenate(masks).reshape(-1, len(self.positions)).min(axis=0)
        kept = self if keep.all() else self.take(self.design.matched(keep))
        if (n_rows := min(kept.n_rows)) < least:
            raise InputError(f"{n_rows} row(s) are complete in every table; {least} are needed.")
        if kept.design.resampled != "rows":
            kept.check_units(2 if kept.design.evidence and len(self.whole) > 1 else MIN_UNITS)
        plain = kept.design.units == "rows" and kept.design.is_plain  # whose number the user sees
        too_few = [] if plain else check_resolution(kept.design, 0.05)
        notes = (
            *kept.notes,
            *note_on_blocks(kept.design),
            *(Note(each.description, each.kind) for each in too_few),
        )
        for message in filter(None, (describe_left_out(self.left_out), *notes)):
            warnings.warn(message, DataWarning, stacklevel=4)
        return replace(kept, notes=notes)

    def check_units(self, least: int) -> None:
        units = self.design.units
        for source, count in zip(self.whole, self.design.n_units, strict=False):
            if count < least:
                floor = f" No p-value could be under {self.design.smallest_pvalue:.2g}."
                found = f" They were found {self.design.evidence}. {INDEPENDENT}"
                raise InputError(
                    f"{source} has {count} {units}; at least {least} are needed, since {units} are "
                    f"what is resampled.{floor * (len(self.whole) > 1)}"
                    + found
                    * bool(self.design.evidence)
                )

    def _comparable(self, names: Labels | None) -> Self:
        """Leave out the rows of weight 0, and those with nothing to be compared with."""
        design, notes = self.design, [*self.notes]
        if design.is_plain:
            return self
        counted = np.ones(len(design.sample), bool) if design.weight is None else design.weight > 0
        for source, rows in zip(self.whole, self.by_table(counted), strict=False):
            if len(rows) and not rows.any():
                raise InputError(f"The `weights` of {source} are all 0.")
        keep = design.matched(counted)
        if (alone := counted & ~keep).any():
            counts = [int(each.sum()) for each in self.by_table(alone)]
            found = dict(zip(self.whole, counts, strict=True))
            notes.append(
                note_on_unmatched(found, None if names is None else names[alone], design.paired)
            )
            if not keep.any():
                raise InputError(f"No rows are left to compare. {notes[-1]}")
        kept = self.take(keep)
        return replace(kept, design=_weighted_by_pair(kept.design), notes=tuple(notes))

    def result(
        self, null: NullDistribution, method: str, seed: int, /, **details: Any
    ) -> TestResult:
        """Return the outcome of a test on these rows, from the observed statistic and its null."""
        floor = self.design.smallest_pvalue if len(self.whole) > 1 else 0.0
        statistics = null.decisive
        return TestResult(
            statistic=float(statistics[0]),
            pvalue=max(floor, null.pvalue),
            method=method,
            null_distribution=statistics[1:].astype(np.float64),
            n_rows=self.n_rows,
            n_dropped=self.n_dropped,
            left_out=self.left_out,
            details=details
            | self.design.settings
            | ({"notes": [*self.notes]} if self.notes else {}),
            seed=seed,
        )


def fit_encoding(tables: Sequence[Table], kernels: Sequence[Kernel] = ()) -> Encoding:
    """Standardise the columns, unless a kernel is stated in the user's own units."""
    if all(isinstance(k, RadialKernel) and k.bandwidth is None for k in kernels):
        encoding = Encoding.fit(tables)
        return encoding if encoding.width else Encoding.fit(tables, keep_constant=True)
    encoding = Encoding.fit(tables, standardize=False, keep_constant=True)
    if all(isinstance(k, RadialKernel | Brownian | Linear) for k in kernels):
        return encoding  # moving the rows changes neither the MMD nor the HSIC of these kernels
    return replace(encoding, center=(0.0,) * len(encoding.center))


def _weighted_by_pair(design: Design) -> Design:
    """Give paired rows one weight, since a pair is selected as one. A sample may have had none."""
    if design.partner is None or design.weight is None:
        return design
    weights = np.empty((2, design.partner.max() + 1))
    weights[design.sample, design.partner] = design.weight
    given = weights[np.ptp(weights, axis=1) > 0]
    if not np.allclose(given, given[0], rtol=1e-3, atol=0):  # as written with four digits
        raise InputError(
            "The `weights` differ within pairs, but a pair is selected as one. Give both of its "
            "rows the same weight, or give weights for one sample only."
        )
    return replace(design, weight=given[0][design.partner])


def _without(table: Table, name: str) -> Table:
    return table.select(each for each in table.names if each != name)


def _side_by_side(variables: Mapping[str, Table]) -> tuple[Table, dict[str, str]]:
    """Return the variables as one table, and the variable of each of its columns."""
    columns, owners = dict[str, Column](), dict[str, str]()
    for variable, table in variables.items():
        for name, column in table.columns.items():
            if not table.named or name in columns:
                name = variable if len(table.names) == 1 else f"{variable}[:, {name}]"
            columns[name], owners[name] = column, variable
    return Table(columns, len(table)), owners


def _shared_columns(tables: Mapping[str, Table]) -> dict[str, list[Column]]:
    """Return each table's part of the columns that all have, and of the keys that are aside."""
    whole = respell({s: with_columns(t, t.keys_aside) if t.named else t for s, t in tables.items()})
    first, *others = whole.values()
    names = (name for name in first.names if all(name in table.columns for table in others))
    return {name: [table[name] for table in whole.values()] for name in names}


def _check_rows_agree(tables: Mapping[str, Table]) -> None:
    if len(set(map(len, tables.values()))) > 1:
        counts = " and ".join(f"`{name}` has {len(table):,}" for name, table in tables.items())
        raise InputError(f"The numbers of rows differ: {counts}. Each row must be one observation.")
