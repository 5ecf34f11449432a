"""Periods whose rows are at hand, so that they can be adjusted before they are sketched."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from bochner._arrays import Mask
from bochner._compute.engine import Engine
from bochner._errors import listing
from bochner.adjust.periods import Imbalance, PeriodRows, balance, map_periods, residualiser
from bochner.comparison.reading import check_width
from bochner.data.columns import as_written, is_missing
from bochner.data.encoding import Encoding
from bochner.data.fitted import layout_of, match_fitted
from bochner.data.matching import match_columns, stack_shared
from bochner.data.sources import SAMPLE_ROWS, is_dask
from bochner.data.table import Table, find_all, spread_rows, stack, with_columns
from bochner.design.options import per_row
from bochner.embeddings.weights import ATTACHED
from bochner.instruments.maps import Maps, by_column
from bochner.results.plain import Note
from bochner.sketches.batches import match_batch
from bochner.sketches.clock import Clock, Keys
from bochner.sketches.period_embeddings import without_embeddings
from bochner.sketches.period_sums import plan_periods
from bochner.sketches.periods import PeriodSketch
from bochner.sketches.profiles import sum_slots
from bochner.sketches.sketching import open_source
from bochner.two_sample.question import Question

NO_ROWS = "Periods are adjusted row by row, and a sketch keeps no rows. Pass the data itself."
_PERIOD, _SLOT = "(period)", "(slot)"
_BALANCED = 0.1  # sd: the usual limit of a standardised difference (Austin, 2009)

Pair = tuple[PeriodSketch, PeriodSketch]
"""The reference's periods, and the new ones."""


class History(NamedTuple):
    """The rows of a reference, and the changes in them that were accepted: see `PeriodSketch`."""

    rows: Any
    accepted: Mapping[int, tuple[tuple[str, ...], ...]]


class Adjusted(NamedTuple):
    """The periods as they are `tested`, and with `allow`, as they are tested `beyond` its `maps`.

    A tolerance is about the values that are `left` by the maps, and not about residuals.
    """

    tested: Pair
    beyond: Pair | None = None
    left: Pair | None = None
    maps: Sequence[Maps] = ()
    notes: Sequence[Note] = ()

    def against(self, baseline: Mask) -> "Adjusted":
        """Keep some of the reference's periods."""
        tested, beyond, left = (own and (own[0].take(baseline), own[1]) for own in self[:3])
        return self._replace(tested=tested or self.tested, beyond=beyond, left=left)


def rows_of(data: Any, name: str, **reading: Any) -> Table:
    """Read anything that `sketch` takes as one table."""
    parts = open_source(data.compute() if is_dask(data) else data, name, **reading).parts
    tables = [table for part in parts for table in [*part.batches()] or [part.sample()[0]]]
    return stack_shared({f"part {i} of {name}": t for i, t in enumerate(tables, 1)})


@dataclass(frozen=True, eq=False)
class HeldRows:
    """Collects the rows behind period sketches: first the reference's, and then each batch's."""

    given: Sequence[str]
    strata: Sequence[str]
    values: list[Table] = field(default_factory=list)
    covariates: list[Table] = field(default_factory=list)

    def add(self, table: Table, like: PeriodSketch, source: str) -> None:
        """Keep the rows that a sketch `like` this has, with their places among its periods."""
        keys, known, ticks, _ = like.clock.cut(table, source, 0)
        batch = match_batch(like.plan, table := table.take(known), source)
        z, n_rows = self._covariates(table.take(batch.kept), source), len(batch.table)
        own = batch.table.columns
        gaps = {
            n: np.where(n in own and is_missing(own[n]), np.nan, np.zeros(n_rows))
            for n in like.plan.aside
        }
        weights = np.ones(n_rows) if batch.weights is None else batch.weights
        more = {_PERIOD: np.searchsorted(like.keys, keys[batch.kept]), ATTACHED: weights}
        more[_SLOT] = np.zeros(n_rows) if ticks is None else like.clock.slot_of(ticks[batch.kept])
        self.values.append(replace(batch.table, columns={**own, **gaps, **more}, named=True))
        self.covariates.append(z)

    def place(self, keys: Any) -> None:
        """Give the periods of the rows that were added last their final keys."""
        last = self.values[-1]
        self.values[-1] = with_columns(last, {_PERIOD: keys[last[_PERIOD]]})

    def _covariates(self, table: Table, source: str) -> Table:
        z = Table({}, len(table))
        if self.given:
            z = replace(table.select(find_all(table, self.given, source)), named=True)
            if self.covariates:
                first = self.covariates[0].select(self.covariates[0].names[bool(self.strata) :])
                layout = layout_of(
                    Encoding.fit([first], keep_constant=True), first.names, named=True
                )
                z = match_fitted(z, replace(layout, details=first.details), source, "the reference")
            else:
                z = match_columns({source: z}, columns=z.names).tables[source]
        if not self.strata:
            return z
        stratum = as_written(per_row("strata", [*self.strata], {source: table})[0])
        return replace(z, columns={" × ".join(self.strata): stratum, **z.columns})

    def adjusted(self, plain: Pair, question: Question, rng: np.random.Generator) -> Adjusted:
        """Adjust the rows of these periods, and sketch them anew."""
        rows, slots = self._rows(*plain)
        if rows.covariates.names:
            check_width(rows.covariates)
        residualise = residualiser(rows, question.regressor, question.engine.n_jobs, rng)
        rows, imbalances = balance(rows)
        residuals = rows.with_columns(residualise(rows.table))
        tested = _sketched(residuals, slots, plain, question.engine) if imbalances else plain
        found = Adjusted(tested, notes=[*_notes(rows, imbalances, plain[1])] if imbalances else ())

        def again(rows: PeriodRows) -> Pair:
            return _sketched(rows, slots, tested, question.engine, same_gaps=True)

        if question.allow:
            allowed = by_column(question.allow, rows.table.select(plain[0].columns))
            mapped, left, maps = map_periods(rows, allowed, residualise, question, rng)
            beyond, rows = again(residuals.with_columns(mapped)), rows.with_columns(left)
            found = found._replace(beyond=beyond, maps=maps[rows.n_reference :])
        return found._replace(left=again(rows)) if question.tolerance else found

    def _rows(self, reference: PeriodSketch, new: PeriodSketch) -> tuple[PeriodRows, Keys]:
        table, m = stack(self.values), len(reference.keys)
        keys, old = np.asarray(table[_PERIOD]), np.arange(len(table)) < len(self.values[0])
        period = np.where(old, reference.keys.searchsorted(keys), m + new.keys.searchsorted(keys))
        used = ~old | np.isin(keys, reference.keys)
        table, z = table.take(used), stack(self.covariates).take(used)
        own = table.select([*reference.columns, *reference.plan.aside])
        rows = PeriodRows(own, z, period[used], np.asarray(table[ATTACHED]), m)
        return rows, np.asarray(table[_SLOT], np.int64)


def _sketched(
    rows: PeriodRows, slots: Keys, like: Pair, engine: Engine, *, same_gaps: bool = False
) -> Pair:
    """Return the sketches `like` with the sums of these rows, in scales and cells of their own.

    A value that could not be mapped is no missing cell, so mapped rows keep the `same_gaps`.
    """
    table = rows.with_columns({_PERIOD: rows.period, ATTACHED: rows.weight}).table
    old, plan = np.flatnonzero(rows.in_reference), like[0].plan
    sample, encoding = table.take(old[spread_rows(len(old), SAMPLE_ROWS)]), plan.features.encoding
    own = Encoding.fit([sample.select(encoding.numeric)], keep_constant=True, pooled=False)
    features = replace(plan.features, encoding=replace(own, levels=encoding.levels))
    plan = replace(plan, features=features, weight_column=ATTACHED, named=True)
    clock = Clock(_PERIOD, "period", True)
    named = plan.segment_map.named if plan.segment_map else None
    blank = without_embeddings(plan_periods(plan, clock, sample, len(old), named))
    whole = open_source(table, "", None).sketch(blank, 0, engine, False)
    # Kish's effective size makes too much of one heavy row in a rare cell. Rows of weight Σw³/Σw²
    # give such a count the same ratio of its third cumulant to its second, and more variance.
    first, second, third = (np.bincount(rows.period, rows.weight**power) for power in (1, 2, 3))
    whole.sums["rows"][:, 2] = first * third / second
    parts = whole.take(slice(rows.n_reference)), whole.take(slice(rows.n_reference, None))
    kept = ["missing"] * same_gaps + ["times", "coverage", "slots"] * ("slots" in like[0].sums)
    reference, new = (
        replace(old, plan=own.plan, sums={**own.sums, **{k: old.sums[k] for k in kept}})
        for old, own in zip(like, parts, strict=True)
    )
    if reference.profile:
        profile = sum_slots(blank, table.take(old), slots[old], reference.clock.n_slots)
        profile = {**profile, **{k: reference.profile[k] for k in ["missing"] * same_gaps}}
        reference = replace(reference, profile=profile)
    return reference, new


def _notes(rows: PeriodRows, left: Sequence[Imbalance], new: PeriodSketch) -> Iterator[Note]:
    word, m = new.clock.word, rows.n_reference
    yield Note(
        f"Each {word} was adjusted to the reference's mix of {listing(rows.covariates.names)}. "
        "The values and shares in findings are adjusted ones.",
        "adjusted",
    )
    limit = max([_BALANCED, *(each.size for each in left[:m])])
    found: Mapping[str, Imbalance] = dict(zip(new.periods, left[m:], strict=False))
    if far := {name: each.covariate for name, each in found.items() if each.size > limit}:
        yield Note(
            f"{len(far):,} {word}(s) lack rows like some of the reference's, or have others, in "
            f"{listing(dict.fromkeys(far.values()))}: {listing(far, 5)}. Weights cannot make up "
            "for that, so it may itself cause an alarm there, or hide a change.",
            "no_overlap",
        )
